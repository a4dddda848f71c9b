"""The benchmark-dose command."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import pymc_compat as pc
from pymc_compat.cli.arguments import split_items, validate_report_option
from pymc_compat.cli.bioassay_files import DEFAULT_HEADERS, read_bioassays
from pymc_compat.cli.options import (
    FormatOption,
    OutputFormat,
    RepeatedText,
    ReportPath,
    Title,
    define_option,
)
from pymc_compat.cli.output import handle_errors, print_results, write_report
from pymc_compat.errors import InputError


class RiskType(StrEnum):
    """The definitions of the benchmark response."""

    EXTRA = "extra"
    ADDED = "added"


def _describe_column(content: str, option: str) -> str:
    return f"The column of {content}; by default one named {' or '.join(DEFAULT_HEADERS[option])}."


def run_benchmark_dose(
    data: Annotated[
        Path, typer.Argument(help="A table with one row per dose group: CSV, Excel or Parquet.")
    ],
    historical: Annotated[Path | None, define_option("An earlier study to compare with.")] = None,
    rule: Annotated[
        str | None,
        define_option(
            "How to borrow from it: a weight from 0 to 1, normalized, greatest_gain, "
            "robust_mixture or commensurate. By default not at all."
        ),
    ] = None,
    shapes: Annotated[RepeatedText, define_option("The shapes to average; by default all.")] = None,
    benchmark_response: Annotated[float, define_option("The risk that defines the dose.")] = 0.1,
    risk: Annotated[RiskType, define_option("Extra or added risk.")] = RiskType.EXTRA,
    dose: Annotated[str | None, define_option(_describe_column("doses", "dose"))] = None,
    events: Annotated[
        str | None, define_option(_describe_column("the numbers that responded", "events"))
    ] = None,
    trials: Annotated[
        str | None, define_option(_describe_column("the numbers tested", "trials"))
    ] = None,
    seed: Annotated[int, define_option("The random seed.")] = 0,
    output: FormatOption = OutputFormat.TABLE,
    report: ReportPath = None,
    title: Title = "Benchmark dose",
) -> None:
    """Estimate a benchmark dose and its lower limit, averaged over dose-response shapes."""
    with handle_errors():
        paths = [data] if historical is None else [data, historical]
        validate_report_option(report, map(str, paths))
        if rule is not None and historical is None:
            raise InputError("--rule needs a study to borrow from; add --historical FILE.")
        studies = read_bioassays(paths, {"dose": dose, "events": events, "trials": trials})
        dose, events, trials = studies[0].columns
        analysis = pc.estimate_benchmark_dose(
            *studies,
            rule=None if rule is None else _parse_rule_option(rule),
            shapes=split_items(shapes) or "all",
            benchmark_response=benchmark_response,
            risk=risk.value,
            dose=dose,
            events=events,
            trials=trials,
            random_seed=seed,
        )
        write_report(analysis, report, title=title)
        tables = {"shapes": analysis.summary(), "compatibility": analysis.compatibility}
        tables = {name: table for name, table in tables.items() if table is not None}
        print_results(output, lambda: repr(analysis), analysis.settings, **tables)


def _parse_rule_option(text: str) -> Any:
    """Return the weight or the rule that --rule names."""
    rules = {
        "normalized": "normalized",
        "greatest_gain": "greatest_gain",
        "robust_mixture": pc.RobustMixtureRule(),
        "commensurate": pc.CommensurateRule(),
    }
    try:
        return rules.get(text.replace("-", "_")) or float(text)
    except ValueError:
        raise InputError(
            f"--rule takes a weight from 0 to 1 or one of {', '.join(rules)}, not {text!r}."
        ) from None
