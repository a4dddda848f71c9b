"""Copy a model, express its likelihood terms as tensors, and remove terms from the copy."""

from collections.abc import Mapping, Sequence
from typing import Any

import pymc as pm
from pymc.model.fgraph import clone_model, fgraph_from_model, model_from_fgraph
from pytensor.graph import graph_replace

from pymc_compat.backend.graphs import build_log_kernel_graph, to_tensor


def copy_model(model: pm.Model) -> pm.Model:
    """Return a mutable copy without initial values; `rebuild_model_without_terms` restores them.

    `clone_model` rejects a model that has initial values or a parent. It is therefore applied to a
    new model with the same variables, which leaves `model` unmodified even while this runs.
    """
    shallow_copy = pm.Model(model=None)
    shallow_copy.add_coords(model.coords, lengths=model.dim_lengths)
    for name in ("free_RVs", "observed_RVs", "potentials", "deterministics", "data_vars"):
        getattr(shallow_copy, name).extend(getattr(model, name))
    for name in ("named_vars", "named_vars_to_dims", "rvs_to_values", "rvs_to_transforms"):
        getattr(shallow_copy, name).update(getattr(model, name))
    return clone_model(shallow_copy)


def build_log_likelihood(
    model: pm.Model, terms: Sequence[str], at: Mapping[str, Any] | None = None
) -> Any:
    """Sum the log densities of `terms` at the free variables, or at their replacements in `at`."""
    inputs, (total,) = build_log_kernel_graph(model, terms)
    values = get_free_tensors(model) | dict(at or {})
    return graph_replace(total, {inputs[name]: values[name] for name in inputs}, strict=False)


def get_free_tensors(model: pm.Model) -> dict[str, Any]:
    """Return the free variables by name, as tensors without named dimensions."""
    return {rv.name: to_tensor(rv) for rv in model.free_RVs}


def rebuild_model_without_terms(
    draft: pm.Model, original: pm.Model, without: Sequence[str]
) -> pm.Model:
    """Return `draft` less the terms `without`, with the name and initial values of `original`."""
    graph, graph_variables = fgraph_from_model(draft)
    for name in without:
        term = graph_variables[draft[name]]
        graph.remove_output(graph.outputs.index(term))
        if term in graph.variables:
            # Clients of the term now read its last input: the data, or the Potential's value.
            graph.replace(term, term.type.filter_variable(term.owner.inputs[-1]))
    model = model_from_fgraph(graph, mutate_fgraph=True)
    model.name, model.check_bounds = original.name, original.check_bounds
    for rv, initial_value in original.rvs_to_initial_values.items():
        model.set_initval(model[rv.name], initial_value)
    return model
