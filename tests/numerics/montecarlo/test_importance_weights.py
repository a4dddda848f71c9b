import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from pymc_compat.numerics.montecarlo.importance_weights import (
    compute_importance_ess,
    estimate_pareto_k,
    estimate_pareto_k_by_row,
    normalize_log_weights,
    resample_systematic,
)


@given(st.integers(0, 99), st.floats(-1e4, 1e4), st.sampled_from([0, 1]))
def test_normalization_matches_scipy(seed, shift, axis):
    log_weights = np.random.default_rng(seed).normal(shift, 5, (4, 7))
    weights, log_sums = normalize_log_weights(log_weights.copy(), axis)
    np.testing.assert_allclose(weights, special.softmax(log_weights, axis))
    np.testing.assert_allclose(log_sums, special.logsumexp(log_weights, axis))


def test_a_row_outside_the_support_has_zero_weights():
    weights, log_sums = normalize_log_weights(np.array([[-np.inf, -np.inf], [0, -np.inf]]))
    assert weights.tolist() == [[0, 0], [1, 0]]
    assert log_sums.tolist() == [-np.inf, 0]
    assert compute_importance_ess(weights).tolist() == [0, 1]


def test_ess_of_a_shifted_normal_matches_the_closed_form():
    points = stats.norm.ppf(np.arange(0.5, 10_000) / 10_000)
    assert compute_importance_ess(np.exp(points / 2)) == pytest.approx(1e4 * np.exp(-0.25), 2e-3)


@given(st.integers(0, 2**32), st.integers(1, 200))
def test_resampled_counts_are_within_one_of_their_expectation(seed, size):
    rng = np.random.default_rng(seed)
    weights = rng.exponential(size=20) * (np.arange(20) % 3 > 0)
    counts = np.bincount(resample_systematic(weights, size, rng), minlength=20)
    assert (np.abs(counts - size * weights / weights.sum()) < 1).all()


@pytest.mark.parametrize("shape", [0.2, 0.5, 0.9])
def test_pareto_k_recovers_the_shape(shape, seed_offset):
    estimates = estimate_pareto_k_by_row(stats.genpareto(shape).rvs((50, 10_000), seed_offset))
    assert estimates.mean() == pytest.approx(shape, abs=0.06)


@given(st.integers(0, 99), st.integers(100, 3000))
def test_pareto_k_matches_arviz(seed, size):
    log_weights = 2 * np.random.default_rng(seed).normal(size=size)
    _, expected = array_stats.psislw(-log_weights, r_eff=1)
    assert estimate_pareto_k(np.exp(log_weights)) == pytest.approx(expected, abs=1e-6)


def test_zero_weights_outside_the_tail_do_not_change_pareto_k():
    weights = np.sort(stats.genpareto(0.9).rvs(4000, 0))
    truncated = np.where(np.arange(4000) < 3700, 0, weights)
    assert estimate_pareto_k(truncated) == estimate_pareto_k(weights) > 0.5


@pytest.mark.parametrize("weights", [np.ones(500), np.arange(500.0) % 3, np.arange(10.0)])
def test_tied_or_few_weights_have_no_tail(weights):
    assert estimate_pareto_k(weights) == -np.inf
