"""The groups that conflict with the rest, and those that move the posterior most."""

from typing import Any

import numpy as np
import pandas as pd
from arviz_plots import PlotCollection

from pymc_compat._validation import validate_integer
from pymc_compat.errors import InputError
from pymc_compat.measures.groups.result import GroupComparison, sort_groups
from pymc_compat.measures.verdicts import SIGNIFICANCE_LEVEL, Verdict
from pymc_compat.plots.canvas import AesByVisuals, Canvas, Visuals, build_segments
from pymc_compat.plots.colors import BLUE, GREEN, GREY, VERMILION
from pymc_compat.plots.text import format_row_title, format_title

CONFLICT_PANEL, INFLUENCE_PANEL, OVERVIEW_PANEL = "conflict", "influence", "all groups"
# A smaller p-value is drawn at 10 to the minus this.
MAX_DECADES = 8
INCHES_PER_ROW = 0.22
_VERDICT_COLORS = {
    str(Verdict.CONFLICT): VERMILION,
    str(Verdict.BORDERLINE): GREEN,
    str(Verdict.NO_CONFLICT): BLUE,
}
_CONFLICT_LABEL = "conflict p-value"
_INFLUENCE_LABEL = "largest shift of a parameter, in SDs"


def plot_groups(
    groups: GroupComparison,
    *,
    max_groups: int = 20,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: Any = None,
    aes_by_visuals: AesByVisuals | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot each group's conflict with the rest, beside how far it moves the shared parameters.

    The flagged groups are at the top, and then the smallest p-values. The dashed line is 0.05 over
    the number of groups, the first threshold of Holm's adjustment. The colour is the ``verdict``,
    which also allows for outliers in the rest. Each shift is marked with the parameter it moves.

    Parameters
    ----------
    groups : GroupComparison
    max_groups : int, default 20
        With more groups, the rows show the most conflicting and the most influential, and a third
        panel shows all.
    plot_collection, backend, labeller, aes_by_visuals, **pc_kwargs
        As in `plot_densities`.
    visuals : mapping of str to mapping or False, optional
        Styles for "point", "stem", "ref_line", "text", "xticks", "yticks", "title", "xlabel",
        "ylabel" and "legend".

    Returns
    -------
    PlotCollection
        With the panels ``conflict``, ``influence`` and perhaps ``all groups``.
    """
    if not isinstance(groups, GroupComparison):
        raise InputError(f"groups must be a GroupComparison, not a {type(groups).__name__}.")
    table = sort_groups(groups)
    table["decades"] = -np.log10(table["conflict_p"].clip(lower=10.0**-MAX_DECADES).to_numpy())
    shown = _select_groups(table, validate_integer(max_groups, "max_groups"))
    labels = [format_title(label, label) for label in shown.index]
    panels = [CONFLICT_PANEL, INFLUENCE_PANEL, *[OVERVIEW_PANEL] * (len(shown) < len(table))]
    canvas = Canvas(
        panels,
        panel_size=(
            3.4 + 0.08 * max(map(len, labels)) / len(panels),
            1.5 + INCHES_PER_ROW * len(shown),
        ),
        plot_collection=plot_collection,
        backend=backend,
        aes_by_visuals=aes_by_visuals,
        visuals=visuals,
        **pc_kwargs,
    )
    threshold = -np.log10(SIGNIFICANCE_LEVEL / max(table["decades"].count(), 1))
    max_decades = int(np.ceil(np.fmax(table["decades"].max(), threshold)))
    max_shift = np.fmax(table["max_shift"].max(), 0.1)
    shown = shown.assign(row=np.arange(len(shown)))
    for panel, column in ((CONFLICT_PANEL, "decades"), (INFLUENCE_PANEL, "max_shift")):
        stems = build_segments(0, shown["row"], shown[column], shown["row"])
        canvas.draw("stem", "line", panel, *stems, color=GREY, width=0.8)
        _draw_points(canvas, panel, shown, column, "row", 40)
        canvas.draw("yticks", "yticks", panel, shown["row"].tolist(), labels)
        canvas.set_limits(panel, y=(len(shown) - 0.4, -0.6))
    canvas.hide_y_labels(INFLUENCE_PANEL)
    for point in shown.itertuples():
        if point.max_shift_parameter:
            text = format_row_title(point.max_shift_parameter, labeller)
            _draw_text(canvas, INFLUENCE_PANEL, point.max_shift + 0.05 * max_shift, point.row, text)
        if np.isnan(point.decades):
            _draw_text(canvas, CONFLICT_PANEL, 0, point.row, point.verdict)
    canvas.set_limits(INFLUENCE_PANEL, x=(-0.03 * max_shift, 1.4 * max_shift))
    canvas.set_labels(INFLUENCE_PANEL, title="Influence", x=_INFLUENCE_LABEL)
    canvas.set_labels(CONFLICT_PANEL, title="Conflict with the rest")
    _draw_p_value_axis(canvas, CONFLICT_PANEL, threshold, max_decades)
    if OVERVIEW_PANEL in panels:
        _draw_points(canvas, OVERVIEW_PANEL, table, "decades", "max_shift", 18)
        _draw_p_value_axis(canvas, OVERVIEW_PANEL, threshold, max_decades)
        canvas.set_labels(OVERVIEW_PANEL, title=f"All {len(table):,} groups", y=_INFLUENCE_LABEL)
    colors = {key: color for key, color in _VERDICT_COLORS.items() if key in table["verdict"].array}
    canvas.draw_legend({key: {"color": color, "width": 6} for key, color in colors.items()})
    return canvas.finalize()


def _select_groups(table: pd.DataFrame, count: int) -> pd.DataFrame:
    """Return the `count` groups that rank highest by either measure, in their given order."""
    ranks = np.minimum(
        table["conflict_p"].rank(na_option="bottom").to_numpy(),
        table["max_shift"].rank(ascending=False, na_option="bottom").to_numpy(),
    )
    order = np.lexsort([ranks, table["verdict"] != Verdict.CONFLICT])
    return table.iloc[np.sort(order[:count])]


def _draw_points(
    canvas: Canvas, panel: str, table: pd.DataFrame, x: str, y: str, size: int
) -> None:
    colors = table["verdict"].map(_VERDICT_COLORS).fillna(GREY).to_numpy()
    for color in dict.fromkeys(colors):
        points = table.loc[colors == color, [x, y]].dropna().to_numpy(float).T
        canvas.draw("point", "scatter", panel, *points, color=color, size=size)


def _draw_text(canvas: Canvas, panel: str, x: float, y: float, text: str) -> None:
    canvas.draw("text", "text", panel, x, y, text, horizontal_align="left", size=9, color="B1")


def _draw_p_value_axis(canvas: Canvas, panel: str, threshold: float, max_decades: int) -> None:
    """Draw a horizontal axis on which p falls by a factor of 10 per unit."""
    ticks = list(range(0, max_decades + 1, 1 if max_decades <= 5 else 2))
    texts = [f"{10.0**-tick:g}" if tick < 4 else f"1e-{tick}" for tick in ticks]
    if ticks[-1] == MAX_DECADES:
        texts[-1] = f"≤{texts[-1]}"
    canvas.draw("xticks", "xticks", panel, ticks, texts)
    canvas.draw("ref_line", "vline", panel, threshold, color=GREY, width=1, linestyle="C1")
    canvas.set_limits(panel, x=(-0.03 * max_decades, 1.05 * max_decades))
    canvas.set_labels(panel, x=_CONFLICT_LABEL)
