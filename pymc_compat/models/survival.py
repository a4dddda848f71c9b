"""The promotion-time cure-rate model."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise
from typing import Literal

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from pymc_compat._typing import FloatArray
from pymc_compat._validation import validate_choice, validate_integer, validate_number
from pymc_compat.errors import InputError
from pymc_compat.inputs.units import get_units_name
from pymc_compat.models.auxiliary import mark_auxiliary
from pymc_compat.models.covariates import Cases, Covariates
from pymc_compat.models.propriety import require_proper_posterior
from pymc_compat.models.regression import Regression
from pymc_compat.models.studies import HistoricalData, create_study_tables, record_row_data
from pymc_compat.models.survival_records import INTERVAL_START, record_covariates
from pymc_compat.models.table import StudyTable

# Each hazard is within a factor of 20 of one over the mean event time, with probability 0.95.
LOG_HAZARD_PRIOR_SD = 1.5


def cure_rate(
    data: pd.DataFrame,
    historical: HistoricalData = None,
    *,
    time: str,
    event: str,
    covariates: str | Iterable[str] = (),
    formula: str | None = None,
    cases: Cases = "all",
    intervals: int | Sequence[float] = 10,
    shared: str | Iterable[str] | None = None,
    standardize: bool = True,
    priors: Literal["weak", "dissertation"] = "weak",
    prior_sd: float = 2.5,
    profiles: pd.DataFrame | None = None,
    times: Sequence[float] | None = None,
    study: str | None = None,
    current: Hashable = None,
) -> pm.Model:
    r"""Build a promotion-time cure-rate model whose covariates may be missing at random.

    A subject has :math:`N \sim \text{Poisson}(\theta)` latent causes, :math:`\theta = e^{x'\beta}`,
    each with a piecewise-constant hazard :math:`\lambda_j` and survival function :math:`S`. With
    :math:`N` summed out, a time :math:`y` with event indicator :math:`v` contributes

    .. math:: (\theta \lambda_j S(y))^v \exp(-\theta (1 - S(y))),

    and the cure fraction is :math:`e^{-\theta}`. Missing covariates are treated as in `logistic`,
    with the same limits.

    Parameters
    ----------
    data, historical, covariates, formula, cases, shared, standardize, study, current
        As in `logistic`. The studies always share the hazard.
    time, event : str
        The columns of the follow-up time, which may be 0 or tied, and of 1 for an event or 0 for
        censoring.
    intervals : int or sequence of float, default 10
        The number of intervals, or the times that divide them. A number puts about equally many
        events of `data` in each, whatever `cases` is; ties can leave fewer intervals.
    priors : {"weak", "dissertation"}, default "weak"
        "weak" is proper: normal coefficients, and log hazards normal with SD 1.5 about minus the
        log of the mean event time. "dissertation" is flat in the coefficients and hazards, with
        :math:`(\sigma^2)^{-3.5}` for residual variances. It is refused unless the complete cases
        of `data` make the posterior proper.
    prior_sd : float, default 2.5
        The SD of the coefficients' weak prior.
    profiles : DataFrame, optional
        Covariate values, in their own units, for which to give the outputs; the index labels them.
        By default there is one: first levels, binary covariates 0, and the others' means.
    times : sequence of float, optional
        The times at which to evaluate the survival curves; by default the interval ends. The
        measures compare ``survival`` by default only if `times` is given.

    Returns
    -------
    pymc.Model
        With the variables of `logistic`, and ``hazard`` over ``interval``, ``cure_fraction`` over
        ``profile``, and ``survival`` over ``profile`` and ``time``.

    See Also
    --------
    pymc_compat.plot_survival : The fitted curves over Kaplan-Meier estimates.

    Notes
    -----
    The data determine the cure fraction only if follow-up reaches the plateau of the curve.
    The observed variables have a time and an event indicator in each row. Censoring is not
    modelled, so `operating_characteristics` needs a ``simulator``, such as `FollowUp`.

    References
    ----------
    Shi (2017), section 4.4.

    Examples
    --------
    >>> import pandas as pd
    >>> import pymc_compat as pc
    >>> trial = pd.DataFrame(
    ...     {"years": [0.5, 1, 2, 3, 6], "relapse": [1, 1, 0, 1, 0], "treated": [0, 1, 1, None, 0]}
    ... )
    >>> model = pc.models.cure_rate(
    ...     trial, time="years", event="relapse", covariates="treated", intervals=2
    ... )
    >>> model.coords["interval"]
    ('0 to 1', '1 to inf')
    """
    validate_choice("priors", priors, ("weak", "dissertation"))
    validate_number(prior_sd, "prior_sd", above=0)
    tables = create_study_tables(data, historical, study, current)
    outcomes = {
        name: np.column_stack([table.read_non_negative(time), table.read_indicator(event)])
        for name, table in tables.items()
    }
    design = Covariates(tables, covariates, cases, formula=formula)
    design.reject_outcome_columns(time, event)
    follow_up, has_event = outcomes["current"].T
    event_times = follow_up[has_event == 1]
    if not event_times.any():
        raise InputError(
            f"Column {event!r} of `data` has no event after time 0 to fit a hazard to."
        )
    edges = _compute_interval_edges(intervals, event_times)
    if priors == "dissertation":
        if shared is not None and len(tables) > 1:
            raise InputError(
                "priors='dissertation' leaves the historical study's own coefficients improper at "
                "weight 0. Omit `shared`, or use priors='weak'."
            )
        require_proper_posterior(design, follow_up, has_event, last_cut=edges[-2])
    auxiliary_names = ["log_intensity"]
    if times is None:
        auxiliary_names.append("survival")
        # Rounded as the interval labels are, because these times are labels too.
        times = sorted({float(f"{end:.6g}") for end in (*edges[1:-1], follow_up.max())})

    labels = [f"{start:.6g} to {end:.6g}" for start, end in pairwise(edges)]
    with pm.Model(coords={"interval": labels, "outcome": ["time", "event"]}) as model:
        regression = Regression(
            design,
            shared=shared,
            standardize=standardize,
            prior_sd=prior_sd if priors == "weak" else None,
        )
        if priors == "weak":
            hazard = _add_lognormal_hazard(regression, event_times.mean())
        else:
            hazard = pm.HalfFlat("hazard", dims="interval")
        for name, outcome in outcomes.items():
            _add_likelihood(regression, name, outcome[design.rows[name]], hazard, edges)
        _add_survival_curves(regression, hazard, edges, profiles, times)
        pm.Data(INTERVAL_START, edges[:-1], dims="interval")
        if np.isscalar(intervals):
            pm.Data(get_units_name("hazard"), edges[:-1])
        record_covariates(design, standardize=standardize)
        mark_auxiliary(*auxiliary_names)
    record_row_data(model, tables, design.rows)
    return model


def _add_lognormal_hazard(regression: Regression, mean_event_time: float) -> pt.TensorVariable:
    """Add hazards with independent lognormal priors.

    The data determine the product of a hazard and θ far more precisely than either factor.
    Sampling that product for the average subject doubles the ESS and does not change the prior.
    """
    covariates = regression.covariates
    log_theta = pt.dot(covariates.average, regression.coefficients["current"])
    pm.Data(
        get_units_name("log_intensity"), covariates.center + covariates.scale * covariates.average
    )
    log_intensity = pm.Normal(
        "log_intensity", log_theta - np.log(mean_event_time), LOG_HAZARD_PRIOR_SD, dims="interval"
    )
    return pm.Deterministic("hazard", pt.exp(log_intensity - log_theta), dims="interval")


def _compute_interval_edges(
    intervals: int | Sequence[float], event_times: FloatArray
) -> FloatArray:
    """Return the ends of the intervals, from 0 to infinity."""
    if isinstance(intervals, int | np.integer):
        count = min(validate_integer(intervals, "intervals"), len(event_times))
        cuts = np.unique(np.quantile(event_times, np.arange(1, count) / count))
        cuts = cuts[(cuts > 0) & (cuts < event_times.max())]
    else:
        cuts = _validate_increasing_times(intervals, "intervals")
    return np.unique([0, *cuts, np.inf])


def _validate_increasing_times(values: Sequence[float], name: str) -> FloatArray:
    times = np.asarray(values)
    is_numeric = times.ndim == 1 and times.dtype.kind in "iuf"
    if not (is_numeric and (times >= 0).all() and (times[1:] > times[:-1]).all()):
        raise InputError(f"`{name}` must list increasing times, none negative, not {values!r}.")
    return times.astype(float)


def _compute_exposure(
    times: FloatArray | pt.TensorVariable, edges: FloatArray
) -> pt.TensorVariable:
    """Return the time at risk in each interval, with shape (len(times), n_intervals)."""
    return pt.clip(times[:, None] - edges[:-1], 0, np.diff(edges))


def _add_likelihood(
    regression: Regression,
    study: str,
    outcome: FloatArray,
    hazard: pt.TensorVariable,
    edges: FloatArray,
) -> None:
    """Add a study's times and events, with a likelihood that includes its covariates."""
    # No rows are merged, since those that are equal now may differ in a simulated trial.
    completions, *terms = regression.impute_rows(
        study, np.arange(len(outcome), dtype=float)[:, None]
    )

    def compute_log_density(
        value: pt.TensorVariable,
        log_theta: pt.TensorVariable,
        log_covariates: pt.TensorVariable,
        hazard: pt.TensorVariable,
        _shape: pt.TensorVariable,
    ) -> pt.TensorVariable:
        time, event = value[completions.row, 0], value[completions.row, 1]
        cumulative = pt.dot(_compute_exposure(time, edges), hazard)
        log_rate = log_theta + pt.log(hazard)[pt.searchsorted(edges[1:-1], time)] - cumulative
        log_outcome = event * log_rate + pt.exp(log_theta) * pt.expm1(-cumulative)
        return completions.sum_by_row(log_covariates + log_outcome)

    pm.CustomDist(
        study,
        *terms,
        hazard,
        np.zeros_like(outcome),
        logp=compute_log_density,
        signature="(completion),(completion),(interval),(row,outcome)->(row,outcome)",
        observed=outcome,
        dims=(f"{study}_row", "outcome"),
    )


def _add_survival_curves(
    regression: Regression,
    hazard: pt.TensorVariable,
    edges: FloatArray,
    profiles: pd.DataFrame | None,
    times: Sequence[float],
) -> None:
    if profiles is None:
        labels: Sequence[object] = ["reference"]
        design = regression.covariates.build_reference_row()
    else:
        table = StudyTable(profiles, "profiles")
        labels, design = table.read_labels(), regression.covariates.build_design_matrix(table)
    grid = _validate_increasing_times(times, "times")
    pm.modelcontext(None).add_coords({"profile": labels, "time": grid})
    theta = pt.exp(pt.dot(design, regression.coefficients["current"]))
    promotion_cdf = -pt.expm1(-pt.dot(_compute_exposure(grid, edges), hazard))
    pm.Deterministic("cure_fraction", pt.exp(-theta), dims="profile")
    pm.Deterministic("survival", pt.exp(-pt.outer(theta, promotion_cdf)), dims=("profile", "time"))
    if profiles is None:
        regression.record_units("cure_fraction", "survival")
