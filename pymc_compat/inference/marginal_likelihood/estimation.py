"""The marginal likelihoods of many outcomes, with the least search for modes that suffices.

Averaging the likelihood over prior draws, the usual inner loop of nested Monte Carlo, fails once
the data are much more informative than the prior. An outcome for which it fails gets a proposal at
the modes of its posterior, which `sample_until_verified` checks and adapts.

No check of a sample can reveal mass that it missed. But the parameters that generated a simulated
outcome are an exact draw from its posterior, and adding them to its sample gives an upper bound in
expectation (Foster et al. 2020; Grosse, Ghahramani and Adams 2015). The gap between the two
estimates selects the effort.
"""

from dataclasses import replace
from typing import NamedTuple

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
from pymc_compat.numerics.montecarlo.tempered_smc import (
    ANCESTOR_GROUP_COUNT,
    compute_group_fractions,
)

# Bounds the points that are held at once.
MAX_BLOCK_POINTS = 2**18
# The simulated outcomes on which the effort is selected.
PILOT_OUTCOME_COUNT = 256
# A log estimate that is too low by this much has missed the main mode.
MAX_LOG_ESTIMATE_GAP = 7.0
# An adapted proposal gets at least this many draws.
TRIAL_SIZE = 128
# The widened fraction of a sample that only explores.
EXPLORATION_WIDENED_FRACTION = 0.6


class Effort(NamedTuple):
    """The search and the first sample that an outcome gets. The values are heuristics."""

    start_count: int  # of Newton's method, after each sample
    prior_size: int  # of the prior draws from which the first starts are chosen
    exploration_sizes: tuple[int, ...]  # of samples that only adapt the proposal
    size: int  # of the first sample that is checked
    adaptation_count: int  # of a proposal that fails the checks
    widened_fraction: float  # see `IntegrandProblem`
    tolerance: float  # for the bias and, roughly, the variance of a log estimate
    recheck_count: int  # of the lowest estimates, which are repeated with the last effort


FULL_EFFORTS = (
    Effort(1, 16, (), 48, 4, 0.0, 0.02, 12),
    Effort(1, 16, (), 96, 3, 0.3, 0.02, 12),
    Effort(6, 192, (96,), 192, 1, 0.2, 0.02, 12),
    Effort(16, 1024, (256, 256), 512, 2, 0.2, 0.02, 0),
)
COARSE_EFFORTS = (
    Effort(1, 4, (), 16, 1, 0.0, 0.1, 0),
    Effort(6, 96, (48,), 96, 0, 0.2, 0.1, 8),
    Effort(12, 384, (96, 96), 192, 0, 0.2, 0.1, 0),
)


class MarginalLikelihoods(NamedTuple):
    """Estimates on the log scale."""

    log_value: FloatArray
    variance: FloatArray
    group_influences: FloatArray  # (outcome, ancestor group): of the prior draws, on the estimate
    bias_bound: float  # on the amount by which all the estimates are too low


def estimate_marginal_likelihoods(
    integrand: Integrand,
    ancestor_groups: IntArray,
    outcome_count: int,
    efforts: tuple[Effort, ...],
    rng: np.random.Generator,
) -> MarginalLikelihoods:
    """Integrate for every outcome, with the first of `efforts` whose bias is negligible.

    `ancestor_groups` are those of the prior draws. An outcome whose sample fails the checks keeps
    its estimate, with a `variance` that shows it.
    """
    pilot_count = min(PILOT_OUTCOME_COUNT, integrand.simulated_count)
    pilots, others = np.split(np.arange(outcome_count), [pilot_count])
    estimator = _Estimator(integrand, ancestor_groups, outcome_count, rng)
    for effort in efforts:
        estimator.estimate_outcomes(pilots, effort)
        # A lower confidence bound keeps a few outliers from raising the effort for all outcomes.
        biases = (estimator.gap - estimator.variance)[pilots]
        lower_bound = biases.mean() - 1.5 * biases.std() / np.sqrt(len(pilots))
        if lower_bound < effort.tolerance and estimator.gap.max() < MAX_LOG_ESTIMATE_GAP:
            break
    estimator.estimate_outcomes(others, effort)

    # A rare failure is a large one, so it lies among the lowest estimates.
    queue = np.lexsort([estimator.log_mean, estimator.gap < MAX_LOG_ESTIMATE_GAP])
    count = max(effort.recheck_count, min(int(np.isinf(estimator.log_mean).sum()), 8))
    while len(rechecked := queue[:count]):
        previous = estimator.log_mean[rechecked]
        had_failed = estimator.gap[rechecked] >= MAX_LOG_ESTIMATE_GAP
        estimator.estimate_outcomes(rechecked, efforts[-1])
        has_risen = estimator.log_mean[rechecked] > previous + MAX_LOG_ESTIMATE_GAP / 2
        if not (had_failed | has_risen).any():
            break
        queue, count = queue[count:], 2 * count

    biases = (estimator.gap - estimator.variance)[: integrand.simulated_count]
    # The log of an unbiased estimate is too low by half its variance.
    return MarginalLikelihoods(
        estimator.log_mean + estimator.variance / 2,
        estimator.variance,
        estimator.group_influences,
        max(float(biases.mean()), 0.0),
    )


class _Estimator:
    """The latest estimate for each outcome, and the `gap` up to its upper bound."""

    def __init__(
        self,
        integrand: Integrand,
        ancestor_groups: IntArray,
        outcome_count: int,
        rng: np.random.Generator,
    ) -> None:
        self._integrand, self._ancestor_groups, self._rng = integrand, ancestor_groups, rng
        self.log_mean, self.variance, self.gap = np.zeros((3, outcome_count))
        self.group_influences = np.zeros((outcome_count, ANCESTOR_GROUP_COUNT))

    def estimate_outcomes(self, outcomes: IntArray, effort: Effort) -> None:
        """Replace the estimates of `outcomes`."""
        integrand, rng = self._integrand, self._rng
        problem = IntegrandProblem(integrand, rng, effort.start_count, effort.widened_fraction)
        explorer = replace(problem, widened_fraction=EXPLORATION_WIDENED_FRACTION)
        # All outcomes share the error of the prior draws, so reweighting them is tried only where
        # a proposal is expensive.
        if integrand.is_prior_expensive or effort.exploration_sizes:
            outcomes = self._run_plan(problem, SamplingPlan(outcomes, None, effort.size), effort)
        stencil_size = effort.start_count * problem.dimension**2
        step = max(1, MAX_BLOCK_POINTS // max(effort.prior_size, effort.size, stencil_size))
        for start in range(0, len(outcomes), step):
            block = outcomes[start : start + step]
            proposals = integrand.iterate_proposals(
                block, effort.prior_size, effort.start_count, rng
            )
            for rows, proposal in proposals:
                plan = SamplingPlan(rows, proposal, effort.size, effort.adaptation_count)
                for size in effort.exploration_sizes:
                    sample = explorer.draw_sample(plan._replace(size=size))
                    plan = plan._replace(proposal=explorer.adapt_proposal(plan, sample))
                self._run_plan(problem, plan, effort)

    def _run_plan(self, problem: IntegrandProblem, plan: SamplingPlan, effort: Effort) -> IntArray:
        """Record the estimates of the outcomes of `plan`, and return those that are unverified."""
        min_ess, unverified = min(plan.size / 2, 1 / effort.tolerance), [plan.rows[:0]]
        for final, sample, is_verified in sample_until_verified(problem, plan, min_ess, TRIAL_SIZE):
            if not is_verified:
                unverified.append(final.rows)
            if is_verified or final.proposal is not None:
                self._record_estimates(final.rows, sample)
                self._record_gaps(problem, final)
        return np.concatenate(unverified)

    def _record_estimates(self, outcomes: IntArray, sample: ImportanceSample) -> None:
        self.log_mean[outcomes] = sample.log_normalizers
        self.variance[outcomes] = estimate_log_normalizer_variances(sample)
        weights = sample.weights[:, : sample.variates.shape[1]]
        expected = np.outer(weights.sum(axis=1), compute_group_fractions(self._ancestor_groups))
        cells = self._ancestor_groups[sample.variates]
        cells = cells + ANCESTOR_GROUP_COUNT * np.arange(len(outcomes))[:, None]
        totals = np.bincount(cells.ravel(), weights.ravel(), expected.size)
        self.group_influences[outcomes] = totals.reshape(expected.shape) - expected

    def _record_gaps(self, problem: IntegrandProblem, plan: SamplingPlan) -> None:
        """Add the generating draw to each sample, which biases the log estimate upwards."""
        plan = plan.select_inputs(plan.rows < self._integrand.simulated_count)
        if not len(outcomes := plan.rows):
            return
        lower, log_weights = self.log_mean[outcomes], problem.compute_generating_log_weights(plan)
        upper = np.logaddexp(lower + np.log(plan.size), log_weights) - np.log(plan.size + 1)
        self.gap[outcomes] = np.minimum(upper - lower, MAX_LOG_ESTIMATE_GAP)
        # If the sample has missed the posterior, the upper bound is the better estimate.
        self.log_mean[outcomes] = np.where(self.gap[outcomes] < MAX_LOG_ESTIMATE_GAP, lower, upper)
