"""How much a posterior has borrowed, as an effective sample size.

It is the number of further current observations that would add as much precision (Hobbs, Carlin and
Sargent 2013), which `PowerSweep.summary` calls ``equivalent_n``.
"""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from pymc_compat._typing import FloatArray
from pymc_compat.borrowing.rules.anchor_pool import iterate_slices
from pymc_compat.borrowing.rules.problem import BorrowingProblem
from pymc_compat.inference.posterior import Posterior
from pymc_compat.numerics.batch_means import compute_mean_with_influences, compute_standard_error

# A term's observations count for a parameter if the term supplies this fraction of the precision
# that the most informative term does (heuristic).
MIN_TERM_SENSITIVITY = 0.2
# A parameter is measured in current observations if the current data supply this fraction of its
# precision, relative to the best determined of those whose precision clearly changes (heuristics).
MIN_PARAMETER_SENSITIVITY = 0.8
CHANGE_Z = 4.0


def tabulate_borrowing(
    problem: BorrowingProblem,
    reference: Posterior,
    reference_draws: Mapping[str, FloatArray],
    draws: Mapping[str, FloatArray],
) -> xr.Dataset:
    """Compare equally weighted draws by label with those of `reference`, the fit at a0 = 0."""
    squares = [
        np.square(values - values.mean(axis=1, keepdims=True))
        for values in (np.array([*x.values()], float) for x in (reference_draws, draws))
    ]
    (reference_variance, reference_influences), (variance, influences) = map(
        compute_mean_with_influences, squares
    )
    counts = problem.observation_counts[-1]
    log_likelihoods = np.array([_compute_term_log_likelihood(reference, term) for term in counts])
    log_likelihoods -= log_likelihoods.mean(axis=1, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = reference_variance / variance
        relative_mcse = np.hypot(
            compute_standard_error(reference_influences) / reference_variance,
            compute_standard_error(influences) / variance,
        )
        # At a0 = 0 both sets of draws are the same, so their errors cancel.
        relative_mcse *= not np.array_equal(*squares)
        # The derivative of each parameter's log precision by the power of each current term.
        sensitivities = -(squares[0] @ log_likelihoods.T) / squares[0].sum(axis=1, keepdims=True)
    sensitivities = np.nan_to_num(sensitivities)
    is_counted = sensitivities >= MIN_TERM_SENSITIVITY * sensitivities.max(axis=1, keepdims=True)
    totals = sensitivities.sum(axis=1)
    is_changed = np.abs(ratio - 1) > CHANGE_Z * ratio * relative_mcse
    best = totals[is_changed & (totals > totals.max() / 4)].max(initial=0) or totals.max()
    is_measured = totals >= MIN_PARAMETER_SENSITIVITY * best
    current_count = np.where(is_measured, is_counted @ np.array([*counts.values()]), np.nan)
    columns = {
        "precision_ratio": ratio,
        "n_current": current_count,
        "equivalent_n": current_count * (ratio - 1),
        "mcse_equivalent_n": current_count * ratio * relative_mcse,
    }
    variables = {name: ("parameter", values) for name, values in columns.items()}
    return xr.Dataset(variables, {"parameter": list(draws)})


def _compute_term_log_likelihood(posterior: Posterior, term: str) -> FloatArray:
    """Return the log likelihood of the current rows of `term` at each draw."""
    model, points = posterior.model, posterior.points
    *_, current_terms = model.groups.values()
    if len(current_terms) == 1:
        return posterior.log_likelihoods[:, -1]
    row_weights, totals = current_terms[term], []
    weights = np.ones(1) if row_weights is None else row_weights
    row_count = model.compute_row_log_likelihoods(points[:1], posterior.inputs, term).size
    for draws in iterate_slices(len(points), row_count):
        (rows,) = model.compute_row_log_likelihoods(points[draws], posterior.inputs, term)
        totals.append((np.where(weights, rows, 0) * weights).sum(axis=1))
    return np.concatenate(totals)
