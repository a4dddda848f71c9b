"""Dequantize draws that were rounded to a few digits, as in a CSV file.

Rounding to significant digits makes a lattice whose step changes at every power of ten, so the mass
of a value measures the density only after it is spread over the interval that rounds to it. The
intervals are inferred from the gaps, so they are found after a change of units too.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pymc_compat._typing import BoolArray, FloatArray, IntArray
from pymc_compat.numerics.batch_means import compute_standard_error
from pymc_compat.numerics.density.univariate.grouped_sample import (
    MIN_ATOM_MASS,
    MIN_FINE_LATTICE_SIZE,
    GroupedSample,
    group_draws,
)
from pymc_compat.numerics.density.univariate.marginal import Marginal

# The limits in this module are heuristics.
# The density of a value over its neighbours' that makes it an atom: alone, and if known to be one.
_ATOM_DENSITY_RATIO, _KNOWN_ATOM_DENSITY_RATIO = 5.0, 1.5
# The largest change of the log density across one rounding interval.
_MAX_SLOPE = 5.0
# The error of that change, over the difference between the slopes on the interval's two sides: for
# an inner interval and for one at a bound. Tuned on benchmarks/calibration.py's development set.
_INNER_SLOPE_ERROR, _BOUND_SLOPE_ERROR = 0.25, 1.0
# The variance of the log density beside a bound, per unit of convexity there. Tuned likewise.
_POLE_VARIANCE = 3.0
# Extreme values that are taken to be the bound itself: those of scales, shares and correlations.
_NATURAL_BOUNDS = {-1: (0.0, -1.0, 1.0), 1: (0.0, 1.0, 100.0)}
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class Dequantization(NamedTuple):
    """Draws that are spread over their rounding intervals, and the uncertainty of doing so.

    Attributes
    ----------
    sample : GroupedSample
    lower, widths, mass : array of shape (n_values,)
        The interval of each rounded value, and its probability.
    slope_influences : array of shape (n_values, N_BATCHES)
        The error of the change in log density across each interval, in the form of influences.
    limits : (float, float)
        The range that rounds to the observed values.
    unresolved_variance : float
        As in `Marginal`.
    """

    sample: GroupedSample
    lower: FloatArray
    widths: FloatArray
    mass: FloatArray
    slope_influences: FloatArray
    limits: tuple[float, float]
    unresolved_variance: float

    def add_uncertainty(self, marginal: Marginal) -> Marginal:
        """Add the error of the shape within each interval to a Marginal of `sample`."""
        indices = (self.lower.searchsorted(marginal.knots, "right") - 1).clip(0)
        # A slope moves mass within its interval, most of all across the interval's median.
        start, stop = marginal.evaluate_cdf(
            np.concatenate([self.lower[indices], (self.lower + self.widths)[indices]]), 0
        )[0].reshape(2, -1)
        shares = ((marginal.cdf - start) / (stop - start + 1e-300)).clip(0, 1)
        slopes = self.slope_influences[indices]
        moved = (self.mass[indices] * shares * (1 - shares) / 2)[:, None] * slopes
        lower_limit, upper_limit = marginal.support_limits
        return replace(
            marginal,
            cdf_influences=marginal.cdf_influences + moved,
            support_limits=(min(lower_limit, self.limits[0]), max(upper_limit, self.limits[1])),
            is_dequantized=True,
            unresolved_variance=self.unresolved_variance,
        )


def is_decimal_lattice(origin: float, step: float) -> bool:
    """Return whether a lattice is that of rounding to tenths, hundredths, tens and so on.

    Rounding to units is excluded, since it cannot be distinguished from counts.
    """
    if not 1e-13 < step < 1e13 or 0.5 < step < 2:
        return False
    unit = 10.0 ** round(math.log10(step))
    return abs(step / unit - 1) < 1e-3 and abs(origin / unit - round(origin / unit)) < 0.01


def dequantize(
    sample: GroupedSample, step: float, known_atoms: FloatArray | None
) -> Dequantization | None:
    """Spread rounded draws over their rounding intervals, or return None if they are not rounded.

    A lattice of constant `step` may also hold counts in some unit. It is left unchanged unless the
    parameter is known to have a density, which contains the atoms `known_atoms`.
    """
    values, repeats = sample.values, sample.total_run_count - len(sample.values)
    min_values = MIN_FINE_LATTICE_SIZE if known_atoms is None else 2 if step else 4
    if len(values) < min_values or repeats < MIN_ATOM_MASS * sample.total_run_count:
        return None
    gaps = values[1:] - values[:-1]
    if known_atoms is None and step and gaps.max() < 2.5 * step:
        return None
    is_even = np.zeros(len(values), dtype=bool)
    is_even[1:-1] = np.abs(gaps[1:] - gaps[:-1]) < 0.005 * gaps[1:]
    if known_atoms is None and _may_be_counts(sample, step, is_even):
        return None

    # A gap that is wider than those on both sides is not a step of the lattice.
    half_steps = np.full(len(gaps), step / 2)
    if len(gaps) > 2:
        adjacent = np.r_[10 * gaps[1], np.maximum(gaps[:-2], gaps[2:]), 10 * gaps[-2]]
        half_steps = np.minimum(gaps, adjacent) / 2
    below, above = np.append(half_steps[0], half_steps), np.append(half_steps, half_steps[-1])
    is_atom = _detect_rounded_atoms(sample, below, above, known_atoms)
    # Copies of one draw, as resampling makes, are not evenly spaced.
    is_on_lattice = (np.convolve(is_even, np.ones(3))[1:-1] > 0) | bool(step)
    revisits = (sample.run_counts - 1) * ~is_atom
    if revisits[is_on_lattice].sum() <= revisits.sum() / 2:
        return None

    limits = values[0] - below[0], values[-1] + above[-1]
    is_bound = np.zeros(len(values), dtype=bool)
    for side, end, outward in ((-1, 0, below), (1, -1, above)):
        widths = (below + above)[::-side]
        fraction = _locate_bound(sample, side, widths)
        is_bound[end] = fraction < 1 or sample.mass[end] > sample.mass[::-side][1]
        outward[end] -= (1 - fraction) * widths[0]
    widths = below + above
    distances = gaps + np.diff(above - below) / 2
    slopes, slope_errors = _estimate_slopes(sample.mass, widths, distances, is_atom, is_bound)

    index = sample.value_index
    spread = values[index] + (
        widths[index] * _sample_fractions(index, slopes[index]) - below[index]
    )
    draws = np.where(is_atom[index], values[index], spread)
    # Each error gets the direction of its value's own influences, so that fits are independent.
    directions = sample.compute_bin_influences(np.arange(len(values)), len(values))
    directions *= (slope_errors / (compute_standard_error(directions) + 1e-300))[:, None]
    dequantized = group_draws(draws, sample.weights, sample.batches, centering=sample.centering)
    variance = _estimate_unresolved_variance(sample, widths, slope_errors)
    return Dequantization(
        dequantized, values - below, widths, sample.mass, directions, limits, variance
    )


def _may_be_counts(sample: GroupedSample, step: float, is_even: BoolArray) -> bool:
    """Return whether the values are on one lattice, and nowhere confined to a much coarser one."""
    gaps, is_integer = sample.values[1:] - sample.values[:-1], not (sample.values % 1).any()
    coarse = gaps[(is_even & (sample.run_counts >= 10))[:-1] & (gaps > 2.5 * gaps.min())]
    return bool((coarse % 10).all() if is_integer else step and not len(coarse))


def _detect_rounded_atoms(
    sample: GroupedSample, below: FloatArray, above: FloatArray, known_atoms: FloatArray | None
) -> BoolArray:
    """Mark the values that have much more mass than rounding would collect there."""
    values, mass = sample.values, sample.mass
    # Where the step changes, one width is 5.5 times the next. Among rare values it is random.
    ratios = np.exp(np.diff(np.log(below + above)).clip(-1.8, 1.8))
    from_left, from_right = np.append(0, mass[:-1] * ratios), np.append(mass[1:] / ratios, 0)
    # A steep density is extrapolated, so that its highest value is not mistaken for an atom.
    steep_left, steep_right = from_left.copy(), from_right.copy()
    steep_left[2:] *= (mass[1:-1] / from_left[1:-1]).clip(1)
    steep_right[:-2] *= (mass[1:-1] / from_right[1:-1]).clip(1)
    is_atom = (mass > _ATOM_DENSITY_RATIO * np.maximum(steep_left, steep_right)) & (len(mass) > 4)
    for atom in () if known_atoms is None else known_atoms:
        is_raised = mass > _KNOWN_ATOM_DENSITY_RATIO * np.maximum(from_left, from_right)
        is_atom |= is_raised & (values - below <= atom) & (atom <= values + above)
    return np.asarray(is_atom & (mass >= MIN_ATOM_MASS))


def _locate_bound(sample: GroupedSample, side: int, widths: FloatArray) -> float:
    """Return the share of the outermost interval on `side` (-1 or 1) that is inside the support.

    `widths` are ordered from that side inwards.
    """
    values, mass, counts = (x[::-side] for x in (sample.values, sample.mass, sample.run_counts))
    if counts[0] < 10:
        return 1.0
    if values[0] in _NATURAL_BOUNDS[side]:
        return 0.5
    if len(values) < 4 or counts[1:3].min() < 10:
        return 1.0
    # Extrapolate the density outwards, until it accounts for the mass of the interval.
    heights = mass[:3] / widths[:3]
    slope = float(np.clip(np.log(heights[1] / heights[2]), -_MAX_SLOPE, _MAX_SLOPE)) or 1e-9
    growth = heights[0] / heights[1] * -math.expm1(-slope)
    if slope < -1 or growth <= -1:
        return 1.0
    return min(1.0, max(0.05, math.log1p(growth) / slope))


def _estimate_slopes(
    mass: FloatArray,
    widths: FloatArray,
    distances: FloatArray,
    is_atom: BoolArray,
    is_bound: BoolArray,
) -> tuple[FloatArray, FloatArray]:
    """Return the change in log density across each interval, and its error.

    `distances` are those between the centres of adjacent intervals.
    """
    is_smooth = ~(is_atom[1:] | is_atom[:-1])
    slopes = np.zeros(len(mass))
    for _ in range(3):
        # The mean density of an interval exceeds its central density by sinh(s / 2) / (s / 2).
        half = np.maximum(np.abs(slopes) / 2, 1e-9)
        gradients = np.diff(np.log(mass / (np.sinh(half) / half)) - np.log(widths)) * is_smooth
        left = np.append(gradients[0], gradients) * (widths / np.append(distances[0], distances))
        right = np.append(gradients, gradients[-1]) * (widths / np.append(distances, distances[-1]))
        slopes = ((left + right) / 2).clip(-_MAX_SLOPE, _MAX_SLOPE)
    curvatures = np.abs(right - left)
    curvatures[[0, -1]] = curvatures[[1, -2]] if len(mass) > 2 else _MAX_SLOPE
    errors = curvatures * np.where(is_bound, _BOUND_SLOPE_ERROR, _INNER_SLOPE_ERROR)
    return slopes, np.minimum(errors, _MAX_SLOPE) * ~is_atom


def _estimate_unresolved_variance(
    sample: GroupedSample, widths: FloatArray, slope_errors: FloatArray
) -> float:
    """Return the variance of the log density within intervals, averaged with the weight f²."""
    # An undetected slope s has the variance s² / 12.
    variances = slope_errors**2 / 12
    for step in (1, -1) if len(widths) > 5 else ():
        # A log density that rises convexly towards a bound may hide a pole in its last interval.
        counts = sample.run_counts[::step]
        heights = np.log(sample.mass[::step][1:6]) - np.log(widths[::step][1:6])
        slope, inner_slope = heights[0] - heights[1], (heights[1] - heights[4]) / 3
        convexity = slope - max(inner_slope, 0) - math.sqrt(1 / counts[1] + 1 / counts[2])
        variances[::step][:2] += _POLE_VARIANCE * max(convexity, 0)
    weights = sample.mass**2 * (widths.min() / widths)
    return float(weights @ variances / weights.sum())


def _sample_fractions(value_index: IntArray, slopes: FloatArray) -> FloatArray:
    """Position the draws of each value in (0, 1), under a log density with the given slope."""
    ranks = np.argsort(np.argsort(value_index, kind="stable"))
    # Multiples of the golden ratio fill an interval evenly, and so does each batch's run of them.
    uniform = (ranks + 0.5) * _GOLDEN_RATIO % 1
    return np.asarray(
        np.divide(np.log1p(uniform * np.expm1(slopes)), slopes, out=uniform, where=slopes != 0)
    )
