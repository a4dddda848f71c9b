"""The result of comparing the groups of one model."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_compat._formatting import (
    DisplayParts,
    format_count,
    format_names,
    format_table,
    render_html,
    render_text,
)
from pymc_compat.errors import InputError
from pymc_compat.measures.settings import list_footnotes
from pymc_compat.measures.verdicts import Verdict

MAX_DISPLAYED_GROUPS = 20
_GROUP_FORMATS = {
    "row_count": "d",
    "conflict_p": "p",
    "conflict_p_adjusted": "p",
    "verdict": "",
    "max_shift": ".2f",
    "max_shift_parameter": "",
    "diagnosis": "",
}


@dataclass(frozen=True, eq=False, repr=False)
class GroupComparison:
    """How well each group of rows agrees with the rest, and what it adds to them.

    Attributes
    ----------
    by_group : DataFrame
        Indexed by the labels: ``row_count``; ``conflict_p``, over all that the group informs, and
        its MCSE; ``conflict_p_adjusted`` for the number of groups, by Holm's method; the
        ``verdict`` at the 5% level, which allows for outliers in the rest;
        ``max_shift``, the largest absolute ``shift`` of a shared parameter, which is
        ``max_shift_parameter``; the ``method`` that gave the posterior without the group; and a
        ``diagnosis``.
    settings : dict
        What is needed to repeat the comparison.
    """

    by_group: pd.DataFrame
    settings: dict[str, Any]
    _table: pd.DataFrame
    _build_posterior: Callable[[int], xr.DataTree]

    def summary(self) -> pd.DataFrame:
        """Return a row for each shared parameter and group, and for each group's own effects.

        ``compat`` and ``conflict_p`` compare the group alone with the rest. ``gain``, ``shift``
        (in SDs of the rest) and ``sd_ratio`` compare all rows with the rest. Each has its Monte
        Carlo error in ``mcse_*``, and ``diagnosis`` gives the reason for any NaN.
        """
        return self._table.copy()

    def get_posterior(self, *, without: Hashable) -> xr.DataTree:
        """Return equally weighted posterior draws given all rows but the group `without`.

        `without` is a label, or its text as displayed, such as ``"2020-04-01"`` for a date. The
        group's own effects are drawn from their prediction by the rest.
        """
        labels, texts = self.by_group.index, self.by_group.index.astype(str)
        indices = {key: index for keys in (texts, labels) for index, key in enumerate(keys)}
        if not isinstance(without, Hashable) or without not in indices:
            raise InputError(
                f"without must be one of {format_names(map(repr, texts))}, not {without!r}."
            )
        return self._build_posterior(indices[without])

    def __repr__(self) -> str:
        return render_text(self._iterate_display_parts())

    def _repr_html_(self) -> str:
        return render_html(self._iterate_display_parts())

    def _iterate_display_parts(self) -> DisplayParts:
        cells = format_group_cells(self)
        conflicts = format_names(cells.index[cells["verdict"] == Verdict.CONFLICT]) or "none found"
        borderline = format_names(cells.index[cells["verdict"] == Verdict.BORDERLINE])
        yield f"{len(cells):,} groups, each against the rest. In conflict: {conflicts}." + (
            f" Borderline: {borderline}." if borderline else ""
        )
        yield from ("", cells.head(MAX_DISPLAYED_GROUPS), "")
        if (hidden_count := len(cells) - MAX_DISPLAYED_GROUPS) > 0:
            yield f"by_group has {format_count(hidden_count, 'more group')}."
        yield from list_footnotes(self.settings)


def sort_groups(groups: GroupComparison) -> pd.DataFrame:
    """Return `by_group` with text labels: conflicts, borderline groups, others, each by p-value."""
    table = groups.by_group.set_axis(groups.by_group.index.astype(str))
    keys = [table["verdict"] != verdict for verdict in (Verdict.BORDERLINE, Verdict.CONFLICT)]
    return table.iloc[np.lexsort([table["conflict_p"], *keys])]


def format_group_cells(groups: GroupComparison) -> pd.DataFrame:
    """Return `by_group` as text, in the order of `sort_groups`."""
    return format_table(sort_groups(groups), _GROUP_FORMATS)
