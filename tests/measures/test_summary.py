"""The summary table: its columns, diagnoses, forms and display. All draws are simulated."""

import subprocess
import sys

import arviz_stats
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from arviz_base import from_dict
from scipy import signal, stats

import pymc_compat as pc
from pymc_compat.numerics import convergence_diagnostics
from pymc_compat.numerics.density.univariate.estimation import estimate_marginal


@pytest.fixture
def rng(seed_offset):
    return np.random.default_rng(seed_offset)


def simulate_fit(rng, shift=0.0, sd=1.0):
    posterior = {
        "mu": rng.normal(shift, sd, (4, 1000)),
        "theta": rng.normal(shift, sd, (4, 1000, 3)),
    }
    return from_dict({"posterior": posterior}, coords={"site": [1, 2, 3]}, dims={"theta": ["site"]})


def simulate_ar1(rng, correlation, shape):
    return signal.lfilter([1], [1, -correlation], rng.normal(size=shape), axis=1)


def test_columns_follow_from_the_fits_given(rng):
    a, b, both = simulate_fit(rng), simulate_fit(rng, 1), simulate_fit(rng, 0.5, 0.7)
    pair = ["compat", "mcse_compat", "compat_expected", "conflict_p", "mcse_conflict_p"]
    pair += ["shift", "mcse_shift", "sd_ratio", "mcse_sd_ratio"]
    gain = ["gain", "mcse_gain"]

    def list_input_columns(*names):
        columns = [f"fsae_{name}" for name in names]
        if len(names) > 1:
            columns += [f"{moment}_{name}" for name in names for moment in ("mean", "sd")]
        return [prefix + column for column in columns for prefix in ("", "mcse_")] + ["diagnosis"]

    assert list(pc.summary(a)) == list_input_columns("ref")
    assert list(pc.summary(a, b)) == pair + list_input_columns("ref", "other")
    assert list(pc.summary(a, pooled=both)) == pair + gain + list_input_columns("ref", "pooled")
    table = pc.summary(a, b, pooled=both)
    assert list(table) == pair + gain + list_input_columns("ref", "other", "pooled")
    assert list(table.index) == list(arviz_stats.summary(a).index)
    assert list(table.index) == ["mu", "theta[1]", "theta[2]", "theta[3]"]
    assert table.loc["mu", "compat"] == pytest.approx(pc.compatibility(a, b).value["mu"].item())
    assert table.loc["mu", "gain"] == pytest.approx(pc.information_gain(a, both).value["mu"].item())


@pytest.mark.parametrize("round_to", ["auto", "none", 1, "2g"])
def test_only_the_display_rounds(rng, round_to):
    a, b = simulate_fit(rng), simulate_fit(rng, 1)
    table = pc.summary(a, b, round_to=round_to)
    assert (table.dtypes.iloc[:-1] == np.float64).all()
    pd.testing.assert_frame_equal(table, pc.summary(a, b, round_to=None), check_exact=True)
    assert (repr(float(table["compat"].iloc[0])) in repr(table)) == (round_to == "none")


def test_long_and_xarray_forms_hold_the_same_numbers(rng):
    a, b = simulate_fit(rng), simulate_fit(rng, 1)
    a["posterior"]["theta"][..., 1] = 0
    wide, long, dataset = (pc.summary(a, b, fmt=fmt) for fmt in ("wide", "long", "xarray"))
    np.testing.assert_array_equal(long.loc["compat", "value"], wide["compat"])
    np.testing.assert_array_equal(dataset["theta"].sel(summary="compat"), wide["compat"][1:])
    assert "constant" in dataset["theta_diagnosis"].sel(site=2).item()


def test_display_names_the_settings_and_fits_a_terminal(rng, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    a, b, both = ({"x" * 70: rng.normal(size=4000), "<b>": rng.normal(size=4000)} for _ in range(3))
    table = pc.summary(a | {"extra": a["<b>"]}, b, pooled=both, n_cells=4, k=2)
    assert max(map(len, repr(table).splitlines())) <= 80
    for text in ("K = 4", "α = 0.25", "k = 2", "only in reference): extra", "x" * 70):
        assert text in repr(table)
    assert "<b>" not in table._repr_html_()
    assert "needs pooled=" in repr(pc.summary(a, b))
    assert "mcse_fsae_ref" in repr(table[["mcse_fsae_ref"]])


def test_conflict_p_of_independent_fits(rng):
    exact = 2 * stats.norm.sf(1 / np.hypot(1, 0.5))
    actual = pc.summary(stats.norm(), stats.norm(1, 0.5))["conflict_p"].item()
    assert actual == pytest.approx(exact, abs=1e-6)
    x, y = rng.poisson(3, 4000), rng.poisson(4, 4000)
    u = stats.mannwhitneyu(x, y).statistic / 4000**2
    assert pc.summary(x, y)["conflict_p"].item() == pytest.approx(2 * u)


def test_conflict_p_of_nested_fits(rng):
    actual = pc.summary(stats.norm(), pooled=stats.norm(1, 0.6))["conflict_p"].item()
    assert actual == pytest.approx(2 * stats.norm.sf(1 / 0.8))
    unclear = pc.summary(rng.normal(size=4000), pooled=rng.normal(0.2, 1, size=4000))
    assert np.isnan(unclear["conflict_p"].item())
    assert "variance did not clearly fall" in unclear["diagnosis"].item()


@pytest.mark.parametrize(("sd", "nested"), [(1, False), (0.3, False), (4, False), (0.6, True)])
def test_expected_compatibility_is_the_median_under_a_common_truth(sd, nested):
    shift_sd = np.sqrt(1 - sd**2 if nested else 1 + sd**2)
    shifts = stats.halfnorm(0, shift_sd).ppf((np.arange(2001) + 0.5) / 2001)[:, None]
    half_widths = stats.halfnorm.ppf(np.linspace(0, 1, 11))
    directions = [
        np.diff(stats.foldnorm.cdf(own * half_widths, shifts / other, scale=other))
        for own, other in [(1, sd), (sd, 1)]
    ]
    median = np.median(50 * stats.entropy(directions, base=10, axis=-1).sum(axis=0))
    table = pc.summary(stats.norm(), **{"pooled" if nested else "other": stats.norm(0, sd)})
    assert table["compat_expected"].item() == pytest.approx(median, abs=0.1)


def test_a_constant_element_does_not_affect_other_rows(rng):
    a, b = rng.normal(size=(2, 4, 1000, 3))
    before = pc.summary(a, b, pooled=b)
    a[..., 1] = 7
    after = pc.summary(a, b, pooled=b)
    assert after.loc["x[1]", "compat":"mcse_fsae_ref"].isna().all()
    assert after.loc["x[1]", "diagnosis"] == "constant in reference"
    pd.testing.assert_frame_equal(after.drop("x[1]"), before.drop("x[1]"))


def test_converged_fits_have_no_diagnosis(rng):
    table = pc.summary(*rng.normal(size=(2, 4, 1000, 100)))
    assert (table["diagnosis"] == "").all()


def test_each_failed_check_is_diagnosed(rng):
    draws = {
        "few effective draws": simulate_ar1(rng, 0.97, (4, 1000)),
        "chains disagree": rng.normal([[0], [0], [0], [1]], 1, (4, 1000)),
        "no finite variance": rng.gamma(0.55, size=(4, 1000)),
        "does not exist": rng.gamma(0.2, size=(4, 1000)),
        "point mass": rng.normal(size=(4, 1000)).clip(0),
    }
    for reason, diagnosis in pc.summary(draws)["diagnosis"].items():
        assert reason in diagnosis
    assert "no finite variance" in pc.summary(rng.normal(size=4000), k=-0.7)["diagnosis"].item()


def test_fsae_of_a_rare_binary_outcome_is_finite(rng):
    table = pc.summary(rng.random(4000) < 0.02, k=-1)
    assert table["fsae_ref"].item() == pytest.approx(0.595, abs=4 * table["mcse_fsae_ref"].item())


def test_a_dominating_prior_is_flagged(rng):
    posterior = {"x": rng.normal([0, 0, 8], [0.9, 0.2, 0.9], (4, 1000, 3))}
    tree = from_dict({"posterior": posterior, "prior": {"x": rng.normal(size=(1, 500, 3))}})
    assert list(pc.summary(tree)["diagnosis"]) == ["prior dominates reference", "", ""]


@pytest.mark.parametrize(("correlation", "n_chains"), [(0, 4), (0.5, 3), (0.9, 4), (0.7, 8)])
def test_ess_and_r_hat_agree_with_arviz(rng, correlation, n_chains):
    draws = simulate_ar1(rng, correlation, (n_chains, 1000, 60))
    draws[0, :, :10] += 1
    influences = np.array(
        [
            convergence_diagnostics.compute_rank_influences([estimate_marginal(x.T.ravel())])[0]
            for x in draws.T
        ]
    )
    labelled = xr.DataArray(draws, dims=("chain", "draw", "x"), name="draws")
    r_hat = convergence_diagnostics.compute_r_hat(influences, n_chains, n_chains * 1000)
    np.testing.assert_allclose(r_hat, arviz_stats.rhat(labelled), atol=0.02)
    ratio = (
        convergence_diagnostics.compute_bulk_ess(influences)[10:]
        / arviz_stats.ess(labelled).to_numpy()[10:]
    )
    assert np.median(ratio) == pytest.approx(1, abs=0.2)


def test_rows_do_not_depend_on_the_other_parameters(rng):
    a, b = rng.gamma(2, size=(2, 4, 250, 5, 30))
    table = pc.summary(a, b, progressbar=False)
    single_row = pc.summary(a[..., 3, 17], b[..., 3, 17])
    assert list(table.loc["x[3, 17]"]) == pytest.approx(list(single_row.iloc[0]))


def test_comparing_saved_fits_is_silent_and_imports_no_heavy_module(rng, tmp_path):
    simulate_fit(rng).to_netcdf(tmp_path / "a.nc")
    script = (
        "import sys, pymc_compat as pc; pc.summary('a.nc', 'a.nc');"
        "print(*{'pymc', 'matplotlib', 'arviz_stats', 'scipy.stats'} & set(sys.modules))"
    )
    command = [sys.executable, "-W", "error", "-c", script]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (process.stdout.strip(), process.stderr) == ("", "")


def test_a_shift_is_flagged_when_it_has_no_conflict_p(rng):
    reference = rng.normal(size=4000)
    far, near = (pc.summary(reference, pooled=rng.normal(m, 1.3, 4000)).iloc[0] for m in (6, 2))
    assert np.isnan([far["conflict_p"], near["conflict_p"]]).all()
    assert "shifted by more than chance allows" in far["diagnosis"]
    assert "shifted" not in near["diagnosis"]


def test_effect_sizes_of_exact_distributions():
    row = pc.summary(stats.norm(1, 2), stats.gamma(9), pooled=stats.norm(3, 1)).iloc[0]
    assert row[["shift", "sd_ratio", "mcse_shift", "mcse_sd_ratio"]].tolist() == [4, 1.5, 0, 0]
    assert row[["mean_ref", "sd_ref", "mean_other", "sd_pooled"]].tolist() == [1, 2, 9, 1]
    nested = pc.summary(stats.norm(1, 2), pooled=stats.norm(0, 1.54)).iloc[0]
    assert nested[["shift", "sd_ratio"]].tolist() == pytest.approx([-0.5, 0.77])
    heavy = pc.summary(stats.norm(), stats.t(2)).iloc[0]
    assert np.isnan([heavy["shift"], heavy["sd_ratio"]]).all()
    assert "no finite SD in other" in heavy["diagnosis"]


@pytest.mark.parametrize(
    ("role", "mean", "sd"), [("other", 2, 0.5), ("other", 3.4, 0.05), ("pooled", 1.4, 0.7)]
)
def test_errors_of_conflict_p_and_effect_sizes_are_calibrated(rng, role, mean, sd):
    # An AR(1) process with coefficient 0.6 has SD 1.25. Its first draws are not yet stationary.
    reference, second = (simulate_ar1(rng, 0.6, (4, 1020, 150))[:, 20:] / 1.25 for _ in range(2))
    table = pc.summary(reference, **{role: mean + sd * second})
    shift_sd = np.sqrt(1 + sd**2 if role == "other" else 1 - sd**2)
    expected = {"conflict_p": 2 * stats.norm.sf(mean / shift_sd), "shift": mean, "sd_ratio": sd}
    expected |= {"mean_ref": 0, f"sd_{role}": sd}
    for column, value in expected.items():
        errors = (table[column] - value).abs() / table[f"mcse_{column}"]
        assert (errors < 2).mean() > 0.86, column
        assert (errors > 4).mean() < 0.03, column
        assert errors.median() > 0.4, column


def test_the_default_display_fits_100_columns(rng, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    table = pc.summary(simulate_fit(rng), simulate_fit(rng, -12), pooled=simulate_fit(rng, -6, 0.7))
    lines = repr(table).splitlines()
    assert max(map(len, lines)) <= 100
    assert {"shift", "ratio"} <= set(lines[2].split())
    assert lines[4].startswith("theta[1]")
    assert f"{table.loc['theta[1]', 'shift']:.2f}" in lines[4]
    assert "conflict on mu, theta[1]" in repr(table)


def test_draws_that_underflow_have_a_conflict_p(rng):
    # The posteriors of a rate under a Gamma(0.001, 0.001) prior, with 0 events and with 1.
    draws = rng.gamma(0.001, 1, 4000), rng.gamma(1.001, 1e-3, 4000)
    expected = 2 * stats.beta(0.001, 1.001).sf(1e-3 / (1 + 1e-3))
    row = pc.summary(*draws).iloc[0]
    assert row["conflict_p"] == pytest.approx(expected, abs=4 * row["mcse_conflict_p"])
