"""Factors, formulas, other data frame libraries and several historical studies."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit, softmax

import pymc_compat as pc

TRIAL = pd.DataFrame(
    {
        "y": [1, 0, 1, 0, 1, 1],
        "arm": ["placebo", "active", "active", "placebo", "active", "placebo"],
        "site": ["b", "a", "c", "c", "a", "b"],
        "age": [40.0, 52, 61, 35, 48, 70],
    }
)


def build_logistic(data=TRIAL, historical=None, **options):
    return pc.models.logistic(data, historical, outcome="y", standardize=False, **options)


def compute_logp(outcome, log_odds):
    return np.log(expit((2 * np.asarray(outcome) - 1) * log_odds))


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (TRIAL["site"], ["x=b", "x=c"]),
        (pd.Categorical(TRIAL["site"], [*"zcba"]), ["x=b", "x=a"]),
        (pd.Categorical([10, 2, 2, 7, 7, 10]), ["x=7", "x=10"]),
        (pd.Categorical([10, 2, None, 7, 7, 10.0]), ["x=7", "x=10"]),
        (["yes", "no"] * 3, ["x=yes"]),
        ([True, False] * 3, ["x"]),
    ],
)
def test_a_factor_has_a_coefficient_per_level_but_the_first(column, expected):
    model = build_logistic(TRIAL.assign(x=column), covariates="x")
    assert list(model.coords["term"][1:]) == expected


def test_a_missing_level_is_summed_out_under_a_multinomial_regression(evaluate):
    data = TRIAL.assign(site=["b", "a", None, "c", None, "b"])
    model = build_logistic(data, covariates=["site", "arm"])
    beta, alpha = np.array([0.2, -1, 2, 0.5]), np.array([[0.3, -0.8], [-0.4, 1.1]])
    expected = []
    for row in data.itertuples():
        placebo = row.arm == "placebo"
        level_probabilities = softmax([0, *alpha @ [1, placebo]])
        likelihoods = np.exp(compute_logp(row.y, beta[0] + np.r_[0, beta[1:3]] + beta[3] * placebo))
        is_possible = [pd.isna(row.site) or row.site == level for level in "abc"]
        expected.append(np.log(level_probabilities * likelihoods @ is_possible))
    (actual,) = evaluate(model, ["current"], beta=beta, alpha=alpha.ravel())
    np.testing.assert_allclose(actual, expected)


def test_a_formula_gives_interactions_and_transforms_in_every_study(evaluate):
    historical = TRIAL.query("arm == 'placebo'").assign(age=[20.0, 30, 90])
    model = build_logistic(TRIAL, historical, formula="arm * center(age) + site")
    assert model.coords["term"] == (
        *("Intercept", "arm=placebo", "center(age)", "site=b", "site=c"),
        "arm=placebo:center(age)",
    )
    beta = np.array([0.1, -0.5, 0.02, 1, -1, 0.03])
    for name, data in {"current": TRIAL, "historical": historical}.items():
        placebo, age = data["arm"] == "placebo", data["age"] - TRIAL["age"].mean()
        columns = [placebo, age, data["site"] == "b", data["site"] == "c", placebo * age]
        expected = compute_logp(data["y"], beta[0] + beta[1:] @ np.array(columns, dtype=float))
        np.testing.assert_allclose(evaluate(model, [name], beta=beta)[0], expected)


def test_the_default_profile_is_consistent_with_an_interaction(evaluate):
    model = pc.models.cure_rate(
        TRIAL.assign(t=1), time="t", event="y", formula="arm * age", intervals=1, standardize=False
    )
    beta = np.array([-1, 5, 0.01, 0.3])
    (cure_fraction,) = evaluate(model, ["cure_fraction"], beta=beta, log_intensity=[0])
    assert cure_fraction == pytest.approx(np.exp(-np.exp(-1 + 0.01 * TRIAL["age"].mean())))


def test_a_fractional_weight_is_a_power_of_the_likelihood(evaluate):
    weights = np.array([0.5, 2, 1.25, 0, 1, 0.1])
    model = build_logistic(TRIAL.assign(w=weights), covariates="age", weights="w")
    expected = weights * compute_logp(TRIAL["y"], 1 - 0.02 * TRIAL["age"])
    np.testing.assert_allclose(evaluate(model, ["current"], beta=[1, -0.02])[0], expected)


@pytest.mark.parametrize(
    "data",
    [
        pl.from_pandas(TRIAL),
        pl.from_pandas(TRIAL).cast({"site": pl.Categorical, "arm": pl.Enum(["active", "placebo"])}),
        TRIAL.assign(y=TRIAL["y"].map({0: "No", 1: "Yes"})),
    ],
    ids=["polars", "polars categories", "text outcome"],
)
def test_equivalent_frames_give_the_same_model(evaluate, data):
    actual, expected = (
        evaluate(build_logistic(x, covariates=["site", "arm"]), ["current"], beta=[1, 2, 3, 4])
        for x in (data, TRIAL)
    )
    np.testing.assert_array_equal(actual, expected)


def test_a_study_column_equals_separate_data_frames(evaluate):
    frames = dict(list(TRIAL.groupby("site")))
    options = {"covariates": ["age", "arm"], "shared": ["age", "arm"]}
    point = {"beta": [1, -0.02, 0.4], "beta_b": [-1], "beta_c": [2]}
    for model in (
        build_logistic(frames["a"], {name: frames[name] for name in "bc"}, **options),
        build_logistic(study="site", current="a", **options),
    ):
        for name, intercept in {"current": 1, "b": -1, "c": 2}.items():
            rows = frames.get(name, frames["a"])
            log_odds = intercept - 0.02 * rows["age"] + 0.4 * (rows["arm"] == "placebo")
            (actual,) = evaluate(model, [name], **point)
            np.testing.assert_allclose(actual, compute_logp(rows["y"], log_odds))


@pytest.mark.parametrize(
    ("build_model", "columns"),
    [
        (pc.models.benchmark_dose, {"dose": "age", "events": "y", "trials": "age"}),
        (pc.models.cure_rate, {"time": "age", "event": "y"}),
        (pc.models.meta_analysis, {"estimate": "y", "se": "age"}),
    ],
)
def test_every_model_takes_several_historical_studies(build_model, columns):
    def list_observed(*frames, **options):
        return [rv.name for rv in build_model(*frames, **columns, **options).observed_RVs]

    assert list_observed(TRIAL, [TRIAL, TRIAL]) == ["current", "historical_0", "historical_1"]
    assert list_observed(TRIAL[:3], study="site", current="b") == ["current", "a", "c"]


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"age": [1, 2, None, 4, 5, 6]}, {"formula": "arm * age"}, "'age'.*interaction.*row 2"),
        ({}, {"formula": "np.log(age - 40)"}, r"np.log\(age - 40\) is not finite in rows 0, 3"),
        ({}, {"formula": "y ~ age"}, "right-hand side"),
        ({}, {"formula": "age +* arm"}, "cannot be parsed"),
        ({}, {"formula": "sex * age"}, "no column 'sex'"),
        ({}, {"formula": "age", "covariates": "arm"}, "not both"),
        ({"site": [*"abab", "NA", "a"]}, {"covariates": "site"}, "na_values="),
        ({"site": [*"ababAa"]}, {"covariates": "site"}, "differ only in case"),
        ({"site": "a"}, {"covariates": "site"}, "1 distinct"),
        ({}, {"study": "site", "current": "z"}, "current='z'.*b, a, c"),
        ({}, {"study": "site"}, "give both"),
        ({}, {"historical": {"a/b": TRIAL}}, "Rename the historical study 'a/b'"),
    ],
)
def test_invalid_input_raises_an_error_that_names_it(changes, options, message):
    with pytest.raises(pc.InputError, match=message):
        build_logistic(TRIAL.assign(**changes), **options)
