"""Extrapolated densities against the true ones, on evenly spaced quantiles."""

import numpy as np
import pytest
from scipy import stats

from pymc_compat.numerics.density.univariate.estimation import estimate_marginal
from pymc_compat.numerics.density.univariate.tails import ExtrapolatedDensity


def fit_density(distribution):
    draws = distribution.ppf((np.random.default_rng(0).permutation(4000) + 0.5) / 4000)
    return ExtrapolatedDensity(estimate_marginal(draws), draws.mean(), draws.std())


def test_a_normal_sample_is_extrapolated_as_a_normal():
    density, points = fit_density(stats.norm(3, 2)), np.array([-9.0, 3, 15])
    assert density.is_normal
    np.testing.assert_allclose(density.evaluate(points)[1], stats.norm(3, 2).logpdf(points), 1e-3)


def test_a_bound_and_a_heavy_tail_are_recognised():
    density = fit_density(stats.expon())
    lower, upper = density.tails
    assert (density.is_normal, lower.is_bounded, upper.is_bounded) == (False, True, False)
    # The largest draw is 9.0.
    assert density.evaluate(np.array([1.0, 11]))[1] == pytest.approx([-1, -11], rel=0.1)
