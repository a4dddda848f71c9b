"""The interface that linear, Gaussian process and PyMC hypotheses share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from pymc_compat._diagnostics import NO_DIAGNOSIS, Diagnosis
from pymc_compat._typing import FloatArray
from pymc_compat.design.evidence import Evidence, EvidenceLike, resolve_evidence
from pymc_compat.numerics import log_arithmetic as logs

# The test information of an evidence function, or "D" for the estimation criterion.
type Criterion = Evidence | Literal["D"]


class LogCriterion(NamedTuple):
    """The criterion of one design, as a logarithm because the value can underflow or overflow."""

    log_value: float
    relative_error: float = 0.0
    diagnosis: Diagnosis = NO_DIAGNOSIS

    @property
    def value(self) -> float:
        """The criterion on its natural scale."""
        return float(logs.exp(self.log_value))

    @property
    def mcse(self) -> float:
        """The Monte Carlo standard error of `value`; 0 if it is exact, even if it is infinite."""
        return self.value * self.relative_error if self.relative_error else 0.0


class ClassContrast(NamedTuple):
    """One class as H1 against the mixture of the others as H0. Two classes have one contrast."""

    alternative_index: int
    log_weight: float  # of this contrast in the criterion
    log_class_weights: FloatArray  # log P(class | H0, data); 0 at `alternative_index`
    evidence: Evidence
    log_bf01: float


class SearchBudget(NamedTuple):
    """The limits of a design search, which depend on the cost of scoring one design."""

    max_exhaustive_designs: float  # Above this count, method="auto" selects point exchange.
    candidate_sample_size: int  # The random candidates that are tried for each exchanged point.
    start_count: int
    has_full_scan: bool  # Whether the best design is finally exchanged against every candidate.
    finalist_count: int  # The leading designs to evaluate in full; 0 if the scores are exact.
    has_final_scores: bool = False  # Whether the finalists need a full evaluation only for errors.


class Hypotheses[Result](ABC):
    """Two hypotheses about the data, conditioned on the observations so far.

    With z = f(x | H0) / f(x | H1) and a concave evidence function V, the test information of an
    experiment is the expected decrease in V(z) under H1. Results are floats where they are exact
    and `Estimate` objects where they are simulated. `update` returns a new object.
    """

    # One element per class: its log prior probability, and its log marginal likelihood up to a
    # constant that all classes share.
    _log_prior: FloatArray
    _log_evidence: FloatArray

    @abstractmethod
    def update(self, design: Any, observed: Any, /) -> Self:
        """Return the hypotheses after seeing `observed` at `design`."""

    @abstractmethod
    def predictive_bands(self, design: Any, prob: float) -> dict[str, FloatArray]:
        """Return each hypothesis's lower limit, mean and upper limit for an outcome per point."""

    @abstractmethod
    def validate_design(self, design: Any, name: str) -> FloatArray:
        """Validate the argument `name` and return it with one row per point."""

    @abstractmethod
    def evaluate_criterion(
        self, design: FloatArray, criterion: Criterion, dual: bool = False
    ) -> LogCriterion:
        """Evaluate one validated design at full accuracy."""

    @abstractmethod
    def score_designs(self, designs: FloatArray, criterion: Criterion) -> FloatArray:
        """Return log-scale scores that rank a stack of validated designs, perhaps approximately."""

    @abstractmethod
    def get_search_budget(self, criterion: Criterion, point_count: int) -> SearchBudget:
        """Return the limits of a search, given the cost of `score_designs`."""

    @abstractmethod
    def _build_result(self, value: float, mcse: float, diagnosis: Diagnosis) -> Result:
        """Return a value in the public result type of this class."""

    def get_efficiency_exponent(self, criterion: Criterion) -> float:
        """Return the exponent that converts a ratio of criteria to an efficiency."""
        return 1.0

    def resolve_criterion(self, criterion: EvidenceLike) -> Criterion:
        """Validate the argument `criterion`, which is an evidence function or "D"."""
        if isinstance(criterion, str) and criterion == "D":
            return "D"
        return resolve_evidence(criterion, self.pi0, "criterion")

    @property
    def _log_posterior(self) -> FloatArray:
        log_joint = self._log_prior + self._log_evidence
        return np.asarray(log_joint - np.logaddexp.reduce(log_joint))

    @property
    def _alternative_index(self) -> int:
        """The class that is H1: the second of two, and otherwise the most probable."""
        return 1 if len(self._log_prior) == 2 else int(self._log_posterior.argmax())

    @property
    def pi0(self) -> float:
        """The probability of H0 before any data."""
        return float(-np.expm1(self._log_prior[self._alternative_index]))

    @property
    def log_bf01(self) -> float:
        """The log Bayes factor of the data so far; positive values favour H0."""
        return self._compute_log_bf01(self._alternative_index)

    @property
    def null_probability(self) -> float:
        """The probability of H0 given the data so far."""
        return float(np.exp(np.delete(self._log_posterior, self._alternative_index)).sum())

    def _compute_log_bf01(self, alternative_index: int) -> float:
        """Return the log Bayes factor of the mixture of the other classes against one class."""
        log_prior = np.delete(self._log_prior, alternative_index)
        log_evidence = np.delete(self._log_evidence, alternative_index)
        log_null = np.logaddexp.reduce(log_prior - np.logaddexp.reduce(log_prior) + log_evidence)
        return float(log_null - self._log_evidence[alternative_index])

    def _iter_contrasts(self, evidence: Evidence, dual: bool) -> Iterator[ClassContrast]:
        """Yield the contrasts. With `dual`, H0 and H1 swap in `evidence` and `log_bf01`."""
        log_posterior = self._log_posterior
        log_weights = {1: 0.0} if len(log_posterior) == 2 else dict(enumerate(log_posterior))
        for index, log_weight in log_weights.items():
            log_class_weights = log_posterior - np.logaddexp.reduce(np.delete(log_posterior, index))
            log_class_weights[index] = 0
            pi0 = float(-np.expm1(self._log_prior[index]))
            log_bf01 = self._compute_log_bf01(index)
            if dual:
                pi0, log_bf01 = 1 - pi0, -log_bf01
            yield ClassContrast(
                index, log_weight, log_class_weights, evidence.with_prior(pi0), log_bf01
            )

    def _compute_scaled_observed_information(
        self, evidence: Evidence, dual: bool = False
    ) -> tuple[FloatArray, FloatArray]:
        """Return (w, e) such that the observed information is w·exp(e)."""
        terms = []
        for contrast in self._iter_contrasts(evidence, dual):
            factor, exponent = contrast.evidence.compute_scaled_decrease(contrast.log_bf01)
            terms.append((factor, exponent + contrast.log_weight))
        return logs.sum_scaled_terms(*terms)

    def _report_criterion(self, design: Any, criterion: Criterion, dual: bool = False) -> Result:
        """Validate the argument `design`, and return its criterion in the public result type."""
        result = self.evaluate_criterion(self.validate_design(design, "design"), criterion, dual)
        return self._build_result(result.value, result.mcse, result.diagnosis)

    def expected_information(
        self, design: Any, evidence: EvidenceLike = "posterior_prior_ratio", *, dual: bool = False
    ) -> Result:
        """Return V(z1) - E[V(z1·z) | H1], where z1 is the Bayes factor of the data so far.

        Before any data this is the expected test information, and after `update` it is the
        conditional test information. It is never negative.

        Parameters
        ----------
        design : array
            The experiment, with one row per point.
        evidence : str or callable
            The function V; see `evidence_function`.
        dual : bool
            Exchange the roles of H0 and H1.
        """
        return self._report_criterion(design, resolve_evidence(evidence, self.pi0), dual)

    def observed_information(
        self, evidence: EvidenceLike = "posterior_prior_ratio", *, dual: bool = False
    ) -> float:
        """Return V(1) - V(z1). For an increasing V it is negative when the data favour H0."""
        function = resolve_evidence(evidence, self.pi0)
        factor, exponent = self._compute_scaled_observed_information(function, dual)
        return float(logs.evaluate_scaled_term(factor, exponent))

    def fraction_observed(
        self, design: Any, evidence: EvidenceLike = "posterior_prior_ratio"
    ) -> Result:
        """Return observed / (observed + conditional) information, with `design` yet to be run.

        It is outside [0, 1] when the observed information is negative, and NaN if both are zero.
        """
        function = resolve_evidence(evidence, self.pi0)
        factor, exponent = self._compute_scaled_observed_information(function)
        conditional = self.evaluate_criterion(self.validate_design(design, "design"), function)
        total_factor, total_exponent = logs.sum_scaled_terms(
            (factor, exponent), (1.0, conditional.log_value)
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            fraction = float(factor * np.exp(exponent - total_exponent) / total_factor)
        # Delta method: d fraction / d log(conditional) = -fraction (1 - fraction).
        mcse = abs(fraction * (1 - fraction)) * conditional.relative_error
        return self._build_result(fraction, mcse, conditional.diagnosis)
