"""Marginal likelihoods under a prior that is known by its draws, against closed forms."""

import numpy as np
import pytest
from scipy import stats

from pymc_compat.inference.marginal_likelihood.estimation import (
    FULL_EFFORTS,
    estimate_marginal_likelihoods,
)
from pymc_compat.inference.marginal_likelihood.integrand import Integrand
from pymc_compat.inference.marginal_likelihood.updating import reweight_draws
from pymc_compat.numerics.montecarlo.tempered_smc import assign_ancestor_groups

NO_COLUMNS = np.empty(0, np.int64)


@pytest.mark.parametrize("is_prior_expensive", [False, True])
@pytest.mark.parametrize("noise_sd", [2.0, 0.01])
def test_log_marginal_likelihoods_are_unbiased(noise_sd, is_prior_expensive, seed_offset):
    rng = np.random.default_rng(seed_offset + 1)
    draws = rng.standard_normal((4000, 3))
    outcomes = rng.normal(draws[:500], noise_sd)

    def compute_densities(indices, points, _include_prior):
        log_likelihood = stats.norm.logpdf(outcomes[indices, None], points, noise_sd)
        return stats.norm.logpdf(points).sum(axis=2), log_likelihood.sum(axis=2)

    integrand = Integrand(compute_densities, draws, NO_COLUMNS, 500, is_prior_expensive)
    groups = assign_ancestor_groups(len(draws))
    estimates = estimate_marginal_likelihoods(integrand, groups, 500, FULL_EFFORTS, rng)
    errors = estimates.log_value - stats.norm.logpdf(outcomes, 0, np.hypot(1, noise_sd)).sum(axis=1)
    shared_error = np.linalg.norm(estimates.group_influences.mean(axis=0))
    assert abs(errors.mean()) < 4 * np.hypot(stats.sem(errors), shared_error)
    assert estimates.variance.mean() < 0.02
    assert errors.var() == pytest.approx(estimates.variance.mean(), rel=0.4)


def test_reweighted_draws_and_their_normalizer_match_the_conjugate_posterior(seed_offset):
    def compute_densities(points):
        return stats.norm.logpdf(points[:, 0]), stats.norm.logpdf(4, points[:, 0], 0.1)

    rng = np.random.default_rng(seed_offset + 1)
    draws, _, log_normalizer = reweight_draws(
        rng.standard_normal((4000, 1)), NO_COLUMNS, compute_densities, rng
    )
    assert log_normalizer == pytest.approx(stats.norm.logpdf(4, 0, np.sqrt(1.01)), abs=0.02)
    assert draws.mean() == pytest.approx(4 / 1.01, abs=0.02)
