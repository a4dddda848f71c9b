"""Proposals for densities that a Laplace approximation misses, against their known integrals."""

import numpy as np
import pytest
from scipy import special, stats

from pymc_compat.numerics.montecarlo.adaptive_proposals import adapt_proposal, stretch_long_tails
from pymc_compat.numerics.montecarlo.gradient_newton import find_modes_with_gradient
from pymc_compat.numerics.montecarlo.importance_weights import compute_importance_ess
from pymc_compat.numerics.montecarlo.laplace_approximation import find_modes_by_newton
from pymc_compat.numerics.montecarlo.nested_laplace_grid import GridFitter, create_initial_grid
from pymc_compat.numerics.montecarlo.quasi_random import draw_normal_scores
from pymc_compat.numerics.montecarlo.student_t_mixture import StudentTMixture
from pymc_compat.numerics.montecarlo.support_search import locate_support

STANDARD = StudentTMixture(np.zeros((1, 1, 1)), np.ones((1, 1, 1, 1)), np.ones((1, 1)))


def draw_weighted_points(proposal, compute_log_density, dimension, rng):
    points, log_proposal = proposal.transform_scores(
        draw_normal_scores(1, dimension + 2, 4096, rng)
    )
    return points, np.exp(compute_log_density(points) - log_proposal)


@pytest.mark.parametrize("pivots", [[2], [2, 5], [5, 0, 2]])
def test_nested_laplace_follows_neals_funnel(pivots, seed_offset):
    def compute_log_density(points):
        scales = np.exp(points[..., 2:3] / 2)
        effects = stats.norm.logpdf(points[..., [1, 3, 4]], points[..., 5:], scales).sum(axis=-1)
        return stats.norm.logpdf(points[..., [2, 5, 0]], 0, [3, 1, 1]).sum(axis=-1) + effects

    def optimize(starts, factors):
        return find_modes_by_newton(lambda _, x: compute_log_density(x), starts, factors)

    rng = np.random.default_rng(seed_offset)
    initial = create_initial_grid(pivots, np.ones(6), np.eye(6))
    grid = GridFitter(compute_log_density, optimize, rng).fit_grid(initial)
    points, weights = draw_weighted_points(grid, compute_log_density, 6, rng)
    assert compute_importance_ess(weights) > 3000
    assert weights.mean() == pytest.approx(1, abs=0.01)
    assert np.mean(weights * (points[..., 2] < -6)) == pytest.approx(stats.norm.cdf(-2), abs=0.003)


def test_a_long_tail_is_stretched(seed_offset):
    def compute_log_density(points):
        return stats.loggamma.logpdf(points[..., 0], 0.01)

    mode = StudentTMixture(np.log([[[0.01]]]), STANDARD.scale_factors, STANDARD.weights)
    height, limits = compute_log_density(mode.locations), np.full((1, 1), 1e4)
    proposal = stretch_long_tails(lambda _, x: compute_log_density(x), mode, height, limits)
    rng = np.random.default_rng(seed_offset)
    with np.errstate(over="ignore"):
        _, weights = draw_weighted_points(proposal, compute_log_density, 1, rng)
    assert weights.mean() == pytest.approx(1, abs=0.03)


def test_adaptation_adds_a_mode_at_which_the_weights_are_heavy(seed_offset):
    def compute_log_density(points):
        return np.logaddexp(*(stats.norm.logpdf(points[..., 0], mean) for mean in (0, 7))) - np.log(
            2
        )

    def find_modes(starts):
        locations, factors, heights = find_modes_by_newton(
            lambda _, x: compute_log_density(x), starts[0], np.eye(1)
        )
        return StudentTMixture(locations[None], factors[None], np.ones((1, 2))), heights[None]

    rng = np.random.default_rng(seed_offset)
    points, weights = draw_weighted_points(STANDARD, compute_log_density, 1, rng)
    arrays = points, weights / weights.sum(), np.log(weights.mean(axis=1))
    proposal = adapt_proposal(STANDARD, *arrays, find_modes, 2)
    _, weights = draw_weighted_points(proposal, compute_log_density, 1, rng)
    assert weights.mean() == pytest.approx(1, abs=0.02)
    assert compute_importance_ess(weights) > 2000


def test_newton_with_a_gradient_finds_a_log_gamma_mode_in_many_dimensions():
    shapes = np.geomspace(1, 1e4, 30)
    modes, factors, heights = find_modes_with_gradient(
        lambda _, x: (shapes * x - np.exp(x.clip(max=700))).sum(axis=-1),
        lambda _, x: shapes - np.exp(x),
        np.zeros((1, 30)),
        np.eye(30)[None],
    )
    np.testing.assert_allclose((modes[0] - np.log(shapes)) * np.sqrt(shapes), 0, atol=0.15)
    np.testing.assert_allclose(np.linalg.norm(factors[0], axis=1), shapes**-0.5, rtol=0.25)
    assert heights[0] == pytest.approx(np.sum(special.xlogy(shapes, shapes) - shapes), abs=0.05)


def test_a_support_far_from_the_draws_is_located(seed_offset):
    def compute_log_density(indices, points):
        is_inside = (points[..., 0] > 30) & (indices[:, None] == 0)
        return np.where(is_inside, -np.abs(points[..., 0]), -np.inf)

    rng = np.random.default_rng(seed_offset)
    draws = rng.normal(size=(100, 1))
    is_located, proposal = locate_support(compute_log_density, np.arange(2), draws, 64, 32, rng)
    assert is_located.tolist() == [True, False]
    assert 30 < proposal.locations.item() < 34
