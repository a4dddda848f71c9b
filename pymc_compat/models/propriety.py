"""Detect data for which flat priors give an improper cure-rate posterior."""

import numpy as np
from scipy.optimize import linprog

from pymc_compat._typing import FloatArray
from pymc_compat.errors import InputError
from pymc_compat.models.covariates import Covariates


def require_proper_posterior(
    covariates: Covariates, time: FloatArray, event: FloatArray, last_cut: float
) -> None:
    """Check that the current study's complete cases alone give a proper posterior.

    The complete-case fit and the power prior at a0 = 0 both require that.
    """
    design = covariates.design["current"]
    complete = ~np.isnan(design).any(axis=1)
    rows = covariates.rows["current"][complete]
    design, time, has_event = design[complete], time[rows], event[rows] == 1
    if not (has_event & (time > last_cut)).any():
        raise _create_improper_error(
            f"no complete case has an event in the last interval, after {last_cut:g}"
        )
    # A subject censored at time 0 carries no information on the coefficients.
    if _has_flat_direction(fixed=design[has_event], non_increasing=design[~has_event & (time > 0)]):
        raise _create_improper_error(
            "the covariates are collinear, or identify a group with no event"
        )
    for columns in covariates.incomplete_groups:
        if len(columns) > 1:
            raise _create_improper_error(
                f"the factor of {covariates.terms[columns[0]]!r} is incomplete"
            )
    for column, predictors in covariates.regressions.items():
        name, X = covariates.terms[column], design[:, predictors]
        if covariates.binary[column]:
            if _has_flat_direction(fixed=X[:0], non_increasing=X * (1 - 2 * design[:, [column]])):
                raise _create_improper_error(
                    f"the other covariates separate the values of column {name!r}"
                )
        elif np.linalg.matrix_rank(design[:, [*predictors, column]]) <= len(predictors):
            raise _create_improper_error(f"the other covariates determine column {name!r}")


def _has_flat_direction(fixed: FloatArray, non_increasing: FloatArray) -> bool:
    """Return whether some nonzero d has ``fixed @ d == 0`` and ``non_increasing @ d <= 0``."""
    if np.linalg.matrix_rank(np.vstack([fixed, non_increasing])) < fixed.shape[1]:
        return True
    solution = linprog(
        non_increasing.sum(axis=0),
        A_ub=non_increasing,
        b_ub=np.zeros(len(non_increasing)),
        A_eq=fixed,
        b_eq=np.zeros(len(fixed)),
        bounds=(-1, 1),
    )
    return bool(solution.fun < -1e-6)


def _create_improper_error(reason: str) -> InputError:
    return InputError(
        f"priors='dissertation' can give an improper posterior here: {reason}. Use priors='weak'."
    )
