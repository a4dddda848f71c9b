"""Align draws with a model's variables, by name, dimension and coordinate label."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from pymc_compat._formatting import format_names
from pymc_compat.errors import ModelError


def extract_model_arrays(
    model: Any, draws: xr.Dataset, names: Iterable[str]
) -> dict[str, NDArray[Any]]:
    """Return the draws of the named variables, each of shape ``(chain * draw, *shape)``."""
    names = list(names)
    if missing := [name for name in names if name not in draws.data_vars]:
        raise ModelError(
            f"The draws lack the model's free variables {format_names(missing)}. Pass the model "
            "that was sampled, and keep all its free variables (in Bambi, omit_offsets=False)."
        )
    return {name: _extract_variable(model, draws, name) for name in names}


def _extract_variable(model: Any, draws: xr.Dataset, name: str) -> NDArray[Any]:
    variable, model_shape = draws.variables[name], model[name].type.shape
    dims = [dim for dim in variable.dims if dim not in ("chain", "draw")]
    if set(dims) == set(model_dims := model.named_vars_to_dims.get(name, ())):
        dims = list(model_dims)
    values = variable.transpose("chain", "draw", *dims).values
    values = values.reshape(-1, *values.shape[2:])
    for axis, dim in enumerate(dims, start=1):
        if dim in draws.coords and model.coords.get(dim) is not None:
            order = find_label_order(draws.indexes[dim], model.coords[dim])
            if order is None:
                raise ModelError(
                    f"{name!r} has {dim} = {format_names(draws.indexes[dim])} in the draws but "
                    f"{format_names(model.coords[dim])} in the model. "
                    "Pass the model that was sampled."
                )
            values = values[(slice(None),) * axis + (order,)]
    shape = values.shape[1:]
    if len(shape) != len(model_shape) or any(
        expected not in (None, actual) for expected, actual in zip(model_shape, shape, strict=True)
    ):
        raise ModelError(
            f"{name!r} has shape {shape} in the draws but {model_shape} in the model. "
            "Pass the model that was sampled."
        )
    return values


def find_label_order(
    labels: pd.Index, expected_labels: Iterable[Any]
) -> slice | NDArray[np.intp] | None:
    """Return the index that reorders `labels` to `expected_labels`, or None if there is none."""
    expected_index = pd.Index(list(expected_labels))
    if labels.equals(expected_index):
        return slice(None)
    if len(labels) != len(expected_index) or not labels.is_unique:
        return None
    order: NDArray[np.intp] = labels.get_indexer(expected_index)
    return None if (order < 0).any() else order
