"""A prior that is known by its draws, times the likelihoods of many outcomes.

The prior draws are the starts of a search for modes, and they show which directions the likelihood
informs.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.numerics.montecarlo.adaptive_proposals import (
    select_heaviest_points,
    stretch_long_tails,
    weight_by_mass,
)
from pymc_compat.numerics.montecarlo.laplace_approximation import find_modes_by_newton
from pymc_compat.numerics.montecarlo.student_t_mixture import (
    StudentTMixture,
    compute_cholesky_factor,
)
from pymc_compat.numerics.montecarlo.support_search import locate_support

# The prior draws at which the likelihood's dependence on each direction is probed.
PROBE_DRAW_COUNT = 32
# Below this dimension, Newton's method is too cheap to be worth restricting to a subspace.
MIN_REDUCIBLE_DIMENSION = 8
# The first guess at a posterior SD, as a fraction of the prior's (heuristic).
INITIAL_SCALE = 0.2
# If no more than this fraction of the prior draws have positive likelihood, a wider search runs.
MIN_SUPPORT_FRACTION = 1 / 8


class SearchDirections(NamedTuple):
    """Columns that together span the parameters. Newton's method moves along `optimized` only."""

    optimized: FloatArray
    fixed: FloatArray


@dataclass(frozen=True)
class Integrand:
    """The prior times the likelihood of each outcome.

    Attributes
    ----------
    densities : callable
        Maps outcome indices, points of shape (outcome, point, dimension) and whether the prior is
        needed, to the normalized log prior and the log likelihood.
    draws : array of shape (draw, dimension)
        From the prior.
    discrete_columns : array of int
        The columns that `densities` rounds to integers.
    simulated_count : int
        For each i below this, outcome i was simulated from draw i.
    is_prior_expensive : bool
        Whether the prior's density takes much longer than the likelihood.
    """

    densities: Callable[[IntArray, FloatArray, bool], tuple[FloatArray, FloatArray]]
    draws: FloatArray
    discrete_columns: IntArray
    simulated_count: int = 0
    is_prior_expensive: bool = False

    def compute_log_joint(self, outcomes: IntArray, points: FloatArray) -> FloatArray:
        """Return the log of the prior times the likelihood."""
        return np.asarray(np.add(*self.densities(outcomes, points, True)))

    def select_prior_draws(
        self, outcomes: IntArray, count: int, rng: np.random.Generator
    ) -> IntArray:
        """Return `count` indices of `draws` per outcome, never that from which it was simulated."""
        offsets = rng.integers(1, len(self.draws), (len(outcomes), count))
        return np.asarray((outcomes[:, None] + offsets) % len(self.draws))

    def iterate_proposals(
        self, outcomes: IntArray, draw_count: int, start_count: int, rng: np.random.Generator
    ) -> Iterator[tuple[IntArray, StudentTMixture]]:
        """Yield parts of `outcomes` with proposals, from the likeliest of some prior draws."""
        points = self.draws.take(self.select_prior_draws(outcomes, draw_count, rng), axis=0)
        _, log_likelihood = self.densities(outcomes, points, False)
        is_sparse = (log_likelihood > -np.inf).mean(axis=1) <= MIN_SUPPORT_FRACTION
        is_located = np.zeros(len(outcomes), bool)
        if is_sparse.any():
            counts = 4 * draw_count, 16 + 4 * len(self.prior_sds)
            is_located[is_sparse], proposal = locate_support(
                self.compute_log_joint, outcomes[is_sparse], self.draws, *counts, rng
            )
            if is_located.any():
                yield outcomes[is_located], proposal
        if not is_located.all():
            starts = select_heaviest_points(points, log_likelihood, start_count)[~is_located]
            yield outcomes[~is_located], self._fit_proposal(outcomes[~is_located], starts)

    def _fit_proposal(self, outcomes: IntArray, starts: FloatArray) -> StudentTMixture:
        modes, log_heights = self.find_modes(outcomes, starts)
        if starts.shape[1] > 1:
            return weight_by_mass(modes, modes.estimate_log_masses(log_heights))
        # No axis is stretched beyond the prior's width.
        relative_scales = np.linalg.norm(
            modes.scale_factors[:, 0] / self.prior_sds[:, None], axis=1
        )
        return stretch_long_tails(
            lambda rows, points: self.compute_log_joint(outcomes[rows], points),
            modes,
            log_heights,
            np.maximum(1 / relative_scales, 1),
        )

    @cached_property
    def prior_sds(self) -> FloatArray:
        """The prior's standard deviations."""
        return np.asarray(np.linalg.norm(self._prior_approximation.scale_factors[0, 0], axis=1))

    @cached_property
    def _prior_approximation(self) -> StudentTMixture:
        return StudentTMixture.fit_single_component(self.draws)

    def _probe_likelihood(self, steps: FloatArray) -> FloatArray:
        """Return the change in log likelihood along each step, from each of some prior draws."""
        points = self.draws[:PROBE_DRAW_COUNT, None]
        outcomes = np.arange(PROBE_DRAW_COUNT) % max(self.simulated_count, 1)
        _, log_likelihood = self.densities(outcomes, np.hstack([points, points + steps]), False)
        log_likelihood = np.maximum(log_likelihood, -1e100)
        return np.asarray(log_likelihood[:, 1:] - log_likelihood[:, :1])

    @cached_property
    def _smooth_directions(self) -> SearchDirections:
        """All columns, fixing those in which the likelihood is a step function."""
        axes = np.eye(len(self.prior_sds))
        has_slope = self._probe_likelihood(1e-6 * self.prior_sds * axes).any(axis=0)
        differences = self.draws[-PROBE_DRAW_COUNT:] - self.draws[:PROBE_DRAW_COUNT]
        is_fixed = self._probe_likelihood(differences[:, None] * axes).any(axis=0) & ~has_slope
        is_fixed[self.discrete_columns] = True
        scales = INITIAL_SCALE * self.prior_sds
        scales[self.discrete_columns] = np.maximum(scales[self.discrete_columns], 0.25)
        rows = self._prior_approximation.scale_factors[0, 0, ~is_fixed]
        optimized = axes[:, ~is_fixed] @ compute_cholesky_factor(rows @ rows.T)
        return SearchDirections(optimized, np.diag(scales)[:, is_fixed])

    @cached_property
    def _informed_directions(self) -> SearchDirections | None:
        """The likelihood-informed subspace, if it is much smaller than the whole.

        Outside it the prior is treated as normal. A Newton step costs the square of its dimension.
        """
        factor = self._prior_approximation.scale_factors[0, 0]
        if len(factor) < MIN_REDUCIBLE_DIMENSION or self._smooth_directions.fixed.size:
            return None
        slopes = self._probe_likelihood(1e-4 * factor.T) - self._probe_likelihood(-1e-4 * factor.T)
        slopes /= np.maximum(np.linalg.norm(slopes, axis=1, keepdims=True), 1e-300)
        _, singular_values, axes = np.linalg.svd(slopes)
        rank = int((singular_values > 1e-3).sum())
        if rank > 0.75 * min(len(factor), PROBE_DRAW_COUNT):
            return None
        return SearchDirections(factor @ axes[:rank].T, factor @ axes[rank:].T)

    def find_modes(
        self, outcomes: IntArray, starts: FloatArray
    ) -> tuple[StudentTMixture, FloatArray]:
        """Return the modes reached from `starts` (outcome, start, dimension), and their heights."""
        outcome_count, start_count, dimension = starts.shape
        points = starts.reshape(-1, dimension).copy()
        points[:, self.discrete_columns] = points[:, self.discrete_columns].round()
        # Several starts are used for posteriors that are far from normal, in any direction.
        subspace = self._informed_directions if start_count == 1 else None
        optimized, fixed = subspace or self._smooth_directions
        if subspace:
            # The uninformed coordinates start at the prior mean.
            centered = points - self._prior_approximation.locations[0]
            coordinates = np.linalg.solve(np.hstack([fixed, optimized]), centered.T)
            points -= (fixed @ coordinates[: fixed.shape[1]]).T
        locations, factors, log_heights = find_modes_by_newton(
            lambda rows, trials: self.compute_log_joint(outcomes[rows // start_count], trials),
            points,
            INITIAL_SCALE * optimized,
        )
        factors = np.dstack([factors, np.broadcast_to(fixed, (len(factors), *fixed.shape))])
        modes = StudentTMixture(
            locations.reshape(starts.shape),
            factors.reshape(*starts.shape, dimension),
            np.ones(starts.shape[:2]),
        )
        return modes, np.maximum(log_heights, -1e300).reshape(outcome_count, start_count)
