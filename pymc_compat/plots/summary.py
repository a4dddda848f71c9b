"""Compatibility and gain of each parameter, with their errors."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from arviz_plots import PlotCollection

from pymc_compat._typing import BoolArray
from pymc_compat.errors import InputError
from pymc_compat.inputs.matching import Selection, match_inputs
from pymc_compat.measures.summary import summary
from pymc_compat.measures.summary_inputs import assign_roles
from pymc_compat.plots.canvas import AesByVisuals, Canvas, Visuals, build_segments
from pymc_compat.plots.colors import BLUE, GREEN, GREY
from pymc_compat.plots.fits import format_titles
from pymc_compat.plots.summary_formats import to_wide_table
from pymc_compat.plots.text import apply_labeller, format_title

# The axis label and the colour of each column that can be drawn.
MEASURES = {
    "compat": ("compatibility M (%)", BLUE),
    "gain": ("information gain I (%)", GREEN),
    "fsae_ref": ("FSAE", BLUE),
}
# A longer table is drawn as an overview, with the height and the labels of `OVERVIEW_ROWS` rows.
MAX_ROW_LABELS = 500
OVERVIEW_ROWS = 50
INCHES_PER_ROW = 0.2
_EXPECTED_ENTRY = "expected if the fits agree"
_FLAGGED_ENTRY = "open marker: has a diagnosis"


def plot_summary(
    reference: Any,
    other: Any = None,
    *,
    pooled: Any = None,
    n_cells: int = 10,
    alpha: float | None = None,
    joint: bool = False,
    rename: Mapping[str, str] | None = None,
    var_names: str | Sequence[str] | None = None,
    filter_vars: str | None = None,
    group: str = "posterior",
    coords: Mapping[str, Any] | None = None,
    sample_dims: Hashable | Sequence[Hashable] | None = None,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: Any = None,
    aes_by_visuals: AesByVisuals | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot each parameter's compatibility and gain, with bars of ± 2 MCSE.

    A grey line marks ``compat_expected``, the M to expect if the fits agree. A row that has a
    diagnosis gets an open marker. One fit alone has neither measure, and its FSAE is drawn. Up to
    500 rows are each labelled. Of more rows all are drawn, and the axis says which are labelled.

    Parameters
    ----------
    reference : a table from `summary` in any format, or a fit
        A table is drawn as it is, so sort it or select its rows first.
    other, pooled, n_cells, alpha, joint, rename, var_names, filter_vars, group, coords, sample_dims
        Passed to `summary` along with a fit.
    plot_collection, backend, labeller, aes_by_visuals, **pc_kwargs
        As in `plot_densities`.
    visuals : mapping of str to mapping or False, optional
        Styles for "point", "flagged", "error", "expected", "undefined", "ref_line", "yticks",
        "xlabel" and "legend".

    Returns
    -------
    PlotCollection
        With the panels ``compat`` and ``gain``, where the table has these columns.

    Examples
    --------
    >>> import pymc_compat as pc
    >>> from scipy import stats
    >>> table = pc.summary(stats.norm(0, 1), stats.norm(1, 1), pooled=stats.norm(0.5, 0.7))
    >>> pc.plot_summary(table).data["panel"].values.tolist()
    ['compat', 'gain']
    """
    selection = Selection(var_names, filter_vars, group, coords, sample_dims, rename)
    table = to_wide_table(reference, MEASURES)
    labels = []
    if table is None:
        options = {"n_cells": n_cells, "alpha": alpha, "joint": joint, **vars(selection)}
        table = summary(reference, other, pooled=pooled, **options)
        if labeller is not None:
            fits, _ = assign_roles(reference, other, pooled)
            labels = format_titles(match_inputs(fits, selection), labeller)
    elif (
        other is not None
        or pooled is not None
        or (n_cells, alpha, joint, selection) != (10, None, False, Selection())
    ):
        raise InputError(
            "A summary table is drawn as it is. Give further fits, settings and selections to "
            "pc.summary, or choose rows with table.loc[...]."
        )
    originals = table.attrs.get("original_labels", {})
    labels += [
        format_title(originals.get(label, label), apply_labeller(label, labeller))
        for label in map(str, table.index[len(labels) :])
    ]
    if table.empty:
        raise InputError("The summary table has no rows to plot.")

    columns = [column for column in ("compat", "gain") if column in table] or ["fsae_ref"]
    margin = 0.08 * max(map(len, labels)) / len(columns)
    step = 1 if len(table) <= MAX_ROW_LABELS else math.ceil(len(table) / OVERVIEW_ROWS)
    height = 0.7 + INCHES_PER_ROW * max(len(table) / step, 4)
    pc_kwargs["figure_kwargs"] = {"sharey": True, **pc_kwargs.get("figure_kwargs", {})}
    canvas = Canvas(
        columns,
        panel_size=(margin + (3.4 if len(columns) > 1 else 5.5), height),
        plot_collection=plot_collection,
        backend=backend,
        aes_by_visuals=aes_by_visuals,
        visuals=visuals,
        **pc_kwargs,
    )
    is_flagged = table.get("diagnosis", pd.Series("", table.index)).fillna("").to_numpy() != ""
    # Counted from the end, so that a joint row keeps its label.
    labelled_rows = list(range(len(table) - 1, -1, -step))
    for column in columns:
        _draw_column(canvas, table, column, is_flagged)
        canvas.draw(
            "yticks", "yticks", column, labelled_rows, [labels[row] for row in labelled_rows]
        )
        canvas.set_limits(column, y=(len(table) - 1 + 0.7 * step, -0.7 * step))
    if step > 1:
        canvas.set_labels(columns[0], y=f"{len(table):,} rows, of which one in {step} is labelled")
    for column in columns[1:]:
        canvas.hide_y_labels(column)
    _draw_legend(canvas, "compat_expected" in table, is_flagged.any())
    return canvas.finalize()


def _draw_column(canvas: Canvas, table: pd.DataFrame, column: str, is_flagged: BoolArray) -> None:
    axis_label, color = MEASURES[column]
    value = table[column].to_numpy(float)
    error = table[f"mcse_{column}"].to_numpy(float)
    rows, is_finite = np.arange(len(table)), np.isfinite(value)
    size = 30 if len(table) <= MAX_ROW_LABELS else 5
    bounds = {"compat": (0, 100), "gain": (-100, 100)}.get(column, (0, np.inf))
    lower, upper = np.clip([value - 2 * error, value + 2 * error], *bounds)

    if column == "compat" and "compat_expected" in table:
        expected = np.where(is_finite, table["compat_expected"].to_numpy(float), np.nan)
        marks = build_segments(expected, rows - 0.35, expected, rows + 0.35)
        canvas.draw("expected", "line", column, *marks, color=GREY, width=1.6)
    bars = build_segments(lower, rows, upper, rows)
    canvas.draw("error", "line", column, *bars, color=color, width=size**0.5 / 4)
    for visual, is_selected, face_color in (
        ("point", ~is_flagged, color),
        ("flagged", is_flagged, "B0"),
    ):
        if (is_drawn := is_selected & is_finite).any():
            style: dict[str, Any] = {
                "size": size,
                "facecolor": face_color,
                "edgecolor": color,
                "width": 1,
            }
            canvas.draw(visual, "scatter", column, value[is_drawn], rows[is_drawn], **style)

    x_values = np.concatenate([lower, upper, value])
    x_values = np.append(x_values[np.isfinite(x_values)], bounds if column == "compat" else 0)
    padding = 0.04 * np.ptp(x_values) or 1
    canvas.set_limits(column, x=(x_values.min() - padding, x_values.max() + padding))
    if column == "gain":
        canvas.draw("ref_line", "vline", column, 0, color="B3", width=0.8)
    if len(table) <= MAX_ROW_LABELS:
        middle = (x_values.min() + x_values.max()) / 2
        for row in rows[~is_finite]:
            canvas.draw("undefined", "text", column, middle, row, "undefined", color=GREY, size=9)
    if column != "fsae_ref" and "n_cells" in table.attrs:
        axis_label += f", K = {table.attrs['n_cells']}"
    canvas.set_labels(column, x=axis_label)


def _draw_legend(canvas: Canvas, has_expected: bool, has_flagged: bool) -> None:
    entries: dict[str, dict[str, Any]] = {}
    if has_expected:
        entries[_EXPECTED_ENTRY] = {"color": GREY}
    if has_flagged:
        entries[_FLAGGED_ENTRY] = {"color": "B0"}
    if canvas.backend == "matplotlib":
        # Only this backend's legend can show a vertical stroke or an open marker.
        markers: dict[str, dict[str, Any]] = {
            _EXPECTED_ENTRY: {"marker": "|", "markersize": 9, "markeredgewidth": 1.6},
            _FLAGGED_ENTRY: {"marker": "o", "markeredgecolor": GREY},
        }
        for text, style in entries.items():
            style |= markers[text] | {"width": 0}
    canvas.draw_legend(entries)
