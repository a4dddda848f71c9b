"""Convert the data frames of any library to pandas, with text column names."""

from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from pymc_compat._formatting import format_names
from pymc_compat.errors import InputError
from pymc_compat.io.columns import CHAIN_COLUMNS, DRAW_COLUMNS
from pymc_compat.io.element_names import ElementName

# anesthetic keeps weights in a level of the index, and TeX labels in a level of the columns.
_WEIGHT_LEVEL, _LABEL_LEVEL = "weights", "labels"


def is_data_frame(data: object) -> bool:
    """Return whether `data` is an eager or lazy data frame, or a NumPy structured array."""
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None and data.ndim == 1
    if isinstance(data, pa.RecordBatch):
        return True
    try:
        return isinstance(nw.from_native(data, pass_through=True), nw.DataFrame | nw.LazyFrame)
    except nw.exceptions.DuplicateError:
        return True


def convert_to_pandas(data: Any) -> pd.DataFrame:
    """Return a pandas frame, with any index levels of chains, draws or weights as columns."""
    frame = _collect_frame(data)
    if frame.columns.nlevels > 1 and _LABEL_LEVEL in frame.columns.names:
        frame = frame.droplevel(_LABEL_LEVEL, axis=1)
    if sample_levels := [level for level in frame.columns.names if level in ("chain", "draw")]:
        raise InputError(
            f"its columns are indexed by {format_names(sample_levels)}, not by parameter; "
            "pass the DataArray that it was converted from"
        )
    frame = frame.set_axis([_format_column_name(column) for column in frame.columns], axis=1)
    index_levels = [
        level
        for level in frame.index.names
        if str(level).lower() in (*CHAIN_COLUMNS, *DRAW_COLUMNS, _WEIGHT_LEVEL)
        and level not in frame.columns
    ]
    frame = frame.reset_index(index_levels).infer_objects()
    # As in a saved table, row labels are an unnamed first column. They identify a summary.
    if frame.index.inferred_type == "string" and not frame.index.str.isdigit().all():
        frame.insert(0, "", frame.index, allow_duplicates=True)
    for index, dtype in enumerate(frame.dtypes):
        # Arrow-backed columns lack operators, such as %, that the parsers use.
        if isinstance(dtype, pd.ArrowDtype) and dtype.kind in "iuf":
            frame.isetitem(index, frame.iloc[:, index].to_numpy(float, na_value=np.nan))
    for index in np.flatnonzero(frame.dtypes == np.dtype(object)).tolist():
        column = frame.iloc[:, index]
        if not column.map(pd.api.types.is_scalar).all():
            raise InputError(
                f"column {column.name!r} holds arrays; give each element its own column, "
                f"named as in {column.name}[1]"
            )
        if pd.api.types.infer_dtype(column) == "decimal":
            frame.isetitem(index, column.astype(float))
    return frame


def _collect_frame(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame | np.ndarray):
        return pd.DataFrame(data)
    if isinstance(data, pa.RecordBatch):
        data = pa.table(data)
    try:
        return nw.from_native(data).lazy().collect().to_pandas()
    except nw.exceptions.DuplicateError:
        raise InputError("several columns have the same name; give each its own name") from None


def _format_column_name(column: object) -> str:
    """Return a column's label as text. The levels ``("theta", "a")`` give ``theta[a]``."""
    levels = column if isinstance(column, tuple) else (column,)
    variable, *labels = (str(level).strip() for level in levels)
    return str(ElementName(variable, tuple(filter(None, labels))))
