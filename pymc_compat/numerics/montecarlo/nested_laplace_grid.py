"""Extend and refine the grid of a `NestedLaplace` until it resolves a density."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.numerics.log_arithmetic import logsumexp
from pymc_compat.numerics.montecarlo.nested_laplace import NestedLaplace

# Maps starts (node, dimension) and factors (node, dimension, direction), whose pivot rows are 0, to
# the conditional modes, their factors and their log densities.
type ConditionalOptimizer = Callable[[FloatArray, FloatArray], tuple[FloatArray, ...]]

# An axis ends where the log of the mass beyond it is below the total by this much.
NEGLIGIBLE_LOG_MASS = 11.0
# A cell is bisected if its mass times its squared interpolation error in log density exceeds this.
# That product is about the cell's contribution to the variance of the weights.
MAX_CELL_ERROR = 0.01
# A round adds nodes at these multiples of the last spacing beyond an end, so spacing can double.
EXTENSION_STEPS = np.array([1.0, 2.0, 3.5, 5.5])
# These bound the cost of a density that the grid cannot resolve. The last limits the factors of a
# grid of more than MAX_AXIS_NODES nodes to 32 MB.
MAX_ROUNDS = 24
MAX_AXIS_NODES = 200
MAX_NODES = 8000
MAX_FACTOR_ELEMENTS = 2**22
ERROR_PROBE_COUNT = 4
# A grid is abandoned if, at its highest node, fewer than a quarter of the log weights of normal
# draws lie within MAX_NORMAL_ERROR of their median (heuristic).
NORMALITY_PROBE_COUNT = 32
MAX_NORMAL_ERROR = 4.0
# The initial nodes of an axis, in SDs of its pivot or in units, whichever is less.
INITIAL_OFFSETS = 0.75 * np.arange(-3, 4)


def create_initial_grid(
    pivots: list[int], location: FloatArray, factor: FloatArray
) -> NestedLaplace:
    """Place nodes around a mode, each with its conditional covariance factor."""
    conditional = factor @ np.linalg.qr(factor[pivots].T, mode="complete").Q[:, len(pivots) :]
    conditional[pivots] = 0
    shape = (len(INITIAL_OFFSETS),) * len(pivots)
    offsets = np.stack(np.meshgrid(*[INITIAL_OFFSETS] * len(pivots), indexing="ij"), axis=-1)
    locations = np.tile(location, (*shape, 1))
    locations[..., pivots] += np.linalg.norm(factor[pivots], axis=1).clip(max=1) * offsets
    return NestedLaplace(pivots, locations, np.tile(conditional, (*shape, 1, 1)), np.zeros(shape))


@dataclass(frozen=True)
class GridFitter:
    """Fits grids to one density. `log_density` maps points (..., dimension) to (...)."""

    log_density: Callable[[FloatArray], FloatArray]
    optimize: ConditionalOptimizer
    rng: np.random.Generator

    def fit_grid(self, initial: NestedLaplace) -> NestedLaplace | None:
        """Optimize at the nodes of `initial`, and add nodes; None if the limits are exceeded."""
        grid = self._optimize_nodes(initial)
        if not np.isfinite(grid.log_heights).any():
            return None
        affordable_count = MAX_FACTOR_ELEMENTS // grid.locations.shape[-1] ** 2
        max_count = np.clip(affordable_count, MAX_AXIS_NODES, MAX_NODES)
        for _ in range(MAX_ROUNDS):
            if not self._is_conditionally_normal(grid):
                return None
            shape = grid.log_heights.shape
            for axis in range(len(shape)):
                if (added := self._plan_nodes(grid, axis)) is None:
                    continue
                node_count = grid.log_heights.size + added.log_heights.size
                if len(grid.axes[axis]) > MAX_AXIS_NODES or node_count > max_count:
                    return None
                grid = grid.concatenate(axis, self._optimize_nodes(added))
            if grid.log_heights.shape == shape:
                for axis in range(len(shape)):
                    first, last = _find_mass_range(grid, axis)
                    grid = grid.select_nodes(axis, slice(max(first - 1, 0), last + 2))
                return grid
        return None

    def _is_conditionally_normal(self, grid: NestedLaplace) -> bool:
        node = np.unravel_index(grid.log_marginals.argmax(), grid.log_heights.shape)
        standard = self.rng.standard_normal((NORMALITY_PROBE_COUNT, grid.factors.shape[-1]))
        values = self.log_density(grid.locations[node] + standard @ grid.factors[node].T)
        log_weights = values + np.vecdot(standard, standard) / 2
        errors = np.abs(log_weights - np.median(log_weights))
        return bool(np.mean(errors < MAX_NORMAL_ERROR) >= 0.25)

    def _plan_nodes(self, grid: NestedLaplace, axis: int) -> NestedLaplace | None:
        """Return starts at the nodes that one axis needs, if any."""
        widths, midpoints = np.diff(grid.axes[axis]), _interpolate_midpoints(grid, axis)
        log_masses = _compute_line_log_densities(grid, axis)
        log_masses = np.log(widths)[:, None] + np.maximum(log_masses[1:], log_masses[:-1])
        masses = np.exp(log_masses - logsumexp(log_masses.ravel(), axis=0))
        errors = self._measure_interpolation_errors(grid, midpoints, axis)
        planned = midpoints.select_nodes(axis, (masses * errors**2).sum(axis=1) > MAX_CELL_ERROR)
        first, last = _find_mass_range(grid, axis)
        for end, is_open, step in ((0, first == 0, -1), (-1, last == len(widths), 1)):
            if is_open:
                extension = grid.select_nodes(axis, [end] * len(EXTENSION_STEPS))
                positions = np.moveaxis(extension.locations[..., grid.pivots[axis]], axis, -1)
                positions += step * widths[end] * EXTENSION_STEPS
                planned = planned.concatenate(axis, extension)
        return planned if planned.log_heights.size else None

    def _optimize_nodes(self, starts: NestedLaplace) -> NestedLaplace:
        """Return the conditional Laplace approximations that are reached from `starts`."""
        shape, (dimension, rank) = starts.log_heights.shape, starts.factors.shape[-2:]
        initial_factors = starts.factors.reshape(starts.log_heights.size, dimension, rank)
        initial_locations = starts.locations.reshape(-1, dimension)
        locations, factors, _ = self.optimize(initial_locations, initial_factors)
        is_valid = np.isfinite(locations).all(axis=1) & np.isfinite(factors).all(axis=(1, 2))
        locations = np.where(is_valid[:, None], locations, initial_locations)
        factors = np.where(is_valid[:, None, None], factors, initial_factors)
        # Interpolation needs the unique triangular factors. QR keeps their condition number.
        rows = np.delete(np.arange(dimension), starts.pivots)
        lower = np.linalg.qr(factors[:, rows].mT, mode="r").mT
        diagonals = np.diagonal(lower, axis1=1, axis2=2)
        factors[:, rows] = lower * np.sign(diagonals)[:, None] + 1e-300 * np.eye(rank)
        return NestedLaplace(
            starts.pivots,
            locations.reshape(starts.locations.shape),
            factors.reshape(starts.factors.shape),
            self.log_density(locations).reshape(shape),
        )

    def _measure_interpolation_errors(
        self, grid: NestedLaplace, midpoints: NestedLaplace, axis: int
    ) -> FloatArray:
        """Compare the log weights at `midpoints` with those at their nodes, for a few scores."""
        standard = self.rng.standard_normal((ERROR_PROBE_COUNT, grid.factors.shape[-1]))
        both = grid, midpoints
        points = [part.locations[..., None, :] + standard @ part.factors.mT for part in both]
        diagonals = np.concatenate([part.diagonals for part in both], axis)
        values = np.maximum(self.log_density(np.concatenate(points, axis)), -1e100)
        values = np.moveaxis(values + np.log(diagonals).sum(axis=-1, keepdims=True), axis, 0)
        at_nodes, at_midpoints = np.split(values, [len(grid.axes[axis])])
        errors = np.sqrt(np.square(at_midpoints - (at_nodes[1:] + at_nodes[:-1]) / 2).mean(axis=-1))
        # The cap ends the bisection of a cell that holds a boundary of the support.
        return np.asarray(np.minimum(errors, 10).reshape(len(errors), -1))


def _interpolate_midpoints(grid: NestedLaplace, axis: int) -> NestedLaplace:
    lower, upper = grid.select_nodes(axis, slice(-1)), grid.select_nodes(axis, slice(1, None))
    means = (lower.locations + upper.locations) / 2, (lower.factors + upper.factors) / 2
    return NestedLaplace(grid.pivots, *means, lower.log_heights)


def _compute_line_log_densities(grid: NestedLaplace, axis: int) -> FloatArray:
    """Return the log mass per unit of one pivot, of shape (node of `axis`, line along `axis`)."""
    other_axes = [other for other in range(len(grid.pivots)) if other != axis]
    log_densities = np.moveaxis(grid.log_marginals + grid.compute_log_volumes(other_axes), axis, 0)
    return log_densities.reshape(len(log_densities), -1)


def _find_mass_range(grid: NestedLaplace, axis: int) -> tuple[int, int]:
    """Return the first and last node of an axis beyond which the mass may not be negligible."""
    nodes, log_marginals = grid.axes[axis], logsumexp(_compute_line_log_densities(grid, axis), 1)
    log_total = logsumexp(log_marginals + np.log(np.gradient(nodes)), axis=0)
    # The distance from the mode bounds the length of a power-law tail.
    distances = np.abs(nodes - nodes[log_marginals.argmax()]) + np.diff(nodes).min()
    has_mass = log_marginals + np.log(distances) > log_total - NEGLIGIBLE_LOG_MASS
    first, last = np.flatnonzero(has_mass | (log_marginals == log_marginals.max()))[[0, -1]]
    return int(first), int(last)
