"""Smooth the log masses of up to a few dozen values on a lattice, by Bayesian model averaging.

The log mass of a Poisson is linear in k and log k!, that of a binomial in these and log (n - k)!,
and that of a rounded normal in k and k². Each such family is extended by polynomials, some with a
free first value. The unsmoothed masses are one more model.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyvander
from scipy.special import gammaln

from pymc_compat._typing import FloatArray
from pymc_compat.numerics.density.univariate.orthonormal_basis import orthonormalize
from pymc_compat.numerics.density.univariate.padding import stack_padded
from pymc_compat.numerics.threads import release_worker_lock

# The reduction in chi-squared at which a term has even odds, tuned on benchmarks/pairs.py.
_PENALTY = 4.0
_MIN_TERMS, _MAX_TERMS = 3, 7
# The log of a smaller effective count is too far from normal to be fitted.
_MIN_COUNT = 5


class LatticeMasses(NamedTuple):
    """The empirical masses of the values on a lattice.

    `steps` are the values in units of the lattice, starting from 0. `influences` are those of
    `mass`, and `draw_mass` is the mass of one effective draw.
    """

    steps: FloatArray
    mass: FloatArray
    influences: FloatArray
    draw_mass: float


def smooth_log_masses(lattices: Sequence[LatticeMasses]) -> list[tuple[FloatArray, FloatArray]]:
    """Return the smoothed log masses of each lattice, and their influences."""
    results = [(np.log(item.mass), item.influences / item.mass[:, None]) for item in lattices]
    fitted = [(item.mass > _MIN_COUNT * item.draw_mass).nonzero()[0] for item in lattices]
    rows_by_term_count = defaultdict(list)
    for row, indices in enumerate(fitted):
        if len(indices) > _MIN_TERMS:
            rows_by_term_count[min(_MAX_TERMS, len(indices) - 1)].append(row)
    for n_terms, rows in rows_by_term_count.items():
        steps = stack_padded([lattices[row].steps[fitted[row]] for row in rows])
        last_steps = np.array([[lattices[row].steps[-1]] for row in rows])
        counts = [lattices[row].mass[fitted[row]] / lattices[row].draw_mass for row in rows]
        heights = stack_padded([results[row][0][fitted[row]] for row in rows])
        influences = stack_padded([results[row][1][fitted[row]] for row in rows])
        with release_worker_lock():
            terms = _evaluate_terms(steps, last_steps, n_terms)
            smoothed = _average_models(terms, stack_padded(counts), heights, influences)
        for row, *padded_arrays in zip(rows, *smoothed, strict=True):
            for result, padded in zip(results[row], padded_arrays, strict=True):
                result[fitted[row]] = padded[: len(fitted[row])]
    return results


def _average_models(
    bases: FloatArray, counts: FloatArray, heights: FloatArray, influences: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Smooth `heights` (lattice, value) and their `influences`. Padding has `counts` of 0.

    `bases` is the result of `_evaluate_terms`, and is overwritten.
    """
    n_lattices, _, n_terms, n_values = bases.shape
    inverse_sd, value_counts = np.sqrt(counts), np.count_nonzero(counts, axis=1)[:, None]
    observed, noise = inverse_sd * heights, inverse_sd[..., None] * influences
    bases *= inverse_sd[:, None, None]
    orthonormalize(bases, np.ones_like(counts))
    terms = bases.reshape(n_lattices, -1, n_values)

    # Autocorrelation inflates broad terms most, so each is compared with its own variance.
    coefficients, coefficient_noise = np.matvec(terms, observed), terms @ noise
    explained = np.square(coefficients).reshape(bases.shape[:3])
    variances = np.vecdot(coefficient_noise, coefficient_noise).reshape(bases.shape[:3])
    total_variance = np.vecdot(noise, noise).sum(axis=1, keepdims=True)
    residual_variance = (total_variance - variances.sum(axis=2)) / (value_counts - n_terms)
    chi_squared = np.vecdot(observed, observed)[:, None] - explained.sum(axis=2)
    chi_squared /= np.maximum(residual_variance, 1)
    z_squares = explained / np.maximum(variances, 1)
    omitted = z_squares[..., ::-1].cumsum(axis=2)[..., ::-1] - z_squares
    costs = chi_squared[..., None] + omitted + _PENALTY * np.arange(1, n_terms + 1)
    costs[..., : _MIN_TERMS - 1] = np.inf
    saturated_cost = _PENALTY * value_counts[..., None]
    min_cost = np.minimum(costs.min(axis=(1, 2), keepdims=True), saturated_cost)
    weights, saturated = np.exp((min_cost - costs) / 2), np.exp((min_cost - saturated_cost) / 2)
    total = weights.sum(axis=(1, 2), keepdims=True) + saturated
    inclusion = weights[..., ::-1].cumsum(axis=2)[..., ::-1] / total
    saturated /= total

    smoothed = np.vecmat(inclusion.reshape(n_lattices, -1) * coefficients, terms)
    smoothed += saturated[:, 0] * observed
    # The posterior variance of a coefficient includes the uncertainty of its inclusion.
    exclusion = 1 - inclusion / (inclusion[..., :1] + 1e-300)
    responses = inclusion * (1 + exclusion * np.minimum(z_squares, 9))
    coefficient_noise *= responses.reshape(n_lattices, -1, 1)
    smoothed_noise = terms.mT @ coefficient_noise + saturated * noise
    divisor = np.where(counts > 0, inverse_sd, 1)
    return smoothed / divisor, smoothed_noise / divisor[..., None]


def _evaluate_terms(steps: FloatArray, last_steps: FloatArray, n_terms: int) -> FloatArray:
    """Return the terms as (lattice, family, term, value), for lattices ending at `last_steps`."""
    one, line, *powers = polyvander(2 * steps / last_steps - 1, n_terms - 1).transpose(2, 0, 1)
    left, right = gammaln(steps + 1), gammaln(last_steps - steps + 1)
    first = 1.0 * (steps == steps[:, :1])
    starts = [[], [left], [right], [left + right], [first], [first, left]]
    terms = np.array([[one, line, *start, *powers][:n_terms] for start in starts])
    return np.ascontiguousarray(terms.transpose(2, 0, 1, 3))
