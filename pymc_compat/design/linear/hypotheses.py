"""The Bayesian linear model, in which every quantity is exact."""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import ndtri

from pymc_compat._diagnostics import Diagnosis
from pymc_compat._typing import FloatArray
from pymc_compat._validation import (
    factorize_covariance,
    validate_finite_array,
    validate_number,
    validate_probability,
    validate_vector,
)
from pymc_compat.design import fractions
from pymc_compat.design.evidence import CustomEvidence, EvidenceLike
from pymc_compat.design.hypotheses import Criterion, Hypotheses, LogCriterion, SearchBudget
from pymc_compat.design.linear.spectrum import Spectrum
from pymc_compat.errors import InputError
from pymc_compat.numerics import log_arithmetic as logs


class LinearHypotheses(Hypotheses[float]):
    """H0: θ = θ0 against H1: θ ~ N(η, σ²R), for outcomes X ~ N(Mθ, σ²I).

    A design is the matrix M, with one row per observation. Nothing is simulated: the log and
    symmetrized KL functions have closed forms, the posterior-prior ratio is a one-dimensional
    integral, and your own function is integrated over the distribution of the Bayes factor.

    Parameters
    ----------
    theta0 : array of shape (p,)
        The coefficients under H0.
    prior_mean : array of shape (p,)
        Their mean η under H1.
    prior_cov : array of shape (p, p)
        Their covariance σ²R under H1. It may be singular; zero makes H1 a point.
    sigma : float
        The known standard deviation of an observation.
    pi0 : float
        The prior probability of H0.

    Attributes
    ----------
    mean, cov : array
        The distribution of θ under H1, given the data so far.

    References
    ----------
    Jones and Meng (2015), Designing Test Information and Test Information in Design.

    Examples
    --------
    >>> import pymc_compat as pc
    >>> h = pc.design.LinearHypotheses([0.0], [0.5], [[0.25]], pi0=0.3)
    >>> round(h.expected_information([[1], [1], [1]], "log"), 4)
    0.4702
    >>> h1 = h.update([[1], [1], [1]], [0.4, 1.3, 0.7])
    >>> round(h1.log_bf01, 4), round(h1.fraction_observed([[1], [1]], "log"), 4)
    (-0.603, 0.5939)
    """

    def __init__(
        self, theta0: Any, prior_mean: Any, prior_cov: Any, *, sigma: float = 1.0, pi0: float = 0.5
    ) -> None:
        self.theta0 = validate_vector(theta0, "theta0")
        coefficient_count = len(self.theta0)
        self.mean = validate_vector(
            prior_mean, "prior_mean", coefficient_count, "element of theta0"
        )
        self.sigma = validate_number(sigma, "sigma", 0)
        self._cov_factor = factorize_covariance(prior_cov, "prior_cov", coefficient_count)
        self._pi0 = validate_probability(pi0, "pi0")
        self._log_prior = np.array([np.log(self._pi0), np.log1p(-self._pi0)])
        self._log_evidence = np.zeros(2)
        self._loadings = self._prior_loadings = self._compute_loadings()
        self._observed_fisher_information = 0.0

    def __repr__(self) -> str:
        return f"LinearHypotheses({len(self.theta0)} coefficients, log_bf01={self.log_bf01:.4g})"

    def _compute_loadings(self) -> FloatArray:
        """Return L such that M·L is the matrix [A b] of `Spectrum.from_loadings`."""
        return np.column_stack([self._cov_factor, self.mean - self.theta0]) / self.sigma

    @property
    def cov(self) -> FloatArray:
        """The covariance of θ under H1, given the data so far."""
        return self._cov_factor @ self._cov_factor.T

    @property
    def pi0(self) -> float:
        """The probability of H0 before any data."""
        return self._pi0

    @property
    def log_bf01(self) -> float:
        """The log Bayes factor of the data so far; positive values favour H0."""
        return float(self._log_evidence[0])

    def update(self, design: Any, observed: Any) -> Self:
        """Return the hypotheses after seeing the outcomes `observed` at the rows of `design`."""
        M = self.validate_design(design, "design")
        x = validate_vector(observed, "observed", len(M), "row of design")
        rank = self._cov_factor.shape[1]
        # One QR factorisation of the data stacked on the prior gives the posterior and the
        # marginal likelihood, and never inverts the covariance.
        augmented = np.column_stack([M @ self._cov_factor, x - M @ self.mean]) / self.sigma
        R = np.linalg.qr(np.vstack([augmented, np.eye(rank, rank + 1)]), mode="r")
        precision_factor, projection, residual_norm = R[:-1, :-1], R[:-1, -1], R[-1, -1]
        null_residual_norm = np.linalg.norm(x - M @ self.theta0) / self.sigma
        half_log_det = np.log(np.abs(np.diag(precision_factor))).sum()
        log_bf01 = half_log_det + (residual_norm**2 - null_residual_norm**2) / 2

        updated = copy.copy(self)
        updated._cov_factor = solve_triangular(
            precision_factor, self._cov_factor.T, trans="T", check_finite=False
        ).T
        updated.mean = self.mean + updated._cov_factor @ projection
        updated._loadings = updated._compute_loadings()
        updated._log_evidence = self._log_evidence + np.array([log_bf01, 0])
        updated._observed_fisher_information = (
            self._observed_fisher_information + self._compute_fisher_information(M)
        )
        return updated

    def conditional_information(
        self, design: Any, given: Any, evidence: EvidenceLike = "posterior_prior_ratio"
    ) -> float:
        """Return the information that `design` adds to the experiment `given`, before either runs.

        This is the mean under H1, over the outcomes of `given`, of the information after `update`.
        """
        first_stage = self.validate_design(given, "given")
        both_stages = np.vstack([first_stage, self.validate_design(design, "design")])
        total = self.expected_information(both_stages, evidence)
        return max(total - self.expected_information(first_stage, evidence), 0.0)

    def tk_criterion(self, design: Any) -> float:
        """Return φ_TK = KL(H1 ‖ H0) = [tr(GR) + ΔᵀGΔ/σ² - log det(I + RG)] / 2.

        Here G = MᵀM and Δ = η - θ0. The terms are variance, bias and a penalty for a vague H1.
        """
        return self.expected_information(design, "log")

    def d_criterion(self, design: Any) -> float:
        """Return φ_D = det(MᵀM + R⁻¹), taken within the range of R if that is singular."""
        return self._report_criterion(design, "D")

    def lindley_information(self, design: Any) -> float:
        """Return the expected decrease in the entropy of θ under H1, log det(I + RMᵀM) / 2."""
        spectrum = self._compute_spectrum(self.validate_design(design, "design")[None])
        return float(spectrum.compute_lindley_information()[0])

    def degroot_information(
        self, design: Any, uncertainty: Callable[[FloatArray], float] = np.trace
    ) -> float:
        """Return DeGroot's U(prior) - E[U(posterior)] for θ under H1.

        Parameters
        ----------
        design : array of shape (n, p)
        uncertainty : callable
            U as a function of the covariance matrix, which should be concave and increasing.
            The default, the total variance, gives A-optimality. Half the log determinant gives
            Lindley's information.
        """
        if not callable(uncertainty):
            raise InputError(
                f"uncertainty is {uncertainty!r}; give a function of a covariance matrix"
            )
        M = self.validate_design(design, "design")
        return float(uncertainty(self.cov) - uncertainty(self.update(M, M @ self.mean).cov))

    def _compute_fisher_information(self, M: FloatArray) -> float:
        """Return the Fisher information along θ - θ0, averaged over H1's initial prior."""
        return float(np.square(M @ self._prior_loadings).sum())

    def fisher_fraction(self, design: Any) -> float:
        """Return I_ob / (I_ob + I_mis), the counterpart of `fraction_observed` for estimation.

        With several coefficients, the information is that along θ - θ0, averaged over H1's prior.
        """
        return self.no_evidence_fraction(design, "log")

    def no_evidence_fraction(
        self, design: Any, evidence: EvidenceLike = "posterior_prior_ratio"
    ) -> float:
        """Return I_ob / (I_ob + C·I_mis), the limit of `fraction_observed` as evidence vanishes."""
        missing = self._compute_fisher_information(self.validate_design(design, "design"))
        return fractions.no_evidence_fraction(
            self._observed_fisher_information, missing, evidence, pi0=self.pi0
        )

    def predictive_bands(self, design: Any, prob: float) -> dict[str, FloatArray]:
        """Return each hypothesis's lower limit, mean and upper limit for an outcome per point."""
        M = self.validate_design(design, "design")
        z_scores = ndtri((1 + validate_probability(prob, "prob")) / 2) * np.array([[-1], [0], [1]])
        predictive_sd = np.sqrt(self.sigma**2 + np.square(M @ self._cov_factor).sum(axis=1))
        return {
            "H0": M @ self.theta0 + z_scores * self.sigma,
            "H1": M @ self.mean + z_scores * predictive_sd,
        }

    def validate_design(self, design: Any, name: str) -> FloatArray:
        """Validate the argument `name` and return it with one row per point."""
        M, coefficient_count = validate_finite_array(design, name), len(self.theta0)
        if M.ndim < 2 and (coefficient_count == 1 or M.size == coefficient_count):
            M = M.reshape(-1, coefficient_count)
        if M.ndim != 2 or M.shape[1] != coefficient_count or not len(M):
            raise InputError(
                f"{name} has shape {M.shape}; give at least one row of {coefficient_count} "
                "columns, one per element of theta0"
            )
        return M

    def _compute_spectrum(self, designs: FloatArray) -> Spectrum:
        return Spectrum.from_loadings(designs @ self._loadings)

    def evaluate_criterion(
        self, design: FloatArray, criterion: Criterion, dual: bool = False
    ) -> LogCriterion:
        """Evaluate one validated design exactly."""
        spectrum = self._compute_spectrum(design[None])
        if criterion != "D":
            return LogCriterion(spectrum.compute_log_information(criterion, self.log_bf01, dual)[0])
        # log det(MᵀM + R⁻¹) = log det(I + RMᵀM) - log det R.
        triangular_factor = np.linalg.qr(self._cov_factor / self.sigma, mode="r")
        half_log_det = np.log(np.abs(np.diag(triangular_factor))).sum()
        return LogCriterion(2 * (spectrum.compute_lindley_information()[0] - half_log_det))

    def score_designs(self, designs: FloatArray, criterion: Criterion) -> FloatArray:
        """Return log-scale scores, which rank exactly unless `criterion` is a user's function."""
        spectrum = self._compute_spectrum(designs)
        if criterion == "D":
            return logs.log(spectrum.compute_lindley_information())
        return spectrum.score_designs(criterion, self.log_bf01)

    def get_search_budget(self, criterion: Criterion, point_count: int) -> SearchBudget:
        """Return heuristic limits that keep an exhaustive search to a few seconds."""
        rank = min(point_count, self._cov_factor.shape[1])
        relative_cost = max(1, point_count / 10, (rank / 6) ** 2)
        is_custom = isinstance(criterion, CustomEvidence)
        return SearchBudget(
            max_exhaustive_designs=(6e4 if is_custom else 3e5) / relative_cost,
            candidate_sample_size=48 if is_custom else 96,
            start_count=4 if is_custom else 10,
            has_full_scan=True,
            finalist_count=20 if is_custom else 0,
        )

    def get_efficiency_exponent(self, criterion: Criterion) -> float:
        """Return 1 / rank for "D", which gives the standard D-efficiency."""
        return 1 / max(self._cov_factor.shape[1], 1) if criterion == "D" else 1.0

    def _build_result(self, value: float, mcse: float, diagnosis: Diagnosis) -> float:
        return value
