"""Fit every dose-response shape to one study, and average them by marginal likelihood."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from pymc_compat._diagnostics import (
    NO_DIAGNOSIS,
    Diagnosis,
    DiagnosticCode,
    Severity,
    combine_diagnoses,
)
from pymc_compat._typing import FloatArray
from pymc_compat.backend.weighted_model.model import get_weighted_model
from pymc_compat.borrowing.rules.sample_posterior import sample_posterior
from pymc_compat.errors import CompatWarning, EstimationError
from pymc_compat.inference.engine import InferenceEngine
from pymc_compat.models.dose_response.shapes import SHAPES

# The ESS of each shape's fit. It leaves a BMDL an MCSE of about 1%.
MIN_ESS = 4000
# Equally weighted draws of each shape: as many as `sample_posterior` gives by default.
DRAW_COUNT = 4000
CURVE_POINT_COUNT = 101
# The significance level of the goodness-of-fit test.
MIN_FIT_P = 0.05

POOR_FIT = DiagnosticCode("poor_fit", Severity.WARNING, "does not fit the data")
NO_SHAPE_FITS = DiagnosticCode("no_shape_fits", Severity.WARNING, "no shape fits the data")
FAILED_BORROWING = DiagnosticCode("failed_borrowing", Severity.FAILURE, "{reason}")
FAILED_SHAPES = DiagnosticCode(
    "failed_shapes", Severity.WARNING, "without the failed fit of {name}"
)


@dataclass(frozen=True, eq=False)
class ShapeFit:
    """The posterior of one shape, as `DRAW_COUNT` draws in an order that batch means can use.

    Attributes
    ----------
    bmd : array of shape (draw,)
    curves : array of shape (draw, dose)
        The response probability at `create_dose_grid`.
    log_evidence, log_evidence_mcse : float
        The log marginal likelihood of the current study.
    fit_p : float
    diagnosis : Diagnosis
        With a failure, the draws and `fit_p` are NaN and `log_evidence` is minus infinity.
    """

    bmd: FloatArray
    curves: FloatArray
    log_evidence: float
    log_evidence_mcse: float
    fit_p: float
    diagnosis: Diagnosis


def create_dose_grid(doses: FloatArray) -> FloatArray:
    """Return the tested doses, and points up to the highest that are denser near 0."""
    return np.union1d(doses, doses.max() * np.linspace(0, 1, CURVE_POINT_COUNT) ** 2)


def add_response_curve(model: pm.Model, shape: str, grid: FloatArray) -> None:
    """Add the Deterministic ``response``, the current study's probability at each of `grid`."""
    parameters = {name: model[name] for name in SHAPES[shape].priors}
    log_odds = SHAPES[shape].compute_log_odds(parameters, grid)
    pm.Deterministic("response", pt.sigmoid(log_odds), model=model)


def fit_shape(
    build_model: Callable[..., pm.Model], groups: pd.DataFrame, shape: str, seed: int
) -> ShapeFit:
    """Fit one shape to `groups`, whose columns are dose, events and trials."""
    grid = create_dose_grid(groups["dose"].to_numpy())
    model = build_model(groups, shape=shape)
    add_response_curve(model, shape, grid)
    weighted = get_weighted_model(model, {"current": ["current"]})
    inputs = weighted.pooled_inputs
    (posterior,) = InferenceEngine(weighted, inputs, seed).fit(inputs, seed, min_ess=MIN_ESS)
    if posterior.failed or np.isnan(posterior.log_normalizer):
        return create_failed_fit(len(grid), posterior.diagnosis)
    draws = posterior.resample(DRAW_COUNT, np.random.default_rng(seed))
    values = draws.compute_variables(["bmd", "response"])
    best_curve = values["response"][draws.log_likelihoods[:, 0].argmax()]
    fit_p = compute_fit_p(groups, best_curve[grid.searchsorted(groups["dose"])], weighted.dimension)
    return ShapeFit(
        values["bmd"],
        values["response"],
        posterior.log_normalizer,
        posterior.log_normalizer_mcse,
        fit_p,
        combine_diagnoses([posterior.diagnosis, POOR_FIT() if fit_p < MIN_FIT_P else NO_DIAGNOSIS]),
    )


def borrow_for_shape(
    fit: ShapeFit, model: pm.Model, shape: str, doses: FloatArray, rule: Any, seed: int
) -> ShapeFit:
    """Replace the draws of a fit to the current study alone by those under a borrowing rule."""
    grid = create_dose_grid(doses)
    add_response_curve(model, shape, grid)
    try:
        with warnings.catch_warnings(action="ignore", category=CompatWarning):
            tree = sample_posterior(
                model, "historical", rule, target="bmd", random_seed=seed, progressbar=False
            )
    except EstimationError as error:
        return create_failed_fit(len(grid), FAILED_BORROWING(reason=error))
    return replace(
        fit,
        bmd=tree["posterior"]["bmd"].to_numpy().reshape(DRAW_COUNT),
        curves=tree["posterior"]["response"].to_numpy().reshape(DRAW_COUNT, -1),
        diagnosis=combine_diagnoses([fit.diagnosis, tree.attrs["diagnosis"]]),
    )


def create_failed_fit(dose_count: int, diagnosis: Diagnosis) -> ShapeFit:
    """Return the fit of a shape that the engine could not fit."""
    curves = np.full((DRAW_COUNT, dose_count), np.nan)
    return ShapeFit(curves[:, 0], curves, -np.inf, 0.0, np.nan, diagnosis)


def compute_fit_p(groups: pd.DataFrame, risks: FloatArray, parameter_count: int) -> float:
    """Return the p-value of Pearson's chi-squared test at the best-fitting `risks`.

    There is at least one degree of freedom, because monotonicity can prevent a perfect fit however
    many parameters a shape has.
    """
    expected = groups["trials"] * risks
    variances = (expected * (1 - risks)).clip(lower=np.finfo(float).eps)
    statistic = ((groups["events"] - expected) ** 2 / variances).sum()
    return float(stats.chi2.sf(statistic, max(len(groups) - parameter_count, 1)))


def compute_shape_weights(fits: Sequence[ShapeFit]) -> FloatArray:
    """Return the shapes' posterior probabilities, from equal prior ones."""
    return np.asarray(special.softmax([fit.log_evidence for fit in fits]))


def mix_shapes(fits: dict[str, ShapeFit], seed: int) -> ShapeFit:
    """Return draws of the model average, each shape's in their original order."""
    if all(np.isnan(fit.fit_p) for fit in fits.values()):
        raise EstimationError(f"No shape could be fitted: {next(iter(fits.values())).diagnosis}.")
    members, rng = list(fits.values()), np.random.default_rng(seed)
    weights = compute_shape_weights(members)
    # Independent choices, so that batch means include the error of this step.
    choices = rng.choice(len(members), DRAW_COUNT, p=weights), np.arange(DRAW_COUNT)
    diagnoses: list[Any] = [FAILED_SHAPES(name=x) for x in fits if np.isnan(fits[x].fit_p)]
    fit_p = np.array([fit.fit_p for fit in members])
    if np.nanmax(fit_p) < MIN_FIT_P:
        diagnoses.append(NO_SHAPE_FITS())
    return replace(
        members[0],
        bmd=np.array([fit.bmd for fit in members])[choices],
        curves=np.array([fit.curves for fit in members])[choices],
        log_evidence=float(
            special.logsumexp([fit.log_evidence for fit in members], b=1 / len(fits))
        ),
        log_evidence_mcse=float(np.linalg.norm(weights * [x.log_evidence_mcse for x in members])),
        fit_p=float(np.nansum(weights * fit_p)),
        diagnosis=combine_diagnoses(diagnoses),
    )
