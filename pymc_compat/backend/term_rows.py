"""The rows of a likelihood term, and their relation to the rows of the user's data."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import graph_replace

from pymc_compat._typing import IntArray
from pymc_compat.backend.cache import get_or_build
from pymc_compat.backend.graphs import attach_dims, to_tensor
from pymc_compat.backend.initial_points import compute_initial_points
from pymc_compat.backend.interpreted_function import build_interpreted_function
from pymc_compat.backend.model_transforms import get_free_tensors


def build_row_log_likelihoods(model: pm.Model, term: str) -> Any:
    """Return the log density of each row of `term`, as a graph of the free variables."""
    variable = model[term]
    observations = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
    if variable in observations:
        variable = pm.logp(variable, observations.pop(variable), warn_rvs=False)
    elements = to_tensor(graph_replace(variable, observations, strict=False))
    return pt.atleast_1d(elements.sum(axis=tuple(range(1, elements.ndim))))


def index_data_rows(model: pm.Model, term: str) -> tuple[IntArray, int]:
    """Return the data row of each row of `term`, and the number of data rows.

    They differ for a variable with missing values, whose observed part omits those elements.
    """

    def compute_indices() -> tuple[IntArray, int]:
        rows = build_row_log_likelihoods(model, term)
        name = term.removesuffix("_observed")
        if f"{name}_unobserved" not in model.named_vars:
            row_count = int(evaluate_at_initial_point(model, rows.shape[0]))
            return np.arange(row_count), row_count
        observed, unobserved = model[term], model[f"{name}_unobserved"]
        markers = {observed: observed.ones_like(), unobserved: unobserved.zeros_like()}
        is_observed = evaluate_at_initial_point(model, graph_replace(model[name], markers))
        indices = np.nonzero(is_observed)[0]
        # A multivariate variable has one log density for several elements.
        step = max(len(indices) // max(int(evaluate_at_initial_point(model, rows.shape[0])), 1), 1)
        return indices[::step], len(is_observed)

    return get_or_build(model, (index_data_rows, term), compute_indices)


def evaluate_at_initial_point(model: pm.Model, graph: Any) -> Any:
    """Evaluate a graph of the free variables at the initial point of `model`."""
    inputs = {name: tensor.type() for name, tensor in get_free_tensors(model).items()}
    replacements = {model[name]: attach_dims(x, model[name]) for name, x in inputs.items()}
    output = graph_replace(graph, replacements, strict=False)
    return build_interpreted_function(inputs, [output])(compute_initial_points(model)[0])[0]
