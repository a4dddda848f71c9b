"""Named fits, ArviZ's rounding and labellers, and the exports. All draws are simulated."""

import arviz_stats
import numpy as np
import pandas as pd
import polars as pl
import pytest
from arviz_base import from_dict, rc_context
from arviz_base.labels import DimCoordLabeller, MapLabeller, NoVarLabeller
from scipy import stats

import pymc_compat as pc

NORMALS = stats.norm(0, 1), stats.norm(1, 1)  # M is 94.1.


def simulate_fit(seed):
    values = np.random.default_rng(seed).normal(seed, size=(4, 500, 3))
    posterior = {"log_mu": values[..., 0], "b": values[..., 1:]}
    return from_dict(
        {"posterior": posterior}, dims={"b": ["site"]}, coords={"site": ["a_1", "$|%"]}
    )


A, B, BOTH = map(simulate_fit, range(3))


def get_compat_cell(table):
    return table.to_markdown().splitlines()[2].split("|")[2].strip()


def test_dict_of_two_fits_equals_the_positional_call_and_names_them():
    table = pc.summary({"A": A, "B": B}, pooled=BOTH)
    pd.testing.assert_frame_equal(table, pc.summary(A, B, pooled=BOTH))
    assert repr(table).startswith("A (reference), B (other), pooled: 4 x 500 draws each")


def test_keys_that_name_roles_take_them():
    table = pc.summary({"pooled": BOTH, "complete": A})
    pd.testing.assert_frame_equal(table, pc.summary(A, pooled=BOTH))


@pytest.mark.parametrize("arguments", [({"A": A, "B": B, "C": BOTH},), ({"A": A, "B": B}, BOTH)])
def test_a_third_study_is_rejected(arguments):
    with pytest.raises(pc.InputError, match="compare_studies"):
        pc.summary(*arguments)


def test_plots_take_named_fits_with_pooled():
    plot = pc.plot_densities({"A": A, "B": B}, pooled=BOTH, var_names="log_mu")
    assert plot.data["model"].values.tolist() == ["A", "B", "pooled"]
    assert "compat" in pc.plot_summary({"A": A, "B": B}, labeller=DimCoordLabeller()).data


@pytest.mark.parametrize("configured", ["2g", "4g", 3, -1, None])
@pytest.mark.parametrize("round_to", [None, -1, 0, 2, "1g", "none"])
def test_rounding_agrees_with_arviz(round_to, configured):
    with rc_context({"stats.round_to": configured}):
        table = pc.summary(*NORMALS, round_to=round_to)
        constant = from_dict({"posterior": {"x": np.full((1, 2), table.loc["x", "compat"])}})
        expected = arviz_stats.summary(constant, kind="stats", round_to=round_to).loc["x", "mean"]
    assert float(get_compat_cell(table)) == expected
    assert get_compat_cell(table) in repr(table)


def test_changed_setting_replaces_the_automatic_rounding():
    assert len(get_compat_cell(pc.summary(*NORMALS)).split(".")[1]) == 2
    with rc_context({"stats.round_to": 4}):
        assert len(get_compat_cell(pc.summary(*NORMALS)).split(".")[1]) == 4


def test_labeller_makes_the_row_labels():
    expected = ["log_mu", "b[site: a_1]", "b[site: $|%]"]
    assert list(pc.summary(A, B, labeller=DimCoordLabeller()).index) == expected
    long = pc.summary(A, B, labeller=DimCoordLabeller(), fmt="long")
    assert list(long["parameter"].unique()) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labeller": {"a": "b"}}, "must be an ArviZ labeller"),
        ({"labeller": NoVarLabeller()}, "several parameters"),
        ({"labeller": DimCoordLabeller(), "fmt": "xarray"}, "no rows"),
    ],
)
def test_unusable_labeller_is_rejected(options, message):
    draws = np.random.default_rng(0).normal(size=100)
    with pytest.raises(pc.InputError, match=message):
        pc.summary({"a": draws, "b": draws}, **options)


def test_exports_are_rounded_and_escape_everything_but_formulas(tmp_path):
    table = pc.summary(A, B, labeller=MapLabeller({"log_mu": r"$\log\mu_0$"}), round_to=1)
    value, error = table[["compat", "mcse_compat"]].iloc[0]
    latex, markdown = table.to_latex(), table.to_markdown()
    assert rf"$\log\mu_0$ & {value:.1f} $\pm${error:.1f} &" in latex
    assert all(text in latex for text in (r"b[a\_1] &", r"b[\$$|$\%] &", r"conflict\_p"))
    assert rf"| $\log\mu_0$ | {value:.1f} ±{error:.1f} |" in markdown
    assert r"b[\$\|%]" in markdown
    table.to_markdown(tmp_path / "table.md")
    assert (tmp_path / "table.md").read_text() == markdown
    ticks = pc.plot_summary(table).get_viz("plot").get_yticklabels()
    assert r"$\log\mu_0$" in [tick.get_text() for tick in ticks]


def test_selected_columns_are_rounded_unless_a_format_is_given():
    table = pc.summary(*NORMALS)
    assert r"x & 94.1 & 0.480 \\" in table[["compat", "conflict_p"]].to_latex()
    assert r"x & 94.1 \\" in table.to_latex(columns=["compat"])
    assert "0.47950" in table.to_latex(float_format="%.5f")


def test_polars_frames_are_named_fits():
    rng = np.random.default_rng(0)
    fits = {name: pl.DataFrame({"mu": rng.normal(size=500)}) for name in "AB"}
    assert pc.summary(fits).attrs["names"] == {"reference": "A", "other": "B"}
