"""Find the mode of greatest mass, at a cost that is small beside that of sampling."""

import numpy as np
from scipy import optimize

from pymc_compat._typing import ArrayDict, FloatArray
from pymc_compat.backend.weighted_model.inputs import ModelInputs
from pymc_compat.backend.weighted_model.model import WeightedModel
from pymc_compat.inference.mode_search import (
    MAX_RIDGE_DIP,
    draw_candidates,
    merge_connected_modes,
    search_modes,
)
from pymc_compat.inference.pilot import create_initial_search, isolate_groups
from pymc_compat.inference.target import Target

# Up to this product of the observation count and the squared dimension, a whole mode search costs
# less than preparing the gradient.
MAX_UNSCREENED_SIZE = 50_000
# A run of NUTS evaluates about 100,000 gradients, and these limit the screening to about 1,000.
PRIOR_START_COUNT = 2
MAX_GRADIENT_EVALUATIONS = 150


def find_dominant_mode(model: WeightedModel, inputs: ModelInputs) -> ArrayDict | None:
    """Return the free variables at the mode of greatest mass, if the only input has several.

    A large model is searched only if L-BFGS, from the prior and from each group's own maximum,
    reaches maxima that a valley separates. Beyond the dimension of Newton's method the highest of
    them is returned.
    """
    rng = np.random.default_rng(0)
    search = create_initial_search(Target(model, inputs), model.initial_point, rng)
    target, center = search.create_target(model, inputs), search.center
    alone = search.create_target(model, isolate_groups(inputs))
    size = sum(map(np.size, model.observed.values())) * model.dimension**2
    is_screened = size > MAX_UNSCREENED_SIZE and model.has_gradient(inputs)
    point = None
    if is_screened:
        hints = np.array([_maximize(alone[row], center) for row in range(len(alone.inputs))])
        draws = draw_candidates(target, center, rng)[:PRIOR_START_COUNT]
        starts = np.vstack([center, hints, np.where(target.is_fixed, center, draws)])
        hints = np.array([_maximize(target, start) for start in starts])
        point = _find_highest_separate_maximum(target, hints)
    elif target.supports_newton:
        starts = np.tile(center, (len(alone.inputs), 1, 1))
        maxima, _ = alone.find_modes(starts, target.create_diagonal_factors(np.ones(len(center))))
        hints = maxima.locations[:, 0]
    # No optimizer finds a narrow spike.
    is_searched = not is_screened or point is not None or model.graph.mixture_names
    if is_searched and target.supports_newton:
        modes = search_modes(target, center, hints, rng)
        has_barrier = modes is not None and merge_connected_modes(target, modes)[1]
        point = modes.components.locations[0, 0] if modes and has_barrier else None
    if point is None:
        return None
    point = np.where(target.masked, model.initial_point, point)
    return {
        name: value[0, 0]
        for name, value in model.compute_variables(point, inputs, model.free_names).items()
    }


def _maximize(target: Target, start: FloatArray) -> FloatArray:
    """Run L-BFGS on the only input, holding its discrete coordinates and hierarchical scales."""

    def compute_loss(point: FloatArray) -> tuple[float, FloatArray]:
        gradient = target.model.compute_gradient(point[None], target.inputs)[0, 0]
        return -float(target.compute_log_density(point)), -np.nan_to_num(
            gradient
        ) * ~target.is_fixed

    options = {"maxfun": MAX_GRADIENT_EVALUATIONS}
    with np.errstate(all="ignore"):
        result = optimize.minimize(
            compute_loss, start, jac=True, method="L-BFGS-B", options=options
        )
    return np.asarray(np.where(np.isfinite(result.x), result.x, start))


def _find_highest_separate_maximum(target: Target, maxima: FloatArray) -> FloatArray | None:
    """Return the highest of `maxima`, if a valley lies on the segment to some other."""
    highest = maxima[target.compute_log_density(maxima).argmax()]
    fractions = np.linspace(0, 1, 17)[:, None, None]
    values = target.compute_log_density(maxima + fractions * (highest - maxima))
    has_valley = values < np.maximum.accumulate(values) - MAX_RIDGE_DIP
    return highest if has_valley.any() else None
