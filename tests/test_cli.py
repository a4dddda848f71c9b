import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from typer.testing import CliRunner

import pymc_compat as pc
from pymc_compat.cli import app


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Simulated fits: chain files from Stan, a netCDF file with zero-based indices, and tables."""
    directory = tmp_path_factory.mktemp("fits")
    rng = np.random.default_rng(0)
    (directory / "stan").mkdir()
    for chain in (1, 2):
        columns = ["lp__", "mu", "theta.1", "theta.2"]
        frame = pd.DataFrame(rng.normal(size=(1000, 4)), columns=columns)
        frame.to_csv(directory / f"stan/chain-{chain}.csv", index=False)
    draws = rng.normal(1, 1, (2, 1000, 3))
    variables = {"mu": (("chain", "draw"), draws[..., 0])}
    variables["theta"] = (("chain", "draw", "site"), draws[..., 1:])
    xr.Dataset(variables, {"site": [0, 1]}).to_netcdf(directory / "pymc.nc")
    for name, mean, sd in (("a", 0, 1), ("b", 1, 1), ("c", 0.5, 0.7), ("far", 9, 1)):
        frame = pd.DataFrame(rng.normal(mean, sd, (2000, 2)), columns=["mu", "=1+1"])
        frame.assign(fixed=1.0).to_csv(directory / f"{name}.csv")
    (directory / "empty.csv").touch()
    return directory


@pytest.fixture
def run(directory, monkeypatch):
    monkeypatch.chdir(directory)
    return lambda line: CliRunner().invoke(app, line.split(), catch_exceptions=False)


def test_csv_is_the_unrounded_summary_with_names_kept_as_text(run):
    result = run("compare a.csv b.csv --pooled c.csv --n-cells 4 --alpha 0.5 -k 2 --format csv")
    printed = pd.read_csv(io.StringIO(result.stdout), index_col="parameter")
    table = pc.summary("a.csv", "b.csv", pooled="c.csv", n_cells=4, alpha=0.5, k=2)
    assert list(printed.index) == ["mu", "'=1+1", "fixed"]
    assert list(printed.columns) == list(table.columns)
    np.testing.assert_allclose(printed.iloc[:, :-1], table.iloc[:, :-1], rtol=1e-11)


def test_json_is_strict_and_near_the_exact_answer(run):
    result = run("compare a.csv b.csv --burn-in 100 --format json")
    mu, _, fixed = json.loads(result.stdout, parse_constant=pytest.fail)["summary"]
    exact = pc.compatibility(stats.norm(0, 1), stats.norm(1, 1)).value
    assert abs(mu["compat"] - exact) < 4 * mu["mcse_compat"]
    assert fixed["compat"] is None


def test_notes_go_to_standard_error_with_option_names(run):
    result = run("compare stan a.csv --burn-in 0.1")
    assert "2 x 900 draws" in result.stdout
    for note in ("Dropped the first 100", "Left out (only in reference): theta", "needs --pooled,"):
        assert note in result.stderr
    assert "Left out" not in result.stdout


def test_same_data_replaces_the_test_of_conflict(run):
    result = run("compare a.csv c.csv --var-names mu --same-data")
    assert "Beyond Monte Carlo error, the SD is 0." in result.stdout
    assert "conflict" not in result.stdout
    assert "no conflict" in run("compare a.csv c.csv --var-names mu --no-same-data").stdout


def test_indices_are_paired_only_as_the_error_says(run):
    result = run("compare stan/*.csv pymc.nc")
    assert result.exit_code == 2
    assert "--rename 'theta[*]=theta[*]'" in result.stderr
    options = "--rename theta[*]=theta[*] --var-names theta,mu --coords site=1 --format json"
    rows = json.loads(run(f"compare pymc.nc stan/*.csv {options}").stdout)["summary"]
    assert [row["parameter"] for row in rows] == ["theta[1]", "mu"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("compare a.csv absent.csv", "no such file"),
        ("compare a.csv empty.csv", "is empty"),
        ("compare a.csv b.csv --n-cells 1", "--n-cells must"),
        ("compare a.csv b.csv --var-names tau", "tau"),
        ("compare stan stan --var-names theta[1]", "with --coords, along theta_dim_0."),
        ("compare a.csv b.csv --var-names ( --filter-vars regex", "--var-names"),
        ("compare a.csv b.csv --group prior", "--group"),
        ("compare a.csv b.csv --rename mu", "NAME=VALUE"),
        ("compare a.csv b.csv --burn-in 5000", "--burn-in 5000 leaves none"),
        ("compare a.csv b.csv --round-to few", "--round-to must"),
        ("studies a.csv b.csv --weight a=1", "Give --weight once for each of the studies a, b"),
        ("compare a.csv b.csv --report b.csv", "overwrite an input"),
        ("compare a.csv b.csv --report absent/out.html", "no directory"),
        ("studies a.csv", "two or more studies"),
        ("studies a.csv a.csv", "given twice"),
        ("studies a.csv b.csv --weight a=heavy", "NAME=NUMBER"),
        ("demo --random-seed -1", "--random-seed"),
    ],
)
def test_bad_input_is_one_line_and_status_2(run, line, cause):
    result = run(line)
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.splitlines()[-1].startswith("Error: ")
    assert cause in result.stderr.splitlines()[-1]


def test_studies_find_the_outlier(run):
    line = "studies a.csv b.csv c.csv odd=far.csv --var-names mu"
    assert (
        json.loads(run(f"{line} --format json").stdout)["overall"][0]["least_compatible"] == "odd"
    )
    assert run(f"{line} --format csv --table pairwise").stdout.count("\n") == 1 + 4 * 4
    assert "odd" in run(f"{line} --report studies.html").stdout


def test_studies_show_close_means_apart_and_diagnoses_below_the_table(run, directory):
    rng = np.random.default_rng(0)
    for name, year in (("early", 2003.5), ("late", 2004.5)):
        spread = rng.normal(size=60)
        pd.DataFrame({"root": year + spread - spread.mean()}).to_csv(directory / f"{name}.csv")
    tables, diagnoses = run("studies early.csv late.csv").stdout.split("Diagnoses")
    assert "2003.5" in tables
    assert "2004.5" in tables
    assert max(map(len, tables.splitlines())) <= 80
    assert "few effective draws in early: root" in diagnoses


def test_the_demo_reproduces_the_benchmark_dose_analysis(run, directory):
    printed = json.loads(run("demo --format json --report demo.html").stdout)
    rows = {row["parameter"]: row for row in printed["summary"]}
    # The two bioassays share a slope, but not a background rate.
    assert rows["beta0"]["conflict_p"] < 0.05 < rows["beta1"]["conflict_p"]
    assert len(printed["sweep"]) == 3 * 101
    page = (directory / "demo.html").read_text(encoding="utf-8")
    assert "The current data and the historical data disagree" in page
    assert page.count("<img") == 3


@pytest.mark.parametrize(
    ("line", "forbidden_modules"),
    [
        ("compare --help", {"numpy", "pandas", "xarray", "scipy", "matplotlib"}),
        ("compare a.csv b.csv --report out.html", {"pymc", "pytensor"}),
    ],
)
def test_the_command_avoids_slow_imports(directory, line, forbidden_modules):
    script = (
        "import sys; from pymc_compat.cli import app; "
        "status = app(standalone_mode=False); print(*sys.modules); sys.exit(status)"
    )
    command = [sys.executable, "-c", script, *line.split()]
    printed = subprocess.run(command, cwd=directory, capture_output=True, check=True).stdout
    modules = set(printed.splitlines()[-1].decode().split())
    assert "typer" in modules
    assert not modules & forbidden_modules


@pytest.mark.parametrize(
    "line",
    ["compare a.csv --sample-dims chain,chain", "studies =a.csv b.csv", "benchmark-dose stan"],
)
def test_malformed_argument_exits_with_status_2(run, line):
    result = run(line)
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)


def test_unexpected_exception_gives_one_line_and_status_1(run, monkeypatch):
    monkeypatch.setattr(pc, "summary", lambda *_, **__: 1 / 0)
    result = run("compare a.csv b.csv")
    assert result.exit_code == 1
    assert result.stderr == "Error: unexpected ZeroDivisionError: division by zero\n"


def test_names_with_commas_or_equals_signs_can_be_selected_and_renamed(run, directory):
    frame = pd.read_csv(directory / "a.csv", index_col=0)
    frame.set_axis(["a,b", "=1+1", "I(x>=1)"], axis=1).to_csv(directory / "names.csv")
    for options, expected in [
        ("--var-names a,b", ["a,b"]),
        ("--rename =1+1=y --rename I(x>=1)=z", ["a,b", "y", "z"]),
    ]:
        output = run(f"compare names.csv --format csv {options}").stdout
        assert pd.read_csv(io.StringIO(output))["parameter"].tolist() == expected
