"""`sample_posterior`: weights by study, the result, and its errors."""

from concurrent.futures import ThreadPoolExecutor

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

import pymc_compat as pc
from tests.borrowing.rules.helpers import assert_mean, build_binomial_model, sample

STUDY_EVENTS, STUDY_SIZES = np.array([60, 55, 20]), np.array([200, 100, 80])
STUDIES = ["a", "b", "c"]


@pytest.fixture(scope="module")
def two_arm_model():
    with pm.Model() as model:
        control = pm.Beta("control", 1, 1)
        pm.Binomial("controls", 40, control, observed=13)
        pm.Binomial("responders", 80, pm.Beta("treated", 1, 1), observed=40)
        pm.Binomial("earlier", STUDY_SIZES, control, observed=STUDY_EVENTS)
    return model


def sample_studies(model, rule, seed, **options):
    masks = dict(zip(STUDIES, np.eye(3, dtype=bool), strict=True))
    return sample(model, rule, seed, {"earlier": masks}, **options)


@pytest.fixture(scope="module")
def weighted_fit(two_arm_model, seed_offset):
    return sample_studies(two_arm_model, {"c": 0.25, "a": 0.5, "b": 0}, seed_offset)


def test_fixed_weight_per_study(weighted_fit):
    assert_mean(weighted_fit.posterior["control"], (1 + 13 + 30 + 5) / (2 + 40 + 100 + 20))
    assert_mean(weighted_fit["no_borrowing"]["control"], 14 / 42)


def test_effective_sample_size_counts_the_arm_that_borrows(weighted_fit):
    expected = 40 * (stats.beta(14, 28).var() / stats.beta(49, 113).var() - 1)
    attrs, table = weighted_fit.attrs, weighted_fit["borrowing"].to_dataset().to_dataframe()
    assert attrs["effective_sample_size_of"] == "control"
    tolerance = 4 * attrs["mcse_effective_sample_size"]
    assert attrs["effective_sample_size"] == pytest.approx(expected, abs=tolerance)
    assert table["n_current"].tolist() == [40, 80]
    assert abs(table.loc["treated", "equivalent_n"]) < 4 * table.loc["treated", "mcse_equivalent_n"]


def test_result_goes_into_arviz_the_measures_and_netcdf(weighted_fit, tmp_path):
    table = az.summary(weighted_fit, round_to="none")
    assert table.index.tolist() == ["control", "treated"]
    assert (table["ess_bulk"] > 2000).all()
    row = pc.summary(weighted_fit["no_borrowing"].to_dataset(), weighted_fit).loc["control"]
    expected = pc.summary(stats.beta(14, 28), stats.beta(49, 113))["compat"].item()
    assert row["compat"] == pytest.approx(expected, abs=4 * row["mcse_compat"])
    weighted_fit.to_netcdf(tmp_path / "fit.nc")
    assert xr.load_datatree(tmp_path / "fit.nc").attrs == weighted_fit.attrs


def test_normalized_weight_per_study_matches_quadrature(two_arm_model, seed_offset):
    priors = {"a": stats.uniform(), "b": stats.beta(1, 2), "c": stats.uniform(0.2, 0.6)}
    fit = sample_studies(two_arm_model, priors, seed_offset)
    levels = (np.arange(100) + 0.5) / 100
    a0 = np.array(np.meshgrid(*(prior.ppf(levels) for prior in priors.values()))).reshape(3, -1)
    a, b = 1 + STUDY_EVENTS @ a0, 1 + (STUDY_SIZES - STUDY_EVENTS) @ a0
    probabilities = special.softmax(special.betaln(a + 13, b + 27) - special.betaln(a, b))
    for study, expected in zip(STUDIES, a0 @ probabilities, strict=True):
        assert_mean(fit.posterior["a0"].sel(historical_study=study), expected)
    assert_mean(fit.posterior["control"], probabilities @ ((a + 13) / (a + b + 40)))
    expected = np.mean(a0 @ probabilities)
    assert fit.attrs["a0"] == pytest.approx(expected, abs=4 * fit.attrs["mcse_a0"])


def test_bambi_study_column_with_flat_priors(seed_offset):
    """The data are simulated. At known sigma the normalized power prior is conjugate."""
    import bambi

    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"x": rng.normal(3, 1, 90), "study": pd.Categorical(["new"] * 30 + ["old"] * 60)}
    )
    data["y"] = 1 + 0.5 * data["x"] + 0.4 * (data["study"] == "old") + rng.normal(size=90)
    priors = {"Intercept": bambi.Prior("Flat"), "x": bambi.Prior("Flat"), "sigma": 1.0}
    fit = pc.normalized_power_prior(
        bambi.Model("y ~ x", data, priors=priors),
        "study",
        current="new",
        random_seed=seed_offset,
        progressbar=False,
    )
    design, y = np.column_stack([np.ones(90), data["x"]]), data["y"].to_numpy()
    new, old = (np.linalg.lstsq(design[rows], y[rows])[0] for rows in np.s_[:30, 30:])
    new_precision, old_precision = (design[rows].T @ design[rows] for rows in np.s_[:30, 30:])
    grid, log_weights, intercepts = (np.arange(500) + 0.5) / 500, [], []
    for a0 in grid:
        covariance = np.linalg.inv(new_precision) + np.linalg.inv(a0 * old_precision)
        log_weights.append(stats.multivariate_normal.logpdf(new, old, covariance))
        total = new_precision @ new + a0 * old_precision @ old
        intercepts.append(np.linalg.solve(new_precision + a0 * old_precision, total)[0])
    assert_mean(fit.posterior["a0"], special.softmax(log_weights) @ grid)
    assert_mean(fit.posterior["Intercept"], special.softmax(log_weights) @ intercepts)
    assert set(fit.posterior.data_vars) == {"Intercept", "x", "a0"}


def test_result_does_not_depend_on_the_executor():
    model = build_binomial_model()
    with ThreadPoolExecutor(1) as executor:
        first, second = (
            sample(model, "greatest_gain", 0, draws=200, executor=x) for x in (None, executor)
        )
    assert first.equals(second)


def test_a_rule_of_the_users_own_class_is_applied():
    from pymc_compat.borrowing.rules.fixed import FixedWeightRule

    class CappedRule:
        name, description = "capped", "at most 50 historical observations"

        def prepare(self, problem):
            return FixedWeightRule(50 / problem.observation_counts[0]["historical"]).prepare(
                problem
            )

    assert isinstance(CappedRule(), pc.BorrowingRule)
    assert sample(build_binomial_model(), CappedRule(), 0).attrs["a0"] == 0.25


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (1.5, "between 0 and 1, not 1.5"),
        ("robust", "A rule must be"),
        ([0.5, 1], "A rule must be"),
        (pc.RobustMixtureRule, r"pass RobustMixtureRule\(\)"),
        ({"a": 0.5, "b": stats.uniform(), "c": 1}, "all weights or all distributions"),
        ({"a": 0.5, "b": -1, "c": 1}, "between 0 and 1, not -1"),
        ({"a": 0.5, "z": 0.5}, "rule weights a, z, but historical is a, b, c"),
        (dict.fromkeys("abcde", stats.uniform()), "at most 4 studies, not 5"),
        ("greatest_gain", "pass target="),
        (lambda trial: None, "one weight between 0 and 1, not None"),
    ],
)
def test_invalid_rule_is_named(two_arm_model, rule, message):
    with pytest.raises(pc.InputError, match=message):
        sample_studies(two_arm_model, rule, 0)


def test_rule_that_needs_history_refuses_none(two_arm_model):
    with pytest.raises(pc.ModelError, match="needs historical data"):
        sample(two_arm_model, "normalized", 0, None)


def test_improper_reference_is_refused_only_where_it_is_the_result():
    with pm.Model() as model:
        control = pm.Flat("control")
        pm.Normal("treated", control + pm.Flat("effect"), observed=1.0)
        pm.Normal("historical", control, 0.1, observed=0.0)
    with pytest.raises(pc.ModelError, match="At a0 = 0 the posterior is improper"):
        sample(model, 0, 0)
    fit = sample(model, 0.5, 0)
    assert "no_borrowing" not in fit
    assert np.isnan(fit.attrs["effective_sample_size"])


def test_failed_fit_raises_and_excess_draws_are_refused():
    with pytest.raises(pc.EstimationError, match="no parameter value was found"):
        sample(build_binomial_model(41), 0.5, 0)
    with pytest.raises(pc.InputError, match="draws"):
        sample(build_binomial_model(), 0.5, 0, draws=10**9)


def test_weight_zero_borrows_exactly_nothing(two_arm_model, seed_offset):
    fit = sample_studies(two_arm_model, 0, seed_offset)
    assert fit.attrs["effective_sample_size"] == fit.attrs["mcse_effective_sample_size"] == 0
    xr.testing.assert_equal(fit["posterior"].to_dataset(), fit["no_borrowing"].to_dataset())
