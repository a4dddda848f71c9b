"""Remove the part of a group's distance from the rest that a conflict with the prior causes.

A prior that disagrees with all the data pulls a small group's posterior further than the rest's.
Comparing the two posteriors would then flag the groups with the fewest rows.
"""

import numpy as np

from pymc_compat._typing import BoolArray, FloatArray
from pymc_compat.measures.groups.conflict import WeightedValues
from pymc_compat.measures.groups.grouped_posterior import GroupedPosterior, compute_robust_sds

# The step of central differences, in posterior SDs.
_DIFFERENCE_STEP = 0.1


def compute_excess_prior_gradient(posterior: GroupedPosterior) -> FloatArray:
    """Return the shared log prior's gradient at the posterior mean, less that of a weak prior.

    A weak prior has the gradient of a normal at one SD from its mean, or that of one event on a
    log or logit coordinate. The result is 0 for a coordinate with a joint or hierarchical prior.
    """
    structure, graph = posterior.structure, posterior.full.model.graph
    columns = structure.shared_columns
    is_eligible = ~(graph.is_flat | graph.is_discrete | graph.is_circular)
    for dependencies in structure.prior_dependencies.values():
        terms = dependencies.reshape(-1, len(is_eligible))
        is_eligible &= ~terms[terms.sum(axis=1) > 1].any(axis=0)
    excess = np.zeros(len(columns))
    if not len(indices := np.flatnonzero(is_eligible[columns])):
        return excess
    columns = columns[indices]
    step_sizes = _DIFFERENCE_STEP * posterior.integrator.sds[columns]
    # A discrete coordinate has no density at its mean, so the others keep the values of a draw.
    center = posterior.select_shared(posterior.typical_points[:1])[0]
    center[indices] = posterior.shared_mean[indices]
    steps = step_sizes[:, None] * np.eye(len(center))[indices]
    upper, lower = posterior.integrator.compute_shared_log_prior(center + np.stack([steps, -steps]))
    limits = np.maximum(
        1 / compute_robust_sds(posterior.prior_points[:, columns].T),
        structure.is_transformed[columns],
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        gradient = (upper - lower) / (2 * step_sizes)
        excess[indices] = gradient - gradient.clip(-limits, limits)
    return np.where(np.isfinite(excess), excess, 0)


def remove_prior_conflict(
    alone: WeightedValues, rest: WeightedValues, log_tilts: FloatArray, is_transformed: BoolArray
) -> WeightedValues:
    """Shift each row of `alone` as dividing its prior by ``exp(log_tilts)`` would, to first order.

    That is exact for a normal posterior. It can overshoot in the rows marked `is_transformed`, so
    they only move towards the mean of `rest`, and not beyond it.
    """
    (alone_means, _), (rest_means, _) = alone.estimate_mean(), rest.estimate_mean()
    with np.errstate(invalid="ignore"):
        products = (alone.values - alone_means[:, None]) * log_tilts
        covariances, _ = WeightedValues(products, alone.weights).estimate_mean()
    gaps = rest_means - alone_means
    clipped = np.clip(-covariances, np.minimum(gaps, 0), np.maximum(gaps, 0))
    offsets = np.where(is_transformed, clipped, -covariances)
    return WeightedValues(alone.values + np.nan_to_num(offsets)[:, None], alone.weights)
