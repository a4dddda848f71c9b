"""Parse the CODA files of JAGS and BUGS.

A chain file has the columns iteration and value, with one variable below another. An index file
with the same prefix gives the first and the last line of each variable.
"""

import re
from pathlib import Path

import pandas as pd

from pymc_compat.errors import InputError
from pymc_compat.io.frames import parse_generic_table
from pymc_compat.io.sampler_output import SamplerOutput

_INDEX_NAME = re.compile(r"(.*?)[-_.]?(?:index\.txt|\.ind)", re.IGNORECASE)
_CHAIN_NAME = re.compile(r"(.*?)[-_.]?(?:(?:chain)?\d*\.(?:txt|out))", re.IGNORECASE)
_INDEX_LINE = re.compile(r"\s*(\S.*?)\s+(\d+)\s+(\d+)\s*")


def find_coda_chains(index_path: Path) -> list[Path]:
    """Return the chain files of a CODA index; none if `index_path` is any other file."""
    name_match = _INDEX_NAME.fullmatch(index_path.name)
    if not name_match or not _read_index(index_path):
        return []
    return [
        path
        for path in index_path.parent.iterdir()
        if (match := _CHAIN_NAME.fullmatch(path.name)) and match[1] == name_match[1]
    ]


def parse_coda(path: Path, rows: pd.DataFrame) -> SamplerOutput | None:
    """Return the chain in the headerless `rows` of `path`, or None if they are not CODA."""
    if rows.shape[1] != 2 or (rows[0] % 1).any():
        return None
    indexes = [index for index in path.parent.iterdir() if path in find_coda_chains(index)]
    if not indexes:
        if (rows[0].diff() > 0).mean() > 0.9 and not rows[0].is_monotonic_increasing:
            raise InputError(
                "it is a CODA chain file with no index; put CODAindex.txt beside CODAchain1.txt"
            )
        return None
    line_ranges = _read_index(indexes[0])
    if (line_count := max(last for _, last in line_ranges.values())) != len(rows):
        raise InputError(
            f"it has {len(rows):,} lines, and {indexes[0].name} describes {line_count:,}; "
            "copy both files of the run again"
        )
    values = rows.set_index(0)[1]
    variables = {name: values.iloc[first - 1 : last] for name, (first, last) in line_ranges.items()}
    if not all(variable.index.is_unique for variable in variables.values()):
        raise InputError(f"it does not match {indexes[0].name}; copy both files of the run again")
    # Monitors may start at different iterations, or be thinned differently.
    frame = pd.concat(variables, axis=1, join="inner")
    output = parse_generic_table(frame)
    if len(frame) < max(map(len, variables.values())):
        output.notes.append(f"Kept the {len(frame):,} iterations that every variable has.")
    return output


def _read_index(path: Path) -> dict[str, tuple[int, int]]:
    """Return the first and last line of each variable; empty if `path` is not a CODA index."""
    lines = path.read_text("utf-8-sig", "replace").strip().splitlines() if path.is_file() else []
    matches = [_INDEX_LINE.fullmatch(line) for line in lines]
    if not all(matches):
        return {}
    return {match[1]: (int(match[2]), int(match[3])) for match in matches if match}
