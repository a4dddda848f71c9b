"""Parse `by`, the argument that assigns each row of a model's data to a group."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_compat._formatting import format_count, format_names
from pymc_compat._typing import IntArray
from pymc_compat.backend.bambi_adapter import is_bambi_model
from pymc_compat.backend.data_roles import get_fitted_rows
from pymc_compat.backend.likelihood_terms import get_data_term_names, resolve_data_terms
from pymc_compat.backend.term_rows import index_data_rows
from pymc_compat.backend.weighted_model.adapters import to_pymc_model
from pymc_compat.errors import InputError


@dataclass(frozen=True, eq=False)
class GroupLabels:
    """The groups of a model's rows.

    Attributes
    ----------
    labels : Index
        The distinct labels, in order of appearance or in that of their categories.
    row_groups : dict of arrays
        By labeled term, the index into `labels` of each row of its log density.
    unlabeled_terms : list of str
        The other observed variables.
    """

    labels: pd.Index
    row_groups: dict[str, IntArray]
    unlabeled_terms: list[str]

    @property
    def row_counts(self) -> IntArray:
        """The number of rows of each group, summed over the terms."""
        groups = np.concatenate(list(self.row_groups.values()))
        return np.bincount(groups, minlength=len(self.labels))


def parse_group_labels(model: Any, by: Any) -> GroupLabels:
    """Validate `by`: labels by term, those of the only observed variable, or a column name."""
    pymc_model = to_pymc_model(model)
    if isinstance(by, str):
        by = _read_column(model, by)
    elif pd.api.types.is_list_like(by) and not isinstance(by, Mapping):
        observed = pymc_model.observed_RVs
        by = {observed[0].name: by} if len(observed) == 1 else {}
    if not isinstance(by, Mapping) or not by:
        raise InputError(
            "by must be a column name, or {name: one label per row} for at least one of "
            f"{format_names(get_data_term_names(pymc_model))}."
        )
    terms = resolve_data_terms(pymc_model, by, "by")
    columns, positions, start = [], {}, 0
    for term, values in zip(terms, by.values(), strict=True):
        indices, row_count = index_data_rows(pymc_model, term)
        columns.append(_validate_labels(term, values, row_count))
        positions[term], start = start + indices, start + row_count
    stacked = pd.concat(columns, ignore_index=True)
    codes, distinct = stacked.factorize(sort=isinstance(stacked.dtype, pd.CategoricalDtype))
    if len(distinct) < 2:
        raise InputError(
            f"by has a single group, {distinct.tolist()[0]!r}, so there is no rest to compare it "
            "with. Give two or more distinct labels."
        )
    return GroupLabels(
        pd.Index(distinct.tolist(), name="group", tupleize_cols=False),
        {term: codes[rows].astype(np.int64) for term, rows in positions.items()},
        [rv.name for rv in pymc_model.observed_RVs if rv.name not in terms],
    )


def _validate_labels(term: str, values: Any, row_count: int) -> pd.Series:
    if isinstance(values, str) or not hasattr(values, "__len__"):
        values = [values] * row_count
    if getattr(values, "ndim", 1) != 1:
        raise InputError(
            f"by[{term!r}] has shape {values.shape}; give one label for each of {row_count} rows."
        )
    if isinstance(values, xr.DataArray):
        values = values.to_numpy()
    is_pandas = isinstance(values, pd.Series | pd.Index | pd.Categorical)
    labels = pd.Series(values if is_pandas else list(values))
    if len(labels) != row_count:
        raise InputError(
            f"by[{term!r}] has length {len(labels)}, but the log density of {term!r} has "
            f"{format_count(row_count, 'row')}. Give one label per row."
        )
    if len(missing := np.flatnonzero(labels.isna())):
        raise InputError(
            f"by[{term!r}] has missing labels, at the row indices {format_names(missing, 5)}. "
            "Label every row; rows of unknown origin can form a group of their own."
        )
    if not all(isinstance(label, Hashable) for label in labels):
        raise InputError(f"The labels in by[{term!r}] must be hashable, such as text or numbers.")
    return labels


def _read_column(model: Any, column: str) -> dict[str, pd.Series]:
    """Return a column of the data frames that a Bambi model or one of `models` was built from."""
    pymc_model = to_pymc_model(model)
    if is_bambi_model(model):
        frames = {pymc_model.observed_RVs[0].name: get_fitted_rows(model)}
    elif not (frames := getattr(model, "row_data", {})):
        raise InputError(
            f"by={column!r} is a column name, but a PyMC model has no data frame. Pass "
            f"by={{name: one label per row}} for {format_names(get_data_term_names(pymc_model))}."
        )
    for term, frame in frames.items():
        if column not in frame.columns:
            raise InputError(
                f"The data of {term!r} have no column {column!r}, only {format_names(frame)}."
            )
    return {term: frame[column] for term, frame in frames.items()}
