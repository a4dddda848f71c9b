"""Test draws against a log density by shifting and rescaling them.

By Gibbs' inequality, no invertible map of draws from a density can raise their expected log
density, log Jacobian included. Each map here shifts or rescales one coordinate, and moves the
others along their linear regression on it. That regression comes from the first half of the draws
and is tested on the second, as in many dimensions it would raise the density of its own sample.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from pymc_compat._typing import BoolArray, FloatArray, IntArray
from pymc_compat.numerics.batch_means import compute_mean_with_influences, compute_standard_error

# Replaces a difference of -inf, so that the mean and its standard error stay finite.
_MIN_LOG_RATIO = -1e100


class PerturbationGains(NamedTuple):
    """The rise in the mean log density under each perturbation of one column, and its error."""

    column: int
    gains: FloatArray
    errors: FloatArray


def find_movable_columns(draws: FloatArray, is_continuous: BoolArray) -> BoolArray:
    """Mark the continuous columns that vary in the first half of `draws`."""
    return np.asarray(is_continuous & (np.ptp(draws[: len(draws) // 2], axis=0) > 0))


def iterate_perturbation_gains(
    compute_log_density: Callable[[FloatArray], FloatArray],
    draws: FloatArray,
    is_movable: BoolArray,
    columns: IntArray,
    perturbations: FloatArray,
    max_tested_draws: int,
    weights: FloatArray | None = None,
) -> Iterator[PerturbationGains]:
    """Yield the gains of `columns`. A row of `perturbations` is a shift in SDs and a scale factor.

    Only the columns `is_movable` change. Draws without a finite density are not tested.
    """
    training = draws[: len(draws) // 2]
    tested_count = min(len(draws) - len(training), max_tested_draws)
    indices = np.linspace(len(training), len(draws) - 1, tested_count, dtype=int)
    log_densities = compute_log_density(draws[indices])
    is_finite = np.isfinite(log_densities)
    indices, log_densities = indices[is_finite], log_densities[is_finite]
    points = draws[indices]
    if weights is not None:
        weights = weights[indices] / weights[indices].sum()
    means, sds = training.mean(axis=0), training.std(axis=0)
    residuals = np.where(is_movable, training - means, 0)
    shifts, scales = perturbations.T[:, :, None]
    for column in columns if len(points) else ():
        slopes = residuals[:, column] @ residuals / (len(training) * sds[column])
        steps = shifts + (scales - 1) * (points[:, column] - means[column]) / sds[column]
        moved = (points + steps[..., None] * slopes).reshape(-1, draws.shape[1])
        ratios = compute_log_density(moved).reshape(steps.shape) - log_densities + np.log(scales)
        gains, influences = compute_mean_with_influences(np.fmax(ratios, _MIN_LOG_RATIO), weights)
        yield PerturbationGains(column, gains, compute_standard_error(influences))
