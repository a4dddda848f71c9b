import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_compat as pc

TRIAL = pd.DataFrame({"t": [1.0, 2, 3, 4, 5, 6], "v": [1, 1, 0, 1, 1, 0], "x": [3, 1, 4, 1, 5, 9]})
ARMS = pd.DataFrame({"events": [3, 9], "trials": [40, 25]}, index=["A", "B"])


def draw_from_prior(model, seed):
    names = [variable.name for variable in (*model.free_RVs, *model.deterministics)]
    options = {"random_seed": seed, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    fit = pm.sample_prior_predictive(400, model, names, **options)
    fit["posterior"] = fit["prior"].to_dataset()
    return fit


def list_variables(first, second, **options):
    table = pc.summary(draw_from_prior(first, 0), draw_from_prior(second, 1), **options)
    return {label.partition("[")[0] for label in table.index}


def build_cure_model(data=TRIAL, **options):
    options = {"covariates": "x", "intervals": 2, "prior_sd": 0.5} | options
    return pc.models.cure_rate(data, time="t", event="v", **options)


def test_cure_fits_show_each_quantity_once():
    model = build_cure_model()
    assert list_variables(model, model) == {"beta", "hazard", "cure_fraction"}
    names = ["beta_original", "log_intensity", "survival"]
    assert list_variables(model, model, var_names=names) == set(names)


def test_survival_is_shown_at_requested_times():
    model = build_cure_model(times=[2])
    assert "survival" in list_variables(model, model)


def test_cure_fits_to_different_data_share_only_the_original_coefficients():
    models = build_cure_model(), build_cure_model(TRIAL.assign(t=TRIAL["t"] * 1.1, x=np.arange(6)))
    assert list_variables(*models) == {"beta_original"}


def test_logistic_fits_omit_imputed_values():
    model = pc.models.logistic(TRIAL.replace({"x": {9: np.nan}}), outcome="v", covariates="x")
    assert list_variables(model, model) == {"beta", "alpha", "sigma"}


@pytest.mark.parametrize(
    ("poolings", "expected"),
    [
        (["hierarchical"] * 2, {"mu", "tau", "theta", "theta_new"}),
        (["hierarchical", "common"], {"mu", "theta_new"}),
        (["common"] * 2, {"mu"}),
    ],
)
def test_meta_analyses_show_each_quantity_once(poolings, expected):
    models = (pc.models.meta_analysis(ARMS, likelihood="binomial", pooling=x) for x in poolings)
    assert list_variables(*models) == expected


def test_a_joint_measure_keeps_the_free_variables():
    model = build_cure_model()
    fits = (pc.Fit(draw_from_prior(model, seed), model) for seed in (0, 1))
    joint_labels = pc.summary(*fits, joint=True).attrs["joint"]
    assert {label.partition("[")[0] for label in joint_labels} == {"beta", "log_intensity"}


def test_a_sweep_shows_each_quantity_once():
    model = pc.models.logistic(TRIAL, TRIAL, outcome="v", covariates="x", prior_sd=1)
    options = {"a0": [0, 1], "draws": 250, "random_seed": 0, "progressbar": False}
    sweep = pc.power_sweep(model, "historical", joint=True, **options)
    assert sweep.targets == ["beta[Intercept]", "beta[x]", "joint"]
    assert (
        list(pc.summary(sweep.posterior(0), pooled=sweep.posterior(1)).index) == sweep.targets[:2]
    )
    sweep = pc.power_sweep(model, "historical", var_names="beta_original", **options)
    assert sweep.targets == ["beta_original[Intercept]", "beta_original[x]"]


def test_a_sweep_censors_the_benchmark_dose(tmp_path):
    data = pd.DataFrame({"dose": [0, 50, 100], "events": [1, 2, 5], "trials": 50})
    model = pc.models.benchmark_dose(data, data, shape="quantal_linear")
    options = {"a0": [0, 1], "random_seed": 0, "progressbar": False}
    pc.power_sweep(model, "historical", **options).to_netcdf(tmp_path / "sweep.nc")
    sweep = pc.PowerSweep.from_netcdf(tmp_path / "sweep.nc", model)
    row, draws = sweep.summary().loc["bmd", 0], sweep.posterior(0).posterior["bmd"]
    assert row["eti89_ub"] == 100
    assert "censored at 100" in row["diagnosis"]
    assert abs(row["mean"] - draws.clip(max=100).mean()) < 6 * row["mcse_mean"]
    # A decision uses the uncensored draws.
    assert "met at every weight" in repr(sweep.find_tipping_point("P(bmd > 110) > 0.2"))
