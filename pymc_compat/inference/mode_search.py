"""Find the local modes of one posterior, including those that a sampler would never reach.

Newton's method starts from prior draws and from given points. Then the density is scanned along
each coordinate axis through each mode, at the values that the prior and the other modes take. That
finds the components of a mixture prior, however narrow, and modes in which some coordinates side
with one study and the rest with another.
"""

from typing import NamedTuple

import numpy as np

from pymc_compat._typing import BoolArray, FloatArray, IntArray
from pymc_compat.backend.weighted_model.prior import MAX_COORDINATE, draw_prior
from pymc_compat.inference.target import Target
from pymc_compat.numerics.montecarlo.laplace_approximation import RIDGE_DIFFERENCE_STEP
from pymc_compat.numerics.montecarlo.student_t_mixture import StudentTMixture
from pymc_compat.numerics.montecarlo.support_search import locate_support

# With this many, a prior component of weight 0.05 is missed with probability 0.001.
PRIOR_DRAW_COUNT = 128
# Newton's method starts from this many of them, or from 1 above MAX_MULTISTART_DIMENSION.
RANDOM_START_COUNT = 6
MAX_MULTISTART_DIMENSION = 30
# With more observations each start takes seconds, so only the best of the draws is one.
MAX_MULTISTART_OBSERVATIONS = 5000
# Both bound the cost of a posterior with many modes, which is then left to tempering.
MAX_MODES = 16
MAX_SCANNED_MODES = 16
# A mode whose log mass is below the greatest by more than this has no effect on an estimate.
NEGLIGIBLE_LOG_MASS = 12.0
# The distances from a mode at which an axis is also scanned, in conditional SDs.
SCAN_DISTANCES = np.concatenate([-(1.5 ** np.arange(1, 20)), [0], 1.5 ** np.arange(1, 20)])
# The drop in log density that separates two maxima on an axis; it is far above rounding error.
MIN_VALLEY_DEPTH = 0.05
# An axis has a shoulder if more than this fraction of its mass lies beyond SHOULDER_DISTANCE SDs.
MIN_SHOULDER_MASS = 0.01
SHOULDER_DISTANCE = 8.0
# Two maxima are on one ridge if, at these fractions of the way between them, the log density falls
# no more than MAX_RIDGE_DIP below the lower one. A Markov chain crosses such a dip freely.
RIDGE_FRACTIONS = np.array([0.25, 0.5, 0.75])
MAX_RIDGE_DIP = 1.0
# Connected maxima are one mode if their log volumes differ by less than this (heuristic).
MAX_LOG_VOLUME_RATIO = 2.0
# The distance from a spike at which the height of its slab is measured, in the slab's SDs.
SLAB_OFFSET = 0.3
# A coordinate has a spike if its conditional SDs at two modes differ by this factor (heuristic).
MIN_SPIKE_RATIO = 10.0
# A search had not converged if a second one from its end raises the log density by more than this.
MAX_CONVERGED_RISE = 100.0


class Modes(NamedTuple):
    """The local modes of one posterior, in decreasing order of mass.

    `is_complete` is false if the search stopped at one of its limits.
    """

    components: StudentTMixture
    log_heights: FloatArray
    is_complete: bool = True

    @property
    def log_masses(self) -> FloatArray:
        """The Laplace estimates of their log masses."""
        return np.asarray(self.components.estimate_log_masses(self.log_heights)[0])

    @property
    def significant_count(self) -> int:
        """The number whose mass is not negligible."""
        return int((self.log_masses > self.log_masses.max() - NEGLIGIBLE_LOG_MASS).sum())

    def select(self, indices: IntArray | slice) -> Modes:
        """Return some of the modes."""
        return Modes(self.components[:, indices], self.log_heights[:, indices], self.is_complete)

    def extend(self, other: Modes) -> Modes:
        """Return these modes followed by those of `other`."""
        components = self.components.add_components(other.components, 0.5)
        return Modes(components, np.hstack([self.log_heights, other.log_heights]), self.is_complete)

    def sort_by_mass(self) -> Modes:
        """Return the modes in decreasing order of mass, without duplicates."""
        log_masses = self.log_masses
        order = np.argsort(-log_masses, kind="stable")
        return self.select(order[: max(np.isfinite(log_masses).sum(), 1)])


def compute_conditional_sds(factors: FloatArray) -> FloatArray:
    """Return the SD of each coordinate given the others, from covariance factors."""
    return np.asarray(1 / np.linalg.norm(np.linalg.pinv(factors, rcond=0), axis=-2))


def draw_candidates(target: Target, center: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Return prior draws. A coordinate that cannot be drawn is scattered around `center`."""
    draws = draw_prior(target.model, target.inputs, PRIOR_DRAW_COUNT, rng)
    is_undrawn = (np.abs(draws) == MAX_COORDINATE) | np.isnan(draws) | target.model.graph.is_flat
    scales = 2 ** rng.uniform(-4, 8, (len(draws), 1))
    draws = np.where(is_undrawn, center + scales * rng.standard_normal(draws.shape), draws)
    return np.where(target.masked, rng.standard_normal(draws.shape), draws)


def find_feasible_point(
    target: Target, center: FloatArray, candidates: FloatArray, rng: np.random.Generator
) -> FloatArray | None:
    """Return a point of positive density: `center` if possible, or else the best that is found."""
    points = np.vstack([center, candidates])
    values = target.compute_log_density(points)
    if not np.isfinite(values).any():
        _, proposal = locate_support(target, np.arange(1), candidates, 512, 32, rng)
        if not len(proposal.weights):
            return None
        points = np.vstack([proposal.locations[0], proposal.draw_points(64, rng)[0]])
        values = target.compute_log_density(points)
    best = 0 if np.isfinite(values[0]) else values.argmax()
    return points[best] if np.isfinite(values[best]) else None


def search_modes(
    target: Target, center: FloatArray, hints: FloatArray, rng: np.random.Generator
) -> Modes | None:
    """Return the modes of the only input of `target`; None if its density is 0 wherever tried.

    `hints` (point, dimension) are further starts. Their NaN coordinates are those of `center`.
    """
    candidates = draw_candidates(target, center, rng)
    if (feasible := find_feasible_point(target, center, candidates, rng)) is None:
        return None
    hints = np.where(np.isnan(hints), feasible, hints)
    scale_columns = target.model.graph.scale_columns
    for points in (candidates, hints):
        points[:, scale_columns] = feasible[scale_columns]
    values = target.compute_log_density(candidates)
    random_count = RANDOM_START_COUNT if len(center) <= MAX_MULTISTART_DIMENSION else 1
    if sum(np.size(data) for data in target.model.observed.values()) > MAX_MULTISTART_OBSERVATIONS:
        random_count = 0
    chosen = np.union1d(np.flatnonzero(np.isfinite(values))[:random_count], values.argmax())
    starts = np.vstack([feasible, hints, candidates[chosen]])
    scales = np.tile(np.clip(0.2 * candidates.std(axis=0), 1e-8, 1), (len(starts), 1))
    modes = _add_modes(target, None, starts, scales)
    scanned = np.empty((0, len(center)))
    for _ in range(MAX_SCANNED_MODES):
        locations = modes.components.locations[0]
        is_scanned = (locations[:, None] == scanned).all(axis=2).any(axis=1)
        if is_scanned[: modes.significant_count + 1].all():
            return modes
        index = is_scanned.argmin()
        location, factor = locations[index], modes.components.scale_factors[0, index]
        scanned = np.vstack([scanned, location])
        positions = np.vstack([candidates, hints, locations, -location])
        widths = compute_conditional_sds(factor)
        columns = np.setdiff1d(np.arange(len(center)), scale_columns)
        starts, scales = scan_axes(target, location, widths, positions, columns)
        is_new = ~_is_near_a_mode(modes, starts, scales)
        if is_new.sum() > MAX_MODES:
            modes = modes._replace(is_complete=False)
        if is_new.any():
            modes = _add_modes(
                target, modes, starts[is_new][:MAX_MODES], scales[is_new][:MAX_MODES]
            )
        if not modes.is_complete:
            break
    return modes._replace(is_complete=False)


def scan_axes(
    target: Target,
    location: FloatArray,
    widths: FloatArray,
    positions: FloatArray,
    columns: IntArray,
    min_valley_depth: float = MIN_VALLEY_DEPTH,
) -> tuple[FloatArray, FloatArray]:
    """Return starts and their scales, at the other maxima and shoulders on the axes `columns`.

    Each axis passes through `location`, where the conditional SDs are `widths`, and is evaluated
    at the coordinates of `positions`. The starts are in decreasing order of density.
    """
    grids = np.vstack([positions, location + SCAN_DISTANCES[:, None] * widths]).T
    axis_peaks = []
    step = max(2**20 // grids.size, 1)
    for block in np.split(columns, np.arange(step, len(columns), step)):
        points = np.tile(location, (len(block), grids.shape[1], 1))
        points[np.arange(len(block)), :, block] = grids[block]
        for column, values in zip(
            block, target.compute_log_density(points) if len(block) else (), strict=True
        ):
            is_discrete = target.model.graph.is_discrete[column]
            grid, first = np.unique(grids[column].round() if is_discrete else grids[column], True)
            if is_discrete:
                is_other = np.isfinite(values[first]) & (grid != location[column])
                peaks = [(int(index), 1.0) for index in np.flatnonzero(is_other)]
            else:
                arguments = grid, values[first], location[column], widths[column], min_valley_depth
                peaks = _find_peaks(*arguments)
            axis_peaks += [(values[first[i]], column, grid[i], scale) for i, scale in peaks]
    axis_peaks.sort(reverse=True)
    starts, scales = np.tile(location, (len(axis_peaks), 1)), np.tile(widths, (len(axis_peaks), 1))
    for row, (_, column, position, scale) in enumerate(axis_peaks):
        starts[row, column], scales[row, column] = position, scale
    return starts, scales


def _find_peaks(
    grid: FloatArray, values: FloatArray, center: float, width: float, min_valley_depth: float
) -> list[tuple[int, float]]:
    """Return the index and scale of each maximum beyond a valley, and of a shoulder."""
    if len(grid) < 3 or not np.isfinite(values).any():
        return []
    values, middle = np.maximum(values, -1e300), int(np.searchsorted(grid, center))
    valleys = np.r_[
        np.minimum.accumulate(values[middle::-1])[:0:-1], np.minimum.accumulate(values[middle:])
    ]
    is_peak = values > valleys + min_valley_depth
    is_peak[1:] &= values[1:] >= values[:-1]
    is_peak[:-1] &= values[:-1] > values[1:]
    gaps = np.diff(grid)
    nearest = np.minimum(np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]])
    peaks = []
    for index in np.flatnonzero(is_peak).tolist():
        # The SD of a normal through the first point on the far side that is notably lower.
        outward = slice(index, None, 1 if index > middle else -1)
        drops, distances = values[index] - values[outward], np.abs(grid[outward] - grid[index])
        end = int((drops > 0.5).argmax())
        scale = distances[end] / np.sqrt(2 * min(drops[end], 1e4)) if end else nearest[index]
        peaks.append((index, float(scale)))
    masses = np.exp(values - values.max()) * nearest
    outer_masses = masses * (np.abs(grid - center) > SHOULDER_DISTANCE * width)
    has_outer_peak = outer_masses[is_peak].any()
    if not has_outer_peak and outer_masses.sum() > MIN_SHOULDER_MASS * masses.sum():
        index = int(outer_masses.argmax())
        peaks.append((index, abs(grid[index] - center)))
    return peaks


def _is_near_a_mode(modes: Modes, starts: FloatArray, scales: FloatArray) -> BoolArray:
    """Mark the starts that share the top of a known mode, in position and in height."""
    distances = modes.components.compute_squared_distances(starts[None])[0]
    widths = compute_conditional_sds(modes.components.scale_factors[0])
    # A start much narrower or wider than the mode may be a spike on it, or the slab under it.
    is_similar = (np.abs(np.log(scales / widths[:, None])) < np.log(30)).all(axis=2)
    return np.asarray(((distances < 1) & is_similar).any(axis=0))


def _add_modes(
    target: Target, known: Modes | None, starts: FloatArray, scales: FloatArray
) -> Modes:
    """Optimize from `starts`, and add the results that are distinct maxima to `known`."""
    factors = target.create_diagonal_factors(scales)
    components, log_heights = target.find_modes(starts[None], factors)
    # A second run tightens the convergence, so that equal modes are recognized as such.
    components, log_heights = target.find_modes(components.locations, components.scale_factors)
    is_retained = _is_local_maximum(target, components, log_heights[0])
    if known is None:
        # A mode on a boundary fails that test, and it may be the only one.
        is_retained[log_heights.argmax()] = True
    modes = Modes(components, log_heights).select(np.flatnonzero(is_retained))
    if known is not None:
        slabs = Modes(*recover_slabs(target, components, factors))
        modes = known.extend(modes).extend(
            slabs.select(np.flatnonzero(slabs.log_heights > -np.inf))
        )
    modes = _drop_unconverged_modes(target, modes.sort_by_mass())
    is_complete = modes.is_complete and modes.significant_count <= MAX_MODES
    return modes.select(slice(MAX_MODES))._replace(is_complete=is_complete)


def _drop_unconverged_modes(target: Target, modes: Modes) -> Modes:
    """Keep the first of the searches that stopped on the slopes of one maximum."""
    if modes.log_heights.size == 1:
        return modes
    find_redundant = _compare_along_segments if target.model.graph.has_kinks else _compare_maxima
    return modes.select(np.flatnonzero(~find_redundant(target, modes)))


def _compare_maxima(target: Target, modes: Modes) -> BoolArray:
    """Mark the modes from which short differences lead to the maximum of an earlier one."""
    starts = modes.components
    maxima, heights = target.find_modes(
        starts.locations, starts.scale_factors, RIDGE_DIFFERENCE_STEP
    )
    is_close = maxima.compute_squared_distances(maxima.locations)[0] < 1
    before, after = (compute_conditional_sds(x.scale_factors[0]) for x in (starts, maxima))
    is_slab = (before > np.exp(MAX_LOG_VOLUME_RATIO) * after).any(axis=1)
    is_same = is_close & is_close.T & (is_slab == is_slab[:, None])
    is_stray = heights > modes.log_heights + MAX_CONVERGED_RISE
    is_stray &= heights < modes.log_heights[0, 0] - NEGLIGIBLE_LOG_MASS
    return np.asarray(np.tril(is_same, -1).any(axis=1) | is_stray[0])


def _compare_along_segments(target: Target, modes: Modes) -> BoolArray:
    """Mark the modes that a segment without a valley joins to an earlier one of similar widths."""
    locations, fractions = modes.components.locations[0], np.linspace(0, 1, 9)[:, None, None, None]
    values = target.compute_log_density(locations + fractions * (locations[:, None] - locations))
    is_connected = values.min(axis=0) > np.minimum(values[0], values[-1]) - MIN_VALLEY_DEPTH
    log_widths = np.log(compute_conditional_sds(modes.components.scale_factors[0]))
    is_similar = np.abs(log_widths - log_widths[:, None]) < np.log(MIN_SPIKE_RATIO)
    is_similar[..., target.is_fixed] = (locations == locations[:, None])[..., target.is_fixed]
    return np.asarray(np.tril(is_connected & is_similar.all(axis=2), -1).any(axis=1))


def recover_slabs(
    target: Target, modes: StudentTMixture, initial_factors: FloatArray
) -> tuple[StudentTMixture, FloatArray]:
    """Return a component and its log height for each search whose volume has collapsed.

    A slab whose center lies within a spike has no maximum of its own, so Newton's method ends in
    the spike. The slab keeps its initial factor, and its height is measured beside the spike. The
    height is minus infinity for the other searches.
    """
    factors = np.broadcast_to(initial_factors, modes.scale_factors.shape)
    offsets = SLAB_OFFSET * factors.sum(axis=3) * ~target.is_fixed
    slabs = StudentTMixture(modes.locations + offsets, factors, modes.weights)
    log_heights = target(np.arange(len(factors)), slabs.locations)
    has_collapsed = modes.log_determinants < slabs.log_determinants - MAX_LOG_VOLUME_RATIO
    return slabs, np.where(has_collapsed, log_heights, -np.inf)


def merge_connected_modes(target: Target, modes: Modes) -> tuple[Modes, bool]:
    """Drop the maxima on the first one's ridge, and say whether any is behind a barrier."""
    is_connected = _find_connected_modes(target, modes)
    # A spike and its slab can be connected too, and both are kept.
    log_volumes = modes.components.log_determinants[0]
    is_similar = np.abs(log_volumes - log_volumes[0]) < MAX_LOG_VOLUME_RATIO
    distinct = modes.select(np.flatnonzero(~(is_connected & is_similar)))
    return distinct, not is_connected[1:].all()


def _find_connected_modes(target: Target, modes: Modes) -> BoolArray:
    """Mark the modes that a ridge joins to the first, which is itself not marked.

    The density is maximized on hyperplanes across the segment between the two.
    """
    locations, factor = modes.components.locations[0], modes.components.scale_factors[0, 0]
    offsets, rank = locations[1:] - locations[0], int((~target.is_fixed).sum())
    if not len(offsets) or not rank:
        return np.zeros(len(locations), bool)
    whitened = offsets @ np.linalg.pinv(factor[:, :rank], rcond=0).T
    across = factor[:, :rank] @ np.linalg.qr(whitened[..., None], mode="complete").Q[..., 1:]
    starts = (locations[0] + RIDGE_FRACTIONS[:, None] * offsets[:, None]).reshape(-1, len(factor))
    factors = np.repeat(across, len(RIDGE_FRACTIONS), axis=0)
    *_, log_heights = target.optimize(np.zeros(len(starts), np.int64), starts, factors)
    floors = np.minimum(modes.log_heights[0, 0], modes.log_heights[0, 1:]) - MAX_RIDGE_DIP
    is_connected = log_heights.reshape(len(offsets), -1).min(axis=1) > floors
    return np.asarray(np.r_[False, is_connected & ~offsets[:, target.is_fixed].any(axis=1)])


def _is_local_maximum(
    target: Target, components: StudentTMixture, log_heights: FloatArray
) -> BoolArray:
    """Test whether the density falls as a mode's should, one SD away along each free axis."""
    rank = int((~target.is_fixed).sum())
    steps = components.scale_factors[0, :, :, :rank].mT
    # A second distance keeps a probe that lands on a spike from rejecting the slab.
    offsets = np.multiply.outer([1.0, 1.3], np.hstack([steps, -steps]))
    points = components.locations[0, :, None] + offsets
    if not rank:
        return np.isfinite(log_heights)
    with np.errstate(invalid="ignore"):
        drops = log_heights[:, None] - target.compute_log_density(points).min(axis=0)
        return np.asarray((drops > 0.02).all(axis=1) & (drops.min(axis=1) < 10))
