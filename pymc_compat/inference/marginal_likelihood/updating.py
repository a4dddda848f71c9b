"""Multiply a distribution, given by draws, by a factor such as a likelihood or a Potential."""

from collections.abc import Callable

import numpy as np

from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.inference.marginal_likelihood.integrand import Integrand
from pymc_compat.inference.marginal_likelihood.problem import (
    IntegrandProblem,
    estimate_log_normalizer_variances,
)
from pymc_compat.inference.verified_sampling import (
    ImportanceSample,
    SamplingPlan,
    sample_until_verified,
)
from pymc_compat.numerics.montecarlo.student_t_mixture import StudentTMixture
from pymc_compat.numerics.montecarlo.support_search import locate_support
from pymc_compat.numerics.montecarlo.tempered_smc import Densities, run_tempered_smc

# With fewer draws at which the factor is positive, SMC starts from a proposal that is fitted to
# the support of the product. A heuristic.
MIN_DRAWS_IN_SUPPORT = 100
# The importance sample for a normalizer, whose log then has an error of about 0.01.
NORMALIZER_SAMPLE_SIZE = 2**15
# Its proposal is fitted to this many SMC particles, with this many starts of Newton's method.
ADAPTATION_PARTICLE_COUNT, START_COUNT = 2048, 16


def factorize_target(
    proposal: StudentTMixture, log_target: Callable[[FloatArray], FloatArray]
) -> Densities:
    """Express a target density as that of `proposal` times a factor."""

    def compute_densities(points: FloatArray) -> tuple[FloatArray, FloatArray]:
        log_proposal = proposal.compute_log_density(points[None])[0]
        return log_proposal, log_target(points) - log_proposal

    return compute_densities


def reweight_draws(
    draws: FloatArray, discrete_columns: IntArray, densities: Densities, rng: np.random.Generator
) -> tuple[FloatArray, IntArray, float]:
    """Return draws from the product, the index of each one's parent, and the log normalizer.

    `densities` returns the log density of `draws` and the log factor. The draws come from tempered
    SMC, whose estimate of the normalizer is then refined by importance sampling.
    """
    draw_count, dimension = draws.shape
    if not dimension:
        return run_tempered_smc(draws, densities, rng)

    def compute_batched_densities(
        _indices: IntArray, points: FloatArray, _include_prior: bool
    ) -> tuple[FloatArray, FloatArray]:
        log_base, log_factor = densities(points.reshape(-1, dimension))
        return log_base.reshape(points.shape[:2]), log_factor.reshape(points.shape[:2])

    integrand = Integrand(compute_batched_densities, draws, discrete_columns)
    initial_draws, smc_densities = draws, densities
    if np.isfinite(densities(draws)[1]).sum() < MIN_DRAWS_IN_SUPPORT:
        trial_count, walker_count = 8 * draw_count, 512
        is_located, proposal = locate_support(
            integrand.compute_log_joint, np.arange(1), draws, trial_count, walker_count, rng
        )
        if is_located[0]:
            initial_draws = proposal.draw_points(draw_count, rng)[0]
            smc_densities = factorize_target(proposal, lambda points: np.add(*densities(points)))
    new_draws, parents, log_normalizer = run_tempered_smc(initial_draws, smc_densities, rng)
    if log_normalizer != -np.inf:
        log_normalizer = _refine_log_normalizer(integrand, new_draws, log_normalizer, rng)
    return new_draws, parents, log_normalizer


def _refine_log_normalizer(
    integrand: Integrand, particles: FloatArray, log_normalizer: float, rng: np.random.Generator
) -> float:
    """Improve the `log_normalizer` of tempered SMC, by importance sampling around `particles`."""
    problem = IntegrandProblem(integrand, rng, START_COUNT)
    proposal = StudentTMixture.fit_single_component(particles)
    plan = SamplingPlan(np.arange(1), proposal, NORMALIZER_SAMPLE_SIZE, remaining_adaptations=1)
    points = particles[None, :ADAPTATION_PARTICLE_COUNT]
    weights = np.full(points.shape[:2], 1 / points.shape[1])
    training = ImportanceSample(points, weights, np.array([log_normalizer]), np.empty((1, 0)))
    plan = plan._replace(proposal=problem.adapt_proposal(plan, training))
    ((_, sample, _),) = sample_until_verified(problem, plan, 0, 0)
    # The variance of the SMC estimate is roughly 4 over the particle count.
    is_more_precise = 0 < estimate_log_normalizer_variances(sample)[0] < 4 / len(particles)
    return float(sample.log_normalizers[0]) if is_more_precise else log_normalizer
