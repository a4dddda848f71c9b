"""An increasing transform of one coordinate that removes skewness, heavy tails and bounds.

It is a non-negative combination of increasing basis functions, fitted by maximum likelihood.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.optimize import nnls
from scipy.special import ndtr, ndtri, ndtri_exp

from pymc_compat._typing import FloatArray
from pymc_compat.numerics.density.multivariate.sample import (
    RIDGE,
    MultivariateSample,
    solve_normal_equations,
)

_SQRT_TWO_PI = np.sqrt(2 * np.pi)
# The basis, by index: 0 is linear and 1 is arcsinh. 2 to 5 are functions of the distance from the
# lower bound: a log, an offset log, a square root and the exponential's normal score. 6 to 9 are
# the same from the upper bound. 10 is the uniform's normal score.
_N_BASIS_FUNCTIONS = 11
_LOG_INDEX = 2
# Quantile levels that are evenly spaced in normal scores, so tail blocks hold single draws.
_BLOCK_START_LEVELS = np.append(0, ndtr(np.linspace(-4, 4, 100)))
_MAX_NEWTON_STEPS = 20
# Newton's method stops when a step adds less than this to the total log likelihood.
_LOG_LIKELIHOOD_TOLERANCE = 0.2


@dataclass(frozen=True, eq=False)
class _MonotoneBasis:
    """Increasing functions whose non-negative combinations make common distributions normal.

    `extremes` are the minimum and maximum draw, and the bounds lie `margins` outside them.
    """

    extremes: FloatArray
    margins: FloatArray
    median: float
    scale: float
    mean: float

    def __call__(
        self, x: FloatArray, indices: Iterable[int] = range(_N_BASIS_FUNCTIONS)
    ) -> FloatArray:
        """Return values and derivatives at `x` within `extremes`, as (2, function, n)."""
        pairs = (self._evaluate_function(x, index) for index in indices)
        return np.array(list(zip(*pairs, strict=True)))

    def _evaluate_function(self, x: FloatArray, index: int) -> tuple[FloatArray, FloatArray]:
        if index < _LOG_INDEX:
            z = (x - self.median) / self.scale
            if index == 0:
                return z, np.full_like(x, 1 / self.scale)
            return np.arcsinh(z), 1 / (self.scale * np.sqrt(1 + z * z))
        if index == _N_BASIS_FUNCTIONS - 1:
            width = np.ptp(self.extremes) + self.margins.sum()
            z = ndtri(np.minimum((x - self.extremes[0] + self.margins[0]) / width, 1 - 1e-16))
            return z, _SQRT_TWO_PI / width * np.exp(z**2 / 2)
        side, kind = divmod(index - _LOG_INDEX, 4)
        sign, extreme, margin = 1 - 2 * side, self.extremes[side], self.margins[side]
        distance = sign * (x - extreme) + margin
        if kind < 2:
            distance += kind * self.scale / 2
            return sign * np.log(distance), 1 / distance
        if kind == 2:
            return sign * (square_root := np.sqrt(distance)), 0.5 / square_root
        mean_distance = sign * (self.mean - extreme) + margin
        z = -ndtri_exp(-distance / mean_distance)
        return sign * z, _SQRT_TWO_PI / mean_distance * np.exp(z**2 / 2 - distance / mean_distance)


@dataclass(frozen=True, eq=False)
class MonotoneTransform:
    """A fitted transform of coordinate `axis`, extrapolated linearly beyond the draws."""

    axis: int
    basis: _MonotoneBasis
    coefficients: FloatArray

    @property
    def n_parameters(self) -> int:
        """The number of nonzero coefficients, plus one for the bound."""
        return int(np.count_nonzero(self.coefficients)) + 1

    def __call__(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the transformed coordinate and the log Jacobian."""
        clipped = points[self.axis].clip(*self.basis.extremes)
        active = np.flatnonzero(self.coefficients)
        value, slope = self.coefficients[active] @ self.basis(clipped, active.tolist())
        return value + slope * (points[self.axis] - clipped), np.log(slope)


def fit_monotone_transform(sample: MultivariateSample, axis: int) -> MonotoneTransform:
    """Maximize the likelihood that the transformed `axis` is normal, linear in the other axes.

    The sorted draws are grouped into blocks within which each basis function is linearized, so
    that it is evaluated once per block.
    """
    order = np.argsort(sample.points[axis])
    predictors, weights = sample.points.take(order, axis=1), sample.weights[order]
    x, predictors[axis] = predictors[axis].copy(), 1
    lower_quartile, median, upper_quartile = x[np.array([1, 2, 3]) * len(x) // 4]
    scale = (upper_quartile - lower_quartile) or np.ptp(x)
    margins = np.array([x[4] - x[0], x[-1] - x[-5]]) / 2 + 1e-9 * scale
    basis = _MonotoneBasis(x[[0, -1]], margins, median, scale, x @ weights)

    starts = np.unique((len(x) * _BLOCK_START_LEVELS).astype(int))
    sum_blocks = partial(np.add.reduceat, indices=starts, axis=-1)
    masses, weighted_predictors = sum_blocks(weights), predictors * weights
    centers = (sum_blocks(x * weights) / masses).clip(*basis.extremes)
    offsets = x - centers.repeat(np.diff(starts, append=len(x)))
    values, slopes = basis(centers)
    values -= (values @ masses)[:, None]

    # The covariance of the basis functions' residuals from a regression on the predictors.
    covariance = (values * masses) @ values.T
    covariance += (slopes * sum_blocks(offsets**2 * weights)) @ slopes.T
    cross_moments = sum_blocks(weighted_predictors) @ values.T
    cross_moments += sum_blocks(weighted_predictors * offsets) @ slopes.T
    covariance += np.diag(RIDGE * covariance.diagonal())  # Exceeds the rounding error below.
    gram = weighted_predictors @ predictors.T
    covariance -= cross_moments.T @ solve_normal_equations(gram, cross_moments)

    sds = np.sqrt(np.diag(covariance))
    coefficients = _maximize_likelihood(
        covariance / np.outer(sds, sds), slopes / sds[:, None], masses, sample.effective_size
    )
    return MonotoneTransform(axis, basis, coefficients / sds)


def build_log_transform(sample: MultivariateSample, axis: int, origin: float) -> MonotoneTransform:
    """Return the transform log(x - `origin`), for an `origin` below every draw."""
    x = sample.points[axis]
    extremes = np.array([x.min(), x.max()])
    margins = np.array([extremes[0] - origin, 1.0])
    basis = _MonotoneBasis(extremes, margins, 0.0, 1.0, x @ sample.weights)
    return MonotoneTransform(axis, basis, np.eye(_N_BASIS_FUNCTIONS)[_LOG_INDEX])


def _maximize_likelihood(
    covariance: FloatArray, slopes: FloatArray, masses: FloatArray, effective_size: float
) -> FloatArray:
    """Minimize the convex c' covariance c / 2 - mean log(c' slopes) over c >= 0.

    Each Newton step is a non-negative least-squares problem, followed by backtracking.
    """

    def compute_loss(c: FloatArray) -> float:
        return float(c @ covariance @ c / 2 - np.log(c @ slopes + 1e-300) @ masses)

    identity = np.eye(len(covariance))
    coefficients = identity[np.argmax(np.log(slopes) @ masses)]
    loss = compute_loss(coefficients)
    for _ in range(_MAX_NEWTON_STEPS):
        relative_slopes = slopes / (coefficients @ slopes)
        hessian = covariance + (relative_slopes * masses) @ relative_slopes.T
        factor = np.linalg.cholesky(hessian + 1e-9 * np.diag(hessian) * identity)
        target = np.linalg.solve(factor, 2 * relative_slopes @ masses)
        step = nnls(factor.T, target, maxiter=1000)[0] - coefficients
        while (new_loss := compute_loss(coefficients + step)) > loss + 1e-12:
            step /= 2
        coefficients, improvement, loss = coefficients + step, loss - new_loss, new_loss
        if improvement * effective_size < _LOG_LIKELIHOOD_TOLERANCE:
            break
    return np.asarray(coefficients)
