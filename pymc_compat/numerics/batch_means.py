"""Monte Carlo error by the method of batch means (Flegal and Jones 2010, Ann. Statist. 38:1034).

The draws are cut into `N_BATCHES` runs of consecutive draws. The *influence* of a batch on an
estimate is its first-order contribution to that estimate's error. The sum of the squared influences
is the variance, autocorrelation included. Influences are linear, so those of a function of
estimates follow from the chain rule.
"""

import numpy as np

from pymc_compat._typing import FloatArray, IntArray

# A standard error then has a relative error of 13%, and a batch of 4 x 1,000 draws has 125.
N_BATCHES = 32


def assign_batches(n_draws: int) -> IntArray:
    """Return the batch index of each draw, for draws in chain-major order."""
    return np.arange(n_draws, dtype=np.int64) * N_BATCHES // n_draws


def compute_bessel_factor(n_draws: int) -> float:
    """Return the square root of Bessel's correction for the number of non-empty batches."""
    batch_count = min(n_draws, N_BATCHES)
    return float(np.sqrt(batch_count / max(batch_count - 1, 1)))


def compute_mean_with_influences(
    values: FloatArray, weights: FloatArray | None = None
) -> tuple[FloatArray, FloatArray]:
    """Return the mean over the last axis and its influences.

    Parameters
    ----------
    values : array of shape (..., n_draws)
        Draws in chain-major order.
    weights : array of shape (n_draws,), optional
        Weights that sum to one.

    Returns
    -------
    mean : array of shape (...)
    influences : array of shape (..., N_BATCHES)
    """
    n_draws = values.shape[-1]
    weights = np.full(n_draws, 1 / n_draws) if weights is None else weights
    mean = values @ weights
    residuals = values - mean[..., None]
    residuals *= weights
    # With fewer draws than batches, some batches are empty.
    starts = np.flatnonzero(np.diff(batches := assign_batches(n_draws), prepend=-1))
    influences = np.zeros((*values.shape[:-1], N_BATCHES))
    influences[..., batches[starts]] = np.add.reduceat(residuals, starts, axis=-1)
    return mean, influences * compute_bessel_factor(n_draws)


def compute_standard_error(influences: FloatArray) -> FloatArray:
    """Return the Monte Carlo standard error that influences along the last axis imply."""
    return np.asarray(np.sqrt(np.square(influences).sum(axis=-1)))
