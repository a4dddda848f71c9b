"""The compare command."""

from typing import Annotated

import typer

import pymc_compat as pc
from pymc_compat.cli.arguments import parse_selection, read_fits
from pymc_compat.cli.options import (
    BurnIn,
    CellCount,
    Coords,
    FilterVars,
    FormatOption,
    Group,
    OutputFormat,
    Rename,
    ReportPath,
    SameData,
    SampleDims,
    Title,
    VarNames,
    define_option,
)
from pymc_compat.cli.output import handle_errors, print_note, print_results, write_report
from pymc_compat.reports import DEFAULT_TITLE


def run_compare(
    reference: Annotated[str, typer.Argument(metavar="A", help="The reference fit.")],
    other: Annotated[str | None, typer.Argument(metavar="B", help="A fit to other data.")] = None,
    pooled: Annotated[str | None, define_option("A fit to the data of A and more.", "C")] = None,
    n_cells: CellCount = 10,
    alpha: Annotated[
        float | None, define_option("Level for the sign of the gain; 1/K if unset.")
    ] = None,
    k: Annotated[float, define_option("The order of the FSAE.", None, "--k", "-k")] = 1,
    joint: Annotated[
        bool, define_option("Add a row for all taken together.", None, "--joint")
    ] = False,
    same_data: SameData = None,
    rename: Rename = None,
    var_names: VarNames = None,
    filter_vars: FilterVars = None,
    group: Group = "posterior",
    coords: Coords = None,
    sample_dims: SampleDims = None,
    round_to: Annotated[
        str, define_option("Decimals, digits as in 3g, none or auto.", "N")
    ] = "auto",
    burn_in: BurnIn = None,
    output: FormatOption = OutputFormat.TABLE,
    report: ReportPath = None,
    title: Title = DEFAULT_TITLE,
) -> None:
    """Tabulate whether two fits agree, and what pooling them gains.

    Each fit is a file (netCDF, Zarr, a sampler's output, or a table of draws as CSV, Parquet or
    Excel), a directory of chain files, or a quoted pattern such as 'fit-*.csv'.
    """
    from pymc_compat.measures.settings import list_footnotes

    with handle_errors():
        paths = {"reference": reference, "other": other, "pooled": pooled}
        fits = read_fits(
            {role: path for role, path in paths.items() if path is not None}, burn_in, report
        )
        table = pc.summary(
            fits["reference"],
            fits.get("other"),
            pooled=fits.get("pooled"),
            n_cells=n_cells,
            alpha=alpha,
            k=k,
            joint=joint,
            same_data="auto" if same_data is None else same_data,
            round_to=int(round_to) if round_to.removeprefix("-").isdecimal() else round_to,
            **parse_selection(fits, rename, var_names, filter_vars, group, coords, sample_dims),
        )
        write_report(table, report, fits=fits, title=title)
        print_results(output, lambda: table.to_text(notes=False), table.attrs, summary=table)
        for footnote in list_footnotes(table.attrs):
            print_note(footnote)
