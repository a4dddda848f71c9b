"""Tests of conflict in several parameters together."""

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.numerics.conflict.continuity import compute_continuity_correction
from pymc_compat.numerics.conflict.nested import VARIANCE_REDUCTION_Z
from pymc_compat.numerics.conflict.normal_scores import NormalScoreCurves
from pymc_compat.numerics.conflict.p_values import PValueEstimate, compute_chi_p_value
from pymc_compat.numerics.density.multivariate.normal import NormalMoments, NormalPair
from pymc_compat.numerics.density.multivariate.sample import estimate_multivariate_ess
from pymc_compat.numerics.density.univariate.estimation import estimate_marginal

# Draws of shape (draw, parameter), and their weights if these are unequal.
type WeightedPoints = tuple[FloatArray, FloatArray | None]


def estimate_normal_moments(points: FloatArray, weights: FloatArray | None) -> NormalMoments:
    """Return the mean, covariance and ESS of draws of shape (draw, parameter)."""
    return NormalMoments(
        np.average(points, axis=0, weights=weights),
        np.atleast_2d(np.cov(points.T, aweights=weights, ddof=0)),
        estimate_multivariate_ess(points, weights),
    )


def estimate_normal_conflict(pair: NormalPair, is_nested: bool) -> PValueEstimate:
    """Return the chi-squared p-value of the shift between two normal posteriors.

    It is NaN if `is_nested` and the variance is not significantly lower along every axis.
    """
    shift_variances = pair.compute_shift_variances(is_nested)
    sizes = np.array(pair.effective_sizes)
    variance_mcses = np.sqrt(2 / sizes[0] + 2 * pair.variances**2 / sizes[1])
    if is_nested and not (shift_variances > VARIANCE_REDUCTION_Z * variance_mcses + 1e-12).all():
        return PValueEstimate(np.array(np.nan), np.array(np.nan))
    direction = pair.shift / shift_variances
    distance = np.sqrt(direction @ pair.shift)
    # To first order, only each fit's mean and variance along `direction` affect the statistic.
    variances = np.array([direction @ direction, direction**2 @ pair.variances])
    statistic_mcse = np.sqrt(((4 * variances + 2 * variances**2) / sizes).sum())
    return compute_chi_p_value(distance, statistic_mcse / (2 * distance or 1), len(pair.shift))


def fit_normal_score_pair(reference: WeightedPoints, pooled: WeightedPoints) -> NormalPair:
    """Fit normals to both samples on a scale where the reference has normal marginals.

    This is the multivariate form of `conflict.nested`, with its continuity correction.
    """
    # Symmetric whitening keeps each axis closest to its parameter. Without it, the noise of the
    # marginal transformations would swamp a direction in which the posterior is thin.
    moments = estimate_normal_moments(*reference)
    sds = np.sqrt(np.diag(moments.covariance))
    eigenvalues, eigenvectors = np.linalg.eigh(moments.covariance / np.outer(sds, sds))
    whitening = (eigenvectors / np.sqrt(eigenvalues)) @ eigenvectors.T / sds
    reference_rows, pooled_rows = (
        whitening @ (points - moments.mean).T for points, _ in (reference, pooled)
    )
    curves = NormalScoreCurves.from_distributions(
        [estimate_marginal(row, reference[1]) for row in reference_rows]
    )
    first = estimate_normal_moments(curves.compute_scores(reference_rows).T, reference[1])
    second = estimate_normal_moments(curves.compute_scores(pooled_rows).T, pooled[1])
    shift = second.mean - first.mean
    reductions = np.maximum(np.diag(first.covariance - second.covariance), 0)
    correction = reductions * compute_continuity_correction(curves.compute_skewness(), shift)
    corrected_mean = second.mean - np.clip(shift, -correction, correction)
    return NormalPair.from_moments(first, second._replace(mean=corrected_mean))
