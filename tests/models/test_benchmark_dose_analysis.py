import json

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from typer.testing import CliRunner

import pymc_compat as pc
from pymc_compat.cli import app


def make_bioassay(doses, events, trials):
    return pd.DataFrame({"dose": doses, "events": events, "trials": trials})


def estimate_dose(data, historical=None, seed=0, **options):
    return pc.estimate_benchmark_dose(
        data, historical, random_seed=seed, progressbar=False, **options
    )


TOP_GROUP_ONLY = make_bioassay([0, 10, 100], [0, 0, 15], 50)
SATURATING = make_bioassay([0, 62.5, 125, 250], [0, 9, 8, 14], 50)


def test_the_published_values_of_the_epa(seed_offset):
    data = make_bioassay([0, 50, 100, 150, 200], [0, 5, 30, 65, 90], 100)
    published = {
        "logistic": (69.6, 61.2),
        "probit": (66.9, 58.3),
        "log_logistic": (68.4, 59.8),
        "log_probit": (66.1, 58.7),
        "weibull": (64.3, 55.2),
        "gamma": (66.1, 57.6),
        "quantal_linear": (17.7, 15.6),
        "multistage": (48.0, 44.1),
        "hill": (68.2, 59.8),
        "average": (65.9, 57.1),
    }
    table = estimate_dose(data, seed=seed_offset).summary()
    assert list(table.index) == list(published)
    np.testing.assert_allclose(table[["bmd", "bmdl"]], list(published.values()), rtol=0.1)
    assert table.index[table["fit_p"] < 0.05].tolist() == ["quantal_linear", "multistage"]


def test_quantiles_and_weights_agree_with_quadrature(seed_offset):
    table = estimate_dose(TOP_GROUP_ONLY, seed=seed_offset, shapes=["logistic", "probit"]).summary()
    intercept, top = np.meshgrid(-np.geomspace(1, 200, 1000), np.linspace(-3, 1, 700))
    slope = (top - intercept) / 100
    doses, masses = [], []
    for link, scale in [(stats.logistic, 1), (stats.norm, 1 / 1.7)]:
        mass = -intercept * stats.t.pdf(intercept, 3, scale=1.5 * scale)
        mass *= stats.jf_skew_t.pdf(top, 2, 0.5, scale=1.5 * scale) * (slope > 0)
        for group in TOP_GROUP_ONLY.itertuples():
            risk = link.cdf(intercept + slope * group.dose)
            mass *= risk**group.events * (1 - risk) ** (50 - group.events)
        doses.append((link.ppf(0.1 + 0.9 * link.cdf(intercept)) - intercept) / slope)
        masses.append(mass)
    for row, members in {"logistic": [0], "probit": [1], "average": [0, 1]}.items():
        values, weights = (np.ravel([x[index] for index in members]) for x in (doses, masses))
        for column, probability in {"bmd": 0.5, "bmdl": 0.05}.items():
            expected = np.quantile(values, probability, weights=weights, method="inverted_cdf")
            assert abs(table.loc[row, column] - expected) < 4 * table.loc[row, f"mcse_{column}"] < 3
    assert table.loc["logistic", "weight"] == pytest.approx(
        masses[0].sum() / np.sum(masses), abs=0.02
    )
    # The profile likelihood limit is 63.9.
    assert table.loc["logistic", "bmdl"] == pytest.approx(63.9, rel=0.1)


def test_a_shape_that_does_not_fit_is_named_in_the_table_plot_and_report(tmp_path):
    analysis = estimate_dose(SATURATING, shapes=["logistic", "log_logistic"])
    table = analysis.summary()
    assert table.loc["logistic", "fit_p"] == pytest.approx(0.026, abs=0.003)
    assert table.loc["logistic", "diagnosis"] == "does not fit the data"
    assert table.loc["average", "bmdl"] == pytest.approx(42, rel=0.2)
    interval = pc.plot_dose_response(analysis).get_viz("bmd_interval")
    assert list(interval.get_xdata()) == table.loc["average", ["bmdl", "bmdu"]].tolist()
    page = pc.report(analysis, tmp_path / "out.html").read_text(encoding="utf-8")
    assert "do not fit the data: logistic." in page


def test_without_a_response_the_dose_is_censored_and_there_is_no_conflict():
    studies = [
        make_bioassay(doses, np.round(200 * special.expit(-0.01 * doses)), 200)
        for doses in np.outer([1, 2], [0, 25, 50, 100])
    ]
    analysis = estimate_dose(*studies, shapes="logistic")
    assert analysis.summary().loc["average", ["bmd", "bmdl"]].tolist() == [np.inf, 100]
    assert ">100" in repr(analysis)
    assert not analysis.compatibility.loc["bmd", "conflict_p"] < 0.05


def test_full_borrowing_equals_the_analysis_of_the_merged_studies(seed_offset):
    options = {"seed": seed_offset, "shapes": "quantal_linear"}
    borrowed = estimate_dose(SATURATING, TOP_GROUP_ONLY, rule=1, **options).summary().loc["average"]
    merged = (
        estimate_dose(pd.concat([SATURATING, TOP_GROUP_ONLY]), **options).summary().loc["average"]
    )
    for column in ("bmd", "bmdl"):
        error = np.hypot(borrowed[f"mcse_{column}"], merged[f"mcse_{column}"])
        assert abs(borrowed[column] - merged[column]) < 4 * error < 3


def test_the_command_reads_a_spreadsheet_export(tmp_path):
    path = tmp_path / "study.csv"
    path.write_text("Dose;Tumors;N\n0;0;50\n62,5;9;50\n125;8;50\n250;14;50\n")
    arguments = ["benchmark-dose", str(path), "--shapes", "logistic", "--format", "json"]
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 2
    assert "--events" in result.stderr
    result = CliRunner().invoke(app, [*arguments, "--events", "tumors"])
    expected = estimate_dose(SATURATING, shapes="logistic").summary().loc["average", "bmdl"]
    assert json.loads(result.stdout)["shapes"][-1]["bmdl"] == pytest.approx(expected)


def test_the_command_borrows_by_a_rule(tmp_path):
    paths = [str(tmp_path / name) for name in ("current.csv", "historical.csv")]
    for path, data in zip(paths, (SATURATING, TOP_GROUP_ONLY), strict=True):
        data.to_csv(path, index=False)
    arguments = ["benchmark-dose", paths[0], "--shapes", "quantal_linear", "--format", "json"]
    assert "--historical" in CliRunner().invoke(app, [*arguments, "--rule", "1"]).stderr
    arguments += ["--historical", paths[1], "--rule"]
    assert "--rule takes a weight" in CliRunner().invoke(app, [*arguments, "half"]).stderr
    actual = json.loads(CliRunner().invoke(app, [*arguments, "1"]).stdout)["shapes"][-1]
    expected = estimate_dose(SATURATING, TOP_GROUP_ONLY, rule=1, shapes="quantal_linear").summary()
    assert actual["bmdl"] == pytest.approx(expected.loc["average", "bmdl"])


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (SATURATING, {"shapes": "linear"}, "shapes must be one of"),
        (SATURATING, {"benchmark_response": 10}, "benchmark_response"),
        (SATURATING.assign(events=SATURATING["events"] / 50), {}, "proportions, not counts"),
        (SATURATING.assign(dose=5), {}, "2 to 200 distinct doses"),
    ],
)
def test_invalid_input_raises_an_error_that_names_it(data, options, message):
    with pytest.raises(pc.InputError, match=message):
        estimate_dose(data, **options)


@pytest.mark.parametrize("dosed_events", [0, 20])
def test_a_slope_that_is_bounded_on_one_side_agrees_with_quadrature(dosed_events, seed_offset):
    data = make_bioassay([0, 100, 300, 1000], [0, *[dosed_events] * 3], 20)
    analysis = estimate_dose(data, seed=seed_offset, shapes="logistic")
    coordinates = np.meshgrid(np.linspace(-7, 3, 400), np.linspace(-6, 15, 1000))
    intercept, top = np.sinh(coordinates)
    masses = stats.t.pdf(intercept, 3, scale=1.5) * stats.jf_skew_t.pdf(top, 2, 0.5, scale=1.5)
    masses *= np.cosh(coordinates).prod(axis=0)
    for group in data.itertuples():
        risk = special.expit(intercept + (top - intercept) * group.dose / 1000)
        masses *= risk**group.events * (1 - risk) ** (20 - group.events)
    log_evidence = np.log(masses.sum() * (10 / 399) * (21 / 999))
    assert analysis._fits["logistic"].log_evidence == pytest.approx(log_evidence, abs=0.1)
    if dosed_events:
        increase = special.logit(0.1 + 0.9 * special.expit(intercept)) - intercept
        doses = 1000 * increase / (top - intercept)
        expected = np.quantile(doses, 0.5, weights=masses, method="inverted_cdf")
        average = analysis.summary().loc["average"]
        assert abs(average["bmd"] - expected) < 4 * average["mcse_bmd"] < 3
        assert average["diagnosis"] == "bmdl far below the lowest dose"


def test_the_report_names_the_unit_and_a_decreasing_response(tmp_path):
    data = make_bioassay([0, 10, 30, 100], [30, 22, 12, 3], 50)
    analysis = estimate_dose(
        data.rename(columns={"dose": "Dose [ppm]"}), dose="Dose [ppm]", shapes="logistic"
    )
    page = pc.report(analysis, tmp_path / "out.html").read_text(encoding="utf-8")
    assert "The response decreases with dose." in page
    assert "in ppm." in page
