"""Entropies from scores: a log kernel or log density at a fit's draws (Shi 2017, section 2.3).

The sample mean of f^k is reliable only if f^k has a light tail. If log f has exponential tails,
|k| times the mean excess of its extreme values is the Hill estimate of the Pareto shape of f^k.
The mean exists for a shape below 1, and the variance below 1/2. In many dimensions log f has a
large variance without a heavy tail, so each mean excess is compared with that of a *matched
normal*: the multivariate normal whose log density has the same variance.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import gammainc, gammaincinv

from pymc_compat._diagnostics import NO_DIAGNOSIS, Diagnosis, DiagnosticCode, Severity
from pymc_compat._typing import FloatArray
from pymc_compat.numerics.batch_means import compute_mean_with_influences
from pymc_compat.numerics.density.multivariate.crossfit import select_out_of_fold
from pymc_compat.numerics.density.multivariate.sample import get_weights_or_uniform
from pymc_compat.numerics.entropy.log_density_distribution import (
    INFINITE_FSAE,
    INFINITE_FSAE_VARIANCE,
    INFINITE_LOG_PEAK,
    ScalarEstimate,
    find_valid_orders,
)
from pymc_compat.numerics.entropy.marginal_entropy import UNBOUNDED_SUPPORT_SHAPE
from pymc_compat.numerics.montecarlo.importance_weights import compute_importance_ess

LOW_FSAE_ESS = DiagnosticCode("low_fsae_ess", Severity.WARNING, "a few draws decide the FSAE")
EXTRAPOLATED_PEAK = DiagnosticCode(
    "extrapolated_peak", Severity.NOTE, "the peak is taken to be smooth"
)

# The next three are heuristics. The fraction of the scores that each mean excess is taken over:
_TAIL_FRACTION = 0.05
# The ESS of the weights f^k below which their mean is unreliable:
_MIN_MOMENT_ESS = 50
# The number of highest scores from which the peak is estimated:
_N_PEAK_SCORES = 20
# The variance is infinite from a Pareto shape of 0.5; the margin allows for underestimation.
_MAX_FINITE_VARIANCE_SHAPE = 0.45


class _ParetoTail(NamedTuple):
    """The Pareto shape of f or of 1/f, with its standard error."""

    shape: float
    error: float
    has_unbounded_support: bool = False


def clip_fold_log_densities(replicates: FloatArray) -> FloatArray:
    """Clip scores of shape (fold, n) around their median over folds.

    Otherwise a spurious narrow component in one fit could dominate the mean of f^k.
    """
    median = np.maximum(np.median(replicates, axis=0), -1e4)
    return np.asarray(np.clip(replicates, median - 5, median + 0.5))


@dataclass(frozen=True, eq=False)
class ScoreDistribution:
    """The `LogDensityDistribution` of a log density that is known at the draws, up to a constant.

    Attributes
    ----------
    scores : array of shape (n_draws,)
    weights : array of shape (n_draws,) or None
    compute_log_normalizer : callable
        Returns the constant. It is called only for a value that depends on it.
    replicates : array of shape (n_folds, n_draws) or None
        If the scores are a cross-fitted estimate, the scores under each fold's fit.
    dimension : int
        The number of parameters, or 1 if that is not known.
    """

    scores: FloatArray
    weights: FloatArray | None = None
    compute_log_normalizer: Callable[[], ScalarEstimate] = lambda: ScalarEstimate(0.0)
    replicates: FloatArray | None = None
    dimension: int = 1

    @classmethod
    def from_replicates(
        cls, replicates: FloatArray, weights: FloatArray | None, dimension: int
    ) -> Self:
        """Score each draw by the cross-fitted density that excluded it."""
        clipped = clip_fold_log_densities(replicates)
        return cls(select_out_of_fold(clipped), weights, replicates=clipped, dimension=dimension)

    @cached_property
    def valid_orders(self) -> tuple[float, float]:
        """The open interval of k₂ on which GFSAE exists and its estimate is reliable."""
        return find_valid_orders(self._diagnose_order)

    def compute_gfsae(self, k1: float, k2: float) -> ScalarEstimate:
        """Return k₁ H + log E f^k₂."""
        if (diagnosis := self._diagnose_order(k2)).has_code(INFINITE_FSAE):
            return ScalarEstimate(math.inf, diagnosis=diagnosis)
        mean_score = float(self._probabilities @ self.scores)
        value, influences = self._average_scores(
            self.scores - mean_score, k1, k2, self._score_variances
        )
        fit_error = 0.0
        if self.replicates is not None:
            fold_values = [
                self._average_scores(fold - mean_score, k1, k2, 0.0)[0] for fold in self.replicates
            ]
            fit_error = float(np.std(fold_values))
        if k1 == k2:
            return ScalarEstimate(max(value, 0.0), influences, fit_error, diagnosis)
        offset = self._log_normalizer.add(ScalarEstimate(-mean_score))
        return ScalarEstimate(value, influences, fit_error, diagnosis).add(offset.scale(k1 - k2))

    def compute_log_peak(self) -> ScalarEstimate:
        """Return the highest log density at a draw, extrapolated if none is near the peak."""
        if self._upper_tail.shape > max(0.1, 3 * self._upper_tail.error):
            return INFINITE_LOG_PEAK
        has_weight = self._probabilities > 0
        scores, weights = self.scores[has_weight], self._probabilities[has_weight]
        highest = np.sort(scores)[-_N_PEAK_SCORES:]
        peak = ScalarEstimate(highest[-1], additional_error=float(np.ptp(highest)))
        if np.ptp(highest) > 0.1 and len(scores) > 10 * _N_PEAK_SCORES:
            shape = self.dimension / 2 if self.dimension > 1 else self._gamma_shape
            blocks = zip(np.array_split(scores, 8), np.array_split(weights, 8), strict=True)
            error = np.std([_extrapolate_peak(*block, shape) for block in blocks]) / math.sqrt(7)
            value = max(_extrapolate_peak(scores, weights, shape), highest[-1])
            peak = ScalarEstimate(value, additional_error=error, diagnosis=EXTRAPOLATED_PEAK())
        return peak.add(self._log_normalizer.scale(-1))

    def _average_scores(
        self, scores: FloatArray, k1: float, k2: float, variances: FloatArray | float
    ) -> tuple[float, FloatArray]:
        """Return GFSAE and its influences, treating `scores` as normalized.

        The bias corrections take exp(score) as an unbiased, lognormal estimate of the density,
        whose logarithm has these `variances`.
        """
        log_powers = k2 * scores - k2 * (k2 - 1) * variances / 2
        log_powers = np.where(self._probabilities > 0, log_powers, -np.inf)
        terms = np.array([scores + variances / 2, np.exp(log_powers - log_powers.max())])
        (mean, moment), influences = compute_mean_with_influences(terms, self.weights)
        value = log_powers.max() + math.log(moment) - k1 * mean
        # A fitted density adapts to the sample's scale, which FSAE does not depend on. For a
        # normal, that cancels this multiple of the mean score's error.
        cancellation = 0 if self.replicates is None else k2**2 / (1 + max(k2, -0.5))
        return float(value), influences[1] / moment - (k1 - cancellation) * influences[0]

    def _diagnose_order(self, k: float) -> Diagnosis:
        if k == 0:
            return NO_DIAGNOSIS
        tail = self._upper_tail if k > 0 else self._lower_tail
        if abs(k) * (tail.shape - 2 * tail.error) > 1 or (tail.has_unbounded_support and k <= -1):
            return INFINITE_FSAE()
        # On an unbounded support the shape of 1/f is at least 1.
        shape = abs(k) * max(tail.shape, tail.has_unbounded_support)
        if shape > _MAX_FINITE_VARIANCE_SHAPE and tail.shape > 3 * tail.error:
            return INFINITE_FSAE_VARIANCE()
        log_powers = np.where(self._probabilities > 0, k * self.scores, -np.inf)
        tilted_weights = self._probabilities * np.exp(log_powers - log_powers.max())
        if compute_importance_ess(tilted_weights) < min(_MIN_MOMENT_ESS, self._weight_ess / 4):
            return LOW_FSAE_ESS()
        return NO_DIAGNOSIS

    @cached_property
    def _log_normalizer(self) -> ScalarEstimate:
        return self.compute_log_normalizer()

    @cached_property
    def _probabilities(self) -> FloatArray:
        return get_weights_or_uniform(self.weights, len(self.scores))

    @cached_property
    def _weight_ess(self) -> float:
        return float(compute_importance_ess(self._probabilities))

    @cached_property
    def _score_variances(self) -> FloatArray | float:
        """The jackknife variance of each score, capped at 1 to limit the bias correction."""
        if self.replicates is None:
            return 0.0
        return np.asarray(np.minimum((len(self.replicates) - 1) * self.replicates.var(axis=0), 1))

    @cached_property
    def _upper_tail(self) -> _ParetoTail:
        """The tail of f."""
        excess, error = self._estimate_mean_excess(self.scores)
        threshold = gammaincinv(shape := self._gamma_shape, _TAIL_FRACTION)
        normal_excess = threshold - shape * gammainc(shape + 1, threshold) / _TAIL_FRACTION
        pareto_shape = excess if excess > 3 * normal_excess else excess - normal_excess
        # A narrow mode of small mass also has a large excess. Unlike a pole's, it falls further
        # out in the tail.
        extreme_excess = self._estimate_mean_excess(self.scores, _TAIL_FRACTION / 10)[0]
        return _ParetoTail(min(pareto_shape, 2 * extreme_excess), error)

    @cached_property
    def _lower_tail(self) -> _ParetoTail:
        """The tail of 1/f."""
        # If the minimum recurs in more than three separate runs, the posterior is discrete and
        # its rarest value has been sampled.
        if np.count_nonzero(np.diff(self.scores == self.scores.min(), prepend=False)) > 6:
            return _ParetoTail(0.0, 0.0)
        excess, error = self._estimate_mean_excess(-self.scores)
        threshold = gammaincinv(shape := self._gamma_shape, 1 - _TAIL_FRACTION)
        tail_mean = shape * (1 - gammainc(shape + 1, threshold)) / _TAIL_FRACTION
        normal_excess = max(tail_mean - threshold, 1)
        return _ParetoTail(
            excess / normal_excess, error / normal_excess, excess > UNBOUNDED_SUPPORT_SHAPE
        )

    @cached_property
    def _gamma_shape(self) -> float:
        """Half the matched normal's dimension: the gamma shape of its log(sup f / f)."""
        centered = self.scores - self._probabilities @ self.scores
        return max(float(self._probabilities @ np.square(centered)), 0.5)

    def _estimate_mean_excess(
        self, values: FloatArray, fraction: float = _TAIL_FRACTION
    ) -> tuple[float, float]:
        """Return the mean excess of the highest `fraction` of `values`, and its standard error."""
        order = np.argsort(values)
        index = np.searchsorted(np.cumsum(self._probabilities[order]), 1 - fraction)
        excess = np.maximum(values - values[order[index]], 0) / fraction
        mean, influences = compute_mean_with_influences(excess, self.weights)
        # At a fixed threshold half of the variance is due to the count of exceedances, which a
        # quantile threshold holds constant.
        variance = max(influences @ influences / 2, mean**2 / fraction / self._weight_ess)
        return float(mean), math.sqrt(variance)


def _extrapolate_peak(scores: FloatArray, weights: FloatArray, gamma_shape: float) -> float:
    """Extrapolate the highest fifth of the scores to the peak.

    Near a smooth peak log(sup f / f) is proportional to a gamma variable, so the scores are
    regressed on gamma quantiles.
    """
    order = np.argsort(-scores)[: len(scores) // 5]
    denser_mass = (weights[order].cumsum() - weights[order] / 2) / weights.sum()
    quantiles, scores = gammaincinv(gamma_shape, denser_mass), scores[order]
    slope = np.polyfit(quantiles, scores, 1)[0]
    return float(np.mean((scores - slope * quantiles)[:_N_PEAK_SCORES]))
