"""Highest-score regions and their statistics, against closed forms and brute force."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from pymc_compat.numerics.batch_means import N_BATCHES, compute_standard_error
from pymc_compat.numerics.density.univariate.estimation import estimate_marginal
from pymc_compat.numerics.hpd.boundaries import find_boundaries
from pymc_compat.numerics.hpd.comparison import compute_score_region_probabilities
from pymc_compat.numerics.hpd.empirical import EmpiricalDistribution
from pymc_compat.numerics.hpd.exact_distribution import ExactDistribution
from pymc_compat.numerics.hpd.lattice import Lattice
from pymc_compat.numerics.hpd.regions import (
    RegionProbabilities,
    find_highest_score_regions,
    find_regions_of_marginals,
)
from pymc_compat.numerics.hpd.shortest_intervals import find_shortest_intervals
from pymc_compat.numerics.hpd.statistics import estimate_compatibility, estimate_gain
from pymc_compat.numerics.replicates import N_REPLICATES

LEVELS = np.array([0.2, 0.5, 0.9, 0.35])
HALVES = np.array([0.5, 0.5])


@pytest.fixture
def rng(seed_offset):
    return np.random.default_rng(seed_offset)


@given(st.integers(0, 2**32), st.booleans())
def test_boundaries_of_random_scores_match_brute_force(seed, has_ties):
    rng = np.random.default_rng(seed)
    edges, scores = np.sort(rng.random(30)), rng.normal(size=(3, 30))
    scores = scores.round() if has_ties else scores
    mass = rng.uniform(0.5, 1, (3, 29)) * (rng.random(29) < 0.8)
    cdfs = np.pad(mass.cumsum(axis=1), ((0, 0), (1, 0))) / mass.sum(axis=1, keepdims=True)
    ((points, coefficients, indices),) = find_boundaries(
        edges[None], cdfs[None], scores[None], LEVELS
    )
    for replicate, (cdf, score) in enumerate(zip(cdfs, scores, strict=True)):
        grid = np.interp(rng.random(2000), cdf, edges)
        heights = np.interp(grid, edges, score)
        for index, level in enumerate(LEVELS):
            is_region = indices == replicate * len(LEVELS) + index
            weights, ends = coefficients[is_region], points[is_region]
            assert weights @ np.interp(ends, edges, cdf) == pytest.approx(level)
            shares = weights @ (grid <= ends[:, None])
            assert heights[shares > 1e-9].min() >= heights[shares < 1 - 1e-9].max() - 1e-9


def test_regions_of_an_exact_normal():
    regions = ExactDistribution(stats.norm()).find_regions(LEVELS)
    half_widths = special.ndtri(0.5 + LEVELS / 2)
    expected = stats.norm.cdf(half_widths, 1) - stats.norm.cdf(-half_widths, 1)
    probabilities = regions.compute_probabilities(ExactDistribution(stats.norm(1)))
    np.testing.assert_allclose(probabilities.replicates, np.tile(expected, (N_REPLICATES, 1)), 1e-7)


def test_marginals_of_unequal_length_are_partitioned_as_they_are_alone(rng):
    samples = rng.normal(size=2000), rng.poisson(3, 500) * 1.0, rng.exponential(size=50)
    marginals = [estimate_marginal(draws) for draws in samples]
    for marginal, regions in zip(
        marginals, find_regions_of_marginals(marginals, LEVELS), strict=True
    ):
        np.testing.assert_allclose(
            regions.points, find_highest_score_regions(marginal, LEVELS).points
        )


def test_many_weight_vectors_give_the_results_of_each(rng):
    regions = find_highest_score_regions(estimate_marginal(rng.normal(size=2000)), LEVELS)
    draws, weights = rng.normal(size=1000), rng.dirichlet(np.ones(1000), 3)
    together = regions.compute_probabilities(EmpiricalDistribution(draws, weights.T))
    for replicates, vector in zip(together.replicates, weights, strict=True):
        alone = regions.compute_probabilities(EmpiricalDistribution(draws, vector))
        np.testing.assert_allclose(replicates, alone.replicates, atol=1e-12)


def test_regions_of_given_scores_are_upper_tails(rng):
    reference, other = (EmpiricalDistribution(rng.normal(mean, size=4000)) for mean in (0, 1))
    probabilities = compute_score_region_probabilities(reference, other, LEVELS)
    errors = compute_standard_error(probabilities.influences)
    assert (errors < 0.02).all()
    assert (abs(probabilities.inside - special.ndtr(special.ndtri(LEVELS) + 1)) < 4 * errors).all()


def test_shortest_intervals_of_exponential_quantiles_start_at_zero(rng):
    draws = rng.permutation(stats.expon.ppf(np.arange(1000) / 1000))
    intervals = find_shortest_intervals(draws, None, LEVELS).boundaries.reshape(-1, 2)
    np.testing.assert_allclose(intervals, np.c_[0 * LEVELS, stats.expon.ppf(LEVELS)], atol=0.011)


def test_counts_off_a_lattice_are_moved_beyond_every_region():
    marginal = ExactDistribution(stats.binom(3, 0.5)).marginal
    assert Lattice(0, 1).restrict_marginal(marginal) is None
    cdf, _ = Lattice(0, 2).restrict_marginal(marginal).evaluate_cdf(np.array([1.0, 3]))
    np.testing.assert_allclose(cdf, [1 / 8, 4 / 8])


def test_a_small_error_is_that_of_the_delta_method(rng):
    influences = np.outer([1, 1], rng.permutation(np.resize([-1e-4, 1e-4], N_BATCHES)))
    influences[:, 0] = 0
    influences -= influences.mean(axis=1, keepdims=True)
    probabilities = RegionProbabilities.from_influences(np.array([0.8, 0.8]), influences, 1e6)
    gain = estimate_gain(HALVES, 0.5, probabilities)
    assert gain.value == pytest.approx(100 * (1 - stats.entropy([0.8, 0.2], base=2)), abs=0.01)
    # The slope of the gain is log2(0.8 / 0.2) = 2.
    expected = 200 * compute_standard_error(influences[0])
    assert compute_standard_error(gain.influences) == pytest.approx(expected, rel=0.01)
    assert expected * 0.99 < gain.mcse < expected * 1.4


def test_a_jump_that_one_replicate_crosses_is_within_four_errors():
    replicates = np.ones((N_REPLICATES, 1))
    replicates[7] = 0.5
    probabilities = RegionProbabilities(replicates, 0 * replicates, np.array(np.inf))
    estimate = estimate_compatibility(HALVES, probabilities)
    assert estimate.value == pytest.approx(100 / 31)
    assert 2 < (100 - estimate.value) / estimate.mcse < 4
