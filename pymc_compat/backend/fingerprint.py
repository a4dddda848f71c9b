"""Identify a model, both across processes and between two calls in one process.

A `ModelFingerprint` is portable: it holds the model's values at a few points, and saved sweeps and
checkpoints store functions of it. It takes a graph rewrite per term to compute, and misses a change
that does not alter those values, so the cache instead compares a `ModelState`, which is exact and
cheap but relies on object identity.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import pymc as pm
from numpy.typing import ArrayLike
from pytensor.compile import SharedVariable
from pytensor.graph import graph_inputs

from pymc_compat._typing import FloatArray
from pymc_compat.backend.graphs import Point, get_term_names
from pymc_compat.backend.initial_points import N_PROBE_POINTS, compute_initial_points
from pymc_compat.backend.interpreted_function import build_evaluator
from pymc_compat.backend.model_transforms import (
    build_log_likelihood,
    copy_model,
    rebuild_model_without_terms,
)

# Version 1 checkpoints store a hash of text with this prefix and format, so neither may change.
_LOG_DENSITY_PREFIX = "log_density_of_"
# Ten significant digits omit the last ones, which differ between processors.
_VALUE_FORMAT = ".10g"


@dataclass(frozen=True, eq=False)
class ModelFingerprint:
    """The log density of each term of a model, and each Deterministic, at a few points.

    Attributes
    ----------
    term_names : sequence of str
        The random variables and Potentials.
    values : sequence of dict
        For each point, the values by name, in alphabetical order.
    """

    term_names: Sequence[str]
    values: Sequence[Point]

    def get_values(self, name: str) -> FloatArray:
        """Return the Deterministic `name` at each point."""
        return np.array([values[name] for values in self.values])

    def sum_log_densities(self) -> FloatArray:
        """Return the log kernel at each point."""
        terms = [self.get_values(_LOG_DENSITY_PREFIX + name) for name in self.term_names]
        return np.asarray(np.sum(terms, axis=0))

    def format_values(self) -> list[dict[str, list[str]]]:
        """Return `values` as rounded text, for hashing."""
        return [
            {name: [format(x, _VALUE_FORMAT) for x in np.ravel(array)] for name, array in items}
            for items in map(dict.items, self.values)
        ]


def compute_fingerprint(
    model: pm.Model, points: Sequence[Mapping[str, ArrayLike]] | None = None
) -> ModelFingerprint:
    """Evaluate `model` at `points`: by default, seeded perturbations of its initial point."""
    term_names = get_term_names(model)
    draft = copy_model(model)
    with draft:
        for name in term_names:
            pm.Deterministic(_LOG_DENSITY_PREFIX + name, build_log_likelihood(draft, [name]))
    extended = rebuild_model_without_terms(draft, model, without=[])
    evaluate = build_evaluator(
        extended, sorted(variable.name for variable in extended.deterministics)
    )
    values = [
        evaluate({name: np.asarray(value, model[name].dtype) for name, value in point.items()})
        for point in points or compute_initial_points(extended, N_PROBE_POINTS)
    ]
    return ModelFingerprint(term_names, values)


class ModelState(NamedTuple):
    """Everything that can change in a model after it is built.

    Attributes
    ----------
    structure : tuple
        The variables, their roles, transforms and dimensions. Variables compare by identity.
    data_digest : bytes or None
        A hash of the shared variables' values, the initial values and the coordinates.
    """

    structure: tuple[Any, ...]
    data_digest: bytes | None


def capture_model_state(model: pm.Model, *, include_data: bool = True) -> ModelState:
    """Return the current state of `model`; with ``include_data=False``, its structure only."""
    containers = (
        model.named_vars.values(),
        model.free_RVs,
        model.observed_RVs,
        model.potentials,
        model.deterministics,
        model.rvs_to_values.values(),
        model.rvs_to_transforms.values(),
        model.named_vars_to_dims.items(),
    )
    structure = (*map(tuple, containers), model.check_bounds)
    return ModelState(structure, _hash_model_data(model) if include_data else None)


def _hash_model_data(model: pm.Model) -> bytes:
    inputs = graph_inputs([*model.named_vars.values(), *model.rvs_to_values.values()])
    shared_values = [
        variable.get_value(borrow=True)
        for variable in inputs
        # Random generators have no dtype. Sampling advances them without changing the model.
        if isinstance(variable, SharedVariable) and hasattr(variable.type, "dtype")
    ]
    data = (shared_values, list(model.rvs_to_initial_values.values()), model.coords)
    return hashlib.sha256(cloudpickle.dumps(data)).digest()
