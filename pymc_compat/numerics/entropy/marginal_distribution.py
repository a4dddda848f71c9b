"""The `LogDensityDistribution` of one parameter's draws."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from pymc_compat._diagnostics import CONSTANT, NO_DIAGNOSIS, DiagnosticCode, Severity
from pymc_compat.numerics.batch_means import compute_standard_error
from pymc_compat.numerics.density.univariate.marginal import Marginal
from pymc_compat.numerics.entropy.log_density_distribution import (
    INFINITE_LOG_PEAK,
    LogDensityDistribution,
    ScalarEstimate,
    UndefinedLogDensity,
    find_valid_orders,
)
from pymc_compat.numerics.entropy.marginal_entropy import (
    diagnose_tail,
    estimate_gfsae,
    estimate_pareto_shape,
)

LATTICE_ENTROPY = DiagnosticCode(
    "lattice_entropy", Severity.NOTE, "taken as discrete, in steps of {step:.3g}"
)
MIXED_ENTROPY = DiagnosticCode(
    "mixed_entropy", Severity.NOTE, "no entropy for a point mass within a density"
)
POSSIBLY_UNBOUNDED_DENSITY = DiagnosticCode(
    "possibly_unbounded_density", Severity.WARNING, "the density may be unbounded"
)

# Probabilities of the highest-density draws, both heuristics. The smoothed peak skips the first,
# where the fit may follow noise at a bound. A cusp is extrapolated from the second.
_SKIPPED_PEAK_MASS, _CUSP_WINDOW_MASS = 0.01, 0.3


@dataclass(frozen=True, eq=False)
class MarginalLogDensityDistribution:
    """The distribution of log f under a continuous or discrete `Marginal`."""

    marginal: Marginal

    @cached_property
    def valid_orders(self) -> tuple[float, float]:
        """The open interval of k₂ on which GFSAE exists and its estimate is reliable."""
        return find_valid_orders(partial(diagnose_tail, self.marginal))

    def compute_gfsae(self, k1: float, k2: float) -> ScalarEstimate:
        """Return k₁ H + log E f^k₂."""
        marginal = self.marginal
        estimate = estimate_gfsae(marginal, k1, k2)
        # Draws on a fractional lattice may be proportions or a rounded density. Only the FSAE is
        # the same for both.
        is_ambiguous = k1 != k2 and marginal.kind == "discrete" and marginal.step % 1
        if is_ambiguous and not estimate.diagnosis:
            return estimate._replace(diagnosis=LATTICE_ENTROPY(step=marginal.step))
        return estimate

    def compute_log_peak(self) -> ScalarEstimate:
        """Return the supremum of log f."""
        marginal = self.marginal
        if marginal.kind == "discrete":
            piece = marginal.log_density.argmax()
            influences = marginal.mass_influences[piece] / marginal.mass[piece]
            return ScalarEstimate(marginal.log_density[piece], influences)
        shape, error = estimate_pareto_shape(marginal, 1)
        if shape > max(0.1, 5 * error):
            return INFINITE_LOG_PEAK
        diagnosis = POSSIBLY_UNBOUNDED_DENSITY() if shape > max(0.1, 3 * error) else NO_DIAGNOSIS
        return _estimate_continuous_log_peak(marginal)._replace(diagnosis=diagnosis)


def build_marginal_distribution(marginal: Marginal) -> LogDensityDistribution:
    """Return the distribution of a marginal's log density; undefined if it has no density."""
    if marginal.kind == "constant":
        return UndefinedLogDensity(CONSTANT())
    if marginal.kind == "mixed":
        return UndefinedLogDensity(MIXED_ENTROPY())
    return MarginalLogDensityDistribution(marginal)


def _estimate_continuous_log_peak(marginal: Marginal) -> ScalarEstimate:
    """Return the smoothed peak, corrected upward for a cusp.

    As a function of the probability of higher density, log f is linear near a cusp and constant
    near a smooth peak, so the intercept of a regression estimates both. It is noisier than the
    smoothed peak, so the difference between the two is shrunk towards zero by its error.
    """
    order = np.argsort(-marginal.log_density)
    order = order[marginal.mass[order] > 0]
    mass = marginal.mass[order]
    piece = order[np.searchsorted(mass.cumsum(), _SKIPPED_PEAK_MASS)]
    peak = ScalarEstimate(marginal.log_density[piece], marginal.score_influences[piece])
    denser_mass = mass.cumsum() - mass / 2
    if marginal.is_flat or (n_pieces := np.searchsorted(denser_mass, _CUSP_WINDOW_MASS)) < 3:
        return peak
    window, mass = order[:n_pieces], mass[:n_pieces]
    observed = marginal.log_density[window] + marginal.residual[window]
    intercept = np.polyfit(denser_mass[:n_pieces], observed, 1, w=np.sqrt(mass))[1]
    # An intercept has twice the error of a mean, here the relative error of the window's mass.
    mass_error = float(compute_standard_error(marginal.mass_influences[window].sum(axis=0)))
    error = 2 * max(mass_error / mass.sum(), (mass.sum() * marginal.n_effective) ** -0.5)
    excess = max(intercept - peak.value, 0)
    correction = excess**3 / (excess**2 + error**2 / 3)
    return peak.add(ScalarEstimate(correction, additional_error=min(correction + error / 2, error)))
