"""Gaussian process covariances, their Cholesky factors and densities, for many particles at once.

A row of `parameters` holds the process mean (the level) and then the log kernel parameters, in the
order of `CurvePrior.parameter_names`. The matrices are small and many, so the particles are their
last axis, along which the loops are vectorized.
"""

from typing import NamedTuple, Self

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.design.curves.curve import Curve
from pymc_compat.numerics import simd_functions
from pymc_compat.numerics.jit import jit_releasing_gil

# The elements of the stacked matrices that are built at once: 1 MB, for the processor's cache.
MAX_CHUNK_ELEMENTS = 2**17
# Shorter loops over the particles are not worth vectorizing, and longer ones exceed that cache.
MIN_CHUNK_SIZE, MAX_LOOP_LENGTH = 32, 256
# A nugget, relative to the signal variance, that keeps near-noiseless covariances invertible.
SIGNAL_JITTER = 1e-10
# A nugget relative to the variance of the level, which may be far larger than that of the signal.
LEVEL_JITTER = 1e-13


def compute_covariance_rows(
    kernel: str,
    parameters: FloatArray,
    times: FloatArray,
    noise_sd: FloatArray,
    level_variance: float = 0.0,
) -> FloatArray:
    """Return the rows of kernel + noise + `level_variance` for the last ``len(noise_sd)`` times.

    The shape is (row, time, particle).
    """
    log_sigma, *log_shapes = np.ascontiguousarray(parameters.T[1:])
    first_row = len(times) - len(noise_sd)
    offsets = (times - times[:1])[:, None]
    if kernel == "periodic":
        log_beta, log_period = log_shapes
        # The sine of a difference, from one sine and cosine per time.
        phases = offsets * (np.pi * np.exp(-log_period))
        sines, cosines = np.sin(phases), np.cos(phases)
        exponents = sines[first_row:, None] * cosines
        exponents -= cosines[first_row:, None] * sines
        np.square(exponents, out=exponents)
        exponents *= -np.exp(log_beta)
    else:
        exponents = (offsets[first_row:, None] - offsets) ** 2 * (-np.exp(-2 * log_shapes[0]) / 2)
    exponents += 2 * log_sigma
    rows = simd_functions.exp(exponents)
    diagonal = rows.reshape(-1, len(parameters))[first_row :: len(times) + 1]
    diagonal *= 1 + SIGNAL_JITTER
    diagonal += noise_sd[:, None] ** 2 + LEVEL_JITTER * level_variance
    rows += level_variance
    return rows


@jit_releasing_gil
def extend_cholesky_factor(factor: FloatArray, rows: FloatArray) -> None:
    """Overwrite the next `rows` of a matrix with those of its Cholesky factor.

    `factor` is that of the leading block, and may have further particles. Rows that are no longer
    than that block are right-hand sides, and become the solutions of the triangular system.
    """
    row_count, column_count, particle_count = rows.shape
    for start in range(0, particle_count, MAX_LOOP_LENGTH):
        # Unsigned indices need no check for a negative value, which would prevent vectorization.
        low, high = np.uint64(start), np.uint64(min(start + MAX_LOOP_LENGTH, particle_count))
        for i in range(row_count):
            diagonal = len(factor) + i
            for j in range(min(diagonal + 1, column_count)):
                earlier = factor[j] if j < len(factor) else rows[j - len(factor)]
                for k in range(j):
                    for p in range(low, high):
                        rows[i, j, p] -= rows[i, k, p] * earlier[k, p]
                if j < diagonal:
                    for p in range(low, high):
                        rows[i, j, p] /= earlier[j, p]
                else:
                    for p in range(low, high):
                        rows[i, j, p] = np.sqrt(rows[i, j, p])
            rows[i, diagonal + 1 :, low:high] = 0


class WhitenedCurve(NamedTuple):
    """Each particle's Cholesky factor (time, time, particle) and whitened residuals."""

    factor: FloatArray
    innovations: FloatArray

    @classmethod
    def from_curve(
        cls, kernel: str, parameters: FloatArray, curve: Curve, level_variance: float
    ) -> Self:
        """Factorize the covariance of `curve`, for each row of `parameters`."""
        times, values, noise_sd = curve
        factor = compute_covariance_rows(kernel, parameters, times, noise_sd, level_variance)
        extend_cholesky_factor(factor[:0], factor)
        residuals = (values[:, None] - parameters[:, 0])[None]
        extend_cholesky_factor(factor, residuals)
        return cls(factor, residuals[0])


def split_into_chunks(rows: FloatArray, elements_per_row: int) -> list[FloatArray]:
    """Split `rows` so that the work arrays of a chunk have about `MAX_CHUNK_ELEMENTS`."""
    size = max(MIN_CHUNK_SIZE, MAX_CHUNK_ELEMENTS // max(elements_per_row, 1))
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def compute_sequential_log_densities(
    kernel: str, parameters: FloatArray, curve: Curve, level_variance: float = 0.0
) -> FloatArray:
    """Return the log density of each observation given those before it, as (time, particle)."""
    log_densities = []
    for chunk in split_into_chunks(parameters, len(curve.times) ** 2):
        factor, innovations = WhitenedCurve.from_curve(kernel, chunk, curve, level_variance)
        log_scales = simd_functions.log(np.sqrt(2 * np.pi) * factor.diagonal().T)
        log_densities.append(-(innovations**2) / 2 - log_scales)
    return np.concatenate(log_densities, axis=1)
