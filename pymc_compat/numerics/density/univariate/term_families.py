"""The families of terms on which a log density is regressed, and their posterior probabilities.

Against the rank u, the log density of most posteriors is close to a simple curve whatever their
units, bounds and tails: a parabola in the probit of u for a normal or a lognormal, and a multiple
of log u or log(1 - u) where a tail or a pole follows a power law. For a truncated normal it is a
parabola in the value. Each family starts with such terms and continues with polynomials.

All arrays have a leading axis for the segments that are fitted together.
"""

import numpy as np
from scipy.special import ndtri

from pymc_compat._typing import FloatArray, IntArray

MAX_TERMS = 24

# Rows of the table of terms. The last three each begin a run of increasing degree.
_ZERO, _ONE, _LOG_LEFT, _LOG_RIGHT, _LOG_BOTH, _LOGIT = range(6)
_VALUE, _PROBIT, _CHEBYSHEV = 6, 12, 24
_POLYNOMIALS = list(range(_CHEBYSHEV, _CHEBYSHEV + MAX_TERMS))
# For each family: its terms, the number that are always included, the stride between nested terms
# (2 where odd and even terms alternate), and a heuristic prior penalty on the chi-squared scale.
_FAMILIES = (
    ([_ONE, *range(_VALUE, _PROBIT)], 3, 2, 0),  # normal, possibly truncated
    ([_ONE, *range(_PROBIT, _CHEBYSHEV)], 3, 2, -2),  # nearly normal or lognormal
    ([_ONE, _LOGIT, _LOG_BOTH, *_POLYNOMIALS], 3, 2, 0),  # a tail or a pole at both ends
    ([_ONE, _LOG_RIGHT, *_POLYNOMIALS], 2, 1, 2),  # a lower bound
    ([_ONE, _LOG_LEFT, *_POLYNOMIALS], 2, 1, 2),  # an upper bound
    ([_ONE, *_POLYNOMIALS], 2, 1, 2),  # two bounds
)
# The one family whose terms are functions of the value and not of the rank.
VALUE_FAMILY = 0
_TERM_ROWS = np.array([(family[0] + [_ZERO] * MAX_TERMS)[:MAX_TERMS] for family in _FAMILIES])
_N_REQUIRED, _STRIDES, _PENALTIES = np.array([family[1:] for family in _FAMILIES]).T
# The log prior odds added to the cubic term in the value, since few posteriors have no skew.
_SKEW_LOG_ODDS = 1.5
# Families whose log posterior is this far below the best are dropped.
_MAX_LOG_RATIO = 4.0


def evaluate_terms(values: FloatArray, ranks: FloatArray, term_counts: IntArray) -> FloatArray:
    """Return the terms as (segment, family, term, bin), with zeros beyond `term_counts`."""
    n_terms = int(term_counts.max())
    table = np.zeros((_CHEBYSHEV + n_terms + 1, *ranks.shape))
    left, right = np.log(ranks), np.log1p(-ranks)
    table[_ONE], table[_LOG_LEFT], table[_LOG_RIGHT] = 1, left, right
    table[_LOG_BOTH], table[_LOGIT] = left + right, left - right
    for first, stop, base in ((_VALUE, _PROBIT, values), (_PROBIT, _CHEBYSHEV, ndtri(ranks))):
        table[first] = base
        for row in range(first + 1, min(stop, first + n_terms - 1)):
            np.multiply(table[row - 1], base, out=table[row])
    table[_CHEBYSHEV:] = evaluate_chebyshev(2 * ranks - 1, n_terms + 1)
    is_used = np.arange(n_terms) < term_counts[:, None, None]
    rows = np.where(is_used, _TERM_ROWS[:, :n_terms], _ZERO) * len(ranks)
    rows += np.arange(len(ranks))[:, None, None]
    return table.reshape(-1, ranks.shape[1]).take(rows, axis=0)


def evaluate_chebyshev(points: FloatArray, max_degree: int) -> FloatArray:
    """Return the Chebyshev polynomials of degrees 1 to `max_degree`, on a new first axis."""
    table = np.asarray(np.polynomial.chebyshev.chebvander(points, max_degree), dtype=float)
    return np.moveaxis(table, -1, 0)[1:]


def compute_posterior_probabilities(
    z_squares: FloatArray, term_counts: IntArray, penalty: float
) -> tuple[FloatArray, FloatArray]:
    """Return the probability of each family, and that of each term given its family.

    `z_squares` (segment, family, term) are the squared standardised coefficients of orthonormal
    terms. A model's log posterior is half the sum of ``z² - penalty`` over its terms. A term can be
    included only with all those a multiple of the stride before it, so a symmetric density needs
    no odd terms.
    """
    n_segments, n_families, n_terms = z_squares.shape
    families, terms = np.arange(n_families), np.arange(n_terms)
    is_available = (terms < term_counts[:, None, None]) & (_TERM_ROWS[:, :n_terms] != _ZERO)
    is_required = terms < _N_REQUIRED[:, None]
    log_odds = np.where(is_available, (z_squares - penalty) / 2, -np.inf)
    log_odds[:, VALUE_FAMILY, 3:4] += _SKEW_LOG_ODDS

    # The log weight of all models that reach a term, relative to the one that stops before it.
    log_sums = np.zeros((n_segments, n_families, max(n_terms, 3) + 2))
    for term in range(n_terms - 1, 1, -1):
        log_odds[..., term] += ~is_required[:, term] * log_sums[:, families, term + _STRIDES]
        log_sums[..., term] = np.logaddexp(0, log_odds[..., term])
    inclusion = np.exp(np.where(is_required, 0, log_odds - log_sums[..., :n_terms])) * is_available
    for term in range(2, n_terms):
        inclusion[..., term] *= inclusion[:, families, term - _STRIDES]

    log_posterior = np.where(is_required & is_available, log_odds, 0).sum(axis=-1) - _PENALTIES / 2
    log_posterior += log_sums[:, families, _N_REQUIRED]
    log_posterior += (_STRIDES == 2) * log_sums[:, families, _N_REQUIRED + 1]
    log_posterior -= log_posterior.max(axis=1, keepdims=True)
    weights = np.exp(log_posterior) * (log_posterior > -_MAX_LOG_RATIO)
    return weights / weights.sum(axis=1, keepdims=True), inclusion
