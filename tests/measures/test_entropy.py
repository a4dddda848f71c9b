import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import pymc_compat as pc
from pymc_compat.errors import EstimationError, InputError, MatchError
from pymc_compat.numerics.entropy.log_density_distribution import INFINITE_FSAE

N_DRAWS = 4000
NORMAL_ENTROPY = stats.norm().entropy()


def compute_normal_fsae(k, dimension=1):
    return dimension * (k - np.log1p(k)) / 2


def assert_close(result, expected, max_mcse=0.1):
    value, mcse = (np.asarray(item) for item in (result.value, result.mcse))
    assert np.all((mcse > 0) & (mcse < max_mcse))
    assert np.all(np.abs(value - expected) < 4 * mcse), (value, expected, mcse)


def select_x(result):
    return pc.Estimate(
        *(item["x"].item() for item in (result.value, result.mcse, result.diagnosis))
    )


def simulate_kernel_values(distribution, rng):
    return pc.Fit(
        None, log_kernel=distribution.logpdf(distribution.rvs(N_DRAWS, random_state=rng)) + 7
    )


def build_standard_normal(dimension):
    return stats.multivariate_normal(np.zeros(dimension))


@pytest.fixture
def rng(seed_offset):
    return np.random.default_rng(seed_offset)


@pytest.mark.parametrize(
    "distribution",
    [stats.norm(5, 3), stats.gamma(2), stats.t(3), stats.beta(2, 5), stats.poisson(4)],
    ids=lambda distribution: distribution.dist.name,
)
def test_draws_agree_with_their_distribution(distribution, rng):
    k1, k2 = [0.5, 1, 2, 1, 3], [0.5, 1, 2, 2, 1]
    result = pc.gfsae(distribution.rvs(N_DRAWS, random_state=rng), k1, k2)
    assert_close(result, pc.gfsae(distribution, k1, k2).value.to_numpy())
    assert (result.diagnosis == "").all()


def test_weighted_draws(rng):
    draws = rng.normal(0, 2, N_DRAWS)
    assert_close(pc.entropy(pc.Fit(draws, log_weights=-3 * draws**2 / 8)), NORMAL_ENTROPY)


def test_agrees_with_the_summary(rng):
    draws = {"a": rng.gamma(3, size=N_DRAWS), "b": rng.normal(size=N_DRAWS)}
    table = pc.summary(draws, k=2, joint=True)
    for row, result in [
        ("a", pc.fsae(draws["a"], 2)),
        ("joint", pc.fsae(draws, 2, joint=True)),
    ]:
        assert table.loc[row, "fsae_ref"] == pytest.approx(result.value)
        assert table.loc[row, "mcse_fsae_ref"] == pytest.approx(result.mcse)


def test_results_are_labeled_like_the_input(rng):
    theta = xr.DataArray(rng.normal(size=(2, 500, 2)), dims=["chain", "draw", "site"])
    draws = xr.Dataset({"theta": theta.assign_coords(site=["n", "s"]), "c": theta[..., 0] * 0})
    result = pc.fsae(draws, [1, 2])
    assert result.value["theta"].sel(k=2, site="s") == pc.fsae(theta[..., 1].values, 2).value
    assert result.usable_k[0]["theta"].dims == ("site",)
    assert np.isnan(result.value["c"]).all()
    assert (result.diagnosis["c"] == "constant").all()


def test_order_dimension_is_renamed_if_a_parameter_is_called_k(rng):
    assert pc.fsae({"k": rng.normal(size=N_DRAWS)}, [1, 2]).value["k"].dims == ("k_",)


def test_orders_broadcast():
    grid = pc.gfsae(stats.norm(), np.array([[1], [2]]), [1, 2, 3]).value
    assert grid.sel(k1=2, k2=3).item() == pytest.approx(pc.gfsae(stats.norm(), 2, 3).value)
    assert pc.gfsae(stats.norm(), 2, [1, 2, 3]).value.equals(grid.sel(k1=2, drop=True))


@given(st.floats(-1e3, 1e3), st.floats(0.01, 100), st.floats(-0.4, 4), st.floats(-2, 2))
def test_properties_of_draws(shift, scale, k, step):
    draws = np.random.default_rng(0).gamma(3, size=1000)
    transformed = shift + scale * draws
    value = pc.fsae(transformed, k).value
    assert value >= 0
    assert value == pytest.approx(pc.fsae(draws, k).value, abs=1e-5)
    expected = value + step * (pc.entropy(draws).value + np.log(scale))
    assert pc.gfsae(transformed, k + step, k).value == pytest.approx(expected, abs=1e-5)


@given(st.floats(-0.3, 3), st.floats(-1e5, 1e5))
def test_kernel_values_add_over_a_product_and_need_no_constant(k, constant):
    first, second = -np.random.default_rng(0).exponential(size=(2, 60)) / 2
    parts = [pc.fsae(pc.Fit(None, log_kernel=item), k).value for item in (first, second)]
    product = pc.Fit(None, log_kernel=(first[:, None] + second).ravel() + constant)
    assert pc.fsae(product, k).value == pytest.approx(sum(parts), abs=1e-7)


@pytest.mark.parametrize("dimension", [1, 5, 20])
def test_kernel_values(dimension, rng):
    fit = simulate_kernel_values(build_standard_normal(dimension), rng)
    orders = np.array([-0.2, 0.5, 1])
    result = pc.fsae(fit, orders)
    assert_close(result, compute_normal_fsae(orders, dimension))
    assert (result.diagnosis == "").all()
    assert_close(pc.entropy(fit, log_normalizer=7), dimension * NORMAL_ENTROPY)


def test_error_of_kernel_values_allows_for_autocorrelation(rng):
    from scipy.signal import lfilter

    chains = lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], rng.normal(size=(100, 3, N_DRAWS + 100)))
    result = [pc.fsae(pc.Fit(None, log_kernel=-(c[:, 100:] ** 2).sum(0) / 2)) for c in chains]
    errors = np.array([(item.value - compute_normal_fsae(1, 3)) / item.mcse for item in result])
    assert 0.8 < np.sqrt(np.mean(errors**2)) < 1.3


@pytest.mark.parametrize(
    ("distribution", "k", "diagnosis"),
    [
        (stats.norm(), -1, "does not exist"),
        (build_standard_normal(18), -2, "does not exist"),
        (stats.gamma(0.5), 2, "does not exist"),
        (stats.norm(), -0.5, "no finite variance"),
        (stats.gamma(0.5), 0.7, "no finite variance"),
        (build_standard_normal(20), 5, "a few draws decide"),
    ],
)
def test_tail_diagnostic_of_kernel_values(distribution, k, diagnosis, rng):
    result = pc.fsae(simulate_kernel_values(distribution, rng), k)
    assert diagnosis in result.diagnosis
    assert np.isinf(result.value) == (diagnosis == "does not exist")
    assert not result.usable_k[0] < k < result.usable_k[1]


def test_a_narrow_minor_mode_is_not_a_pole(rng):
    modes = stats.Mixture([stats.Normal(), stats.Normal(mu=9, sigma=1e-4)], weights=[0.97, 0.03])
    fit = pc.Fit(None, log_kernel=modes.logpdf(modes.sample(N_DRAWS, rng=rng)))
    assert_close(pc.fsae(fit), pc.fsae(modes).value, max_mcse=0.2)


def test_tail_diagnostic_of_draws(rng):
    result = pc.fsae(rng.gamma(0.5, size=N_DRAWS), [-1, 0.2, 0.7, 3])
    assert np.isinf(result.value).to_numpy().tolist() == [True, False, False, True]
    assert (result.diagnosis != "").to_numpy().tolist() == [True, False, True, True]
    assert result.usable_k == pytest.approx((-0.5, 0.5), abs=0.2)


def test_diagnoses_keep_their_codes(rng):
    draws = rng.gamma(0.2, size=N_DRAWS)
    assert pc.fsae(draws).diagnosis.has_code(INFINITE_FSAE)
    assert pc.fsae(draws, joint=True).diagnosis.has_code(INFINITE_FSAE)
    assert pc.fsae(draws, [1, 2]).diagnosis.values[1].has_code(INFINITE_FSAE)
    assert pc.fsae({"x": draws}).diagnosis["x"].item().has_code(INFINITE_FSAE)


def test_nonnegativity_guarantee_from_draws(rng):
    assert pc.gfsae(rng.normal(0, 0.1, N_DRAWS), 1, 2).nonnegative
    assert not pc.gfsae(rng.normal(0, 1, N_DRAWS), 1, 2).nonnegative


def test_joint_from_draws_alone(rng):
    a = rng.normal(size=N_DRAWS)
    banana = {"a": a, "b": a**2 + rng.normal(size=N_DRAWS), "c": a + rng.normal(size=N_DRAWS)}
    result = pc.gfsae(banana, [1, 1], [1, 0], joint=True)
    assert_close(result, [compute_normal_fsae(1, 3), 3 * NORMAL_ENTROPY])


def test_joint_of_a_funnel(rng):
    log_scale = rng.normal(size=N_DRAWS)
    funnel = {"log_scale": log_scale, "x": rng.normal(0, np.exp(log_scale))}
    assert_close(pc.fsae(funnel, joint=True), compute_normal_fsae(1, 2) + 0.25)


def test_gfsae_estimates_the_normalizer_of_a_function(rng):
    def compute_log_kernel(draws):
        return 7 * np.log(draws["p"]) + 13 * np.log1p(-draws["p"])

    fit = pc.Fit({"p": rng.beta(8, 14, N_DRAWS)}, log_kernel=compute_log_kernel)
    expected = pc.gfsae(stats.beta(8, 14), 1, 3).value
    assert_close(pc.gfsae(fit, 1, 3, joint=True), expected)
    assert_close(pc.gfsae(fit, 1, 3, joint=True, log_normalizer=special.betaln(8, 14)), expected)


def test_gfsae_of_a_model_is_on_the_named_scale(rng):
    import pymc as pm
    import pytensor

    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=[1, 0])
        pm.Normal("mu", 0, 3)
    fit = pc.Fit({"rate": rng.gamma(3, 1 / 3, N_DRAWS), "mu": rng.normal(0, 3, N_DRAWS)}, model)
    parts = (stats.gamma(3, scale=1 / 3), stats.norm(0, 3))
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        result = pc.gfsae(fit, 1, 2, joint=True)
    assert_close(result, sum(pc.gfsae(item, 1, 2).value for item in parts))


@pytest.mark.parametrize(
    ("location", "log_scale"),
    [(lambda y: 9 * y, 0), (lambda y: 3 * y**2, 0), (lambda y: np.sin(2 * y), 0), (np.abs, 1.5)],
)
def test_conditional_on_a_continuous_parameter(location, log_scale, rng):
    y = rng.normal(size=N_DRAWS)
    draws = {"x": location(y) + np.exp(log_scale * y) * rng.normal(size=N_DRAWS), "y": y}
    assert_close(select_x(pc.fsae(draws, given="y")), compute_normal_fsae(1))
    assert_close(pc.entropy(draws["x"], given=y), NORMAL_ENTROPY)


def test_conditional_averages_over_strata(rng):
    y = rng.random(N_DRAWS) < 0.3
    draws = {"x": np.where(y, rng.exponential(size=N_DRAWS), rng.normal(0, 9, N_DRAWS)), "y": y}
    expected = 0.3 * (1 - np.log(2)) + 0.7 * compute_normal_fsae(1)
    assert_close(select_x(pc.fsae(draws, given="y")), expected)


def test_conditional_whose_shape_changes(rng):
    y = rng.uniform(1, 6, N_DRAWS)
    expected = np.mean([pc.fsae(stats.gamma(a)).value for a in np.arange(1.05, 6, 0.1)])
    assert_close(pc.fsae(rng.gamma(y), given=y), expected)


def test_conditional_of_a_discrete_parameter(rng):
    y = rng.random(N_DRAWS)
    assert_close(pc.entropy(rng.random(N_DRAWS) < y, given=y), 0.5)


def test_joint_conditional_on_one_element(rng):
    normal = stats.multivariate_normal(np.zeros(3), 0.8 + 0.2 * np.eye(3))
    result = pc.entropy({"b": normal.rvs((1, N_DRAWS), rng)[None]}, joint=True, given="b[1]")
    assert_close(result, normal.entropy() - NORMAL_ENTROPY)


def test_conditional_of_a_determined_parameter_is_diagnosed(rng):
    y = rng.normal(size=N_DRAWS)
    assert np.isnan(pc.fsae(2 * y, given=y).value)
    assert pc.fsae(np.tanh(y), given=y).diagnosis != ""


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda d: pc.fsae(d, np.nan), InputError, "k must be a finite"),
        (lambda d: pc.fsae(d, "1"), InputError, "k must be a finite"),
        (lambda d: pc.fsae(d, []), InputError, "k must be a finite"),
        (lambda d: pc.fsae(d, np.ones(20_000)), InputError, "limit is 10,000"),
        (lambda d: pc.gfsae(d, [1, 2], [1, 2, 3]), InputError, "for a grid"),
        (lambda d: pc.gfsae(d, 1, 2, log_normalizer=0), InputError, "joint=True"),
        (lambda d: pc.gfsae(d, 1, 2, joint=True, log_normalizer=0), InputError, "no kernel"),
        (lambda d: pc.entropy(pc.Fit(None, log_kernel=d["x"])), InputError, "log_normalizer="),
        (
            lambda d: pc.fsae(pc.Fit(d, log_kernel=np.r_[np.nan, d["x"][1:]]), joint=True),
            InputError,
            "at 1 of",
        ),
        (lambda d: pc.fsae(d, given="z"), MatchError, "'z'; choose from x, y"),
        (lambda d: pc.fsae(d, given=["x", "y"]), InputError, "Every selected"),
        (lambda d: pc.fsae(d, given=d["y"][:50]), MatchError, "has 50 draws"),
        (lambda d: pc.fsae(d, given=np.ones((1, N_DRAWS, 60))), EstimationError, "60 parameters"),
        (lambda d: pc.fsae(stats.norm(), given="y"), InputError, "needs draws"),
    ],
)
def test_invalid_input_is_rejected(call, error, message, rng):
    with pytest.raises(error, match=message):
        call({"x": rng.normal(size=N_DRAWS), "y": rng.normal(size=N_DRAWS)})


def test_error_of_joint_fsae_from_draws_is_calibrated(rng):
    result = [pc.fsae(rng.normal(size=(4, 1000, 4)), joint=True) for _ in range(25)]
    scores = [(item.value - compute_normal_fsae(1, 4)) / item.mcse for item in result]
    assert 0.65 < np.sqrt(np.mean(np.square(scores))) < 1.5
