"""Add copies of likelihood terms that are evaluated at an offset from a model's parameters."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import graph_replace

from pymc_compat._typing import ArrayMapping, IntArray
from pymc_compat.backend.graphs import build_forward_transform_graph
from pymc_compat.backend.model_transforms import copy_model, get_free_tensors
from pymc_compat.backend.weighted_model.model import WeightedModel


def copy_in_point_order(model: WeightedModel) -> pm.Model:
    """Return a mutable copy of the model, with its free variables in the order of a point."""
    draft = copy_model(model.pymc_model)
    draft.free_RVs.sort(key=lambda rv: model.free_names.index(rv.name))
    return draft


def build_offset_terms(
    model: WeightedModel,
    draft: pm.Model,
    terms: Iterable[str],
    data: ArrayMapping,
    columns: IntArray,
    offsets: Any,
) -> list[Any]:
    """Return the log density of each row of `terms`, with `offsets` added to a point's `columns`.

    `draft` is from `copy_in_point_order`, and may have further free variables. The graphs are
    functions of its free variables. `data` replaces observations and `pm.Data`, as constants.
    """
    graph, free_tensors = model.graph, get_free_tensors(draft)
    inputs, unconstrained = build_forward_transform_graph(draft)
    by_name = dict(zip(inputs, unconstrained, strict=True))
    parts = [by_name[name].ravel().astype("float64") for name in model.free_names]
    replacements = {inputs[name]: free_tensors[name] for name in inputs}
    point = graph_replace(pt.concatenate(parts), replacements, strict=False)
    moved = pt.specify_shape(point[columns].inc(offsets), model.dimension)
    constants = {
        name: pt.constant(np.asarray(value, graph.create_input(name).dtype))
        for name, value in data.items()
    }
    rows = graph.bind_inputs([graph.row_terms[term] for term in terms], constants)
    return list(graph_replace(rows, {graph.point: moved}, strict=False))
