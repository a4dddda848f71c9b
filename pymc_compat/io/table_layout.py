"""Detect the separator, the decimal mark and the header of a table from its first lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from pymc_compat.errors import InputError

# Also matches numbers that do not parse, such as "1,234.5" and "(3)", so that they are reported
# as errors and their column is not dropped as text.
NUMBER_LIKE = re.compile(r"[-+−($€£]*(?=[.,]?\d)[\d.,'\s]+([eE][-+]?\d+)?[-%)]?")
# Cells without digits that are valid in a numeric column.
_SPECIAL_VALUE = re.compile(r"|[-+]?(nan|inf|infinity)|na|n/a|null|#n/a|true|false", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_DECIMAL_POINT = re.compile(r"[-+]?\d*\.\d+([eE][-+]?\d+)?")
_THOUSANDS_COMMA = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
# A name that looks like a number: a year, an index or a quantile.
_NUMERIC_NAME = re.compile(r"\d+|[\d.]+%")
# A quoted cell, or else (as group 1) the brackets of an element's name, nested at most once.
_QUOTED_OR_BRACKETED = re.compile(r'"[^"]*"|(\[(?:[^\[\]]|\[[^\[\]]*\])*+\])')
# Bounds the time that detection takes on very wide tables.
_MAX_INSPECTED_COLUMNS = 200


class MissingHeaderError(InputError):
    """A table starts with numbers. Its format may name the columns in another file."""


class TextLine(NamedTuple):
    """A line of a file, with its one-based line number."""

    number: int
    text: str


@dataclass(frozen=True)
class TableLayout:
    """The dialect and header of a table. A `separator` of one space means any run of spaces."""

    separator: str
    decimal_mark: str
    column_names: list[str]
    header: TextLine


def split_cells(text: str, separator: str) -> list[str]:
    """Return the cells of a line, without their quotes or padding."""
    row = next(csv.reader([text.strip(" ")], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in row]


def detect_layout(lines: list[TextLine], comments: list[TextLine]) -> TableLayout:
    """Detect the layout from the first lines that are neither blank nor comments."""
    separator = _detect_separator(lines)
    rows = [_trim_trailing_blanks(split_cells(line.text, separator)) for line in lines]
    stop = _find_first_data_row(rows) + 1
    header = _find_header(lines[:stop], rows[:stop], comments)
    body = [row for line, row in zip(lines, rows, strict=True) if line.number > header.number]
    if not body:
        raise InputError("it has a header but no draws")
    names = _split_header(header.text, separator)
    # Trailing blank headings count only where they have cells below them.
    names = names[: max(len(_trim_trailing_blanks(names)), *map(len, body))]
    has_extra_cell = all(len(row) == len(names) + 1 for row in body)
    if has_extra_cell and len({row[0] for row in body}) == len(body) and "." not in body[0][0]:
        names = ["", *names]  # R's write.table gives the row names no heading.
    return TableLayout(separator, _detect_decimal_mark(body, separator), names, header)


def _trim_trailing_blanks(cells: list[str]) -> list[str]:
    stop = len(cells)
    while stop and not cells[stop - 1]:
        stop -= 1
    return cells[:stop]


def _detect_separator(lines: list[TextLine]) -> str:
    """Return the first candidate that occurs, outside quotes, in most of the later lines."""
    later_lines = [
        re.sub(r'"[^"]*"', "0", line.text).strip(" ") for line in lines[len(lines) // 2 :]
    ]
    text_lines = [line.text for line in lines if not NUMBER_LIKE.fullmatch(line.text.strip())]
    is_single_column = all(NUMBER_LIKE.fullmatch(text) and " " not in text for text in later_lines)
    if is_single_column and text_lines and not any(re.search("[,\t]", text) for text in text_lines):
        return ";"  # Any comma is then a decimal mark.
    for separator in "\t;, ":
        if 2 * sum(separator in text for text in later_lines) > len(later_lines):
            return separator
    # In a table of a few rows, one truncated line leaves no majority.
    return next(
        (mark for mark in "\t," if all(mark in line.text for line in lines[:-1] or lines)), ";"
    )


def _find_first_data_row(rows: list[list[str]]) -> int:
    """Return the index of the first row that has no text where most rows have numbers."""
    numeric_columns_by_row = [
        {i for i, cell in enumerate(row[:_MAX_INSPECTED_COLUMNS]) if NUMBER_LIKE.fullmatch(cell)}
        for row in rows
    ]
    counts = Counter(i for columns in numeric_columns_by_row for i in columns)
    if not counts:
        raise InputError(
            "it holds no rows of numbers; expected a header, then one row per draw, with commas, "
            "semicolons, tabs or spaces between the cells"
        )
    expected_columns = {i for i, count in counts.items() if 2 * count > max(counts.values())}
    for index, (row, columns) in enumerate(zip(rows, numeric_columns_by_row, strict=True)):
        if columns and all(
            i < len(row) and _SPECIAL_VALUE.fullmatch(row[i]) for i in expected_columns - columns
        ):
            return index
    return next(index for index, columns in enumerate(numeric_columns_by_row) if columns)


def _find_header(
    lines: list[TextLine], rows: list[list[str]], comments: list[TextLine]
) -> TextLine:
    """Choose the header among `lines`, the last of which is the first row of numbers."""
    for first, second in pairwise(lines):
        if first.text.count('"') % 2 and second.text.count('"') % 2:
            raise InputError(
                f"a quoted name spans lines {first.number} and {second.number}; "
                "keep the header on one line"
            )
    cell_counts = [sum(map(bool, row)) for row in rows]
    candidates = [
        i
        for i, row in enumerate(rows[:-1])
        if not any(map(NUMBER_LIKE.fullmatch, row)) and 2 * cell_counts[i] >= cell_counts[-1]
    ]
    if candidates:
        i = candidates[-1]
        follows_candidate = i - 1 in candidates and lines[i - 1].number == lines[i].number - 1
        if follows_candidate and cell_counts[i - 1] >= 2 and len(rows[i - 1]) >= cell_counts[i]:
            raise InputError(
                f"lines {lines[i - 1].number} and {lines[i].number} both look like headers; "
                "keep only the one that names the parameters"
            )
        return lines[i]
    labels = [cell for cell in rows[-1] if cell]
    if labels == [str(i) for i in range(len(labels))]:
        return lines[-1]  # pandas numbers columns that have no names.
    for comment in comments:
        if comment.number == lines[-1].number - 1:
            return comment  # NumPy's savetxt writes its header as a comment.
    if len(rows) > 1 and len(rows[-2]) == len(rows[-1]) and _has_only_names(rows[-2]):
        return lines[-2]
    if not rows[-1][0] and _has_only_names(rows[-1]):
        return lines[-1]  # The heading of a saved index is blank.
    raise MissingHeaderError(
        f"the numbers start at line {lines[-1].number} with no header above them; give one row per "
        "draw, and add a line that names each column, starting with 'weight minuslogpost' if the "
        "rows are weighted"
    )


def _has_only_names(row: list[str]) -> bool:
    """Return whether the cells are distinct, and any numbers among them could be names."""
    numbers = filter(NUMBER_LIKE.fullmatch, row)
    return len(set(row)) == len(row) and all(map(_NUMERIC_NAME.fullmatch, numbers))


def _split_header(text: str, separator: str) -> list[str]:
    """Split a header at separators outside brackets, so that ``theta[1,2]`` needs no quotes."""
    masked = _QUOTED_OR_BRACKETED.sub(
        lambda match: match[0].replace(separator, "\0") if match[1] else match[0], text
    )
    return [name.replace("\0", separator) for name in split_cells(masked, separator)]


def _detect_decimal_mark(rows: list[list[str]], separator: str) -> str:
    cells = [cell for row in rows for cell in row[:_MAX_INSPECTED_COLUMNS]]
    comma_cells = [cell for cell in cells if _DECIMAL_COMMA.fullmatch(cell)]
    if len(comma_cells) <= sum(bool(_DECIMAL_POINT.fullmatch(cell)) for cell in cells):
        return "."
    if separator != ";" and all(map(_THOUSANDS_COMMA.fullmatch, comma_cells)):
        raise InputError(
            f"the comma in {comma_cells[0]!r} may mark decimals or thousands; "
            "save the numbers with decimal points and no thousands separators"
        )
    return ","
