"""Cochran's Q for posteriors of any shape, for all studies and with each one left out.

Q is the minimum over θ of Σ zᵢ(θ)², where zᵢ is study i's normal score. For normal posteriors this
is the statistic of Cochran (1954, Biometrics 10:101). Under a common true value, Q of J studies is
approximately χ² with J - 1 degrees of freedom, and the fall in Q from leaving one out is χ² with 1.
"""

from typing import NamedTuple

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.numerics.conflict.continuity import shrink_short_tail_scores
from pymc_compat.numerics.conflict.normal_scores import NormalScoreCurves

# Limits the work to that of the pairwise matrix. The curves of ten studies have fewer nodes.
_MAX_GRID_POINTS = 512


class Heterogeneity(NamedTuple):
    """Q with its MCSE, and per study: Q without it, and the root of the fall in Q with its MCSE."""

    q: float
    q_mcse: float
    q_without: FloatArray
    distances: FloatArray
    distance_mcses: FloatArray


def estimate_heterogeneity(curves: NormalScoreCurves) -> Heterogeneity:
    """Compute the statistics from one curve per study."""
    study_count = len(curves.quantiles)
    # Row 0 includes every study, and row 1 + j all except study j.
    inclusion = np.vstack([np.ones(study_count), 1 - np.eye(study_count)])
    scores = _minimize_squared_scores(curves, inclusion) * inclusion
    q_values = np.square(scores).sum(axis=1)
    # By the envelope theorem, the minimizing θ contributes no first-order error.
    influences = 2 * scores.T[..., None] * curves.interpolate_influences(scores.T)
    q_mcse = np.linalg.norm(influences[:, 0])
    fall_mcses = np.linalg.norm(influences[:, :1] - influences[:, 1:], axis=(0, 2))
    distances = np.sqrt(np.maximum(q_values[0] - q_values[1:], 0))
    distance_mcses = fall_mcses / (2 * np.maximum(distances, 1e-6))
    return Heterogeneity(float(q_values[0]), float(q_mcse), q_values[1:], distances, distance_mcses)


def _minimize_squared_scores(curves: NormalScoreCurves, inclusion: FloatArray) -> FloatArray:
    """Return every study's score at the θ that minimizes each row's sum of included squares."""
    # The minimum lies between the extreme medians. Between neighbouring nodes all scores are
    # linear in θ, so the sum is a quadratic that is minimized exactly.
    (medians,) = curves.get_quantiles(0)
    grid = np.unique(curves.quantiles.clip(medians.min(), medians.max()))
    indices = np.linspace(0, len(grid) - 1, np.clip(len(grid), 2, _MAX_GRID_POINTS))
    grid = grid[indices.round().astype(int)]
    grid_scores = curves.compute_scores(np.broadcast_to(grid, (len(medians), len(grid))))
    # The first-order continuity correction is common to like studies, and θ absorbs it.
    grid_scores = shrink_short_tail_scores(curves.compute_skewness()[:, None], grid_scores)
    starts, changes = grid_scores[:, :-1], np.diff(grid_scores)
    constant, linear, quadratic = (
        inclusion @ terms for terms in (starts**2, starts * changes, changes**2)
    )
    fractions = np.clip(-linear / np.where(quadratic > 0, quadratic, np.inf), 0, 1)
    segments = (constant + fractions * (2 * linear + fractions * quadratic)).argmin(axis=1)
    best_fractions = fractions[np.arange(len(inclusion)), segments]
    return np.asarray((starts[:, segments] + best_fractions * changes[:, segments]).T)
