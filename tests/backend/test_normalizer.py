import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.signal import lfilter
from scipy.special import betaln, gammaln

import pymc_compat as pc

METHODS = ["bridge", "partition"]


def create_binomial_fit(weight, seed=0):
    with pm.Model() as model:
        p = pm.Beta("p", 1, 1)
        pm.Potential("flips", weight * (7 * pm.math.log(p) + 13 * pm.math.log(1 - p)))
    draws = np.random.default_rng(seed).beta(7 * weight + 1, 13 * weight + 1, (4, 1000))
    return pc.Fit({"p": draws}, model)


def create_gamma_fit(dimension, shape, rng):
    return pc.Fit(
        {"x": rng.gamma(shape, size=(4, 1000, dimension))},
        log_kernel=lambda d: ((shape - 1) * np.log(d["x"].values) - d["x"].values).sum(axis=-1),
    )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("weight", [0, 0.3, 1])
def test_tempered_binomial_likelihood(weight, method, seed_offset):
    estimate = pc.log_normalizer(create_binomial_fit(weight, seed_offset), method=method)
    assert abs(estimate.value - betaln(7 * weight + 1, 13 * weight + 1)) < min(
        0.02, 4 * estimate.mcse
    )
    assert estimate.diagnosis == ""


def test_an_iteration_limit_of_one_is_recorded_as_failure():
    estimate = pc.log_normalizer(create_binomial_fit(1), max_iter=1)
    assert np.isnan(estimate.value)
    assert "not converged" in estimate.diagnosis


@pytest.mark.parametrize(("dimension", "shape"), [(1, 0.5), (5, 2), (10, 2), (10, 100)])
def test_conjugate_answers_up_to_ten_dimensions(dimension, shape, seed_offset):
    estimate = pc.log_normalizer(
        create_gamma_fit(dimension, shape, np.random.default_rng(seed_offset))
    )
    assert estimate.value == pytest.approx(dimension * gammaln(shape), abs=0.02)


def test_simplex_ordered_zero_sum_and_dependent_bounds(seed_offset):
    counts, rng = np.array([3, 0, 6]), np.random.default_rng(seed_offset)
    with pm.Model() as model:
        pm.Potential("counts", counts * pm.math.log(pm.Dirichlet("fractions", np.ones(3))))
        pm.Normal("cuts", shape=2, transform=pm.distributions.transforms.ordered)
        pm.ZeroSumNormal("effects", shape=3)
        pm.Uniform("part", 0, pm.Gamma("total", 3, 1))
    effects, total = rng.normal(size=(4, 1000, 3)), rng.gamma(3, size=(4, 1000))
    draws = {
        "fractions": rng.dirichlet(counts + 1, (4, 1000)),
        "cuts": np.sort(rng.normal(size=(4, 1000, 2))),
        "effects": effects - effects.mean(axis=-1, keepdims=True),
        "total": total,
        "part": rng.uniform(0, total),
    }
    # The Dirichlet's constant is 2, and half of the normal's mass is ordered.
    expected = gammaln(counts + 1).sum() - gammaln(12)
    assert pc.log_normalizer(pc.Fit(draws, model)).value == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("method", METHODS)
def test_a_bound_that_is_declared_only_in_the_kernel(method, seed_offset):
    draws = stats.truncnorm(-0.5, np.inf).rvs(4000, np.random.default_rng(seed_offset))
    fit = pc.Fit(
        draws, log_kernel=lambda d: np.where(d["x"] > -0.5, stats.norm.logpdf(d["x"]), -np.inf)
    )
    estimate = pc.log_normalizer(fit, method=method)
    assert abs(estimate.value - stats.norm.logsf(-0.5)) < 4 * estimate.mcse < 0.08


def test_weighted_draws(seed_offset):
    x = np.random.default_rng(seed_offset).normal(size=4000)
    fit = pc.Fit(x, log_kernel=lambda d: -((d["x"] - 0.5) ** 2), log_weights=x - x**2 / 2)
    assert pc.log_normalizer(fit).value == pytest.approx(np.log(np.pi) / 2, abs=0.005)


@pytest.mark.parametrize("method", METHODS)
def test_error_is_calibrated_under_autocorrelation(method, seed_offset):
    rng, z_scores = np.random.default_rng(seed_offset), []
    for seed in range(40):
        normal = lfilter([0.6], [1, -0.8], rng.normal(size=(4, 1100, 3)), axis=1)[:, 100:]
        fit = pc.Fit(
            np.exp(normal), log_kernel=lambda d: stats.lognorm(1).logpdf(d["x"]).sum(axis=-1)
        )
        estimate = pc.log_normalizer(fit, method=method, random_seed=seed)
        z_scores.append(estimate.value / estimate.mcse)
    assert 0.6 < np.sqrt(np.mean(np.square(z_scores))) < 1.5


def test_the_same_draws_give_the_same_answer():
    fit = create_gamma_fit(2, 3, np.random.default_rng(0))
    assert pc.log_normalizer(fit).value == pc.log_normalizer(fit).value


@pytest.mark.parametrize(
    ("fit", "options", "message"),
    [
        (np.arange(100.0), {}, r"pc.Fit\(draws, model\)"),
        (pc.Fit(np.arange(100), log_kernel=lambda d: -d["x"]), {}, "discrete"),
        (pc.Fit(np.arange(9.0), log_kernel=lambda d: -d["x"]), {}, "Draw more"),
        (pc.Fit(np.sin(np.arange(999)), log_kernel=lambda d: 0.0), {}, "one value per draw"),
        (np.arange(100.0), {"method": "harmonic"}, "method"),
        (np.arange(100.0), {"max_iter": 0}, "max_iter"),
    ],
)
def test_invalid_input_is_refused(fit, options, message):
    with pytest.raises(pc.CompatError, match=message):
        pc.log_normalizer(fit, **options)


@pytest.mark.parametrize("method", METHODS)
def test_a_circular_variable_is_integrated_over_one_period(method, seed_offset):
    with pm.Model() as model:
        pm.VonMises("angle", 3, 2)
    fit = pc.Fit({"angle": np.random.default_rng(seed_offset).vonmises(3, 2, (4, 1000))}, model)
    estimate = pc.log_normalizer(fit, method=method)
    assert abs(estimate.value) < 4 * estimate.mcse < 0.2


@pytest.mark.parametrize("method", METHODS)
def test_a_funnel_whose_shells_are_mostly_empty(method, seed_offset):
    x, z = np.random.default_rng(seed_offset).normal(size=(2, 4, 1000))
    fit = pc.Fit(
        {"x": 2 * x, "y": z * np.exp(2 * x)},
        log_kernel=lambda d: stats.norm(0, 2).logpdf(d.x) + stats.norm(0, np.exp(d.x)).logpdf(d.y),
    )
    estimate = pc.log_normalizer(fit, method=method)
    assert abs(estimate.value) < 4 * estimate.mcse < 0.8


@pytest.mark.parametrize("shape", [(3,), (2, 3)])
def test_a_zero_sum_variable_has_one_entropy_with_or_without_its_model(shape, seed_offset):
    with pm.Model() as model:
        effects = pm.ZeroSumNormal("effects", shape=shape, n_zerosum_axes=len(shape))
    draws = np.random.default_rng(seed_offset).normal(size=(4, 1000, *shape))
    for axis in range(2, draws.ndim):
        draws -= draws.mean(axis=axis, keepdims=True)
    covariance = (np.eye(2) - 1 / 3) / (1 if effects.ndim == 1 else 2)
    expected = stats.multivariate_normal(cov=covariance).entropy()
    for data in ({"effects": draws}, pc.Fit({"effects": draws}, model)):
        assert pc.entropy(data, joint=True).value == pytest.approx(expected, abs=0.06)
