"""Evaluate graphs in Python, for uses too infrequent to repay compilation to machine code."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm

from pymc_compat.backend.graphs import Point, substitute_values, to_tensor
from pymc_compat.backend.locking import PYTENSOR_LOCK

type InterpretedFunction = Callable[[Point], list[Any]]


def build_interpreted_function(
    inputs: Mapping[str, Any], outputs: list[Any]
) -> InterpretedFunction:
    """Return a thread-safe function from a value of each of `inputs` to those of `outputs`."""
    with PYTENSOR_LOCK:
        function = pm.compile(
            list(inputs.values()), outputs, mode="FAST_COMPILE", on_unused_input="ignore"
        )

    def evaluate_outputs(point: Point) -> list[Any]:
        with PYTENSOR_LOCK, np.errstate(all="ignore"):
            return list(function(*(point[name] for name in inputs)))

    return evaluate_outputs


def build_evaluator(model: pm.Model, names: Sequence[str]) -> Callable[[Point], Point]:
    """Return a function from the free variables to the variables `names`."""
    inputs = {rv: rv.type(name=rv.name) for rv in model.free_RVs}
    outputs = substitute_values(model, [model[name] for name in names], inputs)
    function = build_interpreted_function(
        {rv.name: value for rv, value in inputs.items()}, [to_tensor(output) for output in outputs]
    )
    return lambda point: dict(zip(names, function(point), strict=True))
