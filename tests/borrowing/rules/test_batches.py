"""Rules applied to batches of trials, against closed forms."""

import pickle
from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_compat as pc
from pymc_compat.borrowing.rules.parsing import parse_rule
from pymc_compat.inference.batch import Precision
from pymc_compat.inference.engine import InferenceEngine
from tests.borrowing.rules.helpers import (
    CURRENT_SIZE,
    build_binomial_model,
    collect_estimates,
    compute_binomial_means,
    create_problem,
)

OUTCOMES = np.arange(CURRENT_SIZE + 1)
UNIT_GRID = (np.arange(20_000) + 0.5) / 20_000


@pytest.fixture(scope="module")
def binomial_problem(seed_offset):
    return create_problem(build_binomial_model(), {"current": OUTCOMES}, seed_offset)


def apply_rule(rule, problem, trials, name="rate", precision=None):
    prepared = parse_rule(rule).prepare(problem)
    blocks = prepared.iterate_blocks(trials, problem.seed + 1, precision or Precision(128))
    return collect_estimates(blocks, name)


@pytest.mark.parametrize(
    ("rule", "a0", "probabilities"),
    [
        (0.3, np.array([0.3]), 1),
        ("normalized", UNIT_GRID, 1),
        (stats.beta(0.5, 2), stats.beta(0.5, 2).ppf(UNIT_GRID), 1),
        (stats.beta(200, 0.5), stats.beta(200, 0.5).ppf(UNIT_GRID), 1),
        (stats.uniform(0.501, 0.002), 0.501 + 0.002 * UNIT_GRID, 1),
        (pc.RobustMixtureRule(0.3), np.array([0.0, 1.0]), [0.3, 0.7]),
    ],
)
def test_every_outcome_matches_the_closed_form(binomial_problem, rule, a0, probabilities):
    means, mcse, weights, mcse_weights = apply_rule(rule, *binomial_problem)
    expected_means, expected_weights = compute_binomial_means(OUTCOMES, a0, probabilities)
    np.testing.assert_array_less(abs(means - expected_means), 4 * mcse)
    np.testing.assert_array_less(abs(weights - expected_weights), 4 * mcse_weights + 1e-9)
    assert mcse.max() < 0.01


def test_marked_trials_get_more_draws(binomial_problem):
    def needs_more_draws(block):
        return (block.indices == 20) & (block.ess < 5000)

    problem, trials = binomial_problem
    precision, ess = Precision(128, needs_more_draws=needs_more_draws), np.zeros(len(trials))
    for block in pc.RobustMixtureRule().prepare(problem).iterate_blocks(trials, 0, precision):
        ess[block.indices] += block.ess
    assert np.flatnonzero(ess >= 5000).tolist() == [20]
    assert ess.min() >= 128


def test_shared_mcse_measures_the_spread_between_normalizers(binomial_problem):
    """Only the normalizer's seed varies. Quasi-random draws make the stated error conservative."""
    problem, trials = binomial_problem
    means, errors = [], []
    for seed in range(6):
        reseeded = problem.replace_seed(problem.seed + seed)
        prepared = pc.RobustMixtureRule(vague_a0=0).prepare(reseeded)
        (block,) = prepared.iterate_blocks(trials[20], 0, Precision(128))
        rate = block.compute_variables(["rate"])["rate"]
        means.append(block.estimate_means(rate)[0].item())
        errors.append(block.estimate_shared_mcse(rate).item())
    assert np.mean(errors) / 30 < np.std(means, ddof=1) < 2 * np.mean(errors) < 1e-3


def test_a_pickled_rule_repeats_its_results_whatever_it_fitted_before(binomial_problem):
    problem, trials = binomial_problem
    prepared = parse_rule("normalized").prepare(problem)
    copy = pickle.loads(pickle.dumps(prepared))
    list(prepared.iterate_blocks(trials[-1], 5, Precision(128)))
    first, second = (
        collect_estimates(rule.iterate_blocks(trials[::8], 3, Precision(128)), "rate")
        for rule in (prepared, copy)
    )
    np.testing.assert_array_equal(first, second)


def test_function_sees_each_trial_and_its_posterior(binomial_problem):
    def pool_if_low(trial):
        assert trial.data["historical"] == 60
        return float(trial.posterior(0)["rate"].mean() < 0.45)

    problem, trials = binomial_problem
    np.testing.assert_array_equal(apply_rule(pool_if_low, problem, trials[[10, 30]])[2], [1, 0])


def test_greatest_gain_selects_the_weight_of_a_sweep(binomial_problem, seed_offset):
    problem, trials = binomial_problem
    weights = apply_rule("greatest_gain", problem, trials[[12, 30]])[2]
    sweep = pc.power_sweep(
        build_binomial_model(12), "historical", random_seed=seed_offset, progressbar=False
    )
    assert weights[0] == pytest.approx(sweep.max_gain("rate").a0, abs=0.05)
    assert weights[1] == 0


def test_precision_is_given_the_indices_of_trials_despite_a_failed_selection(binomial_problem):
    def select_weight(trial):
        if trial.data["current"] == 0:
            raise pc.EstimationError("no weight")
        return 0.5

    problem, trials = binomial_problem
    precision = Precision(128, 1024, lambda block: block.indices == 2)
    blocks = parse_rule(select_weight).prepare(problem).iterate_blocks(trials[:4], 0, precision)
    assert [x.indices.tolist() for x in blocks if x.weights.shape[1] == 1024] == [[2]]


@pytest.mark.parametrize("rule", [0.5, "normalized", "greatest_gain", lambda trial: 0.5])
def test_a_trial_that_cannot_be_fitted_fails_alone(rule):
    data = {"current": np.array([12, CURRENT_SIZE + 1, 13])}
    means = apply_rule(rule, *create_problem(build_binomial_model(), data, 0))[0]
    np.testing.assert_array_equal(np.isnan(means), [False, True, False])


@pytest.mark.parametrize("rule", ["normalized", pc.RobustMixtureRule(vague_a0=0)])
def test_mbar_replaces_missing_normalizing_constants(binomial_problem, rule, monkeypatch):
    """The engine has none where NUTS fits many parameters."""
    iterate_blocks = InferenceEngine.iterate_blocks

    def iterate_without_normalizers(*args, **kwargs):
        for block in iterate_blocks(*args, **kwargs):
            yield replace(block, log_normalizers=np.full(len(block), np.nan))

    monkeypatch.setattr(InferenceEngine, "iterate_blocks", iterate_without_normalizers)
    problem, trials = binomial_problem
    _, _, weights, mcse = apply_rule(rule, problem, trials[[12, 20]], precision=Precision(1000))
    prior = (UNIT_GRID, 1) if rule == "normalized" else (np.array([0.0, 1.0]), [0.2, 0.8])
    expected = compute_binomial_means([12, 20], *prior)[1]
    np.testing.assert_array_less(abs(weights - expected), 4 * mcse)
    assert mcse.max() < 0.03


@pytest.mark.parametrize(
    "rule", [pc.RobustMixtureRule(), pc.CommensurateRule(sd_prior=stats.uniform(0.299, 0.002))]
)
def test_rules_use_the_history_that_a_scenario_replaces(rule, seed_offset):
    def build_model(history):
        with pm.Model() as model:
            mu = pm.Normal("mu", 0, 2)
            pm.Normal("current", mu, 0.3, observed=0.0)
            pm.Normal("historical", mu, 0.1, observed=history)
        return model

    current = {"current": np.array([0.2, 0.9])}
    replaced = create_problem(
        build_model(9.0), current | {"historical": np.array([0.5])}, seed_offset
    )
    direct = create_problem(build_model(0.5), current, seed_offset + 1)
    first, second = (apply_rule(rule, *problem, name="mu") for problem in (replaced, direct))
    np.testing.assert_array_less(abs(first[0] - second[0]), 4 * np.hypot(first[1], second[1]))


def test_enumerated_error_rate_of_a_robust_mixture_is_exact(seed_offset):
    result = pc.operating_characteristics(
        build_binomial_model(),
        "historical",
        [{"rate": 0.5}],
        "P(rate > 0.3) > 0.9",
        rules=[pc.RobustMixtureRule()],
        random_seed=seed_offset,
        progressbar=False,
    )
    a, b = np.array([[1, 61], [1, 141]])
    events = OUTCOMES[:, None]
    weights = stats.betabinom.pmf(events, CURRENT_SIZE, a, b) * [0.2, 0.8]
    tails = stats.beta.sf(0.3, a + events, b + CURRENT_SIZE - events)
    is_rejected = np.average(tails, axis=1, weights=weights) > 0.9
    expected = stats.binom.pmf(OUTCOMES, CURRENT_SIZE, 0.5) @ is_rejected
    assert result.summary()["rejection_rate"].item() == pytest.approx(expected, abs=0.001)


def test_a_pickled_commensurate_rule_repeats_its_results(binomial_problem):
    problem, trials = binomial_problem
    prepared = pc.CommensurateRule().prepare(problem)
    first, second = (
        collect_estimates(rule.iterate_blocks(trials[::8], 3, Precision(128)), "rate")
        for rule in (prepared, pickle.loads(pickle.dumps(prepared)))
    )
    np.testing.assert_array_equal(first, second)
