"""The search for a sample size, its plot and report, and time-to-event trials."""

import re

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_compat as pc
from pymc_compat.backend.data_differences import find_data_differences
from pymc_compat.backend.weighted_model.graph import ModelGraph
from tests.operating.helpers import run_trials

SIZES = range(15, 23)


def build_binomial_model(size, prior_events=1, historical_events=6):
    with pm.Model() as model:
        rate = pm.Beta("rate", prior_events, 1)
        pm.Binomial("current", pm.Data("size", size), rate, observed=size // 2)
        pm.Binomial("historical", 20, rate, observed=historical_events)
    return model


def search_binomial(sizes=SIZES, **options):
    defaults = {
        "null": {"rate": 0.2},
        "alternative": [{"rate": 0.5}, {"rate": 0.6}],
        "rules": [0, 1],
    }
    options = defaults | {"random_seed": 0, "progressbar": False} | options
    return pc.find_sample_size(
        build_binomial_model, "historical", sizes, "P(rate > 0.2) > 0.975", **options
    )


def compute_exact_rate(size, a0, rate):
    events = np.arange(size + 1)
    rejects = stats.beta(1 + events + 6 * a0, 1 + size - events + 14 * a0).sf(0.2) > 0.975
    return stats.binom.pmf(events, size, rate) @ rejects


@pytest.fixture(scope="module")
def binomial_search(seed_offset):
    return search_binomial(random_seed=seed_offset)


def test_binary_endpoint_matches_enumeration_and_shows_the_sawtooth(binomial_search):
    table = binomial_search.summary()
    exact = np.array(
        [[compute_exact_rate(n, a0, p) for p in (0.5, 0.2)] for n in SIZES for a0 in (0, 1)]
    )
    np.testing.assert_allclose(table[["power", "type1_error"]], exact, atol=0.001)
    qualifies = pd.Series((exact[:, 0] >= 0.8) & (exact[:, 1] <= 0.05), table.index)
    assert table["qualifies"].equals(qualifies)
    assert (binomial_search.sample_size, binomial_search.rule) == qualifies.idxmax()
    by_size = qualifies.xs(binomial_search.rule, level="rule")
    assert binomial_search.stable_sample_size == by_size.index[~by_size].max() + 1
    assert binomial_search.stable_sample_size > binomial_search.sample_size
    assert "does not qualify at" in repr(binomial_search)


@pytest.mark.parametrize("backend", ["matplotlib", "bokeh", "plotly"])
def test_plot_shows_both_rates(binomial_search, backend):
    plot = pc.plot_sample_size(binomial_search, backend=backend)
    assert plot.data["panel"].values.tolist() == ["power", "type1_error"]
    if backend == "matplotlib":
        curve = plot.get_viz("curve", panel="power", model="a0=1")
        expected = binomial_search.summary()["power"].xs("a0=1", level="rule")
        np.testing.assert_array_equal(curve.get_xydata(), expected.reset_index())


def test_report_leads_with_the_size_and_states_the_design(binomial_search, tmp_path):
    results = [binomial_search, binomial_search.results[20]]
    page = pc.report(results, tmp_path / "report.html").read_text(encoding="utf-8")
    assert f"every null one is {binomial_search.sample_size}, with the rule" in page
    assert f"Binomial({binomial_search.sample_size}, rate)" in page
    assert "Binomial(20, rate)" in page
    assert f"Binomial({SIZES[0]}, rate)" not in page
    for text in (
        "Beta(1, 1)",
        "a power prior with a0=1",
        "enumerated",
        "held to 2.5%",
        "random_seed",
    ):
        assert text in page


def test_report_states_the_exposures_and_history_of_the_chosen_size(tmp_path):
    def build_model(size):
        with pm.Model() as model:
            rate = pm.Gamma("rate", 1, 1)
            pm.Poisson("current", rate * pm.Data("years", size * 1.25), observed=0)
            pm.Poisson("historical", rate * 80, observed=72)
        return model

    scenarios = {"null": {"null low": {"rate": 1}}, "alternative": {"large": {"rate": 2}}}
    options = {"rules": 0, "random_seed": 0, "progressbar": False} | scenarios
    search = pc.find_sample_size(
        build_model, "historical", [1, 15], "P(rate > 1) > 0.975", **options
    )
    assert list(search.results[15].scenarios.index) == ["null low", "alternative large"]
    page = pc.report(search, tmp_path / "report.html").read_text(encoding="utf-8")
    words = re.sub("<[^>]+>", " ", page.partition("design constants")[2]).split()
    assert words[:6] == ["variable", "values", "years", "18.75", "historical", "72"]
    true_values = re.sub("<[^>]+>", " ", page.partition("True values")[2])
    assert re.search(r"alternative large\s+2\s", true_values)
    assert "The true value of rate, less its median" in page


def test_none_qualifies_is_a_result_and_the_model_is_compiled_once(monkeypatch, tmp_path):
    graphs, initialize = [], ModelGraph.__init__
    monkeypatch.setattr(ModelGraph, "__init__", lambda *args: graphs.append(initialize(*args)))
    options = {"rules": 0, "checkpoint": tmp_path, "random_seed": None}
    search = search_binomial([3, 4, 5], **options)
    assert (search.sample_size, search.rule, search.stable_sample_size) == (None, None, None)
    assert repr(search).startswith("None of the sample sizes")
    assert len(graphs) == 1
    pd.testing.assert_frame_equal(search_binomial([3, 4, 5], **options).summary(), search.summary())


@pytest.mark.parametrize("change", [{"prior_events": 2}, {"historical_events": 7}])
def test_models_that_differ_beyond_their_data_are_not_shared(change):
    base, arguments = build_binomial_model(10), (["size"], ["current"])
    assert find_data_differences(base, build_binomial_model(20), *arguments) == {"size": 20}
    assert find_data_differences(base, build_binomial_model(20, **change), *arguments) is None


def test_patient_level_normal_endpoint_allows_for_simulation_error(seed_offset):
    def build_model(size):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("mu", 0, 100), 1, observed=np.zeros(size + 1))
        return model

    sizes = np.array([4, 7, 11])
    power = stats.norm.cdf(np.sqrt(sizes) - stats.norm.ppf(0.975))
    search = pc.find_sample_size(
        build_model,
        None,
        sizes,
        "P(mu > 0) > 0.975",
        null={"mu": 0},
        alternative={"mu": 1},
        rules=0,
        power=power[1],
        max_type1_error=0.06,
        build_options=lambda size: {"historical": {"y": np.arange(size + 1) == 0}},
        random_seed=seed_offset,
        progressbar=False,
    )
    table = search.summary()
    assert (abs(table["power"] - power) < 4 * table["mcse_power"]).all()
    # The size whose power equals the requirement can be shown neither to meet nor to miss it.
    expected_size = 7 if table["qualifies"].iloc[1] else 11
    assert search.sample_size == expected_size
    is_close = abs(table["power"] - power[1]) < 2 * table["mcse_power"]
    assert table["undecided"].equals(is_close)
    assert all(search.results[n].settings["n_trials"] == 4000 for n in sizes[is_close])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": []}, "sample_sizes must be"),
        ({"sizes": range(1, 10**12)}, "1 to 200"),
        ({"sizes": [2.5]}, "sample_sizes must be an integer"),
        ({"null": []}, "null must be"),
        ({"power": 80}, "power must be"),
    ],
)
def test_invalid_search_is_rejected(options, message):
    with pytest.raises(pc.InputError, match=message):
        search_binomial(**options)


def test_follow_up_matches_the_survival_function_and_the_censoring(seed_offset):
    table = pd.DataFrame({"years": 1.0, "relapse": 1, "treated": np.arange(400) % 2})
    model = pc.models.cure_rate(
        table, time="years", event="relapse", covariates="treated", intervals=[1]
    )
    result = pc.operating_characteristics(
        model,
        None,
        [{"beta": [0.3, -0.6], "hazard": [0.8, 0.4]}],
        "P(beta[treated] < 0) > 0.975",
        simulator=pc.models.FollowUp(2, accrual=3, dropout_rate=0.1),
        n_trials=10,
        draws=50,
        random_seed=seed_offset,
        progressbar=False,
    )
    for arm, log_theta in enumerate([0.3, -0.3]):

        def compute_cdf(time, log_theta=log_theta):
            cumulative_hazard = 0.8 * time.clip(max=1) + 0.4 * (time - 1).clip(0)
            survival = np.exp(np.exp(log_theta) * np.expm1(-cumulative_hazard))
            return 1 - survival * np.exp(-0.1 * time) * ((5 - time) / 3).clip(0, 1)

        times = result.data[0]["current"][:, arm::2, 0].ravel()
        assert stats.kstest(times, compute_cdf).pvalue > 1e-3
    row = result.summary().iloc[0]
    assert abs(row["bias"]) < 4 * row["mcse_bias"]


def test_invalid_follow_up_is_rejected(binomial_model):
    with pytest.raises(pc.InputError, match="dropout_rate must not be negative"):
        pc.models.FollowUp(2, dropout_rate=-1)
    with pytest.raises(pc.ModelError, match="a time and an event indicator"):
        run_trials(binomial_model, simulator=pc.models.FollowUp(2))
