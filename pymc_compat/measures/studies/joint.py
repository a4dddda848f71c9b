"""The joint row of a comparison of many studies."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from pymc_compat._diagnostics import combine_diagnoses, to_diagnosis_array
from pymc_compat._typing import Columns, FloatArray
from pymc_compat.inputs.matching import Selection, match_inputs
from pymc_compat.measures.joint.conflict import compute_joint_conflict_columns
from pymc_compat.measures.joint.measures import estimate_joint_compatibility, estimate_joint_gain
from pymc_compat.measures.joint.parameter_space import select_joint_space
from pymc_compat.measures.studies.columns import average_rest_columns, summarize_pairs
from pymc_compat.numerics.batch_means import N_BATCHES


def compute_joint_row(
    fits: Mapping[str, Any],
    rest: Mapping[str, Any],
    pooled: Any,
    selection: Selection,
    probs: FloatArray,
    weights: FloatArray,
) -> Columns:
    """Return the columns that exist jointly. `rest` and `pooled` omit the fits that failed."""
    names = list(fits)
    findings: dict[str, list[str]] = {name: [] for name in names}

    def estimate_compatibility(first: Any, second: Any, *studies: str) -> tuple[Any, Any]:
        matched = match_inputs({"a": first, "b": second}, selection)
        estimate = estimate_joint_compatibility(matched, selection, probs, False, True, "auto")
        for study in studies:
            findings[study].append(estimate.diagnosis)
        return estimate.value, estimate.mcse

    compat, mcse = np.full((len(names),) * 2, 100.0), np.zeros((len(names),) * 2)
    for (i, first), (j, second) in itertools.combinations(enumerate(names), 2):
        estimates = estimate_compatibility(fits[first], fits[second], first, second)
        compat[i, j], mcse[i, j] = compat[j, i], mcse[j, i] = estimates
    # Joint estimates have no influences. Fully correlated errors bound that of their mean.
    row = summarize_pairs(compat, mcse, mcse[..., None] * np.eye(N_BATCHES)[0], weights)

    by_study = np.full((6, len(names)), np.nan)
    for index, name in enumerate(names):
        if name not in rest:
            continue
        by_study[:2, index] = estimate_compatibility(fits[name], rest[name], name)
        matched = match_inputs({"reference": rest[name], "other": fits[name]}, selection)
        columns, diagnosis = compute_joint_conflict_columns(
            select_joint_space(matched, selection), "other", len(probs)
        )
        by_study[2:4, index] = columns["conflict_p"], columns["mcse_conflict_p"]
        findings[name].append(diagnosis)
        if pooled is not None:
            matched = match_inputs({"reference": rest[name], "pooled": pooled}, selection)
            gain = estimate_joint_gain(matched, selection, probs, probs[0], True, "auto")
            by_study[4:, index] = gain.value, gain.mcse
            findings[name].append(gain.diagnosis)
    keys = "conflict_p", "mcse_conflict_p", "gain", "mcse_gain"
    row |= average_rest_columns(*by_study[:2]) | dict(zip(keys, by_study[2:], strict=True))
    diagnoses = map(combine_diagnoses, findings.values())
    return row | {"outlier": "", "diagnosis": to_diagnosis_array(diagnoses)}
