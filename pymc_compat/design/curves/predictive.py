"""The predictive distribution of a class at a design: a mixture of one normal per particle."""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.design.curves.covariance import extend_cholesky_factor
from pymc_compat.numerics.jit import jit_releasing_gil
from pymc_compat.numerics.montecarlo.tempered_smc import compute_group_fractions

# The outcomes that are evaluated under all components at once. A heuristic for the CPU cache.
OUTCOME_BLOCK_SIZE = 192
# A floor on a component's density relative to the largest, at which its square is not subnormal.
MIN_LOG2_WEIGHT = np.float32(-60)
LOG2_E = 1 / math.log(2)
# Taylor coefficients of 2ʳ, highest order first; the relative error is 2e-7 for |r| ≤ 1/2.
EXP2_SERIES = tuple(
    np.float32(LOG2_E**-order / math.factorial(order)) for order in range(6, -1, -1)
)


@dataclass(frozen=True)
class GaussianMixturePredictive:
    """Equally weighted normals. Log densities omit 2π, which always cancels.

    The components are the last axis of `means` and `cholesky_factors`.
    """

    means: FloatArray
    cholesky_factors: FloatArray
    group_ids: IntArray

    @cached_property
    def half_log_dets(self) -> FloatArray:
        """Half the log determinant of each covariance."""
        return np.asarray(np.log(self.cholesky_factors.diagonal()).sum(axis=1))

    def transform_normals(self, normals: FloatArray) -> FloatArray:
        """Map row i of standard normal draws to an outcome of component i."""
        return np.asarray(self.means.T + np.einsum("ijp,pj->pi", self.cholesky_factors, normals))

    def _compute_quadratic_forms(self, center: FloatArray) -> FloatArray:
        """Return each log density as the coefficients of a form in (outcome - `center`, 1).

        One matrix product then evaluates every outcome under every component.
        """
        whitening = np.empty((len(center) + 1, *self.means.shape))
        whitening[:-1], whitening[-1] = np.eye(len(center))[..., None], center[:, None] - self.means
        extend_cholesky_factor(self.cholesky_factors, whitening)
        rows, columns = _get_upper_indices(len(whitening))
        stacked = np.ascontiguousarray(whitening.transpose(2, 0, 1))
        forms = (stacked @ stacked.mT.copy())[:, rows, columns] * np.where(
            rows == columns, -0.5, -1
        )
        forms[:, -1] -= self.half_log_dets
        return np.asarray(forms)

    def estimate_loo_log_density(
        self, outcomes: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Estimate the log densities of `outcomes` (source, i, point), leaving out component i.

        Returns the estimates, their Monte Carlo variances, and the contribution of each ancestor
        group to their errors.
        """
        center, (*shape, point_count) = self.means.mean(axis=1), outcomes.shape
        forms = self._compute_quadratic_forms(center)
        rows, columns = _get_upper_indices(point_count + 1)
        augmented = np.ones((point_count + 1, outcomes.size // point_count))
        augmented[:-1] = (outcomes.reshape(-1, point_count) - center).T
        fractions, blocks = compute_group_fractions(self.group_ids), []
        for start in range(0, augmented.shape[1], OUTCOME_BLOCK_SIZE):
            block = augmented[:, start : start + OUTCOME_BLOCK_SIZE]
            log_terms = forms @ (block[rows] * block[columns])
            blocks.append(_average_loo_terms(log_terms, start, self.group_ids, fractions))
        results = np.concatenate(blocks, axis=1).reshape(-1, *shape)
        return results[-2], results[-1], results[:-2].transpose(1, 2, 0)


@cache
def _get_upper_indices(size: int) -> tuple[IntArray, ...]:
    return np.triu_indices(size)


@jit_releasing_gil
def _compute_single_precision_exp(x: float) -> np.float32:
    """Return eˣ for x ≤ 0 as 2ᵏ 2ʳ, without the call that would prevent vectorization."""
    exponent = np.float32(x * LOG2_E)
    exponent = exponent if exponent > MIN_LOG2_WEIGHT else MIN_LOG2_WEIGHT
    k, power = np.rint(exponent), np.float32(0)
    for coefficient in EXP2_SERIES:
        power = power * (exponent - k) + coefficient
    return power * np.int32((np.int32(k) + 127) << 23).view(np.float32)


@jit_releasing_gil
def _average_loo_terms(
    log_terms: FloatArray, first_outcome: int, group_ids: IntArray, group_fractions: FloatArray
) -> FloatArray:
    """Average the terms (component, outcome) of each outcome, except its own.

    Returns a row of influences per group, then the log of the mean, and then its variance.
    """
    (component_count, outcome_count), group_count = log_terms.shape, len(group_fractions)
    results = np.zeros((group_count + 2, outcome_count))
    maxima, squares, totals = results[-2], results[-1], np.zeros(outcome_count)
    weights = np.empty(outcome_count, np.float32)
    for i in range(outcome_count):
        maxima[i] = log_terms[(first_outcome + i) % component_count, i] = -np.inf
    for component in range(component_count):
        for i in range(outcome_count):
            term, maximum = log_terms[component, i], maxima[i]
            maxima[i] = term if term > maximum else maximum
    for component in range(component_count):
        group = group_ids[component]
        for i in range(outcome_count):
            weights[i] = _compute_single_precision_exp(log_terms[component, i] - maxima[i])
        for i in range(outcome_count):
            results[group, i] += weights[i]
            squares[i] += weights[i] * weights[i]
    for group in range(group_count):
        for i in range(outcome_count):
            totals[i] += results[group, i]
    for group in range(group_count):
        for i in range(outcome_count):
            results[group, i] = results[group, i] / totals[i] - group_fractions[group]
    for i in range(outcome_count):
        results[-2, i] += math.log(totals[i] / (component_count - 1))
        results[-1, i] = max(squares[i] / totals[i] ** 2 - 1 / (component_count - 1), 0.0)
    return results
