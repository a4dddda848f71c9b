"""The posterior without each group, by reweighting the full posterior or from a refit."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import xarray as xr

from pymc_compat._random import derive_child_seed
from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.backend.weighted_model.prior import redraw_from_prior
from pymc_compat.errors import EstimationError
from pymc_compat.inference.posterior import Method, Posterior
from pymc_compat.inference.reweighting import SUPPORT_PROBE_COUNT
from pymc_compat.inference.verified_sampling import has_reliable_tail
from pymc_compat.measures.groups.grouped_posterior import GroupedPosterior
from pymc_compat.numerics import log_arithmetic
from pymc_compat.numerics.montecarlo.importance_weights import (
    compute_importance_ess,
    normalize_log_weights,
)

# The fraction of the full posterior's ESS that reweighting must retain. A group that moves the
# posterior by more than about one SD falls below it, and the tail that it hides is then refitted.
MIN_RELATIVE_ESS = 1 / 3
# The unflagged groups that are tested again once an outlier is removed, since it may mask them.
MAX_RETESTED_GROUPS = 8


@dataclass(frozen=True, eq=False)
class RestPosteriors:
    """The posteriors without each group. Every group is in `weights` or in `refits`.

    Attributes
    ----------
    full : Posterior
    effect_columns : list of arrays
    weights : dict of arrays
        The weights that remove a group from the draws of `full`, apart from its own effects.
    refits : dict of Posterior
    """

    full: Posterior
    effect_columns: list[IntArray]
    weights: dict[int, FloatArray] = field(default_factory=dict)
    refits: dict[int, Posterior] = field(default_factory=dict)

    def predict_effects(
        self, points: FloatArray, groups: Iterable[int], rng: np.random.Generator
    ) -> FloatArray:
        """Return `points` with the own effects of `groups` drawn from their prior; NaN if flat."""
        model = self.full.model
        is_group_effect = np.zeros(model.dimension, bool)
        for group in groups:
            is_group_effect[self.effect_columns[group]] = True
        if not is_group_effect.any():
            return points
        (predicted,) = redraw_from_prior(
            model, points[None], self.full.inputs, is_group_effect, rng
        )
        return np.where(is_group_effect & model.graph.is_flat, np.nan, predicted)

    def get_method(self, group: int) -> Method:
        """Return the method that gave the posterior without `group`."""
        return self.refits[group].method if group in self.refits else Method.REWEIGHTING

    def build_datatree(self, group: int, chains: int, draws: int, seed: int) -> xr.DataTree:
        """Return equally weighted draws of every variable, without `group`."""
        rng = np.random.default_rng(derive_child_seed(seed, group))
        if group in self.weights:
            posterior = replace(self.full, weights=self.weights[group])
        elif (posterior := self.refits[group]).failed:
            raise EstimationError(
                f"There is no posterior without this group: {posterior.diagnosis}."
            )
        points, model = posterior.resample(chains * draws, rng).points, posterior.model
        if group in self.weights:
            points = self.predict_effects(points, [group], rng)
        values = model.compute_variables(points, model.pooled_inputs, model.variable_shapes)
        tree = model.to_datatree(
            posterior={name: x.reshape(chains, draws, *x.shape[2:]) for name, x in values.items()}
        )
        # These would be all rows, and would mark the result as a fit to the same data as the full.
        return tree.drop_nodes("observed_data", errors="ignore")


def compute_removal_weights(posterior: GroupedPosterior, groups: IntArray) -> dict[int, FloatArray]:
    """Return the weights that divide by each group's likelihood, where they pass their checks."""
    full = posterior.full
    groups = np.intersect1d(groups, posterior.integrable_groups)
    groups = np.setdiff1d(groups, _find_support_limiting_groups(posterior))
    with np.errstate(invalid="ignore"):
        log_weights = log_arithmetic.log(full.weights) - posterior.log_likelihoods[groups]
    log_weights[:, full.weights == 0] = -np.inf
    is_finite = np.asarray((log_weights < np.inf).all(axis=1))
    weights, _ = normalize_log_weights(log_weights[is_finite])
    is_verified = compute_importance_ess(weights) >= MIN_RELATIVE_ESS * full.ess
    is_verified[is_verified] = has_reliable_tail(weights[is_verified])
    return dict(zip(groups[is_finite][is_verified].tolist(), weights[is_verified], strict=True))


def select_influential_groups(posterior: GroupedPosterior, groups: IntArray) -> IntArray:
    """Return those of `groups` whose log likelihood varies most, and so moves the posterior most.

    Groups whose marginal likelihood cannot be computed come last.
    """
    weights = posterior.full.weights
    values = posterior.log_likelihoods[groups][:, weights > 0]
    weights = weights[weights > 0]
    with np.errstate(invalid="ignore"):
        variances = np.square(values - (values @ weights)[:, None]) @ weights
    return groups[np.argsort(-variances, kind="stable")[:MAX_RETESTED_GROUPS]]


def _find_support_limiting_groups(posterior: GroupedPosterior) -> IntArray:
    """Return the groups that alone exclude a point near the draws. No weight can restore it."""
    groups, integrator = posterior.integrable_groups, posterior.integrator
    shared_draws = posterior.select_shared(posterior.typical_points)
    typical = shared_draws[:: max(len(shared_draws) // SUPPORT_PROBE_COUNT, 1)]
    probes = 2 * typical - typical.mean(axis=0)
    is_excluded = integrator.compute_log_likelihoods(groups, probes[None]) == -np.inf
    return np.asarray(groups[is_excluded[:, is_excluded.sum(axis=0) == 1].any(axis=1)])
