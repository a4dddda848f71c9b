"""Create the figure for a set of panels, or find them in an existing collection."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from arviz_base import rc_context, rcParams
from arviz_plots import PlotCollection

from pymc_compat._formatting import format_names
from pymc_compat.errors import InputError
from pymc_compat.plots.collection import PanelCollection, list_targets
from pymc_compat.plots.colors import Theme
from pymc_compat.plots.facets import Facet, build_dataset
from pymc_compat.plots.layout import GridLayout

# Bokeh and plotly have larger texts than matplotlib, relative to its 100 dots per inch.
DOTS_PER_INCH = 125
# An aesthetic without a value, which makes `combine_plots` iterate over the series.
SERIES_OVERLAY = "overlay_model"
# Default inches per panel, by the number of columns.
_PANEL_SIZES = {1: (5.5, 3.4), 2: (3.8, 2.9), 3: (2.9, 2.2)}
_INCHES_PER_ROOT_SERIES = 1.5
_PLOTLY_MARGINS = {"l": 60, "r": 20, "t": 35, "b": 62}
_WRAP_ARGUMENTS = ("cols", "col_wrap", "figure_kwargs", "axes", "aes")


class GridRequest(NamedTuple):
    """What a plot needs of its figure; `Canvas` describes the fields."""

    facets: Mapping[str, Facet]
    series: Sequence[str]
    panel_size: tuple[float, float] | None
    default_column: str | None
    pair_facets: Sequence[Facet]


# The axes of each panel, by series if the figure is faceted by series, and otherwise under None.
type Targets = dict[str, dict[str | None, Any]]


def validate_panel_count(count: int) -> None:
    """Reject more panels than ``plot.max_subplots``. Call it before any expensive computation."""
    max_count = rcParams["plot.max_subplots"]
    if max_count is not None and count > max_count:
        raise InputError(
            f"The plot would show {count} parameters or panels, and the limit is {max_count}. "
            "Choose fewer with var_names= or coords=, or raise "
            "arviz.rcParams['plot.max_subplots']."
        )


def create_collection(
    request: GridRequest,
    backend: str,
    theme: Theme,
    options: Mapping[str, Any],
    collection_type: type[PanelCollection],
) -> tuple[PanelCollection, Targets]:
    """Return a new collection and its axes. `options` are those of `PlotCollection.wrap`."""
    data = _build_placeholder_data(request)
    aes, aes_values = _resolve_aesthetics(request.series, theme, options)
    facet_dims = _resolve_facet_dims(options.get("cols"), data)
    # Panels that differ only in dimensions outside `facet_dims` share a cell of the grid.
    cells: dict[Hashable, int] = {}
    located: list[tuple[str, str | None, Facet, int]] = []
    for panel, facet in request.facets.items():
        for series in request.series if "model" in facet_dims else [None]:
            variable, selection = facet.extend(model=series)
            selection = {dim: value for dim, value in selection.items() if dim in facet_dims}
            key = ("__variable__" in facet_dims and variable, *selection.items())
            cell = cells.setdefault(key, len(cells))
            located.append((panel, series, Facet(variable, selection), cell))

    grid = _create_grid(len(cells), request, backend, theme, options)
    viz = xr.DataTree(xr.Dataset({"figure": grid["figure"]}))
    for name in ("plot", "row_index", "col_index"):
        values = grid[name].to_numpy()
        items = [(facet, values[cell]) for _, _, facet, cell in located]
        viz[name] = (
            build_dataset(items).assign_coords(panel=list(request.facets))
            if name == "plot"
            else build_dataset(items, fill_value=-1).astype(int)
        )
    targets: Targets = {panel: {} for panel in request.facets}
    for panel, series, _, cell in located:
        targets[panel][series] = grid["plot"].to_numpy()[cell]
    collection = collection_type(
        data, viz, request.facets, request.default_column, backend=backend, aes=aes, **aes_values
    )
    return collection, targets


def find_targets(
    collection: PlotCollection, facets: Mapping[str, Facet], series: Sequence[str]
) -> Targets:
    """Return the axes of an existing collection that have the variables and labels of `facets`."""
    if not isinstance(collection, PlotCollection):
        raise InputError(
            f"plot_collection must be a PlotCollection, not a {type(collection).__name__}."
        )
    targets: Targets = {}
    for panel, facet in facets.items():
        targets[panel] = {
            name: _find_target(collection, panel, facet.extend(model=name))
            for name in (series if series and "model" in collection.facet_dims else [None])
        }
    if missing := [
        panel for panel in facets if any(target is None for target in targets[panel].values())
    ]:
        raise InputError(
            f"plot_collection has no panel for {format_names(missing)}. Pass one that is faceted "
            "by the same variables and coordinates, such as a previous result of the same plot."
        )
    return targets


def _find_target(collection: PlotCollection, panel: str, facet: Facet) -> Any:
    """Return the one target that matches `facet`, or None."""
    if "column" in facet.selection and not {"column", "panel"} & collection.facet_dims:
        return None
    try:
        matches = collection.get_viz("plot", facet.variable, {**facet.selection, "panel": panel})
    except KeyError:
        return None
    targets = list_targets(matches)
    return targets[0] if len(targets) == 1 else None


def _build_placeholder_data(request: GridRequest) -> xr.Dataset:
    """Return zeros with the variables and dimensions that arviz-plots' helpers iterate over."""
    items = [
        (
            Facet(
                variable, {dim: label for dim, label in selection.items() if dim != "column"}
            ).extend(model=name),
            0,
        )
        for variable, selection in (*request.facets.values(), *request.pair_facets)
        for name in [*request.series] or (None,)
    ]
    return build_dataset(items, 0).astype(float).assign_coords(panel=list(request.facets))


def _resolve_facet_dims(cols: Sequence[Hashable] | None, data: xr.Dataset) -> set[Hashable]:
    available = ["__variable__", *data.dims, "column"]
    default = set(available) - {"model"}
    if cols is None:
        return default
    if isinstance(cols, str) or not set(cols) <= set(available):
        raise InputError(f"cols must be a list from {format_names(available)}, not {cols!r}.")
    return {*cols, "column"} | (default if "panel" in cols else set())


def _resolve_aesthetics(
    series: Sequence[str], theme: Theme, options: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the dimensions of each aesthetic, and the values that it cycles through."""
    values = {key: value for key, value in options.items() if key not in _WRAP_ARGUMENTS}
    aes: dict[str, Any] = {SERIES_OVERLAY: ["model"]} if series else {}
    # Without a mapping, a single series admits further plots whose data lack a model dimension.
    mapped = [*values, *(("color", "linestyle") if len(series) > 1 else ())]
    aes |= {key: ["model"] for key in ("color", "linestyle", "marker") if series and key in mapped}
    aes |= options.get("aes", {})
    if unknown := [key for key in values if not aes.get(key)]:
        raise InputError(
            f"The plot has no argument {format_names(unknown)}. Besides its own, it takes "
            f"{', '.join(_WRAP_ARGUMENTS)} and values for the aesthetics that aes= maps."
        )
    if aes.get("color"):
        count = len(series) if list(aes["color"]) == ["model"] else len(theme.palette)
        values.setdefault("color", theme.build_palette(count))
    return aes, values


def _create_grid(
    count: int,
    request: GridRequest,
    backend: str,
    theme: Theme,
    options: Mapping[str, Any],
) -> xr.DataTree:
    """Return the ``viz`` tree of a figure with `count` cells along one dimension."""
    col_wrap = options.get("col_wrap") or (count if count < 4 else min(5, math.ceil(count**0.5)))
    column_count, row_count = min(col_wrap, count), math.ceil(count / col_wrap)
    width, height = request.panel_size or _PANEL_SIZES.get(column_count, _PANEL_SIZES[3])
    inches = np.array([width * column_count, height * row_count])
    # A small figure is enlarged for many series, so that their legend does not dominate it.
    inches *= max(1, min(len(request.series) ** 0.5 * _INCHES_PER_ROOT_SERIES, 12) / inches[0])
    user_figure = options.get("figure_kwargs") or {}
    figure_kwargs: dict[str, Any] = {}
    if backend == "matplotlib":
        figure_kwargs["layout"] = GridLayout()
    if "figsize" not in user_figure:
        size = inches * theme.font_scale if backend == "matplotlib" else inches * DOTS_PER_INCH
        units = "inches" if backend == "matplotlib" else "dots"
        figure_kwargs |= {"figsize": tuple(size.tolist()), "figsize_units": units}
    if backend == "plotly":
        figure_kwargs["plot_hspace"] = min(75 / DOTS_PER_INCH / inches[0], 0.4 / column_count)
        figure_kwargs["vertical_spacing"] = min(100 / DOTS_PER_INCH / inches[1], 0.5 / row_count)
    with rc_context({"plot.max_subplots": None}):
        viz: xr.DataTree = PlotCollection.wrap(
            xr.Dataset({"values": ("cell", np.zeros(count))}, {"cell": range(count)}),
            ["cell"],
            col_wrap,
            backend,
            figure_kwargs={**figure_kwargs, **user_figure},
            axes=options.get("axes"),
        ).viz
    figure = viz["figure"].item()
    if backend == "matplotlib" and options.get("axes") is None:
        for axes in viz["plot"].to_numpy():
            axes.spines[["top", "right"]].set_visible(False)
            # Fewer ticks draw faster, and long labels do not overlap.
            axes.locator_params(nbins=4 if count > 2 else 6)
    elif backend == "plotly":
        figure.update_layout(margin=_PLOTLY_MARGINS)
        # Each cell has a blank title, and plotly copies all annotations whenever one is added.
        figure.layout.annotations = ()
    elif backend == "bokeh":
        for panel in viz["plot"].to_numpy():
            panel.min_border = 12
        figure.styles = {"background-color": theme.background}
    return viz
