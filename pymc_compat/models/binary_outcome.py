"""Logistic regression with missing covariates."""

from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from pymc_compat._typing import FloatArray
from pymc_compat._validation import validate_number
from pymc_compat.models.binomial import compute_log_binomial_coefficient
from pymc_compat.models.covariates import Cases, Covariates
from pymc_compat.models.regression import Regression
from pymc_compat.models.studies import HistoricalData, create_study_tables, record_row_data


def logistic(
    data: pd.DataFrame,
    historical: HistoricalData = None,
    *,
    outcome: str,
    covariates: str | Iterable[str] = (),
    weights: str | None = None,
    formula: str | None = None,
    cases: Cases = "all",
    shared: str | Iterable[str] | None = None,
    standardize: bool = True,
    prior_sd: float = 10.0,
    study: str | None = None,
    current: Hashable = None,
) -> pm.Model:
    r"""Build a logistic regression whose covariates may be missing at random.

    The model is :math:`\operatorname{logit} P(y = 1 \mid x) = x'\beta`. Each covariate with
    missing values is regressed on the complete ones and on the incomplete ones listed before it.
    Missing binary values and levels are summed out, so NUTS alone samples the model.

    Parameters
    ----------
    data : DataFrame
        The current study.
    historical : DataFrame, or list or dict of DataFrames, optional
        Earlier studies with the same columns, pooled at full weight. `power_prior` and
        `power_sweep` discount their outcomes and covariates alike. The observed variable of one
        data frame is ``historical``, those of a list are ``historical_0``, ``historical_1`` and so
        on, and those of a dict are its keys.
    outcome : str
        The column of zeros and ones, or of yes and no, none missing.
    covariates : str or iterable of str
        A column of words, or a categorical one, is a factor with its first level as the reference.
        A Boolean column, or one of only 0 and 1, is binary. Any other is continuous.
    weights : str, optional
        The column that counts the subjects in each row. Counts may be fractional.
    formula : str, optional
        Instead of `covariates`, the right-hand side of a formulaic formula, such as
        ``"arm * age + np.log(dose)"``. It is evaluated as Python code. Columns in an interaction
        or a transform must be complete.
    cases : {"all", "complete"}, default "all"
        Whether to use the rows with missing covariates.
    shared : str or iterable of str, optional
        The terms, ``"Intercept"`` among them, that the studies have in common; all by default.
        The historical study's other terms are in ``beta_historical``, or ``beta_<study>``.
    standardize : bool, default True
        Give ``beta`` per SD of each continuous covariate, with the intercept at their means. Both
        come from all of `data`, whatever `cases` and `historical` are.
    prior_sd : float, default 10
        The SD of each coefficient's normal prior, which is centred on zero.
    study : str, optional
        The column of study labels, if `data` holds the rows of every study.
    current : optional
        The current study's label in that column. Each other label names a historical study and its
        observed variable.

    Returns
    -------
    pymc.Model
        With ``beta`` over ``term`` and, if anything was standardized, ``beta_original`` in the
        columns' own units, which is the one to compare between different data frames. The
        covariate model adds ``alpha``, ``sigma`` and ``missing_residual``. The observed variables
        are ``current`` and ``historical``: the number of events in each row.

    Notes
    -----
    A row may lack up to 8 binary or categorical covariates. A historical row, or one with a weight
    other than 1, may lack up to 3 continuous ones, which are integrated out by quadrature.

    References
    ----------
    Shi (2017), section 4.3.

    Examples
    --------
    >>> import pymc_compat as pc
    >>> model = pc.models.logistic(
    ...     pc.datasets.six_cities(),
    ...     outcome="wheeze",
    ...     covariates=["city", "smoke_any"],
    ...     weights="count",
    ... )
    >>> model.coords["term"]
    ('Intercept', 'city', 'smoke_any')
    """
    validate_number(prior_sd, "prior_sd", above=0)
    tables = create_study_tables(data, historical, study, current)
    outcomes = {name: table.read_indicator(outcome) for name, table in tables.items()}
    design = Covariates(tables, covariates, cases, weights, formula)
    design.reject_outcome_columns(outcome)
    outcomes = {name: values[design.rows[name]] for name, values in outcomes.items()}
    with pm.Model() as model:
        regression = Regression(
            design,
            shared=shared,
            standardize=standardize,
            prior_sd=prior_sd,
            binary_outcomes=outcomes,
        )
        for name, values in outcomes.items():
            _add_likelihood(regression, name, values)
    record_row_data(model, tables, design.rows)
    return model


def _add_likelihood(regression: Regression, study: str, outcome: FloatArray) -> None:
    """Add the observed event count of each row, which is 0 or the row's weight."""
    weights = regression.covariates.weights[study]
    # A fractional weight is the power of one subject's likelihood.
    is_count = weights % 1 == 0
    subjects, powers = np.where(is_count, weights, 1), np.where(is_count, 1, weights)
    completions, log_odds, log_covariates = regression.impute_rows(
        study, np.empty((len(outcome), 0))
    )
    logp_no_event = log_covariates - pt.softplus(log_odds)
    pm.CustomDist(
        study,
        subjects.astype(int),
        completions.sum_by_row(logp_no_event),
        completions.sum_by_row(logp_no_event + log_odds),
        powers,
        dist=_build_event_distribution,
        logp=_compute_log_likelihood,
        observed=(subjects * outcome).astype(int),
        dims=f"{study}_row",
    )


def _build_event_distribution(
    subjects: pt.TensorVariable,
    logp_no_event: pt.TensorVariable,
    logp_event: pt.TensorVariable,
    _powers: pt.TensorVariable,
    size: pt.TensorVariable,
) -> pt.TensorVariable:
    return pm.Binomial.dist(subjects, logit_p=logp_event - logp_no_event, size=size)


def _compute_log_likelihood(
    events: pt.TensorVariable,
    subjects: pt.TensorVariable,
    logp_no_event: pt.TensorVariable,
    logp_event: pt.TensorVariable,
    powers: pt.TensorVariable,
) -> pt.TensorVariable:
    # Both terms include the density of the covariates, so their exponentials do not sum to one.
    log_choose = compute_log_binomial_coefficient(subjects, events)
    return powers * (log_choose + events * logp_event + (subjects - events) * logp_no_event)
