"""Calibrate a decision's threshold to a cap on the type I error, from the trials at hand."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pymc_compat._diagnostics import DiagnosticCode, Severity, combine_diagnoses
from pymc_compat._typing import FloatArray
from pymc_compat.operating.estimates import TrialSample

# A rate that exceeds the cap by less than this does so through rounding error.
RATE_TOLERANCE = 1e-9
# The threshold exceeds the probability of a recurring null outcome by this many standard errors.
BOUND_Z_SCORE = 2
# With fewer simulated rejections at the cap, their count is too skewed for a standard error.
MIN_NULL_REJECTIONS = 10

NO_REFERENCE = DiagnosticCode(
    "no_reference_rule", Severity.NOTE, "no rule has weight 0, so there is no power to compare"
)
FAILED_NULL_TRIALS = DiagnosticCode(
    "failed_null_trials", Severity.WARNING, "failed null trials count as type I errors"
)
UNATTAINABLE_CAP = DiagnosticCode(
    "unattainable_cap", Severity.FAILURE, "no threshold below 1 holds the type I error to the cap"
)
FEW_NULL_REJECTIONS = DiagnosticCode(
    "few_null_rejections",
    Severity.WARNING,
    "the cap allows only {count} rejections; raise n_trials",
)


class ErrorCurve:
    """The rejection rates of one rule, as step functions of the threshold.

    A trial rejects if its posterior probability exceeds the threshold. A failed trial rejects in a
    null scenario and not in the others, so that failures never favour a rule.
    """

    def __init__(self, samples: Mapping[Any, TrialSample], null: Sequence[Any]) -> None:
        self._samples, self._null = samples, null
        estimates = {name: sample["probability"] for name, sample in samples.items()}
        bounds = {name: _compute_upper_bounds(samples[name]) for name in null}
        probabilities = np.concatenate([[0, 1], *estimates.values(), *bounds.values()])
        steps = np.unique(probabilities[np.isfinite(probabilities)].clip(0, 1))
        # Every threshold between two steps gives the same decisions. The midpoint is the one that
        # Monte Carlo error in the probabilities is least likely to cross.
        self.thresholds = np.append((steps[:-1] + steps[1:]) / 2, 1)
        self._step_widths = np.append(np.diff(steps), 0)
        self.rates = {name: self._compute_rates(name, x) for name, x in estimates.items()}
        bound_rates = [self._compute_rates(*item) for item in bounds.items()]
        self._error_bounds = np.array(bound_rates, dtype=float).max(axis=0)
        self.type1_errors = np.max([self.rates[name] for name in null], axis=0)

    def _compute_rates(self, name: Any, probabilities: FloatArray) -> FloatArray:
        sample = self._samples[name]
        scores = np.where(sample["other_criteria_met"], probabilities, -np.inf)
        scores[sample["failed"]] = np.inf if name in self._null else -np.inf
        order = np.argsort(scores)
        tails = np.append(np.cumsum(sample["weight"][order][::-1])[::-1], 0)
        return np.asarray(tails[np.searchsorted(scores[order], self.thresholds, side="right")])

    def find_threshold_index(self, cap: float) -> int:
        """Return the least threshold that holds every type I error to `cap`, or else 1."""
        index = np.count_nonzero(self._error_bounds > cap + RATE_TOLERANCE)
        return min(int(index), len(self.thresholds) - 1)

    def estimate_type1_mcse(self, index: int) -> float:
        """Return the error of the greatest type I error at a threshold."""
        name = max(self._null, key=lambda name: self.rates[name][index])
        return self._samples[name].estimate_rate_above(self.thresholds[index])[1]

    def interpolate_power(self, name: Any, type1_error: float) -> float:
        """Return the power of the test that randomizes between thresholds to attain this error."""
        errors, first_indices = np.unique(self.type1_errors, return_index=True)
        return float(np.interp(type1_error, errors, self.rates[name][first_indices]))

    def estimate_power_mcse(self, name: Any, type1_error: float) -> float:
        """Return the error of the power at `type1_error`, including that of the threshold."""
        distances = np.abs(self.type1_errors - type1_error)
        # Several thresholds attain one error. The least adjoins the probability of a null outcome,
        # where Monte Carlo error would reverse that outcome, so use the widest step instead.
        index = int(np.where(distances == distances.min(), self._step_widths, -1).argmax())
        step = self.estimate_type1_mcse(index)
        low, high = (self.interpolate_power(name, type1_error + x) for x in (-step, step))
        mcse = self._samples[name].estimate_rate_above(self.thresholds[index])[1]
        return float(np.hypot(mcse, (high - low) / 2))


def _compute_upper_bounds(sample: TrialSample) -> FloatArray:
    """Add a margin to the probabilities whose error does not average out over trials."""
    _, fit_indices, counts = np.unique(sample["fit"], return_inverse=True, return_counts=True)
    is_recurring = (counts[fit_indices] > 1) & ~sample["shared"] | sample.is_enumerated
    # The margin is relative to the distance from 1, so that a bound stays below 1.
    complements = 1 - sample["probability"]
    margins = BOUND_Z_SCORE * is_recurring * sample["mcse_probability"]
    ratios = np.divide(margins, complements, out=np.zeros(len(margins)), where=complements > 0)
    return np.asarray(sample["probability"] + margins / (1 + ratios))


def calibrate_rules(
    samples: Mapping[str, Mapping[Any, TrialSample]], null: Sequence[Any], cap: float
) -> pd.DataFrame:
    """Return the table of `calibrate_threshold`, from samples by rule and scenario."""
    curves = {rule: ErrorCurve(by_scenario, null) for rule, by_scenario in samples.items()}
    reference = next((curves[rule] for rule in samples if _borrows_nothing(samples[rule])), None)
    alternatives = [name for name in next(iter(samples.values())) if name not in null]
    rows = {}
    for name in alternatives or [None]:
        for rule, curve in curves.items():
            index = curve.find_threshold_index(cap)
            error, is_attained = curve.type1_errors[index], curve.thresholds[index] < 1
            row: dict[str, Any] = {
                "threshold": curve.thresholds[index],
                "type1_error": error,
                "mcse_type1_error": curve.estimate_type1_mcse(index),
            }
            if alternatives:
                row["power"] = curve.rates[name][index]
                row["mcse_power"] = curve.estimate_power_mcse(name, error)
            if alternatives and reference:
                row["power_no_borrowing"] = reference.interpolate_power(name, error)
                row["mcse_power_no_borrowing"] = reference.estimate_power_mcse(name, error)
            findings = _diagnose_null_trials([samples[rule][x] for x in null], cap)
            findings += [] if reference else [NO_REFERENCE()]
            findings += [] if is_attained else [UNATTAINABLE_CAP()]
            rows[name, rule] = row if is_attained else {}, combine_diagnoses(findings)
    index = pd.MultiIndex.from_tuples(rows, names=["scenario", "rule"])
    names = ["type1_error", "power", "power_no_borrowing"]
    columns = ["threshold", *(f"{prefix}{name}" for name in names for prefix in ("", "mcse_"))]
    table = pd.DataFrame([row for row, _ in rows.values()], index, columns, dtype=float)
    return table.assign(diagnosis=pd.Series([x for _, x in rows.values()], index, dtype=object))


def _borrows_nothing(samples: Mapping[Any, TrialSample]) -> bool:
    weights = np.concatenate([x["a0"][~x["failed"]] for x in samples.values()])
    return len(weights) > 0 and bool((weights == 0).all())


def _diagnose_null_trials(samples: Sequence[TrialSample], cap: float) -> list[str]:
    findings: list[str] = [FAILED_NULL_TRIALS() for sample in samples if sample["failed"].any()]
    count = int(cap * len(samples[0]["weight"]) + RATE_TOLERANCE)
    if count < MIN_NULL_REJECTIONS and not samples[0].is_enumerated:
        findings.append(FEW_NULL_REJECTIONS(count=count))
    return findings
