"""Arithmetic on logarithms, where zero and overflow give infinite results without warnings."""

from typing import Any

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.numerics import simd_functions

# The floor of a log probability in `normalize_log_terms`; its exponential is a normal float32.
MIN_LOG_PROBABILITY = -60.0


def log(values: Any) -> FloatArray:
    """Return the logarithm, treating negative values as rounding errors of 0."""
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(np.maximum(values, 0.0)))


def exp(values: Any) -> FloatArray:
    """Return the exponential, which is infinite on overflow."""
    with np.errstate(over="ignore"):
        return np.asarray(np.exp(values))


def log_abs_expm1(values: Any) -> FloatArray:
    """Return log|eˣ - 1|."""
    return np.asarray(np.maximum(values, 0) + log(-np.expm1(-np.abs(values))))


def logsumexp(values: FloatArray, axis: int = -1) -> FloatArray:
    """Return log Σ eˣ, several times faster than SciPy's general version."""
    maximum = values.max(axis=axis, keepdims=True)
    maximum[~np.isfinite(maximum)] = 0
    total = simd_functions.exp(values - maximum).sum(axis=axis)
    return np.asarray(simd_functions.log(total) + maximum.squeeze(axis))


def normalize_log_terms(log_terms: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the log sum along the first axis, and each term's fraction of it, which is never 0."""
    maximum = log_terms.max(axis=0)
    terms = np.exp(np.maximum(log_terms - maximum, MIN_LOG_PROBABILITY))
    total = terms.sum(axis=0)
    return maximum + np.log(total), terms / total


def sum_scaled_terms(*terms: tuple[Any, Any]) -> tuple[FloatArray, FloatArray]:
    """Add terms (w, e) that each represent w·exp(e), and return the sum in the same form."""
    # A term of 0 must not set the exponent of the sum.
    terms = tuple((factor, np.where(factor == 0, -np.inf, exponent)) for factor, exponent in terms)
    maximum = np.maximum.reduce(np.broadcast_arrays(*(exponent for _, exponent in terms)))
    maximum = np.where(np.isfinite(maximum), maximum, 0.0)
    total = sum(factor * np.exp(exponent - maximum) for factor, exponent in terms)
    return np.asarray(total), maximum


def evaluate_scaled_term(factor: Any, exponent: Any) -> FloatArray:
    """Return ``factor * exp(exponent)``, without intermediate overflow."""
    return np.asarray(np.sign(factor) * exp(log(np.abs(factor)) + exponent))


def replace_nonfinite_with_neg_inf(log_density: Any) -> FloatArray:
    """Treat a point with a NaN or infinite log density as outside the support."""
    return np.where(np.isfinite(log_density), log_density, -np.inf)
