"""The expected posterior probability of H0 between two normal predictives, by Mellin inversion.

With odds o and m(s) = E[zˢ | H1], along any vertical line s = c + iω in the strip given:

    remaining = E[P(H0 | all data) | H1] = ∫ oˢ m(s) / (2 sin πs) dω           0 < c < 1
    decrease  = P(H0) - remaining        = ∫ oˢ (1 - m(s)) / (2 sin πs) dω    -1 < c < 2

The abscissa c is near the saddle point, where the integrand is smallest. That avoids cancellation,
so both logarithms are accurate at any odds. The trapezoidal rule converges geometrically: see
Trefethen and Weideman (2014), *The Exponentially Convergent Trapezoidal Rule*.
"""

import cmath
import math

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.numerics.jit import jit_releasing_gil

# The strip of analyticity is truncated where the integrand is exp(MAX_LOG_GROWTH) times its
# minimum. The step then follows from a relative discretization error of exp(-LOG_ACCURACY).
MAX_LOG_GROWTH = 8.0
LOG_ACCURACY = 30.0
# Weights that fall smoothly from 1 to 0 around node 220. They sum an integrand that has not
# decayed by then, and only oscillates.
TAPER_WEIGHTS = np.array([math.erfc((node - 220) / 22) / 2 for node in range(345)])
# Bounds the two interval searches. 90 ternary steps shrink an interval to rounding error.
MAX_SEARCH_STEPS = 90

# The log odds, the eigenvalues λ, the squared shifts d², Σ log(1 + λ) / 2, and whether the
# integral is the decrease.
type ContourProblem = tuple[float, FloatArray, FloatArray, float, bool]


@jit_releasing_gil
def _compute_log_bound(c: float, problem: ContourProblem) -> float:
    """Bound the log of the integrand's numerator on the line Re s = c. It is convex in c."""
    log_odds, eigenvalues, squared_shifts, half_log_det, is_decrease = problem
    log_moment = c * half_log_det
    for j in range(len(eigenvalues)):
        factor = 1 + c * eigenvalues[j]
        if factor <= 0:
            return math.inf
        log_moment -= (math.log(factor) + c * (1 - c) * squared_shifts[j] / factor) / 2
    return c * log_odds + (max(log_moment, 0.0) if is_decrease else log_moment)


@jit_releasing_gil
def _minimize_log_bound(left: float, right: float, problem: ContourProblem) -> float:
    """Find an abscissa whose log bound is within 1 of the minimum, by ternary search."""
    at_left, at_right = _compute_log_bound(left, problem), _compute_log_bound(right, problem)
    for _ in range(MAX_SEARCH_STEPS):
        a, b = (2 * left + right) / 3, (left + 2 * right) / 3
        at_a, at_b = _compute_log_bound(a, problem), _compute_log_bound(b, problem)
        if max(at_left, at_right) - min(at_a, at_b) < 1:
            break
        if at_a < at_b:
            right, at_right = b, at_b
        else:
            left, at_left = a, at_a
    return (left + right) / 2


@jit_releasing_gil
def _find_strip_edge(start: float, end: float, level: float, problem: ContourProblem) -> float:
    """Bisect for the last abscissa from `start` to `end` whose log bound is at most `level`."""
    if _compute_log_bound(end, problem) <= level:
        return end
    inside = start
    for _ in range(MAX_SEARCH_STEPS):
        middle = (inside + end) / 2
        if _compute_log_bound(middle, problem) <= level:
            inside = middle
        else:
            end = middle
        if abs(end - inside) < 0.1 * abs(inside - start):
            break
    return inside


@jit_releasing_gil
def _compute_log_moment(s: complex, problem: ContourProblem) -> complex:
    """Return log m(s) for s in the upper half plane."""
    _, eigenvalues, squared_shifts, half_log_det, _ = problem
    log_det, product, quadratic_form = 0j, 1 + 0j, 0j
    for j in range(len(eigenvalues)):
        factor = 1 + s * eigenvalues[j]
        squared_modulus = factor.real**2 + factor.imag**2
        quadratic_form += factor.conjugate() * (squared_shifts[j] / squared_modulus)
        product *= factor
        # Each factor rotates the product by less than 90°. Taking its logarithm once it leaves
        # the right half plane therefore never crosses the branch cut.
        if j == len(eigenvalues) - 1 or not 1e-50 < product.real < 1e50:
            log_modulus = math.log(product.real**2 + product.imag**2) / 2
            log_det += complex(log_modulus, math.atan2(product.imag, product.real))
            product = 1 + 0j
    return s * half_log_det - (log_det + s * (1 - s) * quadratic_form) / 2


@jit_releasing_gil
def _integrate_contour(problem: ContourProblem) -> float:
    """Return the log of the integral, from nodes at ω > 0 and conjugate symmetry."""
    log_odds, eigenvalues, _, _, is_decrease = problem
    left, right = (-1 / max(1.0, eigenvalues.max()), 2.0) if is_decrease else (0.0, 1.0)
    saddle = _minimize_log_bound(left, right, problem)
    log_scale = _compute_log_bound(saddle, problem)
    left = _find_strip_edge(saddle, left, log_scale + MAX_LOG_GROWTH, problem)
    right = _find_strip_edge(saddle, right, log_scale + MAX_LOG_GROWTH, problem)
    c, step = (left + right) / 2, math.pi * (right - left) / (MAX_LOG_GROWTH + LOG_ACCURACY)

    sine, cosine = math.sin(math.pi * c), math.cos(math.pi * c)
    log_amplitude = c * log_odds - log_scale
    constant = math.exp(log_amplitude) if is_decrease else 0.0
    phase, phase_step = cmath.exp(0.5j * step * log_odds), cmath.exp(1j * step * log_odds)
    total = 0.0
    for node in range(len(TAPER_WEIGHTS)):
        omega = (node + 0.5) * step
        moment = cmath.exp(_compute_log_moment(complex(c, omega), problem) + log_amplitude)
        # sin πs = sin πc cosh πω + i cos πc sinh πω, from one exponential.
        expm1 = math.expm1(math.pi * omega)
        sinh = (expm1 + expm1 / (1 + expm1)) / 2
        term = phase * (constant - moment if is_decrease else moment)
        term /= complex(sine * (sinh + 1 / (1 + expm1)), cosine * sinh)
        total += TAPER_WEIGHTS[node] * term.real
        phase *= phase_step
        if constant + abs(moment.real) + abs(moment.imag) < 1e-13 * sinh * abs(total):
            break
    return log_scale + math.log(step * total) if total > 0 else -math.inf


@jit_releasing_gil
def compute_log_null_probability(
    log_odds: float, eigenvalues: FloatArray, squared_shifts: FloatArray, is_decrease: bool
) -> FloatArray:
    """Return the log of the decrease, or of the remaining probability, per row of λ and d²."""
    result = np.empty(len(eigenvalues))
    for row in range(len(eigenvalues)):
        half_log_det = 0.0
        for eigenvalue in eigenvalues[row]:
            half_log_det += math.log1p(eigenvalue) / 2
        result[row] = _integrate_contour(
            (log_odds, eigenvalues[row], squared_shifts[row], half_log_det, is_decrease)
        )
    return result
