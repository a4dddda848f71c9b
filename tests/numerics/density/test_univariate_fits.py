"""The steps of the univariate density estimator, against known densities. Draws are simulated."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from pymc_compat.numerics.batch_means import compute_standard_error
from pymc_compat.numerics.density.univariate.counts import LatticeMasses, smooth_log_masses
from pymc_compat.numerics.density.univariate.estimation import estimate_marginal, estimate_marginals
from pymc_compat.numerics.density.univariate.grouped_sample import group_draws, group_rows
from pymc_compat.numerics.density.univariate.jumps import find_discontinuity
from pymc_compat.numerics.density.univariate.log_density_regression import fit_log_densities
from pymc_compat.numerics.density.univariate.normal_mixture import select_normal_mixture_fit
from pymc_compat.numerics.density.univariate.orthonormal_basis import orthonormalize
from pymc_compat.numerics.density.univariate.rounding import dequantize, is_decimal_lattice
from pymc_compat.numerics.density.univariate.spacings import create_bins, find_antimode
from pymc_compat.numerics.density.univariate.term_families import compute_posterior_probabilities
from pymc_compat.numerics.density.univariate.ties import compute_null_probability, pool_ties
from pymc_compat.numerics.replicates import HALF_SAMPLE_SIGNS

N = 4000


@pytest.fixture
def rng(seed_offset):
    return np.random.default_rng(seed_offset)


def bin_draws(draws):
    sample = group_draws(draws)
    return sample, create_bins(sample, sample.squared_run_mass, slice(None))


def compute_rms_error(bins, fit, distribution):
    expected = np.log(np.diff(distribution.cdf(bins.knots)) / np.diff(bins.knots))
    return np.sqrt(bins.mass @ (fit.log_density - expected) ** 2)


@given(st.integers(0, 2**32), st.sampled_from([0, 1, 1e9]), st.sampled_from([1e-300, 1e-13, 1]))
def test_grouping_sorts_values_that_differ_in_their_last_bits(seed, offset, scale):
    rows = offset + scale * np.random.default_rng(seed).normal(size=(2, 500))
    for row, sample in zip(rows, group_rows(rows), strict=True):
        np.testing.assert_array_equal(sample.values, np.unique(row))
        np.testing.assert_array_equal(sample.values[sample.value_index], row)


def test_bins_count_the_draws_between_their_knots(rng):
    draws = rng.standard_cauchy(N)
    _, bins = bin_draws(draws)
    np.testing.assert_allclose(bins.size, np.histogram(draws, bins.knots)[0])
    np.testing.assert_allclose(bins.mass, bins.size / N)


def test_terms_become_orthonormal(rng):
    terms, precision = rng.normal(size=(2, 3, 4, 20)), rng.random((2, 20))
    orthonormalize(terms, precision)
    products = np.einsum("sftj,sfuj,sj->sftu", terms, terms, precision)
    np.testing.assert_allclose(products - np.eye(4), 0, atol=1e-12)


def test_inclusion_probabilities_match_an_enumeration_of_the_models(rng):
    z_squares = rng.exponential(4, (1, 6, 7))
    _, inclusion = compute_posterior_probabilities(z_squares, np.array([7]), 4.5)
    # The probit family always has terms 0 to 2, and nests the odd and the even terms separately.
    models = np.array(
        [
            [1, 1, 1, odd > 0, even > 0, odd > 1, even > 1]
            for odd, even in itertools.product(range(3), repeat=2)
        ]
    )
    weights = special.softmax(models @ (z_squares[0, 1] - 4.5) / 2)
    np.testing.assert_allclose(inclusion[0, 1], weights @ models)


@pytest.mark.parametrize(
    "distribution", [stats.norm(), stats.expon(), stats.t(3), stats.lognorm(1), stats.beta(2, 5)]
)
def test_the_fit_is_far_closer_to_the_density_than_a_bin_is(distribution, rng):
    _, bins = bin_draws(distribution.rvs(N, random_state=rng))
    # A bin alone has an RMS error of 0.15.
    assert compute_rms_error(bins, fit_log_densities([bins])[0], distribution) < 0.075


def test_samples_fitted_together_get_the_fits_that_they_get_alone(rng):
    draws = [rng.normal(size=N), rng.random(300), rng.poisson(400, N) * 1.0, rng.normal(size=5)]
    draws.append(rng.normal(size=N) + 9 * rng.integers(2, size=N))
    for sample, marginal in zip(draws, estimate_marginals([*map(group_draws, draws)]), strict=True):
        np.testing.assert_allclose(marginal.scores, estimate_marginal(sample).scores, atol=1e-7)


def test_the_smoothed_cdf_is_within_its_error(rng):
    points = np.array([-1.5, 0, 1])
    cdf, influences = estimate_marginal(rng.normal(size=N)).evaluate_cdf(points)
    expected, errors = special.ndtr(points), compute_standard_error(influences)
    np.testing.assert_allclose(errors, np.sqrt(expected * (1 - expected) / N), rtol=0.5)
    assert (abs(cdf - expected) < 4 * errors).all()


def test_an_antimode_is_found_between_modes_and_seldom_elsewhere(rng):
    def find_split_value(draws):
        sample = group_draws(draws)
        split = find_antimode(sample.values, sample.mass, sample.squared_run_mass, 1)
        return sample.values[split] if split else None

    assert 2.5 < find_split_value(rng.normal(size=N) + 8 * rng.integers(2, size=N)) < 5.5
    # The test has a level of about 2.5%, and is applied only where a fit suggests an antimode.
    assert sum(find_split_value(rng.normal(size=N)) is not None for _ in range(100)) <= 9


def test_a_jump_is_located(rng):
    sample, bins = bin_draws(rng.random(N) + (rng.random(N) < 0.8))
    split = find_discontinuity(sample.values, sample.mass, bins, fit_log_densities([bins])[0])
    assert sample.values[split] == pytest.approx(1, abs=0.01)


def test_a_narrow_peak_is_fitted_by_normals(rng):
    mixture = stats.Mixture([stats.Normal(mu=0.5, sigma=0.15), stats.Normal()], weights=[0.3, 0.7])
    _, bins = bin_draws(mixture.sample(N, rng=rng))
    fit = select_normal_mixture_fit(bins, fit_log_densities([bins])[0])
    assert fit.rank_weight == 0
    assert compute_rms_error(bins, fit, mixture) < 0.075


def test_exact_poisson_masses_are_unchanged_by_smoothing():
    steps = np.arange(12.0)
    mass = stats.poisson(4).pmf(steps)
    ((heights, _),) = smooth_log_masses([LatticeMasses(steps, mass, np.zeros((12, 32)), 1e-6)])
    np.testing.assert_allclose(heights, np.log(mass), atol=1e-4)


def test_the_probability_of_a_null_is_that_of_the_normal_bayes_factor():
    odds = 2 * stats.norm.pdf(0.1, 0, 0.05) / stats.norm.pdf(0.1, 0, np.hypot(0.05, 0.5))
    probability = compute_null_probability(2, np.array([0.1]), np.array([0.05]), 0.5)
    assert probability == pytest.approx(odds / (1 + odds))


def test_only_close_heights_are_pooled():
    pooled = pool_ties(np.array([0, 1, 0.001]) + 0.01 * HALF_SAMPLE_SIGNS[:, 1:4], 1.0)
    np.testing.assert_allclose(pooled[0], [0.0005, 1, 0.0005])
    assert (pooled[:, 0] == pooled[:, 2]).mean() > 0.9


def test_an_atom_within_a_density_keeps_its_mass_and_ranks_first(rng):
    draws = rng.normal(size=N) * (rng.random(N) < 0.7)
    marginal = estimate_marginal(draws)
    cdf, _ = marginal.evaluate_cdf(np.array([-1e-300, 0]))
    assert np.diff(cdf).item() == pytest.approx(np.mean(draws == 0))
    assert marginal.knots[marginal.score.argmax()] == 0


@pytest.mark.parametrize(
    ("origin", "step", "expected"),
    [(0.3, 0.1, True), (20, 10, True), (0, 1, False), (0.05, 0.1, False), (0, 1 / 7, False)],
)
def test_decimal_lattices(origin, step, expected):
    assert is_decimal_lattice(origin, step) == expected


def test_a_coarsely_rounded_exponential_is_recovered(rng):
    sample = dequantize(group_draws(rng.exponential(0.05, N).round(1)), 0.1, np.empty(0)).sample
    # 63% of the draws were rounded to 0. Unrounded, the distance exceeds 0.031 once in 1,000.
    assert stats.kstest(sample.values, stats.expon(scale=0.05).cdf).statistic < 0.031


def test_counts_estimated_together_equal_those_estimated_alone():
    rng = np.random.default_rng(0)
    rows = rng.poisson([[0.01], [0.2], [1], [4], [30], [500]], (6, N)).astype(float)
    rows = np.vstack([rows, rng.integers(2, size=N), rng.integers(6, size=N), rng.normal(size=N)])
    for draws, together in zip(rows, estimate_marginals(group_rows(rows)), strict=True):
        alone = estimate_marginal(draws)
        np.testing.assert_allclose(together.scores, alone.scores, atol=1e-8)
        np.testing.assert_allclose(together.log_density, alone.log_density, atol=1e-8)
