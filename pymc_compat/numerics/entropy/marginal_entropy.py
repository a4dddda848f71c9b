"""GFSAE of one parameter from its fitted `Marginal`, and a tail diagnostic of that estimate.

The estimate is the fitted density's value with a first-order correction from the residuals, so
that a small error in the fitted density does not bias it.
"""

import math

import numpy as np

from pymc_compat._diagnostics import NO_DIAGNOSIS, Diagnosis
from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.numerics.density.univariate.marginal import Marginal
from pymc_compat.numerics.entropy.log_density_distribution import (
    INFINITE_FSAE,
    INFINITE_FSAE_VARIANCE,
    ScalarEstimate,
)
from pymc_compat.numerics.jit import jit_holding_gil

# The fraction of the draws, of highest or lowest density, to which a tail is fitted. Heuristic.
_TAIL_FRACTION = 0.1
# The variance is infinite from a Pareto shape of 0.5. The threshold is lower because the shape
# of a normal's tail is underestimated.
_MAX_FINITE_VARIANCE_SHAPE = 0.4
# The estimated Pareto shape of 1/f above which the support is unbounded, where the limit is 1 or
# more. The estimate is about 0.87 for a normal, and 0.5 for a beta(2, 2).
UNBOUNDED_SUPPORT_SHAPE = 0.7


def estimate_pareto_shape(marginal: Marginal, k: float) -> tuple[float, float]:
    """Return the Pareto shape of the upper tail of f^k, and its standard error.

    E f^k exists if the shape is below 1, and its estimate has a finite variance if below 1/2.
    """
    # A probability mass is bounded above, and also below if even the rarest value is frequent.
    if marginal.kind != "continuous" and (
        k > 0 or marginal.mass[::2].min() * marginal.n_effective > 10
    ):
        return 0.0, 0.0
    order = np.argsort(marginal.log_density if k < 0 else -marginal.log_density)
    slope, sum_of_squares = _fit_tail_slope(
        marginal.empirical_cdf, marginal.log_density, marginal.residual, order
    )
    return -k * slope, abs(k) / math.sqrt(sum_of_squares * marginal.n_effective + 1e-300)


def diagnose_tail(marginal: Marginal, k: float) -> Diagnosis:
    """Report whether f^k has an infinite mean or an infinite variance."""
    shape, error = estimate_pareto_shape(marginal, k)
    # E[1/f] is the length of the support.
    if shape - 2 * error > 1 or (k <= -1 and shape > -UNBOUNDED_SUPPORT_SHAPE * k):
        return INFINITE_FSAE()
    if shape > _MAX_FINITE_VARIANCE_SHAPE and shape > 3 * error:
        return INFINITE_FSAE_VARIANCE()
    return NO_DIAGNOSIS


def estimate_gfsae(marginal: Marginal, k1: float, k2: float) -> ScalarEstimate:
    """Return k₁ H + log E f^k₂ of a continuous or discrete `marginal`."""
    if (diagnosis := diagnose_tail(marginal, k2)).has_code(INFINITE_FSAE):
        return ScalarEstimate(math.inf, diagnosis=diagnosis)
    shannon, shannon_influences, log_moment, moment_influences = _compute_moments(marginal, k2)
    # The first-order error is zero for a flat density. An undetected slope and the uncertain
    # bounds still contribute errors of order 1 / n.
    second_order_error = math.hypot(5 * k2**2, 8 * (k1 - k2)) / marginal.n_effective
    second_order_error += marginal.unresolved_variance * max(k2**2, abs(k1 - k2))
    fsae = max(0.0, k2 * shannon + log_moment)
    influences = k1 * shannon_influences + moment_influences
    if k1 == k2:
        # A sample that misses a tail underestimates both the FSAE and its error. The error is
        # therefore scaled to an FSAE that is about one standard error higher.
        error = math.sqrt(influences @ influences)
        influences *= 1 + error / (fsae + error + 1e-300)
    return ScalarEstimate(fsae + (k1 - k2) * shannon, influences, second_order_error, diagnosis)


def _compute_moments(marginal: Marginal, k: float) -> tuple[float, FloatArray, float, FloatArray]:
    """Return H = -E log f and log E f^k, each followed by its batch influences."""
    mass = marginal.empirical_cdf[1:] - marginal.empirical_cdf[:-1]
    log_density, residual = marginal.log_density, marginal.residual
    influences = marginal.mass_influences
    if np.count_nonzero(mass) < len(mass):
        pieces = np.flatnonzero(mass > 0)
        mass, log_density, residual = mass[pieces], log_density[pieces], residual[pieces]
        influences = influences[pieces]
    mean_log_density, log_powers = mass.dot(log_density), k * log_density
    max_log_power = log_powers[log_powers.argmax()]
    powers = np.exp(log_powers - max_log_power)
    moment = mass.dot(powers)
    return (
        float(-mean_log_density - mass.dot(residual)),
        (mean_log_density - log_density).dot(influences),
        float(max_log_power + math.log(moment) + k * (mass * powers).dot(residual) / moment),
        powers.dot(influences) * ((1 + k) / moment),
    )


@jit_holding_gil
def _fit_tail_slope(
    cdf: FloatArray, log_density: FloatArray, residual: FloatArray, order: IntArray
) -> tuple[float, float]:
    """Regress the observed log density of the first pieces in `order` on their log rank.

    Return the slope and the weighted sum of squares of the centered log ranks.
    """
    total_mass = sum_x = sum_y = sum_xx = sum_xy = 0.0
    for piece in order:
        mass = cdf[piece + 1] - cdf[piece]
        if mass > 0 and total_mass < _TAIL_FRACTION:
            x, y = math.log(total_mass + mass / 2), log_density[piece] + residual[piece]
            total_mass += mass
            sum_x, sum_y = sum_x + mass * x, sum_y + mass * y
            sum_xx, sum_xy = sum_xx + mass * x * x, sum_xy + mass * x * y
    sum_of_squares = sum_xx - sum_x * sum_x / total_mass
    if sum_of_squares < 1e-9:
        return 0.0, 0.0
    return (sum_xy - sum_x * sum_y / total_mass) / sum_of_squares, sum_of_squares
