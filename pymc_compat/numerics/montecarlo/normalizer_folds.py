"""The cross-fitted coordinates and the result type that both normalizer estimators use."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pymc_compat._diagnostics import NO_DIAGNOSIS, Diagnosis, DiagnosticCode, Severity
from pymc_compat._typing import BoolArray, FloatArray
from pymc_compat.numerics.batch_means import N_BATCHES, compute_mean_with_influences
from pymc_compat.numerics.density.multivariate.crossfit import N_FOLDS, assign_folds
from pymc_compat.numerics.density.multivariate.sample import MultivariateSample

# Maps points of shape (point, dimension) to an unnormalized log density.
type LogKernelFunction = Callable[[FloatArray], FloatArray]

NONFINITE_KERNEL = DiagnosticCode(
    "nonfinite_kernel", Severity.FAILURE, "the kernel is not finite around the draws"
)


class LogNormalizerEstimate(NamedTuple):
    """A log normalizing constant.

    The first `N_BATCHES` influences are those of the fit's draws, and the rest those of the
    points that the estimator generated.
    """

    value: float
    batch_influences: FloatArray
    diagnosis: Diagnosis = NO_DIAGNOSIS


@dataclass(frozen=True, eq=False)
class StandardizedFold:
    """Held-out draws and the kernel, in coordinates that standardize the other folds."""

    rows: BoolArray
    draws: FloatArray
    log_kernel: LogKernelFunction


def standardize_folds(
    sample: MultivariateSample, log_kernel: LogKernelFunction
) -> list[StandardizedFold]:
    """Split the draws into folds. Standardizing draws by their own moments would add bias."""
    labels = assign_folds(len(sample.weights))
    return [_standardize_fold(sample, labels == fold, log_kernel) for fold in range(N_FOLDS)]


def _standardize_fold(
    sample: MultivariateSample, rows: BoolArray, log_kernel: LogKernelFunction
) -> StandardizedFold:
    mean, whitener = sample.select_draws(~rows).compute_whitening()
    factor, log_jacobian = np.linalg.inv(whitener), -np.log(np.diag(whitener)).sum()
    draws = (sample.points[:, rows].T - mean) @ whitener.T
    return StandardizedFold(
        rows, draws, lambda points: log_kernel(mean + points @ factor.T) + log_jacobian
    )


def compute_log_mean_influences(values: FloatArray, weights: FloatArray | None) -> FloatArray:
    """Return the batch influences of the logarithm of the mean of `values`."""
    mean, influences = compute_mean_with_influences(values, weights)
    return influences / mean


def create_failed_estimate(diagnosis: Diagnosis) -> LogNormalizerEstimate:
    """Return a NaN estimate with the reason for it."""
    return LogNormalizerEstimate(np.nan, np.full(2 * N_BATCHES, np.nan), diagnosis)
