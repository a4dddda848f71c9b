"""Fits in the layouts of Bambi and the NumPyro converter, on simulated data."""

import bambi
import numpy as np
import pandas as pd
import pytensor
import pytest
from arviz_base import from_dict
from scipy import stats

import pymc_compat as pc


def fit_bambi_model(slope, rows, levels):
    rng = np.random.default_rng(rows)
    data = pd.DataFrame({"x": rng.normal(size=rows), "arm": rng.choice(["a", "b", "c"], rows)})
    data["y"] = slope * data["x"] + 3 * (data["arm"] == "c") + rng.normal(size=rows)
    data["arm"] = pd.Categorical(data["arm"], levels, ordered=True)
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        model = bambi.Model("y ~ x + arm", data)
        return model.fit(
            draws=200,
            tune=150,
            chains=1,
            include_response_params=True,
            random_seed=0,
            progressbar=False,
            compute_convergence_checks=False,
        )


@pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")  # inside Bambi
def test_bambi_fits_are_paired_by_term_and_level():
    table = pc.summary(
        fit_bambi_model(0, 80, ["a", "b", "c"]), fit_bambi_model(2, 90, ["a", "c", "b"])
    )
    assert set(table.index) == {"sigma", "Intercept", "x", "arm[b]", "arm[c]"}
    assert table.attrs["left_out"] == {"mu": "per observation"}
    assert table.loc["x", "conflict_p"] < 0.001
    assert table["conflict_p"].drop("x").min() > 0.001


def simulate_numpyro_fit(mean, sign, seed_offset):
    """NumPyro gives single precision, no dimension names, and `lp` of either sign."""
    rng = np.random.default_rng(seed_offset + mean)
    theta = rng.normal(mean, 1, (4, 1000, 2)).astype(np.float32)
    rows = 30 + mean
    return from_dict(
        {
            "posterior": {"theta": theta, "fitted": theta[..., :1] * np.ones(rows, np.float32)},
            "sample_stats": {
                "lp": sign * (theta**2).sum(-1) / 2,
                "diverging": np.zeros((4, 1000), bool),
            },
            "observed_data": {"y": np.zeros(rows, np.float32)},
        },
        attrs={"/": {"inference_library": "numpyro"}},
    )


@pytest.mark.parametrize("joint", [False, True])
def test_numpyro_fits_match_the_exact_value_for_either_sign_of_lp(joint, seed_offset):
    table, negated_lp_table = (
        pc.summary(*(simulate_numpyro_fit(mean, sign, seed_offset) for mean in (0, 1)), joint=joint)
        for sign in (1, -1)
    )
    assert table.equals(negated_lp_table)
    exact = pc.compatibility(stats.norm(0, 1), stats.norm(1, 1)).value
    rows = table.drop(["joint"] * joint)
    assert list(rows.index) == ["theta[0]", "theta[1]"]
    assert (abs(rows["compat"] - exact) < 4 * rows["mcse_compat"]).all()
    assert (rows["mcse_compat"] < 1).all()
