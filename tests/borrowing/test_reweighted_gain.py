import numpy as np
from scipy import special, stats

from pymc_compat.borrowing.sweep.reweighted_estimates import ReweightedEstimator
from pymc_compat.numerics.montecarlo.mbar import MBAREstimator


def test_the_error_of_a_reweighted_gain_is_calibrated(seed_offset):
    # N(0, 1) times exp(2.5 * x) ** a0 is N(2.5 * a0, 1).
    a0, exact = np.array([0.3, 0.5]), stats.norm([0.75, 1.25])
    inner = exact.cdf(0.67449) - exact.cdf(-0.67449)
    exact_gain = -100 * (1 - (special.entr(inner) + special.entr(1 - inner)) / np.log(2))
    z_scores = []
    for seed in range(150):
        draws = np.random.default_rng(seed_offset + seed).normal([[0], [2.5]], size=(2, 4000))
        estimator = ReweightedEstimator(MBAREstimator([0, 1], 2.5 * draws), a0)
        gain = estimator.estimate_gain(draws.ravel(), np.array([0.5, 0.5]), 0.5)
        z_scores.append((gain.value - exact_gain) / gain.mcse)
    np.testing.assert_allclose(np.sqrt(np.square(z_scores).mean(axis=0)), 1, atol=0.2)
