import numpy as np
import pytest
import xarray as xr
from arviz_base import from_dict
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.signal import lfilter

import pymc_compat as pc
from benchmarks.joint import POSTERIORS, compute_true_compatibility

Normal = stats.multivariate_normal
FIRST, SECOND = Normal([0, 0], [[1, 0.8], [0.8, 1]]), Normal([1, 0.5], [[0.5, 0], [0, 1]])
LEVELS = np.arange(1, 10) / 10


def simulate_draws(distribution, seed):
    return {"x": distribution.rvs((4, 1000), np.random.default_rng(seed))}


def simulate_kernel_fit(distribution, seed):
    return pc.Fit(
        simulate_draws(distribution, seed), log_kernel=lambda d: distribution.logpdf(d["x"])
    )


def compute_directed_m(inside):
    return 100 * stats.entropy(np.diff(inside, prepend=0, append=1)) / np.log(10)


def compute_spherical_m(dimension, squared_shift, variance):
    radii = stats.chi2(dimension).ppf(LEVELS)
    return compute_directed_m(stats.ncx2(dimension, squared_shift / variance).cdf(radii / variance))


@pytest.mark.parametrize(
    ("dimension", "shift", "variance"), [(1, 1, 1), (2, 0.5, 0.3), (20, 0.4, 1.2), (2, 0.835, 1e-4)]
)
def test_normals_are_exact(dimension, shift, variance):
    pair = Normal(np.zeros(dimension)), Normal(np.full(dimension, shift), variance)
    result = pc.compatibility(*pair, joint=True, directed=True)
    assert result.value == pytest.approx(
        compute_spherical_m(dimension, dimension * shift**2, variance), abs=1e-5
    )
    assert result.mcse == 0


@pytest.mark.parametrize("dimension", [1, 5, 10])
def test_expected_compatibility_and_conflict_of_equal_studies(dimension):
    pair = Normal(np.zeros(dimension)), Normal(np.ones(dimension))
    row = pc.summary(*pair, joint=True).loc["joint"]
    median = 2 * stats.chi2(dimension).median()
    assert row["compat_expected"] == pytest.approx(
        compute_spherical_m(dimension, median, 1), abs=1e-4
    )
    assert row["conflict_p"] == pytest.approx(stats.chi2(dimension).sf(dimension / 2))


def test_pooled_shift_is_tested_against_the_reduction_in_covariance():
    row = pc.summary(Normal([0, 0]), pooled=Normal([1, 0], 0.5), joint=True).loc["joint"]
    assert row["conflict_p"] == pytest.approx(np.exp(-1))
    assert row["gain"] == pytest.approx(compute_spherical_m(2, 1, 0.5) - 100)
    row = pc.summary(Normal([0, 0]), pooled=Normal([1, 0], [0.5, 1]), joint=True).loc["joint"]
    assert np.isnan(row["conflict_p"])
    assert "did not clearly fall" in row["diagnosis"]


@given(st.integers(0, 1000))
def test_symmetry_ranges_and_affine_invariance(seed):
    rng = np.random.default_rng(seed)
    means, factors = rng.normal(size=(2, 3)), rng.normal(size=(3, 3, 6))
    covariances = factors @ factors.transpose(0, 2, 1) / 6
    a, b = map(Normal, means, covariances[:2], strict=True)
    A = covariances[2]
    transformed = [Normal(A @ item.mean + 1, A @ item.cov @ A) for item in (b, a)]
    result = pc.compatibility(a, b, joint=True).value
    assert 0 <= result <= 100
    assert pc.compatibility(*transformed, joint=True).value == pytest.approx(result, abs=1e-4)
    assert abs(pc.information_gain(a, b, joint=True).value) <= 100


@pytest.mark.parametrize(
    "forms",
    [
        (simulate_draws, simulate_draws),
        (simulate_kernel_fit, simulate_kernel_fit),
        (lambda d, _: d, simulate_draws),
    ],
    ids=["draws", "kernels", "mixed"],
)
def test_every_column_agrees_with_the_exact_row(forms, seed_offset):
    pooled = Normal([0.2, 0.1], FIRST.cov / 3)
    exact = pc.summary(FIRST, SECOND, pooled=pooled, joint=True).loc["joint"]
    fits = (
        forms[0](FIRST, seed_offset),
        forms[1](SECOND, seed_offset + 1),
        forms[1](pooled, seed_offset + 2),
    )
    row = pc.summary(*fits[:2], pooled=fits[2], joint=True).loc["joint"]
    for column in ("compat", "gain", "fsae_ref", "fsae_other", "fsae_pooled"):
        assert abs(row[column] - exact[column]) <= 4 * row[f"mcse_{column}"], column
    assert row["compat_expected"] == pytest.approx(exact["compat_expected"], abs=1.5)
    assert row["conflict_p"] == pytest.approx(exact["conflict_p"], abs=0.04)
    assert row["diagnosis"] == ""


@pytest.mark.parametrize("name", POSTERIORS)
def test_accuracy_from_draws_alone(name, seed_offset):
    (first, tolerance), rng = POSTERIORS[name], np.random.default_rng(seed_offset)
    second = first.build_alternative()
    result = pc.compatibility(first.sample_chains(rng), second.sample_chains(rng), joint=True)
    assert result.value == pytest.approx(
        compute_true_compatibility(first, second, 100_000), abs=tolerance
    )


def test_error_is_calibrated_under_autocorrelation(seed_offset):
    rng, scores = np.random.default_rng(seed_offset), []
    expected = compute_spherical_m(3, 3, 0.64)
    for _ in range(25):
        a, b = lfilter([0.8], [1, -0.6], rng.normal(size=(2, 4, 550, 3)), axis=2)[:, :, 50:]
        result = pc.compatibility(a, 1 + 0.8 * b, joint=True, directed=True)
        scores.append((result.value - expected) / result.mcse)
    assert 0.6 < np.sqrt(np.mean(np.square(scores))) < 1.4


def test_kernels_work_in_any_dimension(seed_offset):
    first, second = Normal(np.zeros(200)), Normal(np.full(200, 0.25))
    result = pc.compatibility(
        simulate_kernel_fit(first, seed_offset),
        simulate_kernel_fit(second, seed_offset + 1),
        joint=True,
    )
    assert abs(result.value - compute_spherical_m(200, 12.5, 1)) < 4 * result.mcse


def test_kernel_follows_renamed_and_reordered_parameters():
    def relabel_fit(fit, name, arms):
        draws = xr.Dataset({name: (("chain", "draw", "arm"), fit.data["x"])}, {"arm": ["a", "b"]})
        kernel = fit.log_kernel
        return pc.Fit(
            draws.sel(arm=arms), log_kernel=lambda d: kernel({"x": d[name].sel(arm=["a", "b"])})
        )

    a, b = simulate_kernel_fit(FIRST, 0), simulate_kernel_fit(SECOND, 1)
    transformed = relabel_fit(a, "x", ["a", "b"]), relabel_fit(b, "old", ["b", "a"])
    result = pc.compatibility(*transformed, joint=True, rename={"old": "x"})
    assert result.value == pytest.approx(pc.compatibility(a, b, joint=True).value)


def test_different_nuisance_parameters_are_integrated_out(seed_offset):
    def simulate_nuisance_fit(distribution, name, seed):
        draws = simulate_draws(distribution, seed)
        draws[name] = np.random.default_rng(seed + 9).normal(3 * draws["x"][..., 0], 0.1)
        return pc.Fit(
            draws,
            log_kernel=lambda d: (
                distribution.logpdf(d["x"]) - 50 * (d[name] - 3 * d["x"][..., 0]) ** 2
            ),
        )

    result = pc.compatibility(
        simulate_nuisance_fit(FIRST, "u", seed_offset),
        simulate_nuisance_fit(SECOND, "v", seed_offset + 1),
        joint=True,
    )
    assert abs(result.value - pc.compatibility(FIRST, SECOND, joint=True).value) < 4 * result.mcse


def test_one_outlier_does_not_change_the_ranking(seed_offset):
    draws = simulate_draws(FIRST, seed_offset)
    draws["x"][0, 5] = 1e7, -3e5
    result = pc.compatibility(draws, simulate_draws(SECOND, seed_offset + 1), joint=True)
    assert abs(result.value - pc.compatibility(FIRST, SECOND, joint=True).value) < 4 * result.mcse


def test_weighted_draws(seed_offset):
    wide = Normal([0.3, 0.3], 1.5)
    draws = simulate_draws(wide, seed_offset)
    fit = pc.Fit(draws, log_weights=FIRST.logpdf(draws["x"]) - wide.logpdf(draws["x"]))
    result = pc.compatibility(fit, simulate_draws(SECOND, seed_offset + 1), joint=True)
    assert abs(result.value - pc.compatibility(FIRST, SECOND, joint=True).value) < 4 * result.mcse


def test_a_simplex_from_draws_ranks_as_its_kernel_does(seed_offset):
    rng, shapes = np.random.default_rng(seed_offset), np.array([[9, 12, 15], [12, 9, 12]])
    draws = [rng.dirichlet(item, (4, 1000)) for item in shapes]
    kernel_fit = pc.Fit(draws[0], log_kernel=lambda d: np.log(d["x"].values) @ (shapes[0] - 1))
    result, expected = (
        pc.compatibility(first, draws[1], joint=True, directed=True)
        for first in (draws[0], kernel_fit)
    )
    assert abs(result.value - expected.value) < 4 * result.mcse


def test_a_discrete_parameter_from_draws_ranks_as_its_kernel_does(seed_offset):
    rng = np.random.default_rng(seed_offset)
    on = rng.random((2, 4000)) < [[0.3], [0.7]]
    a, b = ({"on": item.astype(int), "x": rng.normal(2 * item, 1 + item)} for item in on)

    def compute_log_kernel(d):
        return stats.bernoulli(0.3).logpmf(d["on"]) + stats.norm(2 * d["on"], 1 + d["on"]).logpdf(
            d["x"]
        )

    result, expected = (
        pc.compatibility(first, b, joint=True, directed=True)
        for first in (a, pc.Fit(a, log_kernel=compute_log_kernel))
    )
    assert abs(result.value - expected.value) < 4 * result.mcse


def test_conflict_is_the_density_rank_even_with_two_modes(seed_offset):
    rng = np.random.default_rng(seed_offset)
    a, b = rng.normal(size=(2, 4, 1000, 2))
    b[..., 0] += rng.choice([-8, 8], size=(4, 1000))
    assert pc.summary(a, b, joint=True).loc["joint", "conflict_p"] < 0.01
    assert pc.summary(a, a, joint=True).loc["joint", "conflict_p"] > 0.95


def test_one_parameter_equals_its_marginal_value():
    a, b = np.random.default_rng(0).gamma([[2], [3]], size=(2, 4000))
    assert pc.compatibility(a, b, joint=True).value == pytest.approx(pc.compatibility(a, b).value)


@pytest.mark.parametrize(
    "derive",
    [np.add, np.multiply, lambda x, y: np.exp(x), lambda x, y: np.logaddexp(0, x) / (5 + y)],
)
def test_a_determined_parameter_is_rejected(derive):
    x, y = np.random.default_rng(0).normal(size=(2, 4000))
    draws = {"x": x, "y": y, "derived": derive(x, y)}
    with pytest.raises(pc.InputError, match="'derived' is determined"):
        pc.compatibility(draws, draws, joint=True)


@pytest.mark.parametrize(
    ("shape", "message"), [((4, 1000, 50), "limit is 30"), ((2, 150, 20), "needs 920 effective")]
)
def test_too_many_parameters_are_rejected_with_a_remedy(shape, message):
    draws = np.random.default_rng(0).normal(size=shape)
    with pytest.raises(pc.EstimationError, match=rf"{message}.*pc\.Fit\(draws, model\)"):
        pc.compatibility(draws, draws, joint=True)


@pytest.mark.parametrize(("units", "variable"), [(2.0, "beta"), (3.0, "beta_original")])
def test_standardized_coefficients_count_once(units, variable):
    def fit(seed, scale):
        original = simulate_draws(FIRST, seed)["x"]
        posterior = {"beta": scale * original, "beta_original": original}
        return from_dict({"posterior": posterior, "constant_data": {"beta_units": scale}})

    table = pc.summary(fit(0, 2.0), fit(1, units), joint=True)
    assert table.attrs["joint"] == [variable]
    assert table.loc["joint", "compat"] > 99.5


def test_invalid_input_is_rejected():
    x, y = np.random.default_rng(0).normal(size=(2, 4000))
    valid = {"x": x, "y": y}
    with pytest.raises(pc.EstimationError, match="'y' has a point mass at 0"):
        pc.compatibility({"x": x, "y": y.clip(0)}, valid, joint=True)
    with pytest.raises(pc.InputError, match="'y' of b has 1 NaN"):
        pc.compatibility(valid, {"x": x, "y": np.append(y[1:], np.nan)}, joint=True)
    with pytest.raises(pc.MatchError, match="3 dimensions"):
        pc.compatibility(valid, Normal(np.zeros(3)), joint=True)
    with pytest.raises(pc.InputError, match="shortest"):
        pc.compatibility(valid, valid, joint=True, method="shortest")


@pytest.mark.parametrize("distribution", [stats.uniform(), stats.trapezoid(0.25, 0.75)])
def test_equal_posteriors_agree_where_the_kernel_has_a_plateau(distribution, seed_offset):
    first, second = (
        pc.Fit(draws, log_kernel=lambda d: distribution.logpdf(d["x"]).sum(axis=-1))
        for draws in distribution.rvs(
            (2, 4, 1000, 2), random_state=np.random.default_rng(seed_offset)
        )
    )
    assert pc.compatibility(first, second, joint=True).value > 99.5


@pytest.mark.parametrize(("trials", "probabilities"), [(1, [0.3, 0.17, 0.4]), (50, [0.3, 0.4])])
def test_independent_discrete_draws_have_no_convergence_diagnosis(
    trials, probabilities, seed_offset
):
    first, second = np.random.default_rng(seed_offset).binomial(
        trials, probabilities, (2, 4, 1000, len(probabilities))
    )
    assert pc.compatibility(first, second, joint=True).diagnosis == ""
