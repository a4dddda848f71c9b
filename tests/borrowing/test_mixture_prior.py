import numpy as np
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

import pymc_compat as pc

# The meta-analytic predictive prior of RBesT 1.12's introduction.
PUBLISHED = pc.MixturePrior(
    "beta",
    [
        (0.4723034, 29.9536521, 92.5626364),
        (0.2187767, 19.8356785, 42.1699658),
        (0.1773941, 11.4688323, 53.2523489),
        (0.1315259, 2.1945470, 4.7800841),
    ],
)
NORMAL = pc.MixturePrior("normal", [(0.7, 120, 2), (0.3, 126, 6)], sigma=15)
GAMMA = pc.MixturePrior("gamma", [(0.7, 50, 10), (0.3, 6, 0.8)])
PRIORS = pytest.mark.parametrize("prior", [PUBLISHED, NORMAL, GAMMA], ids=lambda p: p.family)


def test_published_moments_and_effective_sizes():
    assert (PUBLISHED.mean(), PUBLISHED.std()) == pytest.approx((0.258, 0.089), abs=2e-3)
    assert round(PUBLISHED.compute_ess()) == 35
    assert round(PUBLISHED.robustify(0.2).compute_ess()) == 25


@PRIORS
def test_elir_equals_the_integral_of_finite_differences(prior):
    x, step = np.linspace(*prior.ppf([1e-9, 1 - 1e-9]), 200_001, retstep=True)
    curvature = -np.diff(prior.logpdf(x), 2) / step**2
    x = x[1:-1]
    unit_variance = {"beta": x * (1 - x), "normal": 15**2, "gamma": x}[prior.family]
    expected = np.trapezoid(prior.pdf(x) * curvature * unit_variance, x)
    assert prior.compute_ess() == pytest.approx(expected, rel=1e-4)


def test_elir_is_predictively_consistent():
    weights, a, b = PUBLISHED.components.to_numpy().T
    trial_count, expected_ess = 10, 0
    for events in range(trial_count + 1):
        masses = weights * stats.betabinom.pmf(events, trial_count, a, b)
        posterior = np.column_stack([masses / masses.sum(), a + events, b + trial_count - events])
        expected_ess += masses.sum() * pc.MixturePrior("beta", posterior).compute_ess()
    assert expected_ess == pytest.approx(PUBLISHED.compute_ess() + trial_count, rel=1e-7)


@pytest.mark.parametrize("method", ["elir", "moment"])
@pytest.mark.parametrize(
    ("family", "parameters", "sigma", "expected"),
    [("beta", (5, 15), None, 20), ("normal", (3, 2), 10, 25), ("gamma", (8, 40), None, 40)],
)
def test_one_component_has_its_conjugate_size(method, family, parameters, sigma, expected):
    prior = pc.MixturePrior(family, [(1, *parameters)])
    assert prior.compute_ess(method, sigma=sigma) == pytest.approx(expected)


@PRIORS
@given(probability=st.floats(1e-12, 1 - 1e-6))
def test_quantiles_invert_the_distribution_functions(prior, probability):
    assert prior.cdf(prior.ppf(probability)) == pytest.approx(probability, rel=1e-6)
    assert prior.sf(prior.isf(probability)) == pytest.approx(probability, rel=1e-6)


@PRIORS
def test_a_fit_recovers_the_mixture_that_generated_the_draws(prior, seed_offset):
    draws = prior.rvs((4, 2500), seed_offset)
    fitted = pc.fit_mixture_prior(draws, prior.family, sigma=prior.sigma)
    assert (fitted.mean(), fitted.std()) == pytest.approx((draws.mean(), draws.std()), rel=1e-9)
    grid = prior.ppf(np.linspace(0.001, 0.999, 200))
    # The 99.9% point of the Kolmogorov distribution.
    assert abs(fitted.cdf(grid) - prior.cdf(grid)).max() < 1.95 / np.sqrt(draws.size)


def test_weighted_draws_are_fitted_with_their_weights(seed_offset):
    draws = np.random.default_rng(seed_offset).uniform(size=20_000)
    prior = pc.fit_mixture_prior(pc.Fit(draws, log_weights=stats.beta.logpdf(draws, 6, 14)))
    assert prior.compute_ess("moment") == pytest.approx(20, rel=0.05)


@PRIORS
def test_the_pymc_variable_has_the_same_density_and_a_transform(prior):
    robust, x = prior.robustify(), prior.ppf([0.01, 0.5, 0.9])
    with pm.Model() as model:
        variable = robust.to_pymc("theta")
    actual = pm.logp(variable, x).eval(mode="FAST_COMPILE")
    np.testing.assert_allclose(actual, robust.logpdf(x), rtol=1e-6)
    assert model.value_vars[0].name.endswith("__") == (prior.family != "normal")


def test_measures_and_plots_take_a_mixture():
    robust = PUBLISHED.robustify()
    entropy = integrate.quad(lambda x: special.entr(robust.pdf(x)), 0, 1, limit=200)[0]
    assert pc.entropy(robust).value == pytest.approx(entropy, abs=1e-6)
    single = pc.MixturePrior("normal", [(1, 1, 1)])
    assert pc.compatibility(stats.norm(), single).value == pytest.approx(94.0691, abs=1e-4)
    assert pc.summary(PUBLISHED, robust)["conflict_p"].item() > 0.5
    assert pc.plot_densities({"MAP": PUBLISHED, "robust": robust}).get_viz("plot").lines


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pc.MixturePrior("beta", [(0.5, 1, 1)]), "sum to 1"),
        (lambda: pc.MixturePrior("beta", [(1, 0, 1)]), "alpha must be positive"),
        (lambda: pc.MixturePrior("poisson", [(1, 1, 1)]), "family"),
        (lambda: pc.MixturePrior("normal", [(1, 0, 1)]).robustify(), "sigma="),
        (lambda: PUBLISHED.robustify(20), "weight"),
        (lambda: PUBLISHED.compute_ess("morita"), "method"),
        (lambda: pc.MixturePrior("beta", [(1, 0.5, 9)]).robustify().compute_ess(), "infinite"),
        (lambda: pc.fit_mixture_prior(np.linspace(-1, 1, 500)), r"in \(0, 1\)"),
        (lambda: pc.fit_mixture_prior(np.full(500, 0.3)), "1 distinct"),
        (lambda: pc.fit_mixture_prior(dict.fromkeys("ab", np.ones(500))), "var_name="),
    ],
)
def test_invalid_input_raises_an_error_that_names_it(call, message):
    with pytest.raises(pc.CompatError, match=message):
        call()


@pytest.mark.parametrize("mean", [0.001, 0.05, 0.2, 0.5])
def test_elir_of_a_robust_prior_for_a_rare_event_rate(mean):
    shapes, rates = np.array([10, mean]), np.array([10 / mean, 1])
    prior = pc.MixturePrior("gamma", [(1, shapes[0], rates[0])]).robustify(0.2)
    log_x = np.linspace(-15, 4, 20_001)
    x = np.exp(log_x)
    densities = [0.8, 0.2] * stats.gamma.pdf(x[:, None], shapes, scale=1 / rates)
    score_difference = np.diff(shapes) / x - np.diff(rates)
    integrand = densities.prod(axis=1) / densities.sum(axis=1) * (score_difference * x) ** 2
    expected = rates @ [0.8, 0.2] - np.trapezoid(integrand, log_x)
    assert prior.compute_ess() == pytest.approx(expected, rel=1e-6)
