"""Names and labels survive each input form. All draws are simulated."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from arviz_base import extract, from_dict, rc_context
from typer.testing import CliRunner

import pymc_compat as pc
from pymc_compat.cli import app
from pymc_compat.inputs.matching import Selection, match_inputs


def simulate_frame(names, seed=0, draw_count=200):
    draws = np.random.default_rng(seed).normal(size=(draw_count, len(names)))
    return pd.DataFrame(draws, columns=names)


def match_columns(first, second, **selection):
    """Return the draws of both inputs by label."""
    matched = match_inputs({"first": first, "second": second}, Selection(**selection))
    return {matched.labels[index]: columns for index, columns in matched.iterate_columns()}


def assert_columns_are_equal(columns, expected_labels):
    assert sorted(columns) == sorted(expected_labels)
    for column in columns.values():
        np.testing.assert_array_equal(column["first"], column["second"])


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).lazy(),
        pa.Table.from_pandas,
        lambda frame: frame.to_records(index=False),
    ],
    ids=["polars", "lazy polars", "pyarrow", "structured array"],
)
def test_wide_frame_of_any_library_has_one_parameter_per_column(convert):
    frame = simulate_frame([f"p{i}" for i in range(24)], draw_count=20)
    assert_columns_are_equal(match_columns(convert(frame), frame), frame.columns)


@pytest.mark.parametrize("sample_dims", [["chain", "draw"], ["sample"], ["draw"]])
def test_data_array_in_a_dict_keeps_its_dimensions(sample_dims):
    draws = np.random.default_rng(0).normal(size=(2, 50, 3))
    fit = from_dict({"posterior": {"b": draws}}, dims={"b": ["site"]}, coords={"site": list("xyz")})
    extracted = extract(fit, var_names="b")
    with rc_context({"data.sample_dims": sample_dims}):
        assert_columns_are_equal(match_columns({"b": extracted}, fit), ["b[x]", "b[y]", "b[z]"])
        assert list(pc.summary({"b": extracted}, fit).index) == ["b[x]", "b[y]", "b[z]"]


def test_data_array_in_a_dict_with_unknown_dimensions_needs_sample_dims():
    array = xr.DataArray(np.arange(40.0).reshape(2, 20), dims=["site", "step"])
    with pytest.raises(pc.InputError, match="sample_dims="):
        match_columns({"b": array}, {"b": array.T})
    columns = match_columns({"b": array}, {"b": array.T}, sample_dims="step")
    assert_columns_are_equal(columns, ["b[0]", "b[1]"])


def test_brms_centered_intercepts_are_left_out_and_named():
    frame = simulate_frame(["b_Intercept", "b_sigma_Intercept", "Intercept", "Intercept_sigma"])
    table = pc.summary(frame, frame.assign(Intercept=frame["Intercept"] + 9))
    assert list(table.index) == ["b_Intercept", "b_sigma_Intercept"]
    assert list(table.attrs["left_out"]) == ["Intercept", "Intercept_sigma"]
    assert list(match_columns(frame, frame, var_names="Intercept")) == ["Intercept"]
    bambi_frame = pd.DataFrame({"Intercept": frame["b_Intercept"]})
    columns = match_columns(frame, bambi_frame, rename={"b_Intercept": "Intercept"})
    assert_columns_are_equal(columns, ["Intercept"])


@pytest.mark.parametrize("as_dict", [False, True])
def test_records_of_nimble_rstanarm_and_stan_are_not_parameters(as_dict):
    frame = simulate_frame(["mu", "logProb_y[1]", "logProb_mu", "mean_PPD", "lp__"])
    fit = frame.to_dict("series") if as_dict else frame
    assert list(match_columns(fit, fit)) == ["mu"]


def test_names_that_r_changed_are_paired_with_their_originals():
    r_names = {
        "(Intercept)": "X.Intercept.",
        "dose:sex": "dose.sex",
        "b[(Intercept) site:1]": "b..Intercept..site.1.",
        "b[(Intercept) site:2]": "b..Intercept..site.2.",
        "r_site[a, Intercept]": "r_site.a.Intercept.",
        "m[1, 2]": "m.1..2.",
        "theta[1]": "theta.1.",
        "sd.site": "sd.site",
    }
    frame = simulate_frame(list(r_names))
    assert_columns_are_equal(match_columns(frame.rename(columns=r_names), frame), r_names)


@pytest.mark.parametrize(
    ("var_names", "expected"), [("b", ["b[1]", "b[2]"]), ("~b", ["mu"]), ("b[2]", ["b[2]"])]
)
def test_array_name_selects_dict_keys_that_are_its_elements(var_names, expected):
    fit = simulate_frame(["mu", "b[1]", "b[2]"]).to_dict("series")
    assert list(match_columns(fit, fit, var_names=var_names)) == expected


SLASH_NAMES = ["CL/F", "V/F[1]", "V/F[2]", "rate[mg/L]", "/"]


@pytest.fixture
def slash_paths(tmp_path):
    paths = [str(tmp_path / f"{seed}.csv") for seed in range(3)]
    for seed, path in enumerate(paths):
        simulate_frame(SLASH_NAMES, seed).to_csv(path)
    return paths


def test_slashes_survive_tables_and_netcdf(tmp_path, slash_paths):
    pc.read_draws(slash_paths[0]).to_netcdf(tmp_path / "fit.nc")
    frame = pd.read_csv(slash_paths[1])
    assert list(pc.summary(tmp_path / "fit.nc", frame).index) == SLASH_NAMES
    assert list(pc.summary(tmp_path / "fit.nc", frame, var_names="CL/F").index) == ["CL/F"]


@pytest.mark.parametrize(("command", "table"), [("compare", "summary"), ("studies", "overall")])
def test_slashes_survive_exports_and_reports(tmp_path, slash_paths, command, table):
    paths = slash_paths[: 2 if command == "compare" else 3]
    options = [
        "--var-names",
        "CL/F,V/F",
        "--format",
        "json",
        "--report",
        str(tmp_path / "page.html"),
    ]
    result = CliRunner().invoke(app, [command, *paths, *options])
    assert result.exit_code == 0, result.stderr
    assert [row["parameter"] for row in json.loads(result.stdout)[table]] == SLASH_NAMES[:3]
    page = (tmp_path / "page.html").read_text()
    assert "V/F[2]" in page
    assert "\N{DIVISION SLASH}" not in page


def test_levels_of_column_labels_name_array_elements():
    draws = np.random.default_rng(0).normal([0, 50], 1, (2, 50, 2))
    fit = xr.Dataset({"theta": (("chain", "draw", "site"), draws)}, {"site": ["a", "b"]})
    table = pc.summary(fit.to_dataframe().unstack(), fit)
    assert table["shift"].to_dict() == pytest.approx({"theta[a]": 0, "theta[b]": 0})


def test_array_without_elements_has_no_rows():
    fit = {"mu": np.random.default_rng(0).normal(size=(2, 50)), "empty": np.empty((2, 50, 0))}
    assert list(pc.summary(fit, fit).index) == ["mu"]


def test_prior_samples_of_brms_are_left_out():
    names = ["b_Intercept", "sd_visit__Intercept", "prior_mean", "prior_b", "prior_sd_visit"]
    fit = dict(zip(names, np.random.default_rng(0).normal(size=(5, 100)), strict=True))
    assert list(pc.summary(fit, fit).index) == names[:3]
