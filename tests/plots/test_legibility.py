"""Colours are distinct, and texts neither overlap nor leave the figure."""

import itertools

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.colors import to_rgb
from scipy import stats

import pymc_compat as pc


def simulate_fits(count, variables=("a", "b")):
    rng = np.random.default_rng(0)
    return {
        f"study {index}": {name: rng.normal(size=(1, 1000)) for name in variables}
        for index in range(count)
    }


@pytest.mark.parametrize("count", [8, 11, 30])
def test_each_fit_has_its_own_color(count):
    plot = pc.plot_densities(simulate_fits(count, "a"))
    assert len({line.get_color() for line in plot.get_viz("dist").values}) == count


def test_many_fits_share_the_points_of_a_joint_panel():
    plot = pc.plot_joint(simulate_fits(8))
    assert [len(points.get_offsets()) for points in plot.get_viz("scatter").values] == [250] * 8
    assert plot.get_viz("plot").get_children().index(plot.get_viz("contour")) > 8


@pytest.mark.parametrize("style", ["default", "dark_background", "arviz-tumma"])
def test_contours_contrast_with_the_background(style):
    with plt.style.context(style):
        plot = pc.plot_joint(stats.multivariate_normal([0, 0]))
    colors = plot.get_viz("contour").get_color(), plot.get_viz("plot").get_facecolor()
    assert np.ptp([np.mean(to_rgb(color)) for color in colors]) > 0.8


@pytest.mark.parametrize("style", ["default", "arviz-variat"])
@pytest.mark.parametrize("name", ["plot_partition", "plot_cells", "plot_joint", "plot_studies"])
def test_title_legend_and_panels_do_not_overlap(name, style):
    with plt.style.context(style):
        plot = getattr(pc, name)(simulate_fits(3))
        plot.add_title("A title")
        figure = plot.get_viz("figure")
        figure.supxlabel("A caption")
        figure.draw_without_rendering()
    boxes = [artist.get_tightbbox() for artist in (*figure.texts, *figure.legends, *figure.axes)]
    assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))
    assert all(figure.bbox.contains(x, y) for box in boxes for x, y in box.get_points())


def test_bokeh_legend_spans_the_figure():
    plot = pc.plot_studies(simulate_fits(3, "a"), backend="bokeh")
    header, grid = plot.get_viz("figure").children
    assert len(header.legend.items) == 4
    assert header.width == sum(panel.width for panel, *_ in grid.children)


def test_plotly_title_gets_its_own_margin():
    plot = pc.plot_densities(simulate_fits(2, "a"), backend="plotly")
    layout = plot.get_viz("figure").layout
    margin = layout.margin.t
    plot.add_title("A title")
    assert layout.margin.t > margin + 20
