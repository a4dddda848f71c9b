"""Two hypotheses about modes that a smooth fit cannot express: a tie, and a mode at a bound."""

from dataclasses import replace

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import expit

from pymc_compat.numerics.density.univariate.log_density_regression import LogDensityFit
from pymc_compat.numerics.density.univariate.marginal import Marginal
from pymc_compat.numerics.density.univariate.plateaus import FLAT_TILT
from pymc_compat.numerics.density.univariate.ties import MODE_TIE_ODDS, pool_ties
from pymc_compat.numerics.replicates import compute_replicate_error, select_replicates

# A lighter mode has a negligible effect on the cells (heuristic).
MIN_MODE_MASS = 0.03
# Modes whose heights are this many standard errors apart are not tied.
_DISTINCT_Z = 4.0
# The log odds of a mode at a bound when the fit peaks there, and their decrease per unit of mass
# between the bound and the fitted peak. Tuned on the development set of benchmarks/calibration.py.
_BOUND_LOG_ODDS, _BOUND_LOG_ODDS_SLOPE = 4.0, 17.0
# The hypothesis is tested if the second bin from an end is within this of the highest log density.
_MAX_BOUND_DROP = 1.0


def pool_tied_modes(marginal: Marginal) -> Marginal:
    """Give modes one height in the share of the replicates that is the probability of their tie."""
    score = marginal.score
    rises = score[1:] - score[:-1]
    is_start = marginal.cdf[1:] == marginal.cdf[:-1]
    is_start[:-1] |= (rises[:-1] < 0) & (rises[1:] > 0)
    if not is_start.any():
        return marginal
    basins = np.append(0, is_start.cumsum())
    heavy = np.flatnonzero(np.bincount(basins[1:], marginal.mass) > MIN_MODE_MASS)
    modes = np.where(basins == heavy[:, None], score, -np.inf).argmax(axis=1)
    # A density that still increases at its bound may have a pole, which has no height to compare.
    is_at_bound = (modes == 0) | (modes == len(rises))
    modes = modes[~is_at_bound | (np.abs(rises.take(modes, mode="clip")) < 1e-8)]
    if len(modes) < 2:
        return marginal
    heights = marginal.scores[:, modes]
    gaps = heights[:, :, None] - heights[:, None]
    is_close = (np.abs(gaps[0]) < _DISTINCT_Z * compute_replicate_error(gaps)).any(axis=1)
    if not is_close.any():
        return marginal
    shifts = pool_ties(heights[:, is_close], MODE_TIE_ODDS) - heights[:, is_close]
    return replace(
        marginal, scores=marginal.scores + shifts @ (basins == basins[modes[is_close], None])
    )


def move_mode_to_bound(marginal: Marginal, fit: LogDensityFit) -> Marginal:
    """Rank a bound highest in the share of replicates that is the probability of a mode there.

    A free fit of a monotone density often peaks slightly inside its bound, which would put the
    bound in a late cell. The evidence against a mode at the bound is the chi-squared distance of
    `fit` from the nearest curve that is monotone between that bound and the peak, plus the
    squared z-score of the fitted rise from the bound to the peak.
    """
    log_density = fit.log_density
    if len(log_density) < 4:
        return marginal
    peak_height = log_density.max()
    candidates = []
    for step in (1, -1):
        heights = log_density[::step]
        if heights[1] > peak_height - _MAX_BOUND_DROP:
            stop = heights.argmax() + 1
            precision = fit.precision[::step][:stop]
            monotone = isotonic_regression(heights[:stop], weights=precision, increasing=False).x
            chi_squared = precision @ (heights[:stop] - monotone) ** 2 / fit.design_effect
            offset = marginal.mass[::step][: stop - 1].sum() / marginal.cdf[-1]
            log_odds = _BOUND_LOG_ODDS - _BOUND_LOG_ODDS_SLOPE * offset - chi_squared / 2
            candidates.append((log_odds, step))
    if not candidates:
        return marginal
    log_odds, step = max(candidates)

    # Views in which the bound is on the left. Modes beyond the peak's own are left unchanged.
    scores = marginal.scores.copy()
    oriented, cdf = scores[:, ::step], marginal.cdf[::step]
    peak = oriented[0].argmax()
    stop = peak + np.append(oriented[0, peak:] < oriented[0, peak] - 0.5, True).argmax()
    peaks = oriented[:, :stop].argmax(axis=1)[:, None]
    peak_scores = oriented[:, :stop].max(axis=1, keepdims=True)
    rises = peak_scores[:, 0] - oriented[:, 0]
    log_odds -= (rises[0] / (compute_replicate_error(rises) + 1e-12)) ** 2 / 2
    # The replicates with the largest rises keep their peaks. Others may be monotone already, and
    # would then leave the alternative, a mode inside the bound, out of the error.
    order = np.append(0, 1 + (-rises[1:]).argsort(kind="stable"))
    is_selected = select_replicates(expit(log_odds))[order.argsort()]
    is_raised = is_selected & (np.arange(len(cdf)) < peaks)
    raised = peak_scores + FLAT_TILT * np.abs(cdf - cdf[peaks])
    np.copyto(oriented, raised, where=is_raised)
    return replace(marginal, scores=scores)
