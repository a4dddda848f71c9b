"""Decide the probable outcomes of an enumeration whose probability is within error of the level.

One fit is limited by memory, and by the error of the work that a rule shares among trials. Such an
outcome is therefore fitted again, with the rule prepared anew, until the mean of the independent
estimates differs from the level. Their spread is also a sharper error than that of batch means.
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, stdtr

from pymc_compat._parallel import run_jobs
from pymc_compat._random import derive_child_seed
from pymc_compat._typing import BoolArray, FloatArray, IntArray
from pymc_compat.borrowing.decisions import Statement
from pymc_compat.borrowing.rules.greatest_gain import GreatestGainRule
from pymc_compat.borrowing.rules.problem import BorrowingProblem
from pymc_compat.borrowing.rules.protocol import BorrowingRule
from pymc_compat.operating.analysis import Analysis, Batch, BlockEvaluator
from pymc_compat.operating.draw_allocation import compute_z_scores
from pymc_compat.operating.outcomes import Outcomes

# An outcome is a near tie while the error that it adds to a rate exceeds this.
RATE_ACCURACY = 1e-3
# With a few counts, the batch-means error of quasi-random draws is at least this times too great.
MCSE_OVERSTATEMENT = 2
# The range of the fits of one outcome, and the most for all those of a batch and rule.
MIN_REPEATS, MAX_REPEATS, MAX_TOTAL_REPEATS = 4, 24, 48
# Symmetry makes a probability exactly 1/2, as for equal counts in equal arms. An estimate within
# this many MCSE is taken as that, if the outcome is probable enough to have had many draws.
SYMMETRY_Z_SCORE, MIN_SYMMETRY_WEIGHT = 2, 1e-4


class _Job(NamedTuple):
    """The near ties of one batch under one rule."""

    rule: BorrowingRule
    problem: BorrowingProblem
    batch: Batch
    outcomes: Outcomes


def resolve_near_ties(
    analysis: Analysis,
    rules: Mapping[str, BorrowingRule],
    problems: Sequence[BorrowingProblem],
    batches: Sequence[Batch],
    outcomes: Sequence[Outcomes],
    executor: Executor | None,
) -> None:
    """Update the `outcomes` (trial, rule) of each batch in place."""
    if not isinstance(analysis.decision, Statement):
        return
    jobs, destinations = [], []
    for batch, table in zip(batches, outcomes, strict=True):
        weights = batch.weights.max(axis=1)
        for rule, column in zip(rules.values(), table.T, strict=True):
            _apply_symmetry(analysis.decision, column, weights)
            reversals = ndtr(MCSE_OVERSTATEMENT * ndtri(column["reversal_rate"]))
            is_tied = _is_near_tie(weights, reversals)
            # The selected weight is random, so such an outcome has no one decision.
            is_tied &= (column["mcse_a0"] == 0) | (not isinstance(rule, GreatestGainRule))
            if is_tied.any():
                tied = replace(batch, trials=batch.trials[is_tied], weights=batch.weights[is_tied])
                jobs.append(_Job(rule, problems[batch.design], tied, column[is_tied]))
                destinations.append((column, is_tied))
    results = run_jobs(partial(_repeat_fits, analysis), jobs, executor)
    for (column, is_tied), result in zip(destinations, results, strict=True):
        column[is_tied] = result


def _is_near_tie(weights: FloatArray, reversals: FloatArray) -> BoolArray:
    return np.asarray(weights * np.sqrt(reversals * (1 - reversals)) > RATE_ACCURACY)


def _apply_symmetry(statement: Statement, outcomes: Outcomes, weights: FloatArray) -> None:
    if statement.level != 1 / 2:
        return
    is_half = abs(outcomes["probability"] - 1 / 2) < SYMMETRY_Z_SCORE * outcomes["mcse_probability"]
    is_half &= (weights > MIN_SYMMETRY_WEIGHT) & (outcomes["mcse_a0"] == 0)
    rejected = statement.criteria[0].is_inclusive & outcomes["other_criteria_met"][is_half]
    for name, value in {"probability": 1 / 2, "reversal_rate": 0, "rejected": rejected}.items():
        outcomes[name][is_half] = value


def _repeat_fits(analysis: Analysis, job: _Job) -> Outcomes:
    """Return the job's outcomes, with the decisions that the means of repeated fits give."""
    statement, outcomes = analysis.decision, job.outcomes.copy()
    assert isinstance(statement, Statement)
    levels = np.array([[criterion.level] for criterion in statement.criteria])
    estimates = np.empty((MAX_REPEATS, len(levels), len(outcomes)))
    pending, total = np.arange(len(outcomes)), 0
    for count in range(1, MAX_REPEATS + 1):
        estimates[count - 1][:, pending] = _estimate_probabilities(analysis, job, pending, count)
        pending = pending[~np.isnan(estimates[count - 1, 0, pending])]
        total += len(pending)
        if count >= MIN_REPEATS:
            repeats = estimates[:count, :, pending]
            means, mcse = repeats.mean(axis=0), repeats.std(axis=0, ddof=1) / np.sqrt(count)
            reversals = stdtr(
                count - 1, -np.abs(compute_z_scores(means - levels, mcse)).min(axis=0)
            )
            is_met = [x.is_met(p) for x, p in zip(statement.criteria, means, strict=True)]
            columns = {
                "rejected": np.all(is_met, axis=0),
                "other_criteria_met": np.all(is_met[1:], axis=0),
                "probability": means[0],
                "mcse_probability": mcse[0],
                "shared_mcse_probability": 0,
                "reversal_rate": reversals,
            }
            for name, values in columns.items():
                outcomes[name][pending] = values
            pending = pending[_is_near_tie(job.batch.weights[pending].max(axis=1), reversals)]
        if not len(pending) or (count >= MIN_REPEATS and total >= MAX_TOTAL_REPEATS):
            break
    return outcomes


def _estimate_probabilities(
    analysis: Analysis, job: _Job, rows: IntArray, repeat: int
) -> FloatArray:
    """Return estimates (criterion, row) from the most draws of one fit; NaN if it fails."""
    seed = derive_child_seed(job.batch.seed, 4, repeat)
    batch = replace(job.batch, trials=job.batch.trials[rows], weights=job.batch.weights[rows])
    evaluator = BlockEvaluator(analysis, batch)
    precision = evaluator.precision._replace(needs_more_draws=lambda x: np.ones(len(x), bool))
    assert isinstance(analysis.decision, Statement)
    estimates = np.full((len(analysis.decision.criteria), len(rows)), np.nan)
    prepared = job.rule.prepare(job.problem.replace_seed(seed))
    for block in prepared.iterate_blocks(batch.trials, seed, precision):
        if not block.failed:
            estimates[:, block.indices] = evaluator.estimate_claims(block)[0]
    return estimates
