"""The report on a search for the sample size."""

import numpy as np

from pymc_compat.operating.sample_size_result import SampleSizeSearch
from pymc_compat.reports.figures import render_figure
from pymc_compat.reports.findings import group_labels_by_diagnostic
from pymc_compat.reports.operating_section import (
    build_design_tables,
    build_rate_tables,
    describe_method,
    format_estimates,
)
from pymc_compat.reports.section import ReportTable, Section

_MEANINGS = {
    "power": "The least power over the alternative scenarios. A figure after ± is Monte Carlo "
    "error.",
    "type1_error": "The greatest type I error over the null scenarios.",
    "qualifies": "Yes if both rates are at least 2 Monte Carlo errors inside their limits, no if "
    "one is as far outside, and otherwise undecided.",
}


def build_sample_size_section(search: SampleSizeSearch) -> Section:
    """Report the least size that qualifies, and the design at that size or else the greatest."""
    from pymc_compat.plots.sample_size import plot_sample_size

    table, size = search.summary(), search.sample_size or max(search.results)
    result = search.results[size]
    method = describe_method(x.settings["n_trials"] for x in search.results.values())
    conclusion, *reservations = search.describe_findings()
    findings = [
        conclusion,
        f"A trial makes its claim when {result.settings['decision']}. {method} in each scenario. "
        "The rates hold for these scenarios only.",
        *reservations,
    ]
    cells = format_estimates(table, ["power", "type1_error"])
    cells["qualifies"] = np.select(
        [table["qualifies"], table["undecided"]], ["yes", "undecided"], "no"
    )
    caption = "Each rule's least power and greatest type I error, against the sample size."
    return Section(
        "How large must the trial be?",
        findings,
        [
            ReportTable("Sample sizes and rules", cells, _MEANINGS),
            *build_rate_tables(result, f" at a sample size of {size}"),
            *build_design_tables(result),
        ],
        [render_figure(caption, plot_sample_size, search)],
        group_labels_by_diagnostic(
            (f"{key[1]} at size {key[0]}", diagnosis)
            for key, diagnosis in table["diagnosis"].items()
        ),
        {k: x for k, x in {**result.settings, **search.settings}.items() if x not in (None, [])},
        [f"The tables after the first describe a trial of size {size}."],
    )
