"""Fit the prior of a class to its curves, by maximum marginal likelihood with Monte Carlo EM.

One curve identifies its mean and amplitude poorly, and fits multiples and aliases of its period
almost equally well. Each curve's likelihood is therefore represented by an importance sample that
covers all its plausible modes, and the EM algorithm reweights them by the prior of the class.
See Wei and Tanner (1990), *A Monte Carlo Implementation of the EM Algorithm*.
"""

import numpy as np

from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.design.curves.covariance import compute_sequential_log_densities
from pymc_compat.design.curves.curve import Curve
from pymc_compat.design.curves.periodogram import find_candidate_periods
from pymc_compat.numerics import log_arithmetic as logs
from pymc_compat.numerics.montecarlo.laplace_approximation import find_modes_by_newton
from pymc_compat.numerics.montecarlo.student_t_mixture import StudentTMixture

# These sizes are heuristics. The importance samples are redrawn once, under the fitted prior.
SAMPLING_ROUND_COUNT = 2
EM_STEPS_PER_ROUND = 30
DRAWS_PER_CURVE = 360
PROPOSAL_COMPONENT_COUNT = 6
# A mode whose log density is this far below the highest has negligible mass, and gets no draws.
MAX_MODE_LOG_DENSITY_GAP = 12
# Log kernel parameters are clipped to this distance from their initial values, to avoid overflow.
MAX_LOG_PARAMETER_CHANGE = 15.0


def fit_prior_moments(
    kernel: str, curves: list[Curve], rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Return the mean and covariance of the parameters of a new curve of the same class."""
    initial_points = [_compute_initial_points(kernel, curve) for curve in curves]
    best_points = np.array([points[0] for points in initial_points])
    mean = np.median(best_points, axis=0)
    cov = np.diag(best_points.var(axis=0) + _compute_parameter_scales(mean) ** 2)
    for _ in range(SAMPLING_ROUND_COUNT):
        samples = [
            _sample_likelihood(kernel, curve, np.vstack([points, mean]), mean, 1.5 * cov, rng)
            for curve, points in zip(curves, initial_points, strict=True)
        ]
        draws, log_weights = (np.array(arrays) for arrays in zip(*samples, strict=True))
        for _ in range(EM_STEPS_PER_ROUND):
            mean, cov = _run_em_step(draws, log_weights, mean, cov)
        # Shrink the correlations, which few curves estimate poorly.
        shrinkage = len(mean) / (len(mean) + len(curves))
        cov = (1 - shrinkage) * cov + shrinkage * np.diag(np.diag(cov))
    return mean, cov * (1 + 1 / len(curves))


def _compute_parameter_scales(parameters: FloatArray) -> FloatArray:
    """Return σ as the scale of the level, and 1 as that of each log kernel parameter."""
    return np.asarray(np.r_[np.exp(parameters[1]), np.ones(len(parameters) - 1)])


def _compute_normal_log_kernel(points: FloatArray, mean: FloatArray, cov: FloatArray) -> FloatArray:
    whitened = (points - mean) @ np.linalg.inv(np.linalg.cholesky(cov)).T
    return np.asarray(-np.square(whitened).sum(axis=-1) / 2)


def _run_em_step(
    draws: FloatArray, log_weights: FloatArray, mean: FloatArray, cov: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Update the prior's moments from `draws` of shape (curve, draw, parameter)."""
    curve_count, _, parameter_count = draws.shape
    log_weights = log_weights + _compute_normal_log_kernel(draws, mean, cov)
    weights = np.exp(log_weights - logs.logsumexp(log_weights)[:, None]).ravel()
    pooled_draws = draws.reshape(-1, parameter_count)
    mean = weights @ pooled_draws / curve_count
    residuals = pooled_draws - mean
    # Bessel's correction keeps the variances from converging to zero.
    cov = (residuals.T * weights) @ residuals / (curve_count - 1)
    return mean, cov + 1e-6 * np.diag(np.diag(cov))


def _compute_initial_points(kernel: str, curve: Curve) -> FloatArray:
    """Return initial values of a curve's parameters, the most plausible first."""
    level = curve.values.mean()
    log_sigma = np.log(max(curve.values.std(), curve.noise_sd.mean()))
    if kernel == "periodic":
        periods = find_candidate_periods(curve)
        return np.array([[level, log_sigma, 0.0, np.log(period)] for period in periods])
    time_span = np.ptp(curve.times)
    length_scales = np.geomspace(time_span / len(curve.times) / 4, time_span, 12)
    grid = np.array([[level, log_sigma, np.log(length)] for length in length_scales])
    return grid[[compute_sequential_log_densities(kernel, grid, curve).sum(axis=0).argmax()]]


def _sample_likelihood(
    kernel: str,
    curve: Curve,
    initial_points: FloatArray,
    mean: FloatArray,
    cov: FloatArray,
    rng: np.random.Generator,
) -> tuple[FloatArray, FloatArray]:
    """Draw around the posterior modes under N(`mean`, `cov`).

    Returns the draws and log(likelihood / proposal), to which any log prior can be added.
    """
    best_point = initial_points[0]
    max_change = np.r_[np.inf, np.full(len(mean) - 1, MAX_LOG_PARAMETER_CHANGE)]

    def compute_log_likelihood(points: FloatArray) -> FloatArray:
        rows = points.reshape(-1, len(mean)).clip(best_point - max_change, best_point + max_change)
        terms = compute_sequential_log_densities(kernel, rows, curve)
        return np.asarray(terms.sum(axis=0).reshape(points.shape[:-1]))

    def compute_log_posterior(_: IntArray, points: FloatArray) -> FloatArray:
        return compute_log_likelihood(points) + _compute_normal_log_kernel(points, mean, cov)

    scales = _compute_parameter_scales(best_point)
    if kernel == "periodic":
        # A change of period shifts the last cycle by that change times the number of cycles.
        scales[-1] = min(0.2 * np.exp(best_point[-1]) / np.ptp(curve.times), 1)
    modes, scale_factors, log_densities = find_modes_by_newton(
        compute_log_posterior, initial_points, 0.2 * np.diag(scales)
    )
    # The equally weighted components cycle through the plausible modes, the highest first.
    order = np.argsort(-log_densities)
    is_plausible = log_densities[order] > log_densities.max() - MAX_MODE_LOG_DENSITY_GAP
    selected = np.resize(order[is_plausible], PROPOSAL_COMPONENT_COUNT)
    weights = np.full((1, PROPOSAL_COMPONENT_COUNT), 1 / PROPOSAL_COMPONENT_COUNT)
    proposal = StudentTMixture(modes[None, selected], 1.2 * scale_factors[None, selected], weights)
    draws = proposal.draw_points(DRAWS_PER_CURVE, rng)
    return draws[0], (compute_log_likelihood(draws) - proposal.compute_log_density(draws))[0]
