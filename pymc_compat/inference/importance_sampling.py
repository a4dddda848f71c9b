"""Quasi-Monte Carlo importance sampling of a weighted model, for many inputs at once."""

from collections.abc import Generator
from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.inference.batch import Batch
from pymc_compat.inference.posterior import Method, PosteriorBlock
from pymc_compat.inference.tail_components import add_tail_components
from pymc_compat.inference.target import Target
from pymc_compat.inference.verified_sampling import (
    REFINEMENT_FACTOR,
    ImportanceSample,
    SamplingPlan,
    sample_until_verified,
)
from pymc_compat.numerics.batch_means import N_BATCHES
from pymc_compat.numerics.log_arithmetic import replace_nonfinite_with_neg_inf
from pymc_compat.numerics.montecarlo.adaptive_proposals import adapt_proposal
from pymc_compat.numerics.montecarlo.importance_weights import normalize_log_weights
from pymc_compat.numerics.montecarlo.nested_laplace import NestedLaplace
from pymc_compat.numerics.montecarlo.quasi_random import (
    draw_normal_scores,
    estimate_rare_event_shift,
    tilt_scores,
)
from pymc_compat.numerics.montecarlo.student_t_mixture import StudentTMixture

# Yields the verified fits, and returns the rows that it could not fit.
type Stage = Generator[PosteriorBlock, None, list[int]]

# A smaller sample, or one with fewer draws per dimension, cannot show that its proposal is poor.
MIN_DRAWS = 256
MIN_DRAWS_PER_DIMENSION = 8
# A proposal is checked at no more than this size before a larger sample is drawn from it.
MAX_TRIAL_DRAWS = 1024
# The fraction of the draws that come from the defensive component.
DEFENSIVE_FRACTION = 1 / 16
# An adapted proposal has a second defensive component, wider than the first by this.
HEAVY_TAIL_SCALE = 8


def round_up_to_power_of_two(count: float) -> int:
    """Return the smallest power of 2 that is at least `count`."""
    return 1 << (int(np.ceil(count)) - 1).bit_length()


def choose_initial_size(batch: Batch) -> int:
    """Return the size of the first sample from a proposal."""
    minimum = max(MIN_DRAWS, MIN_DRAWS_PER_DIMENSION * batch.target.model.dimension)
    return round_up_to_power_of_two(max(minimum, min(2 * batch.precision.min_ess, MAX_TRIAL_DRAWS)))


def run_importance_sampling(batch: Batch, plan: SamplingPlan) -> Stage:
    """Fit the inputs of `plan`, and draw again for those that the caller finds imprecise."""
    problem, precision = _BatchProblem(batch), batch.precision
    unfitted: list[int] = []
    results = sample_until_verified(problem, plan, precision.min_ess, MAX_TRIAL_DRAWS)
    for final, sample, is_verified in results:
        if not is_verified:
            unfitted += final.rows.tolist()
            continue
        block, size = _create_block(batch, final, sample), REFINEMENT_FACTOR * final.size
        if size > precision.max_draws or not (is_close := precision.find_imprecise(block)).any():
            yield block
            continue
        shifts = None
        if precision.event is not None:
            margins = np.asarray(precision.event(block), float)[is_close]
            scores, weights = sample.variates[is_close], sample.weights[is_close]
            shifts = estimate_rare_event_shift(scores, weights, margins)
        if block := block.select_inputs(~is_close):
            yield block
        refined = final.select_inputs(is_close)._replace(size=size, shifts=shifts)
        unfitted += yield from run_importance_sampling(batch, refined)
    return unfitted


def _create_block(batch: Batch, plan: SamplingPlan, sample: ImportanceSample) -> PosteriorBlock:
    method = Method.ADAPTIVE if plan.is_adapted else Method.LAPLACE
    if isinstance(plan.proposal, NestedLaplace):
        method = Method.NESTED_LAPLACE
    batch_weights = sample.weights.reshape(len(plan.rows), N_BATCHES, -1).sum(axis=2)
    estimates = sample.log_normalizers, np.sqrt(N_BATCHES) * batch_weights.std(axis=1, ddof=1)
    return batch.create_block(plan.rows, method, sample.points, sample.weights, estimates)


@dataclass(frozen=True)
class _BatchProblem:
    """The `SamplingProblem` of a batch. The variates of a sample are its normal scores."""

    batch: Batch

    @property
    def dimension(self) -> int:
        return self.batch.target.model.dimension

    def draw_sample(self, plan: SamplingPlan) -> ImportanceSample:
        assert plan.proposal is not None
        score_count = self.dimension + 2 + (plan.shifts is not None)
        scores = draw_normal_scores(len(plan.rows), score_count, plan.size, self.batch.rng)
        log_tilt: FloatArray | float = 0.0
        if plan.shifts is not None:
            scores, log_tilt = tilt_scores(scores, plan.shifts)
        with np.errstate(all="ignore"):
            proposal = plan.proposal
            # The probes would add too much to the cost of each simulated trial of a batch.
            if len(plan.rows) == 1 and isinstance(proposal, StudentTMixture):
                proposal = add_tail_components(self.batch.target[plan.rows], proposal)
            points, log_proposal = proposal.transform_scores(scores)
            log_weights = self.batch.target(plan.rows, points) - log_proposal - log_tilt
        weights, log_totals = normalize_log_weights(replace_nonfinite_with_neg_inf(log_weights))
        # Shifting half of the draws at most doubles a weight.
        inflation = 1.0 if plan.shifts is None else 2.0
        return ImportanceSample(points, weights, log_totals - np.log(plan.size), scores, inflation)

    def adapt_proposal(self, plan: SamplingPlan, sample: ImportanceSample) -> StudentTMixture:
        assert isinstance(plan.proposal, StudentTMixture)
        find_modes = partial(_find_modes_near, self.batch.target[plan.rows], plan.proposal)
        arrays = sample.points, sample.weights, sample.log_normalizers
        proposal = adapt_proposal(plan.proposal, *arrays, find_modes, 2)
        # The first proposal may have failed because of tails heavier than its own.
        for factor in (1, HEAVY_TAIL_SCALE):
            proposal = add_defensive_component(proposal, factor * proposal.scale_factors[:, 0])
        return proposal


def _find_modes_near(
    target: Target, proposal: StudentTMixture, starts: FloatArray
) -> tuple[StudentTMixture, FloatArray]:
    scales = 0.3 * np.linalg.norm(proposal.scale_factors[:, :1], axis=3)
    modes, log_heights = target.find_modes(starts, target.create_diagonal_factors(scales))
    return modes, np.maximum(log_heights, -1e300)


def add_defensive_component(proposal: StudentTMixture, factors: FloatArray) -> StudentTMixture:
    """Add a component wider than `factors`, which bounds the weights in the tails.

    See Hesterberg (1995). Its scale exceeds theirs by a few SDs of the radius of a normal draw.
    """
    widened = (1 + 3 / np.sqrt(proposal.dimension)) * factors[:, None]
    defensive = StudentTMixture(proposal.locations[:, :1], widened, np.ones((len(factors), 1)))
    return proposal.add_components(defensive, DEFENSIVE_FRACTION)
