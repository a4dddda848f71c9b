"""Integrate out each group's own effects, and compare them with their prediction.

Given the shared coordinates θ, a group's marginal likelihood ∫ p(y | θ, u) p(u | θ) du is computed
by adaptive Gauss-Hermite quadrature (Liu and Pierce 1994, Biometrika 81:624).
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.backend.grouped.labels import GroupLabels
from pymc_compat.backend.grouped.local_model import LocalModel, get_local_model
from pymc_compat.backend.grouped.structure import SHARED, GroupStructure
from pymc_compat.backend.weighted_model.model import WeightedModel
from pymc_compat.numerics.log_arithmetic import logsumexp
from pymc_compat.numerics.montecarlo.laplace_approximation import find_modes_by_newton
from pymc_compat.numerics.montecarlo.student_t_mixture import MIN_DEGREES_OF_FREEDOM

# The nodes along each axis, by the number of effects. Any order is exact for a normal integrand.
QUADRATURE_ORDERS = {1: 7, 2: 5, 3: 4, 4: 3}
# The quadrature is accepted if two more nodes per axis change its logarithm by less than this SD.
MAX_QUADRATURE_ERROR = 0.02
# The integrands are normal if one node and three differ by no more than this rounding error.
_NORMALITY_TOLERANCE, _NORMALITY_DRAW_COUNT = 1e-8, 8
# A step leaves about a fifth of the error of the Laplace approximation, where quadrature applies.
_METROPOLIS_STEP_COUNT = 6
# The fractions of a Newton step at which the maximum of the likelihood is sought.
_LINE_SEARCH_STEPS = np.array([0.0, 0.1, 0.2, 0.35, 0.6, 1.0])
# The rows inform a direction if their curvature along it exceeds both of these, relative to the
# largest one and to the prior's.
_MIN_RELATIVE_CURVATURE, _MIN_CURVATURE = 1e-6, 1e-12
# The product of the groups, the draws and the nodes in memory at once.
_MAX_NODE_COUNT = 2**19
# Up to this product, one call for all nodes costs less than a call for each.
_MAX_STACKED_NODE_COUNT = 2**14

type LocalDensity = Callable[[IntArray, FloatArray, FloatArray], FloatArray]


class EffectComparison(NamedTuple):
    """The own effects of one group as its rows estimate them, given each shared draw.

    Attributes
    ----------
    scores : array of shape (draw, effect)
        The standardized difference from the effects' prior. Its squared length is the likelihood
        ratio statistic, which for normal distributions is chi-squared with `rank` degrees.
    rank : int
        The number of directions that the rows inform.
    draws : array of shape (draw, effect)
        From the normal approximation of the likelihood, and from the prior in other directions.
    """

    scores: FloatArray
    rank: int
    draws: FloatArray


class _Quadrature(NamedTuple):
    """The conditional modes (group, draw, effect), their factors, and the values at the nodes."""

    modes: FloatArray
    factors: FloatArray
    order: int
    node_log_likelihoods: FloatArray
    log_integrals: FloatArray


@dataclass(frozen=True, eq=False)
class EffectIntegrator:
    """The marginal likelihoods of groups, at shared points of shape (group or 1, draw, coordinate).

    Attributes
    ----------
    model : LocalModel
    shared_columns : array
    effect_columns : list of arrays
    means, sds : array of shape (coordinate,)
        The moments of the full posterior, from which each search for a mode starts.
    is_normal : bool
        Whether all effects are normal given the shared coordinates, so that one node is exact.
    """

    model: LocalModel
    shared_columns: IntArray
    effect_columns: list[IntArray]
    means: FloatArray
    sds: FloatArray
    is_normal: bool

    @classmethod
    def create(
        cls, model: WeightedModel, groups: GroupLabels, structure: GroupStructure, draws: FloatArray
    ) -> EffectIntegrator:
        """Return an integrator whose searches start from the moments of `draws`."""
        local_model, columns = get_local_model(model, groups, structure), structure.shared_columns
        moments = draws.mean(axis=0), draws.std(axis=0)
        result = cls(local_model, columns, structure.effect_columns, *moments, is_normal=True)
        checked = draws[None, :: len(draws) // _NORMALITY_DRAW_COUNT, columns]
        errors = result.estimate_quadrature_errors(np.flatnonzero(structure.is_integrable), checked)
        return replace(result, is_normal=bool((np.abs(errors) < _NORMALITY_TOLERANCE).all()))

    def compute_shared_log_prior(self, shared: FloatArray) -> FloatArray:
        """Return the log prior density at points of shape (..., coordinate)."""
        points = shared.reshape(-1, shared.shape[-1]).T[:, None]
        return self.model.compute_log_prior(np.array([SHARED]), points).reshape(shared.shape[:-1])

    def compute_alone_log_posteriors(self, groups: IntArray, shared: FloatArray) -> FloatArray:
        """Return the log density given each group alone, of shape (group, draw)."""
        return self.compute_shared_log_prior(shared) + self.compute_log_likelihoods(groups, shared)

    def compute_log_posterior(self, groups: IntArray, shared: FloatArray) -> FloatArray:
        """Return the log density given `groups` and the unlabeled rows, at (draw, coordinate)."""
        (unlabeled,) = self.model.compute_log_likelihood(np.array([SHARED]), shared.T[:, None])
        labeled = self.compute_log_likelihoods(groups, shared[None]).sum(axis=0)
        return np.asarray(self.compute_shared_log_prior(shared) + unlabeled + labeled)

    def compute_log_likelihoods(
        self, groups: IntArray, shared: FloatArray, extra_order: int = 0
    ) -> FloatArray:
        """Return the log marginal likelihoods, of shape (group, draw)."""
        result = np.empty((len(groups), shared.shape[1]))
        for rows, points in self._iterate_chunks(groups, shared):
            if len(self.effect_columns[groups[rows[0]]]):
                result[rows] = self._integrate(groups[rows], points, extra_order).log_integrals
            else:
                result[rows] = self.model.compute_log_likelihood(groups[rows], points)
        return result

    def estimate_quadrature_errors(self, groups: IntArray, shared: FloatArray) -> FloatArray:
        """Return the difference of the log marginal likelihoods from those of a finer rule."""
        coarse, fine = (self.compute_log_likelihoods(groups, shared, extra) for extra in (0, 2))
        with np.errstate(invalid="ignore"):
            return coarse - fine

    def draw_points(self, shared: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Complete each row of `shared` with a draw of all own effects, given their rows."""
        points = np.empty((len(self.means), len(shared)))
        points[self.shared_columns] = shared.T
        owners = np.flatnonzero([len(columns) for columns in self.effect_columns])
        for rows, chunk in self._iterate_chunks(owners, shared[None]):
            columns = np.array([self.effect_columns[group] for group in owners[rows]])
            with np.errstate(all="ignore"):
                points[columns] = self._draw_effects(owners[rows], chunk, rng).mT
        return points.T

    def compare_with_prior(
        self, group: int, shared: FloatArray, rng: np.random.Generator
    ) -> EffectComparison:
        """Compare the rows' estimate of one group's effects with their prior, given each draw."""
        groups, points = np.array([group]), np.ascontiguousarray(shared.T[:, None])
        # A quadratic takes three nodes on each axis, and its maximum needs no search.
        fit = self._integrate(groups, points, 2 if self.is_normal else 0)
        fractions = _LINE_SEARCH_STEPS[[0, -1]] if self.is_normal else _LINE_SEARCH_STEPS
        log_prior = partial(_evaluate, self.model.compute_log_prior, groups, points)
        prior_modes, prior_factors = _find_modes(
            self.model.compute_log_prior, groups, points, fit.modes, fit.factors
        )
        with np.errstate(all="ignore"):
            axes, curvatures, gradients = _approximate_likelihood(fit, prior_modes, prior_factors)
            threshold = _MIN_RELATIVE_CURVATURE * curvatures.max(axis=-1, keepdims=True)
            is_informed = curvatures > np.maximum(threshold, _MIN_CURVATURE)
            variances = np.where(is_informed, 1 / curvatures, 1)
            steps = is_informed * gradients * variances
            directions = np.matvec(axes, steps / np.sqrt(1 + variances))
            estimates = prior_modes + np.matvec(prior_factors, np.matvec(axes, steps))

            # Twice what the likelihood and the prior each lose at the mode of their product.
            path = fit.modes + fractions[:, None, None, None] * (estimates - fit.modes)
            likelihoods = _evaluate(self.model.compute_log_likelihood, groups, points, path)
            prior_peak, prior_at_mode = log_prior(np.stack([prior_modes, fit.modes]))
            ratio = 2 * (likelihoods.max(axis=0) - likelihoods[0] + prior_peak - prior_at_mode)
            scale = np.sqrt(ratio.clip(0) / np.square(directions).sum(axis=-1))
            scores = np.nan_to_num(directions * scale[..., None])
            noise = np.matvec(axes, np.sqrt(variances) * rng.standard_normal(steps.shape))
        return EffectComparison(
            scores[0],
            int(np.median(is_informed.sum(axis=-1))),
            (estimates + np.matvec(prior_factors, noise))[0],
        )

    def _iterate_chunks(
        self, groups: IntArray, shared: FloatArray
    ) -> Iterator[tuple[IntArray, FloatArray]]:
        """Yield positions in `groups` with equally many effects, and their `LocalModel` points."""
        counts = np.array([len(self.effect_columns[group]) for group in groups])
        for count in np.unique(counts).tolist():
            node_count = QUADRATURE_ORDERS.get(count, 1) ** count
            step = max(_MAX_NODE_COUNT // (node_count * shared.shape[1]), 1)
            positions = np.flatnonzero(counts == count)
            for rows in np.split(positions, np.arange(step, len(positions), step)):
                selected = shared if len(shared) == 1 else shared[rows]
                yield rows, np.ascontiguousarray(selected.transpose(2, 0, 1))

    def _compute_log_joint(
        self, groups: IntArray, shared: FloatArray, group_effects: FloatArray
    ) -> FloatArray:
        log_prior = self.model.compute_log_prior(groups, shared, group_effects)
        return log_prior + self.model.compute_log_likelihood(groups, shared, group_effects)

    def _find_conditional_modes(
        self, groups: IntArray, shared: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        columns = np.array([self.effect_columns[group] for group in groups])
        count = columns.shape[1]
        shape = len(groups), shared.shape[-1], count
        starts = np.broadcast_to(self.means[columns][:, None], shape)
        factors = np.broadcast_to(self.sds[columns][:, None, None] * np.eye(count), (*shape, count))
        return _find_modes(self._compute_log_joint, groups, shared, starts, factors)

    def _draw_effects(
        self, groups: IntArray, shared: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        """Draw from the Laplace approximation, and correct it by independence Metropolis steps."""
        modes, factors = self._find_conditional_modes(groups, shared)
        if self.is_normal:
            return np.asarray(modes + np.matvec(factors, rng.standard_normal(modes.shape)))
        degrees = MIN_DEGREES_OF_FREEDOM
        scores = rng.standard_t(degrees, (1 + _METROPOLIS_STEP_COUNT, *modes.shape))
        candidates = modes + np.matvec(factors, scores)
        log_ratios = _evaluate(self._compute_log_joint, groups, shared, candidates)
        log_ratios += (degrees + 1) / 2 * np.log1p(scores**2 / degrees).sum(axis=-1)
        effects, current = candidates[0], log_ratios[0]
        for candidate, proposed in zip(candidates[1:], log_ratios[1:], strict=True):
            is_accepted = proposed + rng.standard_exponential(current.shape) > current
            effects[is_accepted] = candidate[is_accepted]
            current[is_accepted] = proposed[is_accepted]
        return np.asarray(effects)

    def _integrate(self, groups: IntArray, shared: FloatArray, extra_order: int = 0) -> _Quadrature:
        modes, factors = self._find_conditional_modes(groups, shared)
        count = modes.shape[-1]
        order = (1 if self.is_normal else QUADRATURE_ORDERS[count]) + extra_order
        nodes, log_weights = _get_quadrature_rule(count, order)
        points = modes + np.tensordot(nodes, factors, (1, 3))
        log_likelihoods, log_priors = (
            _evaluate(density, groups, shared, points)
            for density in (self.model.compute_log_likelihood, self.model.compute_log_prior)
        )
        log_sums = logsumexp(log_likelihoods + log_priors + log_weights[:, None, None], axis=0)
        # Newton's method keeps the factors triangular.
        log_determinants = np.log(np.abs(factors.diagonal(axis1=2, axis2=3))).sum(axis=-1)
        return _Quadrature(modes, factors, order, log_likelihoods, log_sums + log_determinants)


@cache
def _get_quadrature_rule(dimension: int, order: int) -> tuple[FloatArray, FloatArray]:
    """Return the nodes of a product rule, and their log weights for Lebesgue measure."""
    nodes, weights = (
        np.array(list(itertools.product(values, repeat=dimension))) for values in hermegauss(order)
    )
    return nodes, (np.log(weights) + nodes**2 / 2).sum(axis=1)


def _evaluate(
    density: LocalDensity, groups: IntArray, shared: FloatArray, effects: FloatArray
) -> FloatArray:
    """Evaluate `effects` (node, group, draw, effect), and return (node, group, draw)."""
    if effects[..., 0].size <= _MAX_STACKED_NODE_COUNT:
        node_count, group_count, _, count = effects.shape
        stacked = effects.transpose(3, 1, 0, 2).reshape(count, group_count, -1)
        values = density(groups, np.tile(shared, node_count), stacked)
        return values.reshape(group_count, node_count, -1).swapaxes(0, 1)
    by_node = [density(groups, shared, node.transpose(2, 0, 1)) for node in effects]
    return np.stack(by_node)


def _find_modes(
    density: LocalDensity,
    groups: IntArray,
    shared: FloatArray,
    starts: FloatArray,
    factors: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Maximize `density` over the effects, for each group and draw."""
    _, draw_count, count = starts.shape

    def evaluate_active(active: IntArray, stencils: FloatArray) -> FloatArray:
        # The model takes a rectangle of groups and draws: the smallest that has every active pair.
        is_active = np.zeros(starts.shape[:2], bool)
        is_active.flat[active] = True
        rows, draws = is_active.any(axis=1), is_active.any(axis=0)
        is_active = is_active[rows][:, draws]
        effects = np.zeros((stencils.shape[1], *is_active.shape, count))
        effects[:, is_active] = stencils.swapaxes(0, 1)
        points = shared if shared.shape[1] == 1 else shared[:, rows]
        return _evaluate(density, groups[rows], points[..., draws], effects)[:, is_active].T

    modes, new_factors, _ = find_modes_by_newton(
        evaluate_active, starts.reshape(-1, count), factors.reshape(-1, count, count)
    )
    return modes.reshape(-1, draw_count, count), new_factors.reshape(factors.shape)


def _approximate_likelihood(
    fit: _Quadrature, prior_modes: FloatArray, prior_factors: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Fit a quadratic to the log likelihood at the nodes, where the prior is standard normal.

    Return its principal axes, and along them its absolute curvatures and its gradient at 0.
    """
    count = fit.modes.shape[-1]
    nodes, log_weights = _get_quadrature_rule(count, fit.order)
    weights = np.exp(log_weights - np.square(nodes).sum(axis=1) / 2) / (2 * np.pi) ** (count / 2)
    values = fit.node_log_likelihoods - fit.node_log_likelihoods.max(axis=0)
    values = np.nan_to_num(values, neginf=0) * weights[:, None, None]
    # By Stein's lemma, these projections on Hermite polynomials are the mean derivatives.
    gradients = np.tensordot(values, nodes, (0, 0))
    precisions = np.tensordot(values, np.eye(count) - nodes[:, None] * nodes[..., None], (0, 0))
    whiteners = np.linalg.inv(fit.factors)
    mapping = whiteners @ prior_factors
    gradients -= np.matvec(precisions, np.matvec(whiteners, prior_modes - fit.modes))
    curvatures, axes = np.linalg.eigh(np.nan_to_num(mapping.mT @ precisions @ mapping))
    return axes, np.abs(curvatures), np.vecmat(gradients, mapping @ axes)
