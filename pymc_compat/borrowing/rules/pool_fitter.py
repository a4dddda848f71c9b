"""Fit the anchors of many trials in rounds, so that each round is one batch of the engine."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np

from pymc_compat._diagnostics import Diagnosis, DiagnosticCode, Severity
from pymc_compat._random import derive_child_seed
from pymc_compat._typing import FloatArray
from pymc_compat.backend.weighted_model.inputs import ModelInputs
from pymc_compat.borrowing.rules.anchor_pool import MIN_LOG_LIKELIHOOD, Anchor, AnchorPool, Weights
from pymc_compat.borrowing.rules.problem import set_weights
from pymc_compat.errors import EstimationError
from pymc_compat.inference.engine import InferenceEngine
from pymc_compat.inference.posterior import Method

# The ESS of the fits that locate the anchors. Those that matter are then refitted.
EXPLORATION_ESS = 128
# Bounds the run time of one trial.
MAX_ANCHORS = 128

TOO_MANY_ANCHORS = DiagnosticCode(
    "too_many_anchors", Severity.FAILURE, f"{MAX_ANCHORS} fits do not cover the weights"
)
NO_NORMALIZER = DiagnosticCode(
    "no_normalizer", Severity.FAILURE, "the marginal likelihoods could not be estimated"
)

# By the index of a trial.
type Pools = dict[int, AnchorPool]


@dataclass(eq=False)
class PoolFitter:
    """Fits anchors of `trials`. A pool that fails is removed, and its diagnosis is in `failures`.

    Attributes
    ----------
    engine, trials, seed
    current : float
        The power of the current data. At 0 the fits are of the power prior itself.
    failures : dict of int to Diagnosis
    """

    engine: InferenceEngine
    trials: ModelInputs
    seed: int
    current: float = 1.0
    failures: dict[int, Diagnosis] = field(default_factory=dict)
    _rounds: Any = field(default_factory=count)

    def cover_weights(
        self,
        pools: Pools,
        corners: Sequence[Weights],
        find_next_anchor: Callable[[AnchorPool], Weights | None],
    ) -> Pools:
        """Add anchors at `corners`, and then wherever `find_next_anchor` requires them."""
        jobs = [
            (index, a0)
            for index, pool in pools.items()
            for a0 in corners
            if all(a0 != anchor.a0 for anchor in pool.anchors)
        ]
        pending, covered = self._fit_anchors(pools, jobs, EXPLORATION_ESS), {}
        while pending:
            jobs = []
            for index, pool in list(pending.items()):
                try:
                    a0 = find_next_anchor(pool)
                except EstimationError:
                    self.failures[index] = NO_NORMALIZER()
                else:
                    if a0 is None:
                        covered[index] = pool
                    elif len(pool.anchors) < MAX_ANCHORS:
                        jobs.append((index, a0))
                    else:
                        self.failures[index] = TOO_MANY_ANCHORS()
            uncovered = {index: pending[index] for index, _ in jobs}
            pending = self._fit_anchors(uncovered, jobs, EXPLORATION_ESS)
        return covered

    def refit_anchors(self, pools: Pools, required_ess: Mapping[int, FloatArray]) -> Pools:
        """Refit the anchors whose ESS is below that required. MCMC runs keep their length."""
        jobs_by_ess: dict[float, list[tuple[int, Weights]]] = {}
        for index, pool in pools.items():
            for anchor, ess in zip(pool.anchors, required_ess[index], strict=True):
                if anchor.ess < ess and anchor.posterior.method is not Method.MCMC:
                    # An efficient proposal reaches this ESS with a power of 2 of draws.
                    rounded = 0.7 * 2 ** np.ceil(np.log2(ess / 0.7))
                    jobs_by_ess.setdefault(rounded, []).append((index, anchor.a0))
        for ess, jobs in sorted(jobs_by_ess.items()):
            pools = self._fit_anchors(pools, [job for job in jobs if job[0] in pools], ess)
        return pools

    def _fit_anchors(self, pools: Pools, jobs: list[tuple[int, Weights]], ess: float) -> Pools:
        if not jobs:
            return pools
        indices, a0 = map(np.array, zip(*jobs, strict=True))
        inputs = set_weights(self.trials[indices], a0, self.current)
        seed, pools = derive_child_seed(self.seed, next(self._rounds)), dict(pools)
        for block in self.engine.iterate_blocks(inputs, seed, min_ess=ess):
            by_study = block.log_likelihoods[..., :-1]
            by_axis = to_axis_log_likelihoods(by_study, a0.shape[1])
            for row, position in enumerate(block.indices):
                index, weights = jobs[position]
                anchor = Anchor(weights, block[row], by_axis[row], block.ess[row])
                pools[index] = pools[index].add_anchors([anchor])
        for index in set(indices.tolist()):
            if pools[index].failed:
                self.failures[index] = pools.pop(index).diagnosis
            elif a0.shape[1] > 1 and pools[index].lacks_normalizers:
                self.failures[index] = NO_NORMALIZER()
                del pools[index]
        return pools


def to_axis_log_likelihoods(by_study: FloatArray, axis_count: int) -> FloatArray:
    """Return finite log likelihoods by axis, summed over the studies if they share one weight."""
    by_axis = by_study.sum(axis=-1, keepdims=True) if axis_count == 1 else by_study
    return np.maximum(by_axis, MIN_LOG_LIKELIHOOD)
