"""Fit binned draws by a mixture of two or three normal densities.

A polynomial oscillates beside a narrow mode or an antimode, and would rank its ripples as modes.
"""

import math

import numpy as np
from scipy.optimize import leastsq

from pymc_compat._typing import FloatArray
from pymc_compat.numerics.density.univariate.log_density_regression import (
    LogDensityFit,
    measure_fit,
)
from pymc_compat.numerics.density.univariate.spacings import Bins
from pymc_compat.numerics.jit import jit_holding_gil

# Fewer bins cannot determine the nine parameters of three normals (heuristic).
_MIN_BINS = 24
# A mixture whose cost is this far below the polynomial's needs no other start or component.
_DECISIVE_COST_REDUCTION = 5.0
_ONE_SD_PROBABILITIES = np.array([0.16, 0.5, 0.84])


def select_normal_mixture_fit(bins: Bins, polynomial: LogDensityFit) -> LogDensityFit:
    """Return the best mixture of two or three normals, unless `polynomial` has a lower cost."""
    if len(bins.mass) < _MIN_BINS:
        return polynomial
    total_mass = bins.mass.sum()
    cdf = np.append(0, bins.mass.cumsum()) / total_mass
    lower, median, upper = np.interp(_ONE_SD_PROBABILITIES, cdf, bins.knots)
    knots = (bins.knots - median) / (upper - lower)
    log_widths = np.log(np.diff(bins.knots) + 5e-324)

    def initialize_between(first: float, last: float, share: float = 1.0) -> list[float]:
        """Return the parameters of a normal that has a share of the draws between two ranks."""
        below, center, above = np.interp(first + (last - first) * _ONE_SD_PROBABILITIES, cdf, knots)
        mass = share * (last - first) * total_mass
        return [math.log(mass), center, math.log((above - below) / 2 + 1e-300)]

    def initialize_at_peak(heights: FloatArray, share: float) -> list[float]:
        peak = np.convolve(heights - heights.min(), np.ones(5), "same").argmax()
        rank = min(max(cdf[peak], 0.1), 0.9)
        return initialize_between(rank - 0.1, rank + 0.1, share)

    def compute_cost(fit: LogDensityFit) -> float:
        return fit.compute_cost(polynomial.design_effect)

    def is_decisive(fit: LogDensityFit) -> bool:
        return compute_cost(fit) <= compute_cost(polynomial) - _DECISIVE_COST_REDUCTION

    side_by_side = initialize_between(0, 0.5) + initialize_between(0.5, 1)
    parameters, best = _fit_normals(side_by_side, knots, log_widths, polynomial)
    if not is_decisive(best):
        nested = initialize_between(0, 1, 0.8) + initialize_at_peak(polynomial.log_density, 1)
        candidates = (parameters, best), _fit_normals(nested, knots, log_widths, polynomial)
        parameters, best = min(candidates, key=lambda candidate: compute_cost(candidate[1]))
    if not is_decisive(best) and best.misfit > 0:
        third = initialize_at_peak(np.sqrt(polynomial.precision) * best.residual, 0.3)
        _, three_normals = _fit_normals([*parameters, *third], knots, log_widths, polynomial)
        best = min(best, three_normals, key=compute_cost)
    return min(polynomial, best, key=compute_cost)


# MINPACK also inverts the Hessian, which overflows if a component has moved outside the bins.
@np.errstate(over="ignore", invalid="ignore")
def _fit_normals(
    start: list[float], knots: FloatArray, log_widths: FloatArray, polynomial: LogDensityFit
) -> tuple[FloatArray, LogDensityFit]:
    """Fit normals to the data of `polynomial`, and return their parameters and their fit."""
    precision, size = polynomial.precision, len(start)
    inverse_sd = np.sqrt(precision)
    target = polynomial.log_density + polynomial.residual + log_widths

    def evaluate(parameters: FloatArray) -> FloatArray:
        table = np.zeros((1 + size, len(target)))
        _compute_residuals(parameters, knots, target, inverse_sd, table)
        return table

    parameters, *_ = leastsq(
        lambda trial: evaluate(trial)[0],
        start,
        Dfun=lambda trial: evaluate(trial)[1:],
        col_deriv=True,
        full_output=True,
        ftol=1e-4,
        maxfev=30,
    )
    table = evaluate(parameters)
    residual = -table[0] / inverse_sd
    fitted = target - residual - log_widths
    misfit, depth = measure_fit(fitted, residual, precision, size, polynomial.design_effect)
    return parameters, polynomial._replace(
        log_density=fitted,
        residual=residual,
        alternatives=fitted[None],
        basis=np.linalg.qr(table[1:].T).Q.T / inverse_sd,
        n_value_terms=size,
        rank_weight=0.0,
        size=size,
        misfit=float(misfit),
        antimode_depth=float(depth),
    )


@jit_holding_gil
def _compute_residuals(
    parameters: FloatArray,
    knots: FloatArray,
    target: FloatArray,
    inverse_sd: FloatArray,
    table: FloatArray,
) -> None:
    """Write the standardised error of each bin's log mass to row 0, and its Jacobian below it.

    `parameters` are each normal's log mass, mean and log SD. `table` starts as zeros.
    """
    for first in range(0, len(parameters), 3):
        weight = math.exp(min(parameters[first], 30.0))
        inverse_scale = math.exp(-max(-30.0, min(parameters[first + 2], 30.0)))
        last_z = last_tail = last_height = 0.0
        for knot in range(len(knots)):
            z = max(-30.0, min((knots[knot] - parameters[first + 1]) * inverse_scale, 30.0))
            # The nearer tail keeps its precision. It is negative on the right.
            tail = weight * math.copysign(math.erfc(abs(z) / math.sqrt(2)) / 2, -z)
            height = weight * math.exp(-z * z / 2) / math.sqrt(2 * math.pi)
            if knot:
                crosses_mean = math.copysign(0.5, z) - math.copysign(0.5, last_z)
                mass = tail - last_tail + weight * crosses_mean
                table[0, knot - 1] += mass
                table[first + 1, knot - 1] = mass
                table[first + 2, knot - 1] = (last_height - height) * inverse_scale
                table[first + 3, knot - 1] = last_z * last_height - z * height
            last_z, last_tail, last_height = z, tail, height
    for j in range(len(target)):
        mass = max(table[0, j], 1e-250)
        table[0, j] = inverse_sd[j] * (math.log(mass) - target[j])
        for row in range(1, len(table)):
            table[row, j] *= inverse_sd[j] / mass
