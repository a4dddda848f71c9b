"""Compile a graph written for one draw, and evaluate it over many draws in bounded memory."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, FunctionGraph, ancestors, clone_replace, graph_inputs
from pytensor.xtensor.vectorization import vectorize_graph

from pymc_compat._typing import ArrayMapping
from pymc_compat.backend.cache import get_or_build
from pymc_compat.backend.graphs import Graph
from pymc_compat.backend.locking import PYTENSOR_LOCK

# Values that override the current ones of a model's shared variables, by variable.
type SharedValues = Mapping[Any, NDArray[Any]]

# Bounds the largest temporary array of one chunk, to 4 MB of float64.
MAX_CHUNK_ELEMENTS = 2**19


class BatchedFunction:
    """A thread-safe compiled function whose inputs and outputs have a leading axis of draws.

    Parameters
    ----------
    inputs : mapping of str to tensor variable
        One draw of each variable. Those that no output uses are dropped.
    outputs : sequence of tensor variables
        The quantities to compute from one draw.
    """

    def __init__(self, inputs: Mapping[str, Any], outputs: Sequence[Any]) -> None:
        with PYTENSOR_LOCK:
            outputs = replace_parameter_checks(outputs)
            roots = list(graph_inputs(outputs))
            self.inputs = {name: value for name, value in inputs.items() if value in roots}
            self._shared_variables = [root for root in roots if isinstance(root, SharedVariable)]
            self._function = self._compile_batched(outputs)
        self._output_ndims = [output.ndim for output in outputs]
        self._intermediate_shapes = {
            variable.type.shape
            for variable in ancestors(outputs)
            if hasattr(variable.type, "shape")
        }
        constant_shapes = [np.shape(root.data) for root in roots if isinstance(root, Constant)]
        self._max_constant_length = max(
            (length for shape in constant_shapes for length in shape), default=1
        )

    def __call__(
        self, arrays: ArrayMapping, data: SharedValues | None = None
    ) -> list[NDArray[Any]]:
        """Evaluate the outputs at every draw of `arrays`."""
        n_draws = len(next(iter(arrays.values())))
        draws = [(arrays[name], variable.dtype) for name, variable in self.inputs.items()]
        shared_values = [
            shared.type.filter((data or {}).get(shared, shared.get_value()), allow_downcast=True)
            for shared in self._shared_variables
        ]
        chunk_size = self._compute_chunk_size([array[0] for array, _ in draws] + shared_values)
        results: list[NDArray[Any]] = []
        for start in range(0, n_draws, chunk_size):
            rows = slice(start, start + chunk_size)
            chunk = [np.array(array[rows], dtype, order="C") for array, dtype in draws]
            with PYTENSOR_LOCK, np.errstate(all="ignore"):
                values = self._function(*chunk, *shared_values)
            results = results or [
                np.empty((n_draws, *value.shape[value.ndim - ndim :]), value.dtype)
                for value, ndim in zip(values, self._output_ndims, strict=True)
            ]
            for result, value in zip(results, values, strict=True):
                result[rows] = value
        return results

    def _compile_batched(self, outputs: Sequence[Any]) -> Any:
        """Compile a function of the batched inputs, followed by the shared variables' values."""
        batched_inputs = {
            variable: pt.tensor(dtype=variable.dtype, shape=(None, *variable.type.shape))
            for variable in self.inputs.values()
        }
        data_inputs = {shared: shared.type() for shared in self._shared_variables}
        outputs = vectorize_over_draws(clone_replace(outputs, data_inputs), batched_inputs)
        return pm.compile(
            [*batched_inputs.values(), *data_inputs.values()],
            outputs,
            on_unused_input="ignore",
            trust_input=True,
        )

    def _compute_chunk_size(self, arguments: Sequence[Any]) -> int:
        """Return the draws per chunk, assuming that unknown axes are as long as any known one."""
        lengths = [length for argument in arguments for length in np.shape(argument)]
        max_length = max([self._max_constant_length, *lengths])
        max_size = max(
            math.prod(length or max_length for length in shape)
            for shape in self._intermediate_shapes
        )
        return max(MAX_CHUNK_ELEMENTS // max(max_size, 1), 1)


def compile_batched_function(
    model: pm.Model, build: Callable[..., Graph], *arguments: Hashable
) -> BatchedFunction:
    """Compile the graph ``build(model, *arguments)``, or return it from the cache."""
    return get_or_build(
        model,
        (BatchedFunction, build, arguments),
        lambda: BatchedFunction(*build(model, *arguments)),
        depends_on_data=False,
    )


def vectorize_over_draws(outputs: Sequence[Any], batched_inputs: Mapping[Any, Any]) -> list[Any]:
    """Replace inputs by tensors with a leading axis of draws; `pymc.dims` graphs are allowed."""
    if not batched_inputs:
        return list(outputs)
    return list(vectorize_graph(outputs, batched_inputs, new_tensor_dims=["draw"]))


def replace_parameter_checks(outputs: Sequence[Any]) -> list[Any]:
    """Copy a graph, with each of PyMC's parameter assertions replaced by a switch to -inf.

    A vectorized assertion tests the whole batch, so one invalid draw would make all of them -inf.
    """
    graph = FunctionGraph(outputs=outputs, clone=True, copy_inputs=False, copy_orphans=False)
    for node in graph.toposort():
        if getattr(node.op, "can_be_replaced_by_ninf", False):
            log_density, *conditions = node.inputs
            switched = pt.switch(pt.all(conditions), log_density, -np.inf)
            graph.replace(node.out, switched.astype(log_density.dtype), import_missing=True)
    return list(graph.outputs)
