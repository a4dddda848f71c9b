"""Propensity score weights that give external controls the current study's covariates."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import optimize, special

from pymc_compat._diagnostics import Diagnosis, DiagnosticCode, Severity, combine_diagnoses
from pymc_compat._formatting import DisplayParts, format_names, render_html, render_text
from pymc_compat._typing import BoolArray, FloatArray, Names
from pymc_compat._validation import validate_names
from pymc_compat.errors import EstimationError, InputError
from pymc_compat.numerics.montecarlo.importance_weights import compute_importance_ess

# The usual limit of a negligible standardized difference (Austin 2009, Stat. Med. 28, 3083).
MAX_STANDARDIZED_DIFFERENCE = 0.1
# Poor overlap: a larger share of the current rows has a propensity above every external row's.
MAX_UNMATCHED_SHARE = 0.1
# Poor overlap: the weights leave a smaller share of the external rows effective (heuristic).
MIN_EFFECTIVE_SHARE = 0.25
# Keeps the coefficients finite if a category occurs in one group only. It changes others by 1e-8.
RIDGE_PENALTY = 1e-6
# A text column with more levels is taken for an identifier or for numbers stored as text.
MAX_LEVELS = 50

UNMATCHED_ROWS = DiagnosticCode(
    "unmatched_rows",
    Severity.WARNING,
    "poor overlap: {share:.0%} of the current rows have no comparable external row",
)
CONCENTRATED_WEIGHTS = DiagnosticCode(
    "concentrated_weights",
    Severity.WARNING,
    "poor overlap: the {row_count} external rows have an effective size of {size:.1f}",
)
RESIDUAL_IMBALANCE = DiagnosticCode(
    "residual_imbalance", Severity.WARNING, "imbalance after weighting in {names}"
)
INFLATED_TOTAL = DiagnosticCode(
    "inflated_total",
    Severity.WARNING,
    "the weights sum to {total:.0f} for {row_count} external rows; keep a0 below {limit:.2g}",
)


@dataclass(frozen=True, eq=False, repr=False)
class PropensityWeights:
    """The result of `estimate_propensity_weights`.

    Attributes
    ----------
    weights : Series
        One per row of the data: 1 for a current row, and the odds of being current for an external
        one. Pass it as ``row_weights``.
    is_historical : Series
        The mask of the external rows, to pass as ``historical``.
    propensity : Series
        Each row's estimated probability of being current.
    effective_size : float
        Kish's effective sample size of the external rows.
    balance : DataFrame
        Per covariate, the mean of the current rows, that of the external rows before and after
        weighting, and the two standardized mean differences (SMD), current minus external.
    diagnosis : str
        Empty, or the evidence of poor overlap or of remaining imbalance.
    """

    weights: pd.Series
    is_historical: pd.Series
    propensity: pd.Series
    effective_size: float
    balance: pd.DataFrame
    diagnosis: Diagnosis

    def __repr__(self) -> str:
        return render_text(self._list_display_parts())

    def _repr_html_(self) -> str:
        return render_html(self._list_display_parts())

    def describe(self) -> str:
        """Return one line with the row counts and the effective size."""
        return (
            f"{self.is_historical.sum()} external rows weighted to {(~self.is_historical).sum()} "
            f"current rows: total weight {self.weights[self.is_historical].sum():.1f}, "
            f"effective size {self.effective_size:.1f}"
        )

    def _list_display_parts(self) -> DisplayParts:
        return [self.describe(), self.balance, *map(str, self.diagnosis.diagnostics)]


def estimate_propensity_weights(
    data: pd.DataFrame, covariates: Names, *, study: str, current: Hashable
) -> PropensityWeights:
    """Weight external rows so that their covariates resemble those of the current study.

    A logistic regression estimates each row's probability e of being in the current study. An
    external row gets the odds e / (1 - e) as its weight, and a current row gets 1.

    Parameters
    ----------
    data : DataFrame
        One row per subject of every study.
    covariates : str or iterable of str
        Baseline columns, none with missing values. Text and categorical columns get an indicator
        for each level.
    study : str
        The column that names each row's study.
    current : object
        The value of that column in the current study. All other rows are external.

    Returns
    -------
    PropensityWeights

    Raises
    ------
    EstimationError
        If the covariates separate the current rows from the external ones completely.

    Notes
    -----
    The weights adjust for the listed covariates only, and are treated as known afterwards.

    Examples
    --------
    >>> import pandas as pd
    >>> import pymc_compat as pc
    >>> data = pd.DataFrame({"study": [*"NNNNEEEEEE"], "male": [1, 1, 1, 0, 1, 1, 0, 0, 0, 0]})
    >>> result = pc.estimate_propensity_weights(data, "male", study="study", current="N")
    >>> result.weights.round(3).tolist()
    [1.0, 1.0, 1.0, 1.0, 1.5, 1.5, 0.25, 0.25, 0.25, 0.25]
    """
    names = validate_names(covariates, "covariates")
    _validate_columns(data, names, study)
    is_current = (data[study] == current).to_numpy(bool)
    if is_current.all() or not is_current.any():
        raise InputError(
            f"Column {study!r} must have rows with current={current!r} and other rows, but its "
            f"values are {format_names(map(repr, data[study].unique().tolist()))}."
        )
    design = pd.get_dummies(data[names].infer_objects(), prefix_sep=" = ").astype(float)
    log_odds = _fit_log_odds(design.to_numpy(), is_current)
    if log_odds[is_current].min() > log_odds[~is_current].max():
        raise EstimationError(
            f"The covariates {format_names(names)} separate the current rows from the external "
            "ones, so there is no overlap to weight. Remove any that identifies the study."
        )
    weights = np.exp(np.where(is_current, 0, log_odds))
    balance = _tabulate_balance(design, is_current, weights)
    effective_size = float(compute_importance_ess(weights[~is_current]))
    return PropensityWeights(
        weights=pd.Series(weights, data.index, name="weight"),
        is_historical=pd.Series(~is_current, data.index, name="is_historical"),
        propensity=pd.Series(special.expit(log_odds), data.index, name="propensity"),
        effective_size=effective_size,
        balance=balance,
        diagnosis=_check_overlap(log_odds, is_current, effective_size, balance),
    )


def _validate_columns(data: pd.DataFrame, names: list[str], study: str) -> None:
    if not isinstance(data, pd.DataFrame):
        raise InputError(f"data must be a pandas DataFrame, not {type(data).__name__}.")
    if not names or study in names or len(set(names)) < len(names):
        raise InputError(f"covariates must name distinct columns other than {study!r}: {names}.")
    for name in (study, *names):
        if list(data.columns).count(name) != 1:
            raise InputError(f"data must have one column {name!r}; it has {format_names(data)}.")
        column = data[name].infer_objects()
        if (is_invalid := column.isna() | column.isin([np.inf, -np.inf])).any():
            raise InputError(
                f"Column {name!r} is missing or infinite in rows "
                f"{format_names(data.index[is_invalid], 3)}. Impute or remove those rows."
            )
        if name != study and column.dtype.kind not in "biuf" and column.nunique() > MAX_LEVELS:
            raise InputError(
                f"Column {name!r} is not numeric and has {column.nunique()} levels; the limit is "
                f"{MAX_LEVELS}. Convert it to numbers, or merge levels."
            )


def _fit_log_odds(design: FloatArray, is_current: BoolArray) -> FloatArray:
    """Return the maximum-likelihood log odds of each row under a logistic regression."""
    scale = design.std(axis=0)
    standardized = (design - design.mean(axis=0)) / np.where(scale > 0, scale, 1)
    X = np.column_stack([np.ones(len(design)), standardized])

    def compute_loss_and_gradient(beta: FloatArray) -> tuple[float, FloatArray]:
        log_odds = X @ beta
        loss = np.logaddexp(0, log_odds).sum() - log_odds[is_current].sum()
        gradient = X.T @ (special.expit(log_odds) - is_current)
        return loss + RIDGE_PENALTY * beta @ beta / 2, gradient + RIDGE_PENALTY * beta

    def compute_hessian(beta: FloatArray) -> FloatArray:
        variance = special.expit(X @ beta) * special.expit(-X @ beta)
        return np.asarray((X.T * variance) @ X + RIDGE_PENALTY * np.eye(len(beta)))

    optimum = optimize.minimize(
        compute_loss_and_gradient,
        np.zeros(X.shape[1]),
        method="trust-exact",
        jac=True,
        hess=compute_hessian,
    )
    return np.asarray(X @ optimum.x)


def _tabulate_balance(
    design: pd.DataFrame, is_current: BoolArray, weights: FloatArray
) -> pd.DataFrame:
    current, external = design[is_current], design[~is_current]
    weighted_mean = external.T @ weights[~is_current] / weights[~is_current].sum()
    # The unweighted SD serves both differences, so that they differ only by the means.
    pooled_sd = np.sqrt((current.var(ddof=0) + external.var(ddof=0)) / 2).replace(0, np.inf)
    columns = {
        "mean_current": current.mean(),
        "mean_external": external.mean(),
        "mean_weighted": weighted_mean,
        "smd_unweighted": (current.mean() - external.mean()) / pooled_sd,
        "smd_weighted": (current.mean() - weighted_mean) / pooled_sd,
    }
    return pd.DataFrame(columns).rename_axis("covariate")


def _check_overlap(
    log_odds: FloatArray, is_current: BoolArray, effective_size: float, balance: pd.DataFrame
) -> Diagnosis:
    external, diagnoses = log_odds[~is_current], []
    row_count, total = len(external), np.exp(external).sum()
    # The margin, 1% in the odds, keeps rounding error from separating identical rows.
    if (share := np.mean(log_odds[is_current] > external.max() + 0.01)) > MAX_UNMATCHED_SHARE:
        diagnoses.append(UNMATCHED_ROWS(share=share))
    if effective_size < MIN_EFFECTIVE_SHARE * row_count:
        diagnoses.append(CONCENTRATED_WEIGHTS(row_count=row_count, size=effective_size))
    if len(names := balance.index[balance["smd_weighted"].abs() > MAX_STANDARDIZED_DIFFERENCE]):
        diagnoses.append(RESIDUAL_IMBALANCE(names=format_names(names, 5)))
    if total > row_count + 0.5:
        limit = effective_size / total
        diagnoses.append(INFLATED_TOTAL(total=total, row_count=row_count, limit=limit))
    return combine_diagnoses(diagnoses)
