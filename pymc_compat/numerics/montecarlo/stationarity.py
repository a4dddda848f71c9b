"""Test whether draws follow an unnormalized density p, from one Metropolis step per draw.

The proposal is preconditioned Crank-Nicolson (Cotter et al. 2013). It is reversible with respect
to a normal q, which is fitted to the other half of the draws. With Δ the change in log(p / q), the
acceptance probability is α = min(1, exp Δ), and the statistic is the mean of α tanh(Δ / 2).

If the draws follow p, detailed balance makes its expectation 0 for any q, support and tails. If
they follow q, as those of a normal approximation do, Δ is symmetric and the expectation is
positive: about KL(q ‖ p) where that is small. The steps stay near the draws, so the test does not
detect a separate mode of p that has no draws.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.numerics.batch_means import compute_mean_with_influences, compute_standard_error
from pymc_compat.numerics.density.multivariate.sample import MAX_DISCRETE_LEVELS
from pymc_compat.numerics.log_arithmetic import replace_nonfinite_with_neg_inf
from pymc_compat.numerics.montecarlo.importance_weights import compute_importance_ess

type BatchLogDensity = Callable[[FloatArray], FloatArray]

# A mismatch needs a statistic of this many standard errors. These omit the correlation
# between the two halves, which can double the variance, so this is at least 4.2 SDs.
_CRITICAL_Z = 6
# It also needs this size, which is that of a shift by 0.08 SD or of an error of 6% in one SD.
_MIN_STATISTIC = 0.003
# The step size is the first of these at which half of the pilot proposals have |Δ| below the limit.
# Larger steps would saturate the statistic. Heuristics.
_STEP_SIZES = 0.4 ** np.arange(6)
_MAX_MEDIAN_LOG_RATIO = 1.5
_N_PILOT_DRAWS = 128
# Principal axes with a smaller variance, on the correlation scale, are linear constraints. Draws
# read from text have six digits.
_MIN_AXIS_VARIANCE = 1e-8


class StationarityStatistic(NamedTuple):
    """The mean of α tanh(Δ / 2), and its Monte Carlo standard error."""

    value: float
    mcse: float

    @property
    def is_significant(self) -> bool:
        """Whether the draws differ from the density by more than chance, and enough to matter."""
        return abs(self.value) > max(_CRITICAL_Z * self.mcse, _MIN_STATISTIC)


@dataclass(frozen=True, eq=False)
class _NormalProposal:
    """A normal on the linear span of some draws. Both matrices have the shape (axis, column)."""

    mean: FloatArray
    whitener: FloatArray
    factor: FloatArray

    @classmethod
    def from_draws(cls, points: FloatArray, weights: FloatArray) -> Self:
        """Fit by moments. Discrete columns have no axis, so that proposals leave them fixed."""
        weights = weights / weights.sum()
        mean = weights @ points
        distinct_counts = 1 + np.count_nonzero(np.diff(np.sort(points, axis=0), axis=0), axis=0)
        is_continuous = (points % 1).any(axis=0) & (distinct_counts > MAX_DISCRETE_LEVELS)
        sd = is_continuous * np.sqrt(weights @ np.square(points - mean))
        inverse_sd = 1 / np.where(sd > 0, sd, np.inf)
        standardized = np.sqrt(weights)[:, None] * (points - mean) * inverse_sd
        _, singular_values, axes = np.linalg.svd(standardized, full_matrices=False)
        has_variance = singular_values**2 > _MIN_AXIS_VARIANCE
        variances, axes = singular_values[has_variance] ** 2, axes[has_variance]
        # Shrink the log variances by the fraction of the squared correlations that is noise.
        dimension = int(np.count_nonzero(sd))
        noise = dimension * (dimension - 1) / float(compute_importance_ess(weights))
        shrinkage = noise / max(float(variances @ variances) - dimension, noise, 1e-300)
        scales = variances[:, None] ** ((1 - shrinkage) / 2)
        return cls(mean, axes * inverse_sd / scales, axes * sd * scales)

    def propose_points(
        self, points: FloatArray, step_size: float, rng: np.random.Generator
    ) -> tuple[FloatArray, FloatArray]:
        """Return a proposal for each of `points`, and log q(point) - log q(proposal)."""
        old = (points - self.mean) @ self.whitener.T
        new = np.sqrt(1 - step_size**2) * old + step_size * rng.standard_normal(old.shape)
        return points + (new - old) @ self.factor, (new * new - old * old).sum(axis=1) / 2


def compute_stationarity_statistic(
    points: FloatArray, weights: FloatArray, log_density: BatchLogDensity, rng: np.random.Generator
) -> StationarityStatistic:
    """Compare draws of shape (n, dimension), in chain-after-chain order, with `log_density`.

    `weights` are positive, and `log_density` is finite at every draw.
    """
    values = log_density(points)

    def compute_log_ratios(proposal: _NormalProposal, rows: slice, step_size: float) -> FloatArray:
        proposals, correction = proposal.propose_points(points[rows], step_size, rng)
        return replace_nonfinite_with_neg_inf(log_density(proposals)) - values[rows] + correction

    halves = slice(0, len(points) // 2), slice(len(points) // 2, len(points))
    terms = np.empty(len(points))
    for tested, training in (halves, halves[::-1]):
        proposal = _NormalProposal.from_draws(points[training], weights[training])
        pilot = slice(tested.start, tested.stop, max(len(points) // (2 * _N_PILOT_DRAWS), 1))
        for step_size in _STEP_SIZES:
            pilot_log_ratios = compute_log_ratios(proposal, pilot, step_size)
            if np.median(abs(pilot_log_ratios)) < _MAX_MEDIAN_LOG_RATIO:
                break
        log_ratios = compute_log_ratios(proposal, tested, step_size)
        terms[tested] = np.exp(np.minimum(log_ratios, 0)) * np.tanh(log_ratios / 2)
    mean, influences = compute_mean_with_influences(terms, weights / weights.sum())
    return StationarityStatistic(float(mean), float(compute_standard_error(influences)))
