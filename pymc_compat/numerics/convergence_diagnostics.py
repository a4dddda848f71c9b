"""Rank-normalised effective sample size (ESS) and split R-hat, from batch influences.

The definitions are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021, Bayesian
Analysis 16:667), with batch means in place of the autocorrelation function.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy.special import ndtri

from pymc_compat._typing import FloatArray
from pymc_compat.numerics.batch_means import N_BATCHES
from pymc_compat.numerics.density.univariate.grouped_sample import group_draws
from pymc_compat.numerics.density.univariate.marginal import Marginal

# Ranks are clipped to this distance from 0 and 1, which keeps their normal scores finite.
_MIN_RANK = 6e-5
# Draws without a fitted density are grouped into this many bins of equal probability.
_RANK_BINS = 128


def compute_rank_influences(marginals: Sequence[Marginal]) -> FloatArray:
    """Return the influences of the mean normal score of the ranks, and of the folded ranks.

    The shape is (n_marginals, 2, N_BATCHES). For n independent draws, the squares along the last
    axis sum to 1 / n.
    """
    return _compute_score_influences([(item.cdf, item.cdf_influences) for item in marginals])


def compute_rank_influences_from_draws(draws: FloatArray) -> FloatArray:
    """Return the rank influences of draws in chain-major order, without fitting a density."""
    sample = group_draws(draws)
    bins = ((sample.mass.cumsum() - sample.mass / 2) * _RANK_BINS).astype(np.int64) + 1
    cdf = np.bincount(bins, sample.mass, _RANK_BINS + 1).cumsum()
    cdf_influences = sample.compute_bin_influences(bins, len(cdf)).cumsum(axis=0)
    return np.asarray(_compute_score_influences([(cdf, cdf_influences)])[0])


def compute_bulk_ess(influences: FloatArray) -> FloatArray:
    """Return the bulk ESS from `compute_rank_influences`, stacked on any leading axes."""
    return np.asarray(1 / (np.square(influences[..., 0, :]).sum(axis=-1) + 1e-300))


def compute_r_hat(influences: FloatArray, n_chains: int, n_draws: int) -> FloatArray:
    """Return the larger of the bulk and the folded split R-hat from `compute_rank_influences`."""
    halves = _create_half_chain_matrix(n_chains)
    n_halves = halves.shape[1]
    between = np.square(influences @ halves).mean(axis=-1) * (N_BATCHES - 1) / N_BATCHES
    within = np.maximum(1 - between, 1e-12)
    length = max(n_draws / n_halves, 2)
    ratio = between * n_halves / (n_halves - 1) / within * (length - 1) / length
    return np.asarray(np.sqrt((length - 1) / length + ratio).max(axis=-1))


@cache
def _create_half_chain_matrix(n_chains: int) -> FloatArray:
    """Return the matrix that maps batch influences to the centred means of the half chains."""
    n_halves = min(2 * n_chains, N_BATCHES)
    half = ((np.arange(N_BATCHES) + 0.5) * n_halves / N_BATCHES).astype(int)
    membership = np.eye(n_halves)[half]
    return np.asarray(membership / membership.mean(axis=0))


def _compute_score_influences(cdfs: Sequence[tuple[FloatArray, FloatArray]]) -> FloatArray:
    """Take pairs of a CDF from 0 to 1 and its influences. They are concatenated for speed."""
    starts = np.cumsum([0, *(len(cdf) for cdf, _ in cdfs)])
    joined = np.concatenate([*(cdf for cdf, _ in cdfs), [0.0]])
    mass, twice_ranks = np.diff(joined).clip(0), joined[1:] + joined[:-1]
    scores = ndtri(
        np.array([twice_ranks / 2, np.abs(twice_ranks - 1)]).clip(_MIN_RANK, 1 - _MIN_RANK)
    )
    means, squares = (np.add.reduceat(mass * scores**k, starts[:-1], axis=1) for k in (1, 2))
    # Summation by parts, since the influences of a CDF are zero at both ends.
    increments = -np.diff(scores, prepend=0)
    totals = [
        increments[:, start : start + len(cdf)].dot(influences)
        for start, (cdf, influences) in zip(starts.tolist(), cdfs, strict=False)
    ]
    return np.asarray(totals / np.sqrt(np.abs(squares - means**2) + 1e-12).T[..., None])
