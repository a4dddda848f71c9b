"""Test information by nested Monte Carlo, from outcomes simulated under every hypothesis.

The outer average is over simulated outcomes. The inner one estimates the predictive density of each
outcome under each hypothesis; subclasses supply it as `OutcomeDensities`.
"""

from abc import abstractmethod
from functools import reduce
from typing import Any, Literal, NamedTuple

import numpy as np

from pymc_compat._diagnostics import NO_DIAGNOSIS, Diagnosis, DiagnosticCode, Severity
from pymc_compat._typing import FloatArray, IntArray
from pymc_compat._validation import validate_probability
from pymc_compat.design.evidence import Evidence
from pymc_compat.design.hypotheses import Criterion, Hypotheses, LogCriterion
from pymc_compat.measures.estimate import Estimate
from pymc_compat.numerics import log_arithmetic as logs
from pymc_compat.numerics.montecarlo.tempered_smc import ANCESTOR_GROUP_COUNT

# Every ancestor group needs at least one particle.
MIN_SIMULATIONS = ANCESTOR_GROUP_COUNT
# Bounds each array that grows with both the simulations and the data, to 4 GB.
MAX_SIMULATION_ELEMENTS = 500_000_000
# The finite-difference step for the derivative of the criterion with respect to a log density.
LOG_DENSITY_STEP = 0.01
# Heuristic thresholds of the two warnings below, as fractions of the criterion.
MAX_RELATIVE_BIAS, MAX_RELATIVE_NOISE = 0.05, 0.25

UNEQUAL_OUTCOME_SUPPORTS = DiagnosticCode(
    "unequal_outcome_supports", Severity.NOTE, "one hypothesis rules out outcomes of the other"
)
BIASED_MARGINAL_LIKELIHOODS = DiagnosticCode(
    "biased_marginal_likelihoods",
    Severity.WARNING,
    "the marginal likelihoods are too rough for this design",
)
NOISY_CRITERION = DiagnosticCode(
    "noisy_criterion", Severity.WARNING, "the Monte Carlo error is large for the value"
)

type RandomStream = Literal["prior", "update", "outcomes", "integration"]
_STREAM_KEYS: dict[RandomStream, int] = {"prior": 0, "update": 1, "outcomes": 2, "integration": 3}


class OutcomeDensities(NamedTuple):
    """Estimated predictive densities of the outcomes that were simulated for one design.

    The source hypothesis generated an outcome, and the evaluating hypothesis gives its density.
    Groups are the ancestor groups of the particles, which are nearly independent.

    Attributes
    ----------
    log_density, variance : array of shape (source, evaluating, outcome)
        The estimate of each log density, and its Monte Carlo variance.
    log_likelihood : array of shape (source, outcome)
        Under the parameters that generated the outcome.
    group_ids : array of shape (source, outcome)
        The group of the particle that generated the outcome.
    group_influences : array of shape (source, evaluating, outcome, group)
        The contribution of each group of the evaluating particles to the error of `log_density`.
    bias_bound : array of shape (evaluating,)
        An estimated bound on the negative bias that all its log densities share.
    """

    log_density: FloatArray
    variance: FloatArray
    log_likelihood: FloatArray
    group_ids: IntArray
    group_influences: FloatArray
    bias_bound: FloatArray


class SimulatedHypotheses(Hypotheses[Estimate]):
    """Hypotheses whose criteria are Monte Carlo averages, with common random numbers."""

    names: tuple[str, ...]
    _seed: int

    @abstractmethod
    def _simulate_densities(self, design: FloatArray, is_coarse: bool) -> OutcomeDensities:
        """Simulate outcomes and estimate their densities, with smaller samples if `is_coarse`."""

    @abstractmethod
    def _draw_pointwise_outcomes(self, design: FloatArray) -> list[FloatArray]:
        """Return each hypothesis's simulated outcomes, of shape (simulation, point)."""

    @abstractmethod
    def _get_lindley_weights(self) -> FloatArray:
        """Return the weight of each hypothesis in Lindley's information."""

    def _create_generator(self, stream: RandomStream, *key: int) -> np.random.Generator:
        """Return a generator whose state depends on the seed and arguments, not on the design."""
        return np.random.default_rng([self._seed, _STREAM_KEYS[stream], *key])

    def lindley_information(self, design: Any) -> Estimate:
        """Return the expected decrease in the entropy of the unknowns: the criterion ``"D"``."""
        return self._report_criterion(design, "D")

    def predictive_bands(self, design: Any, prob: float) -> dict[str, FloatArray]:
        """Return each hypothesis's lower limit, mean and upper limit for an outcome per point."""
        tail_probability = (1 - validate_probability(prob, "prob")) / 2
        outcomes = self._draw_pointwise_outcomes(self.validate_design(design, "design"))
        bands = {}
        for name, draws in zip(self.names, outcomes, strict=True):
            lower, upper = np.quantile(draws, [tail_probability, 1 - tail_probability], axis=0)
            bands[name] = np.array([lower, draws.mean(axis=0), upper])
        return bands

    def evaluate_criterion(
        self, design: FloatArray, criterion: Criterion, dual: bool = False
    ) -> LogCriterion:
        """Estimate the criterion of one validated design. Its error includes the residual bias."""
        densities = self._simulate_densities(design, is_coarse=False)
        log_scale, terms = self._compute_terms(densities, criterion, dual)
        log_value = _compute_log_mean(log_scale, terms)
        if not np.isfinite(log_value):
            diagnosis = UNEQUAL_OUTCOME_SUPPORTS() if log_value > 0 else NO_DIAGNOSIS
            return LogCriterion(log_value, 0.0, diagnosis)

        def compute_term_changes(log_density_shift: FloatArray) -> FloatArray:
            shifted = densities._replace(log_density=densities.log_density + log_density_shift)
            shifted_log_scale, shifted_terms = self._compute_terms(shifted, criterion, dual)
            return np.asarray(shifted_terms * np.exp(shifted_log_scale - log_scale) - terms)

        # The bias of a log density after its first-order correction is of order variance². A
        # variance near 1 means that one draw had all the weight, and understates the bias.
        variance = densities.variance
        density_bias = variance**2 / np.maximum(1 - variance, 0.1) + densities.bias_bound[:, None]
        centered_terms = terms - terms.mean(axis=1, keepdims=True)
        biases, group_errors = [], []
        # Perturb one hypothesis's `log_density` at a time: equal bias terms would cancel in the
        # log Bayes factor.
        for index, mask in enumerate(np.eye(len(terms))[..., None]):
            biases.append(compute_term_changes(mask * density_bias).sum())
            # A group of particles both generates outcomes and evaluates all of them, so its
            # error does not average out over the outcomes.
            outer_errors = np.bincount(
                densities.group_ids[index], centered_terms[index], ANCESTOR_GROUP_COUNT
            )
            derivatives = compute_term_changes(mask * LOG_DENSITY_STEP) / LOG_DENSITY_STEP
            inner_errors = np.tensordot(derivatives, densities.group_influences[:, index])
            group_errors.append(outer_errors + inner_errors)
        term_sum = np.exp(log_value - log_scale) * terms.shape[1]
        noise = float(max(np.linalg.norm(centered_terms), np.linalg.norm(group_errors)) / term_sum)
        bias = float(np.linalg.norm(biases) / term_sum)
        return LogCriterion(log_value, float(np.hypot(noise, bias)), _check_errors(noise, bias))

    def score_designs(self, designs: FloatArray, criterion: Criterion) -> FloatArray:
        """Return coarse estimates of the log criterion of a stack of validated designs."""
        scores = []
        for design in designs:
            densities = self._simulate_densities(design, is_coarse=True)
            scores.append(_compute_log_mean(*self._compute_terms(densities, criterion, False)))
        return np.array(scores)

    def _compute_terms(
        self, densities: OutcomeDensities, criterion: Criterion, dual: bool
    ) -> tuple[float, FloatArray]:
        """Return a log scale, and terms (source, outcome) whose row means sum to the criterion."""
        if criterion == "D":
            log_ratios = densities.log_likelihood - np.diagonal(densities.log_density).T
            return 0.0, self._get_lindley_weights()[:, None] * log_ratios
        log_terms = self._compute_log_terms(densities, criterion, dual)
        if not np.isfinite(log_scale := float(log_terms.max())):
            return log_scale, np.ones(log_terms.shape[1:])
        # Noise in log z biases the terms upward. Shifting log z by ±1 standard error doubles the
        # noise variance, and linear extrapolation to zero variance removes the bias.
        unshifted, lower, upper = np.exp(log_terms - log_scale)
        return log_scale, 2 * unshifted - (lower + upper) / 2

    def _compute_log_terms(
        self, densities: OutcomeDensities, evidence: Evidence, dual: bool
    ) -> FloatArray:
        """Return the log terms with log z shifted by 0, -1 and +1 standard errors, on axis 0."""
        log_terms = []
        for contrast in self._iter_contrasts(evidence, dual):
            alternative, log_weights = contrast.alternative_index, contrast.log_class_weights
            log_weighted = densities.log_density + log_weights[:, None]
            is_null = np.arange(len(log_weights)) != alternative
            log_null = reduce(np.logaddexp, log_weighted.swapaxes(0, 1)[is_null])
            log_z = log_null - densities.log_density[:, alternative]
            # |d log z / d log_density| for each evaluating class.
            gradient = np.exp(np.minimum(log_weighted - np.maximum(log_null, -1e300)[:, None], 0))
            gradient[:, alternative] = 1
            standard_error = np.sqrt((gradient**2 * densities.variance).sum(axis=1))
            log_z = log_z + np.multiply.outer([0, -1, 1], standard_error)
            log_integrand = contrast.evidence.compute_log_integrand(
                contrast.log_bf01, -log_z if dual else log_z
            )
            log_terms.append(contrast.log_weight + log_weights[:, None] + log_integrand)
        return log_terms[0] if len(log_terms) == 1 else logs.logsumexp(np.array(log_terms), axis=0)

    def _build_result(self, value: float, mcse: float, diagnosis: Diagnosis) -> Estimate:
        return Estimate(value, mcse, diagnosis)


def _compute_log_mean(log_scale: float, terms: FloatArray) -> float:
    """Return the log of the criterion, which is floored at 1% of its standard error.

    The floor keeps a non-positive estimate representable as a logarithm with a relative error.
    """
    standard_error = np.sqrt(terms.var(axis=1).sum() / terms.shape[1])
    return float(log_scale + logs.log(max(terms.mean(axis=1).sum(), standard_error / 100)))


def _check_errors(relative_noise: float, relative_bias: float) -> Diagnosis:
    if relative_bias > max(relative_noise, MAX_RELATIVE_BIAS):
        return BIASED_MARGINAL_LIKELIHOODS()
    return NOISY_CRITERION() if relative_noise > MAX_RELATIVE_NOISE else NO_DIAGNOSIS
