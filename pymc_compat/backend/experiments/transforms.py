"""Map variables to and from the real line, even where their values round to a boundary."""

from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.logprob.transforms import LogOddsTransform

from pymc_compat._typing import ArrayMapping, BoolArray, FloatArray
from pymc_compat.backend.experiments.resizable_model import ModelVariable
from pymc_compat.backend.experiments.simulator import build_interpreted_batched_function
from pymc_compat.backend.graphs import attach_dims, to_tensor
from pymc_compat.backend.vectorized_function import BatchedFunction

# By variable name, a mask (draw, element) of the values that rounded to a boundary of the support.
type RoundingMasks = dict[str, BoolArray]

# Beyond these log odds, a Beta draw near 1 has under three significant digits. Its log odds have
# an exponential tail there, to a relative error of exp(-30), and are redrawn from that.
BETA_TAIL_LOG_ODDS = 30.0
# Substitutes for infinite unconstrained values. Their inverse logit and exponential are still
# strictly inside the support in float64.
MIN_UNCONSTRAINED, MAX_UNCONSTRAINED = -700.0, 36.0


class DrawUnconstrainer:
    """Maps draws of `variables` to the real line. `inputs` are the inputs of their graphs."""

    def __init__(self, variables: list[ModelVariable], inputs: dict[str, Any]) -> None:
        self._variables, self._inputs = variables, inputs
        self._betas = [variable for variable in variables if _is_logit_beta(variable)]

    @cached_property
    def _forward_function(self) -> BatchedFunction:
        """Computes each unconstrained value, followed by the two parameters of each Beta."""
        outputs = [build_unconstrained_value(variable) for variable in self._variables]
        for beta in self._betas:
            parameters = beta.rv.owner.op.dist_params(beta.rv.owner)
            outputs += [pt.zeros_like(beta.value) + parameter for parameter in parameters]
        return build_interpreted_batched_function(self._inputs, outputs)

    def __call__(
        self, draws: ArrayMapping, rng: np.random.Generator
    ) -> tuple[list[FloatArray], RoundingMasks]:
        """Return finite values for every variable, and masks of those that are substitutes."""
        if not self._variables:
            return [], {}
        outputs = (output.astype(float) for output in self._forward_function(draws))
        values = {variable.name: next(outputs) for variable in self._variables}
        for beta in self._betas:
            log_odds, a, b = values[beta.name], next(outputs), next(outputs)
            is_in_tail = np.abs(log_odds) > BETA_TAIL_LOG_ODDS
            rates = np.where(log_odds > 0, b, a)[is_in_tail]
            magnitudes = BETA_TAIL_LOG_ODDS + rng.standard_exponential(len(rates)) / rates
            log_odds[is_in_tail] = np.sign(log_odds[is_in_tail]) * magnitudes
        masks = {name: ~np.isfinite(x).reshape(len(x), -1) for name, x in values.items()}
        limits: dict[str, Any] = {"neginf": MIN_UNCONSTRAINED, "posinf": MAX_UNCONSTRAINED}
        return [np.nan_to_num(x, **limits) for x in values.values()], masks


def _is_logit_beta(variable: ModelVariable) -> bool:
    is_beta = isinstance(variable.rv.owner.op, pm.Beta)
    return is_beta and isinstance(variable.transform, LogOddsTransform)


def find_ordered_transform(variable: ModelVariable) -> Any:
    """Return the variable's `Ordered` transform or None. It changes the density, not the draws."""
    steps = getattr(variable.transform, "transform_list", [variable.transform])
    ordered = (step for step in steps if isinstance(step, pm.distributions.transforms.Ordered))
    return next(ordered, None)


def build_unconstrained_value(variable: ModelVariable) -> Any:
    """Return the graph that maps `variable.value` to the real line."""
    if variable.transform is None:
        return variable.value
    value = attach_dims(variable.value, variable.rv)
    return to_tensor(variable.transform.forward(value, *variable.rv.owner.inputs))


def build_value_and_log_density(variable: ModelVariable, unconstrained: Any) -> list[Any]:
    """Return graphs of the variable's value, and of the log density of `unconstrained`."""
    rv, transform = variable.rv, variable.transform
    if transform is not None:
        unconstrained = attach_dims(unconstrained, rv)
        value = transform.backward(unconstrained, *rv.owner.inputs)
        if _is_logit_beta(variable):  # `value` rounds to 1 at log odds that still have mass.
            a, b = rv.owner.op.dist_params(rv.owner)
            log_kernel = -a * pt.softplus(-unconstrained) - b * pt.softplus(unconstrained)
            return [value.astype(rv.dtype), log_kernel - pt.special.betaln(a, b)]
        log_density = to_tensor(pm.logp(rv, value))
        log_jacobian = to_tensor(transform.log_jac_det(unconstrained, *rv.owner.inputs))
        ndim = min(log_density.ndim, log_jacobian.ndim)
        log_density, log_jacobian = (
            term.sum(axis=range(ndim, term.ndim)) for term in (log_density, log_jacobian)
        )
        return [to_tensor(value).astype(rv.dtype), log_density + log_jacobian]
    is_dequantized = variable.is_discrete and variable.role != "outcome"
    value = (pt.round(unconstrained) if is_dequantized else unconstrained).astype(rv.dtype)
    log_density = to_tensor(pm.logp(rv, attach_dims(value, rv)))
    if is_dequantized:
        # A value outside the support must not reach the variables that use it as an index.
        is_invalid = pt.shape_padright(pt.isinf(log_density), value.ndim - log_density.ndim)
        value = pt.switch(is_invalid, to_tensor(support_point(rv)), value).astype(rv.dtype)
    return [value, log_density]
