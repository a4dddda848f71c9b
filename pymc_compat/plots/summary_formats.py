"""Convert any output format of `summary` back to its wide table."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_compat.inputs.matched import MatchedInputs


def to_wide_table(data: Any, measures: Iterable[str]) -> pd.DataFrame | None:
    """Return one row per parameter, or None unless `data` is a summary with one of `measures`."""
    if isinstance(data, xr.Dataset) and "summary" in data.dims:
        table = _flatten_dataset(data)
    elif not isinstance(data, pd.DataFrame):
        return None
    elif data.index.name == "summary" and {"parameter", "value", "diagnosis"} <= set(data.columns):
        table = data.pivot(columns="parameter", values="value").T.loc[data["parameter"].unique()]
        table["diagnosis"] = data.groupby("parameter")["diagnosis"].first()
    else:
        table = data.copy()
    table.attrs = data.attrs
    return table if any({name, f"mcse_{name}"} <= set(table.columns) for name in measures) else None


def _flatten_dataset(dataset: xr.Dataset) -> pd.DataFrame:
    columns = dataset.get_index("summary")
    arrays = [array.transpose(..., "summary").to_numpy() for array in dataset.data_vars.values()]
    table = pd.DataFrame(
        np.concatenate([array.reshape(-1, len(columns)) for array in arrays]),
        MatchedInputs({}, {}, dataset.isel(summary=0, drop=True)).labels,
        columns,
    )
    diagnoses = [dataset[f"{name}_diagnosis"].to_numpy().ravel() for name in dataset.data_vars]
    return table.assign(diagnosis=np.concatenate(diagnoses))
