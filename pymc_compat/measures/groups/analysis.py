"""Compute the rows and the conflict p-value of every group."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pymc_compat._diagnostics import (
    NO_DIAGNOSIS,
    Diagnosis,
    DiagnosticCode,
    Severity,
    combine_diagnoses,
)
from pymc_compat._typing import BoolArray, FloatArray, IntArray
from pymc_compat.backend.grouped.structure import SHARED
from pymc_compat.inference.importance_sampling import round_up_to_power_of_two
from pymc_compat.inference.posterior import Method, Posterior
from pymc_compat.measures.groups.alone import apply_reference_prior, sample_groups_alone
from pymc_compat.measures.groups.columns import ParameterRows, RestComparison
from pymc_compat.measures.groups.conflict import (
    PValue,
    WeightedValues,
    combine_p_values,
    estimate_effect_conflict,
    estimate_shared_conflict,
)
from pymc_compat.measures.groups.effects import EffectComparison
from pymc_compat.measures.groups.elements import Elements
from pymc_compat.measures.groups.full_fit import may_be_multimodal
from pymc_compat.measures.groups.grouped_posterior import (
    GroupedPosterior,
    compute_robust_sds,
)
from pymc_compat.measures.groups.marginal_fit import fit_shared_coordinates
from pymc_compat.measures.groups.population_sampling import WeightedSample
from pymc_compat.measures.groups.prior_conflict import (
    compute_excess_prior_gradient,
    remove_prior_conflict,
)
from pymc_compat.measures.groups.refits import Refitter
from pymc_compat.measures.groups.rest import (
    RestPosteriors,
    compute_removal_weights,
    select_influential_groups,
)
from pymc_compat.numerics.batch_means import compute_standard_error

# The groups whose draws are in memory at once.
GROUPS_PER_CHUNK = 64

NOTHING_TO_TEST = DiagnosticCode(
    "nothing_to_test", Severity.NOTE, "the group informs nothing that the rest predicts"
)


class GroupResult(NamedTuple):
    """The rows of one group in the summary, those of the shared parameters first, and its test."""

    tables: list[ParameterRows]
    conflict: PValue
    diagnosis: Diagnosis


@dataclass(frozen=True)
class _Side:
    """The values of some elements under one posterior; None if its fit failed.

    `points` are the draws at which they were computed.
    """

    sample: WeightedValues | None
    diagnosis: Diagnosis = NO_DIAGNOSIS
    points: FloatArray | None = None


class _Effects(NamedTuple):
    """A group's own elements as the rest predicts them, and as its rows estimate them."""

    predicted: FloatArray
    estimated: FloatArray
    comparison: EffectComparison | None


class GroupAnalysis:
    """Analyzes the `groups` of a posterior in chunks, and collects the posteriors without each."""

    def __init__(
        self,
        posterior: GroupedPosterior,
        groups: IntArray,
        elements: Elements,
        refitter: Refitter,
        probs: FloatArray,
        rng: np.random.Generator,
    ) -> None:
        self._posterior, self._structure, self._elements = posterior, posterior.structure, elements
        self._groups, self._refitter, self._probs, self._rng = groups, refitter, probs, rng
        full, self._is_multimodal = posterior.full, may_be_multimodal(posterior, refitter)
        self.rest = RestPosteriors(full, self._structure.effect_columns)
        if not self._is_multimodal:
            self.rest.weights.update(compute_removal_weights(posterior, groups))

        # Without the joint test, a group's p-value comes from the rows of the free variables.
        self._is_computed = elements.is_reported | (
            elements.is_free & (not posterior.supports_joint_test)
        )
        self._shared = np.flatnonzero(self._is_computed & (elements.owners == SHARED))
        indices = np.arange(len(elements.labels))
        self._full_values = self._compute_values(full.points, full.weights, indices).values
        self._prior_sds = compute_robust_sds(
            elements.compute_values(posterior.prior_points, indices)
        )
        self._prior_gradient = compute_excess_prior_gradient(posterior)

    @property
    def has_joint_test(self) -> bool:
        """Whether the shared parameters are tested together, and not one by one."""
        return self._posterior.supports_joint_test

    @property
    def groups(self) -> list[int]:
        """The groups that `iterate_results` analyzes."""
        return list(map(int, self._groups))

    def remove_group(self, group: int, flagged: list[int]) -> GroupAnalysis:
        """Return an analysis without the rows of `group`, which was refitted.

        It covers the `flagged` groups, and the others that then have the most influence.
        """
        removed = *self._posterior.removed, group
        posterior = self._posterior.replace_fit(self.rest.refits[group], self._rng, removed)
        unflagged = np.setdiff1d(posterior.included_groups, flagged)
        groups = np.array(sorted([*flagged, *select_influential_groups(posterior, unflagged)]))
        return GroupAnalysis(
            posterior, groups, self._elements, self._refitter, self._probs, self._rng
        )

    def iterate_results(self) -> Iterator[GroupResult]:
        """Yield the result of each group, in order."""
        full = self._posterior.full
        for start in range(0, len(self._groups), GROUPS_PER_CHUNK):
            groups = self._groups[start : start + GROUPS_PER_CHUNK].tolist()
            reweighted = [group for group in groups if group in self.rest.weights]
            samples, alone_fits = self._fit_alone(groups)
            refits = self._refit_rest(sorted({*groups} - {*reweighted}), samples, alone_fits)
            self.rest.refits.update(refits)
            predicted = self.rest.predict_effects(full.points, reweighted, self._rng)
            effects = self._compare_effects(predicted, reweighted)
            for group, refit in refits.items():
                if not refit.failed:
                    effects |= self._compare_effects(refit.points, [group])
            for alone in self._iterate_alone_values(groups, samples, alone_fits):
                yield self._analyze_group(effects.get(alone[0]), *alone)

    def _fit_alone(
        self, groups: list[int]
    ) -> tuple[dict[int, WeightedSample], dict[int, Posterior]]:
        """Return samples of the shared coordinates, and refits of the groups that have none."""
        integrable = [group for group in groups if self._structure.is_integrable[group]]
        samples = {}
        if integrable and self._posterior.supports_population_sampling and not self._is_multimodal:
            # Integrating out own effects makes each draw cost 7 to 20 evaluations.
            size = self._refitter.draw_count // (2 if self._structure.has_effects else 1)
            samples = sample_groups_alone(
                self._posterior, np.array(integrable), round_up_to_power_of_two(size), self._rng
            )
        # Without shared coordinates, the own effects are all that there is to compare.
        skipped = samples if len(self._structure.shared_columns) else integrable
        remaining = [group for group in groups if group not in skipped]
        return samples, self._refitter.fit_groups(remaining, alone=True)

    def _refit_rest(
        self,
        groups: list[int],
        samples: dict[int, WeightedSample],
        alone_fits: dict[int, Posterior],
    ) -> dict[int, Posterior]:
        """Fit the rest of each group. Of two groups, that is the other one alone."""
        posterior, full, fits = self._posterior, self._posterior.full, {}
        is_pair = len(self._structure.informs) == 2 and not posterior.groups.unlabeled_terms
        for group in groups:
            if is_pair and 1 - group in alone_fits:
                fits[group] = alone_fits[1 - group]
            elif is_pair and 1 - group in samples and not self._structure.has_effects:
                points, weights, _ = samples[1 - group]
                fit = Posterior.from_points(full.model, full.inputs, points)
                fits[group] = replace(fit, weights=weights, method=Method.ADAPTIVE)
            elif self._structure.has_effects and posterior.supports_marginal_fit:
                size = round_up_to_power_of_two(self._refitter.draw_count)
                others = posterior.list_other_groups(group)
                if marginal := fit_shared_coordinates(posterior, others, size, self._rng):
                    points = self.rest.predict_effects(marginal.points, [group], self._rng)
                    fits[group] = replace(marginal, points=points)
        remaining = [group for group in groups if group not in fits]
        return fits | self._refitter.fit_groups(remaining, alone=False, removed=posterior.removed)

    def _iterate_alone_values(
        self, groups: list[int], samples: dict[int, WeightedSample], refits: dict[int, Posterior]
    ) -> Iterator[tuple[int, _Side, _Side, WeightedSample | None]]:
        """Yield each group's shared and own elements given its rows alone, and their sample."""
        # The shared elements do not depend on the other coordinates, so one array serves all.
        draw_count = max((len(sample.weights) for sample in samples.values()), default=0)
        buffer = np.tile(self._posterior.integrator.means[:, None], draw_count).T
        for group in groups:
            shared = group_effects = _Side(None)
            if (sample := samples.get(group)) is not None:
                points = buffer[: len(sample.weights)]
                points[:, self._structure.shared_columns] = sample.points
                shared = _Side(
                    self._compute_values(points, sample.weights, self._shared), points=points
                )
            elif (fit := refits.get(group)) is not None:
                shared = self._read_fit(fit, self._shared, " given the group alone")
                group_effects = self._read_fit(
                    fit, self._find_effect_elements(group), " given the group alone"
                )
                if self._posterior.supports_joint_test and not fit.failed:
                    points = self._posterior.select_shared(fit.points)
                    (values,) = self._posterior.integrator.compute_alone_log_posteriors(
                        np.array([group]), points[None]
                    )
                    sample = WeightedSample(points, fit.weights, values)
            yield group, shared, group_effects, sample

    def _compare_effects(self, points: FloatArray, groups: list[int]) -> dict[int, _Effects]:
        """Evaluate the own elements of `groups`, whose effects in `points` are predictions."""
        effect_columns, is_flat = self._structure.effect_columns, self._elements.model.graph.is_flat
        groups = [group for group in groups if len(effect_columns[group])]
        if not groups:
            return {}
        shared, estimated_points, comparisons = (
            self._posterior.select_shared(points),
            points.copy(),
            {},
        )
        for group in groups:
            if self._structure.is_integrable[group] and not is_flat[effect_columns[group]].any():
                comparison = self._posterior.integrator.compare_with_prior(group, shared, self._rng)
                comparisons[group], estimated_points[:, effect_columns[group]] = (
                    comparison,
                    comparison.draws,
                )
        indices = np.flatnonzero(self._is_computed & np.isin(self._elements.owners, groups))
        predicted, estimated = (
            self._elements.compute_values(x, indices) for x in (points, estimated_points)
        )
        owners = self._elements.owners[indices]
        return {
            group: _Effects(
                predicted[owners == group], estimated[owners == group], comparisons.get(group)
            )
            for group in groups
        }

    def _analyze_group(
        self,
        effects: _Effects | None,
        group: int,
        alone_shared: _Side,
        alone_effects: _Side,
        alone_sample: WeightedSample | None,
    ) -> GroupResult:
        if (refit := self.rest.refits.get(group)) is None:
            sample = WeightedValues(self._full_values[self._shared], self.rest.weights[group])
            rest = _Side(sample)
        else:
            rest = self._read_fit(refit, self._shared, " without the group")
        tables = [self._compare_elements(group, self._shared, rest, alone_shared)]
        tests: list[PValue] = []
        if len(group_effects := self._find_effect_elements(group)) or effects is not None:
            table, tests = self._analyze_effects(group, group_effects, effects, rest, alone_effects)
            tables.append(table)
        if not self.has_joint_test:
            tests.append(self._test_shared_separately(group, tables[0], rest, alone_shared))
        elif rest.sample is not None:
            tests.append(self._test_shared_jointly(group, rest.sample.weights, alone_sample))
        conflict = combine_p_values(tests)
        findings = [self._posterior.full.diagnosis, rest.diagnosis, alone_shared.diagnosis]
        diagnosis = combine_diagnoses(findings)
        if np.isnan(conflict.value) and not diagnosis.has_failure:
            diagnosis = combine_diagnoses([diagnosis, NOTHING_TO_TEST()])
        return GroupResult(tables, conflict, diagnosis)

    def _analyze_effects(
        self, group: int, indices: IntArray, effects: _Effects | None, rest: _Side, alone: _Side
    ) -> tuple[ParameterRows, list[PValue]]:
        """Return the rows of a group's own elements, and the test of its effects if it has one."""
        if effects is None or rest.sample is None:
            return ParameterRows.create_empty(indices, rest.diagnosis), []
        weights, comparison = rest.sample.weights, effects.comparison
        predicted = replace(rest, sample=WeightedValues(effects.predicted, weights))
        if comparison is None:
            table = self._compare_elements(group, indices, predicted, alone)
            return table, [self._combine_rows(table, self._structure.informs[group])]
        estimated = _Side(WeightedValues(effects.estimated, weights))
        table = self._compare_elements(group, indices, predicted, estimated)
        if not comparison.rank:
            return table, []
        test = estimate_effect_conflict(comparison, weights)
        rows = np.flatnonzero(~np.isnan(table.columns["conflict_p"]))
        if comparison.scores.shape[1] == 1:
            table.set_estimate("conflict_p", rows, *map(np.array, test))
        else:
            # The estimate and the prediction share each draw of the shared coordinates.
            is_above = (effects.estimated[rows] > effects.predicted[rows]).astype(np.float64)
            above, influences = WeightedValues(is_above, weights).estimate_mean()
            mcses = np.maximum(2 * compute_standard_error(influences), weights @ weights)
            table.set_estimate("conflict_p", rows, (1 - np.abs(2 * above - 1)).clip(0), mcses)
        return table, [test]

    def _test_shared_separately(
        self, group: int, table: ParameterRows, rest: _Side, alone: _Side
    ) -> PValue:
        if rest.sample and alone.sample and alone.points is not None and self._prior_gradient.any():
            log_tilts = self._posterior.select_shared(alone.points) @ self._prior_gradient
            is_transformed = self._elements.dependencies @ self._structure.is_transformed
            sample = remove_prior_conflict(
                alone.sample, rest.sample, log_tilts, is_transformed[self._shared]
            )
            table = self._compare_elements(group, self._shared, rest, _Side(sample))
        return self._combine_rows(table, self._structure.informs_directly[group])

    def _test_shared_jointly(
        self, group: int, weights: FloatArray, alone: WeightedSample | None
    ) -> PValue:
        posterior, is_informed = self._posterior, self._structure.informs_directly[group]
        if alone is None or not is_informed.any():
            return PValue(np.nan, np.nan)
        if (refit := self.rest.refits.get(group)) is None:
            with np.errstate(invalid="ignore"):
                log_densities = posterior.log_densities - posterior.log_likelihoods[group]
        else:
            log_densities = posterior.integrator.compute_log_posterior(
                posterior.list_other_groups(group), posterior.select_shared(refit.points)
            )
        return estimate_shared_conflict(
            apply_reference_prior(posterior, group, alone),
            WeightedValues(log_densities, weights),
            WeightedValues(posterior.log_densities, posterior.full.weights),
            int(self._structure.informs[group, self._structure.shared_columns].sum()),
        )

    def _combine_rows(self, table: ParameterRows, is_tested: BoolArray) -> PValue:
        """Combine the p-values of the free elements that depend on the coordinates `is_tested`."""
        elements = self._elements
        is_used = elements.is_free[table.indices] & (
            elements.dependencies[table.indices] @ is_tested
        )
        columns = (table.columns[name][is_used] for name in ("corrected_p", "mcse_conflict_p"))
        return combine_p_values(list(map(PValue, *columns, strict=True)))

    def _compare_elements(
        self, group: int, indices: IntArray, rest: _Side, alone: _Side
    ) -> ParameterRows:
        findings = [self._posterior.full.diagnosis, rest.diagnosis, alone.diagnosis]
        table = ParameterRows.create_empty(indices, combine_diagnoses(findings))
        if rest.sample is None or not len(indices):
            return table
        comparison = RestComparison(table, rest.sample, self._probs)
        full_weights = self._posterior.full.weights
        comparison.add_pooling_effects(WeightedValues(self._full_values[indices], full_weights))
        if alone.sample is not None:
            is_informed = self._elements.dependencies[indices] @ self._structure.informs[group]
            # An own effect is estimated by the likelihood alone, which no prior can dominate.
            is_shared = self._elements.owners[indices] == SHARED
            prior_sds = np.where(is_shared, self._prior_sds[indices], np.nan)
            comparison.add_agreement(alone.sample, is_informed, prior_sds)
        return table

    def _find_effect_elements(self, group: int) -> IntArray:
        return np.flatnonzero(self._is_computed & (self._elements.owners == group))

    def _read_fit(self, fit: Posterior, indices: IntArray, context: str) -> _Side:
        diagnosis = fit.diagnosis.with_context(context)
        if fit.failed:
            return _Side(None, diagnosis)
        return _Side(self._compute_values(fit.points, fit.weights, indices), diagnosis, fit.points)

    def _compute_values(
        self, points: FloatArray, weights: FloatArray, indices: IntArray
    ) -> WeightedValues:
        values = self._elements.compute_values(points, indices)
        # A draw without weight may lie outside the support, or overflow.
        values[:, weights == 0] = values[:, [weights.argmax()]]
        return WeightedValues(values, weights)
