"""Conversion of the commands' options to the library's arguments."""

import re
from collections.abc import Container, Iterable, Mapping
from pathlib import Path
from typing import Any

import pymc_compat as pc
from pymc_compat.cli.options import FilterMode, RepeatedText
from pymc_compat.errors import InputError

_OUTSIDE_BRACKETS = r"(?![^(\[]*[)\]])"


def read_fits(
    paths: Mapping[str, str], burn_in: float | None, report: Path | None
) -> dict[str, Any]:
    """Read the fits, and validate the report's path before any long computation."""
    # read_draws takes an int as a number of draws, and a float as a fraction.
    if burn_in is not None and burn_in.is_integer():
        burn_in = int(burn_in)
    fits = {name: pc.read_draws(path, burn_in=burn_in) for name, path in paths.items()}
    input_files = [file for fit in fits.values() for file in fit.attrs["source_files"]]
    validate_report_option(report, input_files)
    return fits


def validate_report_option(report: Path | None, input_files: Iterable[str] = ()) -> None:
    """Raise `InputError` if --report names a path that cannot be written."""
    if report is not None:
        from pymc_compat.reports.page import validate_report_path

        validate_report_path(report, input_files)


def parse_selection(
    fits: Mapping[str, Any],
    rename: RepeatedText,
    var_names: RepeatedText,
    filter_vars: FilterMode | None,
    group: str,
    coords: RepeatedText,
    sample_dims: RepeatedText,
) -> dict[str, Any]:
    """Convert the options that select parameters to keyword arguments."""
    from pymc_compat.io.tree_names import restore_names

    nodes = [fit[group] for fit in fits.values() if group in fit.children]
    # A label is typed as text, but may be a number or a date in the fit. The first fit's is used.
    labels_by_text = {
        str(label): label
        for node in reversed(nodes)
        for index in node.indexes.values()
        for label in index
    }

    variable_names = {name for node in nodes for name in restore_names(node.to_dataset())}

    def parse_labels(text: str) -> list[Any]:
        return [labels_by_text.get(item, item) for item in split_items([text], labels_by_text)]

    names = var_names if filter_vars == FilterMode.REGEX else split_items(var_names, variable_names)
    coord_texts = parse_assignments("--coords", coords)
    return {
        "rename": parse_assignments("--rename", rename) or None,
        "var_names": names or None,
        "filter_vars": filter_vars and filter_vars.value,
        "group": group,
        "coords": {dim: parse_labels(text) for dim, text in coord_texts.items()} or None,
        "sample_dims": split_items(sample_dims) or None,
    }


def parse_assignments(flag: str, texts: RepeatedText) -> dict[str, str]:
    """Split each NAME=VALUE of the repeatable option `flag`."""
    assignments = {}
    for text in texts or []:
        # A name may start with "=", or contain one inside brackets, as in I(dose>=1).
        match = re.fullmatch(rf"(.+?)={_OUTSIDE_BRACKETS}(.+)", text)
        if not match:
            raise InputError(f"{flag} takes NAME=VALUE, not {text!r}.")
        assignments[match[1]] = match[2]
    return assignments


def split_items(texts: RepeatedText, known_items: Container[object] = ()) -> list[str]:
    """Split lists at the commas that are outside brackets, unless a text is one known item."""
    items: list[str] = []
    for text in texts or []:
        is_known = text.removeprefix("~") in known_items
        items += [text] if is_known else map(str.strip, re.split(f",{_OUTSIDE_BRACKETS}", text))
    return items
