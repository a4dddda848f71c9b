"""The distribution of log f(X), which determines every entropy of X in this package.

Each is GFSAE(k₁, k₂) = k₁ H + log E f^k₂ at some pair of orders: FSAE at (k, k), Shannon's entropy
at (1, 0) and Rényi's, up to a factor, at (0, α - 1). Each kind of input has an implementation of
`LogDensityDistribution`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from pymc_compat._diagnostics import NO_DIAGNOSIS, Diagnosis, DiagnosticCode, Severity
from pymc_compat._typing import FloatArray
from pymc_compat.numerics.batch_means import N_BATCHES

# An infinite entropy is a valid result, and does not affect the other measures in its row.
INFINITE_FSAE = DiagnosticCode("infinite_fsae", Severity.NOTE, "FSAE does not exist")
UNBOUNDED_DENSITY = DiagnosticCode("unbounded_density", Severity.NOTE, "the density is unbounded")
INFINITE_FSAE_VARIANCE = DiagnosticCode(
    "infinite_fsae_variance", Severity.WARNING, "FSAE has no finite variance"
)

_ZERO_INFLUENCES = np.zeros(N_BATCHES)
# The range of |k| that is searched for the limit of validity. Beyond it, there is no limit.
_MIN_SEARCHED_ORDER, _MAX_SEARCHED_ORDER = 0.01, 64.0


class ScalarEstimate(NamedTuple):
    """A value with its batch influences, any error that they omit, and its diagnosis."""

    value: float
    influences: FloatArray = _ZERO_INFLUENCES
    additional_error: float = 0.0
    diagnosis: Diagnosis = NO_DIAGNOSIS

    @property
    def mcse(self) -> float:
        """The total Monte Carlo standard error; NaN if the value is not finite."""
        if not math.isfinite(self.value):
            return math.nan
        return math.sqrt(self.influences @ self.influences + self.additional_error**2)

    def add(self, other: ScalarEstimate) -> ScalarEstimate:
        """Add an estimate from the same draws, keeping the first non-empty diagnosis."""
        return ScalarEstimate(
            self.value + other.value,
            self.influences + other.influences,
            math.hypot(self.additional_error, other.additional_error),
            self.diagnosis or other.diagnosis,
        )

    def scale(self, factor: float) -> ScalarEstimate:
        """Multiply by `factor`. A factor of 0 gives 0, even for an infinite or NaN value."""
        if factor == 0:
            return ScalarEstimate(0.0)
        value, influences, error, diagnosis = self
        return ScalarEstimate(factor * value, factor * influences, abs(factor) * error, diagnosis)


INFINITE_LOG_PEAK = ScalarEstimate(math.inf, diagnosis=UNBOUNDED_DENSITY())


class LogDensityDistribution(Protocol):
    """The distribution of log f(X), for X with density f."""

    @property
    def valid_orders(self) -> tuple[float, float]:
        """The open interval of k₂ on which GFSAE exists and its estimate is reliable."""

    def compute_gfsae(self, k1: float, k2: float) -> ScalarEstimate:
        """Return k₁ H + log E f^k₂."""

    def compute_log_peak(self) -> ScalarEstimate:
        """Return the supremum of log f."""


@dataclass(frozen=True)
class UndefinedLogDensity:
    """The `LogDensityDistribution` of a variable without a density. Every value is NaN."""

    diagnosis: Diagnosis
    valid_orders: tuple[float, float] = (math.nan, math.nan)

    def compute_gfsae(self, k1: float, k2: float) -> ScalarEstimate:
        """Return NaN with the diagnosis."""
        return self.compute_log_peak()

    def compute_log_peak(self) -> ScalarEstimate:
        """Return NaN with the diagnosis."""
        return ScalarEstimate(math.nan, diagnosis=self.diagnosis)


def find_valid_orders(diagnose_order: Callable[[float], Diagnosis]) -> tuple[float, float]:
    """Find the interval around 0 where `diagnose_order` is empty, to 1%, by bisecting log |k|."""

    def find_limit(sign: int) -> float:
        if not diagnose_order(sign * _MAX_SEARCHED_ORDER):
            return sign * math.inf
        valid, invalid = _MIN_SEARCHED_ORDER, _MAX_SEARCHED_ORDER
        for _ in range(10):
            middle = math.sqrt(valid * invalid)
            valid, invalid = (valid, middle) if diagnose_order(sign * middle) else (middle, invalid)
        return sign * valid

    return find_limit(-1), find_limit(1)


def is_guaranteed_nonnegative(distribution: LogDensityDistribution, k1: float, k2: float) -> bool:
    """Return whether E f^k₁ <= E f^k₂, by two standard errors if these are estimated."""
    if k1 == k2:
        return not math.isnan(distribution.compute_gfsae(k1, k2).value)
    first, second = distribution.compute_gfsae(0, k1), distribution.compute_gfsae(0, k2)
    if math.isinf(second.value):
        return True
    margin = second.add(first.scale(-1))
    return not margin.diagnosis and margin.value >= 2 * margin.mcse - 1e-12
