"""Draw coordinates from their prior, and find those that an input does not inform."""

import numpy as np

from pymc_compat._typing import BoolArray, FloatArray
from pymc_compat.backend.weighted_model.inputs import ModelInputs
from pymc_compat.backend.weighted_model.model import WeightedModel

# The coordinate of a draw that rounded onto a bound of its support; exp(-700) is a normal float.
MAX_COORDINATE = 700.0
# The relative change in a log density that is attributed to rounding error.
ROUNDING_TOLERANCE = 1e-11
# Limits the points at which one input is probed at once to 16 MB.
MAX_PROBE_ELEMENTS = 2**20


def redraw_from_prior(
    model: WeightedModel,
    points: FloatArray,
    inputs: ModelInputs,
    selected: BoolArray,
    rng: np.random.Generator,
) -> FloatArray:
    """Return `points` (input, point, dimension) with the `selected` coordinates redrawn.

    Each is drawn given its parents, in the model's order. Flat coordinates are not changed. A
    variable that cannot be drawn becomes NaN.
    """
    graph, points = model.graph, np.array(points)
    for name, columns in graph.columns.items():
        if not selected[..., columns].any() or name not in graph.prior_draws:
            continue
        try:
            (values,) = model.evaluate("prior_draws", [name], points, inputs, rng=rng)
        except NotImplementedError, ValueError, OverflowError:
            # The variable has no random method, or its parents' values are invalid.
            draws = np.array(np.nan)
        else:
            draws = np.moveaxis(values, 0, -1).astype(float)
            draws[np.isinf(draws)] = MAX_COORDINATE * np.sign(draws[np.isinf(draws)])
            if graph.is_discrete[columns].any():
                draws += rng.uniform(-0.5, 0.5, draws.shape)
        np.copyto(points[..., columns], draws, where=selected[..., columns])
    return points


def draw_prior(
    model: WeightedModel, inputs: ModelInputs, size: int, rng: np.random.Generator
) -> FloatArray:
    """Return draws (point, dimension) for one input. Flat coordinates keep their initial value."""
    points = np.tile(model.initial_point, (1, size, 1))
    is_selected = np.ones(model.dimension, bool)
    return np.asarray(redraw_from_prior(model, points, inputs, is_selected, rng)[0])


def find_uninformed_coordinates(
    model: WeightedModel, point: FloatArray, inputs: ModelInputs, candidates: BoolArray
) -> BoolArray:
    """Mark the `candidates` (input, dimension) on which only their own prior depends at `point`.

    Once all its children are marked, a parent can be marked too. The test is local, so the caller
    must confirm it at its draws.
    """
    uninformed = np.zeros((len(inputs), model.dimension), bool)
    columns, pending = np.flatnonzero(candidates), np.arange(len(inputs))
    block_size = max(MAX_PROBE_ELEMENTS // model.dimension, 1)
    while len(pending) and len(columns):
        previous = uninformed[pending]
        for block in np.split(columns, np.arange(block_size, len(columns), block_size)):
            steps = block[:, None] == np.arange(model.dimension)
            points = np.vstack([np.tile(point, (len(steps), 1)), point + steps])
            mask = np.vstack([steps, steps]) | previous[:, None]
            log_densities = np.add(*model.compute_log_factors(points, inputs[pending], mask))
            before, after = np.hsplit(log_densities, 2)
            with np.errstate(invalid="ignore"):
                is_constant = np.abs(after - before) < ROUNDING_TOLERANCE * (1 + np.abs(before))
            uninformed[np.ix_(pending, block)] |= is_constant
        pending = pending[(uninformed[pending] != previous).any(axis=1)]
    return uninformed
