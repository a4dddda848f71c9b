"""NumPy implementations of PyTensor nodes, for arrays with two trailing batch axes.

A tensor of shape `core` is held as an array of shape ``(*core, data set, point)``, where either
batch axis has length 1 if the tensor does not vary along it. Axis numbers and indices therefore
apply unchanged, NumPy's broadcasting evaluates shared terms once, and every inner loop runs along
the points.
"""

import math
import warnings
from functools import cached_property, singledispatch
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph import Constant
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import ScalarOp, ScalarType
from pytensor.tensor import basic, extra_ops, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape

from pymc_compat.backend.array_program.elementwise import (
    ArrayFunction,
    build_elementwise_function,
    find_scalar_function,
)
from pymc_compat.backend.array_program.linear_algebra import find_matrix_function
from pymc_compat.backend.locking import PYTENSOR_LOCK
from pymc_compat.backend.vectorized_function import BatchedFunction
from pymc_compat.numerics.montecarlo.weighted_quantiles import sum_rows_by_group

type Array = NDArray[Any]


class RandomState(NamedTuple):
    """The value of a random generator variable: the generator, and the batch shape to draw."""

    rng: np.random.Generator
    batch_shape: tuple[int, int]


def add_batch_axes(value: Any) -> Array:
    """Return a tensor that does not vary in the batch."""
    return np.asarray(value)[..., None, None]


def is_array_variable(variable: Any) -> bool:
    """Return whether the value of `variable` is held as an array with batch axes."""
    return isinstance(variable.type, pt.TensorType | ScalarType)


def _is_unbatched(*arrays: Array) -> bool:
    return all(array.shape[-2:] == (1, 1) for array in arrays)


def _get_batch_shape(*arrays: Array) -> tuple[int, ...]:
    return np.broadcast_shapes(*(array.shape[-2:] for array in arrays))


def _broadcast_batches(*arrays: Array) -> list[Array]:
    batch_shape = _get_batch_shape(*arrays)
    return [np.broadcast_to(array, (*array.shape[:-2], *batch_shape)) for array in arrays]


def _get_core(array: Array) -> Any:
    """Return the tensor of the first data set and point, as for a shape or a fixed index."""
    return array[..., 0, 0][()]


class CompiledNode:
    """Evaluates a node that has no NumPy implementation, by compiling it alone."""

    def __init__(self, node: Any) -> None:
        self._node = node
        self._positions = [i for i, x in enumerate(node.inputs) if not isinstance(x, Constant)]

    @cached_property
    def _function(self) -> BatchedFunction:
        arguments, inputs = list(self._node.inputs), {}
        for position in self._positions:
            variable = arguments[position]
            if not is_array_variable(variable):
                raise NotImplementedError(f"{self._node.op} has an input of type {variable.type}")
            is_scalar = isinstance(variable.type, ScalarType)
            tensor = pt.scalar(dtype=variable.dtype) if is_scalar else variable.type()
            inputs[str(position)] = tensor
            arguments[position] = pt.scalar_from_tensor(tensor) if is_scalar else tensor
        with PYTENSOR_LOCK, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Numba will use object mode")
            return BatchedFunction(inputs, self._node.clone_with_new_inputs(arguments).outputs)

    def __call__(self, *arguments: Any) -> Any:
        """Return the node's output, or the list of its outputs if it has several."""
        function = self._function
        arrays = _broadcast_batches(*(arguments[position] for position in self._positions))
        batch_shape = arrays[0].shape[-2:]
        draws = {
            str(position): np.moveaxis(x.reshape(*x.shape[:-2], math.prod(batch_shape)), -1, 0)
            for position, x in zip(self._positions, arrays, strict=True)
        }
        outputs = [
            np.moveaxis(x, 0, -1).reshape(*x.shape[1:], *batch_shape) for x in function(draws)
        ]
        return outputs if len(outputs) > 1 else outputs[0]


def build_node_function(node: Any) -> ArrayFunction:
    """Return a function from the values of a node's inputs to that of its output or outputs."""
    return _build_function(node.op, node) or CompiledNode(node)


@singledispatch
def _build_function(op: Any, node: Any) -> ArrayFunction | None:
    return find_matrix_function(op)


@_build_function.register(Elemwise)
@_build_function.register(ScalarOp)
def _build_elementwise(op: Any, node: Any) -> ArrayFunction | None:
    return build_elementwise_function(getattr(op, "scalar_op", op), node.outputs[0].dtype)


@_build_function.register(CAReduce)
def _build_reduction(op: Any, node: Any) -> ArrayFunction | None:
    if not isinstance(ufunc := find_scalar_function(op.scalar_op), np.ufunc):
        return None
    axes = tuple(range(node.inputs[0].ndim) if op.axis is None else op.axis)
    dtype = node.outputs[0].dtype
    return lambda x: ufunc.reduce(x, axes, dtype)


@_build_function.register(TypeCastingOp)
@_build_function.register(SpecifyShape)
@_build_function.register(basic.ScalarFromTensor)
@_build_function.register(basic.TensorFromScalar)
def _build_identity(op: Any, node: Any) -> ArrayFunction:
    return lambda x, *_: x


@_build_function.register(CheckAndRaise)
def _build_assertion(op: Any, node: Any) -> ArrayFunction:
    """Give NaN where the assertion fails, so that one point cannot abort the batch."""

    def apply_assertion(x: Array, *conditions: Array) -> Array:
        for condition in conditions:
            if x.dtype.kind == "f" and not condition.all():
                x = np.where(condition, x, np.nan)
        return x

    return apply_assertion


@_build_function.register(DimShuffle)
def _build_dimshuffle(op: Any, node: Any) -> ArrayFunction:
    ndim = node.inputs[0].ndim
    order = (*op.shuffle, *op.drop, ndim, ndim + 1)

    def shuffle_axes(x: Array) -> Array:
        shape = [1 if axis == "x" else x.shape[axis] for axis in op.new_order]
        return x.transpose(order).reshape(*shape, *x.shape[-2:])

    return shuffle_axes


@_build_function.register(Shape)
@_build_function.register(Shape_i)
def _build_shape(op: Any, node: Any) -> ArrayFunction:
    index = getattr(op, "i", ...)
    return lambda x: add_batch_axes(np.array(x.shape[:-2], np.int64)[index])


@_build_function.register(Reshape)
def _build_reshape(op: Any, node: Any) -> ArrayFunction:
    return lambda x, shape: x.reshape(*_get_core(shape), *x.shape[-2:])


@_build_function.register(basic.Alloc)
def _build_alloc(op: Any, node: Any) -> ArrayFunction:
    return lambda x, *shape: np.broadcast_to(x, (*map(_get_core, shape), *x.shape[-2:]))


@_build_function.register(basic.AllocEmpty)
def _build_alloc_empty(op: Any, node: Any) -> ArrayFunction:
    return lambda *shape: np.zeros((*map(_get_core, shape), 1, 1), op.dtype)


@_build_function.register(basic.ARange)
def _build_arange(op: Any, node: Any) -> ArrayFunction:
    return lambda *bounds: add_batch_axes(np.arange(*map(_get_core, bounds), dtype=op.dtype))


@_build_function.register(basic.MakeVector)
def _build_make_vector(op: Any, node: Any) -> ArrayFunction:
    return lambda *scalars: np.stack(_broadcast_batches(*scalars))


@_build_function.register(basic.Join)
def _build_join(op: Any, node: Any) -> ArrayFunction:
    return lambda *arrays: np.concatenate(_broadcast_batches(*arrays), op.axis)


@_build_function.register(basic.Split)
def _build_split(op: Any, node: Any) -> ArrayFunction | None:
    if op.len_splits == 1:
        return lambda x, _: x
    return lambda x, sizes: np.split(x, np.cumsum(_get_core(sizes))[:-1], op.axis)


@_build_function.register(extra_ops.CumOp)
def _build_cumulative(op: Any, node: Any) -> ArrayFunction:
    ufunc = np.add if op.mode == "add" else np.multiply
    return lambda x: ufunc.accumulate(x, op.axis)


@_build_function.register(extra_ops.SearchsortedOp)
def _build_searchsorted(op: Any, node: Any) -> ArrayFunction | None:
    if len(node.inputs) > 2 or not isinstance(node.inputs[0], Constant):
        return None
    return lambda edges, values: np.searchsorted(_get_core(edges), values, op.side)


@_build_function.register(basic.ExtractDiag)
def _build_diagonal(op: Any, node: Any) -> ArrayFunction:
    return lambda x: np.moveaxis(x.diagonal(op.offset, op.axis1, op.axis2), -1, -3)


@_build_function.register(Blockwise)
def _build_blockwise(op: Any, node: Any) -> ArrayFunction | None:
    # The matrix functions take leading axes, and so serve for their blockwise forms too.
    return find_matrix_function(op.core_op)


def _get_fixed_index(op: Any, indices: tuple[Array, ...]) -> tuple[Any, ...]:
    return tuple(subtensor.unflatten_index_variables([*map(_get_core, indices)], op.idx_list))


@_build_function.register(subtensor.Subtensor)
@_build_function.register(subtensor.AdvancedSubtensor)
def _build_indexing(op: Any, node: Any) -> ArrayFunction:
    is_gather = all(isinstance(entry, int) for entry in op.idx_list)
    is_gather &= all(index.type.dtype != "bool" for index in node.inputs[1:])
    compiled = CompiledNode(node)

    def apply_index(x: Array, *indices: Array) -> Any:
        if _is_unbatched(*indices):
            return x[_get_fixed_index(op, indices)]
        return _gather(x, [indices[i] for i in op.idx_list]) if is_gather else compiled(x, *indices)

    return apply_index


def _gather(x: Array, indices: list[Array]) -> Array:
    """Index the leading axes by arrays that vary in the batch.

    An index out of range is clipped. It is a discrete value outside its support, where the log
    prior is minus infinity whatever this returns.
    """
    # If no index varies by point, whole rows of points are copied.
    is_by_point = any(index.shape[-1] > 1 for index in indices)
    trailing = np.ix_(*map(range, x.shape[len(indices) : None if is_by_point else -1]))
    leading = []
    for index, length in zip(indices, x.shape, strict=False):
        expanded = np.expand_dims(index, tuple(range(-(x.ndim - len(indices)), -2)))
        leading.append((expanded if is_by_point else expanded[..., 0]).clip(-length, length - 1))
    return np.asarray(x[(*leading, *trailing)])


@_build_function.register(subtensor.IncSubtensor)
@_build_function.register(subtensor.AdvancedIncSubtensor)
def _build_index_update(op: Any, node: Any) -> ArrayFunction:
    accumulates = isinstance(op, subtensor.AdvancedIncSubtensor) and not op.ignore_duplicates
    compiled = CompiledNode(node)

    def update_at_index(x: Array, update: Array, *indices: Array) -> Any:
        if not _is_unbatched(*indices):
            return compiled(x, update, *indices)
        index, result = _get_fixed_index(op, indices), _broadcast_batches(x, update)[0].copy()
        if op.set_instead_of_inc:
            result[index] = update
        elif not accumulates:
            result[index] += update
        elif len(index) == 1 and np.ndim(index[0]) == 1 and index[0].dtype.kind in "iu":
            # A sparse product is several times faster than np.add.at on rows.
            rows = np.broadcast_to(update, (len(index[0]), *result.shape[1:]))
            groups = index[0].astype(np.int64) % len(x)
            totals = sum_rows_by_group(groups, len(x), rows.reshape(len(rows), result[0].size))
            result += totals.reshape(result.shape).astype(result.dtype, copy=False)
        else:
            np.add.at(result, index, update)
        return result

    return update_at_index


@_build_function.register(RandomVariable)
def _build_random_variable(op: Any, node: Any) -> ArrayFunction:
    def draw_values(state: RandomState, size: Array | None, *arguments: Array) -> list[Any]:
        parameters = [np.moveaxis(argument, (-2, -1), (0, 1)) for argument in arguments]
        pairs = zip(parameters, op.ndims_params, strict=True)
        shapes = [parameter.shape[2 : parameter.ndim - ndim] for parameter, ndim in pairs]
        shape = np.broadcast_shapes(*shapes) if size is None else _get_core(size)
        draws = op.rng_fn(state.rng, *parameters, (*state.batch_shape, *shape))
        return [state, np.moveaxis(np.asarray(draws, op.dtype), (0, 1), (-2, -1))]

    return draw_values
