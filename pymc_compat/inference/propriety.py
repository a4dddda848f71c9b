"""Detect a posterior that is improper because the data do not determine its flat parameters."""

import numpy as np

from pymc_compat._typing import BoolArray, FloatArray
from pymc_compat.inference.target import Target
from pymc_compat.numerics.montecarlo.laplace_approximation import RIDGE_DIFFERENCE_STEP

# Along a flat ridge Newton's method widens the approximation until rounding error stops it. A
# ratio of its axes beyond this, with the coordinates standardized, is such a ridge.
MAX_AXIS_RATIO = 1e8
MAX_SCALE = 1e25
# A proper density falls by more than this, at each of these distances in SDs. Even a Cauchy tail
# falls by 6 at the first.
MIN_TAIL_DROP = 1.0
PROBE_DISTANCES = np.array([30.0, 1000.0])
# A tail is not integrable if, between these distances in SDs, it falls no faster than this power
# of the distance. The exact limit is 1; the excess allows for rounding error.
FAR_PROBE_DISTANCES = np.array([1e6, 1e9])
MAX_IMPROPER_EXPONENT = 1.001
# A tail that is lower than the mode by more than this is below the mode's rounding error. It is
# ignored, since a likelihood with clipped probabilities has one.
MAX_TAIL_DEPTH = -np.log(np.finfo(float).eps)
# A positive variable overflows at those distances, so its logarithm is set to these values.
FAR_LOG_VALUES = np.array([100.0, 200.0])
# At this many SDs a normal log density has fallen by twice MIN_TAIL_DROP.
NEAR_PROBE_DISTANCE = 2.0


def find_improper_posteriors(
    target: Target, locations: FloatArray, factors: FloatArray, log_heights: FloatArray
) -> BoolArray:
    """Mark the inputs that are improper, given each one's mode, covariance factor and height."""
    if not (target.model.graph.is_flat & ~target.masked).any():
        return np.zeros(len(locations), bool)
    # Under quasi-complete separation the plateau is a narrow ridge, which short differences follow.
    maxima, heights = target.find_modes(locations[:, None], factors[:, None], RIDGE_DIFFERENCE_STEP)
    on_ridge = maxima.locations[:, 0], maxima.scale_factors[:, 0], heights[:, 0]
    return np.asarray(
        _probe_tails(target, locations, factors, log_heights)
        | _probe_tails(target, *on_ridge)
        | _probe_positive_variables(target, locations, log_heights)
    )


def _is_heavy_tail(
    log_heights: FloatArray, far: FloatArray, farthest: FloatArray, max_drop: float
) -> BoolArray:
    """Mark the tails (input, direction) that fall by less than `max_drop` beyond `far`."""
    return np.asarray((far > log_heights[:, None] - MAX_TAIL_DEPTH) & (farthest > far - max_drop))


def _probe_positive_variables(
    target: Target, locations: FloatArray, log_heights: FloatArray
) -> BoolArray:
    """Mark the inputs with a flat, log-transformed coordinate in which the density never falls."""
    graph = target.model.graph
    is_positive = graph.is_flat & graph.is_logarithm & ~target.masked
    if not is_positive.any():
        return np.zeros(len(locations), bool)
    columns = np.tile(np.flatnonzero(is_positive.any(axis=0)), 2)
    is_moved = np.eye(locations.shape[1], dtype=bool)[columns]
    signs = np.repeat([1.0, -1.0], len(columns) // 2)[:, None]
    far, farthest = (
        target(np.arange(len(locations)), np.where(is_moved, signs * value, locations[:, None]))
        for value in FAR_LOG_VALUES
    )
    max_drop = (MAX_IMPROPER_EXPONENT - 1) * np.ptp(FAR_LOG_VALUES)
    # Where the density rises without limit, the search for the mode stops at an overflow.
    has_diverged = np.abs(locations[:, columns]) > FAR_LOG_VALUES[0]
    is_heavy = _is_heavy_tail(log_heights, far, farthest, max_drop)
    return np.asarray(((is_heavy | has_diverged) & is_positive[:, columns]).any(axis=1))


def _probe_tails(
    target: Target, locations: FloatArray, factors: FloatArray, log_heights: FloatArray
) -> BoolArray:
    is_flat = target.model.graph.is_flat & ~target.masked
    scales = np.linalg.norm(factors, axis=2)
    is_improper = ~(scales < MAX_SCALE).all(axis=1)
    standardized = np.nan_to_num(factors / scales[..., None], posinf=0, neginf=0)
    eigenvectors, axes, _ = np.linalg.svd(standardized)
    longest_axis = scales * eigenvectors[..., 0] * axes[:, :1]
    is_improper |= axes[:, 0] > MAX_AXIS_RATIO * axes[:, -1]

    # Under separation the density rises to a plateau, away from the model's initial point.
    outward = (locations - target.model.initial_point) * is_flat
    outward /= np.maximum(np.abs(outward / scales).max(axis=1, keepdims=True), 1e-300)
    coordinate_axes = scales[:, None] * np.eye(scales.shape[1])
    directions = np.hstack([factors.mT, coordinate_axes, np.stack([outward, longest_axis], axis=1)])
    directions *= is_flat[:, None]
    directions = np.hstack([directions, -directions])
    # An axis that lies mostly along proper coordinates is no probe of the flat ones.
    is_probe = np.abs(directions / scales[:, None]).max(axis=2) > 0.5
    *probed, far, farthest = (
        target(np.arange(len(locations)), locations[:, None] + distance * directions)
        for distance in (*PROBE_DISTANCES, *FAR_PROBE_DISTANCES)
    )
    is_level = (np.array(probed) > log_heights[:, None] - MIN_TAIL_DROP).any(axis=0)
    max_drop = MAX_IMPROPER_EXPONENT * np.ptp(np.log(FAR_PROBE_DISTANCES))
    is_heavy = _is_heavy_tail(log_heights, far, farthest, max_drop)
    is_improper |= (is_probe & (is_level | is_heavy)).any(axis=1)

    # The longest axis only approximates a ridge, so where it falls slowly the others are optimized.
    steps = np.stack([longest_axis, -longest_axis], axis=1) * is_flat[:, None]
    values = target(np.arange(len(locations)), locations[:, None] + NEAR_PROBE_DISTANCE * steps)
    is_slow = (values > log_heights[:, None] - MIN_TAIL_DROP) & ~is_improper[:, None]
    rows, sides = np.nonzero(is_slow & is_probe[:, -1:])
    if len(rows):
        across = (scales * ~target.is_fixed)[..., None] * (eigenvectors * axes[:, None])[..., 1:]
        starts = locations[rows] + PROBE_DISTANCES[0] * steps[rows, sides]
        *_, profile = target.optimize(rows, starts, across[rows])
        is_improper[rows[profile > log_heights[rows] - MIN_TAIL_DROP]] = True
    return np.asarray(is_improper & is_flat.any(axis=1))
