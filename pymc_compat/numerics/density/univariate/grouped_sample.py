"""One parameter's draws grouped by value, and the classification of their ties."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pymc_compat._typing import BoolArray, FloatArray, IntArray
from pymc_compat.numerics.batch_means import N_BATCHES, assign_batches, compute_bessel_factor
from pymc_compat.numerics.jit import jit_holding_gil, jit_releasing_gil
from pymc_compat.numerics.threads import release_worker_lock

# The limits in this module are heuristics.
# A lighter atom has a negligible effect on any cell, and resampling can imitate one.
MIN_ATOM_MASS = 0.01
# An atom that occurs in few runs needs more mass, because samplers can stall at one value.
MIN_SINGLE_RUN_ATOM_MASS = 0.05
# On a lattice of at least this many values, each value represents an interval of one step.
MIN_FINE_LATTICE_SIZE = 16
# Above these numbers of distinct values, on a lattice and off one, draws are taken as continuous.
_MAX_LATTICE_ATOMS, _MAX_IRREGULAR_ATOMS = 256, 64


class GroupedSample(NamedTuple):
    """Weighted draws grouped by value.

    A *run* is a sequence of equal consecutive draws. A rejected proposal repeats a value within one
    run; only an atom (a point mass) occurs in many runs.

    Attributes
    ----------
    values, mass, run_counts, squared_run_mass : array of shape (n_values,)
        The distinct values in ascending order, with the total weight, the number of runs and the
        sum of the squared run weights of each.
    total_run_count : int
    value_index, weights, batches : array of shape (n_draws,)
        One entry per draw, in the input order.
    centering : array of shape (n_batches, N_BATCHES)
        Maps the weight that an event has in each batch to the influences of its probability. A
        caller whose weights are themselves estimated can supply it, with finer batches.
    """

    values: FloatArray
    mass: FloatArray
    run_counts: IntArray
    squared_run_mass: FloatArray
    total_run_count: int
    value_index: IntArray
    weights: FloatArray
    batches: IntArray
    centering: FloatArray

    def compute_bin_influences(self, bin_of_value: IntArray, n_bins: int) -> FloatArray:
        """Return the influences of the mass of each bin, as (n_bins, N_BATCHES)."""
        totals = np.zeros((n_bins, len(self.centering)))
        _accumulate_bin_weights(bin_of_value, self.value_index, self.batches, self.weights, totals)
        return totals.dot(self.centering)  # type: ignore[no-any-return]


def group_draws(
    draws: FloatArray,
    weights: FloatArray | None = None,
    batches: IntArray | None = None,
    order: IntArray | None = None,
    centering: FloatArray | None = None,
) -> GroupedSample:
    """Sort and group finite draws in chain-major order, with `weights` that sum to one.

    `order` is the `argsort` of the draws, if it is already known.
    """
    orders = None if order is None else order[None]
    return group_rows(draws[None], weights, batches, orders, centering)[0]


@release_worker_lock()
def group_rows(
    rows: FloatArray,
    weights: FloatArray | None = None,
    batches: IntArray | None = None,
    orders: IntArray | None = None,
    centering: FloatArray | None = None,
) -> list[GroupedSample]:
    """Apply `group_draws` to each row of an array of shape (n_parameters, n_draws)."""
    equal_weights, consecutive_batches, default_centering = _get_defaults(rows.shape[1])
    is_default = weights is None and batches is None
    batches = consecutive_batches if batches is None else batches
    if weights is None:
        weights = equal_weights
    elif not (has_weight := weights > 1e-16 * weights.max()).all():
        rows, weights, batches = rows[:, has_weight], weights[has_weight], batches[has_weight]
        orders = None
    if centering is None:
        centering = default_centering if is_default else _create_centering_matrix(weights, batches)

    rows = np.require(rows, float, ["C", "W"])
    n_rows, n_draws = rows.shape
    totals, indices = np.empty((n_rows, 3, n_draws)), np.empty((n_rows, 2, n_draws), np.int64)
    counts = np.zeros((n_rows, 2), np.int64)
    orders = sort_approximately(rows) if orders is None else np.array(orders, np.int64)
    _accumulate_runs(rows, orders, weights, totals, indices, counts)
    if not counts.all():
        for row in np.flatnonzero(counts[:, 0] == 0):
            orders[row] = rows[row].argsort()
        _accumulate_runs(rows, orders, weights, totals, indices, counts)
    return [
        GroupedSample(
            totals[row, 0, :n_values],
            totals[row, 1, :n_values],
            indices[row, 1, :n_values],
            totals[row, 2, :n_values],
            n_runs,
            indices[row, 0],
            weights,
            batches,
            centering,
        )
        for row, (n_values, n_runs) in enumerate(counts.tolist())
    ]


def merge_near_duplicates(sample: GroupedSample) -> GroupedSample:
    """Merge values that differ by rounding error, as 0.3 and 3 * 0.1 do, if a lattice results."""
    values = sample.values
    if not 2 < len(values) <= sample.total_run_count / 2:
        return sample
    gaps = values[1:] - values[:-1]
    if gaps.min() > 1e-9 * gaps.max():
        return sample
    is_distinct = np.append(True, gaps > 1e-9 * gaps.max())
    draws = values[is_distinct][is_distinct.cumsum() - 1][sample.value_index]
    merged = group_draws(draws, sample.weights, sample.batches, centering=sample.centering)
    return merged if find_lattice_step(merged) > 1e-4 * gaps.max() else sample


def find_lattice_step(sample: GroupedSample) -> float:
    """Return the step of the lattice that the values lie on, or 0 if there is none.

    The values must also recur: there must be at least two runs per value on average.
    """
    if not 1 < len(sample.values) <= sample.total_run_count / 2:
        return 0.0
    gaps = sample.values[1:] - sample.values[:-1]
    steps = gaps / gaps.min()
    return float(gaps.min()) if np.abs(steps - steps.round()).max() < 0.01 else 0.0


def is_discrete(sample: GroupedSample, step: float) -> bool:
    """Return whether every value is an atom. A large lattice of light values is continuous."""
    n_values = len(sample.values)
    if step:
        return n_values <= _MAX_LATTICE_ATOMS or bool(sample.mass.max() >= MIN_ATOM_MASS)
    values_recur = n_values <= min(_MAX_IRREGULAR_ATOMS, sample.total_run_count / 2)
    return values_recur or n_values <= min(8, max(1, len(sample.weights) / 10))


def detect_atoms(sample: GroupedSample) -> BoolArray | None:
    """Return a mask of the values that are atoms within a density, or None if there are none."""
    if len(sample.weights) < len(sample.values) + 4 or sample.mass.max() < MIN_ATOM_MASS:
        return None
    run_counts = sample.run_counts
    is_atom = (run_counts >= 5) & (sample.mass >= MIN_ATOM_MASS)
    if is_atom.all() or run_counts[~is_atom].mean() > 1.5:
        # All rounded values recur, so an atom needs 5 times the median count of its neighbours.
        for index in np.flatnonzero(is_atom).tolist():
            nearby = sorted(run_counts[max(index - 3, 0) : index + 4].tolist())
            median = (nearby[len(nearby) // 2] + nearby[(len(nearby) - 1) // 2]) / 2
            is_atom[index] = run_counts[index] > 5 * median
    if sample.mass.max() >= MIN_SINGLE_RUN_ATOM_MASS:
        # Such runs are too long for rejections: the draws are sorted, or a chain is stuck.
        run_lengths = np.bincount(sample.value_index) / run_counts
        is_long = run_lengths > 20 * np.median(run_lengths)
        is_atom |= (sample.mass >= MIN_SINGLE_RUN_ATOM_MASS) & is_long
    return is_atom if is_atom.any() else None


def _create_centering_matrix(weights: FloatArray, batches: IntArray) -> FloatArray:
    batch_mass = np.bincount(batches, weights, N_BATCHES)
    return compute_bessel_factor(len(weights)) * (np.eye(N_BATCHES) - batch_mass)


@lru_cache(maxsize=8)
def _get_defaults(n_draws: int) -> tuple[FloatArray, IntArray, FloatArray]:
    """Return equal weights, consecutive batches and their centering matrix."""
    weights, batches = np.full(n_draws, 1 / n_draws), assign_batches(n_draws)
    return weights, batches, _create_centering_matrix(weights, batches)


def sort_approximately(rows: FloatArray) -> IntArray:
    """Return the `argsort` of each row, except among values that differ in their last bits only.

    Each draw's index replaces those bits. Sorting such keys is three times faster than `argsort`.
    """
    mask = (1 << (rows.shape[1] - 1).bit_length()) - 1
    keys: IntArray = rows.view(np.int64) & ~mask
    keys |= np.arange(rows.shape[1])
    keys.view(np.float64).sort()
    keys &= mask
    return keys


@jit_holding_gil
def _accumulate_bin_weights(
    bin_of_value: IntArray,
    value_index: IntArray,
    batches: IntArray,
    weights: FloatArray,
    totals: FloatArray,
) -> None:
    """Add the weight of each draw to `totals`, which has shape (bin, batch)."""
    for draw in range(len(weights)):
        row = np.uint64(bin_of_value[np.uint64(value_index[draw])])
        totals[row, np.uint64(batches[draw])] += weights[draw]


@jit_releasing_gil
def _accumulate_runs(
    rows: FloatArray,
    orders: IntArray,
    weights: FloatArray,
    totals: FloatArray,
    indices: IntArray,
    counts: IntArray,
) -> None:
    """Fill the fields of a GroupedSample for each row whose `counts` are still zero.

    For each row, `totals` receives `values`, `mass` and `squared_run_mass`; `indices` receives
    `value_index` and `run_counts`; and `counts` the numbers of values and of runs. The counts stay
    zero if the row's entry in `orders` does not sort it.
    """
    n_draws = len(weights)
    for row in range(len(rows)):
        if counts[row, 0]:
            continue
        draws, order = rows[row], orders[row]
        values, mass, squares = totals[row, 0], totals[row, 1], totals[row, 2]
        value_index, run_counts = indices[row, 0], indices[row, 1]
        last, previous, is_sorted = 0, draws[order[0]], True
        for rank in range(n_draws):
            # Unsigned indices spare the test for a negative index.
            draw = np.uint64(order[rank])
            value = draws[draw]
            last += value != previous
            is_sorted &= value >= previous
            values[np.uint64(last)] = previous = value
            value_index[draw] = last
            weight = weights[draw]
            mass[rank], squares[rank], run_counts[rank] = weight, weight * weight, 1
        if last + 1 == n_draws:  # Without ties, each draw is a run, as written above.
            counts[row, 0] = counts[row, 1] = n_draws * is_sorted
            continue
        for index in range(last + 1):
            mass[index] = squares[index] = run_counts[index] = 0

        run_mass, n_runs = 0.0, 0
        for position in range(n_draws):
            run_mass += weights[position]
            if position + 1 == n_draws or value_index[position + 1] != value_index[position]:
                group = np.uint64(value_index[position])
                mass[group] += run_mass
                squares[group] += run_mass * run_mass
                run_counts[group] += 1
                n_runs += 1
                run_mass = 0.0
        counts[row, 0], counts[row, 1] = (last + 1) * is_sorted, n_runs * is_sorted
