"""Contraction, divergence and conflict between the prior and the posterior of each parameter."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from pymc_compat._diagnostics import DiagnosticCode, Severity, combine_diagnoses
from pymc_compat._typing import FloatArray
from pymc_compat._validation import require_inputs
from pymc_compat.errors import InputError
from pymc_compat.inputs.fit import Fit
from pymc_compat.inputs.matching import Selection, match_inputs
from pymc_compat.inputs.source import resolve_source
from pymc_compat.measures.entropy.divergence_dispatch import (
    build_density_function,
    estimate_parameter_divergence,
)
from pymc_compat.measures.entropy.input_distributions import diagnose_parameter_sampling
from pymc_compat.measures.entropy.labeled_results import evaluate_parameters
from pymc_compat.measures.marginal.parameters import Parameter
from pymc_compat.numerics.conflict.nested import compute_nested_conflict_p
from pymc_compat.numerics.density.univariate.tails import ExtrapolatedDensity, fit_tail
from pymc_compat.numerics.entropy.divergences import define_kl
from pymc_compat.numerics.hpd.comparison import to_marginal
from pymc_compat.numerics.moments import Moments, compute_moments

UNSTABLE_CONTRACTION = DiagnosticCode(
    "unstable_contraction", Severity.WARNING, "contraction: a tail is too heavy for a variance"
)
NO_PRIOR_CONFLICT_P = DiagnosticCode(
    "no_prior_conflict_p", Severity.NOTE, "no conflict_p, as the variance did not clearly fall"
)

POSTERIOR, PRIOR = "posterior", "prior"
_INPUT_NAMES = (POSTERIOR, PRIOR)
# `UNSTABLE_CONTRACTION` is reported if the MCSE of the contraction and the relative error of a
# variance both exceed these. Heuristics.
_MAX_CONTRACTION_MCSE, _MAX_VARIANCE_ERROR = 0.05, 0.25
# The evenly spaced quantiles that represent a SciPy distribution in `conflict_p`.
_N_QUANTILES = 20_000


def prior_summary(
    idata: Any,
    *,
    prior: Any = None,
    var_names: str | Sequence[str] | None = None,
    filter_vars: str | None = None,
    coords: Mapping[str, Any] | None = None,
    sample_dims: Hashable | Sequence[Hashable] | None = None,
) -> pd.DataFrame:
    r"""Compare a fit's prior with its posterior.

    ``contraction`` is :math:`1 - \mathrm{var}_\text{posterior} / \mathrm{var}_\text{prior}`: near 1
    if the data decide the parameter, and near 0 if the prior does. ``kl`` is KL(posterior ‖ prior).

    ``conflict_p`` is small if the data pull the parameter into a tail of the prior. On the scale
    where the prior is standard normal, it tests the shift of the mean against the reduction in
    variance, which for a normal model is the prior predictive p-value of the estimate. A bound at
    which the prior is dense, such as a half-normal's at 0, is not a tail. It is NaN unless
    the variance is significantly reduced.

    Information gain is left out, because from prior to posterior it is negative for most
    well-behaved fits.

    Parameters
    ----------
    idata : DataTree or path
        A fit with the groups posterior and prior, or any draws if `prior` is given.
    prior : DataTree, draws or distribution, optional
        The prior, such as the result of ``pm.sample_prior_predictive(4000)``.
    var_names, filter_vars, coords, sample_dims
        As in `summary`.

    Returns
    -------
    DataFrame
        One row per parameter, with the columns above, the Monte Carlo errors of the first two,
        and ``diagnosis``. ``attrs["left_out"]`` names the variables that have no row.

    References
    ----------
    Shi, D. (2017). *Statistical Methods for Information Assessment and Data Compatibility with
    Applications*, section 4.5. Dissertation, University of Connecticut.

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_compat as pc
    >>> from scipy import stats
    >>> posterior = {"mu": np.random.default_rng(0).normal(2.4, 0.2, size=4000)}
    >>> table = pc.prior_summary(posterior, prior=stats.norm(0, 1))
    >>> table.loc["mu", ["contraction", "conflict_p"]].astype(float).round(2).to_dict()
    {'contraction': 0.96, 'conflict_p': 0.01}
    """
    require_inputs(idata=idata)
    source = resolve_source("idata", idata, POSTERIOR, sample_dims)
    if prior is None:
        if source.tree is None or source.get_sibling_group(PRIOR) is None:
            raise InputError(
                "idata has no prior group. Add one with "
                "idata.update(pm.sample_prior_predictive(4000)), or pass prior=."
            )
        prior = source.tree[PRIOR]
    elif isinstance(prior, xr.DataTree) and PRIOR in prior.children:
        prior = prior[PRIOR]
    elif not isinstance(prior, Fit) and (
        tree := resolve_source(PRIOR, prior, PRIOR, sample_dims).tree
    ):
        prior = tree[PRIOR]
    selection = Selection(var_names, filter_vars, POSTERIOR, coords, sample_dims)
    matched = match_inputs({POSTERIOR: idata, PRIOR: prior}, selection)
    columns = evaluate_parameters(matched, _compute_row).columns
    table = pd.DataFrame(
        {name: pd.Series(values, matched.labels, values.dtype) for name, values in columns.items()}
    )
    table.attrs["left_out"] = matched.exclusion_reasons
    return table


def _compute_row(parameter: Parameter) -> dict[str, Any]:
    kl = estimate_parameter_divergence(parameter, _INPUT_NAMES, define_kl())
    diagnoses = [kl.diagnosis.with_context(prefix="kl: ")]
    contraction = error = conflict_p = math.nan
    if all(to_marginal(parameter.get_marginal(name)).kind != "constant" for name in _INPUT_NAMES):
        posterior, prior = map(parameter.compute_moments, _INPUT_NAMES)
        variance_ratio = (posterior.sd / prior.sd) ** 2
        variance_errors = (posterior.variance_error, prior.variance_error)
        contraction, error = 1 - variance_ratio, variance_ratio * math.hypot(*variance_errors)
        is_unstable = error > _MAX_CONTRACTION_MCSE and max(variance_errors) > _MAX_VARIANCE_ERROR
        if math.isnan(contraction) or is_unstable:
            diagnoses.append(UNSTABLE_CONTRACTION())
        if math.isnan(conflict_p := _compute_conflict_p(parameter)):
            diagnoses.append(NO_PRIOR_CONFLICT_P())
    diagnoses += [diagnose_parameter_sampling(parameter, name) for name in _INPUT_NAMES]
    return {
        "contraction": contraction,
        "mcse_contraction": error,
        "kl": kl.value,
        "mcse_kl": kl.mcse,
        "conflict_p": conflict_p,
        "diagnosis": combine_diagnoses(diagnoses),
    }


def _compute_conflict_p(parameter: Parameter) -> float:
    """Test the shift from prior to posterior on the scale where the prior is standard normal."""
    marginal = to_marginal(parameter.get_marginal(PRIOR))
    density = build_density_function(parameter, PRIOR) if marginal.kind == "continuous" else None

    def compute_normal_scores(points: FloatArray) -> FloatArray:
        if isinstance(density, ExtrapolatedDensity):
            return density.evaluate(points)[0]
        # The mid-distribution function, which counts half of a point mass.
        cdfs = [marginal.evaluate_cdf(x)[0] for x in (points, np.nextafter(points, -np.inf))]
        return np.asarray(ndtri(np.clip(np.mean(cdfs, axis=0), 1e-13, 1 - 1e-13)))

    def compute_score_moments(name: str) -> Moments:
        if not parameter.is_exact(name):
            sample = parameter.get_sample(name)
            return compute_moments(compute_normal_scores(sample.draws), sample.weights)
        levels = (np.arange(_N_QUANTILES) + 0.5) / _N_QUANTILES
        quantiles = to_marginal(parameter.get_marginal(name)).quantile(levels)
        return compute_moments(compute_normal_scores(quantiles), None)._replace(variance_error=0.0)

    posterior, prior = map(compute_score_moments, _INPUT_NAMES)
    two_sided_p = compute_nested_conflict_p(prior, posterior)
    if density is None or math.isnan(two_sided_p):
        return two_sided_p
    # A shift towards a bound at which the prior is dense is not a conflict.
    tail_sides = [side for side in (-1, 1) if not fit_tail(marginal, side).is_bounded]
    if len(tail_sides) != 1:
        return two_sided_p if tail_sides else 1.0
    is_towards_tail = tail_sides[0] * (posterior.mean - prior.mean) > 0
    return two_sided_p / 2 if is_towards_tail else 1 - two_sided_p / 2
