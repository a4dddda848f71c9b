"""The data of a model that a scenario or a simulated trial can replace."""

from collections.abc import Iterable
from typing import Any

import pymc as pm
from numpy.typing import NDArray
from pytensor.compile import SharedVariable
from pytensor.graph.traversal import ancestors

from pymc_compat.backend.data_roles import DataRoles
from pymc_compat.backend.likelihood_terms import get_observed_data
from pymc_compat.errors import InputError

type Shapes = dict[str, tuple[int, ...]]


def find_replaceable_shapes(model: pm.Model, roles: DataRoles) -> Shapes:
    """Return the shapes of the `pm.Data` and of the historical observed variables.

    A `pm.Data` that holds observations is omitted: it is replaced through its observed variable.
    """
    containers = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    # PyMC wraps the container in a cast if its dtype differs from the variable's.
    containers += [source for value in containers if value.owner for source in value.owner.inputs]
    observed = get_observed_data(model)
    # The data of a frozen model are constants.
    mutable = [data for data in model.data_vars if isinstance(data, SharedVariable)]
    return {
        **{data.name: data.get_value().shape for data in mutable if data not in containers},
        **{name: observed[name].shape for name in roles.historical if name in observed},
    }


def find_data_inputs(model: pm.Model, terms: Iterable[str]) -> set[str]:
    """Return the `pm.Data` on which `terms` depend, directly or through priors."""
    inputs = set(ancestors([model[name] for name in terms]))
    return {data.name for data in model.data_vars if data in inputs}


def find_current_only_shapes(model: pm.Model, roles: DataRoles) -> Shapes:
    """Return the shapes of the replaceable data on which only the current likelihood depends.

    The data of a term with both historical and current rows are included.
    """
    others = [x.name for x in (*model.basic_RVs, *model.potentials) if x.name not in roles.current]
    exclusive = find_data_inputs(model, roles.current) - find_data_inputs(model, others)
    shapes = find_replaceable_shapes(model, roles)
    return {name: shape for name, shape in shapes.items() if name in exclusive}


def cast_to_variable_dtype(value: NDArray[Any], variable: Any, source_name: str) -> NDArray[Any]:
    """Cast `value`; raise `InputError`, naming `source_name`, if that would truncate it."""
    cast = value.astype(variable.dtype, copy=False)
    if cast.dtype.kind != "f" and (truncated := value[cast != value]).size:
        raise InputError(f"{source_name} must give {variable.name!r} integers, not {truncated[0]}.")
    return cast
