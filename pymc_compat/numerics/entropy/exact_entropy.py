"""The Shannon entropy H and the moments E f^k of a SciPy distribution with density f."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pymc_compat._diagnostics import NO_DIAGNOSIS, Diagnosis, DiagnosticCode, Severity
from pymc_compat._typing import FloatArray
from pymc_compat.errors import InputError
from pymc_compat.numerics.entropy.exponential_family import (
    ExponentialFamily,
    build_dirichlet_family,
    build_normal_family,
    standardize_distribution,
)
from pymc_compat.numerics.entropy.integrals import IntegrationDomain, suppress_tail_warnings
from pymc_compat.numerics.entropy.log_density_distribution import INFINITE_LOG_PEAK, ScalarEstimate
from pymc_compat.numerics.entropy.quadrature import SignedLog
from pymc_compat.numerics.hpd.exact_distribution import ExactDistribution

INACCURATE_QUADRATURE = DiagnosticCode(
    "inaccurate_quadrature", Severity.WARNING, "the density cannot be integrated accurately"
)
INVALID_ORDER = DiagnosticCode(
    "invalid_order", Severity.NOTE, "{quantity} exists only for {condition}"
)

# The relative error of an integral above which `INACCURATE_QUADRATURE` is reported.
MAX_QUADRATURE_ERROR = 1e-5


@dataclass(frozen=True, eq=False)
class ClosedFormMoments:
    """A standard member of `family` after a linear map with the log determinant `log_scale`."""

    family: ExponentialFamily
    standard_shannon_entropy: float
    standard_log_peak: float
    log_scale: float = 0.0
    diagnosis: Diagnosis = NO_DIAGNOSIS

    @property
    def shannon_entropy(self) -> float:
        """-E log f."""
        return self.standard_shannon_entropy + self.log_scale

    @property
    def valid_orders(self) -> tuple[float, float]:
        """The open interval of k on which E f^k is finite."""
        return self.family.valid_orders

    @property
    def log_peak(self) -> float:
        """The supremum of log f."""
        return self.standard_log_peak - self.log_scale

    def compute_log_moment(self, k: float) -> float:
        """Return log E f^k, which may be infinite."""
        return self.family.compute_log_moment(k) - k * self.log_scale


@dataclass(frozen=True, eq=False)
class QuadratureMoments:
    """Any univariate distribution `standard`, multiplied by exp(`log_scale`)."""

    standard: ExactDistribution
    log_scale: float = 0.0

    @cached_property
    def domain(self) -> IntegrationDomain:
        """The support of `standard`."""
        return IntegrationDomain.from_distributions(self.standard)

    @cached_property
    def shannon_entropy(self) -> float:
        """-E log f."""
        integral = self.domain.integrate(
            lambda log_f: (log_f + np.log(np.abs(log_f)), -np.sign(log_f))
        )
        return float(integral) + self.log_scale

    @cached_property
    def valid_orders(self) -> tuple[float, float]:
        """The open interval of k on which E f^k is finite."""
        lower, upper = -np.inf, np.inf
        for quadrature in self.domain.quadratures:
            with suppress_tail_warnings():
                first, last = quadrature.log_densities[0].asymptotes
            ends = [(last, -1 if quadrature.segment.is_bounded else 1)]
            if not self.standard.is_discrete:
                ends.append((first, -1))
            for tail, jacobian_slope in ends:
                # The integrand is asymptotically exp(|t| ((1 + k) slope + jacobian_slope)).
                is_light = tail.is_concave or tail.slope < -500
                if is_light or (jacobian_slope > 0 and np.isinf(tail.value)):
                    lower = max(lower, -1.0)
                elif tail.slope < -1e-4:
                    lower = max(lower, -jacobian_slope / tail.slope - 1)
                elif tail.slope > 1e-2:
                    upper = min(upper, -jacobian_slope / tail.slope - 1)
        return float(lower), float(upper)

    @cached_property
    def log_peak(self) -> float:
        """The supremum of log f, by repeated grid refinement on each segment."""
        if self.standard.is_discrete:
            return float(self.domain.log_masses[0].max())
        peak = -np.inf
        with suppress_tail_warnings():
            for quadrature in self.domain.quadratures:
                (log_density,), edges = quadrature.log_densities, quadrature.edges
                first, last = log_density.asymptotes
                if max(first.slope, last.slope) > 1e-4:
                    return np.inf
                t = np.linspace(edges[:-1], edges[1:], 8, endpoint=False).T.ravel()
                t = t[(first.position <= t) & (t <= last.position)]
                for _ in range(8):
                    best = int((values := log_density(t)).argmax())
                    t = np.linspace(t[max(best - 1, 0)], t[min(best + 1, len(t) - 1)], 33)
                peak = max(peak, values.max())
        return float(peak - self.log_scale)

    @cached_property
    def diagnosis(self) -> Diagnosis:
        """`INACCURATE_QUADRATURE` if the density does not integrate to 1."""
        is_accurate = abs(self._integrate_power(0)) < MAX_QUADRATURE_ERROR
        return NO_DIAGNOSIS if is_accurate else INACCURATE_QUADRATURE()

    def compute_log_moment(self, k: float) -> float:
        """Return log E f^k, which may be infinite."""
        return self._integrate_power(k) - k * self.log_scale if k else 0.0

    def _integrate_power(self, k: float) -> float:
        """Return log ∫ f^(1+k) of `standard`."""
        if k <= -1 and np.isinf(self.standard.support).any() and self.valid_orders[0] >= -1:
            return np.inf

        def compute_power(log_f: FloatArray) -> SignedLog:
            return np.where(log_f > -np.inf, (1 + k) * log_f, -np.inf), 1.0

        return float(self.domain.integrate(compute_power).log_magnitude)


@dataclass(frozen=True, eq=False)
class ExactLogDensityDistribution:
    """The `LogDensityDistribution` of `n_copies` independent copies of a SciPy distribution."""

    moments: ClosedFormMoments | QuadratureMoments
    n_copies: int = 1

    @property
    def valid_orders(self) -> tuple[float, float]:
        """The open interval of k₂ on which GFSAE exists."""
        return self.moments.valid_orders

    def compute_gfsae(self, k1: float, k2: float) -> ScalarEstimate:
        """Return k₁ H + log E f^k₂."""
        if self.moments.diagnosis:
            return ScalarEstimate(np.nan, diagnosis=self.moments.diagnosis)
        if np.isinf(log_moment := self.moments.compute_log_moment(k2)):
            diagnosis = INVALID_ORDER(
                quantity="FSAE" if k1 == k2 else "E f^k",
                condition=_format_order_condition(self.valid_orders),
            )
            return ScalarEstimate(np.inf, diagnosis=diagnosis)
        value = self.n_copies * (k1 * self.moments.shannon_entropy + log_moment)
        return ScalarEstimate(max(value, 0.0) if k1 == k2 else value)

    def compute_log_peak(self) -> ScalarEstimate:
        """Return the supremum of log f."""
        log_peak = self.moments.log_peak
        return INFINITE_LOG_PEAK if np.isinf(log_peak) else ScalarEstimate(self.n_copies * log_peak)


def build_exact_moments(distribution: Any) -> ClosedFormMoments | QuadratureMoments:
    """Return the moments of a SciPy distribution, in closed form if it has one."""
    if hasattr(distribution, "cov_object"):
        return build_normal_moments(distribution.cov_object.rank, distribution.cov_object.log_pdet)
    if type(distribution).__name__ == "dirichlet_frozen":
        dirichlet = build_dirichlet_family(*distribution.alpha)
        entropy = float(distribution.entropy())
        return ClosedFormMoments(dirichlet, entropy, dirichlet.compute_log_peak())
    if hasattr(distribution, "dim"):
        raise InputError(
            "Of the multivariate distributions only the normal and the Dirichlet have exact "
            "entropies; pass draws instead."
        )
    ExactDistribution(distribution)  # Raises InputError for invalid parameters.
    standard, scale, family = standardize_distribution(distribution)
    log_scale = float(np.log(scale))
    if family is None:
        return QuadratureMoments(ExactDistribution(standard), log_scale)
    entropy = float(standard.entropy())
    return ClosedFormMoments(family, entropy, family.compute_log_peak(), log_scale)


def build_normal_moments(dimension: int, log_determinant: float) -> ClosedFormMoments:
    """Return the moments of a normal whose covariance has this `log_determinant`."""
    log_peak = -dimension * float(np.log(2 * np.pi)) / 2
    family = build_normal_family(dimension)
    return ClosedFormMoments(family, dimension / 2 - log_peak, log_peak, float(log_determinant) / 2)


def _format_order_condition(valid_orders: tuple[float, float]) -> str:
    lower, upper = (round(order, 4) for order in valid_orders)
    if np.isinf(upper):
        return f"k > {lower:.4g}"
    return f"k < {upper:.4g}" if np.isinf(lower) else f"{lower:.4g} < k < {upper:.4g}"
