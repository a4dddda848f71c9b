"""Enumerate the values over which each row's missing covariates are summed or integrated."""

import itertools
import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytensor.tensor as pt
from scipy.special import roots_hermitenorm

from pymc_compat._typing import BoolArray, FloatArray, IntArray
from pymc_compat.errors import InputError

# A row with m missing binary or categorical covariates has at least 2**m completions.
MAX_MISSING_FACTORS = 8
# Minimum Gauss-Hermite nodes per covariate, by the number of covariates integrated out of a row.
MIN_NODES_BY_DIMENSION = {1: 32, 2: 16, 3: 9}
# n nodes lie π / √n apart, so a normal integrand of SD s has a relative error of exp(-2 s² n).
# With n = 5 / s² that is exp(-10).
NODES_PER_PRECISION = 5
# Nodes below this fraction of the largest weight lie beyond about six SDs, and are dropped.
MIN_RELATIVE_NODE_WEIGHT = 5e-8
# Bounds the memory and time of one evaluation of the likelihood.
MAX_COMPLETIONS = 2_000_000


@dataclass(frozen=True)
class Completions:
    """Imputed copies of rows, whose weighted sum gives each row's likelihood.

    Attributes
    ----------
    row : array of shape (n_completions,)
        The row that each one completes.
    fill : array of shape (n_completions, n_covariates)
        The value of a missing indicator, or the standardized residual of a missing continuous
        covariate that is integrated out; zero elsewhere.
    log_weight : array of shape (n_completions,)
        The log weight of the quadrature node.
    blocks : list of (int, int)
        For each consecutive block, its number of rows and the number of completions per row.
    index : array of shape (n_rows,)
        The index of each row among the blocks' rows. Equal rows share an index.
    """

    row: IntArray
    fill: FloatArray
    log_weight: FloatArray
    blocks: list[tuple[int, int]]
    index: IntArray

    def sum_by_row(self, log_terms: pt.TensorVariable) -> pt.TensorVariable:
        """Return the log of the weighted sum of ``exp(log_terms)`` over each row's completions."""
        log_terms = log_terms + self.log_weight
        sums, start = [], 0
        for n_rows, size in self.blocks:
            block = log_terms[start : start + n_rows * size]
            sums.append(block if size == 1 else pt.logsumexp(block.reshape((n_rows, size)), axis=1))
            start += n_rows * size
        return pt.concatenate(sums)[self.index]


def enumerate_row_completions(
    identity: FloatArray, factors: list[list[int]], integrated: BoolArray, precision: FloatArray
) -> Completions:
    """Expand rows over the levels of missing `factors`, and the continuous cells `integrated`.

    `identity` ends with the design matrix, in which each of `factors` lists its columns. Rows with
    equal `identity` have the same likelihood, which is then computed once.
    `precision` is, per row, the largest precision of the integrand in the standardized residuals.
    """
    keys = np.column_stack([np.nan_to_num(identity), np.isnan(identity)])
    _, first_rows, distinct_index = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    is_missing = np.isnan(identity[:, -integrated.shape[1] :])
    missing_factors = {row: [x for x in factors if is_missing[row, x[0]]] for row in first_rows}
    grid_keys = [
        (
            tuple(map(len, missing_factors[row])),
            int(integrated[row].sum()),
            math.ceil(NODES_PER_PRECISION * precision[row]),
        )
        for row in first_rows
    ]
    index_by_key = {key: index for index, key in enumerate(sorted(set(grid_keys)))}
    grid_index = np.array([index_by_key[key] for key in grid_keys])
    grids = [_build_quadrature_grid(*key) for key in index_by_key]
    blocks = [(int((grid_index == k).sum()), len(points)) for k, (points, _) in enumerate(grids)]
    _check_completion_count(sum(n_rows * size for n_rows, size in blocks))

    order = np.argsort(grid_index, kind="stable")
    rows, fills, log_weights = [], [], []
    for row, k in zip(first_rows[order], grid_index[order], strict=True):
        points, log_weight = grids[k]
        fill = np.zeros((len(points), integrated.shape[1]))
        fill[:, [*itertools.chain(*missing_factors[row]), *np.flatnonzero(integrated[row])]] = (
            points
        )
        rows.append(np.full(len(points), row))
        fills.append(fill)
        log_weights.append(log_weight)
    return Completions(
        np.concatenate(rows),
        np.concatenate(fills),
        np.concatenate(log_weights),
        blocks,
        np.argsort(order)[distinct_index],
    )


@cache
def _build_quadrature_grid(
    indicator_counts: tuple[int, ...], n_integrated: int, n_nodes: int
) -> tuple[FloatArray, FloatArray]:
    """Return every combination of factor levels and quadrature nodes, with its log weight."""
    nodes, weights = roots_hermitenorm(max(n_nodes, MIN_NODES_BY_DIMENSION.get(n_integrated, 1)))
    weights /= weights.sum()
    is_significant = weights > MIN_RELATIVE_NODE_WEIGHT * weights.max()
    nodes, log_weights = nodes[is_significant], np.log(weights[is_significant])
    level_count = math.prod(count + 1 for count in indicator_counts)
    _check_completion_count(level_count * len(nodes) ** n_integrated)
    axes = [(np.eye(count + 1)[:, 1:], np.zeros(count + 1)) for count in indicator_counts]
    axes += [(nodes[:, None], log_weights)] * n_integrated
    points, log_weight = np.empty((1, 0)), np.zeros(1)
    for axis_points, axis_log_weights in axes:
        repeated = points.repeat(len(axis_points), axis=0)
        points = np.hstack([repeated, np.tile(axis_points, (len(points), 1))])
        log_weight = np.add.outer(log_weight, axis_log_weights).ravel()
    is_retained = log_weight > log_weight.max() + np.log(MIN_RELATIVE_NODE_WEIGHT)
    return points[is_retained], log_weight[is_retained]


def _check_completion_count(n_terms: int) -> None:
    if n_terms > MAX_COMPLETIONS:
        raise InputError(
            f"The rows and their missing covariates need {n_terms:,} terms or more, and the limit "
            f"is {MAX_COMPLETIONS:,}. Remove the covariate that is missing most often, or one "
            "that the others nearly determine."
        )
