"""Half-sample replicates against the batch-means formulas, and the lock of worker threads."""

import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pymc_compat.numerics.batch_means import N_BATCHES, compute_standard_error
from pymc_compat.numerics.replicates import (
    HALF_SAMPLE_SIGNS,
    compute_influences,
    compute_replicate_error,
    create_replicates,
    select_replicates,
)
from pymc_compat.numerics.threads import hold_worker_lock, release_worker_lock


def test_half_samples_are_balanced_and_orthogonal():
    signs = HALF_SAMPLE_SIGNS[1:]
    assert not signs.sum(axis=1).any()
    np.testing.assert_array_equal(signs @ signs.T, N_BATCHES * np.eye(N_BATCHES - 1))


@given(st.integers(0, 2**32))
def test_replicates_keep_the_estimate_and_its_batch_means_error(seed):
    rng = np.random.default_rng(seed)
    estimates, influences = rng.normal(size=3), rng.normal(size=(3, N_BATCHES))
    influences -= influences.mean(axis=1, keepdims=True)
    replicates = create_replicates(estimates, influences)
    np.testing.assert_array_equal(replicates[0], estimates)
    np.testing.assert_allclose(compute_influences(replicates), influences, atol=1e-12)
    errors = compute_standard_error(influences)
    np.testing.assert_allclose(compute_replicate_error(replicates), errors)


@given(st.floats(0, 1))
def test_a_hypothesis_gets_its_share_of_the_replicates(probability):
    is_selected = select_replicates(probability).ravel()
    assert is_selected[0] == (probability > 0.5)
    assert is_selected[1:].mean() == pytest.approx(probability, abs=0.501 / 31)


def test_the_worker_lock_is_restored_after_an_error():
    lock = threading.Lock()
    with hold_worker_lock(lock):
        with release_worker_lock(), release_worker_lock():
            assert not lock.locked()
        with pytest.raises(ZeroDivisionError), release_worker_lock():
            _ = 1 / 0
        assert lock.locked()
    assert not lock.locked()
