"""Split a table with one row per draw into chains, and stack chains into a DataTree."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from pymc_compat._formatting import format_names
from pymc_compat._typing import ArrayDict, BoolArray
from pymc_compat.errors import InputError
from pymc_compat.io.columns import (
    CHAIN_COLUMNS,
    DRAW_COLUMNS,
    classify_column,
    drop_unnamed_columns,
    reject_repeated_names,
)
from pymc_compat.io.element_names import rebuild_arrays
from pymc_compat.io.table_orientation import (
    reject_grouping_columns,
    reject_labelled_rows,
    reject_per_chain_columns,
)
from pymc_compat.io.tree_names import escape_names

# A step size that this many draws share is no longer being adapted (heuristic).
_MIN_FIXED_STEP_DRAWS = 10


def split_chains(
    frame: pd.DataFrame,
    chain_names: Sequence[str] = CHAIN_COLUMNS,
    draw_names: Sequence[str] = DRAW_COLUMNS,
) -> tuple[list[pd.DataFrame], list[str]]:
    """Return the numeric columns of each chain in draw order, and notes on what was dropped.

    `chain_names` and `draw_names` are the lower-case names that the index columns may have.
    """
    if frame.empty:
        raise InputError("it has no draws")
    reject_labelled_rows(frame)
    frame = drop_unnamed_columns(frame)
    reject_repeated_names(frame.columns)
    # tidybayes fills .chain and .iteration with NA when they are unknown.
    index_columns = [name for name in frame.columns if name.lower() in (*chain_names, *draw_names)]
    frame = frame.drop(columns=[name for name in index_columns if frame[name].isna().all()])
    columns = {name.lower(): name for name in frame.columns}
    chain_columns = [columns[name] for name in chain_names if name in columns]
    draw_columns = [columns[name] for name in draw_names if name in columns]
    values = frame.drop(columns=chain_columns + draw_columns)
    text = values.select_dtypes(exclude=["number", "bool"])
    reject_grouping_columns(text, set(columns))
    values = values.drop(columns=text.columns)
    if values.columns.empty:
        raise InputError("it has no numeric columns of parameters; convert text to numbers")
    if len(complex_names := values.select_dtypes("complex").columns):
        raise InputError(
            f"{format_names(complex_names)} has complex numbers; give each part its own column"
        )
    reject_per_chain_columns(list(values.columns))
    values = pd.DataFrame(values.to_numpy(float, na_value=np.nan), columns=values.columns)
    notes = [f"Left out columns of text: {format_names(text.columns)}."] if text.shape[1] else []

    keys = _build_sorted_keys(frame, chain_columns, draw_columns)
    chains = [values.iloc[rows.index] for _, rows in keys.groupby(keys.columns[0])]
    chains = [chain[~_mark_warmup_rows(chain)] for chain in chains]
    if any(chain.empty for chain in chains):
        raise InputError("a chain has only warm-up draws; let the sampler finish")
    if warmup_count := len(values) - sum(map(len, chains)):
        notes.append(
            f"Dropped {warmup_count:,} draws in all that the sampler's records show as warm-up."
        )
    return chains, notes


def build_tree(chains: Sequence[pd.DataFrame], statistic_columns: Sequence[str]) -> xr.DataTree:
    """Stack chains, and assign their columns to ArviZ groups.

    `statistic_columns` go to ``sample_stats``; `classify_column` assigns the others.
    """
    lengths = [len(chain) for chain in chains]
    if len(set(lengths)) > 1:
        raise InputError(
            f"the chains differ in length ({format_names(lengths)} draws), so one may be "
            "truncated; give chains of equal length"
        )
    names = chains[0].columns
    values = np.stack([chain[names].to_numpy() for chain in chains])
    groups: dict[str, ArrayDict] = {}
    for index, name in enumerate(names):
        group = "sample_stats" if name in statistic_columns else classify_column(name)
        groups.setdefault(group, {})[name] = values[..., index]
    if "posterior" not in groups:
        raise InputError("it has no columns of parameters, only text and sampler statistics")
    coords = {"chain": np.arange(len(chains)), "draw": np.arange(lengths[0])}
    return xr.DataTree.from_dict(
        {
            group: escape_names(rebuild_arrays(columns)).assign_coords(coords)
            for group, columns in groups.items()
        }
    )


def _build_sorted_keys(
    frame: pd.DataFrame, chain_columns: list[str], draw_columns: list[str]
) -> pd.DataFrame:
    """Return each row's chain and, if known, its draw: sorted, and indexed by row position."""
    keys = frame[chain_columns[:1] + draw_columns[:1]].reset_index(drop=True)
    if keys.isna().any(axis=None):
        raise InputError(f"some rows have no {' or '.join(keys.columns)}; fill or remove them")
    if draw_columns and keys.dtypes.iloc[-1].kind == "f" and (keys.iloc[:, -1] % 1).any():
        raise InputError(
            f"{draw_columns[0]!r} should number the draws, but has fractions; "
            "remove any thousands separators, or rename it if it is a parameter"
        )
    if chain_columns and keys.dtypes.iloc[0].kind == "f" and (keys.iloc[:, 0] % 1).any():
        raise InputError(
            f"{chain_columns[0]!r} should number the chains, but has fractions; "
            "rename it if it is a parameter"
        )
    if not chain_columns:
        # In concatenated runs, a new chain starts wherever the draw index restarts.
        chain_ids = keys.iloc[:, 0].eq(keys.iloc[0, 0]).cumsum() if draw_columns else 0
        keys.insert(0, "chain", chain_ids)
    if draw_columns and (keys.duplicated().any() or keys.iloc[:, 0].nunique() > len(keys) / 2 > 1):
        raise InputError(
            f"several rows have the same {draw_columns[0]!r}; give one row per draw, "
            "one column per parameter and a 'chain' column"
        )
    # Text labels keep their file order, because "draw 10" would sort before "draw 2".
    return keys.sort_values(
        [keys.columns[0], *keys.iloc[:, 1:].select_dtypes("number")], kind="stable"
    )


def _mark_warmup_rows(chain: pd.DataFrame) -> BoolArray:
    """Detect warm-up from a flag or the step size, as in Stan output saved without comments."""
    for name in chain.columns.intersection(["warmup", "is_warmup"]):
        if chain[name].isin([0, 1]).all():
            return np.asarray(chain[name] == 1)
    if "stepsize__" in chain:
        step_sizes = chain["stepsize__"]
        is_fixed = np.asarray(step_sizes.map(step_sizes.value_counts()) >= _MIN_FIXED_STEP_DRAWS)
        # A step size that is never fixed is jittered, and does not identify the warm-up.
        if is_fixed.any() and not is_fixed[:_MIN_FIXED_STEP_DRAWS].any():
            return ~is_fixed
    return np.zeros(len(chain), dtype=bool)
