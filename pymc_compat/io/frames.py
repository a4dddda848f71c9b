"""Parse a generic table of draws: a data frame, or a file from no recognised sampler."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_compat.errors import InputError
from pymc_compat.io.chains import build_tree, split_chains
from pymc_compat.io.columns import (
    describe_statistic_columns,
    drop_row_counters,
    find_statistic_columns,
)
from pymc_compat.io.data_frames import convert_to_pandas
from pymc_compat.io.sampler_output import SamplerOutput
from pymc_compat.io.weighted_chains import parse_weighted_table


def parse_generic_table(frame: pd.DataFrame) -> SamplerOutput:
    """Split a table into chains, and identify its other columns by their conventional names."""
    frame, notes = drop_row_counters(frame)
    if weighted := parse_weighted_table(frame):
        return replace(weighted, notes=notes + weighted.notes)
    chains, chain_notes = split_chains(frame)
    statistics = find_statistic_columns(frame)
    notes += chain_notes + describe_statistic_columns(statistics)
    return SamplerOutput("generic", chains, notes, statistics)


def convert_frame_to_tree(
    data: Any, input_name: str, row_values: dict[str, Any]
) -> tuple[xr.DataTree, list[str]]:
    """Convert a data frame of draws by the rules that `read_draws` applies to a file.

    Each array in `row_values` that has one value per row is added as a column. The names of
    those columns are returned too.
    """
    try:
        frame = convert_to_pandas(data)
        columns = {
            name: np.asarray(values)
            for name, values in row_values.items()
            if np.shape(values) == (len(frame),)
        }
        output = parse_generic_table(frame.assign(**columns))
        # Chains of unequal length are concatenated into one, which retains every draw.
        has_equal_lengths = len(set(map(len, output.chains))) == 1
        chains = output.chains if has_equal_lengths else [pd.concat(output.chains)]
        tree = build_tree(chains, output.statistic_columns)
    except InputError as error:
        raise InputError(f"Cannot use {input_name}: {error}.") from None
    tree.attrs = {"source_files": [], "notes": output.notes}
    return tree, list(columns)
