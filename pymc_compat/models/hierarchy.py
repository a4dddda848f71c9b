"""Hierarchical and common-parameter models of several studies' summaries."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from pymc_compat._typing import FloatArray
from pymc_compat._validation import validate_choice, validate_number
from pymc_compat.inputs.units import get_units_name
from pymc_compat.models.auxiliary import mark_auxiliary
from pymc_compat.models.binomial import add_binomial_likelihood
from pymc_compat.models.separation import create_separation_transform
from pymc_compat.models.studies import HistoricalData, create_study_tables, record_row_data
from pymc_compat.models.table import StudyTable
from pymc_compat.models.transforms import Softplus


@dataclass(frozen=True)
class _StudySummaries:
    """Each study's estimate and standard error, and its counts if it is binomial."""

    estimate: FloatArray
    se: FloatArray
    counts: tuple[FloatArray, FloatArray] | None = None

    def add_likelihood(self, name: str, theta: pt.TensorVariable, dim: str) -> None:
        if self.counts is None:
            pm.Normal(name, theta, self.se, observed=self.estimate, dims=dim)
        else:
            add_binomial_likelihood(name, *self.counts, theta, dim)


def meta_analysis(
    data: pd.DataFrame,
    historical: HistoricalData = None,
    *,
    likelihood: Literal["normal", "binomial"] = "normal",
    pooling: Literal["hierarchical", "common"] = "hierarchical",
    study: str | None = None,
    current: Hashable = None,
    estimate: str = "estimate",
    se: str = "se",
    events: str = "events",
    trials: str = "trials",
    prior_sd: float | None = None,
    tau_scale: float | None = None,
) -> pm.Model:
    r"""Build a meta-analysis, with the predictive distribution of a new study's parameter.

    Study :math:`i` gives an estimate :math:`y_i \sim N(\theta_i, s_i^2)`, or a binomial count with
    log odds :math:`\theta_i`. The hierarchical model has :math:`\theta_i \sim N(\mu, \tau^2)`, and
    the common-parameter model :math:`\theta_i = \mu`.

    Parameters
    ----------
    data : DataFrame
        One row per study.
    historical : DataFrame, or list or dict of DataFrames, optional
        Further studies, which `power_prior` and `power_sweep` discount; named as in `logistic`.
    likelihood : {"normal", "binomial"}, default "normal"
        Whether to read the columns `estimate` and `se`, or `events` and `trials`.
    pooling : {"hierarchical", "common"}, default "hierarchical"
    study : str, optional
        The column that names the studies; by default the index does. The measures compare
        ``theta`` only between studies that have names, not row numbers.
    current : optional
        A label in the column `study`. Every other study is then a historical observed variable.
    estimate, se, events, trials : str
        Column names.
    prior_sd : float, optional
        The SD of the normal prior of :math:`\mu`, which is centred on zero. By default 10 for log
        odds, and 10 times the largest :math:`|y_i| + s_i` for estimates.
    tau_scale : float, optional
        The scale of the half-normal prior of :math:`\tau`. By default 1 for log odds, and for
        estimates the root of their variance plus their mean squared standard error. Both defaults
        count the historical studies too.

    Returns
    -------
    pymc.Model
        With ``mu`` and ``theta_new``, the meta-analytic predictive prior; for binomial studies
        also ``p_new``, the same as a probability. The hierarchical model adds ``tau``, and
        ``theta`` over ``study``; its ``z_`` variables are the sampler's parameterization.
        The observed variables are ``current`` and ``historical``.

    Notes
    -----
    With few studies the prior of :math:`\tau` matters. Set `prior_sd` and `tau_scale` when you
    compare fits to different sets of estimates, so that only the data differ.

    A power prior tempers a study's likelihood given its :math:`\theta_i`. Where :math:`\tau` is
    far above :math:`s_i`, a small weight still borrows most of its information on :math:`\mu`.

    References
    ----------
    Shi (2017), equations (5.1) to (5.3).

    Examples
    --------
    >>> import pandas as pd
    >>> import pymc_compat as pc
    >>> arms = pd.DataFrame({"events": [12, 9, 20], "trials": [50, 48, 61]}, index=list("ABC"))
    >>> pc.models.meta_analysis(arms, likelihood="binomial").deterministics
    [mu, theta, theta_new, p_new]
    """
    validate_choice("likelihood", likelihood, ("normal", "binomial"))
    validate_choice("pooling", pooling, ("hierarchical", "common"))
    tables = create_study_tables(data, historical, None if current is None else study, current)
    summaries = {
        name: _read_normal_summaries(table, estimate, se)
        if likelihood == "normal"
        else _read_binomial_summaries(table, events, trials)
        for name, table in tables.items()
    }
    default_sd, default_scale = _compute_default_priors(list(summaries.values()))
    prior_sd = default_sd if prior_sd is None else prior_sd
    tau_scale = default_scale if tau_scale is None else tau_scale
    validate_number(prior_sd, "prior_sd", above=0)
    validate_number(tau_scale, "tau_scale", above=0)

    transform = _create_mean_transform(list(summaries.values()), prior_sd)
    with pm.Model() as model:
        dims = {name: _add_suffix("study", name) for name in tables}
        model.add_coords({dims[name]: table.read_labels(study) for name, table in tables.items()})
        if pooling == "common":
            tau, mu = None, pm.Normal("mu", 0, prior_sd, default_transform=transform)
            effects = dict.fromkeys(tables, mu)
        else:
            tau = pm.HalfNormal("tau", tau_scale, default_transform=Softplus(tau_scale))
            if transform is None:
                mu, effects = _add_effects(summaries, prior_sd, tau)
            else:
                mu, effects = _add_separated_effects(summaries, prior_sd, tau, transform)
        for name, group in summaries.items():
            group.add_likelihood(name, effects[name], dims[name])
        theta_new = pm.Deterministic(
            "theta_new", mu if tau is None else mu + tau * pm.Normal("z_new")
        )
        if likelihood == "binomial":
            pm.Deterministic("p_new", pt.sigmoid(theta_new))
        for variable in model.free_RVs:
            if variable.name.startswith("z_"):
                pm.Data(get_units_name(variable.name), _stack_summaries(list(summaries.values())))
                mark_auxiliary(variable.name)
        mark_auxiliary("p_new", *(["theta_new"] if tau is None else []))
    record_row_data(model, tables)
    return model


def _read_normal_summaries(table: StudyTable, estimate: str, se: str) -> _StudySummaries:
    estimates, errors = table.read_numbers(estimate), table.read_numbers(se)
    table.require_valid_rows(se, errors > 0, "must be positive")
    return _StudySummaries(estimates, errors)


def _read_binomial_summaries(table: StudyTable, events: str, trials: str) -> _StudySummaries:
    successes, totals = table.read_binomial_counts(events, trials)
    adjusted_events, adjusted_non_events = successes + 0.5, totals - successes + 0.5
    return _StudySummaries(
        np.log(adjusted_events / adjusted_non_events),
        np.sqrt(1 / adjusted_events + 1 / adjusted_non_events),
        (successes, totals),
    )


def _stack_summaries(groups: list[_StudySummaries]) -> FloatArray:
    """Return the estimates and the standard errors of all the studies."""
    return np.hstack([[group.estimate, group.se] for group in groups])


def _compute_default_priors(groups: list[_StudySummaries]) -> tuple[float, float]:
    if groups[0].counts is not None:
        return 10.0, 1.0
    estimates, errors = _stack_summaries(groups)
    max_magnitude = np.max(np.abs(estimates) + errors)
    return float(10 * max_magnitude), float(np.sqrt(estimates.var() + np.mean(errors**2)))


def _create_mean_transform(groups: list[_StudySummaries], prior_sd: float) -> Any:
    """Return the transform of mu if no subject has an event or every one has, and else None."""
    if not (counts := [group.counts for group in groups if group.counts is not None]):
        return None
    events, trials = np.hstack(counts)
    design = np.ones((len(events), 1))
    return create_separation_transform(design, events, trials, prior_sd, np.ones(()))


def _add_suffix(name: str, study: str) -> str:
    return name if study == "current" else f"{name}_{study}"


def _add_effects(
    groups: dict[str, _StudySummaries], prior_sd: float, tau: pt.TensorVariable
) -> tuple[pt.TensorVariable, dict[str, pt.TensorVariable]]:
    """Add mu, and the effects of each group of studies."""
    estimates, errors = _stack_summaries(list(groups.values()))
    weights = 1 / (tau**2 + errors**2)
    total = weights.sum()
    mu = _add_normal_effect("mu", 0, prior_sd, pt.dot(weights, estimates) / total, total**-0.5)
    return mu, {
        name: _add_normal_effect(
            _add_suffix("theta", name), mu, tau, x.estimate, x.se, _add_suffix("study", name)
        )
        for name, x in groups.items()
    }


def _add_separated_effects(
    groups: dict[str, _StudySummaries], prior_sd: float, tau: pt.TensorVariable, transform: Any
) -> tuple[pt.TensorVariable, dict[str, pt.TensorVariable]]:
    """Add mu and the effects, if no subject has an event or every one has.

    The data then bound only the overall rate of the rare outcome, so its log odds are sampled.
    """
    offsets = {
        name: tau * pm.Normal(_add_suffix("z_theta", name), dims=_add_suffix("study", name))
        for name in groups
    }
    events, trials = np.hstack([group.counts or () for group in groups.values()])
    sign = -1 if 2 * events.sum() > trials.sum() else 1
    relative_rates = pt.exp(sign * pt.concatenate(list(offsets.values())))
    shift = sign * pt.log(pt.dot(trials / trials.sum(), relative_rates))
    overall_log_odds = pm.Normal("z_mu", shift, prior_sd, default_transform=transform)
    mu = pm.Deterministic("mu", overall_log_odds - shift)
    return mu, {
        name: pm.Deterministic(_add_suffix("theta", name), mu + x, dims=_add_suffix("study", name))
        for name, x in offsets.items()
    }


def _add_normal_effect(
    name: str, mean: Any, sd: Any, estimate: Any, se: Any, dims: str | None = None
) -> pt.TensorVariable:
    """Add a N(mean, sd²) effect, for which the data give `estimate` with standard error `se`.

    The free variable is the effect standardized by its approximate posterior, so there is no
    funnel whether the data are precise or vague. Its prior compensates for that change exactly.
    """
    prior_offset = mean - estimate
    shrinkage = 1 / (1 + (sd / se) ** 2)
    sqrt_shrinkage = pt.sqrt(shrinkage)
    z = pm.Normal(
        f"z_{name}", sd * sqrt_shrinkage * prior_offset / se**2, 1 / sqrt_shrinkage, dims=dims
    )
    return pm.Deterministic(
        name, estimate + shrinkage * prior_offset + sd * sqrt_shrinkage * z, dims=dims
    )
