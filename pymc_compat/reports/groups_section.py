"""The report on the groups of one model."""

import numpy as np
import pandas as pd

from pymc_compat._formatting import format_count, format_names, format_table
from pymc_compat.measures.groups.result import GroupComparison, format_group_cells, sort_groups
from pymc_compat.measures.marginal.diagnosis import PRIOR_DOMINATES
from pymc_compat.measures.settings import list_footnotes
from pymc_compat.measures.verdicts import SIGNIFICANCE_LEVEL, Verdict, mark_rows_with_code
from pymc_compat.reports.figures import render_figure
from pymc_compat.reports.findings import add_caution, group_labels_by_diagnostic
from pymc_compat.reports.section import ReportTable, Section

MAX_DESCRIBED_GROUPS = 3
_GROUP_MEANINGS = {
    "row_count": "The number of rows of data in the group.",
    "conflict_p": "The chance of differing at least this much from the rest, if the model holds.",
    "conflict_p_adjusted": "The same, allowing for the number of groups.",
    "max_shift": "The most that adding the group moves a parameter, in standard deviations.",
    "max_shift_parameter": "That parameter.",
}
_PARAMETER_MEANINGS = {
    "compat": "How alike the group's and the rest's posteriors are, in percent. It is low too if "
    "they differ only in precision.",
    "conflict_p": "The chance of differing at least this much on this parameter, unadjusted.",
    "gain": "The information that adding the group gains, in percent; negative for a loss.",
    "shift": "How far adding the group moves the mean, in standard deviations.",
    "sd_ratio": "The standard deviation with the group, over that without it.",
}
_PARAMETER_FORMATS = {
    "compat": ".1f",
    "conflict_p": "p",
    "gain": ".3g",
    "shift": ".2f",
    "sd_ratio": ".3f",
}


def build_groups_section(groups: GroupComparison) -> Section:
    """Report a comparison of groups, the conflicts first."""
    from pymc_compat.plots.groups import plot_groups

    by_group, settings, summary = sort_groups(groups), groups.settings, _sort_parameters(groups)
    row_diagnoses = zip(summary.index, summary["diagnosis"], strict=True)
    return Section(
        "Do the groups agree?",
        add_caution(_describe_groups(by_group, summary), by_group["diagnosis"]),
        [
            ReportTable(
                "Groups, most conflicting first", format_group_cells(groups), _GROUP_MEANINGS
            ),
            ReportTable(
                "Parameters and groups, most conflicting first",
                format_table(summary, _PARAMETER_FORMATS),
                _PARAMETER_MEANINGS,
            ),
        ],
        [
            render_figure(
                "Each group's conflict with the rest, and its influence.", plot_groups, groups
            )
        ],
        group_labels_by_diagnostic(
            [
                *by_group["diagnosis"].items(),
                *((f"{name} in {group}", text) for (name, group), text in row_diagnoses),
            ]
        ),
        {name: settings[name] for name in ("n_cells", "draws", "random_seed")},
        list_footnotes(settings),
        "Each group is judged by the model: in a hierarchical model, groups may differ widely "
        "without conflict.",
    )


def _sort_parameters(groups: GroupComparison) -> pd.DataFrame:
    """Return the summary by increasing p-value, with the rows that a prior dominates last."""
    summary = groups.summary().reset_index()
    summary["group"] = pd.Index(summary["group"], tupleize_cols=False).astype(str)
    summary["is_prior_dominated"] = mark_rows_with_code(summary["diagnosis"], PRIOR_DOMINATES)
    keys = [-summary["shift"].abs(), summary["conflict_p"], summary["is_prior_dominated"]]
    return summary.iloc[np.lexsort(keys)].set_index(["parameter", "group"])


def _describe_groups(table: pd.DataFrame, summary: pd.DataFrame) -> list[str]:
    labels = {verdict: table.index[table["verdict"] == verdict] for verdict in Verdict}
    names = {verdict: format_names(index) for verdict, index in labels.items()}
    rule = f"at the {SIGNIFICANCE_LEVEL:.0%} level, allowing for the number of groups"
    judged = format_count(table["conflict_p"].count(), "group")
    sentences = {
        Verdict.CONFLICT: f"In conflict with the rest, of the {judged} judged: "
        f"{names[Verdict.CONFLICT]}. The difference is more than chance would explain, {rule}.",
        Verdict.BORDERLINE: f"Borderline: {names[Verdict.BORDERLINE]}. Monte Carlo error could "
        "reverse the verdict.",
        Verdict.FAILED: f"Not judged, because a fit failed its checks: {names[Verdict.FAILED]}.",
        Verdict.UNTESTED: f"Not judged, with nothing to compare: {names[Verdict.UNTESTED]}.",
    }
    findings = [sentence for verdict, sentence in sentences.items() if len(labels[verdict])]
    differing = summary.index[
        (summary["conflict_p"] < SIGNIFICANCE_LEVEL) & ~summary["is_prior_dominated"]
    ]
    for label in labels[Verdict.CONFLICT][:MAX_DESCRIBED_GROUPS]:
        if parameters := [name for name, group in differing if group == label]:
            findings.append(f"Group {label} differs from the rest most on {parameters[0]}.")
    if 0 < len(labels[Verdict.NO_CONFLICT]) == table["conflict_p"].count():
        findings.append(
            f"None of the {judged} judged conflicts with the rest, {rule}. That does not prove "
            "that they are the same."
        )
    for label, row in table.dropna(subset="max_shift").nlargest(1, "max_shift").iterrows():
        findings.append(
            f"The most influential group is {label}: adding it to the rest moves "
            f"{row['max_shift_parameter']} by {row['max_shift']:.2f} standard deviations."
        )
    return findings
