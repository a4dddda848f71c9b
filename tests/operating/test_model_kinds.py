"""Long tables, row weights, Bambi models, frozen models, and designs that vary."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pymc.model.transform.optimization import freeze_dims_and_data
from scipy import special, stats

import pymc_compat as pc
from pymc_compat.reports.operating_section import build_operating_section
from tests.operating.helpers import run_trials

QUIET = {"progressbar": False}


def assert_estimates_match(result, expected):
    trials = result.trials
    assert (abs(trials["estimate"] - expected) < 5 * trials["mcse_estimate"]).all()


def test_mask_and_row_weights_match_the_closed_form(seed_offset):
    is_historical, treated = np.arange(10) < 4, np.arange(10) >= 7
    observed, row_weights = np.linspace(0, 3, 10), np.linspace(0.2, 2, 10)
    with pm.Model() as model:
        effect, control = pm.Normal("effect", 0, 10), pm.Normal("control", 0, 10)
        pm.Normal("y", control + effect * treated, 1, observed=observed)
    result = pc.operating_characteristics(
        model,
        {"y": is_historical},
        [{"effect": 1, "control": 2}],
        "P(effect > 0) > 0.9",
        rules=0.5,
        row_weights={"y": row_weights},
        n_trials=40,
        random_seed=seed_offset,
        **QUIET,
    )
    outcomes = result.data[0]["y"]
    assert (outcomes[:, :4] == observed[:4]).all()
    assert stats.kstest((outcomes - 2 - treated)[:, 4:].ravel(), "norm").pvalue > 1e-3
    design = np.column_stack([treated, np.ones(10)])
    weighted = design.T * row_weights * np.where(is_historical, 0.5, 1)
    smoother = np.linalg.solve(weighted @ design + np.eye(2) / 100, weighted)
    assert_estimates_match(result, outcomes @ smoother[0])
    assert result.settings["drift_of"] == "control"
    estimate = np.average(observed[:4], weights=row_weights[:4])
    assert result.scenarios["drift"].item() == pytest.approx(2 - estimate, abs=0.06)


def test_only_the_current_rows_of_a_long_table_are_enumerated():
    with pm.Model() as model:
        rate = pm.Beta("rate", 1, 1)
        pm.Binomial("events", [10] * 7 + [20], rate, observed=[4] * 7 + [0])
    result = pc.operating_characteristics(
        model, {"events": np.arange(8) < 7}, [{"rate": 0.3}], "P(rate > 0.3) > 0.9", rules=0.5,
        random_seed=0, **QUIET,
    )  # fmt: skip
    events = result.data[0]["events"][:, 7]
    np.testing.assert_allclose(result.trials["weight"], stats.binom.pmf(events, 20, 0.3), rtol=2e-5)
    assert_estimates_match(result, (1 + 14 + events) / (2 + 35 + 20))


def test_bambi_intercept_is_on_the_scale_that_bambi_reports(seed_offset):
    import bambi as bmb

    x, is_past = np.linspace(8, 12, 30), np.arange(30) % 3 == 0
    table = pd.DataFrame({"x": x, "y": 1 + 2 * x + np.cos(5 * x), "is_past": is_past})
    priors = {"Intercept": bmb.Prior("Normal", mu=0, sigma=1e3), "sigma": 1.0}
    model = bmb.Model("y ~ x", table, priors=priors | {"x": bmb.Prior("Normal", mu=0, sigma=1e3)})
    result = pc.operating_characteristics(
        model, "is_past", [{"Intercept": 1, "x": 2}], "P(Intercept > 0) > 0.9", rules=1,
        n_trials=30, random_seed=seed_offset, **QUIET,
    )  # fmt: skip
    outcomes = result.data[0]["y"]
    assert stats.kstest((outcomes - 1 - 2 * x)[:, ~is_past].ravel(), "norm").pvalue > 1e-3
    assert (result.trials["truth"] == 1).all()
    assert_estimates_match(result, np.polyfit(x, outcomes.T, 1)[1])


def test_frozen_model_with_a_discrete_variable_runs(seed_offset):
    with pm.Model(coords={"row": range(3)}) as model:
        mean = pm.Data("step", 1.0) * pm.Bernoulli("is_active", 0.5)
        pm.Normal("current", mean, 1, observed=np.zeros(3), dims="row")
        pm.Normal("historical", mean, 1, observed=0.5)
    frozen, decision = freeze_dims_and_data(model), "P(is_active > 0) > 0.9"
    result = run_trials(frozen, [{"is_active": 1}], decision, random_seed=seed_offset)
    assert_estimates_match(result, special.expit((result.data[0]["current"] - 0.5).sum(axis=1)))
    with pytest.raises(pc.ModelError, match=r"'step'.*frozen"):
        run_trials(frozen, [{"is_active": 1, "step": 2}], decision)


@pytest.fixture(scope="module")
def result_by_size():
    with pm.Model() as model:
        rate = pm.Beta("rate", 1, 1)
        pm.Binomial("current", pm.Data("n", 50), rate, observed=15)
        pm.Binomial("historical", 100, rate, observed=30)
    scenarios = [{"n": n, "rate": rate} for n in (10, 40) for rate in (0.2, 0.3, 0.5, 0.6)]
    return run_trials(model, scenarios, n_trials=None)


def test_sample_size_may_vary_by_scenario(result_by_size):
    expected = []
    for n, rate in result_by_size.scenarios[["n", "rate"]].to_numpy():
        events = np.arange(n + 1)
        rejects = stats.beta(16 + events, 36 + n - events).sf(0.3) > 0.95
        expected.append(stats.binom.pmf(events, n, rate) @ rejects)
    np.testing.assert_allclose(result_by_size.summary()["rejection_rate"], expected, atol=0.001)


@pytest.mark.parametrize(
    "build_likelihood",
    [
        lambda n, p: pm.Multinomial("current", n, [p, 1 - p], observed=[1, 1]),
        lambda n, p: pm.BetaBinomial("current", n=n, alpha=10 * p, beta=10 - 10 * p, observed=1),
        lambda n, p: pm.ZeroInflatedBinomial("current", 0.99, n, p, observed=1),
    ],
)
def test_size_of_any_count_distribution_may_be_data(build_likelihood):
    with pm.Model() as model:
        rate = pm.Beta("rate", 1, 1)
        build_likelihood(pm.Data("n", 4) / 2, rate)
        pm.Binomial("historical", 100, rate, observed=30)
    result = run_trials(model, [{"n": 200, "rate": 0.9, "drift": 0}], draws=50)
    assert 70 < result.data[0]["current"].max() <= 100
    with pytest.raises(pc.InputError, match="cannot be simulated"):
        run_trials(model, [{"n": 5, "rate": 0.9}])


def test_each_design_has_its_own_line_sentence_and_threshold(result_by_size):
    plot = pc.plot_operating_characteristics(result_by_size, backend="matplotlib")
    rates = result_by_size.summary()["rejection_rate"].to_numpy().reshape(2, 2, 2)
    for column, (kind, design) in enumerate(np.ndindex(2, 2)):
        curve = plot.get_viz("curve", panel=f"rate {column}", model="a0=0.5")
        assert curve.axes.get_title() == f"n = {(10, 40)[design]}"
        np.testing.assert_array_equal(curve.get_ydata(), rates[design, kind])
    sentences = [x for x in build_operating_section(result_by_size).findings if "“a0=0.5”" in x]
    for sentence, n, (_, power) in zip(sentences, (10, 40), rates, strict=True):
        assert f"n = {n}" in sentence
        assert f"power is {power[0]:.1%} to {power[1]:.1%}" in sentence
    assert result_by_size.calibrate_threshold()["threshold"].nunique() == 2
