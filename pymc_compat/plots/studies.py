"""The pairwise compatibility matrix, with each study's mean compatibility and its estimate."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from arviz_plots import PlotCollection

from pymc_compat._formatting import format_names
from pymc_compat.errors import InputError
from pymc_compat.inputs.matching import Selection
from pymc_compat.measures.studies.compare_studies import compare_studies
from pymc_compat.measures.studies.result import StudyComparison
from pymc_compat.plots.canvas import AesByVisuals, Canvas, Visuals, build_segments
from pymc_compat.plots.colors import BLUE, GREY, VERMILION, choose_text_color
from pymc_compat.plots.facets import parse_facet
from pymc_compat.plots.fits import select_labels
from pymc_compat.plots.text import format_row_title

# Numbers of studies above which the tick labels, and the values in the cells, are unreadable.
MAX_PLOTTED_STUDIES = 100
MAX_ANNOTATED_STUDIES = 14
# Each tint covers 25 points of M. The strongest is at M = 0, to emphasise disagreement.
BAND_COUNT = 4
MAX_POINT_PANEL_INCHES = 4
PANEL_KINDS = ("matrix", "studies", "estimates")


def plot_studies(
    studies: StudyComparison | Mapping[Any, Any],
    parameters: str | Sequence[str] | None = None,
    *,
    order: str | Sequence[Hashable] = "compatibility",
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
    """Plot the compatibility of every pair of studies, and of each study with the others.

    The studies have one order in all panels. Saturated cells mark dissimilar posteriors, and
    the ``outlier``, if there is one, is outlined. Bars are ± 2 MCSE for M, and ± 2 posterior SDs
    for the estimates. Up to 100 studies are drawn, and up to 14 with the values of M.

    Parameters
    ----------
    studies : StudyComparison, or a mapping of fits
        The result of `compare_studies`, or its input.
    parameters : str or sequence of str, optional
        Row labels of ``studies.overall``, or whole variables; all by default.
    order : {"compatibility", "given"} or sequence of study names
        By decreasing compatibility, averaged over the plotted parameters; as in the input, which
        suits years; or as listed.
    var_names, filter_vars
        As in `summary`.
    rename, group, coords, sample_dims
        Passed to `compare_studies` along with a mapping of fits.
    plot_collection, backend, labeller, aes_by_visuals, **pc_kwargs
        As in `plot_densities`.
    visuals : mapping of str to mapping or False, optional
        Styles for "cell", "value", "outline", "point", "rest", "estimate", "error", "guide",
        "xticks", "yticks", "title", "xlabel" and "legend".

    Returns
    -------
    PlotCollection
        With the panels ``<parameter> matrix``, ``<parameter> studies`` and
        ``<parameter> estimates``.

    Examples
    --------
    >>> import pymc_compat as pc
    >>> from scipy import stats
    >>> fits = {"A": stats.norm(0, 1), "B": stats.norm(1, 1), "C": stats.norm(4, 1)}
    >>> pc.plot_studies(pc.compare_studies(fits)).data["panel"].values.tolist()
    ['x matrix', 'x studies', 'x estimates']
    """
    labels = None
    if not isinstance(studies, StudyComparison):
        selection = Selection(var_names, filter_vars, group, coords, sample_dims, rename)
        studies = compare_studies(studies, **vars(selection))
    elif (rename, group, coords, sample_dims) != (None, "posterior", None, None):
        raise InputError(
            "rename, group, coords and sample_dims apply to fits. Give them to compare_studies, or "
            "select rows of its result with var_names=."
        )
    elif var_names is not None:
        labels = select_labels(studies.overall.index, var_names, "var_names", filter_vars)
    names = studies.pairwise.get_index("study")
    if len(names) > MAX_PLOTTED_STUDIES:
        raise InputError(
            f"The plot takes up to {MAX_PLOTTED_STUDIES} studies, not {len(names)}; "
            "read `by_study`."
        )
    labels = labels or list(studies.overall.index)
    selected_labels = (
        labels if parameters is None else select_labels(labels, parameters, "parameters")
    )
    ordered = _order_studies(studies, selected_labels, order)
    side_inches = float(np.clip(1.8 + 0.2 * len(names), 2.8, 16))
    margin = 0.08 * max(len(str(name)) for name in names)
    widths = [side_inches, *[min(side_inches, MAX_POINT_PANEL_INCHES)] * 2]
    if not pc_kwargs.keys() & {"col_wrap", "axes"}:
        pc_kwargs["figure_kwargs"] = {"width_ratios": widths, **pc_kwargs.get("figure_kwargs", {})}
    canvas = Canvas(
        {
            f"{label} {kind}": parse_facet(label, kind)
            for label in selected_labels
            for kind in PANEL_KINDS
        },
        panel_size=((sum(widths) + 0.6 + margin) / len(PANEL_KINDS), side_inches + margin),
        panels_per_plot=len(PANEL_KINDS),
        default_column="estimates",
        plot_collection=plot_collection,
        backend=backend,
        aes_by_visuals=aes_by_visuals,
        visuals=visuals,
        **{"col_wrap": len(PANEL_KINDS), **pc_kwargs},
    )
    for label in selected_labels:
        by_study = studies.by_study.loc[label].loc[ordered]
        outlier = studies.overall.loc[label, "outlier"]
        outlier = outlier if outlier in ordered else None
        matrix_panel, studies_panel, estimates_panel = (f"{label} {kind}" for kind in PANEL_KINDS)
        _draw_matrix(canvas, matrix_panel, studies.matrix(label).loc[ordered, ordered], outlier)
        _draw_mean_compatibility(canvas, studies_panel, by_study, outlier)
        _draw_points(canvas, "estimate", estimates_panel, by_study[["mean", "sd"]], outlier)
        canvas.draw("yticks", "yticks", matrix_panel, list(range(len(ordered))), ordered)
        for panel in (matrix_panel, studies_panel, estimates_panel):
            canvas.set_limits(panel, y=(len(ordered) - 0.45, -0.55))
        for panel in (studies_panel, estimates_panel):
            canvas.hide_y_axis(panel)
        canvas.set_labels(estimates_panel, x="posterior mean ± 2 SD")
        canvas.set_labels(matrix_panel, title=format_row_title(label, labeller))
        canvas.set_labels(
            studies_panel,
            title=f"outlier: {outlier}" if outlier is not None else None,
            x="● mean M with the others" + "\n○ M with their pool" * ("compat_rest" in by_study),
        )
    canvas.draw_legend(
        {
            f"M {25 * band}–{25 * band + 25}%": {"color": color, "width": 9}
            for band, color in enumerate(canvas.theme.build_tints(BLUE, BAND_COUNT))
        }
    )
    return canvas.finalize()


def _order_studies(
    studies: StudyComparison, labels: list[str], order: str | Sequence[Hashable]
) -> list[Hashable]:
    names = list(studies.pairwise.get_index("study"))
    if not isinstance(order, str):
        # Compared as text, so that 2019 and "2019" name the same study.
        names_by_text, texts = {str(name): name for name in names}, list(map(str, order))
        if sorted(texts) == sorted(names_by_text):
            return [names_by_text[text] for text in texts]
    elif order == "given":
        return names
    elif order == "compatibility":
        means = studies.by_study.loc[labels, "compat_mean"].groupby(level=1, sort=False).mean()
        return list(means.loc[names].sort_values(ascending=False, kind="stable").index)
    raise InputError(
        f"order must be 'compatibility', 'given' or a list of each of "
        f"{format_names(map(str, names))} once, not {order!r}."
    )


def _draw_matrix(canvas: Canvas, panel: str, matrix: pd.DataFrame, outlier: Hashable) -> None:
    count = len(matrix)
    values = np.where(np.eye(count), np.nan, matrix)
    bands = np.nan_to_num(np.minimum(values // 25, BAND_COUNT - 1), nan=-1).astype(int)
    colors = canvas.theme.build_tints(BLUE, BAND_COUNT)
    for band, color in enumerate(colors):
        # All cells of one colour are one polygon, which has zero area between the cells.
        rows, columns = np.nonzero(bands == band)
        if len(rows):
            x = np.add.outer(columns, [-0.5, -0.5, 0.5, 0.5]).ravel()
            lower, upper = (np.add.outer(rows, [0, half, half, 0]).ravel() for half in (-0.5, 0.5))
            canvas.draw("cell", "fill_between_y", panel, x, lower, upper, color=color, alpha=1)
    if count <= MAX_ANNOTATED_STUDIES:
        for row, column in np.argwhere(bands >= 0).tolist():
            text, color = (
                f"{values[row, column]:.0f}",
                choose_text_color(colors[bands[row, column]]),
            )
            canvas.draw("value", "text", panel, column, row, text, color=color, size=9)
    if canvas.backend == "none":  # `combine_plots` cannot replay tick labels.
        for index, name in enumerate(matrix.index):
            canvas.draw("name", "text", panel, index, index, str(name), color="B1", size=8)
    if outlier is not None:
        x = np.array([0, count, count, 0, 0]) - 0.5
        y = matrix.index.get_loc(outlier) + np.array([-0.5, -0.5, 0.5, 0.5, -0.5])
        canvas.draw("outline", "line", panel, x, y, color=VERMILION, width=2)
    has_horizontal_labels = (
        count <= MAX_ANNOTATED_STUDIES and max(len(str(name)) for name in matrix.index) <= 3
    )
    ticks = list(range(count)), list(matrix.index)
    canvas.draw("xticks", "xticks", panel, *ticks, rotation=0 if has_horizontal_labels else 90)
    canvas.set_limits(panel, x=(-0.55, count - 0.45))


def _draw_mean_compatibility(
    canvas: Canvas, panel: str, by_study: pd.DataFrame, outlier: Hashable
) -> None:
    for visual, column in (("point", "compat_mean"), ("rest", "compat_rest")):
        if column in by_study:
            _draw_points(canvas, visual, panel, by_study[[column, f"mcse_{column}"]], outlier)
    rows = np.arange(len(by_study))
    guides = build_segments(0, rows, 100, rows)
    canvas.draw("guide", "line", panel, *guides, color="B3", width=0.5, alpha=0.4)
    canvas.set_limits(panel, x=(-3, 103))


def _draw_points(
    canvas: Canvas, visual: str, panel: str, points: pd.DataFrame, outlier: Hashable
) -> None:
    """Draw column 0 with bars of ± 2 times column 1. "rest" has open markers, offset downwards."""
    for is_selected, color in (
        (points.index != outlier, GREY),
        (points.index == outlier, VERMILION),
    ):
        if not is_selected.any():
            continue
        value, error = points[is_selected].to_numpy().T
        rows = np.flatnonzero(is_selected) + (0.2 if visual == "rest" else 0)
        bars = build_segments(value - 2 * error, rows, value + 2 * error, rows)
        canvas.draw("error", "line", panel, *bars, color=color, width=1.2)
        face_color = "B0" if visual == "rest" else color
        canvas.draw(
            visual, "scatter", panel, value, rows, size=30, facecolor=face_color, edgecolor=color
        )
