"""P-values with Monte Carlo standard errors."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc

from pymc_compat._typing import FloatArray


class PValueEstimate(NamedTuple):
    """P-values and their MCSEs, in arrays of the same shape."""

    value: FloatArray
    mcse: FloatArray


def compute_chi_p_value(
    distance: ArrayLike, distance_mcse: ArrayLike, degrees_of_freedom: int = 1
) -> PValueEstimate:
    """Return P(χ² > `distance`²), with half of the larger change over two MCSEs as its MCSE.

    The delta method would understate the error of a small p-value, which is convex in `distance`.
    """
    distance, margin = np.asarray(distance), 2 * np.asarray(distance_mcse)
    upper, value, lower = (
        chdtrc(degrees_of_freedom, np.maximum(distance + offset, 0) ** 2)
        for offset in (-margin, 0, margin)
    )
    return PValueEstimate(value, np.maximum(upper - value, value - lower) / 2)
