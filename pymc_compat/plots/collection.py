"""The `PlotCollection` that every plot returns."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from importlib import import_module
from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection, visuals

from pymc_compat.plots.facets import Facet

# The axis along which each visual of `add_lines` and `add_bands` is positioned.
REFERENCE_AXES = {visuals.vline: "x", visuals.vspan: "x", visuals.hline: "y", visuals.hspan: "y"}
PLOTLY_TITLE_DOTS = 36
# The margin beyond a value that extends an axis, as a fraction of the axis.
_LIMIT_MARGIN = 0.04


class PanelCollection(PlotCollection):  # type: ignore[misc]
    """A `PlotCollection` that is faceted by variable, and whose panels also have names.

    Attributes
    ----------
    facets : dict of Facet
        By panel name.
    default_column : str or None
        Of a parameter's panels, the one that `map` draws on unless ``coords`` selects another.
    limits : dict
        The fixed range of each axis, by the ``id`` of its target and "x" or "y".
    """

    def __init__(
        self,
        data: xr.Dataset,
        viz: xr.DataTree,
        facets: Mapping[str, Facet],
        default_column: str | None,
        **options: Any,
    ) -> None:
        super().__init__(data, viz, **options)
        self.facets, self.default_column = dict(facets), default_column
        self.limits: dict[tuple[int, str], tuple[float, float]] = {}

    def get_viz(
        self,
        artist_name: str,
        var_name: Hashable = None,
        sel: Mapping[Any, Any] | None = None,
        **sel_kwargs: Any,
    ) -> Any:
        """Return a visual as `PlotCollection.get_viz` does; ``panel=`` selects by panel name."""
        selection = {**(sel or {}), **sel_kwargs}
        if (panel := selection.pop("panel", None)) is not None:
            var_name, coordinates = self.facets[panel]
            selection |= coordinates
        return super().get_viz(artist_name, var_name, selection)

    def get_target(self, var_name: Hashable, selection: Mapping[Any, Any]) -> Any:
        """Return the backend's axes for a selection, in `default_column` unless it has a column."""
        default = {} if self.default_column is None else {"column": self.default_column}
        return super().get_target(var_name, {**default, **selection})

    def map(self, func: Callable[..., Any], func_label: str | None = None, **options: Any) -> None:
        """Call `func` on every panel that matches each subset, and extend fixed axis ranges."""

        def draw_on_targets(values: xr.DataArray, target: Any, **style: Any) -> Any:
            artists = []
            for single_target in list_targets(target):
                artists.append(func(values, target=single_target, **style))
                if func in REFERENCE_AXES:
                    self._extend_limits(single_target, REFERENCE_AXES[func], values)
                elif func is visuals.line_xy and "plot_axis" in values.dims:
                    for axis in "xy":
                        self._extend_limits(single_target, axis, values.sel(plot_axis=axis))
            return artists[0] if artists else None

        super().map(draw_on_targets, func_label or func.__name__, **options)

    def add_title(self, text: str, **options: Any) -> None:
        """Add a title as `PlotCollection.add_title` does, above the legend."""
        figure, is_first = self.get_viz("figure"), "figure_title" not in self.viz
        super().add_title(text, **options)
        if self.backend == "plotly" and is_first:
            figure.layout.margin.t += PLOTLY_TITLE_DOTS
            figure.layout.height += PLOTLY_TITLE_DOTS
            figure.update_layout(title={"y": 1, "yanchor": "top", "pad": {"t": 12}})
        elif self.backend == "bokeh":
            self.get_viz("figure").styles = dict(figure.styles)

    def _extend_limits(self, target: Any, axis: str, values: xr.DataArray) -> None:
        if (ends := self.limits.get((id(target), axis))) is None:
            return
        lower, upper = sorted(ends)
        minimum, maximum = min(lower, np.nanmin(values)), max(upper, np.nanmax(values))
        margin = _LIMIT_MARGIN * (maximum - minimum)
        extended = minimum - margin * (minimum < lower), maximum + margin * (maximum > upper)
        self.limits[id(target), axis] = merge_limits([ends, extended])
        apply_limits(self.backend, target, axis, self.limits[id(target), axis])


class PairCollection(PanelCollection):
    """A collection with a parameter on each axis, on which reference values go by parameter.

    Attributes
    ----------
    axis_facets : dict
        For "x" and "y", the parameter on that axis by panel name.
    """

    axis_facets: dict[str, dict[str, Facet]]

    def map(self, func: Callable[..., Any], func_label: str | None = None, **options: Any) -> None:
        """Call `func` on each panel; a parameter's reference values go to the axes that show it."""
        data = self.data if options.get("data") is None else options["data"]
        if isinstance(data, xr.Dataset):
            arrays = {name: data[name] for name, _ in self.facets.values() if name in data}
            axis = REFERENCE_AXES.get(func, "")
            for panel, (variable, selection) in self.axis_facets.get(axis, {}).items():
                if variable in data:
                    array = data[variable]
                    indexers = {dim: selection[dim] for dim in array.dims if dim in selection}
                    arrays[self.facets[panel].variable] = array.sel(indexers, drop=True)
            options["data"] = xr.Dataset(arrays)
        super().map(func, func_label, **options)


def list_targets(targets: Any) -> list[Any]:
    """Return the backend objects in a result of `PlotCollection.get_target`."""
    candidates = targets.to_numpy().ravel() if isinstance(targets, xr.DataArray) else [targets]
    return list({id(target): target for target in candidates if target is not None}.values())


def merge_limits(ranges: Iterable[tuple[float, float]]) -> tuple[float, float]:
    """Return the range that contains all `ranges`, in the direction of the first.

    >>> merge_limits([(3, 0), (1, 5)])
    (5.0, 0.0)
    """
    ends = np.array(list(ranges), dtype=float)
    lower, upper = float(ends.min()), float(ends.max())
    return (lower, upper) if ends[0, 0] <= ends[0, 1] else (upper, lower)


def apply_limits(backend: str, target: Any, axis: str, ends: tuple[float, float]) -> Any:
    """Set the range of an axis, and return the result of the backend's function."""
    return getattr(import_module(f"arviz_plots.backend.{backend}"), f"{axis}lim")(ends, target)
