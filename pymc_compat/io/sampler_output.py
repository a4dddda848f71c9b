"""The result of parsing one file, whatever its format."""

from dataclasses import dataclass, field
from typing import Literal

import pandas as pd

type StartKind = Literal["stationary", "trace", "generic", "unknown_warmup", "importance"]


@dataclass(frozen=True)
class SamplerOutput:
    """The chains in one file or data frame.

    Attributes
    ----------
    kind : StartKind
        Determines the default burn-in. A ``stationary`` chain has its warm-up dropped, a ``trace``
        starts at its initial state, and the start of a ``generic`` table is unknown. A chain with
        ``unknown_warmup`` requires `burn_in`. An ``importance`` sample is not a Markov chain.
    chains : list of DataFrame
        The numeric columns of each chain, in draw order.
    notes : list of str
        Sentences on the rows and columns that were dropped.
    statistic_columns : list of str
        The columns for ``sample_stats``, besides those that `classify_column` assigns to it.
    """

    kind: StartKind
    chains: list[pd.DataFrame]
    notes: list[str]
    statistic_columns: list[str] = field(default_factory=list)
