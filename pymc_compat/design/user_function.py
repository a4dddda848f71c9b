"""A user's evidence function, checked for concavity and extrapolated to any log Bayes factor."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.errors import InputError

# The largest |log z| at which the function is called. z³ does not overflow there.
MAX_ABS_LOG_Z = 200.0
# The values of log z at which concavity is checked; they are densest near 0.
LOG_Z_GRID = np.sinh(np.linspace(-1, 1, 1201) * np.arcsinh(MAX_ABS_LOG_Z))


class _PowerLawTail(NamedTuple):
    """V(z) = z^power · (intercept + slope · (log z - boundary)), for log z beyond `boundary`."""

    boundary: float
    power: float
    intercept: float
    slope: float


class ExtrapolatedFunction:
    """A concave function of z, extrapolated as zᵏ (a + b log z) beyond `MAX_ABS_LOG_Z`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        try:
            self._call_at_log(LOG_Z_GRID)
        except TypeError, ValueError:  # The function accepts only scalars, as math.log does.
            self._function = np.vectorize(function, otypes=[float])
        try:
            values = self._call_at_log(LOG_Z_GRID)
        except (TypeError, ValueError, ArithmeticError) as error:
            raise InputError(
                f"evidence must map any positive Bayes factor to one number, but: {error}"
            ) from error
        _require_concave(np.exp(LOG_Z_GRID), values)
        self._tails = [self._fit_tail(-MAX_ABS_LOG_Z), self._fit_tail(MAX_ABS_LOG_Z)]

    def _call_at_log(self, log_z: FloatArray) -> FloatArray:
        with np.errstate(all="ignore"):
            values = np.asarray(self._function(np.exp(log_z)), dtype=float)
        return values.reshape(log_z.shape)

    def _fit_tail(self, boundary: float) -> _PowerLawTail:
        """Fit the tail to the function at log z = `boundary` and at 90% of it."""
        log_z, spacing = np.array([0.9 * boundary, boundary]), 0.1 * boundary
        values = self._call_at_log(log_z)
        if not (np.isfinite(values).all() and values.all()):
            return _PowerLawTail(boundary, 0.0, float(values[1]), 0.0)
        # Rounding to a multiple of 1/60 recovers simple rational powers, so that a factor of
        # log z is attributed to the slope and not to the power.
        power = round(60 * np.diff(np.log(np.abs(values)))[0] / spacing) / 60
        factors = np.sign(values) * np.exp(np.log(np.abs(values)) - power * log_z)
        is_constant = math.isclose(factors[0], factors[1], rel_tol=1e-12)
        slope = 0.0 if is_constant else np.diff(factors)[0] / spacing
        return _PowerLawTail(boundary, power, factors[1], slope)

    def evaluate_scaled(self, log_z: Any) -> tuple[FloatArray, FloatArray]:
        """Return (w, e) such that V(z) = w·exp(e)."""
        flat_log_z = np.ravel(log_z)
        factor = self._call_at_log(np.clip(flat_log_z, -MAX_ABS_LOG_Z, MAX_ABS_LOG_Z))
        exponent = np.zeros(flat_log_z.shape)
        for boundary, power, intercept, slope in self._tails:
            if (is_in_tail := flat_log_z / boundary > 1).any():
                factor = np.where(is_in_tail, intercept + slope * (flat_log_z - boundary), factor)
                exponent = np.where(is_in_tail, power * flat_log_z, exponent)
        return factor.reshape(np.shape(log_z)), exponent.reshape(np.shape(log_z))


def _require_concave(z: FloatArray, values: FloatArray) -> None:
    """Raise `InputError` if the function is undefined, lies below a chord, or is linear."""
    # A steep concave function may overflow to -inf, but only far from z = 1.
    is_finite = np.isfinite(values)
    is_undefined = ~is_finite & ((values != -np.inf) | (np.abs(np.log(z)) < 5))
    if is_undefined.any():
        raise InputError(
            f"evidence is not finite at z = {z[is_undefined][0]:.3g}; "
            "give a concave function that is defined for every positive Bayes factor"
        )
    z, values = z[is_finite], values[is_finite]
    right_weight = (z[1:-1] - z[:-2]) / (z[2:] - z[:-2])
    above_chord = values[1:-1] - (1 - right_weight) * values[:-2] - right_weight * values[2:]
    scale_near_one = np.abs(values[np.abs(np.log(z)) < 1]).max()
    tolerance = 1e-12 * (np.abs(values[:-2]) + np.abs(values[2:]) + scale_near_one)
    if (convex_z := z[1:-1][above_chord < -tolerance]).size:
        nearest_to_one = convex_z[np.abs(np.log(convex_z)).argmin()]
        raise InputError(
            f"evidence is not concave near z = {nearest_to_one:.3g}, so information could be "
            "negative; give a concave function of the Bayes factor z itself"
        )
    if (above_chord <= tolerance).all():
        raise InputError(
            "evidence is a straight line, which gives every design zero information; "
            "give a strictly concave function"
        )
