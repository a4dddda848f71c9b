import numpy as np
import pytest
from scipy import stats

import pymc_compat as pc

FITS = {"far": stats.norm(4, 1), "$a_1$": stats.norm(0, 1), "b": stats.norm(0.5, 1)}


@pytest.fixture(scope="module")
def studies():
    return pc.compare_studies(FITS, rest=dict.fromkeys(FITS, stats.norm(0, 1)))


def test_outlier_is_last_and_annotations_match_the_matrix(studies):
    matrix, compatibility, estimates = (
        pc.plot_studies(studies, backend="matplotlib").get_viz("plot").values
    )
    assert [tick.get_text() for tick in matrix.get_yticklabels()] == ["b", r"\$a_1\$", "far"]
    assert compatibility.get_title() == "outlier: far"
    assert [x for points in estimates.collections for x, _ in points.get_offsets()] == [0.5, 0, 4]
    order = ["b", "$a_1$", "far"]
    expected = studies.matrix().loc[order, order].to_numpy()
    assert len(matrix.texts) == 6
    for text in matrix.texts:
        column, row = map(int, text.get_position())
        assert float(text.get_text()) == round(expected[row, column])


@pytest.mark.parametrize("backend", ["bokeh", "plotly"])
def test_other_backends_draw_and_hide_visuals(studies, backend):
    plot = pc.plot_studies(studies, backend=backend, visuals={"value": False})
    assert {"cell", "outline", "point", "rest"} <= set(plot.viz.children)
    assert "value" not in plot.viz.children


def test_parameters_are_selected_by_label_or_variable():
    rng = np.random.default_rng(0)
    fits = {name: {"b": rng.normal(size=(1, 500, 2)), "c": np.ones((1, 500))} for name in "AB"}
    panels = pc.plot_studies(fits, ["c", "b"]).data["panel"].values
    assert panels[::3].tolist() == ["c matrix", "b[0] matrix", "b[1] matrix"]
    with pytest.raises(pc.InputError, match="not 'd'"):
        pc.plot_studies(fits, "d")


@pytest.fixture(scope="module")
def yearly_fits():
    rng = np.random.default_rng(0)
    return {
        year: {name: rng.normal(rng.normal(), size=(1, 400)) for name in ("mu", "tau", "nu")}
        for year in (2019, 2012, 2015, 2013, 2014, 2018, 2016, 2017)
    }


@pytest.fixture(scope="module")
def years(yearly_fits):
    return pc.compare_studies(yearly_fits)


def get_row_order(plot, variable):
    axes = plot.get_viz("plot", variable, column="matrix")
    return [int(tick.get_text()) for tick in axes.get_yticklabels()]


def test_all_panels_have_the_order_of_the_mean_compatibility(years):
    plot = pc.plot_studies(years)
    means = years.by_study["compat_mean"].unstack().mean()
    expected = list(map(int, means.sort_values(ascending=False).index))
    assert [get_row_order(plot, name) for name in ("mu", "tau", "nu")] == [expected] * 3


def test_order_can_be_given_or_listed(years, yearly_fits):
    assert get_row_order(pc.plot_studies(years, "mu", order="given"), "mu") == list(yearly_fits)
    plot = pc.plot_studies(years, "mu", order=range(2012, 2020))
    assert get_row_order(plot, "mu") == list(range(2012, 2020))
    for order in ("alphabetical", [2012], [2012] * 8):
        with pytest.raises(pc.InputError, match="order must be"):
            pc.plot_studies(years, order=order)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"var_names": "tau"}, ["tau"]),
        ({"var_names": ["~tau"]}, ["mu", "nu"]),
        ({"var_names": "^[mn]", "filter_vars": "regex"}, ["mu", "nu"]),
    ],
)
def test_var_names_selects_from_fits_and_from_a_result(years, yearly_fits, options, expected):
    for data in (years, yearly_fits):
        assert list(pc.plot_studies(data, backend="none", **options).data.data_vars) == expected


def test_coords_are_rejected_for_a_result(years):
    with pytest.raises(pc.InputError, match="Give them to compare_studies"):
        pc.plot_studies(years, coords={"site": ["a"]})
