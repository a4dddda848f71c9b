"""The helpers, faceting, styles and labellers of ArviZ work on every plot."""

import arviz_plots as azp
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from arviz_base.labels import MapLabeller
from matplotlib.colors import to_hex

import pymc_compat as pc

BACKENDS = ["matplotlib", "bokeh", "plotly"]


def simulate_fit(shift):
    values = np.random.default_rng(shift).normal(5 + shift, size=(2, 200, 3))
    posterior = xr.Dataset(
        {
            "mu": (("chain", "draw"), values[..., 0]),
            "b": (("chain", "draw", "site"), values[..., 1:]),
        },
        {"site": ["z", "a"]},
    )
    return xr.DataTree.from_dict({"posterior": posterior})


FITS = {"old": simulate_fit(0), "new": simulate_fit(1)}


def find_panels_with_line(plot, value, axis="x"):
    """Return the panels that show a reference line at `value` within their limits."""
    panels = []
    for panel in plot.data["panel"].values.tolist():
        axes = plot.get_viz("plot", panel=panel)
        lower, upper = sorted(getattr(axes, f"get_{axis}lim")())
        positions = [list(getattr(line, f"get_{axis}data")()) for line in axes.lines]
        if [value, value] in positions and lower < value < upper:
            panels.append(panel)
    return panels


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("plot_densities", ["b[z]", "b[a]"]),
        ("plot_partition", ["b[z]", "b[a]"]),
        ("plot_cells", ["b[z]", "b[a]"]),
        ("plot_studies", ["b[z] estimates", "b[a] estimates"]),
        ("plot_joint", ["b[a] vs b[z]"]),
        (
            "plot_entropy",
            ["b[z]: FSAE", "b[z]: GFSAE, k₁ = 1", "b[a]: FSAE", "b[a]: GFSAE, k₁ = 1"],
        ),
    ],
)
def test_add_lines_draws_on_the_named_variable(name, expected):
    plot = azp.add_lines(getattr(pc, name)(FITS), {"b": -3.0})
    assert find_panels_with_line(plot, -3.0) == expected


def test_add_lines_takes_a_number_a_dataset_and_a_column():
    plot = azp.add_lines(pc.plot_partition(FITS), 0.25)
    assert find_panels_with_line(plot, 0.25) == ["mu", "b[z]", "b[a]"]
    means = FITS["old"].posterior.to_dataset().mean(["chain", "draw"])
    azp.add_lines(plot, means)
    assert find_panels_with_line(plot, means["b"].sel(site="a").item()) == ["b[a]"]
    plot.coords = {"column": "cells"}
    azp.add_lines(plot, {"mu": 0.75}, orientation="horizontal")
    plot.coords = None
    assert find_panels_with_line(plot, 0.75, "y") == ["mu cells"]


def test_add_lines_on_the_summary_and_the_vertical_axis_of_pairs():
    plot = azp.add_lines(pc.plot_summary(*FITS.values()), {"compat": 80.0})
    assert find_panels_with_line(plot, 80.0) == ["compat"]
    plot = azp.add_lines(pc.plot_joint(FITS), {"b": 1.0}, orientation="horizontal")
    assert len(find_panels_with_line(plot, 1.0, "y")) == 3


@pytest.mark.parametrize("backend", BACKENDS)
def test_helpers_work_on_each_backend(backend):
    plot = pc.plot_densities(FITS, var_names="mu", backend=backend)
    azp.add_lines(plot, 0)
    azp.add_bands(plot, [(1, 2)])
    plot.add_title("Title")
    plot.add_legend("model")
    assert plot.get_viz("ref_band", "mu") is not None
    assert plot.limits[id(plot.get_viz("plot")), "x"][0] < 0


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("name", "panel_count"),
    [
        ("plot_densities", 1),
        ("plot_cells", 1),
        ("plot_partition", 2),
        ("plot_entropy", 2),
        ("plot_studies", 3),
    ],
)
def test_combine_plots_replays_every_visual(name, panel_count, backend):
    function = getattr(pc, name)
    plots = [(azp.plot_dist, {}), (function, {})]
    combined = azp.combine_plots(FITS, plots, var_names=["mu"], backend=backend)
    assert combined.viz["plot"].size == 1 + panel_count
    if backend == "matplotlib":
        expected_axes = function(FITS, var_names=["mu"]).get_viz("figure").axes
        for axes, expected in zip(combined.viz["plot"].values[1:], expected_axes, strict=True):
            assert describe_axes(axes) == describe_axes(expected)


def describe_axes(axes):
    lines = [
        (to_hex(line.get_color()), np.nansum(line.get_xydata()))
        for line in axes.lines
        if len(line.get_xydata())
    ]
    return sorted(lines), len(axes.collections), axes.get_title(), axes.get_xlabel()


@pytest.mark.parametrize("backend", BACKENDS)
def test_densities_draw_onto_plot_dist(backend):
    base = azp.plot_dist(FITS["old"], backend=backend)
    assert pc.plot_densities(FITS, plot_collection=base) is base
    if backend == "matplotlib":
        axes, line = base.get_viz("plot", "b", site="a"), base.get_viz("dist", "b", site="a")
        assert all(curve.axes is axes for curve in line.values)
        assert axes.get_title() == "b\na"


def test_fits_keep_the_colors_of_plot_dist():
    base = azp.plot_dist(FITS)
    expected = base.get_viz("dist", "mu", model="new").get_color()
    pc.plot_densities(FITS, plot_collection=base)
    assert base.get_viz("dist", "mu", model="new").get_color() == expected


@pytest.mark.parametrize("data", [FITS, FITS["old"]], ids=["named", "single"])
def test_plot_dist_draws_onto_densities(data):
    plot = pc.plot_densities(data)
    axes = plot.get_viz("plot", panel="b[a]")
    line_count = len(axes.lines)
    azp.plot_dist(data, plot_collection=plot)
    assert len(axes.lines) >= 2 * line_count


def test_cols_separates_the_fits_or_overlays_the_elements():
    plot = pc.plot_densities(FITS, cols=["__variable__", "site", "model"])
    axes = plot.get_viz("plot", "b", site="a", model="new")
    assert (axes.get_title(), len(axes.lines)) == ("b[a]: new", 1)
    plot = pc.plot_densities(FITS["old"], cols=["__variable__"], aes={"color": ["site"]})
    axes = plot.get_viz("plot", "b")
    assert (axes.get_title(), len({line.get_color() for line in axes.lines})) == ("b", 2)


@pytest.mark.parametrize(
    ("options", "message"), [({"cols": ["county"]}, "cols must be"), ({"kind": "hist"}, "kind")]
)
def test_unknown_arguments_are_named(options, message):
    with pytest.raises(pc.InputError, match=message):
        pc.plot_densities(FITS, **options)


def test_shared_axis_contains_every_panel():
    values = np.random.default_rng(0).normal(size=500)
    plot = pc.plot_densities({"a": values, "b": values + 50}, figure_kwargs={"sharex": True})
    lower, upper = plot.get_viz("plot", "a").get_xlim()
    assert lower < -2 < 52 < upper


@pytest.mark.parametrize("name", ["model", "column", "panel", "mg/kg", "plot"])
def test_variable_names_do_not_collide_with_the_collection(name):
    fit = {name: np.random.default_rng(0).normal(size=200)}
    assert pc.plot_partition(fit, fit).get_viz("title", panel=name).get_text() == name


def test_labeller_maps_coordinates():
    plot = pc.plot_densities(FITS, labeller=MapLabeller(coord_map={"site": {"a": "Aarhus"}}))
    assert plot.get_viz("title", "b", site="a").get_text() == "b[Aarhus]"


def test_style_sets_the_colors():
    with plt.style.context("arviz-vibrant"):
        assert pc.plot_densities(FITS).get_viz("dist", "mu", model="new").get_color() == "#f15c58"
