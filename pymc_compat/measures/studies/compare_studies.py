"""Compatibility among many studies."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from pymc_compat._diagnostics import (
    NO_DIAGNOSIS,
    Diagnosis,
    combine_diagnoses,
    to_diagnosis_array,
)
from pymc_compat._formatting import format_names
from pymc_compat._random import derive_root_seed, get_recorded_seed
from pymc_compat._typing import Columns, FloatArray, RandomSeed
from pymc_compat._validation import require_inputs, validate_cell_probabilities
from pymc_compat.backend.sampling.chains import SamplerSettings
from pymc_compat.errors import InputError
from pymc_compat.inputs.matched import MatchedInputs
from pymc_compat.inputs.matching import Selection, match_inputs
from pymc_compat.measures.marginal.columns import compute_gain_columns
from pymc_compat.measures.marginal.diagnosis import Diagnoser, find_constant_parameters
from pymc_compat.measures.marginal.effect_sizes import build_moment_columns, estimate_chunk_moments
from pymc_compat.measures.marginal.parameters import Parameter, tabulate_parameters
from pymc_compat.measures.same_data import SAME_DATA, find_same_data_sets
from pymc_compat.measures.settings import record_inputs
from pymc_compat.measures.studies.columns import (
    compute_pairwise_columns,
    compute_rest_columns,
)
from pymc_compat.measures.studies.heterogeneity import (
    add_verdict_column,
    compute_heterogeneity_columns,
)
from pymc_compat.measures.studies.result import StudyComparison
from pymc_compat.measures.verdicts import FAILED_CHECKS

# Time grows with the square of the number of studies, and the matrices take 16 bytes per cell.
MAX_STUDIES, MAX_MATRIX_CELLS = 500, 20_000_000
# Each pair needs joint density estimates of its own.
MAX_JOINT_STUDIES = 30
# The input name of the fit to all studies.
_POOLED_NAME = "all studies pooled"
# Studies whose mean compatibilities differ by less than this are tied.
_TIE_TOLERANCE = 1e-9
# Distinguishes a study's posterior ``mean`` from the ``mean`` over pairs, until they are split.
_POSTERIOR_SUFFIX = "_posterior"


def compare_studies(
    fits: Mapping[Any, Any],
    *,
    rest: Mapping[Any, Any] | None = None,
    pooled: Any = None,
    model: Callable[[list[Any]], Any] | None = None,
    joint: bool = False,
    same_data: bool | Literal["auto"] = "auto",
    weights: Mapping[Any, float] | None = None,
    n_cells: int = 10,
    rename: Mapping[str, str] | None = None,
    var_names: str | Sequence[str] | None = None,
    filter_vars: str | None = None,
    group: str = "posterior",
    coords: Mapping[str, Any] | None = None,
    sample_dims: Hashable | Sequence[Hashable] | None = None,
    draws: int = 1000,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
    executor: Executor | None = None,
) -> StudyComparison:
    r"""Compare fits to independent studies: every pair, and each study with the rest.

    Each pair gets its `compatibility` M. Conflict is tested by Cochran's Q in the form

    .. math:: Q = \min_\theta \sum_i \Phi^{-1}(F_i(\theta))^2,

    where :math:`F_i` is the posterior CDF of study i. This holds for skewed and heavy-tailed
    posteriors, and for normal ones it is :math:`\sum_i (m_i - \bar m)^2 / s_i^2`. With J studies,
    :math:`I^2 = \max(0, 1 - (J - 1) / Q)`. The tests assume weak priors.

    M also falls when precisions differ, as a study's does from that of many pooled. Read it
    against the other studies' values, and beside ``conflict_p``.

    Parameters
    ----------
    fits : mapping
        From 2 to 500 studies by name, each in any form that `summary` takes.
    rest : mapping, optional
        Under each study's name, a fit to all the other studies. A study's ``compat_rest`` and
        ``conflict_p`` are then both against that fit.
    pooled : optional
        With `rest`, a fit to all the studies. Each study's ``gain`` is from its rest to this fit.
    model : callable, optional
        In place of `rest` and `pooled`: takes a list of studies' names and returns the PyMC model
        of their data. One model is sampled per study left out, and one for all.
    joint : bool, default False
        Add the parameter ``joint``, for all the parameters together, as in `summary`. It has no Q
        and no verdict, and takes up to 30 studies.
    same_data : "auto" or bool, default "auto"
        Whether the fits share their data; "auto" compares their ``observed_data`` as `summary`
        does. If any two do, they are not independent, so Q, I² and all p-values are NaN.
    weights : mapping, optional
        A weight per study, such as its size; equal by default. In ``weighted_mean`` a pair counts
        by the product of its weights.
    n_cells : int, default 10
        The number K of equally probable cells.
    rename, var_names, filter_vars, group, coords, sample_dims
        As in `summary`.
    draws, random_seed, progressbar, executor
        For the fits of `model`: the draws in each of four chains, the seed, whether to show
        progress, and a `concurrent.futures.Executor` to run them on. The result does not depend
        on the executor.

    Returns
    -------
    StudyComparison

    References
    ----------
    Shi (2017), section 5.2.

    Examples
    --------
    >>> import pymc_compat as pc
    >>> from scipy import stats
    >>> fits = {"A": stats.norm(0, 1), "B": stats.norm(1, 1), "C": stats.norm(4, 1)}
    >>> studies = pc.compare_studies(fits)
    >>> studies.matrix().loc["A"].round().to_dict()
    {'A': 100.0, 'B': 94.0, 'C': 3.0}
    >>> studies.overall["least_compatible"].item()
    'C'
    """
    probs = validate_cell_probabilities(n_cells)
    names = _validate_study_names(fits)
    study_weights = _validate_weights(weights, fits)
    if rest is not None and model is not None:
        raise InputError("Pass either rest= or model=, not both.")
    if pooled is not None and rest is None:
        raise InputError("pooled= needs rest=, the fits that lack one study each.")
    if joint and len(names) > MAX_JOINT_STUDIES:
        raise InputError(f"joint=True takes up to {MAX_JOINT_STUDIES} studies, not {len(names)}.")
    if model is not None and not callable(model):
        raise InputError("model must be a function from a list of study names to a PyMC model.")
    selection = Selection(var_names, filter_vars, group, coords, sample_dims, rename)
    inputs = require_inputs(**dict(zip(names, fits.values(), strict=True)))
    matched = match_inputs(inputs, selection)
    if len(matched.labels) * len(names) ** 2 > MAX_MATRIX_CELLS:
        raise InputError(
            f"{len(matched.labels):,} parameters of {len(names)} studies make more than "
            f"{MAX_MATRIX_CELLS:,} matrix cells. Select fewer with var_names= or coords=."
        )
    settings: dict[str, Any] = {
        "n_cells": int(n_cells),
        "weights": None if weights is None else study_weights.tolist(),
    }

    same_data_sets, notes = find_same_data_sets(same_data, matched.unselected_sources)
    notes += [
        f"{format_names(members)} are fits to the same data, so no conflict is tested. To test "
        "the studies, keep one fit to each data set."
        for members in same_data_sets
    ]

    rest_fits = []
    refit_diagnoses = [NO_DIAGNOSIS] * len(names)
    if rest is not None:
        rest_fits = _order_by_study("rest", rest, fits)
    elif model is not None:
        from pymc_compat.inference.refits import fit_models

        seed, sampler_settings = derive_root_seed(random_seed), SamplerSettings(draws)
        models = [model([other for other in fits if other != key]) for key in fits]
        (*rest_fits, pooled), (*refit_diagnoses, pooled_diagnosis) = fit_models(
            [*models, model(list(fits))], seed, sampler_settings, executor, progressbar
        )
        if pooled_diagnosis.has_failure:
            pooled = None
            notes.append(f"No gain: the fit to all studies failed: {pooled_diagnosis}.")
        # A study's own fit is the placeholder for a failed refit, whose columns become NaN.
        rest_fits = [
            inputs[name] if diagnosis.has_failure else fit
            for name, fit, diagnosis in zip(names, rest_fits, refit_diagnoses, strict=True)
        ]
        settings |= {"draws": draws, "chains": sampler_settings.chains}
        settings["random_seed"] = get_recorded_seed(random_seed, seed)
    rest_names = {name: _format_rest_name(name) for name in names} if rest_fits else {}
    if rest_names:
        rest_inputs = require_inputs(**dict(zip(rest_names.values(), rest_fits, strict=True)))
        matched = match_inputs(inputs | rest_inputs | {_POOLED_NAME: pooled}, selection)
    settings |= record_inputs(matched, selection)
    settings["notes"] += notes
    columns = _compute_columns(matched, names, rest_names, refit_diagnoses, probs, study_weights)
    usable_rest = {
        key: fit
        for key, fit, diagnosis in zip(fits, rest_fits, refit_diagnoses, strict=False)
        if not diagnosis.has_failure
    }
    labels = matched.labels
    if joint:
        from pymc_compat.measures.studies.joint import compute_joint_row

        by_name = {str(key): fit for key, fit in usable_rest.items()}
        # Every pair is compared on the variables that all the inputs have.
        common = selection
        if matched.exclusion_reasons:
            common = replace(selection, var_names=list(map(str, matched.shapes)), filter_vars=None)
        row = compute_joint_row(inputs, by_name, pooled, common, probs, study_weights)
        columns, labels = _append_joint_row(columns, row), [*labels, "joint"]
    if same_data_sets:
        dependent_names = {name for members in same_data_sets for name in members}
        columns = _remove_conflict_tests(columns, [name in dependent_names for name in names])
    # pandas would read a tuple as the levels of an index, so only that kind of key becomes text.
    keys = [str(key) if isinstance(key, tuple) else key for key in fits]
    return StudyComparison(*_build_tables(columns, labels, keys), settings, usable_rest, pooled)


def _append_joint_row(columns: Columns, row: Columns) -> Columns:
    """Add the joint row, which has no p-values if any fit failed its checks."""
    failures = [
        Diagnosis(x for item in study for x in item.diagnostics if x.code == FAILED_CHECKS)
        for study in columns["diagnosis"].T
    ]
    diagnoses = map(combine_diagnoses, zip(failures, row["diagnosis"], strict=True))
    row = row | {"diagnosis": to_diagnosis_array(diagnoses)}
    if any(failures):
        row |= {"conflict_p": np.nan, "mcse_conflict_p": np.nan}
    return {
        key: np.concatenate([values, np.broadcast_to(row.get(key, np.nan), values[:1].shape)])
        for key, values in columns.items()
    }


def _remove_conflict_tests(columns: Columns, has_same_data: list[bool]) -> Columns:
    """Set the columns that assume independent studies to NaN, and diagnose the dependent ones."""
    diagnoses = columns["diagnosis"].copy()
    for study in np.flatnonzero(has_same_data):
        extended = (combine_diagnoses([item, SAME_DATA()]) for item in diagnoses[:, study])
        diagnoses[:, study] = to_diagnosis_array(extended)
    undefined = {
        key: np.full(values.shape, np.nan)
        for key, values in columns.items()
        if key.removeprefix("mcse_") in ("Q", "I2", "Q_p", "outlier_p", "conflict_p")
    }
    return columns | undefined | {"diagnosis": diagnoses}


def _format_rest_name(study_name: str) -> str:
    """Return the input name of the fit to all studies except one."""
    return f"all but {study_name}"


def _validate_study_names(fits: Mapping[Any, Any]) -> list[str]:
    if not isinstance(fits, Mapping) or isinstance(fits, xr.DataTree | xr.Dataset):
        raise InputError(f"fits must be a dict of fits by study name, not a {type(fits).__name__}.")
    if not 2 <= len(fits) <= MAX_STUDIES:
        raise InputError(f"fits must hold from 2 to {MAX_STUDIES} studies, not {len(fits)}.")
    names = [str(name) for name in fits]
    if len({*names, *map(_format_rest_name, names), _POOLED_NAME}) <= 2 * len(names):
        raise InputError(
            f"The keys of fits are not unique as strings; rename them: {format_names(names)}."
        )
    return names


def _order_by_study(argument: str, values: Mapping[Any, Any], fits: Mapping[Any, Any]) -> list[Any]:
    """Return `values`, the mapping passed as `argument`, in the order of the studies."""
    if not hasattr(values, "keys") or set(values.keys()) != set(fits):
        raise InputError(f"{argument} must be a dict with exactly the keys {format_names(fits)}.")
    return [values[key] for key in fits]


def _validate_weights(weights: Mapping[Any, float] | None, fits: Mapping[Any, Any]) -> FloatArray:
    if weights is None:
        return np.ones(len(fits))
    ordered = _order_by_study("weights", weights, fits)
    values = np.asarray(pd.to_numeric(ordered, errors="coerce"), float)
    if not (np.isfinite(values).all() and values.min() >= 0 and np.count_nonzero(values) > 1):
        raise InputError("weights must be finite numbers, none negative and at least two positive.")
    return values


def _compute_columns(
    matched: MatchedInputs,
    names: list[str],
    rest_names: dict[str, str],
    refit_diagnoses: Sequence[Diagnosis],
    probs: FloatArray,
    weights: FloatArray,
) -> Columns:
    """Return arrays of shape (parameter,), (parameter, study) or (parameter, study, other)."""
    study_inputs = {name: [name, rest_names[name]] if rest_names else [name] for name in names}
    diagnosers = {
        name: Diagnoser(replace(matched, sources={key: matched.sources[key] for key in keys}))
        for name, keys in study_inputs.items()
    }

    is_refit_failed = np.array([diagnosis.has_failure for diagnosis in refit_diagnoses])

    def diagnose_study(chunk: list[Parameter], name: str, refit: Diagnosis) -> list[Diagnosis]:
        refit = refit.with_context(f" in {_format_rest_name(name)}")
        if refit.has_failure:
            refit = combine_diagnoses([FAILED_CHECKS(source=_format_rest_name(name)), refit])
        diagnoses = diagnosers[name](chunk, study_inputs[name])
        return [combine_diagnoses([*row, refit]) for row in diagnoses]

    def compute_gains(chunk: list[Parameter], diagnoses: Any) -> tuple[Columns, Any]:
        """Return each study's gain, and `diagnoses` with those of the gains."""
        diagnose = Diagnoser(
            replace(matched, sources={_POOLED_NAME: matched.sources[_POOLED_NAME]})
        )
        pooled_findings, gains, extended = diagnose(chunk, []), [], []
        for name, study in zip(names, diagnoses.T, strict=True):
            findings = [[own, *shared] for own, shared in zip(study, pooled_findings, strict=True)]
            pair = rest_names[name], _POOLED_NAME
            gains.append(compute_gain_columns(chunk, findings, probs, probs[0], pair=pair))
            extended.append(to_diagnosis_array(map(combine_diagnoses, findings)))
        columns = {key: np.column_stack([gain[key] for gain in gains]) for key in gains[0]}
        masked = {key: np.where(is_refit_failed, np.nan, values) for key, values in columns.items()}
        return masked, np.column_stack(extended)

    def compute_chunk(chunk: list[Parameter]) -> Columns:
        diagnoses = np.column_stack(
            [
                to_diagnosis_array(diagnose_study(chunk, *study))
                for study in zip(names, refit_diagnoses, strict=True)
            ]
        )
        has_failed = [any(item.has_code(FAILED_CHECKS) for item in row) for row in diagnoses]
        is_constant = find_constant_parameters(chunk, *matched.sources)
        rows = [
            compute_pairwise_columns(parameter, names, probs, weights)
            | (
                compute_rest_columns(parameter, rest_names, probs, is_refit_failed)
                if rest_names
                else {}
            )
            | compute_heterogeneity_columns(parameter, names, rest_names, *flags)
            for parameter, *flags in zip(chunk, is_constant, has_failed, strict=True)
        ]
        gains: Columns = {}
        if _POOLED_NAME in matched.sources:
            gains, diagnoses = compute_gains(chunk, diagnoses)
        moments = [
            build_moment_columns(estimate_chunk_moments(chunk, name), _POSTERIOR_SUFFIX)
            for name in names
        ]
        return (
            {key: np.array([row[key] for row in rows]) for key in rows[0]}
            | {key: np.column_stack([study[key] for study in moments]) for key in moments[0]}
            | gains
            | {"diagnosis": diagnoses}
        )

    return tabulate_parameters(matched, compute_chunk)


def _build_tables(
    columns: Columns, labels: list[str], names: list[Any]
) -> tuple[xr.Dataset, pd.DataFrame, pd.DataFrame]:
    """Distribute the columns among the result's three tables, by their number of dimensions."""

    def select_columns(ndim: int) -> Columns:
        return {key: values for key, values in columns.items() if values.ndim == ndim}

    coords = {"parameter": labels, "study": pd.Index(names), "other": pd.Index(names)}
    pairwise = xr.Dataset(
        {key: (list(coords), values) for key, values in select_columns(3).items()}, coords
    )
    by_study = pd.DataFrame(
        {
            key.removesuffix(_POSTERIOR_SUFFIX): pd.Series(values.ravel(), dtype=values.dtype)
            for key, values in select_columns(2).items()
        }
    ).set_axis(pd.MultiIndex.from_product([labels, names], names=["parameter", "study"]))
    by_study = by_study[list(dict.fromkeys(["mean", "mcse_mean", "sd", "mcse_sd", *by_study]))]
    overall = pd.DataFrame(select_columns(1), index=pd.Index(labels, name="parameter"))
    overall["least_compatible"] = [
        names[means.argmin()] if len(names) > 2 and np.ptp(means) > _TIE_TOLERANCE else ""
        for means in columns["compat_mean"]
    ]
    diagnoses = list(map(combine_diagnoses, columns["diagnosis"]))
    overall["diagnosis"] = pd.Series(diagnoses, overall.index, dtype=object)
    keys_by_text = {str(key): key for key in names}
    outliers = [keys_by_text.get(text, "") for text in columns["outlier"]]
    overall["outlier"] = pd.Series(outliers, overall.index, dtype=object)
    add_verdict_column(overall, len(names))
    return pairwise, overall, by_study
