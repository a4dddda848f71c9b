"""The expected compatibility of two fits with a common true value."""

import math
from functools import cache

import numpy as np
from scipy.special import entr, ndtr, ndtri

from pymc_compat._typing import FloatArray
from pymc_compat.numerics.density.univariate.marginal import Marginal
from pymc_compat.numerics.hpd.statistics import compute_cell_probabilities

_CENTRAL_PROBABILITIES = np.array([0.05, 0.95])
_NORMAL_CENTRAL_WIDTH = float(np.ptp(ndtri(_CENTRAL_PROBABILITIES)))
# The grid of log SD ratios on which the expected compatibility is tabulated.
_LOG_RATIOS = np.linspace(0, 3.5, 141) ** 2


def compute_robust_sd(marginal: Marginal) -> float:
    """Return the SD of the normal with the same central 90% width; the plain SD if discrete."""
    if marginal.kind == "continuous":
        low, high = marginal.quantile(_CENTRAL_PROBABILITIES)
        return float(high - low) / _NORMAL_CENTRAL_WIDTH
    centres = marginal.knots[:-1] / 2 + marginal.knots[1:] / 2
    scale = np.ptp(centres) or 1.0
    centred = (centres - marginal.mass @ centres) / scale
    return float(scale * math.sqrt(marginal.mass @ centred**2))


def compute_expected_compatibility(
    first: FloatArray, second: FloatArray, n_cells: int, nested: bool
) -> FloatArray:
    """Return the median M of two normal posteriors with these SDs and a common truth.

    Their centres differ with the sum of their variances or, if the second fit's data include the
    first's (`nested`), with the difference of their variances.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        log_ratio = np.log(first) - np.log(second)
    expected = np.interp(
        np.abs(log_ratio), _LOG_RATIOS, _tabulate_median_compatibility(n_cells, -1 if nested else 1)
    )
    if nested:
        expected_if_wider = np.interp(
            -log_ratio, _LOG_RATIOS, _tabulate_median_compatibility(n_cells, 0)
        )
        expected = np.where(log_ratio < 0, expected_if_wider, expected)
    return np.where(np.isfinite(log_ratio), expected, np.nan)


@cache
def _tabulate_median_compatibility(n_cells: int, sign: int) -> FloatArray:
    """Tabulate against the log ratio of the SDs, for a shift of variance 1 + sign * narrow²."""
    narrow_sd = np.exp(-_LOG_RATIOS)[:, None, None]
    shift_sizes = np.linspace(0, 3.3, 67 if n_cells <= 100 else 23)
    shift = shift_sizes[:, None] * abs(sign) * np.sqrt(1 + sign * narrow_sd**2)
    half_widths = ndtri(0.5 + np.arange(1, n_cells) / (2 * n_cells))

    def compute_directed(
        reference_sd: FloatArray | float, other_sd: FloatArray | float
    ) -> FloatArray:
        inside = ndtr((reference_sd * half_widths - shift) / other_sd) - ndtr(
            (-reference_sd * half_widths - shift) / other_sd
        )
        return np.asarray(entr(compute_cell_probabilities(inside)).sum(axis=-1) / math.log(n_cells))

    # M is not monotone in the shift, so the median is taken over its quantiles.
    quantiles = ndtri(0.5 + (np.arange(801) + 0.5) / 1602)
    table = 50 * (compute_directed(1, narrow_sd) + compute_directed(narrow_sd, 1))
    return np.asarray(np.median([np.interp(quantiles, shift_sizes, row) for row in table], axis=-1))
