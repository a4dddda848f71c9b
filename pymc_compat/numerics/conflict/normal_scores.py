"""Posteriors as normal-score curves, z(θ) = Φ⁻¹(F(θ)).

For a normal posterior, z(θ) is (θ - mean) / SD. For any posterior whose credible intervals have
their nominal coverage, z at the true θ is standard normal over repeated studies. So a test for
normal posteriors holds for skewed and heavy-tailed ones once it is written in these scores, as with
confidence distributions (Xie and Singh 2013, International Statistical Review 81:3).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from pymc_compat._typing import FloatArray
from pymc_compat.numerics.batch_means import N_BATCHES
from pymc_compat.numerics.density.univariate.marginal import Marginal
from pymc_compat.numerics.hpd.comparison import UnivariateDistribution, to_marginal
from pymc_compat.numerics.hpd.exact_distribution import ExactDistribution

# A curve is stored as its quantiles at these scores, and is linear between and beyond them.
SCORE_STEP, MAX_SCORE = 0.25, 6.0
NODE_SCORES = np.arange(-MAX_SCORE, MAX_SCORE + SCORE_STEP / 2, SCORE_STEP)
MEDIAN_NODE = len(NODE_SCORES) // 2
_NODE_PROBABILITIES = ndtr(NODE_SCORES)
_NODE_DENSITIES = np.exp(-(NODE_SCORES**2) / 2) / np.sqrt(2 * np.pi)

# A quantile with fewer draws beyond it is extrapolated. With 4,000 draws, that is beyond z = 3.
MIN_TAIL_DRAWS = 5
# A tail is extrapolated along the chord from the median, unless the chord over its last
# _TAIL_NODES steps is steeper by _HEAVY_TAIL_RATIO: two standard errors at 4,000 normal draws.
_TAIL_NODES, _HEAVY_TAIL_RATIO = 4, 1.15
# The least slope of a tail, relative to the opposite one. It applies where a point mass or a pole
# at a bound holds half of the probability, and keeps the scores beyond that bound finite.
_MIN_SLOPE_RATIO = 0.05
# Limits extrapolation, so that the fourth power of a score does not overflow.
_MAX_STEPS = 1e60


@dataclass(frozen=True, eq=False)
class NormalScoreCurves:
    """The normal-score curves of several non-constant distributions, one per row.

    Attributes
    ----------
    quantiles : array of shape (curve, node)
        The value of θ at each of `NODE_SCORES`. A point mass within a density gives equal ones.
    influences : array of shape (curve, node, N_BATCHES)
        The batch influences on the score at each of these values.
    """

    quantiles: FloatArray
    influences: FloatArray

    @classmethod
    def from_distributions(cls, distributions: Sequence[UnivariateDistribution]) -> Self:
        """Tabulate the curves, and extrapolate the tails that the draws do not reach."""
        quantiles = np.empty((len(distributions), len(NODE_SCORES)))
        influences = np.zeros((*quantiles.shape, N_BATCHES))
        for row, distribution in enumerate(distributions):
            if isinstance(distribution, ExactDistribution):
                quantiles[row] = _compute_exact_quantiles(distribution)
            else:
                marginal = _dequantize(distribution)
                quantiles[row] = marginal.quantile(_NODE_PROBABILITIES)
                influences[row] = marginal.evaluate_cdf(quantiles[row])[1]
        influences /= _NODE_DENSITIES[:, None]
        draw_counts = np.array([distribution.n_effective for distribution in distributions])
        max_scores = -ndtri(np.minimum(MIN_TAIL_DRAWS / draw_counts, 0.5))
        node_counts = (max_scores / SCORE_STEP).clip(_TAIL_NODES, MEDIAN_NODE - 1).astype(int)
        for node_count in np.unique(node_counts).tolist():
            rows = node_counts == node_count
            quantiles[rows], influences[rows] = _extrapolate_tails(
                quantiles[rows], influences[rows], node_count
            )
        return cls(quantiles, influences)

    def get_quantiles(self, *scores: float) -> FloatArray:
        """Return the quantiles at some of `NODE_SCORES`, with shape (score, curve)."""
        return self.quantiles[:, np.searchsorted(NODE_SCORES, scores)].T

    def compute_skewness(self) -> FloatArray:
        """Return each curve's skewness, from quantiles by the Cornish-Fisher expansion."""
        lower, median, upper = self.get_quantiles(-2, 0, 2)
        width = np.where(upper > lower, upper - lower, np.inf)
        return np.asarray(3 * (((upper - median) - (median - lower)) / width))

    def compute_scores(self, points: FloatArray, preferred: FloatArray | float = 0.0) -> FloatArray:
        """Return each curve's score at its row of `points`.

        A point mass spans a range of scores, of which the one nearest to `preferred` is returned.
        """
        # At equal quantiles np.interp takes the last, so the mirrored curve gives the first.
        highest = [
            np.interp(row, quantiles, NODE_SCORES)
            for row, quantiles in zip(points, self.quantiles, strict=True)
        ]
        lowest = [
            np.interp(row, quantiles, NODE_SCORES)
            for row, quantiles in zip(-points, -self.quantiles[:, ::-1], strict=True)
        ]
        scores = np.clip(preferred, np.negative(lowest), highest)
        first, second, penultimate, last = self.quantiles.T[[0, 1, -2, -1], :, None]
        with np.errstate(over="ignore"):
            below = np.minimum(points - first, 0) / _keep_positive(second - first, first)
            above = np.maximum(points - last, 0) / _keep_positive(last - penultimate, last)
        return np.asarray(scores + SCORE_STEP * np.clip(below + above, -_MAX_STEPS, _MAX_STEPS))

    def interpolate_influences(self, scores: FloatArray) -> FloatArray:
        """Return the influences on scores of shape (curve, point), with the batches last."""
        positions = (scores + MAX_SCORE) / SCORE_STEP
        nodes = positions.clip(0, len(NODE_SCORES) - 2).astype(int)
        rows = np.arange(len(scores))[:, None]
        lower, upper = self.influences[rows, nodes], self.influences[rows, nodes + 1]
        return np.asarray(lower + (positions - nodes)[..., None] * (upper - lower))


def _dequantize(marginal: Marginal) -> Marginal:
    """Spread each value of a discrete marginal uniformly over the smallest step between values."""
    if marginal.kind != "discrete":
        return marginal
    values = marginal.knots[::2]
    half_step = np.diff(values).min() / 2
    knots = marginal.knots + np.tile([-half_step, half_step], len(values))
    return replace(marginal, knots=np.maximum.accumulate(knots))


def _compute_exact_quantiles(distribution: ExactDistribution) -> FloatArray:
    if distribution.is_discrete:
        return _dequantize(to_marginal(distribution)).quantile(_NODE_PROBABILITIES)
    lower = distribution.ppf(_NODE_PROBABILITIES[: MEDIAN_NODE + 1])
    upper = distribution.isf(_NODE_PROBABILITIES[:MEDIAN_NODE])[::-1]
    return np.maximum.accumulate(np.concatenate([lower, upper]))


def _extrapolate_tails(
    quantiles: FloatArray, influences: FloatArray, node_count: int
) -> tuple[FloatArray, FloatArray]:
    """Overwrite the nodes over `node_count` steps from the median by linear extrapolation."""
    rows = np.arange(len(quantiles))
    steps = np.arange(1, MEDIAN_NODE - node_count + 1)
    # If one point mass covers all the resolved nodes, the range of the draws sets the scale.
    width = quantiles[:, MEDIAN_NODE + node_count] - quantiles[:, MEDIAN_NODE - node_count]
    width = np.where(width > 0, width, np.ptp(quantiles, axis=1))
    min_slope = _MIN_SLOPE_RATIO * width / node_count
    for side in (-1, 1):
        end = MEDIAN_NODE + side * node_count
        tail_start = end - side * _TAIL_NODES
        chord_slope = side * (quantiles[:, end] - quantiles[:, MEDIAN_NODE]) / node_count
        tail_slope = side * (quantiles[:, end] - quantiles[:, tail_start]) / _TAIL_NODES
        is_heavy = tail_slope > _HEAVY_TAIL_RATIO * chord_slope
        slope = np.maximum(np.where(is_heavy, tail_slope, chord_slope), min_slope)
        quantiles[:, end + side * steps] = quantiles[:, [end]] + side * slope[:, None] * steps
        start = np.where(is_heavy, tail_start, MEDIAN_NODE)
        change = (influences[:, end] - influences[rows, start]) / np.abs(end - start)[:, None]
        influences[:, end + side * steps] = influences[:, [end]] + change[:, None] * steps[:, None]
    return quantiles, influences


def _keep_positive(step: FloatArray, quantile: FloatArray) -> FloatArray:
    """Replace a step that was lost to rounding by the spacing of floats at `quantile`."""
    return np.where(step > 0, step, np.spacing(np.abs(quantile) + 1e-100))
