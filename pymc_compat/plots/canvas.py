"""Named panels of an arviz-plots collection, with one drawing interface. Every plot draws on it."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np
import xarray as xr
from arviz_base import rcParams
from arviz_plots import PlotCollection
from numpy.typing import ArrayLike

from pymc_compat._validation import validate_choice
from pymc_compat.plots.artists import ArtistRegistry
from pymc_compat.plots.collection import PairCollection, PanelCollection, apply_limits, merge_limits
from pymc_compat.plots.colors import GREY, Theme
from pymc_compat.plots.facets import Facet, to_node_name
from pymc_compat.plots.grid import (
    GridRequest,
    create_collection,
    find_targets,
    validate_panel_count,
)
from pymc_compat.plots.legend import Entries, draw_legend
from pymc_compat.plots.text import Markup, escape_text

BACKENDS = ("matplotlib", "bokeh", "plotly", "none")
LINE_AES = ("color", "linestyle")
POINT_AES = ("color", "marker")

type Visuals = Mapping[str, Mapping[str, Any] | bool]
type AesByVisuals = Mapping[str, Sequence[str]]

# The index of the text argument of each arviz-plots backend function that takes text.
_TEXT_ARGUMENT_INDEX = {"title": 0, "xlabel": 0, "ylabel": 0, "xticks": 1, "yticks": 1, "text": 2}
# Circle, square, diamond and triangle. The other default markers are hard to see on a line.
_MARKERS = ("C0", "C5", "C4", "C2")


def build_segments(x0: ArrayLike, y0: ArrayLike, x1: ArrayLike, y1: ArrayLike) -> tuple[Any, Any]:
    """Return the x and y of one polyline whose segments are separated by NaN, as for error bars."""
    ends = np.broadcast_arrays(x0, x1, np.nan, y0, y1, np.nan)
    return np.column_stack(ends[:3]).ravel(), np.column_stack(ends[3:]).ravel()


class Canvas:
    """Named panels of a `PlotCollection`, with one drawing interface for all backends.

    The collection is faceted by variable. Its dimension ``model`` holds the `series`, which differ
    in colour, line style and marker.

    Parameters
    ----------
    panels : mapping of str to Facet, or sequence of str
        Distinct names, in row-major order. A name without a facet is a scalar variable.
    series : sequence of str
        The names of the groups that colour distinguishes, such as the fits.
    panel_size : (float, float)
        Inches for each panel, unless ``figure_kwargs`` has a ``figsize``.
    panels_per_plot : int
        The number of panels that count as one against ArviZ's ``plot.max_subplots``.
    default_column : str
        Of a parameter's several panels, the one that ``add_lines`` draws on; all by default.
    axis_facets : dict
        For "x" and "y", the parameter on that axis by panel name, if each panel shows a pair.
    plot_collection, backend, aes_by_visuals, visuals, **pc_kwargs
        The user's arguments, as in arviz-plots.
    """

    def __init__(
        self,
        panels: Mapping[str, Facet] | Sequence[str],
        series: Sequence[str] = (),
        *,
        panel_size: tuple[float, float] | None = None,
        panels_per_plot: int = 1,
        default_column: str | None = None,
        axis_facets: dict[str, dict[str, Facet]] | None = None,
        plot_collection: PlotCollection | None = None,
        backend: str | None = None,
        aes_by_visuals: AesByVisuals | None = None,
        visuals: Visuals | None = None,
        **pc_kwargs: Any,
    ) -> None:
        self.panels, self.series = list(panels), list(series)
        self._facets = (
            panels
            if isinstance(panels, Mapping)
            else {panel: Facet(to_node_name(panel), {}) for panel in panels}
        )
        self._visuals, self._aes_by_visuals = visuals or {}, aes_by_visuals or {}
        self._figure_kwargs = pc_kwargs.get("figure_kwargs") or {}
        self._is_new = plot_collection is None
        self._is_resizable = self._is_new and not (
            "figsize" in self._figure_kwargs or "axes" in pc_kwargs
        )
        if plot_collection is None:
            validate_panel_count(len(self.panels) // panels_per_plot)
            backend = backend or rcParams["plot.backend"]
            validate_choice("backend", backend, BACKENDS)
        else:
            self._targets = find_targets(plot_collection, self._facets, self.series)
            backend = plot_collection.backend
        self.backend: str = backend
        # `combine_plots` records with the backend "none", and replays on another.
        self._output_backend = rcParams["plot.backend"] if backend == "none" else backend
        self.theme = Theme(self._output_backend)
        if plot_collection is None:
            pairs = [facet for facets in (axis_facets or {}).values() for facet in facets.values()]
            plot_collection, self._targets = create_collection(
                GridRequest(self._facets, self.series, panel_size, default_column, pairs),
                backend,
                self.theme,
                pc_kwargs,
                PairCollection if axis_facets else PanelCollection,
            )
            if axis_facets:
                plot_collection.axis_facets = axis_facets
        self.collection = plot_collection
        self._library = import_module(f"arviz_plots.backend.{backend}")
        self._artists = ArtistRegistry(self._facets)
        self._limits: dict[tuple[str, str], tuple[float, float]] = {}
        self._aesthetics: dict[Hashable, dict[str, Any]] = {}
        self._series_styles = self._build_series_styles()
        self._panel_counts = Counter(
            id(target) for targets in self._targets.values() for target in targets.values()
        )
        self._titled_targets: set[int] = set()

    def get_target(self, panel: str) -> Any:
        """Return the backend's axes or figure object for a panel; the first, if it has several."""
        return next(iter(self._targets[panel].values()))

    def draw(
        self,
        visual: str,
        function: str,
        panel: str,
        *arguments: Any,
        series: str | None = None,
        aes: Sequence[str] = ("color",),
        **style: Any,
    ) -> None:
        """Call a function of arviz-plots' backend, such as "line", "scatter" or "title".

        `visual` is the name under which the user may restyle or hide the element. It takes the
        aesthetics `aes` from `series`. Text is escaped, and colours follow the active style. A
        marker's ``size`` is its area.
        """
        user_style = self._visuals.get(visual, True)
        if user_style is False:
            return
        if function == "scatter" and self._output_backend == "bokeh" and "size" in style:
            style["size"] = np.sqrt(style["size"])
        if function in ("text", "scatter") and self.backend == "matplotlib" and "size" in style:
            style["size"] = style["size"] * self.theme.font_scale
        if function == "title" and self.backend == "matplotlib":
            style["y"] = 1  # Automatic positioning measures both axes at every draw.
        style = self._resolve_colors(style)
        aes = self._aes_by_visuals.get(visual, () if series is None else aes)
        style |= self._get_aesthetics(aes, panel, series) if aes else {}
        style |= {} if user_style is True else user_style
        positional = list(arguments)
        if (text_index := _TEXT_ARGUMENT_INDEX.get(function)) is not None:
            text = positional[text_index]
            positional[text_index] = (
                escape_text(text, self._output_backend)
                if isinstance(text, str)
                else [escape_text(item, self._output_backend) for item in text]
            )
        for name, target in self._targets[panel].items():
            if name is None or series in (None, name):
                artist = getattr(self._library, function)(*positional, target, **style)
                self._artists.add(visual, function, panel, name or series, artist)

    def set_labels(
        self, panel: str, *, title: str | None = None, x: str | None = None, y: str | None = None
    ) -> None:
        """Draw the visuals "title", "xlabel" and "ylabel" of a panel."""
        if title is not None and (self._is_new or "title" not in self.collection.viz.children):
            self._draw_title(panel, title)
        for visual, text in (("xlabel", x), ("ylabel", y)):
            if text is not None:
                self.draw(visual, visual, panel, text)

    def set_limits(
        self, panel: str, x: tuple[float, float] | None = None, y: tuple[float, float] | None = None
    ) -> None:
        """Set the range of either axis. Shared axes get the union of their ranges."""
        self._limits |= {(panel, axis): ends for axis, ends in (("x", x), ("y", y)) if ends}

    def hide_y_axis(self, panel: str) -> None:
        """Remove the vertical axis, as ArviZ does for densities."""
        if self._visuals.get("remove_axis", True) is not False:
            self._configure_axes(panel, "remove_axis", axis="y")

    def hide_y_labels(self, panel: str) -> None:
        """Remove the tick labels of a vertical axis that repeats its neighbour's."""
        self._configure_axes(panel, "set_ticklabel_visibility", axis="y", visible=False)

    def mark_undefined(self, panel: str, reason: str) -> None:
        """Replace the axes of a panel by the reason why it is empty."""
        if self._panel_counts[id(self.get_target(panel))] == 1:
            self.draw("undefined", "text", panel, 0, 0, reason, color=GREY)
            self.set_limits(panel, x=(-1, 1), y=(-1, 1))
            self._configure_axes(panel, "remove_axis", axis="both")

    def get_series_style(self, series: str, aes: Sequence[str] = LINE_AES) -> dict[str, Any]:
        """Return the aesthetics of a series, as for an entry of `draw_legend`."""
        return self._get_aesthetics(aes, self.panels[0], series)

    def draw_legend(self, entries: Entries | None = None, aes: Sequence[str] = LINE_AES) -> None:
        """Draw a legend above the panels: of the series, or of `entries` with their line styles."""
        user_style = self._visuals.get("legend", True)
        if entries is None:
            no_line = {"width": 0} if "marker" in aes and "linestyle" not in aes else {}
            entries = {name: self.get_series_style(name, aes) | no_line for name in self.series}
        has_legend = "legend" in self.collection.viz.children
        if user_style is False or not entries or has_legend or self.backend == "none":
            return
        legend = draw_legend(
            self.collection,
            {text: self._resolve_colors(style) for text, style in entries.items()},
            {} if user_style is True else user_style,
            self._is_resizable,
        )
        self.collection.viz["legend/model"] = xr.DataArray(np.fromiter([legend], object)[0, ...])

    def finalize(self) -> PlotCollection:
        """Return the collection, with each visual stored by facet, and by series if it has one."""
        self._apply_limits()
        self._artists.store(self.collection)
        return self.collection

    def _draw_title(self, panel: str, title: str) -> None:
        """Title each of a panel's axes once; axes that several panels share get their variables."""
        for name, target in self._targets[panel].items():
            if id(target) in self._titled_targets:
                continue
            self._titled_targets.add(id(target))
            text = title
            if self._panel_counts[id(target)] > 1:
                sharing = [key for key in self.panels if self._targets[key].get(name) is target]
                text = ", ".join(dict.fromkeys(self._facets[key].variable for key in sharing))
            if name is not None:
                parts = (escape_text(part, self._output_backend) for part in (text, name))
                text = Markup(": ".join(parts))
            self.draw("title", "title", panel, text, series=name, aes=())

    def _configure_axes(self, panel: str, function: str, **options: Any) -> None:
        for name, target in self._targets[panel].items():
            result = getattr(self._library, function)(target, **options)
            if self.backend == "none":
                self._artists.add(function, function, panel, name, result)

    def _apply_limits(self) -> None:
        """Give each axis the union of the ranges of all plots that it shows or is linked to."""
        if isinstance(self.collection, PanelCollection):
            stored_limits = self.collection.limits
        elif set(self.collection.viz.children) <= {"plot", "row_index", "col_index"}:
            stored_limits = {}
        else:
            return  # The axes scale automatically, to include the other library's visuals.
        ranges: dict[Hashable, list[tuple[float, float]]] = defaultdict(list)
        members = []
        for (panel, axis), ends in self._limits.items():
            for name, target in self._targets[panel].items():
                key = (axis, self._get_sharing_group(panel, name, axis) or id(target))
                ranges[key] += [ends, stored_limits.get((id(target), axis), ends)]
                members.append((panel, name, axis, target, key))
        for panel, name, axis, target, key in members:
            stored_limits[id(target), axis] = ends = merge_limits(ranges[key])
            result = apply_limits(self.backend, target, axis, ends)
            if self.backend == "none":
                self._artists.add(f"{axis}lim", f"{axis}lim", panel, name, result)

    def _get_sharing_group(self, panel: str, series: str | None, axis: str) -> str | None:
        """Return a key that is common to the axes that ``sharex`` or ``sharey`` links."""
        mode = self._figure_kwargs.get(f"share{axis}")
        if mode in ("row", "col"):
            return f"{mode} {self.collection.get_viz(f'{mode}_index', panel=panel, model=series)}"
        return "all" if mode in (True, "all") else None

    def _resolve_colors(self, style: Mapping[str, Any]) -> dict[str, Any]:
        return {
            key: self.theme.resolve_color(value) if key.endswith("color") else value
            for key, value in style.items()
        }

    def _build_series_styles(self) -> dict[str, dict[str, Any]]:
        """Return default aesthetics, which differ from those that the collection already uses."""
        names = list(self.collection.data.indexes.get("model", [] if self._is_new else [None]))
        names += [name for name in self.series if name not in names]
        return {
            name: {"color": color, "linestyle": f"C{index % 4}", "marker": _MARKERS[index % 4]}
            for index, (name, color) in enumerate(
                zip(names, self.theme.build_palette(len(names)), strict=True)
            )
        }

    def _get_aesthetics(self, aes: Sequence[str], panel: str, series: str | None) -> dict[str, Any]:
        """Return each of `aes` from the collection's mapping, or else the default for `series`."""
        variable, selection = self._facets[panel].extend(model=series)
        if series not in self.collection.data.indexes.get("model", ()):
            selection = {dim: value for dim, value in selection.items() if dim != "model"}
        defaults = self._series_styles[series] if series is not None else {}
        style = {key: defaults[key] for key in aes if key in defaults}
        for key in self.collection.aes_set.intersection(aes):
            name = variable if variable in self.collection.aes_data_vars[key] else "mapping"
            dims = self.collection.aes_dims.get((key, name))
            if dims is not None and set(dims) <= selection.keys():
                cache_key = (key, name, *(selection[dim] for dim in dims))
                if cache_key not in self._aesthetics:
                    values = self.collection.get_aes_kwargs([key], variable, selection)
                    self._aesthetics[cache_key] = values
                style |= self._aesthetics[cache_key]
        return style
