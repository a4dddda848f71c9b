"""The normalized power prior against closed forms."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_compat as pc

DEFAULT_OPTIONS = {"random_seed": 0, "progressbar": False}
UNIT_GRID = (np.arange(10**6) + 0.5) / 10**6


def assert_mean_matches_quadrature(draws, values, log_weights):
    """Compare a mean with quadrature, within 4 MCSE at an ESS of 2,000."""
    exact = special.softmax(log_weights) @ values
    assert float(draws.mean()) == pytest.approx(exact, abs=4 * float(draws.std()) / 2000**0.5)


@pytest.fixture(scope="module")
def binomial_model():
    with pm.Model() as model:
        rate = pm.Beta("rate", 1, 1)
        pm.Binomial("current", 40, rate, observed=22)
        pm.Binomial("historical", 200, rate, observed=60)
    return model


@pytest.mark.parametrize("prior", [None, stats.beta(0.5, 2), stats.uniform(0.2, 0.5)])
def test_beta_binomial_matches_the_closed_form(binomial_model, prior, seed_offset):
    fit = pc.normalized_power_prior(
        binomial_model, "historical", prior, random_seed=seed_offset, progressbar=False
    )
    a0 = UNIT_GRID if prior is None else prior.ppf(UNIT_GRID)
    a, b = 1 + 60 * a0, 1 + 140 * a0
    log_weights = special.betaln(a + 22, b + 18) - special.betaln(a, b)
    posterior, rate = fit.posterior, (a + 22) / (a + b + 40)
    assert dict(posterior.sizes) == {"chain": 4, "draw": 1000}
    assert_mean_matches_quadrature(posterior["a0"], a0, log_weights)
    assert_mean_matches_quadrature(posterior["rate"], rate, log_weights)
    assert_mean_matches_quadrature(
        (posterior["a0"] - 0.3) * (posterior["rate"] - 0.4), (a0 - 0.3) * (rate - 0.4), log_weights
    )
    assert fit.attrs["diagnosis"] == ""


@pytest.mark.parametrize(("prior_sd", "drift"), [(1000, 3.0), (np.inf, 0.3)])
def test_normal_model_with_vague_priors_matches_the_closed_form(prior_sd, drift, seed_offset):
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, prior_sd) if np.isfinite(prior_sd) else pm.Flat("mu")
        pm.Normal("control", mu, 0.2, observed=0)
        pm.Normal("treated", mu + pm.Flat("effect"), 0.2, observed=1)
        pm.Normal("historical", mu, 0.05, observed=drift)
    posterior = pc.normalized_power_prior(
        model, "historical", random_seed=seed_offset, progressbar=False
    ).posterior
    precision = prior_sd**-2 + 400 * UNIT_GRID
    prior_mean = 400 * UNIT_GRID * drift / precision
    log_weights = stats.norm.logpdf(0, prior_mean, np.sqrt(1 / precision + 0.04))
    assert_mean_matches_quadrature(np.log(posterior["a0"]), np.log(UNIT_GRID), log_weights)
    assert_mean_matches_quadrature(
        posterior["effect"], 1 - prior_mean * precision / (precision + 25), log_weights
    )


def test_the_same_seed_gives_the_same_draws(binomial_model):
    first, repeated = (
        pc.normalized_power_prior(binomial_model, "historical", draws=300, **DEFAULT_OPTIONS)
        for _ in "12"
    )
    assert first.posterior.equals(repeated.posterior)


@pytest.mark.parametrize("prior", [stats.norm(), stats.bernoulli(0.5), stats.beta, 0.5])
def test_the_prior_must_be_a_density_on_the_unit_interval(binomial_model, prior):
    with pytest.raises(pc.InputError, match="a0_prior must"):
        pc.normalized_power_prior(binomial_model, "historical", prior)


def test_ambiguous_potential_is_rejected_and_a_constraint_is_accepted():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Normal("current", mu, observed=0)
        pm.Normal("historical", mu, observed=0)
        pm.Potential("bound", pm.math.switch(mu > -3, 0, -np.inf))
        pm.Potential("survivors", -pm.math.exp(mu))
    with pytest.raises(pc.ModelError, match="the Potential survivors may be current data or prior"):
        pc.normalized_power_prior(model, "historical")


def assert_matches_grid(fit, name, values, log_prior, log_current, log_historical):
    """Compare the means of a0 and of one parameter with quadrature over both."""
    a0 = np.geomspace(1e-7, 1, 600)
    log_power_prior = special.log_softmax(log_prior + a0[:, None] * log_historical, axis=1)
    log_joint = log_power_prior + log_current + np.log(np.gradient(a0))[:, None]
    log_joint[-1] -= np.log(2)
    assert_mean_matches_quadrature(fit.posterior["a0"], a0, special.logsumexp(log_joint, axis=1))
    assert_mean_matches_quadrature(
        fit.posterior[name], values, special.logsumexp(log_joint, axis=0)
    )


def test_spike_and_slab_prior_matches_quadrature(seed_offset):
    with pm.Model() as model:
        effect = pm.NormalMixture("effect", [0.5, 0.5], [0, 0], [0.001, 1])
        pm.Normal("current", effect, 0.2, observed=0.5)
        pm.Normal("historical", effect, 0.1, observed=0.3)
    fit = pc.normalized_power_prior(model, "historical", random_seed=seed_offset, progressbar=False)
    values = np.linspace(-5, 5, 10_001)
    log_prior = np.logaddexp(*stats.norm.logpdf(values, 0, [[0.001], [1]]))
    log_likelihoods = stats.norm.logpdf([[0.5], [0.3]], values, [[0.2], [0.1]])
    assert_matches_grid(fit, "effect", values, log_prior, *log_likelihoods)


def test_conflict_under_heavy_tails_matches_quadrature(seed_offset):
    current, historical = np.linspace(-1, 1, 4), np.linspace(19, 21, 50)
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 20)
        pm.StudentT("current", nu=3, mu=mu, sigma=1, observed=current)
        pm.StudentT("historical", nu=3, mu=mu, sigma=1, observed=historical)
    fit = pc.normalized_power_prior(model, "historical", random_seed=seed_offset, progressbar=False)
    values = np.linspace(-100, 100, 10_001)
    log_likelihoods = (
        stats.t.logpdf(data[:, None], 3, values).sum(axis=0) for data in (current, historical)
    )
    assert_matches_grid(fit, "mu", values, stats.norm.logpdf(values, 0, 20), *log_likelihoods)


def test_power_prior_that_cannot_be_normalized_is_refused():
    with pm.Model() as model:
        control, shift = pm.Flat("control"), pm.Flat("shift")
        pm.Normal("current", control, observed=0.0)
        pm.Normal("historical", control + shift, observed=0.0)
    with pytest.raises(pc.ModelError, match="needs a proper prior"):
        pc.normalized_power_prior(model, "historical", **DEFAULT_OPTIONS)
