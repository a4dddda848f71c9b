"""Convert a spreadsheet workbook to delimited text."""

import csv
import io
from numbers import Real
from typing import IO

from python_calamine import load_workbook

from pymc_compat._formatting import format_names
from pymc_compat.errors import InputError


def convert_workbook_to_text(file: IO[bytes]) -> str:
    """Return the only sheet that holds numbers as tab-separated text, one line per row."""
    with load_workbook(file) as workbook:
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False
            )
            for name in workbook.sheet_names
        }
    if len(sheets) > 1:
        sheets = {
            name: sheet
            for name, sheet in sheets.items()
            if any(isinstance(cell, Real) for row in sheet for cell in row)
        }
    if len(sheets) > 1:
        raise InputError(
            f"the sheets {format_names(sheets)} all hold numbers; save one sheet as its own file"
        )
    if not sheets:
        raise InputError("none of its sheets holds numbers")
    (sheet,) = sheets.values()
    text = io.StringIO()
    rows = ([" ".join(str(cell).split()) for cell in row] for row in sheet)
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(rows)
    return text.getvalue()
