"""Tables of results as CSV and JSON."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

_FORMULA_PREFIXES = ("=", "+", "-", "@")


def to_csv(table: pd.DataFrame) -> str:
    """Write a table unrounded, with an apostrophe before text that a spreadsheet would evaluate.

    >>> print(to_csv(pd.DataFrame({"gain": [-1.5]}, index=["=1+1"])), end="")
    parameter,gain
    '=1+1,-1.5
    """

    def escape_formula(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_PREFIXES)
        return f"'{cell}" if is_formula else cell

    return str(_flatten_index(table).map(escape_formula).to_csv(index=False, lineterminator="\n"))


def to_json(settings: Mapping[str, Any], **tables: pd.DataFrame) -> str:
    """Write tables as lists of rows, unrounded; a number that is not finite becomes null."""
    rows = {name: _flatten_index(table).to_dict("records") for name, table in tables.items()}
    return json.dumps(_to_json_value(rows | {"settings": settings}), indent=2, default=str) + "\n"


def _flatten_index(table: pd.DataFrame) -> pd.DataFrame:
    names = [name or "parameter" for name in table.index.names]
    return pd.DataFrame(table).reset_index(names=names)


def _to_json_value(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value.item() if isinstance(value, np.generic) else value
