import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pymc_compat as pc
from pymc_compat.backend.sampling.sampler import build_datatree
from pymc_compat.models.survival_curves import compute_survival_curves

TRIAL = pd.DataFrame(
    {
        "t": [1.0, 2, 3, 4, 1, 2, 5, 6],
        "v": [1, 0, 1, 0, 1, 1, 0, 1],
        "arm": [*"aaaabbb", None],
        "age": [30, 40, 50, 60, 35, np.nan, 55, 65],
    }
)
BETA, HISTORICAL_INTERCEPT, HAZARD = [-1, 0.02, 0.5], -0.4, [0.3, 0.1]


@pytest.fixture(scope="module")
def fit():
    """Return a fit with a model's own constants, whose draws all have the values above."""
    model = pc.models.cure_rate(
        TRIAL,
        TRIAL[:4],
        time="t",
        event="v",
        covariates=["age", "arm"],
        shared=["age", "arm"],
        intervals=[2],
        standardize=False,
    )
    values = {"beta": BETA, "beta_historical": [HISTORICAL_INTERCEPT], "hazard": HAZARD}
    outcomes = TRIAL[["t", "v"]].to_numpy()
    return build_datatree(
        model,
        posterior={name: np.tile(x, (1, 5, 1)) for name, x in values.items()},
        observed_data={"current": outcomes, "historical": outcomes[:4]},
        constant_data={data.name: data.get_value() for data in model.data_vars},
    )


@pytest.mark.parametrize(
    ("study", "label", "ages", "offset"),
    [
        ("current", "arm=a", [30, 40, 50, 60], BETA[0]),
        ("current", "arm=b", [35, 45, 55], BETA[0] + BETA[2]),
        ("historical", "arm=a", [30, 40, 50, 60], HISTORICAL_INTERCEPT),
    ],
)
def test_a_curve_is_the_mean_of_its_subjects_curves(fit, study, label, ages, offset):
    curves = compute_survival_curves(fit, "auto", 0.9)[study][label]
    theta = np.exp(offset + BETA[1] * np.array(ages))
    cumulative = 0.3 * curves.times.clip(max=2) + 0.1 * (curves.times - 2).clip(min=0)
    expected = np.exp(np.outer(theta, np.expm1(-cumulative))).mean(axis=0)
    np.testing.assert_allclose(curves.fitted[1], expected)
    np.testing.assert_allclose(curves.cure_fraction, np.exp(-theta).mean())


def test_a_saved_fit_gives_the_kaplan_meier_steps(fit, tmp_path):
    fit.to_netcdf(path := tmp_path / "fit.nc")
    plot = pc.plot_survival(xr.load_datatree(path))
    steps = plot.get_viz("kaplan_meier", "current", model="arm=a").get_xydata()
    np.testing.assert_allclose(steps[::2], [[0, 1], [1, 3 / 4], [2, 3 / 4], [3, 3 / 8], [4, 3 / 8]])


@pytest.mark.parametrize("backend", ["bokeh", "plotly"])
def test_other_backends_draw_ungrouped_studies(fit, backend):
    plot = pc.plot_survival(fit, by=None, backend=backend)
    assert set(plot.viz["curve"].data_vars) == {"current", "historical"}


def test_invalid_input_raises_an_error_that_names_it(fit):
    with pytest.raises(pc.InputError, match=r"categorical covariate \(arm\), not 'age'"):
        pc.plot_survival(fit, by="age")
    with pytest.raises(pc.InputError, match="cure_rate"):
        pc.plot_survival(fit["posterior"].to_dataset())
