"""Solve for the free variables of a scenario, given the values of its Deterministics."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import least_squares

from pymc_compat._formatting import format_names
from pymc_compat._typing import ArrayDict, BoolArray, FloatArray
from pymc_compat.backend.forward_simulation import ConditionedModel
from pymc_compat.backend.weighted_model.inputs import ModelInputs
from pymc_compat.backend.weighted_model.model import WeightedModel
from pymc_compat.borrowing.rules.problem import create_trials
from pymc_compat.errors import InputError
from pymc_compat.operating.scenarios import Scenario

# Values that are rounded to 4 significant digits agree.
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-3, 1e-6
# The search for the free variables that a scenario omits starts at these multiples of a random
# offset from the initial point. The distant starts detect a second solution, as of x**2 = 4.
START_MULTIPLES = np.array([1, -1, 3, -3, 30, -30])
# A solution is rounded to this many decimals, unless that adds more than rounding error to a
# residual. A scenario on the margin of a decision then stays null.
SOLUTION_DECIMALS, ROUNDING_RESIDUAL = 12, 1e-11


def require_consistent_truth(model: WeightedModel, scenario: Scenario) -> None:
    """Raise `InputError` if no value of the free variables gives all the scenario's true values.

    A Deterministic may have a value that the model cannot produce, to simulate a misspecified
    model, unless the scenario also gives all its inputs. Of random values, one draw is checked.
    """
    truth = {name: values[0] for name, values in scenario.draw_truth(1, 0).items()}
    names = [name for name in truth if name not in model.free_names]
    if not names or len(truth) == 1:
        return
    inputs = _create_inputs(model, scenario)
    free_values = {name: x for name, x in truth.items() if name not in names}
    unconstrained = _Equations(model, inputs, truth, {})
    equations = _Equations(model, inputs, truth, free_values)
    if equations.has_solution(names):
        return
    names = [
        x for x in names if not equations.find_unknowns([x]) or unconstrained.has_solution([x])
    ]
    if not equations.has_solution(names):
        conflicting = [name for name in names if not equations.has_solution([name])] or names
        raise InputError(
            f"{scenario.label} is contradictory: the model cannot give the Deterministic "
            f"{format_names(conflicting)} its stated value, given the values of "
            f"{format_names(truth)}. Correct a value, or omit one that the others determine."
        )


def complete_truth(model: WeightedModel, scenario: Scenario, missing: Sequence[str]) -> Scenario:
    """Add those free variables in `missing` for which the scenario's values have one solution."""
    fixed = {name: x for name, x in scenario.truth.items() if name in model.free_names}
    random_names = {value.name for value in scenario.random_values}
    constants = {name: x for name, x in fixed.items() if name not in random_names}
    equations = _Equations(model, _create_inputs(model, scenario), scenario.truth, constants)
    unknowns = {
        name: set(equations.find_unknowns([name]))
        for name in scenario.truth
        if name not in fixed and name not in random_names
    }
    names = [x for x in unknowns if unknowns[x] & set(missing) and not unknowns[x] & random_names]
    solved = equations.find_unique_values(names) if names else {}
    return replace(scenario, truth=scenario.truth | {x: solved[x] for x in missing if x in solved})


def _create_inputs(model: WeightedModel, scenario: Scenario) -> ModelInputs:
    return create_trials(model, 1, {name: x[None] for name, x in scenario.data.items()})


@dataclass(frozen=True, eq=False)
class _Equations:
    """Deterministics equal to their values in `truth`, with the free variables `fixed`."""

    model: WeightedModel
    inputs: ModelInputs
    truth: ArrayDict
    fixed: ArrayDict

    def find_unknowns(self, names: Sequence[str]) -> list[str]:
        """Return the free variables, other than `fixed`, on which `names` depend."""
        return ConditionedModel(self.model.pymc_model, self.fixed, "").find_missing_values(names)

    def has_solution(self, names: Sequence[str]) -> bool:
        """Return whether all `names` can have their values; True if an unknown is discrete."""
        if not names or (self._mark_unknowns(names) & self.model.graph.is_discrete).any():
            return True
        residuals = (self._compute_residuals(x, names) for x in self._iterate_fits(names))
        return any(not (np.abs(x) > 1).any() for x in residuals)

    def find_unique_values(self, names: Sequence[str]) -> ArrayDict:
        """Return the unknowns of `names` that have the same value in every solution found."""
        is_unknown = self._mark_unknowns(names)
        is_underdetermined = is_unknown.sum() > sum(self.truth[name].size for name in names)
        if is_underdetermined or (is_unknown & self.model.graph.is_discrete).any():
            return {}

        def compute_error(values: ArrayDict) -> float:
            return float(np.abs(self._compute_residuals(values, names)).max())

        solutions = [x for x in self._iterate_fits(names) if compute_error(x) <= 1]
        if len(solutions) < 2:
            return {}
        best = min(solutions, key=compute_error)
        # Adding 0 replaces -0.0.
        rounded = {name: x.round(SOLUTION_DECIMALS) + 0 for name, x in best.items()}
        if compute_error(rounded) <= compute_error(best) + ROUNDING_RESIDUAL:
            best = rounded
        return {
            name: np.asarray(best[name][0])
            for name in self.find_unknowns(names)
            if all(np.allclose(x[name], best[name], RELATIVE_TOLERANCE, 1e-12) for x in solutions)
        }

    def _mark_unknowns(self, names: Sequence[str]) -> BoolArray:
        is_unknown = np.zeros(self.model.dimension, bool)
        for name in self.find_unknowns(names):
            is_unknown[self.model.graph.columns[name]] = True
        return is_unknown

    def _iterate_fits(self, names: Sequence[str]) -> Iterator[ArrayDict]:
        """Yield the free variables, with a leading axis of 1, that least squares reaches."""
        model, is_unknown = self.model, self._mark_unknowns(names)

        def compute_free_values(offsets: FloatArray) -> ArrayDict:
            point = model.initial_point.copy()
            point[is_unknown] += offsets
            variables = model.compute_variables(point[None], self.inputs, model.free_names)
            return {name: x[0] for name, x in variables.items()}

        def compute_finite_residuals(offsets: FloatArray) -> FloatArray:
            residuals = self._compute_residuals(compute_free_values(offsets), names)
            return np.asarray(np.nan_to_num(residuals).clip(-1e30, 1e30))

        if not is_unknown.any():
            yield compute_free_values(np.empty(0))
            return
        offsets = np.random.default_rng(0).uniform(0.3, 1, (len(START_MULTIPLES), is_unknown.sum()))
        for start in START_MULTIPLES[:, None] * offsets:
            fit = least_squares(compute_finite_residuals, start, xtol=1e-15)
            yield compute_free_values(fit.x)

    def _compute_residuals(self, free_values: ArrayDict, names: Sequence[str]) -> FloatArray:
        """Return the differences from `truth`, in units of the tolerance; NaN where undefined."""
        points = self.model.to_points(free_values | {k: x[None] for k, x in self.fixed.items()})
        residuals = [
            (values[0, 0] - self.truth[name]).ravel()
            / (RELATIVE_TOLERANCE * np.abs(self.truth[name]).ravel() + ABSOLUTE_TOLERANCE)
            for name, values in self.model.compute_variables(points, self.inputs, names).items()
        ]
        return np.concatenate(residuals)
