"""Whether the two studies of a sweep agree, each on its own."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from pymc_compat._diagnostics import (
    NO_DIAGNOSIS,
    Diagnosis,
    combine_diagnoses,
)
from pymc_compat._typing import BoolArray, FloatArray
from pymc_compat.backend.data_roles import DataRoles
from pymc_compat.backend.kernel.layout import to_draw_matrix
from pymc_compat.borrowing.sweep.record import (
    COMPATIBILITY_STATISTICS,
    CURRENT_ONLY,
    HISTORICAL_ONLY,
    MAX_DRAW_MAGNITUDE,
    NONFINITE_POOLED_DRAWS,
)
from pymc_compat.inputs.matched import MatchedInputs
from pymc_compat.measures.summary import summary
from pymc_compat.measures.verdicts import FAILED_CHECKS


def extract_draws(matched: MatchedInputs) -> FloatArray:
    """Return the draws of a single input, of shape (parameter, sample)."""
    (source,) = matched.sources.values()
    return np.ascontiguousarray(to_draw_matrix(source.dataset).T)


def diagnose_comparability(
    roles: DataRoles, is_historical_only: BoolArray, is_current_only: BoolArray
) -> list[Diagnosis]:
    """Return, for each parameter, why the studies cannot be compared; empty if they can."""
    diagnoses = [roles.diagnosis, CURRENT_ONLY(), HISTORICAL_ONLY()]
    return [diagnoses[index] for index in np.select([is_historical_only, is_current_only], [2, 1])]


def compare_study_posteriors(
    draws: FloatArray,
    fit_diagnoses: Sequence[Diagnosis],
    exclusions: Sequence[Diagnosis],
    n_chains: int,
    n_cells: int,
) -> pd.DataFrame:
    """Compare the posterior of the current data alone with that of the historical data alone.

    Parameters
    ----------
    draws : array of shape (2, parameter, sample)
        Those of the current and of the historical study, chain after chain.
    fit_diagnoses : sequence of Diagnosis
        The diagnoses of those two fits. If either failed, all statistics are NaN.
    exclusions : sequence of Diagnosis
        From `diagnose_comparability`. Parameters that have one get NaN statistics.
    n_chains, n_cells : int
    """
    findings = []
    for study, diagnosis in zip(("current", "historical"), fit_diagnoses, strict=True):
        if diagnosis.has_failure:
            findings.append(FAILED_CHECKS(source=f"the fit to the {study} data alone"))
        findings.append(diagnosis.with_context(f" with the {study} data alone"))
    fit_diagnosis = combine_diagnoses(findings)
    is_finite = (np.abs(draws) < MAX_DRAW_MAGNITUDE).all(axis=(0, 2))
    failure = fit_diagnosis if fit_diagnosis.has_failure else NO_DIAGNOSIS
    diagnoses = [
        exclusion or failure or (NO_DIAGNOSIS if finite else NONFINITE_POOLED_DRAWS())
        for exclusion, finite in zip(exclusions, is_finite, strict=True)
    ]
    table = pd.DataFrame(np.nan, range(len(exclusions)), COMPATIBILITY_STATISTICS)
    if indices := [index for index, diagnosis in enumerate(diagnoses) if not diagnosis]:
        by_chain = draws[:, indices].reshape(2, len(indices), n_chains, -1)
        studies = [xr.DataArray(study, dims=["parameter", "chain", "draw"]) for study in by_chain]
        comparison = summary(*studies, n_cells=n_cells, same_data=False, progressbar=False)
        table.loc[indices] = comparison[COMPATIBILITY_STATISTICS].to_numpy()
        for index, diagnosis in zip(indices, comparison["diagnosis"], strict=True):
            diagnoses[index] = combine_diagnoses([diagnosis, fit_diagnosis])
    return table.assign(diagnosis=pd.Series(diagnoses, dtype=object))
