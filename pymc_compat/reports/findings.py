"""The sentences on conflict and diagnoses that several report sections share."""

from collections.abc import Iterable

import pandas as pd

from pymc_compat._diagnostics import FEW_EFFECTIVE_DRAWS, to_diagnosis
from pymc_compat._formatting import format_count, format_names
from pymc_compat.measures.same_data import SAME_DATA
from pymc_compat.measures.verdict_text import MAX_NAMED_PARAMETERS
from pymc_compat.measures.verdicts import SIGNIFICANCE_LEVEL, Verdict, mark_rows_with_code

# Nothing in a table of numbers shows whether they are draws, so the page states the assumption.
DRAWS_ASSUMPTION = (
    "Each input is taken to be draws from the posterior of a fitted model. If it holds the "
    "observations themselves, these findings do not apply."
)


def group_labels_by_diagnostic(diagnoses: Iterable[tuple[object, str]]) -> dict[str, str]:
    """Map the text of each diagnostic to the labels of the rows that have it."""
    labels_by_text: dict[str, dict[object, None]] = {}
    for label, diagnosis in diagnoses:
        for diagnostic in to_diagnosis(diagnosis).diagnostics:
            labels_by_text.setdefault(str(diagnostic), {})[label] = None
    return {text: format_names(labels) for text, labels in labels_by_text.items()}


def describe_conflicts(verdicts: pd.Series, subject: str) -> list[str]:
    """State the verdicts of `classify_conflicts` on the fits that `subject` names."""
    counts = {verdict: int((verdicts == verdict).sum()) for verdict in Verdict}
    labels = {
        verdict: format_names(verdicts.index[verdicts == verdict], MAX_NAMED_PARAMETERS)
        for verdict in Verdict
    }
    test_count = len(verdicts) - counts[Verdict.FAILED] - counts[Verdict.UNTESTED]
    rule = f"at the {SIGNIFICANCE_LEVEL:.0%} level"
    rule += ", allowing for the number of parameters" * (test_count > 1)
    share = f"{counts[Verdict.CONFLICT]:,} of {format_count(test_count)}: " * (test_count > 1)
    sentences = {
        Verdict.CONFLICT: f"{subject} disagree on {share}{labels[Verdict.CONFLICT]}. They differ "
        f"there by more than chance would explain, {rule}.",
        Verdict.BORDERLINE: f"{subject} are borderline on {labels[Verdict.BORDERLINE]}. Whether "
        f"they differ there by more than chance would explain, {rule}, is not certain: Monte "
        "Carlo error, or the choice of prior where events are few, could reverse the verdict.",
        Verdict.FAILED: f"Whether there is a conflict could not be judged for "
        f"{labels[Verdict.FAILED]}, because a fit failed its checks. Fix that fit and repeat the "
        "comparison.",
        Verdict.UNTESTED: "Whether there is a conflict could not be judged for "
        f"{labels[Verdict.UNTESTED]}.",
    }
    findings = [sentence for verdict, sentence in sentences.items() if counts[verdict]]
    # This comes last, so that it is not read as covering the parameters without a verdict.
    if 0 < test_count == counts[Verdict.NO_CONFLICT]:
        scope = labels[Verdict.NO_CONFLICT]
        if test_count > 1:
            scope = f"the {format_count(test_count)} judged"
        findings.append(
            f"{subject} show no conflict on {scope}. They differ by no more than chance would "
            f"explain, {rule}; that does not prove that they are the same."
        )
    return findings


def add_caution(findings: list[str], diagnoses: pd.Series) -> list[str]:
    """Add a reference to any diagnoses: first if most rows have a low ESS, and otherwise last."""
    if mark_rows_with_code(diagnoses, FEW_EFFECTIVE_DRAWS).mean() > 0.5:
        return [
            "These findings are unreliable, as most rest on too few draws. Each input must be a "
            "long run of draws from a fitted model, not the observations themselves.",
            *findings,
        ]
    needs_caution = [
        any(item.code != SAME_DATA for item in to_diagnosis(diagnosis).diagnostics)
        for diagnosis in diagnoses
    ]
    if row_count := sum(needs_caution):
        rows = format_count(row_count, "row")
        return [*findings, f"Caution is needed with {rows}; the diagnoses below say why."]
    return findings
