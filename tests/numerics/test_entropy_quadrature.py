"""Exact entropies and divergences: quadrature, sums and exponential families."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from pymc_compat.numerics.density.multivariate.normal import NormalMoments, NormalPair
from pymc_compat.numerics.entropy.divergences import DIVERGENCES
from pymc_compat.numerics.entropy.exact_entropy import (
    MAX_QUADRATURE_ERROR,
    QuadratureMoments,
    build_exact_moments,
)
from pymc_compat.numerics.entropy.exponential_family import build_gamma_family
from pymc_compat.numerics.entropy.integrals import IntegrationDomain, list_support_values
from pymc_compat.numerics.entropy.quadrature import LogIntegral, sum_integrals
from pymc_compat.numerics.entropy.survival_entropy import compute_cumulative_residual_entropy
from pymc_compat.numerics.hpd.exact_distribution import ExactDistribution


def integrate(integrand, *distributions):
    domain = IntegrationDomain.from_distributions(*map(ExactDistribution, distributions))
    return domain.integrate(integrand)


@pytest.mark.parametrize(
    "distribution",
    [stats.beta(1, 0.1), stats.t(0.3), stats.norm(1e6, 1e-3), stats.zipf(1.5), stats.poisson(7)],
)
def test_density_integrates_to_one(distribution):
    assert float(integrate(lambda log_f: (log_f, 1.0), distribution)) == pytest.approx(
        1, abs=MAX_QUADRATURE_ERROR
    )


@pytest.mark.parametrize(("distribution", "power"), [(stats.cauchy(), 0.5), (stats.gamma(0.5), 2)])
def test_logarithmic_divergence_is_detected(distribution, power):
    assert float(integrate(lambda log_f: (power * log_f, 1.0), distribution)) == np.inf


@given(st.lists(st.floats(0.1, 1e3), min_size=2, max_size=5))
def test_signed_log_integrals_add(values):
    terms = [*values, -2 * sum(values)]
    total = sum_integrals([LogIntegral.from_value(term) for term in terms])
    assert float(total) == pytest.approx(-sum(values))


def test_opposite_infinities_add_to_nan():
    assert np.isnan(float(sum_integrals([LogIntegral(np.inf), LogIntegral(np.inf, -1.0)])))


def test_bounded_discrete_support_is_listed_in_full():
    assert list_support_values(ExactDistribution(stats.binom(3, 0.5))).tolist() == [0, 1, 2, 3]


@given(st.floats(1.1, 30), st.floats(-0.8, 5))
def test_gamma_family_matches_its_closed_form(shape, k):
    power = (1 + k) * (shape - 1) + 1
    expected = special.gammaln(power) - power * np.log1p(k) - (1 + k) * special.gammaln(shape)
    family = build_gamma_family(shape)
    assert family.compute_log_moment(k) == pytest.approx(expected, abs=1e-10)
    expected_peak = stats.gamma(shape).logpdf(shape - 1)
    assert family.compute_log_peak() == pytest.approx(expected_peak, abs=1e-6)


@pytest.mark.parametrize("distribution", [stats.invgamma(3), stats.beta(2, 5), stats.gamma(0.5)])
def test_quadrature_agrees_with_exponential_families(distribution):
    exact = build_exact_moments(distribution)
    numerical = QuadratureMoments(ExactDistribution(distribution))
    assert numerical.shannon_entropy == pytest.approx(exact.shannon_entropy, abs=1e-8)
    assert numerical.compute_log_moment(0.5) == pytest.approx(exact.compute_log_moment(0.5))
    assert numerical.log_peak == pytest.approx(exact.log_peak, abs=1e-6)
    assert numerical.valid_orders == pytest.approx(exact.valid_orders, abs=1e-4)


@pytest.mark.parametrize(
    "kind", ["kl", "hellinger", "jeffreys", "chernoff", "exponential", "kagan", "renyi"]
)
def test_normal_closed_form_agrees_with_the_integrand(kind):
    definition = DIVERGENCES[kind]()
    q, p = NormalMoments(np.zeros(1), np.eye(1)), NormalMoments(np.ones(1), 1.21 * np.eye(1))
    closed_form = definition.normal_integral(NormalPair.from_moments(q, p))
    numerical = integrate(definition.integrand, stats.norm(1, 1.1), stats.norm())
    assert float(numerical) == pytest.approx(float(closed_form), rel=1e-8)


@pytest.mark.parametrize("shape", [1.5, 2.5, 6])
def test_cumulative_residual_entropy_of_a_power_law(shape):
    result = compute_cumulative_residual_entropy(ExactDistribution(stats.lomax(shape)))
    assert result.value == pytest.approx(shape / (shape - 1) ** 2, rel=1e-4)
