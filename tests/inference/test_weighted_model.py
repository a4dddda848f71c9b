"""The weighted model against PyMC's own log density, for many kinds of model."""

import pickle
import warnings

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from pymc.model.transform.optimization import freeze_dims_and_data
from scipy import stats

import pymc_compat as pc
from pymc_compat.backend.array_program import program
from pymc_compat.backend.weighted_model.inputs import ModelInputs
from pymc_compat.backend.weighted_model.model import get_weighted_model
from pymc_compat.backend.weighted_model.prior import draw_prior, find_uninformed_coordinates

RNG = np.random.default_rng(0)
X, COUNTS, SITES = RNG.normal(size=(6, 3)), RNG.poisson(2, 6), np.array([0, 1, 1, 2, 0, 2])


def add_regressions():
    linear = X @ pm.Normal("beta", shape=3, initval=np.ones(3))
    pm.Deterministic("odds", pt.exp(linear))
    pm.Bernoulli("y", logit_p=linear, observed=COUNTS > 1)
    pm.NegativeBinomial("z", mu=pt.exp(linear), alpha=pm.Gamma("alpha", 2, 1), observed=COUNTS)


def add_hierarchy():
    effects = pm.Normal("effects", pm.Flat("mu"), pm.HalfCauchy("tau", 1), shape=3)
    pm.StudentT("y", nu=3, mu=effects[pm.Data("sites", SITES)], observed=pm.Data("x", X[:, 0]))
    pm.Potential("penalty", -(effects[::-1].cumsum() ** 2))


def add_constraints():
    weights = pm.Dirichlet("weights", np.ones(3))
    ordered = pm.distributions.transforms.ordered
    means = pm.Normal("means", shape=3, transform=ordered, initval=[-1, 0, 1])
    pm.NormalMixture("y", weights, means + pm.ZeroSumNormal("shifts", shape=3), observed=X[:, 0])
    pm.OrderedLogistic("z", X[:, 1], means, observed=SITES, compute_p=False)
    pm.Uniform("part", 0, pm.Gamma("total", 3, 1))


def add_discrete_variables():
    means, label = pm.Normal("means", shape=(3, 6)), pm.Categorical("label", [0.2, 0.3, 0.5])
    pm.Normal("y", means[label] * pm.Bernoulli("include", 0.4, shape=6), observed=X[:, 0])
    pm.Categorical("z", logit_p=means.T, observed=SITES)


def add_censoring_and_imputation():
    mu = pm.TruncatedNormal("mu", 1, 2, lower=0)
    pm.Censored("y", pm.Weibull.dist(2, mu), None, 2, observed=[0.5, 2.0])
    with warnings.catch_warnings(action="ignore"):
        pm.Normal("z", mu, observed=np.array([1.0, np.nan]))


def add_linear_algebra():
    factor, *_ = pm.LKJCholeskyCov("factor", n=3, eta=2, sd_dist=pm.Exponential.dist(1))
    pm.MvNormal("y", pm.Normal("mu", shape=3), chol=factor, observed=X)
    pm.MvNormal("z", np.zeros(3), cov=pm.HalfNormal("ridge") * np.eye(3) + 1, observed=X[0])


def add_named_dimensions():
    pm.modelcontext(None).add_coords({"row": range(6), "term": range(3)})
    design = pmd.Data("design", xr.DataArray(X, dims=["row", "term"]))
    mean = (design * pmd.Normal("beta", dims="term")).sum("term")
    outcome = pmd.as_xtensor(X[:, 0], dims=("row",))
    pmd.Normal("y", mean, pmd.HalfNormal("sigma"), observed=outcome)


def add_python_function():
    square = pytensor.wrap_py([pt.dscalar], [pt.dscalar])(lambda x: np.array(x * x))
    pm.Normal("y", square(pm.Normal("mu")), observed=X[:, 0])


BUILDERS = [
    add_regressions,
    add_hierarchy,
    add_constraints,
    add_discrete_variables,
    add_censoring_and_imputation,
    add_linear_algebra,
    add_named_dimensions,
    add_python_function,
]


def build_model(add_variables):
    with pm.Model() as model:
        add_variables()
    return model


def to_value_point(model, weighted, point):
    return {
        value.name: point[columns]
        .reshape(shape)
        .round(20 * ("float" in value.dtype))
        .astype(value.dtype)
        for value, columns, shape in zip(
            model.value_vars,
            weighted.graph.columns.values(),
            weighted.graph.shapes.values(),
            strict=True,
        )
    }


@pytest.mark.filterwarnings("ignore:PyTensor could not link to a BLAS")
@pytest.mark.parametrize("add_variables", BUILDERS)
def test_log_density_matches_pymc_and_variables_round_trip(add_variables):
    model = build_model(add_variables)
    weighted = get_weighted_model(model, {"current": ["y"]})
    noise = np.random.default_rng(1).uniform(-0.45, 0.45, (2, 3, weighted.dimension))
    points = weighted.initial_point + noise
    points[0][:, weighted.graph.is_discrete] = np.eye(3, weighted.graph.is_discrete.sum())
    inputs = ModelInputs(np.ones((2, 1)), {"y": np.stack([weighted.observed["y"]] * 2)})
    compute_logp = model.compile_logp(mode="FAST_COMPILE")
    expected = [[compute_logp(to_value_point(model, weighted, x)) for x in row] for row in points]
    np.testing.assert_allclose(weighted.compute_log_posterior(points, inputs), expected, rtol=1e-7)

    values = weighted.compute_variables(points, inputs, weighted.free_names)
    restored = weighted.to_points({name: value[0] for name, value in values.items()})
    np.testing.assert_allclose(restored, points[0], atol=1e-9)


@pytest.mark.filterwarnings("ignore:PyTensor could not link to a BLAS")
@pytest.mark.parametrize("add_variables", BUILDERS[:3])
def test_gradient_matches_finite_differences(add_variables):
    weighted = get_weighted_model(build_model(add_variables), {"current": ["y"]})
    inputs, steps = ModelInputs(np.array([[0.0], [0.3]])), 1e-6 * np.eye(weighted.dimension)
    point = weighted.initial_point + np.random.default_rng(1).normal(0, 0.3, weighted.dimension)
    above, below = (weighted.compute_log_posterior(point + s * steps, inputs) for s in (1, -1))
    gradient = weighted.compute_gradient(point[None], inputs)[:, 0]
    np.testing.assert_allclose(gradient, (above - below) / 2e-6, atol=1e-6)


@pytest.fixture(scope="module")
def long_table():
    with pm.Model() as model:
        mean = pm.Data("x", X) @ pm.Normal("beta", 0, pm.Data("sd", 2), shape=3)
        pm.Normal("y", mean, observed=X[:, 0])
    is_historical = np.arange(6) < 2
    groups = {"historical": {"y": is_historical}, "current": {"y": ~is_historical}}
    return model, get_weighted_model(model, groups)


@pytest.mark.parametrize("chunk_elements", [20, 2**16])
@pytest.mark.parametrize("point_shape", [(200, 3), (5, 200, 3)])
def test_data_powers_and_row_weights(long_table, point_shape, chunk_elements, monkeypatch):
    monkeypatch.setattr(program, "CHUNK_ELEMENTS", chunk_elements)
    rng = np.random.default_rng(2)
    weighted = get_weighted_model(
        long_table[0], {f"chunk {chunk_elements}": []} | long_table[1].groups
    )
    data = {"y": rng.normal(size=(5, 6)), "x": rng.normal(size=(5, 6, 3)), "sd": np.array([3.0])}
    inputs = ModelInputs(rng.random((5, 3)), data, {"y": rng.poisson(1, (5, 6))})
    points = rng.normal(size=point_shape)
    rows = stats.norm.logpdf(data["y"][:, None], points @ data["x"].mT)
    weights = inputs.row_weights["y"] * inputs.powers[:, [1, 1, 2, 2, 2, 2]]
    expected = stats.norm.logpdf(points, 0, 3).sum(axis=-1) + np.matvec(rows, weights)
    np.testing.assert_allclose(weighted.compute_log_posterior(points, inputs), expected)
    np.testing.assert_allclose(weighted.compute_row_log_likelihoods(points, inputs, "y"), rows)
    log_prior, log_likelihoods = weighted.compute_log_densities(points, inputs)
    np.testing.assert_allclose(log_prior + np.matvec(log_likelihoods, inputs.powers), expected)


def test_a_power_of_zero_ignores_a_zero_likelihood():
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.Normal("top"), observed=[6.0])
    weighted = get_weighted_model(model, {"historical": ["y"]})
    actual = weighted.compute_log_posterior(np.array([[4.0]]), ModelInputs(np.array([[0], [1e-9]])))
    np.testing.assert_allclose(actual[:, 0], [stats.norm.logpdf(4), -np.inf])


def test_the_cache_follows_the_data_and_an_old_copy_keeps_its_own():
    with pm.Model() as model:
        pm.Binomial("y", pm.Data("n", 50), pm.Beta("p", 1, 1), observed=3)
    old = get_weighted_model(model, {"current": ["y"]})
    assert get_weighted_model(model, {"current": ["y"]}) is old
    pm.set_data({"n": 10}, model=model)
    new = get_weighted_model(model, {"current": ["y"]})
    resized = ModelInputs(np.ones((1, 1)), {"n": np.array([20.0])})
    cases = [(old, old.pooled_inputs, 50), (new, new.pooled_inputs, 10), (old, resized, 20)]
    for weighted, inputs, size in cases:
        _, actual = pickle.loads(pickle.dumps(weighted)).compute_log_densities(
            np.zeros((1, 1)), inputs
        )
        assert actual.item() == pytest.approx(stats.binom.logpmf(3, size, 0.5))


def test_a_frozen_model_has_the_same_density():
    with pm.Model() as model:
        pm.Normal("y", pm.Data("x", X[:, 0]) * pm.Poisson("count", 2), observed=X[:, 1])
    thawed, frozen = (get_weighted_model(m, {}) for m in (model, freeze_dims_and_data(model)))
    points, inputs = np.arange(3.0)[:, None], thawed.pooled_inputs
    expected = thawed.compute_log_posterior(points, inputs)
    np.testing.assert_allclose(frozen.compute_log_posterior(points, inputs), expected)


def test_a_minibatch_is_refused_by_name():
    with pm.Model() as model:
        batch = pm.Minibatch(X[:, 0], batch_size=2)
        pm.Normal("y", pm.Normal("mu"), observed=batch, total_size=6)
    with pytest.raises(pc.ModelError, match=r"y are a pm\.Minibatch"):
        get_weighted_model(model, {"current": ["y"]})


def test_the_bambi_intercept_is_uncentered():
    table = pd.DataFrame({"y": X[:, 0], "x": X[:, 1] + 10})
    weighted = get_weighted_model(bmb.Model("y ~ x", table), {"current": ["y"]})
    values = {"Intercept": np.array([-19.0]), "x": np.array([2.0]), "sigma": np.array([1.5])}
    points, inputs = weighted.to_points(values), weighted.pooled_inputs
    expected = stats.norm.logpdf(table["y"], 2 * table["x"] - 19, 1.5).sum()
    assert weighted.compute_log_densities(points, inputs)[1].item() == pytest.approx(expected)
    assert weighted.compute_variables(points, inputs, ["Intercept"])["Intercept"] == pytest.approx(
        -19
    )


@pytest.mark.parametrize(
    ("weights", "message"), [(np.ones(5), "has 6 rows"), (-np.ones(6), "non-negative")]
)
def test_invalid_row_weights_are_named(long_table, weights, message):
    with pytest.raises(pc.InputError, match=message):
        get_weighted_model(long_table[0], {"historical": {"y": weights}})


def test_prior_draws_follow_their_parents(seed_offset):
    with pm.Model() as model:
        pm.Normal("effects", 0, pm.LogNormal("tau"), shape=2)
        pm.NormalMixture("spike", [0.3, 0.7], 0, sigma=[1e-6, 1])
        pm.CustomDist("custom", logp=lambda value: -(value**2))
    weighted = get_weighted_model(model, {})
    draws = draw_prior(weighted, weighted.pooled_inputs, 2000, np.random.default_rng(seed_offset))
    assert stats.kstest(draws[:, 2] / np.exp(draws[:, 0]), "norm").pvalue > 1e-4
    assert np.mean(np.abs(draws[:, 3]) < 1e-4) == pytest.approx(0.3, abs=0.04)
    assert np.isnan(draws[:, 4]).all()


def test_uninformed_coordinates_include_the_parents_of_uninformed_children():
    with pm.Model() as model:
        effects = pm.Normal("effects", pm.Normal("mu"), shape=2)
        pm.Normal("y", effects, observed=[0.1, 0.2])
    weighted = get_weighted_model(model, {"current": ["y"]})
    inputs = ModelInputs(np.ones((3, 1)), row_weights={"y": np.array([[1, 1], [1, 0], [0, 0]])})
    actual = find_uninformed_coordinates(
        weighted, np.array([0.3, 0.4, 0.5]), inputs, np.ones(3, bool)
    )
    assert actual.astype(int).tolist() == [[0, 0, 0], [0, 0, 1], [1, 1, 1]]
