"""Run the batches of a schedule, resuming from a checkpoint only after replaying stored trials.

A function's result can depend on any state of the process, so no hash identifies it. The first
batch of each scenario is therefore analysed again, and every stored trial is passed again through
the user's own code.
"""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pymc_compat._parallel import iterate_completed_jobs, run_jobs
from pymc_compat._progress import Progress
from pymc_compat._typing import BoolArray, FloatArray
from pymc_compat.borrowing.decisions import Statement
from pymc_compat.borrowing.rules.function import FunctionRule
from pymc_compat.borrowing.rules.protocol import BorrowingRule, PreparedRule
from pymc_compat.operating.analysis import Analysis, Batch, BlockEvaluator
from pymc_compat.operating.batches import Schedule
from pymc_compat.operating.checkpoint import Checkpoint
from pymc_compat.operating.designs import PreparedDesign
from pymc_compat.operating.outcomes import Outcomes

# A replay with the same seed differs by rounding error at most.
REPLAY_TOLERANCE = 1e-6
# Other versions of the packages give other draws. Their batch is accepted unless this share of the
# estimates differs from the replay by this many standard errors.
MAX_DEVIATING_SHARE, MAX_Z_SCORE = 0.1, 6

type _Job = tuple[Batch, Mapping[str, PreparedRule]]


@dataclass(frozen=True, eq=False)
class BatchRunner:
    """Analyses the batches of `schedule` on `executor`."""

    analysis: Analysis
    schedule: Schedule
    rules: Mapping[str, BorrowingRule]
    designs: Sequence[PreparedDesign]
    executor: Executor | None
    progress: Progress

    def run(self, checkpoint: Checkpoint | None) -> list[Outcomes]:
        """Return the outcomes of each batch."""
        batches = self.schedule.batches
        self.progress.add_to_total(sum(len(batch.trials) for batch in batches))
        outcomes = self._resume(checkpoint) if checkpoint else {}
        remaining = [index for index in range(len(batches)) if index not in outcomes]
        for index, outcomes[index] in self._iterate_outcomes(remaining):
            if checkpoint:
                checkpoint.save(index, outcomes[index])
        return [outcomes[index] for index in range(len(batches))]

    def _create_job(self, index: int) -> _Job:
        batch = self.schedule.batches[index]
        return batch, self.designs[batch.design].rules

    def _iterate_outcomes(self, indices: Sequence[int]) -> Iterator[tuple[int, Outcomes]]:
        function, jobs = partial(_analyze_job, self.analysis), list(map(self._create_job, indices))
        for position, outcomes in iterate_completed_jobs(function, jobs, self.executor):
            self.progress.advance(len(outcomes))
            yield indices[position], outcomes

    def _resume(self, checkpoint: Checkpoint) -> dict[int, Outcomes]:
        """Return the stored outcomes that are still valid, or refuse the checkpoint."""
        stored = {
            index: outcomes
            for index, batch in enumerate(self.schedule.batches)
            if (outcomes := checkpoint.load(index, (len(batch.trials), len(self.rules))))
            is not None
        }
        function_names = [k for k, rule in self.rules.items() if isinstance(rule, FunctionRule)]
        # Code that always reads posterior draws cannot be replayed without the fits.
        needs_all_fits = (
            not isinstance(self.analysis.decision, Statement)
            or not all(map(_is_built_in, self.rules.values()))
            or (not checkpoint.is_reproducible and bool(function_names))
        )
        first = {*self.schedule.first_batches, *list(stored)[:1]}
        replayed = [index for index in stored if needs_all_fits or index in first]
        skipped = sorted(stored.keys() - replayed)
        for index, outcomes in self._iterate_outcomes(replayed):
            if checkpoint.is_reproducible:
                _require_equal_outcomes(checkpoint, stored[index], outcomes)
            elif needs_all_fits and not _has_same_choices(stored[index], outcomes, self.rules):
                # With other draws, a changed function cannot be told from Monte Carlo error.
                stored[index] = outcomes
            elif _find_deviations(stored[index], outcomes).mean(axis=0).max() > MAX_DEVIATING_SHARE:
                checkpoint.raise_mismatch("the posteriors of replayed trials")
        if function_names:
            function = partial(_select_weights, self.analysis, function_names)
            weights = run_jobs(function, list(map(self._create_job, skipped)), self.executor)
            columns = [list(self.rules).index(name) for name in function_names]
            for index, actual in zip(skipped, weights, strict=True):
                expected = stored[index][:, columns]
                # A failed trial has no stored weight, so its batch is analysed again.
                if (expected["failed"] & ~np.isnan(actual)).any():
                    del stored[index]
                elif not _is_close(actual, expected["a0"]).all():
                    checkpoint.raise_mismatch("rules")
        self.progress.advance(sum(len(stored[index]) for index in skipped if index in stored))
        return stored


def _analyze_job(analysis: Analysis, job: _Job) -> Outcomes:
    return analysis.analyze_batch(*job)


def _select_weights(analysis: Analysis, names: Sequence[str], job: _Job) -> FloatArray:
    """Return the weights (trial, rule) that the function rules `names` choose."""
    batch, rules = job
    precision = BlockEvaluator(analysis, batch).precision
    functions: list[Any] = [rules[name] for name in names]
    return np.transpose([x.select_weights(batch.trials, batch.seed, precision) for x in functions])


def _is_built_in(rule: BorrowingRule) -> bool:
    return type(rule).__module__.startswith("pymc_compat.")


def _is_close(first: FloatArray, second: FloatArray) -> BoolArray:
    return np.isclose(first, second, rtol=REPLAY_TOLERANCE, atol=1e-12, equal_nan=True)


def _require_equal_outcomes(checkpoint: Checkpoint, stored: Outcomes, replayed: Outcomes) -> None:
    if not _is_close(stored["a0"], replayed["a0"]).all():
        checkpoint.raise_mismatch("rules")
    if (stored["rejected"] != replayed["rejected"]).any():
        checkpoint.raise_mismatch("decision")
    if not all(_is_close(stored[x], replayed[x]).all() for x in ("probability", "estimate")):
        checkpoint.raise_mismatch("the posteriors of replayed trials, so in the model or a rule")


def _has_same_choices(
    stored: Outcomes, replayed: Outcomes, rules: Mapping[str, BorrowingRule]
) -> bool:
    """Return whether the user's functions chose the stored weights and decisions again."""
    is_function = [isinstance(rule, FunctionRule) for rule in rules.values()]
    is_same_weight = _is_close(stored["a0"], replayed["a0"])[:, is_function]
    # A decision function gives no probability.
    is_same_decision = (stored["rejected"] == replayed["rejected"]) | (stored["probability"] >= 0)
    return bool(is_same_weight.all() and is_same_decision.all())


def _find_deviations(stored: Outcomes, replayed: Outcomes) -> BoolArray:
    """Mark the estimates that differ by more than Monte Carlo error."""
    mcse = np.hypot(stored["mcse_estimate"], replayed["mcse_estimate"])
    return np.asarray(np.abs(stored["estimate"] - replayed["estimate"]) > MAX_Z_SCORE * mcse)
