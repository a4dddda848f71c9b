"""The conflict columns of the summary, for a chunk of scalar parameters."""

from collections.abc import Sequence

import numpy as np

from pymc_compat._diagnostics import DiagnosticCode, Severity
from pymc_compat._typing import BoolArray, Columns, FloatArray
from pymc_compat.measures.marginal.diagnosis import ChunkDiagnoses, find_constant_parameters
from pymc_compat.measures.marginal.parameters import Parameter
from pymc_compat.measures.same_data import SAME_DATA
from pymc_compat.measures.verdicts import (
    EXTREME_SHIFT,
    SENSITIVE_TO_PRIOR,
    SIGNIFICANCE_LEVEL,
    compute_p_value_bounds,
    list_failed_sources,
)
from pymc_compat.numerics.conflict.independent import (
    correct_for_continuity,
    estimate_independent_conflict,
)
from pymc_compat.numerics.conflict.nested import estimate_nested_conflict
from pymc_compat.numerics.conflict.normal_scores import NormalScoreCurves
from pymc_compat.numerics.hpd.comparison import UnivariateDistribution, to_marginal
from pymc_compat.numerics.hpd.conflict import compute_expected_compatibility, compute_robust_sd

NO_VARIANCE_REDUCTION = DiagnosticCode(
    "no_variance_reduction", Severity.NOTE, "no conflict_p, as the variance did not clearly fall"
)
# The largest continuity correction leaves a smaller p-value significant.
_MIN_SENSITIVE_P = 1e-3
# A smaller relative correction is that of a posterior whose skewness is under about 0.3.
_MIN_SENSITIVE_RATIO = 1.25


def compute_conflict_columns(
    chunk: Sequence[Parameter],
    diagnoses: ChunkDiagnoses,
    second: str,
    n_cells: int,
    effect_sizes: Columns,
) -> Columns:
    """Return ``compat_expected``, ``conflict_p`` and its MCSE for the reference against `second`.

    `second` is "other", a fit to independent data, or "pooled", which includes the reference's.
    """
    pair, is_nested = ("reference", second), second == "pooled"
    marginals = [[parameter.get_marginal(name) for parameter in chunk] for name in pair]
    reference_sd, second_sd = (
        np.array([compute_robust_sd(to_marginal(marginal)) for marginal in side])
        for side in marginals
    )
    expected = compute_expected_compatibility(reference_sd, second_sd, n_cells, is_nested)
    is_constant = find_constant_parameters(chunk, *pair)

    has_failed = [
        any(source in pair for item in row if item for source in list_failed_sources(item))
        for row in diagnoses
    ]
    rows = np.flatnonzero(~is_constant & ~np.array(has_failed))
    tested = [[side[row] for row in rows] for side in marginals]
    p_values, mcses = np.full((2, len(chunk)), np.nan)
    if len(rows) and is_nested:
        reference, pooled = map(NormalScoreCurves.from_distributions, tested)
        (p_values[rows], mcses[rows]), is_extreme_shift = estimate_nested_conflict(
            reference, pooled, effect_sizes["sd_ratio"][rows], effect_sizes["mcse_sd_ratio"][rows]
        )
        for row, is_extreme in zip(rows, is_extreme_shift, strict=True):
            if np.isnan(p_values[row]):
                diagnoses[row] += [EXTREME_SHIFT()] * int(is_extreme) + [NO_VARIANCE_REDUCTION()]
    elif len(rows):
        p_values[rows], mcses[rows] = estimate_independent_conflict(*tested)
        for row in np.flatnonzero(_find_prior_sensitive_conflicts(marginals, p_values, mcses)):
            diagnoses[row].append(SENSITIVE_TO_PRIOR())
    return {
        "compat_expected": np.where(is_constant, np.nan, expected),
        "conflict_p": p_values,
        "mcse_conflict_p": mcses,
    }


def build_same_data_columns(diagnoses: ChunkDiagnoses) -> Columns:
    """Replace `compute_conflict_columns` for fits to the same data, which cannot conflict."""
    for row in diagnoses:
        row.append(SAME_DATA())
    undefined = np.full(len(diagnoses), np.nan)
    return {
        "compat_expected": np.full(len(diagnoses), 100.0),
        "conflict_p": undefined,
        "mcse_conflict_p": undefined,
    }


def _find_prior_sensitive_conflicts(
    marginals: list[list[UnivariateDistribution]], p_values: FloatArray, mcses: FloatArray
) -> BoolArray:
    """Mark the conflicts of skewed posteriors that a continuity correction would reverse."""
    _, upper = compute_p_value_bounds(p_values, mcses)
    is_sensitive = (upper > _MIN_SENSITIVE_P) & (upper < SIGNIFICANCE_LEVEL)
    if len(rows := np.flatnonzero(is_sensitive)):
        first, second = (
            NormalScoreCurves.from_distributions([side[row] for row in rows]) for side in marginals
        )
        threshold = np.maximum(SIGNIFICANCE_LEVEL, _MIN_SENSITIVE_RATIO * upper[rows])
        is_sensitive[rows] = correct_for_continuity(upper[rows], first, second) >= threshold
    return is_sensitive
