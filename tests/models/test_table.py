"""Data frames with the irregularities of real files."""

import io

import numpy as np
import pandas as pd
import pytest

import pymc_compat as pc

CLEAN = "y,age,smoker\n1,40.5,1\n0,51.25,\n1,,0\n0,33,1\n0,62,0\n"
POINT = {"beta": [0.2, -0.4, 0.7], "alpha": np.linspace(-1, 1, 3), "sigma": [0.8]}


def build_model(text, **options):
    frame = pd.read_csv(io.StringIO(text), **options)
    return pc.models.logistic(frame, outcome="y", covariates=["age", "smoker"])


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN.replace(",", " , "), {}),
        (CLEAN.replace("\n0,33", "\n,,\n0,33") + ",,\n", {}),
        (",y,age,smoker\n0,1,40.5,1\n1,0,51.25,\n2,1,,0\n3,0,33,1\n4,0,62,0\n", {}),
        (CLEAN, {"dtype": str, "keep_default_na": False}),
        (CLEAN, {"dtype_backend": "numpy_nullable"}),
        (CLEAN, {"dtype": {"smoker": "category", "y": bool}}),
    ],
    ids=["padded", "blank rows", "index column", "text", "nullable", "categorical"],
)
def test_untidy_frames_give_the_same_model(evaluate, text, options):
    clean, untidy = (
        evaluate(model, ["current"], **POINT, missing_residual=[0.3])
        for model in (build_model(CLEAN), build_model(text, **options))
    )
    np.testing.assert_array_equal(untidy, clean)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN.replace(",", ";").replace(".", ","), {"sep": ";"}, "'age'.*decimal=','.*'40,5'"),
        (CLEAN.replace(",", ";"), {}, "no column 'y'.*sep="),
        ("Trial 7,,\n" + CLEAN, {}, "no column 'y'.*skiprows="),
        (CLEAN.replace("33", "inf"), {}, "'age'.*not numeric.*row 3"),
        (CLEAN.replace("0,33", ",33"), {}, "'y'.*missing.*row 3"),
        (CLEAN.replace("smoker", "age "), {}, "2 columns named 'age'"),
        ("y,age,smoker\n", {}, "no rows"),
    ],
)
def test_ambiguous_frames_are_refused_with_the_cause(text, options, message):
    with pytest.raises(pc.InputError, match=message):
        build_model(text, **options)


def test_only_data_frames_are_accepted():
    with pytest.raises(pc.InputError, match="`data` must be a data frame, not str"):
        pc.models.benchmark_dose("doses.csv")


@pytest.mark.parametrize("code", ["NA", "n/a", "."])
def test_a_missing_value_code_among_levels_is_named(code):
    frame = pd.DataFrame({"y": [0, 1, 1], "site": ["north", code, "south"]})
    with pytest.raises(pc.InputError, match=rf"code for a missing value.*\(row 1 has '{code}'\)"):
        pc.models.logistic(frame, outcome="y", covariates="site")
