"""A user's function that selects the weight of each trial."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from pymc_compat._diagnostics import NO_DIAGNOSIS, Diagnosis, combine_diagnoses
from pymc_compat._random import derive_child_seed
from pymc_compat._typing import ArrayDict, FloatArray
from pymc_compat._validation import validate_power_weights
from pymc_compat.backend.weighted_model.inputs import ModelInputs
from pymc_compat.borrowing.picklable_callable import PicklableCallable
from pymc_compat.borrowing.rules.block import RuleBlock, to_posterior_dataset
from pymc_compat.borrowing.rules.fixed import FAILED_SELECTION, WeightSelection
from pymc_compat.borrowing.rules.problem import BorrowingProblem, set_weights
from pymc_compat.errors import EstimationError, InputError
from pymc_compat.inference.batch import Precision
from pymc_compat.inference.engine import InferenceEngine


class SimulatedTrial:
    """What a borrowing rule of your own is given, for a simulated trial or the real one.

    Attributes
    ----------
    data : dict of arrays
        Every observed variable by name, and any `pm.Data` that the scenario or simulator set.
    """

    def __init__(self, engine: InferenceEngine, trial: ModelInputs, seed: int) -> None:
        values = engine.model.observed | {name: array[0] for name, array in trial.data.items()}
        self.data: ArrayDict = {name: np.array(array) for name, array in values.items()}
        self._engine, self._trial, self._seed = engine, trial, seed
        self._diagnosis = NO_DIAGNOSIS

    def posterior(self, a0: float) -> xr.Dataset:
        """Return draws from this trial's posterior at a weight, with dimensions chain and draw."""
        inputs = set_weights(self._trial, _validate_weight(a0))
        (fit,) = self._engine.sample(inputs, self._seed)
        self._diagnosis = combine_diagnoses([self._diagnosis, fit.diagnosis])
        if fit.failed:
            raise EstimationError(f"The fit at a0 = {a0:g} failed: {fit.diagnosis}.")
        return to_posterior_dataset(fit, self._engine.settings.chains)

    def _select_weight(self, rule: PicklableCallable) -> tuple[float, Diagnosis]:
        """Call `rule`. If a fit that it requested failed, the weight is NaN."""
        try:
            return _validate_weight(rule.function(self)), self._diagnosis
        except EstimationError as error:
            return np.nan, FAILED_SELECTION(message=str(error).partition("\n")[0])


def _validate_weight(a0: Any) -> float:
    if a0 is None or np.size(a0) != 1:
        raise InputError(f"A rule must give one weight between 0 and 1, not {a0!r}.")
    return float(validate_power_weights(a0)[0])


@dataclass(frozen=True)
class FunctionRule:
    """A power prior whose weight is the result of a function of a `SimulatedTrial`."""

    callable: PicklableCallable

    @property
    def name(self) -> str:
        """The name of the function."""
        return str(getattr(self.callable.function, "__name__", "function"))

    @property
    def description(self) -> str:
        """The rule and its function."""
        return f"a power prior with the weight that the function {self.name} returns"

    def prepare(self, problem: BorrowingProblem) -> PreparedFunctionRule:
        """Bind the function to the problem's engine."""
        return PreparedFunctionRule(problem.engine, self.callable)


@dataclass(frozen=True, eq=False)
class PreparedFunctionRule:
    """Calls the function on each trial, and then fits all trials at their weights."""

    engine: InferenceEngine
    callable: PicklableCallable

    def select_weights(self, trials: ModelInputs, seed: int, precision: Precision) -> FloatArray:
        """Return the weights that `iterate_blocks` uses, without the final fits."""
        del precision
        return self._select(trials, seed).a0

    def iterate_blocks(
        self, trials: ModelInputs, seed: int, precision: Precision
    ) -> Iterator[RuleBlock]:
        """Yield the posterior of each trial."""
        return self._select(trials, seed).iterate_blocks(self.engine, trials, seed, precision)

    def _select(self, trials: ModelInputs, seed: int) -> WeightSelection:
        a0, diagnoses = np.empty(len(trials)), []
        for index in range(len(trials)):
            trial = SimulatedTrial(self.engine, trials[index], derive_child_seed(seed, 1, index))
            a0[index], diagnosis = trial._select_weight(self.callable)
            diagnoses.append(diagnosis)
        return WeightSelection(a0, np.zeros(len(trials)), diagnoses)
