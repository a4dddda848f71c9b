"""Step 2* of Shi (2017): HPD regions as the shortest intervals of the sample."""

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.numerics.batch_means import assign_batches
from pymc_compat.numerics.hpd.empirical import EmpiricalDistribution
from pymc_compat.numerics.hpd.regions import HpdRegions
from pymc_compat.numerics.replicates import HALF_SAMPLE_SIGNS, N_REPLICATES


def find_shortest_intervals(
    draws: FloatArray, weights: FloatArray | None, levels: FloatArray
) -> HpdRegions:
    """Return the shortest intervals that have the probabilities `levels`, in each half sample.

    Unconstrained intervals need not be nested, so each is the shortest that contains the previous.
    """
    order = np.argsort(draws)
    values, batches = draws[order], assign_batches(len(draws))[order]
    mass = np.ones(len(draws)) if weights is None else weights[order]
    intervals = np.empty((N_REPLICATES, len(levels), 2))
    for replicate, signs in enumerate(HALF_SAMPLE_SIGNS):
        is_included = (signs[batches] >= 0) & (mass > 0)
        intervals[replicate] = (
            _find_nested_intervals(values[is_included], mass[is_included], levels)
            if is_included.any()
            else intervals[0]
        )
    intervals[..., 0] = np.nextafter(intervals[..., 0], -np.inf)
    n_regions, ends = N_REPLICATES * len(levels), (values[0], values[-1])
    coefficients, indices = np.tile([-1.0, 1.0], n_regions), np.arange(n_regions).repeat(2)
    reference = EmpiricalDistribution(draws, weights)
    return HpdRegions(
        reference,
        levels,
        intervals.ravel(),
        coefficients,
        indices,
        N_REPLICATES,
        ends,
        ends,
        is_averaged=False,
    )


def _find_nested_intervals(values: FloatArray, mass: FloatArray, levels: FloatArray) -> FloatArray:
    """Return the lower and the upper end for each level, as (n_levels, 2)."""
    through = np.cumsum(mass) / mass.sum()
    before = through - mass / mass.sum()
    bounds = np.empty((len(levels), 2))
    first, last = len(values) - 1, 0
    for level in np.argsort(levels):
        ends = np.searchsorted(through, before[: first + 1] + levels[level] - 1e-12)
        ends = np.maximum(ends[ends < len(values)], last)
        first = int(np.argmin(values[ends] - values[: len(ends)]))
        last = ends[first]
        bounds[level] = values[first], values[last]
    return bounds
