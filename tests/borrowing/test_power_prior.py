import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pymc.exceptions import ImputationWarning
from scipy import stats

import pymc_compat as pc
from pymc_compat.backend.log_concavity import has_log_concave_posterior


def compute_log_density(model, **point):
    return float(model.compile_logp(jacobian=False, mode="FAST_COMPILE")(point))


def build_two_study_model():
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 3, initval=0.25)
        pm.Normal("now", mu, 1, observed=[0.1, 0.4])
        first = pm.Normal("first", mu, 2, observed=pm.Data("old", [1.0, 2.0, 3.0]))
        pm.Deterministic("residual", first - mu)
        pm.Potential("second", -((mu - np.array([1.0, -2.0])) ** 2))
    return model


@pytest.fixture(scope="module")
def two_study_model():
    return build_two_study_model()


@settings(max_examples=20)
@given(st.floats(0, 1), st.floats(0, 1), st.floats(-3, 3))
def test_each_study_is_raised_to_its_own_power(two_study_model, first, second, mu):
    discounted = pc.power_prior(
        two_study_model, ["first", "second"], {"second": second, "first": first}
    )
    expected = (
        stats.norm.logpdf(mu, 0, 3)
        + stats.norm.logpdf([0.1, 0.4], mu).sum()
        + first * stats.norm.logpdf([1, 2, 3], mu, 2).sum()
        - second * ((mu - 1) ** 2 + (mu + 2) ** 2)
    )
    assert compute_log_density(discounted, mu=mu) == pytest.approx(expected)


def test_the_original_model_is_unmodified_and_its_settings_are_copied():
    model = build_two_study_model()
    before = list(model.named_vars), compute_log_density(model, mu=0.5)
    discounted = pc.power_prior(model, model["first"], 0.3)
    pm.set_data({"old": [7.0, 8.0, 9.0]}, model=discounted)
    assert (list(model.named_vars), compute_log_density(model, mu=0.5)) == before
    assert discounted.initial_point()["mu"] == model.initial_point()["mu"] == 0.25
    (residual,) = discounted.replace_rvs_by_values([discounted["residual"]])
    np.testing.assert_allclose(residual.eval({"mu": 1.0}, mode="FAST_COMPILE"), [6, 7, 8])


def test_weight_one_pools_and_weight_zero_ignores_impossible_historical_data():
    with pm.Model() as model:
        top = pm.Normal("top", 5, 1)
        pm.Uniform("now", 0, top, observed=[1.0, 2.0])
        pm.Uniform("before", 0, top, observed=[6.0])
    assert compute_log_density(pc.power_prior(model, "before", 1), top=7.0) == compute_log_density(
        model, top=7.0
    )
    assert compute_log_density(pc.power_prior(model, "before", 1e-9), top=4.0) == -np.inf
    expected = stats.norm.logpdf(4, 5) - 2 * np.log(4)
    assert compute_log_density(pc.power_prior(model, "before", 0), top=4.0) == pytest.approx(
        expected
    )


def test_censored_and_custom_likelihoods():
    def build_lognormal(mu, size):
        return pt.exp(mu + pm.Normal.dist(size=size))

    with pm.Model("trial") as model:
        mu = pm.Normal("mu")
        pm.Normal("now", mu, observed=0.0)
        pm.Censored("censored", pm.Normal.dist(mu), None, 1, observed=[0.5, 1.0])
        pm.CustomDist("custom", mu, dist=build_lognormal, observed=[2.0])
    expected = (
        2 * stats.norm.logpdf(0.3)
        + 0.2 * (stats.norm.logpdf(0.5, 0.3) + stats.norm.logsf(1, 0.3))
        + 0.7 * stats.lognorm.logpdf(2, 1, scale=np.exp(0.3))
    )
    discounted = pc.power_prior(model, ["censored", "custom"], [0.2, 0.7])
    assert compute_log_density(discounted, **{"trial::mu": 0.3}) == pytest.approx(expected)


def test_a_missing_value_keeps_its_unweighted_density():
    with pm.Model() as model, pytest.warns(ImputationWarning):  # noqa: PT031
        mu = pm.Flat("mu")
        pm.Normal("now", mu, observed=0.0)
        pm.Normal("before", mu, observed=np.array([1.0, np.nan]))
    discounted = pc.power_prior(model, "before", 0.25)
    expected = stats.norm.logpdf([0, 1, 4], 0.5) @ [1, 0.25, 1]
    assert compute_log_density(discounted, mu=0.5, before_unobserved=[4.0]) == pytest.approx(
        expected
    )


def test_jointly_imputed_values_are_rejected_by_name():
    with pm.Model() as model, pytest.warns(ImputationWarning):  # noqa: PT031
        mu = pm.Normal("mu")
        pm.Normal("now", mu, observed=0.0)
        pm.MvNormal("before", mu + np.zeros(2), np.eye(2), observed=np.array([1.0, np.nan]))
    with pytest.raises(pc.ModelError, match="'before' has missing values"):
        pc.power_prior(model, "before", 0.5)


@pytest.mark.parametrize("as_array", [False, True])
def test_a_flat_historical_parameter_is_rejected_only_at_weight_zero(as_array):
    with pm.Model() as model:
        current_mean, historical_mean = (
            pm.Flat("own", shape=2) if as_array else (pm.Flat("mu"), pm.Flat("own"))
        )
        pm.Normal("now", current_mean, observed=0.0)
        pm.Normal("before", historical_mean, observed=1.0)
    assert pc.power_prior(model, "before", 0.01).potentials
    with pytest.raises(pc.ModelError, match="improper: own has a flat prior"):
        pc.power_prior(model, "before", 0)
    with pytest.raises(pc.ModelError, match="improper: own has a flat prior"):
        pc.power_sweep(model, "before")


@pytest.mark.parametrize(
    ("historical", "a0", "message"),
    [
        ("first", 1.01, "between 0 and 1, not 1.01"),
        ("first", np.nan, "between 0 and 1, not nan"),
        ("first", "half", "a0 must hold numbers"),
        ("first", [0.1, 0.2], "use power_sweep"),
        (["first", "second"], {"first": 0.1}, "a0 weights first, but"),
        ("frist", 0.5, "Choose from: now, first, second"),
        ("mu", 0.5, "not an observed variable"),
        ([], 0.5, "one or more"),
        (["first", "first"], 0.5, "each once"),
        (["now", "first", "second"], 0.5, "no current data left"),
    ],
)
def test_bad_arguments_are_named(historical, a0, message):
    with pytest.raises(pc.InputError, match=message):
        pc.power_prior(build_two_study_model(), historical, a0)


@pytest.mark.parametrize(("copy_count", "nuisance_count"), [(1, 1), (100, 4), (1, 400)])
def test_the_initial_point_is_the_dominant_mode_at_every_size(copy_count, nuisance_count):
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 20)
        pm.Normal(
            "other", pm.Normal("nuisance", shape=nuisance_count), observed=np.ones(nuisance_count)
        )
        pm.StudentT("now", nu=3, mu=mu, observed=np.linspace(-1, 1, 20 * copy_count))
        pm.StudentT("before", nu=3, mu=mu, observed=np.linspace(19, 21, 50 * copy_count))
    assert pc.power_prior(model, "before", 0.5).initial_point()["mu"] == pytest.approx(
        19.8, abs=0.2
    )
    assert pc.power_prior(model, "before", 0).initial_point()["mu"] == 0


@pytest.mark.parametrize(
    ("add_likelihood", "expected"),
    [
        (lambda b: pm.Bernoulli("y", logit_p=np.eye(2) @ b / 2 - b[0], observed=[0, 1]), True),
        (lambda b: pm.Poisson("y", pt.exp(3 * b[[0, 0]]), observed=[0, 1]), True),
        (lambda _: pm.Binomial("y", 5, pm.Beta("rate", 1, 1), observed=2), True),
        (lambda b: pm.Normal("y", b[0] * b[1], observed=1), False),
        (lambda b: pm.Normal("y", b[0] ** 2, observed=1), False),
        (lambda b: pm.Normal("y", b[0], pm.HalfNormal("sigma"), observed=1), False),
        (lambda b: pm.StudentT("y", nu=3, mu=b[0], observed=1), False),
        (lambda _: pm.Normal("y", pm.Cauchy("mu", 0, 1), observed=1), False),
    ],
)
def test_only_generalized_linear_models_count_as_log_concave(add_likelihood, expected):
    with pm.Model() as model:
        add_likelihood(pm.Normal("coefficients", shape=2))
    assert has_log_concave_posterior(model) == expected
