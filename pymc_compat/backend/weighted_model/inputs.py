"""The values that select posteriors of a weighted model."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pymc_compat._typing import ArrayDict, ArrayMapping, BoolArray, FloatArray


@dataclass(frozen=True, eq=False)
class ModelInputs:
    """A batch of inputs, each of which selects one posterior.

    Attributes
    ----------
    powers : array of shape (input, group)
        The power of each group's likelihood.
    data : mapping of str to array of shape (input or 1, ...)
        Values that replace those of observed variables and `pm.Data`.
    row_weights : mapping of str to array of shape (input or 1, row)
        By term, factors on the log likelihood of each row.
    masked : array of shape (input, dimension), optional
        Coordinates whose prior is replaced by a standard normal. The inference engine sets it.
    """

    powers: FloatArray
    data: ArrayMapping = field(default_factory=dict)
    row_weights: ArrayMapping = field(default_factory=dict)
    masked: BoolArray | None = None

    def __len__(self) -> int:
        return len(self.powers)

    def __getitem__(self, index: Any) -> ModelInputs:
        """Select inputs by a slice, indices or a mask. An integer gives a batch of one."""
        rows: Any = [index] if isinstance(index, int | np.integer) else index

        def select_rows(arrays: ArrayMapping) -> ArrayDict:
            return {name: x if len(x) == 1 else x[rows] for name, x in arrays.items()}

        masked = None if self.masked is None else self.masked[rows]
        return ModelInputs(
            self.powers[rows], select_rows(self.data), select_rows(self.row_weights), masked
        )
