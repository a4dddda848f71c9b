"""Recover the data that a model held when it was sampled, from the groups of its fit."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import NDArray
from pytensor.compile import SharedVariable
from pytensor.graph import clone_replace, graph_inputs

from pymc_compat._formatting import format_names
from pymc_compat.backend.graphs import to_tensor
from pymc_compat.backend.interpreted_function import build_interpreted_function
from pymc_compat.backend.kernel.alignment import find_label_order
from pymc_compat.backend.vectorized_function import SharedValues
from pymc_compat.errors import ModelError
from pymc_compat.inputs.source import Source

# Relative difference up to which observations are equal. It allows for storage as float32.
_OBSERVATION_TOLERANCE = 1e-6


def recover_sampled_data(source: Source, model: pm.Model) -> SharedValues:
    """Return the shared variables' values as the fit recorded them, or else as they are now.

    `model` is not modified. Raise `ModelError` if its fixed observations differ from the fit's.
    """
    dim_lengths = {
        dim: length
        for dim, length in model.dim_lengths.items()
        if isinstance(length, SharedVariable)
    }
    containers = [variable for variable in model.data_vars if isinstance(variable, SharedVariable)]
    data = {shared: shared.get_value() for shared in (*containers, *dim_lengths.values())}

    def restore_dim_lengths(stored: xr.DataArray) -> None:
        for dim, length in stored.sizes.items():
            if dim in dim_lengths:
                data[dim_lengths[dim]] = np.array(length)

    def restore_container(container: Any, values: NDArray[Any]) -> None:
        data[container] = values.reshape(()) if container.ndim == 0 else values

    constants = source.get_sibling_group("constant_data") or xr.Dataset()
    for container in containers:
        if container.name in constants:
            stored = constants[container.name]
            restore_dim_lengths(stored)
            restore_container(container, _to_model_order(stored, model))

    observed = source.get_sibling_group("observed_data") or xr.Dataset()
    if unknown := [name for name in observed.data_vars if name not in model.named_vars]:
        raise ModelError(
            f"{source.name} was fitted to {format_names(unknown)}, which its model does not have. "
            "Pass the model that was sampled."
        )
    for variable in (rv for rv in model.observed_RVs if rv.name in observed):
        stored, expression = observed[variable.name], model.rvs_to_values[variable]
        values = _to_model_order(stored, model)
        restore_dim_lengths(stored)
        if _evaluates_to(expression, data, values):
            continue
        # PyMC omits from constant_data a container that is observed as it is. The observations
        # are its old value only if the expression leaves them unchanged, which is checked below.
        roots = [root for root in graph_inputs([expression]) if root in containers]
        if len(roots) == 1 and roots[0].name not in constants:
            restore_container(roots[0], values)
        if not _evaluates_to(expression, data, values):
            raise ModelError(
                f"The observations {variable.name!r} in the model of {source.name} are not those "
                "in its observed_data. Pass the model that was sampled, with the data that it had "
                "then."
            )
    return data


def _evaluates_to(expression: Any, data: SharedValues, expected: NDArray[Any]) -> bool:
    """Return whether `expression` equals `expected` when the shared variables hold `data`."""
    try:
        constants = {
            root: pt.constant(root.type.filter(data[root], allow_downcast=True))
            for root in graph_inputs([expression])
            if root in data
        }
        output = clone_replace(to_tensor(expression), constants)
        actual = np.asarray(build_interpreted_function({}, [output])({})[0])
    except TypeError, ValueError, IndexError, AssertionError:
        return False  # The shapes of `data` do not fit the expression.
    return actual.size == expected.size and np.allclose(
        expected.ravel(), actual.ravel(), _OBSERVATION_TOLERANCE, atol=0, equal_nan=True
    )


def _to_model_order(stored: xr.DataArray, model: pm.Model) -> NDArray[Any]:
    """Return the values with the model's order of dimensions and labels, where those match."""
    model_dims = model.named_vars_to_dims.get(stored.name, ())
    if set(model_dims) == set(stored.dims):
        stored = stored.transpose(*model_dims)
    for dim, labels in stored.indexes.items():
        if (order := find_label_order(labels, model.coords.get(dim) or ())) is not None:
            stored = stored.isel({dim: order})
    return stored.to_numpy()
