"""Apply every rule to a batch of trials. This is what a worker runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy.linalg import hadamard

from pymc_compat._diagnostics import Diagnosis, DiagnosticCode, Severity
from pymc_compat._random import derive_child_seed
from pymc_compat._typing import ArrayDict, BoolArray, FloatArray
from pymc_compat.backend.sampling.chains import SamplerSettings
from pymc_compat.backend.weighted_model.inputs import ModelInputs
from pymc_compat.borrowing.decisions import Quantity, Statement
from pymc_compat.borrowing.picklable_callable import PicklableCallable
from pymc_compat.borrowing.rules.block import RuleBlock, to_posterior_dataset
from pymc_compat.borrowing.rules.protocol import PreparedRule
from pymc_compat.borrowing.scalars import ScalarSelection
from pymc_compat.errors import EstimationError, InputError
from pymc_compat.inference.batch import Precision
from pymc_compat.inference.posterior import PosteriorBlock
from pymc_compat.numerics.batch_means import N_BATCHES, assign_batches
from pymc_compat.numerics.montecarlo.weighted_quantiles import compute_interval_probabilities
from pymc_compat.operating.draw_allocation import (
    SECONDARY_IMPORTANCE,
    DrawAllocation,
    compute_bound_mcse,
    compute_reversal_probability,
    compute_score_statistics,
    compute_threshold_risk,
    compute_z_scores,
)
from pymc_compat.operating.outcomes import Outcomes, create_outcomes

# A decision function is called again on one half sample of the draws per this much weight of
# recurring data. It receives at most MAX_DRAW_FACTOR times chains * draws draws.
WEIGHT_PER_HALF_SAMPLE, MAX_DRAW_FACTOR = 1 / 1000, 64
# The least ESS of the weighted draws from which chains * draws are resampled, per resampled draw.
MIN_FUNCTION_EFFICIENCY = 0.75

UNDEFINED_DRAWS = DiagnosticCode("undefined_draws", Severity.FAILURE, "{label} has NaN draws")
INFINITE_MEAN = DiagnosticCode("infinite_mean", Severity.WARNING, "{label} has no finite mean")


@dataclass(frozen=True, eq=False)
class Batch:
    """Distinct trials of one design.

    Attributes
    ----------
    design : int
        The index of the design.
    trials : ModelInputs
    weights : array of shape (trial, scenario or 1)
        The probability of each trial's data in each scenario, or the greatest of those.
    truths : array of shape (scenario,), optional
        The target's true values, in an enumeration.
    seed : int
    """

    design: int
    trials: ModelInputs
    weights: FloatArray
    truths: FloatArray | None
    seed: int


@dataclass(frozen=True, eq=False)
class Analysis:
    """The settings that are the same for every trial. `selection` locates all their labels."""

    decision: Statement | PicklableCallable
    target: Quantity
    selection: ScalarSelection
    ci_prob: float
    settings: SamplerSettings
    allocation: DrawAllocation

    def analyze_batch(self, batch: Batch, rules: Mapping[str, PreparedRule]) -> Outcomes:
        """Return outcomes of shape (trial, rule). They depend on the arguments only."""
        outcomes = create_outcomes((len(batch.trials), len(rules)))
        for column, rule in zip(outcomes.T, rules.values(), strict=True):
            evaluator = BlockEvaluator(self, batch)
            for block in rule.iterate_blocks(batch.trials, batch.seed, evaluator.precision):
                column[block.indices] = evaluator.compute_outcomes(block)
        return outcomes


class BlockEvaluator:
    """Computes the decisions and estimates of one rule from blocks of posterior draws."""

    def __init__(self, analysis: Analysis, batch: Batch) -> None:
        self._analysis, self._batch = analysis, batch
        self._weights = batch.weights.max(axis=1)
        self._fit_size = analysis.settings.total_draws
        self._last_block: PosteriorBlock | None = None
        self._last_values: ArrayDict = {}
        self._function_outcomes: dict[tuple[int, int], Outcomes] = {}

    @property
    def precision(self) -> Precision:
        """The arguments that direct the engine's draws."""
        analysis = self._analysis
        min_ess = analysis.allocation.compute_min_ess(self._weights)
        max_draws = analysis.allocation.max_draws
        if isinstance(analysis.decision, Statement):
            return Precision(min_ess, max_draws, self._needs_more_draws, self._compute_margin)
        max_draws = min(max_draws, 2 * MAX_DRAW_FACTOR * self._fit_size)
        return Precision(min_ess, max_draws, self._needs_more_draws)

    def compute_outcomes(self, block: RuleBlock) -> Outcomes:
        """Return the outcome of each trial in `block`."""
        if block.failed:
            texts = [str(diagnosis) for diagnosis in block.diagnoses]
            return create_outcomes(len(texts), failed=True, diagnosis=texts)
        outcomes, values = self._decide(block), self._get_values(block)
        target, label = self._evaluate_target(block), self._analysis.target.label
        is_finite = np.isfinite(target).all(axis=1)
        finite_target = np.where(is_finite[:, None], target, 0)
        means, outcomes["mcse_estimate"] = block.estimate_means(finite_target)
        outcomes["estimate"] = np.where(is_finite, means, np.nan)
        outcomes["shared_mcse_estimate"] = block.estimate_shared_mcse(finite_target)
        outcomes["lower"], outcomes["upper"] = self._compute_interval(block, target).T
        outcomes["a0"], outcomes["mcse_a0"] = block.a0, np.nan_to_num(block.mcse_a0)
        if isinstance(self._analysis.decision, Statement):
            event = self._analysis.decision.criteria[0].evaluate_claim(values).astype(float)
            outcomes["shared_mcse_probability"] = block.estimate_shared_mcse(event)
        errors = outcomes["diagnosis"].copy()
        outcomes["diagnosis"] = [_format_warnings(diagnosis) for diagnosis in block.diagnoses]
        outcomes["diagnosis"][~is_finite] = str(INFINITE_MEAN(label=label))
        for name, draws in {label: target, **values}.items():
            errors[np.isnan(draws).any(axis=1)] = str(UNDEFINED_DRAWS(label=name))
        failed = errors != ""
        outcomes[failed] = create_outcomes(failed.sum(), failed=True, diagnosis=errors[failed])
        return outcomes

    def estimate_claims(self, block: PosteriorBlock) -> FloatArray:
        """Return the probabilities (criterion, trial) of a statement's claims, then their MCSE."""
        assert isinstance(self._analysis.decision, Statement)
        claims = self._analysis.decision.evaluate_claims(self._get_values(block))
        return np.swapaxes([block.estimate_probabilities(claim) for claim in claims], 0, 1)

    def _get_values(self, block: PosteriorBlock) -> ArrayDict:
        """Return the draws (trial, draw) of each label; 1 where a draw has no weight."""
        if block is not self._last_block:
            selection = self._analysis.selection
            values = selection.extract(block.compute_variables(selection.variables))
            self._last_block = block
            self._last_values = {k: np.where(block.weights > 0, x, 1.0) for k, x in values.items()}
        return self._last_values

    def _evaluate_target(self, block: PosteriorBlock) -> FloatArray:
        target = self._analysis.target.evaluate(self._get_values(block))
        return target if np.isfinite(target).all() else np.where(block.weights > 0, target, 0)

    def _compute_margin(self, block: PosteriorBlock) -> FloatArray:
        assert isinstance(self._analysis.decision, Statement)
        margins = self._analysis.decision.criteria[0].compute_margin(self._get_values(block))
        return np.nan_to_num(margins, posinf=1, neginf=-1)

    def _compute_interval(self, block: PosteriorBlock, target: FloatArray) -> FloatArray:
        probabilities = compute_interval_probabilities(self._analysis.ci_prob)
        return block.compute_quantiles(target, probabilities)

    def _needs_more_draws(self, block: PosteriorBlock) -> BoolArray:
        allocation, count = self._analysis.allocation, block.weights.shape[1]
        weights = self._weights[block.indices]
        is_marked = allocation.needs_more_draws(weights, 0 * weights, count)
        if not isinstance(self._analysis.decision, Statement):
            is_marked |= block.ess < MIN_FUNCTION_EFFICIENCY * self._fit_size
        if is_marked.all():
            return is_marked
        outcomes = self._decide(block)
        is_marked |= allocation.needs_more_draws(
            weights, weights * outcomes["reversal_rate"], count
        )
        if self._batch.truths is None:
            return is_marked

        def mark_secondary(risks: FloatArray) -> BoolArray:
            return allocation.needs_more_draws(weights, SECONDARY_IMPORTANCE * risks, count)

        risks = compute_threshold_risk(outcomes["probability"], outcomes["mcse_probability"])
        is_marked |= mark_secondary(weights * risks)
        # The quantiles are computed only if the greatest possible risk would mark another trial.
        if (mark_secondary(weights / 2) & ~is_marked).any():
            is_marked |= mark_secondary(self._compute_coverage_risks(block, self._batch.truths))
        return is_marked

    def _compute_coverage_risks(self, block: PosteriorBlock, truths: FloatArray) -> FloatArray:
        target = np.nan_to_num(self._evaluate_target(block), posinf=0, neginf=0)
        mcse = compute_bound_mcse(block.estimate_means(target)[1], self._analysis.ci_prob)
        margins = np.abs(self._compute_interval(block, target)[..., None] - truths).min(axis=1)
        reversals = compute_reversal_probability(compute_z_scores(margins, mcse[:, None]))
        return np.asarray((self._batch.weights[block.indices] * reversals).max(axis=1))

    def _decide(self, block: PosteriorBlock) -> Outcomes:
        """Return outcomes in which only the fields of the decision are set."""
        decision = self._analysis.decision
        if isinstance(decision, Statement):
            return _apply_statement(decision, *self.estimate_claims(block))
        keys = [
            (int(i), hash(x.tobytes())) for i, x in zip(block.indices, block.weights, strict=True)
        ]
        for position, key in enumerate(keys):
            if key not in self._function_outcomes:
                self._function_outcomes[key] = self._apply_function(decision, block, position)
        return np.concatenate([self._function_outcomes[key] for key in keys])

    def _apply_function(
        self, decision: PicklableCallable, block: PosteriorBlock, position: int
    ) -> Outcomes:
        """Call `decision`, and for recurring data measure its Monte Carlo error on half samples.

        The estimate from half of the draws differs from that of all by the MCSE of the latter.
        """
        index, settings = int(block.indices[position]), self._analysis.settings
        weight, posterior = self._weights[index], block[position]
        half_sample_count, factor = 0, 1
        if weight >= self._analysis.allocation.min_recurring_weight:
            half_sample_count = min(max(round(weight / WEIGHT_PER_HALF_SAMPLE), 2), N_BATCHES - 1)
            factor = int(np.clip(posterior.ess // self._fit_size, 1, MAX_DRAW_FACTOR))
        rng = np.random.default_rng(derive_child_seed(self._batch.seed, index))
        resampled = posterior.resample(factor * self._fit_size, rng)
        draws = to_posterior_dataset(resampled, settings.chains)
        batches = assign_batches(factor * settings.draws)
        halves = hadamard(N_BATCHES)[1 : half_sample_count + 1, batches] > 0
        try:
            rejected = _call_decision(decision, draws)
            reversals = [_call_decision(decision, draws.isel(draw=x)) != rejected for x in halves]
        except EstimationError as error:
            return create_outcomes(1, diagnosis=str(error).partition("\n")[0] or repr(error))
        return create_outcomes(1, rejected=rejected, reversal_rate=np.mean(reversals or 0))


def _apply_statement(statement: Statement, probabilities: FloatArray, mcse: FloatArray) -> Outcomes:
    levels = np.array([[criterion.level] for criterion in statement.criteria])
    is_met = [x.is_met(p) for x, p in zip(statement.criteria, probabilities, strict=True)]
    # The criterion with the least z-score determines the decision.
    z_scores = np.abs(compute_score_statistics(probabilities, mcse, levels)).min(axis=0)
    return create_outcomes(
        len(z_scores),
        rejected=statement.is_met(probabilities),
        probability=probabilities[0],
        mcse_probability=mcse[0],
        reversal_rate=compute_reversal_probability(z_scores),
        other_criteria_met=np.all(is_met[1:], axis=0),
    )


def _call_decision(decision: PicklableCallable, draws: xr.Dataset) -> bool:
    verdict: Any = np.asarray(decision.function(draws))
    if verdict.size != 1 or verdict.dtype != bool:
        raise InputError(
            f"decision must return True or False, not {verdict.dtype} of shape "
            f"{verdict.shape}. For example: lambda draws: (draws['effect'] < 0).mean() > 0.975."
        )
    return bool(verdict.item())


def _format_warnings(diagnosis: Diagnosis) -> str:
    """Return the text of `diagnosis` without its notes, which do not make a trial doubtful."""
    if not diagnosis:
        return ""
    return str(Diagnosis(x for x in diagnosis.diagnostics if x.code.severity > Severity.NOTE))
