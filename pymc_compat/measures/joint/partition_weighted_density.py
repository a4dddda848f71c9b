"""The adaptive partition weighted estimator of a marginal density (Shi 2017, section 3.5)."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, softmax

from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.backend.kernel.bound_transforms import infer_unconstraining_transform
from pymc_compat.backend.kernel.log_kernel import LogKernel
from pymc_compat.errors import EstimationError
from pymc_compat.numerics.batch_means import compute_mean_with_influences

# The next four are heuristics that affect the variance of the estimate, but not its mean.
# The cells along each axis of a draw's grid, by dimension.
_N_CELLS_BY_DIMENSION = {1: 40, 2: 14}
# Half the width of a grid, in conditional standard deviations.
_GRID_HALF_WIDTH = 4.0
# A grid is refitted if its center is off by more than this many SDs, or its log variance by this.
_GRID_TOLERANCE = 0.4
_MAX_GRID_REFITS = 3
# The values in one matrix that is passed to the kernel: 8 MB.
_MAX_BLOCK_VALUES = 2**20


@dataclass(frozen=True, eq=False)
class PartitionWeightedEstimator:
    """The estimator of the marginal density of some `columns` of a fit's draws.

    Attributes
    ----------
    log_factors : array of shape (n_draws,)
        The log of the step density at each draw, minus the log kernel there.
    """

    kernel: LogKernel
    draws: FloatArray
    weights: FloatArray | None
    columns: IntArray
    log_factors: FloatArray

    def estimate_density(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the density at `points` of shape (n, n_columns), and its batch influences."""
        block_size = max(_MAX_BLOCK_VALUES // len(self.draws), 1)
        results = []
        for block in np.split(points, range(block_size, len(points), block_size)):
            grid = np.broadcast_to(block, (len(self.draws), *block.shape))
            values = _evaluate_on_grids(self.kernel, self.draws, self.columns, grid)
            terms = np.exp(values.T + self.log_factors)
            results.append(compute_mean_with_influences(terms, self.weights))
        density, influences = map(np.concatenate, zip(*results, strict=True))
        return density, influences


def fit_partition_weighted_estimator(
    kernel: LogKernel, draws: FloatArray, weights: FloatArray | None, columns: IntArray
) -> PartitionWeightedEstimator:
    """Build, for each draw, a step density of `columns` given that draw's other parameters.

    A linear regression gives each draw's first grid. The kernel on that grid gives the conditional
    mean and covariance, to which the grid is refitted, so it follows funnels and curved ridges.
    """
    transform = infer_unconstraining_transform(draws[:, columns])
    unconstrained = transform.forward(draws[:, columns])
    n_draws, dimension = unconstrained.shape
    predictors = np.delete(draws, columns, axis=1)
    design = np.column_stack([np.ones(n_draws), predictors - predictors.mean(axis=0)])
    centers = design @ np.linalg.lstsq(design, unconstrained)[0]
    residual_covariance = np.atleast_2d(np.cov((unconstrained - centers).T))
    cholesky_factors = np.tile(np.linalg.cholesky(residual_covariance), (n_draws, 1, 1))

    n_cells = _N_CELLS_BY_DIMENSION[dimension]
    cell_width, corner_shape = 2 * _GRID_HALF_WIDTH / n_cells, (n_cells + 1,) * dimension
    corners = np.indices(corner_shape).reshape(dimension, -1).T * cell_width - _GRID_HALF_WIDTH

    def evaluate_corners(rows: IntArray) -> FloatArray:
        grids = centers[rows, None] + corners @ cholesky_factors[rows].transpose(0, 2, 1)
        points, log_jacobian = transform.backward(grids.reshape(-1, dimension))
        values = _evaluate_on_grids(kernel, draws[rows], columns, points.reshape(grids.shape))
        return np.where(values < np.inf, values, -np.inf) + log_jacobian.reshape(values.shape)

    rows = np.arange(n_draws)
    corner_values = evaluate_corners(rows)
    for _ in range(_MAX_GRID_REFITS):
        means, covariances = _compute_grid_moments(corner_values[rows], corners, cell_width)
        errors = np.maximum(abs(means), abs(np.log(np.linalg.eigvalsh(covariances)))).max(axis=1)
        needs_refit = errors > _GRID_TOLERANCE
        if not len(rows := rows[needs_refit]):
            break
        centers[rows] += np.einsum("nij,nj->ni", cholesky_factors[rows], means[needs_refit])
        cholesky_factors[rows] @= np.linalg.cholesky(covariances[needs_refit])
        corner_values[rows] = evaluate_corners(rows)

    cell_values = _average_cell_corners(corner_values.reshape(n_draws, *corner_shape))
    has_support = np.isfinite(cell_values).any(axis=1)
    if has_support.mean() < 0.99:
        raise EstimationError(
            "The parameter cannot vary while the others are fixed, as in a simplex or a zero-sum "
            "vector, so its density has to be estimated from the draws alone."
        )
    whitened = np.linalg.solve(cholesky_factors, (unconstrained - centers)[..., None])[..., 0]
    cells = np.floor((whitened + _GRID_HALF_WIDTH) / cell_width).astype(int)
    log_kernel = kernel.evaluate(draws)
    is_inside = has_support & np.isfinite(log_kernel) & ((cells >= 0) & (cells < n_cells)).all(1)
    flat_cells = np.ravel_multi_index(tuple(cells[is_inside].T), (n_cells,) * dimension)
    log_masses = log_softmax(cell_values[is_inside], axis=1)[np.arange(len(flat_cells)), flat_cells]
    log_volumes = np.linalg.slogdet(cholesky_factors * cell_width)[1]
    log_volumes += transform.backward(unconstrained)[1]
    log_factors = np.full(n_draws, -np.inf)
    log_factors[is_inside] = log_masses - (log_volumes + log_kernel)[is_inside]
    log_factors -= np.log(has_support.mean())
    return PartitionWeightedEstimator(kernel, draws, weights, columns, log_factors)


def _compute_grid_moments(
    corner_values: FloatArray, corners: FloatArray, cell_width: float
) -> tuple[FloatArray, FloatArray]:
    """Return the mean and covariance of each draw's conditional, in the units of its grid."""
    masses = softmax(np.maximum(corner_values, -1e300), axis=1)
    means = masses @ corners
    second_moments = np.tensordot(masses, corners[:, :, None] * corners[:, None], 1)
    within_cell = np.eye(corners.shape[1]) * cell_width**2 / 12
    return means, second_moments + within_cell - means[:, :, None] * means[:, None]


def _average_cell_corners(corner_values: FloatArray) -> FloatArray:
    """Average the log kernel over each cell's corners; minus infinity if one has no support."""
    slices = itertools.product((slice(None, -1), slice(1, None)), repeat=corner_values.ndim - 1)
    means = np.mean([corner_values[:, *corner] for corner in slices], axis=0)
    return np.asarray(means.reshape(len(corner_values), -1))


def _evaluate_on_grids(
    kernel: LogKernel, draws: FloatArray, columns: IntArray, grids: FloatArray
) -> FloatArray:
    """Evaluate at each draw with its `columns` set to each point of its row of `grids`."""
    n_points = grids.shape[1]
    values = np.empty((len(draws), n_points))
    block_size = max(_MAX_BLOCK_VALUES // (n_points * draws.shape[1]), 1)
    for start in range(0, len(draws), block_size):
        rows = slice(start, start + block_size)
        points = np.repeat(draws[rows], n_points, axis=0)
        points[:, columns] = grids[rows].reshape(len(points), -1)
        values[rows] = kernel.evaluate(points).reshape(-1, n_points)
    return values
