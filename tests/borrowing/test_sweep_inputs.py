"""Masks, study columns, row weights and the kinds of model, in `power_prior` and `power_sweep`."""

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pymc.model.transform.optimization import freeze_dims_and_data
from scipy import special, stats

import pymc_compat as pc

# Simulated: 20 current controls, 20 treated patients, and two studies of 30 historical controls.
_rng = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "study": pd.Categorical(np.repeat(["new", "a", "b"], [40, 30, 30])),
        "treated": np.repeat([0.0, 1.0, 0.0], [20, 20, 60]),
        "age": _rng.normal(5, 1, 100),
    }
).assign(y=lambda rows: 1 + rows["treated"] + rows["age"] / 2 + _rng.normal(size=100))
IS_HISTORICAL = (DATA["study"] != "new").to_numpy()
ROW_WEIGHTS = _rng.uniform(0, 2, 100)
DESIGN = np.column_stack([np.ones(100), DATA[["treated", "age"]]])
NAMES = ["Intercept", "treated", "age"]
PRIOR_SD = 10


def get_exact_posterior(weights, is_centered=False):
    """Return the coefficients' means and SDs. Bambi's prior is on the centered intercept."""
    to_prior_scale = np.eye(3)
    if is_centered:
        to_prior_scale[0] = DESIGN.mean(axis=0)
    precision = DESIGN.T * weights @ DESIGN + to_prior_scale.T @ to_prior_scale / PRIOR_SD**2
    covariance = np.linalg.inv(precision)
    return covariance @ (DESIGN.T * weights) @ DATA["y"], np.sqrt(covariance.diagonal())


def build_pymc_model(data=DATA):
    with pm.Model() as model:
        intercept, treated, age = (pm.Normal(name, 0, PRIOR_SD) for name in NAMES)
        mean = intercept + treated * data["treated"].to_numpy() + age * data["age"].to_numpy()
        pm.Normal("y", mean, 1, observed=data["y"].to_numpy())
    return model


def build_bambi_model(data=DATA):
    priors = dict.fromkeys(NAMES, bmb.Prior("Normal", mu=0, sigma=PRIOR_SD))
    return bmb.Model("y ~ treated + age", data, priors=priors | {"sigma": 1.0})


def assert_sweep_is_exact(sweep, row_weights=1, is_centered=False):
    table = sweep.summary()
    for a0 in (0, 0.3, 1):
        rows = table.xs(a0, level="a0").loc[NAMES]
        means, sds = get_exact_posterior(np.where(IS_HISTORICAL, a0, 1) * row_weights, is_centered)
        assert (abs(rows["mean"] - means) < 4 * rows["mcse_mean"]).all()
        assert (abs(rows["sd"] - sds) < 4 * rows["mcse_sd"]).all()
    diagnoses = sweep.compatibility["diagnosis"]
    assert diagnoses["treated"] == "not determined by the historical data alone"
    assert sweep.compatibility.loc[["Intercept", "age"], "conflict_p"].notna().all()


@pytest.fixture(scope="module")
def masked_sweep(seed_offset):
    return pc.power_sweep(
        build_pymc_model(),
        {"y": IS_HISTORICAL},
        row_weights={"y": ROW_WEIGHTS},
        random_seed=seed_offset,
        progressbar=False,
    )


def test_mask_and_row_weights_match_the_closed_form(masked_sweep):
    assert_sweep_is_exact(masked_sweep, ROW_WEIGHTS)


def test_saved_sweep_retains_its_mask_and_row_weights(masked_sweep, tmp_path):
    masked_sweep.to_netcdf(tmp_path / "sweep.nc")
    pc.PowerSweep.from_netcdf(tmp_path / "sweep.nc").to_netcdf(tmp_path / "copy.nc")
    loaded = pc.PowerSweep.from_netcdf(tmp_path / "copy.nc", build_pymc_model())
    assert loaded.posterior(0.5, draws=100).equals(masked_sweep.posterior(0.5, draws=100))
    # Reordering the rows keeps the pooled density, but changes which of them are historical.
    for data in (DATA[::-1], DATA[1:]):
        with pytest.raises(pc.ModelError, match="not the one that was swept"):
            pc.PowerSweep.from_netcdf(tmp_path / "copy.nc", build_pymc_model(data))


def test_bambi_sweep_reports_the_uncentered_intercept(seed_offset, tmp_path):
    options = {"joint": True, "random_seed": seed_offset, "progressbar": False}
    sweep = pc.power_sweep(build_bambi_model(), "study", current="new", **options)
    assert sweep.targets == [*NAMES, "joint"]
    assert_sweep_is_exact(sweep, is_centered=True)

    # The joint gain does not depend on the intercept's centering, and the priors are vague.
    reference = pc.power_sweep(build_pymc_model(), {"y": IS_HISTORICAL}, **options)
    actual, expected = (result.summary().loc["joint", 0.5] for result in (sweep, reference))
    error = np.hypot(actual["mcse_gain"], expected["mcse_gain"])
    assert actual["gain"] == pytest.approx(expected["gain"], abs=4 * error)

    sweep.to_netcdf(tmp_path / "sweep.nc")
    loaded = pc.PowerSweep.from_netcdf(tmp_path / "sweep.nc", build_bambi_model())
    means, sds = get_exact_posterior(np.ones(100), is_centered=True)
    mean = float(loaded.posterior(1).posterior["Intercept"].mean())
    assert mean == pytest.approx(means[0], abs=4 * sds[0] / 2000**0.5)


def test_power_prior_weights_each_row():
    masks = {study: DATA["study"] == study for study in "ab"}
    discounted = pc.power_prior(
        build_pymc_model(), {"y": masks}, {"b": 0.0, "a": 0.3}, row_weights={"y": ROW_WEIGHTS}
    )
    point = np.array([0.5, 1.0, 0.6])
    weights = np.repeat([1, 0.3, 0], [40, 30, 30]) * ROW_WEIGHTS
    expected = stats.norm.logpdf(point, 0, PRIOR_SD).sum()
    expected += weights @ stats.norm.logpdf(DATA["y"], DESIGN @ point)
    actual = discounted.compile_logp(mode="FAST_COMPILE")(dict(zip(NAMES, point, strict=True)))
    assert actual == pytest.approx(expected)


def test_bambi_power_prior_reports_the_uncentered_intercept():
    discounted = pc.power_prior(build_bambi_model(), "study", {"a": 0.2, "b": 0.7}, current="new")
    means, _ = get_exact_posterior(np.repeat([1, 0.2, 0.7], [40, 30, 30]), is_centered=True)
    mode = {"Intercept_centered": DESIGN.mean(axis=0) @ means, "treated": means[1], "age": means[2]}
    np.testing.assert_allclose(discounted.compile_dlogp(mode="FAST_COMPILE")(mode), 0, atol=1e-9)
    (intercept,) = discounted.replace_rvs_by_values([discounted["Intercept"]])
    assert intercept.eval(mode, mode="FAST_COMPILE") == pytest.approx(means[0])


def test_bambi_refits_report_the_uncentered_intercept(seed_offset):
    def build_model(studies):
        data = DATA[DATA["study"].isin(studies)]
        return bmb.Model("y ~ age", data, priors={"common": bmb.Prior("Flat"), "sigma": 1.0})

    def get_exact_intercept(studies):
        rows = DATA["study"].isin(studies).to_numpy()
        covariance = np.linalg.inv((design := DESIGN[rows][:, [0, 2]]).T @ design)
        return stats.norm((covariance @ design.T @ DATA["y"][rows])[0], covariance[0, 0] ** 0.5)

    rng = np.random.default_rng(seed_offset)
    fits = {key: {"Intercept": get_exact_intercept([key]).rvs((4, 1000), rng)} for key in "ab"}
    comparison = pc.compare_studies(
        fits, model=build_model, random_seed=seed_offset, progressbar=False
    )
    row = comparison.by_study.loc["Intercept", "a"]
    expected = pc.compatibility(get_exact_intercept(["b"]), get_exact_intercept(["a"])).value
    assert row["compat_rest"] == pytest.approx(expected, abs=4 * row["mcse_compat_rest"])


def build_frozen_model(studies=("current", "historical")):
    with pm.Model(coords={"row": [0, 1]}) as model:
        shift, mu = pm.Bernoulli("shift", 0.5), pm.Normal("mu")
        for study in studies:
            values = pm.Data(f"{study}_data", [1.0, 2.0], dims="row")
            pm.Normal(study, mu + shift, observed=values, dims="row")
    return freeze_dims_and_data(model)


def test_frozen_model_with_a_discrete_variable(seed_offset):
    options = {"draws": 250, "random_seed": seed_offset, "progressbar": False}
    sweep = pc.power_sweep(build_frozen_model(), "historical", [0.5], **options)
    row = sweep.summary().loc["shift", 0.5]
    # The weighted data have mean 1.5 and precision 3, and mu is integrated out.
    expected = special.softmax(stats.norm.logpdf(1.5, [0, 1], (1 + 1 / 3) ** 0.5))[1]
    assert row["mean"] == pytest.approx(expected, abs=4 * row["mcse_mean"])
    assert pc.power_prior(build_frozen_model(), "historical", 0.5).potentials

    fits = dict.fromkeys(["current", "historical"], sweep.posterior(0))
    comparison = pc.compare_studies(fits, model=build_frozen_model, var_names="mu", **options)
    assert (comparison.by_study["compat_rest"] > 97).all()


ENTRY_POINTS = {
    "power_prior": lambda model, **options: pc.power_prior(model, "y", 0.5),
    "power_sweep": lambda model, **options: pc.power_sweep(model, "y", **options),
    "compare_studies": lambda model, **options: pc.compare_studies(
        {"a": stats.norm(), "b": stats.norm()}, model=lambda _: model, **options
    ),
}


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_minibatch_is_refused_by_name(entry_point):
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Normal("y", mu, observed=pm.Minibatch(np.zeros(50), batch_size=5), total_size=50)
        pm.Normal("current", mu, observed=0.0)
    with pytest.raises(pc.ModelError, match="Minibatch"):
        ENTRY_POINTS[entry_point](model)


@pytest.mark.parametrize(
    ("entry_point", "options", "limit"),
    [
        ("power_sweep", {"draws": 10**9}, "2,000,000"),
        ("power_sweep", {"chains": 10**9}, "1000"),
        ("power_sweep", {"tune": 10**9}, "500000"),
        ("power_sweep", {"draws": 10**5}, "250,000,000"),
        ("compare_studies", {"draws": 10**9}, "2,000,000"),
        ("compare_studies", {"draws": 10**5}, "250,000,000"),
    ],
)
def test_excessive_sizes_are_refused_with_the_limit(entry_point, options, limit):
    with pm.Model() as model:
        mu = pm.Normal("mu", shape=1000)
        pm.Normal("y", mu.sum(), observed=0.0)
        pm.Normal("current", mu[0], observed=0.0)
    with pytest.raises(pc.InputError, match=limit):
        ENTRY_POINTS[entry_point](model, **options)


def test_excessive_posterior_size_is_refused(masked_sweep):
    with pytest.raises(pc.InputError, match="the limit is 2,000,000"):
        masked_sweep.posterior(0.5, draws=10**9)


def test_dimension_with_a_slash_is_refused_by_name():
    with pm.Model(coords={"CL/F": ["a", "b"]}) as model:
        mean = pm.Normal("mean", dims="CL/F")
        for name in ("current", "historical"):
            pm.Normal(name, mean, observed=[0, 1])
    with pytest.raises(pc.ModelError, match="CL/F has a slash"):
        pc.power_sweep(model, "historical")
