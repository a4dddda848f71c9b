import numpy as np
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import pymc_compat as pc

TRUNCATED_NORMAL = stats.truncnorm(-0.5, 2, loc=1, scale=2)


@pytest.mark.parametrize(
    ("constraints", "expected"),
    [
        ({"lower": -2, "upper": 5}, stats.uniform(-2, 7)),
        ({"lower": -2, "upper": 5, "k1": 2, "k2": -0.9}, stats.uniform(-2, 7)),
        ({"lower": 1, "mean": 4}, stats.expon(1, 3)),
        ({"lower": 1, "mean": 4, "sd": 3}, stats.expon(1, 3)),
        ({"upper": 0, "mean": -1e-6}, stats.weibull_max(1, scale=1e-6)),
        ({"mean": 1e6, "sd": 3, "k1": 0.2}, stats.norm(1e6, 3)),
        ({"mean": 0, "sd": (5 / 3) ** 0.5, "k1": 0, "k2": -1 / 3}, stats.t(5)),
        ({"mean": 0, "sd": 11**0.5, "k1": 0, "k2": -2 / 3.2}, stats.t(2.2)),
        ({"lower": 0, "mean": 2, "k1": 0, "k2": -0.4}, stats.lomax(1.5)),
        (
            {"lower": 0, "upper": 5, "mean": TRUNCATED_NORMAL.mean(), "sd": TRUNCATED_NORMAL.std()},
            TRUNCATED_NORMAL,
        ),
    ],
)
def test_known_maximizers(constraints, expected):
    prior, q = pc.find_max_entropy_prior(**constraints), np.linspace(0.001, 0.999, 101)
    x = expected.ppf(q)
    np.testing.assert_allclose(prior.cdf(x), q, atol=1e-7)
    np.testing.assert_allclose(prior.sf(x), 1 - q, atol=1e-7)
    np.testing.assert_allclose(prior.pdf(x), expected.pdf(x), rtol=1e-6)
    np.testing.assert_allclose(expected.cdf(prior.ppf(q)), q, atol=1e-7)
    np.testing.assert_allclose(expected.sf(prior.isf(q)), q, atol=1e-7)
    assert prior.std() == pytest.approx(expected.std(), rel=1e-6)
    assert tuple(prior.ppf([0, 1])) == prior.support()


@given(st.floats(1, 30), st.floats(1, 30), st.floats(0.1, 3), st.floats(-0.9, 0))
def test_the_maximizer_has_the_moments_of_a_beta_and_no_less_gfsae(a, b, k1, k2):
    beta = stats.beta(a, b)
    prior = pc.find_max_entropy_prior(
        lower=0, upper=1, mean=beta.mean(), sd=beta.std(), k1=k1, k2=k2
    )
    x = np.linspace(0, 1, 20_001)
    density = prior.pdf(x)
    moments = integrate.simpson(density * x ** np.arange(3)[:, None], x=x)
    np.testing.assert_allclose(moments, [beta.moment(order) for order in range(3)], rtol=1e-6)
    gfsae = np.log(integrate.simpson(density ** (1 + k2), x=x))
    gfsae -= k1 * integrate.simpson(density * prior.logpdf(x), x=x)
    assert gfsae >= pc.gfsae(beta, k1, k2).value - 1e-7


def test_the_pymc_variable_has_the_same_density_gradient_and_draws(seed_offset):
    prior = pc.find_max_entropy_prior(lower=0, mean=2, sd=1.5, k1=1, k2=-0.4)
    with pm.Model() as model:
        variable = prior.to_pymc("theta")
    x = np.array([-1, 0.1, 2, 50])
    np.testing.assert_allclose(pm.logp(variable, x).eval(mode="FAST_COMPILE"), prior.logpdf(x))
    gradient = model.compile_dlogp(mode="FAST_COMPILE")({"theta_interval__": np.array(0.5)})
    difference = np.diff(prior.logpdf(np.exp([0.5 - 1e-5, 0.5 + 1e-5]))) / 2e-5
    np.testing.assert_allclose(gradient, 1 + difference, atol=1e-6)
    draws = pm.draw(variable, 200, random_seed=seed_offset, mode="FAST_COMPILE")
    assert stats.kstest(draws, prior.cdf).pvalue > 1e-4


def test_measures_take_the_result():
    prior = pc.find_max_entropy_prior(mean=1, sd=1)
    assert pc.compatibility(stats.norm(), prior).value == pytest.approx(94.0691, abs=1e-4)
    assert pc.entropy(prior).value == pytest.approx(stats.norm.entropy(), abs=1e-6)
    assert pc.divergence(prior, stats.norm(), "kl").value == pytest.approx(0.5, abs=1e-6)
    heavy = pc.find_max_entropy_prior(mean=0, sd=3**0.5, k1=0, k2=-0.5)
    assert pc.fsae(heavy).value == pytest.approx(pc.fsae(stats.t(3)).value, abs=1e-6)


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ({"mean": 0, "sd": 1, "k2": 1}, "narrow spike"),
        ({"mean": 0, "sd": 1, "k1": -0.5, "k2": -0.5}, "narrow spike"),
        ({"mean": 0, "sd": 1, "k1": 0}, "0 for every density"),
        ({"mean": 0, "sd": 1, "k2": -0.7}, "above -2/3"),
        ({"lower": 0, "mean": 1, "k2": -0.5}, "above -1/2"),
        ({"lower": 0}, "spread without limit"),
        ({"mean": 0}, "spread without limit"),
        ({"sd": 1}, "give mean"),
        ({"lower": 0, "mean": 1, "sd": 2}, "sd above 1;"),
        ({"lower": 0, "upper": 1, "mean": 0.5, "sd": 0.5}, "below 0.5"),
        ({"lower": 0, "mean": -1}, "mean must be"),
        ({"lower": 1, "upper": 0}, "upper must be"),
    ],
)
def test_problems_without_a_maximizer_are_refused_with_the_reason(constraints, message):
    with pytest.raises(pc.InputError, match=message):
        pc.find_max_entropy_prior(**constraints)
