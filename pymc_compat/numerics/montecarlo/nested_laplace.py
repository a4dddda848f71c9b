"""A proposal that is nonparametric in a few coordinates, and conditionally Student t in the rest.

At each node of a rectangular grid of the *pivot* coordinates, a Laplace approximation of the other
coordinates gives their conditional distribution and the pivots' marginal density (Tierney and
Kadane 1986; Rue, Martino and Chopin 2009). Interpolating them follows a funnel or a curved ridge,
which no mixture of a few ellipsoids covers. `nested_laplace_grid` chooses the nodes.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from pymc_compat._typing import BoolArray, FloatArray, IntArray
from pymc_compat.numerics import log_arithmetic, simd_functions
from pymc_compat.numerics.montecarlo.quasi_random import compute_t_scales
from pymc_compat.numerics.montecarlo.student_t_mixture import (
    MIN_DEGREES_OF_FREEDOM,
    compute_t_log_density,
)

# The proposal's marginal is this power of the estimated one, which makes its tails heavier.
MARGINAL_EXPONENT = 0.8
# Bounds the tables that hold the conditional density of the later pivots for each draw.
MAX_TABLE_ELEMENTS = 2**20


@dataclass(frozen=True)
class NestedLaplace:
    """Conditional Laplace approximations on a grid that has one increasing axis for each pivot.

    Attributes
    ----------
    pivots : list of int
    locations : array of shape (*grid, dimension)
    factors : array of shape (*grid, dimension, dimension - pivot)
        Lower triangular with a positive diagonal, apart from a row of zeros for each pivot.
    log_heights : array of shape grid
        The log density at `locations`.
    """

    pivots: list[int]
    locations: FloatArray
    factors: FloatArray
    log_heights: FloatArray

    def __getitem__(self, index: Any) -> NestedLaplace:
        """Return this proposal, which serves one data set, for any selection of data sets."""
        return self

    @cached_property
    def axes(self) -> list[FloatArray]:
        """The values of each pivot."""
        return [
            np.moveaxis(self.locations[..., pivot], axis, -1)[(0,) * (len(self.pivots) - 1)]
            for axis, pivot in enumerate(self.pivots)
        ]

    @cached_property
    def diagonals(self) -> FloatArray:
        """The diagonal of each triangular factor."""
        rows = np.delete(np.arange(self.locations.shape[-1]), self.pivots)
        return np.asarray(self.factors[..., rows, np.arange(len(rows))])

    @cached_property
    def log_marginals(self) -> FloatArray:
        """The pivots' log density at each node, with a maximum of 0 and a finite minimum."""
        log_marginals = self.log_heights + np.log(self.diagonals).sum(axis=-1)
        return np.asarray(np.maximum(log_marginals - log_marginals.max(), -200))

    def compute_log_volumes(self, axes: list[int]) -> FloatArray:
        """Return the log of the volume around each node, along `axes` only."""
        widths = np.ix_(*map(np.gradient, self.axes))
        return sum((np.log(widths[axis]) for axis in axes), np.zeros(self.log_heights.shape))

    def select_nodes(self, axis: int, indices: Any) -> NestedLaplace:
        """Return the approximations at some values of one pivot."""
        index = (slice(None),) * axis + (indices,)
        arrays = self.locations[index], self.factors[index], self.log_heights[index]
        return NestedLaplace(self.pivots, *arrays)

    def concatenate(self, axis: int, other: NestedLaplace) -> NestedLaplace:
        """Return the nodes of both, in order along `axis`."""
        merged = NestedLaplace(
            self.pivots,
            np.concatenate([self.locations, other.locations], axis),
            np.concatenate([self.factors, other.factors], axis),
            np.concatenate([self.log_heights, other.log_heights], axis),
        )
        return merged.select_nodes(axis, np.unique(merged.axes[axis], return_index=True)[1])

    def covers_points(self, points: FloatArray, log_densities: FloatArray) -> BoolArray:
        """Mark the points that lie in the typical set of a cell, and not above its modes."""
        positions = [
            np.interp(points[:, pivot], nodes, np.arange(len(nodes)))
            for pivot, nodes in zip(self.pivots, self.axes, strict=True)
        ]
        cells = np.minimum(np.transpose(positions), np.array(self.log_heights.shape) - 2)
        cells = cells.astype(np.int64)
        corners, weights = self._find_corners(cells, np.transpose(positions) - cells)
        offsets = points - np.vecmat(weights, self.locations[corners])
        factors = np.einsum("nc,ncij->nij", weights, self.factors[corners])
        whitened = np.linalg.solve(
            np.delete(factors, self.pivots, 1), np.delete(offsets, self.pivots, 1)[..., None]
        )
        is_covered = np.linalg.norm(whitened, axis=(1, 2)) < np.sqrt(whitened.shape[1]) + 3
        for pivot, nodes in zip(self.pivots, self.axes, strict=True):
            is_covered &= (nodes[0] <= points[:, pivot]) & (points[:, pivot] <= nodes[-1])
        return np.asarray(is_covered & (log_densities < self.log_heights[corners].max(axis=1) + 1))

    def transform_scores(self, scores: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Map normal scores (1, dimension + 2, point) to points, and return their log density."""
        pivot_count, (dimension, rank) = len(self.pivots), self.factors.shape[-2:]
        degrees = max(MIN_DEGREES_OF_FREEDOM, rank)
        scales = compute_t_scales(scores[0, pivot_count], degrees)
        standard = (scores[0, pivot_count + 1 : dimension + 1] * scales).T
        uniforms = special.ndtr(scores[0, :pivot_count]).T
        chunk_count = 1 + len(uniforms) * self.log_heights[0].size // MAX_TABLE_ELEMENTS
        chunks = map(self._draw_pivots, np.array_split(uniforms, chunk_count))
        cells, fractions, log_density = map(np.concatenate, zip(*chunks, strict=True))
        corners, weights = self._find_corners(cells, fractions)
        points = np.vecmat(weights, self.locations[corners])
        cell_ids = np.ravel_multi_index(tuple(cells.T), self.log_heights.shape)
        order = cell_ids.argsort()
        for rows in np.split(order, np.flatnonzero(np.diff(cell_ids[order])) + 1):
            factors = self.factors[tuple(corner[rows[0]] for corner in corners)]
            points[rows] += np.einsum("nc,cnd->nd", weights[rows], standard[rows] @ factors.mT)
        log_density -= simd_functions.log(np.vecmat(weights, self.diagonals[corners])).sum(axis=1)
        distances = np.vecdot(standard, standard)
        return points[None], compute_t_log_density(distances, degrees, rank, log_density)[None]

    def _find_corners(
        self, cells: IntArray, fractions: FloatArray
    ) -> tuple[tuple[IntArray, ...], FloatArray]:
        """Return the index (point, corner) of the cells' nodes, and their multilinear weights."""
        offsets = np.array(list(itertools.product((0, 1), repeat=len(self.pivots))))
        weights = np.where(offsets, fractions[:, None], 1 - fractions[:, None]).prod(axis=2)
        return tuple(np.moveaxis(cells[:, None] + offsets, 2, 0)), weights

    def _draw_pivots(self, uniforms: FloatArray) -> tuple[IntArray, FloatArray, FloatArray]:
        """Draw each pivot given the earlier ones. Return cells, positions in them, log density."""
        cells, fractions = np.empty(uniforms.shape, np.int64), np.empty(uniforms.shape)
        table, log_density = MARGINAL_EXPONENT * self.log_marginals[None], np.zeros(len(uniforms))
        for axis, nodes in enumerate(self.axes):
            later_axes = list(range(axis + 1, len(self.axes)))
            log_masses = table + self.compute_log_volumes(later_axes)[(0,) * axis]
            marginals = log_arithmetic.logsumexp(log_masses.reshape(*table.shape[:2], -1), axis=2)
            cell, fraction, log_factor = _invert_cdfs(nodes, marginals, uniforms[:, axis])
            cells[:, axis], fractions[:, axis] = cell, fraction
            log_density += log_factor
            rows = np.arange(len(cell)) % len(table)
            lower, upper = table[rows, cell], table[rows, cell + 1]
            table = lower + (fraction * (upper - lower).T).T
        return cells, fractions, log_density


def _invert_cdfs(
    nodes: FloatArray, log_densities: FloatArray, uniforms: FloatArray
) -> tuple[IntArray, FloatArray, FloatArray]:
    """Invert piecewise exponential CDFs, given `log_densities` (draw or 1, node).

    Returns the cells, the positions in them and the normalized log densities.
    """
    rises = np.diff(log_densities)
    rises[np.abs(rises) < 1e-9] = 1e-9
    masses = np.diff(nodes) * np.exp(log_densities[:, :-1]) * np.expm1(rises) / rises
    edges = np.cumulative_sum(masses, axis=1, include_initial=True)
    levels = uniforms * edges[:, -1]
    cells = (edges[:, 1:-1] < levels[:, None]).sum(axis=1)
    index = np.arange(len(cells)) % len(edges), cells
    quantiles = ((levels - edges[index]) / masses[index]).clip(0, 1 - 1e-15)
    log_ratios = np.log1p(quantiles * np.expm1(rises[index]))
    log_density = log_densities[index] + log_ratios - np.log(edges[:, -1])
    return cells, log_ratios / rises[index], log_density
