"""Fits of one trial at a few weights, pooled by multiple importance sampling.

The pooled draws have the weights of the balance heuristic (Veach and Guibas 1995), so they estimate
the posterior and its normalizing constant at any weights between the anchors.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pymc_compat._diagnostics import NO_DIAGNOSIS, Diagnosis, combine_diagnoses
from pymc_compat._typing import BoolArray, FloatArray, IntArray
from pymc_compat.inference.posterior import Method, Posterior
from pymc_compat.numerics.batch_means import N_BATCHES, assign_batches, compute_bessel_factor
from pymc_compat.numerics.log_arithmetic import logsumexp
from pymc_compat.numerics.montecarlo.importance_weights import (
    compute_importance_ess,
    normalize_log_weights,
)
from pymc_compat.numerics.montecarlo.mbar import MBAREstimator

# Stands for a log likelihood of minus infinity, so that its product with a weight of 0 is 0.
MIN_LOG_LIKELIHOOD = -1e300
# Limits one matrix of weights by draws to 2 MB, which fits the processor's cache.
MAX_MATRIX_ELEMENTS = 2**18
# A weight is covered if its ESS is this fraction of that of the smallest anchor.
MIN_RELATIVE_ESS = 0.5
# The overlap between neighboring anchors, as a fraction of their draws, that MBAR requires.
MIN_MBAR_OVERLAP = 0.05
# A mode that no anchor has drawn can add at most this to a covered log normalizing constant.
MAX_CONVEXITY_GAP = 0.5
# A weight whose log posterior odds against the likeliest are bounded by this needs no anchor.
MIN_LOG_ODDS = -12

# The value of each axis: one weight for all studies, or one for each.
type Weights = tuple[float, ...]


class Anchor(NamedTuple):
    """The fit at one value of the weights, with its log likelihoods of shape (draw, axis)."""

    a0: Weights
    posterior: Posterior
    log_likelihoods: FloatArray
    ess: float


def iterate_slices(length: int, width: int) -> Iterator[slice]:
    """Split `length` rows of `width` elements into slices of at most `MAX_MATRIX_ELEMENTS`."""
    step = max(MAX_MATRIX_ELEMENTS // width, 16)
    return (slice(start, start + step) for start in range(0, length, step))


@dataclass(frozen=True, eq=False)
class AnchorPool:
    """The anchors of one trial, in increasing order. Their draws are concatenated."""

    anchors: Sequence[Anchor] = ()

    def add_anchors(self, anchors: Sequence[Anchor]) -> AnchorPool:
        """Return a pool with `anchors`, which replace any at the same weights."""
        by_weights = {anchor.a0: anchor for anchor in (*self.anchors, *anchors)}
        return AnchorPool([by_weights[a0] for a0 in sorted(by_weights)])

    @property
    def failed(self) -> bool:
        """Whether any fit failed."""
        return any(anchor.posterior.failed for anchor in self.anchors)

    @property
    def diagnosis(self) -> Diagnosis:
        """The diagnoses of the fits, each with its weights."""
        return combine_diagnoses(
            diagnosis.with_context(f" at a0={', '.join(f'{x:.3g}' for x in anchor.a0)}")
            if (diagnosis := anchor.posterior.diagnosis)
            else NO_DIAGNOSIS
            for anchor in self.anchors
        )

    @cached_property
    def a0(self) -> FloatArray:
        """The weights of the anchors, of shape (anchor, axis)."""
        return np.array([anchor.a0 for anchor in self.anchors])

    @cached_property
    def log_likelihoods(self) -> FloatArray:
        """The historical log likelihoods, of shape (axis, draw)."""
        return np.concatenate([anchor.log_likelihoods.T for anchor in self.anchors], axis=1)

    @cached_property
    def anchor_indices(self) -> IntArray:
        """The anchor of each draw."""
        sizes = [len(anchor.log_likelihoods) for anchor in self.anchors]
        return np.repeat(np.arange(len(sizes)), sizes)

    @cached_property
    def batch_indices(self) -> IntArray:
        """The batch of each draw. Every batch has a slice of every anchor."""
        return np.concatenate([assign_batches(len(a.log_likelihoods)) for a in self.anchors])

    @cached_property
    def lacks_normalizers(self) -> bool:
        """Whether the engine could not estimate some anchor's normalizing constant."""
        return any(np.isnan(anchor.posterior.log_normalizer) for anchor in self.anchors)

    @cached_property
    def _mbar(self) -> MBAREstimator:
        """The estimator of the normalizing constants along one axis, if the engine has none."""
        rng, size = np.random.default_rng(0), min(len(a.log_likelihoods) for a in self.anchors)
        fits = [anchor.posterior.resample(size, rng) for anchor in self.anchors]
        log_likelihood = np.array([fit.log_likelihoods[:, :-1].sum(axis=1) for fit in fits])
        return MBAREstimator(self.a0[:, 0], log_likelihood)

    @cached_property
    def log_normalizers(self) -> FloatArray:
        """The anchors' log normalizing constants, up to a common constant."""
        if self.lacks_normalizers:
            return self._mbar.estimate_log_normalizers(self.a0[:, 0])
        return np.array([anchor.posterior.log_normalizer for anchor in self.anchors])

    @cached_property
    def log_weight_errors(self) -> FloatArray:
        """The errors (draw, source) of normalizing constants that the batches do not show.

        Those of importance sampling and SMC are the variation between the batches' total weights.
        """
        if self.lacks_normalizers:
            return self._mbar.normalizer_influences[self.anchor_indices]
        fits = [anchor.posterior for anchor in self.anchors]
        errors = np.diag([fit.log_normalizer_mcse for fit in fits])
        return errors[:, [fit.method is Method.MCMC for fit in fits]][self.anchor_indices]

    @cached_property
    def log_base_weights(self) -> FloatArray:
        """The log importance weights at a0 = 0, whose total is its normalizing constant."""
        ess = np.array([anchor.ess for anchor in self.anchors])
        weights = np.concatenate([anchor.posterior.weights for anchor in self.anchors])
        log_terms = self.a0 @ self.log_likelihoods + (np.log(ess) - self.log_normalizers)[:, None]
        with np.errstate(divide="ignore"):
            log_weights = np.log(weights * ess[self.anchor_indices])
        return np.asarray(log_weights - logsumexp(log_terms, axis=0))

    def iterate_weights(self, a0: FloatArray) -> Iterator[tuple[FloatArray, FloatArray]]:
        """Yield normalized weights (point, draw) and log normalizers, for slices of `a0`."""
        for rows in iterate_slices(len(a0), len(self.anchor_indices)):
            yield normalize_log_weights(a0[rows] @ self.log_likelihoods + self.log_base_weights)

    def estimate_log_normalizers(self, a0: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the log normalizing constants at `a0`, and their errors (point, source)."""
        batches = np.eye(N_BATCHES)[self.batch_indices] - 1 / N_BATCHES
        sources = np.hstack([batches * compute_bessel_factor(N_BATCHES), self.log_weight_errors])
        parts = [
            (log_totals, weights @ sources) for weights, log_totals in self.iterate_weights(a0)
        ]
        log_normalizers, errors = map(np.concatenate, zip(*parts, strict=True))
        return log_normalizers, errors

    def compute_tilts(self) -> FloatArray:
        """Return each axis's SD of ``a0 * log L`` at the lowest anchor.

        To first order, that is the most by which its weight shifts a mean, in SDs.
        """
        a0, posterior, log_likelihoods, _ = self.anchors[0]
        has_weight = posterior.weights > 0
        values, weights = a0 * log_likelihoods[has_weight], posterior.weights[has_weight]
        return np.asarray(np.sqrt(weights @ (values - weights @ values) ** 2))

    def find_next_anchor(
        self,
        a0: FloatArray,
        log_coefficients: FloatArray | None = None,
        max_log_likelihoods: FloatArray | None = None,
    ) -> Weights | None:
        """Return the middle one of the points `a0` that the draws do not cover, if there is one.

        With `log_coefficients`, a point's log posterior probability is its coefficient plus its log
        normalizing constant, and points of negligible probability need not be covered.
        """
        if self.lacks_normalizers and len(self.a0) > 1:
            gap = self._mbar.overlaps.argmin()
            if self._mbar.overlaps[gap] < MIN_MBAR_OVERLAP:
                lower, upper = self.a0[gap : gap + 2, 0]
                return (float(np.sqrt(lower * upper) if lower else upper / 30),)
        parts = [(x, compute_importance_ess(weights)) for weights, x in self.iterate_weights(a0)]
        log_normalizers, ess = map(np.concatenate, zip(*parts, strict=True))
        is_covered = ess >= MIN_RELATIVE_ESS * min(anchor.ess for anchor in self.anchors)
        if a0.shape[1] == 1 and any(anchor.posterior.mode_count > 1 for anchor in self.anchors):
            # A log normalizing constant is convex in a0, so its chord bounds it from above.
            chords = np.interp(a0[:, 0], self.a0[:, 0], self.log_normalizers)
            is_covered &= chords - log_normalizers < MAX_CONVEXITY_GAP
        is_required: BoolArray = ~is_covered & ~(a0[:, None] == self.a0).all(axis=2).any(axis=1)
        if is_required.any() and log_coefficients is not None and max_log_likelihoods is not None:
            likeliest = np.max(
                log_coefficients + log_normalizers, initial=-np.inf, where=is_covered
            )
            bounds = self._bound_log_normalizers(a0, max_log_likelihoods)
            is_required &= log_coefficients + bounds > likeliest + MIN_LOG_ODDS
        if not len(candidates := a0[is_required]):
            return None
        return tuple(candidates[np.argsort(candidates.sum(axis=1))[len(candidates) // 2]].tolist())

    def _bound_log_normalizers(self, a0: FloatArray, max_log_likelihoods: FloatArray) -> FloatArray:
        """Bound the log normalizing constants from above, by those of the anchors below each point.

        The derivative by a weight is a mean log likelihood, so it is at most the greatest one.
        """
        slopes = np.maximum(max_log_likelihoods, self.log_likelihoods.max(axis=1))
        steps = a0[:, None] - self.a0
        bounds = np.where((steps >= 0).all(axis=2), self.log_normalizers + steps @ slopes, np.inf)
        return np.asarray(bounds.min(axis=1))
