"""The partition weighted kernel estimator (Wang, Chen, Kuo and Lewis 2018) on spherical shells."""

import numpy as np
from scipy.special import gammaincinv, gammaln

from pymc_compat._diagnostics import DiagnosticCode, Severity
from pymc_compat.numerics.density.multivariate.sample import MultivariateSample
from pymc_compat.numerics.log_arithmetic import logsumexp
from pymc_compat.numerics.montecarlo.normalizer_folds import (
    NONFINITE_KERNEL,
    LogKernelFunction,
    LogNormalizerEstimate,
    compute_log_mean_influences,
    create_failed_estimate,
    standardize_folds,
)

# The shells have equal probability under a normal posterior, and cover SHELL_COVERAGE of it.
SHELL_COUNT = 20
SHELL_COVERAGE = 0.95
# Points whose kernel is below this quantile of the draws' are excluded from the shells (heuristic).
KERNEL_FLOOR_QUANTILE = 0.01
MIN_PROBES_PER_SHELL = 20

EMPTY_SHELLS = DiagnosticCode("empty_shells", Severity.FAILURE, "no draw lies in the shells")


def estimate_by_partition_weighted_kernel(
    sample: MultivariateSample, log_kernel: LogKernelFunction, rng: np.random.Generator
) -> LogNormalizerEstimate:
    """Estimate the log integral of a kernel from its draws, on an unconstrained scale.

    Uniform probes of each shell estimate its weight, and the fraction of its volume that lies in
    the support; counting the rest would bias the estimate. A region where the kernel is lower
    than at nearly all draws is excluded too, since too few draws fall there to measure it.
    """
    dimension = len(sample.points)
    radii = np.sqrt(2 * gammaincinv(dimension / 2, np.linspace(0, SHELL_COVERAGE, SHELL_COUNT + 1)))
    enclosed_fractions = (radii / radii[-1]) ** dimension
    shell_fractions = np.diff(enclosed_fractions)
    log_ball_volume = dimension * np.log(np.sqrt(np.pi) * radii[-1]) - gammaln(dimension / 2 + 1)
    log_terms, relative_volumes = np.full(len(sample.weights), -np.inf), []
    for fold in standardize_folds(sample, log_kernel):
        shape = max(len(fold.draws) // SHELL_COUNT, MIN_PROBES_PER_SHELL), SHELL_COUNT
        probes = rng.standard_normal((*shape, dimension))
        lengths = (enclosed_fractions[:-1] + shell_fractions * rng.random(shape)) ** (1 / dimension)
        probes *= (radii[-1] * lengths / np.linalg.norm(probes, axis=-1))[..., None]
        at_probes = fold.log_kernel(probes.reshape(-1, dimension)).reshape(shape)
        at_draws = fold.log_kernel(fold.draws)
        # The margin keeps a constant kernel above the floor.
        floor = np.quantile(at_draws, KERNEL_FLOOR_QUANTILE, method="lower") - 0.1
        is_inside = at_probes > floor
        if not is_inside.any():
            return create_failed_estimate(NONFINITE_KERNEL())
        # The optimal weight of a shell is the harmonic mean of the kernel over it.
        is_usable = is_inside.any(axis=0)
        log_inverse_sums = logsumexp(np.where(is_inside, -at_probes, -np.inf)[:, is_usable], axis=0)
        log_weights = np.full(SHELL_COUNT + 1, -np.inf)
        log_weights[:-1][is_usable] = np.log(is_inside.sum(axis=0)[is_usable]) - log_inverse_sums
        log_weights -= log_weights.max()
        volumes = is_inside @ (np.exp(log_weights[:-1]) * shell_fractions)
        relative_volumes.append(volumes / volumes.mean())
        shells = np.searchsorted(radii[1:], np.linalg.norm(fold.draws, axis=1))
        log_total = log_ball_volume + np.log(volumes.mean())
        log_terms[fold.rows] = (
            log_weights[shells] - log_total - np.where(at_draws > floor, at_draws, np.inf)
        )
    if not np.isfinite(maximum := log_terms.max()):
        return create_failed_estimate(EMPTY_SHELLS())
    terms = np.exp(log_terms - maximum)
    by_draws = compute_log_mean_influences(terms, sample.weights)
    by_probes = compute_log_mean_influences(np.concatenate(relative_volumes), None)
    value = float(-maximum - np.log(terms @ sample.weights))
    return LogNormalizerEstimate(value, np.concatenate([-by_draws, by_probes]))
