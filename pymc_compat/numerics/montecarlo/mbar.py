"""The multistate Bennett acceptance ratio (MBAR) estimator, over powers of one likelihood.

Anchor k is a sample from a density proportional to ``base * L ** powers[k]``. All the draws are
treated as one sample from the equal mixture of the anchors (Vardi 1985; Shirts and Chodera 2008),
so the importance weights for any power between two anchors are bounded.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import brentq
from scipy.special import log_expit

from pymc_compat._typing import BoolArray, FloatArray, IntArray
from pymc_compat.errors import EstimationError
from pymc_compat.numerics.batch_means import N_BATCHES, assign_batches, compute_bessel_factor
from pymc_compat.numerics.jit import jit_releasing_gil
from pymc_compat.numerics.log_arithmetic import logsumexp
from pymc_compat.numerics.montecarlo.importance_weights import (
    MAX_PARETO_K,
    MIN_LOG_WEIGHT,
    compute_importance_ess,
    estimate_pareto_k,
    normalize_log_weights,
)
from pymc_compat.numerics.montecarlo.weight_basis import RankedDraws

# A density ratio beyond exp(MAX_LOG_RATIO) leaves the smaller term below double precision.
MAX_LOG_RATIO = 40.0
# A step changes a log normalizer by at most 1, so this also bounds the error of the initial value.
MAX_NEWTON_STEPS = 200
# Added to the Hessian's diagonal, in draws, so that it is invertible when anchors do not overlap.
HESSIAN_RIDGE = 1e-3
# Limits one block of weights to 64 MB.
MAX_WEIGHTS_PER_BLOCK = 2**23
# The fraction of an estimate's weight above which it inherits an anchor's diagnostics (heuristic).
MIN_CONTRIBUTING_WEIGHT = 0.01


def temper_log_likelihood(powers: ArrayLike, log_likelihood: FloatArray) -> FloatArray:
    """Return each power times each log likelihood. A power of 0 gives 0, even at minus infinity."""
    column = np.asarray(powers, dtype=float)[..., None]
    with np.errstate(invalid="ignore"):
        product: FloatArray = column * log_likelihood
    product[column[..., 0] == 0] = 0
    return product


class MBARSolution(NamedTuple):
    """The terms of the MBAR equations at given log normalizers."""

    log_mixture: FloatArray  # (pooled draw,): log of the sum of the anchors' normalized densities
    expected_counts: FloatArray  # (anchor, batch): the sum of each anchor's responsibilities
    hessian: FloatArray  # (anchor, anchor): minus the derivative of the counts by log normalizer


class MBAREstimator:
    """Estimates at any power from the draws of several anchors, concatenated in anchor order.

    Parameters
    ----------
    powers : array of shape (anchor,)
        In increasing order.
    log_likelihood : array of shape (anchor, draw)
        The log of L at each anchor's draws, in chain order. NaN counts as minus infinity.
    solution : MBARSolution, optional
        The solution for the same draws, if it is known.
    """

    def __init__(
        self, powers: ArrayLike, log_likelihood: FloatArray, solution: MBARSolution | None = None
    ) -> None:
        self.powers = np.asarray(powers, dtype=float)
        self.n_draws = log_likelihood.shape[1]
        by_anchor = np.where(np.isnan(log_likelihood), -np.inf, log_likelihood)
        self.log_likelihood: FloatArray = by_anchor.ravel()
        self.solution = solution or _solve_mbar_equations(self.powers, by_anchor)
        self._pareto_k_by_power: dict[float, float] = {}

    def compute_weights(self, powers: ArrayLike) -> FloatArray:
        """Return weights that sum to one over the pooled draws, along a new last axis."""
        return self._compute_weights_and_log_sums(powers)[0]

    def _compute_weights_and_log_sums(self, powers: ArrayLike) -> tuple[FloatArray, FloatArray]:
        log_weights = temper_log_likelihood(powers, self.log_likelihood)
        log_weights -= self.solution.log_mixture
        return normalize_log_weights(log_weights)

    def split_powers(self, powers: FloatArray) -> Iterator[FloatArray]:
        """Split `powers` into blocks of at most `MAX_WEIGHTS_PER_BLOCK` weights."""
        size = max(1, MAX_WEIGHTS_PER_BLOCK // self.log_likelihood.size)
        return (powers[start : start + size] for start in range(0, len(powers), size))

    def estimate_log_normalizers(self, powers: FloatArray) -> FloatArray:
        """Return the log integral of ``base * L ** power``, minus that of the first anchor."""
        blocks = self.split_powers(powers)
        log_sums = [self._compute_weights_and_log_sums(block)[1] for block in blocks]
        return np.concatenate(log_sums) - float(np.log(self.n_draws))

    def compute_ess(self, powers: FloatArray) -> FloatArray:
        """Return the effective sample size of the importance weights at each power."""
        blocks = map(self.compute_weights, self.split_powers(powers))
        return np.concatenate([compute_importance_ess(weights) for weights in blocks])

    def estimate_pareto_k(self, power: float) -> float:
        """Return the Pareto k of the weights at one power."""
        if power not in self._pareto_k_by_power:
            self._pareto_k_by_power[power] = estimate_pareto_k(self.compute_weights(power))
        return self._pareto_k_by_power[power]

    def has_heavy_tail(self, power: float) -> bool:
        """Return whether Pareto k is too high and some weight exceeds ``1 / n_draws``."""
        max_relative_weight = self.compute_weights(power).max() * self.n_draws
        return bool(max_relative_weight > 1 + 1e-6 and self.estimate_pareto_k(power) > MAX_PARETO_K)

    @property
    def overlaps(self) -> FloatArray:
        """The overlap between the anchors below and above each gap, as a fraction of `n_draws`."""
        hessian = self.solution.hessian
        counts = [-hessian[:gap, gap:].sum() for gap in range(1, len(hessian))]
        return np.asarray(np.divide(counts, self.n_draws))

    @cached_property
    def batch_indices(self) -> IntArray:
        """The batch of each pooled draw. Every batch has a slice of every anchor."""
        return np.tile(assign_batches(self.n_draws), len(self.powers))

    @cached_property
    def anchor_indices(self) -> IntArray:
        """The anchor of each pooled draw."""
        return np.repeat(np.arange(len(self.powers)), self.n_draws)

    @cached_property
    def _segments(self) -> IntArray:
        """The start, stop, anchor and batch of each run of draws that share the last two."""
        starts = np.flatnonzero(np.diff(self.batch_indices, prepend=-1))
        stops = np.append(starts[1:], len(self.batch_indices))
        labels = self.anchor_indices[starts], self.batch_indices[starts]
        return np.column_stack([starts, stops, *labels])

    @cached_property
    def normalizer_influences(self) -> FloatArray:
        """The influence of each batch on each anchor's log normalizer, of shape (anchor, batch).

        An error in a normalizer scales the weights of that anchor's draws. A batch therefore
        affects an estimate both directly and through these, and both terms matter.
        """
        counts = self.solution.expected_counts
        fractions = np.bincount(assign_batches(self.n_draws), minlength=N_BATCHES) / self.n_draws
        residuals = counts - np.outer(counts.sum(axis=1), fractions)
        return np.asarray(np.linalg.solve(self.solution.hessian, residuals), dtype=float)

    def linearize_probabilities(
        self, is_selected: BoolArray, weights: FloatArray
    ) -> tuple[IntArray, FloatArray]:
        """Express the influences of any probability under the `weights` of the selected draws.

        Returns each draw's segment, which is one batch of one anchor, and the matrix of shape
        (segment, batch) that maps an event's weight in each segment to its influences.
        """
        labels = (self.anchor_indices * N_BATCHES + self.batch_indices)[is_selected]
        labels, segments = np.unique(labels, return_inverse=True)
        anchors, batches = np.divmod(labels, N_BATCHES)
        responses = np.eye(N_BATCHES)[batches] + self.normalizer_influences[anchors]
        centered = responses - np.bincount(segments, weights) @ responses
        return segments, centered * compute_bessel_factor(self.n_draws)

    def find_contributing_anchors(self, weights: FloatArray) -> BoolArray:
        """Mark the anchors with over `MIN_CONTRIBUTING_WEIGHT` of `weights` (pooled draw, ...)."""
        by_anchor = weights.reshape(len(self.powers), self.n_draws, *weights.shape[1:])
        return np.asarray(by_anchor.sum(axis=1) > MIN_CONTRIBUTING_WEIGHT)

    def estimate_means(
        self, values: FloatArray, weights: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Average `values` (quantity, pooled draw) under `weights` (pooled draw, weight set).

        Returns the means, of shape (quantity, weight set), and their batch influences.
        """
        by_batch = np.zeros((N_BATCHES, len(values) + 1, weights.shape[1]))
        by_anchor = np.zeros((len(self.powers), *by_batch.shape[1:]))
        for start, stop, anchor, batch in self._segments.tolist():
            rows = np.ones((len(values) + 1, stop - start))
            rows[:-1] = values[:, start:stop]
            totals = rows @ weights[start:stop]
            by_batch[batch] += totals
            by_anchor[anchor] += totals
        return self._convert_totals_to_means(by_batch, by_anchor)

    def estimate_cdf(
        self, draws: RankedDraws, points: FloatArray, weights: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return `estimate_means` of the indicators ``draws <= point``, in one pass."""
        grid, grid_indices = np.unique(points, return_inverse=True)
        sizes = np.diff(draws.count_draws(grid), prepend=0, append=len(draws.ranks))
        bins = np.repeat(np.arange(len(sizes), dtype=np.uint32), sizes).take(draws.ranks)
        shape = len(sizes), weights.shape[1]
        by_batch, by_anchor = np.zeros((N_BATCHES, *shape)), np.zeros((len(self.powers), *shape))
        buffer = np.zeros(shape, weights.dtype)
        _accumulate_segments(weights, bins, self._segments, buffer, by_batch, by_anchor)
        cdf, influences = self._convert_totals_to_means(by_batch, by_anchor)
        return cdf[grid_indices], influences[grid_indices]

    def _convert_totals_to_means(
        self, by_batch: FloatArray, by_anchor: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Take weighted totals (batch or anchor, quantity + 1, weight set), the last being of 1."""
        means = by_batch[:, :-1].sum(axis=0)
        adjusted = by_batch + np.tensordot(self.normalizer_influences, by_anchor, (0, 0))
        adjusted *= compute_bessel_factor(self.n_draws)
        return means, (adjusted[:, :-1] - means * adjusted[:, -1:]).transpose(1, 2, 0)


@jit_releasing_gil
def _accumulate_segments(
    weights: FloatArray,
    bins: NDArray[np.uint32],
    segments: IntArray,
    buffer: FloatArray,
    by_batch: FloatArray,
    by_anchor: FloatArray,
) -> None:
    """Add the weights of the draws in each bin and all lower bins, by batch and by anchor."""
    flat_buffer = buffer.reshape(-1)
    for start, stop, anchor, batch in segments:
        for draw in range(np.uint64(start), np.uint64(stop)):
            # Read inside the next loop, this index would prevent its vectorization.
            row = bins[draw]
            for column in range(weights.shape[1]):
                buffer[row, column] += weights[draw, column]
        batch_totals, anchor_totals = by_batch[batch].reshape(-1), by_anchor[anchor].reshape(-1)
        for index in range(len(flat_buffer)):
            batch_totals[index] += flat_buffer[index]
            anchor_totals[index] += flat_buffer[index]
            flat_buffer[index] = 0
    for totals in (by_batch, by_anchor):
        for group in range(len(totals)):
            for index in range(1, len(buffer)):
                for column in range(weights.shape[1]):
                    totals[group, index, column] += totals[group, index - 1, column]


def _solve_mbar_equations(powers: FloatArray, log_likelihood: FloatArray) -> MBARSolution:
    """Find log normalizers that give each anchor equal expected counts, by Newton's method."""
    neighbors = zip(np.diff(powers), log_likelihood, log_likelihood[1:], strict=False)
    log_ratios = [_solve_bennett_equation(step * low, step * high) for step, low, high in neighbors]
    log_normalizers, draw_count = np.cumsum([0.0, *log_ratios]), log_likelihood.shape[1]
    for _ in range(MAX_NEWTON_STEPS):
        solution = _evaluate_mbar_terms(
            powers, log_likelihood, log_normalizers - log_normalizers[0]
        )
        residuals = solution.expected_counts.sum(axis=1) - draw_count
        if np.abs(residuals).max() < 1e-7 * draw_count:
            return solution
        step = np.linalg.solve(solution.hessian, residuals)
        log_normalizers = log_normalizers + step / max(1.0, np.abs(step).max())
    raise EstimationError(
        f"The normalizing constants of the fits at a0 = {powers.round(6).tolist()} did not "
        "converge, which happens when the fits themselves have not. Check that pm.sample fits "
        "the model, or raise draws= and tune=."
    )


def _solve_bennett_equation(lower: FloatArray, upper: FloatArray) -> float:
    """Return the log ratio of two anchors' normalizers (Bennett 1976), to 0.01.

    `lower` and `upper` are the log ratio of the two kernels at each anchor's draws.
    """

    def compute_residual(log_ratio: float) -> float:
        forward, reverse = log_expit(lower - log_ratio), log_expit(log_ratio - upper)
        return float(logsumexp(forward) - logsumexp(reverse))

    minimum, maximum = upper.min() - MAX_LOG_RATIO, max(lower.max(), upper.max()) + MAX_LOG_RATIO
    if lower.max() < minimum or compute_residual(minimum) <= 0:
        return float(minimum)
    return float(brentq(compute_residual, minimum, maximum, xtol=1e-2))


def _evaluate_mbar_terms(
    powers: FloatArray, log_likelihood: FloatArray, log_normalizers: FloatArray
) -> MBARSolution:
    """Process one anchor's draws at a time, so that memory is linear in the draw count."""
    batch_indicator = np.eye(N_BATCHES)[assign_batches(log_likelihood.shape[1])]
    log_mixture = np.empty_like(log_likelihood)
    counts, overlap = np.zeros((len(powers), N_BATCHES)), np.zeros((len(powers), len(powers)))
    for anchor, values in enumerate(log_likelihood):
        # Log densities are linear in the log likelihood, so its range shows which anchors matter.
        at_extremes = temper_log_likelihood(powers, np.array([values.min(), values.max()]))
        at_extremes -= log_normalizers[:, None]
        active = np.flatnonzero((at_extremes >= at_extremes[anchor] + MIN_LOG_WEIGHT).any(axis=1))
        log_terms = temper_log_likelihood(powers[active], values) - log_normalizers[active, None]
        responsibilities, log_mixture[anchor] = normalize_log_weights(log_terms, 0)
        counts[active] += responsibilities @ batch_indicator
        overlap[np.ix_(active, active)] += responsibilities @ responsibilities.T
    hessian = np.diag(counts.sum(axis=1) + HESSIAN_RIDGE) - overlap
    return MBARSolution(log_mixture.ravel(), counts, hessian)
