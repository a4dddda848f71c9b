"""Convert between labeled draws and a matrix with one column per scalar parameter."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr

from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.inputs.matched import get_parameter_dims
from pymc_compat.inputs.source import SAMPLE_DIMS


def to_draw_matrix(draws: xr.Dataset) -> FloatArray:
    """Return a (draw, parameter) matrix, with rows by chain and columns in label order."""
    n_draws = draws.sizes["chain"] * draws.sizes["draw"]
    blocks = [
        draws.variables[name].transpose(*SAMPLE_DIMS, ...).values.reshape(n_draws, -1)
        for name in draws.data_vars
    ]
    return np.concatenate(blocks, axis=1, dtype=float)


@dataclass(frozen=True, eq=False)
class ColumnLayout:
    """The correspondence between the variables of a Dataset and the columns of its draw matrix.

    Attributes
    ----------
    template : xarray.Dataset
        The draws that the layout describes.
    columns : dict of integer arrays
        For each variable, the column of each element.
    """

    template: xr.Dataset
    columns: dict[str, IntArray]

    @classmethod
    def from_draws(cls, draws: xr.Dataset) -> Self:
        """Describe the matrix that `to_draw_matrix` makes of `draws`."""
        columns, start = {}, 0
        for name in draws.data_vars:
            variable = draws.variables[name]
            shape = [variable.sizes[dim] for dim in get_parameter_dims(variable)]
            columns[str(name)] = start + np.arange(math.prod(shape)).reshape(shape)
            start += math.prod(shape)
        return cls(draws, columns)

    @property
    def column_variable_names(self) -> list[str]:
        """The name of the variable of each column."""
        return [name for name, columns in self.columns.items() for _ in range(columns.size)]

    def to_dataset(self, matrix: FloatArray | IntArray) -> xr.Dataset:
        """Label the rows of a matrix as one chain of draws."""
        variables = {}
        for name, columns in self.columns.items():
            template_variable = self.template.variables[name]
            values = matrix[:, columns][None]
            if template_variable.dtype.kind != "f" and not (values % 1).any():
                values = values.astype(template_variable.dtype)
            variables[name] = ((*SAMPLE_DIMS, *get_parameter_dims(template_variable)), values)
        coords = {
            name: coord.variable
            for name, coord in self.template.coords.items()
            if not set(coord.dims) & set(SAMPLE_DIMS)
        }
        return xr.Dataset(variables, coords)


def find_matching_columns(requested: FloatArray, candidates: FloatArray) -> IntArray | None:
    """Return the index in `candidates` of an equal column for each of `requested`, or None."""
    indices_by_content: dict[bytes, list[int]] = {}
    for index, column in enumerate(candidates.T):
        indices_by_content.setdefault(column.tobytes(), []).append(index)
    matched_indices = []
    for column in requested.T:
        if not (matches := indices_by_content.get(column.tobytes())):
            return None
        matched_indices.append(matches.pop(0) if len(matches) > 1 else matches[0])
    return np.array(matched_indices)
