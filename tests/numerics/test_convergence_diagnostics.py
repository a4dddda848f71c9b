"""ESS and R-hat against closed forms. All draws are simulated."""

import numpy as np
import pytest
from scipy import signal

from pymc_compat.numerics.convergence_diagnostics import (
    compute_bulk_ess,
    compute_r_hat,
    compute_rank_influences,
    compute_rank_influences_from_draws,
)
from pymc_compat.numerics.density.univariate.estimation import estimate_marginal


@pytest.mark.parametrize("correlation", [0, 0.7])
def test_ess_of_autoregressive_draws(correlation, seed_offset):
    noise = np.random.default_rng(seed_offset).normal(size=(200, 4000))
    draws = np.exp(signal.lfilter([1], [1, -correlation], noise))
    ess = compute_bulk_ess(np.array([compute_rank_influences_from_draws(row) for row in draws]))
    expected = 4000 * (1 - correlation) / (1 + correlation)
    assert 1 / np.mean(1 / ess) == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (1, 1), (0, 3)])
def test_r_hat_detects_a_chain_with_another_location_or_scale(shift, scale, seed_offset):
    draws = np.random.default_rng(seed_offset).normal(size=(4, 1000))
    draws[0] = shift + scale * draws[0]
    from_draws = compute_r_hat(compute_rank_influences_from_draws(draws.ravel()), 4, 4000)
    from_fit = compute_r_hat(
        compute_rank_influences([estimate_marginal(draws.ravel())])[0], 4, 4000
    )
    assert from_fit == pytest.approx(from_draws, abs=0.01)
    assert (from_draws > 1.01) == ((shift, scale) != (0, 1))
