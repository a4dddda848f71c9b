"""`power_sweep` against closed forms, and its saved format."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

import pymc_compat as pc
from pymc_compat.borrowing.sweep.record import HISTORICAL_ONLY
from pymc_compat.numerics.batch_means import N_BATCHES

DEFAULT_OPTIONS = {"random_seed": 0, "progressbar": False}
# The precision and mean of each historical likelihood. The posterior at a0 = 0 is N(0, 1).
HISTORICAL_LIKELIHOODS = {"agrees": (1, 0), "jumps": (4, 0.8), "conflicts": (4, 8)}


def get_exact_posterior(problem, a0):
    precision, mean = HISTORICAL_LIKELIHOODS[problem]
    return stats.norm(a0 * precision * mean / (1 + a0 * precision), (1 + a0 * precision) ** -0.5)


def compute_gain_from_masses(inside):
    cells = np.diff(inside, prepend=0, append=1)
    size = 1 - special.entr(cells).sum() / np.log(len(cells))
    return 100 * size * np.sign(inside[0] - 1 / len(cells))


def compute_exact_gain(posterior, n_cells=10):
    half_widths = stats.halfnorm.ppf(np.arange(1, n_cells) / n_cells)
    return compute_gain_from_masses(posterior.cdf(half_widths) - posterior.cdf(-half_widths))


def build_model(observed=0.0, between_study_sd=10, likelihoods=HISTORICAL_LIKELIHOODS):
    """Combine independent normal problems, so that one compilation tests several closed forms."""
    precision, mean = np.array(list(likelihoods.values())).T
    with pm.Model(coords={"problem": list(likelihoods), "study": ["old", "new"]}) as model:
        mu = pm.Flat("mu", dims="problem")
        pm.Normal("current", mu, observed=np.zeros(len(likelihoods)))
        pm.Potential("historical", -precision * (mu - mean) ** 2 / 2)

        pm.Normal("unrelated_current", pm.Flat("unrelated"), observed=pm.Data("y", observed))

        population = pm.Flat("population")
        effect = pm.Normal("effect", population, between_study_sd, dims="study")
        pm.Normal("effect_historical", effect[0], observed=0)
        pm.Normal("effect_current", effect[1], observed=0)
        pm.Deterministic("drift", effect[0] - effect[1])
        pm.Deterministic("fixed", 0 * population + 1)
    return model


@pytest.fixture(scope="module")
def model():
    return build_model()


def run_sweep(model, **options):
    return pc.power_sweep(model, ["historical", "effect_historical"], **DEFAULT_OPTIONS | options)


@pytest.fixture(scope="module")
def sweep(model, seed_offset):
    return run_sweep(model, random_seed=seed_offset, draws=2500, n_current=50)


@pytest.mark.parametrize("problem", HISTORICAL_LIKELIHOODS)
def test_every_column_agrees_with_the_closed_form(sweep, problem):
    rows = sweep.summary().loc[f"mu[{problem}]"]
    assert rows.index.tolist() == [weight / 100 for weight in range(101)]
    exact = get_exact_posterior(problem, rows.index.to_numpy())
    gains = [compute_exact_gain(get_exact_posterior(problem, a0)) for a0 in rows.index]
    # Where the sign is reported as uncertain, only the magnitude is compared.
    is_sign_uncertain = rows["diagnosis"].str.contains("sign of gain uncertain")
    gains = np.where(is_sign_uncertain, np.copysign(gains, rows["gain"]), gains)
    # Bonferroni's bound at 0.1% for a whole curve. An MCSE has the error of N_BATCHES batches.
    max_z = stats.t.isf(0.001 / 2 / len(rows), N_BATCHES - 1)
    for column, truth in {"mean": exact.mean(), "sd": exact.std(), "gain": gains}.items():
        assert (abs(rows[column] - truth) <= max_z * rows[f"mcse_{column}"] + 1e-9).all(), column
    assert (rows["mcse_mean"] < 0.03 * rows["sd"]).all()
    np.testing.assert_allclose(exact.cdf(rows["eti89_lb"]), 0.055, atol=0.012)
    np.testing.assert_allclose(exact.cdf(rows["eti89_ub"]), 0.945, atol=0.012)
    np.testing.assert_allclose(rows["precision_ratio"], 1 / exact.var(), rtol=0.08)
    np.testing.assert_allclose(rows["borrowed_share"], rows.index, atol=0.08)
    np.testing.assert_allclose(rows["equivalent_n"], 50 * (rows["precision_ratio"] - 1))


def test_ess_at_every_weight_exceeds_the_draws_of_one_fit(sweep):
    table = sweep.summary()
    assert len(sweep.anchors) < 20
    assert table["ess"].min() >= 10_000
    assert table["pareto_k"].drop(sweep.anchors, level="a0").max() < 0.7


def test_two_cell_gain_matches_the_closed_form(sweep):
    rows = sweep.summary(n_cells=2).loc["mu[agrees]"].loc[[0, 0.5, 1]]
    assert (abs(rows["gain"] - [0, 2.42, 7.50]) <= 3 * rows["mcse_gain"]).all()


def test_borrowed_share_of_a_hierarchical_mean_matches_the_closed_form(sweep):
    rows = sweep.summary().loc["population"].loc[[0.1, 1]]
    # Pooling doubles the precision, so the share has four times the relative errors of the SDs.
    error = 4 * np.hypot(*rows["mcse_sd"] / rows["sd"])
    assert error < 0.05
    assert rows.loc[0.1, "borrowed_share"] == pytest.approx(101 / 110, abs=4 * error)


def test_rows_without_a_gain_have_a_diagnosis(sweep):
    at_half = sweep.summary().xs(0.5, level="a0")
    assert at_half.index[at_half["gain"].isna()].tolist() == ["effect[old]", "drift", "fixed"]
    assert "historical study alone" in at_half.loc["drift", "diagnosis"]
    assert "constant" in at_half.loc["fixed", "diagnosis"]
    assert at_half.loc["effect[old]", "sd"] == pytest.approx(2**0.5, rel=0.05)
    assert np.isnan(at_half.loc["unrelated", "borrowed_share"])


def test_the_studies_are_compared_where_both_have_a_posterior(sweep):
    table = sweep.compatibility
    exact = pc.compatibility(stats.norm(0, 1), stats.norm(0.8, 0.5)).value
    row = table.loc["mu[jumps]"]
    assert row["compat"] == pytest.approx(exact, abs=4 * row["mcse_compat"])
    assert table.loc["mu[conflicts]", "conflict_p"] < 0.001
    assert table.loc[["unrelated", "effect[old]"], "compat"].isna().all()
    assert table.loc["unrelated", "diagnosis"] == "not determined by the historical data alone"


def test_repr_includes_diagnoses_and_uncertain_signs(sweep):
    printed = repr(sweep)
    assert "effect[new]: not determined by the historical data alone" in printed
    assert "<0.001" in printed
    assert "Doubtful" not in printed
    html = sweep._repr_html_()
    assert html.count("<table") == 2
    assert "<td>&lt;0.001</td>" in html
    rows = sweep.summary().loc[pd.IndexSlice[:, [0.25, 0.5, 0.75, 1]], :]
    is_sign_uncertain = rows["diagnosis"].str.contains("sign of gain uncertain") & (
        rows["gain"] != 0
    )
    assert is_sign_uncertain.any()
    assert re.findall(r"(\S+)\?", printed) == [
        f"{gain:.3g}" for gain in rows["gain"][is_sign_uncertain]
    ]


def test_max_gain_locates_the_maximum(sweep):
    assert float(sweep.max_gain("mu[agrees]")) == 1
    assert not sweep.max_gain("mu[agrees]").beside_jump
    assert sweep.max_gain("mu[conflicts]").a0 == sweep.max_gain("unrelated").a0 == 0

    maximum = sweep.max_gain("mu[jumps]")
    assert maximum.beside_jump
    assert "jump" in repr(maximum)
    assert 0.3 < maximum.a0 <= 0.72 <= maximum.a0_range[1]
    pd.testing.assert_frame_equal(maximum.table, sweep.summary().xs(maximum.a0, level="a0"))


def test_joint_gain_over_a_subset_of_the_variables(model, seed_offset):
    selection = {"var_names": "mu", "coords": {"problem": ["agrees", "jumps"]}}
    row = (
        run_sweep(model, a0=[0.3], joint=True, random_seed=seed_offset, **selection)
        .summary(n_cells=4)
        .loc["joint", 0.3]
    )
    points = [
        get_exact_posterior(name, 0.3).rvs(10**6, seed)
        for seed, name in enumerate(HISTORICAL_LIKELIHOODS)
    ][:2]
    radii = stats.chi2.ppf([0.25, 0.5, 0.75], 2)
    exact = compute_gain_from_masses((np.square(points).sum(axis=0)[:, None] < radii).mean(axis=0))
    assert row["gain"] == pytest.approx(exact, abs=4 * row["mcse_gain"])
    assert row["mcse_gain"] < 1


def test_result_depends_on_the_seed_and_not_on_the_executor(model):
    options = {"a0": [0.5, 0.1], "draws": 100, "random_seed": None}
    first = run_sweep(model, **options)
    with ThreadPoolExecutor(3) as pool:
        repeated = run_sweep(
            model, **options | {"random_seed": first.settings["random_seed"]}, executor=pool
        )
    pd.testing.assert_frame_equal(first.summary(), repeated.summary(), check_exact=True)
    pd.testing.assert_frame_equal(first.compatibility, repeated.compatibility, check_exact=True)
    assert not first.summary().equals(run_sweep(model, **options).summary())


def test_posterior_samples_at_the_requested_weight(sweep):
    posterior = sweep.posterior(0.25).posterior
    assert set(posterior) == {"mu", "unrelated", "population", "effect", "drift", "fixed"}
    assert posterior["mu"].sel(problem="conflicts").mean() == pytest.approx(4, abs=0.03)


def test_netcdf_round_trip(sweep, model, tmp_path):
    sweep.to_netcdf(tmp_path / "sweep.nc")
    loaded = pc.PowerSweep.from_netcdf(tmp_path / "sweep.nc")
    pd.testing.assert_frame_equal(loaded.summary(), sweep.summary())
    pd.testing.assert_frame_equal(loaded.compatibility, sweep.compatibility)
    assert repr(loaded) == repr(sweep)
    assert loaded.compatibility.loc["drift", "diagnosis"].has_code(HISTORICAL_ONLY)
    with pytest.raises(pc.InputError, match=r"from_netcdf\(path, model\)"):
        loaded.posterior(0.5)
    assert pc.PowerSweep.from_netcdf(tmp_path / "sweep.nc", build_model()).targets == sweep.targets
    with_model = pc.PowerSweep.from_netcdf(tmp_path / "sweep.nc", model)
    assert with_model.posterior(0.5, draws=100).equals(sweep.posterior(0.5, draws=100))
    assert [path.name for path in tmp_path.iterdir()] == ["sweep.nc"]


@pytest.mark.parametrize(
    "change",
    [
        {"observed": 0.1},
        {"between_study_sd": 9},
        {"likelihoods": HISTORICAL_LIKELIHOODS | {"jumps": (4, 0.9)}},
        {"likelihoods": HISTORICAL_LIKELIHOODS | {"fourth": (1, 1)}},
    ],
)
def test_from_netcdf_rejects_a_different_model(sweep, tmp_path, change):
    sweep.to_netcdf(tmp_path / "sweep.nc")
    pc.PowerSweep.from_netcdf(tmp_path / "sweep.nc").to_netcdf(tmp_path / "copy.nc")
    with pytest.raises(pc.ModelError, match="not the one that was swept"):
        pc.PowerSweep.from_netcdf(tmp_path / "copy.nc", build_model(**change))


@pytest.mark.parametrize(
    ("attrs", "message"), [({}, "not a saved sweep"), ({"power_sweep_format": 2}, "version 2")]
)
def test_from_netcdf_rejects_other_formats(tmp_path, attrs, message):
    xr.Dataset(attrs=attrs).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    with pytest.raises(pc.InputError, match=message):
        pc.PowerSweep.from_netcdf(tmp_path / "other.nc")


@pytest.mark.parametrize("backend", ["matplotlib", "bokeh", "plotly"])
def test_the_plot_shows_the_table(sweep, backend):
    plot = pc.plot_sweep(sweep, ["drift", "mu[jumps]"], backend=backend)
    panels = ["mu[jumps] gain", "mu[jumps] estimate", "drift estimate"]
    assert plot.data["panel"].values.tolist() == panels
    if backend == "matplotlib":
        line, dot = (plot.get_viz(name, panel=panels[0]) for name in ("gain", "greatest"))
        maximum = sweep.max_gain("mu[jumps]")
        np.testing.assert_array_equal(line.get_ydata(), sweep.summary().loc["mu[jumps]", "gain"])
        np.testing.assert_allclose(dot.get_offsets(), [[maximum.a0, maximum.gain]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"a0": [0.5, -0.1]}, "between 0 and 1, not -0.1"),
        ({"a0": np.linspace(0, 1, 20_000)}, "the limit is 10001"),
        ({"var_names": "nu"}, "nu"),
        ({"n_cells": 1}, "n_cells"),
        ({"target_accept": "high"}, "target_accept"),
        ({"n_current": 0}, "n_current"),
        ({"random_seed": -1}, "random_seed"),
        ({"current": "historical"}, "both historical and current"),
    ],
)
def test_invalid_arguments_are_rejected(model, options, message):
    with pytest.raises(pc.InputError, match=message):
        run_sweep(model, **options)


@pytest.mark.parametrize(
    ("target", "message"),
    [("mu", r"one of mu\[agrees\]"), ("joint", "joint=True"), ("drift", "historical study alone")],
)
def test_invalid_targets_are_rejected(sweep, target, message):
    with pytest.raises(pc.InputError, match=message):
        sweep.max_gain(target)
