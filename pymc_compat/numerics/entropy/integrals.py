"""Sums and integrals of functions of the log densities of SciPy distributions."""

import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.errors import InputError
from pymc_compat.numerics.entropy.quadrature import (
    LogIntegral,
    LogIntegrand,
    SegmentQuadrature,
    build_power_tail_quadrature,
    build_segment_quadratures,
    sum_integrals,
)
from pymc_compat.numerics.hpd.exact_distribution import MAX_SUPPORT_SIZE, ExactDistribution

# The initial panels of the quadrature meet at the quantiles of these levels.
_QUANTILE_LEVELS = np.array([1e-4, *np.linspace(0.02, 0.98, 25), 1 - 1e-4])
# A mass below exp(-2000) adds less than exp(-40) to E f^k at any order k above -0.98.
_NEGLIGIBLE_LOG_MASS = -2000
# A discrete tail is summed over this many values, or 40 interquartile ranges if that is more.
_SUMMED_TAIL_LENGTH = 2**16
# Warning filters are global, so only one thread at a time may change them.
_WARNING_FILTER_LOCK = threading.RLock()


@contextmanager
def suppress_tail_warnings() -> Iterator[None]:
    """Suppress the warnings of densities that are evaluated until they overflow."""
    with _WARNING_FILTER_LOCK, np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        yield


@dataclass(frozen=True, eq=False)
class IntegrationDomain:
    """The union of some distributions' supports.

    Attributes
    ----------
    quadratures : sequence of SegmentQuadrature
        The segments of continuous distributions, or the extrapolated tails of discrete ones.
    log_masses : sequence of array
        For each discrete distribution, its log probabilities of the values that are summed.
    """

    quadratures: Sequence[SegmentQuadrature]
    log_masses: Sequence[FloatArray] = ()

    @classmethod
    def from_distributions(cls, *distributions: ExactDistribution) -> Self:
        """Build the domain of `distributions`, which are all continuous or all discrete."""
        functions = [distribution.log_density for distribution in distributions]
        supports = [distribution.support for distribution in distributions]
        with suppress_tail_warnings():
            if not distributions[0].is_discrete:
                quantiles = [distribution.ppf(_QUANTILE_LEVELS) for distribution in distributions]
                return cls(build_segment_quadratures(functions, supports, quantiles))
            values = np.unique(np.concatenate(list(map(list_support_values, distributions))))
            tails = []
            for side, index in ((-1, 0), (1, -1)):
                if any(side * support[index] > side * values[index] for support in supports):
                    origin = distributions[0].ppf(np.array(0.5))
                    # A power law on the integers has its origin at 0, so a small median becomes 0.
                    origin *= abs(origin) > abs(values[index]) / 100
                    distance = abs(values[index] - origin)
                    distances = np.array([np.floor(0.99 * distance), distance])
                    logs = [function(origin + side * distances) for function in functions]
                    tails.append(build_power_tail_quadrature(distance + 0.5, logs, distances))
            return cls(tails, [function(values) for function in functions])

    def integrate(self, integrand: LogIntegrand) -> LogIntegral:
        """Integrate, or sum, a function of the log densities."""
        with suppress_tail_warnings():
            integrals = [quadrature.integrate(integrand) for quadrature in self.quadratures]
            if self.log_masses:
                logs, signs = np.broadcast_arrays(*integrand(*self.log_masses))
                terms = np.column_stack([logs, signs, np.zeros_like(logs)])[logs > -np.inf]
                integrals.append(sum_integrals(terms) if len(terms) else LogIntegral(-np.inf))
            return sum_integrals(integrals)


def list_support_values(distribution: ExactDistribution) -> FloatArray:
    """Return the values of a discrete distribution that are summed individually."""
    # `rv_discrete(values=...)` lists its values in `xk`, and they need not be integers.
    if hasattr(getattr(distribution.distribution, "dist", distribution.distribution), "xk"):
        return distribution.marginal.knots[::2]
    minimum, maximum = distribution.support
    lower_quartile, median, upper_quartile = distribution.ppf(np.array([0.25, 0.5, 0.75]))
    if maximum - minimum <= MAX_SUPPORT_SIZE:
        return np.arange(minimum, maximum + 1)
    if not (width := upper_quartile - lower_quartile) <= MAX_SUPPORT_SIZE / 20:
        raise InputError(
            f"The distribution spreads over more than {MAX_SUPPORT_SIZE:,} values; "
            "use a continuous approximation."
        )
    lengths = 2.0 ** np.arange(8, np.log2(max(_SUMMED_TAIL_LENGTH, 40 * width)) + 1)

    def find_tail_end(side: int) -> float:
        is_negligible = distribution.log_density(median + side * lengths) < _NEGLIGIBLE_LOG_MASS
        return float(median + side * lengths[is_negligible].min(initial=lengths[-1]))

    return np.arange(max(minimum, find_tail_end(-1)), min(maximum, find_tail_end(1)) + 1)
