"""Designs: the scenarios that fix the same data, and so give a trial the same posterior."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pymc_compat._formatting import format_names
from pymc_compat._random import derive_child_seed
from pymc_compat._typing import ArrayDict
from pymc_compat.backend.data_roles import DataRoles
from pymc_compat.backend.sampling.chains import SamplerSettings
from pymc_compat.backend.weighted_model.inputs import ModelInputs
from pymc_compat.backend.weighted_model.model import WeightedModel
from pymc_compat.borrowing.rules.fixed import FixedWeightRule
from pymc_compat.borrowing.rules.problem import (
    BorrowingProblem,
    GainSettings,
    create_trials,
    set_weights,
)
from pymc_compat.borrowing.rules.protocol import BorrowingRule, PreparedRule
from pymc_compat.borrowing.scalars import ScalarSelection
from pymc_compat.errors import InputError
from pymc_compat.inference.escalation import NO_SUPPORT
from pymc_compat.operating.drift import estimate_historical_medians
from pymc_compat.operating.scenarios import Scenario
from pymc_compat.operating.trials import ScenarioTrials

MAX_PILOT_TRIALS = 4
# The key of the child seed; see `trials`.
DESIGN_SEED_KEY = 2


@dataclass(frozen=True, eq=False)
class Design:
    """The scenarios that give the same values `data` to `pm.Data` and historical observations."""

    model: WeightedModel
    data: ArrayDict
    scenario_names: list[Any]

    def create_inputs(self, current_data: ArrayDict) -> ModelInputs:
        """Return the inputs of trials with these data, of shape (trial, ...)."""
        fixed = {name: values[None] for name, values in self.data.items()}
        count = len(next(iter(current_data.values())))
        return create_trials(self.model, count, fixed | current_data)


class PreparedDesign(NamedTuple):
    """The prepared rules of a design, and posterior medians by label given its history alone."""

    rules: Mapping[str, PreparedRule]
    historical_medians: Mapping[str, float]


def group_designs(model: WeightedModel, scenarios: Mapping[Any, Scenario]) -> list[Design]:
    """Return the designs in order of first occurrence."""
    designs: dict[Any, Design] = {}
    for name, scenario in scenarios.items():
        key = frozenset((label, values.tobytes()) for label, values in scenario.data.items())
        designs.setdefault(key, Design(model, scenario.data, [])).scenario_names.append(name)
    return list(designs.values())


def create_problems(
    designs: Sequence[Design],
    trials: Mapping[Any, ScenarioTrials],
    roles: DataRoles,
    settings: SamplerSettings,
    gain: GainSettings,
    seed: int,
) -> list[BorrowingProblem]:
    """Return each design's problem, with the most probable trials of a few scenarios as pilots."""
    problems = []
    for index, design in enumerate(designs):
        names, model = design.scenario_names, design.model
        positions = np.linspace(0, len(names) - 1, min(len(names), MAX_PILOT_TRIALS)).round()
        selected = [trials[names[int(position)]] for position in positions]
        pilots = {
            name: np.array([item.data[name][item.weights.argmax()] for item in selected])
            for name in selected[0].data
        }
        start = {name: x[0] for name, x in selected[0].truth.items() if name in model.free_names}
        problem_seed = derive_child_seed(seed, DESIGN_SEED_KEY, index)
        inputs = design.create_inputs(pilots)
        problems.append(BorrowingProblem(model, roles, inputs, problem_seed, settings, start, gain))
    return problems


def prepare_design(
    rules: Mapping[str, BorrowingRule],
    drift_candidates: ScalarSelection,
    job: tuple[Any, BorrowingProblem],
) -> PreparedDesign:
    """Do the work that all the trials of a design share. `job` names one of its scenarios."""
    scenario_name, problem = job
    borrows = any(rule != FixedWeightRule(0) for rule in rules.values())
    if borrows and _has_impossible_history(problem):
        raise InputError(
            f"In scenario {scenario_name!r}, the historical data "
            f"{format_names(problem.roles.historical)} have probability 0 at every parameter "
            "value that was tried, so no rule can borrow them. Check that they lie within the "
            "support of their distribution."
        )
    prepared = {name: rule.prepare(problem) for name, rule in rules.items()}
    return PreparedDesign(prepared, estimate_historical_medians(problem, drift_candidates))


def _has_impossible_history(problem: BorrowingProblem) -> bool:
    model, history = problem.model, set_weights(problem.pilot_trials[:1], 1, current=0)
    if np.isfinite(model.compute_log_posterior(model.initial_point[None], history)).all():
        return False
    return problem.engine.fit(history, problem.seed, min_ess=1)[0].diagnosis.has_code(NO_SUPPORT)
