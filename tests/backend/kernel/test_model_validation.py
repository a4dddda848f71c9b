import numpy as np
import pymc as pm
import pytest
from arviz_base import from_dict
from scipy import stats

import pymc_compat as pc

X, Y = np.array([1.0, 2.0, 3.0]), np.array([1.0, 2.5, 2.0])


def build_regression(x=X, y=Y, use_data_containers=True):
    with pm.Model(coords={"row": range(len(x))}) as model:
        if use_data_containers:
            x, y = pm.Data("x", x, dims="row"), pm.Data("outcome", y, dims="row")
        slope = pm.Flat("slope")
        pm.Deterministic("double", 2 * slope)
        pm.Normal("y", slope * x, observed=y, dims="row")
    return model


@pytest.fixture(scope="module")
def tree(seed_offset):
    slope = np.random.default_rng(seed_offset).normal(X @ Y / (X @ X), (X @ X) ** -0.5, (4, 1000))
    groups = {
        "posterior": {"slope": slope, "double": 2 * slope},
        "observed_data": {"y": Y},
        "constant_data": {"x": X},
    }
    return from_dict(groups, dims={"x": ["row"], "y": ["row"]})


def test_recorded_data_are_restored_without_modifying_the_model(tree):
    model = build_regression()
    pm.set_data({"x": np.ones(5), "outcome": np.zeros(5)}, model, coords={"row": range(5)})
    expected = stats.norm(tree.posterior["slope"].values[..., None] * X).logpdf(Y).sum(axis=-1)
    np.testing.assert_allclose(pc.log_kernel(pc.Fit(tree, model)), expected)
    assert model["x"].get_value().shape == (5,)


def test_different_observations_are_rejected_by_name(tree):
    with pytest.raises(pc.ModelError, match="observations 'y'"):
        pc.log_kernel(pc.Fit(tree, build_regression(y=Y + 0.01, use_data_containers=False)))


def test_different_covariates_are_detected_from_the_draws(tree):
    with pytest.raises(pc.ModelError, match="slope in a do not match the model: shifting"):
        pc.compatibility(
            pc.Fit(tree, build_regression(x=1.5 * X, use_data_containers=False)), tree, joint=True
        )


@pytest.mark.parametrize("scale", [0.5, 2])
def test_draws_with_the_wrong_scale_are_rejected(tree, scale):
    slope = tree.posterior["slope"]
    draws = {"slope": slope.mean() + scale * (slope - slope.mean())}
    with pytest.raises(pc.ModelError, match="slope in fit do not match the model: rescaling"):
        pc.log_kernel(pc.Fit(draws, build_regression()))


def test_draws_outside_the_support_are_rejected():
    with pm.Model() as model:
        pm.HalfNormal("x")
    with pytest.raises(pc.ModelError, match="no density"):
        pc.log_kernel(pc.Fit({"x": np.linspace(-1, 1, 200)}, model))


def test_joint_omits_deterministics_and_rejects_them_if_named(tree):
    fit = pc.Fit(tree, build_regression())
    assert pc.summary(fit, joint=True).attrs["joint"] == ["slope"]
    with pytest.raises(pc.InputError, match="'double' is determined by slope"):
        pc.summary(fit, joint=True, var_names=["slope", "double"])


def test_prior_draws_get_the_prior_density():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=5.0)
    mu = np.random.default_rng(0).normal(size=(1, 500))
    actual = pc.log_kernel(pc.Fit(from_dict({"prior": {"mu": mu}}), model), group="prior")
    np.testing.assert_allclose(actual, stats.norm.logpdf(mu))
