import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.joint import POSTERIORS
from pymc_compat.numerics.batch_means import compute_mean_with_influences
from pymc_compat.numerics.density.multivariate.conditional_affine import ConditionalAffineFitter
from pymc_compat.numerics.density.multivariate.crossfit import (
    N_FOLDS,
    assign_folds,
    compute_covariance_correction,
    compute_jackknife_influences,
    fit_cross_fitted_density,
    select_out_of_fold,
)
from pymc_compat.numerics.density.multivariate.density import fit_density
from pymc_compat.numerics.density.multivariate.dependence import (
    find_determined_column,
    find_linear_relations,
)
from pymc_compat.numerics.density.multivariate.flow import NormalizingFlow, fit_flow
from pymc_compat.numerics.density.multivariate.monotone_transform import fit_monotone_transform
from pymc_compat.numerics.density.multivariate.normal import NormalMoments, NormalPair
from pymc_compat.numerics.density.multivariate.sample import (
    MultivariateSample,
    estimate_multivariate_ess,
)

N_DRAWS = 4000


@pytest.fixture
def rng(seed_offset):
    return np.random.default_rng(seed_offset)


def to_sample(*rows):
    return MultivariateSample(np.array(rows), np.full(len(rows[0]), 1 / len(rows[0])), len(rows[0]))


def compute_replicates(training, points):
    return fit_cross_fitted_density(training, None, ["a", "b"]).compute_replicates(points)


@given(st.integers(0, 1000), st.integers(1, 6))
def test_whitening_gives_the_identity_covariance(seed, dimension):
    rng = np.random.default_rng(seed)
    points = (rng.normal(size=(200, dimension)).cumsum(axis=1) + 5).T
    weights = rng.dirichlet(np.ones(200))
    mean, whitener = MultivariateSample(points, weights, 100).compute_whitening()
    whitened = whitener @ (points - mean[:, None])
    np.testing.assert_allclose((whitened * weights) @ whitened.T, np.eye(dimension), atol=1e-8)


def test_ess_does_not_count_repeated_draws(rng):
    points = rng.normal(size=(800, 20)).repeat(5, axis=0)
    assert estimate_multivariate_ess(points, None) == pytest.approx(800, rel=0.2)


@pytest.mark.parametrize("distribution", [stats.lognorm(1), stats.expon(), stats.uniform()])
def test_monotone_transform_recovers_normal_scores(distribution, rng):
    scores = rng.normal(size=N_DRAWS)
    sample = to_sample(distribution.ppf(stats.norm.cdf(scores)))
    transformed, _ = fit_monotone_transform(sample, 0)(sample.points)
    assert np.corrcoef(transformed, scores)[0, 1] > 0.998


def test_conditional_affine_transform_recovers_the_noise_of_a_curved_ridge(rng):
    x, noise = rng.normal(size=(2, N_DRAWS))
    sample = to_sample(x, x**2 + noise)
    transformed, _ = ConditionalAffineFitter(sample).fit_nonlinear(1)(sample.points)
    assert np.sqrt(np.mean((transformed - noise) ** 2)) < 0.1


def test_flow_jacobian_matches_finite_differences():
    x, noise = np.random.default_rng(0).normal(size=(2, N_DRAWS))
    sample = to_sample(np.exp(x / 2), x**2 + noise)
    flow = fit_flow(sample, NormalizingFlow(sample.points.mean(axis=1), np.eye(2)))
    points, steps = sample.points[:, :20], 1e-6 * np.eye(2)[:, :, None]
    jacobians = np.array([flow(points + step)[0] - flow(points - step)[0] for step in steps]) / 2e-6
    assert flow.steps
    np.testing.assert_allclose(flow(points)[1], np.linalg.slogdet(jacobians.T)[1], atol=1e-5)


def test_fitted_density_has_a_small_kl_divergence_from_a_curved_ridge(rng):
    x, noise = rng.normal(size=(2, 2 * N_DRAWS))
    points = np.array([x, x**2 + noise])
    estimate = fit_density(to_sample(*points[:, N_DRAWS:])).compute_log_density(points)
    kl = np.mean((stats.norm.logpdf([x, noise]).sum(axis=0) - estimate)[:N_DRAWS])
    assert abs(kl) < 0.01


def test_out_of_fold_scores_do_not_depend_on_their_fold():
    points = np.random.default_rng(0).normal(size=(N_DRAWS, 2))
    fold, changed = assign_folds(len(points)) == 0, points.copy()
    changed[fold] = changed[fold][::-1] * [1, -1]
    before, after = (select_out_of_fold(compute_replicates(p, points)) for p in (points, changed))
    np.testing.assert_allclose(before[fold], after[fold], rtol=1e-4)
    assert not np.allclose(before[~fold], after[~fold], rtol=1e-4)


def test_jackknife_and_batches_give_the_covariance_of_a_mean_with_itself(rng):
    draws, folds = rng.normal(size=(4000, 320)), assign_folds(320)
    fold_means = np.array([draws[:, folds != fold].mean(axis=1) for fold in range(N_FOLDS)])
    batch_influences = compute_mean_with_influences(draws)[1]
    pairs = zip(compute_jackknife_influences(fold_means), batch_influences, strict=True)
    covariances = [a @ b + compute_covariance_correction(a, b) for a, b in pairs]
    assert np.mean(covariances) == pytest.approx(1 / 320, rel=0.07)


@pytest.mark.parametrize("name", ["skewed, 2", "banana, 2", "two modes, 2"])
def test_cross_fitted_density_integrates_to_one(name, rng):
    axis, step = np.linspace(-7, 20, 400, retstep=True)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    masses = np.exp(compute_replicates(POSTERIORS[name][0].draw(rng, 2000), grid)) * step**2
    np.testing.assert_allclose(masses.sum(axis=1), 1, atol=0.01)


def test_linear_relations_name_their_predictors(rng):
    a, b, c = rng.normal(size=(3, 200))
    relations = find_linear_relations(np.column_stack([a, b, c, 2 * a - c + 1, np.full(200, 7.0)]))
    assert {key: value.tolist() for key, value in relations.items()} == {3: [0, 2], 4: []}


@pytest.mark.parametrize(("noise_sd", "expected"), [(0, 2), (0.1, None)])
def test_only_a_noiseless_function_is_determined(noise_sd, expected, rng):
    a, b, noise = rng.normal(size=(3, N_DRAWS))
    points = np.column_stack([a, b, np.sin(a) + b**2 + noise_sd * noise])
    assert find_determined_column(points) == expected


@given(st.integers(1, 30), st.floats(0.01, 2), st.floats(0.01, 5))
def test_normal_region_probabilities_are_noncentral_chi_squared(dimension, shift, variance):
    first = NormalMoments(np.zeros(dimension), np.eye(dimension))
    second = NormalMoments(first.mean + shift, variance * first.covariance)
    levels = np.array([0.1, 0.5, 0.9])
    radii = stats.chi2(dimension).ppf(levels) / variance
    np.testing.assert_allclose(
        NormalPair.from_moments(first, second).compute_region_probabilities(levels),
        stats.ncx2(dimension, dimension * shift**2 / variance).cdf(radii),
        atol=1e-6,
    )
