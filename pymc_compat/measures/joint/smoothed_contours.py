"""Approximate HPD contours from a smoothed histogram, for figures with many small panels."""

import numpy as np
from contourpy import contour_generator
from scipy import ndimage

from pymc_compat._typing import FloatArray
from pymc_compat.backend.kernel.bound_transforms import infer_unconstraining_transform

# The constants are heuristics; `python -m benchmarks.plots contours` measures their accuracy.
_BINS_PER_AXIS = 100
# Relative to Scott's rule.
_BANDWIDTH_FACTOR = 1.1
# Tails are compressed beyond about this many interquartile ranges from the median.
_LINEAR_RANGE = 2
# With fewer distinct values, a parameter's draws have no smooth density.
_MIN_DISTINCT_VALUES = 100


def compute_smoothed_contours(
    points: FloatArray, weights: FloatArray | None, levels: FloatArray
) -> FloatArray | None:
    """Return the polyline of `compute_hpd_contours`, or None for discrete or collinear draws.

    The (n, 2) `points` are unconstrained, compressed and whitened before smoothing. Each contour
    encloses its level's share of the draws; only its shape depends on the smoothing.
    """
    if min(len(np.unique(column)) for column in points.T) < _MIN_DISTINCT_VALUES:
        return None
    weights = np.ones(len(points)) if weights is None else weights
    points, weights = points[weights > 0], weights[weights > 0] / weights.sum()
    transform = infer_unconstraining_transform(points)
    unconstrained = transform.forward(points)
    lower, median, upper = np.quantile(unconstrained, [0.25, 0.5, 0.75], axis=0)
    scale = _LINEAR_RANGE * (upper - lower)
    if not (np.isfinite(unconstrained).all() and scale.all()):
        return None
    compressed = np.arcsinh((unconstrained - median) / scale)
    variances, axes = np.linalg.eigh(np.cov(compressed.T, aweights=weights))
    if not variances[0] > 1e-10 * variances[1]:
        return None
    whitened = compressed @ axes / np.sqrt(variances)

    bandwidth = _BANDWIDTH_FACTOR * np.sum(weights**2) ** (1 / 6)
    start, stop = whitened.min(axis=0) - 2 * bandwidth, whitened.max(axis=0) + 2 * bandwidth
    edges = np.linspace(start, stop, _BINS_PER_AXIS + 1).T
    step = (stop - start) / _BINS_PER_AXIS
    histogram = np.histogramdd(whitened, list(edges), weights=weights)[0]
    smoothed = ndimage.gaussian_filter(histogram, bandwidth / step, mode="constant")

    mesh = np.stack(np.meshgrid(*(edges[:, :-1] + step[:, None] / 2), indexing="ij"), axis=-1)
    compressed_nodes = (mesh.reshape(-1, 2) * np.sqrt(variances)) @ axes.T
    with np.errstate(over="ignore"):
        nodes, log_jacobian = transform.backward(median + scale * np.sinh(compressed_nodes))
    log_jacobian = log_jacobian + np.log(np.cosh(compressed_nodes)).sum(axis=1)
    # Empty bins stay empty, however small the Jacobian is there.
    log_density = np.where(
        smoothed > 0, np.log(smoothed + 1e-300) - log_jacobian.reshape(smoothed.shape), -700
    )
    scores = ndimage.map_coordinates(log_density, ((whitened - start) / step - 0.5).T, order=1)
    thresholds = np.quantile(scores, 1 - levels, weights=weights, method="inverted_cdf")
    x, y = nodes.T.reshape(2, *smoothed.shape)
    generator = contour_generator(x, y, log_density, line_type="ChunkCombinedNan")
    separator = np.full((1, 2), np.nan)
    lines = [generator.lines(threshold)[0][0] for threshold in thresholds]
    return np.vstack([part for line in lines if line is not None for part in (separator, line)])
