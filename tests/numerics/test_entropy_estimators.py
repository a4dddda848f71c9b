"""Entropies and divergences from arrays of draws, against closed forms."""

import numpy as np
import pytest
from scipy import stats

from pymc_compat._diagnostics import NO_DIAGNOSIS
from pymc_compat.numerics.density.univariate.estimation import estimate_marginal
from pymc_compat.numerics.entropy.conditional import ConditioningSample
from pymc_compat.numerics.entropy.density_pair import build_discrete_pair, build_joint_pair
from pymc_compat.numerics.entropy.divergences import define_kl
from pymc_compat.numerics.entropy.log_density_distribution import (
    INFINITE_FSAE,
    INFINITE_LOG_PEAK,
    ScalarEstimate,
    find_valid_orders,
)
from pymc_compat.numerics.entropy.marginal_distribution import build_marginal_distribution
from pymc_compat.numerics.entropy.marginal_entropy import estimate_pareto_shape
from pymc_compat.numerics.entropy.score_distribution import ScoreDistribution
from pymc_compat.numerics.entropy.standardization import (
    build_candidate_terms,
    compute_mid_ranks,
    standardize_draws,
)

N_DRAWS = 4000


@pytest.fixture
def rng(seed_offset):
    return np.random.default_rng(seed_offset)


def assert_within_mcse(estimate, expected, max_mcse):
    assert abs(estimate.value - expected) < 4 * estimate.mcse < 4 * max_mcse


def test_influences_cancel_and_additional_errors_do_not():
    estimate = ScalarEstimate(2.0, np.full(32, 0.1), additional_error=0.3)
    difference = estimate.add(estimate.scale(-1))
    assert (difference.value, difference.mcse) == pytest.approx((0, 0.3 * np.sqrt(2)))
    assert INFINITE_LOG_PEAK.scale(0).value == 0


def test_valid_orders_are_found_to_one_percent():
    limits = find_valid_orders(lambda k: INFINITE_FSAE() if k < -0.5 else NO_DIAGNOSIS)
    assert limits == pytest.approx((-0.5, np.inf), rel=0.01)


@pytest.mark.parametrize(("k1", "k2"), [(1, 1), (1, 0), (0, 2)])
def test_marginal_gfsae_of_an_exponential(k1, k2, rng):
    distribution = build_marginal_distribution(
        estimate_marginal(rng.exponential(size=N_DRAWS), None)
    )
    assert_within_mcse(distribution.compute_gfsae(k1, k2), k1 - np.log1p(k2), 0.07)


def test_pareto_shape_of_a_pole(rng):
    # f = x^(-1/2) / 2 on (0, 1), so P(f > t) is proportional to 1 / t.
    shape, error = estimate_pareto_shape(estimate_marginal(rng.random(N_DRAWS) ** 2, None), 1)
    assert abs(shape - 1) < 4 * error < 0.3


def test_score_distribution_of_a_normal(rng):
    scores = -rng.chisquare(3, N_DRAWS) / 2
    log_normalizer = 1.5 * np.log(2 * np.pi)
    distribution = ScoreDistribution(scores, None, lambda: ScalarEstimate(log_normalizer), None, 3)
    assert_within_mcse(distribution.compute_gfsae(1, 1), 1.5 * (1 - np.log(2)), 0.02)
    assert_within_mcse(distribution.compute_gfsae(1, 0), 1.5 + log_normalizer, 0.03)
    assert_within_mcse(distribution.compute_log_peak(), -log_normalizer, 0.1)


def test_mid_ranks_count_half_of_the_ties():
    assert compute_mid_ranks(np.array([5.0, 1, 5, 9])).tolist() == [0.5, 0.125, 0.5, 0.875]


def test_standardization_recovers_the_noise(rng):
    y, noise = rng.normal(size=(2, N_DRAWS))
    terms, weights = build_candidate_terms(y[:, None]), np.full(N_DRAWS, 1 / N_DRAWS)
    residual, log_scale = standardize_draws(y**2 + np.exp(y) * noise, terms, 1, weights)
    assert np.corrcoef(residual, noise)[0, 1] > 0.99
    assert np.std(log_scale - y) < 0.1


def test_conditional_entropy_of_a_correlated_normal(rng):
    y, noise = rng.normal(size=(2, N_DRAWS, 1))
    distribution = ConditioningSample(y, None).build_distribution(y + noise / 2, ["x"])
    assert_within_mcse(distribution.compute_gfsae(1, 0), stats.norm(0, 0.5).entropy(), 0.02)


def test_kl_of_discrete_samples(rng):
    marginals = [estimate_marginal(1.0 * (rng.random(N_DRAWS) < p), None) for p in (0.3, 0.5)]
    estimate = build_discrete_pair(*marginals).estimate_divergence(define_kl())
    assert_within_mcse(estimate, stats.entropy([0.3, 0.7], [0.5, 0.5]), 0.015)


def test_kl_of_known_densities_at_their_draws(rng):
    normals = stats.norm(), stats.norm(1)
    samples = [normal.rvs(N_DRAWS, rng) for normal in normals]
    log_densities = [[normal.logpdf(sample) for sample in samples] for normal in normals]
    pair = build_joint_pair(log_densities, [None, None], [False, False])
    assert_within_mcse(pair.estimate_divergence(define_kl()), 0.5, 0.04)
