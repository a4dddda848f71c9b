"""The normalized power prior on a discrete support of the weights.

The joint prior is ``p(a0) * prior(θ) * L(θ) ** a0 / c(a0)``. The normalizer c does not depend on
the current data, so all trials share its estimate and its error.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pymc_compat._diagnostics import Diagnosis
from pymc_compat._typing import FloatArray
from pymc_compat.borrowing.rules.anchor_pool import (
    MIN_LOG_LIKELIHOOD,
    AnchorPool,
    Weights,
    iterate_slices,
)
from pymc_compat.borrowing.rules.pool_fitter import PoolFitter, to_axis_log_likelihoods
from pymc_compat.borrowing.rules.problem import BorrowingProblem
from pymc_compat.borrowing.rules.weight_support import WeightSupport
from pymc_compat.errors import EstimationError, ModelError
from pymc_compat.inference.posterior import IMPROPER_POSTERIOR, Posterior
from pymc_compat.numerics.montecarlo.importance_weights import normalize_log_weights

# The ESS of all the normalizer's anchors together, and the least of each, in units of chains
# times draws. At the defaults, differences of log c then have an error near 0.005.
NORMALIZER_ESS, MIN_ANCHOR_ESS = 8.0, 0.25
# The errors of the normalizer are reduced to this many principal components.
MAX_ERROR_SOURCES = 8
# Heuristic tolerances. The first cell needs no subdivision if its posterior probability is below
# the first, or if its a0 shifts the distribution at a0 = 0 by fewer SDs than the second.
MAX_FIRST_CELL_PROBABILITY = 2e-3
MAX_FIRST_CELL_TILT = 0.05

# Knots around the greatest log likelihood, 1% apart. The log of the marginal prior is nearly linear
# in the log likelihood or in the log of its offset, so its error is about 1e-5 per parameter.
KNOT_OFFSETS = np.sinh(np.arange(-45, 15, 0.01))

WITHOUT_CURRENT_DATA = " without the current data"


class MixturePosterior(NamedTuple):
    """The posterior of one trial, as weights of its pooled draws.

    Attributes
    ----------
    weights : array of shape (draw,)
    reported : array of shape (draw, axis)
        The conditional mean of the reported weights.
    shared_errors : array of shape (draw, source)
        The errors that the normalizer causes in the log of `weights`.
    first_cell_probabilities, shared_mcse : arrays of shape (axis,)
        The probability of the cell next to 0, and the error that the normalizer and the grid cause
        in the mean of `reported`.
    """

    weights: FloatArray
    reported: FloatArray
    shared_errors: FloatArray
    first_cell_probabilities: FloatArray
    shared_mcse: FloatArray


def fit_power_prior_pool(
    problem: BorrowingProblem, support: WeightSupport, pool: AnchorPool, seed: int
) -> AnchorPool:
    """Extend `pool` with fits of the history alone, until it covers `support` precisely."""
    if problem.roles.diagnosis:
        raise ModelError(f"The power prior cannot be normalized: {problem.roles.diagnosis}.")
    fitter = PoolFitter(problem.engine, problem.pilot_trials[0], seed, current=0.0)
    a0, settings = support.a0[support.select_check_indices(np.inf)], problem.settings
    pools = fitter.cover_weights({0: pool}, support.corners, lambda x: x.find_next_anchor(a0))
    if pools:
        count = len(pools[0].anchors)
        ess = settings.total_draws * max(NORMALIZER_ESS / count, MIN_ANCHOR_ESS)
        pools = fitter.refit_anchors(pools, {0: np.full(count, ess)})
    if pools:
        return pools[0]
    diagnosis = fitter.failures[0].with_context(WITHOUT_CURRENT_DATA)
    if diagnosis.has_code(IMPROPER_POSTERIOR):
        raise ModelError(f"The power prior needs a proper prior to be normalized: {diagnosis}.")
    raise EstimationError(f"The power prior could not be normalized: {diagnosis}.")


@dataclass(frozen=True, eq=False)
class NormalizedPrior:
    """A support of the weights, with the normalizer at each of its points.

    Attributes
    ----------
    support : WeightSupport
    log_coefficients : array of shape (point,)
        ``log(p(a0) / c(a0))``, up to a constant.
    errors : array of shape (point, source)
        The effect of one standard error of each independent source on `log_coefficients`.
    max_log_likelihoods, tilts : arrays of shape (axis,)
        The greatest log likelihood of the normalizer's draws, and `AnchorPool.compute_tilts`.
    diagnosis : Diagnosis
    """

    support: WeightSupport
    log_coefficients: FloatArray
    errors: FloatArray
    max_log_likelihoods: FloatArray
    tilts: FloatArray
    diagnosis: Diagnosis

    @classmethod
    def from_pool(cls, support: WeightSupport, pool: AnchorPool) -> NormalizedPrior:
        """Estimate the normalizer from fits of the history alone."""
        log_normalizers, normalizer_errors = pool.estimate_log_normalizers(support.a0)
        errors = np.hstack([-normalizer_errors, support.log_probability_errors])
        errors -= errors.mean(axis=0)
        source_count = MAX_ERROR_SOURCES + support.log_probability_errors.shape[1]
        components = np.linalg.svd(errors, full_matrices=False).Vh[:source_count]
        # A parameter that only the current data inform may have a flat prior, which is a note.
        diagnostics = [item for item in pool.diagnosis.diagnostics if item.code.severity]
        return cls(
            support,
            np.log(support.probabilities) - log_normalizers,
            errors @ components.T,
            pool.log_likelihoods.max(axis=1),
            pool.compute_tilts(),
            Diagnosis(diagnostics).with_context(WITHOUT_CURRENT_DATA),
        )

    def find_next_anchor(self, pool: AnchorPool) -> Weights | None:
        """Return a plausible value of the weights that a trial's pool does not cover, if any."""
        checked = self.support.select_check_indices(pool.anchors[0].posterior.model.dimension)
        a0, log_coefficients = self.support.a0[checked], self.log_coefficients[checked]
        return pool.find_next_anchor(a0, log_coefficients, self.max_log_likelihoods)

    def compute_posterior(self, pool: AnchorPool) -> MixturePosterior:
        """Integrate the weights out of a trial's posterior."""
        axis_count, source_count = self.support.a0.shape[1], self.errors.shape[1]
        integrate = self._interpolate_integrals if axis_count == 1 else self._integrate_weights
        integrals = integrate(pool.log_likelihoods)
        weights, _ = normalize_log_weights(integrals[:, 0] + pool.log_base_weights)
        edges = np.cumsum([1, axis_count, source_count, axis_count, axis_count])
        _, reported, errors, *_ = np.hsplit(integrals, edges)
        _, means, mean_errors, first_cells, grid_errors, products = np.split(
            weights @ integrals, edges
        )
        covariances = products.reshape(axis_count, -1) - np.outer(means, mean_errors)
        # The evidence within the first cell can differ from that at its midpoint by about the tilt.
        grid_errors += means * first_cells * np.minimum(self.tilts, MAX_FIRST_CELL_TILT)
        shared_mcse = np.hypot(np.linalg.norm(covariances, axis=1), grid_errors)
        return MixturePosterior(weights, reported.copy(), errors.copy(), first_cells, shared_mcse)

    def is_resolved(self, pool: AnchorPool, posterior: MixturePosterior) -> bool:
        """Return whether subdividing the cells next to 0 would have a negligible effect."""
        is_probable = posterior.first_cell_probabilities >= MAX_FIRST_CELL_PROBABILITY
        if not is_probable.any():
            return True
        tilts = np.maximum(self.tilts, pool.compute_tilts())
        return bool((tilts[is_probable] < MAX_FIRST_CELL_TILT).all())

    def draw_weights(self, posterior: Posterior, rng: np.random.Generator) -> FloatArray:
        """Draw the weights given each draw of the parameters; the shape is (draw, axis)."""
        by_study, indices = posterior.log_likelihoods[:, :-1], []
        log_likelihoods = to_axis_log_likelihoods(by_study, self.support.a0.shape[1]).T
        for draws in iterate_slices(len(by_study), len(self.log_coefficients)):
            cdf = self._condition_on(log_likelihoods[:, draws])[0].cumsum(axis=0)
            indices.append((cdf[:-1] < rng.random(cdf.shape[1])).sum(axis=0))
        return self.support.draw_near_points(np.concatenate(indices), rng)

    def _integrate_weights(self, log_likelihoods: FloatArray) -> FloatArray:
        """Return, for each draw, the log of its marginal prior and then conditional means.

        They are those of the reported weights, the errors, the indicators of the first cells, the
        errors of the grid, and the products of the first two.
        """
        reported, parts = self.support.reported, []
        products = (reported[..., None] * self.errors[:, None]).reshape(len(reported), -1)
        grid_columns = self.support.is_in_first_cell, self.support.reported_errors
        values = np.hstack([reported, self.errors, *grid_columns, products])
        for draws in iterate_slices(log_likelihoods.shape[1], len(values)):
            conditionals, log_priors = self._condition_on(log_likelihoods[:, draws])
            parts.append(np.column_stack([log_priors, conditionals.T @ values]))
        return np.concatenate(parts)

    @cached_property
    def _table(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Knots in the log likelihood of a single weight, and the integrals and their slopes."""
        knots = np.append(MIN_LOG_LIKELIHOOD, self.max_log_likelihoods[0] + KNOT_OFFSETS)
        integrals = self._integrate_weights(knots[None])
        return knots, integrals, np.diff(integrals, axis=0) / np.diff(knots)[:, None]

    def _interpolate_integrals(self, log_likelihoods: FloatArray) -> FloatArray:
        """Return `_integrate_weights` for a single weight, from a table."""
        (knots, integrals, slopes), (values,) = self._table, log_likelihoods
        upper = np.searchsorted(knots, values).clip(1, len(slopes))
        return np.asarray(integrals[upper] + slopes[upper - 1] * (values - knots[upper])[:, None])

    def _condition_on(self, log_likelihoods: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return P(point | draw), and the log of each draw's marginal prior over the model's."""
        log_terms = self.support.a0 @ log_likelihoods
        log_terms += self.log_coefficients[:, None]
        return normalize_log_weights(log_terms, axis=0)
