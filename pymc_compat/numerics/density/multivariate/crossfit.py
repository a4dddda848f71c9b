"""A joint log density from draws alone, cross-fitted so that no draw is scored by its own fit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from pymc_compat._typing import BoolArray, FloatArray, IntArray
from pymc_compat.errors import EstimationError
from pymc_compat.numerics.batch_means import N_BATCHES, assign_batches
from pymc_compat.numerics.density.multivariate.density import fit_density
from pymc_compat.numerics.density.multivariate.sample import (
    MAX_DISCRETE_LEVELS,
    MultivariateSample,
    estimate_multivariate_ess,
    get_weights_or_uniform,
)

# Each fit uses three quarters of the draws. It divides N_BATCHES.
N_FOLDS = 4
# At this dimension a fit needs 1,980 effective draws, which a default NUTS run often just has.
MAX_DIMENSION = 30
# The effective draws that a fit needs: in all, and per mean or covariance entry. Heuristics.
_MIN_EFFECTIVE_DRAWS = 100
_MIN_DRAWS_PER_MOMENT = 4
# The training draws are thinned towards this effective size, which limits the fitting time.
_MAX_TRAINING_SIZE = 16_000
# A repeated value of a continuous parameter is a point mass if it has this share of the draws.
_MIN_POINT_MASS = 0.05


class _Density(Protocol):
    def compute_log_density(self, points: FloatArray) -> FloatArray: ...


@dataclass(frozen=True, eq=False)
class CrossFittedDensity:
    """One normalized density per fold, fitted to the draws of the other folds."""

    fold_densities: list[_Density]

    def compute_replicates(self, points: FloatArray) -> FloatArray:
        """Return each fit's log density at `points` of shape (n, dimension), as (fold, n)."""
        columns = np.ascontiguousarray(points.T)
        with np.errstate(over="ignore", invalid="ignore"):
            scores = np.array([fit.compute_log_density(columns) for fit in self.fold_densities])
        return np.where(np.isnan(scores), -np.inf, scores)


def assign_folds(n_draws: int) -> IntArray:
    """Return each draw's fold. A batch stays whole, so correlated draws are held out together."""
    return assign_batches(n_draws) % N_FOLDS


def select_out_of_fold(replicates: FloatArray) -> FloatArray:
    """From scores of shape (fold, n), select for each draw the fit that excluded its fold.

    Another input's draws are assigned to folds in the same way, so that equal posteriors have
    equally distributed scores.
    """
    n_draws = replicates.shape[1]
    return replicates[assign_folds(n_draws), np.arange(n_draws)]


def compute_jackknife_influences(statistics: FloatArray) -> FloatArray:
    """Convert leave-one-fold-out values (fold, ...) to batch influences (..., N_BATCHES).

    Their sum of squares is the jackknife variance.
    """
    n_folds = len(statistics)
    effects = (statistics.mean(axis=0) - statistics) * np.sqrt((n_folds - 1) / N_BATCHES)
    return np.asarray(np.moveaxis(effects[np.arange(N_BATCHES) % n_folds], 0, -1))


def compute_covariance_correction(
    jackknife_influences: FloatArray, batch_influences: FloatArray
) -> float:
    """Return what to add to the inner product of the arguments to estimate their covariance.

    `compute_jackknife_influences` spreads a fold's effect evenly over its batches, which
    preserves its variance but shrinks its covariance with each batch.
    """
    factor = np.sqrt(N_BATCHES / (N_FOLDS - 1)) - 1
    return float(factor * (jackknife_influences @ batch_influences))


def compute_relative_score_error(replicates: FloatArray) -> float:
    """Return the median jackknife error of a draw's score, over the robust SD of the scores."""
    replicates = np.maximum(replicates, -1e100)
    error = np.median(replicates.std(axis=0)) * np.sqrt(len(replicates) - 1)
    lower, upper = np.quantile(select_out_of_fold(replicates), [0.16, 0.84])
    return float(error / max((upper - lower) / 2, 1e-300))


def compute_required_ess(dimension: int) -> float:
    """Return the effective sample size below which no density is estimated."""
    if dimension > MAX_DIMENSION:
        return np.inf
    return max(_MIN_EFFECTIVE_DRAWS, _MIN_DRAWS_PER_MOMENT * dimension * (dimension + 3) // 2)


def fit_cross_fitted_density(
    points: FloatArray, weights: FloatArray | None, labels: list[str]
) -> CrossFittedDensity:
    """Estimate the density of draws of shape (n, dimension), in chain-after-chain order."""
    n_draws, dimension = points.shape
    if dimension > MAX_DIMENSION:
        raise EstimationError(
            f"A joint density of {dimension} parameters cannot be estimated from draws; the limit "
            f"is {MAX_DIMENSION}. Choose fewer with var_names= or coords=."
        )
    size, required = estimate_multivariate_ess(points, weights), compute_required_ess(dimension)
    if size < required:
        raise EstimationError(
            f"A joint density of {dimension} parameters needs {required} effective "
            f"draws, and there are {size:.0f}. Draw more, or choose fewer parameters with "
            "var_names= or coords=."
        )
    fit = _select_fitter(points, labels)
    weights = get_weights_or_uniform(weights, n_draws)
    stride = max(int(size // _MAX_TRAINING_SIZE), 1)
    is_training = (np.arange(n_draws) % stride == 0) & (weights > 1e-12 * weights.max())
    sample = MultivariateSample(np.ascontiguousarray(points.T), weights, size)
    folds = assign_folds(n_draws)
    return CrossFittedDensity(
        [fit(sample.select_draws(is_training & (folds != fold))) for fold in range(N_FOLDS)]
    )


def _select_fitter(
    points: FloatArray, labels: list[str]
) -> Callable[[MultivariateSample], _Density]:
    """Stratify on discrete parameters, and reject a point mass within a continuous one."""
    is_discrete = np.zeros(len(labels), dtype=bool)
    for axis, (label, column) in enumerate(zip(labels, points.T, strict=True)):
        values, counts = np.unique(column, return_counts=True)
        is_discrete[axis] = len(values) <= MAX_DISCRETE_LEVELS
        has_point_mass = counts.max() > max(_MIN_POINT_MASS * len(column), 20 * np.median(counts))
        if has_point_mass and not is_discrete[axis] and (values % 1).any():
            raise EstimationError(
                f"{label!r} has a point mass at {values[counts.argmax()]:g} among continuous "
                "values, so there is no joint density. Leave it out with var_names=."
            )
    if is_discrete.any():
        return partial(_StratifiedDensity, is_discrete=is_discrete)
    return _fit_dequantized_density


def _fit_dequantized_density(sample: MultivariateSample) -> _Density:
    """Jitter integer coordinates within their unit cells, or components would fit the lattice."""
    is_integer = ~(sample.points % 1).any(axis=1)
    # A Weyl sequence per axis, which is uniform and needs no random seed.
    steps = np.sqrt(np.arange(len(is_integer)) + 0.5)[:, None]
    jitter = steps * np.arange(sample.points.shape[1]) % 1 - 0.5
    return fit_density(sample.with_points(sample.points + is_integer[:, None] * jitter))


class _StratifiedDensity:
    """The frequency of each combination of discrete values, times a density of the other axes.

    A stratum with too few draws for a density of its own uses the density of all the draws.
    """

    def __init__(self, sample: MultivariateSample, is_discrete: BoolArray) -> None:
        self.is_discrete = is_discrete
        self.levels, strata = np.unique(sample.points[is_discrete].T, axis=0, return_inverse=True)
        self.unobserved_mass = 0.5 / sample.effective_size
        self.masses = np.bincount(strata, sample.weights)
        if len(self.levels) * 10 > sample.effective_size:
            raise EstimationError(
                f"The discrete parameters take {len(self.levels)} combinations of values, too "
                "many to count. Choose fewer with var_names= or coords=."
            )
        continuous = sample.with_points(sample.points[~is_discrete])
        dimension = len(continuous.points)
        self.pooled_density = _fit_dequantized_density(continuous) if dimension else None
        is_large = self.masses * sample.effective_size >= compute_required_ess(dimension)
        self.stratum_densities = {
            stratum: _fit_dequantized_density(continuous.select_draws(strata == stratum))
            for stratum in np.flatnonzero(is_large).tolist()
            if dimension
        }

    def compute_log_density(self, points: FloatArray) -> FloatArray:
        continuous = points[~self.is_discrete]
        log_density = np.zeros(points.shape[1])
        if self.pooled_density is not None:
            log_density = self.pooled_density.compute_log_density(continuous)
        masses = np.full(points.shape[1], self.unobserved_mass)
        for stratum, level in enumerate(self.levels):
            mask = (level == points[self.is_discrete].T).all(axis=1)
            masses[mask] = self.masses[stratum]
            if stratum in self.stratum_densities and mask.any():
                density = self.stratum_densities[stratum]
                log_density[mask] = density.compute_log_density(continuous[:, mask])
        return np.asarray(log_density + np.log(masses))
