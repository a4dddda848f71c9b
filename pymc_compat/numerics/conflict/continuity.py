"""A continuity correction for posteriors that rest on few events, sized by their skewness.

Half an event is the difference between the Jeffreys and the uniform prior of a rate, and about that
between an exact test and its mid-p form. A test must not mistake it for conflict. The posterior of
a events is Gamma(a), with skewness γ = 2 / √a. Half an event changes its normal score z by |γ| / 4
at the median, by more in the short tail and by less in the long one. The tail factors below match
the exact change within 15% at |z| = 2 for a ≥ 3. The same correction is applied to every skewed
posterior, and is zero for a symmetric one.
"""

import numpy as np

from pymc_compat._typing import FloatArray

# The skewness of Gamma(2), the posterior after one event under a uniform prior. A greater one has
# other causes or, with no event, lies on the side where the correction is small. Without this limit
# the tests lose most of their power on a variance from a few observations.
MAX_SKEWNESS = 2**0.5


def compute_continuity_correction(skewness: FloatArray, scores: FloatArray) -> FloatArray:
    """Return the amount by which half an event could reduce the size of `scores`."""
    skewness = skewness.clip(-MAX_SKEWNESS, MAX_SKEWNESS)
    product = skewness * scores
    tail_factor = np.where(product < 0, 1 + np.abs(product) / 6, 1 / (1 + np.abs(product) / 12))
    return np.asarray(np.abs(skewness) / 4 * tail_factor)


def shrink_short_tail_scores(skewness: FloatArray, scores: FloatArray) -> FloatArray:
    """Subtract only the correction's excess in the short tail, γ² z / 24."""
    skewness = skewness.clip(-MAX_SKEWNESS, MAX_SKEWNESS)
    return np.asarray(scores * (1 - (skewness * scores < 0) * skewness**2 / 24))
