import itertools

import arviz_stats
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats
from scipy.special import expit

import pymc_compat as pc

PATTERNS = pd.DataFrame(list(itertools.product((0, 1), *[(0, 1, np.nan)] * 2)), columns=[*"yab"])


def compute_bernoulli_pmf(value, log_odds):
    return expit(log_odds) if value else expit(-log_odds)


@settings(max_examples=5)
@given(arrays(float, 6, elements=st.floats(-4, 4)), arrays(int, 18, elements=st.integers(1, 9)))
def test_every_pattern_of_missing_binaries_is_summed_out(evaluate, parameters, counts):
    beta, alpha = parameters[:3], parameters[3:]
    model = pc.models.logistic(
        PATTERNS.assign(n=counts), outcome="y", covariates=["a", "b"], weights="n"
    )
    expected = [
        sum(
            compute_bernoulli_pmf(a, alpha[0])
            * compute_bernoulli_pmf(b, alpha[1] + alpha[2] * a)
            * compute_bernoulli_pmf(row.y, beta @ [1, a, b])
            for a, b in itertools.product((0, 1), repeat=2)
            if row.a != 1 - a and row.b != 1 - b
        )
        for row in PATTERNS.itertuples()
    ]
    (actual,) = evaluate(model, ["current"], beta=beta, alpha=alpha)
    np.testing.assert_allclose(actual, counts * np.log(expected), atol=1e-12)


def test_frequency_weights_equal_repeated_rows(evaluate):
    counted = pd.DataFrame(
        {
            "y": [0, 1, 1, 0, 1],
            "x": [1.5, 2, 7, 4, 3],
            "b": [0, 1, None, 1, 0],
            "n": [3, 1, 4, 0, 2],
        }
    )
    repeated = counted.loc[counted.index.repeat(counted["n"])]
    weighted, unweighted = (
        evaluate(
            pc.models.logistic(data, outcome="y", covariates=["x", "b"], weights=weights),
            ["current"],
            beta=[0.1, 0.5, -1],
            alpha=[0.3, -0.6],
        )[0].sum()
        for data, weights in [(counted, "n"), (repeated, None)]
    )
    assert weighted == pytest.approx(unweighted)


@pytest.mark.parametrize("standardize", [True, False])
def test_complete_cases_keep_the_scale_of_all_cases(evaluate, standardize):
    data = pd.DataFrame({"y": [0, 1, 1, 0], "x": [10.0, 20, 90, 40], "b": [0, 1, None, 1]})
    model = pc.models.logistic(
        data, outcome="y", covariates=["x", "b"], cases="complete", standardize=standardize
    )
    x = (data["x"] - data["x"].mean()) / data["x"].std() if standardize else data["x"]
    log_odds = (0.2 + 0.05 * x - data["b"]).dropna()
    (actual,) = evaluate(model, ["current"], beta=[0.2, 0.05, -1])
    np.testing.assert_allclose(actual, np.log(expit([-1, 1, -1] * log_odds)))
    if standardize:
        (original,) = evaluate(model, ["beta_original"], beta=[0.2, 0.05, -1])
        np.testing.assert_allclose(original[0] + data.dropna()[["x", "b"]] @ original[1:], log_odds)


def test_a_historical_study_does_not_change_the_current_regressions():
    current = pd.DataFrame({"y": [0, 1, 1], "a": [0, None, 1], "b": [1, 0, 1]})
    historical = current.assign(b=[None, 0, 1])
    model = pc.models.logistic(current, historical, outcome="y", covariates=["a", "b"])
    assert model.coords["covariate_term"] == ("b ~ Intercept", "a ~ Intercept", "a ~ b")


def test_unshared_terms_belong_to_the_historical_study(evaluate):
    data = pd.DataFrame({"y": [1, 1], "a": [0, 1]})
    model = pc.models.logistic(data, data, outcome="y", covariates="a", shared="a")
    actual = evaluate(model, ["current", "historical"], beta=[1, 2], beta_historical=[-1])
    np.testing.assert_allclose(np.exp(actual), expit([[1, 3], [-1, 1]]))


def test_all_cases_remove_the_bias_of_a_continuous_covariate_missing_at_random(seed_offset):
    rng = np.random.default_rng(seed_offset)
    x = rng.normal(5, 2, 1000)
    y = rng.random(x.size) < expit(-2.5 + 0.5 * x)
    # Losing half of the events lowers the complete cases' intercept by log 2.
    data = pd.DataFrame({"y": y, "x": np.where(y & (rng.random(x.size) < 0.5), np.nan, x)})
    model = pc.models.logistic(data, outcome="y", covariates="x")
    fit = pm.sample(model=model, chains=4, cores=1, random_seed=seed_offset, progressbar=False)
    intercept, slope = fit.posterior["beta_original"].to_numpy().reshape(-1, 2).T
    at_mean = intercept + 5 * slope
    assert abs(at_mean.mean()) < 3 * at_mean.std() < np.log(2) / 2
    assert abs(slope.mean() - 0.5) < 3 * slope.std()
    assert not fit.sample_stats["diverging"].any()
    assert arviz_stats.rhat(fit, var_names="beta")["beta"].max() <= 1.01


def test_a_set_of_covariates_is_taken_in_a_fixed_order():
    model = pc.models.logistic(PATTERNS, outcome="y", covariates={"b", "a"})
    assert model.coords["term"] == ("Intercept", "a", "b")


def test_simulated_counts_follow_the_likelihood_even_where_a_covariate_is_missing(seed_offset):
    n = 100_000
    data = pd.DataFrame({"y": [0, 1, 0, 1], "a": [0, 1, None, 1], "n": [n, n, n, 0]})
    model = pc.models.logistic(data, outcome="y", covariates="a", weights="n")
    fixed = pm.do(model, {"beta": np.array([-1.0, 2]), "alpha": np.array([0.5])})
    counts = pm.draw(fixed["current"], random_seed=seed_offset, mode="FAST_COMPILE")
    p = [expit(-1), expit(1), expit(-0.5) * expit(-1) + expit(0.5) * expit(1), 0]
    np.testing.assert_allclose(counts / n, p, atol=4 * 0.5 / np.sqrt(n))


def test_the_likelihood_follows_new_observations(evaluate):
    data = pd.DataFrame({"y": [0, 1], "a": [0, 1], "n": [5, 7]})
    model = pc.models.logistic(data, outcome="y", covariates="a", weights="n")
    (actual,) = evaluate(pm.observe(model, {"current": [2, 3]}), ["current"], beta=[-1, 2])
    np.testing.assert_allclose(actual, stats.binom.logpmf([2, 3], [5, 7], expit([-1, 1])))


SMALL = pd.DataFrame({"y": [0, 1, 1, 0], "x": [1.0, 2.5, None, 4]})
NINE = [f"b{number}" for number in range(9)]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (SMALL.assign(y=[1, 2, 2, 1]), {}, "'y'.*0 or 1"),
        (SMALL.assign(x=np.nan), {}, "'x'.*entirely missing"),
        (SMALL.assign(x=["1", "2", "3+", "2"]), {}, "'x'.*not numeric"),
        (SMALL.assign(x=pd.date_range("2020-01-01", periods=4)), {}, "'x'.*not numeric"),
        (pd.DataFrame({"y": 1, "x": [*range(20, 40), -999]}), {}, "'x'.*code.*row 20 has -999"),
        (SMALL.assign(x=5), {}, "'x'.*does not vary"),
        (SMALL.assign(x=[1, 2, None, 1]), {}, "'x'.*Recode it as 0 and 1"),
        (SMALL.assign(n=-1), {"weights": "n"}, "'n'.*negative"),
        (SMALL.assign(n=0), {"weights": "n"}, "'n'.*zero throughout"),
        (SMALL, {"covariates": ["x", "x"]}, "repeats x"),
        (SMALL, {"covariates": ["x", "y"]}, "'y' is an outcome"),
        (SMALL, {"covariates": None}, "covariates must be a name"),
        (SMALL, {"cases": "some"}, "cases"),
        (SMALL, {"shared": "z"}, "shared"),
        (SMALL, {"historical": SMALL[["y"]]}, "`historical` has no column 'x'"),
        (
            SMALL.assign(**{name: [0, None, 1, 1] for name in NINE}),
            {"covariates": NINE},
            "Row 1.*'b0'.*At most 8 binary",
        ),
        (
            SMALL.assign(n=2, **dict.fromkeys("abc", SMALL["x"])),
            {"covariates": [*"xabc"], "weights": "n"},
            "Row 2.*'x'.*At most 3 continuous",
        ),
    ],
)
def test_invalid_input_raises_an_error_that_names_it(data, options, message):
    with pytest.raises(pc.InputError, match=message):
        pc.models.logistic(data, **{"outcome": "y", "covariates": "x"} | options)


@pytest.mark.parametrize(("n_missing", "noise"), [(1, 0.1), (2, 0.25), (3, 0.5)])
def test_quadrature_holds_where_a_later_covariate_nearly_determines_the_missing(
    evaluate, n_missing, noise
):
    rng = np.random.default_rng(0)
    names = [*"abc"[:n_missing], "total"]
    parts = rng.normal(size=(200, n_missing))
    total = parts.sum(axis=1) + rng.normal(0, noise, 200)
    data = pd.DataFrame(np.column_stack([parts, total]), columns=names)
    data = ((data - data.mean()) / data.std()).assign(y=1)
    historical = data.head(6).copy()
    historical.loc[:3, names[:-1]] = historical.loc[5, "total"] = np.nan
    model = pc.models.logistic(data, historical, outcome="y", covariates=names)
    slope, sigma = 1 / total.std(), noise / total.std()
    labels = model.coords["covariate_term"]
    alpha = [slope * (label.startswith("total") and "Intercept" not in label) for label in labels]
    point = {"beta": np.zeros(len(names) + 1), "alpha": alpha, "sigma": [1] * n_missing + [sigma]}
    (actual,) = evaluate(model, ["historical"], **point)
    marginal = stats.norm(0, np.sqrt(n_missing * slope**2 + sigma**2))
    np.testing.assert_allclose(
        actual[:4], marginal.logpdf(data["total"][:4]) - np.log(2), atol=2e-3
    )


def test_fits_standardized_differently_are_compared_in_original_units():
    def sample_prior(scale, cases="all"):
        data = SMALL.assign(x=SMALL["x"] * scale)
        model = pc.models.logistic(data, outcome="y", covariates="x", cases=cases)
        options = {"var_names": ["beta", "beta_original"], "random_seed": 0}
        return pm.sample_prior_predictive(
            200, model, **options, compile_kwargs={"mode": "FAST_COMPILE"}
        )

    unscaled, rescaled = sample_prior(1), sample_prior(10)
    table = pc.summary(unscaled, rescaled, group="prior")
    assert list(table.index) == ["beta_original[Intercept]", "beta_original[x]"]
    assert "beta[x]" in pc.summary(unscaled, sample_prior(1, "complete"), group="prior").index
    with pytest.raises(pc.MatchError, match=r"standardi[sz]ed differently.*beta_original"):
        pc.summary(unscaled, rescaled, group="prior", var_names="beta")
