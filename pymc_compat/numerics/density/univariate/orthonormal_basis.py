"""Weighted least squares on nested sets of terms, by modified Gram-Schmidt orthogonalisation."""

import math

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.numerics.jit import jit_releasing_gil


def orthonormalize(terms: FloatArray, precision: FloatArray) -> None:
    """Make each family's terms orthonormal in turn under the weights `precision`, in place.

    `terms` is contiguous with shape (problem, family, term, point), and `precision` has shape
    (problem, point). A term that depends linearly on earlier ones becomes zero.
    """
    _orthonormalize(terms, precision, np.empty(terms.shape[-1]))


@jit_releasing_gil
def _orthonormalize(terms: FloatArray, precision: FloatArray, term: FloatArray) -> None:
    """Update each term in the scratch array `term`, since aliasing would prevent vectorisation."""
    n_problems, n_families, n_terms, n_points = terms.shape
    for problem in range(n_problems):
        weights = precision[problem]
        for family in range(n_families):
            basis = terms[problem, family]
            for index in range(n_terms):
                is_nonzero = False
                for point in range(n_points):
                    term[point] = basis[index, point]
                    is_nonzero |= term[point] != 0
                if not is_nonzero:  # It pads a short family.
                    continue
                for earlier in range(index):
                    product = 0.0
                    for point in range(n_points):
                        product += weights[point] * term[point] * basis[earlier, point]
                    for point in range(n_points):
                        term[point] -= product * basis[earlier, point]
                square = 0.0
                for point in range(n_points):
                    square += weights[point] * term[point] * term[point]
                scale = 1 / math.sqrt(square) if square > 1e-18 else 0.0
                for point in range(n_points):
                    basis[index, point] = scale * term[point]
