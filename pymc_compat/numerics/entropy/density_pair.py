"""Two densities on common nodes, over which any divergence is a weighted sum."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_compat._diagnostics import NO_DIAGNOSIS, DiagnosticCode, Severity
from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.numerics.batch_means import compute_mean_with_influences, compute_standard_error
from pymc_compat.numerics.density.multivariate.sample import get_weights_or_uniform
from pymc_compat.numerics.density.univariate.marginal import Marginal
from pymc_compat.numerics.density.univariate.tails import ExtrapolatedDensity
from pymc_compat.numerics.entropy.divergences import DivergenceDefinition
from pymc_compat.numerics.entropy.integrals import list_support_values
from pymc_compat.numerics.entropy.log_density_distribution import ScalarEstimate
from pymc_compat.numerics.entropy.quadrature import LogIntegral
from pymc_compat.numerics.hpd.exact_distribution import ExactDistribution
from pymc_compat.numerics.log_arithmetic import logsumexp
from pymc_compat.numerics.montecarlo.importance_weights import compute_importance_ess

SUPPORTS_DIFFER = DiagnosticCode(
    "supports_differ", Severity.NOTE, "infinite, as one has mass where the other has none"
)
EXTRAPOLATED_DENSITY = DiagnosticCode(
    "extrapolated_density", Severity.WARNING, "rests on a density far from its draws"
)

# The step in log density of the central differences.
_DIFFERENCE_STEP = 1e-4
# `EXTRAPOLATED_DENSITY` is reported if the extrapolation error exceeds both. Heuristics.
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 0.05, 0.02


@dataclass(frozen=True, eq=False)
class DensityPair:
    """Two densities, of which at least one is estimated or sampled, on common nodes.

    Attributes
    ----------
    log_densities : array of shape (2, n_nodes)
    log_volumes : array of shape (n_nodes,)
        The log quadrature weights.
    influence_functions : two callables
        Each maps a function's values at the nodes to the batch influences of its mean under one
        density.
    extrapolation_errors : array of shape (2, n_nodes)
        A heuristic error of each log density at the nodes outside the range of its draws.
    n_effective : float
        The smaller effective sample size.
    """

    log_densities: FloatArray
    log_volumes: FloatArray
    influence_functions: Sequence[Callable[[FloatArray], FloatArray]]
    extrapolation_errors: FloatArray
    n_effective: float

    @np.errstate(all="ignore")
    def estimate_divergence(self, definition: DivergenceDefinition) -> ScalarEstimate:
        """Return the divergence of the first density from the second, with a delta-method error."""
        logs = self.log_densities - logsumexp(self.log_densities + self.log_volumes)[:, None]
        log_scale = np.nanmax(definition.integrand(*logs)[0] + self.log_volumes, initial=-50)
        if log_scale == np.inf:
            return ScalarEstimate(math.inf, diagnosis=SUPPORTS_DIFFER())

        def compute_terms(log_densities: FloatArray) -> FloatArray:
            log_magnitudes, signs = definition.integrand(*log_densities)
            terms = signs * np.exp(log_magnitudes + self.log_volumes - log_scale)
            return np.asarray(np.nan_to_num(terms))

        total = compute_terms(logs).sum()
        value = definition.compute_value(
            LogIntegral(log_scale + np.log(abs(total)), np.sign(total))
        )
        if math.isinf(value):
            code = SUPPORTS_DIFFER if total == 0 else EXTRAPOLATED_DENSITY
            return ScalarEstimate(value, diagnosis=code())

        # The derivative of `value` with respect to `total`, and of each term to each log density.
        sensitivity = abs(definition.factor)
        sensitivity *= 1 / total if definition.is_logarithmic else np.exp(log_scale)
        steps = _DIFFERENCE_STEP * np.eye(2)[:, :, None]
        differences = [compute_terms(logs + step) - compute_terms(logs - step) for step in steps]
        slopes = np.array(differences) / (2 * _DIFFERENCE_STEP)
        mass = np.exp(logs + self.log_volumes)
        slopes_per_mass = np.where(mass > 1e-3 / self.n_effective / len(mass[0]), slopes / mass, 0)
        sampling_errors = [
            float(sensitivity * compute_standard_error(compute_influences(values)))
            for compute_influences, values in zip(
                self.influence_functions, slopes_per_mass, strict=True
            )
        ]
        extrapolation_error = sensitivity * np.abs(slopes * self.extrapolation_errors).sum()
        # For equal densities the first-order error is zero, and about 4 / n remains.
        error = math.hypot(*sampling_errors, extrapolation_error, 4 / self.n_effective)
        tolerance = max(_RELATIVE_TOLERANCE * abs(value), _ABSOLUTE_TOLERANCE)
        return ScalarEstimate(
            max(value, 0.0) if abs(value) < 3 * error else value,
            additional_error=error,
            diagnosis=EXTRAPOLATED_DENSITY() if extrapolation_error > tolerance else NO_DIAGNOSIS,
        )


def build_continuous_pair(
    first: ExtrapolatedDensity | ExactDistribution, second: ExtrapolatedDensity | ExactDistribution
) -> DensityPair:
    """Take each node's total mass from the two CDFs, and split it by the ratio of the densities."""
    densities = (first, second)
    marginals = [density.marginal for density in densities]
    size = min(marginal.n_effective for marginal in marginals)
    knots = np.union1d(*(marginal.knots for marginal in marginals))
    knots = np.interp(np.arange(0, len(knots) - 0.9, 1 / 3), np.arange(len(knots)), knots)
    cdfs, influences = zip(*(marginal.evaluate_cdf(knots) for marginal in marginals), strict=True)
    mass = np.maximum(np.diff(cdfs), 0)
    # The three outermost draws do not determine the density ratio, so it is constant among them.
    tail_mass = min(3 / size, 0.1)
    limits = [marginal.quantile(np.array([tail_mass, 1 - tail_mass])) for marginal in marginals]
    nodes = np.clip(knots[:-1] / 2 + knots[1:] / 2, np.min(limits), np.max(limits))

    logs, errors = np.zeros((2, 2, len(nodes)))
    for index, density in enumerate(densities):
        if isinstance(density, ExactDistribution):
            logs[index] = density.log_density(nodes)
            continue
        logs[index] = density.evaluate(nodes)[1]
        marginal = density.marginal
        min_log_density = marginal.log_density[marginal.mass > 0].min()
        shortfall = np.maximum(min_log_density - logs[index], 0)
        errors[index] = (mass[index] == 0) * (0.5 + shortfall / 4)
        ends = zip(density.tails, marginal.support, marginal.support_limits, strict=True)
        for tail, extreme, limit in ends:
            # The supports differ if over ten of the other's draws lie beyond a detected bound.
            if tail.is_bounded and mass[1 - index] @ (tail.side * (nodes - limit) > 0) > 10 / size:
                is_outside = tail.side * (nodes - extreme) > 0
                logs[index, is_outside], errors[index, is_outside] = -np.inf, 0
    functions = [partial(np.matmul, np.diff(matrix, axis=0).T) for matrix in influences]
    return DensityPair(logs, _compute_log_volumes(mass.sum(axis=0), logs), functions, errors, size)


def build_discrete_pair(
    first: Marginal | ExactDistribution, second: Marginal | ExactDistribution
) -> DensityPair:
    """Give the values that a sample lacks the mass of its singletons (Good 1953)."""
    distributions = (first, second)
    values, positions = _merge_support_values(distributions)
    logs, functions = np.full((2, len(values)), -np.inf), []
    for index, distribution in enumerate(distributions):
        # Evaluate at the distribution's version of each value, which may differ by rounding.
        nodes = values.copy()
        nodes[positions[index]] = _list_values(distribution)
        if isinstance(distribution, ExactDistribution):
            marginal, logs[index] = distribution.marginal, distribution.log_density(nodes)
        elif (marginal := distribution).kind == "continuous":
            is_inside = (marginal.knots[0] <= values) & (values <= marginal.knots[-1])
            logs[index, is_inside] = np.interp(values[is_inside], marginal.knots, marginal.score)
        else:
            logs[index, positions[index]] = marginal.log_density[::2]
        mass_influences = np.diff(marginal.evaluate_cdf(nodes)[1], axis=0, prepend=0)
        functions.append(partial(np.matmul, mass_influences.T))

    observed_logs, errors = logs.copy(), np.zeros_like(logs)
    for index, sample in enumerate(distributions):
        is_missing = np.isinf(observed_logs[index]) & np.isfinite(observed_logs[1 - index])
        if isinstance(sample, Marginal) and is_missing.any():
            n_singletons = np.count_nonzero(np.abs(sample.mass * sample.n_effective - 1) < 0.5)
            # The missing mass follows the other distribution, decaying outside the sample's range.
            distances = np.abs(values[is_missing] - np.clip(values[is_missing], *sample.support))
            decay = distances / max(np.ptp(sample.support) / 16, np.diff(values).min())
            profile = observed_logs[1 - index, is_missing] - decay
            log_factor = math.log((n_singletons + 0.5) / sample.n_effective) - logsumexp(profile)
            logs[index, is_missing] = profile + np.minimum(log_factor, 0)
            errors[index, is_missing] = 1 + decay / 2
    size = min(first.n_effective, second.n_effective)
    return DensityPair(logs, np.zeros(len(values)), functions, errors, size)


def build_joint_pair(
    log_densities: Sequence[Sequence[FloatArray]],
    weights: Sequence[FloatArray | None],
    is_estimated: Sequence[bool],
) -> DensityPair:
    """Use the draws of both as nodes. `log_densities[i][j]` is density i at the draws of j."""
    draw_counts = [len(values) for values in log_densities[0]]
    masses = list(map(get_weights_or_uniform, weights, draw_counts, strict=True))
    logs = np.array([np.concatenate(row) for row in log_densities])
    minima = np.array([[log_densities[index][index].min()] for index in (0, 1)])
    with np.errstate(invalid="ignore"):
        shortfall = np.nan_to_num(minima - logs, posinf=0)
    errors = np.where((shortfall > 0) & np.array(is_estimated)[:, None], 0.5 + shortfall, 0)

    def compute_influences(index: int, values: FloatArray) -> FloatArray:
        sample_values = np.split(values, draw_counts[:1])[index]
        return compute_mean_with_influences(sample_values, weights[index])[1]

    functions = [partial(compute_influences, index) for index in (0, 1)]
    size = min(float(compute_importance_ess(mass)) for mass in masses)
    log_volumes = _compute_log_volumes(np.concatenate(masses), logs)
    return DensityPair(logs, log_volumes, functions, errors, size)


def _compute_log_volumes(total_mass: FloatArray, log_densities: FloatArray) -> FloatArray:
    """Return log(`total_mass` / (p + q)) at each node."""
    log_total_density = np.logaddexp(*log_densities)
    with np.errstate(divide="ignore", invalid="ignore"):
        log_volumes = np.log(total_mass) - log_total_density
    return np.where(np.isfinite(log_total_density), log_volumes, -np.inf)


def _merge_support_values(
    distributions: Sequence[Marginal | ExactDistribution],
) -> tuple[FloatArray, list[IntArray]]:
    """Return the union of the values, and the indices of each distribution's values in it.

    Values that differ by rounding, such as 0.3 and 3 * 0.1, are merged.
    """
    supports = [_list_values(distribution) for distribution in distributions]
    values = np.union1d(*supports)
    tolerance = 1e-3 * min(np.diff(support).min(initial=np.ptp(values)) for support in supports)
    values = values[np.diff(values, prepend=-np.inf) > tolerance]
    return values, [values.searchsorted(support, "right") - 1 for support in supports]


def _list_values(distribution: Marginal | ExactDistribution) -> FloatArray:
    if isinstance(distribution, ExactDistribution):
        return list_support_values(distribution)
    if distribution.kind == "continuous":  # Integers with so many values that they were smoothed.
        return np.arange(math.ceil(distribution.knots[0]), distribution.knots[-1] + 0.5)
    return distribution.knots[::2]
