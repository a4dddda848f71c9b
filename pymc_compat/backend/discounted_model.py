"""Build an ordinary PyMC model in which some terms, or some of their rows, are weighted."""

from collections.abc import Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_compat._typing import FloatArray
from pymc_compat.backend.data_roles import TermWeights
from pymc_compat.backend.model_transforms import (
    build_log_likelihood,
    copy_model,
    rebuild_model_without_terms,
)
from pymc_compat.backend.term_rows import build_row_log_likelihoods
from pymc_compat.backend.weighted_model.model import WeightedModel


def build_discounted_model(
    model: pm.Model, groups: Sequence[tuple[float, TermWeights]]
) -> pm.Model:
    """Return a copy of `model` in which each group of terms is raised to its power.

    A term ``y`` with any weight other than 1 becomes the Potential ``y_weighted``, or is removed if
    all its weights are 0.
    """
    weights: dict[str, FloatArray] = {}
    for power, terms in groups:
        for term, row_weights in terms.items():
            weight = power * np.asarray(1.0 if row_weights is None else row_weights)
            weights[term] = weights.get(term, 0.0) + weight
    changed = {term: weight for term, weight in weights.items() if (weight != 1).any()}
    draft = copy_model(model)
    for term, weight in changed.items():
        if not weight.any():
            continue
        if weight.ndim:
            # Indexing omits the rows of weight 0, whose log likelihood may be minus infinity.
            (rows,) = np.nonzero(weight)
            total = pt.sum(weight[rows] * build_row_log_likelihoods(draft, term)[rows])
        else:
            total = weight * build_log_likelihood(draft, [term])
        pm.Potential(f"{term}_weighted", total, model=draft)
    return rebuild_model_without_terms(draft, model, without=list(changed))


def uncenter_intercepts(model: pm.Model, weighted: WeightedModel) -> None:
    """Rename each centered intercept of `model`, and give its name to the uncentered one."""
    flat = pt.concatenate([model[name].ravel() for name in weighted.free_names])
    for name, offset in weighted.intercept_offsets.items():
        rv, centered_name = model.named_vars.pop(name), f"{name}_centered"
        value, dims = model.rvs_to_values[rv], model.named_vars_to_dims.pop(name, None)
        rv.name, value.name = centered_name, value.name.replace(name, centered_name, 1)
        model.add_named_variable(rv, dims)
        shift = pt.tensordot(offset.predictor_means, flat[offset.slope_columns], 1)
        pm.Deterministic(name, rv - shift, model=model, dims=dims)
