"""Probabilities of HPD regions that are defined by a distribution, by draws or by given scores."""

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.numerics.density.univariate.estimation import estimate_marginal
from pymc_compat.numerics.density.univariate.grouped_sample import group_draws
from pymc_compat.numerics.density.univariate.marginal import Marginal
from pymc_compat.numerics.density.univariate.point_masses import build_empirical_marginal
from pymc_compat.numerics.hpd.empirical import EmpiricalDistribution
from pymc_compat.numerics.hpd.exact_distribution import ExactDistribution
from pymc_compat.numerics.hpd.regions import (
    HpdRegions,
    RegionProbabilities,
    find_highest_score_regions,
    find_upper_tail_regions,
)

type UnivariateDistribution = Marginal | ExactDistribution

# The half-width, in probability, over which a smoothed boundary is spread (heuristic).
_SMOOTHING_HALF_WIDTH = 0.1
# Scores are discrete if this share of the other fit's equals a repeated score (heuristic).
_MIN_SHARED_TIE_FRACTION = 0.05


def to_marginal(distribution: UnivariateDistribution) -> Marginal:
    """Return the Marginal of draws or of an exact distribution."""
    return distribution.marginal if isinstance(distribution, ExactDistribution) else distribution


def find_hpd_regions(reference: UnivariateDistribution, levels: FloatArray) -> HpdRegions:
    """Return the HPD regions of one parameter at the probabilities `levels`."""
    if isinstance(reference, ExactDistribution):
        return reference.find_regions(levels)
    return find_highest_score_regions(reference, levels)


def compute_score_region_probabilities(
    reference: EmpiricalDistribution, other: EmpiricalDistribution, levels: FloatArray
) -> RegionProbabilities:
    """Return the region probabilities from the reference's log density at both fits' draws."""
    finite = reference.draws[np.isfinite(reference.draws)]
    clipped = np.clip(reference.draws, finite.min() - 1, finite.max() + 1)
    sample = group_draws(clipped, reference.weights, reference.batches)
    repeated = sample.values[sample.run_counts > 1]
    # Copies of a draw occur in the reference only, but the scores of counts recur in both fits.
    if np.isin(other.draws, repeated).mean() > _MIN_SHARED_TIE_FRACTION:
        marginal = build_empirical_marginal(sample)
    else:
        marginal = estimate_marginal(clipped, reference.weights, reference.batches)
    return find_upper_tail_regions(marginal, levels).compute_probabilities(other)


def compute_smoothed_region_probabilities(
    reference: EmpiricalDistribution, other: EmpiricalDistribution, levels: FloatArray
) -> FloatArray:
    """Return the region probabilities with each boundary smoothed over a range of levels.

    They change smoothly with the scores, as a jackknife needs: it would multiply the noise of
    single draws that cross a sharp boundary.
    """
    order = np.argsort(reference.draws)
    ascending = reference.draws[order]
    shares = np.full(len(order), 1 / len(order)) if reference.weights is None else reference.weights
    below = np.append(0, shares[order].cumsum())
    lower, upper = (below[ascending.searchsorted(other.draws, side)] for side in ("left", "right"))
    half_width = np.minimum(_SMOOTHING_HALF_WIDTH, np.minimum(levels, 1 - levels))[:, None]
    inside = ((levels[:, None] - 1 + (lower + upper) / 2) / (2 * half_width) + 0.5).clip(0, 1)
    return np.asarray(np.average(inside, axis=1, weights=other.weights))
