"""Carry the methods of each `pm.CustomDist` to another process.

PyMC creates a class for each one and registers its methods by single dispatch. Pickling copies the
class, but not those registrations.
"""

from collections.abc import Callable
from typing import Any

import pymc as pm
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.distribution import _support_point
from pymc.distributions.shape_utils import _change_dist_size
from pymc.logprob.abstract import _logcdf, _logprob
from pytensor.graph.traversal import ancestors

_DISPATCHERS = _logprob, _logcdf, _support_point, _change_dist_size

# The index of a dispatcher, a class, and the method for that class.
type Registration = tuple[int, type, Callable[..., Any]]


def list_custom_methods(model: pm.Model) -> list[Registration]:
    """Return the registered methods of the custom distributions in `model`."""
    classes = dict.fromkeys(
        type(variable.owner.op)
        for variable in ancestors(model.basic_RVs)
        if variable.owner and isinstance(variable.owner.op, CustomDistRV | CustomSymbolicDistRV)
    )
    return [
        (index, op_class, dispatcher.registry[op_class])
        for index, dispatcher in enumerate(_DISPATCHERS)
        for op_class in classes
        if op_class in dispatcher.registry
    ]


def register_custom_methods(registrations: list[Registration]) -> None:
    """Register methods that were pickled together with their model."""
    for index, op_class, method in registrations:
        _DISPATCHERS[index].register(op_class, method)
