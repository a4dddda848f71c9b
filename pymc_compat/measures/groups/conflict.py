"""One conflict p-value for a group, by splitting the nodes that it informs.

The group's own effects are tested against their prediction from the rest (Marshall and
Spiegelhalter 2007, Bayesian Analysis 2:409), and the shared parameters against the rest's estimate.
The tests are dependent, and are combined by the method of Simes (1986, Biometrika 73:751).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtr, ndtri

from pymc_compat._typing import FloatArray
from pymc_compat.measures.groups.effects import EffectComparison
from pymc_compat.numerics.batch_means import compute_mean_with_influences, compute_standard_error
from pymc_compat.numerics.conflict.p_values import compute_chi_p_value
from pymc_compat.numerics.replicates import HALF_SAMPLE_SIGNS

# A smaller tail probability is reported as this one, whose normal score is finite.
_MIN_TAIL_PROBABILITY = 1e-300


class PValue(NamedTuple):
    """A p-value and its MCSE."""

    value: float
    mcse: float


class WeightedValues(NamedTuple):
    """Values at a posterior's draws, which are the last axis, and the weights of the draws."""

    values: FloatArray
    weights: FloatArray

    def estimate_mean(self) -> tuple[FloatArray, FloatArray]:
        """Return the mean and its batch influences. A draw without weight may have any value."""
        return compute_mean_with_influences(
            np.where(self.weights > 0, self.values, 0), self.weights
        )


def estimate_effect_conflict(comparison: EffectComparison, weights: FloatArray) -> PValue:
    """Test a group's own effects, given the `weights` of the shared draws without the group.

    Each score's tail probability is averaged over the draws. For one effect, the result is twice
    the probability that the prediction lies beyond the rows' estimate. Several are combined as
    normal scores, with the correlation that the shared draws induce.
    """
    scores = np.where(weights > 0, comparison.scores.T, 0)
    residuals = scores - (means := (scores @ weights)[:, None])
    signs, count = np.where(means < 0, -1, 1), len(scores)
    tails, influences = compute_mean_with_influences(ndtr(-signs * scores), weights)
    distances = -signs[:, 0] * ndtri(tails.clip(_MIN_TAIL_PROBABILITY, 1 - 1e-16))
    influences *= -signs / (np.exp(-(distances**2) / 2) / np.sqrt(2 * np.pi))[:, None]
    covariance = np.eye(count) + (residuals * weights) @ residuals.T
    sds = np.sqrt(covariance.diagonal())
    gradient = sds * np.linalg.solve(covariance, sds * distances)
    distance = np.sqrt(np.maximum(gradient @ distances, 1e-24))
    error = compute_standard_error(gradient / distance @ influences)
    return PValue(*map(float, compute_chi_p_value(distance, error, comparison.rank)))


def estimate_shared_conflict(
    alone: WeightedValues, rest: WeightedValues, full: WeightedValues, max_degrees: int
) -> PValue:
    """Test the shared parameters jointly, by their suspiciousness (Handley and Lemos 2019).

    The values are the group's log likelihood given the group alone, the log posterior density of
    the rest given the rest, and their sum given all rows. For normal posteriors,
    ``2 (alone + rest - full) + d`` in their means is the chi-squared statistic of the difference
    between the two estimates. The number d of directions that the group informs is twice the
    variance of its log likelihood, so those left to the prior count for nothing. If d exceeds
    `max_degrees`, as with few rows, the excess is a scale factor of the statistic (Bartlett 1937).
    """
    (alone_mean, alone_influences), (rest_mean, rest_influences), (full_mean, full_influences) = (
        side.estimate_mean() for side in (alone, rest, full)
    )
    variance, variance_influences = WeightedValues(
        (alone.values - alone_mean) ** 2, alone.weights
    ).estimate_mean()
    difference = alone_mean + rest_mean - full_mean
    # The first of these replicates is the estimate. Each other one moves it by about one MCSE.
    differences = difference + HALF_SAMPLE_SIGNS @ (
        alone_influences + rest_influences - full_influences
    )
    # Below one degree of freedom the prior dominates, and the chi-squared tail is too light.
    degrees = np.maximum(2 * (variance + HALF_SAMPLE_SIGNS @ variance_influences), 1)
    scales = np.sqrt(np.maximum(degrees / max_degrees, 1))
    degrees = np.minimum(degrees, max_degrees)
    p_values = chdtrc(degrees, np.maximum(2 * differences / scales + degrees, 0))
    return PValue(float(p_values[0]), float(np.sqrt(np.mean((p_values - p_values[0]) ** 2))))


def combine_p_values(tests: Sequence[PValue]) -> PValue:
    """Return Simes's p-value over the tests that are not NaN; NaN if there are none."""
    ordered = sorted(test for test in tests if not np.isnan(test.value))
    scaled = [
        PValue(test.value * len(ordered) / rank, test.mcse * len(ordered) / rank)
        for rank, test in enumerate(ordered, start=1)
    ]
    return min(scaled, default=PValue(np.nan, np.nan))


def adjust_by_holm(p_values: FloatArray) -> FloatArray:
    """Return Holm's (1979) adjusted p-values. A NaN does not count as a test.

    >>> adjust_by_holm(np.array([0.04, np.nan, 0.01])).tolist()
    [0.04, nan, 0.02]
    """
    count = np.count_nonzero(~np.isnan(p_values))
    order = np.argsort(p_values, kind="stable")[:count]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(count, 0, -1)).clip(max=1)
    return adjusted
