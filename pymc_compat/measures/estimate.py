"""The result type of the public measures."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import pandas as pd
import xarray as xr

from pymc_compat._formatting import render_html
from pymc_compat.io.element_names import ElementName


@dataclass(frozen=True, eq=False)
class Estimate:
    """A value with its Monte Carlo standard error and its diagnosis.

    Each field is a scalar for a scalar input or a joint measure, and is otherwise labelled like
    the input.

    Attributes
    ----------
    value : float, DataArray or Dataset
        The estimate, unrounded.
    mcse : float, DataArray or Dataset
        Its Monte Carlo standard error; 0 for an exact answer.
    diagnosis : str, DataArray or Dataset
        Empty, or why the value is undefined or may be inaccurate.
    """

    value: Any
    mcse: Any
    diagnosis: Any

    def __float__(self) -> float:
        return float(self.value)

    def _repr_html_(self) -> str:
        fields = {"value": self.value, "mcse": self.mcse, "diagnosis": self.diagnosis}
        tables = []
        for name, array in _split_variables(self.value).items():
            columns = {
                field: _split_variables(content)[name].broadcast_like(array).to_numpy().ravel()
                for field, content in fields.items()
            }
            elements = product(*(map(str, array.get_index(dim)) for dim in array.dims))
            row_labels = [str(ElementName(name, element)) for element in elements]
            tables.append(pd.DataFrame(columns, row_labels))
        return render_html([pd.concat(tables)], float_format="{:.4g}".format)


def _split_variables(field: Any) -> dict[str, xr.DataArray]:
    """Return one field of an `Estimate` as arrays by variable name, which is "" if it has none."""
    if isinstance(field, xr.Dataset):
        return {str(name): array for name, array in field.data_vars.items()}
    return {"": xr.DataArray(field)}
