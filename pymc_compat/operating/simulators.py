"""Generators of the current data that replace the model's own random methods."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pymc as pm

from pymc_compat._formatting import format_names
from pymc_compat._typing import ArrayDict, FloatArray
from pymc_compat.backend.data_roles import DataRoles
from pymc_compat.backend.likelihood_terms import get_observed_data
from pymc_compat.backend.replaceable_data import (
    Shapes,
    cast_to_variable_dtype,
    find_current_only_shapes,
)
from pymc_compat.errors import InputError, ModelError

type SimulatorFunction = Callable[[ArrayDict, np.random.Generator], Mapping[str, Any]]


@runtime_checkable
class LikelihoodSimulator(Protocol):
    """Generates an observed variable for all trials at once, from its likelihood at the truth."""

    def simulate_outcomes(
        self,
        compute_log_likelihoods: Callable[[FloatArray], FloatArray],
        shape: tuple[int, ...],
        rng: np.random.Generator,
    ) -> FloatArray:
        """Return outcomes of `shape`, (trial, row, ...).

        `compute_log_likelihoods` maps such outcomes to their log densities (trial, row).
        """
        ...


@dataclass(frozen=True, eq=False)
class FunctionSimulator:
    """The function passed as ``simulator=``, with the shapes of the data it must and may return."""

    function: SimulatorFunction
    model: pm.Model
    required_shapes: Shapes
    optional_shapes: Shapes

    @classmethod
    def from_function(cls, function: Any, model: pm.Model, roles: DataRoles) -> FunctionSimulator:
        """Require the current observations, and allow the `pm.Data` that only they depend on."""
        if not callable(function):
            raise InputError(f"simulator must be a function of (truth, rng), not {function!r}.")
        observed = get_observed_data(model)
        required_shapes = {name: observed[name].shape for name in roles.current if name in observed}
        optional_shapes = find_current_only_shapes(model, roles)
        if not (required_shapes or optional_shapes):
            raise ModelError(
                f"The data of {format_names(roles.current)} cannot be replaced. Store them in "
                "pm.Data."
            )
        return cls(function, model, required_shapes, optional_shapes)

    @property
    def shapes(self) -> Shapes:
        """The shape of every array that the function may return."""
        return self.required_shapes | self.optional_shapes

    def simulate(self, values: ArrayDict, count: int, rng: np.random.Generator) -> ArrayDict:
        """Call the function once per trial. `values` have a leading axis of length 1 or `count`."""
        trials = []
        for index in range(count):
            # The function may modify its argument.
            truth = {name: np.array(value[index % len(value)]) for name, value in values.items()}
            trials.append(self._validate_output(self.function(truth, rng)))
            if trials[-1].keys() != trials[0].keys():
                raise InputError("simulator must return the same names for every trial.")
        return {name: np.stack([trial[name] for trial in trials]) for name in trials[0]}

    def _validate_output(self, output: Any) -> ArrayDict:
        names, shapes = set(output) if isinstance(output, Mapping) else set(), self.shapes
        if not names or not set(self.required_shapes) <= names <= set(shapes):
            raise InputError(
                f"simulator must return a dict with [{format_names(self.required_shapes)}] and "
                f"any of [{format_names(self.optional_shapes)}], not "
                f"{format_names(names) or type(output).__name__}."
            )
        arrays = {name: np.asarray(output[name]) for name in shapes if name in names}
        for name, array in arrays.items():
            is_finite = array.dtype.kind in "biuf" and np.isfinite(array).all()
            if array.shape != shapes[name] or not is_finite:
                raise InputError(
                    f"simulator must give {name!r} finite numbers of shape {shapes[name]}, as in "
                    f"the model, not {array!r}."
                )
        return {
            name: cast_to_variable_dtype(array, self.model[name], "simulator")
            for name, array in arrays.items()
        }
