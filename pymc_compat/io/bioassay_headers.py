"""Separate the unit from the name in a column header."""

import re

_HEADER_WITH_UNIT = re.compile(r"(.*?)\s*[(\[](.*)[)\]]")


def split_header(header: object) -> tuple[str, str]:
    """Return the name and the unit of a header such as ``Dose (mg/kg)``; the unit may be empty."""
    text = str(header).strip()
    match = _HEADER_WITH_UNIT.fullmatch(text)
    return (match[1], match[2].strip()) if match else (text, "")
