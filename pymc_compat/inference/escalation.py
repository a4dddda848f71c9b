"""Fit a batch of inputs by the cheapest method that passes its checks.

The order is reweighting, importance sampling from Laplace approximations, the same from nested
Laplace approximations, tempered SMC, and MCMC. Each method sees only what the last one rejected.
"""

from collections.abc import Iterator

import numpy as np

from pymc_compat._diagnostics import DiagnosticCode, Severity
from pymc_compat._typing import BoolArray, FloatArray, IntArray
from pymc_compat.backend.sampling.chains import SamplerSettings
from pymc_compat.inference.batch import Batch
from pymc_compat.inference.importance_sampling import (
    Stage,
    add_defensive_component,
    choose_initial_size,
    run_importance_sampling,
)
from pymc_compat.inference.mcmc_stage import fit_by_mcmc
from pymc_compat.inference.mixture_components import (
    enumerate_combinations,
    find_multiple_spikes,
    fit_combinations,
)
from pymc_compat.inference.mode_search import (
    MAX_MODES,
    NEGLIGIBLE_LOG_MASS,
    Modes,
    compute_conditional_sds,
    draw_candidates,
    find_feasible_point,
    merge_connected_modes,
    recover_slabs,
    search_modes,
)
from pymc_compat.inference.nested_laplace_stage import NestedLaplaceStage
from pymc_compat.inference.pilot import PilotSearch, is_improper
from pymc_compat.inference.posterior import IMPROPER_POSTERIOR, Posterior, PosteriorBlock
from pymc_compat.inference.propriety import find_improper_posteriors
from pymc_compat.inference.reweighting import run_reweighting
from pymc_compat.inference.smc_stage import fit_by_smc
from pymc_compat.inference.target import Target
from pymc_compat.inference.verified_sampling import MAX_CHUNK_ELEMENTS, SamplingPlan
from pymc_compat.numerics.montecarlo.adaptive_proposals import (
    MASS_EXPONENT,
    TAIL_PROBE_DISTANCE,
    stretch_long_tails,
    weight_by_mass,
)
from pymc_compat.numerics.montecarlo.student_t_mixture import (
    StudentTMixture,
    compute_cholesky_factor,
)

# From this requested ESS up, a mode search costs less than the draws, so every input gets one.
MIN_ESS_FOR_SEPARATE_SEARCH = 2000
# A maximum this high is an overflow in a diverging search. Differences of 1 are lost above it.
MAX_LOG_DENSITY = 1e15
UNBOUNDED_DENSITY = DiagnosticCode(
    "unbounded_density", Severity.FAILURE, "the log density grows without limit"
)
# A sample of a few thousand draws determines a mixture's covariances up to about this dimension.
MAX_ADAPTIVE_DIMENSION = 32
MAX_ADAPTATIONS = 3
# Above MAX_RETRIED_DIMENSION, a batch skips a method that has failed for this many inputs.
MAX_RETRIED_DIMENSION = 12
LAPLACE_TRIAL_COUNT = 4
# Six iterations stretch an axis by up to this, as the tail under a Beta(1e-4, 1e-4) prior needs.
MAX_STRETCH, STRETCH_ITERATIONS = 1e5, 6
# Twice the drop of a normal log density at TAIL_PROBE_DISTANCE.
CURVED_RIDGE_DROP = 16.0
# The cost of SMC's moves grows with the square of the dimension. Up to these dimensions it is
# tried before MCMC: for any posterior, and for one that is multimodal or discrete.
MAX_SMC_DIMENSION = 6
MAX_MULTIMODAL_SMC_DIMENSION = 24

NO_SUPPORT = DiagnosticCode(
    "no_support",
    Severity.FAILURE,
    "no parameter value was found at which the data are possible; check the data and the initval",
)


def _find_curved_modes(
    target: Target, modes: StudentTMixture, log_heights: FloatArray
) -> BoolArray:
    """Mark the modes (input, mode) from which the density falls too steeply both ways on an axis.

    That is the sign of a curved ridge. A proposal can miss its ends and still pass its checks.
    """
    rank = int((~target.is_fixed).sum())
    if rank < 2 or not len(log_heights):
        return np.zeros(log_heights.shape, bool)
    steps = TAIL_PROBE_DISTANCE * modes.scale_factors[..., :rank].mT
    points = modes.locations[:, :, None] + np.concatenate([steps, -steps], axis=2)
    values = target(np.arange(len(points)), points.reshape(len(points), -1, modes.dimension))
    highest = values.reshape(*log_heights.shape, 2, rank).max(axis=2)
    return np.asarray((highest < log_heights[..., None] - CURVED_RIDGE_DROP).any(axis=2))


class Escalation:
    """The fitting of one batch."""

    def __init__(self, batch: Batch, pilot: PilotSearch, settings: SamplerSettings) -> None:
        self._batch, self._pilot, self._settings = batch, pilot, settings
        self._nested_laplace = NestedLaplaceStage(batch)
        graph = batch.target.model.graph
        self._is_discrete = bool(graph.is_discrete.any())
        self._combinations = enumerate_combinations(batch.target)
        # A proposal can miss the neck of a funnel and still pass its checks.
        self._has_funnel = ~batch.target.masked[:, graph.scale_columns].all(axis=1)

    def iterate_blocks(self, reuse: Posterior | None) -> Iterator[PosteriorBlock]:
        """Yield the fit of every input."""
        batch, seeds = self._batch, self._pilot.seeds
        rows = np.arange(len(batch.positions))
        if reuse is not None and not self._pilot.is_multimodal:
            rows = np.array((yield from run_reweighting(batch, rows, reuse)), np.int64)
        if (
            len(rows)
            and seeds is not None
            and batch.precision.min_ess < MIN_ESS_FOR_SEPARATE_SEARCH
        ):
            rows = np.array((yield from self._fit_from_seeds(rows, seeds)), np.int64)
        for row in rows.tolist():
            yield from self._fit_after_search(row)

    def _fit_from_seeds(self, rows: IntArray, seeds: StudentTMixture) -> Stage:
        """Fit inputs from the pilots' modes. Return those that need a search of their own."""
        target = self._batch.target[rows]
        starts = np.repeat(seeds.locations, len(rows), axis=0)
        modes, log_heights = target.find_modes(starts, seeds.scale_factors)
        if seeds.weights.size > 1:
            slabs, slab_heights = recover_slabs(target, modes, seeds.scale_factors)
            if np.isfinite(slab_heights).any():
                modes = modes.add_components(slabs, 0.5)
                log_heights = np.hstack([log_heights, slab_heights])
        best = np.arange(len(rows)), log_heights.argmax(axis=1)
        is_usable = np.isfinite(log_heights[best])
        is_usable &= ~find_improper_posteriors(
            target, modes.locations[best], modes.scale_factors[best], log_heights[best]
        )
        if seeds.weights.size == 1 and is_usable.any():
            arguments = target[is_usable], modes[is_usable], log_heights[is_usable]
            is_usable[is_usable] = ~self._pilot.find_unexplained_rises(*arguments)
        unfitted: list[int] = rows[~is_usable].tolist()
        rows, modes, log_heights = rows[is_usable], modes[is_usable], log_heights[is_usable]
        first, rest = slice(LAPLACE_TRIAL_COUNT), slice(LAPLACE_TRIAL_COUNT, None)
        rejected = yield from self._fit_by_laplace(rows[first], modes[first], log_heights[first])
        if len(rejected) == LAPLACE_TRIAL_COUNT and modes.dimension > MAX_RETRIED_DIMENSION:
            rejected += rows[rest].tolist()
        else:
            rejected += yield from self._fit_by_laplace(rows[rest], modes[rest], log_heights[rest])
        for row in rejected:
            index = slice(position := int(np.flatnonzero(rows == row)[0]), position + 1)
            row_modes = Modes(modes[index], log_heights[index]).sort_by_mass()
            if (yield from self._fit_by_nested_laplace(row, row_modes)):
                unfitted.append(row)
        return unfitted

    def _fit_by_laplace(
        self, rows: IntArray, modes: StudentTMixture, log_heights: FloatArray
    ) -> Stage:
        if not len(rows):
            return []
        batch = self._batch
        log_masses = modes.estimate_log_masses(log_heights)
        is_significant = log_masses > log_masses.max(axis=1, keepdims=True) - NEGLIGIBLE_LOG_MASS
        batch.mode_counts[rows] = is_significant.sum(axis=1)
        if self._combinations is not None:
            return (
                yield from self._fit_by_components(rows, modes, log_heights, self._combinations)
            )
        is_tried = ~(self._has_funnel[rows] | find_multiple_spikes(modes, log_heights))
        is_curved = _find_curved_modes(
            batch.target[rows[is_tried]], modes[is_tried], log_heights[is_tried]
        )
        is_tried[is_tried] = ~(is_curved & is_significant[is_tried]).any(axis=1)
        skipped: list[int] = rows[~is_tried].tolist()
        rows = rows[is_tried]
        if not len(rows):
            return skipped
        # The loss of a distant mode of mass 0.001 already biases a precise estimate.
        min_weight = np.exp(-MASS_EXPONENT * NEGLIGIBLE_LOG_MASS)
        proposal = weight_by_mass(modes[is_tried], log_masses[is_tried], min_weight)
        if (batch.mode_counts[rows] == 1).all():
            limits = np.full((len(rows), modes.dimension), MAX_STRETCH)
            limits[:, modes.dimension - batch.target.is_fixed.sum() :] = 1
            heights = np.take_along_axis(log_heights, log_masses.argmax(axis=1)[:, None], axis=1)
            arguments = proposal, heights[is_tried], limits, STRETCH_ITERATIONS
            proposal = stretch_long_tails(batch.target[rows], *arguments)
        return skipped + (yield from self._sample_proposal(rows, proposal))

    def _fit_by_components(
        self,
        rows: IntArray,
        modes: StudentTMixture,
        log_heights: FloatArray,
        combinations: IntArray,
    ) -> Stage:
        step = max(MAX_CHUNK_ELEMENTS // (len(combinations) * modes.dimension**2), 1)
        unfitted: list[int] = []
        for chunk in np.split(np.arange(len(rows)), np.arange(step, len(rows), step)):
            target = self._batch.target[rows[chunk]]
            proposal, is_valid = fit_combinations(
                target, combinations, modes[chunk], log_heights[chunk]
            )
            unfitted += rows[chunk[~is_valid]].tolist()
            unfitted += yield from self._sample_proposal(rows[chunk[is_valid]], proposal[is_valid])
        return unfitted

    def _sample_proposal(self, rows: IntArray, proposal: StudentTMixture) -> Stage:
        factors, component_count = proposal.scale_factors[:, 0], proposal.weights.shape[1]
        if component_count > 1:
            # Spikes in different coordinates leave no one mode that is wide in all of them.
            covariances = proposal.scale_factors @ proposal.scale_factors.mT
            factors = compute_cholesky_factor(covariances.mean(axis=1))
        # Adaptation prunes the components of a larger mixture.
        can_adapt = proposal.dimension <= MAX_ADAPTIVE_DIMENSION and component_count <= MAX_MODES
        plan = SamplingPlan(
            rows,
            add_defensive_component(proposal, factors),
            choose_initial_size(self._batch),
            MAX_ADAPTATIONS if can_adapt else 0,
        )
        return (yield from run_importance_sampling(self._batch, plan))

    def _fit_by_nested_laplace(self, row: int, modes: Modes) -> Stage:
        if self._is_discrete or find_multiple_spikes(modes.components, modes.log_heights)[0]:
            return [row]
        return (yield from self._nested_laplace.fit_input(row, modes))

    def _fit_after_search(self, row: int) -> Iterator[PosteriorBlock]:
        """Search for the modes of one input, and try every method in turn."""
        batch, target, pilot = self._batch, self._batch.target[row], self._pilot
        if not target.supports_newton:
            yield self._fit_without_modes(row)
        elif (modes := search_modes(target, pilot.center, pilot.hints, batch.rng)) is None:
            yield batch.create_failed_block(row, NO_SUPPORT())
        elif modes.log_heights.max() > MAX_LOG_DENSITY:
            yield batch.create_failed_block(row, UNBOUNDED_DENSITY())
        elif is_improper(target, modes):
            names = batch.format_variables(target.model.graph.is_flat & ~target.masked[0])
            yield batch.create_failed_block(row, IMPROPER_POSTERIOR(names=names))
        else:
            batch.mode_counts[row] = modes.significant_count
            if modes.is_complete or self._combinations is not None:
                arguments = np.array([row]), modes.components, modes.log_heights
                if not (yield from self._fit_by_laplace(*arguments)):
                    return
            if not (yield from self._fit_by_nested_laplace(row, modes)):
                return
            yield self._fit_by_markov_chains(row, modes)

    def _fit_by_markov_chains(self, row: int, modes: Modes) -> PosteriorBlock:
        batch, dimension = self._batch, modes.components.dimension
        significant = modes.select(slice(modes.significant_count))
        modes, _ = merge_connected_modes(batch.target[row], significant)
        batch.mode_counts[row] = modes.significant_count
        is_multimodal = self._is_discrete or modes.significant_count > 1
        is_smc_first = dimension <= (
            MAX_MULTIMODAL_SMC_DIMENSION if is_multimodal else MAX_SMC_DIMENSION
        )
        if is_smc_first and (block := fit_by_smc(batch, row, modes)):
            return block
        # The step methods move between discrete values themselves.
        starts = modes.components[:, : 1 if self._is_discrete else modes.significant_count]
        scales = compute_conditional_sds(starts.scale_factors[0])
        block = fit_by_mcmc(batch, row, starts.locations[0], scales, self._settings)
        if block.failed and not is_smc_first and dimension <= MAX_MULTIMODAL_SMC_DIMENSION:
            return fit_by_smc(batch, row, modes) or block
        return block

    def _fit_without_modes(self, row: int) -> PosteriorBlock:
        batch, target, center = self._batch, self._batch.target[row], self._pilot.center
        candidates = draw_candidates(target, center, batch.rng)
        if (start := find_feasible_point(target, center, candidates, batch.rng)) is None:
            return batch.create_failed_block(row, NO_SUPPORT())
        scales = np.where(target.model.graph.is_discrete, 0.0, 1.0)
        return fit_by_mcmc(batch, row, start[None], scales[None], self._settings)
