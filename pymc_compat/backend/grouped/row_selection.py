"""Rewrite ``graph[indices]`` so that only the selected rows are computed.

The index is moved towards the inputs through elementwise operations, reductions, matrix products
and other indices. At any other operation it is applied to the result, which is correct but
computes every row.
"""

from typing import Any

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import subtensor
from pytensor.tensor.basic import Join, MakeVector, ScalarFromTensor
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import SpecifyShape


def select_rows(graph: Any, indices: Any) -> Any:
    """Return a graph equal to ``graph[indices]``, for a vector of indices.

    A parameter check then covers the selected rows only.
    """
    return _RowSelector(indices).select(graph, 0)


class _RowSelector:
    """Applies one index vector, once to each axis of each variable that needs it."""

    def __init__(self, indices: Any) -> None:
        self._indices = indices
        self._selected: dict[tuple[Any, int], Any] = {}

    def select(self, variable: Any, axis: int) -> Any:
        """Return `variable` indexed along `axis`."""
        if (variable, axis) not in self._selected:
            result = None
            if variable.owner is not None and len(variable.owner.outputs) == 1:
                result = self._move_index(variable.owner, axis)
            if result is None:
                result = pt.moveaxis(pt.moveaxis(variable, axis, 0)[self._indices], 0, axis)
            # Dropping a SpecifyShape can lose the length 1 that broadcasting requires.
            lost_axes = [
                index
                for index, length in enumerate(variable.type.shape)
                if index != axis and length == 1 != result.type.shape[index]
            ]
            self._selected[variable, axis] = pt.specify_broadcastable(result, *lost_axes)
        return self._selected[variable, axis]

    def _move_index(self, node: Any, axis: int) -> Any:
        """Return the node's output as computed from indexed inputs, or None if it cannot be."""
        op, (first, *others) = node.op, node.inputs
        if node.out.type.shape[axis] == 1:
            return None
        match op:
            case Elemwise():
                return op(
                    *(x if x.type.shape[axis] == 1 else self.select(x, axis) for x in node.inputs)
                )
            case SpecifyShape():
                return self.select(first, axis)
            case DimShuffle():
                return self.select(first, op.new_order[axis]).dimshuffle(op.new_order)
            case CAReduce():
                retained_axes = [index for index in range(first.ndim) if index not in op.axis]
                return op(self.select(first, retained_axes[axis]))
            case CheckAndRaise():
                return op(self.select(first, axis), *map(self._restrict_condition, others))
            case Join() if op.axis != axis:
                return op(*(self.select(x, axis) for x in node.inputs))
            case subtensor.Subtensor() | subtensor.AdvancedSubtensor():
                return self._compose_indices(node, axis)
        if isinstance(getattr(op, "core_op", op), Dot) and node.out.ndim == 2:
            operands = list(node.inputs)
            operands[axis] = self.select(operands[axis], axis)
            return op(*operands)
        return None

    def _compose_indices(self, node: Any, axis: int) -> Any:
        array, *flat_indices = node.inputs
        entries = list(subtensor.unflatten_index_variables(flat_indices, node.op.idx_list))
        entries += [slice(None)] * (array.ndim - len(entries))
        arrays = [i for i, x in enumerate(entries) if not isinstance(x, slice) and x.ndim]
        if not arrays:
            source_axis = [i for i, x in enumerate(entries) if isinstance(x, slice)][axis]
            if entries[source_axis] != slice(None):
                return None
            return self.select(array, source_axis)[tuple(entries)]
        if arrays != [0] or entries[0].dtype == "bool" or axis >= entries[0].ndim:
            return None
        composed = self.select(entries[0], axis)
        if composed.ndim > 1:
            return array[composed, *entries[1:]]
        return select_rows(array, composed)[:, *entries[1:]]

    def _restrict_condition(self, condition: Any) -> Any:
        """Apply the index to those parts of a scalar condition that test selected variables."""
        if (node := condition.owner) is None:
            return condition
        if isinstance(node.op, CAReduce) and isinstance(node.op.scalar_op, ps.AND):
            if (axis := self._find_selected_axis(node.inputs[0])) is not None:
                return node.op(self.select(node.inputs[0], axis))
        elif not isinstance(node.op, MakeVector | ScalarFromTensor):
            return condition
        return node.op(*map(self._restrict_condition, node.inputs))

    def _find_selected_axis(self, variable: Any) -> int | None:
        for axis in range(variable.ndim):
            if (variable, axis) in self._selected:
                return axis
        if variable.owner is None or not isinstance(variable.owner.op, Elemwise):
            return None
        axes = map(self._find_selected_axis, variable.owner.inputs)
        return next((axis for axis in axes if axis is not None), None)
