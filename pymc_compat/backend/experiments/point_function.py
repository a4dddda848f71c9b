"""Evaluate a log density of one point at many points, for a design with any number of rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.graph import clone_replace, graph_inputs

from pymc_compat._typing import ArrayMapping, FloatArray
from pymc_compat.backend.array_program.program import ArrayProgram
from pymc_compat.backend.vectorized_function import SharedValues


class PointFunction:
    """An `ArrayProgram` whose named inputs and outputs have the leading axes (outcome, point).

    The model's shared variables are read at each call.
    """

    def __init__(self, inputs: Mapping[str, Any], outputs: Sequence[Any]) -> None:
        roots = graph_inputs(outputs)
        self._data = {root: root.type() for root in roots if isinstance(root, SharedVariable)}
        self._output_keys = range(len(outputs))
        graphs = dict(enumerate(clone_replace(list(outputs), self._data)))
        self._program = ArrayProgram({**inputs, **self._data}, graphs)

    def __call__(self, arrays: ArrayMapping, data: SharedValues | None = None) -> list[FloatArray]:
        """Evaluate the outputs. Either leading axis of an input may have length 1."""
        outcome_count, point_count = np.max([array.shape[:2] for array in arrays.values()], axis=0)
        inputs: dict[Any, Any] = {
            name: array.transpose(*range(2, array.ndim), 1, 0) for name, array in arrays.items()
        }
        for shared in self._data:
            value = (data or {}).get(shared, shared.get_value(borrow=True))
            inputs[shared] = np.asarray(value, shared.dtype)[..., None, None]
        # The outcomes are usually the longer axis, so NumPy's inner loops run along them.
        outputs = self._program.evaluate(inputs, self._output_keys, (point_count, outcome_count))
        return [output.transpose(-1, -2, *range(output.ndim - 2)) for output in outputs]
