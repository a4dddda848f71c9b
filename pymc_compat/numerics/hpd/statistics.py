"""The compatibility M and the information gain I of Shi (2017), with their Monte Carlo errors.

Both are functions of the entropy gap (H(p) - H(q)) / log K, where p and q are the probabilities of
the K cells under the reference and under the other fit. The gap is computed in every replicate of
the partition. The estimate is the mean of the results, corrected for bias, and the error is their
spread. Leading axes are allowed throughout.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from pymc_compat._typing import BoolArray, FloatArray
from pymc_compat.numerics.hpd.regions import RegionProbabilities
from pymc_compat.numerics.replicates import HALF_SAMPLE_SIGNS, N_REPLICATES

# The sign of the gain is uncertain within this many standard errors of changing.
SIGN_Z = 2.0
# Probabilities that differ by less than this are equal up to rounding error.
_PROBABILITY_TOLERANCE = 1e-10
# The replicates adjust the estimate fully if the counts vary no more than those of this many draws
# would, or of a sixth of the effective number if that is less, and not at all at twice that
# variance. Sorted draws and stuck chains vary more, but not by noise that causes a bias. Heuristic.
_MIN_CORRECTED_SIZE = 80
# The error for an empty cell decays at this rate with its probability, in units of 2 draws.
_EMPTY_CELL_DECAY = 10.0


class CompatibilityEstimate(NamedTuple):
    """M in percent, its MCSE, and batch influences for averaging it with other estimates."""

    value: FloatArray
    mcse: FloatArray
    influences: FloatArray


class GainEstimate(NamedTuple):
    """I in percent, its MCSE, and batch influences for comparing gains that share their draws.

    The influences hold the sign fixed. The MCSE includes the effect of an uncertain sign.
    """

    value: FloatArray
    mcse: FloatArray
    influences: FloatArray
    is_sign_certain: BoolArray


class _EntropyGap(NamedTuple):
    """The absolute entropy gap, the deviations of its replicates, and an error that they miss."""

    value: FloatArray
    deviations: FloatArray
    resolution: FloatArray


def compute_region_levels(probs: FloatArray, alpha: float | None = None) -> FloatArray:
    """Return the levels of the regions that make cells of `probs`, and then `alpha` if given."""
    levels = np.cumsum(probs)[:-1]
    return levels if alpha is None else np.append(levels, alpha)


def compute_cell_probabilities(inside: FloatArray) -> FloatArray:
    """Convert the probabilities of nested regions to those of cells. The last has the remainder."""
    nested = inside.clip(0, 1)
    # `np.maximum.accumulate` is several times slower along a short axis.
    for level in range(1, nested.shape[-1]):
        np.maximum(nested[..., level - 1], nested[..., level], out=nested[..., level])
    return _compute_increments(nested, 1)


def stack_region_probabilities(items: Sequence[RegionProbabilities]) -> RegionProbabilities:
    """Stack the probabilities of several parameters on a new leading axis."""
    return RegionProbabilities(*map(np.array, zip(*items, strict=True)))


def estimate_compatibility(
    probs: FloatArray, forward: RegionProbabilities, backward: RegionProbabilities | None = None
) -> CompatibilityEstimate:
    """Return M(other | reference) or, given `backward` too, the mean of both directions."""
    gaps = [_estimate_gap(probs, way) for way in (forward, backward) if way is not None]
    values, deviations, resolutions = map(np.array, zip(*gaps, strict=True))
    mean_deviations = deviations.mean(axis=0)
    error = _compute_error(mean_deviations, np.hypot.reduce(resolutions) / len(gaps))
    return CompatibilityEstimate(
        100 * (1 - _clip_fraction(values.mean(axis=0))),
        100 * error,
        -100 * mean_deviations @ HALF_SAMPLE_SIGNS / N_REPLICATES,
    )


def estimate_gain(
    probs: FloatArray, alpha: float, probabilities: RegionProbabilities
) -> GainEstimate:
    """Return I from the probabilities of the regions at `compute_region_levels(probs, alpha)`."""
    gap = _estimate_gap(probs, probabilities)
    excess = probabilities.replicates[..., -1] - alpha
    signs = np.where(np.abs(excess) < _PROBABILITY_TOLERANCE, 0, np.sign(excess))
    sign, size = signs[..., 0], _clip_fraction(gap.value)
    excess_error = np.sqrt(np.square(excess - excess[..., :1]).mean(axis=-1))
    is_reversed = (signs * signs[..., :1] < 0).any(axis=-1)
    is_certain = np.abs(excess[..., 0]) + _PROBABILITY_TOLERANCE >= SIGN_Z * excess_error
    is_certain |= ~is_reversed & (sign != 0)
    # If the sign is uncertain, the opposite value is within 2 MCSE. If only an outlying replicate
    # reverses it, the opposite value is within 3.
    sign_error = size * np.where(is_certain, is_reversed * 2 / 3, 1)
    return GainEstimate(
        100 * sign * size + 0.0,
        100 * (_compute_error(gap.deviations, gap.resolution) + sign_error),
        100 * sign[..., None] * gap.deviations @ HALF_SAMPLE_SIGNS / N_REPLICATES,
        is_certain,
    )


def _estimate_gap(probs: FloatArray, probabilities: RegionProbabilities) -> _EntropyGap:
    n_cells, n_effective = len(probs), probabilities.n_effective
    cells = compute_cell_probabilities(probabilities.replicates[..., : n_cells - 1])
    log_cells = np.log(np.maximum(cells, 1e-300))
    gaps = (entr(probs).sum() + (cells * log_cells).sum(axis=-1)) / np.log(n_cells)
    plug_in, noise = gaps[..., 0], probabilities.counting_noise[..., : n_cells - 1]

    # Entropy is concave, so counting noise raises the gap by the sum over cells of variance / 2q
    # (the Miller-Madow bias), which falls to 0 as all mass moves into one cell. The replicates add
    # that noise again, so they have twice the bias.
    variances = _compute_mean_squares(_compute_increments(noise, 0))
    bias = (variances / np.maximum(cells[..., 0, :], probs)).sum(axis=-1) / 2 / np.log(n_cells)
    weight = _compute_mixing_weight(noise, compute_region_levels(probs), n_effective)
    bias *= weight * (1 - plug_in.clip(0, 1))
    value, replicates = plug_in - bias, gaps[..., 1:] - 2 * bias[..., None]
    # Beside a jump, the mean of the replicates is more accurate than the plug-in value. It may at
    # most double that value, so that identical draws keep a gap of 0.
    limit = np.abs(plug_in)
    # The deviations are from the plug-in value, so that the error includes the shift to the mean.
    deviations = np.zeros_like(gaps)
    deviations[..., 1:] = replicates - value[..., None]
    shift = (replicates.mean(axis=-1) - value).clip(-limit, limit)
    value = value + weight * probabilities.is_averaged * shift
    # Equal cells have the maximum entropy, so with them a negative gap is noise and stays negative.
    if np.ptp(probs) > _PROBABILITY_TOLERANCE:
        deviations *= np.where(value < 0, -1, 1)[..., None]
        value = np.abs(value)
    # No half sample has mass where no draw fell, so an empty cell adds the effect of 2 draws.
    two_draws = np.minimum(2 / n_effective, 0.3)
    emptiness = np.exp(-_EMPTY_CELL_DECAY * cells[..., 0, :].min(axis=-1) / (two_draws + 1e-300))
    return _EntropyGap(
        value, deviations, emptiness * (entr(two_draws) + two_draws) / np.log(n_cells)
    )


def _compute_mixing_weight(
    noise: FloatArray, levels: FloatArray, n_effective: FloatArray
) -> FloatArray:
    """Return 1 if the batches differ by sampling noise alone, down to 0 if they do not mix."""
    # The constant keeps the binomial variance positive at levels near 0 and 1 (heuristic).
    inverse_size = (_compute_mean_squares(noise) / (levels * (1 - levels) + 0.005)).max(axis=-1)
    return np.asarray(
        np.clip(2 - np.minimum(_MIN_CORRECTED_SIZE, n_effective / 6) * inverse_size, 0, 1)
    )


def _compute_mean_squares(deviations: FloatArray) -> FloatArray:
    """Reduce the replicate axis of an array of shape (..., N_REPLICATES, n)."""
    return np.asarray(np.einsum("...rk,...rk->...k", deviations, deviations) / N_REPLICATES)


def _compute_increments(inside: FloatArray, total: float) -> FloatArray:
    """Return the differences along the last axis, from 0 before it to `total` after it."""
    increments = np.empty_like(inside, float, shape=(*inside.shape[:-1], inside.shape[-1] + 1))
    increments[..., :-1], increments[..., -1] = inside, total
    increments[..., 1:] -= inside
    return increments


def _compute_error(deviations: FloatArray, resolution: FloatArray) -> FloatArray:
    """Return the SD of the narrowest normal whose 2nd and 4th moments reach those of `deviations`.

    For normal deviations both give the same SD. The fourth moment widens the error beside a jump
    that few replicates cross: if only one does, the jump is still within 3.2 errors.
    """
    squares = np.square(deviations)
    spread = np.sqrt(
        np.maximum(squares.mean(axis=-1), np.sqrt(np.square(squares).mean(axis=-1) / 3))
    )
    # The replicates of two exact distributions differ by rounding error alone.
    return np.asarray(np.hypot(spread * (spread > 1e-13), resolution))


def _clip_fraction(fraction: FloatArray) -> FloatArray:
    """Clip to [0, 1], and round to an end what differs from it by rounding error alone."""
    return np.where(fraction < 1e-13, 0.0, np.where(fraction > 1 - 1e-13, 1.0, fraction))
