import numpy as np
import pytest
from scipy import stats

import pymc_compat as pc
from benchmarks.joint import simulate_funnel, simulate_ridge


@pytest.fixture(scope="module")
def fit(seed_offset):
    return simulate_funnel(np.random.default_rng(seed_offset))


def test_no_bias_at_a_bound_unlike_a_kde(fit):
    points = np.array([0.01, 0.5, 1, 3])
    result = pc.marginal_density(fit, "scale", points)
    error = abs(result.value - np.exp(-points))
    assert (error < 4 * result.mcse).all()
    kde = stats.gaussian_kde(fit.data["scale"].ravel())(points)
    assert error.max() < abs(kde - np.exp(-points)).max() / 10
    assert pc.marginal_density(fit, "scale", -1).value == 0


def test_two_parameters(seed_offset):
    points = np.array([[[0, 0], [1, 1]], [[1, 0], [-1, 0.5]]])
    result = pc.marginal_density(
        simulate_ridge(np.random.default_rng(seed_offset)), "x", points, coords={"x_dim_0": [0, 1]}
    )
    expected = stats.multivariate_normal(cov=[[1, 0.7], [0.7, 1]]).pdf(points)
    assert (abs(result.value - expected) < 4 * result.mcse).all()
    assert (result.mcse < 0.03 * expected).all()


def test_a_support_that_depends_on_the_other_parameter(seed_offset):
    low, high = np.sort(np.random.default_rng(seed_offset).random((2, 4000)), axis=0)

    def compute_log_kernel(d):
        return np.where((d["low"] > 0) & (d["low"] < d["high"]) & (d["high"] < 1), 0, -np.inf)

    result = pc.marginal_density(
        pc.Fit({"low": low, "high": high}, log_kernel=compute_log_kernel), "low", [0.3, 0.7]
    )
    assert (abs(result.value - [1.4, 0.6]) < 4 * result.mcse).all()


@pytest.mark.parametrize("joint", [False, True])
def test_partial_measures_by_method(joint, seed_offset):
    rng, shift = np.random.default_rng(seed_offset), np.array([0.8, 0, 0])
    first, other = simulate_ridge(rng), {"x": simulate_ridge(rng).data["x"] + shift}
    options = {"joint": joint, "directed": True}
    result = pc.compatibility(
        first, other, method="partition_weighted", coords={"x_dim_0": [0, 1]}, **options
    )
    exact = [stats.multivariate_normal(mean, [[1, 0.7], [0.7, 1]]) for mean in ([0, 0], shift[:2])]
    expected = pc.compatibility(*exact, **options).value
    value, mcse = (result.value, result.mcse) if joint else (result.value["x"], result.mcse["x"])
    assert np.all(abs(value - expected) < 4 * mcse)


def test_invalid_input_is_rejected(fit):
    with pytest.raises(pc.InputError, match="one or two parameters"):
        pc.marginal_density(fit, "effects", [0, 0, 0])
    with pytest.raises(pc.InputError, match="log_kernel=function"):
        pc.marginal_density(fit.data, "scale", [1])
    with pytest.raises(pc.InputError, match="points"):
        pc.marginal_density(fit, "scale", [np.nan])
    proportions = np.random.default_rng(0).dirichlet([2, 2], (1, 500))
    simplex = pc.Fit(
        proportions, log_kernel=lambda d: np.where(np.isclose(d["x"].sum("x_dim_0"), 1), 0, -np.inf)
    )
    with pytest.raises(pc.EstimationError, match="simplex"):
        pc.marginal_density(simplex, "x", [0.5], coords={"x_dim_0": [0]})


def test_a_simplex_is_rejected_even_if_its_kernel_does_not_check_the_sum():
    proportions = np.random.default_rng(0).dirichlet([3, 4, 5], (1, 500))
    simplex = pc.Fit(proportions, log_kernel=lambda d: np.log(d["x"].values) @ [2, 3, 4])
    with pytest.raises(pc.EstimationError, match="simplex"):
        pc.marginal_density(simplex, "x", [0.5], coords={"x_dim_0": [0]})
