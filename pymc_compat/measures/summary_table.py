"""The displays and exports of a summary. Only they are rounded; the table's values are not."""

import math
import re
import shutil
import textwrap
from collections.abc import Mapping
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from arviz_base.rcparams import defaultParams, rcParams

from pymc_compat._formatting import format_p_value, render_html
from pymc_compat.errors import InputError
from pymc_compat.measures.settings import list_footnotes
from pymc_compat.measures.summary_export import (
    escape_cells,
    escape_latex,
    escape_markdown,
    render_markdown,
)
from pymc_compat.measures.verdict_text import describe_differences, format_verdicts
from pymc_compat.measures.verdicts import classify_conflicts, mark_unstable_effect_sizes

# Formats for round_to="auto"; other columns have three decimals.
_AUTO_FORMATS = {
    **dict.fromkeys(["compat", "gain", "compat_expected"], ".1f"),
    **dict.fromkeys(["shift", "sd_ratio"], "z.2f"),
}
# The columns that only the full table has.
_HIDDEN_COLUMN = re.compile(r"mcse_.*|(mean|sd)_(ref|other|pooled)")
_MOMENT_COLUMN = re.compile(r"(mcse_)?(mean|sd)_(ref|other|pooled)")
# Larger effect sizes are displayed in exponent notation, which keeps their columns narrow.
_MAX_FIXED_POINT_VALUE = 1000
_COLUMNS_WITH_MCSE = ("compat", "gain")
# A smaller MCSE would round to under 0.1 at one decimal, so its cell gets two.
_MIN_MCSE_FOR_ONE_DECIMAL = 0.095
# The default width applies where there is no terminal.
_MIN_DISPLAY_WIDTH, _DEFAULT_DISPLAY_WIDTH = 60, 100


class SummaryTable(pd.DataFrame):  # type: ignore[misc]
    """A DataFrame that, while it has all its columns, is displayed with its settings."""

    @property
    def _constructor(self) -> type[SummaryTable]:
        return SummaryTable

    def __repr__(self) -> str:
        return self.to_text() if self._has_original_columns() else str(super().__repr__())

    def round(self, *args: Any, **options: Any) -> pd.DataFrame:
        """Return a plain DataFrame, since rounded p-values and MCSEs support no verdict."""
        rounded = pd.DataFrame(super().round(*args, **options))
        rounded.attrs = {name: value for name, value in self.attrs.items() if name != "columns"}
        return rounded

    def to_text(self, notes: bool = True) -> str:
        """Return the display, with the footnotes if `notes` is true."""
        width = max(
            shutil.get_terminal_size((_DEFAULT_DISPLAY_WIDTH, 24)).columns, _MIN_DISPLAY_WIDTH
        )
        rows, truncation_notes = self._truncate_rows()
        diagnoses = filter(None, rows["diagnosis"].unique())
        markers = {text: f"[{number}]" for number, text in enumerate(diagnoses, start=1)}
        cells = format_summary_cells(rows).assign(
            diagnosis=[markers.get(text, "") for text in rows["diagnosis"]]
        )
        footer = [f"{marker} {text}" for text, marker in markers.items()] + truncation_notes
        footer += list_marker_notes(rows) + self._describe_verdicts()
        footer += list_footnotes(self.attrs) if notes else []
        wrap_text = partial(textwrap.fill, width=width, subsequent_indent="    ")
        heading = wrap_text(format_heading(self.attrs))
        return "\n".join([heading, *_render_grid(cells, width), *map(wrap_text, footer)])

    def to_latex(self, buf: Any = None, **options: Any) -> Any:
        """Return or write the rounded table as LaTeX; `options` are those of pandas.

        With ``float_format`` or ``formatters``, pandas formats the unrounded values.
        """
        if options.keys() & {"float_format", "formatters"}:
            return super().to_latex(buf, **options)
        columns = options.pop("columns", None)
        cells, is_numeric = (self if columns is None else self[list(columns)])._format_export()
        if options.pop("escape", True):
            cells = escape_cells(cells, escape_latex, list_formula_labels(self))
        alignments = "".join("r" if numeric else "l" for numeric in is_numeric)
        options.setdefault("column_format", "l" * options.get("index", True) + alignments)
        return cells.to_latex(buf, escape=False, **options)

    def to_markdown(self, buf: Any = None, *, index: bool = True, **options: Any) -> Any:
        """Return or write the rounded table as Markdown. Further `options` need ``tabulate``."""
        cells, is_numeric = self._format_export()
        cells = escape_cells(cells, escape_markdown, list_formula_labels(self))
        if options:
            return cells.to_markdown(buf, index=index, **{"disable_numparse": True} | options)
        text = render_markdown(cells, is_numeric, index)
        if buf is None:
            return text
        if hasattr(buf, "write"):
            buf.write(text)
        else:
            Path(buf).write_text(text, encoding="utf-8")
        return None

    def _format_export(self) -> tuple[pd.DataFrame, list[bool]]:
        """Return the cells of the display or of selected columns, and which are numeric."""
        if self._has_original_columns():
            cells = format_summary_cells(self)
            cells = cells if cells["diagnosis"].any() else cells.drop(columns="diagnosis")
        else:
            round_to = self.attrs.get("round_to", "auto")
            cells = pd.DataFrame(self).astype(object)
            for name in self.select_dtypes("float"):
                cells[name] = [_format_cell(str(name), x, math.nan, round_to) for x in self[name]]
        return cells, [self[name].dtype.kind in "fi" for name in cells]

    def _repr_html_(self) -> str | None:
        if not self._has_original_columns():
            return super()._repr_html_()  # type: ignore[no-any-return]
        rows, truncation_notes = self._truncate_rows()
        parts = [
            format_heading(self.attrs),
            format_summary_cells(rows),
            *truncation_notes,
            *list_marker_notes(rows),
            *self._describe_verdicts(),
            *list_footnotes(self.attrs),
        ]
        return render_html(parts, max_rows=None)

    def _describe_verdicts(self) -> list[str]:
        rows, joint_rows = split_joint_row(self)
        if "compat" not in self or rows.empty:
            return []
        if self.attrs.get("same_data"):
            return describe_differences(rows, joint_rows)
        # The joint row is a test of its own, outside the family of the scalar parameters.
        return [format_verdicts(pd.concat(map(classify_conflicts, (rows, joint_rows))))]

    def _has_original_columns(self) -> bool:
        return (
            len(self) > 0
            and list(self.columns) == self.attrs.get("columns")
            and all(dtype.kind == "f" for dtype in self.dtypes.iloc[:-1])
        )

    def _truncate_rows(self) -> tuple[pd.DataFrame, list[str]]:
        """Return the rows that pandas' ``display.max_rows`` allows, and a note on any others."""
        max_rows = pd.get_option("display.max_rows") or len(self)
        if len(self) <= max_rows:
            return self, []
        rows_per_end = max(max_rows // 4, 1)
        omitted = self["diagnosis"].iloc[rows_per_end:-rows_per_end]
        note = (
            f"{len(omitted)} middle rows are not shown; {(omitted != '').sum()} have a diagnosis."
        )
        return self.iloc[[*range(rows_per_end), *range(-rows_per_end, 0)]], [note]


def split_joint_row(table: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a summary's rows of scalar parameters, and a table of its joint row if it has one."""
    is_joint = (table.index == "joint") & ("joint" in table.attrs)
    return table[~is_joint], table[is_joint]


def resolve_round_to(round_to: int | str | None) -> int | str:
    """Return "auto", "none", decimals, or significant digits as in "3g", after ArviZ's rules."""
    configured = rcParams["stats.round_to"]
    if round_to is None or (
        round_to == "auto" and configured != defaultParams["stats.round_to"][0]
    ):
        round_to = "none" if configured is None else configured
    if isinstance(round_to, Integral):
        return int(round_to)
    if isinstance(round_to, str) and re.fullmatch(r"auto|[nN]one|\d+g", round_to):
        return round_to.lower()
    raise InputError(f"round_to must be 'auto', 'none', decimals or like '3g', not {round_to!r}.")


def list_formula_labels(table: pd.DataFrame) -> set[str]:
    """Return the row labels to which a labeller has added a formula."""
    originals = table.attrs.get("original_labels", {})
    return {label for label, original in originals.items() if "$" in label and "$" not in original}


def _format_number(value: float, round_to: int | str) -> str:
    """Write `value` as a result of `resolve_round_to` other than "auto" specifies.

    >>> _format_number(94.1, -1), _format_number(99.7, "2g"), _format_number(0.5, 2)
    ('90', '100', '0.50')
    """
    if isinstance(round_to, int):
        return f"{round(float(value), round_to):z.{max(round_to, 0)}f}"
    return f"{value}" if round_to == "none" else f"{float(f'{value:.{round_to}}'):.15g}"


def _format_cell(column: str, value: float, mcse: float, round_to: int | str) -> str:
    """Write a value of `column`, followed by a positive `mcse` if the column displays one."""
    has_mcse = column in _COLUMNS_WITH_MCSE
    numbers = [value, mcse] if has_mcse and math.isfinite(value) and mcse > 0 else [value]
    if round_to != "auto":
        return " ±".join(_format_number(number, round_to) for number in numbers)
    if column == "conflict_p":
        return format_p_value(value)
    spec = _AUTO_FORMATS.get(column, ".3f")
    if _MOMENT_COLUMN.fullmatch(column):  # These are in the parameter's units.
        spec = ".4g"
    elif abs(value) >= _MAX_FIXED_POINT_VALUE:
        spec = ".0e"
    elif has_mcse and mcse < _MIN_MCSE_FOR_ONE_DECIMAL:
        spec = ".2f"
    return " ±".join(format(number, spec) for number in numbers)


def format_heading(settings: Mapping[str, Any]) -> str:
    """Describe the inputs, and the settings that apply to them."""
    names = settings.get("names", {})
    inputs = {
        f"{names[role]} ({role})" if role in names else role: description
        for role, description in settings["inputs"].items()
    }
    if len(set(inputs.values())) == 1 and len(inputs) > 1:
        fits = f"{', '.join(inputs)}: {next(iter(inputs.values()))} each"
    else:
        fits = ", ".join(f"{name}: {description}" for name, description in inputs.items())
    options = [f"K = {settings['n_cells']}"] * (len(inputs) > 1)
    options += [f"α = {settings['alpha']:.3g}"] * ("pooled" in settings["inputs"])
    options.append(f"k = {settings['k']:g}")
    return f"{fits}; {', '.join(options)}"


def format_summary_cells(table: pd.DataFrame) -> pd.DataFrame:
    """Return a summary as text, with the MCSEs of compat and gain beside their values."""
    round_to = table.attrs.get("round_to", "auto")
    cells = {
        column: [
            _format_cell(column, value, mcse, round_to)
            for value, mcse in zip(
                table[column], table.get(f"mcse_{column}", table[column]), strict=True
            )
        ]
        for column in table.columns[:-1]
        if not _HIDDEN_COLUMN.fullmatch(column)
        and not (column == "conflict_p" and table.attrs.get("same_data"))
    }
    result = pd.DataFrame(cells | {"diagnosis": table["diagnosis"].to_numpy()}, index=table.index)
    if "shift" in table:
        for column in ("shift", "sd_ratio"):
            result[column] = np.where(mark_unstable_effect_sizes(table), "~", "") + result[column]
        if "joint" in table.attrs:
            # Effect sizes are defined for scalar parameters only.
            result.loc[table.index == "joint", ["shift", "sd_ratio"]] = ""
    return result


def list_marker_notes(table: pd.DataFrame) -> list[str]:
    """Explain the marker of unstable effect sizes, if `format_summary_cells` uses it."""
    if "shift" in table and mark_unstable_effect_sizes(table).any():
        return ["~ A few extreme draws dominate the SD, so this is imprecise."]
    return []


def _render_grid(cells: pd.DataFrame, width: int) -> list[str]:
    """Align cells under two-line headers. A label too long for `width` gets a separate line."""
    columns = [
        [*(name.split("_") if "_" in name else ["", name]), *cells[name]]
        for name in cells.columns[:-1]
    ]
    widths = [max(map(len, column)) for column in columns]
    markers = ["", "", *cells["diagnosis"]]
    # Columns are two spaces apart, or one if the rows would otherwise exceed `width`.
    fits_double_spaced = sum(widths) + 2 * len(widths) + 1 + max(map(len, markers)) <= width
    gap = "  " if fits_double_spaced else " "
    rows = [
        "".join(f"{gap}{text:>{size}}" for text, size in zip(row, widths, strict=True))
        + f" {marker}"
        for *row, marker in zip(*columns, markers, strict=True)
    ]
    labels = ["", "", *map(str, cells.index)]
    max_label_width = max(width - max(map(len, rows)), 0)
    label_width = max(len(label) for label in labels if len(label) <= max_label_width)
    lines = []
    for label, row in zip(labels, rows, strict=True):
        if len(label) > label_width:
            lines.append(label)
            label = ""
        lines.append(f"{label:<{label_width}}{row}".rstrip())
    return lines
