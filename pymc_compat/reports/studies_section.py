"""The report on a set of studies."""

import pandas as pd

from pymc_compat._formatting import format_names
from pymc_compat.measures.settings import list_footnotes
from pymc_compat.measures.studies.heterogeneity import HETEROGENEOUS, classify_study_conflicts
from pymc_compat.measures.studies.result import StudyComparison, format_study_cells
from pymc_compat.measures.verdict_text import MAX_NAMED_PARAMETERS
from pymc_compat.measures.verdicts import Verdict
from pymc_compat.reports.figures import render_figure
from pymc_compat.reports.findings import (
    DRAWS_ASSUMPTION,
    add_caution,
    describe_conflicts,
    group_labels_by_diagnostic,
)
from pymc_compat.reports.section import Figure, ReportTable, Section

_OVERALL_MEANINGS = {
    "mean": "The mean compatibility over pairs of studies, in percent: 100 for equal posteriors.",
    "weighted_mean": "The same, with each pair counted by the product of its weights.",
    "median": "The median over pairs.",
    "min": "The lowest of any pair.",
    "max": "The highest of any pair.",
    "rest_mean": "The mean compatibility of one study with a fit to all the others.",
    "Q": "Cochran's statistic for differences among the studies' estimates.",
    "Q_p": "The chance of a Q at least this large under one common truth.",
    "I2": "The share of the variation among the estimates that is beyond chance, in percent.",
    "outlier_p": "The chance that some study lies this far from the others under one common truth.",
}
_BY_STUDY_MEANINGS = {
    "mean": "The posterior mean in this study.",
    "sd": "Its posterior standard deviation.",
    "compat_mean": "Its mean compatibility with the other studies, one by one, in percent.",
    "compat_rest": "Its compatibility with a fit to all the other studies.",
    "gain": "The information gained by adding it to the others, in percent; negative for a loss.",
    "conflict_p": "The chance of lying at least this far from the others under one common truth.",
}
_UNADJUSTED_VERDICTS = (
    "The column verdict takes each parameter alone. The findings at the top allow for the number "
    "of parameters, and so may name fewer."
)
MAX_PLOTTED_PARAMETERS = 3


def build_studies_section(studies: StudyComparison) -> Section:
    """Report a comparison of studies, least compatible parameters first."""
    overall, settings = _sort_by_compatibility(studies), studies.settings
    files = {name: ", ".join(paths) for name, paths in settings["files"].items() if paths}
    options = {
        name: settings[name]
        for name in ("n_cells", "weights", "random_seed", "draws")
        if name in settings
    }
    return Section(
        "Do the studies agree?",
        add_caution(_describe_studies(studies, overall), overall["diagnosis"]),
        build_study_tables(studies),
        _render_figures(studies, overall),
        group_labels_by_diagnostic(overall["diagnosis"].items()),
        {"studies": ", ".join(map(str, studies.pairwise.get_index("study")))}
        | {f"files of {name}": paths for name, paths in files.items()}
        | options
        | settings["selection"],
        [*list_footnotes(settings), *[_UNADJUSTED_VERDICTS] * (len(overall) > 1)],
        f"{DRAWS_ASSUMPTION} The studies are taken to rest on independent data.",
    )


def build_study_tables(studies: StudyComparison) -> list[ReportTable]:
    """Return the tables by parameter and by study."""
    overall, by_study = (
        cells.drop(columns="diagnosis", errors="ignore") for cells in format_study_cells(studies)
    )
    labels = _sort_by_compatibility(studies).index
    rows = studies.by_study["compat_mean"].sort_values(kind="stable").index
    rows = rows[labels.get_indexer(rows.get_level_values("parameter")).argsort(kind="stable")]
    return [
        ReportTable("Parameters, least compatible first", overall.loc[labels], _OVERALL_MEANINGS),
        ReportTable("Studies, least compatible first", by_study.loc[rows], _BY_STUDY_MEANINGS),
    ]


def _sort_by_compatibility(studies: StudyComparison) -> pd.DataFrame:
    return studies.overall.sort_values("mean", kind="stable")


def _describe_studies(studies: StudyComparison, overall: pd.DataFrame) -> list[str]:
    study_count = studies.pairwise.sizes["study"]
    verdicts = classify_study_conflicts(overall, study_count, adjust=True)
    findings = describe_conflicts(verdicts, f"The {study_count} studies")
    conflicts = overall[verdicts == Verdict.CONFLICT]
    outliers = conflicts["outlier"]
    for name in outliers[outliers != ""].unique()[:MAX_PLOTTED_PARAMETERS]:
        labels = format_names(outliers.index[outliers == name], MAX_NAMED_PARAMETERS)
        findings.append(f"The study that stands apart on {labels} is {name}.")
    scattered = conflicts.index[conflicts["verdict"] == HETEROGENEOUS]
    if len(scattered) and study_count > 2:
        findings.append(
            f"On {format_names(scattered, MAX_NAMED_PARAMETERS)} they are heterogeneous: no "
            "single study accounts for the differences."
        )
    overall = overall[verdicts != Verdict.FAILED]
    for label, row in overall.dropna(subset="mean").head(1).iterrows():
        scope = f"{label}, the least compatible parameter" if len(overall) > 1 else label
        findings.append(
            f"On {scope}, pairs of studies have a compatibility of {row['mean']:.1f}% on average, "
            f"and {row['min']:.1f}% at worst. It is low too if studies differ only in precision."
        )
    return findings


def _render_figures(studies: StudyComparison, overall: pd.DataFrame) -> list[Figure]:
    from pymc_compat.plots.studies import MAX_PLOTTED_STUDIES, plot_studies

    if studies.pairwise.sizes["study"] > MAX_PLOTTED_STUDIES:
        return []
    return [
        render_figure(
            f"The studies' estimates of {label}, and how alike each pair's posteriors are.",
            plot_studies,
            studies,
            [label],
        )
        for label in overall.dropna(subset="mean").index[:MAX_PLOTTED_PARAMETERS]
    ]
