"""A dichotomous dose-response model, with its benchmark dose."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from pymc_compat._formatting import format_names
from pymc_compat._typing import FloatArray, Names
from pymc_compat._validation import validate_choice, validate_number, validate_probability
from pymc_compat.errors import InputError
from pymc_compat.inputs.censoring import get_censoring_limit_name
from pymc_compat.models.binomial import add_binomial_likelihood
from pymc_compat.models.dose_response.separation import Separation
from pymc_compat.models.dose_response.shapes import SHAPES, Parameters, PriorContext, PriorFactory
from pymc_compat.models.studies import HistoricalData, create_study_tables, record_row_data
from pymc_compat.models.table import StudyTable, validate_column_names
from pymc_compat.models.transforms import Standardized

type Risk = Literal["extra", "added"]

# The benchmark dose is reported up to this multiple of the highest dose tested.
MAX_EXTRAPOLATION_FACTOR = 100
# Above this dose a normal slope is sampled in units of the highest dose, because the sampler's
# initial jitter of ±1 would otherwise saturate the link function.
MAX_UNSCALED_DOSE = 100


def benchmark_dose(
    data: pd.DataFrame,
    historical: HistoricalData = None,
    *,
    shape: str = "logistic",
    shared: Names | None = None,
    extra_risk: float = 0.1,
    risk: Risk = "extra",
    dose: str = "dose",
    events: str = "events",
    trials: str = "trials",
    prior_sd: float | None = None,
    study: str | None = None,
    current: Hashable = None,
) -> pm.Model:
    r"""Build a dose-response model, with the benchmark dose as a derived variable.

    The events at dose :math:`x` are binomial, by default with :math:`\operatorname{logit} p(x) =
    \beta_0 + \beta_1 x`. The benchmark dose solves :math:`(p(x) - p(0)) / (1 - p(0)) = r`.

    Parameters
    ----------
    data : DataFrame
        The current study, one row per dose group. Counts may be fractional.
    historical, study, current
        Earlier studies with the same columns, as in `logistic`.
    shape : str, default "logistic"
        Or "probit", "log_logistic", "log_probit", "weibull", "gamma", "quantal_linear",
        "multistage" or "hill". The manual gives each one's curve, parameters and priors.
    shared : str or iterable of str, optional
        The parameters that the studies have in common; all by default. A historical study gets a
        separate copy of each other one, such as ``beta0_historical``.
    extra_risk : float, default 0.1
        The benchmark response :math:`r`.
    risk : {"extra", "added"}, default "extra"
        With "added", the benchmark dose solves :math:`p(x) - p(0) = r`.
    dose, events, trials : str
        The columns of the dose, the number that responded and the number tested.
    prior_sd : float, optional
        For the logistic and probit shapes, replaces the weakly informative priors by normal ones
        with mean 0 and this SD. If the lowest positive dose is below 1, the slope's SD is divided
        by it. Shi (2017) uses 100.

    Returns
    -------
    pymc.Model
        With the shape's parameters, the current study's ``bmd``, and the observed variables
        ``current`` and, if given, ``historical``.

    See Also
    --------
    pymc_compat.estimate_benchmark_dose : Checks every shape's fit, and averages over them.

    Notes
    -----
    A draw of ``bmd`` above the highest dose says only that the curve does not reach :math:`r` in
    the tested range, so the measures censor it there. Draws stop at 100 times that dose. Report
    quantiles of ``bmd``, not its mean.

    References
    ----------
    Shi (2017), sections 3.7 and 4.2.

    Examples
    --------
    >>> import pymc_compat as pc
    >>> ntp, kociba = pc.datasets.benchmark_dose("ntp"), pc.datasets.benchmark_dose("kociba")
    >>> pc.models.benchmark_dose(ntp, kociba, shared="beta1").free_RVs
    [beta0, beta1, beta0_historical]
    """
    validate_choice("shape", shape, SHAPES)
    validate_choice("risk", risk, ("extra", "added"))
    response = np.float64(validate_probability(extra_risk, "extra_risk"))
    tables = create_study_tables(data, historical, study, current)
    rows = {name: read_dose_rows(table, dose, events, trials) for name, table in tables.items()}
    all_doses = np.concatenate([groups["dose"] for groups in rows.values()])
    if not all_doses.any():
        raise InputError(f"Column {dose!r} is zero throughout; a slope needs a dosed group.")
    curve = SHAPES[shape]
    priors = curve.priors if prior_sd is None else _create_normal_priors(shape, prior_sd, all_doses)
    shared = list(priors) if shared is None else validate_column_names(shared, "shared")
    if unknown := [name for name in shared if name not in priors]:
        raise InputError(
            f"`shared` names {format_names(unknown)}; choose from {format_names(priors)}."
        )
    # The priors follow the current study, so that its fit is the same at a0 = 0 as without history.
    dose_scale = rows["current"]["dose"].max() or all_doses.max()

    pooled_rows = pd.concat(rows.values()) if set(shared) == set(priors) else rows["current"]

    with pm.Model() as model:
        parameters = _add_parameters(
            priors, PriorContext(dose_scale, {}, Separation.find(pooled_rows))
        )
        unshared = {name: priors[name] for name in priors if name not in shared}
        for name, groups in rows.items():
            context = PriorContext(dose_scale, parameters, Separation.find(groups))
            own = (
                parameters if name == "current" else _add_parameters(unshared, context, f"_{name}")
            )
            model.add_coord(f"{name}_group", np.arange(len(groups)))
            doses, *counts = groups.to_numpy().T
            log_odds = curve.compute_log_odds(own, doses)
            add_binomial_likelihood(name, counts[0], counts[1], log_odds, dims=f"{name}_group")
        if risk == "added":
            response = response / pt.sigmoid(-curve.compute_log_odds(parameters, np.zeros(1))[0])
        bmd = pt.switch(response < 1, curve.compute_dose(parameters, response), np.inf)
        pm.Deterministic("bmd", pt.minimum(bmd, MAX_EXTRAPOLATION_FACTOR * all_doses.max()))
        pm.Data(get_censoring_limit_name("bmd"), all_doses.max())
    record_row_data(model, tables)
    return model


def read_dose_rows(table: StudyTable, dose: str, events: str, trials: str) -> pd.DataFrame:
    """Return the validated columns, under the names dose, events and trials."""
    doses = table.read_non_negative(dose)
    event_counts, trial_counts = table.read_binomial_counts(events, trials)
    return pd.DataFrame({"dose": doses, "events": event_counts, "trials": trial_counts})


def _create_normal_priors(
    shape: str, prior_sd: float, doses: FloatArray
) -> dict[str, PriorFactory]:
    sd = validate_number(prior_sd, "prior_sd", above=0)
    if "beta1" not in SHAPES[shape].priors:
        raise InputError(f"prior_sd applies to the logistic and probit shapes, not to {shape!r}.")
    slope_sd = sd / min(1, doses[doses > 0].min())
    transform = Standardized(doses.max()) if doses.max() > MAX_UNSCALED_DOSE else None
    return {
        "beta0": lambda name, _: pm.Normal(name, 0, sd),
        "beta1": lambda name, _: pm.Normal(name, 0, slope_sd, default_transform=transform),
    }


def _add_parameters(
    priors: Mapping[str, PriorFactory], context: PriorContext, suffix: str = ""
) -> Parameters:
    """Return the parameters of `context`, with those of `priors` added or replaced."""
    parameters = dict(context.parameters)
    for name, add_prior in priors.items():
        parameters[name] = add_prior(name + suffix, replace(context, parameters=parameters))
    return parameters
