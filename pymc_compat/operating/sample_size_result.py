"""The result of `find_sample_size`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from pymc_compat._diagnostics import combine_diagnoses
from pymc_compat._formatting import format_estimate, format_names
from pymc_compat.operating.result import OperatingCharacteristics

# A requirement is met, or missed, only if the rate is this many standard errors from it.
REQUIRED_Z_SCORE = 2


@dataclass(frozen=True, eq=False, repr=False)
class SampleSizeSearch:
    """The error rates of every sample size and rule, and the least size that qualifies.

    Attributes
    ----------
    results : dict of OperatingCharacteristics
        By sample size, in increasing order. The scenarios are named ``"null <label>"`` and
        ``"alternative <label>"``.
    settings : dict
    """

    results: Mapping[int, OperatingCharacteristics]
    settings: Mapping[str, Any]

    def summary(self) -> pd.DataFrame:
        """Return a row for each sample size and rule.

        The columns are the least ``power`` over the alternatives and the greatest ``type1_error``
        over the nulls, each with its ``mcse_``; whether the row ``qualifies``, with both rates at
        least 2 standard errors inside their limits; whether it is ``undecided``, with neither that
        far outside; the number of trials that ``failed``; and ``diagnosis``.
        """
        return self._table.copy()

    @property
    def sample_size(self) -> int | None:
        """The least size at which some rule qualifies; None if there is none."""
        return min(self._list_sizes("qualifies"), default=None)

    @property
    def rule(self) -> str | None:
        """The name of the most powerful rule that qualifies at `sample_size`."""
        if self.sample_size is None:
            return None
        rows = self._table.loc[self.sample_size]
        return str(rows["power"][rows["qualifies"]].idxmax())

    @property
    def stable_sample_size(self) -> int | None:
        """The least size from which `rule` qualifies at every greater size that was tried.

        With discrete data the error rates are a sawtooth, so it can exceed `sample_size`.
        """
        if self.rule is None:
            return None
        qualifies = self._table["qualifies"].xs(self.rule, level="rule")
        return min(map(int, qualifies.index[qualifies[::-1].cummin()[::-1]]), default=None)

    def describe_findings(self) -> list[str]:
        """Return the conclusion and its reservations, as sentences."""
        size, rule, settings = self.sample_size, self.rule, self.settings
        requirement = (
            f"a power of {100 * settings['power']:.3g}% in every alternative scenario and a type I "
            f"error of at most {100 * settings['max_type1_error']:.3g}% in every null one"
        )
        if size is None:
            sentences = [f"None of the sample sizes tried is shown to give {requirement}."]
        else:
            row = self._table.loc[size, rule]
            sentences = [
                f"The least sample size tried that gives {requirement} is {size}, with the rule "
                f"“{rule}”: the power is at least {row['power']:.1%}, and the type I error at most "
                f"{row['type1_error']:.1%}."
            ]
            qualifies = self._table["qualifies"].xs(rule, level="rule")
            if larger := [x for x in qualifies.index[~qualifies] if x > size]:
                sentences.append(f"That rule does not qualify at {format_names(larger)}.")
        if undecided := [x for x in self._list_sizes("undecided") if size is None or x < size]:
            sentences.append(
                f"At {format_names(undecided)}, a rate is within Monte Carlo error of its limit. "
                "Raise n_trials; or, if the type I error equals the cap by design, raise the "
                "decision's level."
            )
        return sentences

    @cached_property
    def _table(self) -> pd.DataFrame:
        rows = {
            (size, rule): row
            for size, result in self.results.items()
            for rule, row in assess_rules(result, self.settings).items()
        }
        index = pd.MultiIndex.from_tuples(rows, names=["sample_size", "rule"])
        diagnoses = pd.Series([row["diagnosis"] for row in rows.values()], index, dtype=object)
        return pd.DataFrame(rows.values(), index).assign(diagnosis=diagnoses)

    def _list_sizes(self, column: str) -> list[int]:
        return list(map(int, self._table.index[self._table[column]].unique("sample_size")))

    def __repr__(self) -> str:
        table = self._table
        cells = {
            name: list(map(format_estimate, table[name], table[f"mcse_{name}"], strict=True))
            for name in ("power", "type1_error")
        }
        formatted = pd.DataFrame(cells, table.index).join(table["qualifies"])
        return "\n".join([*self.describe_findings(), "", formatted.to_string(max_rows=40)])


def assess_rules(
    result: OperatingCharacteristics, settings: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """Return, by rule, the row of `SampleSizeSearch.summary` for one sample size."""
    rows = {}
    for rule, table in result.summary().groupby("rule", sort=False):
        rates, mcse = table["rejection_rate"].to_numpy(), table["mcse_rejection_rate"].to_numpy()
        is_null = table.index.get_level_values("scenario").isin(settings["null"])
        margins = rates - settings["power"]
        margins[is_null] = settings["max_type1_error"] - rates[is_null]
        row: dict[str, Any] = {}
        for name, is_selected in (("power", ~is_null), ("type1_error", is_null)):
            # A NaN rate is the minimum.
            worst = margins[is_selected].argmin()
            row |= {name: rates[is_selected][worst], f"mcse_{name}": mcse[is_selected][worst]}
        qualifies = bool((margins >= REQUIRED_Z_SCORE * mcse).all())
        rows[str(rule)] = row | {
            "qualifies": qualifies,
            "undecided": not qualifies and bool((margins > -REQUIRED_Z_SCORE * mcse).all()),
            "failed": table["failed"].sum(),
            "diagnosis": combine_diagnoses(table["diagnosis"]),
        }
    return rows
