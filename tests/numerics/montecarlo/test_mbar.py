import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from pymc_compat.numerics.batch_means import compute_standard_error
from pymc_compat.numerics.montecarlo.mbar import MBAREstimator
from pymc_compat.numerics.montecarlo.weight_basis import RankedDraws


def draw_tilted_normals(powers, slope, seed, draw_count=4000):
    """N(0, 1) times exp(slope * x) ** power is N(slope * power, 1)."""
    draws = np.random.default_rng(seed).normal(size=(len(powers), draw_count))
    draws += slope * np.array(powers)[:, None]
    return draws.ravel(), MBAREstimator(powers, slope * draws)


def test_log_normalizers_match_the_beta_function(seed_offset):
    powers, a0 = np.array([0, 0.2, 1]), np.linspace(0, 1, 11)
    rate = stats.beta(7 * powers + 1, 13 * powers + 1).rvs((20_000, 3), seed_offset).T
    estimator = MBAREstimator(powers, 7 * np.log(rate) + 13 * np.log1p(-rate))
    expected = special.betaln(7 * a0 + 1, 13 * a0 + 1)
    np.testing.assert_allclose(estimator.estimate_log_normalizers(a0), expected, atol=0.02)


def test_errors_of_means_and_cdfs_are_calibrated(seed_offset):
    a0, exact = np.array([0.3, 0.5]), stats.norm([0.75, 1.25])
    z_scores = []
    for seed in range(150):
        draws, estimator = draw_tilted_normals([0, 1], 2.5, seed_offset + seed)
        weights = estimator.compute_weights(a0).T.copy()
        mean, mean_influences = estimator.estimate_means(draws[None], weights)
        cdf, cdf_influences = estimator.estimate_cdf(
            RankedDraws.from_values(draws), np.array([1.0]), weights
        )
        z_scores.append(
            [
                *((mean - exact.mean()) / compute_standard_error(mean_influences))[0],
                *((cdf - exact.cdf(1)) / compute_standard_error(cdf_influences))[0],
            ]
        )
    np.testing.assert_allclose(np.sqrt(np.square(z_scores).mean(axis=0)), 1, atol=0.22)


@given(st.floats(0, 300), st.lists(st.integers(1, 100), max_size=4, unique=True))
def test_ess_at_an_anchor_is_at_least_its_draw_count(slope, percentages):
    powers = np.array([0, *sorted(percentages)]) / 100
    draws, estimator = draw_tilted_normals(powers, slope, 0, 400)
    assert (estimator.compute_ess(powers) > 399.9).all()
    np.testing.assert_allclose(estimator.compute_weights(powers) @ draws, slope * powers, atol=0.2)


def test_extrapolation_has_a_heavy_tail_and_a_constant_likelihood_has_none():
    assert draw_tilted_normals([0], 5, 0)[1].has_heavy_tail(1)
    constant = MBAREstimator([0, 1], np.full((2, 500), -3.0))
    assert not constant.has_heavy_tail(0.5)
    assert constant.estimate_pareto_k(0.5) == -np.inf
    assert constant.estimate_log_normalizers(np.array([0.5])) == pytest.approx(-1.5)


def test_a_power_of_zero_keeps_draws_with_zero_likelihood():
    estimator = MBAREstimator([0, 1], np.array([[-np.inf, np.nan, 0, 0], [0, 0, 0, 0]]))
    np.testing.assert_allclose(estimator.compute_weights(0)[:2], 0.25, rtol=1e-5)
    np.testing.assert_array_equal(estimator.compute_weights(1e-9)[:2], 0)
