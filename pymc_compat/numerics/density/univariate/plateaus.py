"""Rank the parts of a density that cannot be distinguished from flat by nearness to the median."""

from dataclasses import replace

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.numerics.density.univariate.marginal import Marginal
from pymc_compat.numerics.density.univariate.ties import compute_null_probability
from pymc_compat.numerics.replicates import (
    compute_replicate_error,
    create_replicates,
    select_replicates,
)

# The slope of the score against the rank that breaks the ties of a flat density.
FLAT_TILT = 1e-6
# The central half of a normal falls by 0.23 in log density. A top that falls less may be flat.
_MAX_TOP_DROP = 0.12
# Heuristic prior odds that a segment between bounds or jumps is flat, and that a rounded top is.
_FLAT_SEGMENT_ODDS, _FLAT_TOP_ODDS = 10.0, 0.5
# The prior SD of the coefficients of a parabola that could be mistaken for flat.
_PRIOR_SLOPE_SD = 0.25
# A plateau with this share of the mass is reported in the diagnosis.
_MIN_REPORTED_MASS = 0.2


def rank_plateau(marginal: Marginal, knots: slice) -> Marginal:
    """Break the ties among `knots`, whose scores are equal."""
    return _break_ties(marginal, knots, *_test_flatness(marginal, knots, _FLAT_SEGMENT_ODDS))


def flatten_top(marginal: Marginal) -> Marginal:
    """Make a plateau of the top of a density, if all of its central half is probably flat."""
    score, cdf = marginal.score, marginal.cdf
    first, last = cdf.searchsorted((cdf[-1] / 4, 3 * cdf[-1] / 4))
    level = score.max() - _MAX_TOP_DROP
    if score[first] < level or score[last] < level or last - first < 8:
        return marginal
    top = np.flatnonzero(score >= level)
    knots = slice(top[0], top[-1] + 1)
    probability, parabolas = _test_flatness(marginal, knots, _FLAT_TOP_ODDS)
    if probability < 0.5 or (score[knots] < level).any():
        return marginal
    scores = marginal.scores.copy()
    scores[:, knots] = level + (scores[:, knots] - score[knots]).mean(axis=1, keepdims=True)
    return _break_ties(replace(marginal, scores=scores), knots, probability, parabolas)


def _break_ties(
    marginal: Marginal, knots: slice, flat_probability: float, parabolas: FloatArray
) -> Marginal:
    """Rank by nearness to the median in the flat replicates, and by `parabolas` in the others."""
    ranks = (
        create_replicates(marginal.cdf[knots], marginal.cdf_influences[knots]) / marginal.cdf[-1]
    )
    is_flat = select_replicates(flat_probability)
    is_flat[0] = True
    scores = marginal.scores.copy()
    scores[:, knots] += np.where(
        is_flat, -FLAT_TILT * np.abs(ranks - 0.5), parabolas - parabolas.min(axis=1, keepdims=True)
    )
    is_reported = marginal.cdf[knots.stop - 1] - marginal.cdf[knots.start] > _MIN_REPORTED_MASS
    return replace(marginal, scores=scores, is_flat=marginal.is_flat or bool(is_reported))


def _test_flatness(marginal: Marginal, knots: slice, odds: float) -> tuple[float, FloatArray]:
    """Return the probability that the density is flat on `knots`, and replicates of a parabola."""
    pieces = slice(knots.start, knots.stop - 1)
    cdf = marginal.empirical_cdf[knots]
    mass, total = cdf[1:] - cdf[:-1], cdf[-1] - cdf[0]
    ranks = 2 * (cdf - cdf[0]) / total - 1
    terms = np.array([ranks, ranks**2 - 1 / 3])
    # Both terms are orthogonal to a constant, and their mean squares are 1/3 and 4/45.
    weights = (terms[:, 1:] + terms[:, :-1]) / 2 * [[3], [45 / 4]] / total
    observed = (marginal.log_density + marginal.residual)[pieces]
    coefficients = create_replicates(
        weights @ (mass * (observed - mass @ observed / total)),
        weights @ marginal.mass_influences[pieces],
    )
    errors = compute_replicate_error(coefficients)
    probability = compute_null_probability(odds, coefficients[0], errors, _PRIOR_SLOPE_SD)
    return probability, coefficients @ terms
