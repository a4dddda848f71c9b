"""Evidence functions: concave scores of the Bayes factor z = f(x | H0) / f(x | H1)."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit

from pymc_compat._typing import FloatArray
from pymc_compat._validation import validate_finite_array, validate_probability
from pymc_compat.design.user_function import ExtrapolatedFunction
from pymc_compat.errors import InputError
from pymc_compat.numerics import log_arithmetic as logs

type EvidenceLike = str | Evidence | Callable[..., Any]


@dataclass(frozen=True)
class Evidence(ABC):
    """A concave function V of the Bayes factor z, made by `evidence_function`.

    Calling it gives V(z).

    Attributes
    ----------
    pi0 : float
        The prior probability of H0.
    """

    name: ClassVar[str]
    pi0: float

    @abstractmethod
    def evaluate_scaled(self, log_z: Any) -> tuple[Any, Any]:
        """Return (w, e) such that V(z) = w·exp(e), which cannot overflow."""

    @abstractmethod
    def compute_log_integrand(self, log_z1: float, log_z: FloatArray) -> FloatArray:
        """Return log[B / (1 + z)], where B is the Bregman divergence of -V from z1 to z1·z.

        B is the distance of V(z1·z) below the tangent of V at z1, and E[B | H1] is the conditional
        information. That equals E[B / (1 + z) | H1] + E[B / (1 + z) | H0], whose integrand is
        non-negative and has lighter tails.
        """

    @property
    @abstractmethod
    def conversion_number(self) -> float:
        """C = -V''(1) / V'(1), the test information per unit of Fisher information."""

    def compute_scaled_decrease(self, log_z: float) -> tuple[Any, Any]:
        """Return the observed information V(1) - V(z), in the form of `evaluate_scaled`."""
        factor, exponent = self.evaluate_scaled(log_z)
        return logs.sum_scaled_terms(self.evaluate_scaled(0.0), (-factor, exponent))

    def at_log(self, log_z: Any) -> Any:
        """Return V(z) from log z."""
        return logs.evaluate_scaled_term(*self.evaluate_scaled(np.asarray(log_z, dtype=float)))[()]

    def __call__(self, z: Any) -> Any:
        """Return V(z)."""
        return self.at_log(_convert_to_log_z(z))

    def with_prior(self, pi0: float) -> Self:
        """Return the same function for another prior probability of H0."""
        return self if pi0 == self.pi0 else replace(self, pi0=pi0)

    def dual(self, z: Any) -> Any:
        """Return V_D(z): V(1/z) with the prior probabilities exchanged."""
        return self.with_prior(1 - self.pi0).at_log(-_convert_to_log_z(z))

    @property
    def is_coherent(self) -> bool:
        """Whether V(z) = z·V_D(z), so that the best design is the same whichever is true."""
        z = np.exp(np.linspace(-10, 10, 80))
        return bool(np.allclose(self(z), z * self.dual(z), rtol=1e-8, atol=1e-12 * abs(self(2))))


def _convert_to_log_z(z: Any) -> FloatArray:
    """Validate the argument `z` and return its logarithm."""
    values = validate_finite_array(z, "z")
    if (values <= 0).any():
        raise InputError(
            f"z must be a positive Bayes factor, not {values.min():g}; for its logarithm use at_log"
        )
    return np.log(values)


def _compute_log_kl_integrand(log_z: FloatArray) -> FloatArray:
    """Return log[(z - 1 - log z) / (1 + z)]."""
    log_z = np.minimum(log_z, np.finfo(float).max)
    return logs.log(np.tanh(log_z / 2) - log_z * expit(-log_z))


class LogEvidence(Evidence):
    """V(z) = log z, whose expected information is KL(H1 ‖ H0)."""

    name = "log"

    def evaluate_scaled(self, log_z: Any) -> tuple[Any, Any]:
        """Return (log z, 0)."""
        return log_z, 0.0

    def compute_log_integrand(self, log_z1: float, log_z: FloatArray) -> FloatArray:
        """Use B = z - 1 - log z, which does not depend on z1."""
        return _compute_log_kl_integrand(log_z)

    @property
    def conversion_number(self) -> float:
        """One."""
        return 1.0


class PosteriorPriorRatio(Evidence):
    """V(z) = z / (π1 + π0·z), the posterior probability of H0 over its prior probability."""

    name = "posterior_prior_ratio"

    def compute_log_odds(self, log_z: Any) -> Any:
        """Return the posterior log odds of H0."""
        return log_z + np.log(self.pi0 / (1 - self.pi0))

    def evaluate_scaled(self, log_z: Any) -> tuple[Any, Any]:
        """Return 1 / π0 and the log posterior probability of H0."""
        return 1 / self.pi0, -np.logaddexp(0, -self.compute_log_odds(log_z))

    def compute_scaled_decrease(self, log_z: float) -> tuple[Any, Any]:
        """Use (1 - z) times the posterior probability of H1."""
        log_p1 = -np.logaddexp(0, self.compute_log_odds(log_z))
        return np.sign(0 - log_z), logs.log_abs_expm1(log_z) + log_p1

    def compute_log_integrand(self, log_z1: float, log_z: FloatArray) -> FloatArray:
        """Use B = p0² p1 (z - 1)² / (π0 (p1 + p0·z)), with the probabilities p after z1."""
        log_odds = self.compute_log_odds(log_z1)
        log_p0, log_p1 = -np.logaddexp(0, -log_odds), -np.logaddexp(0, log_odds)
        # Every factor is divided by max(z, 1), so the result is finite for an infinite log z.
        distance = -np.expm1(-np.abs(log_z))
        log_mixture = np.logaddexp(log_p1 - np.maximum(log_z, 0), log_p0 + np.minimum(log_z, 0))
        log_constant = 2 * log_p0 + log_p1 - np.log(self.pi0)
        return np.asarray(log_constant + logs.log(distance**2 / (2 - distance)) - log_mixture)

    @property
    def conversion_number(self) -> float:
        """Twice the prior probability of H0."""
        return 2 * self.pi0


class SymmetrizedKL(Evidence):
    """V(z) = (1 - z) log(z) / 2, whose expected information is the mean of both divergences."""

    name = "symmetrized_kl"

    def evaluate_scaled(self, log_z: Any) -> tuple[Any, Any]:
        """Return -|log z| / 2 and log |1 - z|."""
        return -np.abs(log_z) / 2, logs.log_abs_expm1(log_z)

    def compute_log_integrand(self, log_z1: float, log_z: FloatArray) -> FloatArray:
        """Use B = [(z - 1 - log z) + z1 (z log z - z + 1)] / 2."""
        log_sum = np.logaddexp(
            _compute_log_kl_integrand(log_z), log_z1 + _compute_log_kl_integrand(-log_z)
        )
        return np.asarray(log_sum - np.log(2))

    @property
    def conversion_number(self) -> float:
        """Infinite, because V'(1) = 0."""
        return np.inf


@dataclass(frozen=True)
class CustomEvidence(Evidence):
    """A concave function that the user supplies."""

    name = "custom"
    function: Callable[..., Any]
    extrapolated: ExtrapolatedFunction

    @classmethod
    def from_function(cls, function: Callable[..., Any], pi0: float) -> Self:
        """Validate a function of z, or of z and `pi0`."""
        takes_prior = inspect.isfunction(function) and (
            "pi0" in inspect.signature(function).parameters
        )
        function_of_z = partial(function, pi0=pi0) if takes_prior else function
        return cls(pi0, function, ExtrapolatedFunction(function_of_z))

    def with_prior(self, pi0: float) -> Self:
        """Return the same function for another prior probability of H0."""
        return self if pi0 == self.pi0 else self.from_function(self.function, pi0)

    def evaluate_scaled(self, log_z: Any) -> tuple[Any, Any]:
        """Evaluate the function, or its extrapolation where z would overflow or underflow."""
        return self.extrapolated.evaluate_scaled(log_z)

    def compute_log_integrand(self, log_z1: float, log_z: FloatArray) -> FloatArray:
        """Use B = V(z1) + z1·V'(z1)·(z - 1) - V(z1·z), with V' from a central difference.

        An error in V' does not bias the information, because E[z - 1 | H1] = 0.
        """
        log_z = np.clip(log_z, -1e12, 1e12)
        step = 1e-4
        lower, lower_exponent = self.evaluate_scaled(log_z1 - step)
        upper, upper_exponent = self.evaluate_scaled(log_z1 + step)
        slope, slope_exponent = logs.sum_scaled_terms(
            (upper / step / 2, upper_exponent), (-lower / step / 2, lower_exponent)
        )
        before, before_exponent = self.evaluate_scaled(log_z1)
        after, after_exponent = self.evaluate_scaled(log_z1 + log_z)
        log1p_z = np.logaddexp(0, log_z)
        factor, exponent = logs.sum_scaled_terms(
            (before, before_exponent - log1p_z),
            (slope * np.tanh(log_z / 2), slope_exponent),  # tanh(log z / 2) = (z - 1) / (z + 1)
            (-after, after_exponent - log1p_z),
        )
        return logs.log(factor) + exponent

    @property
    def conversion_number(self) -> float:
        """From five-point central differences at z = 1."""
        step = 2e-3
        values = self(1 + step * np.arange(-2, 3))
        slope = values @ [1, -8, 0, 8, -1] / (12 * step)
        curvature = values @ [-1, 16, -30, 16, -1] / (12 * step**2)
        return np.inf if abs(slope) < 1e-8 * abs(curvature) else float(-curvature / slope)


BUILT_IN_EVIDENCE: dict[str, Callable[[float], Evidence]] = {
    LogEvidence.name: LogEvidence,
    PosteriorPriorRatio.name: PosteriorPriorRatio,
    SymmetrizedKL.name: SymmetrizedKL,
}


def evidence_function(
    evidence: EvidenceLike = "posterior_prior_ratio", pi0: float = 0.5
) -> Evidence:
    """Return an evidence function with its dual, conversion number and coherence check.

    Parameters
    ----------
    evidence : str or callable
        ``"log"`` for log z, ``"posterior_prior_ratio"`` for z / (π1 + π0·z),
        ``"symmetrized_kl"`` for (1 - z) log(z) / 2, or your own concave function of the Bayes
        factor z. If that has a parameter ``pi0``, it is given the prior probability of H0.
        Beyond z = exp(±200) it is extrapolated as zᵏ (a + b log z).
    pi0 : float
        The prior probability of H0.

    Returns
    -------
    Evidence

    Raises
    ------
    InputError
        If your function is not concave, because information could then be negative.

    References
    ----------
    Jones and Meng (2015), Designing Test Information and Test Information in Design.

    Examples
    --------
    >>> import pymc_compat as pc
    >>> ratio = pc.design.evidence_function("posterior_prior_ratio", pi0=0.3)
    >>> ratio.conversion_number, ratio.is_coherent
    (0.6, True)
    >>> round(pc.design.evidence_function(lambda z: z**0.5).conversion_number, 6)
    0.5
    """
    return resolve_evidence(evidence, validate_probability(pi0, "pi0"))


def resolve_evidence(evidence: EvidenceLike, pi0: float, argument: str = "evidence") -> Evidence:
    """Convert the value of the argument named `argument` to an evidence function."""
    if isinstance(evidence, Evidence):
        return evidence.with_prior(pi0)
    if callable(evidence):
        return CustomEvidence.from_function(evidence, pi0)
    if not isinstance(evidence, str) or evidence not in BUILT_IN_EVIDENCE:
        names = [*BUILT_IN_EVIDENCE, "D"] if argument == "criterion" else BUILT_IN_EVIDENCE
        raise InputError(
            f"{argument} is {evidence!r}; choose from {', '.join(names)}, "
            "or give a concave function of the Bayes factor"
        )
    return BUILT_IN_EVIDENCE[evidence](pi0)
