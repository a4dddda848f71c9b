"""Tell the parameter columns of a table from its indices and sampler statistics."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from pymc_compat._formatting import format_names
from pymc_compat.errors import InputError
from pymc_compat.io.table_orientation import reject_per_chain_columns

# R's posterior package stores log importance weights in this column.
LOG_WEIGHT_COLUMN = ".log_weight"
# The lower-case names of the columns that index chains and draws, in order of precedence.
CHAIN_COLUMNS = (".chain", "chain", "chain__", "chain_id", "replicate_id")
DRAW_COLUMNS = (".iteration", "iteration", "iter", "iter__", "draw", ".draw", "draw__")

# The headings that pandas and readr give to a saved index.
_UNNAMED_COLUMN = re.compile(r"|unnamed: \d+(\.\d+)?|\.\.\.\d+")
_COUNTER_CANDIDATE = re.compile(r"X(\.\d+)?|(?i:index|level_0|id|row|sample|state|step|gen)")
_RESERVED_STATISTIC = re.compile(r".*__|lprior|log_kernel|\.log_weight")
# NIMBLE's log probabilities, and rstanarm's mean of the posterior predictive distribution.
_LIBRARY_RECORD = re.compile(r"logProb_.+|(.+[|.])?mean_PPD")
# These names are not reserved, so in Stan's output they are parameters.
_CONVENTIONAL_STATISTIC = re.compile(
    r"lp|logp|deviance|log[-._]posterior|log_density|logjoint|logprior|logl(ikelihood)?|diverging"
    r"|tree_depth|n_steps|is_accept|acceptance_rate|numerical_error|(nom_)?step_size"
    r"|(max_)?hamiltonian_energy(_error)?|(is_)?warm_?up"
)
# A first column of any name is a row counter if it has this many rows and this fraction of unit
# increments. Both are heuristics; the fraction allows the count to restart for each chain.
_MIN_COUNTER_ROWS = 21
_MIN_UNIT_INCREMENT_FRACTION = 0.9


def is_library_record(name: str) -> bool:
    """Return whether a library gives this name to a quantity that is not a parameter."""
    return _LIBRARY_RECORD.fullmatch(name) is not None


def classify_column(name: str) -> str:
    """Return the ArviZ group that a column belongs to in every format."""
    if _RESERVED_STATISTIC.fullmatch(name):
        return "sample_stats"
    return "log_likelihood" if re.match(r"log_lik([.\[]|$)", name) else "posterior"


def find_statistic_columns(frame: pd.DataFrame) -> list[str]:
    """Return the columns that have a conventional name of a sampler statistic."""
    return [
        name
        for name in frame.columns
        if _CONVENTIONAL_STATISTIC.fullmatch(name) or is_library_record(name)
    ]


def describe_statistic_columns(names: Sequence[str]) -> list[str]:
    """Return a note on the columns that were classified as statistics by name only, if any."""
    return [f"Left out the sampler's records: {format_names(names)}."] if names else []


def drop_row_counters(frame: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Return the frame without named columns that only number the rows, and a note on them."""
    counters = []
    for index, name in enumerate(frame.columns):
        has_counter_name = _COUNTER_CANDIDATE.fullmatch(name) is not None
        is_leading = (
            index == 0
            and len(frame) >= _MIN_COUNTER_ROWS
            and name.lower() not in ("", *CHAIN_COLUMNS, *DRAW_COLUMNS)
        )
        if (has_counter_name or is_leading) and (
            column := frame.iloc[:, index]
        ).dtype.kind in "iuf":
            increments = column.diff().iloc[1:]
            # Rows that were shuffled or subsampled keep their distinct numbers.
            is_shuffled = len(frame) >= _MIN_COUNTER_ROWS and column.is_unique
            is_identifier = (column % 1 == 0).all() and (is_shuffled or (increments > 0).all())
            has_unit_increments = increments.eq(1).mean() > _MIN_UNIT_INCREMENT_FRACTION
            if (has_counter_name and is_identifier) or (
                has_unit_increments and column.iloc[0] in (0, 1)
            ):
                counters.append(name)
    if not counters or len(counters) == frame.shape[1]:
        return frame, []
    return frame.drop(columns=counters), [f"Left out row numbers: {format_names(counters)}."]


def drop_unnamed_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop saved indices. Reject draws that have no name."""
    is_unnamed = np.array([bool(_UNNAMED_COLUMN.fullmatch(name.lower())) for name in frame.columns])
    for index in np.flatnonzero(is_unnamed):
        column = frame.iloc[:, index].dropna()
        if index and column.dtype.kind == "f" and (column % 1).any():
            raise InputError(f"column {index + 1} has numbers but no name; name or remove it")
    return frame.loc[:, ~is_unnamed]


def reject_repeated_names(names: pd.Index) -> None:
    """Raise `InputError` if several columns have one name."""
    if names.has_duplicates:
        reject_per_chain_columns(list(names))
        repeated = names[names.duplicated()].unique()
        raise InputError(
            f"several columns are named {format_names(repeated)}; give each its own name"
        )
