"""Read a table from delimited text of unknown dialect, a workbook, Parquet, Feather or JSON."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import pandas as pd

from pymc_compat.errors import InputError
from pymc_compat.io.anesthetic_csv import merge_labelled_header
from pymc_compat.io.data_frames import convert_to_pandas
from pymc_compat.io.file_types import detect_file_type, open_decompressed, report_corruption
from pymc_compat.io.posteriordb import parse_posteriordb
from pymc_compat.io.table_layout import (
    NUMBER_LIKE,
    TableLayout,
    TextLine,
    detect_layout,
    split_cells,
)
from pymc_compat.io.workbooks import convert_workbook_to_text

# The documented limit, which is checked before any line is split.
MAX_COLUMNS = 1_000_000
# Tables are parsed in memory. This documented limit applies to all files of one fit together.
MAX_TEXT_BYTES = 8 * 10**9
_FRAME_READERS = {"parquet": pd.read_parquet, "feather": pd.read_feather, "json": parse_posteriordb}
# The number of lines from which the layout is detected.
_MAX_INSPECTED_LINES = 100
# Samplers name themselves within this many comment lines.
_PREAMBLE_LINES = 5
# A spreadsheet's "#N/A" or "#DIV/0!" in the first column starts a row, not a comment.
_COMMENT_PREFIX = re.compile(r'\s*"?#(?!N/A|[A-Z/0]+[!?])')
# Empty cells only, or a Markdown code fence.
_BLANK_LINE = re.compile(r'[\s,;"]*|```\w*')


@dataclass(frozen=True)
class Table:
    """The rows of a file, indexed by line number, and its comment lines."""

    frame: pd.DataFrame
    comments: list[TextLine]
    has_truncated_line: bool
    """The last line has no line ending, and its last cell is shorter than any above it."""

    @property
    def preamble(self) -> str:
        """The text of the first comments."""
        return " ".join(line.text for line in self.comments[:_PREAMBLE_LINES])

    def reject_truncated_line(self) -> None:
        """Raise `InputError` if the last line is incomplete, for formats that end every line."""
        if self.has_truncated_line:
            raise InputError(f"line {self.frame.index[-1]} is truncated; remove that line")


def read_table(path: Path) -> Table:
    """Read a file, which may be compressed, in which each column holds either numbers or text."""
    file_type = detect_file_type(path)
    validate_text_size(path.stat().st_size)
    try:
        with open_decompressed(path) as file:
            if file_type in _FRAME_READERS:
                with report_corruption():
                    frame = convert_to_pandas(_FRAME_READERS[file_type](file))
                return Table(frame.set_axis(range(1, len(frame) + 1)), [], False)
            if file_type == "workbook":
                with report_corruption():
                    text = convert_workbook_to_text(file)
                return _parse_text(io.StringIO(text))
            with io.TextIOWrapper(file, "utf-8-sig") as lines:
                return _parse_text(lines)
    except UnicodeDecodeError:
        raise InputError(
            "it is neither UTF-8 text nor a supported binary format; save it as CSV in UTF-8"
        ) from None


def read_headerless_rows(path: Path) -> pd.DataFrame | None:
    """Return the rows of a file of whitespace-separated numbers, or None for any other file."""
    try:
        with open_decompressed(path) as file:
            rows = pd.read_csv(file, sep=r"\s+", header=None, dtype=float)
    except ValueError:
        return None
    if rows.shape[1] > 1 and rows.iloc[-1, -1:].isna().all():
        raise InputError(f"line {len(rows)} is truncated; remove that line")
    return rows


def validate_text_size(byte_count: int) -> None:
    """Raise `InputError` if `byte_count` exceeds `MAX_TEXT_BYTES`."""
    if byte_count > MAX_TEXT_BYTES:
        raise InputError("the limit for text is 8 GB; thin the draws, or save them as netCDF")


def _parse_text(file: Iterable[str]) -> Table:
    comments: list[TextLine] = []
    try:
        lines = _iterate_content_lines(file, comments)
        head = merge_labelled_header(list(islice(lines, _MAX_INSPECTED_LINES)))
        if not head:
            raise InputError("it has no header and no draws")
        if max(map(head[-1].text.count, ",;\t ")) > MAX_COLUMNS:
            raise InputError(f"it has more than {MAX_COLUMNS:,} columns; save fewer variables")
        layout = detect_layout(head, comments)
        body = (line for line in chain(head, lines) if line.number > layout.header.number)
        frame, has_truncated_line = _parse_rows(body, layout)
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(f"it is not a table of draws ({str(error).strip()})") from None
    _reject_malformed_numbers(frame, layout.decimal_mark)
    return Table(frame, comments, has_truncated_line)


def _iterate_content_lines(file: Iterable[str], comments: list[TextLine]) -> Iterator[TextLine]:
    """Yield the lines that hold cells, and append comment lines to `comments`."""
    for number, text in enumerate(file, start=1):
        if prefix := _COMMENT_PREFIX.match(text):
            comments.append(TextLine(number, text[prefix.end() :].strip()))
        elif not _BLANK_LINE.fullmatch(text.rstrip()):
            yield TextLine(number, text)


def _parse_rows(lines: Iterable[TextLine], layout: TableLayout) -> tuple[pd.DataFrame, bool]:
    """Return the rows, and whether the last line appears to be truncated."""
    line_numbers, last_cell_lengths = [], []
    buffer = io.BytesIO()
    for line in lines:
        _validate_row(line, layout)
        line_numbers.append(line.number)
        last_cell_lengths.append(len(line.text.rstrip().rpartition(layout.separator)[2]))
        buffer.write(line.text.replace("−", "-").encode())
        validate_text_size(buffer.tell())  # The size of a compressed file does not bound it.
    buffer.seek(0)
    frame = pd.read_csv(
        buffer,
        sep=r"\s+" if layout.separator == " " else layout.separator,
        decimal=layout.decimal_mark,
        header=None,
        usecols=range(len(layout.column_names)),
        skipinitialspace=True,
        low_memory=False,
    )
    if len(frame) != len(line_numbers):
        raise InputError("a quoted cell spans several lines; keep each draw on one line")
    frame.index, frame.columns = line_numbers, layout.column_names
    is_last_cell_shortest = last_cell_lengths[-1] < min(last_cell_lengths[:-1], default=0)
    return frame, is_last_cell_shortest and not line.text.endswith("\n")


def _validate_row(line: TextLine, layout: TableLayout) -> None:
    """Reject a repeated header, or a row that pandas would silently pad or truncate."""
    column_count, separator = len(layout.column_names), layout.separator
    if line.text.strip() == layout.header.text.strip():
        raise InputError(f"line {line.number} repeats the header; give each chain its own file")
    if separator != " " and '"' not in line.text and line.text.count(separator) == column_count - 1:
        return
    cells = split_cells(line.text, separator)
    if len(cells) < column_count or any(cells[column_count:]):
        problem = "is truncated" if len(cells) < column_count else "is too long"
        raise InputError(
            f"line {line.number} {problem}: it has {len(cells)} cells, and the header on line "
            f"{layout.header.number} has {column_count}; repair or remove that line"
        )


def _reject_malformed_numbers(frame: pd.DataFrame, decimal_mark: str) -> None:
    """Report the first cell that prevented a column of numbers from being parsed as numeric."""
    for name, column in frame.select_dtypes(exclude=["number", "bool"]).items():
        cells = column.dropna().astype(str).str.strip()
        if not name or not any(map(NUMBER_LIKE.fullmatch, cells)):
            continue
        # With decimal commas a point is invalid, so it is replaced by a non-numeric character.
        normalized = (
            cells if decimal_mark == "." else cells.str.replace(".", "?").str.replace(",", ".")
        )
        invalid_cells = cells[pd.to_numeric(normalized, errors="coerce").isna()]
        line_number, cell = next(iter((invalid_cells if len(invalid_cells) else cells).items()))
        raise InputError(
            f"line {line_number} has {cell[:40]!r} in column {name!r}; write a plain number "
            f"such as -1234{decimal_mark}5, with no thousands separators or units"
        )
