"""The record of what one rule concluded from one trial."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

# A structured array with the fields of `OUTCOME_DEFAULTS`.
type Outcomes = NDArray[np.void]

# The names are columns of `OperatingCharacteristics.trials` and keys of stored checkpoints.
OUTCOME_DEFAULTS: Mapping[str, Any] = {
    "rejected": False,
    "probability": np.nan,
    "mcse_probability": 0.0,
    "estimate": np.nan,
    "mcse_estimate": 0.0,
    "lower": np.nan,
    "upper": np.nan,
    "a0": np.nan,
    "mcse_a0": 0.0,
    "reversal_rate": 0.0,
    "shared": False,
    "failed": False,
    "diagnosis": "",
    "other_criteria_met": True,
    "shared_mcse_probability": 0.0,
    "shared_mcse_estimate": 0.0,
}
_DTYPE = np.dtype([(k, object if x == "" else type(x)) for k, x in OUTCOME_DEFAULTS.items()])


def create_outcomes(shape: int | tuple[int, ...], **columns: Any) -> Outcomes:
    """Return outcomes with the values `columns`, and the defaults in the other fields."""
    outcomes = np.empty(shape, _DTYPE)
    for name, values in {**OUTCOME_DEFAULTS, **columns}.items():
        outcomes[name] = values
    return outcomes
