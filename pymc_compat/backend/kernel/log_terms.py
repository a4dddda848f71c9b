"""The log kernel of a PyMC model, or selected terms of it, compiled once."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from pymc_compat._formatting import format_names
from pymc_compat._typing import ArrayMapping, FloatArray
from pymc_compat.backend.graphs import build_log_kernel_graph, get_term_names
from pymc_compat.backend.kernel.alignment import extract_model_arrays
from pymc_compat.backend.vectorized_function import (
    BatchedFunction,
    SharedValues,
    compile_batched_function,
)
from pymc_compat.errors import ModelError


@dataclass(frozen=True, eq=False)
class LogTerms:
    """A sum of a model's log densities, as a function of draws. See `compile_log_terms`."""

    model: Any
    function: BatchedFunction

    def __call__(self, draws: xr.Dataset, data: SharedValues | None = None) -> FloatArray:
        """Evaluate at draws with dimensions (chain, draw, ...); the result is ordered by chain."""
        names = self.function.inputs or [rv.name for rv in self.model.free_RVs]
        return self.evaluate_arrays(extract_model_arrays(self.model, draws, names), data)

    def evaluate_arrays(self, arrays: ArrayMapping, data: SharedValues | None = None) -> FloatArray:
        """Evaluate at arrays of shape (n_draws, *shape) that are already in the model's order."""
        (values,) = self.function(arrays, data)
        values[np.isnan(values)] = -np.inf
        for name, variable in self.function.inputs.items():
            if np.issubdtype(variable.dtype, np.integer):
                values[(arrays[name] % 1 != 0).reshape(len(values), -1).any(axis=1)] = -np.inf
        return values


def compile_log_terms(model: Any, terms: Iterable[str] | None = None) -> LogTerms:
    """Compile the sum of some of a model's terms, on the constrained scale, with no Jacobian.

    The result is minus infinity, draw by draw, outside the support. It reads the model's
    `pm.Data` at each call. The compiled function is cached.

    Parameters
    ----------
    model : pymc.Model
        Any model with a log density.
    terms : iterable of str, optional
        Names of free variables, observed variables and Potentials. All of them by default, which
        gives the log kernel.
    """
    term_names = get_term_names(model)
    selected = term_names if terms is None else list(terms)
    if unknown := [name for name in selected if name not in term_names]:
        raise ModelError(
            f"The model has no random variable or Potential named {format_names(unknown)}. "
            f"Choose from {format_names(term_names)}."
        )
    return LogTerms(
        model, compile_batched_function(model, build_log_kernel_graph, tuple(sorted(selected)))
    )
