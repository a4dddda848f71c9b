"""The weights a0 at which a decision changes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from pymc_compat._formatting import render_html, render_text
from pymc_compat._typing import BoolArray, FloatArray
from pymc_compat.borrowing.decisions import Criterion, Statement
from pymc_compat.borrowing.sweep.pooled_draws import PooledDraws
from pymc_compat.borrowing.sweep.reweighted_estimates import DEFAULT_WEIGHTS
from pymc_compat.borrowing.sweep.table import tabulate_quantity
from pymc_compat.numerics.batch_means import compute_standard_error

# A decision is certain if moving its probabilities by this many MCSEs does not change it.
DECISION_Z = 3.0
# Each round divides an interval in which the decision or its certainty changes into equal parts.
# Three rounds locate a change to 2.5e-6 from an interval of 0.01.
REFINEMENT_ROUNDS, PARTS_PER_ROUND = 3, 16
# A weight outside the sweep's grid is searched if its ESS exceeds this fraction of one fit's draws.
MIN_SEARCH_ESS = 0.5


class ClaimProbabilities(NamedTuple):
    """The posterior probability of each claim, of shape (criterion, a0); NaN if not estimable."""

    value: FloatArray
    mcse: FloatArray

    def decide(self, statement: Statement) -> BoolArray:
        """Return the decision at the lower bound, the estimate and the upper bound, as 3 rows."""
        return np.array(
            [statement.is_met(self.value + z * self.mcse) for z in (-DECISION_Z, 0, DECISION_Z)]
        )


class DecisionChange(NamedTuple):
    """A weight at which the decision changes, and the range that Monte Carlo error allows."""

    a0: float
    a0_range: tuple[float, float]
    is_met: bool


@dataclass(frozen=True, eq=False, repr=False)
class TippingPoint:
    """The weights at which a decision changes; see `PowerSweep.find_tipping_point`.

    Attributes
    ----------
    decision : str
    estimand : str
        The quantity in the decision's first comparison.
    criteria : dict
        The decision's criteria, each with a ``claim`` and a ``level``, by their column in `table`.
    a0 : float
        The smallest weight at which the decision changes, or NaN if it never does.
        ``float(result)`` returns it.
    a0_range : (float, float)
        The weights around `a0` at which an error of three MCSEs would reverse the decision. If
        `a0` is NaN, it spans all such weights, and is NaN if there are none.
    changes : tuple
        Every change, as a named tuple ``(a0, a0_range, is_met)``. ``is_met`` is the decision from
        that weight on.
    table : DataFrame
        By weight: the claim's ``probability`` and ``mcse_probability``, the ``decision``, whether
        it ``is_certain`` under Monte Carlo error, the estimand's mean, SD and interval, and
        ``diagnosis``. Further criteria add ``probability_2``, ``mcse_probability_2`` and so on.
    """

    decision: str
    estimand: str
    criteria: dict[str, Criterion]
    a0: float
    a0_range: tuple[float, float]
    changes: tuple[DecisionChange, ...]
    table: pd.DataFrame

    def __float__(self) -> float:
        return self.a0

    def __repr__(self) -> str:
        return render_text(self.describe())

    def _repr_html_(self) -> str:
        return render_html(self.describe())

    def describe(self) -> list[str]:
        """Return the result as sentences."""
        decisions = self.table["decision"].dropna()
        if decisions.empty:
            return [f"{self.decision} cannot be judged: {self.table['diagnosis'].iloc[0]}."]
        first, last = decisions.index[[0, -1]]
        is_constant = not self.changes and first < last
        quantifier = "every" if decisions.iloc[0] else "any"
        scope = (
            f"{quantifier} weight from {first:g} to {last:g}" if is_constant else f"a0 = {first:g}"
        )
        state = _format_decision(decisions.iloc[0])
        sentences = [f"The criterion {self.decision} is {state} at {scope}."]
        sentences += [
            f"{'It changes again at' if index else 'The tipping point is'} a0 = {change.a0:.3g} "
            f"(Monte Carlo range {_format_range(change.a0_range)}), above which it is "
            f"{_format_decision(change.is_met)}."
            for index, change in enumerate(self.changes)
        ]
        if not self.changes:
            sentences.append(
                "There is no tipping point."
                if np.isnan(self.a0_range[0])
                else "No tipping point was found, but Monte Carlo error allows one from "
                f"{_format_range(self.a0_range)}."
            )
        if missing_count := len(self.table) - len(decisions):
            sentences.append(
                f"It cannot be judged at {missing_count} of the weights, where a fit failed."
            )
        return sentences


def _format_decision(is_met: bool) -> str:
    return "met" if is_met else "not met"


def _format_range(a0_range: tuple[float, float]) -> str:
    return "{:.3g} to {:.3g}".format(*a0_range)


def locate_tipping_point(statement: Statement, pooled: PooledDraws, ci_prob: float) -> TippingPoint:
    """Search the range of a sweep's weights for changes of a decision."""
    sweep_a0, parameters = pooled.record.a0, pooled.record.parameters
    values = {label: pooled.draws[parameters.index(label)] for label in statement.labels}
    claims = statement.evaluate_claims(values)
    is_in_range = (sweep_a0[0] < DEFAULT_WEIGHTS) & (sweep_a0[-1] > DEFAULT_WEIGHTS)
    a0, decisions = _trace_decisions(
        statement, claims, pooled, np.union1d(sweep_a0, DEFAULT_WEIGHTS[is_in_range])
    )
    is_met, is_certain = decisions[1], decisions[0] == decisions[2]
    changes = []
    for index in np.flatnonzero(np.diff(is_met)) + 1:
        # The range extends to the nearest weight on each side at which the decision is certain.
        lower = a0[:index][is_certain[:index]].max(initial=a0[0])
        upper = a0[index:][is_certain[index:]].min(initial=a0[-1])
        a0_range = float(lower), float(upper)
        changes.append(DecisionChange(float(a0[index]), a0_range, bool(is_met[index])))
    uncertain_a0 = a0[~is_certain].tolist() or [np.nan]
    first = (
        changes[0]
        if changes
        else DecisionChange(np.nan, (uncertain_a0[0], uncertain_a0[-1]), False)
    )
    estimates = tabulate_quantity(pooled, statement.quantity.evaluate(values), ci_prob)
    table = _tabulate_decisions(statement, _estimate_claims(claims, pooled, sweep_a0), estimates)
    return TippingPoint(
        statement.text,
        statement.quantity.label,
        _name_criteria(statement),
        first.a0,
        first.a0_range,
        tuple(changes),
        table,
    )


def _estimate_claims(claims: BoolArray, pooled: PooledDraws, a0: FloatArray) -> ClaimProbabilities:
    """Average `claims`, of shape (criterion, n_pooled), at each weight."""
    blocks = []
    for estimator in pooled.iterate_estimators(a0):
        value, influences = pooled.mbar.estimate_means(
            claims.astype(float), estimator.importance_weights
        )
        # The error is not 0 when all the draws fall on one side of a claim.
        mcse = np.maximum(compute_standard_error(influences), 0.5 / estimator.ess.clip(1))
        is_estimable = estimator.ess > MIN_SEARCH_ESS * pooled.mbar.n_draws
        is_estimable &= ~pooled.has_failed_neighbor(estimator.a0)
        blocks.append(np.where(is_estimable, [value.clip(0, 1), mcse], np.nan))
    return ClaimProbabilities(*np.concatenate(blocks, axis=-1))


def _trace_decisions(
    statement: Statement, claims: BoolArray, pooled: PooledDraws, new_a0: FloatArray
) -> tuple[FloatArray, BoolArray]:
    """Return estimable weights, dense near each change, and `ClaimProbabilities.decide` there."""
    a0, decisions = np.empty(0), np.empty((3, 0), bool)
    for _ in range(1 + REFINEMENT_ROUNDS):
        probabilities = _estimate_claims(claims, pooled, new_a0)
        is_estimable = ~np.isnan(probabilities.value).any(axis=0)
        a0, order = np.unique(np.append(a0, new_a0[is_estimable]), return_index=True)
        decisions = np.hstack([decisions, probabilities.decide(statement)[:, is_estimable]])
        decisions = decisions[:, order]
        starts = np.flatnonzero(np.diff(decisions).any(axis=0))
        if not starts.size:
            break
        new_a0 = np.linspace(a0[starts], a0[starts + 1], PARTS_PER_ROUND + 1)[1:-1].ravel()
    return a0, decisions


def _name_criteria(statement: Statement) -> dict[str, Criterion]:
    return {
        f"probability_{index + 1}" if index else "probability": criterion
        for index, criterion in enumerate(statement.criteria)
    }


def _tabulate_decisions(
    statement: Statement, probabilities: ClaimProbabilities, estimates: pd.DataFrame
) -> pd.DataFrame:
    table = pd.DataFrame(index=estimates.index)
    for name, value, mcse in zip(_name_criteria(statement), *probabilities, strict=True):
        table[name], table[f"mcse_{name}"] = value, mcse
    lower, decision, upper = probabilities.decide(statement)
    is_missing = np.isnan(probabilities.value).any(axis=0)
    table["decision"] = pd.arrays.BooleanArray(decision, is_missing)
    table["is_certain"] = (lower == upper) & ~is_missing
    return table.join(estimates)
