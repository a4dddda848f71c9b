"""Fit a smooth log density to binned draws, by Bayesian averaging of regression models.

A bin of known mass measures the density by its width, with a variance that depends only on its
number of draws. The models are described in `term_families`. Many segments are fitted at once, on
arrays of shape (segment, bin) that are padded with bins of zero precision.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.numerics.batch_means import N_BATCHES
from pymc_compat.numerics.density.univariate import term_families
from pymc_compat.numerics.density.univariate.orthonormal_basis import orthonormalize
from pymc_compat.numerics.density.univariate.padding import stack_padded
from pymc_compat.numerics.density.univariate.spacings import Bins
from pymc_compat.numerics.replicates import SELECTION_VARIATES
from pymc_compat.numerics.threads import release_worker_lock

# The limits in this module were tuned on the pairs of benchmarks/pairs.py.
# The number of terms, and the reduction in chi-squared at which a term has even odds: for the first
# fit, and for a second fit of a density that the first shows to have detail.
_SIMPLE_TERMS, _SIMPLE_PENALTY = 7, 4.5
_DETAILED_TERMS, _DETAILED_PENALTY = term_families.MAX_TERMS, 3.0
# The reduction in chi-squared below which a density is fitted as a constant, plus 3 per term.
_FLAT_PENALTY = 16.0
# Terms that pass on less of the noise than this are left out of the error.
_MIN_RESPONSE = 1e-3


class LogDensityFit(NamedTuple):
    """A log density that is fitted to adjacent bins, and its response to their noise.

    Attributes
    ----------
    log_density, residual, precision : array of shape (n_bins,)
        The fit at the middle of each bin, the observed value less it, and 1 / variance of that.
    alternatives : array of shape (N_REPLICATES, n_bins) or (1, n_bins)
        The fit of a family that is sampled for each replicate. Row 0 is `log_density`.
    basis : array of shape (n_terms, n_bins)
        Orthonormal terms, each scaled by the square root of its response to noise.
    n_value_terms : int
        The number of leading rows of `basis` that are functions of the value and not of the rank.
    rank_weight : float
        The posterior probability of the families that are functions of the rank.
    size : float
        The effective number of terms.
    misfit : float
        The excess of the residuals over their expectation, in standard deviations.
    antimode_depth : float
        The largest drop in log density between two modes.
    design_effect : float
        The factor by which autocorrelation inflates the variance of a coefficient.
    """

    log_density: FloatArray
    residual: FloatArray
    precision: FloatArray
    alternatives: FloatArray
    basis: FloatArray
    n_value_terms: int
    rank_weight: float
    size: float
    misfit: float
    antimode_depth: float
    design_effect: float

    @property
    def is_flat(self) -> bool:
        """Whether the density cannot be distinguished from a constant."""
        return self.size == 1

    @property
    def is_simple(self) -> bool:
        """Whether a few terms fit well."""
        # A polynomial in the value can span a gap between modes with a single bin.
        is_credible = self.antimode_depth < 1 or self.rank_weight > 0.9
        return self.size <= 4.8 and self.misfit < 3 and is_credible

    def compute_cost(self, design_effect: float, bins: slice | IntArray = slice(None)) -> float:
        """Return the chi-squared of the selected bins, plus a penalty for each term."""
        chi_squared = float(self.precision[bins] @ self.residual[bins] ** 2)
        # Autocorrelation inflates the detail in which two fits differ less than it does a trend.
        return chi_squared / math.sqrt(design_effect) + _DETAILED_PENALTY * self.size


class _Observations(NamedTuple):
    """The regression data of several segments. The design effects have shape (segment,)."""

    log_density: FloatArray
    precision: FloatArray
    ranks: FloatArray
    values: FloatArray
    bin_counts: IntArray
    coarse_effect: FloatArray
    fine_effect: FloatArray


@release_worker_lock()
def fit_log_densities(segments: Sequence[Bins]) -> list[LogDensityFit]:
    """Fit each segment with a few terms, or with many if those leave detail unexplained."""
    observations = _compute_observations(segments)
    fits = _average_models(observations, _SIMPLE_TERMS, _SIMPLE_PENALTY)
    if indices := [index for index, fit in enumerate(fits) if not fit.is_simple]:
        subset = _Observations(*(field[indices] for field in observations))  # type: ignore[arg-type]
        refits = _average_models(subset, _DETAILED_TERMS, _DETAILED_PENALTY)
        for index, fit in zip(indices, refits, strict=True):
            fits[index] = fit
    return fits


def measure_fit(
    fitted: FloatArray,
    residual: FloatArray,
    precision: FloatArray,
    size: FloatArray | float,
    design_effect: FloatArray | float,
) -> tuple[FloatArray, FloatArray]:
    """Return the `misfit` and the `antimode_depth` of fits along the last axis."""
    squares, is_bin = precision * residual**2, precision > 0
    freedom = np.maximum(1.0, is_bin.sum(axis=-1) - size)
    # Autocorrelation inflates only the low-frequency part of the residuals.
    excess = (squares.sum(axis=-1) / design_effect**0.3 - freedom) / np.sqrt(2 * freedom)
    misfit = np.maximum(excess, np.sqrt(squares.max(axis=-1)) - 2)
    # The depth of a bin is its drop below the lower of the running maxima on its two sides. A
    # smooth fit fills a narrow antimode, so a precise bin counts with its observed value if lower.
    heights = np.where(is_bin, fitted, -np.inf)
    from_right = np.maximum.accumulate(heights[..., ::-1], axis=-1)[..., ::-1]
    rim = np.minimum(np.maximum.accumulate(heights, axis=-1), from_right)
    return misfit, (rim - fitted - np.minimum(residual, 0) * (precision > 15)).max(axis=-1)


def _compute_observations(segments: Sequence[Bins]) -> _Observations:
    bin_counts = np.array([len(bins.mass) for bins in segments])
    indices = np.arange(bin_counts.max())
    is_bin = indices < bin_counts[:, None]
    lower = stack_padded([bins.knots[:-1] for bins in segments], 0.0)
    upper = stack_padded([bins.knots[1:] for bins in segments], 1.0)
    mass = stack_padded([bins.mass for bins in segments], 0.0)
    size = stack_padded([bins.size for bins in segments], 1.0)
    total, n_draws = mass.sum(axis=1, keepdims=True), (size * is_bin).sum(axis=1, keepdims=True)
    ranks = np.where(is_bin, (mass.cumsum(axis=1) - mass / 2) / total, 0.5).clip(1e-16, 1 - 1e-16)

    # The last term corrects the bias of a log spacing. It doubles where a bin ends at a draw.
    end_counts = 1 * (indices == 0) + (indices == bin_counts[:, None] - 1)
    log_density = np.log(np.where(is_bin, mass, 1)) - np.log(np.maximum(upper - lower, 5e-324))
    log_density -= (1 + end_counts) / (2 * size)
    # Near an end, the rank itself is uncertain.
    precision = is_bin / (1 / size + 2 / (n_draws * np.minimum(ranks, 1 - ranks)))

    rows = np.arange(len(segments))
    center, width = (
        lower[rows, bin_counts // 2, None],
        upper[rows, bin_counts - 1, None] - lower[:, :1],
    )
    offsets = np.where(is_bin, (lower - center) / 2 + (upper - center) / 2, 0)
    values = 8 * (offsets / (width + 5e-324))

    # The design effects compare the batch-means variance of cosines of the rank with that of
    # independent draws: the two lowest frequencies for the coarse effect, four more for the fine.
    waves = term_families.evaluate_chebyshev(np.cos(np.pi * ranks), 6).swapaxes(0, 1)
    waves = waves - waves @ (mass / total)[..., None]
    projections = np.empty((len(segments), 6, N_BATCHES))
    for row, bins in enumerate(segments):
        np.dot(waves[row, :, : len(bins.mass)], bins.influences, out=projections[row])
    variances = (
        np.square(projections).sum(axis=-1),
        (waves**2 @ (mass**2 / size)[..., None])[..., 0],
    )
    observed, independent = (np.add.reduceat(variance, [0, 2], axis=1) for variance in variances)
    # Draws that mix poorly, or were sorted, still have a shape, so the effects are capped.
    effects = np.minimum(observed / (independent + 1e-300), n_draws / [100, 400]).clip(1)
    return _Observations(log_density, precision, ranks, values, bin_counts, *effects.T)


def _average_models(data: _Observations, max_terms: int, penalty: float) -> list[LogDensityFit]:
    """Fit every model of at most `max_terms` terms, and average by posterior probability."""
    term_counts = (data.bin_counts // 2).clip(1, max_terms)
    basis = term_families.evaluate_terms(data.values, data.ranks, term_counts)
    orthonormalize(basis, data.precision)
    n_segments, _, n_terms, n_bins = basis.shape
    origin = data.log_density[:, :1]
    flat_basis = basis.reshape(n_segments, -1, n_bins)
    weighted = (data.log_density - origin) * data.precision
    coefficients = (flat_basis @ weighted[..., None]).reshape(basis.shape[:3])
    is_slope = np.arange(n_terms) > 0
    z_squares = coefficients**2 * is_slope / data.fine_effect[:, None, None]
    weights, inclusion = term_families.compute_posterior_probabilities(
        z_squares, term_counts, penalty
    )

    slope_weights = weights[..., None] * inclusion * is_slope
    n_slopes = slope_weights.sum(axis=(1, 2))
    explained = (slope_weights * coefficients**2).sum(axis=(1, 2))
    explained /= np.where(n_slopes < 3, data.coarse_effect, data.fine_effect)
    is_flat = explained < _FLAT_PENALTY + 3 * (n_slopes - 1)
    inclusion[is_flat, :, 1:] = 0
    sizes = np.where(is_flat, 1.0, n_slopes + 1)

    family_fits = ((inclusion * coefficients)[:, :, None] @ basis)[:, :, 0] + origin[..., None]
    fitted = (weights[:, None] @ family_fits)[:, 0]
    residuals = data.log_density - fitted
    misfits, depths = measure_fit(fitted, residuals, data.precision, sizes, data.fine_effect)
    sampled = (weights.cumsum(axis=1)[:, None, :-1] < SELECTION_VARIATES[:, None]).sum(axis=-1)
    alternatives = family_fits[np.arange(n_segments)[:, None], sampled]
    alternatives[:, 0] = fitted

    # The posterior variance of a coefficient includes the uncertainty of its inclusion.
    responses = weights[..., None] * inclusion * (1 + (1 - inclusion) * z_squares)
    is_used = responses > _MIN_RESPONSE
    scaled_terms = basis[is_used] * np.sqrt(responses[is_used])[:, None]
    stops = is_used.sum(axis=(1, 2)).cumsum().tolist()
    scalars = (
        is_used[:, term_families.VALUE_FAMILY].sum(axis=1),
        1 - weights[:, term_families.VALUE_FAMILY],
        sizes,
        misfits,
        depths,
        # A constant fit can have missed only a broad slope.
        np.where(is_flat, data.coarse_effect, data.fine_effect),
    )
    return [
        LogDensityFit(
            fitted[row, :count],
            residuals[row, :count],
            data.precision[row, :count],
            alternatives[row, :, :count],
            scaled_terms[stops[row - 1] if row else 0 : stops[row], :count],
            *row_scalars,
        )
        for row, (count, *row_scalars) in enumerate(
            zip(*(column.tolist() for column in (data.bin_counts, *scalars)), strict=True)
        )
    ]
