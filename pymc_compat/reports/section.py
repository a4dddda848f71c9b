"""The parts of a report on one result, ready for the page."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd


@dataclass(frozen=True)
class ReportTable:
    """Cells of text, most important row first, and what each column means."""

    caption: str
    cells: pd.DataFrame
    meanings: Mapping[str, str]


@dataclass(frozen=True)
class Figure:
    """An SVG image as a data URI."""

    caption: str
    uri: str


@dataclass(frozen=True)
class Section:
    """Everything that the page says about one result. All of it is plain text."""

    title: str
    findings: list[str]
    tables: list[ReportTable]
    figures: list[Figure]
    diagnoses: dict[str, str]
    settings: Mapping[str, Any]
    notes: list[str] = field(default_factory=list)
    assumption: str = ""
