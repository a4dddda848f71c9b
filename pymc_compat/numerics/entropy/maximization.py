"""The density of maximum GFSAE under moment constraints, by Newton's method on the dual problem.

GFSAE(k1, k2) is log ∫ f^(1+k2) - k1 ∫ f log f. Since log Z = min over t of (t Z - 1 - log t), its
maximum subject to ∫ x^j f = m_j is the minimum over t > 0 and λ of the convex function

    D(t, λ) = -1 - log t + λ·m + ∫ max over f of [t f^(1+k2) - k1 f log f - q(x) f] dx,

where q(x) = Σ λ_j x^j. The inner maximum gives f(x) in closed form.
"""

from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.errors import EstimationError

_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(12)
# Panels are even in asinh(x) near 0 and end at |x| = e^300, where x² is still a finite float. That
# leaves out 1e-4 of the variance of a Student t with 2.03 degrees of freedom.
_POSITIVE_EDGES = np.sinh(np.r_[np.arange(0, 6, 0.1), np.arange(6, 301, 1.0)])
# Distances from a finite bound, where a density with a large SD concentrates.
_BOUND_OFFSETS = 2.0 ** np.arange(-40, 0)
# Bound the time spent on a problem that does not converge.
MAX_NEWTON_STEPS, MAX_STEP_HALVINGS = 500, 200
# Bounds the error of each standardized moment.
MOMENT_TOLERANCE = 1e-9
# From the start in `_solve_log_omega`, these Newton steps reach machine precision.
_OMEGA_STEPS = 6
# An order below this fraction of the other one is treated as 0. The general formula divides by both
# orders, and its rounding error would exceed their effect.
NEGLIGIBLE_ORDER_RATIO = 1e-5


@dataclass(frozen=True)
class StationaryDensity:
    """The inner maximizer of the dual function at `t` and `multipliers` λ."""

    k1: float
    k2: float
    t: float
    multipliers: tuple[float, ...]

    def compute_log_density(self, x: Any, array_module: ModuleType = np) -> Any:
        """Solve t (1 + k2) f^k2 - k1 (1 + log f) = q(x) for log f, in NumPy or PyTensor."""
        k1, order, coefficient = self.k1, -self.k2, self.t * (1 + self.k2)
        polynomial = 0 * x
        for multiplier in reversed(self.multipliers):
            polynomial = polynomial * x + multiplier
        if order == 0:
            return (coefficient - polynomial) / k1 - 1
        if k1 == 0:
            return -array_module.log(polynomial / coefficient) / order
        offset = np.log(coefficient * order / k1)
        return (
            offset - _solve_log_omega(offset + order * (polynomial / k1 + 1), array_module)
        ) / order


def create_panel_edges(lower: float, upper: float) -> FloatArray:
    """Return quadrature panels for a density on [lower, upper] with its bulk near 0, at scale 1."""
    edges = [-_POSITIVE_EDGES, _POSITIVE_EDGES, np.array([lower, upper])]
    for bound, direction in ((lower, 1), (upper, -1)):
        if np.isfinite(bound):
            edges.append(bound + direction * max(abs(bound), 1) * _BOUND_OFFSETS)
    unique = np.unique(np.concatenate(edges))
    return unique[(lower <= unique) & (unique <= upper) & np.isfinite(unique)]


def compute_panel_nodes(starts: FloatArray, ends: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return Gauss-Legendre nodes and weights along a new last axis."""
    half_widths = (ends - starts)[..., None] / 2
    return starts[..., None] + half_widths * (1 + _NODES), half_widths * _NODE_WEIGHTS


def maximize_gfsae(
    k1: float, k2: float, edges: FloatArray, moments: tuple[float, ...]
) -> StationaryDensity:
    """Return the maximizer on the panels `edges` with E x^j = ``moments[j]``, from j = 0.

    With one moment besides the total mass, the support must be bounded on at least one side.
    """
    k1, k2 = (k if abs(k) > NEGLIGIBLE_ORDER_RATIO * (k1 - k2) else 0.0 for k in (k1, k2))
    x, weights = (array.ravel() for array in compute_panel_nodes(edges[:-1], edges[1:]))
    powers, log_weights = x ** np.arange(len(moments))[:, None], np.log(weights)

    def evaluate_dual(point: FloatArray) -> tuple[float, FloatArray, FloatArray]:
        t, *multipliers = point
        log_f = StationaryDensity(k1, k2, t, tuple(multipliers)).compute_log_density(x)
        mass, power_mass = np.exp(log_f + log_weights), np.exp((1 + k2) * log_f + log_weights)
        value = point[1:] @ moments - np.log(t) - k2 * t * power_mass.sum() + k1 * mass.sum()
        gradient = np.r_[power_mass.sum() - 1 / t, moments - powers @ mass]
        # The Hessian is J Jᵀ, plus 1 / t² for t. `root` is the square root of -∂f/∂q dx.
        log_curvature = np.logaddexp(np.log(-t * k2 * (1 + k2)) + k2 * log_f, np.log(k1))
        log_root = (log_f + log_weights - log_curvature) / 2
        J = np.vstack([-(1 + k2) * np.exp(k2 * log_f + log_root), powers * np.exp(log_root)])
        hessian = J @ J.T
        hessian[0, 0] += 1 / t**2
        return value, gradient, hessian

    # At the start, q is positive and grows towards the farther end of the support.
    slope = np.sign(edges[0] + edges[-1]) / (1 + min(-edges[0], edges[-1]))
    initial = {1: [1], 2: [1, slope / 2], 3: [1, 0, 0.5]}[len(moments)]
    point = np.r_[1, (1 + k1) * np.array(initial)]
    with np.errstate(all="ignore"):
        value, gradient, hessian = evaluate_dual(point)
        for _ in range(MAX_NEWTON_STEPS):
            if abs(gradient).max() < MOMENT_TOLERANCE:
                return StationaryDensity(k1, k2, point[0], tuple(point[1:]))
            scale = np.sqrt(np.diag(hessian))
            step = -np.linalg.lstsq(hessian / np.outer(scale, scale), gradient / scale)[0] / scale
            for _ in range(MAX_STEP_HALVINGS):
                candidate = evaluate_dual(point + step)
                # Near the minimum the decrease is below the rounding error of the value.
                limit = value + gradient @ step / 4 + 1e-13 * abs(point).max()
                if candidate[0] <= limit and np.isfinite(candidate[2]).all():
                    point, (value, gradient, hessian) = point + step, candidate
                    break
                step /= 2
            else:
                break
    raise EstimationError(
        f"The maximization of GFSAE({k1:g}, {k2:g}) did not converge: a moment is off by "
        f"{abs(gradient).max():.2g}. The constraints are close to ones that have no maximizer."
    )


def _solve_log_omega(z: Any, array_module: ModuleType) -> Any:
    """Solve exp(y) + y = z, so that y is the log of the Wright omega function."""
    y = array_module.minimum(z, 0) + array_module.log1p(array_module.maximum(z, 0))
    for _ in range(_OMEGA_STEPS):
        omega = array_module.exp(y)
        y = y - (omega + y - z) / (omega + 1)
    return y
