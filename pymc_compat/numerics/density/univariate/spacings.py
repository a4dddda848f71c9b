"""Bins of known mass, whose widths measure the density, and a test for an antimode."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.numerics.density.univariate.grouped_sample import GroupedSample
from pymc_compat.numerics.jit import jit_holding_gil, jit_releasing_gil
from pymc_compat.numerics.threads import release_worker_lock

# The half-width, in standard errors, of the intervals that must separate an antimode from the modes
# on both sides. It is a heuristic allowance for the many windows that are tested.
_ANTIMODE_Z = 2.8


class Bins(NamedTuple):
    """Adjacent bins.

    Attributes
    ----------
    knots : array of shape (n_bins + 1,)
    mass, size : array of shape (n_bins,)
        The probability and the effective number of draws of each bin.
    influences : array of shape (n_bins, N_BATCHES)
        The batch influences of `mass`.
    """

    knots: FloatArray
    mass: FloatArray
    size: FloatArray
    influences: FloatArray

    def select_range(self, start: int, stop: int) -> Bins:
        """Return the bins from `start` up to `stop`."""
        return Bins(self.knots[start : stop + 1], *(field[start:stop] for field in self[1:]))


def create_bins(
    sample: GroupedSample, squared_mass: FloatArray, selection: slice | IntArray
) -> Bins:
    """Cut the selected values into about 1.5 √n bins, which are finest in the tails.

    `squared_mass` is the sum of the squared weights of the independent draws at each value.
    """
    mass, squares = sample.mass[selection], squared_mass[selection]
    total = float(mass.sum())
    draw_mass = float(squares.sum()) / total
    max_bins = max(1, int(1.5 * math.sqrt(total / draw_mass)))
    table, bin_of_value = np.empty((3, max_bins + 1)), np.empty(len(mass), np.int64)
    targets = total * _get_bin_ranks(max_bins)
    n_bins = _fill_bins(
        sample.values[selection], mass, squares, targets, draw_mass, table, bin_of_value
    )
    if len(mass) < len(sample.mass):
        selected_bins, bin_of_value = bin_of_value, np.full(len(sample.mass), n_bins)
        bin_of_value[selection] = selected_bins
    influences = sample.compute_bin_influences(bin_of_value, n_bins + 1)[:-1]
    return Bins(table[0, : n_bins + 1], table[1, :n_bins], table[2, :n_bins], influences)


def find_antimode(
    values: FloatArray, mass: FloatArray, squared_mass: FloatArray, design_effect: float
) -> int:
    """Return the index at which to split `values` at their clearest antimode, or 0 if none.

    Windows of many sizes each give a confidence interval for the log density. An antimode is a
    window whose upper limit is below the lower limits of a window on its left and one on its right.
    """
    if len(values) < 6:
        return 0
    cumulative = np.zeros((3, len(values) + 1))
    cumulative[0] = np.concatenate([values[:1], values[:-1] / 2 + values[1:] / 2, values[-1:]])
    starts, stops = _get_windows(len(values))
    # The rows are the observed density and the margin of each window.
    windows, highest = np.empty((2, len(starts))), np.full((2, len(values) + 1), -np.inf)
    with release_worker_lock(), np.errstate(divide="ignore"):
        _measure_windows(mass, squared_mass, design_effect, starts, stops, cumulative, windows)
        np.log(windows[0], out=windows[0])
        best = _find_deepest_window(starts, stops, windows, highest)
    if best < 0:
        return 0
    start, stop = int(starts[best]), int(stops[best])
    gaps = np.diff(values[start:stop])
    if gaps.max() > gaps.sum() / 4:
        return start + 1 + int(gaps.argmax())
    return (start + stop) // 2


@lru_cache(maxsize=2)
def _get_windows(n_values: int) -> tuple[IntArray, IntArray]:
    """Return the starts and the stops of windows of doubling sizes."""
    sizes = 2 ** np.arange(1, (n_values // 3).bit_length())
    starts = [np.arange(0, n_values - size + 1, max(1, size // 4)) for size in sizes.tolist()]
    start = np.concatenate(starts)
    return start, start + sizes.repeat([len(row) for row in starts])


@jit_releasing_gil
def _measure_windows(
    mass: FloatArray,
    squared_mass: FloatArray,
    design_effect: float,
    starts: IntArray,
    stops: IntArray,
    cumulative: FloatArray,
    windows: FloatArray,
) -> None:
    """Write the density of each window, and the margin of its logarithm, to rows of `windows`.

    Row 0 of `cumulative` holds the edges between the values. Rows 1 and 2 start as zeros, and
    receive the cumulative sums of `mass` and `squared_mass`.
    """
    total = total_squares = 0.0
    for index in range(len(mass)):
        total, total_squares = total + mass[index], total_squares + squared_mass[index]
        cumulative[1, index + 1], cumulative[2, index + 1] = total, total_squares
    for window in range(len(starts)):
        start, stop = np.uint64(starts[window]), np.uint64(stops[window])
        window_mass = max(cumulative[1, stop] - cumulative[1, start], 1e-300)
        squares = cumulative[2, stop] - cumulative[2, start]
        inverse_mass = 1 / window_mass
        variance = max(squares * inverse_mass * inverse_mass, 1 / (stop - start))
        # Autocorrelation has little effect on a narrow window.
        inflation = 1 + (design_effect - 1) * min(1.0, window_mass * (8 / total))
        windows[0, window] = window_mass / (cumulative[0, stop] - cumulative[0, start])
        windows[1, window] = _ANTIMODE_Z * math.sqrt(variance * inflation)


@jit_releasing_gil
def _find_deepest_window(
    starts: IntArray, stops: IntArray, windows: FloatArray, highest: FloatArray
) -> int:
    """Return the index of the window that is furthest below one on each side, or -1 if none is.

    The rows of `windows` are the log densities and their margins. `highest` starts as -inf, and
    receives the highest lower limit on the left and on the right of each edge.
    """
    for window in range(len(starts)):
        start, stop = np.uint64(starts[window]), np.uint64(stops[window])
        height, margin = windows[0, window], windows[1, window]
        if height < np.inf:
            # The log density of a few draws is skewed upwards, so its lower limit is wider.
            lower = height - margin * (1 + margin)
            highest[0, stop] = max(highest[0, stop], lower)
            highest[1, start] = max(highest[1, start], lower)
    left = right = -np.inf
    last = highest.shape[1] - 1
    for edge in range(last + 1):
        highest[0, edge] = left = max(left, highest[0, edge])
        highest[1, last - edge] = right = max(right, highest[1, last - edge])
    best, max_depth = -1, 0.0
    for window in range(len(starts)):
        rim = min(highest[0, np.uint64(starts[window])], highest[1, np.uint64(stops[window])])
        depth = rim - (windows[0, window] + windows[1, window])
        if depth > max_depth:
            best, max_depth = window, depth
    return best


@lru_cache(maxsize=256)
def _get_bin_ranks(n_bins: int) -> FloatArray:
    """Return the ranks at which the bins end: quantiles of the arcsine distribution."""
    return np.sin(np.pi / 2 * np.arange(1, n_bins + 1) / n_bins) ** 2


@jit_holding_gil
def _fill_bins(
    values: FloatArray,
    mass: FloatArray,
    squared_mass: FloatArray,
    targets: FloatArray,
    draw_mass: float,
    table: FloatArray,
    bin_of_value: IntArray,
) -> int:
    """Close a bin as the cumulative mass passes each of `targets`, and return the number of bins.

    The rows of `table` receive `knots`, `mass` and `size`. A bin has at least two distinct values.
    """
    n_values, last_target = len(values), len(targets) - 1
    # Draws of negligible weight would extend the outer bins far beyond their mass.
    first, last = 0, n_values - 1
    skipped = mass[first]
    while skipped < draw_mass / 20 and first < last - 1:
        first += 1
        skipped += mass[first]
    skipped = mass[last]
    while skipped < draw_mass / 20 and last > first + 1:
        last -= 1
        skipped += mass[last]

    table[0, 0] = values[first]
    n_bins, target, bin_start = 0, 0, first
    cumulative = bin_mass = bin_squares = 0.0
    for index in range(n_values):
        cumulative += mass[index]
        bin_mass += mass[index]
        bin_squares += squared_mass[index]
        bin_of_value[index] = n_bins
        if index == n_values - 1:
            edge = values[last]
        elif (
            cumulative >= targets[target]
            and bin_start < index < last - 1
            and target < last_target
            and bin_mass > 1.5 * draw_mass
            and targets[last_target] - cumulative > 1.5 * draw_mass
        ):
            edge = values[index] / 2 + values[index + 1] / 2
        else:
            continue
        table[1, n_bins] = bin_mass
        table[2, n_bins] = max(
            1.0, min(bin_mass * bin_mass / bin_squares, 2 * bin_mass / draw_mass)
        )
        n_bins += 1
        table[0, n_bins] = edge
        bin_mass = bin_squares = 0.0
        bin_start = index + 1
        while targets[target] <= cumulative and target < last_target:
            target += 1
    return n_bins
