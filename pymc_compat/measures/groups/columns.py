"""The summary's columns for some parameters and one group."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pymc_compat._diagnostics import (
    CONSTANT,
    UNCERTAIN_GAIN_SIGN,
    Diagnosis,
    DiagnosticCode,
    Severity,
)
from pymc_compat._typing import BoolArray, FloatArray, IntArray
from pymc_compat.measures.groups.conflict import WeightedValues
from pymc_compat.measures.groups.small_gains import estimate_smooth_region_probabilities
from pymc_compat.measures.marginal.diagnosis import PRIOR_DOMINATES
from pymc_compat.numerics.batch_means import compute_standard_error
from pymc_compat.numerics.conflict.independent import (
    correct_for_continuity,
    estimate_independent_conflict,
)
from pymc_compat.numerics.conflict.normal_scores import NormalScoreCurves
from pymc_compat.numerics.density.univariate.estimation import estimate_marginals
from pymc_compat.numerics.density.univariate.grouped_sample import group_draws
from pymc_compat.numerics.density.univariate.marginal import Marginal, SupportsCdf
from pymc_compat.numerics.hpd import statistics
from pymc_compat.numerics.hpd.empirical import EmpiricalDistribution
from pymc_compat.numerics.hpd.regions import (
    HpdRegions,
    RegionProbabilities,
    find_highest_score_regions,
)
from pymc_compat.numerics.moments import estimate_mean_and_sd

ESTIMATES = ("compat", "conflict_p", "gain", "shift", "sd_ratio")
COLUMNS = tuple(prefix + name for name in ESTIMATES for prefix in ("", "mcse_"))
# The prior dominates a posterior that keeps this fraction of its interquartile range (heuristic).
PRIOR_DOMINATED_WIDTH = 0.8
QUARTILES, NORMAL_INTERQUARTILE_RANGE = np.array([0.25, 0.75]), 1.349

NO_POSTERIOR = DiagnosticCode("no_posterior", Severity.FAILURE, "no proper posterior from {source}")
NOT_INFORMED = DiagnosticCode("not_informed", Severity.NOTE, "the group's rows do not inform it")


@dataclass(frozen=True, eq=False)
class ParameterRows:
    """The rows of one group, for the elements `indices`. An estimate is NaN until it is set.

    ``corrected_p`` is ``conflict_p`` with a continuity correction, for the test of the group.
    ``distance`` is the difference between the medians of the group and the rest, in its SDs.
    """

    indices: IntArray
    columns: dict[str, FloatArray]
    diagnoses: list[list[Diagnosis]]

    @classmethod
    def create_empty(cls, indices: IntArray, diagnosis: Diagnosis) -> ParameterRows:
        """Return rows without estimates."""
        names = *COLUMNS, "corrected_p", "distance"
        columns = {name: np.full(len(indices), np.nan) for name in names}
        return cls(indices, columns, [[diagnosis] for _ in indices])

    def set_estimate(self, name: str, rows: IntArray, value: FloatArray, mcse: FloatArray) -> None:
        """Set a column and its MCSE in some rows."""
        self.columns[name][rows], self.columns[f"mcse_{name}"][rows] = value, mcse


class RestComparison:
    """Compares the posteriors of some parameters without a group with the other two posteriors."""

    def __init__(self, table: ParameterRows, rest: WeightedValues, probs: FloatArray) -> None:
        self._table, self._rest, self._probs = table, rest, probs
        self._levels = statistics.compute_region_levels(probs, probs[0])
        # Unsmoothed, its noise cancels when the same draws are counted into its cells.
        self._marginals = self._estimate_marginals(
            rest, np.arange(len(table.indices)), "the rest", smooth=False
        )
        self._regions = {
            row: find_highest_score_regions(marginal, self._levels)
            for row, marginal in self._marginals.items()
        }

    def add_pooling_effects(self, full: WeightedValues) -> None:
        """Set ``gain``, ``shift`` and ``sd_ratio`` of the full posterior against the rest's."""
        if not len(rows := np.array(list(self._regions), np.int64)):
            return
        rest, full = (WeightedValues(x.values[rows], x.weights) for x in (self._rest, full))
        by_row, is_smooth = estimate_smooth_region_probabilities(
            rest, full, list(self._marginals.values()), self._levels
        )
        for index in np.flatnonzero(~is_smooth):
            draws = EmpiricalDistribution(full.values[index], full.weights)
            by_row[index] = self._regions[rows[index]].compute_probabilities(draws)
        masses = statistics.stack_region_probabilities(by_row)
        gain = statistics.estimate_gain(self._probs, self._probs[0], masses)
        self._table.set_estimate("gain", rows, gain.value, gain.mcse)
        for row in rows[~gain.is_sign_certain]:
            self._table.diagnoses[row].append(UNCERTAIN_GAIN_SIGN())

        before, after = estimate_mean_and_sd(*rest), estimate_mean_and_sd(*full)
        shift, sd_ratio = (after.mean - before.mean) / before.sd, after.sd / before.sd
        # The influences are subtracted batch by batch, so the error of shared draws cancels.
        shift_influences = sd_ratio[:, None] * after.mean_influences - before.mean_influences
        shift_influences -= shift[:, None] * before.sd_influences
        ratio_mcse = sd_ratio * compute_standard_error(after.sd_influences - before.sd_influences)
        self._table.set_estimate("shift", rows, shift, compute_standard_error(shift_influences))
        self._table.set_estimate("sd_ratio", rows, sd_ratio, ratio_mcse)

    def add_agreement(
        self, alone: WeightedValues, is_informed: BoolArray, prior_sds: FloatArray
    ) -> None:
        """Set ``compat`` and ``conflict_p`` of the group's own posterior against the rest's."""
        for row in np.flatnonzero(~is_informed).tolist():
            self._table.diagnoses[row].append(NOT_INFORMED())
        rows = np.array([row for row in self._regions if is_informed[row]], np.int64)
        marginals = self._estimate_marginals(alone, rows, "the group", smooth=True)
        if not len(rows := np.array(list(marginals), np.int64)):
            return
        own, rest = list(marginals.values()), [self._marginals[row] for row in rows]
        regions = [find_highest_score_regions(marginal, self._levels) for marginal in own]
        compat = statistics.estimate_compatibility(
            self._probs,
            _compute_masses([self._regions[row] for row in rows], own),
            _compute_masses(regions, rest),
        )
        self._table.set_estimate("compat", rows, compat.value, compat.mcse)
        p_values, mcses = estimate_independent_conflict(own, rest)
        self._table.set_estimate("conflict_p", rows, p_values, mcses)
        curves = [NormalScoreCurves.from_distributions(side) for side in (own, rest)]
        lower, medians, upper = np.stack([x.get_quantiles(-1, 0, 1) for x in curves], axis=1)
        with np.errstate(all="ignore"):
            distances = 2 * np.ptp(medians, axis=0) / np.hypot(*(upper - lower))
        self._table.columns["distance"][rows] = distances
        self._table.columns["corrected_p"][rows] = correct_for_continuity(p_values, *curves)
        for row, marginal in marginals.items():
            sd = np.ptp(marginal.quantile(QUARTILES)) / NORMAL_INTERQUARTILE_RANGE
            if sd > PRIOR_DOMINATED_WIDTH * prior_sds[row]:
                self._table.diagnoses[row].append(PRIOR_DOMINATES(source="the group"))

    def _estimate_marginals(
        self, sample: WeightedValues, rows: IntArray, source: str, smooth: bool
    ) -> dict[int, Marginal]:
        """Return the marginals that have a partition, by row, and diagnose the other rows."""
        samples = {}
        for row in rows.tolist():
            values = sample.values[row]
            if not np.isfinite(values).all():
                self._table.diagnoses[row].append(NO_POSTERIOR(source=source))
            elif values.min() == values.max():
                self._table.diagnoses[row].append(CONSTANT().with_context(f" in {source}"))
            else:
                samples[row] = group_draws(values, sample.weights)
        return dict(zip(samples, estimate_marginals(list(samples.values()), smooth), strict=True))


def _compute_masses(
    regions: list[HpdRegions], others: Sequence[SupportsCdf]
) -> RegionProbabilities:
    return statistics.stack_region_probabilities(
        [region.compute_probabilities(other) for region, other in zip(regions, others, strict=True)]
    )
