"""The conflict p-value of a reference posterior and one that adds data to the reference's.

This is the test of Hausman (1978, Econometrica 46:1251) on the scale of the reference's normal
scores, where the reference is N(0, 1). If the pooled posterior has mean m and variance v on that
scale and the added data agree with the rest, m is approximately N(0, 1 - v).
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, softmax

from pymc_compat._typing import BoolArray, FloatArray
from pymc_compat.numerics.batch_means import compute_standard_error
from pymc_compat.numerics.conflict.continuity import compute_continuity_correction
from pymc_compat.numerics.conflict.normal_scores import NODE_SCORES, SCORE_STEP, NormalScoreCurves
from pymc_compat.numerics.conflict.p_values import PValueEstimate, compute_chi_p_value
from pymc_compat.numerics.moments import Moments

# The reduction in variance, in standard errors, below which the p-value is undefined.
VARIANCE_REDUCTION_Z = 3.0
# The two-sided 0.1% critical value of the standard normal.
EXTREME_SHIFT_Z = 3.3
# An estimated scale parameter makes the posterior a Student t, and its variance vary between data
# sets. A variance reduction within that variation is no basis for a test. The threshold is twice
# the excess tail width, or about 4 / df, up to this limit; both were chosen by simulation.
_MAX_NUISANCE_VARIATION = 0.1

# The quadrature over the pooled posterior.
_IS_CENTRAL = np.abs(NODE_SCORES) <= 3
_SCORES = NODE_SCORES[_IS_CENTRAL]
_WEIGHTS = softmax(-(_SCORES**2) / 2)
# Dividing by the quadrature's own variance makes the result exact for normal posteriors.
_VARIANCE_WEIGHTS = _WEIGHTS / (_WEIGHTS @ _SCORES**2)


class NestedConflict(NamedTuple):
    """A p-value, which is NaN unless the variance clearly fell, and a test that needs no fall."""

    p_value: PValueEstimate
    is_extreme_shift: BoolArray


def estimate_nested_conflict(
    reference: NormalScoreCurves,
    pooled: NormalScoreCurves,
    sd_ratio: FloatArray,
    sd_ratio_mcse: FloatArray,
) -> NestedConflict:
    """Test each pair of curves. `sd_ratio` is the pooled SD over the reference's."""
    scores = reference.compute_scores(pooled.quantiles[:, _IS_CENTRAL], preferred=_SCORES)
    mean = scores @ _WEIGHTS
    residuals = scores - mean[:, None]
    residuals -= (residuals @ _WEIGHTS)[:, None]  # Removes the rounding error of a huge mean.
    reduction = 1 - residuals**2 @ _VARIANCE_WEIGHTS

    # The chain rule: (mean, reduction) from the scores, and those from both curves.
    gradients = np.stack(np.broadcast_arrays(_WEIGHTS, -2 * _VARIANCE_WEIGHTS * residuals), axis=1)
    slopes = np.gradient(scores, SCORE_STEP, axis=1)[:, None]
    mean_influences, reduction_influences = np.concatenate(
        [
            gradients @ reference.interpolate_influences(scores),
            -(gradients * slopes) @ pooled.influences[:, _IS_CENTRAL],
        ],
        axis=-1,
    ).swapaxes(0, 1)

    # In the reference's tail the scores are noisy, so the SDs may show a reduction that they do
    # not. The reduction is then taken at its threshold, which overstates it and the p-value.
    sd_ratio, sd_ratio_mcse = np.minimum([sd_ratio, sd_ratio_mcse], 1)
    nuisance_variation = _estimate_nuisance_variation(reference) + 1e-9
    threshold, sd_threshold = (
        np.maximum(VARIANCE_REDUCTION_Z * mcse, nuisance_variation)
        for mcse in (compute_standard_error(reduction_influences), 2 * sd_ratio * sd_ratio_mcse)
    )
    is_defined = (reduction > threshold) | (1 - sd_ratio**2 > sd_threshold)
    shift_variance = np.where(is_defined, np.minimum(np.maximum(reduction, threshold), 1), np.nan)

    # Moving the reference by b moves the pooled posterior by v b, and so m by (1 - v) b.
    correction = compute_continuity_correction(reference.compute_skewness(), mean)
    shift = np.maximum(np.abs(mean) - shift_variance * correction, 0)
    influences = np.sign(mean)[:, None] * mean_influences
    sensitivity = np.where(shift_variance < 1, shift / (2 * shift_variance), 0)
    influences -= sensitivity[:, None] * reduction_influences
    shift_sd = np.sqrt(shift_variance)
    p_value = compute_chi_p_value(shift / shift_sd, compute_standard_error(influences) / shift_sd)
    # The shift's variance is at most 1, whatever the reduction.
    return NestedConflict(p_value, np.abs(mean) > EXTREME_SHIFT_Z)


def compute_nested_conflict_p(reference: Moments, pooled: Moments) -> float:
    """Return the uncorrected p-value from moments, for a reference that is a prior.

    A prior is exact and not an estimate, so it needs no allowance for continuity or a nuisance
    scale. The result is NaN without a significant reduction in variance.
    """
    if not 0 < reference.sd < math.inf:
        return math.nan
    variance_ratio = (pooled.sd / reference.sd) ** 2
    error = math.hypot(reference.variance_error, variance_ratio * pooled.variance_error)
    if not 1 - variance_ratio > VARIANCE_REDUCTION_Z * error + 1e-12:
        return math.nan
    shift = abs(pooled.mean - reference.mean) / reference.sd
    return float(2 * ndtr(-shift / math.sqrt(1 - variance_ratio)))


def _estimate_nuisance_variation(curves: NormalScoreCurves) -> FloatArray:
    far_lower, lower, upper, far_upper = curves.get_quantiles(-3, -1, 1, 3)
    normal_width = 3 * np.where(upper > lower, upper - lower, np.inf)
    excess_width = (far_upper - far_lower) / normal_width - 1
    return np.asarray(np.clip(2 * excess_width, 0, _MAX_NUISANCE_VARIATION))
