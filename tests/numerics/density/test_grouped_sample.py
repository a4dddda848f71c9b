"""Grouping of draws and classification of their ties. All draws are simulated."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pymc_compat.numerics.batch_means import compute_mean_with_influences
from pymc_compat.numerics.density.univariate.estimation import estimate_marginal
from pymc_compat.numerics.density.univariate.grouped_sample import (
    detect_atoms,
    find_lattice_step,
    group_draws,
    merge_near_duplicates,
)
from pymc_compat.numerics.density.univariate.tie_classification import (
    FittedSample,
    reclassify_ties,
)
from pymc_compat.numerics.hpd.empirical import EmpiricalDistribution


def test_runs_are_counted_by_value():
    sample = group_draws(np.array([2.0, 2, 1, 2, 5]))
    assert sample.values.tolist() == [1, 2, 5]
    assert sample.run_counts.tolist() == [1, 2, 1]
    np.testing.assert_allclose(sample.mass, [0.2, 0.6, 0.2])
    np.testing.assert_allclose(sample.squared_run_mass, [0.04, 0.2, 0.04])


@given(st.integers(0, 2**32), st.integers(4, 300))
def test_bin_influences_are_those_of_indicator_means(seed, n_draws):
    rng = np.random.default_rng(seed)
    draws, weights = rng.poisson(3, n_draws) * 1.0, rng.dirichlet(np.ones(n_draws))
    sample = group_draws(draws, weights)
    n_values = len(sample.values)
    mass, expected = compute_mean_with_influences(1.0 * (draws == sample.values[:, None]), weights)
    np.testing.assert_allclose(sample.mass, mass)
    influences = sample.compute_bin_influences(np.arange(n_values), n_values)
    np.testing.assert_allclose(influences, expected, atol=1e-14)


def test_lattice_step_ignores_rounding_error(seed_offset):
    first, second = np.random.default_rng(seed_offset).poisson(3, (2, 1000))
    sample = merge_near_duplicates(group_draws(first * 0.1 - second * 0.1))
    assert find_lattice_step(sample) == pytest.approx(0.1)
    assert find_lattice_step(group_draws(np.sqrt(first))) == 0


def test_atoms_are_told_from_rejections(seed_offset):
    rng = np.random.default_rng(seed_offset)
    assert detect_atoms(group_draws(rng.normal(size=400).repeat(10))) is None
    sample = group_draws(rng.normal(size=4000).clip(-1))
    assert sample.values[detect_atoms(sample)].tolist() == [-1]


def test_a_lattice_is_rounding_beside_a_density(seed_offset):
    draws = np.random.default_rng(seed_offset).normal(size=4000)
    rounded = (4 * draws).round() / 4
    marginal, sample = estimate_marginal(rounded), EmpiricalDistribution(rounded)
    other = FittedSample(estimate_marginal(draws), EmpiricalDistribution(draws))
    assert reclassify_ties(marginal, sample, []).kind == "discrete"
    assert reclassify_ties(marginal, sample, [other]).kind == "continuous"
