"""The record of a comparison's inputs that its result carries, and the footnotes made from it."""

from collections.abc import Mapping
from typing import Any

from pymc_compat._formatting import format_names
from pymc_compat.inputs.matched import MatchedInputs
from pymc_compat.inputs.matching import Selection


def record_inputs(matched: MatchedInputs, selection: Selection) -> dict[str, Any]:
    """Return the inputs' files, the non-default selection, and what was excluded or dropped."""
    sources = matched.unselected_sources
    defaults = vars(Selection())
    return {
        "files": {name: source.files for name, source in sources.items()},
        "selection": {
            name: value
            for name, value in vars(selection).items()
            if value is not None and not (isinstance(value, str) and value == defaults[name])
        },
        "left_out": matched.exclusion_reasons,
        "notes": [f"{name}: {note}" for name, source in sources.items() for note in source.notes],
    }


def list_footnotes(settings: Mapping[str, Any]) -> list[str]:
    """List what a summary or a comparison of studies omits, given its `settings`."""
    footnotes = list(settings["notes"])
    if "joint" in settings:
        footnotes.append(f"joint is over {format_names(settings['joint'])}.")
    exclusions = settings["left_out"]
    for reason in dict.fromkeys(exclusions.values()):
        names = [name for name in exclusions if exclusions[name] == reason]
        footnotes.append(f"Left out ({reason}): {format_names(names)}.")
    inputs = settings.get("inputs", ())
    if "other" in inputs and "pooled" not in inputs:
        footnotes.append("The information gain needs pooled=, a fit to both data sets.")
    return footnotes
