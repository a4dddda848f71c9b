"""Errors for invalid arguments of `operating_characteristics`."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_compat as pc
from tests.operating.helpers import (
    run_trials,
)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scenarios": [{}]}, "needs a true value for rate"),
        ({"scenarios": [{"rat": 0.3}]}, "'rat', which is not"),
        ({"scenarios": [{"rate": 1.3}]}, "cannot be simulated"),
        ({"scenarios": {"rate": [0.2, 0.3]}}, "one number"),
        ({"decision": "rate > 0.3"}, "decision must be"),
        ({"decision": bool}, "target="),
        ({"rules": ["best"]}, "A rule must be"),
        ({"rules": [lambda trial: 2]}, "between 0 and 1"),
        ({"n_trials": 10**9}, "exceed the limits"),
        ({"draws": 10**9}, "draws"),
        ({"decision": "P(rat > 0.3) > 0.9"}, "decision names 'rat'"),
        ({"target": "2 * rat"}, "target names 'rat'"),
        ({"redraw": "rat"}, "redraw names rat"),
        ({"row_weights": {"historical": [-1]}}, "must not be negative"),
        ({"scenarios": [{"rate": stats.dirichlet([1, 1])}]}, "'rate' a distribution"),
    ],
)
def test_invalid_arguments_are_rejected(binomial_model, options, message):
    with pytest.raises(pc.InputError, match=message):
        run_trials(binomial_model, **options)


@pytest.mark.parametrize("rule", [0, "greatest_gain"])
def test_posterior_that_is_improper_without_borrowing_is_rejected(rule):
    with pm.Model() as model:
        control, effect = pm.Flat("control"), pm.Flat("effect")
        pm.Normal("current", control + effect, 0.2, observed=0.5)
        pm.Normal("historical", control, 0.1, observed=0.0)
    with pytest.raises(pc.ModelError, match="improper"):
        run_trials(model, [{"control": 0, "effect": 0.5}], "P(effect > 0) > 0.9", rules=[rule])


def test_minibatch_is_rejected_by_name():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        batch = pm.Minibatch(np.zeros(100), batch_size=10)
        pm.Normal("current", mu, observed=batch, total_size=100)
        pm.Normal("historical", mu, observed=0.0)
    with pytest.raises(pc.ModelError, match="Minibatch"):
        run_trials(model, [{"mu": 0}], "P(mu > 0) > 0.9")


def test_adaptive_rule_without_history_is_rejected(binomial_model):
    with pytest.raises(pc.ModelError, match="historical is None"):
        pc.operating_characteristics(
            binomial_model, None, [{"rate": 0.3}], "P(rate > 0.3) > 0.9", rules="normalized"
        )


@pytest.fixture(scope="module")
def log_odds_model():
    with pm.Model() as model:
        baseline, effect = pm.Normal("baseline", 0, 2), pm.Normal("effect", 0, 2)
        pm.Deterministic("odds_ratio", pm.math.exp(effect))
        rates = pm.Deterministic("rates", pm.math.sigmoid(baseline + effect * np.arange(3)))
        pm.Binomial("current", 20, rates, observed=[5, 5, 5])
        pm.Binomial("historical", 50, rates[0], observed=25)
    return model


@pytest.mark.parametrize(
    "scenario",
    [
        {"baseline": 0, "effect": 0, "rates": [0.5, 0.6, 0.7]},
        {"baseline": 0, "effect": 1, "odds_ratio": 1},
        {"effect": 1, "rates": 0.3},
        {"odds_ratio": 2, "rates": 0.3},
        {"baseline": 0, "effect": stats.norm(), "odds_ratio": 2},
    ],
)
def test_contradictory_true_values_are_rejected(log_odds_model, scenario):
    with pytest.raises(pc.InputError, match="Scenario 0 is contradictory"):
        run_trials(log_odds_model, [scenario], "P(odds_ratio > 1) > 0.9")


def test_consistent_or_misspecified_true_values_are_accepted(log_odds_model):
    scenarios = [
        {"baseline": 0, "effect": 0.6931, "odds_ratio": 2},
        {"odds_ratio": 2, "rates": [0.2, 1 / 3, 0.5]},
        {"effect": 0, "rates": 0},
        {"effect": 0, "rates": [0.3, 0.6, 0.3]},
    ]
    result = run_trials(log_odds_model, scenarios, "P(odds_ratio > 1) > 0.9")
    assert result.scenarios["truth"].tolist() == [2, 2, 1, 1]


@pytest.fixture(scope="module")
def contrast_model():
    with pm.Model() as model:
        control, treated = pm.Beta("control", 1, 1), pm.Beta("treated", 1, 1)
        pm.Deterministic("difference", treated - control)
        pm.Deterministic("log_ratio", pm.math.log(treated / control))
        pm.Deterministic("distance", (treated - control) ** 2)
        pm.Binomial("current", 10, pm.math.stack([control, treated]), observed=[5, 5])
        pm.Binomial("historical", 50, control, observed=25)
    return model


def test_deterministics_supply_omitted_free_variables(contrast_model):
    scenarios = [
        {"control": 0.3, "difference": 0},
        {"control": 1 / 3, "log_ratio": 0},
        {"control": 0.3, "difference": 0.4},
        {"difference": 0.2, "log_ratio": np.log(2)},
    ]
    table = run_trials(contrast_model, scenarios, "P(treated > control) > 0.9").scenarios
    expected = [[0.3, 0.3], [1 / 3, 1 / 3], [0.3, 0.7], [0.2, 0.4]]
    np.testing.assert_allclose(table[["control", "treated"]], expected, rtol=1e-12)
    assert table["null"].tolist() == [True, True, False, False]


@pytest.mark.parametrize(
    "scenario",
    [
        {"difference": 0.1},
        {"difference": 0, "log_ratio": 0},
        {"control": 0.3, "distance": 0.01},
        {"control": 0.3, "difference": 0.9},
        {"control": stats.beta(3, 7), "difference": 0.1},
    ],
)
def test_free_variable_without_a_unique_solution_is_required(contrast_model, scenario):
    with pytest.raises(pc.InputError, match=r"needs a true value for .*treated|contradictory"):
        run_trials(contrast_model, [scenario], "P(treated > control) > 0.9")


def test_impossible_history_is_rejected_if_a_rule_borrows(binomial_model):
    scenarios = {"possible": {"rate": 0.3}, "mistyped": {"rate": 0.3, "historical": 240}}
    with pytest.raises(pc.InputError, match=r"'mistyped'.*historical have probability 0"):
        run_trials(binomial_model, scenarios, rules=[0, 0.5])
    assert not run_trials(binomial_model, scenarios, rules=0).trials["failed"].any()
