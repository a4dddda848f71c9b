"""Scenarios, redrawn variables and user-defined simulators."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_compat as pc
from tests.operating.helpers import (
    run_trials,
)


def test_scenario_data_apply_to_simulation_and_fit(seed_offset):
    dose = np.linspace(-1, 2, 8)
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, 3), pm.Normal("b", 0, 3)
        pm.Normal("current", a + b * pm.Data("dose", dose), 1, observed=np.zeros(8))
        pm.Normal("historical", a, 0.5, observed=pm.Data("historical_value", 0.0))
    contrast_means = []

    def record_contrast(trial):
        contrast_means.append(float((trial.posterior(0.5)["b"] - trial.posterior(0.5)["a"]).mean()))
        return 0.5

    scenario = {"a": 1, "b": 2, "dose": 3 * dose, "historical": 2, "drift": 0}
    result = run_trials(
        model,
        [scenario],
        "P(b > a) > 0.9",
        rules=[record_contrast],
        n_trials=20,
        random_seed=seed_offset,
    )
    design, current = np.column_stack([np.ones(8), 3 * dose]), result.data[0]["current"]
    assert stats.kstest((current - design @ [1, 2]).ravel(), "norm").pvalue > 1e-3
    covariance = np.linalg.inv(design.T @ design + np.diag([0.5 * 4 + 1 / 9, 1 / 9]))
    contrast = np.array([-1, 1])
    means = (current @ design + [0.5 * 4 * 2, 0]) @ covariance @ contrast
    sd, trials = np.sqrt(contrast @ covariance @ contrast), result.trials
    assert (trials["truth"] == 1).all()
    assert ((trials["estimate"] - means).abs() < 5 * trials["mcse_estimate"]).all()
    np.testing.assert_allclose(trials["probability"], stats.norm.cdf(means / sd), atol=0.05)
    np.testing.assert_allclose(contrast_means, means, atol=sd / 8)


def test_redrawn_effects_are_the_true_value_of_their_trial(seed_offset):
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 10)
        pm.Normal("current", pm.Normal("site", mu, 2), 1, observed=0.0)
        pm.Normal("historical", mu, 1, observed=1.0)
    scenario = {"mu": 3, "drift": 0}
    result = run_trials(
        model, [scenario], "P(site > 0) > 0.9", redraw="site", n_trials=40, random_seed=seed_offset
    )
    current, trials = result.data[0]["current"], result.trials
    assert stats.kstest(trials["truth"], stats.norm(3, 2).cdf).pvalue > 1e-3
    assert stats.kstest(current - trials["truth"], "norm").pvalue > 1e-3
    prior_mean, prior_variance = 0.5 / 0.51, 1 / 0.51 + 4
    means = (current + prior_mean / prior_variance) / (1 + 1 / prior_variance)
    assert ((trials["estimate"] - means).abs() < 5 * trials["mcse_estimate"]).all()


@pytest.fixture(scope="module")
def survival_model():
    with pm.Model() as model:
        hazard = pm.Gamma("hazard", 1, 1)
        events, exposure = pm.Data("events", np.array(0)), pm.Data("exposure", 1.0)
        pm.Potential("current", events * pm.math.log(hazard) - hazard * exposure)
        pm.Poisson("historical", pm.Data("years", 20.0) * hazard, observed=10)
    return model


def simulate_censored_trial(truth, rng):
    times = rng.exponential(1 / truth["hazard"], 30)
    return {"events": np.sum(times < 1), "exposure": times.clip(max=1).sum()}


def test_a_simulator_supplies_censored_data_to_a_potential(survival_model, seed_offset):
    scenarios = [{"hazard": 0.8, "drift": 0}]
    result = run_trials(
        survival_model,
        scenarios,
        "P(hazard > 0.5) > 0.9",
        simulator=simulate_censored_trial,
        n_trials=20,
        random_seed=seed_offset,
    )
    data, trials = result.data[0], result.trials
    assert len(np.unique(data["exposure"])) == 20
    exact = (1 + data["events"] + 5) / (1 + data["exposure"] + 10)
    assert ((trials["estimate"] - exact).abs() < 5 * trials["mcse_estimate"]).all()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"years": 1}, r"any of \[events, exposure\], not years"),
        ({"events": [1, 2]}, r"finite numbers of shape \(\)"),
        ({"events": 1.5}, "integers"),
    ],
)
def test_invalid_simulator_output_is_rejected(survival_model, data, message):
    with pytest.raises(pc.InputError, match=message):
        run_trials(
            survival_model,
            [{"hazard": 1}],
            "P(hazard > 1) > 0.9",
            simulator=lambda truth, rng: data,
        )
