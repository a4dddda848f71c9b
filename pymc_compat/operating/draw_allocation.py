"""Allocate posterior draws to the trials where they most reduce the error of a rate.

The *risk* of a trial is its weight in a scenario, times the probability that Monte Carlo error has
reversed its decision. A trial is redrawn while its risk exceeds a fixed cost per draw, so the draws
go to decisions that are close and to data that are probable.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from pymc_compat._typing import BoolArray, FloatArray
from pymc_compat.backend.sampling.chains import SamplerSettings

# The range of the ESS at which a trial starts. The engine would fit each trial of a greater request
# separately, so more draws are obtained by redrawing.
MIN_ESS, MAX_INITIAL_ESS = 128, 1500
# Draws that the trials of a scenario receive in all, at least, in units of chains * draws.
MIN_SIMULATION_FITS, MIN_ENUMERATION_FITS = 4, 16
# The risk that justifies chains * draws more draws. In a simulation it is in trials: with the
# defaults, up to about 1% of decisions then differ from a long run's. In an enumeration it is a
# probability: an outcome of probability 0.001 gets up to 2**20 draws.
SIMULATION_RISK_PER_FIT, ENUMERATION_RISK_PER_FIT = 0.4, 2e-6
# Reversing an outcome of less probability leaves a rate within its stated accuracy.
MIN_ENUMERATED_RECURRING_WEIGHT = 5e-4
# Bounds the memory of one trial's draws, at 32 MB.
MAX_VALUES_PER_TRIAL = 2**22
# In an enumeration, the coverage and the rates at other thresholds also have risks, which count for
# this fraction of that of the rejection rate.
SECONDARY_IMPORTANCE = 0.003
# The range of thresholds for which an enumeration prepares.
MIN_THRESHOLD, MAX_THRESHOLD = 0.8, 0.9995


@dataclass(frozen=True)
class DrawAllocation:
    """The parameters of the allocation.

    Attributes
    ----------
    draws_per_weight : float
        The least draws of a trial, per unit of its weight.
    risk_per_draw : float
        The risk that justifies a draw.
    max_draws : int
    min_recurring_weight : float
        The least weight at which the error of one trial's decision is not part of the sampling
        error of the trials.
    """

    draws_per_weight: float
    risk_per_draw: float
    max_draws: int
    min_recurring_weight: float

    @classmethod
    def from_settings(
        cls, settings: SamplerSettings, n_trials: int | None, dimension: int
    ) -> DrawAllocation:
        """Return the allocation for `n_trials` simulated trials, or for enumeration if None."""
        fit_size = settings.total_draws
        total = MIN_ENUMERATION_FITS * fit_size
        risk, min_recurring_weight = ENUMERATION_RISK_PER_FIT, MIN_ENUMERATED_RECURRING_WEIGHT
        if n_trials is not None:
            total = min(
                max(MIN_SIMULATION_FITS * fit_size, MIN_ESS * n_trials), fit_size * n_trials
            )
            risk, min_recurring_weight = SIMULATION_RISK_PER_FIT / n_trials, 1.5 / n_trials
        max_draws = max(2 * MAX_VALUES_PER_TRIAL // (dimension + 1), 4 * fit_size)
        return cls(total, risk / fit_size, max_draws, min_recurring_weight)

    def compute_min_ess(self, weights: FloatArray) -> int:
        """Return the effective sample size at which all trials with these weights start."""
        return int(np.clip(self.draws_per_weight * weights.min(), MIN_ESS, MAX_INITIAL_ESS))

    def needs_more_draws(self, weights: FloatArray, risks: FloatArray, count: int) -> BoolArray:
        """Mark the trials for which `count` draws are too few."""
        # Redrawing multiplies the draws by 4, so a count within a factor of 2 is the nearest.
        is_undersampled = self.draws_per_weight * weights > 2 * count
        return is_undersampled | (risks > self.risk_per_draw * count)


def compute_z_scores(margins: FloatArray, mcse: FloatArray) -> FloatArray:
    """Return `margins` in units of `mcse`; infinite where there is no error or no margin."""
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = margins / mcse
    return np.where(np.isnan(scores), np.inf, scores)


def compute_score_statistics(
    probabilities: FloatArray, mcse: FloatArray, levels: FloatArray
) -> FloatArray:
    """Return the z-scores of estimated probabilities, by the error they would have at `levels`.

    An estimate that is too near 1 has too small an MCSE, which would stop its redrawing early.
    """
    variances = np.maximum(probabilities * (1 - probabilities), mcse)
    null_mcse = mcse * np.sqrt(levels * (1 - levels) / np.maximum(variances, 1e-300))
    return compute_z_scores(probabilities - levels, null_mcse)


def compute_reversal_probability(z_scores: FloatArray) -> FloatArray:
    """Return the probability that the sign of an estimate with these z-scores is wrong."""
    return np.asarray(ndtr(-np.abs(z_scores)))


def compute_threshold_risk(probabilities: FloatArray, mcse: FloatArray) -> FloatArray:
    """Return about the chance of a reversal at a threshold that is log-uniform in its tail."""
    is_in_range = (probabilities > MIN_THRESHOLD) & (probabilities - 2 * mcse < MAX_THRESHOLD)
    relative_errors = np.minimum(mcse / np.maximum(1 - probabilities, 1 - MAX_THRESHOLD), 0.5)
    log_range = np.log((1 - MIN_THRESHOLD) / (1 - MAX_THRESHOLD))
    return np.asarray(is_in_range * relative_errors / log_range)


def compute_bound_mcse(mcse_mean: FloatArray, ci_prob: float) -> FloatArray:
    """Return the MCSE of an interval's ends from that of the mean, for a normal posterior."""
    tail = (1 - ci_prob) / 2
    density = np.exp(-(ndtri(tail) ** 2) / 2) / np.sqrt(2 * np.pi)
    return np.asarray(mcse_mean * np.sqrt(tail * (1 - tail)) / density)
