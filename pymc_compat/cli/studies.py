"""The studies command."""

from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import pymc_compat as pc
from pymc_compat._formatting import format_names
from pymc_compat.cli.arguments import (
    parse_assignments,
    parse_selection,
    read_fits,
)
from pymc_compat.cli.options import (
    BurnIn,
    CellCount,
    Coords,
    FilterVars,
    FormatOption,
    Group,
    OutputFormat,
    Rename,
    RepeatedText,
    ReportPath,
    SameData,
    SampleDims,
    Title,
    VarNames,
    define_option,
)
from pymc_compat.cli.output import handle_errors, print_note, print_results, write_report
from pymc_compat.errors import InputError
from pymc_compat.reports import DEFAULT_TITLE


class StudyTable(StrEnum):
    """The tables of a comparison of studies."""

    BY_STUDY = "by_study"
    OVERALL = "overall"
    PAIRWISE = "pairwise"


def run_studies(
    fits: Annotated[list[str], typer.Argument(help="Two or more, each as PATH or NAME=PATH.")],
    rest: Annotated[
        RepeatedText, define_option("A fit to all but that study; one each.", "NAME=PATH")
    ] = None,
    weight: Annotated[
        RepeatedText, define_option("A study's weight; one each.", "NAME=NUMBER")
    ] = None,
    n_cells: CellCount = 10,
    same_data: SameData = None,
    rename: Rename = None,
    var_names: VarNames = None,
    filter_vars: FilterVars = None,
    group: Group = "posterior",
    coords: Coords = None,
    sample_dims: SampleDims = None,
    burn_in: BurnIn = None,
    output: FormatOption = OutputFormat.TABLE,
    table: Annotated[
        StudyTable, define_option("The table for --format csv.")
    ] = StudyTable.BY_STUDY,
    report: ReportPath = None,
    title: Title = DEFAULT_TITLE,
) -> None:
    """Compare many independent studies, and find the outlier."""
    from pymc_compat.measures.settings import list_footnotes

    with handle_errors():
        try:
            weights = {
                name: float(text) for name, text in parse_assignments("--weight", weight).items()
            }
        except ValueError as error:
            raise InputError(f"--weight takes NAME=NUMBER: {error}") from None
        study_fits = read_fits(_parse_study_arguments(fits), burn_in, report)
        result = pc.compare_studies(
            study_fits,
            rest=read_fits(parse_assignments("--rest", rest), burn_in, report) or None,
            weights=weights or None,
            n_cells=n_cells,
            same_data="auto" if same_data is None else same_data,
            **parse_selection(
                study_fits, rename, var_names, filter_vars, group, coords, sample_dims
            ),
        )
        write_report(result, report, title=title)
        tables = {
            "by_study": result.by_study,
            "overall": result.overall,
            "pairwise": result.pairwise.to_dataframe(),
        }
        selected_tables = {table.value: tables[table]} if output == OutputFormat.CSV else tables
        print_results(
            output, lambda: _format_comparison(result), result.settings, **selected_tables
        )
        for footnote in list_footnotes(result.settings):
            print_note(footnote)


def _parse_study_arguments(arguments: list[str]) -> dict[str, str]:
    """Map each study's name to its path: the given NAME, a unique file stem, or else the path."""
    if len(arguments) < 2:
        raise InputError(
            "Give two or more studies. A directory or a quoted pattern is the chains of one study; "
            "for one file per study, leave the pattern unquoted, as in sites/*.csv."
        )
    stem_counts = Counter(Path(argument).stem for argument in arguments)
    names, paths = [], []
    for argument in arguments:
        name, separator, path = argument.partition("=")
        if not separator or Path(argument).exists():
            stem = Path(argument).stem
            name, path = stem if stem_counts[stem] == 1 and "*" not in stem else argument, argument
        if separator and not name:
            raise InputError(f"A study is given as PATH or NAME=PATH, not {argument!r}.")
        names.append(name)
        paths.append(path)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{format_names(repeated)} is given twice; name each study as NAME=PATH.")
    return dict(zip(names, paths, strict=True))


def _format_comparison(result: pc.StudyComparison) -> str:
    from pymc_compat.reports.findings import group_labels_by_diagnostic
    from pymc_compat.reports.studies_section import build_study_tables

    parts = [
        f"{table.caption}\n{table.cells.to_string(index_names=False)}"
        for table in build_study_tables(result)
    ]
    if diagnoses := group_labels_by_diagnostic(result.overall["diagnosis"].items()):
        lines = [f"{text}: {labels}" for text, labels in diagnoses.items()]
        parts.append("\n".join(["Diagnoses", *lines]))
    return "\n\n".join(parts)
