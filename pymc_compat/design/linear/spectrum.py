"""Test information between N(0, I) and a shifted normal with a larger covariance."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.design.evidence import Evidence, LogEvidence, PosteriorPriorRatio, SymmetrizedKL
from pymc_compat.design.linear.contour import compute_log_null_probability
from pymc_compat.design.linear.quadrature import (
    approximate_log_information,
    integrate_log_information,
)
from pymc_compat.numerics import log_arithmetic as logs


@dataclass(frozen=True)
class Spectrum:
    """Designs in the basis where H0 predicts N(0, I) and H1 predicts N(d, diag(1 + λ)).

    `eigenvalues` holds λ and `squared_shifts` holds d², with one row per design.
    """

    eigenvalues: FloatArray
    squared_shifts: FloatArray

    @classmethod
    def from_loadings(cls, loadings: FloatArray) -> Self:
        """Diagonalize a stack of matrices [A b], for which H1 predicts N(b, I + A Aᵀ)."""
        if loadings.shape[1] > loadings.shape[2]:
            loadings = np.linalg.qr(loadings, mode="r")
        eigenvectors, singular_values, _ = np.linalg.svd(loadings[..., :-1])
        eigenvalues = np.zeros(loadings.shape[:2])
        eigenvalues[:, : singular_values.shape[1]] = singular_values**2
        return cls(eigenvalues, (loadings[:, None, :, -1] @ eigenvectors)[:, 0] ** 2)

    def compute_lindley_information(self) -> FloatArray:
        """Return Σ log(1 + λ) / 2."""
        return np.asarray(np.log1p(self.eigenvalues).sum(axis=1) / 2)

    def _compute_log_kl(self, is_reverse: bool) -> FloatArray:
        """Return log KL(H1 ‖ H0), or log KL(H0 ‖ H1) if `is_reverse`."""
        log_variances = np.log1p(self.eigenvalues)
        if is_reverse:
            variances = 1 + self.eigenvalues
            terms = log_variances - self.eigenvalues / variances + self.squared_shifts / variances
        else:
            terms = self.eigenvalues - log_variances + self.squared_shifts
        return logs.log(terms.sum(axis=1) / 2)

    def _compute_log_decrease(self, log_odds: float) -> FloatArray:
        """Return the log of the expected decrease in the probability of H0, under H1."""
        return compute_log_null_probability(log_odds, self.eigenvalues, self.squared_shifts, True)

    def compute_log_information(
        self, evidence: Evidence, log_z1: float, dual: bool = False
    ) -> FloatArray:
        """Return the log of each design's information after a Bayes factor z1."""
        match evidence:
            case LogEvidence():
                return self._compute_log_kl(is_reverse=dual)
            case PosteriorPriorRatio():
                log_decrease = self._compute_log_decrease(evidence.compute_log_odds(log_z1))
                log_values = log_decrease - np.log(evidence.pi0)
            case SymmetrizedKL():
                forward, reverse = self._compute_log_kl(False), self._compute_log_kl(True)
                log_values = np.logaddexp(forward, log_z1 + reverse) - np.log(2)
            case _:
                rows = zip(self.eigenvalues, self.squared_shifts, strict=True)
                return np.array(
                    [integrate_log_information(*row, evidence, log_z1, dual) for row in rows]
                )
        # For a coherent function, the dual information is the information divided by z1.
        return np.asarray(log_values - log_z1 if dual else log_values)

    def score_designs(self, evidence: Evidence, log_z1: float) -> FloatArray:
        """Rank the designs: exactly for a built-in function, and approximately for a user's."""
        match evidence:
            case LogEvidence() | SymmetrizedKL():
                return self.compute_log_information(evidence, log_z1)
            case PosteriorPriorRatio():
                return self._compute_logit_decrease(evidence.compute_log_odds(log_z1))
            case _:
                return approximate_log_information(
                    self.eigenvalues, self.squared_shifts, evidence, log_z1
                )

    def _compute_logit_decrease(self, log_odds: float) -> FloatArray:
        """Return log(decrease / remaining), which resolves designs that are all nearly decisive."""
        log_p0 = -np.logaddexp(0, -log_odds)
        log_decrease = self._compute_log_decrease(log_odds)
        log_remaining = log_p0 + logs.log(-np.expm1(log_decrease - log_p0))
        # Where that subtraction cancels more than two digits, integrate the remainder directly.
        is_decisive = log_remaining < log_p0 - 5
        log_remaining[is_decisive] = compute_log_null_probability(
            log_odds, self.eigenvalues[is_decisive], self.squared_shifts[is_decisive], False
        )
        return np.asarray(log_decrease - log_remaining)
