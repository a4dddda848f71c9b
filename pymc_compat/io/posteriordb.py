"""Parse the reference draws of posteriordb: a JSON list with one object per chain."""

import json
from typing import IO

import pandas as pd

from pymc_compat.errors import InputError


def parse_posteriordb(file: IO[bytes]) -> pd.DataFrame:
    """Return one row per draw, with a ``.chain`` column."""
    try:
        chains = json.load(file)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
        chains = None  # JSON Lines has one document per line.
    if not isinstance(chains, list) or not all(
        isinstance(chain, dict)
        and chain.keys() == chains[0].keys()
        and all(isinstance(draws, list) for draws in chain.values())
        for chain in chains
    ):
        raise InputError(
            "it is JSON, but not draws in the layout of posteriordb; save a list with one object "
            'per chain, as in [{"mu": [0.1, 0.2]}, {"mu": [0.3, 0.4]}]'
        )
    return pd.concat(
        pd.DataFrame(chain).assign(**{".chain": index}) for index, chain in enumerate(chains)
    )
