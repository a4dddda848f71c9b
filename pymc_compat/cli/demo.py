"""The demo command."""

from typing import Annotated

import pymc_compat as pc
from pymc_compat.cli.arguments import validate_report_option
from pymc_compat.cli.options import FormatOption, OutputFormat, ReportPath, define_option
from pymc_compat.cli.output import handle_errors, print_note, print_results, write_report
from pymc_compat.errors import InputError

_DEMO_TITLE = "Benchmark dose: NTP (reference, current) and Kociba (other, historical)"


def run_demo(
    random_seed: Annotated[int, define_option("The seed of the sampler.", "N")] = 1,
    output: FormatOption = OutputFormat.TABLE,
    report: ReportPath = None,
) -> None:
    """Run the benchmark-dose analysis on embedded data."""
    with handle_errors():
        if random_seed < 0:
            raise InputError(f"--random-seed must be non-negative, not {random_seed}.")
        validate_report_option(report)
        print_note("Do the NTP and Kociba bioassays agree? Compiling the models takes a while.")
        import pymc as pm

        ntp, kociba = pc.datasets.benchmark_dose("ntp"), pc.datasets.benchmark_dose("kociba")
        sweep = pc.power_sweep(
            pc.models.benchmark_dose(ntp, kociba), "historical", random_seed=random_seed
        )
        kociba_fit = pm.sample(
            model=pc.models.benchmark_dose(kociba), chains=4, random_seed=random_seed, quiet=True
        )
        fits = {"reference": sweep.posterior(0), "other": kociba_fit, "pooled": sweep.posterior(1)}
        table = pc.summary(fits["reference"], fits["other"], pooled=fits["pooled"])
        write_report([table, sweep], report, fits=fits, title=_DEMO_TITLE)
        print_results(
            output,
            lambda: f"{_DEMO_TITLE}\n\n{table!r}\n\n{sweep!r}\n\n{sweep.max_gain('beta1')!r}",
            {"summary": table.attrs, "sweep": sweep.settings},
            summary=table,
            sweep=sweep.summary(),
        )
