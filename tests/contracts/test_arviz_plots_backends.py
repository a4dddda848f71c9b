"""The backend interface of arviz-plots, which `plots.canvas` calls positionally."""

import inspect
from importlib import import_module

import pytest
import xarray as xr
from arviz_plots import PlotCollection

BACKENDS = ["matplotlib", "bokeh", "plotly", "none"]
POSITIONAL_PARAMETERS = {
    "title": ["string", "target"],
    "xlabel": ["string", "target"],
    "ylabel": ["string", "target"],
    "xticks": ["ticks", "labels", "target"],
    "yticks": ["ticks", "labels", "target"],
    "text": ["x", "y", "string", "target"],
    "line": ["x", "y", "target"],
    "scatter": ["x", "y", "target"],
    "fill_between_y": ["x", "y_bottom", "y_top", "target"],
    "legend": ["plot_collection", "kwarg_list", "label_list"],
}


def test_backend_functions_take_their_data_before_the_target():
    # The "none" backend defines the interface. The others hide their signatures in decorators.
    module = import_module("arviz_plots.backend.none")
    for name, expected in POSITIONAL_PARAMETERS.items():
        parameters = list(inspect.signature(getattr(module, name)).parameters)
        assert parameters[: len(expected)] == expected, name


@pytest.mark.parametrize("backend", BACKENDS)
def test_legend_accepts_update_visuals(backend):
    module = import_module(f"arviz_plots.backend.{backend}")
    assert "update_visuals" in inspect.signature(module.legend).parameters


def test_collection_reads_artists_that_are_assigned_to_viz():
    data = xr.Dataset({"values": ("panel", [0.0, 0.0])}, {"panel": ["a", "b"]})
    collection = PlotCollection.wrap(data, ["panel"], 2, "none")
    assert collection.viz["plot"].dims == ("panel",)
    artists = xr.Dataset({"values": ("panel", ["first", "second"])}, data.coords)
    collection.viz["curve"] = xr.DataTree(artists)
    assert collection.get_viz("curve", panel="b") == "second"
