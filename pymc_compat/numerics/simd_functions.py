"""Elementary functions of float64 arrays, written as branch-free loops that numba vectorizes.

Without AVX-512, NumPy and SciPy call the C library once per element, which dominates the cost of a
log likelihood. These take a third to a tenth of that time. Their error is a few units in the last
place of the result, plus the effect of a rounding error in the argument.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from pymc_compat._typing import FloatArray
from pymc_compat.numerics.jit import jit_releasing_gil

_LOG_2 = math.log(2)
# Taylor coefficients of (exp(r) - 1) / r, highest order first; exact for |r| <= log(2) / 2.
_EXPM1_SERIES = tuple(1 / math.factorial(order) for order in range(12, 0, -1))
# Taylor coefficients of 2 atanh(s) / s in s², highest order first; exact for |s| <= 0.172.
_ATANH_SERIES = tuple(2 / order for order in range(19, 0, -2))
# Coefficients of Stirling's series in 1 / x², highest order first; exact for x >= 8.
_STIRLING_SERIES = (
    -3617 / 122400,
    1 / 156,
    -691 / 360360,
    1 / 1188,
    -1 / 1680,
    1 / 1260,
    -1 / 360,
    1 / 12,
)
_MANTISSA_BITS = 52
_BITS_OF_SQRT_HALF = 0x3FE6A09E667F3BCD
# Composite functions make several passes over blocks of this length, which fit the L1 cache.
_BLOCK_LENGTH = 1024


def exp(values: ArrayLike) -> FloatArray:
    """Return eˣ."""
    result = np.array(values, float, order="C")
    _apply_exp(result.reshape(-1), False)
    return result


def expm1(values: ArrayLike) -> FloatArray:
    """Return eˣ - 1."""
    result = np.array(values, float, order="C")
    _apply_exp(result.reshape(-1), True)
    return result


def log(values: ArrayLike) -> FloatArray:
    """Return log x."""
    result = np.array(values, float, order="C")
    _apply_log(result.reshape(-1), False)
    return result


def log1p(values: ArrayLike) -> FloatArray:
    """Return log(1 + x)."""
    result = np.array(values, float, order="C")
    _apply_log(result.reshape(-1), True)
    return result


def expit(values: ArrayLike) -> FloatArray:
    """Return 1 / (1 + e⁻ˣ)."""
    result = np.array(values, float, order="C")
    _apply_expit(result.reshape(-1))
    return result


def softplus(values: ArrayLike) -> FloatArray:
    """Return log(1 + eˣ)."""
    result = np.array(values, float, order="C")
    _apply_softplus(result.reshape(-1))
    return result


def log1mexp(values: ArrayLike) -> FloatArray:
    """Return log(1 - eˣ), as -log(1 + 1 / (e⁻ˣ - 1))."""
    with np.errstate(divide="ignore", over="ignore"):
        result = -log1p(1 / expm1(np.subtract(0.0, values)))
    return np.where(result == np.inf, np.nan, result)


def power(bases: FloatArray, exponents: FloatArray) -> FloatArray:
    """Return bᵉ, as exp(e log b) if the bases are positive and finite."""
    if exponents.size == 1:
        # NumPy has fast paths for a scalar exponent.
        return np.asarray(bases ** exponents.item())
    if bases.dtype.kind != "f" or not bases.size or not 0 < bases.min() <= bases.max() < np.inf:
        return np.power(bases, exponents)
    return exp(exponents * log(bases))


def gammaln(values: ArrayLike) -> FloatArray:
    """Return log|Γ(x)|, to an absolute error of 1e-14 where it is near 0."""
    result = np.array(values, float, order="C")
    if not result.size or not 0 < result.min() <= result.max() < np.inf:
        return np.asarray(special.gammaln(result))
    _apply_gammaln(result.reshape(-1))
    return result


@jit_releasing_gil
def _evaluate_polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """Apply Horner's rule to the odd and even terms apart, which halves its latency."""
    square, odd, even = x * x, coefficients[0], coefficients[1]
    for i in range(2, len(coefficients), 2):
        odd, even = odd * square + coefficients[i], even * square + coefficients[i + 1]
    return odd * x + even


@jit_releasing_gil
def _apply_exp(values: FloatArray, subtracts_one: bool) -> None:
    """Write x as k log 2 + r, so that eˣ is 2ᵏ eʳ."""
    for i in range(len(values)):
        x = values[i]
        clipped = x if x > -750.0 else -750.0
        clipped = clipped if clipped < 710.0 else 710.0
        k = np.rint(clipped * (1 / _LOG_2))
        r = clipped - k * _LOG_2
        series = r * _evaluate_polynomial(_EXPM1_SERIES, r)
        # Adding to the exponent bits would overflow at either end of the range, so 2ᵏ is split.
        outer = 200 if k > 0 else -200
        inner = np.int64(np.int32(k)) - outer
        scaled = np.int64(np.float64(1 + series).view(np.int64) + (inner << _MANTISSA_BITS))
        result = scaled.view(np.float64) * (2.0**200 if k > 0 else 2.0**-200)
        if subtracts_one:
            result = series if k == 0 else result - 1
        values[i] = result if x == x else x


@jit_releasing_gil
def _apply_log(values: FloatArray, adds_one: bool) -> None:
    """Write x as 2ᵏ m with m in [√½, √2), so that log x is k log 2 + 2 atanh((m - 1) / (m + 1))."""
    for i in range(len(values)):
        argument = values[i]
        x = argument + 1 if adds_one else argument
        is_subnormal = x < 2.0**-1000
        bits = np.float64(x * 2.0**100 if is_subnormal else x).view(np.int64)
        exponent = (bits - _BITS_OF_SQRT_HALF) >> _MANTISSA_BITS
        mantissa = np.int64(bits - (exponent << _MANTISSA_BITS)).view(np.float64)
        k = np.float64(np.int32(exponent)) - (100.0 if is_subnormal else 0.0)
        excess = argument if adds_one and k == 0 else mantissa - 1
        s = excess / (2 + excess)
        result = k * _LOG_2 + s * _evaluate_polynomial(_ATANH_SERIES, s * s)
        result = result if x < np.inf else x
        values[i] = result if x > 0 else (-np.inf if x == 0 else np.nan)


@jit_releasing_gil
def _apply_expit(values: FloatArray) -> None:
    for start in range(0, len(values), _BLOCK_LENGTH):
        block = values[start : start + _BLOCK_LENGTH]
        for i in range(len(block)):
            block[i] = -block[i]
        _apply_exp(block, False)
        for i in range(len(block)):
            block[i] = 1 / (1 + block[i])


@jit_releasing_gil
def _apply_softplus(values: FloatArray) -> None:
    buffer = np.empty(_BLOCK_LENGTH)
    for start in range(0, len(values), _BLOCK_LENGTH):
        block = values[start : start + _BLOCK_LENGTH]
        remainder = buffer[: len(block)]
        for i in range(len(block)):
            remainder[i] = -abs(block[i])
        _apply_exp(remainder, False)
        _apply_log(remainder, True)
        for i in range(len(block)):
            block[i] = remainder[i] + (block[i] if block[i] > 0 else 0.0)


@jit_releasing_gil
def _apply_gammaln(values: FloatArray) -> None:
    """Apply Stirling's series to positive values, after Γ(x + 1) = x Γ(x) has raised them to 8."""
    buffer = np.empty((2, _BLOCK_LENGTH))
    for start in range(0, len(values), _BLOCK_LENGTH):
        block = values[start : start + _BLOCK_LENGTH]
        log_shifted, log_product = buffer[0, : len(block)], buffer[1, : len(block)]
        for i in range(len(block)):
            x = block[i]
            product = x * (x + 1) * (x + 2) * (x + 3) * (x + 4) * (x + 5) * (x + 6) * (x + 7)
            log_product[i] = product if x < 8 else 1.0
            block[i] = log_shifted[i] = x + 8 if x < 8 else x
        _apply_log(log_shifted, False)
        _apply_log(log_product, False)
        for i in range(len(block)):
            x = block[i]
            inverse = 1 / x
            series = _evaluate_polynomial(_STIRLING_SERIES, inverse * inverse)
            stirling = (x - 0.5) * log_shifted[i] - x + math.log(2 * math.pi) / 2 + series * inverse
            block[i] = stirling - log_product[i]
