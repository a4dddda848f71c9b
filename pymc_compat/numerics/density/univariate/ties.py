"""Hypotheses of exact ties among noisy log heights, of atoms or of modes.

M jumps when two heights change order, and again when they are exactly equal and share their cells.
Half samples reorder heights but never tie them. So a tie is imposed on a share of the replicates
that equals its posterior probability, and on the estimate if that exceeds one half.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.numerics.density.univariate.padding import stack_padded
from pymc_compat.numerics.replicates import (
    SELECTION_VARIATES,
    compute_replicate_error,
    select_replicates,
)
from pymc_compat.numerics.threads import release_worker_lock

# The priors were tuned on the pairs of benchmarks/pairs.py.
# Prior odds of a tie. Symmetry makes ties common among modes, and the usual distributions of counts
# make them fairly common among adjacent values. Elsewhere they are rare.
MODE_TIE_ODDS, _ADJACENT_TIE_ODDS, _DISTANT_TIE_ODDS = 1.0, 0.15, 0.03
# Prior odds that all masses are equal.
_UNIFORM_ODDS = 0.3
# Symmetry needs a mean on the lattice or midway, and then no skewness. Otherwise the mean is about
# a third of a step off, and the skewness about half a Poisson's.
_SYMMETRY_LOG_ODDS, _SYMMETRY_PRIOR_SDS = np.log([0.25, 0.5]), np.array([1 / 3, 0.5])
# The prior SD of a nonzero difference in log height.
_PRIOR_GAP_SD = 0.5
# The range of the log masses above which they are not tested for equality.
_MAX_UNIFORM_RANGE = 4.0
# The log height that pads a set of atoms: too far below that of any mass to be tied with it.
_PADDING_HEIGHT = -1e9


class AtomReplicates(NamedTuple):
    """A set of atoms to be scored.

    Attributes
    ----------
    steps : array of shape (n_atoms,) or None
        The values in units of their lattice, if they lie on one.
    mass, heights : array of shape (N_REPLICATES, n_atoms)
        Replicates of the empirical masses, and of the log masses after any smoothing.
    """

    steps: FloatArray | None
    mass: FloatArray
    heights: FloatArray


def pool_ties(heights: FloatArray, tie_odds: FloatArray | float) -> FloatArray:
    """Return replicates of log heights in which tied heights are replaced by their weighted mean.

    `heights` has the shape (N_REPLICATES, n) or (N_REPLICATES, n_sets, n). `tie_odds` are the prior
    odds that each height of a set, in descending order, equals the next.
    """
    shape = heights.shape
    order = np.argsort(-heights[0], kind="stable").reshape(-1, shape[-1])
    order += shape[-1] * np.arange(len(order))[:, None]
    ordered = heights.reshape(len(heights), -1).take(order, axis=1)
    gaps = ordered[..., 1:] - ordered[..., :-1]
    log_factors = _compute_log_bayes_factors(gaps[0], compute_replicate_error(gaps), _PRIOR_GAP_SD)
    is_start = np.ones(ordered.shape, dtype=bool)
    is_start[..., 1:] = expit(np.log(tie_odds) + log_factors) < SELECTION_VARIATES[:, None, None]
    groups = is_start.cumsum() - 1
    precision = np.zeros_like(ordered) + 1 / (compute_replicate_error(ordered) ** 2 + 1e-12)
    means = np.bincount(groups, (precision * ordered).ravel())
    means /= np.bincount(groups, precision.ravel())
    pooled = means.take(groups).reshape(len(heights), -1)
    return pooled.take(order.ravel().argsort(), axis=1).reshape(shape)


def score_atoms(atom_sets: Sequence[AtomReplicates]) -> list[FloatArray]:
    """Return replicates of the scores of each set, whose atoms may be tied, symmetric or equal."""
    if not atom_sets:
        return []
    heights = stack_padded([atoms.heights.T for atoms in atom_sets], _PADDING_HEIGHT)
    is_pair = np.array([[atoms.mass.shape[1] < 3] for atoms in atom_sets])
    with release_worker_lock():
        is_adjacent = np.abs(np.diff(np.argsort(-heights[..., 0], kind="stable"))) == 1
        odds = np.where(is_adjacent, _ADJACENT_TIE_ODDS, _DISTANT_TIE_ODDS)
        pooled = pool_ties(heights.transpose(2, 0, 1), np.where(is_pair, _UNIFORM_ODDS, odds))
    return [
        _apply_symmetry_and_uniformity(atoms, pooled[:, row, : atoms.mass.shape[1]])
        for row, atoms in enumerate(atom_sets)
    ]


def _apply_symmetry_and_uniformity(atoms: AtomReplicates, scores: FloatArray) -> FloatArray:
    """Impose each hypothesis on the share of the replicates of `scores` that is its probability."""
    steps, mass, heights = atoms
    if mass.shape[1] < 3:
        return scores
    if steps is not None:
        mirror, probability = _test_symmetry(steps, mass)
        if probability:
            scores = np.where(
                select_replicates(probability), (scores + scores[:, mirror]) / 2, scores
            )
    if probability := _test_uniformity(mass[0], heights):
        scores = np.where(select_replicates(probability), heights[0].mean(), scores)
    return scores


def compute_null_probability(
    odds: float, estimates: FloatArray, errors: FloatArray, prior_sd: float
) -> float:
    """Return the probability that all true values are 0, against independent N(0, prior_sd²)."""
    log_factor = _compute_log_bayes_factors(estimates, errors, prior_sd).sum()
    return float(expit(math.log(odds) + log_factor))


def _compute_log_bayes_factors(
    estimates: FloatArray, errors: FloatArray, prior_sd: FloatArray | float
) -> FloatArray:
    variance = errors**2 + 1e-24
    shrinkage = prior_sd**2 / (prior_sd**2 + variance)
    return np.asarray((np.log1p(prior_sd**2 / variance) - estimates**2 / variance * shrinkage) / 2)


def _passes_chi_squared_test(z_scores: FloatArray) -> bool:
    """Return whether the sum of squares is within 5 SDs of its expectation."""
    return bool(z_scores @ z_scores < len(z_scores) + 5 * math.sqrt(2 * len(z_scores)))


def _test_uniformity(mass: FloatArray, heights: FloatArray) -> float:
    """Return the probability that all masses are equal."""
    if heights[0].max() - heights[0].min() > _MAX_UNIFORM_RANGE:
        return 0.0
    gaps = heights - (heights @ mass / mass.sum())[:, None]
    errors = compute_replicate_error(gaps) + 1e-12
    if errors.max() > 0.5 or not _passes_chi_squared_test(gaps[0] / errors):
        return 0.0
    return compute_null_probability(_UNIFORM_ODDS, gaps[0, 1:], errors[1:], _PRIOR_GAP_SD / 2)


def _test_symmetry(steps: FloatArray, mass: FloatArray) -> tuple[IntArray, float]:
    """Return the index of each value's mirror image, and the probability of symmetry."""
    centered, identity = steps - round(2 * float(mass[0] @ steps)) / 2, np.arange(len(steps))
    squares = centered * centered
    moments = mass.dot(np.array([centered, centered * (squares / (mass[0] @ squares) - 3)]).T)
    log_factors = _compute_log_bayes_factors(
        moments[0], compute_replicate_error(moments), _SYMMETRY_PRIOR_SDS
    )
    probability = math.prod(expit(_SYMMETRY_LOG_ODDS + log_factors).tolist())
    if probability < SELECTION_VARIATES[1]:  # It would select no replicate.
        return identity, 0.0
    mirror = np.minimum(centered.searchsorted(-centered - 0.25), len(steps) - 1)
    mirror = np.where(np.abs(centered[mirror] + centered) < 0.25, mirror, identity)
    gaps = mass - mass.take(mirror, axis=1)
    z_scores = gaps[0] / (compute_replicate_error(gaps) + mass[0].min())
    return mirror, probability * _passes_chi_squared_test(z_scores)
