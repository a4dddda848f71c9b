"""Candidate periods of a curve, from a two-harmonic least-squares periodogram.

See VanderPlas (2018), *Understanding the Lomb-Scargle Periodogram*, on multi-term periodograms.
SciPy's `lombscargle` fits one harmonic, and finds the period of a non-sinusoidal curve less often.
"""

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.design.curves.covariance import split_into_chunks
from pymc_compat.design.curves.curve import Curve

# The highest peaks of the periodogram that become candidates. A heuristic.
PEAK_COUNT = 4
# The regression has an intercept, and a sine and a cosine for each harmonic.
HARMONICS = (1, 2)
BASIS_SIZE = 1 + 2 * len(HARMONICS)
# Keeps the regression solvable at frequencies where its basis is collinear.
RIDGE_PENALTY = 0.1


def find_candidate_periods(curve: Curve) -> FloatArray:
    """Return the periods of the highest peaks in order, then twice and half the first."""
    frequencies = _build_frequency_grid(curve.times)
    chunks = split_into_chunks(frequencies, BASIS_SIZE * len(curve.times))
    power = np.concatenate([_compute_power(curve, chunk) for chunk in chunks])
    padded = np.r_[-np.inf, power, -np.inf]
    peaks = np.flatnonzero((power >= padded[:-2]) & (power >= padded[2:]))
    periods = 1 / frequencies[peaks[np.argsort(-power[peaks])[:PEAK_COUNT]]]
    return np.asarray(np.r_[periods, 2 * periods[0], periods[0] / 2])


def _build_frequency_grid(times: FloatArray) -> FloatArray:
    """Return frequencies from half a cycle per curve to ten per mean gap, ten per peak width."""
    gaps, time_span = np.diff(np.unique(times)), np.ptp(times)
    # Times on a regular grid alias the frequencies above its Nyquist frequency.
    is_on_grid = np.allclose(gaps / gaps.min(), np.round(gaps / gaps.min()), rtol=0, atol=1e-6)
    max_frequency = min(10 / gaps.mean(), 0.5 / gaps.min() if is_on_grid else np.inf)
    return np.asarray(np.arange(0.5 / time_span, max_frequency, 0.1 / time_span))


def _compute_power(curve: Curve, frequencies: FloatArray) -> FloatArray:
    """Return the sum of squares that the ridge regression explains at each frequency."""
    phases = 2 * np.pi * np.outer(frequencies, curve.times - curve.times.min())
    # Dividing by order² penalizes the second harmonic more, which favours the fundamental.
    waves = [wave(order * phases) / order**2 for order in HARMONICS for wave in (np.sin, np.cos)]
    basis = np.stack([np.ones_like(phases), *waves], axis=1)
    projections = basis @ (curve.values - curve.values.mean())
    gram = basis @ basis.mT + RIDGE_PENALTY * np.eye(BASIS_SIZE)
    coefficients = np.linalg.solve(gram, projections[..., None])[..., 0]
    return np.asarray((projections * coefficients).sum(axis=1))
