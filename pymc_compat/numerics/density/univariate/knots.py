"""Evaluate a fitted log density, its replicates and a smoothed CDF at the edges of the bins."""

from typing import NamedTuple

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.numerics.batch_means import N_BATCHES
from pymc_compat.numerics.density.univariate.log_density_regression import LogDensityFit
from pymc_compat.numerics.density.univariate.spacings import Bins
from pymc_compat.numerics.jit import jit_holding_gil
from pymc_compat.numerics.replicates import HALF_SAMPLE_SIGNS, N_REPLICATES

# The half-width, in bins, of the moving average that smooths the CDF (heuristic).
_SMOOTHING_BINS = 8
# The CDF is smoothed only towards a fit whose misfit is below this.
_MAX_SMOOTHED_MISFIT = 3.0
# A larger residual in log density is clipped before it is converted to mass (heuristic).
_MAX_RESIDUAL = 0.7


class MarginalSegment(NamedTuple):
    """The leading fields of a Marginal over part of its range, with CDFs that start from 0."""

    knots: FloatArray
    cdf: FloatArray
    cdf_influences: FloatArray
    scores: FloatArray
    log_density: FloatArray
    residual: FloatArray
    empirical_cdf: FloatArray


def evaluate_at_knots(bins: Bins, fit: LogDensityFit, smooth: bool) -> MarginalSegment:
    """Return the segment that `fit` describes, with a smoothed CDF if `smooth` and it fits well."""
    n_bins = len(bins.mass)
    empirical_cdf, cdf_influences = np.zeros(n_bins + 1), np.zeros((n_bins + 1, N_BATCHES))
    by_rank, by_width = np.empty((n_bins, N_BATCHES)), np.empty((n_bins, N_BATCHES))
    _decompose_influences(
        bins.mass,
        bins.influences,
        fit.log_density,
        empirical_cdf,
        cdf_influences,
        by_rank,
        by_width,
    )
    # A fit in the value responds to both parts. A fit in the rank moves with the ranks.
    weighted = fit.basis * fit.precision
    coefficient_influences = weighted.dot(by_width)
    if fit.n_value_terms:
        coefficient_influences[: fit.n_value_terms] += weighted[: fit.n_value_terms].dot(by_rank)
    fit_influences = fit.basis.T.dot(coefficient_influences)
    by_rank *= fit.rank_weight
    fit_influences += by_rank

    replicates = HALF_SAMPLE_SIGNS.dot(fit_influences.T)
    replicates += fit.alternatives
    scores = np.empty((N_REPLICATES, n_bins + 1))
    _interpolate_scores(bins.mass, replicates, scores)
    cdf = empirical_cdf
    if smooth and fit.misfit < _MAX_SMOOTHED_MISFIT:
        cdf, sums = empirical_cdf.copy(), np.zeros((2, n_bins + 2, N_BATCHES + 1))
        _smooth_cdf(
            bins.mass, bins.influences, fit.residual, fit_influences, sums, cdf, cdf_influences
        )
    return MarginalSegment(
        bins.knots, cdf, cdf_influences, scores, fit.log_density, fit.residual, empirical_cdf
    )


@jit_holding_gil
def _decompose_influences(
    mass: FloatArray,
    influences: FloatArray,
    log_density: FloatArray,
    cdf: FloatArray,
    cdf_influences: FloatArray,
    by_rank: FloatArray,
    by_width: FloatArray,
) -> None:
    """Write the CDF, its influences, and those of each bin's observed log density in two parts.

    `by_rank` is due to the shift of the bin's rank along the fitted curve. `by_width` is the rest.
    """
    n_bins = len(mass)
    for j in range(n_bins):
        cdf[j + 1] = cdf[j] + mass[j]
        for batch in range(N_BATCHES):
            cdf_influences[j + 1, batch] = cdf_influences[j, batch] + influences[j, batch]
    for j in range(n_bins):
        lower, upper = j - (j > 0), j + (j + 1 < n_bins)
        span = (cdf[upper] + cdf[upper + 1] - cdf[lower] - cdf[lower + 1]) / 2
        slope = (log_density[upper] - log_density[lower]) / span if span > 0 else 0.0
        rank, inverse_mass = (cdf[j] + mass[j] / 2) / cdf[n_bins], 1 / mass[j]
        for batch in range(N_BATCHES):
            influence = influences[j, batch]
            shift = cdf_influences[j, batch] + influence / 2 - rank * cdf_influences[n_bins, batch]
            by_rank[j, batch] = slope * shift
            by_width[j, batch] = influence * inverse_mass - slope * shift


@jit_holding_gil
def _interpolate_scores(mass: FloatArray, replicates: FloatArray, scores: FloatArray) -> None:
    """Interpolate each row of `replicates`, linearly in the rank, from bin centres to knots."""
    n_bins = len(mass)
    for knot in range(n_bins + 1):
        lower = knot - (knot > 0) - (knot == n_bins and n_bins > 1)
        upper = lower + (n_bins > 1)
        fraction = mass[lower] / (mass[lower] + mass[upper])
        if knot == 0:
            fraction = -fraction
        elif knot == n_bins:
            fraction = 2 - fraction
        for row in range(N_REPLICATES):
            start = replicates[row, lower]
            scores[row, knot] = start + fraction * (replicates[row, upper] - start)


@jit_holding_gil
def _smooth_cdf(
    mass: FloatArray,
    influences: FloatArray,
    residual: FloatArray,
    fit_influences: FloatArray,
    sums: FloatArray,
    cdf: FloatArray,
    cdf_influences: FloatArray,
) -> None:
    """Replace the cumulative residual mass in `cdf` by its moving average, in place.

    `sums` is zeroed scratch space for that mass and for its own cumulative sum: their influences,
    and in the last column their values. The CDF is kept increasing.
    """
    n_bins, noise, totals = len(mass), sums[0], sums[1]
    for j in range(n_bins):
        bin_mass, clipped = mass[j], max(-_MAX_RESIDUAL, min(residual[j], _MAX_RESIDUAL))
        noise[j + 1, N_BATCHES] = noise[j, N_BATCHES] + bin_mass * clipped
        totals[j + 2, N_BATCHES] = totals[j + 1, N_BATCHES] + noise[j + 1, N_BATCHES]
        for batch in range(N_BATCHES):
            cumulative = (
                noise[j, batch] + influences[j, batch] - bin_mass * fit_influences[j, batch]
            )
            noise[j + 1, batch] = cumulative
            totals[j + 2, batch] = totals[j + 1, batch] + cumulative
    for knot in range(1, n_bins):
        radius = min(_SMOOTHING_BINS, min(knot, n_bins - knot) // 2)
        upper, lower, scale = totals[knot + radius + 1], totals[knot - radius], 1 / (2 * radius + 1)
        for batch in range(N_BATCHES):
            cdf_influences[knot, batch] += (
                scale * (upper[batch] - lower[batch]) - noise[knot, batch]
            )
        smoothed = (
            cdf[knot] + scale * (upper[N_BATCHES] - lower[N_BATCHES]) - noise[knot, N_BATCHES]
        )
        cdf[knot] = min(max(smoothed, cdf[knot - 1] + mass[knot - 1] / 10), cdf[n_bins])
