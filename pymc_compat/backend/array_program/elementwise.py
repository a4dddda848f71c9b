"""NumPy implementations of PyTensor's scalar operations."""

from collections.abc import Callable
from functools import partial, reduce
from operator import attrgetter
from typing import Any

import numpy as np
import pytensor.scalar as ps
from numpy.typing import NDArray
from scipy import special

from pymc_compat.numerics import simd_functions

type ArrayFunction = Callable[..., Any]


def _broadcast_core_axes(template: NDArray[Any], values: NDArray[Any]) -> NDArray[Any]:
    """Broadcast `values` against the core axes of `template`, and keep its batch axes."""
    pairs = zip(template.shape[:-2], values.shape[:-2], strict=True)
    shape = tuple(first if second == 1 else second for first, second in pairs)
    if shape == values.shape[:-2]:
        return values
    return np.broadcast_to(values, (*shape, *values.shape[-2:]))


_FUNCTIONS: dict[type, ArrayFunction] = {
    ps.Exp: simd_functions.exp,
    ps.Expm1: simd_functions.expm1,
    ps.Log: simd_functions.log,
    ps.Log1p: simd_functions.log1p,
    ps.Sigmoid: simd_functions.expit,
    ps.Softplus: simd_functions.softplus,
    ps.GammaLn: simd_functions.gammaln,
    ps.Log1mexp: simd_functions.log1mexp,
    ps.Pow: simd_functions.power,
    ps.TriGamma: partial(special.polygamma, 1),
    ps.Clip: np.clip,
    ps.Cast: np.asarray,
    ps.Identity: np.asarray,
    ps.Second: _broadcast_core_axes,
}
# Their first argument does not have the dtype of the result.
_SELECTORS = (ps.Switch, ps.Second)


def find_scalar_function(scalar_op: Any) -> ArrayFunction | None:
    """Return the array function that implements `scalar_op`, if there is one."""
    if type(scalar_op) in _FUNCTIONS:
        return _FUNCTIONS[type(scalar_op)]
    if specification := getattr(scalar_op, "nfunc_spec", None):
        module, _, name = specification[0].rpartition(".")
        function: ArrayFunction = getattr(special if module else np, name)
        return function
    return None


def build_elementwise_function(scalar_op: Any, dtype: str) -> ArrayFunction | None:
    """Return a function that applies `scalar_op` to any number of arrays, in the type `dtype`."""
    if (function := find_scalar_function(scalar_op)) is None:
        return None
    first_cast = int(isinstance(scalar_op, _SELECTORS))
    is_cast = dtype != "bool" or isinstance(scalar_op, ps.Cast)
    is_variadic = isinstance(scalar_op, ps.Add | ps.Mul)

    def apply_elementwise(*arrays: NDArray[Any]) -> Any:
        operands = list(arrays)
        if is_cast:
            operands[first_cast:] = [x.astype(dtype, copy=False) for x in arrays[first_cast:]]
        if is_variadic:
            # Combining the small operands first minimizes the passes over a large one.
            return reduce(function, sorted(operands, key=attrgetter("size")))
        return function(*operands)

    return apply_elementwise
