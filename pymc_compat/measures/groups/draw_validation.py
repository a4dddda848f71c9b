"""Test whether the user's draws come from the model's posterior.

A fit does not record its priors, nor covariates that are plain arrays. A rejection only costs a new
fit, so this test is more sensitive than `require_draws_match_kernel`, which raises an error.
"""

import numpy as np

from pymc_compat.inference.posterior import Posterior
from pymc_compat.numerics.montecarlo.perturbation_gains import (
    find_movable_columns,
    iterate_perturbation_gains,
)

# These bound the cost, at 4 perturbations × 16 coordinates × 1,024 draws.
_MAX_TESTED_COORDINATES, _MAX_TESTED_DRAWS = 16, 1024
# A shift in SDs and a scale factor. They detect an error of about 0.2 SD in a mean or 15% in an SD.
_PERTURBATIONS = np.array([(-0.1, 1), (0.1, 1), (0, 0.9), (0, 1.1)])
_CRITICAL_Z = 4


def matches_model_density(posterior: Posterior) -> bool:
    """Return whether no small shift or rescaling of the draws raises their mean log density."""
    model = posterior.model
    is_movable = find_movable_columns(posterior.points, ~model.graph.is_discrete)
    # The smallest variables come first, since they include the population parameters.
    sizes = [value.size for value in model.initial_values.values()]
    columns = np.repeat(sizes, sizes).argsort(kind="stable")
    results = iterate_perturbation_gains(
        lambda points: model.compute_log_posterior(points, posterior.inputs)[0],
        posterior.points,
        is_movable,
        columns[is_movable[columns]][:_MAX_TESTED_COORDINATES],
        _PERTURBATIONS,
        _MAX_TESTED_DRAWS,
        posterior.weights,
    )
    return not any((gains > _CRITICAL_Z * errors).any() for _, gains, errors in results)
