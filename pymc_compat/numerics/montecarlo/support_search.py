"""Locate a posterior whose support excludes nearly all of the prior's draws.

Such a posterior tends to end at a boundary, so it is approached by random moves, not by gradients.
"""

import numpy as np

from pymc_compat._typing import BoolArray, FloatArray, IntArray
from pymc_compat.numerics.montecarlo.laplace_approximation import LogDensity
from pymc_compat.numerics.montecarlo.student_t_mixture import (
    StudentTMixture,
    compute_cholesky_factor,
)

# The distances from the prior's draws at which to search, in prior SDs.
SEARCH_RADII = (0, 1, 2, 4, 8, 16, 64, 256, 1024)
# Bounds the run time if the best log density keeps increasing.
MAX_METROPOLIS_ITERATIONS = 300


def locate_support(
    log_density: LogDensity,
    indices: IntArray,
    draws: FloatArray,
    trial_count: int,
    walker_count: int,
    rng: np.random.Generator,
) -> tuple[BoolArray, StudentTMixture]:
    """Mark the densities `indices` that are positive somewhere, and fit a proposal to each.

    `draws` are from the prior, and `trial_count` points are tried at each of `SEARCH_RADII`.
    """
    prior = StudentTMixture.fit_single_component(draws)
    prior_sds, dimension = np.linalg.norm(prior.scale_factors[0, 0], axis=1), draws.shape[1]
    walkers = np.empty((len(indices), walker_count, dimension))
    log_densities = np.full((len(indices), walker_count), -np.inf)
    pending = np.arange(len(indices))
    for radius in SEARCH_RADII:
        shape = len(pending), max(trial_count, walker_count)
        trials = draws[rng.integers(len(draws), size=shape)]
        trials += radius * prior_sds * _draw_sparse_steps(trials.shape, rng)
        values = log_density(indices[pending], trials)
        best = np.arange(len(pending))[:, None], (-values).argsort(axis=1)[:, :walker_count]
        walkers[pending], log_densities[pending] = trials[best], values[best]
        if not len(pending := pending[log_densities[pending, 0] == -np.inf]):
            break
    is_located = log_densities[:, 0] > -np.inf
    walkers = walkers[is_located]
    scales = np.maximum(prior_sds, np.abs(walkers[:, :1] - prior.locations))
    _burn_in_walkers(
        log_density, indices[is_located], walkers, log_densities[is_located], scales, rng
    )
    means = walkers.mean(axis=1, keepdims=True)
    covariance = (walkers - means).mT @ (walkers - means) / walker_count
    # A few walkers overstate the correlations, so the diagonal is inflated.
    inflation = 1 + 2 * dimension / walker_count * np.eye(dimension)
    factors = compute_cholesky_factor(covariance * inflation)
    return is_located, StudentTMixture(means, factors[:, None], np.ones((len(factors), 1)))


def _draw_sparse_steps(shape: tuple[int, ...], rng: np.random.Generator) -> FloatArray:
    """Return normal steps, each along a random subset of one or more axes."""
    keys = rng.random(shape)
    thresholds = np.maximum(rng.random((*shape[:2], 1)) ** 3, keys.min(axis=2, keepdims=True))
    return np.asarray(rng.standard_normal(shape) * (keys <= thresholds))


def _burn_in_walkers(
    log_density: LogDensity,
    indices: IntArray,
    walkers: FloatArray,
    log_densities: FloatArray,
    scales: FloatArray,
    rng: np.random.Generator,
) -> None:
    """Move `walkers` in place by Metropolis steps, until their best log density stops rising."""
    _, walker_count, dimension = walkers.shape
    best_values, stalled_counts = log_densities.max(axis=1), np.zeros(len(indices))
    for _ in range(MAX_METROPOLIS_ITERATIONS):
        if not len(active := np.flatnonzero(stalled_counts < 8 + 4 * dimension)):
            break
        rows, shape = active[:, None], (len(active), walker_count)
        # A walker far below the typical set is replaced by a random one inside it.
        values = log_densities[active]
        is_typical = values >= values.max(axis=1, keepdims=True) - (6 + dimension)
        ranks = rng.integers(is_typical.sum(axis=1, keepdims=True), size=shape)
        replacements = np.take_along_axis((~is_typical).argsort(axis=1), ranks, axis=1)
        retained = np.where(is_typical, np.arange(walker_count), replacements)
        points, values = walkers[rows, retained], log_densities[rows, retained]

        # Half of the steps are differences of walkers, and half have lengths over five decades.
        first, second = rng.permutation(walker_count), rng.permutation(walker_count)
        differences = (points[:, first] - points[:, second]) / np.sqrt(dimension)
        lengths = 10 ** (0.5 - 5 * rng.random((*shape, 1)) ** 2)
        steps = lengths * scales[active] * _draw_sparse_steps(points.shape, rng)
        proposed = points + np.where(rng.random((*shape, 1)) < 0.5, steps, differences)
        proposed_values = log_density(indices[active], proposed)
        accepted = proposed_values > values - rng.standard_exponential(shape)
        walkers[active] = np.where(accepted[..., None], proposed, points)
        log_densities[active] = np.where(accepted, proposed_values, values)

        stalled_counts += 1
        has_improved = log_densities.max(axis=1) > best_values + 1
        best_values[has_improved] = log_densities[has_improved].max(axis=1)
        stalled_counts[has_improved] = 0
