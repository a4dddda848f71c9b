"""A two-part prior: the history pooled in full, or a vague alternative to it."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_compat._formatting import format_names
from pymc_compat._random import derive_child_seed
from pymc_compat._typing import FloatArray
from pymc_compat._validation import validate_number, validate_probability
from pymc_compat.borrowing.rules.anchor_pool import AnchorPool
from pymc_compat.borrowing.rules.normalized_prior import fit_power_prior_pool
from pymc_compat.borrowing.rules.problem import BorrowingProblem, set_weights
from pymc_compat.borrowing.rules.weight_mixture import PreparedMixtureRule
from pymc_compat.borrowing.rules.weight_support import WeightSupport
from pymc_compat.errors import InputError, ModelError
from pymc_compat.inference.posterior import IMPROPER_POSTERIOR

# A row may summarize a whole study, so the history counts as at least this many observations.
MIN_OBSERVATION_COUNT = 100
# One observation cannot determine several parameters, such as a mean and an SD, and would leave the
# prior vague. The unit is 2 d - 1 observations for d parameters, up to this.
MAX_UNIT_SIZE = 9
# The Kullback-Leibler divergence of the unit-information prior from the model's prior is the log
# of the factor by which the model's prior is handicapped. Across this range, the former replaces
# the latter. For one normal parameter, it spans SD ratios from 33 to 90.
DIVERGENCE_RANGE = (3.0, 4.0)
# The unit-information prior is a scale mixture, with these multiples of one unit and these
# probabilities. Its heavy tails let it win even if a row holds far more than one observation.
UNIT_MULTIPLES = np.array([1e-6, 1e-4, 1e-2, 1.0])
UNIT_PROBABILITIES = np.array([0.125, 0.125, 0.25, 0.5])


@dataclass(frozen=True)
class RobustMixtureRule:
    """Mix the posterior of the history with a vague prior, and let the current data weigh them.

    This is a normalized power prior with mass on a0 = 1 and a0 = 0 only. On a hierarchical model of
    several studies it is the robust meta-analytic-predictive prior.

    Parameters
    ----------
    vague_weight : float
        The prior probability of the vague part, strictly between 0 and 1.
    vague_a0 : float, optional
        The weight of the history in the vague part, from 0 up to but not including 1. At 0 that
        part is the model's prior. By default it is 0, unless the model's prior is far vaguer than
        one observation and so could hardly ever win. Then the vague part is a heavy-tailed
        unit-information prior, centered on the history.

    Notes
    -----
    Unless `vague_a0` is positive, every parameter that the history informs needs a proper prior.

    References
    ----------
    Schmidli et al. (2014), Robust meta-analytic-predictive priors in clinical trials with
    historical control information.
    """

    vague_weight: float = 0.2
    vague_a0: float | None = None

    def __post_init__(self) -> None:
        validate_probability(self.vague_weight, "vague_weight")
        if self.vague_a0 is not None and not 0 <= validate_number(self.vague_a0, "vague_a0") < 1:
            raise InputError(f"vague_a0 must be at least 0 and below 1, not {self.vague_a0!r}.")

    @property
    def name(self) -> str:
        """The rule's label in tables and plots."""
        suffix = "" if self.vague_a0 is None else f", a0={self.vague_a0:g}"
        return f"robust({self.vague_weight:g}{suffix})"

    @property
    def description(self) -> str:
        """The rule and its settings, for reports."""
        return (
            f"a robust mixture prior with probability {1 - self.vague_weight:g} on the historical "
            f"data and {self.vague_weight:g} on a vague part"
        )

    def prepare(self, problem: BorrowingProblem) -> PreparedMixtureRule:
        """Select the vague part, and estimate the normalizing constant of each part."""
        problem.require_history(self.name)
        if not self.vague_a0:
            _require_proper_prior(problem)
        if self.vague_a0 is None:
            a0, probabilities = _select_vague_part(problem)
        else:
            a0, probabilities = np.array([self.vague_a0], float), np.ones(1)
        adaptation = _describe_vague_part(a0, probabilities)
        a0 = np.append(a0, 1.0)
        probabilities = np.append(self.vague_weight * probabilities, 1 - self.vague_weight)
        support = partial(WeightSupport.from_atoms, a0, probabilities, np.floor(a0))
        return PreparedMixtureRule(problem, [support], adaptation)


def _describe_vague_part(a0: FloatArray, probabilities: FloatArray) -> str:
    if not a0.any():
        return ", which is the model's prior"
    if len(a0) == 1:
        return f", which is the power prior at a0={a0[0]:g}"
    blend = f", blended with {probabilities[0]:.0%} of the model's prior" * bool(a0[0] == 0)
    return f", which is a heavy-tailed unit-information prior (a0 up to {a0[-1]:.3g}){blend}"


def _require_proper_prior(problem: BorrowingProblem) -> None:
    """Raise `ModelError` if the history informs a parameter that the prior leaves undefined."""
    graph = problem.model.graph
    if not graph.is_flat.any():
        return
    inputs = set_weights(problem.pilot_trials[[0, 0]], [[0.0], [1.0]], current=0.0)
    prior, history = problem.engine.fit(inputs, problem.seed, min_ess=1)
    is_flat = graph.is_flat & np.isnan(prior.points[0])
    if not history.failed:
        is_flat &= ~np.isnan(history.points[0])
    if is_flat.any() and (not prior.failed or prior.diagnosis.has_code(IMPROPER_POSTERIOR)):
        names = [name for name, columns in graph.columns.items() if is_flat[columns].any()]
        raise ModelError(
            f"RobustMixtureRule needs a proper prior as its vague part, but {format_names(names)} "
            "has a flat prior. Give it a proper one, or pass a small positive vague_a0."
        )


def _select_vague_part(problem: BorrowingProblem) -> tuple[FloatArray, FloatArray]:
    """Return the weights a0 of the vague part's components, and their probabilities."""
    count = sum(sum(terms.values()) for terms in problem.observation_counts[:-1])
    parameter_count = np.count_nonzero(problem.dependencies[:, :-1].any(axis=1))
    unit = float(np.clip(2 * parameter_count - 1, 1, MAX_UNIT_SIZE)) / max(
        count, MIN_OBSERVATION_COUNT
    )
    ends = np.array([0.0, unit])
    support = WeightSupport.from_atoms(ends, np.full(2, 0.5), ends)
    pool = fit_power_prior_pool(problem, support, AnchorPool(), derive_child_seed(problem.seed, 3))
    _, posterior, log_likelihoods, _ = pool.anchors[-1]
    mean_log_likelihood = posterior.estimate_mean(log_likelihoods[:, 0])[0]
    divergence = unit * mean_log_likelihood - (pool.log_normalizers[-1] - pool.log_normalizers[0])
    fraction = np.interp(divergence, DIVERGENCE_RANGE, [0, 1])
    a0 = np.append(0.0, unit * UNIT_MULTIPLES)
    probabilities = np.append(1 - fraction, fraction * UNIT_PROBABILITIES)
    return a0[probabilities > 0], probabilities[probabilities > 0]
