"""A full posterior with its structure by group, and each group's marginal likelihood."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pymc_compat._typing import BoolArray, FloatArray, IntArray
from pymc_compat.backend.grouped.labels import GroupLabels
from pymc_compat.backend.grouped.structure import GroupStructure, find_group_structure, get_probe
from pymc_compat.backend.weighted_model.prior import draw_prior
from pymc_compat.inference.posterior import Posterior
from pymc_compat.measures.groups.columns import NORMAL_INTERQUARTILE_RANGE, QUARTILES
from pymc_compat.measures.groups.effects import MAX_QUADRATURE_ERROR, EffectIntegrator
from pymc_compat.numerics.montecarlo.weighted_quantiles import sum_rows_by_group

# The most shared coordinates that population Monte Carlo and the joint test are applied to.
MAX_JOINT_DIMENSION = 16
# The equally weighted draws that describe a posterior or the prior, and that the checks use.
_TYPICAL_DRAW_COUNT, CHECK_DRAW_COUNT = 1024, 128


@dataclass(frozen=True, eq=False)
class GroupedPosterior:
    """The posterior given all rows, divided into shared coordinates and each group's own effects.

    `typical_points` and `prior_points` are equally weighted draws of the posterior and the prior.
    In a stepwise test, `full` lacks the rows of the groups in `removed`.
    """

    full: Posterior
    groups: GroupLabels
    structure: GroupStructure
    integrator: EffectIntegrator
    typical_points: FloatArray
    prior_points: FloatArray
    removed: tuple[int, ...] = ()

    @classmethod
    def create(
        cls, full: Posterior, groups: GroupLabels, rng: np.random.Generator
    ) -> GroupedPosterior:
        """Find the structure, and verify it and the quadrature at draws that did not probe it."""
        model, typical = full.model, full.resample(_TYPICAL_DRAW_COUNT, rng).points
        prior = draw_prior(model, full.inputs, _TYPICAL_DRAW_COUNT, rng)
        checked = typical[1 :: _TYPICAL_DRAW_COUNT // CHECK_DRAW_COUNT]
        for all_shared in (False, True):
            structure = find_group_structure(model, groups, typical, all_shared=all_shared)
            integrator = EffectIntegrator.create(model, groups, structure, typical)
            result = cls(full, groups, structure, integrator, typical, prior)
            if result._reproduces_likelihoods(checked):
                break
        is_integrable = structure.is_integrable.copy()
        errors = integrator.estimate_quadrature_errors(
            result.integrable_groups, checked[None, :, structure.shared_columns]
        )
        with np.errstate(invalid="ignore"):
            is_integrable[is_integrable] = errors.std(axis=1) < MAX_QUADRATURE_ERROR
        return replace(result, structure=replace(structure, is_integrable=is_integrable))

    def replace_fit(
        self, fit: Posterior, rng: np.random.Generator, removed: tuple[int, ...] = ()
    ) -> GroupedPosterior:
        """Return the same structure with another fit, which lacks the groups in `removed`."""
        typical = fit.resample(_TYPICAL_DRAW_COUNT, rng).points
        return replace(self, full=fit, typical_points=typical, removed=removed)

    @property
    def included_groups(self) -> IntArray:
        """The groups whose rows `full` is given."""
        return np.delete(np.arange(len(self.groups.labels)), self.removed)

    @property
    def integrable_groups(self) -> IntArray:
        """The included groups whose marginal likelihood can be computed."""
        return self.included_groups[self.structure.is_integrable[self.included_groups]]

    @property
    def supports_population_sampling(self) -> bool:
        """Whether the shared coordinates are few, continuous and unbounded, with proper priors."""
        graph, columns = self.full.model.graph, self.structure.shared_columns
        is_special: BoolArray = graph.is_flat | graph.is_discrete | graph.is_circular
        return 0 < len(columns) <= MAX_JOINT_DIMENSION and not is_special[columns].any()

    @property
    def supports_marginal_fit(self) -> bool:
        """Whether any set of groups can be fitted in the shared coordinates."""
        return self.supports_population_sampling and bool(self.structure.is_integrable.all())

    @property
    def supports_joint_test(self) -> bool:
        """Whether the shared coordinates are several but few, and have a marginal density."""
        dimension = len(self.structure.shared_columns)
        return 1 < dimension <= MAX_JOINT_DIMENSION and bool(self.structure.is_integrable.all())

    @cached_property
    def log_likelihoods(self) -> FloatArray:
        """The log marginal likelihood of each group at each draw; NaN if it is not integrable."""
        result = np.full((len(self.groups.labels), len(self.full.points)), np.nan)
        result[self.integrable_groups] = self.integrator.compute_log_likelihoods(
            self.integrable_groups, self.select_shared(self.full.points)[None]
        )
        return result

    @cached_property
    def log_densities(self) -> FloatArray:
        """The unnormalized log marginal density of the shared coordinates at each draw."""
        shared, no_groups = self.select_shared(self.full.points), np.empty(0, np.int64)
        labeled = np.delete(self.log_likelihoods, self.removed, axis=0).sum(axis=0)
        return np.asarray(self.integrator.compute_log_posterior(no_groups, shared) + labeled)

    @cached_property
    def shared_mean(self) -> FloatArray:
        """The posterior mean of the shared coordinates."""
        return np.asarray(self.select_shared(self.typical_points).mean(axis=0))

    def list_other_groups(self, group: int) -> IntArray:
        """Return the groups that make up the rest of `group`."""
        return np.setdiff1d(self.included_groups, [group])

    def select_shared(self, points: FloatArray) -> FloatArray:
        """Return the shared coordinates. A flat one that a fit left NaN has its posterior mean."""
        columns = self.structure.shared_columns
        shared = points[:, columns]
        return np.where(np.isnan(shared), np.nan_to_num(self.integrator.means[columns]), shared)

    def _reproduces_likelihoods(self, points: FloatArray) -> bool:
        """Return whether each group's likelihood follows from its own and shared coordinates."""
        model, group_count = self.full.model, len(self.groups.labels)
        expected = np.zeros((group_count, len(points)))
        for term, row_groups in self.groups.row_groups.items():
            (rows,) = get_probe(model).evaluate(points, [("rows", term)])
            expected += sum_rows_by_group(row_groups, group_count, rows)
        groups = self.integrable_groups
        effect_columns = [self.structure.effect_columns[group] for group in groups]
        group_effects = np.zeros((max([1, *map(len, effect_columns)]), len(groups), len(points)))
        for position, columns in enumerate(effect_columns):
            group_effects[: len(columns), position] = points[:, columns].T
        shared = self.select_shared(points).T[:, None]
        actual = self.integrator.model.compute_log_likelihood(groups, shared, group_effects)
        return np.allclose(actual, expected[groups], rtol=1e-6, atol=1e-6)


def compute_robust_sds(values: FloatArray) -> FloatArray:
    """Return each row's SD, from its interquartile range; NaN if that is 0 or undefined."""
    with np.errstate(invalid="ignore"):
        ranges = np.ptp(np.quantile(values, QUARTILES, axis=1), axis=0)
    return np.where(ranges > 0, ranges / NORMAL_INTERQUARTILE_RANGE, np.nan)
