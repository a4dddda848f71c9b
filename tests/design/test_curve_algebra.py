"""The vectorized Gaussian process algebra, against SciPy one particle at a time."""

import numpy as np
import pytest
from scipy import special, stats

from pymc_compat.design import CurvePrior
from pymc_compat.design.curves.covariance import compute_sequential_log_densities
from pymc_compat.design.curves.curve import Curve
from pymc_compat.design.curves.posterior import CurvePosterior

PARTICLE_COUNT = 300


def compute_joint_log_density(prior, parameters, times, values):
    level, sigma, *shape = parameters[0], *np.exp(parameters[1:])
    lags = times[:, None] - times
    if prior.kernel == "periodic":
        exponents = -shape[0] * np.sin(np.pi * lags / shape[1]) ** 2
    else:
        exponents = -((lags / shape[0]) ** 2) / 2
    cov = sigma**2 * np.exp(exponents) + prior.level_variance + 0.1**2 * np.eye(len(times))
    return stats.multivariate_normal.logpdf(values, np.full(len(times), level), cov)


@pytest.mark.parametrize(("kernel", "size"), [("periodic", 4), ("squared_exponential", 3)])
def test_densities_of_a_curve_and_of_its_continuation(kernel, size):
    rng = np.random.default_rng(0)
    prior = CurvePrior(kernel, np.zeros(size), 0.1 * np.eye(size))
    times, values = 50_000 + rng.uniform(0, 9, 7), rng.standard_normal(7)
    curve = Curve(times[:5], values[:5], np.full(5, 0.1))
    initial = CurvePosterior.from_prior(prior, PARTICLE_COUNT, rng)
    parameters = prior.transform_particles(initial.particles)
    past, joint = (
        np.array([compute_joint_log_density(prior, x, times[:n], values[:n]) for x in parameters])
        for n in (5, 7)
    )
    terms = compute_sequential_log_densities(kernel, parameters, curve, prior.level_variance)
    np.testing.assert_allclose(terms.sum(axis=0), past, rtol=1e-6)

    posterior = CurvePosterior(prior, initial.particles, initial.group_ids, curve)
    mixture = posterior.predict_outcomes(np.column_stack([times[5:], [0.1, 0.1]]))
    log_density, *_ = mixture.estimate_loo_log_density(np.tile(values[5:], (2, PARTICLE_COUNT, 1)))
    others = np.where(np.eye(PARTICLE_COUNT), -np.inf, joint - past)
    expected = special.logsumexp(others, axis=1) + np.log(2 * np.pi / (PARTICLE_COUNT - 1))
    np.testing.assert_allclose(log_density, [expected, expected], atol=1e-5)
