"""The report on a benchmark dose analysis."""

import numpy as np

from pymc_compat._formatting import format_names
from pymc_compat.models.dose_response.averaging import NO_SHAPE_FITS, POOR_FIT
from pymc_compat.models.dose_response.result import (
    AVERAGE,
    DECREASING_RESPONSE,
    EXTRAPOLATED,
    BenchmarkDoseAnalysis,
)
from pymc_compat.plots.dose_response import plot_dose_response
from pymc_compat.reports.figures import render_figure
from pymc_compat.reports.findings import group_labels_by_diagnostic
from pymc_compat.reports.section import ReportTable, Section
from pymc_compat.reports.summary_section import build_summary_section

_MEANINGS = {
    "bmd": "The benchmark dose: the posterior median of the dose with the benchmark response.",
    "bmdl": "Its one-sided 95% lower limit.",
    "bmdu": "Its one-sided 95% upper limit.",
    "weight": "The posterior probability of this shape, from equal prior probabilities.",
    "fit_p": "The p-value of Pearson's goodness-of-fit test. Below 0.05 the shape does not fit.",
}


def build_benchmark_dose_section(analysis: BenchmarkDoseAnalysis) -> Section:
    """Report the averaged benchmark dose first, then each shape and the data."""
    table, cells, settings = analysis.summary(), analysis.format_cells(), analysis.settings
    average = cells.loc[AVERAGE]
    findings = [
        f"The benchmark dose at {100 * settings['benchmark_response']:g}% {settings['risk']} risk "
        f"is {average['bmd']}. Its 95% lower limit (BMDL) is {average['bmdl']}, and its upper "
        f"limit {average['bmdu']}, in {settings['dose_unit'] or 'the unit of the doses'}."
    ]
    if np.isinf(table.loc[AVERAGE, "bmd"]):
        findings.append("The response probably does not reach that level within the tested doses.")
    diagnosis = table.loc[AVERAGE, "diagnosis"]
    if diagnosis.has_code(DECREASING_RESPONSE):
        findings.append(
            "The response decreases with dose. Check that the events count the affected subjects."
        )
    if diagnosis.has_code(EXTRAPOLATED):
        findings.append(
            "The BMDL is far below the lowest dose tested, so it depends on the assumed shapes "
            "more than on the data."
        )
    if diagnosis.has_code(NO_SHAPE_FITS):
        findings.insert(0, "No dose-response shape fits these data, so the limits are unreliable.")
    elif rejected := [name for name, text in table["diagnosis"].items() if text.has_code(POOR_FIT)]:
        findings.append(f"These shapes do not fit the data: {format_names(rejected)}.")
    tables = [ReportTable("Shapes", cells.drop(columns="diagnosis", errors="ignore"), _MEANINGS)]
    for caption, groups in {"Data": analysis.data, "Historical data": analysis.historical}.items():
        if groups is not None:
            tables.append(ReportTable(caption, groups.map("{:g}".format).set_index("dose"), {}))
    if analysis.compatibility is not None:
        comparison = build_summary_section(analysis.compatibility, None)
        findings.append(
            "The reference fit is this study, and the other the historical one. "
            + comparison.findings[0]
        )
        tables += comparison.tables
    return Section(
        "Benchmark dose",
        findings,
        tables,
        [
            render_figure(
                "The data and the fitted curves, with 90% intervals", plot_dose_response, analysis
            )
        ],
        group_labels_by_diagnostic(table["diagnosis"].items()),
        {
            **settings,
            "dose_unit": settings["dose_unit"] or "not given",
            "shapes": ", ".join(settings["shapes"]),
            "rule": settings["rule"] or "none",
        },
    )
