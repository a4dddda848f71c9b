"""Find the dose, events and trials of a bioassay in a spreadsheet."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pymc_compat.errors import InputError

# By option, the headers that are recognized in any letter case, with or without a unit. The first
# takes precedence over the others.
DEFAULT_HEADERS = {
    "dose": ("dose", "concentration"),
    "events": ("events", "incidence", "affected", "responders"),
    "trials": ("trials", "n", "animals", "examined"),
}


def read_bioassays(paths: Sequence[Path], names: Mapping[str, str | None]) -> list[Any]:
    """Return each file's dose, events and trials, under the headers of the first file.

    `names` has the header that each option gives, or None for its `DEFAULT_HEADERS`.
    """
    from pymc_compat.io.bioassay_headers import split_header
    from pymc_compat.io.draws import label_errors
    from pymc_compat.io.tables import read_table

    studies = []
    for path in paths:
        with label_errors(path):
            studies.append(_select_columns(read_table(path).frame, names))
    units = [split_header(study.columns[0])[1] for study in studies]
    if len({"".join(unit.casefold().split()) for unit in units if unit}) > 1:
        raise InputError(
            f"The doses of {paths[0]} are in {units[0]}, and those of {paths[1]} in {units[1]}. "
            "Convert them to one unit, and write it alike in both headers."
        )
    return [study.set_axis(studies[0].columns, axis=1) for study in studies]


def _select_columns(frame: Any, names: Mapping[str, str | None]) -> Any:
    headers = list(map(str, frame.columns))
    matches = {option: _match_headers(headers, option, name) for option, name in names.items()}
    if unmatched := [option for option, indices in matches.items() if len(indices) != 1]:
        options = " ".join(f"--{option} NAME" for option in unmatched)
        raise InputError(
            f"there is not exactly one column of {' or of '.join(unmatched)}; choose from "
            f"{', '.join(map(repr, headers))} with {options}"
        )
    indices = [index for (index,) in matches.values()]
    if len(set(indices)) < len(indices):
        raise InputError("--dose, --events and --trials must name three different columns")
    study = frame.iloc[:, indices]
    for header in study.columns[1:]:
        if _is_percentage(header):
            raise InputError(f"column {header!r} has percentages; give the numbers of subjects")
    return study


def _match_headers(headers: Sequence[str], option: str, name: str | None) -> list[int]:
    """Return the indices of the headers that match `name`, or else the option's defaults."""
    from pymc_compat.io.bioassay_headers import split_header

    full_names = [header.strip().casefold() for header in headers]
    # A column of counts is preferred to one of percentages with the same name.
    short_names = [
        "" if option != "dose" and _is_percentage(header) else split_header(header)[0]
        for header in full_names
    ]
    preferred, *synonyms = DEFAULT_HEADERS[option] if name is None else [name.strip().casefold()]
    searches = [(full_names, [preferred]), (short_names, [preferred]), (short_names, synonyms)]
    for candidates, accepted in searches:
        if indices := [index for index, header in enumerate(candidates) if header in accepted]:
            return indices
    return []


def _is_percentage(header: str) -> bool:
    return "%" in header or "percent" in header.casefold()
