"""Detect parameters that are functions of others, with which a set has no joint density."""

import numpy as np

from pymc_compat._typing import FloatArray, IntArray

# The relative residual SD below which a relation is exact. Draws read from text have six digits.
_RESIDUAL_TOLERANCE = 3e-5
# The points around which local polynomials are fitted. Heuristic.
_N_NEIGHBORHOODS = 15
# A local quadratic has about dimension² / 2 terms; above this its neighborhood is not local.
_MAX_NONLINEAR_DIMENSION = 12
# Longer samples are thinned to between this many draws and twice as many.
_THINNED_SIZE = 8000


def find_linear_relations(points: FloatArray) -> dict[int, IntArray]:
    """Map each column that is an affine function of earlier columns to their indices.

    A constant column maps to an empty array.
    """
    centered = points - points.mean(axis=0)
    norms = np.sqrt(np.square(centered).sum(axis=0))
    is_constant = norms <= 1e-14 * np.sqrt(np.square(points).sum(axis=0))
    normalized = np.where(is_constant, 0, centered / np.where(is_constant, 1, norms))
    correlation = normalized.T @ normalized
    # The inverse Cholesky factor, built by rows. A dependent column's row stays zero.
    whitener = np.zeros_like(correlation)
    relations = {}
    for column in range(len(correlation)):
        slopes = (whitener @ correlation[column]) @ whitener
        residual_variance = correlation[column, column] - slopes @ correlation[column]
        if residual_variance < _RESIDUAL_TOLERANCE**2:
            relations[column] = np.flatnonzero(abs(slopes) > 1e-3)
        else:
            whitener[column] = -slopes / np.sqrt(residual_variance)
            whitener[column, column] = 1 / np.sqrt(residual_variance)
    return relations


def find_determined_column(points: FloatArray) -> int | None:
    """Return a continuous column that is a nonlinear function of the others, or None.

    It looks for a monotone function of one column, then for products and powers, then for any
    smooth function.
    """
    points = np.unique(points[:: max(len(points) // _THINNED_SIZE, 1)], axis=0)
    continuous = np.flatnonzero([2 * len(np.unique(column)) > len(points) for column in points.T])
    if points.shape[1] < 2 or not continuous.size or len(points) < 50:
        return None
    ranks = points.argsort(axis=0).argsort(axis=0)
    rank_correlation = np.triu(np.abs(np.atleast_2d(np.corrcoef(ranks.T))), 1).max(axis=0)
    if (rank_correlation[continuous] > 1 - 1e-9).any():
        return int(continuous[rank_correlation[continuous].argmax()])

    # Products and powers are linear relations among the logarithms.
    positive = continuous[(points[:, continuous] > 0).all(axis=0)]
    positive = positive[np.log(points[:, positive]).std(axis=0) > 0.02]
    extended = np.hstack([points, np.log(points[:, positive])])
    source_columns = np.append(np.arange(points.shape[1]), positive)
    for column, predictors in find_linear_relations(extended).items():
        if set(source_columns[predictors]) - {source_columns[column]}:
            return int(max(source_columns[column], *source_columns[predictors]))

    standardized = (points - points.mean(axis=0)) / points.std(axis=0)
    for column in continuous[::-1] if points.shape[1] <= _MAX_NONLINEAR_DIMENSION else ():
        if _is_smooth_function(standardized[:, column], np.delete(standardized, column, axis=1)):
            return int(column)
    return None


def _is_smooth_function(response: FloatArray, predictors: FloatArray) -> bool:
    """Compare local quadratic and local linear regressions of standardized columns.

    With noise their residuals are about equal. For a smooth function the quadratic's is far
    smaller, and near zero.
    """
    first, second = np.triu_indices(predictors.shape[1])
    n_linear_terms = predictors.shape[1] + 1
    n_neighbors = 3 * (n_linear_terms + len(first))
    if 4 * n_neighbors > len(response):
        return False
    centers = predictors[np.linspace(0, len(response) - 1, _N_NEIGHBORHOODS + 2, dtype=int)[1:-1]]
    distances = np.square(predictors).sum(axis=1) - 2 * centers @ predictors.T
    neighbors = np.argpartition(distances, n_neighbors, axis=1)[:, :n_neighbors]
    offsets = predictors[neighbors] - centers[:, None]
    design = np.dstack(
        [np.ones(neighbors.shape), offsets, offsets[..., first] * offsets[..., second]]
    )
    # The last column of R holds the residual norms of the nested regressions.
    r_factor = np.linalg.qr(np.dstack([design, response[neighbors]]), mode="r")
    quadratic_residual = abs(r_factor[:, -1, -1])
    linear_residual = np.linalg.norm(r_factor[:, n_linear_terms:, -1], axis=1)
    return bool(
        np.median(quadratic_residual / np.maximum(linear_residual, _RESIDUAL_TOLERANCE)) < 0.2
        and np.median(quadratic_residual) < 0.003 * np.sqrt(n_neighbors)
    )
