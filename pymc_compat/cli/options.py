"""The options that the commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer


class OutputFormat(StrEnum):
    """How results are written to standard output."""

    TABLE = "table"
    CSV = "csv"
    JSON = "json"


class FilterMode(StrEnum):
    """How --var-names is read."""

    LIKE = "like"
    REGEX = "regex"


def define_option(text: str, metavar: str | None = None, *names: str) -> Any:
    """Return a Typer option with help `text`, under `names` or else the parameter's name."""
    return typer.Option(*names, help=text, metavar=metavar)


RepeatedText = list[str] | None
CellCount = Annotated[int, define_option("The number K of cells.", "K")]
Rename = Annotated[
    RepeatedText, define_option("Rename; 'a[*]=a[*]' pairs in order. Repeatable.", "OLD=NEW")
]
VarNames = Annotated[
    RepeatedText, define_option("Variables to keep, or with ~ to omit. Repeatable.", "NAMES")
]
FilterVars = Annotated[
    FilterMode | None, define_option("Read --var-names as substrings or as patterns.")
]
Group = Annotated[str, define_option("The group of a netCDF or Zarr fit.", "NAME")]
Coords = Annotated[
    RepeatedText, define_option("Labels to keep along a dimension. Repeatable.", "DIM=A,B")
]
SampleDims = Annotated[
    RepeatedText, define_option("Dimensions that index draws. Repeatable.", "DIMS")
]
BurnIn = Annotated[
    float | None,
    define_option(
        "The share (0.25) or number (500) of draws to drop from each chain. By default a quarter "
        "or more of a chain that is saved from its start. Stan's saved warm-up is always dropped.",
        "N",
    ),
]
FormatOption = Annotated[
    OutputFormat, define_option("csv and json are never rounded.", None, "--format")
]
ReportPath = Annotated[Path | None, define_option("Also write a self-contained page.", "FILE.html")]
Title = Annotated[str, define_option("The heading of that page.", "TEXT")]
SameData = Annotated[
    bool | None,
    define_option(
        "Whether the fits are to the same data, as from two samplers or priors. By default, they "
        "are if their observed_data groups are equal.",
        None,
        "--same-data/--no-same-data",
    ),
]
