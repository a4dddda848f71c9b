"""Normalization, effective sample size, tail diagnostic and resampling of importance weights."""

import numpy as np

from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.numerics import simd_functions

# Above this Pareto k, importance sampling converges too slowly to be used (Vehtari et al. 2024).
MAX_PARETO_K = 0.7
# Weights below exp(MIN_LOG_WEIGHT) times the largest become 0. That changes no sum in double
# precision, and keeps slow subnormal numbers out of later products.
MIN_LOG_WEIGHT = -100.0
# The fewest tail weights to which a generalized Pareto distribution is fitted.
MIN_TAIL_LENGTH = 5


def normalize_log_weights(log_weights: FloatArray, axis: int = -1) -> tuple[FloatArray, FloatArray]:
    """Return weights that sum to one along `axis`, and the log of their sum before normalization.

    `log_weights` is overwritten. Where every log weight is minus infinity, the weights
    are 0 and the log sum is minus infinity.
    """
    maximum = log_weights.max(axis=axis, keepdims=True)
    log_weights -= np.where(maximum > -np.inf, maximum, 0)
    is_positive = log_weights > MIN_LOG_WEIGHT
    weights = simd_functions.exp(np.maximum(log_weights, MIN_LOG_WEIGHT, out=log_weights))
    weights *= is_positive
    # The largest weight is 1, unless all are 0.
    total = np.maximum(weights.sum(axis=axis, keepdims=True), 1)
    weights /= total
    return weights, (np.log(total) + maximum).squeeze(axis)


def compute_importance_ess(weights: FloatArray, axis: int = -1) -> FloatArray:
    """Return Kish's effective sample size (Σw)² / Σw² along `axis`; 0 where all weights are 0.

    >>> float(compute_importance_ess(np.array([2.0, 2.0, 0.0])))
    2.0
    """
    rows = weights if axis == -1 else np.moveaxis(weights, axis, -1)
    sum_of_squares = np.vecdot(rows, rows)
    return np.asarray(rows.sum(axis=-1) ** 2 / np.where(sum_of_squares, sum_of_squares, 1))


def resample_systematic(weights: FloatArray, size: int, rng: np.random.Generator) -> IntArray:
    """Return `size` indices in random order, by systematic resampling (Kitagawa 1996).

    Each index occurs within one of its expected count.
    """
    cumulative = np.cumsum(weights)
    positions = (np.arange(size) + rng.random()) / size * cumulative[-1]
    return rng.permutation(np.searchsorted(cumulative, positions))


def estimate_pareto_k(weights: FloatArray) -> float:
    """Return `estimate_pareto_k_by_row` of one vector of weights."""
    return float(estimate_pareto_k_by_row(weights[None])[0])


def estimate_pareto_k_by_row(weights: FloatArray) -> FloatArray:
    """Return the shape k of a generalized Pareto fit to the largest weights of each row.

    The tail length and the prior on k are those of Vehtari et al. (2024), Pareto smoothed
    importance sampling. Weights of 0 are allowed. A row has k = minus infinity if its tail is too
    short or too tied to fit, as when the weights are constant or take a few values.
    """
    draw_count = weights.shape[1]
    tail_length = int(min(3 * np.sqrt(draw_count), draw_count / 5))
    shapes = np.full(len(weights), -np.inf)
    if tail_length < MIN_TAIL_LENGTH:
        return shapes
    largest = np.sort(np.partition(weights, -tail_length - 1)[:, -tail_length - 1 :])
    exceedances = largest[:, 1:] - largest[:, :1]
    distinct_count = 1 + np.count_nonzero(np.diff(exceedances), axis=1)
    quartile = exceedances[:, int(tail_length / 4 - 0.5)]
    has_tail = (distinct_count >= tail_length / 4) & (quartile > exceedances[:, 0])
    estimates = _fit_pareto_shape(exceedances[has_tail] / quartile[has_tail, None])
    # The prior has mean 0.5 and the weight of ten observations.
    shapes[has_tail] = (tail_length * estimates + 5) / (tail_length + 10)
    return shapes


def _fit_pareto_shape(exceedances: FloatArray) -> FloatArray:
    """Apply Zhang and Stephens (2009) to sorted rows, in units of their first quartiles."""
    count = exceedances.shape[1]
    grid_size = 30 + int(np.sqrt(count))
    # The posterior mean of theta = -k / sigma is taken over quantiles of its prior.
    thetas = 1 / exceedances[:, -1:] + (1 - np.sqrt(grid_size / np.arange(0.5, grid_size))) / 3
    shapes = np.stack(
        [np.log1p(-theta[:, None] * exceedances).mean(axis=1) for theta in thetas.T], axis=1
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        profile = np.fmax(count * (np.log(-thetas / shapes) - shapes - 1), -np.inf)
    posterior_mean = np.vecdot(normalize_log_weights(profile)[0], thetas)
    return np.asarray(np.log1p(-posterior_mean[:, None] * exceedances).mean(axis=1))
