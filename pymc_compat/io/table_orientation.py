"""Reject tables that do not have one row per draw and one column per parameter."""

import re

import pandas as pd

from pymc_compat._formatting import format_names
from pymc_compat.errors import InputError

# R flattens an array of draws to columns such as 1.mu, X1.mu or chain:1.mu.
_PER_CHAIN_COLUMN = re.compile(r"(?:X|chain[.:]?)?(\d+)\.\D.*|chain[.:_ ]?(\d+)", re.IGNORECASE)
# The default column names of pandas, R and polars.
_NUMBERED_COLUMN = re.compile(r"(?:[VX]|column_)?\d+")
_QUANTILE_COLUMN = re.compile(r"[\d.]+%")
_SD_NAMES = {"sd", "std", "stddev", "stdev"}
_LONG_FORMAT_KEYS = {".variable", "variable", "parameter", "param", "term"}
# Mean length of the runs of a text column from which they count as stacked fits (heuristic).
_MIN_ROWS_PER_STACKED_FIT = 20


def reject_labelled_rows(frame: pd.DataFrame) -> None:
    """Reject a table whose first column names the rows as parameters or as statistics."""
    labels, names = frame.iloc[:, 0], list(frame.columns[1:])
    if not names or not labels.is_unique:
        return
    # Chains are numbered from 0 or 1.
    is_numbered = any(names == [str(start + i) for i in range(len(names))] for start in (0, 1))
    if frame.columns[0].lower() == "draw" and names[1:] and is_numbered:
        raise InputError(
            f"its columns {format_names(names, 3)} beside 'draw' may be chains or parameters; "
            "give one named column per parameter and a 'chain' column"
        )
    if labels.dtype.kind in "iufb":
        has_row_labels = frame.columns[0].lower() == "chain"
    else:
        has_row_labels = True
        if (
            _has_summary_names(names)
            or _has_summary_names(labels.tolist())
            or all(map(_QUANTILE_COLUMN.fullmatch, names))
        ):
            raise InputError("it is a summary of a fit; give the draws themselves, one row each")
    if has_row_labels and len(names) > len(frame) and all(map(_NUMBERED_COLUMN.fullmatch, names)):
        raise InputError(
            f"its {len(frame):,} rows have labels and its {len(names):,} columns are numbered, so "
            "the columns look like draws; give one row per draw and one named column per parameter"
        )


def reject_per_chain_columns(names: list[str]) -> None:
    """Reject column names that contain the number of a chain, or that repeat for each chain."""
    matches = [_PER_CHAIN_COLUMN.fullmatch(name) for name in names]
    has_chain_numbers = all(matches) and len({m[1] or m[2] for m in matches if m}) > 1
    if has_chain_numbers or _is_periodic(names):
        raise InputError(
            f"the columns {format_names(names, 3)} look like chains side by side; save one column "
            "per parameter and a 'chain' column, as R's posterior::as_draws_df does"
        )


def reject_grouping_columns(text: pd.DataFrame, lower_case_names: set[str]) -> None:
    """Reject a text column that groups the rows, as in long format or stacked fits."""
    for name, column in text.items():
        group_count = column.nunique()
        is_contiguous = column.notna().all() and column.ne(column.shift()).sum() == group_count
        is_stacked = is_contiguous and len(column) >= _MIN_ROWS_PER_STACKED_FIT * group_count
        is_long_format = name.lower() in _LONG_FORMAT_KEYS or lower_case_names & {"value", ".value"}
        if group_count > 1 and (is_long_format or is_stacked):
            raise InputError(
                f"column {name!r} groups the rows into {format_names(column.unique(), 3)}; give "
                "one fit, with one row per draw and one column per parameter"
            )


def _has_summary_names(names: list[str]) -> bool:
    lower_case_names = {str(name).lower() for name in names}
    return "mean" in lower_case_names and bool(lower_case_names & _SD_NAMES)


def _is_periodic(names: list[str]) -> bool:
    """Return whether two or more names repeat, exactly or with the suffixes .1, .2, ... of R."""
    repeats = (i for i, name in enumerate(names) if i and name in (names[0], f"{names[0]}.1"))
    period = next(repeats, 1)
    return (
        period > 1
        and len(names) % period == 0
        and all(
            name in (names[i % period], f"{names[i % period]}.{i // period}")
            for i, name in enumerate(names)
        )
    )
