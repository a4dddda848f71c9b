"""The compiled loops that find the boundaries of nested highest-score regions."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.numerics.jit import jit_releasing_gil


def find_boundaries(
    edges: FloatArray, cdfs: FloatArray, scores: FloatArray, levels: FloatArray
) -> list[tuple[FloatArray, FloatArray, IntArray]]:
    """Find the regions of highest score that have the probabilities `levels`, in each replicate.

    Parameters
    ----------
    edges : array of shape (n_references, n_knots)
    cdfs, scores : array of shape (n_references, _, n_knots)
        Both are linear between the edges. A piece without mass in replicate 0 is in no region.
    levels : array of shape (n_levels,)

    Returns
    -------
    list of (points, coefficients, region_indices)
        For each reference, as in `HpdRegions`.
    """
    n_references, n_replicates, n_knots = scores.shape
    level_order = levels.argsort()
    mass, rows = np.empty((n_references * n_replicates, n_knots - 1)), scores.reshape(-1, n_knots)
    thresholds, shares = np.zeros((2, len(rows), len(levels)))
    orders = np.argsort(-scores[:, 0]).astype(np.uint64)
    inputs = cdfs.reshape(-1, n_knots), rows, orders, levels[level_order]
    _find_thresholds(*inputs, np.empty((3, n_knots)), mass, thresholds, shares)

    sided_edges = np.stack([edges, np.nextafter(edges, -np.inf)], axis=1)
    stops = np.zeros(n_references, np.int64)
    # Two modes fit in the initial capacity. The scan reports the capacity that it needs.
    capacity, stops[-1] = 0, 4 * thresholds.size
    while stops[-1] > capacity:
        capacity, membership = int(stops[-1]), np.zeros(len(levels))
        boundaries, indices = np.empty((2, capacity)), np.empty(capacity, np.int64)
        outputs = boundaries, indices, stops
        _scan_pieces(sided_edges, mass, rows, thresholds, shares, level_order, membership, *outputs)
    return [
        (boundaries[0, start:stop], boundaries[1, start:stop], indices[start:stop])
        for start, stop in pairwise([0, *stops.tolist()])
    ]


@jit_releasing_gil
def _find_thresholds(
    cdfs: FloatArray,
    scores: FloatArray,
    orders: NDArray[np.uint64],
    levels: FloatArray,
    crossing: FloatArray,
    mass: FloatArray,
    thresholds: FloatArray,
    shares: FloatArray,
) -> None:
    """Write each piece's mass, the score at which each region ends, and its share of ties there.

    A threshold sweeps down through the scores of the knots. Between two of them, the mass above it
    is linear. `crossing` is scratch space for the top score, the bottom score and the mass of the
    pieces that straddle it. `levels` ascend. `orders` sorts the first replicate of each reference,
    whose rows are consecutive. Unsigned indices spare the test for a negative index.
    """
    n_knots, n_replicates, one = orders.shape[1], len(scores) // len(orders), np.uint64(1)
    for replicate in range(len(scores)):
        score, piece_mass = scores[replicate], mass[replicate]
        order, estimate = orders[replicate // n_replicates], replicate - replicate % n_replicates
        # A half sample can miss all draws of a piece, which does not make the piece a gap.
        for piece in range(n_knots - 1):
            floor = 1e-6 * (cdfs[estimate, piece + 1] - cdfs[estimate, piece])
            increment = cdfs[replicate, piece + 1] - cdfs[replicate, piece]
            piece_mass[piece] = max(increment, floor) if floor > 0 else 0.0
        # Insertion sort, since the order of the previous replicate is nearly correct.
        for start in range(1, n_knots):
            slot = np.uint64(start)
            knot = order[slot]
            key = score[knot]
            while slot and score[order[slot - one]] < key:
                order[slot] = order[slot - one]
                slot -= one
            order[slot] = knot

        level = position = 0
        n_crossing = np.uint64(0)
        completed = previous_mass = previous_score = 0.0
        while level < len(levels):
            current = score[order[np.uint64(position)]]
            above, tied, n_kept = completed, 0.0, np.uint64(0)
            # The pieces are kept or dropped without a branch, which could not be predicted.
            for index in range(n_crossing):
                top, bottom, weight = crossing[0, index], crossing[1, index], crossing[2, index]
                above += weight * ((top - current) / (top - bottom))
                completed += weight * (bottom >= current)
                crossing[0, n_kept], crossing[1, n_kept], crossing[2, n_kept] = top, bottom, weight
                n_kept += np.uint64(bottom < current)
            n_crossing = n_kept
            while True:
                knot = order[np.uint64(position)]
                position += 1
                if knot:
                    crossing[0, n_crossing], crossing[1, n_crossing] = current, score[knot - one]
                    crossing[2, n_crossing] = piece_mass[knot - one]
                    n_crossing += np.uint64(score[knot - one] < current)
                if knot < n_knots - 1:
                    crossing[0, n_crossing], crossing[1, n_crossing] = current, score[knot + one]
                    crossing[2, n_crossing] = piece_mass[knot]
                    n_crossing += np.uint64(score[knot + one] < current)
                    tied += piece_mass[knot] * (score[knot + one] == current)
                if position == n_knots or score[order[np.uint64(position)]] != current:
                    break
            completed += tied
            while level < len(levels) and (above + tied >= levels[level] or position == n_knots):
                excess = above - levels[level]
                thresholds[replicate, level] = current
                if excess > 0:
                    fraction = excess / (above - previous_mass)
                    thresholds[replicate, level] += fraction * (previous_score - current)
                elif tied > 0:
                    shares[replicate, level] = -excess / tied if -excess < tied else 1.0
                level += 1
            previous_mass, previous_score = above + tied, current


@jit_releasing_gil
def _scan_pieces(
    sided_edges: FloatArray,
    mass: FloatArray,
    scores: FloatArray,
    thresholds: FloatArray,
    shares: FloatArray,
    level_order: IntArray,
    membership: FloatArray,
    boundaries: FloatArray,
    region_indices: IntArray,
    stops: IntArray,
) -> None:
    """Write each point where the membership of a region changes.

    A reference's rows of `sided_edges` are its edges and the next lower floats. Those of
    `boundaries` are the points and the coefficients. `stops` receives the running count after each
    reference. Boundaries beyond the capacity are counted but not stored.
    """
    n_pieces, n_levels, count = mass.shape[1], len(level_order), 0
    n_replicates = len(scores) // len(stops)
    for replicate in range(len(scores)):
        reference, first_region = replicate // n_replicates, replicate % n_replicates * n_levels
        score, edges = scores[replicate], sided_edges[reference]
        previous, follows_atom, first_level = -np.inf, False, 0
        # A gap has the score -inf. One after the last piece closes every region.
        for piece in range(n_pieces + 1):
            left = right = -np.inf
            width = 1.0
            if piece < n_pieces:
                width = edges[0, piece + 1] - edges[0, piece]
                if mass[replicate, piece] > 0:
                    left, right = score[piece], score[piece + 1]
                elif width == 0:
                    continue
            # Only the regions whose threshold lies within the range of these scores can change.
            low, high = min(previous, min(left, right)), max(previous, max(left, right))
            while first_level > 0 and thresholds[replicate, first_level - 1] <= high:
                first_level -= 1
            while first_level < n_levels and thresholds[replicate, first_level] > high:
                first_level += 1
            for level in range(first_level, n_levels):
                threshold = thresholds[replicate, level]
                if threshold < low:
                    break
                share = 1.0 * (left > threshold or (left == threshold and right > left))
                if left == threshold and right == threshold:
                    share = shares[replicate, level]
                # An atom on a boundary belongs to its own piece, and otherwise to the region.
                is_below = width == 0 or (share > membership[level] and not follows_atom)
                point = edges[1 if is_below else 0, piece]
                crosses = left < threshold < right or right < threshold < left
                for is_crossing in range(1 + crosses):
                    if is_crossing:
                        share = 1 - share
                        point = edges[0, piece] + width * ((threshold - left) / (right - left))
                    if share != membership[level]:
                        if count < len(region_indices):
                            boundaries[0, count] = point
                            boundaries[1, count] = membership[level] - share
                            region_indices[count] = first_region + level_order[level]
                        membership[level] = share
                        count += 1
            previous, follows_atom = right, width == 0
        stops[reference] = count
