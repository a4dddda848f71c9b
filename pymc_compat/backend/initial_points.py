"""Points at which a model can be evaluated before it has been sampled."""

from typing import Any

import pymc as pm
from pymc.initial_point import make_initial_point_fn

from pymc_compat.backend.graphs import Point

# Points at which a model is evaluated to detect a dependency or a change. A heuristic: one point
# can miss a piecewise-constant function. Stored checkpoints depend on this value.
N_PROBE_POINTS = 4


def get_continuous_rvs(model: pm.Model) -> set[Any]:
    """Return the continuous free variables."""
    return {model.values_to_rvs[value] for value in model.continuous_value_vars}


def compute_initial_points(model: pm.Model, count: int = 1) -> list[Point]:
    """Return the initial point on the constrained scale or, if `count` > 1, jittered copies."""
    compute_point = make_initial_point_fn(
        model=model,
        jitter_rvs=get_continuous_rvs(model) if count > 1 else None,
        return_transformed=False,
    )
    return [compute_point(seed) for seed in range(count)]
