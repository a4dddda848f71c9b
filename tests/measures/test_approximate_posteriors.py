"""Joint measures of draws that do not follow their kernel."""

import numpy as np
import pymc as pm
import pytensor
import pytest
from arviz_base import from_dict
from scipy import stats

import pymc_compat as pc
from pymc_compat.measures.joint.density import KERNEL_MISMATCH

SHAPE = (4, 1000)
COVARIANCE = np.array([[1, 0.98], [0.98, 1]])
POSTERIOR = stats.multivariate_normal(cov=COVARIANCE)
MEAN_FIELD = stats.multivariate_normal([0, 0], 1 - 0.98**2)


@pytest.fixture(autouse=True)
def _interpret_graphs():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


@pytest.fixture
def rng(seed_offset):
    return np.random.default_rng(seed_offset)


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        x = pm.Flat("x", shape=2)
        pm.Potential("density", -x @ np.linalg.inv(COVARIANCE) @ x / 2)
    return model


def build_function_fit(draws, distribution):
    return pc.Fit({"x": draws}, log_kernel=lambda d: distribution.logpdf(d["x"]))


@pytest.mark.parametrize(
    "approximation",
    [
        MEAN_FIELD,
        stats.multivariate_normal(cov=COVARIANCE / 9),
        stats.multivariate_normal([0, 0], 1),
        stats.multivariate_normal(cov=[[1, 0.9], [0.9, 1]]),
        stats.multivariate_normal([1, 1], COVARIANCE),
    ],
    ids=["mean field", "narrow", "wide", "correlation", "shifted"],
)
def test_an_approximation_is_ranked_by_its_own_density(approximation, model, rng):
    fits = [pc.Fit({"x": normal.rvs(SHAPE, rng)}, model) for normal in (POSTERIOR, approximation)]
    result = pc.compatibility(*fits, joint=True)
    expected = pc.compatibility(POSTERIOR, approximation, joint=True).value
    assert abs(result.value - expected) < 4 * result.mcse < 6
    assert [item.values for item in result.diagnosis.diagnostics] == [{"source": "b"}]


def test_mean_field_draws_with_a_kernel_function_in_twenty_dimensions(rng):
    covariance = 0.6 ** abs(np.subtract.outer(range(20), range(20)))
    posterior = stats.multivariate_normal(cov=covariance)
    mean_field = stats.multivariate_normal(np.zeros(20), 1 / np.diag(np.linalg.inv(covariance)))
    fit = build_function_fit(mean_field.rvs(SHAPE, rng), posterior)
    result = pc.compatibility(fit, posterior, joint=True, directed=True)
    expected = pc.compatibility(mean_field, posterior, joint=True, directed=True).value
    assert abs(result.value - expected) < 4 * result.mcse < 6


def test_too_many_parameters_for_an_estimate_are_rejected_with_the_cause(rng):
    draws = 0.8 * rng.normal(size=(*SHAPE, 100))
    fit = build_function_fit(draws, stats.multivariate_normal(np.zeros(100)))
    with pytest.raises(pc.EstimationError, match=r"limit is 30.*do not follow the fit's kernel"):
        pc.compatibility(fit, fit, joint=True)


def test_laplace_draws_of_a_skewed_posterior_get_their_own_entropy(rng):
    with pm.Model() as model:
        pm.Gamma("rate", 2, 1)
    laplace = stats.lognorm(2**-0.5, scale=2)
    result = pc.entropy(pc.Fit({"rate": laplace.rvs(SHAPE, rng)}, model), joint=True)
    assert abs(result.value - laplace.entropy()) < 4 * result.mcse < 0.1
    assert result.diagnosis.has_code(KERNEL_MISMATCH)


def test_estimators_that_need_exact_draws_reject_an_approximation(model, rng):
    fit = pc.Fit({"x": MEAN_FIELD.rvs(SHAPE, rng)}, model)
    with pytest.raises(pc.ModelError, match="do not follow its kernel"):
        pc.log_normalizer(fit)
    with pytest.raises(pc.ModelError, match="do not follow its kernel"):
        pc.marginal_density(fit, "x", [0.0], coords={"x_dim_0": [0]})


def test_a_minibatch_model_is_ranked_by_its_draws(rng):
    with pm.Model() as model:
        observed = pm.Minibatch(np.zeros(50), batch_size=10)
        pm.Normal("y", pm.Normal("x", shape=2).sum(), observed=observed, total_size=50)
    draws = {"x": MEAN_FIELD.rvs(SHAPE, rng)}
    assert pc.fsae(pc.Fit(draws, model), joint=True).value == pc.fsae(draws, joint=True).value
    with pytest.raises(pc.ModelError, match=r"uses pm\.Minibatch"):
        pc.log_kernel(pc.Fit(draws, model))


def test_mcmc_draws_that_are_far_from_the_model_are_rejected(model, rng):
    groups = {
        "posterior": {"x": POSTERIOR.rvs(SHAPE, rng) + 1},
        "sample_stats": {"diverging": np.zeros(SHAPE, dtype=bool)},
    }
    with pytest.raises(pc.ModelError, match="x in a do not match the model"):
        pc.compatibility(pc.Fit(from_dict(groups), model), POSTERIOR, joint=True)


def test_exact_draws_with_constraints_and_discrete_values_keep_their_kernel(rng):
    with pm.Model() as model:
        pm.Dirichlet("simplex", np.array([0.5, 2, 3]))
        pm.Normal("ordered", shape=2, transform=pm.distributions.transforms.ordered)
        pm.Normal("x", pm.Poisson("count", 3))
    count = rng.poisson(3, SHAPE)
    draws = {
        "simplex": rng.dirichlet([0.5, 2, 3], SHAPE),
        "ordered": np.sort(rng.normal(size=(*SHAPE, 2))),
        "count": count,
        "x": rng.normal(count),
    }
    assert not pc.fsae(pc.Fit(draws, model), 0.2, joint=True).diagnosis.has_code(KERNEL_MISMATCH)


def test_importance_weights_that_correct_an_approximation_keep_the_kernel(rng):
    wide = stats.multivariate_normal(cov=2 * COVARIANCE)
    draws = wide.rvs(SHAPE, rng)
    fit = pc.Fit(
        {"x": draws},
        log_kernel=lambda d: POSTERIOR.logpdf(d["x"]),
        log_weights=POSTERIOR.logpdf(draws) - wide.logpdf(draws),
    )
    assert pc.fsae(fit, joint=True).diagnosis == ""
    assert pc.fsae(build_function_fit(draws, POSTERIOR), joint=True).diagnosis != ""


def test_exact_draws_in_many_dimensions_are_accepted(rng):
    with pm.Model() as model:
        pm.Normal("x", shape=600)
    draws = rng.normal(size=(4, 250, 600))
    kernel = pc.log_kernel(pc.Fit({"x": draws}, model))
    np.testing.assert_allclose(kernel, -(draws**2 + np.log(2 * np.pi)).sum(axis=-1) / 2)
