"""Moments and information gains at many weights a0, by importance sampling from pooled anchors.

Each estimate comes with its batch influences (see `numerics.batch_means`), whose sum of squares is
its Monte Carlo variance.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.numerics.density.multivariate.crossfit import compute_jackknife_influences
from pymc_compat.numerics.density.univariate.estimation import estimate_marginals
from pymc_compat.numerics.density.univariate.grouped_sample import group_rows
from pymc_compat.numerics.density.univariate.marginal import Marginal
from pymc_compat.numerics.hpd.regions import (
    HpdRegions,
    RegionProbabilities,
    find_regions_of_marginals,
    find_upper_tail_regions,
)
from pymc_compat.numerics.hpd.statistics import GainEstimate, compute_region_levels, estimate_gain
from pymc_compat.numerics.montecarlo.importance_weights import compute_importance_ess
from pymc_compat.numerics.montecarlo.mbar import MBAREstimator
from pymc_compat.numerics.montecarlo.weight_basis import RankedDraws, ReweightedDraws, WeightBasis
from pymc_compat.numerics.replicates import compute_replicate_error

DEFAULT_WEIGHTS: FloatArray = np.arange(101, dtype=float) / 100
# The z-score from which the sign of a gain counts as certain: a heuristic, above the 2 used for a
# single gain. On a curve that changes sign some a0 always lies at the threshold, and the maximum
# tends to be there. It affects only the flag, not the MCSE.
SWEEP_SIGN_Z = 3.0
# Draws below this fraction of the largest weight at a0 = 0 do not affect its density estimate.
MIN_RELATIVE_WEIGHT = 1e-6
# The center of the moments need only be typical, so it is the median of a subsample.
CENTER_STRIDE = 16


class WeightedMoments(NamedTuple):
    """Moments of shape (parameter, a0), and their influences of shape (parameter, a0, batch)."""

    mean: FloatArray
    mean_influences: FloatArray
    variance: FloatArray
    variance_influences: FloatArray

    def select_weights(self, indices: Any) -> WeightedMoments:
        """Return the moments at some of the weights a0."""
        return WeightedMoments(*(field[:, indices] for field in self))


@dataclass(frozen=True, eq=False)
class ReweightedEstimator:
    """Estimates at the weights `a0`, whose MCSEs include the error of MBAR's normalizing constants.

    Draws are given anchor after anchor. The reference of every gain is the posterior at a0 = 0,
    which must be an anchor.
    """

    mbar: MBAREstimator
    a0: FloatArray

    @cached_property
    def importance_weights(self) -> FloatArray:
        """The normalized weights of the pooled draws, of shape (n_pooled, len(a0))."""
        return np.ascontiguousarray(self.mbar.compute_weights(self.a0).T)

    @cached_property
    def weight_basis(self) -> WeightBasis:
        """A low-rank form of `importance_weights`, for CDFs and quantiles."""
        return WeightBasis(self.importance_weights)

    @cached_property
    def reference_weights(self) -> FloatArray:
        """The normalized weights of the pooled draws at a0 = 0."""
        return self.mbar.compute_weights(0.0)

    @cached_property
    def ess(self) -> FloatArray:
        """The importance-sampling effective sample size at each a0."""
        return compute_importance_ess(self.importance_weights, axis=0)

    def estimate_moments(self, draws: FloatArray) -> WeightedMoments:
        """Return the mean and variance at each a0, from draws of shape (parameter, n_pooled)."""
        # Centring avoids cancellation in E[x²] - E[x]².
        centre = np.median(draws[:, -self.mbar.n_draws :][:, ::CENTER_STRIDE], axis=1)[:, None]
        powers = np.empty((2, *draws.shape))
        np.square(np.subtract(draws, centre, out=powers[0]), out=powers[1])
        means, influences = self.mbar.estimate_means(
            powers.reshape(2 * len(draws), -1), self.importance_weights
        )
        mean, mean_square = np.split(means, 2)
        mean_influences, square_influences = np.split(influences, 2)
        return WeightedMoments(
            mean + centre,
            mean_influences,
            (mean_square - mean**2).clip(0),
            square_influences - 2 * mean[..., None] * mean_influences,
        )

    def reweight(self, draws: FloatArray) -> ReweightedDraws:
        """Sort one quantity's finite draws, and tabulate their CDF at every a0."""
        return self.weight_basis.reweight(RankedDraws.from_values(draws))

    def estimate_gain(self, draws: FloatArray, probs: FloatArray, alpha: float) -> GainEstimate:
        """Return one parameter's information gain at each a0."""
        return self.estimate_gains([self.reweight(draws)], probs, alpha)[0]

    def estimate_gains(
        self, parameters: Sequence[ReweightedDraws], probs: FloatArray, alpha: float
    ) -> list[GainEstimate]:
        """Return each parameter's information gain at each a0.

        The HPD regions are found once, at a0 = 0. Each a0 then needs only the weighted fraction of
        the draws in each region.
        """
        levels = compute_region_levels(probs, alpha)
        partitions = find_regions_of_marginals(self._estimate_references(parameters), levels)
        return [
            _compute_sweep_gain(self.a0, self._measure_regions(regions, draws), probs, alpha)
            for regions, draws in zip(partitions, parameters, strict=True)
        ]

    def estimate_joint_gain(
        self, scores: FloatArray, probs: FloatArray, alpha: float
    ) -> GainEstimate:
        """Return the joint gain from the log density at a0 = 0, of shape (fold, n_pooled).

        An exact kernel has one fold. A cross-fitted estimate has several, and fold ``f`` was fitted
        without the batches ``b`` for which ``b % n_folds == f``.
        """
        levels = compute_region_levels(probs, alpha)

        def compute_probabilities(score: FloatArray) -> RegionProbabilities:
            # A joint HPD region is an upper tail of the score, which is one-dimensional.
            finite = score[np.isfinite(score)]
            score = np.clip(score, finite.min() - 1, finite.max() + 1)
            draws = self.reweight(score)
            (reference,) = self._estimate_references([draws])
            return self._measure_regions(find_upper_tail_regions(reference, levels), draws)

        batches = self.mbar.batch_indices
        out_of_fold_scores = scores[batches % len(scores), np.arange(len(batches))]
        probabilities = compute_probabilities(out_of_fold_scores)
        if len(scores) > 1:
            by_fold = np.array([compute_probabilities(fold).inside for fold in scores])
            probabilities = probabilities.add_influences(compute_jackknife_influences(by_fold))
        return _compute_sweep_gain(self.a0, probabilities, probs, alpha)

    def _measure_regions(self, regions: HpdRegions, draws: ReweightedDraws) -> RegionProbabilities:
        """Return the probabilities of `regions` at each a0, from those under the basis weights."""
        by_basis = regions.compute_probabilities(_ReweightedSample(draws, self))
        # With a0 contiguous in memory, NumPy's inner loops run along the longest axis.
        replicates, counting_noise = (
            np.tensordot(field.T, self.weight_basis.coefficients, 1).T for field in by_basis[:2]
        )
        return RegionProbabilities(replicates, counting_noise, self.ess)

    def _estimate_references(self, parameters: Sequence[ReweightedDraws]) -> list[Marginal]:
        """Estimate the densities at a0 = 0."""
        has_weight = self.reference_weights > MIN_RELATIVE_WEIGHT * self.reference_weights.max()
        weights = self.reference_weights[has_weight] / self.reference_weights[has_weight].sum()
        ranked = [item.draws for item in parameters]
        segments, centering = self.mbar.linearize_probabilities(has_weight, weights)
        samples = group_rows(
            np.array([draws.values[has_weight] for draws in ranked]),
            weights,
            segments,
            None,
            centering,
        )
        return estimate_marginals(samples, smooth=False)


def _compute_sweep_gain(
    a0: FloatArray, probabilities: RegionProbabilities, probs: FloatArray, alpha: float
) -> GainEstimate:
    """Return the gain at each `a0`, with `SWEEP_SIGN_Z` applied. It is exactly 0 at a0 = 0."""
    gain = estimate_gain(probs, alpha, probabilities)
    # The last region has level alpha. The gain is positive if its probability exceeds alpha.
    excess = probabilities.replicates[..., -1].T - alpha
    is_sign_certain = np.abs(excess[0]) >= SWEEP_SIGN_Z * compute_replicate_error(excess)
    is_borrowing = a0 > 0
    return GainEstimate(
        np.where(is_borrowing, gain.value, 0),
        gain.mcse * is_borrowing,
        gain.influences * is_borrowing[:, None],
        is_sign_certain & gain.is_sign_certain | ~is_borrowing,
    )


@dataclass(frozen=True, eq=False)
class _ReweightedSample:
    """The empirical distribution under each basis weight: a `SupportsCdf` with a leading axis."""

    reweighted: ReweightedDraws
    estimator: ReweightedEstimator

    @property
    def support(self) -> tuple[float, float]:
        minimum, maximum = self.reweighted.draws.sorted_values[[0, -1]]
        return minimum, maximum

    @property
    def n_effective(self) -> Any:
        return self.estimator.ess

    def evaluate_cdf(
        self, points: FloatArray, n_influences: int | None = None
    ) -> tuple[FloatArray, FloatArray]:
        _, influences = self.estimator.mbar.estimate_cdf(
            self.reweighted.draws, points[:n_influences], self.estimator.weight_basis.basis
        )
        return self.reweighted.evaluate_basis_cdf(points).T, influences.swapaxes(0, 1)
