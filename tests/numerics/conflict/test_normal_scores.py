"""Normal-score curves and the tests that are built on them, against closed forms."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

from pymc_compat.numerics.conflict.continuity import compute_continuity_correction
from pymc_compat.numerics.conflict.heterogeneity import estimate_heterogeneity
from pymc_compat.numerics.conflict.nested import estimate_nested_conflict
from pymc_compat.numerics.conflict.normal_scores import NormalScoreCurves
from pymc_compat.numerics.density.univariate.estimation import estimate_marginal
from pymc_compat.numerics.hpd.exact_distribution import ExactDistribution


def build_curves(*distributions):
    return NormalScoreCurves.from_distributions(list(map(ExactDistribution, distributions)))


@pytest.mark.parametrize("distribution", [stats.gamma(3), stats.t(4), stats.lognorm(0.5)])
def test_scores_are_the_probit_of_the_cdf(distribution):
    expected = np.linspace(-4, 4, 21)
    points = distribution.ppf(stats.norm.cdf(expected))
    actual = build_curves(distribution).compute_scores(points[None])[0]
    assert actual == pytest.approx(expected, abs=0.02)


def test_scores_beyond_normal_draws_are_within_their_error(seed_offset):
    draws = np.random.default_rng(seed_offset).normal(size=(100, 4000))
    curves = NormalScoreCurves.from_distributions([estimate_marginal(row) for row in draws])
    points = np.tile([-8.0, 1, 20], (100, 1))
    scores = curves.compute_scores(points)
    mcses = np.linalg.norm(curves.interpolate_influences(scores), axis=-1)
    assert (np.abs(scores - points) < 2 * mcses).mean() > 0.85
    assert np.median(mcses / np.abs(points)) < 0.06


def test_a_point_mass_takes_the_preferred_score_within_its_range():
    draws = np.random.default_rng(0).normal(size=4000).clip(0.6)
    curves = NormalScoreCurves.from_distributions([estimate_marginal(draws)])
    scores = curves.compute_scores(np.full((1, 3), 0.6), preferred=np.array([-1, 0, 2]))
    assert scores[0] == pytest.approx([-1, 0, 0.5], abs=0.01)


@given(st.floats(-3, 3), st.floats(0.05, 0.99), st.sampled_from([1e-100, 1, 1e100]))
def test_the_nested_test_of_normals_is_hausmans(mean, sd, scale):
    reference, pooled = (
        build_curves(stats.norm(0, scale)),
        build_curves(stats.norm(mean * scale, sd * scale)),
    )
    result = estimate_nested_conflict(reference, pooled, np.array([sd]), np.zeros(1))
    expected = 2 * stats.norm.sf(abs(mean) / np.sqrt(1 - sd**2))
    assert result.p_value.value[0] == pytest.approx(expected, abs=1e-9)


def test_q_is_the_minimum_sum_of_squared_scores():
    studies = [stats.t(3, 0, 1), stats.t(5, 2, 0.3), stats.t(10, 7, 2)]

    def minimize_squares(included):
        return optimize.minimize_scalar(
            lambda value: sum(stats.norm.ppf(study.cdf(value)) ** 2 for study in included), (0, 7)
        ).fun

    result = estimate_heterogeneity(build_curves(*studies))
    assert result.q == pytest.approx(minimize_squares(studies), rel=0.01)
    assert result.q_without[2] == pytest.approx(minimize_squares(studies[:2]), rel=0.01)


@pytest.mark.parametrize("shape", [3, 10, 50])
@pytest.mark.parametrize("score", [-2.0, 2.0])
def test_the_continuity_correction_is_half_an_event(shape, score):
    point = stats.gamma(shape).ppf(stats.norm.cdf(score))
    expected = abs(stats.norm.ppf(stats.gamma(shape + np.sign(score) / 2).cdf(point)) - score)
    skewness = build_curves(stats.gamma(shape)).compute_skewness()
    assert compute_continuity_correction(skewness, score) == pytest.approx([expected], rel=0.15)
