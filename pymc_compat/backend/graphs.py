"""A PyMC model's log density and transforms, as PyTensor graphs of one draw.

The *constrained* scale is that of the variables as the user declared them. The *unconstrained*
scale is that of PyMC's value variables, on which the samplers work.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.xtensor import as_xtensor

from pymc_compat._typing import ArrayDict

# Relative error up to which a value satisfies a constraint. Text files of draws often have only
# six significant digits, so a stored simplex does not sum to 1 exactly.
_CONSTRAINT_TOLERANCE = 1e-5

# One value of each variable, by name.
type Point = ArrayDict
# Input variables by name, and output variables.
type Graph = tuple[dict[str, Any], list[Any]]


def get_term_names(model: pm.Model) -> list[str]:
    """Return the names of the terms of the log kernel: the random variables and Potentials."""
    return [term.name for term in (*model.basic_RVs, *model.potentials)]


def build_log_kernel_graph(model: pm.Model, terms: Sequence[str]) -> Graph:
    """Sum the log densities of `terms` on the constrained scale, with no Jacobian."""
    inputs, values = _create_constrained_inputs(model)
    selected_rvs = [rv for rv in model.basic_RVs if rv.name in terms]
    log_densities = transformed_conditional_logp(
        selected_rvs, rvs_to_values=model.rvs_to_values | values, rvs_to_transforms={}
    )
    potentials = [potential for potential in model.potentials if potential.name in terms]
    constraints = [
        pt.switch(_is_in_transform_range(transform, values[rv], rv.owner.inputs), 0.0, -np.inf)
        for rv in selected_rvs
        if (transform := model.rvs_to_transforms.get(rv)) is not None
    ]
    summands = [*log_densities, *substitute_values(model, potentials + constraints, values)]
    return inputs, [pt.sum([to_tensor(summand).astype("float64").sum() for summand in summands])]


def build_forward_transform_graph(model: pm.Model) -> Graph:
    """Map the free variables, in the model's order, to the unconstrained scale."""
    inputs, values = _create_constrained_inputs(model)
    unconstrained = [
        value
        if (transform := model.rvs_to_transforms[rv]) is None
        else transform.forward(value, *rv.owner.inputs)
        for rv, value in values.items()
    ]
    return inputs, [to_tensor(value) for value in substitute_values(model, unconstrained, values)]


def build_backward_transform_graph(model: pm.Model) -> Graph:
    """Invert `build_forward_transform_graph`; the last output is the log Jacobian determinant."""
    inputs = {rv.name: create_input_tensor(model.rvs_to_values[rv]) for rv in model.free_RVs}
    values, log_jacobian = {}, pt.zeros(())
    for rv in model.free_RVs:
        values[rv] = attach_dims(inputs[rv.name], model.rvs_to_values[rv])
        if (transform := model.rvs_to_transforms[rv]) is not None:
            log_jacobian += to_tensor(transform.log_jac_det(values[rv], *rv.owner.inputs)).sum()
            constrained = transform.backward(values[rv], *rv.owner.inputs)
            if isinstance(transform, type(pm.distributions.transforms.circular)):
                # The transform is periodic. Restricting it to one period makes it injective.
                is_in_period = pt.all(abs(to_tensor(values[rv])) <= np.pi)
                log_jacobian += pt.switch(is_in_period, 0.0, -np.inf)
            values[rv] = rv.type.filter_variable(constrained, allow_convert=True)
    outputs = substitute_values(model, [*values.values(), log_jacobian], values)
    return inputs, [to_tensor(output) for output in outputs]


def substitute_values(model: pm.Model, graphs: list[Any], values: dict[Any, Any]) -> list[Any]:
    """Copy `graphs`, with `values` for the free variables and the data for the observed ones."""
    if not graphs:
        return []
    substituted: list[Any] = replace_rvs_by_values(
        graphs,
        rvs_to_values=model.rvs_to_values | values,
        # PyMC copies the graphs only if rvs_to_transforms is non-empty, even if all are None.
        rvs_to_transforms=dict.fromkeys(model.basic_RVs),
    )
    return substituted


def to_tensor(variable: Any) -> Any:
    """Return a variable as a tensor, without the named dimensions of `pymc.dims`."""
    return pt.as_tensor(variable, allow_xtensor_conversion=True)


def _is_in_transform_range(transform: Any, value: Any, parameters: Sequence[Any]) -> Any:
    """Test a constraint that only the transform may enforce, as for an ordered vector."""
    round_trip = to_tensor(transform.backward(transform.forward(value, *parameters), *parameters))
    value = to_tensor(value)
    return pt.all(abs(round_trip - value) <= _CONSTRAINT_TOLERANCE * (1 + abs(value).max()))


def _create_constrained_inputs(model: pm.Model) -> tuple[dict[str, Any], dict[Any, Any]]:
    """Return an input tensor by name, and the same tensor with its dimensions by free variable."""
    inputs = {rv.name: create_input_tensor(rv) for rv in model.free_RVs}
    return inputs, {rv: attach_dims(inputs[rv.name], rv) for rv in model.free_RVs}


def create_input_tensor(template: Any) -> Any:
    """Return a new tensor variable with the dtype and static shape of `template`."""
    return pt.tensor(dtype=template.type.dtype, shape=template.type.shape)


def attach_dims(tensor: Any, template: Any) -> Any:
    """Give `tensor` the named dimensions of `template`, if that is a `pymc.dims` variable."""
    if hasattr(template.type, "dims"):
        return as_xtensor(tensor, dims=template.type.dims)
    return tensor
