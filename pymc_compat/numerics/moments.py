"""Means and standard deviations of draws, with their batch influences."""

from typing import NamedTuple

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.numerics.batch_means import (
    N_BATCHES,
    assign_batches,
    compute_bessel_factor,
    compute_standard_error,
)
from pymc_compat.numerics.threads import release_worker_lock


class MomentEstimates(NamedTuple):
    """Means and SDs of any shape. Their influences are in units of the SD, on a further axis."""

    mean: FloatArray
    sd: FloatArray
    mean_influences: FloatArray
    sd_influences: FloatArray


class Moments(NamedTuple):
    """One mean and SD, with the standard error of the variance relative to itself."""

    mean: float
    sd: float
    variance_error: float = 0.0


def compute_moments(draws: FloatArray, weights: FloatArray | None) -> Moments:
    """Return the moments of one vector of draws."""
    mean, sd, _, sd_influences = estimate_mean_and_sd(draws, weights)
    return Moments(float(mean), float(sd), 2 * float(compute_standard_error(sd_influences)))


@release_worker_lock()
def estimate_mean_and_sd(draws: FloatArray, weights: FloatArray | None) -> MomentEstimates:
    """Estimate the moments along the last axis. `weights` has one entry per draw and sums to 1."""
    draw_count = draws.shape[-1]
    # With fewer draws than batches, some batches are empty.
    batches, batch_starts = np.unique(assign_batches(draw_count), return_index=True)

    def sum_batches(values: FloatArray) -> FloatArray:
        sums = np.zeros((*values.shape[:-1], N_BATCHES))
        weighted = values if weights is None else values * weights
        sums[..., batches] = np.add.reduceat(weighted, batch_starts, axis=-1)
        return sums / draw_count if weights is None else sums

    # Centring and rescaling first prevents cancellation and overflow in the squares.
    minimum, maximum = draws.min(axis=-1, keepdims=True), draws.max(axis=-1, keepdims=True)
    scale = np.where(maximum > minimum, maximum / 2 - minimum / 2, 1.0)
    residuals = draws - draws[..., :1]
    residuals /= scale
    batch_weights, batch_sums = sum_batches(np.ones(draw_count)), sum_batches(residuals)
    offset = batch_sums.sum(axis=-1, keepdims=True)
    residuals -= offset
    batch_squares = sum_batches(np.square(residuals, out=residuals))
    variance = batch_squares.sum(axis=-1, keepdims=True)
    divisor, bessel_factor = np.where(variance > 0, variance, 1), compute_bessel_factor(draw_count)
    return MomentEstimates(
        (draws[..., :1] + scale * offset)[..., 0],
        (scale * np.sqrt(variance))[..., 0],
        bessel_factor * (batch_sums - offset * batch_weights) / np.sqrt(divisor),
        bessel_factor * (batch_squares - variance * batch_weights) / (2 * divisor),
    )
