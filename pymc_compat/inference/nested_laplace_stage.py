"""Importance sampling from nested Laplace approximations, for funnels and curved ridges."""

from collections.abc import Iterator

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.inference.batch import Batch
from pymc_compat.inference.importance_sampling import (
    Stage,
    choose_initial_size,
    run_importance_sampling,
)
from pymc_compat.inference.mode_search import Modes, draw_candidates
from pymc_compat.inference.target import Target
from pymc_compat.inference.verified_sampling import SamplingPlan
from pymc_compat.numerics.montecarlo.laplace_approximation import (
    DIFFERENCE_STEP,
    RIDGE_DIFFERENCE_STEP,
)
from pymc_compat.numerics.montecarlo.nested_laplace import NestedLaplace
from pymc_compat.numerics.montecarlo.nested_laplace_grid import GridFitter, create_initial_grid

# The sets of pivots that are tried before the next method is, as ranks among the coordinates.
PIVOT_RANKS = ([0], [0, 1], [1], [0, 1, 2])
# A second scale that is no pivot leaves the weights heavy-tailed. Up to this dimension a grid of
# both costs about 0.1 s, and is tried first.
MAX_SCALE_PAIR_DIMENSION = 20
SCALE_PAIR_RANKS = ([0, 1], [0, 1, 2], [0])
# The distance in SDs at which a coordinate's departure from normality is measured.
NONNORMALITY_DISTANCE = 3.0
# A mode outside the proposal is ignored if its log mass is lower by this much, a factor of 1,000.
MAX_UNCOVERED_LOG_MASS = 7.0
# The nodes at which Newton's method is restarted, from the mirror image and from a prior draw.
BRANCH_PROBE_COUNT = 4


class NestedLaplaceStage:
    """Fits the inputs of a batch in turn, each starting from the last verified grid."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._last_grid: NestedLaplace | None = None

    def fit_input(self, row: int, modes: Modes) -> Stage:
        """Fit one input, around the first of its `modes`."""
        batch, target = self._batch, self._batch.target[row]
        location, factor = modes.components.locations[0, 0], modes.components.scale_factors[0, 0]

        def optimize(starts: FloatArray, factors: FloatArray) -> tuple[FloatArray, ...]:
            return target.optimize(np.zeros(len(starts), np.int64), starts, factors)

        def iterate_initial_grids() -> Iterator[NestedLaplace]:
            if self._last_grid is not None:
                yield self._last_grid
            for pivots in _choose_pivots(target, location, factor):
                yield create_initial_grid(pivots, location, factor)

        fitter = GridFitter(target.compute_log_density, optimize, batch.rng)
        for initial in iterate_initial_grids():
            with np.errstate(all="ignore"):
                grid = fitter.fit_grid(initial)
                if grid is None or not _covers_modes(grid, modes):
                    continue
                if initial is not self._last_grid and _has_other_branch(target, fitter, grid):
                    continue
            size = choose_initial_size(batch)
            plan = SamplingPlan(np.array([row]), grid, size)
            # Several maxima on one ridge are one mode.
            mode_count, batch.mode_counts[row] = batch.mode_counts[row], 1
            if not (yield from run_importance_sampling(batch, plan)):
                self._last_grid = grid
                return []
            batch.mode_counts[row] = mode_count
        return [row]


def _covers_modes(grid: NestedLaplace, modes: Modes) -> bool:
    """Return whether all modes of notable mass lie on the ridge that `grid` follows."""
    is_notable = modes.log_masses > modes.log_masses.max() - MAX_UNCOVERED_LOG_MASS
    if is_notable.sum() == 1:
        return True
    locations, log_heights = modes.components.locations[0], modes.log_heights[0]
    is_covered = grid.covers_points(locations[is_notable], log_heights[is_notable])
    return bool(is_covered.all())


def _has_other_branch(target: Target, fitter: GridFitter, grid: NestedLaplace) -> bool:
    """Return whether the other coordinates have a second mode at some values of the pivots."""
    nodes = np.argwhere(grid.log_marginals > -MAX_UNCOVERED_LOG_MASS)
    probed = np.linspace(0, len(nodes) - 1, BRANCH_PROBE_COUNT).astype(int)
    index = tuple(nodes[np.tile(probed, 2)].T)
    locations = grid.locations[index]
    candidates = draw_candidates(target, locations[0], fitter.rng)[:BRANCH_PROBE_COUNT]
    starts = np.vstack([-locations[:BRANCH_PROBE_COUNT], candidates])
    starts[:, grid.pivots] = locations[:, grid.pivots]
    factors, floors = grid.factors[index], grid.log_heights[index] - MAX_UNCOVERED_LOG_MASS
    # Long differences can stop on a curved ridge, so short ones confirm what they find.
    for step in (DIFFERENCE_STEP, RIDGE_DIFFERENCE_STEP):
        owners = np.zeros(len(starts), np.int64)
        starts, factors, log_heights = target.optimize(owners, starts, factors, step)
        is_other = (log_heights > floors) & ~grid.covers_points(starts, log_heights)
        if not is_other.any():
            return False
        starts, factors, floors = starts[is_other], factors[is_other], floors[is_other]
    return True


def _choose_pivots(target: Target, location: FloatArray, factor: FloatArray) -> list[list[int]]:
    """Return the sets of pivots to try. Three are tried only if all are scales."""
    ranked = _rank_coordinates(target, location, factor)
    is_scale = target.model.graph.is_transformed[ranked] & target.model.graph.is_scalar[ranked]
    has_pair = is_scale[:2].all() and 2 < len(location) <= MAX_SCALE_PAIR_DIMENSION
    return [
        [ranked[rank] for rank in ranks]
        for ranks in (SCALE_PAIR_RANKS if has_pair else PIVOT_RANKS)
        if max(ranks) < len(ranked)
        and (len(ranks) == 1 or len(ranks) < len(location))
        and (len(ranks) < 3 or is_scale[ranks].all())
    ]


def _rank_coordinates(target: Target, location: FloatArray, factor: FloatArray) -> list[int]:
    """Order the coordinates: scales first, then by their departure from normality."""
    # Each step moves one coordinate by its SD, and the others by their regression on it.
    steps = factor @ factor.T / np.linalg.norm(factor, axis=1, keepdims=True)
    offsets = NONNORMALITY_DISTANCE * np.vstack([np.zeros_like(location), steps, -steps])
    height, *values = target.compute_log_density(location + offsets)
    # At a location of zero density the ratios are NaN, and those coordinates sort last.
    with np.errstate(invalid="ignore"):
        drops = height - np.array(values)
    ratios = np.clip(drops / (NONNORMALITY_DISTANCE**2 / 2), 1e-3, 1e3)
    scores = np.abs(np.log(ratios)).reshape(2, -1).sum(axis=0)
    is_scalar = target.model.graph.is_scalar
    # A scale is the likeliest cause of a ridge, and any scalar is likelier than one of its effects.
    is_scale = is_scalar & target.model.graph.is_transformed
    order = np.lexsort([-scores * (1 + 9 * is_scalar), ~is_scale, ~target.is_fixed])
    return [int(column) for column in order if not target.masked[0, column]]
