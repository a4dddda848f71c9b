"""Fitted and Kaplan-Meier survival curves of groups of subjects, from a cure model's fit alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy import stats

from pymc_compat._formatting import format_names
from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.errors import InputError
from pymc_compat.inputs.source import SAMPLE_DIMS, Source, resolve_source
from pymc_compat.models.survival_records import (
    FACTOR,
    INTERVAL_START,
    LEVEL,
    LEVEL_FACTOR,
    get_record_name,
)

TIME_POINT_COUNT = 60
# Evenly spaced draws, which leave the ends of a 90% interval an error of 2% of its width.
MAX_DRAW_COUNT = 1000
# A larger group's linear predictors are sorted and averaged within this many bins.
MAX_BIN_COUNT = 200
ALL_SUBJECTS = "all subjects"


@dataclass(frozen=True, eq=False)
class SurvivalCurves:
    """The survival of one group of one study.

    Attributes
    ----------
    times : array of shape (time,)
    fitted : array of shape (3, time)
        The lower limit, median and upper limit of the subjects' mean survival probability.
    cure_fraction : array of shape (3,)
        The same at infinite time.
    step_times, kaplan_meier : arrays
        The Kaplan-Meier estimate from each of those times to the next.
    """

    times: FloatArray
    fitted: FloatArray
    cure_fraction: FloatArray
    step_times: FloatArray
    kaplan_meier: FloatArray


def compute_survival_curves(
    fit: Any, by: str | None, probability: float
) -> dict[str, dict[str, SurvivalCurves]]:
    """Return the curves by study and by level of the covariate `by`, the current study first."""
    source = resolve_source("fit", fit)
    constants = source.get_sibling_group("constant_data") or xr.Dataset()
    observed = source.get_sibling_group("observed_data") or xr.Dataset()
    if INTERVAL_START not in constants or "current" not in observed:
        raise InputError(
            "fit must be a fit of pc.models.cure_rate with its groups observed_data and "
            "constant_data, as pm.sample returns it."
        )
    levels, draws = _select_levels(constants, by), _select_draws(source)
    starts = constants[INTERVAL_START].to_numpy()
    quantiles = 0.5 + probability * np.array([-0.5, 0, 0.5])
    curves: dict[str, dict[str, SurvivalCurves]] = {}
    for study in sorted(map(str, observed), key=lambda name: name != "current"):
        outcomes, coefficients = observed[study].to_numpy(), _get_coefficients(draws, study)
        design = constants[get_record_name(study, "design")].to_numpy()
        design = np.where(constants[get_record_name(study, "is_missing")], np.nan, design)
        end = outcomes[:, 0].max()
        times = np.union1d(end * np.linspace(0, 1, TIME_POINT_COUNT) ** 2, starts[starts < end])
        exposure = np.clip(times[:, None] - starts, 0, np.diff([*starts, np.inf]))
        promotion_cdf = -np.expm1(-draws["hazard"].to_numpy() @ exposure.T)
        promotion_cdf = np.column_stack([promotion_cdf, np.ones(len(promotion_cdf))])
        curves[study] = {}
        for label, rows in _group_rows(constants, study, levels, len(outcomes)).items():
            survival = _average_survival(_fill_missing(design, rows), coefficients, promotion_cdf)
            limits = np.quantile(survival, quantiles, axis=0)
            curves[study][label] = SurvivalCurves(
                times, limits[:, :-1], limits[:, -1], *_estimate_kaplan_meier(outcomes[rows])
            )
    return curves


def _select_levels(constants: xr.Dataset, by: str | None) -> dict[str, int]:
    """Return the index of each level of the covariate `by`; none if subjects are not grouped."""
    factors = list(map(str, constants.indexes.get(FACTOR, ())))
    if by not in factors:
        if by not in (None, "auto"):
            raise InputError(
                f"by must be None, 'auto' or a binary or categorical covariate "
                f"({format_names(factors) or 'the model has none'}), not {by!r}."
            )
        if by is None or not factors:
            return {}
        by = factors[0]
    (indices,) = np.nonzero(constants[LEVEL_FACTOR].to_numpy() == factors.index(by))
    return {str(constants.indexes[LEVEL][index]): int(index) for index in indices}


def _group_rows(
    constants: xr.Dataset, study: str, levels: dict[str, int], row_count: int
) -> dict[str, IntArray]:
    if not levels:
        return {ALL_SUBJECTS: np.arange(row_count)}
    codes = constants[get_record_name(study, "levels")].to_numpy()
    groups = {label: np.nonzero(codes == index)[0] for label, index in levels.items()}
    return {label: rows for label, rows in groups.items() if len(rows)}


def _select_draws(source: Source) -> xr.Dataset:
    """Return equally weighted draws of the coefficients and hazards, along one first dimension."""
    draws = source.dataset
    if missing := [name for name in ("beta", "hazard") if name not in draws]:
        raise InputError(f"fit has no draws of {format_names(missing)}; sample all variables.")
    shape = tuple(draws.sizes[dim] for dim in SAMPLE_DIMS)
    weights = np.ones(shape) if source.weights is None else source.weights
    count = min(MAX_DRAW_COUNT, weights.size)
    indices = (weights.cumsum() / weights.sum()).searchsorted((np.arange(count) + 0.5) / count)
    chain, draw = (xr.Variable("sample", x) for x in np.unravel_index(indices, shape))
    return draws.isel(chain=chain, draw=draw).transpose("sample", ...)


def _get_coefficients(draws: xr.Dataset, study: str) -> FloatArray:
    coefficients = draws["beta"].to_numpy().copy()
    if "historical_term" in draws.dims and study != "current":
        columns = draws.indexes["term"].get_indexer(draws.indexes["historical_term"])
        coefficients[:, columns] = draws[f"beta_{study}"]
    return coefficients


def _fill_missing(design: FloatArray, rows: IntArray) -> FloatArray:
    """Return `rows`, with missing values at the group's mean, or else the study's, or else 0."""
    group = np.ma.masked_invalid(design[rows])
    study_means = np.ma.masked_invalid(design).mean(axis=0).filled(0)
    return np.asarray(group.filled(group.mean(axis=0).filled(study_means)))


def _average_survival(
    design: FloatArray, coefficients: FloatArray, promotion_cdf: FloatArray
) -> FloatArray:
    """Return the mean of the subjects' survival probabilities, by draw and time."""
    edges = np.linspace(0, len(design), min(len(design), MAX_BIN_COUNT) + 1).round().astype(int)
    counts, survival = np.diff(edges), np.empty_like(promotion_cdf)
    for index, beta in enumerate(coefficients):
        theta = np.exp(np.add.reduceat(np.sort(design @ beta), edges[:-1]) / counts)
        survival[index] = counts @ np.exp(-np.outer(theta, promotion_cdf[index])) / len(design)
    return survival


def _estimate_kaplan_meier(outcomes: FloatArray) -> tuple[FloatArray, FloatArray]:
    time, event = outcomes.T
    survival = stats.ecdf(stats.CensoredData.right_censored(time, event == 0)).sf
    return np.r_[0, survival.quantiles], np.r_[1, survival.probabilities]
