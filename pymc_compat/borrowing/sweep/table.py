"""The summary table of a sweep, computed from its stored draws."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from pymc_compat._diagnostics import (
    CONSTANT,
    NO_DIAGNOSIS,
    UNCERTAIN_GAIN_SIGN,
    Diagnosis,
    DiagnosticCode,
    Severity,
    combine_diagnoses,
    to_diagnosis_array,
)
from pymc_compat._typing import BoolArray, Columns, FloatArray
from pymc_compat.borrowing.sweep.pooled_draws import PooledDraws, replace_nonfinite_draws
from pymc_compat.borrowing.sweep.record import (
    HISTORICAL_ONLY,
    NONFINITE_POOLED_DRAWS,
)
from pymc_compat.borrowing.sweep.reweighted_estimates import (
    ReweightedEstimator,
    WeightedMoments,
)
from pymc_compat.numerics.batch_means import N_BATCHES, compute_standard_error
from pymc_compat.numerics.hpd.statistics import GainEstimate
from pymc_compat.numerics.montecarlo.importance_weights import estimate_pareto_k_by_row
from pymc_compat.numerics.montecarlo.weight_basis import ReweightedDraws
from pymc_compat.numerics.montecarlo.weighted_quantiles import (
    compute_interval_probabilities,
)

# Bounds the memory of the influences, which have shape (parameter, a0, batch).
PARAMETERS_PER_BLOCK = 32
# Two heuristic limits, beyond either of which a precision ratio is flagged as tail-dominated: the
# relative MCSE of a variance, and the SD over the width of the central 90% (0.3 for a normal).
MAX_VARIANCE_RELATIVE_MCSE = 0.2
MAX_SD_TO_INTERVAL_RATIO = 0.6
# `borrowed_share` divides by the precision gain at a0 = 1, which must be this many MCSEs above 0.
MIN_PRECISION_GAIN_Z = 3

TAIL_DOMINATED = DiagnosticCode(
    "tail_dominated", Severity.WARNING, "tails dominate the precision ratio"
)
CENSORED_DRAWS = DiagnosticCode("censored_draws", Severity.NOTE, "censored at {limit}")


@dataclass(frozen=True, eq=False)
class SweepTabulator:
    """Estimates at any weights a0, by reweighting the anchors' draws."""

    pooled: PooledDraws

    def build_table(
        self, a0: FloatArray, probs: FloatArray, alpha: float, ci_prob: float
    ) -> pd.DataFrame:
        """Return one row for each target and weight."""
        # BLAS rounding depends on the thread count.
        with threadpool_limits(1, "blas"):
            blocks = [
                self._compute_columns(estimator, probs, alpha, ci_prob)
                for estimator in self.pooled.iterate_estimators(a0)
            ]
        targets = self.pooled.record.targets
        index = pd.MultiIndex(
            [targets, a0],
            np.indices((len(targets), len(a0))).reshape(2, -1),
            names=["parameter", "a0"],
        )
        columns: Columns = {
            name: np.hstack([block[name] for block in blocks]).ravel() for name in blocks[0]
        }
        columns["diagnosis"] = pd.Series(columns["diagnosis"], index, dtype=object)
        return pd.DataFrame(columns, index)

    def estimate_gain(
        self, target: str, a0: FloatArray, probs: FloatArray, alpha: float
    ) -> GainEstimate:
        """Return one target's gain at each a0. It is NaN if `diagnose_undefined_gain` says so."""
        index = self.pooled.record.targets.index(target)
        draws, _ = replace_nonfinite_draws(self.pooled.censored_draws[index : index + 1])
        gains = []
        with threadpool_limits(1, "blas"):
            for estimator in self.pooled.iterate_estimators(a0):
                gains += (
                    self._estimate_gains(
                        estimator, index, list(map(estimator.reweight, draws)), probs, alpha
                    )
                    if len(draws)
                    else [self._estimate_joint_gain(estimator, probs, alpha)]
                )
        gain = GainEstimate(*map(np.concatenate, zip(*gains, strict=True)))
        return gain._replace(
            value=np.where(self.pooled.has_failed_neighbor(a0), np.nan, gain.value)
        )

    def diagnose_undefined_gain(self, target: str) -> Diagnosis:
        """Return why `target` has no gain; empty if it has one."""
        return self._undefined_gain_diagnoses[self.pooled.record.targets.index(target)]

    @cached_property
    def _undefined_gain_diagnoses(self) -> list[Diagnosis]:
        record, mbar = self.pooled.record, self.pooled.mbar
        # The first anchor is a0 = 0.
        if self.pooled.is_failed[0]:
            return [record.anchor_diagnoses[0]] * len(record.targets)
        is_in_reference = mbar.compute_weights(0.0) > 0
        diagnoses = [NO_DIAGNOSIS] * len(record.targets)
        for index, is_historical_only in enumerate(record.is_historical_only):
            draws, is_nonfinite = replace_nonfinite_draws(self.pooled.censored_draws[index])
            if is_historical_only:
                diagnoses[index] = HISTORICAL_ONLY()
            elif (is_nonfinite & is_in_reference).any():
                diagnoses[index] = NONFINITE_POOLED_DRAWS().with_context(" at a0=0")
            elif np.ptp(draws[: mbar.n_draws]) == 0:
                diagnoses[index] = CONSTANT().with_context(" at a0=0")
        return diagnoses

    def _compute_columns(
        self, estimator: ReweightedEstimator, probs: FloatArray, alpha: float, ci_prob: float
    ) -> Columns:
        """Return every column of the table, each of shape (target, a0)."""
        pooled = self.pooled
        shape = len(pooled.record.targets), len(estimator.a0)
        endpoint_estimator = ReweightedEstimator(pooled.mbar, np.array([0.0, 1.0]))
        posterior_blocks, precision_blocks, nonfinite_blocks, gains = [], [], [], []
        for start in range(0, len(pooled.draws), PARAMETERS_PER_BLOCK):
            block = pooled.censored_draws[start : start + PARAMETERS_PER_BLOCK]
            draws, is_nonfinite = replace_nonfinite_draws(block)
            parameters, moments = (
                list(map(estimator.reweight, draws)),
                estimator.estimate_moments(draws),
            )
            nonfinite_blocks.append(_mark_nonfinite_estimates(estimator, is_nonfinite))
            posterior_blocks.append(_summarize_posterior(parameters, moments, ci_prob))
            endpoint_moments = (
                moments.select_weights([0, -1])
                if np.array_equal(estimator.a0[[0, -1]], endpoint_estimator.a0)
                else endpoint_estimator.estimate_moments(draws)
            )
            reference_draws = draws[:, : pooled.mbar.n_draws]
            precision_blocks.append(
                _compare_precision(estimator.a0, moments, endpoint_moments, reference_draws)
            )
            gains += self._estimate_gains(estimator, start, parameters, probs, alpha)
        if len(gains) < shape[0]:
            gains.append(self._estimate_joint_gain(estimator, probs, alpha))
            nonfinite_blocks.append(np.zeros((1, shape[1]), bool))
        is_failed = pooled.has_failed_neighbor(estimator.a0)
        uses_nonfinite_draws = np.vstack(nonfinite_blocks) & ~is_failed
        has_no_gain = np.array(list(map(bool, self._undefined_gain_diagnoses)))[:, None]

        def to_column(values: Any, is_undefined: BoolArray | bool = False) -> FloatArray:
            """Pad with NaN for the joint row, which has only a gain, and mask invalid entries."""
            padded = np.vstack([values, np.full((shape[0] - len(values), shape[1]), np.nan)])
            return np.where(uses_nonfinite_draws | is_failed | is_undefined, np.nan, padded)

        posterior_columns, precision_columns = map(
            _stack_blocks, (posterior_blocks, precision_blocks)
        )
        if pooled.is_failed[-1]:
            precision_columns["borrowed_share"][:] = np.nan
        flags = {
            NONFINITE_POOLED_DRAWS: uses_nonfinite_draws,
            UNCERTAIN_GAIN_SIGN: ~np.array([gain.is_sign_certain for gain in gains]) & ~is_failed,
            TAIL_DOMINATED: to_column(
                precision_columns.pop("is_tail_dominated"), pooled.is_failed[0]
            )
            > 0,
        }
        weight_columns = {
            "ess": estimator.ess,
            "pareto_k": estimate_pareto_k_by_row(estimator.importance_weights.T),
        }
        return {
            **{name: to_column(values) for name, values in posterior_columns.items()},
            "gain": to_column([gain.value for gain in gains]),
            "mcse_gain": to_column([gain.mcse for gain in gains]),
            **{name: to_column(values, has_no_gain) for name, values in precision_columns.items()},
            **{
                name: np.broadcast_to(np.where(is_failed, np.nan, values), shape)
                for name, values in weight_columns.items()
            },
            "diagnosis": self._diagnose_rows(estimator, flags),
        }

    def _estimate_gains(
        self,
        estimator: ReweightedEstimator,
        start: int,
        parameters: list[ReweightedDraws],
        probs: FloatArray,
        alpha: float,
    ) -> list[GainEstimate]:
        """Return the gains of consecutive `parameters`, whose first has the index `start`."""
        diagnoses = self._undefined_gain_diagnoses[start : start + len(parameters)]
        defined = [draws for draws, reason in zip(parameters, diagnoses, strict=True) if not reason]
        gains = iter(estimator.estimate_gains(defined, probs, alpha) if defined else [])
        return [
            _create_undefined_gain(estimator) if reason else next(gains) for reason in diagnoses
        ]

    def _estimate_joint_gain(
        self, estimator: ReweightedEstimator, probs: FloatArray, alpha: float
    ) -> GainEstimate:
        if (scores := self.pooled.joint_scores) is None or self._undefined_gain_diagnoses[-1]:
            return _create_undefined_gain(estimator)
        return estimator.estimate_joint_gain(scores, probs, alpha)

    def _diagnose_rows(
        self, estimator: ReweightedEstimator, flags: dict[DiagnosticCode, BoolArray]
    ) -> NDArray[np.object_]:
        """Combine the diagnoses of each row's target, of its flags, and of the anchors it uses."""
        by_target = to_diagnosis_array(self._undefined_gain_diagnoses)[:, None]
        by_limit = [NO_DIAGNOSIS] * len(by_target)
        for index, limit in enumerate(self.pooled.record.censoring_limits):
            if np.isfinite(limit):
                by_limit[index] = CENSORED_DRAWS(limit=f"{limit:g}")
        by_flag = [
            to_diagnosis_array([NO_DIAGNOSIS, code()])[is_set.astype(int)]
            for code, is_set in flags.items()
        ]
        combine = np.vectorize(cache(lambda *diagnoses: combine_diagnoses(diagnoses)), [object])
        by_weight = self.pooled.diagnose_weights(estimator)
        return np.asarray(
            combine(by_target, to_diagnosis_array(by_limit)[:, None], *by_flag, by_weight)
        )


def tabulate_quantity(pooled: PooledDraws, values: FloatArray, ci_prob: float) -> pd.DataFrame:
    """Summarize one value per pooled draw at each weight of the sweep."""
    draws, is_nonfinite = replace_nonfinite_draws(values[None])
    blocks = []
    for estimator in pooled.iterate_estimators(pooled.record.a0):
        moments = estimator.estimate_moments(draws)
        columns = _summarize_posterior(list(map(estimator.reweight, draws)), moments, ci_prob)
        is_undefined = _mark_nonfinite_estimates(estimator, is_nonfinite)[0]
        is_undefined |= pooled.has_failed_neighbor(estimator.a0)
        index = pd.Index(estimator.a0, name="a0")
        block = pd.DataFrame({name: x[0] for name, x in columns.items()}, index)
        block[is_undefined] = np.nan
        block["diagnosis"] = pd.Series(pooled.diagnose_weights(estimator), index, dtype=object)
        blocks.append(block)
    return pd.concat(blocks)


def _create_undefined_gain(estimator: ReweightedEstimator) -> GainEstimate:
    nan = np.full(len(estimator.a0), np.nan)
    return GainEstimate(nan, nan, np.outer(nan, np.ones(N_BATCHES)), np.isnan(nan))


def _mark_nonfinite_estimates(estimator: ReweightedEstimator, is_nonfinite: BoolArray) -> BoolArray:
    """Mark, by parameter and a0, where a non-finite draw has weight."""
    columns = is_nonfinite.any(axis=0)
    return np.asarray(is_nonfinite[:, columns] @ estimator.importance_weights[columns] > 0)


def _summarize_posterior(
    parameters: list[ReweightedDraws],
    moments: WeightedMoments,
    ci_prob: float,
) -> Columns:
    probs = compute_interval_probabilities(ci_prob)
    bounds = np.array([draws.compute_quantiles(probs) for draws in parameters])
    sd = np.sqrt(moments.variance)
    with np.errstate(divide="ignore", invalid="ignore"):
        mcse_sd = np.where(sd > 0, compute_standard_error(moments.variance_influences) / sd / 2, 0)
    return {
        "mean": moments.mean,
        "sd": sd,
        f"eti{100 * ci_prob:g}_lb": bounds[:, 0],
        f"eti{100 * ci_prob:g}_ub": bounds[:, 1],
        "mcse_mean": compute_standard_error(moments.mean_influences),
        "mcse_sd": mcse_sd,
    }


@np.errstate(divide="ignore", invalid="ignore")
def _compare_precision(
    a0: FloatArray,
    moments: WeightedMoments,
    endpoint_moments: WeightedMoments,
    reference_draws: FloatArray,
) -> Columns:
    """Compare the variance at each a0 with those at the endpoints, a0 = 0 and a0 = 1."""
    reference_variance, pooled_variance = endpoint_moments.variance.T
    log_influences = endpoint_moments.variance_influences / endpoint_moments.variance[..., None]
    precision_ratio = np.where(a0 == 0, 1, reference_variance[:, None] / moments.variance)

    pooled_ratio = reference_variance / pooled_variance
    log_ratio_mcse = compute_standard_error(log_influences[:, 0] - log_influences[:, 1])
    is_gain_significant = np.log(pooled_ratio) > MIN_PRECISION_GAIN_Z * log_ratio_mcse
    pooled_gain = np.where(is_gain_significant, pooled_ratio - 1, np.nan)

    relative_mcse = np.fmax(
        compute_standard_error(moments.variance_influences) / moments.variance,
        compute_standard_error(log_influences[:, :1]),
    )
    width = np.ptp(np.quantile(reference_draws, [0.05, 0.95], axis=1), axis=0)
    has_heavy_tails = (width > 0) & (reference_variance > (MAX_SD_TO_INTERVAL_RATIO * width) ** 2)
    return {
        "precision_ratio": precision_ratio,
        "borrowed_share": (precision_ratio - 1) / pooled_gain[:, None],
        "is_tail_dominated": (relative_mcse > MAX_VARIANCE_RELATIVE_MCSE)
        | has_heavy_tails[:, None],
    }


def _stack_blocks(blocks: list[Columns]) -> Columns:
    return {name: np.vstack([block[name] for block in blocks]) for name in blocks[0]}
