"""Enumerated error rates, against closed forms and the values of other packages."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_compat as pc
from benchmarks.two_arm_designs import DESIGNS
from pymc_compat.operating import draw_allocation
from tests.operating.helpers import (
    CURRENT_SIZE,
    assert_within_mcse,
    get_exact_posterior,
    run_trials,
)


@pytest.mark.parametrize("design", DESIGNS, ids=lambda design: design.name)
def test_two_arm_design_matches_its_published_rates(design, seed_offset):
    result = design.compute_rates(design.build_model(), seed_offset)
    assert result.is_enumerated
    np.testing.assert_allclose(result.summary()["rejection_rate"], design.rates, atol=0.001)
    assert (result.summary()["mcse_rejection_rate"] < 0.001).all()


def test_every_statistic_matches_the_beta_posterior(binomial_model, seed_offset):
    rates, events = [0.3, 0.5, 0.0], np.arange(CURRENT_SIZE + 1)
    scenarios = [{"rate": rate} for rate in rates]
    options = {"rules": [0, 0.5], "n_trials": None, "random_seed": seed_offset}
    result = run_trials(binomial_model, scenarios, **options)
    for (scenario, _), row in result.summary().iterrows():
        truth, posterior = rates[scenario], get_exact_posterior(events, row["a0"])
        weights, errors = stats.binom.pmf(events, CURRENT_SIZE, truth), posterior.mean() - truth
        exact = {
            "rejection_rate": weights @ (posterior.sf(0.3) > 0.95),
            "bias": weights @ errors,
            "rmse": np.sqrt(weights @ errors**2),
            "coverage": weights @ (abs(posterior.cdf(truth) - 0.5) < 0.475),
        }
        assert_within_mcse(row, exact)
        assert row["rejection_rate"] == pytest.approx(exact["rejection_rate"], abs=0.001)
    # The scenarios share the fit of each outcome.
    assert result.trials["fit"].nunique() <= CURRENT_SIZE + 1
    assert repr(result).startswith("All outcomes enumerated")


def test_decision_function_is_enumerated(binomial_model, seed_offset):
    def decide(draws):
        return (draws["rate"] > 0.3).mean() > 0.95

    options = {"target": "rate", "rules": 0, "n_trials": None, "random_seed": seed_offset}
    row = run_trials(binomial_model, [{"rate": 0.45}], decide, **options).summary().iloc[0]
    events = np.arange(CURRENT_SIZE + 1)
    rejects = get_exact_posterior(events, 0).sf(0.3) > 0.95
    expected = stats.binom.pmf(events, CURRENT_SIZE, 0.45) @ rejects
    assert row["rejection_rate"] == pytest.approx(expected, abs=0.001)


def compute_outcomes(model, truth):
    result = pc.operating_characteristics(
        model, None, [truth], "P(p > 0.5) > 0.9", draws=50, random_seed=0, progressbar=False
    )
    return result.data[0], result.trials["weight"].to_numpy()


def test_dependent_unbounded_counts_have_their_joint_probabilities():
    with pm.Model() as model:
        enrolled = pm.Poisson("enrolled", 4, observed=5)
        pm.Binomial("events", enrolled, pm.Beta("p", 1, 1), observed=2)
    data, weights = compute_outcomes(model, {"p": 0.3})
    expected = stats.poisson.pmf(data["enrolled"], 4)
    expected *= stats.binom.pmf(data["events"], data["enrolled"], 0.3)
    np.testing.assert_allclose(weights, expected, rtol=2e-5)


def test_multinomial_counts_have_their_probabilities():
    with pm.Model() as model:
        p = pm.Beta("p", 1, 1)
        pm.Multinomial("counts", 6, [p**2, 2 * p * (1 - p), (1 - p) ** 2], observed=[2, 2, 2])
    data, weights = compute_outcomes(model, {"p": 0.4})
    expected = stats.multinomial.pmf(data["counts"], 6, [0.16, 0.48, 0.36])
    np.testing.assert_allclose(weights, expected, rtol=2e-5)


def test_rare_outcome_beyond_a_gap_is_found():
    with pm.Model() as model:
        pm.ZeroInflatedPoisson("count", 0.999, 200 * pm.Beta("p", 1, 1), observed=0)
    data, weights = compute_outcomes(model, {"p": 0.5})
    assert weights[data["count"] == 0].item() == pytest.approx(0.001, rel=1e-3)


@pytest.mark.parametrize(("size", "shape"), [(1, 7), (10**6, 2)])
def test_too_many_counts_or_outcomes_are_simulated(size, shape):
    with pm.Model() as model:
        pm.Binomial("events", size, pm.Beta("p", 1, 1), observed=np.zeros(shape, int))
    data, weights = compute_outcomes(model, {"p": 0.3})
    assert data["events"].shape == (1000, shape)
    assert (weights == 1 / 1000).all()


@pytest.mark.parametrize(
    ("events", "offset"),
    [(9, -5e-4), (9, 5e-4), (8, -1e-3), (8, 1e-3)],
)
def test_near_tie_is_decided_by_repeated_fits(
    binomial_model, seed_offset, monkeypatch, events, offset
):
    """With the draws of one fit limited, `offset` is about the SD of its probability."""
    monkeypatch.setattr(draw_allocation, "MAX_VALUES_PER_TRIAL", 2**14)
    level = get_exact_posterior(events, 0).sf(0.3) + offset
    options = {"rules": 0, "n_trials": None, "random_seed": seed_offset}
    result = run_trials(binomial_model, [{"rate": 0.45}], f"P(rate > 0.3) > {level}", **options)
    expected = stats.binom.sf(events - (offset < 0), CURRENT_SIZE, 0.45)
    assert result.summary()["rejection_rate"].item() == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize("operator", [">", ">="])
def test_probability_of_exactly_one_half_is_a_tie(
    binomial_model, seed_offset, monkeypatch, operator
):
    monkeypatch.setattr(draw_allocation, "MAX_VALUES_PER_TRIAL", 2**16)
    options = {"rules": 0, "n_trials": None, "random_seed": seed_offset}
    result = run_trials(binomial_model, [{"rate": 0.5}], f"P(rate > 0.5) {operator} 0.5", **options)
    expected = stats.binom.sf(10 if operator == ">" else 9, CURRENT_SIZE, 0.5)
    assert result.summary()["rejection_rate"].item() == pytest.approx(expected, abs=0.001)
