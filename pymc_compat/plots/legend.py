"""A legend above the panels, which wraps to the figure's width on every backend."""

import math
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import xarray as xr
from arviz_plots import PlotCollection
from matplotlib import rcParams
from matplotlib.font_manager import FontProperties

from pymc_compat.plots.text import escape_text

# Sizes on bokeh and plotly.
_ROW_DOTS, _HANDLE_DOTS, _CHARACTER_DOTS = 23, 60, 7
_PLOTLY_TOOLBAR_DOTS = 14

type Entries = Mapping[str, Mapping[str, Any]]


def draw_legend(
    collection: PlotCollection, entries: Entries, user_style: Mapping[str, Any], is_resizable: bool
) -> Any:
    """Draw `entries`, each a line style by its text, and return the backend's legend.

    An entry with a ``marker`` and a ``width`` of 0 has no line. If `is_resizable`, the figure's
    height increases by that of the legend.
    """
    backend, figure = collection.backend, collection.get_viz("figure")
    library = import_module(f"arviz_plots.backend.{backend}")
    labels = [escape_text(text, backend) for text in entries]
    styles = [{"width": 1.6, **style} for style in entries.values()]
    figure_width = import_module(f"{library.__name__}.core").get_figsize(collection)[0][0]
    text_length = max(map(len, entries))
    options: dict[str, Any]
    if backend == "matplotlib":
        em = FontProperties(size=rcParams["legend.fontsize"]).get_size_in_points() / 72
        row_count, column_count = _wrap_entries(
            len(entries), figure_width / (em * (4.4 + 0.58 * text_length))
        )
        if is_resizable:
            figure.set_figheight(figure.get_figheight() + em * (1 + 1.55 * row_count))
        options = {"loc": "outside upper center", "frameon": False, "ncols": column_count}
        options |= {"borderaxespad": 0, "columnspacing": 1.5, **user_style}
        legend = library.legend(collection, styles, labels, **options)
        legend.set_gid("header" if options["loc"] == "outside upper center" else None)
        return legend

    row_count, column_count = _wrap_entries(
        len(entries), (figure_width - 60) / (_HANDLE_DOTS + _CHARACTER_DOTS * text_length)
    )
    height = _ROW_DOTS * row_count + 12
    if backend == "plotly":
        height += _PLOTLY_TOOLBAR_DOTS
        for style in styles:
            style["marker_color"] = style.get("color")
        layout = figure.layout
        layout.height += height * is_resizable
        layout.margin.t = (layout.margin.t or 0) + height
        plot_height = max(layout.height - layout.margin.t - (layout.margin.b or 0), 1)
        position = {"orientation": "h", "yanchor": "bottom", "xanchor": "center", "x": 0.5}
        options = {"legend": position, "legend_y": 1 + 30 / plot_height}
        options |= {"legend_traceorder": "normal", **user_style}
        return library.legend(collection, styles, labels, update_visuals=False, **options)

    # A bokeh legend is clipped to the panel that holds it, so it gets a full-width panel.
    size = {"width": int(figure_width), "height": height, "min_border": 0}
    ranges = {"x_range": (0, 1), "y_range": (0, 1), "toolbar_location": None}
    header = PlotCollection.wrap(
        xr.Dataset({"legend": 0}), backend=backend, figure_kwargs={"subplot_kws": size | ranges}
    )
    panel = header.get_viz("plot")
    panel.axis.visible = panel.grid.visible = False
    panel.outline_line_color = None
    options = {"side": "center", "location": "center", "ncols": column_count, "margin": 0}
    options |= {"padding": 2, "border_line_color": None, "label_standoff": 4}
    options |= {"glyph_width": 32, **user_style}
    legend = library.legend(header, styles, labels, **options)
    stacked = import_module("bokeh.layouts").column(panel, figure, styles=dict(figure.styles))
    collection.viz["figure"] = xr.DataArray(stacked)
    return legend


def _wrap_entries(entry_count: int, max_column_count: float) -> tuple[int, int]:
    """Return the numbers of rows and columns, with the rows as even as possible."""
    row_count = math.ceil(entry_count / max(1, int(max_column_count)))
    return row_count, math.ceil(entry_count / row_count)
