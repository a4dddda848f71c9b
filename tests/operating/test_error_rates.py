"""Simulated error rates against enumeration and closed forms."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_compat as pc
from tests.operating.helpers import (
    CURRENT_SIZE,
    HISTORICAL_SIZE,
    assert_within_mcse,
    get_exact_posterior,
    run_trials,
)


def pool_if_close(trial):
    return float(
        abs(trial.data["current"] / CURRENT_SIZE - trial.data["historical"] / HISTORICAL_SIZE)
        < 0.12
    )


@pytest.fixture(scope="module")
def regression_model():
    """Return a two-arm normal model whose historical data hold controls only."""
    with pm.Model(coords={"term": ["control", "effect"]}) as model:
        beta = pm.Normal("beta", 0, 10, dims="term")
        pm.Normal("current", beta[0] + beta[1] * np.repeat([0, 1], 4), 2, observed=np.zeros(8))
        pm.Normal("historical", beta[0], 0.5, observed=0.0)
    return model


def test_binomial_rates_match_enumeration(binomial_model, seed_offset):
    rates, events = {"null": 0.3, "better": 0.5}, np.arange(CURRENT_SIZE + 1)
    weights = {"a0=0": 0, "a0=0.5": 0.5, "pool_if_close": abs(events / CURRENT_SIZE - 0.4) < 0.12}
    scenarios = {name: {"rate": rate} for name, rate in rates.items()}
    result = run_trials(
        binomial_model,
        scenarios,
        rules=[0, 0.5, pool_if_close],
        n_trials=2000,
        random_seed=seed_offset,
    )
    for (scenario, rule), row in result.summary().iterrows():
        truth, posterior = rates[scenario], get_exact_posterior(events, weights[rule])
        probabilities, error = (
            stats.binom.pmf(events, CURRENT_SIZE, truth),
            posterior.mean() - truth,
        )
        exact = {
            "rejection_rate": probabilities @ (posterior.sf(0.3) > 0.95),
            "bias": probabilities @ error,
            "rmse": np.sqrt(probabilities @ error**2),
            "coverage": probabilities @ (abs(posterior.cdf(truth) - 0.5) < 0.475),
        }
        assert_within_mcse(row, exact)
    assert result.scenarios["null"].tolist() == [True, False]
    np.testing.assert_allclose(result.scenarios["drift"], [-0.1, 0.1], atol=0.01)


def test_regression_matches_the_closed_form(regression_model, seed_offset):
    scenario = {"beta[control]": -1.0, "beta[effect]": -2.0}
    result = run_trials(
        regression_model,
        [scenario],
        "P(beta[effect] < 0) > 0.975",
        n_trials=200,
        random_seed=seed_offset,
    )
    design = np.column_stack([np.ones(8), np.repeat([0, 1], 4)])
    covariance = np.linalg.inv(design.T @ design / 4 + np.diag([0.5 * 4 + 0.01, 0.01]))
    smoother, sd = (covariance @ design.T / 4)[1], np.sqrt(covariance[1, 1])
    estimates = stats.norm(smoother @ design @ [-1, -2], 2 * np.linalg.norm(smoother))
    exact = {
        "rejection_rate": estimates.cdf(-1.96 * sd),
        "bias": estimates.mean() + 2,
        "rmse": np.hypot(estimates.mean() + 2, estimates.std()),
        "coverage": estimates.cdf(-2 + 1.96 * sd) - estimates.cdf(-2 - 1.96 * sd),
    }
    assert_within_mcse(result.summary().iloc[0], exact)
    errors = result.trials["estimate"] - result.data[0]["current"] @ smoother
    assert (errors.abs() < 5 * result.trials["mcse_estimate"]).all()


def test_importance_sampling_matches_the_student_t_posterior(seed_offset):
    """The residual SD is unknown, so the posterior is a Student t whose scale varies by trial."""
    design = np.column_stack([np.ones(40), np.random.default_rng(0).normal(size=(40, 3))])
    with pm.Model() as model:
        beta, sd = pm.Flat("beta", shape=4), pm.math.exp(pm.Flat("log_sd"))
        pm.Normal("current", design @ beta, sd, observed=np.zeros(40))
        pm.Normal("historical", beta[0], sd, observed=0.0)
    scenario = {"beta": 0.3, "log_sd": 0, "drift": 0}
    result = run_trials(
        model, [scenario], "P(beta[1] > 0) > 0.9", rules=[1], n_trials=30, random_seed=seed_offset
    )
    pooled, outcomes = (
        np.vstack([design, np.eye(4)[0]]),
        np.pad(result.data[0]["current"].T, [(0, 1), (0, 0)]),
    )
    fitted, squares, *_ = np.linalg.lstsq(pooled, outcomes)
    exact = stats.t(37, fitted[1], np.sqrt(squares / 37 * np.linalg.inv(pooled.T @ pooled)[1, 1]))
    trials = result.trials
    assert np.std((trials["estimate"] - exact.mean()) / trials["mcse_estimate"]) < 1.5
    np.testing.assert_allclose(trials["probability"], exact.sf(0), atol=0.03)
    assert np.mean(exact.cdf(trials["lower"])) == pytest.approx(0.025, abs=0.002)
    assert "rejection_rate is" in repr(result)


def test_data_dependent_support_matches_the_pareto_posterior(seed_offset):
    with pm.Model() as model:
        upper = pm.Pareto("upper", 1, 0.1, default_transform=pm.distributions.transforms.log)
        pm.Uniform("current", 0, upper, observed=np.full(4, 0.5))
        pm.Uniform("historical", 0, upper, observed=[0.2, 0.3])
    result = run_trials(
        model,
        [{"upper": 50, "drift": 0}],
        "P(upper > 40) > 0.9",
        rules=[1],
        random_seed=seed_offset,
    )
    exact = stats.pareto(7, scale=result.data[0]["current"].max(axis=1).clip(0.3))
    assert ((result.trials["estimate"] - exact.mean()).abs() < exact.std() / 2).all()


def test_failed_fits_are_counted_and_shown(binomial_model):
    def fail_on_odd_counts(trial):
        if trial.data["current"] % 2:
            raise pc.EstimationError("no fit")
        return 0

    result = run_trials(binomial_model, [{"rate": 0.9}], rules=[fail_on_odd_counts], n_trials=20)
    odd_count, row = (result.data[0]["current"] % 2).sum(), result.summary().iloc[0]
    assert 0 < row["failed"] == odd_count
    assert row["rejection_rate"] == (20 - odd_count) / 20
    assert row["mcse_rejection_rate"] > odd_count / 20
    assert f"{odd_count} failed, as in: no fit" in repr(result)
    failed = result.trials[result.trials["failed"]]
    assert failed[["probability", "estimate", "lower", "upper", "a0"]].isna().all(axis=None)


def test_rates_are_undefined_if_every_fit_fails(binomial_model):
    def fail_always(draws):
        raise pc.EstimationError("no decision")

    row = run_trials(binomial_model, decision=fail_always, target="rate").summary().iloc[0]
    assert row["failed"] == 5
    assert row[["rejection_rate", "bias", "rmse", "coverage", "a0"]].isna().all()


def test_spike_and_slab_prior_gives_the_exact_decisions(seed_offset):
    scales = np.array([0.001, 1])
    with pm.Model() as model:
        effect = pm.NormalMixture("effect", [0.5, 0.5], mu=0, sigma=scales)
        pm.Normal("current", effect, 0.2, observed=0.5)
        pm.Normal("historical", effect, 0.4, observed=0.3)
    options = {"rules": [1], "n_trials": 100, "random_seed": seed_offset}
    trials = (
        result := run_trials(model, [{"effect": 0.5}], "P(effect > 0) > 0.975", **options)
    ).trials
    variance = 1 / (0.2**-2 + 0.4**-2)
    pooled = variance * (result.data[0]["current"][:, None] / 0.2**2 + 0.3 / 0.4**2)
    masses = special.softmax(stats.norm.logpdf(pooled, 0, np.sqrt(variance + scales**2)), axis=1)
    shrinkage = scales**2 / (variance + scales**2)
    exact = (masses * stats.norm.cdf(pooled * np.sqrt(shrinkage / variance))).sum(axis=1)
    assert (abs(trials["probability"] - exact) < 5 * trials["mcse_probability"]).all()
    assert (trials["rejected"] != (exact > 0.975)).sum() <= 1


def test_statement_with_two_criteria_and_a_ratio_matches_the_exact_posterior(binomial_model):
    decision = "P(rate / (1 - rate) > 0.4) > 0.9 and P(0.3 < rate < 0.6) >= 0.7"
    result = run_trials(binomial_model, [{"rate": 0.5}], decision, rules=0, n_trials=None)
    posterior = get_exact_posterior(result.data[0]["current"], 0)
    expected = (posterior.sf(0.4 / 1.4) > 0.9) & (posterior.cdf(0.6) - posterior.cdf(0.3) >= 0.7)
    assert 1 < expected.sum() < (posterior.sf(0.4 / 1.4) > 0.9).sum()
    assert result.trials["rejected"].tolist() == expected.tolist()
    assert result.settings["target"] == "rate / (1 - rate)"
    assert result.scenarios["truth"].item() == 1


@pytest.mark.parametrize("backend", ["matplotlib", "bokeh", "plotly"])
def test_plot_shows_rates_against_the_drift(binomial_model, backend):
    result = run_trials(binomial_model, [{"rate": rate} for rate in (0.3, 0.2, 0.6)])
    plot = pc.plot_operating_characteristics(result, backend=backend)
    assert plot.data["panel"].values.tolist() == ["rate 0", "rate 1", "weight 0", "weight 1"]
    if backend == "matplotlib":
        curve = plot.get_viz("curve", panel="rate 0", model="a0=0.5")
        assert curve.axes.get_ylabel() == "type I error"
        low, high = curve.axes.get_xlim()
        assert sum(low <= tick <= high for tick in curve.axes.get_xticks()) <= 5
        np.testing.assert_allclose(curve.get_xdata(), [-0.2, -0.1], atol=0.01)
        assert list(curve.get_ydata()) == result.summary()["rejection_rate"].iloc[[1, 0]].tolist()
