"""Batch means against closed forms. All draws are simulated."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from pymc_compat.numerics.batch_means import (
    N_BATCHES,
    assign_batches,
    compute_mean_with_influences,
    compute_standard_error,
)


@given(st.integers(1, 5000))
def test_batches_are_consecutive_and_balanced(n_draws):
    batches = assign_batches(n_draws)
    assert (np.diff(batches) >= 0).all()
    assert np.ptp(np.bincount(batches, minlength=N_BATCHES)) <= 1


@pytest.mark.parametrize("n_draws", [5, 32])
def test_one_draw_per_batch_gives_the_classical_standard_error(n_draws):
    values = np.arange(n_draws) ** 2.0
    mean, influences = compute_mean_with_influences(values)
    assert mean == pytest.approx(values.mean())
    assert compute_standard_error(influences) == pytest.approx(values.std(ddof=1) / n_draws**0.5)


@pytest.mark.parametrize("correlation", [0, 0.8])
def test_variance_of_an_autoregressive_mean(correlation, seed_offset):
    noise = np.random.default_rng(seed_offset).normal(size=(300, 4000))
    _, influences = compute_mean_with_influences(signal.lfilter([1], [1, -correlation], noise))
    expected = 1 / (1 - correlation) ** 2 / 4000
    # The mean has a relative error of 1.5%, and batches of 125 a bias of up to -3.6%.
    assert np.mean(compute_standard_error(influences) ** 2) == pytest.approx(expected, rel=0.09)


@given(st.integers(0, 2**32))
def test_weighted_influences_sum_to_zero(seed):
    rng = np.random.default_rng(seed)
    values, weights = rng.normal(size=200), rng.dirichlet(np.ones(200))
    mean, influences = compute_mean_with_influences(values, weights)
    assert mean == pytest.approx(values @ weights)
    assert influences.sum() == pytest.approx(0, abs=1e-12)
