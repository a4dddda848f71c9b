"""The verdict on each group, after removing the outliers that distort the tests of the others.

One outlier is part of every other group's rest, so it can give them all small p-values, or mask a
second outlier.
"""

import numpy as np
import pandas as pd

from pymc_compat._diagnostics import (
    Diagnosis,
    DiagnosticCode,
    Severity,
    combine_diagnoses,
    to_diagnosis_array,
)
from pymc_compat._formatting import format_names
from pymc_compat.measures.groups.analysis import GroupAnalysis, GroupResult
from pymc_compat.measures.verdicts import Verdict, classify_conflicts

# Each removal repeats the analysis of all the flagged groups, so this keeps the cost linear.
MAX_REMOVED_GROUPS = 3
# The smallest p-values that can be ordered: from the joint test, and from the overlap of draws.
_JOINT_RESOLUTION, _OVERLAP_RESOLUTION = 1e-290, 1e-4

CHANGED_BY_OUTLIERS = DiagnosticCode(
    "changed_by_outliers", Severity.NOTE, "conflict_p is {p_value:.2g} without {names}"
)


def classify_groups(
    analysis: GroupAnalysis, results: list[GroupResult], labels: pd.Index
) -> tuple[pd.Series, list[Diagnosis]]:
    """Return each group's `Verdict` under Holm's procedure, and its diagnosis.

    The most conflicting of the influential groups is removed, and the other flagged or influential
    groups are tested again. If no group conflicts, a removal needs a false flag in the first step,
    so the later steps do not add to the family-wise error rate.
    """
    diagnoses = [result.diagnosis for result in results]
    table = pd.DataFrame([x.conflict for x in results], columns=["conflict_p", "mcse_conflict_p"])
    table["diagnosis"] = pd.Series(to_diagnosis_array(diagnoses), dtype=object)
    verdicts, latest, removed = classify_conflicts(table), dict(enumerate(results)), list[int]()
    initial_verdicts = verdicts
    resolution = _JOINT_RESOLUTION if analysis.has_joint_test else _OVERLAP_RESOLUTION
    while len(removed) < min(MAX_REMOVED_GROUPS, len(results) - 2):
        is_flagged = verdicts.isin([Verdict.CONFLICT, Verdict.BORDERLINE])
        flagged = [group for group in latest if is_flagged[group]]
        # A group that reweighting can remove shifts the others' rest by less than about one SD.
        influential = [
            group
            for group in flagged
            if group in analysis.rest.refits and not np.isnan(latest[group].conflict.value)
        ]
        if not influential:
            break
        keys = {group: _get_sort_key(latest[group], resolution) for group in influential}
        removed.append(min(keys, key=keys.__getitem__))
        flagged.remove(removed[-1])
        analysis = analysis.remove_group(removed[-1], flagged)
        latest = dict(zip(analysis.groups, analysis.iterate_results(), strict=True))
        for group, result in latest.items():
            if not np.isnan(result.conflict.value):
                table.loc[group, ["conflict_p", "mcse_conflict_p"]] = list(result.conflict)
        verdicts = classify_conflicts(table)
        for group in latest:
            diagnoses[group] = results[group].diagnosis
            if verdicts[group] != initial_verdicts[group]:
                names = format_names(labels.astype(str)[removed])
                note = CHANGED_BY_OUTLIERS(p_value=table.loc[group, "conflict_p"], names=names)
                diagnoses[group] = combine_diagnoses([results[group].diagnosis, note])
    has_failed = np.array([diagnosis.has_failure for diagnosis in diagnoses])
    verdicts[table["conflict_p"].isna() & has_failed] = Verdict.FAILED
    return verdicts, diagnoses


def _get_sort_key(result: GroupResult, resolution: float) -> tuple[float, float]:
    """Order by p-value, and those below `resolution` by their largest distance from the rest."""
    distances = np.concatenate([table.columns["distance"] for table in result.tables])
    return max(result.conflict.value, resolution), -np.fmax.reduce(distances, initial=0)
