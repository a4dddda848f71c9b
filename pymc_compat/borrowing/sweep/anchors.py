"""Fits at a few weights, chosen so that reweighting their draws is accurate at every other."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.numerics.montecarlo.mbar import MBAREstimator

if TYPE_CHECKING:
    from pymc_compat.inference.posterior import Posterior

# The least ESS at a weight, in draws of one fit. The margin over 1 allows for the error of the
# anchors' normalizing constants.
MIN_RELATIVE_ESS = 1.2
# The least overlap across a gap between anchors of a multimodal posterior, in draws of one fit.
MIN_OVERLAP = 0.05


def cover_weights(
    a0: FloatArray,
    anchors: dict[float, Posterior],
    fit_anchors: Callable[[list[float]], Sequence[Posterior]],
) -> dict[float, Posterior]:
    """Add to `anchors`, which span the increasing weights `a0`, until every weight is covered.

    At worst each weight becomes an anchor, so the loop ends however much the studies conflict.
    """
    while True:
        anchors = dict(sorted(anchors.items()))
        if not (new_a0 := _find_required_anchors(a0, anchors)):
            return anchors
        anchors |= zip(new_a0, fit_anchors(new_a0), strict=True)


def _find_required_anchors(a0: FloatArray, anchors: dict[float, Posterior]) -> list[float]:
    anchor_a0 = np.array(list(anchors))
    is_failed = np.array([anchor.failed for anchor in anchors.values()])
    between = a0[~np.isin(a0, anchor_a0)]
    failure_counts = is_failed[find_neighbors(between, anchor_a0)].sum(axis=0)
    # Bisection locates the boundary between the weights that can be fitted and those that cannot.
    required = _select_middle_weights(between[failure_counts == 1], anchor_a0)
    if not is_failed.all():
        is_multimodal = any(anchor.mode_count > 1 for anchor in anchors.values())
        mbar = pool_anchors(anchors)
        required += find_next_anchors(mbar, between[failure_counts == 0], is_multimodal)
    return required


def pool_anchors(anchors: Mapping[float, Posterior]) -> MBAREstimator:
    """Return the estimator that pools the draws of the anchors that did not fail."""
    valid = {a0: fit.log_likelihoods[:, 0] for a0, fit in anchors.items() if not fit.failed}
    return MBAREstimator(list(valid), np.array(list(valid.values())))


def find_neighbors(a0: FloatArray, anchor_a0: FloatArray) -> IntArray:
    """Return the index of the nearest anchor at or below, and at or above, each weight."""
    return np.array([np.searchsorted(anchor_a0, a0, "right") - 1, np.searchsorted(anchor_a0, a0)])


def find_next_anchors(
    mbar: MBAREstimator, a0: FloatArray, is_multimodal: bool = False
) -> list[float]:
    """Return, for each gap between anchors, the middle one of the weights `a0` that fail a check.

    `a0` is increasing and lies within the range of the anchors. An empty result means that
    reweighting is accurate at all of `a0`.
    """
    between = a0[~np.isin(a0, mbar.powers)]
    if not between.size:
        return []
    uncovered = between[mbar.compute_ess(between) < MIN_RELATIVE_ESS * mbar.n_draws]
    if not uncovered.size and is_multimodal:
        # Draws from two modes can have a high ESS, yet not show where one overtakes the other.
        overlap = mbar.overlaps[np.searchsorted(mbar.powers, between) - 1]
        uncovered = between[overlap < MIN_OVERLAP]
    if not uncovered.size:
        uncovered = between[[mbar.has_heavy_tail(weight) for weight in between]]
    return _select_middle_weights(uncovered, mbar.powers)


def _select_middle_weights(a0: FloatArray, anchor_a0: FloatArray) -> list[float]:
    gaps = np.searchsorted(anchor_a0, a0)
    runs = [a0[gaps == gap] for gap in np.unique(gaps)]
    return [float(run[len(run) // 2]) for run in runs]
