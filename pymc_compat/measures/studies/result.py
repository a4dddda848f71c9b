"""The result of comparing many studies."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import xarray as xr

from pymc_compat._formatting import (
    DisplayParts,
    format_names,
    format_table,
    render_html,
    render_text,
)
from pymc_compat.errors import InputError
from pymc_compat.measures.settings import list_footnotes

MAX_DISPLAYED_ROWS = 60
_OVERALL_FORMATS = {
    **dict.fromkeys(["mean", "weighted_mean", "median", "min", "max", "rest_mean", "Q"], ".1f"),
    "Q_p": "p",
    "I2": ".1f",
    "outlier_p": "p",
    **dict.fromkeys(["verdict", "outlier", "least_compatible", "diagnosis"], ""),
}
_BY_STUDY_FORMATS = {
    "mean": ".3g",
    "sd": ".3g",
    "compat_mean": ".1f",
    "compat_rest": ".1f",
    "conflict_p": "p",
    "gain": ".1f",
    "diagnosis": "",
}


@dataclass(frozen=True, eq=False)
class StudyComparison:
    """How well several studies agree, pair by pair, study by study and overall.

    Every compatibility is in percent. Each estimate has its Monte Carlo error in ``mcse_*``.

    Attributes
    ----------
    pairwise : Dataset
        ``compat`` and ``mcse_compat`` over ``parameter``, ``study`` and ``other``.
    overall : DataFrame
        Per parameter: the ``min``, ``max``, ``mean``, ``median`` and ``weighted_mean`` over pairs;
        ``rest_mean``, the mean of ``compat_rest``; Cochran's ``Q``, its p-value ``Q_p``, and
        ``I2`` in percent; ``outlier_p``, the ``conflict_p`` of the most distant study times the
        number of studies; and a ``diagnosis``. The ``verdict`` is "no conflict", "borderline",
        "outlier", "heterogeneous", "failed checks" or "not tested", and is not adjusted for the
        number of parameters. Of three or more studies, ``outlier`` names the one that conflicts
        if the others agree, and ``least_compatible`` the one with the least ``compat_mean``.
    by_study : DataFrame
        Per parameter and study: the posterior ``mean`` and ``sd``; ``compat_mean``, over the
        other studies one by one; ``compat_rest``, with their pooled fit if there is one;
        ``conflict_p``, against that fit or else their common estimate; ``gain``, from that fit to
        `pooled`; and a ``diagnosis``.
    settings : dict
        What is needed to repeat the comparison.
    rest : dict
        Under each key of ``fits``, the fit to the other studies, as given or as sampled from
        ``model``. A refit that failed is absent.
    pooled : DataTree or None
        Likewise, the fit to all the studies.
    """

    pairwise: xr.Dataset
    overall: pd.DataFrame
    by_study: pd.DataFrame
    settings: dict[str, Any]
    rest: dict[Any, Any] = field(default_factory=dict)
    pooled: Any = None

    @property
    def n_cells(self) -> int:
        """The number K of cells."""
        return int(self.settings["n_cells"])

    @property
    def left_out(self) -> dict[str, str]:
        """The reason why each variable that is not compared was left out."""
        return dict(self.settings["left_out"])

    def matrix(self, parameter: str | None = None) -> pd.DataFrame:
        """Return one parameter's compatibility of each pair; with one parameter, omit its name."""
        labels = self.overall.index
        if parameter is None and len(labels) == 1:
            parameter = labels[0]
        if parameter not in labels:
            raise InputError(f"parameter must be one of {format_names(labels)}, not {parameter!r}.")
        return self.pairwise["compat"].sel(parameter=parameter).to_pandas()

    def __repr__(self) -> str:
        return render_text(self._iterate_display_parts(), max_rows=MAX_DISPLAYED_ROWS)

    def _repr_html_(self) -> str:
        return render_html(self._iterate_display_parts(), max_rows=MAX_DISPLAYED_ROWS)

    def _iterate_display_parts(self) -> DisplayParts:
        overall, by_study = format_study_cells(self)
        yield f"Compatibility of {self.pairwise.sizes['study']} studies, K = {self.n_cells}"
        yield from ("", overall, "", by_study, "")
        yield from list_footnotes(self.settings)
        if "compat_rest" not in self.by_study:
            yield "Each study against the rest needs rest= or model=."


def format_study_cells(studies: StudyComparison) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return `overall` and `by_study` as text, without the MCSEs or any blank column."""
    overall = studies.overall
    if studies.settings["weights"] is None:
        overall = overall.drop(columns="weighted_mean")
    return format_table(overall, _OVERALL_FORMATS), format_table(
        studies.by_study, _BY_STUDY_FORMATS
    )
