import numpy as np
import pytest
from scipy import stats

from pymc_compat.numerics.montecarlo.tempered_smc import run_tempered_smc


def test_posterior_and_evidence_of_a_conjugate_normal(seed_offset):
    rng = np.random.default_rng(seed_offset)
    draws, _, log_evidence = run_tempered_smc(
        rng.normal(size=(4000, 1)),
        lambda x: (stats.norm.logpdf(x[:, 0]), stats.norm.logpdf(2, x[:, 0], 0.1)),
        rng,
    )
    assert draws.mean() == pytest.approx(2 / 1.01, abs=0.01)
    assert draws.std() == pytest.approx(101**-0.5, rel=0.06)
    assert log_evidence == pytest.approx(stats.norm.logpdf(2, 0, 1.01**0.5), abs=0.15)


def test_two_modes_receive_their_masses(seed_offset):
    rng = np.random.default_rng(seed_offset)
    draws, _, _ = run_tempered_smc(
        rng.normal(0.5, 2, (4000, 1)),
        lambda x: (stats.norm.logpdf(x[:, 0], 0.5, 2), stats.norm.logpdf(2, abs(x[:, 0]), 0.02)),
        rng,
    )
    assert (draws > 0).mean() == pytest.approx(1 / (1 + np.exp(-0.5)), abs=0.05)


def test_a_zero_likelihood_has_zero_evidence():
    def compute_densities(points):
        return np.zeros(len(points)), np.full(len(points), -np.inf)

    rng = np.random.default_rng(0)
    assert run_tempered_smc(np.zeros((5, 1)), compute_densities, rng)[2] == -np.inf
