"""Assurance, and thresholds that are calibrated to a type I error."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_compat as pc
from tests.operating.helpers import (
    CURRENT_SIZE,
    assert_within_mcse,
    get_exact_posterior,
    run_trials,
)

EVENTS = np.arange(CURRENT_SIZE + 1)
BETA_QUANTILES = stats.beta(9, 11).ppf((np.arange(400) + 0.5) / 400)


@pytest.mark.parametrize(
    "rate",
    [
        stats.beta(9, 11),
        stats.make_distribution(stats.beta)(a=9, b=11),
        BETA_QUANTILES,
        xr.DataArray(BETA_QUANTILES.reshape(100, 4), dims=["draw", "chain"]),
    ],
    ids=["frozen", "random variable", "array", "posterior"],
)
def test_assurance_matches_the_beta_binomial(binomial_model, rate, seed_offset):
    options = {"rules": 0, "n_trials": None, "random_seed": seed_offset}
    result = run_trials(binomial_model, [{"rate": rate}], **options)
    rejects = get_exact_posterior(EVENTS, 0).sf(0.3) > 0.95
    expected = stats.betabinom.pmf(EVENTS, CURRENT_SIZE, 9, 11) @ rejects
    assert_within_mcse(result.summary().iloc[0], {"rejection_rate": expected})
    assert np.corrcoef(result.trials["truth"], result.data[0]["current"])[0, 1] > 0.6
    assert "assurance" in repr(result)


@pytest.fixture(scope="module")
def two_arm_model():
    with pm.Model() as model:
        mean = pm.Normal("mean", 0, 100, shape=2)
        pm.Normal("current", mean, 1, observed=[0.0, 0.0])
        pm.Normal("historical", mean[0], 0.5, observed=0.0)
    return model


def test_draws_of_equal_length_stay_joint(two_arm_model):
    control = np.random.default_rng(0).normal(size=100)
    scenario = {"mean[0]": control, "mean[1]": control + 2}
    result = run_trials(two_arm_model, [scenario], "P(mean[1] > mean[0]) > 0.9", n_trials=20)
    np.testing.assert_allclose(result.trials["truth"], 2)


def test_calibration_matches_the_normal_closed_form(two_arm_model, seed_offset):
    drifts = [0, 1]
    scenarios = [{"mean": [drift, drift + effect]} for effect in (0, 3) for drift in drifts]
    result = run_trials(
        two_arm_model,
        scenarios,
        "P(mean[1] > mean[0]) > 0.95",
        rules=[0, 1],
        n_trials=1500,
        random_seed=seed_offset,
    )
    table = result.calibrate_threshold(max_type1_error=0.05, null=[0, 1])
    # Pooling estimates the control mean by a fifth of the current one.
    sd, z = np.sqrt(1 + 0.2**2), stats.norm.isf(0.05)
    unpooled_power = stats.norm.cdf(3 / np.sqrt(2) - z)
    for scenario, drift in zip((2, 3), drifts, strict=True):
        pooled_power = stats.norm.cdf((3 + 0.8 * (drift - 1)) / sd - z)
        expected = {"power": pooled_power, "power_no_borrowing": unpooled_power}
        assert_within_mcse(table.loc[scenario, "a0=1"], expected)
    assert table["type1_error"].between(0.049, 0.05 + 1e-9).all()
    expected_threshold = stats.norm.cdf((0.8 + z * sd) / np.sqrt(1.2))
    assert table.loc[(2, "a0=1"), "threshold"] == pytest.approx(expected_threshold, abs=0.008)


def test_in_one_arm_no_rule_is_more_powerful_at_the_same_error(binomial_model, seed_offset):
    options = {"rules": [0, 1], "n_trials": None, "random_seed": seed_offset}
    result = run_trials(binomial_model, [{"rate": x} for x in (0.2, 0.3, 0.6)], **options)
    table = result.calibrate_threshold(0.025)
    # The exact binomial test rejects from 11 events.
    np.testing.assert_allclose(table["type1_error"], stats.binom.sf(10, 20, 0.3), atol=1e-4)
    for column in ("power", "power_no_borrowing"):
        np.testing.assert_allclose(table[column], stats.binom.sf(10, 20, 0.6), atol=1e-4)
        assert (table[f"mcse_{column}"] < 0.01).all()
    for a0, threshold in zip((0, 1), table["threshold"], strict=True):
        assert (get_exact_posterior(EVENTS, a0).sf(0.3) > threshold).argmax() == 11


def test_failed_null_trials_count_against_the_rule(binomial_model):
    def fail_at_six_events(trial):
        if trial.data["current"] == 6:
            raise pc.EstimationError("no fit")
        return 0.5

    scenarios = [{"rate": 0.3}, {"rate": 0.6}]
    result = run_trials(binomial_model, scenarios, rules=fail_at_six_events, n_trials=100)
    row = result.calibrate_threshold(0.05).iloc[0]
    assert row.drop("diagnosis").isna().all()
    assert row["diagnosis"].has_failure


@pytest.mark.parametrize(
    ("options", "message"),
    [({"null": ["other"]}, "null must be"), ({"max_type1_error": 5}, "max_type1_error")],
)
def test_invalid_calibration_is_rejected(binomial_model, options, message):
    with pytest.raises(pc.InputError, match=message):
        run_trials(binomial_model).calibrate_threshold(**options)


def test_enumerated_threshold_holds_the_exact_error_of_two_arms(seed_offset):
    with pm.Model() as model:
        control, treated = pm.Beta("control", 1, 1), pm.Beta("treated", 1, 1)
        pm.Binomial("control_events", 10, control, observed=0)
        pm.Binomial("treated_events", 20, treated, observed=0)
        pm.Binomial("historical", 60, control, observed=18)
    truths = [(0.2, 0.2), (0.3, 0.3), (0.4, 0.4), (0.3, 0.7)]
    scenarios = [{"control": control, "treated": treated} for control, treated in truths]
    options = {"rules": [0, 1], "n_trials": None, "random_seed": seed_offset}
    result = run_trials(model, scenarios, "P(treated > control) > 0.975", **options)
    controls, patients = np.indices((11, 21)).reshape(2, -1)
    weights = [
        stats.binom.pmf(controls, 10, c) * stats.binom.pmf(patients, 20, t) for c, t in truths
    ]
    grid = (np.arange(2000)[:, None] + 0.5) / 2000
    for a0, (_, row) in zip((0, 1), result.calibrate_threshold(0.025).iterrows(), strict=True):
        density = stats.beta.pdf(grid, 1 + controls + 18 * a0, 11 - controls + 42 * a0)
        exact = np.mean(density * stats.beta.sf(grid, 1 + patients, 21 - patients), axis=0)
        *errors, power = np.array(weights) @ (exact > row["threshold"])
        assert max(errors) < 0.025 + 0.001
        assert_within_mcse(row, {"type1_error": max(errors), "power": power})
        rates = np.array(weights) @ (exact[:, None] > exact)
        assert power > rates[3, rates[:3].max(axis=0) <= 0.025].max() - 0.04


@pytest.mark.parametrize("claim", ["rate > 0.3", "rate >= 0.3", "high >= 1"])
def test_margin_of_a_continuous_parameter_is_null(claim):
    with pm.Model() as model:
        rate = pm.Beta("rate", 1, 1)
        pm.Deterministic("high", (rate > 0.3).astype("int64"))
        pm.Binomial("current", 20, rate, observed=0)
        pm.Binomial("historical", 60, rate, observed=24)
    result = run_trials(model, [{"rate": 0.3}, {"rate": 0.5}], f"P({claim}) > 0.9")
    assert result.scenarios["null"].tolist() == [True, False]
