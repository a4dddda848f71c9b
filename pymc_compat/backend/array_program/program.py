"""Evaluate a graph of one point at many data sets and points, in bounded memory.

Compiling a log density to machine code takes seconds, and gains nothing when each operation runs
over thousands of points. So the nodes are evaluated one at a time by NumPy (see `operations`).
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pytensor.scalar as ps
from pytensor.graph import Constant
from pytensor.tensor.random.type import RandomType

from pymc_compat.backend.array_program.elementwise import ArrayFunction, build_elementwise_function
from pymc_compat.backend.array_program.operations import (
    Array,
    RandomState,
    add_batch_axes,
    build_node_function,
    is_array_variable,
)
from pymc_compat.backend.array_program.rewrites import get_scalar_op, optimize_graph
from pymc_compat.backend.locking import PYTENSOR_LOCK

# The size of the largest temporary array of one chunk. Measured: smaller chunks lose more to
# Python's overhead per node than they gain from the processor's cache.
CHUNK_ELEMENTS = 2**17
# NumPy's inner loop runs along the points, so a chunk has at least this many if that takes no more
# than MAX_CHUNK_ELEMENTS (32 MB).
MIN_CHUNK_POINTS = 64
MAX_CHUNK_ELEMENTS = 2**22


class _Step(NamedTuple):
    """The computation of one value from the values in the slots `arguments`."""

    function: ArrayFunction
    arguments: tuple[int, ...]
    # For a switch: whether each branch has the core shape of the result, given the condition's.
    # If so, a uniform condition selects it without evaluating the other.
    selectable: tuple[bool, bool] | None = None
    select_branch: Any = None


class ArrayProgram:
    """A thread-safe function of arrays of shape ``(*core, data set or 1, point or 1)``.

    Parameters
    ----------
    inputs, outputs : mapping of key to tensor variable
        The graph of one data set and point. Its only other inputs are constants and random
        generators.
    """

    def __init__(self, inputs: Mapping[Any, Any], outputs: Mapping[Any, Any]) -> None:
        self._steps: dict[int, _Step] = {}
        self._constants: dict[int, Any] = {}
        self._random_slots: list[int] = []
        self._slots: dict[Any, int] = {}
        self._input_slots = {key: self._get_slot(variable) for key, variable in inputs.items()}
        with PYTENSOR_LOCK:
            graph = optimize_graph(list(outputs.values()))
            for node in graph.toposort():
                self._add_node(node)
        self._output_slots = dict(zip(outputs, map(self._get_slot, graph.outputs), strict=True))
        self._plans: dict[Hashable, tuple[Counter[int], int]] = {}

    def _get_slot(self, item: Any) -> int:
        if item not in self._slots:
            slot = self._slots[item] = len(self._slots)
            if isinstance(item, Constant):
                is_array = is_array_variable(item)
                self._constants[slot] = add_batch_axes(item.data) if is_array else item.data
            elif isinstance(getattr(item, "type", None), RandomType) and item.owner is None:
                self._random_slots.append(slot)
        return self._slots[item]

    def _add_node(self, node: Any) -> None:
        step = _Step(build_node_function(node), tuple(map(self._get_slot, node.inputs)))
        if len(node.outputs) > 1:
            self._steps[slot := self._get_slot(node)] = step
            for index, output in enumerate(node.outputs):
                self._steps[self._get_slot(output)] = _Step(itemgetter(index), (slot,))
            return
        if isinstance(get_scalar_op(node.out), ps.Switch):
            condition, *branches = (np.array(x.type.broadcastable, bool) for x in node.inputs)
            first, second = (tuple(condition & b) == node.out.type.broadcastable for b in branches)
            step = step._replace(
                selectable=(first, second),
                select_branch=build_elementwise_function(ps.second, node.out.dtype),
            )
        self._steps[self._get_slot(node.out)] = step

    def evaluate(
        self,
        arrays: Mapping[Any, Array],
        keys: Iterable[Hashable],
        batch_shape: tuple[int, int],
        rng: np.random.Generator | None = None,
    ) -> list[Array]:
        """Return the outputs `keys`, each of shape ``(*core, *batch_shape)``."""
        outputs = tuple(self._output_slots[key] for key in keys)
        inputs = {slot: arrays[key] for key, slot in self._input_slots.items()}
        plan_key = outputs, *(array.shape[:-2] for array in inputs.values())
        with np.errstate(all="ignore"):
            if plan_key not in self._plans:
                self._plans[plan_key] = self._create_plan(inputs, outputs)
            return self._evaluate_chunks(inputs, outputs, self._plans[plan_key], batch_shape, rng)

    def _create_plan(
        self, inputs: dict[int, Array], outputs: tuple[int, ...]
    ) -> tuple[Counter[int], int]:
        """Return the number of uses of each slot, and the number of points in a chunk."""
        use_counts, pending = Counter(outputs), list(set(outputs))
        while pending:
            for slot in self._steps.get(pending.pop(), _Step(list, ())).arguments:
                if slot not in use_counts:
                    pending.append(slot)
                use_counts[slot] += 1
        first = slice(1)
        values = self._select_chunk(inputs, first, first, np.random.default_rng(0))
        self._run_steps(values, list(use_counts), Counter())
        arrays = [values[slot] for slot in use_counts if slot not in self._constants]
        max_size = max([1, *(array.size for array in arrays if isinstance(array, np.ndarray))])
        min_points = min(MIN_CHUNK_POINTS, MAX_CHUNK_ELEMENTS // max_size)
        return use_counts, max(CHUNK_ELEMENTS // max_size, min_points, 1)

    def _evaluate_chunks(
        self,
        inputs: dict[int, Array],
        outputs: tuple[int, ...],
        plan: tuple[Counter[int], int],
        batch_shape: tuple[int, int],
        rng: np.random.Generator | None,
    ) -> list[Array]:
        (set_count, point_count), (use_counts, chunk_size) = batch_shape, plan
        point_step = math.ceil(point_count / math.ceil(point_count / chunk_size))
        set_step = max(chunk_size // point_step, 1)
        shared = self._find_shared_slots(inputs, use_counts) if set_count > set_step else []
        results: list[Array] = []
        for point_start in range(0, point_count, point_step):
            points = slice(point_start, min(point_start + point_step, point_count))
            retained: dict[int, Any] = {}
            for set_start in range(0, set_count, set_step):
                sets = slice(set_start, min(set_start + set_step, set_count))
                values = self._select_chunk(inputs, sets, points, rng) | retained
                # A use count of 0 is never decremented to 0, so those values are not released.
                self._run_steps(values, outputs, dict(use_counts) | dict.fromkeys(shared, 0))
                retained = {slot: values[slot] for slot in shared if slot in values}
                results = results or [
                    np.empty((*values[slot].shape[:-2], *batch_shape), values[slot].dtype)
                    for slot in outputs
                ]
                for result, slot in zip(results, outputs, strict=True):
                    result[..., sets, points] = values[slot]
        return results

    def _find_shared_slots(self, inputs: dict[int, Array], slots: Iterable[int]) -> list[int]:
        """Return the computed values among `slots` that are the same for all data sets."""
        varying = {slot for slot, array in inputs.items() if array.shape[-2] > 1}
        varying.update(self._random_slots)
        for slot, step in self._steps.items():
            if not varying.isdisjoint(step.arguments):
                varying.add(slot)
        return [slot for slot in slots if slot in self._steps and slot not in varying]

    def _select_chunk(
        self, inputs: dict[int, Array], sets: slice, points: slice, rng: np.random.Generator | None
    ) -> dict[int, Any]:
        values = dict(self._constants)
        for slot, array in inputs.items():
            chunk = array[..., sets, :] if array.shape[-2] > 1 else array
            values[slot] = np.ascontiguousarray(
                chunk[..., points] if chunk.shape[-1] > 1 else chunk
            )
        if rng is not None:
            shape = sets.stop - (sets.start or 0), points.stop - (points.start or 0)
            values |= dict.fromkeys(self._random_slots, RandomState(rng, shape))
        return values

    def _run_steps(
        self, values: dict[int, Any], outputs: Sequence[int], remaining_uses: dict[int, int]
    ) -> None:
        """Add `outputs` to `values` on demand, releasing each value after its last use."""
        stack = list(outputs)
        while stack:
            if (slot := stack[-1]) in values:
                stack.pop()
                continue
            function, arguments, selectable, select_branch = self._steps[slot]
            if selectable and arguments[0] in values:
                condition = values[arguments[0]]
                if selectable[0] and condition.all():
                    function, arguments = select_branch, arguments[:2]
                elif selectable[1] and not condition.any():
                    function, arguments = select_branch, arguments[::2]
            for argument in arguments:
                if argument not in values:
                    stack.append(argument)
                    break
            else:
                values[slot] = function(*[values[argument] for argument in arguments])
                for argument in arguments:
                    remaining_uses[argument] -= 1
                    if remaining_uses[argument] == 0:
                        del values[argument]
