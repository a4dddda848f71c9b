"""The cumulative residual entropy, -∫ S log S of the survival function S (Rao et al. 2004)."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import entr

from pymc_compat._diagnostics import NO_DIAGNOSIS, DiagnosticCode, Severity
from pymc_compat._typing import FloatArray
from pymc_compat.numerics.density.univariate.marginal import Marginal
from pymc_compat.numerics.entropy.exact_entropy import build_exact_moments
from pymc_compat.numerics.entropy.log_density_distribution import ScalarEstimate
from pymc_compat.numerics.entropy.marginal_entropy import estimate_pareto_shape
from pymc_compat.numerics.hpd.exact_distribution import ExactDistribution

INFINITE_MEAN = DiagnosticCode("infinite_mean", Severity.NOTE, "a tail is too heavy for a mean")
HEAVY_TAIL = DiagnosticCode("heavy_tail", Severity.WARNING, "a few draws in a heavy tail decide it")

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)


def compute_cumulative_residual_entropy(
    distribution: Marginal | ExactDistribution,
) -> ScalarEstimate:
    """Return the cumulative residual entropy of one parameter's draws or distribution."""
    if isinstance(distribution, ExactDistribution):
        return _compute_exact_entropy(distribution)
    # For the tail index ν, 1/f has the Pareto shape 1 + 1/ν. The mean is infinite from a shape of
    # 2, and the variance from 1.5.
    is_continuous = distribution.kind == "continuous"
    shape, error = estimate_pareto_shape(distribution, -1) if is_continuous else (0, 0)
    if shape - 2 * error > 2:
        return ScalarEstimate(math.inf, diagnosis=INFINITE_MEAN())
    knots, cdf, cdf_influences = distribution.knots, distribution.cdf, distribution.cdf_influences
    midpoint_survival = np.clip(1 - cdf[:-1] / 2 - cdf[1:] / 2, 1e-300, 1)
    midpoint_influences = cdf_influences[:-1] / 2 + cdf_influences[1:] / 2
    return ScalarEstimate(
        _integrate_between_knots(knots, lambda points: np.interp(points, knots, cdf)),
        (np.diff(knots) * (1 + np.log(midpoint_survival))) @ midpoint_influences,
        diagnosis=HEAVY_TAIL() if shape > 1.45 else NO_DIAGNOSIS,
    )


def _compute_exact_entropy(distribution: ExactDistribution) -> ScalarEstimate:
    is_unbounded = np.isinf(distribution.support)
    # For the tail index ν, E f^k is finite for k > -ν / (ν + 1).
    min_order = -1.0
    if is_unbounded.any():
        min_order = build_exact_moments(distribution.distribution).valid_orders[0]
    if min_order > -0.5 - 1e-6:
        return ScalarEstimate(math.inf, diagnosis=INFINITE_MEAN())
    knots = distribution.marginal.knots
    value = _integrate_between_knots(knots, distribution.cdf)
    if min_order > -0.75:
        # For ν < 3, add the integrals of the power-law tails beyond the knots.
        decay = -min_order / (1 + min_order) - 1  # ν - 1
        ends = knots[[0, -1]]
        distances = is_unbounded * np.abs(ends - distribution.ppf(np.array(0.5)))
        lower_mass, upper_mass = distances * np.exp(distribution.log_density(ends)) / (decay + 1)
        upper_term = entr(upper_mass) + upper_mass * (1 + 1 / decay)
        value += (distances[0] * lower_mass + distances[1] * upper_term) / decay
    return ScalarEstimate(value)


def _integrate_between_knots(knots: FloatArray, cdf: Callable[[FloatArray], FloatArray]) -> float:
    """Integrate -S log S by Gauss-Legendre quadrature on each interval between `knots`."""
    half_widths = np.diff(knots)[:, None] / 2
    survival = np.clip(1 - cdf(knots[:-1, None] + half_widths * (1 + _NODES)), 0, 1)
    return float((half_widths * entr(survival) @ _WEIGHTS).sum())
