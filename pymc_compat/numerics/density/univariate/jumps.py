"""Detection of a discontinuity in a density, which no smooth curve can fit."""

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.numerics.density.univariate.log_density_regression import (
    LogDensityFit,
    fit_log_densities,
)
from pymc_compat.numerics.density.univariate.spacings import Bins

# Heuristics: the z-score at which a jump is tested with two more fits, the reduction in cost that
# those must achieve, and the number of bins that each side needs.
_CANDIDATE_Z, _JUMP_PENALTY, _MIN_SIDE_BINS = 3.0, 10.0, 8


def find_discontinuity(values: FloatArray, mass: FloatArray, bins: Bins, fit: LogDensityFit) -> int:
    """Return the index at which to split `values` if a fit on each side is better, or else 0."""
    edge, jump = _find_candidate(fit)
    if not edge:
        return 0
    # The two bins beside the edge may contain the jump, so neither side includes them.
    ranges = (0, edge - 1), (edge + 1, len(bins.mass))
    left, right = fit_log_densities([bins.select_range(*side) for side in ranges])
    split_cost = left.compute_cost(fit.design_effect) + right.compute_cost(fit.design_effect)
    included = np.concatenate([np.arange(*side) for side in ranges])
    improvement = fit.compute_cost(fit.design_effect, included) - split_cost
    before, after = left.log_density[-1], right.log_density[0]
    if improvement < _JUMP_PENALTY or (after - before) / jump < 0.5:
        return 0
    # The maximum-likelihood change point between two constant densities.
    start, stop = np.searchsorted(values, bins.knots[[edge - 2, edge + 2]])
    cumulative, widths = mass[start:stop].cumsum(), values[start:stop] - values[start]
    log_likelihood = cumulative * (before - after) - widths * (np.exp(before) - np.exp(after))
    return int(start + log_likelihood.argmax() + (before > after))


def _find_candidate(fit: LogDensityFit) -> tuple[int, float]:
    """Return the edge where lines from both sides differ most significantly, and the difference."""
    cumulative_precision = np.append(0, fit.precision.cumsum())
    totals = np.append(0, (fit.precision * (fit.log_density + fit.residual)).cumsum())
    candidate, max_z = (0, 0.0), _CANDIDATE_Z
    contrast = np.array([0.5, -1.5, 1.5, -0.5])
    for width in (2, 4, 8):
        margin = max(2 * width, _MIN_SIDE_BINS)
        edges = np.arange(margin, len(totals) - margin)
        windows = edges[:, None] + width * np.arange(-2, 3)
        precision = np.diff(cumulative_precision[windows])
        jumps = np.diff(totals[windows]) / precision @ contrast
        z = np.abs(jumps) / np.sqrt(1 / precision @ contrast**2)
        if z.max(initial=0) > max_z:
            candidate, max_z = (int(edges[z.argmax()]), float(jumps[z.argmax()])), z.max()
    return candidate
