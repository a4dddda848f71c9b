import io

import numpy as np
import pandas as pd
import pytest
from arviz_base.labels import DimCoordLabeller, MapLabeller
from scipy import stats

import pymc_compat as pc


@pytest.fixture(scope="module")
def fits():
    rng = np.random.default_rng(0)
    reference, other, pooled = (
        {"z": rng.normal(mean, sd, (4, 500, 2)), "a": np.ones((4, 500))}
        for mean, sd in [(0, 1), (1, 1), (0.1, 0.5)]
    )
    return {"reference": reference, "other": other, "pooled": pooled}


def get_points(plot, panel):
    artists = [plot.get_viz(name, panel=panel) for name in ("point", "flagged") if name in plot.viz]
    offsets = np.concatenate([artist.get_offsets() for artist in artists if artist is not None])
    return offsets[offsets[:, 1].argsort(), 0].tolist()


def get_row_labels(plot):
    ticks = plot.get_viz("plot", panel="compat").get_yticklabels()
    return [tick.get_text() for tick in sorted(ticks, key=lambda tick: tick.get_position()[1])]


def test_points_match_the_closed_form():
    plot = pc.plot_summary(stats.norm(), stats.norm(1), pooled=stats.norm(0, 0.5), n_cells=2)
    end = stats.norm.ppf(0.75)
    shifted, narrow = np.diff(stats.norm.cdf([-end, end], [[1], [0]], [[1], [0.5]]))[:, 0]
    bits = [stats.entropy([inside, 1 - inside], base=2) for inside in (shifted, narrow)]
    assert get_points(plot, "compat") == pytest.approx([100 * bits[0]])
    assert get_points(plot, "gain") == pytest.approx([100 * (1 - bits[1])])


@pytest.mark.parametrize("form", ["wide", "long", "xarray", "csv", "fits"])
def test_every_table_format_gives_the_same_plot(fits, form):
    table = pc.summary(**fits)
    if form == "fits":
        plot = pc.plot_summary(**fits)
    elif form == "csv":
        plot = pc.plot_summary(pd.read_csv(io.StringIO(table.to_csv()), index_col=0))
    else:
        plot = pc.plot_summary(pc.summary(**fits, fmt=form))
    assert get_row_labels(plot) == ["z[0]", "z[1]", "a"]
    for column in ("compat", "gain"):
        value, error = table[[column, f"mcse_{column}"]].to_numpy()[:2].T
        np.testing.assert_allclose(get_points(plot, column), value)
        bars = plot.get_viz("error", panel=column).get_xdata().reshape(-1, 3)[:2, :2]
        np.testing.assert_allclose(bars.T, [value - 2 * error, value + 2 * error])
        assert plot.get_viz("undefined", panel=column).get_position()[1] == 2


@pytest.mark.parametrize("row_count", [54, 130])
def test_every_row_has_a_label_that_overlaps_no_other(row_count):
    table = pd.DataFrame({"compat": np.linspace(0, 100, row_count), "mcse_compat": 1.0})
    plot = pc.plot_summary(table)
    assert get_row_labels(plot) == list(map(str, range(row_count)))
    plot.get_viz("figure").draw_without_rendering()
    first, second = plot.get_viz("plot").get_yticklabels()[:2]
    assert not first.get_window_extent().overlaps(second.get_window_extent())


def test_long_table_draws_every_row_within_a_bounded_height():
    table = pd.DataFrame({"compat": np.linspace(0, 100, 1000), "mcse_compat": 1.0, "diagnosis": ""})
    table.loc[7, "diagnosis"] = "few draws"
    plot = pc.plot_summary(table.rename(index={999: "joint"}))
    np.testing.assert_allclose(get_points(plot, "compat"), table["compat"])
    assert plot.get_viz("flagged").get_offsets()[:, 1].tolist() == [7]
    assert (len(get_row_labels(plot)), get_row_labels(plot)[-1]) == (50, "joint")
    assert plot.get_viz("figure").get_figheight() < 12
    assert "one in 20 is labelled" in plot.get_viz("ylabel").get_text()


def test_single_fit_shows_its_fsae():
    plot = pc.plot_summary(stats.norm())
    assert get_points(plot, "fsae_ref") == pytest.approx([(1 - np.log(2)) / 2])


def test_labellers_apply_to_fits_and_to_tables(fits):
    assert (
        get_row_labels(pc.plot_summary(**fits, labeller=DimCoordLabeller()))[0] == "z[z_dim_0: 0]"
    )
    plot = pc.plot_summary(pc.summary(**fits), labeller=MapLabeller({"z": r"$\zeta$"}))
    assert get_row_labels(plot)[0] == r"$\zeta$[0]"


@pytest.mark.parametrize("options", [{"n_cells": 4}, {"var_names": "z"}, {"other": stats.norm()}])
def test_options_that_do_not_apply_to_a_table_are_rejected(fits, options):
    with pytest.raises(pc.InputError, match="drawn as it is"):
        pc.plot_summary(pc.summary(**fits), **options)


def test_empty_table_is_rejected(fits):
    with pytest.raises(pc.InputError, match="no rows"):
        pc.plot_summary(pc.summary(**fits).iloc[:0])
