"""The commensurate rule, against quadrature and a published fit."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pymc_compat as pc
from tests.borrowing.rules.helpers import assert_mean, build_binomial_model, sample


@pytest.mark.parametrize("events", [13, 24])
def test_offset_is_on_the_logit_scale(events, seed_offset):
    sd_prior = stats.halfnorm(scale=0.5)
    fit = sample(build_binomial_model(events), pc.CommensurateRule(sd_prior=sd_prior), seed_offset)
    log_odds, offsets = np.linspace(-4, 4, 401)[:, None], np.linspace(-4, 4, 2001)
    sds, rate = sd_prior.ppf((np.arange(500) + 0.5) / 500)[:, None], special.expit(log_odds)
    offset_prior = np.diff(
        stats.norm.cdf([offsets - 0.002, offsets + 0.002], 0, sds[..., None]), axis=1
    )
    weights = stats.binom.pmf(60, 200, special.expit(log_odds + offsets)) * offset_prior.mean(
        axis=0
    )
    weights *= rate * (1 - rate) * stats.binom.pmf(events, 40, rate)
    weights /= weights.sum()
    assert_mean(fit.posterior["rate"], np.sum(weights * rate))
    assert_mean(fit.posterior["historical_offset"], np.sum(weights * offsets))
    assert np.isnan(fit.attrs["a0"])


@pytest.mark.parametrize(("unit", "drift"), [(1, 0.1), (1000, 0.1), (1, 2.0)])
def test_default_is_cauchy_on_the_scale_of_the_historical_error(unit, drift, seed_offset):
    with pm.Model() as model:
        mu = pm.Flat("mu")
        pm.Normal("current", mu, 0.2 * unit, observed=0.0)
        pm.Normal("treated", mu + pm.Flat("effect"), unit, observed=0.0)
        pm.Normal("historical", mu, 0.1 * unit, observed=drift * unit)
    posterior = sample(model, pc.CommensurateRule(), seed_offset).posterior
    grid = np.linspace(-2, 4, 6001)
    weights = stats.norm.pdf(grid, 0, 0.2) * special.voigt_profile(grid - drift, 0.1, 0.1)
    assert_mean(posterior["mu"] / unit, np.average(grid, weights=weights))
    assert_mean((posterior["mu"] / unit) ** 2, np.average(grid**2, weights=weights))
    assert posterior["shared_parameter"].to_numpy().tolist() == ["mu"]


@pytest.fixture(scope="module")
def long_table():
    """Simulated rows of two studies, whose intercepts differ by 2."""
    rng = np.random.default_rng(0)
    x, is_historical = rng.normal(3, 1, 160), np.arange(160) >= 40
    y = 1 + 0.5 * x + 2 * is_historical + rng.normal(size=160)
    return pd.DataFrame({"x": x, "y": y, "old": is_historical})


def test_one_element_of_a_long_table_matches_least_squares(long_table, seed_offset):
    design = np.column_stack([np.ones(160), long_table["x"]])
    with pm.Model(coords={"term": ["intercept", "x"]}) as model:
        pm.Normal("y", design @ pm.Flat("beta", dims="term"), 1, observed=long_table["y"])
    rule = pc.CommensurateRule("beta[intercept]", stats.uniform(0.2999, 0.0002))
    posterior = sample(model, rule, seed_offset, {"y": long_table["old"]}).posterior
    extended = np.column_stack([design, long_table["old"]])
    precision = extended.T @ extended + np.diag([0, 0, 0.3**-2])
    expected = np.linalg.solve(precision, extended.T @ long_table["y"])
    assert_mean(posterior["beta"].sel(term="intercept"), expected[0])
    assert_mean(posterior["beta"].sel(term="x"), expected[1])
    assert_mean(posterior["historical_offset"], expected[2])


def test_bambi_intercept_is_uncentered(long_table, seed_offset):
    import bambi

    priors = {"Intercept": bambi.Prior("Flat"), "x": bambi.Prior("Flat"), "sigma": 1.0}
    model = bambi.Model("y ~ x", long_table, priors=priors)
    rule = pc.CommensurateRule("Intercept", stats.uniform(999, 2))
    posterior = sample(model, rule, seed_offset, "old").posterior
    design = np.column_stack([np.ones(160), long_table[["x", "old"]].astype(float)])
    assert_mean(posterior["Intercept"], np.linalg.lstsq(design, long_table["y"])[0][0])


def test_hdbayes_commensurate_fit(outside_data, seed_offset):
    """The AIDS vignette of hdbayes, which prints two significant digits."""
    current, historical = (
        pd.read_csv(outside_data / "actg" / f"actg{number}.csv") for number in ("036", "019")
    )
    center, scale = current[["age", "cd4"]].mean(), current[["age", "cd4"]].std()
    with pm.Model(coords={"term": ["intercept", "race", "treatment", "age", "cd4"]}) as model:
        beta = pm.Normal("beta", 0, 10, dims="term")
        for name, trial in {"current": current, "historical": historical}.items():
            standardized = (trial[["age", "cd4"]] - center) / scale
            design = np.column_stack(
                [np.ones(len(trial)), trial[["race", "treatment"]], standardized]
            )
            pm.Bernoulli(name, logit_p=design @ beta, observed=trial["outcome"])
    spike = stats.truncate(stats.Normal(mu=200, sigma=0.1), 199, 201)
    slab = stats.truncate(stats.Normal(mu=0, sigma=5), 0)
    sd_prior = stats.Mixture(
        [stats.exp(-0.5 * stats.log(part)) for part in (spike, slab)], weights=[0.1, 0.9]
    )
    beta = sample(model, pc.CommensurateRule(sd_prior=sd_prior), seed_offset).posterior["beta"]
    assert_mean(beta.sel(term="treatment"), -0.60, rounding=0.005)
    assert_mean(beta.sel(term="cd4"), -1.3, rounding=0.05)
    np.testing.assert_allclose(
        beta.sel(term=["treatment", "cd4"]).std(["chain", "draw"]), [0.47, 0.35], rtol=0.08
    )


def test_parameters_that_are_not_shared_are_refused():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Normal("current", pm.Normal("new", mu), observed=0)
        pm.Normal("historical", pm.Normal("old", mu), observed=0)
    with pytest.raises(pc.ModelError, match="the model has none"):
        sample(model, pc.CommensurateRule(), 0)
    with pytest.raises(pc.ModelError, match=r"not \['slope'\]. Choose from: rate"):
        sample(build_binomial_model(), pc.CommensurateRule("slope"), 0)


@pytest.mark.parametrize("prior", [0.5, stats.norm(), stats.poisson(2), stats.halfnorm(scale=-1)])
def test_sd_prior_must_be_a_positive_density(prior):
    with pytest.raises(pc.InputError, match="sd_prior must"):
        pc.CommensurateRule(sd_prior=prior)
