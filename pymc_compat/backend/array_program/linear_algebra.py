"""Matrix operations on arrays of shape (..., row, column, data set, point)."""

import math
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from pytensor.tensor.linalg import Cholesky, SolveTriangular
from pytensor.tensor.math import Dot

from pymc_compat._typing import FloatArray
from pymc_compat.backend.array_program.elementwise import ArrayFunction


def find_matrix_function(op: Any) -> ArrayFunction | None:
    """Return the array function that implements `op`, if it is a known matrix operation."""
    if isinstance(op, Dot):
        return _multiply_matrices
    if isinstance(op, Cholesky) and op.lower:
        return _factorize_matrices
    if isinstance(op, SolveTriangular) and not op.unit_diagonal:
        return partial(_solve_triangular, op.lower, op.b_ndim)
    return None


def _multiply_matrices(left: FloatArray, right: FloatArray) -> FloatArray:
    """Use BLAS along the points if one of the two matrices is the same at all of them."""
    if right.shape[-1] == 1 < left.shape[-1]:
        return _multiply_matrices(right.swapaxes(-4, -3), left.swapaxes(-4, -3)).swapaxes(-4, -3)
    if left.shape[-1] > 1 or max(left.ndim, right.ndim) > 4:
        return np.asarray(np.einsum("...iksn,...kjsn->...ijsn", left, right))
    if left.shape[-2] == 1:
        product = left[..., 0, 0] @ right.reshape(len(right), math.prod(right.shape[1:]))
        return np.asarray(product.reshape(len(left), *right.shape[1:]))
    by_data_set = left[..., 0].transpose(2, 0, 1) @ right.transpose(1, 2, 0, 3)
    return np.asarray(by_data_set.transpose(2, 0, 1, 3))


def _factorize_matrices(matrices: FloatArray) -> FloatArray:
    """Return lower Cholesky factors; NaN for a matrix that is not positive definite."""
    stack = np.moveaxis(matrices, (-4, -3), (-2, -1))
    try:
        factors = np.linalg.cholesky(stack)
    except np.linalg.LinAlgError:
        factors = np.full(stack.shape, np.nan)
        for index in np.ndindex(stack.shape[:-2]):
            with suppress(np.linalg.LinAlgError):
                factors[index] = np.linalg.cholesky(stack[index])
    return np.moveaxis(factors, (-2, -1), (-4, -3))


def _solve_triangular(
    is_lower: bool, target_ndim: int, matrices: FloatArray, targets: FloatArray
) -> FloatArray:
    """Solve by substitution, one row at a time for all points at once."""
    columns = targets[..., None, :, :] if target_ndim == 1 else targets
    solution = np.zeros(np.broadcast_shapes(columns.shape, matrices[..., :1, :, :].shape))
    size = matrices.shape[-3]
    for row in range(size) if is_lower else reversed(range(size)):
        solved = slice(row) if is_lower else slice(row + 1, size)
        known = np.einsum(
            "...ksn,...kjsn->...jsn",
            matrices[..., row, solved, :, :],
            solution[..., solved, :, :, :],
        )
        diagonal = matrices[..., row, row : row + 1, :, :]
        solution[..., row, :, :, :] = (columns[..., row, :, :, :] - known) / diagonal
    return solution[..., 0, :, :] if target_ndim == 1 else solution
