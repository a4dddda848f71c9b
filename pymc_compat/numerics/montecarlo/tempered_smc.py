"""Sequential Monte Carlo with adaptive likelihood tempering (Del Moral, Doucet and Jasra 2006).

The particles move by differential evolution Metropolis steps (ter Braak 2006), which need no
gradient. A discrete variable is dequantized: its column is continuous, and densities round it.
"""

from collections.abc import Callable

import numpy as np

from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.errors import EstimationError
from pymc_compat.numerics.montecarlo.importance_weights import (
    compute_importance_ess,
    normalize_log_weights,
    resample_systematic,
)

# Each stage moves the particles by about one SD, so this bounds the distance from the prior.
MAX_TEMPERING_STAGES = 500
# Particles that descend from the same initial draws form an ancestor group. Groups stay nearly
# independent under resampling, so their differences measure Monte Carlo error.
ANCESTOR_GROUP_COUNT = 32

# Maps points of shape (point, dimension) to the log base density and the log likelihood.
type Densities = Callable[[FloatArray], tuple[FloatArray, FloatArray]]
# Maps particles and the likelihood's current power to particles of the same distribution.
type Move = Callable[[FloatArray, float], FloatArray]


def assign_ancestor_groups(size: int) -> IntArray:
    """Assign `size` independent draws to ancestor groups in rotation."""
    return np.arange(size) % ANCESTOR_GROUP_COUNT


def compute_group_fractions(groups: IntArray) -> FloatArray:
    """Return the fraction of the particles in each ancestor group."""
    return np.asarray(np.bincount(groups, minlength=ANCESTOR_GROUP_COUNT) / len(groups))


def find_discrete_columns(is_discrete: list[bool], draws: list[FloatArray]) -> IntArray:
    """Return the columns of the discrete variables in `stack_and_dequantize` of `draws`."""
    sizes = np.array([values[0].size for values in draws], dtype=int)
    return np.flatnonzero(np.repeat(is_discrete, sizes))


def stack_and_dequantize(
    draws: list[FloatArray], size: int, discrete_columns: IntArray, rng: np.random.Generator
) -> FloatArray:
    """Flatten each variable's draws into columns, and add U(-0.5, 0.5) to the discrete ones."""
    points = np.hstack([np.empty((size, 0)), *(values.reshape(size, -1) for values in draws)])
    points[:, discrete_columns] += rng.uniform(-0.5, 0.5, (size, len(discrete_columns)))
    return points


def run_tempered_smc(
    points: FloatArray, densities: Densities, rng: np.random.Generator
) -> tuple[FloatArray, IntArray, float]:
    """Turn draws from the base density into draws from the base density times the likelihood.

    Returns the draws, the row of `points` from which each descends, and the log of the mean
    likelihood under the base density.
    """
    points, ancestors, log_evidences = run_island_smc(points, densities, 1, rng)
    return points, ancestors, float(log_evidences[0])


def run_island_smc(
    points: FloatArray,
    densities: Densities,
    island_count: int,
    rng: np.random.Generator,
    extra_move: Move | None = None,
) -> tuple[FloatArray, IntArray, FloatArray]:
    """Do as `run_tempered_smc` in equal consecutive islands, and return each one's log evidence.

    The islands share a tempering schedule but are resampled apart (Vergé et al. 2015), so their
    differences measure the Monte Carlo error. Their draws must be weighted by their evidence.
    """
    log_base, log_likelihood = densities(points)
    (size, dimension), ancestors = points.shape, np.arange(len(points))
    if not np.isfinite(log_likelihood).any():
        return points, ancestors, np.full(island_count, -np.inf)
    log_evidences, remaining_power = np.zeros(island_count), 1.0
    for _ in range(MAX_TEMPERING_STAGES):
        increment = _choose_power_increment(log_likelihood, remaining_power)
        remaining_power -= increment
        log_weights = increment * log_likelihood.reshape(island_count, -1)
        weights, log_totals = normalize_log_weights(log_weights)
        log_evidences += log_totals - np.log(weights.shape[1])
        # An island with no particle in the support has zero evidence, and copies another.
        sources = np.where(log_totals > -np.inf, np.arange(island_count), log_totals.argmax())
        island_size = weights.shape[1]
        retained = np.concatenate(
            [i * island_size + resample_systematic(weights[i], island_size, rng) for i in sources]
        )
        points, ancestors = points[retained], ancestors[retained]
        log_base, log_likelihood = log_base[retained], log_likelihood[retained]
        if extra_move is not None:
            points = extra_move(points, 1 - remaining_power)
            log_base, log_likelihood = densities(points)
        for _ in range(4 + 2 * dimension if dimension else 0):
            proposed = points + _propose_steps(points, rng)
            new_base, new_likelihood = densities(proposed)
            log_ratio = new_base - log_base
            log_ratio += (1 - remaining_power) * (new_likelihood - log_likelihood)
            accepted = log_ratio > -rng.standard_exponential(size)
            points[accepted], log_base[accepted] = proposed[accepted], new_base[accepted]
            log_likelihood[accepted] = new_likelihood[accepted]
        if remaining_power == 0:
            return points, ancestors, log_evidences
    raise EstimationError(
        f"observed lies too far from what the prior predicts: {MAX_TEMPERING_STAGES} tempering "
        "stages did not reach its posterior. Check its units, or widen the prior."
    )


def _choose_power_increment(log_likelihood: FloatArray, remaining_power: float) -> float:
    """Return an increment that keeps the ESS above half of the particles in the support."""
    centered = log_likelihood[np.isfinite(log_likelihood)] - log_likelihood.max()
    increment = remaining_power
    while compute_importance_ess(np.exp(increment * centered)) < len(centered) / 2:
        increment *= 0.8
    return increment


def _propose_steps(points: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Return scaled differences of particles. A scale of 1 moves between modes."""
    size = len(points)
    differences = points[rng.permutation(size)] - points[rng.permutation(size)]
    # 1.7 / sqrt(dimension) is optimal for a normal target; the shorter steps suit narrow regions.
    scales = rng.choice([1.0, 1.7 / np.sqrt(points.shape[1]), 0.4, 0.1], size=(size, 1))
    return np.asarray(scales * differences)
