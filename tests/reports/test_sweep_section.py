"""The report and the plot of a sweep's decision."""

import html
import re
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_compat as pc

DECISION = "P(treated - control < 0) > 0.975"


@pytest.fixture(scope="module")
def sweep():
    with pm.Model() as model:
        control, treated = pm.Beta("control", 1, 1), pm.Beta("treated", 2, 3)
        pm.Binomial("controls", [60, 100, 200], control, observed=[19, 30, 62])
        pm.Binomial("<treated>", 120, treated, observed=25)
    historical = {"controls": [False, True, True]}
    row_weights = {"controls": [1, 1, 0.5]}
    return pc.power_sweep(
        model, historical, row_weights=row_weights, random_seed=7, progressbar=False
    )


def read_rows(page):
    rows = re.findall(r"<tr>(.*?)</tr>", page, re.DOTALL)
    return [list(map(html.unescape, re.findall(r">([^<>]*)</t[hd]>", row))) for row in rows]


@pytest.fixture(scope="module")
def page(sweep, tmp_path_factory):
    """The report on a saved sweep, which has no model to consult."""
    directory = tmp_path_factory.mktemp("report")
    sweep.to_netcdf(directory / "sweep.nc")
    loaded = pc.PowerSweep.from_netcdf(directory / "sweep.nc")
    return pc.report(loaded, directory / "report.html", decision=DECISION).read_text("utf-8")


def test_report_leads_with_the_decision_and_the_tipping_point(sweep, page):
    first, second = map(html.unescape, re.findall(r"<p>(.*?)</p>", page)[:2])
    assert first.startswith(f"The criterion {DECISION} is not met at a0 = 0.")
    assert f"tipping point is a0 = {sweep.find_tipping_point(DECISION).a0:.3g}" in first
    assert second.startswith("Without borrowing, treated - control is")

    lower, upper, probability = map(float, re.search(
        r"interval (\S+) to (\S+)\), and P\(treated - control < 0\) is (\S+)", second
    ).groups())  # fmt: skip
    rng = np.random.default_rng(0)
    differences = rng.beta(27, 98, 10**6) - rng.beta(20, 42, 10**6)
    assert [lower, upper] == pytest.approx(np.quantile(differences, [0.025, 0.975]), abs=0.012)
    assert probability == pytest.approx(np.mean(differences < 0), abs=0.015)


def test_report_states_the_data_the_priors_and_the_seed(page):
    rows = read_rows(page)
    assert ["current", "controls", "1", "60", "19", "1"] in rows
    assert ["current", "<treated>", "1", "120", "25", ""] in rows
    assert ["historical", "controls", "2", "300", "92", "1.5"] in rows
    assert ["treated", "prior", "Beta(2, 3)"] in rows
    assert "<dt>random_seed</dt><dd>7</dd>" in page
    assert "<treated>" not in page


def test_version_1_sweep_is_reported_without_its_model(tmp_path):
    sweep = pc.PowerSweep.from_netcdf(Path(__file__).parents[1] / "stored/v1/sweep.nc")
    path = pc.report(sweep, tmp_path / "report.html", decision="P(rate > 0.9) > 0.5")
    assert "There is no tipping point." in path.read_text("utf-8")
    assert "does not record its model" in path.read_text("utf-8")


def test_decision_requires_a_sweep(tmp_path):
    table = pc.summary(stats.norm(), stats.norm(1))
    with pytest.raises(pc.InputError, match="decision applies to the result of power_sweep"):
        pc.report(table, tmp_path / "report.html", decision="P(x > 0) > 0.9")


@pytest.mark.parametrize("backend", ["matplotlib", "bokeh", "plotly"])
def test_plot_shows_the_tipping_point(sweep, backend):
    plot = pc.plot_sweep(sweep, "control", decision=DECISION, backend=backend)
    panels = ["probability", "estimand", "control gain", "control estimate"]
    assert plot.data["panel"].values.tolist() == panels
    if backend == "matplotlib":
        expected = sweep.find_tipping_point(DECISION)
        curve, line = (
            plot.get_viz(x, panel="probability") for x in ("probability", "tipping_point")
        )
        np.testing.assert_array_equal(curve.get_ydata(), expected.table["probability"])
        assert line.get_xdata()[0] == expected.a0
