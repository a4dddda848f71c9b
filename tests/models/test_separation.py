import arviz_stats
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pymc_compat as pc
from pymc_compat.models.dose_response.separation import Separation

NO_EVENTS = pd.DataFrame({"events": [0, 0], "trials": [40, 25]})


def sample_without_divergences(model, seed):
    fit = pm.sample(model=model, chains=4, cores=1, random_seed=seed, progressbar=False)
    assert not fit.sample_stats["diverging"].any()
    return fit.posterior


def assert_mean_matches(draws, grid, masses):
    expected = np.average(np.broadcast_to(grid, masses.shape), weights=masses)
    assert abs(float(draws.mean()) - expected) < 4 * float(arviz_stats.mcse(draws))


def test_meta_analysis_without_events_matches_quadrature(seed_offset):
    model = pc.models.meta_analysis(NO_EVENTS, likelihood="binomial")
    draws = sample_without_divergences(model, seed_offset)
    mu, tau = np.meshgrid(np.linspace(-50, 2, 300), np.arange(0.025, 5, 0.05))
    nodes, weights = special.roots_hermitenorm(60)
    masses = stats.norm.pdf(mu, 0, 10) * stats.norm.pdf(tau)
    for trials in NO_EVENTS["trials"]:
        masses *= special.expit(-mu[..., None] - tau[..., None] * nodes) ** trials @ weights
    assert_mean_matches(draws["mu"], mu, masses)
    assert_mean_matches(draws["tau"], tau, masses)


def test_common_parameter_with_only_events_matches_quadrature(seed_offset):
    data = NO_EVENTS.assign(events=NO_EVENTS["trials"])
    model = pc.models.meta_analysis(data, likelihood="binomial", pooling="common")
    mu = np.linspace(-2, 50, 1000)
    masses = stats.norm.pdf(mu, 0, 10) * special.expit(mu) ** 65
    assert_mean_matches(sample_without_divergences(model, seed_offset)["mu"], mu, masses)


@pytest.mark.parametrize("counts", [[30, 10, 40, 0], [20, 0, 0, 20]], ids=["zero cell", "complete"])
def test_separated_logistic_regression_matches_quadrature(counts, seed_offset):
    data = pd.DataFrame({"y": [0, 1, 0, 1], "arm": [0, 0, 1, 1], "n": counts})
    model = pc.models.logistic(data, outcome="y", covariates="arm", weights="n")
    draws = sample_without_divergences(model, seed_offset)["beta"]
    grids = np.meshgrid(np.linspace(-40, 2, 600), np.linspace(-50, 60, 600))
    masses = stats.norm.pdf(grids, 0, 10).prod(axis=0)
    for row in data.itertuples():
        masses *= special.expit((2 * row.y - 1) * (grids[0] + row.arm * grids[1])) ** row.n
    for index, grid in enumerate(grids):
        assert_mean_matches(draws.isel(term=index), grid, masses)


@pytest.mark.parametrize("events", [[0, 0, 0, 10], [0, 0, 0, 0], [0, 10, 10, 10]], ids=str)
def test_separated_bioassay_matches_quadrature(events, seed_offset):
    data = pd.DataFrame({"dose": [0, 2, 4, 10], "events": events, "trials": 10})
    draws = sample_without_divergences(pc.models.benchmark_dose(data), seed_offset)
    coordinates = np.meshgrid(np.linspace(-7, 3, 500), np.linspace(-6, 12, 900))
    intercept, top = np.sinh(coordinates)
    masses = stats.t.pdf(intercept, 3, scale=1.5) * stats.jf_skew_t.pdf(top, 2, 0.5, scale=1.5)
    masses *= np.cosh(coordinates).prod(axis=0)
    for row in data.itertuples():
        risk = special.expit(intercept + (top - intercept) * row.dose / 10)
        masses *= risk**row.events * (1 - risk) ** (10 - row.events)
    assert_mean_matches(np.arcsinh(draws["beta0"]), coordinates[0], masses)
    assert_mean_matches(np.arcsinh(draws["beta0"] + 10 * draws["beta1"]), coordinates[1], masses)


def test_a_shape_with_a_background_samples_a_separated_bioassay(seed_offset):
    data = pd.DataFrame({"dose": [0, 2, 4, 10], "events": [0, 0, 0, 10], "trials": 10})
    model = pc.models.benchmark_dose(data, shape="log_logistic")
    assert 4 < sample_without_divergences(model, seed_offset)["scale"].median() < 10


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([0, 0, 0, 0], (10, 10)),
        ([0, 0, 5, 5], (2, 4)),
        ([0, 0, 3, 5], (4, 4)),
        ([1, 5, 5, 5], (2, 2)),
        ([0, 1, 3, 5], None),
        ([0, 5, 0, 5], None),
    ],
)
def test_the_step_of_a_bioassay_is_found(events, expected):
    step = Separation.find(pd.DataFrame({"dose": [0, 2, 4, 10], "events": events, "trials": 5}))
    assert (step and (step.lower, step.upper)) == expected


@pytest.mark.parametrize("outcome", [0, 1])
def test_logistic_regression_with_a_constant_outcome_matches_quadrature(outcome, seed_offset):
    x = np.linspace(-1, 2, 40)
    data = pd.DataFrame({"y": outcome, "x": x})
    model = pc.models.logistic(data, outcome="y", covariates="x", standardize=False)
    draws = sample_without_divergences(model, seed_offset)["beta"]
    grids = np.meshgrid(*[np.linspace(-50, 50, 400)] * 2)
    masses = stats.norm.pdf(grids, 0, 10).prod(axis=0)
    for value in x:
        masses *= special.expit((2 * outcome - 1) * (grids[0] + value * grids[1]))
    for index, grid in enumerate(grids):
        assert_mean_matches(draws.isel(term=index), grid, masses)
