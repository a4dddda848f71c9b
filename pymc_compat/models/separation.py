"""Reparameterize the coefficients that binary data bound on one side only.

With a zero cell or separation, such a posterior is as wide as the prior on one side, and falls
within one unit of log odds on the other. NUTS adapts to the first scale and diverges at the second.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import linalg, optimize, special

from pymc_compat._typing import FloatArray
from pymc_compat.models.transforms import Hyperbolic, Standardized
from pymc_compat.numerics.log_arithmetic import logsumexp

# A coefficient's posterior SD given the others is about 1 with one event, and 4 with none.
MIN_SEPARATED_SD = 1.5
# The slope of `Hyperbolic` on the unbounded side, per prior SD of the log odds, and its limit.
SLOPE_PER_PRIOR_SD, MAX_SLOPE = 2, 100


def create_separation_transform(
    design: FloatArray,
    events: FloatArray,
    trials: FloatArray,
    prior_sd: float,
    conversion: FloatArray,
) -> Any:
    """Return the transform of a logistic regression's coefficients, or None without separation.

    The coefficients have independent N(0, `prior_sd`²) priors, and the log odds are
    ``design @ conversion @ coefficients``. For one coefficient, `conversion` may be a scalar array.
    """
    matrix = np.atleast_2d(conversion)
    prior_covariance = prior_sd**2 * matrix @ matrix.T
    root = np.linalg.inv(matrix) / prior_sd
    prior_precision = root.T @ root
    mode = _find_mode(design, events, trials, prior_precision)
    has_intercept = (design[trials > 0, 0] == 1).all()
    if len(mode) > 1 and has_intercept and events.any() != (trials - events).any():
        sign = -1 if events.any() else 1
        return _create_constant_outcome_transform(
            design, trials, sign * matrix, sign * mode, np.sqrt(prior_covariance[0, 0])
        )
    information = trials * special.expit(design @ mode) * special.expit(-design @ mode)
    precisions = information @ design**2 + prior_precision.diagonal()
    (columns,) = np.nonzero(precisions < MIN_SEPARATED_SD**-2)

    patterns, index = np.unique(design[:, columns], axis=0, return_inverse=True)
    has_event, has_non_event = (np.bincount(index, x) > 0 for x in (events, trials - events))
    # Each sign makes the likelihood of its rows fall as their signed log odds rise.
    signs = np.where(has_event, -1, 1) * (has_event != has_non_event)
    if not len(columns) or not signs.any():
        return None
    # The log odds of the most informative rows replace the coefficients. The unit vectors have
    # negligible weight, and only complete the basis.
    candidates = np.vstack([signs[:, None] * patterns, np.eye(len(columns))])
    weights = np.r_[np.sqrt(np.bincount(index, information)), np.full(len(columns), 1e-8)]
    pivots = linalg.qr(candidates.T * weights, mode="r", pivoting=True)[-1][: len(columns)]
    basis, is_bounded = np.eye(len(mode)), np.zeros(len(mode), bool)
    basis[np.ix_(columns, columns)] = candidates[pivots]
    is_bounded[columns] = pivots < len(patterns)
    prior_sds = np.sqrt(np.vecdot(basis @ prior_covariance, basis))
    slopes = np.clip(is_bounded * SLOPE_PER_PRIOR_SD * prior_sds, 1, MAX_SLOPE)
    shape = conversion.shape[:1]
    return pm.distributions.transforms.Chain(
        [
            Standardized((basis @ matrix).reshape(conversion.shape)),
            Hyperbolic((basis @ mode).reshape(shape), slopes.reshape(shape)),
        ]
    )


def _create_constant_outcome_transform(
    design: FloatArray,
    trials: FloatArray,
    conversion: FloatArray,
    mode: FloatArray,
    intercept_sd: float,
) -> Any:
    """Return the transform for data in which no subject has the outcome that the log odds are of.

    Every row then bounds the coefficients, and the rows may outnumber them. The likelihood depends
    almost only on the expected number of events, whose log replaces the intercept.
    """
    patterns, index = np.unique(design[trials > 0], axis=0, return_inverse=True)
    log_counts = np.log(np.bincount(index, trials[trials > 0]))
    center = np.r_[logsumexp(patterns @ mode + log_counts), np.zeros(len(mode) - 1)]
    slopes = np.ones(len(mode))
    slopes[0] = np.clip(SLOPE_PER_PRIOR_SD * intercept_sd, 1, MAX_SLOPE)
    return pm.distributions.transforms.Chain(
        [
            Standardized(conversion),
            _LogTotalOdds(patterns[:, 1:], log_counts),
            Hyperbolic(center, slopes),
        ]
    )


class _LogTotalOdds(pm.distributions.transforms.Transform):  # type: ignore[misc]
    """Sample the intercept, element 0, as the log of the sum of all subjects' odds."""

    name = "log_total_odds"

    def __init__(self, covariates: FloatArray, log_counts: FloatArray) -> None:
        self.covariates, self.log_counts = covariates, log_counts

    def forward(self, value: Any, *inputs: Any) -> Any:
        return value + self._compute_offset(value)

    def backward(self, value: Any, *inputs: Any) -> Any:
        return value - self._compute_offset(value)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.zeros_like(value)

    def _compute_offset(self, value: Any) -> Any:
        log_odds = pt.dot(value[..., 1:], self.covariates.T) + self.log_counts
        is_intercept = np.arange(self.covariates.shape[1] + 1) == 0
        return is_intercept * pt.logsumexp(log_odds, axis=-1, keepdims=True)


def _find_mode(
    design: FloatArray, events: FloatArray, trials: FloatArray, prior_precision: FloatArray
) -> FloatArray:
    def compute_loss(coefficients: FloatArray) -> tuple[float, FloatArray]:
        log_odds, prior_gradient = design @ coefficients, prior_precision @ coefficients
        loss = trials @ np.logaddexp(0, log_odds) - events @ log_odds
        gradient = (trials * special.expit(log_odds) - events) @ design
        return float(loss + coefficients @ prior_gradient / 2), gradient + prior_gradient

    start, options = np.zeros(design.shape[1]), {"ftol": 0, "gtol": 1e-4}
    result = optimize.minimize(compute_loss, start, jac=True, method="L-BFGS-B", options=options)
    return np.asarray(result.x)
