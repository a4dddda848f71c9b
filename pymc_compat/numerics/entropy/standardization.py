"""Remove from one parameter's draws the location and scale that other parameters explain."""

import itertools

import numpy as np
from scipy.special import ndtr

from pymc_compat._typing import FloatArray
from pymc_compat.numerics.density.multivariate.conditional_affine import CHI_SQUARED_THRESHOLD
from pymc_compat.numerics.montecarlo.importance_weights import compute_importance_ess

# Limits on the fitting time, all heuristics: the predictors whose pairwise products are
# candidates, the terms that forward selection adds, and the alternations of location and scale.
_MAX_INTERACTING_PREDICTORS = 12
_MAX_SELECTED_TERMS = 40
_MAX_ITERATIONS = 6
# The quantile levels of the knots of the hinge functions.
_KNOT_LEVELS = ndtr(np.linspace(-2.8, 2.8, 15))
# The iteration stops when the mean absolute change of the standardized draws is below this.
_CONVERGENCE_TOLERANCE = 0.005


def compute_mid_ranks(draws: FloatArray) -> FloatArray:
    """Return the fraction of the draws below each one, counting half of its ties."""
    _, indices, counts = np.unique(draws, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - counts / 2)[indices] / len(draws))


def build_candidate_terms(predictors: FloatArray) -> FloatArray:
    """Return basis functions of `predictors` of shape (n, m), as (term, n).

    A constant and the m linear terms come first.
    """
    columns = (predictors - predictors.mean(axis=0)).T / predictors.std(axis=0)[:, None]
    terms = [np.ones(len(predictors)), *columns]
    for original, column in zip(predictors.T, columns, strict=True):
        ranks = compute_mid_ranks(column)
        terms += [column**2, column**2 * column, np.abs(column)]
        terms += [np.cos(np.pi * frequency * ranks) for frequency in range(1, 9)]
        terms += [np.maximum(column - knot, 0) for knot in np.quantile(column, _KNOT_LEVELS)]
        if original.min() > 0:
            terms.append(np.log(original))
    if len(columns) <= _MAX_INTERACTING_PREDICTORS:
        terms += [first * second for first, second in itertools.combinations(columns, 2)]
    return np.array(terms)


def standardize_draws(
    draws: FloatArray, terms: FloatArray, n_linear_terms: int, weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return (draw - location) / scale and the log scale, both regressed on `terms`.

    If the terms determine the draws, the results are 0 and minus infinity.
    """
    centered = draws - np.median(draws)
    marginal_scale = np.quantile(np.abs(centered), 0.75)
    log_scale, standardized = np.zeros(len(draws)), centered
    for _ in range(_MAX_ITERATIONS):
        # Student t weights make the location robust to a heavy tail.
        relative = standardized / np.quantile(np.abs(standardized), 0.75)
        robust_weights = 1 / (1 + np.square(relative) / 4)
        precision = weights * robust_weights * np.exp(-2 * (log_scale - log_scale.min()))
        residual = centered - _fit_stepwise(centered, terms, 1 + n_linear_terms, precision, weights)
        if np.quantile(np.abs(residual), 0.75) <= 1e-9 * marginal_scale:
            return np.zeros(len(draws)), np.full(len(draws), -np.inf)
        magnitudes = np.abs(residual) * np.exp(-log_scale)
        log_magnitudes = log_scale + np.log(magnitudes + 0.1 * np.median(magnitudes))
        log_scale = _fit_stepwise(log_magnitudes, terms, 1, weights, weights)
        previous, standardized = standardized, residual * np.exp(-log_scale)
        if np.abs(standardized - previous).mean() < _CONVERGENCE_TOLERANCE:
            break
    return standardized, log_scale


def _fit_stepwise(
    response: FloatArray,
    terms: FloatArray,
    n_forced_terms: int,
    precision: FloatArray,
    weights: FloatArray,
) -> FloatArray:
    """Return the fitted values of weighted least squares with forward selection of `terms`.

    The first `n_forced_terms` always enter. Terms are orthogonalized by Gram-Schmidt.
    """
    row_scales = np.sqrt(precision)
    residual, basis = response * row_scales, np.empty((0, len(row_scales)))
    # The squared norm of each term's component that is orthogonal to the basis.
    norms = np.einsum("ij,ij,j->i", terms, terms, precision)
    min_norms = 1e-13 * norms
    effective_size = compute_importance_ess(weights)
    for step in range(n_forced_terms + _MAX_SELECTED_TERMS):
        best = step
        if step >= n_forced_terms:
            reductions = np.square(terms @ (residual * row_scales))
            reductions /= np.where(norms > min_norms, norms, np.inf)
            best = int(reductions.argmax())
            if reductions[best] * effective_size <= CHI_SQUARED_THRESHOLD * (residual @ residual):
                break
        if norms[best] > min_norms[best]:
            direction = terms[best] * row_scales
            for _ in range(2):  # The second pass removes the rounding error of the first.
                direction -= basis @ direction @ basis
            direction /= np.linalg.norm(direction)
            residual -= direction * (direction @ residual)
            norms -= np.square(terms @ (direction * row_scales))
            basis = np.vstack([basis, direction])
    return np.asarray(response - residual / row_scales)
