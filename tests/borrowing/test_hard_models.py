"""Borrowing with bounded, discrete and multimodal posteriors, against quadrature."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pymc.exceptions import ImputationWarning
from scipy import special, stats

import pymc_compat as pc

DEFAULT_OPTIONS = {"random_seed": 0, "progressbar": False}


def assert_means_match_quadrature(rows, values, log_current, log_historical):
    """Compare the posterior mean at each a0 with quadrature on the grid `values`."""
    for a0, row in rows.iterrows():
        weights = special.softmax(log_current + (a0 * log_historical if a0 else 0))
        assert row["mean"] == pytest.approx(np.sum(weights * values), abs=4 * row["mcse_mean"]), a0


def test_historical_likelihood_that_is_zero_at_the_current_posterior(seed_offset):
    with pm.Model() as model:
        upper = pm.LogNormal("upper", 0, 1, initval=8)
        pm.Potential("current", pm.logp(pm.LogNormal.dist(np.log(upper), 0.3), 1.0))
        pm.Potential("historical", pm.math.switch(upper > 6, 0.5 * pm.math.log(upper - 6), -np.inf))
    rows = (
        pc.power_sweep(model, "historical", [0, 0.2, 1], random_seed=seed_offset, progressbar=False)
        .summary()
        .loc["upper"]
    )
    upper = np.linspace(0.01, 30, 30_000)
    log_current = stats.lognorm.logpdf(upper, 1) + stats.norm.logpdf(0, np.log(upper), 0.3)
    assert_means_match_quadrature(
        rows, upper, log_current, np.where(upper > 6, 0.5 * np.log(abs(upper - 6)), -np.inf)
    )
    assert rows["gain"].tolist() == pytest.approx([0, -100, -100], abs=0.1)


def test_a_density_that_grows_without_limit_yields_no_estimate():
    with pm.Model() as model:
        upper = pm.LogNormal("upper", 0, 1, initval=8)
        pm.Potential("current", pm.logp(pm.LogNormal.dist(np.log(upper), 0.3), 1.0))
        pm.Potential("historical", pm.math.switch(upper > 6, (upper - 6) ** 0.5, -np.inf))
    with pytest.raises(pc.EstimationError, match="grows without limit"):
        pc.sample_posterior(model, "historical", 1, random_seed=0, progressbar=False)


def test_discrete_variable_and_censored_historical_data(seed_offset):
    with pm.Model() as model:
        shift, mu = pm.Bernoulli("shift", 0.5), pm.Normal("mu")
        pm.Normal("current", mu + shift, observed=0.0)
        pm.Censored("historical", pm.Normal.dist(mu + shift), None, 2, observed=[1.5, 2, 2])
    table = pc.power_sweep(
        model,
        "historical",
        [0, 0.3, 1],
        draws=600,
        tune=200,
        random_seed=seed_offset,
        progressbar=False,
    ).summary()
    shift, mu = np.meshgrid([0, 1], np.linspace(-7, 7, 1000))
    log_current = stats.norm.logpdf(mu) + stats.norm.logpdf(mu + shift)
    log_historical = stats.norm.logpdf(1.5, mu + shift) + 2 * stats.norm.logsf(2, mu + shift)
    assert_means_match_quadrature(table.loc["shift"], shift, log_current, log_historical)
    assert_means_match_quadrature(table.loc["mu"], mu, log_current, log_historical)
    assert table["gain"].notna().all()


def test_spike_and_slab_prior(seed_offset):
    sds = np.array([0.001, 1])
    with pm.Model() as model:
        effect = pm.NormalMixture("effect", w=[0.5, 0.5], mu=[0, 0], sigma=sds)
        pm.Normal("current", effect, 0.2, observed=0.5)
        pm.Normal("historical", effect, 0.4, observed=0.3)
    sweep = pc.power_sweep(model, "historical", random_seed=seed_offset, progressbar=False)
    rows = sweep.summary().loc["effect"]
    precision = 0.2**-2 + sweep.a0[:, None] * 0.4**-2
    estimate = (0.5 * 0.2**-2 + sweep.a0[:, None] * 0.3 * 0.4**-2) / precision
    masses = special.softmax(stats.norm.logpdf(estimate, 0, (sds**2 + 1 / precision) ** 0.5), 1)
    exact = (masses * estimate * precision / (precision + sds**-2)).sum(axis=1)
    assert (abs(rows["mean"] - exact) < 4 * rows["mcse_mean"]).all()
    draws = sweep.posterior(0).posterior["effect"]
    assert float(draws.mean()) == pytest.approx(exact[0], abs=4 * float(draws.std()) / 2000**0.5)


def test_power_prior_starts_in_the_mode_of_greatest_mass(seed_offset):
    rng = np.random.default_rng(seed_offset)
    current, historical = rng.standard_t(3, 20), 20 + rng.standard_t(3, 50)
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 20)
        pm.StudentT("current", nu=3, mu=mu, observed=current)
        pm.StudentT("historical", nu=3, mu=mu, observed=historical)
    discounted = pc.power_prior(model, "historical", 0.5)
    draws = pm.sample(model=discounted, random_seed=seed_offset, quiet=True).posterior["mu"]
    log_current, log_historical = (
        stats.t.logpdf(data[:, None] - MEAN_GRID, 3).sum(axis=0) for data in (current, historical)
    )
    log_density = stats.norm.logpdf(MEAN_GRID, 0, 20) + log_current + log_historical / 2
    exact = special.softmax(log_density) @ MEAN_GRID
    assert exact > 19
    assert float(draws.mean()) == pytest.approx(exact, abs=4 * float(draws.std()) / 1000**0.5)


def test_uninformed_parameter_does_not_spoil_the_fit_of_a_study(seed_offset):
    with pm.Model() as model:
        control, treated = (pm.Beta(name, 1e-4, 1e-4) for name in ("control", "treated"))
        pm.Binomial("controls", 250, control, observed=40)
        pm.Binomial("treated_patients", 750, treated, observed=70)
        pm.Binomial("historical", 839, control, observed=77)
    sweep = pc.power_sweep(model, "historical", random_seed=seed_offset, progressbar=False)
    row = sweep.compatibility.loc["control"]
    exact = pc.summary(stats.beta(40, 210), stats.beta(77, 762)).iloc[0]
    assert row["conflict_p"] == pytest.approx(exact["conflict_p"], abs=4 * row["mcse_conflict_p"])
    assert row["conflict_p"] < 0.01
    assert "divergences" not in row["diagnosis"]


def build_single_arm_model(create_prior):
    with pm.Model() as model:
        control, effect = create_prior("control"), create_prior("effect")
        pm.Normal("current", control + effect, 0.2, observed=1.0)
        pm.Normal("historical", control, 0.1, observed=0.5)
    return model


def test_flat_priors_that_the_current_data_cannot_separate_are_refused():
    model = build_single_arm_model(pm.Flat)
    assert pc.power_prior(model, "historical", 0.01).potentials
    with pytest.raises(pc.ModelError, match="At a0 = 0 the posterior is improper: control, effect"):
        pc.power_prior(model, "historical", 0)
    with pytest.raises(pc.ModelError, match="At a0 = 0 the posterior is improper: control, effect"):
        pc.power_sweep(model, "historical", **DEFAULT_OPTIONS)


def test_gain_of_a_parameter_that_only_a_vague_prior_identifies(seed_offset):
    model = build_single_arm_model(lambda name: pm.Normal(name, 0, 100))
    sweep = pc.power_sweep(model, "historical", random_seed=seed_offset, progressbar=False)
    row = sweep.summary().loc["effect", 1]
    assert row["gain"] == pytest.approx(100, abs=0.1 + 4 * row["mcse_gain"])
    assert row["mcse_gain"] < 5


def test_gain_from_a_much_larger_historical_study(seed_offset):
    with pm.Model() as model:
        mu = pm.Flat("mu")
        pm.Normal("current", mu, 1, observed=0.0)
        pm.Normal("historical", mu, 1000**-0.5, observed=0.45)
    sweep = pc.power_sweep(model, "historical", random_seed=seed_offset, progressbar=False)
    row = sweep.summary().loc["mu", 1]
    exact = pc.information_gain(stats.norm(), stats.norm(450 / 1001, 1001**-0.5)).value
    assert row["gain"] == pytest.approx(exact, abs=4 * row["mcse_gain"])


def test_ambiguous_potential_prevents_the_comparison_of_the_studies():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Normal("current", mu, observed=0)
        pm.Normal("historical", mu, observed=0)
        pm.Potential("ambiguous", -(mu**2))
    row = pc.power_sweep(model, "historical", [0.5], **DEFAULT_OPTIONS).compatibility.loc["mu"]
    assert "name all the current data with current=" in row["diagnosis"]
    assert np.isnan(row["conflict_p"])


@pytest.fixture(scope="module")
def student_t_model():
    """Chains start at 0. Each study has three times the other's data on one of the means."""
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 100, shape=2)
        pm.StudentT("current", nu=3, mu=mu[[0] * 5 + [1] * 15], observed=[0] * 5 + [40] * 15)
        pm.StudentT("historical", nu=3, mu=mu[[1] * 5 + [0] * 15], observed=[0] * 5 + [40] * 15)
    return model


MEAN_GRID = np.linspace(-20, 60, 8001)
LOG_PRIOR = stats.norm.logpdf(MEAN_GRID, 0, 100)
LOG_LIKELIHOOD_OF_0, LOG_LIKELIHOOD_OF_40 = (
    stats.t.logpdf(MEAN_GRID, 3),
    stats.t.logpdf(MEAN_GRID - 40, 3),
)


def test_modes_are_found_and_weighted_by_their_mass(student_t_model, seed_offset):
    # At a0 = 1/3 the dominant mode moves from (0, 40) to (40, 40), which neither study favours.
    weights = [0, 0.1, 0.2, 0.3, 0.32, 0.33, 0.34, 0.35, 0.4, 0.7, 1]
    sweep = pc.power_sweep(
        student_t_model,
        "historical",
        weights,
        draws=500,
        random_seed=seed_offset,
        progressbar=False,
    )
    table = sweep.summary()
    assert not table["diagnosis"].str.contains("mode|R-hat").any()
    assert 5 < table.loc[("mu[0]", 0.33), "mean"] < 35
    assert_means_match_quadrature(
        table.loc["mu[0]"],
        MEAN_GRID,
        LOG_PRIOR + 5 * LOG_LIKELIHOOD_OF_0,
        15 * LOG_LIKELIHOOD_OF_40,
    )
    assert_means_match_quadrature(
        table.loc["mu[1]"],
        MEAN_GRID,
        LOG_PRIOR + 15 * LOG_LIKELIHOOD_OF_40,
        5 * LOG_LIKELIHOOD_OF_0,
    )
    np.testing.assert_allclose(sweep.posterior(1).posterior["mu"].mean(axis=(0, 1)), 40, atol=0.1)


def test_normalized_power_prior_finds_the_dominant_mode(student_t_model, seed_offset):
    prior = stats.uniform(0.95, 0.05)
    fit = pc.normalized_power_prior(
        student_t_model, "historical", prior, draws=300, random_seed=seed_offset, progressbar=False
    )
    np.testing.assert_allclose(fit.posterior["mu"].mean(axis=(0, 1)), 40, atol=0.1)


def test_simulated_trials_find_the_dominant_mode(student_t_model, seed_offset):
    options = {
        "rules": [0.1, 1],
        "n_trials": 2,
        "draws": 200,
        "random_seed": seed_offset,
        "progressbar": False,
    }
    result = pc.operating_characteristics(
        student_t_model,
        "historical",
        [{"mu": [0, 40], "drift": 0}],
        "P(mu[0] > 20) > 0.9",
        **options,
    )
    np.testing.assert_allclose(result.summary()["bias"], [0, 40], atol=2)


def test_trials_share_no_draws_if_tempering_would_remove_a_mode(seed_offset):
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 10)
        pm.StudentT("current", nu=3, mu=mu, observed=np.zeros(10))
        pm.StudentT("historical", nu=3, mu=mu, observed=(historical := np.linspace(13.5, 16.5, 20)))
    options = {
        "rules": [0, 0.55, 1],
        "n_trials": 8,
        "draws": 200,
        "random_seed": seed_offset,
        "progressbar": False,
    }
    result = pc.operating_characteristics(
        model, "historical", [{"mu": 0}], "P(mu > 0) > 0.9", **options
    )
    log_density = (
        stats.norm.logpdf(MEAN_GRID, 0, 10)
        + stats.t.logpdf(result.data[0]["current"][..., None] - MEAN_GRID, 3).sum(axis=1)
        + 0.55 * stats.t.logpdf(historical[:, None] - MEAN_GRID, 3).sum(axis=0)
    )
    trials = result.trials.xs("a0=0.55", level="rule")
    exact = special.softmax(log_density, axis=1) @ MEAN_GRID
    np.testing.assert_allclose(trials["estimate"], exact, atol=0.3)


def test_modes_of_a_single_study_are_found_from_the_prior(seed_offset):
    with pm.Model() as model:
        mu = pm.Normal("mu", 1, 2)
        pm.Normal("current", mu**2, 0.5, observed=4.0)
        pm.Normal("historical", mu**2, 0.3, observed=4.5)
    rows = (
        pc.power_sweep(
            model, "historical", [0, 0.5, 1], draws=500, random_seed=seed_offset, progressbar=False
        )
        .summary()
        .loc["mu"]
    )
    log_current = stats.norm.logpdf(MEAN_GRID, 1, 2) + stats.norm.logpdf(4, MEAN_GRID**2, 0.5)
    assert_means_match_quadrature(
        rows, MEAN_GRID, log_current, stats.norm.logpdf(4.5, MEAN_GRID**2, 0.3)
    )


def test_actg_matches_the_published_result(outside_data, seed_offset):
    trials = (pd.read_csv(outside_data / "actg" / f"actg{n}.csv") for n in ("036", "019"))
    covariates = ["age", "race", "treatment", "cd4"]
    model = pc.models.logistic(*trials, outcome="outcome", covariates=covariates)
    at_half = (
        pc.power_sweep(model, "historical", 0.5, random_seed=seed_offset, progressbar=False)
        .summary()
        .xs(0.5, level="a0")
    )
    estimates = at_half.loc[["beta[treatment]", "beta[cd4]"]]
    # The published values are rounded to 0.01, and have Monte Carlo error of their own.
    for column, published in {"mean": [-0.67, -0.92], "sd": [0.37, 0.19]}.items():
        assert (
            abs(estimates[column] - published) < 0.015 + 3 * estimates[f"mcse_{column}"]
        ).all(), estimates


def test_extreme_conflict_with_a_missing_historical_value(seed_offset):
    with pm.Model() as model, pytest.warns(ImputationWarning):  # noqa: PT031
        mu = pm.Flat("mu")
        pm.Normal("current", mu, observed=0)
        pm.Normal("historical", mu, observed=np.array([500, np.nan]))
    sweep = pc.power_sweep(
        model, "historical", draws=250, random_seed=seed_offset, progressbar=False
    )
    assert sweep.targets == ["mu"]
    rows, a0 = sweep.summary().loc["mu"], sweep.a0
    assert (abs(rows["mean"] - 500 * a0 / (1 + a0)) < 4 * rows["mcse_mean"]).all()
    assert rows["ess"].min() > 999
    assert sweep.max_gain("mu").a0 == 0
    assert not rows["diagnosis"].str.contains("mode").any()
