"""Apply a normalized power prior to many trials. Each posterior is a mixture over the weights."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import batched
from typing import Any

import numpy as np

from pymc_compat._diagnostics import (
    NO_DIAGNOSIS,
    Diagnosis,
    DiagnosticCode,
    Severity,
    combine_diagnoses,
)
from pymc_compat._random import derive_child_seed
from pymc_compat._typing import FloatArray
from pymc_compat.backend.weighted_model.inputs import ModelInputs
from pymc_compat.borrowing.rules.anchor_pool import AnchorPool
from pymc_compat.borrowing.rules.block import RuleBlock
from pymc_compat.borrowing.rules.normalized_prior import (
    MixturePosterior,
    NormalizedPrior,
    fit_power_prior_pool,
)
from pymc_compat.borrowing.rules.pool_fitter import EXPLORATION_ESS, PoolFitter, Pools
from pymc_compat.borrowing.rules.problem import BorrowingProblem
from pymc_compat.borrowing.rules.weight_support import WeightSupport
from pymc_compat.errors import EstimationError, ModelError
from pymc_compat.inference.batch import Precision
from pymc_compat.inference.posterior import Method
from pymc_compat.inference.verified_sampling import REFINEMENT_FACTOR

# Bounds the product of the trials in one chunk, the ESS of each and the values of each draw.
MAX_CHUNK_ELEMENTS = 2**19
# The values that each draw has besides its coordinates: weights, log likelihoods and errors.
VALUES_PER_DRAW = 16

UNRESOLVED_WEIGHT = DiagnosticCode(
    "unresolved_weight", Severity.WARNING, "a0 is too near 0 to resolve"
)
FAILED_NORMALIZER = DiagnosticCode("failed_normalizer", Severity.FAILURE, "{message}")

# By the index of a trial.
type Fits = dict[int, tuple[AnchorPool, MixturePosterior]]

_NORMALIZER_LOCK = threading.Lock()


class PreparedMixtureRule:
    """Fits trials under a prior of the weights.

    Parameters
    ----------
    problem : BorrowingProblem
    create_supports : sequence of callables
        They return successively finer supports of that prior. A trial uses the first that resolves
        its posterior. The normalizer of each is computed when first needed, from its own seed.
    adaptation : str
        As for `RuleBlock`.
    """

    def __init__(
        self,
        problem: BorrowingProblem,
        create_supports: Sequence[Callable[[], WeightSupport]],
        adaptation: str = "",
    ) -> None:
        self._problem, self._create_supports = problem, create_supports
        self._adaptation = adaptation
        self._priors: list[NormalizedPrior] = []
        self._prior_pool = AnchorPool()
        self._get_prior(0)

    def iterate_blocks(
        self, trials: ModelInputs, seed: int, precision: Precision
    ) -> Iterator[RuleBlock]:
        """Yield the posterior of each trial."""
        engine = self._problem.engine
        fitter = PoolFitter(engine, trials, seed)
        for indices in batched(range(len(trials)), self._get_chunk_size(0), strict=False):
            yield from self._fit_chunk(fitter, dict.fromkeys(indices, AnchorPool()), precision)
        for index, diagnosis in fitter.failures.items():
            yield RuleBlock.from_failure(engine.model, trials, index, diagnosis)

    def _get_chunk_size(self, ess: float) -> int:
        size = max(ess, EXPLORATION_ESS) * (self._problem.model.dimension + VALUES_PER_DRAW)
        return max(int(MAX_CHUNK_ELEMENTS / size), 1)

    def _get_prior(self, level: int) -> NormalizedPrior:
        with _NORMALIZER_LOCK:
            if level == len(self._priors):
                support = self._create_supports[level]()
                seed = derive_child_seed(self._problem.seed, 1, level)
                pool = fit_power_prior_pool(self._problem, support, self._prior_pool, seed)
                self._priors.append(NormalizedPrior.from_pool(support, pool))
                self._prior_pool = AnchorPool(pool.anchors)
        return self._priors[level]

    def _fit_chunk(
        self, fitter: PoolFitter, pools: Pools, precision: Precision
    ) -> Iterator[RuleBlock]:
        for level in range(len(self._create_supports)):
            if not pools:
                return
            try:
                prior = self._get_prior(level)
            except (EstimationError, ModelError) as error:
                diagnosis = FAILED_NORMALIZER(message=str(error).removesuffix("."))
                fitter.failures |= dict.fromkeys(pools, diagnosis)
                return
            pools = fitter.cover_weights(pools, prior.support.corners, prior.find_next_anchor)
            posteriors = {index: prior.compute_posterior(pool) for index, pool in pools.items()}
            is_last = level == len(self._create_supports) - 1
            finished = {
                index: (pools.pop(index), posterior)
                for index, posterior in posteriors.items()
                if is_last or prior.is_resolved(pools[index], posterior)
            }
            yield from self._refine(fitter, prior, finished, precision, precision.min_ess)

    def _refine(
        self,
        fitter: PoolFitter,
        prior: NormalizedPrior,
        fits: Fits,
        precision: Precision,
        ess: float,
    ) -> Iterator[RuleBlock]:
        """Bring each trial to about `ess`, and repeat with more for those that are not precise."""
        for indices in batched(fits, self._get_chunk_size(ess), strict=False):
            required = {index: _allocate_ess(*fits[index], ess) for index in indices}
            pools = fitter.refit_anchors({index: fits[index][0] for index in indices}, required)
            refitted = {
                index: fits[index]
                if pool is fits[index][0]
                else (pool, prior.compute_posterior(pool))
                for index, pool in pools.items()
            }
            indices_by_size: dict[int, list[int]] = {}
            for index, pool in pools.items():
                indices_by_size.setdefault(len(pool.anchor_indices), []).append(index)
            small: Fits = {}
            imprecise: Fits = {}
            for group in indices_by_size.values():
                block = _create_block(fitter.trials, prior, {i: refitted[i] for i in group})
                is_small = (block.ess < precision.min_ess) & (ess < 8 * precision.min_ess)
                is_imprecise = np.zeros(len(block), bool)
                if (
                    REFINEMENT_FACTOR * ess <= precision.max_draws
                    and block.method is not Method.MCMC
                ):
                    reducible = replace(block, shared_log_weight_errors=None)
                    is_imprecise = precision.find_imprecise(reducible)
                small |= {i: refitted[i] for i in block.indices[is_small & ~is_imprecise].tolist()}
                imprecise |= {i: refitted[i] for i in block.indices[is_imprecise].tolist()}
                if not (is_unfinished := is_small | is_imprecise).all():
                    yield replace(block.select_inputs(~is_unfinished), adaptation=self._adaptation)
            yield from self._refine(fitter, prior, small, precision, 2 * ess)
            yield from self._refine(fitter, prior, imprecise, precision, REFINEMENT_FACTOR * ess)


def _allocate_ess(pool: AnchorPool, posterior: MixturePosterior, ess: float) -> FloatArray:
    """Return the ESS of each anchor. The square root favors small shares, which hold the tails."""
    return np.asarray(ess * np.sqrt(np.bincount(pool.anchor_indices, posterior.weights)))


def _create_block(
    trials: ModelInputs,
    prior: NormalizedPrior,
    fits: Fits,
) -> RuleBlock:
    """Stack trials with equal draw counts, with a slice of every anchor in each batch of draws."""
    pools, posteriors = zip(*fits.values(), strict=True)
    orders = [np.argsort(pool.batch_indices, kind="stable") for pool in pools]
    by_trial = [[anchor.posterior for anchor in pool.anchors] for pool in pools]

    def stack_draws(arrays: Any) -> Any:
        return np.stack([array[order] for array, order in zip(arrays, orders, strict=True)])

    source_count = max(pool.log_weight_errors.shape[1] for pool in pools)
    errors = None
    if source_count:
        arrays = (pool.log_weight_errors for pool in pools)
        errors = stack_draws(np.pad(x, ((0, 0), (0, source_count - x.shape[1]))) for x in arrays)
    methods = {fit.method for anchor_fits in by_trial for fit in anchor_fits}
    indices, missing = np.array(list(fits)), np.full(len(fits), np.nan)
    block = RuleBlock(
        by_trial[0][0].model,
        indices,
        trials[indices],
        stack_draws(np.concatenate([fit.points for fit in x]) for x in by_trial),
        stack_draws(posterior.weights for posterior in posteriors),
        missing,
        missing,
        np.array([max(fit.mode_count for fit in x) for x in by_trial]),
        tuple(_diagnose_trial(prior, *fit) for fit in fits.values()),
        Method.MCMC if methods == {Method.MCMC} else Method.REWEIGHTING,
        stack_draws(np.concatenate([fit.diverging for fit in x]) for x in by_trial),
        study_weights=missing,
        mcse_study_weights=missing,
        log_weight_errors=errors,
    )
    reported = stack_draws(posterior.reported for posterior in posteriors)
    means, mcse = np.transpose([*map(block.estimate_means, reported.transpose(2, 0, 1))], (1, 2, 0))
    return replace(
        block,
        study_weights=means,
        mcse_study_weights=np.hypot(mcse, [posterior.shared_mcse for posterior in posteriors]),
        shared_log_weight_errors=stack_draws(posterior.shared_errors for posterior in posteriors),
        draw_weights=prior.draw_weights,
    )


def _diagnose_trial(
    prior: NormalizedPrior, pool: AnchorPool, posterior: MixturePosterior
) -> Diagnosis:
    resolution = NO_DIAGNOSIS if prior.is_resolved(pool, posterior) else UNRESOLVED_WEIGHT()
    return combine_diagnoses([resolution, pool.diagnosis, prior.diagnosis])
