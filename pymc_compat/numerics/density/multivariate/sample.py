"""Weighted draws of several parameters: their whitening and their effective sample size."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pymc_compat._typing import BoolArray, FloatArray
from pymc_compat.numerics.batch_means import compute_mean_with_influences

# A parameter with at most this many distinct values is stratified on; with more, it is smoothed.
# Heuristic.
MAX_DISCRETE_LEVELS = 12
# Relative increase of a diagonal that keeps a singular moment matrix positive definite.
RIDGE = 1e-12


@dataclass(frozen=True, eq=False)
class MultivariateSample:
    """Points of shape (dimension, n), weights that sum to one, and their effective sample size."""

    points: FloatArray
    weights: FloatArray
    effective_size: float

    def with_points(self, points: FloatArray) -> Self:
        """Return the same draws in other coordinates."""
        return type(self)(points, self.weights, self.effective_size)

    def select_draws(self, mask: BoolArray) -> Self:
        """Return the draws where `mask` is true, with renormalized weights."""
        mass = self.weights[mask].sum()
        return type(self)(
            self.points[:, mask], self.weights[mask] / mass, self.effective_size * mass
        )

    def compute_whitening(self) -> tuple[FloatArray, FloatArray]:
        """Return the mean and the inverse Cholesky factor of the covariance."""
        mean = self.points @ self.weights
        centered = self.points - mean[:, None]
        covariance = (centered * self.weights) @ centered.T
        covariance[np.diag_indices_from(covariance)] *= 1 + RIDGE
        return mean, np.linalg.inv(np.linalg.cholesky(covariance))


def estimate_multivariate_ess(points: FloatArray, weights: FloatArray | None) -> float:
    """Return the effective sample size of draws of shape (n, dimension).

    It is the harmonic mean of the batch-means ESS of each coordinate and of its absolute
    deviation, and is at most the ESS of the weights.
    """
    probabilities = get_weights_or_uniform(weights, len(points))
    absolute_deviations = abs(points - probabilities @ points)
    features = np.vstack([points.T, absolute_deviations.T])
    means, influences = compute_mean_with_influences(features, weights)
    variances = np.square(features - means[:, None]) @ probabilities
    is_varying = variances > 0
    inverse_sizes = np.square(influences[is_varying]).sum(axis=1) / variances[is_varying]
    mean_inverse_size = inverse_sizes.mean() if is_varying.any() else 0
    return float(1 / max(mean_inverse_size, probabilities @ probabilities))


def solve_normal_equations(gram: FloatArray, right_side: FloatArray) -> FloatArray:
    """Solve the normal equations of a regression whose terms may be collinear."""
    return np.asarray(np.linalg.solve(gram + np.diag(RIDGE * gram.diagonal()), right_side))


def get_weights_or_uniform(weights: FloatArray | None, n_draws: int) -> FloatArray:
    """Return `weights`, or `n_draws` equal weights if it is None."""
    return np.full(n_draws, 1 / n_draws) if weights is None else weights
