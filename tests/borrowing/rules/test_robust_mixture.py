"""The robust mixture rule, against closed forms and published values."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, special, stats

import pymc_compat as pc
from tests.borrowing.rules.helpers import assert_mean, build_binomial_model, sample


def build_normal_model(prior_sd, drift, historical_se=0.05):
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, prior_sd) if np.isfinite(prior_sd) else pm.Flat("mu")
        pm.Normal("current", mu, 0.2, observed=0.0)
        pm.Normal("treated", mu + pm.Flat("effect"), 0.2, observed=1.0)
        pm.Normal("historical", mu, historical_se, observed=drift)
    return model


@pytest.mark.parametrize(("prior_sd", "vague_a0"), [(3, None), (1000, 0), (np.inf, 0.01)])
def test_two_parts_match_the_closed_form(prior_sd, vague_a0, seed_offset):
    fit = sample(
        build_normal_model(prior_sd, 0.5), pc.RobustMixtureRule(0.3, vague_a0), seed_offset
    )
    a0 = np.array([vague_a0 or 0, 1])
    precision = prior_sd**-2 + 400 * a0
    prior_mean = 400 * a0 * 0.5 / precision
    log_evidence = stats.norm.logpdf(0, prior_mean, np.sqrt(1 / precision + 0.04))
    probabilities = special.softmax(log_evidence + np.log([0.3, 0.7]))
    assert fit.attrs["a0"] == pytest.approx(probabilities[1], abs=4 * fit.attrs["mcse_a0"])
    assert_mean(fit.posterior["mu"], probabilities @ (prior_mean * precision / (precision + 25)))


@pytest.mark.parametrize(("prior_sd", "historical_se"), [(1e3, 0.05), (1e8, 0.05), (1e3, 0.001)])
def test_default_discounts_a_conflict_under_a_vague_prior(prior_sd, historical_se, seed_offset):
    agreeing, conflicting = (
        sample(build_normal_model(prior_sd, x, historical_se), pc.RobustMixtureRule(), seed_offset)
        for x in (0.1, 1.0)
    )
    assert "unit-information prior (a0 up to 0.01)" in agreeing.attrs["rule"]
    assert agreeing.attrs["a0"] > 0.8
    assert conflicting.attrs["a0"] < 0.01
    assert abs(conflicting.posterior["mu"].mean()) < 0.15


def test_default_discounts_a_conflict_under_a_haldane_prior(seed_offset):
    fit = sample(build_binomial_model(28, prior=1e-4), pc.RobustMixtureRule(), seed_offset)
    assert fit.attrs["a0"] < 0.01
    assert fit.posterior["rate"].mean() == pytest.approx(0.7, abs=0.02)


def test_default_discounts_a_conflict_with_an_unknown_sd(seed_offset):
    """The means differ by 5 standard errors. One observation would leave the SD's prior vague."""
    current, historical = (stats.norm.ppf((np.arange(n) + 0.5) / n) for n in (50, 300))
    with pm.Model() as model:
        mu, sd = pm.Normal("mu", 0, 1000), pm.HalfNormal("sd", 1000)
        pm.Normal("current", mu, sd, observed=current)
        pm.Normal("historical", mu, sd, observed=historical + 5 * np.sqrt(1 / 50 + 1 / 300))
    fit = sample(model, pc.RobustMixtureRule(), seed_offset)
    assert fit.attrs["a0"] < 0.02
    assert abs(fit.posterior["mu"].mean()) < 0.07


def test_flat_prior_on_a_shared_parameter_is_refused():
    with pytest.raises(pc.ModelError, match=r"needs a proper prior.* but mu has a flat prior"):
        sample(build_normal_model(np.inf, 0.1), pc.RobustMixtureRule(), 0)


@pytest.mark.parametrize(
    "options", [{"vague_weight": 0}, {"vague_weight": "a"}, {"vague_a0": 1}, {"vague_a0": -0.1}]
)
def test_invalid_settings_are_named(options):
    with pytest.raises(pc.InputError, match=next(iter(options))):
        pc.RobustMixtureRule(**options)


def test_beastt_propensity_weighted_mixture(outside_data, seed_offset):
    """The binary vignette of beastt 0.0.3, whose data are simulated."""
    internal, external = (
        pd.read_csv(outside_data / "propensity" / f"{name}_binary_df.csv") for name in ("int", "ex")
    )
    controls = internal[internal["trt"] == 0].assign(external=False)
    data = pd.concat([controls, external.assign(external=True)], ignore_index=True)
    covariates = ["cov1", "cov2", "cov3", "cov4"]
    weights = pc.estimate_propensity_weights(data, covariates, study="external", current=False)
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Beta("control", 0.5, 0.5), observed=data["y"])
    fit = sample(
        model,
        pc.RobustMixtureRule(0.5),
        seed_offset,
        {"y": data["external"]},
        row_weights={"y": weights.weights},
    )
    assert fit.attrs["a0"] == pytest.approx(0.887977, abs=4 * fit.attrs["mcse_a0"])
    assert fit.attrs["mcse_a0"] < 0.001
    assert_mean(fit.posterior["control"], 0.541262)


def test_rbest_probability_under_a_mixture_prior(seed_offset):
    """The introduction to RBesT 1.12: 14 of 24 treated against 1 of 6 controls."""
    components = [
        (0.4723034, 29.9536521, 92.5626364),
        (0.2187767, 19.8356785, 42.1699658),
        (0.1773941, 11.4688323, 53.2523489),
        (0.1315259, 2.1945470, 4.7800841),
    ]
    with pm.Model() as model:
        control = pc.MixturePrior("beta", components).robustify(0.2).to_pymc("control")
        pm.Binomial("controls", 6, control, observed=1)
        pm.Binomial("responders", 24, pm.Beta("treated", 0.5, 1), observed=14)
    fit = sample(model, 0, seed_offset, None, draws=10_000)
    assert_mean(fit.posterior["treated"] > fit.posterior["control"], 0.99146)
    assert fit.attrs["effective_sample_size"] == 0


def test_hierarchical_model_gives_the_robust_map_prior(seed_offset):
    estimates, se, current, current_se = np.array([0.1, -0.2, 0.3, 0.0, 0.15]), 0.1, 0.9, 0.3
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 2), pm.HalfNormal("tau", 0.5)
        theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", shape=6))
        pm.Normal("historical", theta[:5], se, observed=estimates)
        pm.Normal("current", theta[5], current_se, observed=current)
    fit = sample(model, pc.RobustMixtureRule(0.2), seed_offset)

    def integrate_evidence(values, errors):
        def compute_density(tau):
            covariance = 4 + np.diag(tau**2 + np.square(errors))
            return stats.multivariate_normal.pdf(values, cov=covariance) * stats.halfnorm.pdf(
                tau, scale=0.5
            )

        return integrate.quad(compute_density, 0, 5)[0]

    pooled = integrate_evidence([*estimates, current], [*[se] * 5, current_se])
    informative = 0.8 * pooled / integrate_evidence(estimates, [se] * 5)
    expected = informative / (informative + 0.2 * integrate_evidence([current], [current_se]))
    assert fit.attrs["a0"] == pytest.approx(expected, abs=4 * fit.attrs["mcse_a0"])
    assert fit.attrs["mcse_a0"] < 0.01
    assert fit.attrs["effective_sample_size_of"] == "theta[5]"
