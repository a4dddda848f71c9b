"""The probabilities of one posterior's HPD regions under another that is almost the same.

One group of many changes a cell's probability by less than the noise of counting draws into it,
or of locating the cell from a density estimate. Moments are far more precise, because their errors
cancel between two weightings of one sample. So where both posteriors are nearly normal, the
probabilities come from their Edgeworth expansions (Hall 1992, The Bootstrap and Edgeworth
Expansion, chapter 2).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from pymc_compat._typing import BoolArray, FloatArray
from pymc_compat.measures.groups.conflict import WeightedValues
from pymc_compat.numerics.density.univariate.marginal import Marginal
from pymc_compat.numerics.hpd.regions import RegionProbabilities
from pymc_compat.numerics.replicates import create_replicates

# The expansions are used up to this absolute skewness, excess kurtosis, shift in SDs, and
# difference from the estimated CDF. The omitted terms are of the order of the skewness cubed.
MAX_SKEWNESS, MAX_KURTOSIS, MAX_SHIFT, MAX_CDF_ERROR = 0.35, 0.5, 0.5, 0.025
# Each iteration reduces the error of a boundary about tenfold.
_ITERATION_COUNT = 6
_CHECKED_SCORES = np.linspace(-2, 2, 9)


class _Expansion(NamedTuple):
    """The cumulants of distributions, each of shape (parameter, replicate, 1)."""

    mean: FloatArray
    sd: FloatArray
    skewness: FloatArray
    kurtosis: FloatArray

    @classmethod
    def estimate(cls, values: FloatArray, weights: FloatArray) -> _Expansion:
        squares = values**2
        powers = np.stack([values, squares, values * squares, squares**2], axis=1)
        replicates = create_replicates(*WeightedValues(powers, weights).estimate_mean())
        mean, second, third, fourth = np.split(replicates, 4, axis=-1)
        variance = second - mean**2
        third_central = third - 3 * mean * second + 2 * mean**3
        fourth_central = fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4
        sd = np.sqrt(variance)
        return cls(mean, sd, third_central / sd**3, fourth_central / variance**2 - 3)

    def evaluate(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the CDF and the density."""
        scores = (points - self.mean) / self.sd
        hermite = [np.ones_like(scores), scores]
        for degree in range(1, 6):
            hermite.append(scores * hermite[-1] - degree * hermite[-2])
        terms = {3: self.skewness / 6, 4: self.kurtosis / 24, 6: self.skewness**2 / 72}
        normal = np.exp(-(scores**2) / 2) / np.sqrt(2 * np.pi)
        cdf = ndtr(scores) - normal * sum(x * hermite[degree - 1] for degree, x in terms.items())
        factor = 1 + sum(x * hermite[degree] for degree, x in terms.items())
        return cdf, normal * factor / self.sd


def estimate_smooth_region_probabilities(
    reference: WeightedValues, other: WeightedValues, marginals: list[Marginal], levels: FloatArray
) -> tuple[list[RegionProbabilities], BoolArray]:
    """Return the probabilities for each parameter, and mark those for which they are valid.

    `marginals` are the estimated distributions of `reference`.
    """
    means = (reference.values @ reference.weights)[:, None]
    with np.errstate(all="ignore"):
        sds = np.sqrt((reference.values - means) ** 2 @ reference.weights)[:, None]
        first, second = (
            _Expansion.estimate((side.values - means) / sds, side.weights)
            for side in (reference, other)
        )
        centers, half_widths = -first.skewness / 2, ndtri((1 + levels) / 2) * first.sd
        for _ in range(_ITERATION_COUNT):
            ends = np.stack(np.broadcast_arrays(centers - half_widths, centers + half_widths))
            cdf, density = first.evaluate(ends)
            centers = centers + np.log(density[1] / density[0]) / (2 * half_widths)
            half_widths = half_widths + (levels - cdf[1] + cdf[0]) / density.sum(axis=0)
        # Taking the difference removes the remaining error of the boundaries, to first order.
        change = second.evaluate(ends)[0] - cdf
        replicates = levels + change[1] - change[0]
        expected_cdf = first.evaluate(_CHECKED_SCORES)[0][:, 0]
    points = means + sds * _CHECKED_SCORES
    cdf = np.array([x.evaluate_cdf(row, 0)[0] for x, row in zip(marginals, points, strict=True)])
    is_valid = np.abs(cdf - expected_cdf).max(axis=1) < MAX_CDF_ERROR
    is_valid &= np.isfinite(replicates).all(axis=(1, 2))
    is_valid &= [marginal.kind == "continuous" for marginal in marginals]
    is_valid &= np.hypot(second.mean, 2 * np.log(second.sd))[:, 0, 0] < MAX_SHIFT
    for expansion in (first, second):
        is_valid &= np.abs(expansion.skewness[:, 0, 0]) < MAX_SKEWNESS
        is_valid &= np.abs(expansion.kurtosis[:, 0, 0]) < MAX_KURTOSIS
    n_effective = np.asarray(1 / (other.weights @ other.weights))
    return [RegionProbabilities(row, row - row[0], n_effective) for row in replicates], is_valid
