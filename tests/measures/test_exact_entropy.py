import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

import pymc_compat as pc
from pymc_compat.errors import InputError

ORDERS = st.floats(-0.45, 6)
SHAPES = st.floats(1, 30)
FAMILIES = st.sampled_from([stats.gamma, stats.t, stats.weibull_min, stats.fisk, stats.chi])


def integrate_with_scipy(distribution, k1, k2):
    def compute_power(x):
        return distribution.pdf(x) ** (1 + k2)

    lower, upper = distribution.support()
    middle = distribution.median()
    total = (
        integrate.quad(compute_power, lower, middle)[0]
        + integrate.quad(compute_power, middle, upper)[0]
    )
    return k1 * distribution.entropy() + np.log(total)


@pytest.mark.parametrize(
    "distribution",
    [
        stats.norm(3, 0.2),
        stats.gamma(2.5, loc=1, scale=3),
        stats.gamma(a=4),
        stats.chi2(5),
        stats.expon(scale=2),
        stats.invgamma(4, scale=2),
        stats.lognorm(0.7, scale=2),
        stats.beta(2, 5, scale=4),
        stats.uniform(1, 3),
        stats.t(5, 1, 2),
        stats.laplace(2),
        stats.triang(0.3),
        stats.skewnorm(4),
        stats.truncnorm(-1, 2),
    ],
    ids=lambda distribution: distribution.dist.name,
)
@pytest.mark.parametrize(("k1", "k2"), [(1, 1), (2, -0.3), (-1, 3)])
def test_gfsae_agrees_with_plain_quadrature(distribution, k1, k2):
    result = pc.gfsae(distribution, k1, k2)
    assert result.value == pytest.approx(integrate_with_scipy(distribution, k1, k2), abs=1e-6)
    assert (result.mcse, result.diagnosis) == (0, "")


def test_exponential_family_formula_uses_the_log_partition_function():
    assert pc.fsae(stats.expon(scale=2)).value == pytest.approx(1 - np.log(2))


@pytest.mark.parametrize("k", [-0.9, -0.5, 0.1, 0.11])
def test_quadrature_extrapolates_a_pole_beyond_float_resolution(k):
    # The same density as beta(1, 0.1), which has a closed form.
    by_quadrature = pc.fsae(stats.genpareto(-10), k).value
    assert by_quadrature == pytest.approx(pc.fsae(stats.beta(1, 0.1), k).value, rel=1e-3)


@pytest.mark.parametrize("k", [-0.49, -0.25, 1, 40])
def test_cauchy_up_to_the_lowest_valid_order(k):
    expected = k * np.log(4) + special.betaln(0.5, k + 0.5) - np.log(np.pi)
    assert pc.fsae(stats.cauchy(), k).value == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(
    ("distribution", "lower", "upper"),
    [
        (stats.norm(), -1, np.inf),
        (stats.gamma(0.25), -1, 1 / 3),
        (stats.beta(0.5, 3), -1.5, 1),
        (stats.t(3), -0.75, np.inf),
        (stats.weibull_min(0.5), -1, 1),
        (stats.dgamma(0.5), -1, 1),
        (stats.logistic(), -1, np.inf),
        (stats.poisson(3), -1, np.inf),
        (stats.zipf(2), -0.5, np.inf),
    ],
)
def test_fsae_is_infinite_outside_the_valid_orders(distribution, lower, upper):
    assert pc.fsae(distribution).usable_k == pytest.approx((lower, upper), abs=1e-5)
    for limit, inward in ((lower, 1), (upper, -1)):
        if np.isfinite(limit):
            result = pc.fsae(distribution, limit + inward * np.array([0.02, 0, -0.5]))
            assert np.isinf(result.value).to_numpy().tolist() == [False, True, True]
            assert "exists only for" in result.diagnosis[1].item()


@pytest.mark.parametrize(
    "distribution",
    [
        stats.poisson(3),
        stats.binom(40, 0.1),
        stats.nbinom(2, 0.05),
        stats.skellam(3, 5),
        stats.rv_discrete(values=([-3, 0, 7], [0.2, 0.5, 0.3])),
        stats.Binomial(n=12, p=0.3),
    ],
)
def test_discrete_distributions(distribution):
    mass = distribution.pmf(np.arange(-200, 3000))
    mass = mass[mass > 0]
    expected = 2 * special.entr(mass).sum() + np.log((mass**0.5).sum())
    assert pc.gfsae(distribution, 2, -0.5).value == pytest.approx(expected, abs=1e-8)


def test_heavy_discrete_tail():
    expected = np.log(special.zeta(1.2)) - 0.6 * np.log(special.zeta(2))
    assert pc.gfsae(stats.zipf(2), 0, -0.4).value == pytest.approx(expected, abs=1e-7)


def test_scipy_distribution_classes():
    normal = pc.fsae(stats.norm()).value
    assert pc.gfsae(stats.Normal(mu=2, sigma=10), 1, 2).value == pytest.approx(-3.270829771)
    assert pc.fsae(stats.exp(stats.Normal())).value == pytest.approx(normal + 0.25)
    modes = stats.Mixture([stats.Normal(), stats.Normal(mu=300)])
    assert pc.gfsae(modes, 1, 2).value == pytest.approx(-0.9682446775 - np.log(2))


def test_a_periodic_density_is_integrated_over_one_period():
    assert pc.entropy(stats.vonmises(2)).value == pytest.approx(stats.vonmises(2).entropy())


def test_multivariate_normal():
    covariance = np.array([[4, 1.2, 0], [1.2, 1, 0.3], [0, 0.3, 2]])
    normal = stats.multivariate_normal(np.ones(3), covariance)
    scalar_fsae = (2 - np.log(3)) / 2
    assert pc.fsae(normal, 2, joint=True).value == pytest.approx(3 * scalar_fsae)
    assert pc.fsae(normal, 2).value.to_numpy() == pytest.approx([scalar_fsae] * 3)
    assert pc.entropy(normal, joint=True).value == pytest.approx(normal.entropy())
    conditional_entropy = normal.entropy() - stats.norm(0, 2).entropy()
    assert pc.entropy(normal, joint=True, given=0).value == pytest.approx(conditional_entropy)
    by_element = pc.entropy(normal, given="x[0]")
    assert by_element.value[1].item() == pytest.approx(stats.norm(0, 0.8).entropy())
    assert np.isnan(by_element.value[0])


def test_dirichlet_of_two_parts_is_a_beta():
    joint = pc.gfsae(stats.dirichlet([2, 3]), 1, 2, joint=True)
    assert joint.value == pytest.approx(0.4864114077)


@given(FAMILIES, SHAPES, ORDERS, st.floats(-50, 50), st.floats(0.01, 100))
def test_nonnegative_and_invariant_to_location_and_scale(family, shape, k, loc, scale):
    values = pc.gfsae(family(shape, loc, scale), [k, k + 1], [k, k]).value.to_numpy()
    assert values[0] >= 0
    assert values[0] == pytest.approx(pc.fsae(family(shape), k).value, abs=1e-8)
    # Remark 2.2.3
    assert values[1] - values[0] == pytest.approx(family(shape, loc, scale).entropy(), abs=1e-6)


@given(st.floats(0.01, 0.99), st.floats(0.01, 0.99), ORDERS, ORDERS)
def test_additive_over_independent_variables(p, q, k1, k2):
    product = stats.rv_discrete(values=(range(4), np.outer([p, 1 - p], [q, 1 - q]).ravel()))
    parts = [pc.gfsae(stats.bernoulli(item), k1, k2).value for item in (p, q)]
    assert pc.gfsae(product, k1, k2).value == pytest.approx(sum(parts), abs=1e-9)


@given(st.floats(0.01, 10), ORDERS, ORDERS)
def test_the_guarantee_is_inequality_2_1(sd, k1, k2):
    def compute_log_moment(k):
        return -k / 2 * np.log(2 * np.pi * sd**2) - np.log1p(k) / 2

    result = pc.gfsae(stats.norm(0, sd), k1, k2)
    if abs(margin := compute_log_moment(k2) - compute_log_moment(k1)) > 1e-9:
        assert result.nonnegative == (margin > 0)
    assert result.value >= -1e-9 or not result.nonnegative


@pytest.mark.parametrize(
    ("distribution", "message"),
    [
        (stats.gamma, "parameters given"),
        (stats.norm(0, -1), "invalid parameters"),
        (stats.multivariate_t([0, 0]), "normal"),
        (stats.poisson(1e12), "262,144 values"),
    ],
)
def test_unsupported_distributions_are_rejected(distribution, message):
    with pytest.raises(InputError, match=message):
        pc.fsae(distribution, joint=True)
