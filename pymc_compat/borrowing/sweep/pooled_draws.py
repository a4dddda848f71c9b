"""The stored draws of a sweep's valid anchors, and the weights at which they give estimates."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from pymc_compat._diagnostics import combine_diagnoses, to_diagnosis_array
from pymc_compat._typing import BoolArray, FloatArray
from pymc_compat.borrowing.sweep.anchors import find_neighbors
from pymc_compat.borrowing.sweep.record import MAX_DRAW_MAGNITUDE, SweepRecord
from pymc_compat.borrowing.sweep.reweighted_estimates import ReweightedEstimator
from pymc_compat.numerics.montecarlo.mbar import MBAREstimator


@dataclass(frozen=True, eq=False)
class PooledDraws:
    """The anchors of `record` that passed their checks, anchor after anchor."""

    record: SweepRecord

    @cached_property
    def is_failed(self) -> BoolArray:
        """For each anchor, whether its fit failed its checks."""
        return np.array([diagnosis.has_failure for diagnosis in self.record.anchor_diagnoses])

    @cached_property
    def _is_pooled(self) -> BoolArray:
        # If every anchor failed, their placeholders give the results their shapes.
        return ~self.is_failed | self.is_failed.all()

    @cached_property
    def mbar(self) -> MBAREstimator:
        """The importance weights of the pooled draws."""
        is_pooled = self._is_pooled
        return MBAREstimator(
            self.record.anchor_a0[is_pooled], self.record.log_likelihood[is_pooled]
        )

    @cached_property
    def draws(self) -> FloatArray:
        """The draws of each parameter, of shape (parameter, n_pooled)."""
        return self._pool_anchors(self.record.draws)

    @cached_property
    def censored_draws(self) -> FloatArray:
        """`draws`, with each value above its parameter's censoring limit replaced by the limit."""
        limits = self.record.censoring_limits
        return self.draws if np.isinf(limits).all() else np.minimum(self.draws, limits[:, None])

    @cached_property
    def joint_scores(self) -> FloatArray | None:
        """The joint log density at a0 = 0, of shape (fold, n_pooled), if it was requested."""
        scores = self.record.joint_scores
        return None if scores is None else self._pool_anchors(scores)

    def _pool_anchors(self, values: FloatArray) -> FloatArray:
        pooled = values if self._is_pooled.all() else values[:, self._is_pooled]
        return pooled.reshape(len(values), -1)

    def has_failed_neighbor(self, a0: FloatArray) -> BoolArray:
        """Mark the weights that have no estimates, because a nearest anchor failed."""
        return np.asarray(self.is_failed[find_neighbors(a0, self.record.anchor_a0)].any(axis=0))

    def iterate_estimators(self, a0: FloatArray) -> Iterator[ReweightedEstimator]:
        """Split `a0` into blocks, to bound the memory of the importance weights."""
        return (ReweightedEstimator(self.mbar, block) for block in self.mbar.split_powers(a0))

    def diagnose_weights(self, estimator: ReweightedEstimator) -> NDArray[np.object_]:
        """Return, for each weight, the diagnoses of the anchors on which its estimates depend."""
        find_anchors, record = self.mbar.find_contributing_anchors, self.record
        is_used = np.zeros((len(estimator.a0), len(self.is_failed)), bool)
        is_used[:, self._is_pooled] = find_anchors(estimator.importance_weights).T
        is_used[:, self._is_pooled] |= find_anchors(estimator.reference_weights)
        is_used[self.has_failed_neighbor(estimator.a0)] = False
        neighbors = find_neighbors(estimator.a0, record.anchor_a0)
        is_used[np.arange(len(is_used)), neighbors] |= self.is_failed[neighbors]
        return to_diagnosis_array(
            combine_diagnoses(compress(record.anchor_diagnoses, row)) for row in is_used
        )


def replace_nonfinite_draws(draws: FloatArray) -> tuple[FloatArray, BoolArray]:
    """Return `draws` with 0 for non-finite ones, which is inert at zero weight, and their mask."""
    if max(draws.max(initial=0), -draws.min(initial=0)) < MAX_DRAW_MAGNITUDE:
        return draws, np.zeros(draws.shape, bool)
    is_nonfinite = ~(np.abs(draws) < MAX_DRAW_MAGNITUDE)
    return np.where(is_nonfinite, 0, draws), is_nonfinite
