"""Type aliases that more than one package uses."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

type FloatArray = NDArray[np.float64]
type IntArray = NDArray[np.int64]
type BoolArray = NDArray[np.bool_]

# Arrays by variable name.
type ArrayMapping = Mapping[str, NDArray[Any]]
type ArrayDict = dict[str, NDArray[Any]]
# The columns of a result table, by column name.
type Columns = dict[str, Any]

type Names = str | Iterable[str]
# Terms; or by term the mask of its historical rows (None for all), or a mask for each study.
type Historical = Names | Mapping[str, ArrayLike | Mapping[Any, ArrayLike] | None]
# By term, a weight for each row.
type RowWeights = Mapping[str, ArrayLike]
type FilePath = str | os.PathLike[str]
type RandomSeed = int | Sequence[int] | np.random.Generator | np.random.SeedSequence | None
