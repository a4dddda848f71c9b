"""A normalizing flow of one-coordinate transforms, selected greedily by BIC.

Each transform has a triangular Jacobian, so a density fitted to the transformed draws gives a
normalized density of the original ones.
"""

import heapq
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import Self

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.numerics.density.multivariate.conditional_affine import (
    CHI_SQUARED_THRESHOLD,
    ConditionalAffineFitter,
    ConditionalAffineTransform,
)
from pymc_compat.numerics.density.multivariate.monotone_transform import (
    MonotoneTransform,
    build_log_transform,
    fit_monotone_transform,
)
from pymc_compat.numerics.density.multivariate.sample import MultivariateSample

type FlowStep = ConditionalAffineTransform | MonotoneTransform

# Passes over all the candidate steps. Heuristic limit on the fitting time.
_MAX_PASSES = 2
# The quantile skewness (5%, 50%, 95%) above which a coordinate is transformed before the search.
# Heuristic.
_SKEWNESS_THRESHOLD = 0.1


class _StepKind(Enum):
    MONOTONE = auto()
    CONDITIONAL_AFFINE = auto()
    # A monotone transform of the residual from a linear regression on the other coordinates.
    RESIDUAL_MONOTONE = auto()


@dataclass(frozen=True, eq=False)
class NormalizingFlow:
    """The map `matrix @ (x - center)`, then the `steps`, each with the mean of its output."""

    center: FloatArray
    matrix: FloatArray
    steps: tuple[tuple[FlowStep, float], ...] = ()

    @property
    def n_parameters(self) -> int:
        """The number of fitted parameters in the steps."""
        return sum(step.n_parameters for step, _ in self.steps)

    def __call__(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the transformed points, of shape (dimension, n), and the log Jacobian."""
        points = self.matrix @ (points - self.center[:, None])
        total_log_jacobian = np.full(points.shape[1], np.linalg.slogdet(self.matrix)[1])
        for step, mean in self.steps:
            coordinate, log_jacobian = step(points)
            points[step.axis] = (coordinate - mean).clip(-1e30, 1e30)
            total_log_jacobian += log_jacobian
        return points, total_log_jacobian


@dataclass(frozen=True, eq=False)
class _SearchState:
    """A partial flow, the sample that it outputs, and its mean log Jacobian less a BIC penalty."""

    flow: NormalizingFlow
    sample: MultivariateSample
    penalized_log_jacobian: float = 0.0

    @cached_property
    def score(self) -> float:
        """The penalized mean log likelihood of a normal fit, up to a constant."""
        covariance = (self.sample.points * self.sample.weights) @ self.sample.points.T
        return self.penalized_log_jacobian - float(np.linalg.slogdet(covariance)[1]) / 2

    @cached_property
    def affine_fitter(self) -> ConditionalAffineFitter:
        return ConditionalAffineFitter(self.sample)

    def fit_step(self, kind: _StepKind, axis: int) -> Self:
        """Return the state after a step of this `kind`, or this state if none is significant."""
        if kind is _StepKind.CONDITIONAL_AFFINE:
            step = self.affine_fitter.fit_nonlinear(axis)
            return self.append_step(step) if step.n_parameters else self
        state = self
        if kind is _StepKind.RESIDUAL_MONOTONE:
            state = self.append_step(self.affine_fitter.fit_linear(axis))
        if _is_normal(state.sample, axis):
            return self
        return state.append_step(fit_monotone_transform(state.sample, axis))

    def append_step(self, step: FlowStep) -> Self:
        weights, size = self.sample.weights, self.sample.effective_size
        coordinate, log_jacobian = step(self.sample.points)
        points, mean = self.sample.points.copy(), float(coordinate @ weights)
        points[step.axis] = coordinate - mean
        penalty = step.n_parameters * np.log(size) / size / 2
        return type(self)(
            replace(self.flow, steps=(*self.flow.steps, (step, mean))),
            self.sample.with_points(points),
            self.penalized_log_jacobian + log_jacobian @ weights - penalty,
        )


def fit_flow(
    sample: MultivariateSample, linear_flow: NormalizingFlow, *, try_deskewing: bool = True
) -> NormalizingFlow:
    """Extend `linear_flow` greedily.

    With `try_deskewing`, a second search starts from monotone transforms of the skewed
    coordinates, and the flow with the higher score is returned.
    """
    start = deskewed = _SearchState(linear_flow, sample.with_points(linear_flow(sample.points)[0]))
    if not try_deskewing:
        return _search_greedily(start).flow
    origin = -linear_flow.matrix @ linear_flow.center
    low, median, high = np.quantile(start.sample.points, [0.05, 0.5, 0.95], axis=1)
    is_skewed = abs(high + low - 2 * median) > _SKEWNESS_THRESHOLD * (high - low)
    for axis in np.flatnonzero(is_skewed).tolist():
        # A positive, right-skewed coordinate is probably a scale, whose funnel closes at zero.
        minimum = start.sample.points[axis].min()
        if 0 < minimum - origin[axis] < median[axis] - minimum and median[axis] < 0:
            step = build_log_transform(deskewed.sample, axis, origin[axis])
            deskewed = deskewed.append_step(step)
        deskewed = deskewed.fit_step(_StepKind.MONOTONE, axis)
    results = map(_search_greedily, dict.fromkeys([start, deskewed]))
    return max(results, key=lambda state: state.score).flow


def _search_greedily(state: _SearchState) -> _SearchState:
    """Append the step that raises the score most, until none raises it.

    The search is lazy: an improvement seldom grows after another step, so an outdated one is
    recomputed only when it reaches the front of the priority queue.
    """
    candidates = [(kind, axis) for kind in _StepKind for axis in range(len(state.sample.points))]
    for _ in range(_MAX_PASSES):
        initial_state = state
        queue = [(-np.inf, index) for index in range(len(candidates))]
        successors: dict[int, _SearchState] = {}
        while queue:
            _, index = heapq.heappop(queue)
            if index in successors:
                state, successors = successors[index], {}
            elif (successor := state.fit_step(*candidates[index])).score > state.score:
                successors[index] = successor
                heapq.heappush(queue, (state.score - successor.score, index))
        if state is initial_state:
            break
    return state


def _is_normal(sample: MultivariateSample, axis: int) -> bool:
    """Apply the Jarque-Bera test to a centered coordinate, to skip fitting where it is normal."""
    x, weights = sample.points[axis], sample.weights
    squares = x * x
    variance = squares @ weights
    skewness = (squares * x) @ weights / variance**1.5
    kurtosis = (squares * squares) @ weights / variance**2 - 3
    statistic = sample.effective_size * (skewness**2 / 6 + kurtosis**2 / 24)
    return bool(statistic < CHI_SQUARED_THRESHOLD)
