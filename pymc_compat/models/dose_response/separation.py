"""Transforms for separated bioassays, which a step function fits perfectly.

The likelihood then has no maximum, and falls ever more sharply at the doses beside the step as the
curve steepens. These transforms stretch those regions, where NUTS would otherwise diverge.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from pymc_compat.models.dose_response.skew_t import LOCATION_INPUT_INDEX
from pymc_compat.models.transforms import Asinh, Hyperbolic, Standardized

# The slope of `Hyperbolic` on the side on which the data do not bound a linear predictor.
UNBOUNDED_SLOPE = 10
# The log odds beyond which a linear predictor is sampled logarithmically. The second value applies
# if the step lies between two positive doses, where the predictor has a distant bound too.
LINEAR_RANGE, INTERIOR_LINEAR_RANGE = 10, 40
# The log dose ratio within which `scale` is sampled linearly, about a dose beside the step.
STEP_WIDTH = 0.02
# About the change in log odds for a unit change in the log of `scale`, without a power.
LOG_SCALE_FACTOR = 3


@dataclass(frozen=True)
class Separation:
    """The step of a bioassay with no response below it, and a full response above it.

    Attributes
    ----------
    lower, upper : float
        The positive doses beside the step. They are equal if only one exists, or if the step is at
        a group with a partial response.
    control_sign, upper_sign : int
        For the lowest dose and for `upper`: 1 if no subject responds, -1 if all do, and else 0.
    group_size : float
        The mean number of subjects at a dose.
    """

    lower: float
    upper: float
    control_sign: int
    upper_sign: int
    group_size: float

    @classmethod
    def find(cls, rows: pd.DataFrame) -> Self | None:
        """Return the step of the columns dose, events and trials; None if no step fits them."""
        groups = rows[rows["trials"] > 0].groupby("dose").sum()
        doses, events, trials = groups.reset_index().to_numpy().T
        signs = (events == 0).astype(int) - (events == trials)
        if not doses.any() or (np.diff(signs) > 0).any() or (signs == 0).sum() > 1:
            return None
        candidates = np.flatnonzero((signs <= 0) & (doses > 0))
        upper = candidates[0] if len(candidates) and signs[0] >= 0 else len(doses) - 1
        has_gap = upper > 0 and signs[upper] < 0 < signs[upper - 1] and doses[upper - 1] > 0
        return cls(doses[upper - has_gap], doses[upper], signs[0], signs[upper], trials.mean())

    def create_intercept_transform(self, unit: float) -> Any:
        """Return the transform of a link shape's intercept, of which `unit` is one log odds."""
        return pm.distributions.transforms.Chain(self._list_transforms(self.control_sign, unit))

    def create_slope_transform(self, unit: float, max_dose: float) -> Any:
        """Return the transform of a link shape's slope, to the linear predictor at `upper`."""
        return pm.distributions.transforms.Chain(
            [_LinearPredictor(self.upper, max_dose), *self._list_transforms(self.upper_sign, unit)]
        )

    def create_background_transform(self) -> Any:
        """Return the transform of the probability of a response at dose 0."""
        transforms = pm.distributions.transforms
        return transforms.Chain([transforms.logodds, *self._list_transforms(self.control_sign, 1)])

    def create_scale_transform(self, *, has_power: bool) -> Any:
        """Return the transform of ``scale``. Only a curve with a power can approach the step."""
        transforms, log_doses = pm.distributions.transforms, np.log([self.lower, self.upper])
        if has_power:
            return transforms.Chain([transforms.log, _DoubleAsinh(*log_doses)])
        if self.upper_sign == 0 or self.lower < self.upper:
            return transforms.log
        # The log of the dose over the scale has the role of a linear predictor. Its bound is where
        # a group would have one exceptional subject.
        log_size = np.log1p(self.group_size)
        bound = -log_size if self.upper_sign > 0 else np.log(log_size)
        factor = -self.upper_sign * LOG_SCALE_FACTOR
        center = factor * (log_doses[1] - bound) - 1
        return transforms.Chain(
            [transforms.log, Standardized(factor), Hyperbolic(center, UNBOUNDED_SLOPE)]
        )

    def _list_transforms(self, sign: int, unit: float) -> list[Any]:
        linear_range = INTERIOR_LINEAR_RANGE if self.lower < self.upper else LINEAR_RANGE
        # At these log odds, the group's likelihood has begun to fall.
        center = -np.log1p(self.group_size) - 1
        return [
            Standardized((sign or 1) / unit),
            Asinh(linear_range),
            Standardized(linear_range),
            Hyperbolic(center, UNBOUNDED_SLOPE if sign else 1),
        ]


class _LinearPredictor(pm.distributions.transforms.Transform):  # type: ignore[misc]
    """Sample a slope as the linear predictor at `dose`.

    The location of the slope's prior is minus the intercept over `max_dose`.
    """

    name = "predictor"

    def __init__(self, dose: float, max_dose: float) -> None:
        self.dose, self.max_dose = np.float64(dose), np.float64(max_dose)

    def forward(self, value: Any, *inputs: Any) -> Any:
        return value * self.dose - inputs[LOCATION_INPUT_INDEX] * self.max_dose

    def backward(self, value: Any, *inputs: Any) -> Any:
        return (value + inputs[LOCATION_INPUT_INDEX] * self.max_dose) / self.dose

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.full_like(value, -np.log(self.dose))


class _DoubleAsinh(pm.distributions.transforms.Transform):  # type: ignore[misc]
    """Sample the sum of the asinh of a variable's distances from two points, in `STEP_WIDTH`."""

    name = "double_asinh"

    def __init__(self, lower: float, upper: float) -> None:
        self.center, self.half_gap = (lower + upper) / 2, (upper - lower) / 2 / STEP_WIDTH

    def forward(self, value: Any, *inputs: Any) -> Any:
        return sum(map(pt.arcsinh, self._compute_distances(value)))

    def backward(self, value: Any, *inputs: Any) -> Any:
        distance = pt.tanh(value / 2) * pt.sqrt(pt.cosh(value / 2) ** 2 + self.half_gap**2)
        return self.center + STEP_WIDTH * distance

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        derivative = sum((1 + x**2) ** -0.5 for x in self._compute_distances(self.backward(value)))
        return pt.log(STEP_WIDTH / derivative)

    def _compute_distances(self, value: Any) -> list[Any]:
        return [(value - self.center) / STEP_WIDTH + sign * self.half_gap for sign in (-1, 1)]
