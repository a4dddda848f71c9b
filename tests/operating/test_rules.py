"""Borrowing rules and decision functions in simulated trials."""

import numpy as np
from scipy import special, stats

from tests.operating.helpers import (
    CURRENT_SIZE,
    get_exact_posterior,
    run_trials,
)


def test_normalized_rule_matches_quadrature_trial_by_trial(binomial_model, seed_offset):
    result = run_trials(binomial_model, rules="normalized", n_trials=60, random_seed=seed_offset)
    events, a0 = result.data[0]["current"][:, None], (np.arange(1000) + 0.5) / 1000
    posterior, prior = get_exact_posterior(events, a0), (1 + a0 * 24, 1 + a0 * 36)
    a0_probabilities = special.softmax(
        special.betaln(*posterior.args) - special.betaln(*prior), axis=1
    )
    np.testing.assert_allclose(result.trials["a0"], a0_probabilities @ a0, atol=0.02)
    means = (a0_probabilities * posterior.mean()).sum(axis=1)
    np.testing.assert_allclose(result.trials["estimate"], means, atol=0.008)


def test_greatest_gain_borrows_when_the_studies_agree_and_not_when_they_conflict(binomial_model):
    result = run_trials(
        binomial_model, [{"rate": 0.4}, {"rate": 0.95}], rules="greatest_gain", n_trials=10
    )
    agrees = result.data[0]["current"] == 8
    assert agrees.any()
    assert (result.trials.loc[0, "a0"][agrees] > 0.9).all()
    assert result.trials.loc[1, "a0"].max() < 0.1


def test_decision_may_be_a_function(binomial_model):
    options = {"target": "rate", "rules": 0, "n_trials": 30}
    result = run_trials(
        binomial_model, decision=lambda draws: draws["rate"].mean() > 0.34, **options
    )
    assert result.trials["rejected"].tolist() == (result.data[0]["current"] >= 7).tolist()


def test_mcse_of_a_decision_function_includes_shared_draws(binomial_model):
    """The exact median at 6 events is the bound, so one fit's error decides all those trials."""
    bound = get_exact_posterior(6, 0).median()
    options = {"target": "rate", "rules": 0, "n_trials": 1000, "draws": 100}
    result = run_trials(
        binomial_model, decision=lambda draws: draws["rate"].median() > bound, **options
    )
    error = result.summary()["mcse_rejection_rate"].item()
    assert 0.5 / 1000**0.5 * 1.5 < error < stats.binom.pmf(6, CURRENT_SIZE, 0.3)
    assert not result.trials["reversal_rate"][abs(result.data[0]["current"] - 6) > 1].any()
