"""The HPD contours of a pair of parameters, and a representative subset of the draws."""

import numpy as np
from contourpy import contour_generator

from pymc_compat._formatting import format_names
from pymc_compat._typing import FloatArray
from pymc_compat.errors import InputError
from pymc_compat.inputs.fit import Fit
from pymc_compat.inputs.matching import Selection, match_inputs
from pymc_compat.measures.joint.density import build_joint_density
from pymc_compat.measures.joint.evaluation_grid import EvaluationGrid
from pymc_compat.measures.joint.parameter_space import JointSpace
from pymc_compat.numerics.hpd.statistics import compute_region_levels

# Grid nodes per axis. A heuristic that gives smooth contours at the default figure size.
_NODES_PER_AXIS = 160
# The log density is clipped this far beyond the thresholds, so that interpolation stays finite.
_LOG_DENSITY_MARGIN = 50


def compute_hpd_contours(
    space: JointSpace, name: str, pair: list[int], probs: FloatArray
) -> FloatArray:
    """Return the boundaries of the HPD cells of the input `name`, for the parameters `pair`.

    The result is one polyline of shape (n, 2), with rows of NaN between its parts.
    """
    space = _select_pair(space, name, pair)
    density = build_joint_density(space, name, at=[name])
    assert density.evaluate is not None
    points, weights = space.get_points(name), space.get_weights(name)
    standardized = (points - points.mean(axis=0)) / (points.std(axis=0) + 1e-300)
    if np.linalg.matrix_rank(standardized) < 2:
        raise InputError(
            f"{format_names(space.matched.labels)} of {name} lie on a line, which has no contours. "
            "Choose other parameters with var_names= or coords=."
        )
    levels = compute_region_levels(probs)
    thresholds = np.quantile(
        density.values[name], 1 - levels, weights=weights, method="inverted_cdf"
    )
    nodes = EvaluationGrid(points, _NODES_PER_AXIS).nodes
    log_density = density.evaluate(nodes.reshape(-1, 2)).reshape(nodes.shape[:2])
    log_density = log_density.clip(
        thresholds.min() - _LOG_DENSITY_MARGIN, thresholds.max() + _LOG_DENSITY_MARGIN
    )
    generator = contour_generator(nodes[..., 0], nodes[..., 1], log_density)
    separator = np.full((1, 2), np.nan)
    lines = [line for threshold in thresholds for line in generator.lines(threshold)]
    return np.vstack([separator, *(np.vstack([line, separator]) for line in lines)])  # type: ignore[list-item]


def thin_points(space: JointSpace, name: str, max_count: int) -> FloatArray:
    """Return up to `max_count` distinct draws, evenly spaced in cumulative weight."""
    points, weights = space.get_points(name), space.get_weights(name)
    if space.matched.sources[name].draws is None:
        return points[:max_count]
    cumulative = np.cumsum(np.ones(len(points)) if weights is None else weights)
    indices = np.searchsorted(cumulative, (np.arange(max_count) + 0.5) / max_count * cumulative[-1])
    return points.take(np.unique(indices), axis=0)


def _select_pair(space: JointSpace, name: str, pair: list[int]) -> JointSpace:
    """Return the marginal space of two parameters. A two-dimensional space retains its kernel."""
    if len(space.matched.labels) == 2:
        return space
    draws = {space.matched.labels[index]: space.get_points(name)[:, index] for index in pair}
    with np.errstate(divide="ignore"):
        log_weights = None if (weights := space.get_weights(name)) is None else np.log(weights)
    return JointSpace(match_inputs({name: Fit(draws, log_weights=log_weights)}, Selection()))
