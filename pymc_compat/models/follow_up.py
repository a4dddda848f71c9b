"""Simulate the accrual, follow-up and dropout of a time-to-event trial."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat._validation import validate_number
from pymc_compat.errors import InputError, ModelError

# Each step halves the interval of an event time, to 6e-8 of the subject's follow-up in all.
BISECTION_STEPS = 24


@dataclass(frozen=True)
class FollowUp:
    """The censoring of a trial, to pass as ``simulator=`` with a `cure_rate` model.

    Subjects enter uniformly over the accrual period, and the trial ends `duration` after the last
    could enter. Event times follow the model's survival function at the scenario's true values and
    each subject's covariates. Times are in the units of the model's data.

    Parameters
    ----------
    duration : float
        The follow-up after accrual ends, which is the least for any subject who does not drop out.
    accrual : float, default 0
        The length of the accrual period.
    dropout_rate : float, default 0
        The constant hazard of dropping out, which is independent of the event.

    Examples
    --------
    >>> import pymc_compat as pc
    >>> pc.models.FollowUp(3, accrual=2, dropout_rate=0.05)
    FollowUp(duration=3, accrual=2, dropout_rate=0.05)
    """

    duration: float
    accrual: float = 0.0
    dropout_rate: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if validate_number(value, name) < 0:
                raise InputError(f"{name} must not be negative, but is {value!r}.")
        if self.duration + self.accrual == 0:
            raise InputError("duration or accrual must be positive, or no subject is followed.")

    def simulate_outcomes(
        self,
        compute_log_likelihoods: Callable[[FloatArray], FloatArray],
        shape: tuple[int, ...],
        rng: np.random.Generator,
    ) -> FloatArray:
        """Return a time and an event indicator for each trial and subject.

        The likelihood of censoring at a time, relative to censoring at 0, is the survival function.
        Event times invert it by bisection.
        """
        if shape[2:] != (2,):
            raise ModelError(
                "FollowUp needs current data with a time and an event indicator in each row, as in "
                f"pc.models.cure_rate, but they have shape {shape[1:]}."
            )
        size = shape[:2]
        censoring = self.duration + self.accrual * rng.random(size)
        if self.dropout_rate:
            censoring = np.minimum(censoring, rng.exponential(1 / self.dropout_rate, size))

        def compute_log_survival(times: FloatArray) -> FloatArray:
            return compute_log_likelihoods(np.stack([times, np.zeros(size)], axis=-1))

        lower, upper = np.zeros(size), censoring
        levels = compute_log_survival(lower) - rng.standard_exponential(size)
        if not np.isfinite(levels).all():
            raise InputError(
                "FollowUp cannot simulate: the likelihood is 0 or NaN at a scenario's true values. "
                "Check that its hazards are positive."
            )
        has_event = compute_log_survival(censoring) < levels
        for _ in range(BISECTION_STEPS):
            middle = (lower + upper) / 2
            is_past = compute_log_survival(middle) < levels
            lower, upper = np.where(is_past, lower, middle), np.where(is_past, middle, upper)
        return np.stack([np.where(has_event, upper, censoring), has_event], axis=-1)
