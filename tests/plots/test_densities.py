import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import pymc_compat as pc


def simulate_draws(distribution, size=(4, 2500), seed=0):
    return distribution.rvs(size, random_state=np.random.default_rng(seed))


def get_curve(plot, model="reference"):
    x, y = plot.get_viz("dist", model=model).get_data()
    return x, np.nan_to_num(y)


@pytest.mark.parametrize(
    "truth", [stats.norm(3, 2), stats.lognorm(1), stats.cauchy(), stats.expon()]
)
def test_curve_matches_the_density_and_limits_contain_the_bulk(truth, seed_offset):
    plot = pc.plot_densities(simulate_draws(truth, seed=seed_offset), truth)
    x, y = get_curve(plot)
    assert np.trapezoid(np.abs(y - truth.pdf(x)), x) < 0.05
    x, y = get_curve(plot, "other")
    np.testing.assert_allclose(y, truth.pdf(x), atol=1e-12)
    lower, upper = plot.get_viz("plot").get_xlim()
    assert truth.cdf(upper) - truth.cdf(lower) > 0.94
    assert upper - lower < 20 * (truth.ppf(0.75) - truth.ppf(0.25))


@pytest.mark.parametrize("distance", [3.5, 40])
def test_both_modes_are_drawn(distance, seed_offset):
    is_shifted = np.random.default_rng(seed_offset + 1).random((4, 2500)) < 0.3
    values = simulate_draws(stats.norm(), seed=seed_offset) + distance * is_shifted
    x, y = get_curve(pc.plot_densities(values))
    truth = 0.7 * stats.norm.pdf(x) + 0.3 * stats.norm.pdf(x, distance)
    assert np.trapezoid(np.abs(y - truth), x) < 0.08
    assert x.max() > distance + 2
    assert (y[truth > 0.03] > 0).all()


def test_y_limit_is_capped_at_a_pole(seed_offset):
    truth = stats.beta(0.5, 0.5)
    for fit in (truth, simulate_draws(truth, seed=seed_offset)):
        assert 2 < pc.plot_densities(fit).get_viz("plot").get_ylim()[1] / truth.pdf(0.5) < 10


def test_weights_are_applied(seed_offset):
    values = simulate_draws(stats.norm(0, 2), seed=seed_offset)
    weights = stats.norm.logpdf(values, 1) - stats.norm.logpdf(values, 0, 2)
    x, y = get_curve(pc.plot_densities(pc.Fit(values, log_weights=weights)))
    assert np.trapezoid(np.abs(y - stats.norm.pdf(x, 1)), x) < 0.06


@pytest.mark.parametrize(("sampled", "tolerance"), [(False, 1e-12), (True, 0.02)])
def test_discrete_parameter_shows_its_probabilities(sampled, tolerance, seed_offset):
    truth = stats.binom(5, 0.4)
    plot = pc.plot_densities(simulate_draws(truth, seed=seed_offset) if sampled else truth)
    values, masses = plot.get_viz("point_mass").get_offsets().T
    np.testing.assert_array_equal(values, np.arange(6))
    np.testing.assert_allclose(masses, truth.pmf(values), atol=tolerance)
    assert "dist" not in plot.viz


def test_point_mass_is_annotated_beside_the_continuous_part(seed_offset):
    values = simulate_draws(stats.norm(), seed=seed_offset)
    values[:, ::4] = 0.5
    plot = pc.plot_densities(values)
    assert plot.get_viz("point_mass_text").get_text().strip() == "25%"
    assert plot.get_viz("point_mass").get_offsets()[0, 0] == 0.5
    x, y = get_curve(plot)
    assert np.trapezoid(np.abs(y - 0.75 * stats.norm.pdf(x)), x) < 0.05


@pytest.mark.parametrize("value", [0.0, -7e20])
def test_constant_is_one_stem(value):
    plot = pc.plot_densities(np.full(100, value))
    np.testing.assert_allclose(plot.get_viz("point_mass").get_offsets(), [[value, 1]])


@settings(max_examples=6)
@given(st.integers(-12, 12), st.floats(-1e4, 1e4))
def test_area_is_one_at_any_scale_and_offset(power, offset):
    x, y = get_curve(pc.plot_densities(10.0**power * (simulate_draws(stats.gamma(3)) + offset)))
    assert np.trapezoid(y, x) == pytest.approx(1, abs=0.03)


def test_every_input_form_gives_the_same_curve(tmp_path):
    values = simulate_draws(stats.norm(), (2, 500))
    dataset = xr.Dataset({"mu": (("chain", "draw"), values)})
    tree = xr.DataTree.from_dict({"posterior": dataset})
    tree.to_netcdf(tmp_path / "fit.nc")
    forms = [tree, dataset, dataset["mu"], {"mu": values}, pd.DataFrame({"mu": values.ravel()})]
    forms += [values, pc.Fit(tree), tmp_path / "fit.nc"]
    plot = pc.plot_densities(dict(enumerate(forms)))
    for name in range(1, len(forms)):
        np.testing.assert_allclose(get_curve(plot, str(name)), get_curve(plot, "0"), atol=1e-9)


def test_dict_of_arrays_is_one_fit_unless_they_share_a_name():
    mu = xr.DataArray(simulate_draws(stats.norm()), dims=("chain", "draw"), name="mu")
    for fit in ({"mu": mu, "nu": mu + 1}, {"mu": mu.values, "nu": mu.values}):
        assert dict(pc.plot_densities(fit).data.sizes) == {"panel": 2, "model": 1}
    assert dict(pc.plot_densities({"a": mu, "b": mu}).data.sizes) == {"panel": 1, "model": 2}


def test_panels_are_matched_by_label():
    values = simulate_draws(stats.norm([0, 50]), (1, 1000, 2))
    fit = xr.Dataset({"b": (("chain", "draw", "site"), values)}, {"site": ["z", "a"]})
    plot = pc.plot_densities(fit, fit.isel(site=[1, 0]))
    x, y = plot.get_viz("dist", panel="b[a]", model="other").get_data()
    assert x[np.nanargmax(y)] == pytest.approx(50, abs=0.4)
    assert plot.get_viz("plot", panel="b[a]").get_title() == "b[a]"


def test_negative_zero_has_the_tick_label_zero():
    axes = pc.plot_densities(np.full(100, -0.0)).get_viz("plot")
    assert [tick.get_text() for tick in axes.get_xticklabels()] == ["0"]
