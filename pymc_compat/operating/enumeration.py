"""List the outcomes of a few counts that hold nearly all of their probability."""

import math
from collections.abc import Callable

import numpy as np

from pymc_compat._typing import FloatArray, IntArray

# The limits of enumeration: counts in a trial, outcomes in a scenario, and cells of the search box.
MAX_COUNTS, MAX_OUTCOMES, MAX_BOX_SIZE = 6, 25_000, 1_000_000
# The total probability of the outcomes that are omitted: a hundredth of the accuracy of a rate.
OMITTED_PROBABILITY = 1e-5


def enumerate_support(
    compute_probabilities: Callable[[IntArray], FloatArray], start: IntArray
) -> tuple[IntArray, FloatArray] | None:
    """Return outcomes (outcome, count) in lexicographic order, and their probabilities.

    A box around the outcomes `start` is extended until its probability is 1. The result is None if
    a limit is exceeded first, which includes the case of a density that is not normalized.

    >>> from scipy.stats import binom
    >>> enumerate_support(lambda x: binom.pmf(x[:, 0], 2, 0.5), np.array([[1]]))[1].round(2)
    array([0.25, 0.5 , 0.25])
    """
    tolerance = OMITTED_PROBABILITY / 10
    lower, upper = start.min(axis=0), start.max(axis=0)
    while math.prod(shape := (upper - lower + 1).tolist()) <= MAX_BOX_SIZE:
        outcomes = np.indices(shape).reshape(len(shape), -1).T + lower
        probabilities = compute_probabilities(outcomes)
        if (total := probabilities.sum()) > 1 + tolerance:
            return None
        if total > 1 - tolerance:
            order = np.argsort(probabilities)
            is_retained = np.cumsum(probabilities[order]) > OMITTED_PROBABILITY - tolerance
            retained = np.sort(order[is_retained])
            weights = probabilities[retained] / probabilities[retained].sum()
            return (outcomes[retained], weights) if len(retained) <= MAX_OUTCOMES else None
        grid = probabilities.reshape(shape)
        faces = [[grid.take(end, axis).sum() for axis in range(len(shape))] for end in (0, -1)]
        is_open = np.array(faces) > tolerance / 1000
        # If no face has probability, the rest lies beyond a gap, as with zero inflation.
        steps = (is_open | ~is_open.any()) * ((upper - lower) // 2 + 1)
        lower, upper = lower - steps[0], upper + steps[1]
    return None
