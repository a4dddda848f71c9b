"""Observed curves."""

from typing import Any, NamedTuple, Self

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat._validation import validate_vector
from pymc_compat.errors import InputError

# Bounds the Cholesky factorization per particle, whose cost is cubic in the length of a curve.
MAX_CURVE_POINTS = 200


class Curve(NamedTuple):
    """Observations with known noise standard deviations."""

    times: FloatArray
    values: FloatArray
    noise_sd: FloatArray

    @classmethod
    def from_input(cls, curve: Any, name: str) -> Self:
        """Validate the argument `name`, which is a tuple (times, values, noise_sd)."""
        if not isinstance(curve, tuple | list | np.ndarray) or len(curve) != 3:
            raise InputError(f"{name} must be a tuple (times, values, noise_sd)")
        times = validate_vector(curve[0], f"times of {name}")
        validate_curve_length(len(times), name)
        values = validate_vector(curve[1], f"values of {name}", len(times), "time")
        return cls(times, values, validate_noise_sd(curve[2], f"noise_sd of {name}", len(times)))


def validate_curve_length(point_count: int, name: str) -> None:
    """Raise `InputError` if a curve is too long for exact Gaussian process inference."""
    if point_count > MAX_CURVE_POINTS:
        raise InputError(
            f"{name} makes a curve of {point_count} points; bin it to {MAX_CURVE_POINTS}"
        )


def validate_noise_sd(noise_sd: Any, name: str, point_count: int) -> FloatArray:
    """Return one positive standard deviation per point, from a scalar or a vector."""
    values = validate_vector(noise_sd, name, point_count if np.ndim(noise_sd) else None, "time")
    if (values <= 0).any():
        raise InputError(f"{name} must be positive, but holds {values.min():g}")
    return np.broadcast_to(values, point_count)
