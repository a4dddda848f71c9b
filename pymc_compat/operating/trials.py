"""The trials of each scenario: simulated, or enumerated with their probabilities."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pymc as pm

from pymc_compat._formatting import format_names
from pymc_compat._random import derive_child_seed
from pymc_compat._typing import ArrayDict, FloatArray, IntArray
from pymc_compat.backend.data_roles import DataRoles
from pymc_compat.backend.forward_simulation import ConditionedModel
from pymc_compat.backend.replaceable_data import find_data_inputs
from pymc_compat.backend.weighted_model.model import WeightedModel
from pymc_compat.errors import InputError, ModelError
from pymc_compat.operating.enumeration import MAX_COUNTS, enumerate_support
from pymc_compat.operating.scenario_consistency import complete_truth
from pymc_compat.operating.scenarios import Scenario
from pymc_compat.operating.simulators import FunctionSimulator, LikelihoodSimulator

# All trials are held in memory. These bound the result's rows, and the simulated data at 2 GB.
MAX_TRIALS, MAX_SIMULATED_VALUES = 2_000_000, 250_000_000
# Simulated trials whose range is the first box in which the enumeration looks for outcomes.
PILOT_TRIAL_COUNT = 16
# Keys of the child seeds. Stored checkpoints depend on them; `batches` uses 1 and `designs` 2.
MODEL_SEED_KEY, SIMULATOR_SEED_KEY, TRUTH_SEED_KEY = 0, 3, 4


class ScenarioTrials(NamedTuple):
    """The trials of one scenario.

    Attributes
    ----------
    data : dict of arrays of shape (trial, ...)
        The current data.
    truth : dict of arrays of shape (trial or 1, ...)
        The values that the scenario gives, and the true values of the target's variables.
    weights : array of shape (trial,)
        The probability of each trial. They sum to one.
    """

    data: ArrayDict
    truth: ArrayDict
    weights: FloatArray


@dataclass(frozen=True, eq=False)
class TrialGenerator:
    """Generates current data from `model`, or from `simulator` if there is one."""

    model: pm.Model
    weighted_model: WeightedModel
    roles: DataRoles
    target_names: Sequence[str]
    redrawn_names: Sequence[str]
    simulator: FunctionSimulator | LikelihoodSimulator | None
    seed: int

    def __post_init__(self) -> None:
        free_names, observed = self.weighted_model.free_names, self.weighted_model.observed
        if unknown := [name for name in self.redrawn_names if name not in free_names]:
            raise ModelError(
                f"redraw names {format_names(unknown)}; choose from {format_names(free_names)}."
            )
        potentials = [name for name in self.roles.current if name not in observed]
        if potentials and not isinstance(self.simulator, FunctionSimulator):
            raise ModelError(
                f"Trials cannot be simulated from the Potential {format_names(potentials)}. Write "
                "the current data as an observed variable, or store them in pm.Data and pass "
                "simulator=."
            )
        if self.roles.diagnosis:
            raise ModelError(f"Trials cannot be simulated: {self.roles.diagnosis}.")

    def complete_scenario(self, scenario: Scenario) -> Scenario:
        """Add the required true values that follow from those of the scenario's Deterministics."""
        conditioned = self._condition_model(scenario, scenario.draw_truth(1, self.seed))
        required = conditioned.find_missing_values([*self._generated_names, *self.target_names])
        missing = [name for name in required if name not in self.redrawn_names]
        return complete_truth(self.weighted_model, scenario, missing) if missing else scenario

    def simulate_trials(
        self, scenarios: Mapping[Any, Scenario], n_trials: int
    ) -> dict[Any, ScenarioTrials]:
        """Simulate `n_trials` trials in each scenario."""
        if isinstance(self.simulator, FunctionSimulator):
            trial_size = sum(map(math.prod, self.simulator.shapes.values()))
        else:
            trial_size = sum(self.weighted_model.observed[name].size for name in self.roles.current)
        total = n_trials * len(scenarios)
        if total > MAX_TRIALS or total * trial_size > MAX_SIMULATED_VALUES:
            raise InputError(
                f"{total:,} trials of {trial_size:,} observations exceed the limits of "
                f"{MAX_TRIALS:,} trials and {MAX_SIMULATED_VALUES:,} values. Lower n_trials, or "
                "run fewer scenarios at a time."
            )
        return {
            name: self._simulate_scenario(scenario, index, n_trials)
            for index, (name, scenario) in enumerate(scenarios.items())
        }

    def enumerate_trials(
        self, scenarios: Mapping[Any, Scenario]
    ) -> dict[Any, ScenarioTrials] | None:
        """Return the outcomes of each scenario; None unless the current data are a few counts."""
        has_random_truth = any(scenario.random_values for scenario in scenarios.values())
        if self.simulator or self.redrawn_names or has_random_truth:
            return None
        observed = {name: self.weighted_model.observed[name] for name in self.roles.current}
        count = sum(x[self._get_current_rows(name)].size for name, x in observed.items())
        if count > MAX_COUNTS or any("float" in self.model[name].dtype for name in observed):
            return None
        trials = {}
        for index, (name, scenario) in enumerate(scenarios.items()):
            if (outcomes := self._enumerate_scenario(scenario, index)) is None:
                return None
            trials[name] = outcomes
        return trials if sum(len(x.weights) for x in trials.values()) <= MAX_TRIALS else None

    @property
    def _generated_names(self) -> Sequence[str]:
        """The variables that are drawn from the model, other than those of the target."""
        return self.redrawn_names if self.simulator else self.roles.current

    def _simulate_scenario(self, scenario: Scenario, index: int, count: int) -> ScenarioTrials:
        truth = scenario.draw_truth(count, derive_child_seed(self.seed, TRUTH_SEED_KEY, index))
        conditioned = self._condition_model(scenario, truth)
        draws = conditioned.draw_variables(
            list(dict.fromkeys([*self._generated_names, *self.target_names])),
            self.redrawn_names,
            count,
            derive_child_seed(self.seed, MODEL_SEED_KEY, index),
        )
        generated = {name: draws[name] for name in self._generated_names}
        rng = np.random.default_rng(derive_child_seed(self.seed, SIMULATOR_SEED_KEY, index))
        if isinstance(self.simulator, FunctionSimulator):
            data = {name: value[None] for name, value in scenario.data.items()}
            generated = self.simulator.simulate(data | truth | generated, count, rng)
        elif self.simulator:
            conditioned = replace(conditioned, values={**conditioned.values, **generated})
            generated = {
                name: self.simulator.simulate_outcomes(
                    partial(_compute_term_rows, conditioned, name),
                    (count, *self.weighted_model.observed[name].shape),
                    rng,
                )
                for name in self.roles.current
            }
        self._restore_historical_rows(generated, scenario)
        targets = {name: draws[name] for name in self.target_names}
        return ScenarioTrials(generated, targets | truth, np.full(count, 1 / count))

    def _enumerate_scenario(self, scenario: Scenario, index: int) -> ScenarioTrials | None:
        pilot = self._simulate_scenario(scenario, index, PILOT_TRIAL_COUNT)
        if any(np.ptp(values, axis=0).any() for values in pilot.truth.values()):
            return None  # The target is a function of the data.
        conditioned = self._condition_model(scenario, scenario.draw_truth(1, self.seed))
        rows = {name: self._get_current_rows(name) for name in pilot.data}
        parts = [x[:, rows[name]] for name, x in pilot.data.items()]
        edges = np.cumsum([part[0].size for part in parts])[:-1]

        def build_data(counts: IntArray) -> ArrayDict:
            data = {name: x[:1].repeat(len(counts), axis=0) for name, x in pilot.data.items()}
            for name, part, columns in zip(data, parts, np.hsplit(counts, edges), strict=True):
                data[name][:, rows[name]] = columns.reshape(-1, *part.shape[1:])
            return data

        def compute_probabilities(counts: IntArray) -> FloatArray:
            terms = conditioned.compute_row_log_likelihoods(build_data(counts))
            return np.exp(sum(x[:, rows[name]].sum(axis=1) for name, x in terms.items()))

        start = np.hstack([part.reshape(PILOT_TRIAL_COUNT, -1) for part in parts], dtype=np.int64)
        if (support := enumerate_support(compute_probabilities, start)) is None:
            return None
        truth = {name: values[:1] for name, values in pilot.truth.items()}
        return ScenarioTrials(build_data(support[0]), truth, support[1])

    def _condition_model(self, scenario: Scenario, truth: ArrayDict) -> ConditionedModel:
        observed = self.weighted_model.observed | scenario.data
        data = {name: x[None] for name, x in observed.items() if name not in self.roles.current}
        return ConditionedModel(self.model, data | self._center_intercepts(truth), scenario.label)

    def _center_intercepts(self, truth: ArrayDict) -> ArrayDict:
        """Convert Bambi's intercepts from the reported scale to that of its PyMC model."""
        model, count = self.weighted_model, max(map(len, truth.values()), default=1)
        if truth.keys().isdisjoint(model.intercept_offsets):
            return truth
        free_values = {
            name: np.broadcast_to(truth.get(name, np.nan), (count, *model.variable_shapes[name]))
            for name in model.free_names
        }
        centered = model.shift_intercepts(free_values, 1, batch_ndim=1)
        return truth | {name: centered[name] for name in model.intercept_offsets if name in truth}

    def _get_current_rows(self, name: str) -> Any:
        mask = self.roles.current_masks[name]
        return ... if mask is None else mask

    def _restore_historical_rows(self, generated: ArrayDict, scenario: Scenario) -> None:
        """Overwrite the historical rows of the terms that also have current rows."""
        fixed = self.weighted_model.observed | self.weighted_model.data | scenario.data
        for term, mask in self.roles.current_masks.items():
            if mask is None:
                continue
            for name in generated.keys() & {term, *find_data_inputs(self.model, [term])}:
                if fixed[name].shape[:1] != mask.shape:
                    raise ModelError(
                        f"{name!r} has shape {fixed[name].shape}, so the mask of the "
                        f"{len(mask)} rows of {term!r} cannot select its current rows."
                    )
                generated[name][:, ~mask] = fixed[name][~mask]


def _compute_term_rows(model: ConditionedModel, name: str, outcomes: FloatArray) -> FloatArray:
    return model.compute_row_log_likelihoods({name: outcomes})[name]
