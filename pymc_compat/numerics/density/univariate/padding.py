"""Stack arrays of unequal lengths, so that one NumPy call can process all of them."""

from collections.abc import Sequence

import numpy as np

from pymc_compat._typing import FloatArray


def stack_padded(arrays: Sequence[FloatArray], fill: float = 0.0) -> FloatArray:
    """Stack `arrays` on a new first axis, after extending their own first axes with `fill`."""
    stacked = np.full((len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]), fill)
    for row, array in zip(stacked, arrays, strict=True):
        row[: len(array)] = array
    return stacked
