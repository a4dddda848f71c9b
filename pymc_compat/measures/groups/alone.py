"""The posterior of the shared coordinates given one group alone, for many groups at once.

Each group's marginal likelihood reads only that group's rows, whereas a refit by the inference
engine reads them all.
"""

import numpy as np

from pymc_compat._typing import IntArray
from pymc_compat.measures.groups.conflict import WeightedValues
from pymc_compat.measures.groups.grouped_posterior import GroupedPosterior, compute_robust_sds
from pymc_compat.measures.groups.population_sampling import (
    PopulationSampler,
    WeightedSample,
    apply_tempered_ratios,
)
from pymc_compat.numerics import log_arithmetic
from pymc_compat.numerics.montecarlo.importance_weights import compute_importance_ess
from pymc_compat.numerics.montecarlo.laplace_approximation import find_modes_by_newton
from pymc_compat.numerics.montecarlo.student_t_mixture import StudentTMixture

# The components start at these multiples of the expected SD along the constrained coordinates. A
# few rows leave a funnel in a scale parameter, which one component cannot cover.
_COMPONENT_OFFSETS = np.array([0.0, -1.0, 1.0, -2.5, 2.5])
# The prior SD of a log or logit coordinate in the joint test, chosen by simulation. It is the
# information of half a row on a log SD.
REFERENCE_PRIOR_SD = 1.0
# The change of prior is tempered if it would retain less than this fraction of the ESS.
_MIN_RETAINED_ESS = 1 / 16


def sample_groups_alone(
    posterior: GroupedPosterior, groups: IntArray, draw_count: int, rng: np.random.Generator
) -> dict[int, WeightedSample]:
    """Return the samples that pass their checks, by group. `draw_count` is a power of 2."""
    integrator, columns = posterior.integrator, posterior.structure.shared_columns
    log_density = integrator.compute_alone_log_posteriors
    row_counts = np.maximum(posterior.groups.row_counts, 1)
    scales = np.sqrt(row_counts.sum() / row_counts[groups])[:, None] * integrator.sds[columns]
    scales = np.fmin(scales, compute_robust_sds(posterior.prior_points[:, columns].T))
    # The proposal consists of Laplace approximations at several values of the held coordinates.
    is_fixed = posterior.structure.is_transformed[columns]
    offsets = _COMPONENT_OFFSETS if is_fixed.any() else _COMPONENT_OFFSETS[:1]
    scales, owners = (np.repeat(x, len(offsets), axis=0) for x in (scales, groups))
    locations = integrator.means[columns] + np.tile(offsets, len(groups))[:, None] * (
        scales * is_fixed
    )
    factors = scales[..., None] * np.eye(len(columns))[:, np.argsort(is_fixed, kind="stable")]
    if rank := int(np.count_nonzero(~is_fixed)):
        locations, factors[..., :rank], _ = find_modes_by_newton(
            lambda rows, points: log_density(owners[rows], points),
            locations,
            factors[..., :rank],
        )
    shape = len(groups), len(offsets), len(columns)
    weights = np.full(shape[:2], 1 / len(offsets))
    proposal = StudentTMixture(locations.reshape(shape), factors.reshape(*shape, -1), weights)
    return PopulationSampler(log_density, draw_count).sample(groups, proposal, rng)


def apply_reference_prior(
    posterior: GroupedPosterior, group: int, sample: WeightedSample
) -> WeightedValues:
    """Return the log likelihood of `group` at its draws, weighted for the joint test.

    The prior of a scale matters to a few rows, and would make the test conservative if it is wide
    and liberal if it is narrow. So each transformed coordinate gets a normal prior around the full
    posterior's mean instead.
    """
    structure, weights = posterior.structure, sample.weights
    is_replaced = (structure.is_transformed & structure.informs[group])[structure.shared_columns]
    centered = np.where(is_replaced, posterior.shared_mean, sample.points)
    log_priors, centered_log_priors = posterior.integrator.compute_shared_log_prior(
        np.stack([sample.points, centered])
    )
    with np.errstate(invalid="ignore", over="ignore"):
        distances = np.square((sample.points - centered) / REFERENCE_PRIOR_SD).sum(axis=1)
        log_ratios = centered_log_priors - log_priors - distances / 2
        log_likelihoods = sample.log_densities - log_priors
    (weights,) = apply_tempered_ratios(
        log_arithmetic.log(weights),
        log_arithmetic.replace_nonfinite_with_neg_inf(log_ratios[None]),
        _MIN_RETAINED_ESS * float(compute_importance_ess(weights)),
    )
    return WeightedValues(log_likelihoods, weights)
