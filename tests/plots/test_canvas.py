"""Behaviour common to all plots: backends, literal labels and the arguments of arviz-plots."""

import html
import io

import matplotlib
import numpy as np
import pytest
from arviz_base.labels import MapLabeller
from arviz_plots import PlotCollection
from scipy import stats

import pymc_compat as pc

PLOTS = ["plot_densities", "plot_partition", "plot_summary", "plot_cells"]
NAME_WITH_MARKUP = r"_$$\no_{$$ <b>&amp;\(x\)"


@pytest.fixture(scope="module")
def fit():
    values = np.random.default_rng(0).normal(size=(2, 300))
    return {
        NAME_WITH_MARKUP: values,
        "count": values.round(),
        "mixed": values.clip(0),
        "fixed": 0 * values,
    }


@pytest.mark.parametrize("backend", ["bokeh", "plotly", "none"])
@pytest.mark.parametrize("name", PLOTS)
def test_other_backends_draw_every_kind_of_marginal(fit, name, backend, tmp_path):
    options = {} if name == "plot_densities" else {"n_cells": 3}
    plot = getattr(pc, name)(fit, fit, pooled=fit, backend=backend, **options)
    assert isinstance(plot, PlotCollection)
    assert plot.backend == backend
    if backend != "none":
        plot.savefig(tmp_path / "plot.html")
        page = (tmp_path / "plot.html").read_text()
        assert "mixed" in page
        assert r"$$\\no" not in page


@pytest.mark.parametrize("name", PLOTS)
def test_matplotlib_displays_names_literally(fit, name):
    options = {"var_names": [NAME_WITH_MARKUP]}
    if name == "plot_summary":
        plot = pc.plot_summary(fit, fit, **options)
    else:
        plot = getattr(pc, name)(
            {"first": fit, f"{NAME_WITH_MARKUP}2": fit, "third": fit}, **options
        )
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        plot.get_viz("figure").savefig(svg := io.StringIO(), format="svg")
    svg_text = html.unescape(svg.getvalue())
    assert f">{NAME_WITH_MARKUP}<" in svg_text
    assert name == "plot_summary" or f">{NAME_WITH_MARKUP}2" in svg_text


def test_names_are_escaped_for_plotly_and_bokeh(fit):
    plotly, bokeh = (
        pc.plot_densities(fit, var_names=[NAME_WITH_MARKUP], backend=backend).get_viz("title").text
        for backend in ("plotly", "bokeh")
    )
    assert html.unescape(plotly) == bokeh.replace("\u2060", "") == NAME_WITH_MARKUP
    assert not set("$<") & set(plotly)
    assert "$$" not in bokeh
    assert r"\(" not in bokeh


def test_labeller_formula_is_retained_and_long_title_is_truncated():
    values = np.random.default_rng(0).normal(size=100)
    fit = {"mu": values, "start" + 200 * "x" + "end": values}
    plot = pc.plot_densities(fit, labeller=MapLabeller({"mu": r"$\mu$"}))
    titles = [plot.get_viz("title", name) for name in fit]
    assert titles[0].get_text() == r"$\mu$"
    assert titles[1].get_text() == "start" + 13 * "x" + "…" + 14 * "x" + "end"


def test_visuals_aesthetics_and_figure_arguments_are_applied():
    plot = pc.plot_densities(
        stats.norm(),
        stats.norm(1),
        visuals={"dist": {"width": 5}, "legend": False, "title": False},
        aes_by_visuals={"dist": ["color"]},
        color=["black", "red"],
        figure_kwargs={"figsize": (3, 2)},
    )
    line, figure = plot.get_viz("dist", model="other"), plot.get_viz("figure")
    assert (line.get_linewidth(), line.get_color(), line.get_linestyle()) == (5, "red", "-")
    assert (figure.legends, figure.axes[0].get_title()) == ([], "")
    assert figure.get_size_inches().tolist() == [3, 2]


def test_fits_have_distinct_line_styles():
    plot = pc.plot_densities(stats.norm(), stats.norm(1), pooled=stats.norm(2))
    assert len({line.get_linestyle() for line in plot.get_viz("dist").values.ravel()}) == 3


def test_existing_plot_collection_is_reused(fit):
    first = pc.plot_densities(stats.norm())
    assert pc.plot_densities(stats.norm(9), plot_collection=first) is first
    assert len(first.get_viz("plot").lines) == 2
    lower, upper = first.get_viz("plot").get_xlim()
    assert lower < -2
    assert upper > 11
    with pytest.raises(pc.InputError, match="no panel for"):
        pc.plot_densities(fit, plot_collection=first)


@pytest.mark.parametrize("name", ["plot_densities", "plot_partition", "plot_cells"])
def test_too_many_parameters_are_rejected_before_validation_of_draws(name):
    invalid_draws = np.full((1, 10, 41), np.nan)
    with pytest.raises(pc.InputError, match=r"41 parameters.*var_names"):
        getattr(pc, name)(invalid_draws, invalid_draws)


def test_unknown_backend_is_rejected():
    with pytest.raises(pc.InputError, match="backend"):
        pc.plot_densities(stats.norm(), backend="pdf")
