"""Verdicts on whether fits conflict or differ. Every display and report takes them from here.

A verdict needs a p-value. The p-value of a fit that failed its checks is NaN, so no verdict can
come from one, even after a table has been saved and has lost its diagnostic codes.
"""

from enum import StrEnum

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtr

from pymc_compat._diagnostics import DiagnosticCode, Severity, to_diagnosis
from pymc_compat._typing import BoolArray, FloatArray
from pymc_compat.numerics.batch_means import N_BATCHES

# The family-wise error rate of the verdicts on conflict in one table.
SIGNIFICANCE_LEVEL = 0.05
# A verdict is borderline if moving the p-values by this many MCSEs would reverse it.
BORDERLINE_MCSES = 2
# The error of a small p-value is skewed upwards, so its lower bound stops at this fraction.
_MIN_P_VALUE_FRACTION = 0.1
# The probability that two runs of one sampler are said to differ in any mean or SD. For one
# parameter, that takes a difference of about four MCSEs.
MONTE_CARLO_LEVEL = 0.001
# An SD ratio with a larger relative MCSE rests on a few extreme draws, and its MCSE is unreliable.
# Nearly all samples without a finite variance exceed it; 4,000 normal draws per fit give 0.016.
MAX_RELATIVE_SD_MCSE = 0.15
# Exact inputs have no MCSE, and differ only if an effect size exceeds this rounding error.
_ROUNDING_ERROR = 1e-10
# A compatibility within this distance of 100 is displayed as 100.00.
_COMPAT_TOLERANCE = 0.005

FAILED_CHECKS = DiagnosticCode("failed_checks", Severity.FAILURE, "{source} failed its checks")
EXTREME_SHIFT = DiagnosticCode("extreme_shift", Severity.NOTE, "shifted by more than chance allows")
SENSITIVE_TO_PRIOR = DiagnosticCode(
    "sensitive_to_prior", Severity.NOTE, "skewed, so half an event could reverse the conflict"
)


class Verdict(StrEnum):
    """The conclusion on one parameter."""

    CONFLICT = "conflict"
    BORDERLINE = "borderline"
    NO_CONFLICT = "no conflict"
    FAILED = "failed checks"
    UNTESTED = "not tested"


def mark_rows_with_code(diagnoses: pd.Series, code: DiagnosticCode) -> pd.Series:
    """Return whether each diagnosis has `code`."""
    return diagnoses.map(lambda diagnosis: to_diagnosis(diagnosis).has_code(code)).astype(bool)


def list_failed_sources(diagnosis: str) -> list[str]:
    """Return the inputs that failed their checks, according to one row's diagnosis."""
    diagnostics = to_diagnosis(diagnosis).diagnostics
    return [item.values["source"] for item in diagnostics if item.code == FAILED_CHECKS]


def classify_conflicts(table: pd.DataFrame, adjust: bool = True) -> pd.Series:
    """Return a `Verdict` per row, from ``conflict_p``, ``mcse_conflict_p`` and ``diagnosis``.

    With `adjust`, the rows are one family of tests under Holm's procedure.
    """
    is_extreme = mark_rows_with_code(table["diagnosis"], EXTREME_SHIFT).to_numpy()
    p_values, mcses = (
        np.where(is_extreme, 0.0, table[column]) for column in ("conflict_p", "mcse_conflict_p")
    )
    lower, upper = compute_p_value_bounds(p_values, mcses)
    # An upper bound of 1 makes a conflict that depends on the prior at most borderline.
    upper[mark_rows_with_code(table["diagnosis"], SENSITIVE_TO_PRIOR).to_numpy()] = 1
    is_possible, is_certain = (
        reject_by_holm(bound, SIGNIFICANCE_LEVEL) if adjust else bound < SIGNIFICANCE_LEVEL
        for bound in (lower, upper)
    )
    verdicts = pd.Series(Verdict.UNTESTED, table.index, dtype=object)
    verdicts[mark_rows_with_code(table["diagnosis"], FAILED_CHECKS).to_numpy()] = Verdict.FAILED
    verdicts[~np.isnan(p_values)] = Verdict.NO_CONFLICT
    verdicts[is_possible] = Verdict.BORDERLINE
    verdicts[is_certain] = Verdict.CONFLICT
    return verdicts


def mark_unstable_effect_sizes(table: pd.DataFrame) -> BoolArray:
    """Mark the rows of a summary in which a few extreme draws dominate an SD."""
    return np.asarray(table["mcse_sd_ratio"] > MAX_RELATIVE_SD_MCSE * table["sd_ratio"])


def classify_differences(table: pd.DataFrame) -> pd.DataFrame:
    """Mark where two fits to the same data differ beyond Monte Carlo error.

    Returns the Boolean columns ``shift`` and ``sd_ratio``, and ``is_tested``, which is false where
    an effect size is undefined or unstable, or a fit failed its checks.
    """
    shift, sd_ratio = table["shift"].to_numpy(), table["sd_ratio"].to_numpy()
    # The SDs' difference is relative to the larger one, so that their order is immaterial.
    effects = np.abs([shift, (sd_ratio - 1) / np.maximum(sd_ratio, 1)])
    relative_mcses = table["mcse_sd_ratio"].to_numpy() / np.where(sd_ratio > 0, sd_ratio, 1)
    mcses = np.array([table["mcse_shift"], relative_mcses])
    is_tested = np.isfinite(effects).all(axis=0) & ~mark_unstable_effect_sizes(table)
    is_tested &= ~mark_rows_with_code(table["diagnosis"], FAILED_CHECKS).to_numpy()
    differs = _mark_nonzero_effects(np.where(is_tested, effects, np.nan), mcses)
    columns = {"shift": differs[0], "sd_ratio": differs[1], "is_tested": is_tested}
    return pd.DataFrame(columns, table.index)


def mark_unequal_distributions(table: pd.DataFrame) -> BoolArray:
    """Mark the rows whose ``compat`` is below 100 beyond Monte Carlo error, in valid fits."""
    has_failed = mark_rows_with_code(table["diagnosis"], FAILED_CHECKS).to_numpy()
    deficits = np.where(has_failed, np.nan, 100 - table["compat"].to_numpy())
    deficits = (deficits - _COMPAT_TOLERANCE).clip(0)
    return _mark_nonzero_effects(deficits, table["mcse_compat"].to_numpy())


def _mark_nonzero_effects(effects: FloatArray, mcses: FloatArray) -> BoolArray:
    """Test absolute `effects` against their MCSEs, as one family at `MONTE_CARLO_LEVEL`."""
    # An MCSE is estimated from N_BATCHES batches, so the statistic is a Student t.
    p_values = 2 * stdtr(N_BATCHES - 1, -effects / (mcses + _ROUNDING_ERROR))
    return reject_by_holm(p_values.ravel(), MONTE_CARLO_LEVEL).reshape(effects.shape)


def compute_p_value_bounds(p_values: ArrayLike, mcses: ArrayLike) -> tuple[FloatArray, FloatArray]:
    """Return the least and the greatest p-values that Monte Carlo error allows."""
    p_values, margins = np.asarray(p_values, dtype=float), BORDERLINE_MCSES * np.asarray(mcses)
    return np.maximum(p_values - margins, _MIN_P_VALUE_FRACTION * p_values), p_values + margins


def reject_by_holm(p_values: FloatArray, level: float) -> BoolArray:
    """Mark what Holm's (1979) step-down procedure rejects. A NaN does not count as a test."""
    test_count = np.count_nonzero(~np.isnan(p_values))
    order = np.argsort(p_values, kind="stable")[:test_count]
    is_rejected = np.zeros(len(p_values), dtype=bool)
    is_significant = p_values[order] * np.arange(test_count, 0, -1) < level
    is_rejected[order] = np.logical_and.accumulate(is_significant)
    return is_rejected
