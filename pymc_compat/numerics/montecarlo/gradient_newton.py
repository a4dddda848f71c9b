"""Laplace approximations in many dimensions, by Newton's method on differences of the gradient.

A Hessian costs one gradient per dimension here, and the square of the dimension in density
evaluations in `laplace_approximation`.
"""

import numpy as np
from scipy.linalg import lapack

from pymc_compat._typing import BoolArray, FloatArray, IntArray
from pymc_compat.numerics.montecarlo.laplace_approximation import (
    MAX_NEWTON_ITERATIONS,
    MIN_CURVATURE,
    LogDensity,
)

# The step by which the gradient is differenced, in SDs of the current approximation.
GRADIENT_STEP = 1e-3
# Steps with the initial factor come first. They cost one gradient each, and after a warm start
# they leave a single Hessian to compute.
PRECONDITIONED_STEP_COUNT = 2
# The line search takes the best of these fractions of the Newton step.
STEP_LENGTHS = np.array([0, 1, 0.5, 0.2, 0.05, 0.01, 1e-3])
# The squared length in SDs of a last step. The Hessian is from the start of that step.
MAX_FINAL_DECREMENT = 0.25


def find_modes_with_gradient(
    log_density: LogDensity, gradient: LogDensity, starts: FloatArray, initial_factors: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Do as `find_modes_by_newton`, given `gradient` of shape (density, point, dimension)."""
    points, factors = starts.copy(), initial_factors.copy()
    heights, active = np.full(len(points), -np.inf), np.arange(len(points))
    for _ in range(PRECONDITIONED_STEP_COUNT):
        with np.errstate(all="ignore"):
            steps = np.matvec(factors, np.vecmat(gradient(active, points[:, None])[:, 0], factors))
        points, *_ = _search_line(log_density, active, points, np.nan_to_num(steps))
    for _ in range(MAX_NEWTON_ITERATIONS):
        point, factor = points[active, None], factors[active]
        stencil = np.hstack([point, point + GRADIENT_STEP * factor.mT])
        with np.errstate(all="ignore"):
            slopes = gradient(active, stencil) @ factor
            precision = (slopes[:, :1] - slopes[:, 1:]) / GRADIENT_STEP
        is_valid = (np.abs(precision) < 1e100).all(axis=(1, 2))
        precision[~is_valid], slopes[~is_valid] = np.eye(factor.shape[2]), 0
        correction, is_damped = _invert_precisions((precision + precision.mT) / 2)
        factors[active] = factor = factor @ correction
        whitened = np.vecmat(slopes[:, 0], correction)
        points[active], heights[active], has_moved = _search_line(
            log_density, active, point[:, 0], np.matvec(factor, whitened)
        )
        is_moving = has_moved & (np.vecdot(whitened, whitened) > MAX_FINAL_DECREMENT)
        if not len(active := active[is_valid & (is_moving | is_damped)]):
            break
    return points, factors, heights


def _search_line(
    log_density: LogDensity, indices: IntArray, points: FloatArray, steps: FloatArray
) -> tuple[FloatArray, FloatArray, BoolArray]:
    """Return the best point along each step, its log density, and whether it is a new point."""
    candidates = points[:, None] + STEP_LENGTHS[:, None] * steps[:, None]
    values = log_density(indices, candidates)
    best = values.argmax(axis=1)
    return candidates[np.arange(len(best)), best], values.max(axis=1), best > 0


def _invert_precisions(precisions: FloatArray) -> tuple[FloatArray, BoolArray]:
    """Return factors of the inverses, and whether each needed its eigenvalues raised."""
    factors, is_damped = np.empty_like(precisions), np.zeros(len(precisions), bool)
    for index, precision in enumerate(precisions):
        cholesky, status = lapack.dpotrf(precision)
        if status == 0 and cholesky.diagonal().min() ** 2 >= MIN_CURVATURE:
            factors[index] = lapack.dtrtri(cholesky)[0]
        else:
            eigenvalues, eigenvectors = np.linalg.eigh(precision)
            factors[index] = eigenvectors / np.sqrt(np.abs(eigenvalues).clip(MIN_CURVATURE))
            is_damped[index] = True
    return factors, is_damped
