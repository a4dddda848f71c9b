import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from pymc_compat.numerics.density.multivariate.mixture import fit_student_t_mixture
from pymc_compat.numerics.density.multivariate.sample import MultivariateSample
from pymc_compat.numerics.montecarlo.student_t_mixture import StudentTMixture


def create_mixture(rng, dimension):
    factors = 2 * np.eye(dimension) + rng.normal(0, 0.3, (2, 3, dimension, dimension))
    return StudentTMixture(rng.normal(size=(2, 3, dimension)), factors, rng.dirichlet([2] * 3, 2))


@given(st.integers(0, 99), st.integers(1, 10))
def test_log_density_matches_scipy(seed, dimension):
    rng = np.random.default_rng(seed)
    mixture, points = create_mixture(rng, dimension), rng.normal(0, 3, (2, 5, dimension))
    terms = [
        stats.multivariate_t(location, factor @ factor.T, max(8, dimension)).logpdf(points[1])
        for location, factor in zip(mixture.locations[1], mixture.scale_factors[1], strict=True)
    ]
    expected = special.logsumexp(terms, axis=0, b=mixture.weights[1, :, None])
    np.testing.assert_allclose(mixture.compute_log_density(points)[1], expected)


def test_importance_weights_of_a_normal_have_mean_one(seed_offset):
    rng = np.random.default_rng(seed_offset)
    mixture = create_mixture(rng, 2)
    points = mixture.draw_points(20_000, rng)
    weights = np.exp(stats.norm.logpdf(points).sum(axis=-1) - mixture.compute_log_density(points))
    assert (abs(weights.mean(axis=1) - 1) < 4 * stats.sem(weights, axis=1)).all()


def test_an_em_step_of_one_component_matches_the_moments():
    points = np.random.default_rng(0).multivariate_normal([3, -1], [[4, 1], [1, 1]], 10_000)
    initial = StudentTMixture(np.zeros((1, 1, 2)), np.eye(2)[None, None], np.ones((1, 1)))
    fitted = initial.run_em_step(points[None], np.full((1, 10_000), 1e-4))
    factor = fitted.scale_factors[0, 0]
    np.testing.assert_allclose(fitted.locations[0, 0], points.mean(axis=0), atol=0.01)
    np.testing.assert_allclose(factor @ factor.T, np.cov(points.T), atol=0.01)


def test_a_duplicate_mode_has_no_mass():
    locations = np.array([[[0.0], [0.1], [9.0]]])
    modes = StudentTMixture(locations, np.ones((1, 3, 1, 1)), np.ones((1, 3)))
    log_masses = modes.estimate_log_masses(stats.norm.logpdf([[0, 0.1, 0]]))
    np.testing.assert_allclose(log_masses, [[0, -np.inf, 0]], atol=1e-12)


def test_the_fit_to_draws_recovers_two_modes(seed_offset):
    points = np.random.default_rng(seed_offset).normal(size=(2, 4000))
    points[0, :1000] += 8
    mixture = fit_student_t_mixture(MultivariateSample(points, np.full(4000, 1 / 4000), 4000))
    marginal = 0.75 * stats.norm.pdf(points[0]) + 0.25 * stats.norm.pdf(points[0], 8)
    errors = mixture.compute_log_density(points) - np.log(marginal) - stats.norm.logpdf(points[1])
    assert np.abs(errors).mean() < 0.08
    assert mixture.weights[mixture.locations[:, 0] > 4].sum() == pytest.approx(0.25, abs=0.01)
