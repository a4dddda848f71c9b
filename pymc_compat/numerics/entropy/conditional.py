"""Conditional entropies from draws: the mean over y of the entropy of x given y.

The draws are first grouped by the values of the discrete parameters in y. Within a group, a
location and a scale that depend on y are regressed out, which leaves FSAE unchanged and shifts
GFSAE by a known amount. Only the shape of the residual can then depend on y, so the group is split
recursively along y, into strata, while a chi-squared test finds that the shape differs.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pymc_compat._diagnostics import CONSTANT, NO_DIAGNOSIS, Diagnosis, DiagnosticCode, Severity
from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.errors import EstimationError
from pymc_compat.numerics.batch_means import assign_batches, compute_mean_with_influences
from pymc_compat.numerics.density.multivariate.crossfit import (
    compute_required_ess,
    fit_cross_fitted_density,
)
from pymc_compat.numerics.density.multivariate.sample import (
    MAX_DISCRETE_LEVELS,
    get_weights_or_uniform,
)
from pymc_compat.numerics.density.univariate.estimation import estimate_marginal
from pymc_compat.numerics.entropy.exact_entropy import (
    ClosedFormMoments,
    ExactLogDensityDistribution,
)
from pymc_compat.numerics.entropy.exponential_family import build_dirichlet_family
from pymc_compat.numerics.entropy.log_density_distribution import (
    LogDensityDistribution,
    ScalarEstimate,
    UndefinedLogDensity,
)
from pymc_compat.numerics.entropy.marginal_distribution import build_marginal_distribution
from pymc_compat.numerics.entropy.score_distribution import ScoreDistribution
from pymc_compat.numerics.entropy.standardization import (
    build_candidate_terms,
    compute_mid_ranks,
    standardize_draws,
)

NO_CONDITIONAL_PEAK = DiagnosticCode(
    "no_conditional_peak", Severity.FAILURE, "a conditional density has no single peak"
)
DETERMINED_BY_GIVEN = DiagnosticCode(
    "determined_by_given", Severity.FAILURE, "determined by the given parameters"
)
RARE_GIVEN_VALUES = DiagnosticCode(
    "rare_given_values", Severity.WARNING, "rare given values are left out"
)
RESIDUAL_DEPENDENCE = DiagnosticCode(
    "residual_dependence",
    Severity.WARNING,
    "the regression does not capture its dependence on the given parameters",
)

# All of these limits are heuristics.
MAX_GIVEN_PARAMETERS = 50
_MIN_DRAWS_PER_GIVEN_PARAMETER = 20
# A group with fewer draws is left out.
_MIN_GROUP_SIZE = 20
# The probability of the groups that remain: an error below the first, a diagnosis below the second.
_MIN_COVERAGE, _FULL_COVERAGE = 0.5, 0.98
# A stratum is not split into parts much smaller than this.
_MIN_DISCRETE_STRATUM_SIZE, _MIN_CONTINUOUS_STRATUM_SIZE = 100, 250

# A point mass has the entropies of the uniform distribution on (0, 1), which are all zero.
_POINT_MASS = ExactLogDensityDistribution(ClosedFormMoments(build_dirichlet_family(1, 1), 0.0, 0.0))


class _Stratum(NamedTuple):
    """The indices of draws over which the standardized x has one distribution."""

    rows: IntArray
    distribution: LogDensityDistribution


@dataclass(frozen=True, eq=False)
class ConditionalLogDensityDistribution:
    """The distributions of the strata, with each draw's weight and fitted log scale."""

    strata: list[_Stratum]
    weights: FloatArray
    log_scale: FloatArray
    diagnosis: Diagnosis

    @cached_property
    def valid_orders(self) -> tuple[float, float]:
        """The open interval of k₂ that is valid in every stratum."""
        lower, upper = np.array([stratum.distribution.valid_orders for stratum in self.strata]).T
        return float(lower.max()), float(upper.min())

    def compute_gfsae(self, k1: float, k2: float) -> ScalarEstimate:
        """Return the mean over y of k₁ H + log E f^k₂."""
        values, within_strata_error = (k1 - k2) * self.log_scale, ScalarEstimate(0.0)
        for rows, distribution in self.strata:
            if not math.isfinite((estimate := distribution.compute_gfsae(k1, k2)).value):
                return estimate
            values[rows] += estimate.value
            error = estimate._replace(value=0.0).scale(self.weights[rows].sum())
            within_strata_error = within_strata_error.add(error)
        mean, influences = compute_mean_with_influences(values, self.weights)
        total = ScalarEstimate(float(mean), influences, diagnosis=self.diagnosis)
        return total.add(within_strata_error)

    def compute_log_peak(self) -> ScalarEstimate:
        """Return NaN, because the peak depends on y."""
        return ScalarEstimate(math.nan, diagnosis=NO_CONDITIONAL_PEAK())


class _DiscreteGroup:
    """The draws with equal values of the discrete parameters in y."""

    def __init__(self, rows: IntArray, given: FloatArray) -> None:
        self.rows, self.predictors = rows, given[:, np.ptp(given, axis=0) > 0]

    @cached_property
    def candidate_terms(self) -> FloatArray:
        return build_candidate_terms(self.predictors)

    @cached_property
    def neighbors(self) -> IntArray:
        """For each draw of the first half, the draw of the second half that is nearest in y."""
        from scipy.spatial import KDTree

        ranks, half = _compute_centered_ranks(self.predictors), len(self.predictors) // 2
        return np.asarray(half + KDTree(ranks[half:]).query(ranks[:half], eps=0.5)[1])


class ConditioningSample:
    """Draws of y, prepared once for conditioning any number of variables x on them."""

    def __init__(self, given: FloatArray, weights: FloatArray | None) -> None:
        """Group the rows of `given`, of shape (n_draws, n_given), by its discrete columns."""
        n_draws, n_given = given.shape
        if n_given > min(MAX_GIVEN_PARAMETERS, n_draws / _MIN_DRAWS_PER_GIVEN_PARAMETER):
            raise EstimationError(
                f"Cannot condition on {n_given} parameters with {n_draws} draws; the limit is "
                f"{MAX_GIVEN_PARAMETERS}, with {_MIN_DRAWS_PER_GIVEN_PARAMETER} draws for each. "
                "Name fewer in given=."
            )
        self.weights = get_weights_or_uniform(weights, n_draws)
        is_discrete = np.array([len(np.unique(y)) <= MAX_DISCRETE_LEVELS for y in given.T])
        group_ids = np.unique(given * is_discrete, axis=0, return_inverse=True)[1].ravel()
        has_weight = self.weights > 1e-16 * self.weights.max()
        group_rows = (
            np.flatnonzero((group_ids == group_id) & has_weight)
            for group_id in range(group_ids.max() + 1)
        )
        self.groups = [_DiscreteGroup(rows, given[rows]) for rows in group_rows if len(rows)]

    def build_distribution(self, points: FloatArray, labels: list[str]) -> LogDensityDistribution:
        """Return the distribution of log f(x | y), from draws of x of shape (n, dimension)."""
        kinds = [estimate_marginal(np.array(column), self.weights).kind for column in points.T]
        if set(kinds) == {"constant"}:
            return UndefinedLogDensity(CONSTANT())
        min_size = _MIN_GROUP_SIZE if len(labels) == 1 else 2 * compute_required_ess(len(labels))
        min_stratum_size = (
            _MIN_DISCRETE_STRATUM_SIZE if kinds == ["discrete"] else _MIN_CONTINUOUS_STRATUM_SIZE
        )
        weights, log_scale = np.zeros(len(points)), np.zeros(len(points))
        strata, has_residual_dependence = [], False
        for group in self.groups:
            n_predictors = group.predictors.shape[1]
            if len(group.rows) < max(min_size, _MIN_DRAWS_PER_GIVEN_PARAMETER * n_predictors):
                continue
            weights[group.rows] = self.weights[group.rows]
            residuals = points[group.rows]
            for column, kind in zip(residuals.T, kinds, strict=True):
                if kind == "continuous" and n_predictors and np.ptp(column) > 0:
                    column[:], column_log_scale = standardize_draws(
                        column, group.candidate_terms, n_predictors, weights[group.rows]
                    )
                    log_scale[group.rows] += column_log_scale
                    has_residual_dependence |= _has_neighbor_correlation(column, group.neighbors)
            if np.isinf(log_scale).any():
                return UndefinedLogDensity(DETERMINED_BY_GIVEN())
            all_rows, size = np.arange(len(residuals)), max(min_stratum_size, int(min_size))
            for rows in _split_recursively(all_rows, residuals, group.predictors, size):
                strata.append(self._fit_stratum(group.rows[rows], residuals[rows], labels))
        if (coverage := weights.sum()) < _MIN_COVERAGE:
            raise EstimationError(
                "Most values of the given parameters have too few draws for a conditional "
                "density. Draw more, or name fewer parameters in given= or var_names=."
            )
        diagnosis = RARE_GIVEN_VALUES() if coverage < _FULL_COVERAGE else NO_DIAGNOSIS
        if has_residual_dependence:
            diagnosis = RESIDUAL_DEPENDENCE()
        return ConditionalLogDensityDistribution(strata, weights / coverage, log_scale, diagnosis)

    def _fit_stratum(self, rows: IntArray, points: FloatArray, labels: list[str]) -> _Stratum:
        weights = self.weights[rows] / self.weights[rows].sum()
        axes = np.flatnonzero(np.ptp(points, axis=0) > 0)
        if not len(axes):
            return _Stratum(rows, _POINT_MASS)
        if len(axes) == 1:
            batches = assign_batches(len(self.weights))[rows]
            marginal = estimate_marginal(points[:, axes].ravel(), weights, batches)
            return _Stratum(rows, build_marginal_distribution(marginal))
        density = fit_cross_fitted_density(points[:, axes], weights, [labels[i] for i in axes])
        replicates = density.compute_replicates(points[:, axes])
        return _Stratum(rows, ScoreDistribution.from_replicates(replicates, weights, len(axes)))


def _compute_centered_ranks(points: FloatArray) -> FloatArray:
    """Return the mid-ranks of each column, scaled to (-1, 1)."""
    return np.column_stack([2 * compute_mid_ranks(column) - 1 for column in points.T])


def _has_neighbor_correlation(residual: FloatArray, neighbors: IntArray) -> bool:
    """Test whether neighbors in y have a rank correlation 4 standard errors above 0.1."""
    ranks = _compute_centered_ranks(residual[:, None])[:, 0]
    correlation = 3 * np.mean(ranks[: len(neighbors)] * ranks[neighbors])
    return bool(correlation > 0.1 + 4 / math.sqrt(len(neighbors)))


def _split_recursively(
    rows: IntArray, residuals: FloatArray, predictors: FloatArray, min_size: int
) -> Iterator[IntArray]:
    """Yield subsets of `rows` within which the residuals' distribution does not depend on y.

    A candidate split separates one predictor's lower from its upper half, or its inner from its
    outer half. The statistic compares the moments of the residuals' ranks, and must exceed its
    null mean by three SDs.
    """
    if len(rows) < 2 * min_size or not predictors.size:
        yield rows
        return
    ranks = _compute_centered_ranks(residuals[rows]).T
    features = [rank**power for rank in ranks for power in range(1, 5)]
    features += [first * second for first, second in itertools.combinations(ranks, 2)]
    centered = np.transpose(features) - np.mean(features, axis=1)
    basis, singular_values, _ = np.linalg.svd(centered, full_matrices=False)
    basis = basis[:, singular_values > 1e-8]

    predictor_ranks = _compute_centered_ranks(predictors[rows]).T
    masks = np.concatenate([predictor_ranks > 0, np.abs(predictor_ranks) > 0.5])
    counts = masks.sum(axis=1)
    is_balanced = np.minimum(counts, len(rows) - counts) >= 0.8 * min_size
    variances = np.where(is_balanced, counts * (1 - counts / len(rows)), np.inf)
    chi_squared = len(rows) * np.square(masks @ basis).sum(axis=1) / variances
    degrees_of_freedom = basis.shape[1]
    if chi_squared.max() <= degrees_of_freedom + 3 * math.sqrt(2 * degrees_of_freedom):
        yield rows
        return
    best_mask = masks[chi_squared.argmax()]
    for mask in (best_mask, ~best_mask):
        yield from _split_recursively(rows[mask], residuals, predictors, min_size)
