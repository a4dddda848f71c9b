"""Classical divergences, with which compatibility can be compared (Shi 2017, section 1.2)."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from pymc_compat._validation import require_inputs, validate_choice
from pymc_compat.errors import InputError
from pymc_compat.inputs.matching import Selection, match_inputs
from pymc_compat.measures.entropy.definition_options import build_definition
from pymc_compat.measures.entropy.divergence_dispatch import (
    estimate_joint_divergence,
    estimate_parameter_divergence,
)
from pymc_compat.measures.entropy.input_distributions import (
    DiagnosedDistribution,
    build_joint_distribution,
    build_parameter_distribution,
    diagnose_parameter_sampling,
)
from pymc_compat.measures.entropy.labeled_results import (
    ResultColumns,
    evaluate_parameters,
    to_result_fields,
)
from pymc_compat.measures.estimate import Estimate
from pymc_compat.measures.joint.parameter_space import select_joint_space
from pymc_compat.measures.marginal.parameters import Parameter
from pymc_compat.numerics.entropy.divergences import DIVERGENCES, DivergenceDefinition
from pymc_compat.numerics.entropy.log_density_distribution import ScalarEstimate

_INPUT_NAMES = ("a", "b")
# This kind is a difference of entropies, so it has no `DivergenceDefinition`.
_LINDLEY = "lindley"


def divergence(
    a: Any,
    b: Any,
    kind: str | Callable[[Any], Any] = "kl",
    *,
    alpha: float | None = None,
    beta: float | None = None,
    f: Callable[[Any], Any] | None = None,
    derivative: Callable[[Any], Any] | None = None,
    joint: bool = False,
    rename: Mapping[str, str] | None = None,
    var_names: str | Sequence[str] | None = None,
    filter_vars: str | None = None,
    group: str = "posterior",
    coords: Mapping[str, Any] | None = None,
    sample_dims: Hashable | Sequence[Hashable] | None = None,
) -> Estimate:
    r"""Compute a classical divergence D(a ‖ b), with p the density of `a` and q that of `b`.

    ======================== ==================================================================
    `kind`                   Definition
    ======================== ==================================================================
    ``"kl"``                 :math:`\int p \log(p/q)`
    ``"hellinger"``          :math:`2 \int (\sqrt p - \sqrt q)^2`, from 0 to 4
    ``"jeffreys"``           :math:`\int (p - q) \log(p/q)`
    ``"chernoff"``           :math:`4 (1 - \int p^{(1-\alpha)/2} q^{(1+\alpha)/2}) / (1 - \alpha^2)`
    ``"exponential"``        :math:`\int p \log^2(p/q)`
    ``"kagan"``              :math:`\frac12 \int (p - q)^2 / p`
    ``"product"``            :math:`\int p (1 - (q/p)^s) (1 - (q/p)^t) / 2st`, with
                             :math:`s = (1 - \alpha)/2` and :math:`t = (1 - \beta)/2`
    ``"renyi"``              :math:`\log \int p^\alpha q^{1-\alpha} / (\alpha - 1)`
    ``"bregman"``            :math:`\int f(p) - f(q) - f'(q)(p - q)`
    ``"density_difference"`` :math:`\int |p - q|`, twice the total variation
    ``"lindley"``            :math:`H(p) - H(q)`, for a prior `a` and a posterior `b`
    ``"f"``, or a function   :math:`\int q f(p/q)`
    ======================== ==================================================================

    Most of these can be infinite. From draws, some depend on one density where only the other has
    draws. `diagnosis` says when that extrapolation matters; `compatibility` needs none.

    Parameters
    ----------
    a, b : DataTree, Dataset, DataArray, dict, DataFrame, array, path, Fit or distribution
    kind : str or callable, default "kl"
    alpha, beta : float, optional
        The orders; 2 for Rényi's divergence and otherwise 0.
    f : callable, optional
        A convex function of an array, with f(1) = 0 for ``"f"``. Bregman's is the square unless
        it is given, with its `derivative`.
    derivative : callable, optional
    joint : bool, default False
        Give one value for `var_names`, or else the common free variables, taken together.
    rename, var_names, filter_vars, group, coords, sample_dims
        As in `summary`.

    Returns
    -------
    Estimate

    References
    ----------
    Shi, D. (2017). *Statistical Methods for Information Assessment and Data Compatibility with
    Applications*, section 1.2. Dissertation, University of Connecticut.

    Examples
    --------
    >>> import pymc_compat as pc
    >>> from scipy import stats
    >>> round(pc.divergence(stats.beta(1, 1), stats.beta(3, 2)).value, 3)
    0.515
    >>> round(pc.divergence(stats.norm(), stats.norm(1), lambda u: abs(u - 1) / 2).value, 3)
    0.383
    """
    if not isinstance(kind, str):
        f = kind
        kind = "f"
    validate_choice("kind", kind, (*DIVERGENCES, _LINDLEY))
    _validate_options(kind, alpha, f, derivative)
    definition: DivergenceDefinition | None = build_definition(
        kind,
        DIVERGENCES.get(kind, lambda: None),
        alpha=alpha,
        beta=beta,
        f=f,
        derivative=derivative,
    )
    selection = Selection(var_names, filter_vars, group, coords, sample_dims, rename)
    matched = match_inputs(require_inputs(a=a, b=b), selection)

    if joint:
        space = select_joint_space(matched, selection)
        if definition is None:
            distributions = [build_joint_distribution(space, name) for name in _INPUT_NAMES]
            return ResultColumns.from_row(_compute_lindley_fields(distributions)).to_estimate()
        if len(space.matched.labels) > 1:
            estimate = estimate_joint_divergence(space, _INPUT_NAMES, definition)
            return ResultColumns.from_row(to_result_fields(estimate)).to_estimate()
        matched = space.matched

    def compute_row(parameter: Parameter) -> dict[str, Any]:
        if definition is None:
            return _compute_lindley_fields(
                [build_parameter_distribution(parameter, name) for name in _INPUT_NAMES]
            )
        diagnoses = [diagnose_parameter_sampling(parameter, name) for name in _INPUT_NAMES]
        estimate = estimate_parameter_divergence(parameter, _INPUT_NAMES, definition)
        return to_result_fields(estimate, *diagnoses)

    results = evaluate_parameters(matched, compute_row)
    return (ResultColumns.from_row(results.columns) if joint else results).to_estimate()


def _compute_lindley_fields(inputs: Sequence[DiagnosedDistribution]) -> dict[str, Any]:
    """Return the first input's Shannon entropy minus the second's."""
    first, second = (distribution.compute_gfsae(1, 0) for distribution, _ in inputs)
    error = math.hypot(first.mcse, second.mcse)
    return to_result_fields(
        ScalarEstimate(first.value - second.value, additional_error=error),
        first.diagnosis,
        second.diagnosis,
        *(sampling_diagnosis for _, sampling_diagnosis in inputs),
    )


def _validate_options(kind: str, alpha: float | None, f: Any, derivative: Any) -> None:
    if kind == "renyi" and alpha == math.inf:
        raise InputError("alpha of Rényi's divergence must be finite.")
    if kind == "bregman" and (f is None) != (derivative is None):
        raise InputError("kind='bregman' needs both f= and derivative=, or neither.")
    if kind == "f" and f is None:
        raise InputError("kind='f' needs f=, such as lambda u: u * np.log(u).")
    test_points = np.array([1.0, 2.0])
    for name, function in (("f", f), ("derivative", derivative)):
        if function is None:
            continue
        try:
            shape = np.shape(function(test_points))
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be a function of a NumPy array: {error}") from error
        if shape != test_points.shape:
            raise InputError(f"{name} must return one value for each element of an array.")
    if kind == "f" and not abs(value_at_one := f(test_points)[0]) < 1e-12:
        raise InputError(
            f"f(1) must be 0 for a divergence, but is {value_at_one:g}; subtract that from f."
        )
