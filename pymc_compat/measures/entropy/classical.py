"""Classical entropies, with which FSAE can be compared (Shi 2017, section 1.1)."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from pymc_compat._diagnostics import NO_DIAGNOSIS, DiagnosticCode, Severity
from pymc_compat._validation import validate_choice
from pymc_compat.errors import InputError
from pymc_compat.inputs.matching import Selection, match_inputs
from pymc_compat.measures.entropy.definition_options import build_definition
from pymc_compat.measures.entropy.input_distributions import (
    INPUT_NAME,
    diagnose_parameter_sampling,
    evaluate_distributions,
)
from pymc_compat.measures.entropy.labeled_results import evaluate_parameters, to_result_fields
from pymc_compat.measures.estimate import Estimate
from pymc_compat.numerics.entropy.log_density_distribution import (
    LogDensityDistribution,
    ScalarEstimate,
)
from pymc_compat.numerics.entropy.marginal_distribution import MarginalLogDensityDistribution
from pymc_compat.numerics.entropy.survival_entropy import compute_cumulative_residual_entropy

type EntropyFunction = Callable[[LogDensityDistribution], ScalarEstimate]

UNBOUNDED_SUPPORT = DiagnosticCode("unbounded_support", Severity.NOTE, "the support is unbounded")
UNOBSERVED_VALUES = DiagnosticCode(
    "unobserved_values", Severity.WARNING, "rare values may not have been drawn"
)

# A value with fewer effective draws suggests that others, as rare, were not drawn. Heuristic.
_RARE_VALUE_COUNT = 4.5


def _compute_shannon_entropy(distribution: LogDensityDistribution) -> ScalarEstimate:
    return distribution.compute_gfsae(1, 0)


def _compute_hartley_entropy(distribution: LogDensityDistribution) -> ScalarEstimate:
    """Return the log size of the support: log E[1/f], or for a marginal its observed size."""
    log_volume = distribution.compute_gfsae(0, -1)
    marginal = (
        distribution.marginal if isinstance(distribution, MarginalLogDensityDistribution) else None
    )
    if marginal is not None and marginal.kind == "discrete":
        masses = marginal.mass[marginal.mass > 0]
        n_rare = np.count_nonzero(masses * marginal.n_effective < _RARE_VALUE_COUNT)
        return ScalarEstimate(
            math.log(len(masses)),
            additional_error=n_rare / len(masses),
            diagnosis=UNOBSERVED_VALUES() if n_rare else NO_DIAGNOSIS,
        )
    if math.isinf(log_volume.value):
        return ScalarEstimate(math.inf, diagnosis=UNBOUNDED_SUPPORT())
    if marginal is None:
        return log_volume
    width = np.diff(marginal.knots)[marginal.mass > 0].sum()
    width_error = (np.ptp(marginal.support_limits) - np.ptp(marginal.support)) / 10
    return ScalarEstimate(math.log(width), additional_error=width_error / width)


def _define_renyi_entropy(alpha: float = 2) -> EntropyFunction:
    if alpha == math.inf:
        return lambda distribution: distribution.compute_log_peak().scale(-1)
    if alpha in (0, 1):
        return _compute_shannon_entropy if alpha else _compute_hartley_entropy
    return lambda distribution: distribution.compute_gfsae(0, alpha - 1).scale(1 / (1 - alpha))


def _compute_awad_entropy(distribution: LogDensityDistribution) -> ScalarEstimate:
    return _compute_shannon_entropy(distribution).add(distribution.compute_log_peak())


def _compute_kittaneh_entropy(distribution: LogDensityDistribution) -> ScalarEstimate:
    return distribution.compute_gfsae(1, 1)


# By the public `kind`. Each function's parameters are the options that its kind accepts.
_ENTROPIES: dict[str, Callable[..., EntropyFunction]] = {
    "shannon": lambda: _compute_shannon_entropy,
    "renyi": _define_renyi_entropy,
    "hartley": lambda: _compute_hartley_entropy,
    "awad": lambda: _compute_awad_entropy,
    "kittaneh": lambda: _compute_kittaneh_entropy,
}
# This kind is a function of the CDF, not of the distribution of log f.
_CUMULATIVE_RESIDUAL = "cumulative_residual"


def entropy(
    data: Any,
    kind: str = "shannon",
    *,
    alpha: float | None = None,
    joint: bool = False,
    given: Any = None,
    log_normalizer: float | Estimate | None = None,
    var_names: str | Sequence[str] | None = None,
    filter_vars: str | None = None,
    group: str = "posterior",
    coords: Mapping[str, Any] | None = None,
    sample_dims: Hashable | Sequence[Hashable] | None = None,
) -> Estimate:
    r"""Compute a classical entropy, in nats.

    ========================= ===========================================================
    `kind`                    Definition
    ========================= ===========================================================
    ``"shannon"``             :math:`H = -E \log f`
    ``"renyi"``               :math:`\log \int f^\alpha / (1 - \alpha)`
    ``"hartley"``             the log of the size of the support
    ``"awad"``                :math:`H + \log \sup f`
    ``"kittaneh"``            :math:`H + \log E f`, the average entropy; FSAE at k = 1
    ``"cumulative_residual"`` :math:`-\int S \log S`, with S the survival function
    ========================= ===========================================================

    A value that does not exist is infinite, with the reason in `diagnosis`.

    Parameters
    ----------
    data : DataTree, Dataset, DataArray, dict, DataFrame, array, path, Fit or distribution
    kind : str, default "shannon"
    alpha : float, default 2
        The order of Rényi's entropy, from 0 to infinity.
    joint, given, log_normalizer
        As in `gfsae`. The cumulative residual entropy is of one parameter at a time.
    var_names, filter_vars, group, coords, sample_dims
        As in `summary`.

    Returns
    -------
    Estimate

    References
    ----------
    Shi, D. (2017). *Statistical Methods for Information Assessment and Data Compatibility with
    Applications*, section 1.1. Dissertation, University of Connecticut.

    Examples
    --------
    >>> import pymc_compat as pc
    >>> from scipy import stats
    >>> [round(pc.entropy(stats.norm(), kind).value, 4) for kind in ("shannon", "renyi", "awad")]
    [1.4189, 1.2655, 0.5]
    """
    validate_choice("kind", kind, (*_ENTROPIES, _CUMULATIVE_RESIDUAL))
    selection = Selection(var_names, filter_vars, group, coords, sample_dims)
    if kind != _CUMULATIVE_RESIDUAL:
        compute_entropy = build_definition(kind, _ENTROPIES[kind], alpha=alpha)
        return evaluate_distributions(
            data,
            selection,
            lambda distribution, sampling: to_result_fields(
                compute_entropy(distribution), sampling
            ),
            joint,
            given,
            log_normalizer,
        ).to_estimate()
    if joint or any(option is not None for option in (alpha, given, log_normalizer)):
        raise InputError(f"kind={kind!r} takes no alpha=, joint=, given= or log_normalizer=.")
    return evaluate_parameters(
        match_inputs({INPUT_NAME: data}, selection),
        lambda parameter: to_result_fields(
            compute_cumulative_residual_entropy(parameter.get_marginal(INPUT_NAME)),
            diagnose_parameter_sampling(parameter, INPUT_NAME),
        ),
    ).to_estimate()
