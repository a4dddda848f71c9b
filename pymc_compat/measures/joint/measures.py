"""Compatibility, information gain and the summary row of several parameters together."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pymc_compat._diagnostics import (
    UNCERTAIN_GAIN_SIGN,
    Diagnosis,
    combine_diagnoses,
    to_diagnosis_array,
)
from pymc_compat._typing import FloatArray
from pymc_compat.inputs.matched import MatchedInputs
from pymc_compat.inputs.matching import Selection
from pymc_compat.measures.entropy.input_distributions import build_joint_distribution
from pymc_compat.measures.estimate import Estimate
from pymc_compat.measures.joint.conflict import compute_joint_conflict_columns
from pymc_compat.measures.joint.parameter_space import JointSpace, select_joint_space
from pymc_compat.measures.joint.region_probabilities import JointRegions
from pymc_compat.numerics.hpd import statistics


def estimate_joint_compatibility(
    matched: MatchedInputs,
    selection: Selection,
    probs: FloatArray,
    directed: bool,
    joint: bool,
    method: str,
) -> Estimate:
    """Return M of the inputs "a" and "b": jointly, or by `method` for each parameter."""
    directions = [("a", "b")] if directed else [("a", "b"), ("b", "a")]
    measure = partial(_estimate_compatibility, probs=probs, directions=directions)
    return _apply_measure(measure, select_joint_space(matched, selection), joint, method)


def estimate_joint_gain(
    matched: MatchedInputs,
    selection: Selection,
    probs: FloatArray,
    alpha: float,
    joint: bool,
    method: str,
) -> Estimate:
    """Return I from "reference" to "pooled": jointly, or by `method` for each parameter."""
    measure = partial(_estimate_gain, probs=probs, alpha=alpha)
    return _apply_measure(measure, select_joint_space(matched, selection), joint, method)


def compute_joint_summary_row(
    matched: MatchedInputs, selection: Selection, probs: FloatArray, alpha: float, k: float
) -> tuple[dict[str, Any], list[str]]:
    """Return the joint row of the summary, and the names of its variables."""
    space = select_joint_space(matched, selection)
    regions = JointRegions(space)
    row: dict[str, Any] = {}
    if second := next((name for name in ("other", "pooled") if name in matched.sources), None):
        directions = [("reference", second), (second, "reference")]
        compatibility = _estimate_compatibility(regions, probs, directions)
        row["compat"], row["mcse_compat"] = float(compatibility.value), float(compatibility.mcse)
        columns, diagnosis = compute_joint_conflict_columns(space, second, len(probs))
        row |= columns
        regions.diagnoses.append(diagnosis)
    if "pooled" in matched.sources:
        gain = _estimate_gain(regions, probs, alpha)
        row["gain"], row["mcse_gain"] = float(gain.value), float(gain.mcse)
    for name in matched.sources:
        column = "fsae_ref" if name == "reference" else f"fsae_{name}"
        fsae = build_joint_distribution(space, name)[0].compute_gfsae(k, k)
        row[column], row[f"mcse_{column}"] = fsae.value, fsae.mcse
        regions.diagnoses.append(fsae.diagnosis.with_context(f" in {name}"))
    return row | {"diagnosis": combine_diagnoses(regions.diagnoses)}, space.variables


def _estimate_compatibility(
    regions: JointRegions, probs: FloatArray, directions: list[tuple[str, str]]
) -> statistics.CompatibilityEstimate:
    statistic = partial(statistics.estimate_compatibility, probs)
    levels = statistics.compute_region_levels(probs)
    return regions.estimate_statistic(statistic, directions, levels)


def _estimate_gain(
    regions: JointRegions, probs: FloatArray, alpha: float
) -> statistics.GainEstimate:
    statistic = partial(statistics.estimate_gain, probs, alpha)
    levels = statistics.compute_region_levels(probs, alpha)
    gain = regions.estimate_statistic(statistic, [("reference", "pooled")], levels)
    if not gain.is_sign_certain:
        regions.diagnoses.append(UNCERTAIN_GAIN_SIGN())
    return gain


def _apply_measure(
    measure: Callable[[JointRegions], statistics.CompatibilityEstimate | statistics.GainEstimate],
    space: JointSpace,
    joint: bool,
    method: str,
) -> Estimate:
    """Apply `measure` to the whole `space` if `joint`, and otherwise to each scalar parameter."""

    def measure_subspace(subspace: JointSpace) -> tuple[float, float, Diagnosis]:
        regions = JointRegions(subspace, method)
        estimate = measure(regions)
        return float(estimate.value), float(estimate.mcse), combine_diagnoses(regions.diagnoses)

    if joint:
        return Estimate(*measure_subspace(space))
    values, errors, diagnoses = zip(*map(measure_subspace, space.iterate_scalars()), strict=True)
    columns = (np.array(values), np.array(errors), to_diagnosis_array(diagnoses))
    return Estimate(*map(space.matched.label_like_input, columns))
