"""The pymc-compat command. Commands import the library only when run, so that --help is fast."""

import typer

from pymc_compat.cli.benchmark_dose import run_benchmark_dose
from pymc_compat.cli.compare import run_compare
from pymc_compat.cli.demo import run_demo
from pymc_compat.cli.studies import run_studies

app = typer.Typer(
    help="Do two data sets agree, and what does combining them gain?",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("compare")(run_compare)
app.command("studies")(run_studies)
app.command("benchmark-dose")(run_benchmark_dose)
app.command("demo")(run_demo)
