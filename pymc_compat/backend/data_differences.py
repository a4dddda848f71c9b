"""Recognize two models that differ only in the values of their `pm.Data`."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pymc as pm
from pytensor.compile import SharedVariable
from pytensor.graph import graph_inputs
from pytensor.graph.basic import equal_computations

from pymc_compat._typing import ArrayDict
from pymc_compat.backend.likelihood_terms import get_observed_data


def find_data_differences(
    base: pm.Model, other: pm.Model, replaceable: Collection[str], ignored: Collection[str]
) -> ArrayDict | None:
    """Return the values of the data `replaceable` that turn `base` into `other`.

    The result is None if the models differ in anything else but the observations `ignored`.
    """
    if _describe_structure(base) != _describe_structure(other):
        return None
    observed, other_observed = get_observed_data(base), get_observed_data(other)
    for name, values in observed.items():
        if values.shape != other_observed[name].shape:
            return None
        if name not in ignored and not np.array_equal(values, other_observed[name]):
            return None
    graphs, other_graphs = ([*x.basic_RVs, *x.potentials, *x.deterministics] for x in (base, other))
    roots, other_roots = _list_shared_inputs(graphs), _list_shared_inputs(other_graphs)
    if [(x.name, x.type) for x in roots] != [(x.name, x.type) for x in other_roots]:
        return None
    differences = {}
    for root, other_root in zip(roots, other_roots, strict=True):
        # Random generators have no dtype, and their state is not part of the model.
        if hasattr(root, "dtype") and not np.array_equal(root.get_value(), other_root.get_value()):
            if (
                root.name not in replaceable
                or root.get_value().shape != other_root.get_value().shape
            ):
                return None
            differences[root.name] = other_root.get_value()
    return differences if equal_computations(graphs, other_graphs, roots, other_roots) else None


def _describe_structure(model: pm.Model) -> tuple[Any, ...]:
    # PyMC shares the default transform of a distribution, so any other compares unequal.
    transforms = [(rv.name, model.rvs_to_transforms.get(rv)) for rv in model.free_RVs]
    names = [[x.name for x in group] for group in (model.potentials, model.deterministics)]
    return list(model.named_vars), transforms, names, model.coords, model.named_vars_to_dims


def _list_shared_inputs(graphs: list[Any]) -> list[Any]:
    return [root for root in graph_inputs(graphs) if isinstance(root, SharedVariable)]
