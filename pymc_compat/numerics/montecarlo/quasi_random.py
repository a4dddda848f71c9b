"""Randomized quasi-Monte Carlo normal scores, which a proposal maps to its points.

A set is a Sobol sequence under a random digital shift, in order, so each of its consecutive batches
is itself evenly spread. The batches are negatively correlated, which makes their batch-means error
conservative.
"""

from functools import cache

import numpy as np
from scipy import special
from scipy.interpolate import CubicSpline
from scipy.stats import qmc

from pymc_compat._typing import FloatArray
from pymc_compat.numerics import simd_functions

# Data sets share this many randomizations in rotation. Generating one for each would cost more
# than a small model's density, and with this many their common error is negligible in a rate.
MAX_RANDOMIZATIONS = 32
SOBOL_BITS = 30
# Linear interpolation on this grid of normal scores is accurate to 1e-6.
_SCORE_GRID = np.linspace(-16, 16, 2**14 + 1)


def draw_normal_scores(
    set_count: int, dimension: int, size: int, rng: np.random.Generator
) -> FloatArray:
    """Return standard normal scores of shape (data set, dimension, size), for a power of 2."""
    uniforms = qmc.Sobol(dimension, scramble=False, bits=SOBOL_BITS).random(size).T
    integers = np.ascontiguousarray(uniforms * 2**SOBOL_BITS, np.int64)
    shifts = rng.integers(2**SOBOL_BITS, size=(min(set_count, MAX_RANDOMIZATIONS), dimension, 1))
    scores = special.ndtri(((integers ^ shifts) + 0.5) / 2**SOBOL_BITS)
    return np.asarray(scores[np.arange(set_count) % len(scores)])


def compute_t_scales(scores: FloatArray, degrees_of_freedom: int) -> FloatArray:
    """Map normal scores to ``sqrt(ν / χ²)``, the factor that turns a normal into a Student t."""
    table = _tabulate_t_scales(degrees_of_freedom)
    positions = (scores - _SCORE_GRID[0]) / (_SCORE_GRID[1] - _SCORE_GRID[0])
    cells = positions.astype(np.int64).clip(0, len(table) - 2)
    lower = table[cells]
    return np.asarray(lower + (positions - cells) * (table[cells + 1] - lower))


@cache
def _tabulate_t_scales(degrees_of_freedom: int) -> FloatArray:
    shape, coarse = degrees_of_freedom / 2, _SCORE_GRID[::32]
    tail = special.ndtr(-np.abs(coarse))
    quantiles = np.where(
        coarse > 0, special.gammaincinv(shape, tail), special.gammainccinv(shape, tail)
    )
    return np.asarray(np.exp(CubicSpline(coarse, np.log(shape / quantiles) / 2)(_SCORE_GRID)))


def tilt_scores(scores: FloatArray, shifts: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Shift half of each set's scores, and return them with the log ratio of their density.

    The result follows the equal mixture of N(0, I) and N(shift, I). The first dimension of
    `scores` selects the half and is dropped. The second is reflected onto the direction of the
    shift, which stratifies that direction.
    """
    is_shifted, scores = scores[:, :1] > 0, scores[:, 1:]
    lengths = np.linalg.norm(shifts, axis=1, keepdims=True)
    normals = shifts - lengths * np.eye(shifts.shape[1])[0]
    normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-300)
    tilted = scores - 2 * normals[..., None] * (normals[:, None] @ scores)
    tilted += shifts[..., None] * is_shifted
    log_ratio = np.vecmat(shifts, tilted) - lengths**2 / 2
    return tilted, simd_functions.softplus(log_ratio) - np.log(2)


def estimate_rare_event_shift(
    scores: FloatArray, weights: FloatArray, margins: FloatArray
) -> FloatArray:
    """Return the mean score on the rarer side of ``margins > 0``, along the margins' gradient.

    This is one step of the cross-entropy method (Rubinstein 1999). It is 0 if a side is empty.
    """
    margins = np.nan_to_num(margins, posinf=0, neginf=0)
    centered = margins - np.vecdot(weights, margins)[:, None]
    directions = np.matvec(scores, weights * centered)
    directions /= np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-300)
    is_rare = (margins > 0) == (np.vecdot(weights, margins > 0) < 0.5)[:, None]
    rare_weights = weights * is_rare
    lengths = np.vecdot(rare_weights, np.vecmat(directions, scores))
    return np.asarray(
        directions * (lengths / np.maximum(rare_weights.sum(axis=1), 1e-300))[:, None]
    )
