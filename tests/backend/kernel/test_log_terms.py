import tracemalloc

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytest
import xarray as xr
from scipy import stats

import pymc_compat as pc
from pymc_compat.backend.kernel.log_terms import compile_log_terms

Y = np.array([0.3, -1.2, 2.0])


def build_chain(**variables):
    return {name: np.asarray(values)[None] for name, values in variables.items()}


def evaluate_kernel(model, draws, at=None):
    return pc.log_kernel(pc.Fit(draws, model), at).values.ravel()


@pytest.fixture(scope="module")
def model():
    with pm.Model() as built:
        mu = pm.Normal("mu", 0, 2, initval=1.0)
        sigma = pm.HalfNormal("sigma", 3)
        pm.Deterministic("ratio", mu / sigma)
        pm.Normal("y", mu, sigma, observed=Y)
        pm.Potential("historical", 0.5 * pm.logp(pm.Normal.dist(mu, 1), 4.0))
    return built


def test_compiled_kernel_has_potentials_no_jacobian_and_fails_draw_by_draw(compiled_mode):
    with pm.Model() as model:
        sigma = pm.HalfNormal("sigma", 3, initval=1.0)
        pm.Normal("y", 0, sigma, observed=Y)
        pm.Potential("root", pm.math.sqrt(5 - sigma))
    actual = evaluate_kernel(
        model, build_chain(sigma=[1.0]), build_chain(sigma=[2.0, -1.0, 6.0, 0.5])
    )
    sigma = np.array([2.0, 0.5])
    expected = stats.halfnorm(0, 3).logpdf(sigma) + stats.norm(0, sigma).logpdf(Y[:, None]).sum(0)
    np.testing.assert_allclose(actual[[0, 3]], expected + np.sqrt(5 - sigma))
    assert actual[1] == actual[2] == -np.inf


def test_selected_terms_are_summed_and_compiled_once(model):
    draws = xr.Dataset({"mu": (("chain", "draw"), [[0.0, 1.0]])})
    terms = compile_log_terms(model, ["historical"])
    np.testing.assert_allclose(terms(draws), 0.5 * stats.norm([0, 1]).logpdf(4))
    assert compile_log_terms(model, ["historical"]).function is terms.function
    with pytest.raises(pc.ModelError, match="ratio"):
        compile_log_terms(model, ["ratio"])


def test_missing_variables_and_wrong_shapes_are_named(model):
    with pytest.raises(pc.ModelError, match="sigma"):
        evaluate_kernel(model, build_chain(mu=[0.0]))
    with pytest.raises(pc.ModelError, match=r"'mu' has shape \(2,\)"):
        evaluate_kernel(model, build_chain(mu=[[0.0, 1.0]], sigma=[1.0]))
    with pytest.raises(pc.InputError, match="PyMC model"):
        evaluate_kernel("model", build_chain(mu=[0.0]))


def test_constraints_enforced_only_by_transforms_are_applied():
    with pm.Model() as model:
        pm.Normal("cuts", shape=2, transform=pm.distributions.transforms.ordered)
        pm.Dirichlet("shares", [2, 3, 4])
        pm.ZeroSumNormal("effects", shape=2)
    valid = {"cuts": [0.0, 1.0], "shares": [0.2, 0.3, 0.5], "effects": [0.5, -0.5]}
    violations = [{}, {"cuts": [1.0, 0.0]}, {"shares": [0.2, 0.3, 0.6]}, {"effects": [0.5, 0.5]}]
    at = build_chain(
        **{name: [(valid | violation)[name] for violation in violations] for name in valid}
    )
    actual = evaluate_kernel(
        model, build_chain(**{name: [value] for name, value in valid.items()}), at
    )
    expected = stats.norm.logpdf([0, 1, 0.5**0.5]).sum() + stats.dirichlet([2, 3, 4]).logpdf(
        valid["shares"]
    )
    np.testing.assert_allclose(actual, [expected, -np.inf, -np.inf, -np.inf])


def test_imputed_and_discrete_values():
    with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
        pm.Poisson("y", pm.Exponential("rate", 1), observed=np.ma.masked_less([2, -1], 0))
    draws = build_chain(rate=[1.5], y_unobserved=[[3]])
    actual = evaluate_kernel(model, draws, build_chain(rate=[1.5, 1.5], y_unobserved=[[3], [2.5]]))
    np.testing.assert_allclose(actual, [stats.poisson(1.5).logpmf([2, 3]).sum() - 1.5, -np.inf])


@pytest.mark.parametrize("use_dims_module", [False, True])
def test_draws_are_matched_by_label(use_dims_module):
    with pm.Model(coords={"arm": ["a", "b"]}) as model:
        if use_dims_module:
            pmd.Normal("mu", pmd.as_xtensor(np.array([0.0, 5.0]), dims=["arm"]))
        else:
            pm.Normal("mu", [0, 5], dims="arm")
    draws = xr.Dataset({"mu": (("chain", "draw", "arm"), [[[5.0, 0.0]]])}, {"arm": ["b", "a"]})
    peak = 2 * stats.norm.logpdf(0)
    assert evaluate_kernel(model, draws) == pytest.approx(peak)
    assert evaluate_kernel(model, draws, draws.sel(arm=["a", "b"])) == pytest.approx(peak)
    with pytest.raises(pc.ModelError, match="b, c"):
        evaluate_kernel(model, draws.assign_coords(arm=["b", "c"]))


def test_memory_is_bounded_by_the_chunk():
    observed = np.linspace(-1, 1, 2500)
    with pm.Model() as model:
        pm.Potential("y", -((observed - pm.Flat("mu")) ** 2))
    fit, mu = pc.Fit(build_chain(mu=[0.0]), model), np.linspace(-1, 1, 8000)
    pc.log_kernel(fit)
    tracemalloc.start()
    actual = pc.log_kernel(fit, build_chain(mu=mu))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(actual[0], -(observed @ observed) - 2500 * mu**2)
    assert peak < 8 * mu.size * observed.size / 5


def test_innermost_region_surrounds_the_mode_of_the_constrained_scale(seed_offset):
    with pm.Model() as model:
        pm.LogNormal("x", 0, 1)
    rng = np.random.default_rng(seed_offset)
    fit = pc.Fit({"x": rng.lognormal(size=(4, 1000))}, model)
    gains = [
        pc.information_gain(fit, {"x": rng.normal(centre, 0.01, 4000)}, joint=True).value
        for centre in (np.exp(-1), 1.0)
    ]
    assert gains[0] == pytest.approx(100)
    assert gains[1] < 0


def test_historical_data_in_a_potential_rank_the_draws(seed_offset):
    with pm.Model() as model:
        mu = pm.Flat("mu", shape=2)
        pm.Normal("y", mu, observed=np.zeros(2))
        pm.Potential("historical", pm.logp(pm.Normal.dist(mu), np.full(2, 3.0)))
    rng = np.random.default_rng(seed_offset + 1)
    posterior, other = stats.multivariate_normal([1.5, 1.5], 0.5), stats.multivariate_normal([0, 1])
    fit = pc.Fit({"mu": posterior.rvs((4, 1000), rng)}, model)
    actual = pc.compatibility(fit, {"mu": other.rvs((4, 1000), rng)}, joint=True, directed=True)
    expected = pc.compatibility(posterior, other, joint=True, directed=True).value
    assert abs(actual.value - expected) < 4 * actual.mcse
    assert actual.mcse < 2  # percentage points


def test_any_text_may_name_a_variable():
    with pm.Model() as model:
        pm.Exponential("1|group_sigma", 1)
    assert evaluate_kernel(model, {"1|group_sigma": [2.0]}) == pytest.approx(-2)
