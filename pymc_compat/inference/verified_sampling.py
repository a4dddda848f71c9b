"""The one loop of importance sampling: draw, check, and then adapt the proposal or draw more.

It serves any `SamplingProblem`: the posteriors of a weighted model, and the marginal likelihoods of
many data sets under one prior. It does not import PyMC.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from pymc_compat._typing import BoolArray, FloatArray, IntArray
from pymc_compat.numerics.montecarlo.importance_weights import (
    MAX_PARETO_K,
    compute_importance_ess,
    estimate_pareto_k_by_row,
)
from pymc_compat.numerics.montecarlo.nested_laplace import NestedLaplace
from pymc_compat.numerics.montecarlo.student_t_mixture import StudentTMixture

# The ESS per draw below which a proposal is adapted, and below which it is rejected (heuristics).
GOOD_EFFICIENCY = 0.4
MIN_EFFICIENCY = 0.1
# Pareto k describes the shape of the largest weights, not their size. It is ignored if no weight
# exceeds this multiple of the mean weight, or this fraction of the total.
MAX_BENIGN_WEIGHT_RATIO = 5.0
MAX_BENIGN_WEIGHT = 0.002
# Each request for more draws multiplies them by this, which at least halves the error.
REFINEMENT_FACTOR = 4
# Limits each array of one chunk of inputs to 4 MB.
MAX_CHUNK_ELEMENTS = 2**19


class SamplingPlan(NamedTuple):
    """The next sample for some inputs.

    A `proposal` of None is the prior. `shifts`, one per input, oversample the rarer side of the
    caller's event.
    """

    rows: IntArray
    proposal: StudentTMixture | NestedLaplace | None
    size: int
    remaining_adaptations: int = 0
    is_adapted: bool = False
    shifts: FloatArray | None = None

    def select_inputs(self, index: BoolArray | slice) -> SamplingPlan:
        """Return the plan for some of the inputs."""
        proposal = None if self.proposal is None else self.proposal[index]
        shifts = None if self.shifts is None else self.shifts[index]
        return self._replace(rows=self.rows[index], proposal=proposal, shifts=shifts)


class ImportanceSample(NamedTuple):
    """An importance sample for each input of a plan.

    Attributes
    ----------
    points : array of shape (input, draw, dimension)
    weights : array of shape (input, draw)
        Each row sums to 1, or to 0 if no point is in the support.
    log_normalizers : array of shape (input,)
    variates : array of shape (input, ...)
        The random numbers of the points, for the problem's own use.
    weight_inflation : float
        The factor by which a weight can grow because some draws are spent outside the proposal.
    """

    points: FloatArray
    weights: FloatArray
    log_normalizers: FloatArray
    variates: NDArray[Any]
    weight_inflation: float = 1.0

    def select_inputs(self, is_selected: BoolArray) -> ImportanceSample:
        """Return the samples of some of the inputs."""
        if is_selected.all():
            return self
        return self._replace(
            # Indexing the transpose keeps the draws of a coordinate contiguous.
            points=self.points.mT[is_selected].mT,
            weights=self.weights[is_selected],
            log_normalizers=self.log_normalizers[is_selected],
            variates=self.variates[is_selected],
        )


class SamplingProblem(Protocol):
    """Unnormalized densities of points of one dimension, indexed by the `rows` of a plan."""

    @property
    def dimension(self) -> int:
        """The length of a point."""

    def draw_sample(self, plan: SamplingPlan) -> ImportanceSample:
        """Draw and weight ``plan.size`` points for each input."""

    def adapt_proposal(self, plan: SamplingPlan, sample: ImportanceSample) -> StudentTMixture:
        """Return a better proposal than the one from which `sample` was drawn."""


class FinalSample(NamedTuple):
    """The last sample of some inputs, which either passed the checks or exhausted the plan."""

    plan: SamplingPlan
    sample: ImportanceSample
    is_verified: bool


def has_reliable_tail(weights: FloatArray, tolerance: float = 1.0) -> BoolArray:
    """Mark the rows of normalized weights that have no heavy tail."""
    limit = tolerance * max(MAX_BENIGN_WEIGHT_RATIO / weights.shape[1], MAX_BENIGN_WEIGHT)
    is_reliable = weights.max(axis=1) < limit
    if not is_reliable.all():
        is_reliable[~is_reliable] = estimate_pareto_k_by_row(weights[~is_reliable]) <= MAX_PARETO_K
    return np.asarray(is_reliable)


def sample_until_verified(
    problem: SamplingProblem, plan: SamplingPlan, min_ess: float, trial_size: int
) -> Iterator[FinalSample]:
    """Yield the last sample of each input of `plan` once, in chunks of bounded size.

    A verified sample has an ESS of at least `min_ess`. An adapted proposal gets at least
    `trial_size` draws, and adaptation doubles them up to `REFINEMENT_FACTOR` times that.
    """
    step = max(MAX_CHUNK_ELEMENTS // (plan.size * (problem.dimension + 2)), 1)
    for start in range(0, len(plan.rows), step):
        chunk = plan.select_inputs(slice(start, start + step))
        results, follow_ups = _sample_chunk(problem, chunk, min_ess, trial_size)
        for follow_up in follow_ups:
            yield from sample_until_verified(problem, follow_up, min_ess, trial_size)
        yield from results


def _sample_chunk(
    problem: SamplingProblem, plan: SamplingPlan, min_ess: float, trial_size: int
) -> tuple[list[FinalSample], list[SamplingPlan]]:
    """Return the samples that are final, and the plans of the inputs that need another."""
    sample, size, can_adapt = problem.draw_sample(plan), plan.size, plan.remaining_adaptations > 0
    ess = sample.weight_inflation * compute_importance_ess(sample.weights)
    is_efficient = ess >= (GOOD_EFFICIENCY if can_adapt else MIN_EFFICIENCY) * size
    is_verified = is_efficient.copy()
    is_verified[is_efficient] = has_reliable_tail(
        sample.weights[is_efficient], sample.weight_inflation
    )
    follow_ups = []

    # Pareto k is noisy in a small sample, so a larger one decides before a costlier method runs.
    is_retried = is_efficient & ~is_verified & (not can_adapt and size <= trial_size)
    if is_retried.any():
        follow_ups.append(plan.select_inputs(is_retried)._replace(size=REFINEMENT_FACTOR * size))
    is_adapted = ~is_verified & can_adapt & (ess > 0)
    if is_adapted.any():
        failed = plan.select_inputs(is_adapted)
        proposal = problem.adapt_proposal(failed, sample.select_inputs(is_adapted))
        next_size = max(size, min(2 * size, REFINEMENT_FACTOR * trial_size), trial_size)
        remaining = plan.remaining_adaptations - 1
        follow_ups.append(SamplingPlan(failed.rows, proposal, next_size, remaining, True))
    if (is_small := is_verified & (ess < min_ess)).any():
        factors = 2 ** np.ceil(np.log2(1.05 * min_ess / ess.clip(1)))
        for factor in np.unique(factors[is_small]):
            larger = plan.select_inputs(is_small & (factors == factor))
            follow_ups.append(larger._replace(size=int(factor) * size))

    final = {False: ~(is_verified | is_adapted | is_retried), True: is_verified & ~is_small}
    results = [
        FinalSample(plan.select_inputs(mask), sample.select_inputs(mask), has_passed)
        for has_passed, mask in final.items()
        if mask.any()
    ]
    return results, follow_ups
