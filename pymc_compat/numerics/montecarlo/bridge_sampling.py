"""Bridge sampling (Meng and Wong 1996) with the Warp-III transform (Meng and Schilling 2002)."""

import numpy as np
from scipy.special import expit

from pymc_compat._diagnostics import DiagnosticCode, Severity
from pymc_compat.numerics.batch_means import N_BATCHES
from pymc_compat.numerics.density.multivariate.sample import MultivariateSample
from pymc_compat.numerics.montecarlo.normalizer_folds import (
    NONFINITE_KERNEL,
    LogKernelFunction,
    LogNormalizerEstimate,
    compute_log_mean_influences,
    create_failed_estimate,
    standardize_folds,
)

# The relative change in the log normalizer at which the fixed-point iteration stops.
RELATIVE_TOLERANCE = 1e-10

NO_PROPOSAL_OVERLAP = DiagnosticCode(
    "no_proposal_overlap", Severity.FAILURE, "the draws and the proposal do not overlap"
)
BRIDGE_NOT_CONVERGED = DiagnosticCode(
    "bridge_not_converged", Severity.FAILURE, "not converged after max_iter={max_iter}"
)


def estimate_by_bridge_sampling(
    sample: MultivariateSample,
    log_kernel: LogKernelFunction,
    rng: np.random.Generator,
    max_iter: int = 1000,
) -> LogNormalizerEstimate:
    """Estimate the log integral of a kernel from its draws, on an unconstrained scale.

    The kernel is standardized and averaged with its reflection, which removes skewness, and is
    then bridged to a standard normal proposal.
    """
    dimension, folds = len(sample.points), standardize_folds(sample, log_kernel)
    draw_log_ratios, proposal_log_ratios = np.empty((2, len(sample.weights)))
    for fold in folds:
        points = np.vstack([fold.draws, rng.standard_normal(fold.draws.shape)])
        log_sum = np.logaddexp(*fold.log_kernel(np.vstack([points, -points])).reshape(2, -1))
        log_normal = -(np.square(points).sum(axis=1) + dimension * np.log(2 * np.pi)) / 2
        log_ratios = (log_sum - np.log(2) - log_normal).reshape(2, -1)
        draw_log_ratios[fold.rows], proposal_log_ratios[fold.rows] = log_ratios
    value = np.median(draw_log_ratios)
    if not np.isfinite(value) or not np.isfinite(proposal_log_ratios).any():
        return create_failed_estimate(NONFINITE_KERNEL())

    log_size_ratio = np.log(sample.effective_size / len(proposal_log_ratios))
    for _ in range(max_iter):
        proposal_terms = expit(proposal_log_ratios - value + log_size_ratio)
        draw_terms = expit(value - log_size_ratio - draw_log_ratios)
        if not (proposal_terms.any() and draw_terms.any()):
            return create_failed_estimate(NO_PROPOSAL_OVERLAP())
        step = np.log(proposal_terms.mean() / (draw_terms @ sample.weights)) - log_size_ratio
        value += step
        if abs(step) < RELATIVE_TOLERANCE * max(1, abs(value)):
            break
    else:
        return create_failed_estimate(BRIDGE_NOT_CONVERGED(max_iter=max_iter))

    by_draws = compute_log_mean_influences(draw_terms, sample.weights)
    by_proposal = compute_log_mean_influences(proposal_terms, None)
    # Each fold helps to fit the other folds' proposals, which correlates them to second order.
    moment_count = dimension * (dimension + 1) / 2
    fold_covariance = expit(log_size_ratio) ** 2 * moment_count
    fold_covariance /= sample.effective_size**2 * (1 - 1 / len(folds))
    by_proposal = np.copysign(np.sqrt(by_proposal**2 + fold_covariance / N_BATCHES), by_proposal)
    return LogNormalizerEstimate(float(value), np.concatenate([-by_draws, by_proposal]))
