"""Quantiles of one set of draws under many sets of weights."""

import numpy as np

from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.numerics.jit import jit_releasing_gil

# Sorted draws per block: about the square root of a typical draw count, which minimizes the work.
QUANTILE_BLOCK_SIZE = 128


def compute_interval_probabilities(probability: float) -> FloatArray:
    """Return the cumulative probabilities at the ends of an equal-tailed interval."""
    return np.array([(1 - probability) / 2, (1 + probability) / 2])


def sum_rows_by_group(groups: IntArray, group_count: int, rows: FloatArray) -> FloatArray:
    """Return the sum of the `rows` in each group, in one pass over them."""
    totals = np.zeros((group_count, rows.shape[1]))
    _add_rows(groups, np.ascontiguousarray(rows), totals)
    return totals


@jit_releasing_gil
def _add_rows(groups: IntArray, rows: FloatArray, totals: FloatArray) -> None:
    for index in range(len(groups)):
        total, row = totals[groups[index]], rows[index]
        for column in range(len(row)):
            total[column] += row[column]


def compute_weighted_quantiles(
    values: FloatArray, weights: FloatArray, probs: FloatArray
) -> FloatArray:
    """Return quantiles of one set of values under many sets of weights.

    Parameters
    ----------
    values : array of shape (draw,)
    weights : array of shape (draw, weight set), in C order
    probs : array of shape (probability,)

    Returns
    -------
    array of shape (probability, weight set)
        The smallest value at which the cumulative weight reaches each probability.
    """
    # Locating each quantile's block first avoids a cumulative sum over all draws for every set.
    order, draw_count = np.argsort(values), len(values)
    block_starts = np.arange(0, draw_count, QUANTILE_BLOCK_SIZE)
    block_of_draw = np.empty(draw_count, dtype=np.int64)
    block_of_draw[order] = np.arange(draw_count) // QUANTILE_BLOCK_SIZE
    block_weights = sum_rows_by_group(block_of_draw, len(block_starts), weights)
    weight_below = np.cumsum(block_weights, axis=0) - block_weights
    set_indices, targets = np.arange(weights.shape[1]), probs[:, None, None]
    blocks = (weight_below < targets).sum(axis=1) - 1
    ranks = block_starts[blocks, None] + np.arange(QUANTILE_BLOCK_SIZE)
    members = order[np.minimum(ranks, draw_count - 1)]
    cumulative = np.cumsum(weights[members, set_indices[:, None]], axis=-1)
    cumulative += weight_below[blocks, set_indices, None]
    offsets = np.minimum((cumulative < targets).sum(axis=-1), QUANTILE_BLOCK_SIZE - 1)
    return np.asarray(values[np.take_along_axis(members, offsets[..., None], axis=-1)[..., 0]])
