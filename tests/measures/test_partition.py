"""The cells, on multimodal, bounded, heavy-tailed and discrete shapes. All draws are simulated."""

import numpy as np
import pytest
from scipy import stats

import pymc_compat as pc

QUARTILE = stats.norm.ppf(0.75)


@pytest.fixture
def rng(seed_offset):
    return np.random.default_rng(seed_offset)


def find_half_region(data):
    return pc.hpd_partition(data, n_cells=2).regions[["lower", "upper"]].to_numpy()


@pytest.mark.parametrize("shuffled", [True, False])
def test_distant_modes_each_get_a_tight_interval(rng, shuffled):
    draws = rng.normal(size=4000) + np.repeat([0, 300], 2000)
    draws = (rng.permutation(draws) if shuffled else draws).reshape(4, 1000)
    expected = np.add.outer([0, 300], [-QUARTILE, QUARTILE])
    np.testing.assert_allclose(find_half_region(draws), expected, atol=0.12)
    estimate = pc.compatibility(draws, rng.normal(size=(4, 1000)), n_cells=2)
    assert estimate.value == pytest.approx(90.56, abs=2.5)


def test_equal_counts_are_compatible_despite_ties(rng):
    assert pc.compatibility(*rng.poisson(3, (2, 4, 1000)), n_cells=2).value > 99.8


def test_positive_draws_get_no_negative_limit(rng):
    ((lower, upper),) = find_half_region(rng.exponential(size=(4, 1000)))
    assert 0 <= lower < 0.005
    assert upper == pytest.approx(np.log(2), abs=0.06)
    np.testing.assert_allclose(find_half_region(stats.expon()), [[0, np.log(2)]], atol=1e-9)


def test_heavy_tails(rng):
    np.testing.assert_allclose(
        find_half_region(rng.standard_cauchy((4, 1000))), [[-1, 1]], atol=0.15
    )


def test_sorted_draws_keep_their_shape():
    quantiles = stats.lognorm(1).ppf((np.arange(4000) + 0.5) / 4000)
    np.testing.assert_allclose(
        find_half_region(quantiles), find_half_region(stats.lognorm(1)), rtol=0.02
    )


def test_point_masses_are_shared_in_proportion():
    cells = pc.hpd_partition(stats.bernoulli(0.8), n_cells=2).cells
    assert cells[["cell", "lower", "share"]].to_numpy().tolist() == [
        [1, 1, 0.625],
        [2, 0, 1],
        [2, 1, 0.375],
    ]


def test_a_fair_die_has_no_densest_face(rng):
    loaded = rng.choice(6, 4000, p=[0.5, 0.1, 0.1, 0.1, 0.1, 0.1])
    np.testing.assert_allclose(
        pc.hpd_partition(rng.integers(6, size=4000)).probabilities(loaded), 0.1
    )


def test_flat_cells_nest_around_the_median_and_are_diagnosed(rng):
    for data, tolerance in [(rng.random((4, 1000)), 0.03), (stats.uniform(), 1e-6)]:
        np.testing.assert_allclose(find_half_region(data), [[0.25, 0.75]], atol=tolerance)
        assert "flat" in pc.hpd_partition(data).diagnosis


def test_probabilities_follow_labels(rng):
    draws = {"a": rng.normal(size=(4, 1000)), "b": rng.gamma(2, size=(4, 1000, 2))}
    partition = pc.hpd_partition(draws, probs=[0.2, 0.3, 0.5])
    probabilities = partition.probabilities({"b": draws["b"], "a": draws["a"] + 100})
    np.testing.assert_allclose(probabilities["b"].T, [[0.2, 0.3, 0.5]] * 2, atol=1e-9)
    np.testing.assert_allclose(probabilities["a"], [0, 0, 1])
    assert probabilities["cell"].to_numpy().tolist() == [1, 2, 3]
