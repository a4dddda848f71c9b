"""Weighted averages over the trials of one scenario and rule, and their Monte Carlo errors.

The error of a simulation has two parts: the sampling variance of the trials, and the MCSE of any
posterior draws that several trials share, which does not average out. An enumeration has only the
error of the posterior draws.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pymc_compat._diagnostics import DiagnosticCode, Severity, combine_diagnoses
from pymc_compat._typing import BoolArray, FloatArray
from pymc_compat.operating.draw_allocation import (
    compute_bound_mcse,
    compute_reversal_probability,
    compute_z_scores,
)
from pymc_compat.operating.enumeration import OMITTED_PROBABILITY

STATISTICS = ("rejection_rate", "bias", "rmse", "coverage", "a0")

FAILED_TRIALS = DiagnosticCode(
    "failed_trials", Severity.WARNING, "{count} failed, as in: {example}"
)
DOUBTFUL_TRIALS = DiagnosticCode(
    "doubtful_trials", Severity.WARNING, "{count} doubtful, as in: {example}"
)


@dataclass(frozen=True, eq=False)
class TrialSample:
    """The columns of `OperatingCharacteristics.trials` for one scenario and rule."""

    columns: dict[str, NDArray[Any]]
    is_enumerated: bool

    @classmethod
    def from_table(cls, trials: pd.DataFrame, is_enumerated: bool) -> TrialSample:
        """Wrap rows of the table of trials."""
        return cls({name: trials[name].to_numpy() for name in trials}, is_enumerated)

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.columns[name]

    def summarize(self, level: float | None, ci_prob: float) -> dict[str, Any]:
        """Return a row of the summary. `level` is None for a decision function."""
        is_failed = self["failed"]
        fitted = TrialSample(
            {k: x[~is_failed] for k, x in self.columns.items()}, self.is_enumerated
        )
        errors, mcse = fitted["estimate"] - fitted["truth"], fitted["mcse_estimate"]
        shared = fitted["shared_mcse_estimate"]
        mse, mcse_mse = fitted.estimate_mean(errors**2, 2 * errors * mcse, 2 * errors * shared)
        rmse = np.sqrt(mse)
        estimates = {
            "rejection_rate": self.estimate_rejection_rate(level),
            "bias": fitted.estimate_mean(errors, mcse, shared),
            "rmse": (rmse, mcse_mse / (2 * rmse) if mse else 0.0),
            "coverage": self._estimate_coverage(ci_prob),
            "a0": fitted.estimate_mean(fitted["a0"], fitted["mcse_a0"], 0 * shared),
        }
        row: dict[str, Any] = {}
        for name, (value, error) in estimates.items():
            row |= {name: value, f"mcse_{name}": error}
        failed = self["diagnosis"][is_failed]
        doubtful = fitted["diagnosis"][fitted["diagnosis"] != ""]
        diagnosis = combine_diagnoses(
            code(count=len(texts), example=texts[0])
            for code, texts in ((FAILED_TRIALS, failed), (DOUBTFUL_TRIALS, doubtful))
            if len(texts)
        )
        return row | {"failed": len(failed), "doubtful": len(doubtful), "diagnosis": diagnosis}

    def estimate_mean(
        self, values: FloatArray, mcse: FloatArray, shared_mcse: FloatArray
    ) -> tuple[float, float]:
        """Return the mean of `values` and its error. All trials share the part `shared_mcse`."""
        if not len(values):
            return np.nan, np.nan
        weights = self["weight"] / self["weight"].sum()
        if len(values) == 1 and not self.is_enumerated:
            return values[0], np.nan
        if values.min() == values.max() and not mcse.any():
            return values[0], 0.0
        variance = np.square(weights @ shared_mcse)
        if self.is_enumerated:
            variance += np.square(weights * mcse).sum()
        else:
            variance += values.var(ddof=1) / len(values) + self._compute_fit_covariance(mcse)
        return weights @ values, np.sqrt(variance)

    def estimate_rejection_rate(self, level: float | None) -> tuple[float, float]:
        """Return the rate of the stored decisions, and its error."""
        shared: FloatArray | float
        if level is None:
            # Summed over trials, the reversal rate under an error z is the sensitivity times E|z|.
            sensitivity, shared = self["reversal_rate"] / np.sqrt(2 / np.pi), 0.0
        else:
            sensitivity, shared = self._compute_sensitivity(level)
        return self._estimate_rate(self["rejected"], self["reversal_rate"], sensitivity, shared)

    def estimate_rate_above(self, threshold: float) -> tuple[float, float]:
        """Return the rejection rate with `threshold` as the first criterion's level."""
        z_scores = compute_z_scores(self["probability"] - threshold, self["mcse_probability"])
        is_eligible = self["other_criteria_met"]
        reversals = compute_reversal_probability(z_scores) * is_eligible
        events = (self["probability"] > threshold) & is_eligible
        return self._estimate_rate(events, reversals, *self._compute_sensitivity(threshold))

    def _compute_sensitivity(self, level: float) -> tuple[FloatArray, FloatArray]:
        """Return the change in each decision per MCSE, and the shared fraction of that MCSE."""
        mcse = self["mcse_probability"]
        z_scores = compute_z_scores(self["probability"] - level, mcse)
        shared = self["shared_mcse_probability"] / np.where(mcse > 0, mcse, 1)
        return _compute_normal_density(z_scores), shared

    def _estimate_coverage(self, ci_prob: float) -> tuple[float, float]:
        margins = np.minimum(self["truth"] - self["lower"], self["upper"] - self["truth"])
        z_scores = compute_z_scores(margins, compute_bound_mcse(self["mcse_estimate"], ci_prob))
        reversals = compute_reversal_probability(z_scores)
        return self._estimate_rate(margins >= 0, reversals, _compute_normal_density(z_scores), 0.0)

    def _estimate_rate(
        self,
        events: BoolArray,
        reversals: FloatArray,
        sensitivity: FloatArray,
        shared: FloatArray | float,
    ) -> tuple[float, float]:
        """Return the probability of `events` and its error, which allows for failed trials."""
        weights, count = self["weight"], len(events)
        if self["failed"].all():
            return np.nan, np.nan
        # Every failed trial might have had the event.
        variance = (weights @ self["failed"]) ** 2 + (weights @ (sensitivity * shared)) ** 2
        if self.is_enumerated:
            variance += weights**2 @ (reversals * (1 - reversals)) + OMITTED_PROBABILITY**2
            return min(weights @ events, 1.0), np.sqrt(variance)
        # The posterior mean under the Jeffreys prior gives a rate of 0 or 1 a positive variance.
        smoothed = (events.sum() + 0.5) / (count + 1)
        variance += smoothed * (1 - smoothed) / count + self._compute_fit_covariance(sensitivity)
        return events.mean(), np.sqrt(variance)

    def _compute_fit_covariance(self, errors: FloatArray) -> float:
        """Return the variance of a mean that is due to errors shared by the trials of one fit.

        Such errors are taken as perfectly correlated. Only their covariances are summed, because
        the sample variance of the trials already includes their variances.
        """
        totals = np.bincount(pd.factorize(self["fit"])[0], errors)
        return max(float(totals @ totals - errors @ errors), 0.0) / len(errors) ** 2


def _compute_normal_density(z_scores: FloatArray) -> FloatArray:
    return np.asarray(np.exp(-(np.minimum(np.abs(z_scores), 40) ** 2) / 2) / np.sqrt(2 * np.pi))
