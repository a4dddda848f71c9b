"""Laplace approximations of many densities at once, by Newton's method with finite differences.

The differences span a fixed fraction of the current standard deviations. They need no gradient,
tolerate kinks, and measure the curvature over the bulk of a density instead of at one point.
"""

from collections.abc import Callable

import numpy as np

from pymc_compat._typing import BoolArray, FloatArray, IntArray
from pymc_compat.numerics.jit import jit_holding_gil

# Maps density indices and points of shape (density, point, dimension) to log densities.
type LogDensity = Callable[[IntArray, FloatArray], FloatArray]

# A search that has not converged by then returns its best point.
MAX_NEWTON_ITERATIONS = 40
# The finite-difference step, in standard deviations of the current approximation (heuristic).
DIFFERENCE_STEP = 0.7
# A step that is short enough to follow a curved ridge.
RIDGE_DIFFERENCE_STEP = 0.02
# A search stops where no step gains this much in log density.
MIN_GAIN = 0.01
# The smallest Cholesky pivot of the whitened Hessian: a scale grows at most sixfold per iteration.
MIN_CURVATURE = 0.03
# A larger difference in log density across the stencil is treated as a boundary of the support.
MAX_LOG_DENSITY_DIFFERENCE = 1e12


def find_modes_by_newton(
    log_density: LogDensity,
    starts: FloatArray,
    initial_factor: FloatArray,
    difference_step: float = DIFFERENCE_STEP,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return each density's mode, a covariance factor there, and the log density there.

    Parameters
    ----------
    log_density : callable
    starts : array of shape (density, dimension)
    initial_factor : array of shape (dimension, direction), or one such per density
        A first guess at the covariance factor. The search stays in the span of its columns.
    difference_step : float
        In SDs; also the scale of the tolerance. The default can stop anywhere on a curved ridge.
        A small step follows the ridge to its maximum, but stops at a kink.
    """
    density_count, rank = len(starts), initial_factor.shape[-1]
    points = starts.copy()
    factors = np.broadcast_to(initial_factor, (*starts.shape, rank)).copy()
    best_points, best_values = starts.copy(), np.full(density_count, -np.inf)
    rows, columns = np.tril_indices(rank, -1)
    directions = np.vstack([np.eye(rank), np.eye(rank)[rows] + np.eye(rank)[columns]])
    stencil = difference_step * np.vstack([np.zeros(rank), directions, -directions])
    active, is_backtracking = np.arange(density_count), np.zeros(density_count, bool)
    state = points, factors, best_points, best_values, is_backtracking
    for _ in range(MAX_NEWTON_ITERATIONS):
        values = log_density(active, map_offsets(points[active], factors[active], stencil))
        values = np.ascontiguousarray(values)
        active = active[_take_newton_steps(values, difference_step, active, *state)]
        if not len(active):
            break
    points[active] = best_points[active]
    return points, factors, best_values


def map_offsets(locations: FloatArray, factors: FloatArray, offsets: FloatArray) -> FloatArray:
    """Return ``location + factor @ offset``, with shape (density, offset, dimension)."""
    points = np.tensordot(factors, offsets, (2, 1))
    points += locations[..., None]
    return points.mT


@jit_holding_gil
def _take_newton_steps(
    stencil_values: FloatArray,
    step: float,
    active: IntArray,
    points: FloatArray,
    factors: FloatArray,
    best_points: FloatArray,
    best_values: FloatArray,
    is_backtracking: BoolArray,
) -> BoolArray:
    """Update the last five arguments for each active density; mark those not yet converged."""
    dimension, rank = factors.shape[1:]
    gradient, precision, cholesky = np.empty(rank), np.empty((rank, rank)), np.empty((rank, rank))
    is_active = np.ones(len(active), np.bool_)
    for row in range(len(active)):
        index, values = active[row], stencil_values[row]
        point, factor = points[index], factors[index]
        if values[0] < best_values[index] - MIN_GAIN:
            # Backtrack: the last step lowered the density.
            is_backtracking[index] = True
            for i in range(dimension):
                point[i] = best_points[index, i] + (point[i] - best_points[index, i]) / 4
        elif not _compute_differences(values, step, gradient, precision):
            # The stencil crosses a boundary. Keep the last factor or, if there is none, shrink.
            is_active[row] = best_values[index] == -np.inf and values[0] > -np.inf
            if is_active[row]:
                for i in range(dimension):
                    for j in range(rank):
                        factor[i, j] /= 4
            else:
                best_values[index] = values[0]
        else:
            is_stalled = is_backtracking[index] and values[0] < best_values[index] + MIN_GAIN * step
            best_values[index], damping, is_backtracking[index] = values[0], 0.0, False
            while not _factorize_damped(precision, damping, cholesky):
                damping = 2 * damping + MIN_CURVATURE
            _solve_lower_triangular(cholesky, gradient)
            for i in range(dimension):
                _solve_lower_triangular(cholesky, factor[i])
                best_points[index, i] = point[i]
                for j in range(rank):
                    point[i] += factor[i, j] * gradient[j]
            # Converged if the step is short and no scale changed threefold, or if nothing changes.
            squared_step, max_ratio = 0.0, 1.0
            for j in range(rank):
                squared_step += gradient[j] ** 2
                max_ratio = max(max_ratio, cholesky[j, j], 1 / cholesky[j, j])
            is_moving = squared_step > step**2 / 2 * rank or max_ratio > 2.8
            is_stalled &= max_ratio < 1.1
            is_active[row] = is_moving and not is_stalled
            for i in range(dimension if is_stalled else 0):
                point[i] = best_points[index, i]
    return is_active


@jit_holding_gil
def _compute_differences(
    values: FloatArray, step: float, gradient: FloatArray, precision: FloatArray
) -> bool:
    """Fill `gradient` and the lower triangle of minus the Hessian; False at a boundary."""
    for value in values:
        if not abs(value - values[0]) < MAX_LOG_DENSITY_DIFFERENCE:
            return False
    rank, opposite = len(gradient), len(values) // 2
    for i in range(rank):
        forward, backward = values[1 + i], values[1 + i + opposite]
        gradient[i] = (forward - backward) / (2 * step)
        precision[i, i] = (2 * values[0] - forward - backward) / step**2
        for j in range(i):
            pair = 1 + rank + i * (i - 1) // 2 + j
            diagonal = (2 * values[0] - values[pair] - values[pair + opposite]) / step**2
            precision[i, j] = (diagonal - precision[i, i] - precision[j, j]) / 2
    return True


@jit_holding_gil
def _factorize_damped(matrix: FloatArray, damping: float, cholesky: FloatArray) -> bool:
    """Factorize ``matrix + damping * I``; False if a pivot is below `MIN_CURVATURE`."""
    for i in range(len(matrix)):
        for j in range(i + 1):
            remainder = matrix[i, j]
            for m in range(j):
                remainder -= cholesky[i, m] * cholesky[j, m]
            if j < i:
                cholesky[i, j] = remainder / cholesky[j, j]
            elif remainder + damping < MIN_CURVATURE:
                return False
            else:
                cholesky[i, i] = np.sqrt(remainder + damping)
    return True


@jit_holding_gil
def _solve_lower_triangular(cholesky: FloatArray, vector: FloatArray) -> None:
    """Overwrite `vector` with ``inv(cholesky) @ vector``."""
    for i in range(len(vector)):
        for j in range(i):
            vector[i] -= cholesky[i, j] * vector[j]
        vector[i] /= cholesky[i, i]
