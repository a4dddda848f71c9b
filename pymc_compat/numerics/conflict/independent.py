"""The conflict p-value of two posteriors from independent data."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr, ndtri, softmax

from pymc_compat._typing import FloatArray
from pymc_compat.numerics.conflict.continuity import compute_continuity_correction
from pymc_compat.numerics.conflict.normal_scores import NODE_SCORES, NormalScoreCurves
from pymc_compat.numerics.conflict.p_values import PValueEstimate
from pymc_compat.numerics.hpd.comparison import UnivariateDistribution, to_marginal
from pymc_compat.numerics.hpd.exact_distribution import ExactDistribution

# A smaller p-value may rest on a few overlapping draws: under ten at an ESS of 2,000.
_SPARSE_OVERLAP_P = 0.01
_NODE_WEIGHTS = softmax(-(NODE_SCORES**2) / 2)


def estimate_independent_conflict(
    first: Sequence[UnivariateDistribution], second: Sequence[UnivariateDistribution]
) -> PValueEstimate:
    """Return 2 min(P(θ₁ > θ₂), P(θ₁ < θ₂)), with ties split, for each pair of distributions."""
    pairs = list(zip(first, second, strict=True))
    exceedance, variance = np.array([_estimate_exceedance(*pair) for pair in pairs]).T
    p_values, mcses = np.maximum(1 - np.abs(2 * exceedance - 1), 0), 2 * np.sqrt(variance)
    # Batch means cannot see an overlap that no draw reached, so the error also includes any
    # excess of the p-value that the extrapolated tails give.
    sparse_rows = [
        row
        for row in np.flatnonzero(p_values < _SPARSE_OVERLAP_P).tolist()
        if not all(isinstance(distribution, ExactDistribution) for distribution in pairs[row])
    ]
    if sparse_rows:
        first_curves, second_curves = (
            NormalScoreCurves.from_distributions([side[row] for row in sparse_rows])
            for side in (first, second)
        )
        scores = first_curves.compute_scores(second_curves.quantiles)
        extrapolated = 2 * np.minimum(ndtr(scores) @ _NODE_WEIGHTS, ndtr(-scores) @ _NODE_WEIGHTS)
        excess = np.maximum(extrapolated - p_values[sparse_rows], 0)
        mcses[sparse_rows] = np.hypot(mcses[sparse_rows], excess)
    return PValueEstimate(p_values, mcses)


def correct_for_continuity(
    p_values: FloatArray, first: NormalScoreCurves, second: NormalScoreCurves
) -> FloatArray:
    """Return the p-values that half an event more or less in one fit could raise these to."""
    distances = -ndtri(np.maximum(p_values / 2, 1e-300))
    lower, medians, upper = np.stack(
        [curves.get_quantiles(-1, 0, 1) for curves in (first, second)], axis=1
    )
    # Each fit's share of the SD of the difference, signed by the direction of the other fit.
    total_width = np.hypot(*(upper - lower))
    shares = (upper - lower) / np.where(total_width > 0, total_width, np.inf)
    scores = np.sign(medians[::-1] - medians) * shares * distances
    skewness = np.array([first.compute_skewness(), second.compute_skewness()])
    correction = (shares * compute_continuity_correction(skewness, scores)).max(axis=0)
    return np.asarray(2 * ndtr(-np.maximum(distances - correction, 0)))


def _estimate_exceedance(
    first: UnivariateDistribution, second: UnivariateDistribution
) -> tuple[float, float]:
    """Return P(θ₁ > θ₂) = ∫ F₂ dF₁ by the trapezoidal rule, and its Monte Carlo variance."""
    marginals = to_marginal(first), to_marginal(second)
    points = np.sort(np.concatenate([marginal.knots for marginal in marginals]))
    if any(marginal.kind != "continuous" for marginal in marginals):
        points = np.union1d(points, np.nextafter(points, -np.inf))
    if isinstance(first, ExactDistribution) or isinstance(second, ExactDistribution):
        positions = np.linspace(0, len(points) - 1, 8 * len(points) - 7)
        points = np.interp(positions, np.arange(len(points)), points)
    first_cdf, second_cdf = (
        distribution.cdf(points)
        if isinstance(distribution, ExactDistribution)
        else np.interp(points, distribution.knots, distribution.cdf, 0)
        for distribution in (first, second)
    )
    increments = (first_cdf[1:] - first_cdf[:-1]) * (second_cdf[1:] + second_cdf[:-1]) / 2
    integral = np.concatenate([[0], increments.cumsum()])
    # Integrating by parts gives ∫ F₁ dF₂, whose error is that of the second distribution.
    variance = _compute_integral_variance(first, first_cdf, integral)
    variance += _compute_integral_variance(second, second_cdf, first_cdf * second_cdf - integral)
    return float(integral[-1]), variance


def _compute_integral_variance(
    distribution: UnivariateDistribution, cdf: FloatArray, integral: FloatArray
) -> float:
    """Return the variance of ∫ g dF due to F, given F and the running integral at some points."""
    if isinstance(distribution, ExactDistribution):
        return 0.0
    at_knots = np.interp(distribution.cdf, cdf, integral)
    piece_means = (at_knots[1:] - at_knots[:-1]) / np.maximum(distribution.mass, 1e-12)
    influences = piece_means @ distribution.mass_influences
    return float(influences @ influences)
