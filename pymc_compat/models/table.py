"""Read validated columns from a user's data frame."""

import copy
import re
from datetime import date, timedelta
from typing import Any, Self

import narwhals as nw
import numpy as np
import pandas as pd

from pymc_compat._formatting import format_names
from pymc_compat._typing import BoolArray, FloatArray, Names
from pymc_compat._validation import validate_names
from pymc_compat.errors import InputError

# Conventional sentinels for a missing value, with either sign.
MISSING_CODES = (99, 999, 9999, 99999)
# A sentinel is recognized by its distance from the other values, whose range is unreliable in
# smaller samples (heuristic).
MIN_VALUES_TO_DETECT_CODES = 20
_MISSING_TEXT = re.compile(r"n/?a|nan|null|[-.?]", re.IGNORECASE)
# Text that shows a column to hold numbers, dates or missing-value codes, and so not to be a factor.
_NON_LEVEL_TEXT = re.compile(
    rf"[-+−<>.,/:%\s\d]+(e[-+]?\d+)?|[-+]?inf|{_MISSING_TEXT.pattern}", re.IGNORECASE
)
_BOOLEAN_WORDS = {"yes": 1, "no": 0, "true": 1, "false": 0, "y": 1, "n": 0}


class StudyTable:
    """A data frame whose errors name the argument, column and row.

    Spaces around headers and cells are ignored, and so are rows that are empty in every column.
    """

    def __init__(self, data: Any, name: str) -> None:
        if not nw.dependencies.is_into_dataframe(data):
            raise InputError(f"`{name}` must be a data frame, not {type(data).__name__}.")
        frame = data if isinstance(data, pd.DataFrame) else nw.from_native(data).to_pandas()
        frame = frame.rename(columns=lambda header: str(header).strip())
        self._categories = {
            header: [format_level(_strip_cell(level)) for level in dtype.categories]
            for header, dtype in frame.dtypes.items()
            if isinstance(dtype, pd.CategoricalDtype)
        }
        if not isinstance(data, pd.DataFrame):
            # Other libraries list categories in order of appearance, unless they are an Enum.
            for header, dtype in nw.from_native(data).schema.items():
                if dtype == nw.Categorical:
                    self._categories[header.strip()].sort()
        frame = frame.astype(object).map(_strip_cell).dropna(how="all")
        if frame.empty:
            raise InputError(f"`{name}` has no rows.")
        self.frame = frame
        self.name = name

    def __len__(self) -> int:
        return len(self.frame)

    def select_rows(self, mask: BoolArray) -> Self:
        """Return a table of the marked rows."""
        subset = copy.copy(self)
        subset.frame = self.frame[mask]
        return subset

    def get_column(self, column: str) -> pd.Series:
        """Return a column without converting it."""
        headers = list(self.frame.columns)
        match_count = headers.count(header := str(column).strip())
        if match_count > 1:
            raise InputError(
                f"`{self.name}` has {match_count} columns named {column!r}; rename them."
            )
        if not match_count:
            raise InputError(
                f"`{self.name}` has no column {column!r}, only {format_names(map(repr, headers))}. "
                "Name one of those; if they are not the headers, read the file again with the "
                "right `sep=` and `skiprows=`."
            )
        return self.frame[header]

    def read_labels(self, column: str | None = None) -> list[str] | list[int]:
        """Return a distinct name for each row, from a column or else from the index.

        Default row numbers stay integers, so that they are not matched as names across tables.
        """
        names = self.frame.index.to_series() if column is None else self.get_column(column)
        if (is_invalid := names.isna() | names.duplicated()).any():
            subject = "The index" if column is None else f"Column {column!r}"
            raise InputError(
                f"{subject} of `{self.name}` must give each row a distinct name, but has "
                f"{format_names(names[is_invalid].unique())} missing or repeated."
            )
        if column is None and names.dtype.kind in "iu" and names.index.name is None:
            return [int(number) for number in names]
        return [str(name) for name in names]

    def read_numbers(self, column: str, *, allow_missing: bool = False) -> FloatArray:
        """Return a column of finite numbers, with NaN for missing ones if those are allowed."""
        cells = self.get_column(column)
        missing = cells.isna().to_numpy()
        if missing.all():
            raise InputError(f"Column {column!r} of `{self.name}` is entirely missing; remove it.")
        # pandas would turn dates and durations into nanoseconds.
        without_dates = cells.map(lambda cell: None if isinstance(cell, date | timedelta) else cell)
        values: FloatArray = pd.to_numeric(without_dates, errors="coerce").to_numpy(
            float, na_value=np.nan
        )
        self.require_valid_rows(
            column,
            missing | np.isfinite(values),
            "is not numeric. Recode it as finite numbers, convert a factor with "
            "`astype('category')`, or read the file again with `decimal=','` for decimal commas, "
            "`thousands=` for grouped digits or `na_values=` for a missing-value code",
        )
        if not allow_missing:
            self.require_valid_rows(
                column, ~missing, "has missing values. Fill them in or remove those rows"
            )
        return values

    def read_covariate(self, column: str, *, allow_missing: bool) -> FloatArray:
        """Return a column of numbers, none of them a code for a missing value."""
        values = self.read_numbers(column, allow_missing=allow_missing)
        is_code = np.isin(np.abs(values), MISSING_CODES)
        others = values[~is_code & ~np.isnan(values)]
        if len(others) >= MIN_VALUES_TO_DETECT_CODES:
            low, high = others.min(), others.max()
            is_outlying = np.maximum(low - values, values - high) > high - low
            self.require_valid_rows(
                column,
                ~(is_code & is_outlying),
                "has what looks like a code for a missing value. Make it NaN, as `na_values=` "
                "does; if it is a true value, change the column's unit",
            )
        return values

    def find_levels(self, column: str, *, is_factor: bool = False) -> list[str]:
        """Return the levels that occur in a factor, in order; none if the column is numeric.

        A factor is a categorical column, unless it holds only 0 and 1, or a column of words.
        """
        cells = self.get_column(column).dropna()
        levels = set(map(format_level, cells))
        if (categories := self._categories.get(str(column).strip())) is not None:
            if is_factor or not levels <= {"0", "1", "False", "True"}:
                return [level for level in dict.fromkeys(categories) if level in levels]
            return []
        is_text = all(isinstance(cell, str) for cell in cells)
        if is_text and (codes := list(filter(_MISSING_TEXT.fullmatch, levels))):
            self.require_valid_rows(
                column,
                ~self.get_column(column).isin(codes).to_numpy(),
                "has what looks like a code for a missing value. Make it NaN, as `na_values=` "
                "does; if it is a true level, convert the column with `astype('category')`",
            )
        is_words = is_text and not any(map(_NON_LEVEL_TEXT.fullmatch, levels))
        if not (is_words or is_factor):
            return []
        if not is_words:
            self.read_numbers(column, allow_missing=True)
        return sorted(levels)

    def read_factor(self, column: str, levels: list[str], *, allow_missing: bool) -> pd.Categorical:
        """Return a column whose cells are among `levels`, or are missing if that is allowed."""
        cells = self.get_column(column).map(format_level, na_action="ignore")
        is_valid = cells.isin(levels) | (cells.isna() & allow_missing)
        self.require_valid_rows(
            column, is_valid.to_numpy(), f"must be one of {format_names(levels)}"
        )
        return pd.Categorical(cells, levels)

    def read_non_negative(self, column: str) -> FloatArray:
        """Return a column of non-negative numbers."""
        values = self.read_numbers(column)
        self.require_valid_rows(column, values >= 0, "must not be negative")
        return values

    def read_indicator(self, column: str) -> FloatArray:
        """Return a column of zeros and ones, which may be written as yes and no."""
        words = self.get_column(column).astype(str).str.lower()
        if words.isin(list(_BOOLEAN_WORDS)).all():
            return np.array(words.map(_BOOLEAN_WORDS), dtype=float)
        values = self.read_numbers(column)
        self.require_valid_rows(column, np.isin(values, (0, 1)), "must be coded 0 or 1. Recode it")
        return values

    def read_binomial_counts(self, events: str, trials: str) -> tuple[FloatArray, FloatArray]:
        """Return the numbers of events and of trials, which may be fractional."""
        successes, totals = self.read_non_negative(events), self.read_non_negative(trials)
        self.require_valid_rows(events, successes <= totals, f"must not exceed column {trials!r}")
        if successes.max() <= 1 < totals.min():
            self.require_valid_rows(
                events,
                successes % 1 == 0,
                f"has proportions, not counts. Multiply it by column {trials!r}",
            )
        return successes, totals

    def require_valid_rows(self, column: str, valid: BoolArray, problem: str) -> None:
        """Raise `InputError` with `problem` and the first invalid rows, if there are any."""
        if not valid.all():
            invalid_cells = self.get_column(column)[~valid]
            rows = format_names(
                (f"row {label} has {cell!r}" for label, cell in invalid_cells.items()), limit=3
            )
            raise InputError(f"Column {column!r} of `{self.name}` {problem} ({rows}).")


def validate_column_names(names: Names, argument: str) -> list[str]:
    """Return one name or several as a list, stripped of spaces as `StudyTable` headers are."""
    return [name.strip() for name in validate_names(names, argument)]


def format_level(cell: object) -> str:
    """Return a level's label. Integers stay integers where a missing value made them floats."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _strip_cell(cell: object) -> object:
    return cell.strip() or None if isinstance(cell, str) else cell
