"""Build Student t mixture proposals from modes, and adapt them to importance samples."""

from collections.abc import Callable

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.numerics import log_arithmetic
from pymc_compat.numerics.montecarlo.laplace_approximation import LogDensity
from pymc_compat.numerics.montecarlo.student_t_mixture import MIN_RELATIVE_WEIGHT, StudentTMixture

# Maps starts (data set, start, dimension) to their Laplace approximations and log heights.
type ModeFinder = Callable[[FloatArray], tuple[StudentTMixture, FloatArray]]

# At this many SDs a normal log density has fallen by 8, and that of a proposal by about 5. A tail
# is long if the density has fallen by less than LONG_TAIL_DROP there.
TAIL_PROBE_DISTANCE = 4.0
LONG_TAIL_DROP = 4.0
# Component weights are proportional to this power of their estimated masses, which leaves draws
# for a mode whose mass was underestimated (heuristic).
MASS_EXPONENT = 0.7


def stretch_long_tails(
    log_density: LogDensity,
    modes: StudentTMixture,
    log_heights: FloatArray,
    max_stretches: FloatArray,
    iteration_count: int = 3,
) -> StudentTMixture:
    """Stretch one mode per data set towards tails that are longer than its curvature implies.

    A small sample usually misses such a tail, and then looks precise but is biased. An iteration
    stretches an axis at most ninefold, up to `max_stretches` (data set, axis).
    """
    locations, factors = modes.locations[:, 0], modes.scale_factors[:, 0]
    # Each axis, forwards and backwards.
    steps = TAIL_PROBE_DISTANCE * np.hstack([factors.mT, -factors.mT])
    limits = np.tile(max_stretches, 2)
    stretches, active = np.ones(limits.shape), np.arange(len(locations))
    for _ in range(iteration_count):
        probes = locations[active, None] + stretches[active, :, None] * steps[active]
        drops = log_heights[active] - log_density(active, probes)
        is_long = (drops < LONG_TAIL_DROP) & (stretches[active] < limits[active])
        stretches[active] *= np.where(
            is_long, TAIL_PROBE_DISTANCE / np.sqrt(2 * drops.clip(0.1)), 1
        )
        if not len(active := active[is_long.any(axis=1)]):
            break
    # The moments of a normal with different SDs on its two sides, roughly.
    stretches = np.minimum(stretches, limits).reshape(-1, 2, modes.dimension)
    locations = locations + 0.6 * np.matvec(factors, stretches[:, 0] - stretches[:, 1])
    scales = np.minimum(stretches.max(axis=1), 0.6 * stretches.sum(axis=1))
    return StudentTMixture(locations[:, None], (factors * scales[:, None])[:, None], modes.weights)


def weight_by_mass(
    components: StudentTMixture,
    log_masses: FloatArray,
    min_relative_weight: float = MIN_RELATIVE_WEIGHT,
) -> StudentTMixture:
    """Return the components that have mass, with weights that follow `log_masses`."""
    weights = np.exp(MASS_EXPONENT * (log_masses - log_masses.max(axis=1, keepdims=True)))
    return StudentTMixture(
        components.locations, components.scale_factors, weights
    ).prune_components(min_relative_weight)


def select_heaviest_points(points: FloatArray, weights: FloatArray, count: int) -> FloatArray:
    """Return the point of greatest weight in each of `count` equal parts of each sample."""
    parts = weights.reshape(len(weights), count, -1)
    indices = parts.argmax(axis=2) + parts.shape[2] * np.arange(count)
    return np.take_along_axis(points, indices[..., None], axis=1)


def adapt_proposal(
    proposal: StudentTMixture,
    points: FloatArray,
    weights: FloatArray,
    log_normalizers: FloatArray,
    find_modes: ModeFinder,
    start_count: int,
) -> StudentTMixture:
    """Refit `proposal` to a weighted sample, and add the modes near its heaviest points."""
    starts = select_heaviest_points(points, weights, start_count)
    modes, log_heights = find_modes(starts)
    # A point can be heavy on the flank of a known mode, so the heaviest starts a component too.
    heaviest_part = weights.reshape(len(weights), start_count, -1).max(axis=2).argmax(axis=1)
    index = np.arange(len(weights))[:, None], heaviest_part[:, None]
    flank = StudentTMixture(starts[index], modes.scale_factors[index], modes.weights[index])
    refitted = proposal.add_components(flank, 0.2).run_em_step(points, weights)
    log_masses, log_totals = modes.estimate_log_masses(log_heights), log_normalizers[:, None]
    is_covered = log_heights - refitted.compute_log_density(modes.locations) < log_totals + 1
    log_masses[is_covered] = -np.inf
    log_masses = np.hstack([log_totals + log_arithmetic.log(refitted.weights), log_masses])
    return weight_by_mass(refitted.add_components(modes, 0.5), log_masses)
