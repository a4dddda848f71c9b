"""The `SamplingProblem` of an `Integrand`, whose defensive component is the prior's own draws."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.inference.marginal_likelihood.integrand import Integrand
from pymc_compat.inference.verified_sampling import ImportanceSample, SamplingPlan
from pymc_compat.numerics import simd_functions
from pymc_compat.numerics.montecarlo.adaptive_proposals import adapt_proposal
from pymc_compat.numerics.montecarlo.importance_weights import normalize_log_weights
from pymc_compat.numerics.montecarlo.student_t_mixture import StudentTMixture

# The largest exponent whose exponential is safely finite.
MAX_EXPONENT = 700


@dataclass(frozen=True)
class IntegrandProblem:
    """The rows of a plan are outcomes. The variates of a sample index its leading prior draws.

    The points are pseudo-random, not Sobol points, so that a few dozen estimate their variance.

    Attributes
    ----------
    start_count : int
        The starts of Newton's method in each adaptation.
    widened_fraction : float
        The fraction of a proposal's draws that are as wide as the prior along one axis.
    """

    integrand: Integrand
    rng: np.random.Generator
    start_count: int
    widened_fraction: float = 0.0

    @property
    def dimension(self) -> int:
        """The length of a point."""
        return int(self.integrand.draws.shape[1])

    def draw_sample(self, plan: SamplingPlan) -> ImportanceSample:
        """Draw from the proposal, and from the prior in case that misses a mode or a tail."""
        proposal, prior_count = self._widen_proposal(plan), _count_prior_draws(plan)
        indices = self.integrand.select_prior_draws(plan.rows, prior_count, self.rng)
        points, inflation = self.integrand.draws.take(indices, axis=0), 1.0
        if proposal is not None:
            points = np.hstack([points, proposal.draw_points(plan.size - prior_count, self.rng)])
            inflation = plan.size / (plan.size - prior_count) / (1 - self.widened_fraction)
        log_weights = self._compute_log_weights(
            plan.rows, points, proposal, prior_count / plan.size
        )
        weights, log_totals = normalize_log_weights(np.array(log_weights))
        return ImportanceSample(points, weights, log_totals - np.log(plan.size), indices, inflation)

    def adapt_proposal(self, plan: SamplingPlan, sample: ImportanceSample) -> StudentTMixture:
        """Refit the proposal, and add the modes near the heaviest points of `sample`."""
        assert isinstance(plan.proposal, StudentTMixture)
        find_modes = partial(self.integrand.find_modes, plan.rows)
        arrays = sample.points, sample.weights, sample.log_normalizers
        return adapt_proposal(plan.proposal, *arrays, find_modes, self.start_count)

    def compute_generating_log_weights(self, plan: SamplingPlan) -> FloatArray:
        """Return the log weight that each outcome's generating draw would have in its sample."""
        points, proposal = self.integrand.draws[plan.rows, None], self._widen_proposal(plan)
        prior_fraction = _count_prior_draws(plan) / plan.size
        return self._compute_log_weights(plan.rows, points, proposal, prior_fraction)[:, 0]

    def _widen_proposal(self, plan: SamplingPlan) -> StudentTMixture | None:
        assert isinstance(plan.proposal, StudentTMixture | None)
        if plan.proposal is None or not self.widened_fraction:
            return plan.proposal
        wide = plan.proposal.widen_leading_component(self.integrand.prior_sds)
        return plan.proposal.add_components(wide, self.widened_fraction)

    def _compute_log_weights(
        self,
        outcomes: IntArray,
        points: FloatArray,
        proposal: StudentTMixture | None,
        prior_fraction: float,
    ) -> FloatArray:
        log_prior, log_likelihood = self.integrand.densities(outcomes, points, proposal is not None)
        if proposal is None:
            return log_likelihood
        log_ratio = proposal.compute_log_density(points) - log_prior
        ratio = simd_functions.exp(np.minimum(log_ratio, MAX_EXPONENT))
        log_mixture = simd_functions.log(prior_fraction + (1 - prior_fraction) * ratio)
        return np.asarray(log_likelihood - log_mixture - np.maximum(log_ratio - MAX_EXPONENT, 0))


def estimate_log_normalizer_variances(sample: ImportanceSample) -> FloatArray:
    """Return the variances, for a sample that is stratified into prior and proposal draws."""
    strata = np.hsplit(sample.weights, [sample.variates.shape[1]])
    return np.asarray(sum(x.shape[1] * x.var(axis=1, ddof=1) for x in strata if x.size))


def _count_prior_draws(plan: SamplingPlan) -> int:
    """Give the prior a larger fraction of a larger sample, whose proposal has proved poor."""
    if plan.proposal is None:
        return plan.size
    return max(plan.size // (16 if plan.size < 96 else 8 if plan.size < 256 else 4), 2)
