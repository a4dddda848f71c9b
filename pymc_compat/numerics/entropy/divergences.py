"""The divergences of Shi (2017, section 1.2), each as an integrand of log p and log q.

They follow the dissertation's integrals. Some of the generators that it prints beside those
differ from them by a factor, or exchange p and q.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.numerics.density.multivariate.normal import NormalPair
from pymc_compat.numerics.entropy.quadrature import LogIntegral, LogIntegrand, SignedLog

type ElementwiseFunction = Callable[[FloatArray], FloatArray]

# A user's generator is called for |log(p / q)| up to this, where a cube is still finite, and is
# extrapolated beyond.
_MAX_LOG_RATIO = 200.0


class DivergenceDefinition(NamedTuple):
    """`offset` plus `factor` times an integral, or times its logarithm if `is_logarithmic`.

    `normal_integral` gives the integral for two multivariate normals, where it has a closed form.
    """

    integrand: LogIntegrand
    normal_integral: Callable[[NormalPair], LogIntegral] | None = None
    factor: float = 1.0
    offset: float = 0.0
    is_logarithmic: bool = False

    def compute_value(self, integral: LogIntegral) -> float:
        """Return the divergence, given the integral of `integrand`."""
        term = integral.log_magnitude if self.is_logarithmic else float(integral)
        return self.offset + self.factor * term


def define_kl() -> DivergenceDefinition:
    """Define the Kullback-Leibler divergence, ∫ p log(p / q)."""
    return DivergenceDefinition(
        lambda log_p, log_q: _to_signed_log(log_p, log_p - log_q),
        lambda pair: LogIntegral.from_value(pair.log_ratio_mean),
    )


def define_jeffreys() -> DivergenceDefinition:
    """Define ∫ (p - q) log(p / q)."""
    return DivergenceDefinition(
        lambda log_p, log_q: _to_signed_log(_subtract_logs(log_p, log_q), np.abs(log_p - log_q)),
        lambda pair: LogIntegral.from_value(
            pair.log_ratio_mean + pair.exchange_normals().log_ratio_mean
        ),
    )


def define_exponential() -> DivergenceDefinition:
    """Define ∫ p log²(p / q)."""
    return DivergenceDefinition(
        lambda log_p, log_q: (log_p + 2 * np.log(np.abs(log_p - log_q)), 1.0),
        lambda pair: LogIntegral.from_value(pair.log_ratio_variance + pair.log_ratio_mean**2),
    )


def define_density_difference() -> DivergenceDefinition:
    """Define ∫ |p - q|."""
    return DivergenceDefinition(lambda log_p, log_q: (_subtract_logs(log_p, log_q), 1.0))


def define_product(alpha: float = 0, beta: float = 0) -> DivergenceDefinition:
    """Define ∫ p (1 - (q/p)^a) (1 - (q/p)^b) / 2ab, with a = (1 - α) / 2 and b = (1 - β) / 2."""
    a, b = (1 - alpha) / 2, (1 - beta) / 2

    def evaluate_integrand(log_p: FloatArray, log_q: FloatArray) -> SignedLog:
        # Factor out the growing powers of q / p, so that the remaining factors are bounded.
        power = np.where(log_q > log_p, max(a, 0) + max(b, 0), min(a, 0) + min(b, 0))
        gap = np.abs(log_p - log_q)
        first, second = (-np.expm1(-abs(c) * gap) / abs(c) if c else gap for c in (a, b))
        return _interpolate_logs(log_p, log_q, power) + np.log(first * second / 2), 1.0

    def integrate_normals(pair: NormalPair) -> LogIntegral:
        with np.errstate(over="ignore"):
            terms = np.expm1([pair.compute_log_affinity(power) for power in (a, b, a + b)])
        if not np.isfinite(terms).all():
            return LogIntegral(np.inf)
        return LogIntegral.from_value((terms[2] - terms[0] - terms[1]) / (2 * a * b))

    return DivergenceDefinition(evaluate_integrand, integrate_normals if a * b else None)


def define_chernoff(alpha: float = 0) -> DivergenceDefinition:
    """Define 4 (1 - ∫ p^((1-α)/2) q^((1+α)/2)) / (1 - α²); KL at α = -1, reverse KL at α = 1."""
    if alpha == -1:
        return define_kl()
    if alpha == 1:
        return DivergenceDefinition(
            lambda log_p, log_q: _to_signed_log(log_q, log_q - log_p),
            lambda pair: LogIntegral.from_value(pair.exchange_normals().log_ratio_mean),
        )
    factor = 4 / (1 - alpha**2)
    return _define_affinity((1 + alpha) / 2)._replace(factor=-factor, offset=factor)


def define_renyi(alpha: float = 2) -> DivergenceDefinition:
    """Define log ∫ p^α q^(1-α) / (α - 1), which is KL at α = 1."""
    if alpha == 1:
        return define_kl()
    return _define_affinity(1 - alpha)._replace(factor=1 / (alpha - 1), is_logarithmic=True)


def define_bregman(
    f: ElementwiseFunction | None = None, derivative: ElementwiseFunction | None = None
) -> DivergenceDefinition:
    """Define ∫ f(p) - f(q) - f'(q) (p - q). The default f is the square, giving ∫ (p - q)²."""
    if f is None or derivative is None:
        return DivergenceDefinition(lambda log_p, log_q: (2 * _subtract_logs(log_p, log_q), 1.0))

    def evaluate_integrand(log_p: FloatArray, log_q: FloatArray) -> SignedLog:
        p, q = np.exp(np.clip([log_p, log_q], -700, 300))
        f_p, f_q, slope = f(p), f(q), derivative(q)
        # Where q underflows, a derivative that has not converged is extrapolated in log q.
        slope_per_log = np.diff(derivative(np.exp([-700.0, -350.0]))).item() / 350
        if abs(slope_per_log) > 1e-12:
            slope = slope + slope_per_log * np.minimum(log_q + 700, 0)
        values = f_p - f_q - slope * (p - q)
        # Rounding errors become 0, because their integral over an infinite tail diverges.
        return np.log(np.where(values > 1e-14 * (np.abs(f_p) + np.abs(f_q)), values, 0)), 1.0

    return DivergenceDefinition(evaluate_integrand)


def define_f_divergence(f: ElementwiseFunction) -> DivergenceDefinition:
    """Define ∫ q f(p / q)."""

    def evaluate_relative(log_ratio: FloatArray) -> FloatArray:
        """Return the integrand divided by p + q."""
        return np.asarray(f(np.exp(log_ratio)) / (1 + np.exp(log_ratio)))

    def evaluate_integrand(log_p: FloatArray, log_q: FloatArray) -> SignedLog:
        log_ratio = np.nan_to_num(log_p - log_q, nan=0, posinf=np.inf, neginf=-np.inf)
        clipped = np.clip(log_ratio, -_MAX_LOG_RATIO, _MAX_LOG_RATIO)
        values = evaluate_relative(clipped)
        logs, signs = _to_signed_log(np.logaddexp(log_p, log_q), values)
        if (is_clipped := log_ratio != clipped).any():
            # `growth` is the change in log |value| from half the limit to the limit. If it is
            # large, extrapolate as a power of the ratio, and otherwise as a power of its log.
            halfway = evaluate_relative(clipped[is_clipped] / 2)
            growth = np.nan_to_num(np.log(np.abs(values[is_clipped] / halfway)))
            multiple = log_ratio[is_clipped] / clipped[is_clipped]
            n_steps = np.where(np.abs(growth) > 5, 2 * (multiple - 1), np.log2(multiple))
            logs[is_clipped] += np.where(np.abs(growth) > 1e-6, growth * n_steps, 0)
        return logs, signs

    return DivergenceDefinition(evaluate_integrand)


# By the public `kind`. Each function's parameters are the options that its kind accepts.
DIVERGENCES: dict[str, Callable[..., DivergenceDefinition]] = {
    "kl": define_kl,
    "hellinger": lambda: define_product(0, 0),  # 2 ∫ (√p - √q)²
    "jeffreys": define_jeffreys,
    "chernoff": define_chernoff,
    "exponential": define_exponential,
    "kagan": lambda: define_product(-1, -1),  # ∫ (p - q)² / 2p
    "product": define_product,
    "renyi": define_renyi,
    "bregman": define_bregman,
    "density_difference": define_density_difference,
    "f": define_f_divergence,
}


def _define_affinity(power: float) -> DivergenceDefinition:
    """Define ∫ p^(1 - power) q^power. At a power of 1 it excludes the points where p is 0."""
    return DivergenceDefinition(
        lambda log_p, log_q: ((1 - power) * log_p + power * log_q, 1.0),
        lambda pair: LogIntegral(pair.compute_log_affinity(power)),
    )


def _interpolate_logs(log_p: FloatArray, log_q: FloatArray, power: FloatArray) -> FloatArray:
    """Return log(p^(1 - power) q^power), with 0^0 = 1."""
    return np.where(power == 1, 0, (1 - power) * log_p) + np.where(power == 0, 0, power * log_q)


def _subtract_logs(log_p: FloatArray, log_q: FloatArray) -> FloatArray:
    """Return log |p - q|."""
    return np.asarray(np.maximum(log_p, log_q) + np.log(-np.expm1(-np.abs(log_p - log_q))))


def _to_signed_log(log_factor: FloatArray, values: FloatArray) -> SignedLog:
    """Represent exp(`log_factor`) * `values`."""
    return log_factor + np.log(np.abs(values)), np.sign(values)
