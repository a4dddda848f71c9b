"""CDFs and quantiles of one sample under many similar sets of importance weights.

Weights that vary smoothly with a parameter span few dimensions. A CDF is linear in the weights, so
it is computed for a subset of the sets, the *basis*, and combined for the others. This is an
interpolative decomposition (Cheng et al. 2005, SIAM J. Sci. Comput. 26:1389).
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack, solve_triangular

from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.numerics.density.univariate.grouped_sample import sort_approximately
from pymc_compat.numerics.jit import jit_releasing_gil

# The relative error of each reconstructed weight vector, in the Euclidean norm. The resulting error
# of a probability is at most this times the square root of the draw count over the ESS.
BASIS_TOLERANCE = 1e-4
# Sorted draws per block of a `ReweightedDraws` table. A power of 2 makes the division a shift.
BLOCK_SIZE = 32


class RankedDraws(NamedTuple):
    """Draws, the same in increasing order, the indices that sort them, and the rank of each."""

    values: FloatArray
    sorted_values: FloatArray
    order: IntArray
    ranks: IntArray

    @classmethod
    def from_values(cls, values: FloatArray) -> Self:
        """Sort finite `values`."""
        values = np.ascontiguousarray(values, float)
        (order,) = sort_approximately(values[None])
        if ((sorted_values := values.take(order))[1:] < sorted_values[:-1]).any():
            sorted_values = values.take(order := np.argsort(values))
        ranks = np.empty(len(values), np.int64)
        ranks[order] = np.arange(len(values))
        return cls(values, sorted_values, order, ranks)

    def count_draws(self, points: FloatArray) -> IntArray:
        """Return the number of draws at or below each point."""
        return self.sorted_values.searchsorted(points, "right")


class WeightBasis:
    """Normalized weights of shape (draw, set), approximated as ``basis @ coefficients``."""

    def __init__(self, weights: FloatArray) -> None:
        gram = weights.T @ weights
        norms = np.sqrt(gram.diagonal())
        scales = np.where(norms > 0, norms, 1)
        factor, pivots, rank, _ = lapack.dpstrf(gram / scales / scales[:, None], BASIS_TOLERANCE**2)
        rank, pivots = max(rank, 1), pivots - 1
        upper = np.triu(factor[:rank])
        coefficients = np.eye(rank, len(pivots))
        if norms.any():
            coefficients[:, rank:] = solve_triangular(upper[:, :rank], upper[:, rank:])
        coefficients *= scales[pivots] / scales[pivots[:rank], None]
        # A column sum of 1 makes every reconstructed CDF end at 1.
        totals = coefficients.sum(axis=0)
        coefficients /= np.where(totals == 0, 1, totals)
        self.weights = weights
        # Single precision halves the memory traffic of a pass.
        self.basis: NDArray[Any] = np.ascontiguousarray(weights[:, pivots[:rank]], np.float32)
        self.coefficients: FloatArray = coefficients[:, np.argsort(pivots)]

    def reweight(self, draws: RankedDraws) -> ReweightedDraws:
        """Tabulate the CDFs of `draws`, in one pass over the basis."""
        block_count = len(draws.ranks) // BLOCK_SIZE + 1
        block_cdf = np.empty((block_count, self.basis.shape[1]))
        totals = np.zeros(block_cdf.shape, np.float32)
        _accumulate_blocks(self.basis, draws.ranks, totals, block_cdf)
        return ReweightedDraws(draws, self, block_cdf)


class ReweightedDraws(NamedTuple):
    """Draws with their basis weights below each block of ranks, of shape (block, basis set)."""

    draws: RankedDraws
    weight_basis: WeightBasis
    block_cdf: FloatArray

    def evaluate_basis_cdf(self, points: FloatArray) -> FloatArray:
        """Return the CDF under each of the basis weights, of shape (point, basis set)."""
        counts = self.draws.count_draws(points)
        cdf = self.block_cdf[counts // BLOCK_SIZE]
        _add_partial_blocks(self.weight_basis.basis, self.draws.order, counts, cdf)
        return cdf

    def compute_quantiles(self, probs: FloatArray) -> FloatArray:
        """Return the smallest value whose CDF reaches each probability, of shape (prob, set)."""
        weights, coefficients = self.weight_basis.weights, self.weight_basis.coefficients.T.copy()
        ranks = np.empty((len(probs), len(coefficients)), np.int64)
        _find_quantile_ranks(weights, self.draws.order, self.block_cdf, coefficients, probs, ranks)
        return self.draws.sorted_values[ranks]


@jit_releasing_gil
def _accumulate_blocks(
    rows: NDArray[Any], ranks: IntArray, totals: NDArray[Any], block_cdf: FloatArray
) -> None:
    for draw in range(len(ranks)):
        block = np.uint64(ranks[draw] // BLOCK_SIZE)
        for column in range(rows.shape[1]):
            totals[block, column] += rows[draw, column]
    block_cdf[0] = 0
    for index in range(1, len(totals)):
        for column in range(rows.shape[1]):
            block_cdf[index, column] = block_cdf[index - 1, column] + totals[index - 1, column]


@jit_releasing_gil
def _add_partial_blocks(
    rows: NDArray[Any], order: IntArray, counts: IntArray, cdf: FloatArray
) -> None:
    for index in range(len(counts)):
        for rank in range(counts[index] - counts[index] % BLOCK_SIZE, counts[index]):
            draw = np.uint64(order[rank])
            for column in range(rows.shape[1]):
                cdf[index, column] += rows[draw, column]


@jit_releasing_gil
def _find_quantile_ranks(
    weights: FloatArray,
    order: IntArray,
    block_cdf: FloatArray,
    coefficients: FloatArray,
    probs: FloatArray,
    ranks: IntArray,
) -> None:
    """Locate each quantile's block by bisection, and then its draw by the exact weights."""
    for index in range(len(probs)):
        for column in range(len(coefficients)):
            low, high, total = 0, (len(order) - 1) // BLOCK_SIZE + 1, 0.0
            while high - low > 1:
                middle, below = (low + high) // 2, 0.0
                for term in range(coefficients.shape[1]):
                    below += block_cdf[middle, term] * coefficients[column, term]
                if below < probs[index]:
                    low, total = middle, below
                else:
                    high = middle
            rank = low * BLOCK_SIZE
            total += weights[order[rank], column]
            while total < probs[index] and rank + 1 < len(order):
                rank += 1
                total += weights[order[rank], column]
            ranks[index, column] = rank
