"""A model that is evaluated at many points, under many data sets and likelihood weights."""

import hashlib
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from pymc_compat._formatting import format_names
from pymc_compat._typing import ArrayDict, ArrayMapping, BoolArray, FloatArray
from pymc_compat.backend.bambi_adapter import (
    InterceptOffset,
    compute_intercept_offsets,
    is_bambi_model,
)
from pymc_compat.backend.cache import get_or_build
from pymc_compat.backend.initial_points import compute_initial_points
from pymc_compat.backend.likelihood_terms import get_data_term_names
from pymc_compat.backend.model_transforms import copy_model
from pymc_compat.backend.sampling.sampler import Sampler, build_datatree
from pymc_compat.backend.weighted_model.adapters import to_pymc_model
from pymc_compat.backend.weighted_model.graph import ModelGraph
from pymc_compat.backend.weighted_model.inputs import ModelInputs
from pymc_compat.backend.weighted_model.programs import (
    FREE_VARIABLES,
    UNGROUPED_TERMS,
    GroupWeights,
    InputKey,
    ModelPrograms,
    ProgramKind,
)
from pymc_compat.errors import InputError, ModelError
from pymc_compat.numerics.log_arithmetic import replace_nonfinite_with_neg_inf

# By group: its terms, or by term the weight of each of its rows in the group (None for all 1).
type Groups = Mapping[str, Iterable[str] | Mapping[str, ArrayLike | None]]


def get_weighted_model(model: Any, groups: Groups) -> WeightedModel:
    """Return the weighted form of a PyMC or Bambi model. Terms in no group count as prior."""
    pymc_model = to_pymc_model(model)
    known_terms, weights, digest = get_data_term_names(pymc_model), {}, hashlib.sha256()
    for group, terms in groups.items():
        by_term = terms if isinstance(terms, Mapping) else dict.fromkeys(terms)
        if unknown := [term for term in by_term if term not in known_terms]:
            raise ModelError(
                f"{format_names(unknown)} is not an observed variable or a Potential of the model. "
                f"Choose from: {format_names(known_terms)}."
            )
        weights[group] = {t: None if w is None else np.array(w, float) for t, w in by_term.items()}
        listed = {term: w if w is None else w.tobytes() for term, w in weights[group].items()}
        digest.update(repr((group, listed)).encode())
    key = WeightedModel, is_bambi_model(model), digest.digest()
    return get_or_build(pymc_model, key, lambda: _create_weighted_model(model, weights, key))


def _create_weighted_model(model: Any, groups: GroupWeights, key: Hashable) -> WeightedModel:
    original = to_pymc_model(model)
    initial = get_or_build(original, ModelGraph, lambda: original.initial_point(0))
    values = {rv.name: initial[original.rvs_to_values[rv].name] for rv in original.free_RVs}
    if not values:
        raise ModelError("The model has no free variable, so it has no posterior.")
    offsets = {}
    if is_bambi_model(model):
        (constrained,), columns, start = compute_initial_points(original), {}, 0
        for name in values:
            columns[name] = start + np.arange(constrained[name].size).reshape(
                constrained[name].shape
            )
            start += constrained[name].size
        offsets = compute_intercept_offsets(model, columns)
    snapshot = get_or_build(original, Sampler, lambda: Sampler(copy_model(original)))
    weighted = WeightedModel(snapshot, key, groups, values, offsets)
    for terms in groups.values():
        weighted.validate_row_weights({t: w[None] for t, w in terms.items() if w is not None})
    return weighted


@dataclass(frozen=True, eq=False)
class WeightedModel:
    """The log density ``log prior + Σ powers[g] * log_likelihoods[g]`` over groups g of terms.

    `points` has the shape (input, point, dimension), or (point, dimension) if the inputs share
    them. Then whatever does not depend on the data of an input is evaluated once. Every method is
    thread-safe and works in bounded chunks.

    Attributes
    ----------
    snapshot : Sampler
        Holds a private copy of the model. It is never fitted. Unpickled copies in one process
        share it, and therefore share the programs that are cached on its model.
    cache_key : hashable
        Identifies `groups`.
    groups : mapping
        By group and term, fixed row weights.
    initial_values : dict of arrays
        The model's initial point on the unconstrained scale, by free variable.
    intercept_offsets : dict
        By centered Bambi intercept, its difference from the reported one.
    """

    snapshot: Sampler
    cache_key: Hashable
    groups: GroupWeights
    initial_values: ArrayDict
    intercept_offsets: Mapping[str, InterceptOffset]

    def __reduce__(self) -> tuple[Any, ...]:
        fields = self.cache_key, self.groups, self.initial_values, self.intercept_offsets
        return WeightedModel, (self.snapshot, *fields)

    @cached_property
    def programs(self) -> ModelPrograms:
        """The graphs and their programs."""
        model = self.pymc_model
        shapes = {name: value.shape for name, value in self.initial_values.items()}
        graph = get_or_build(model, (ModelGraph,), lambda: ModelGraph(model, shapes))
        return get_or_build(model, self.cache_key, lambda: ModelPrograms(model, graph, self.groups))

    @property
    def graph(self) -> ModelGraph:
        """The graphs, and the kind of each coordinate."""
        return self.programs.graph

    @property
    def pymc_model(self) -> pm.Model:
        """A copy of the model, which must not be changed."""
        return self.snapshot.model

    @property
    def group_names(self) -> list[str]:
        """The groups, in the order of the powers."""
        return list(self.groups)

    @property
    def free_names(self) -> list[str]:
        """The free variables, in the order of their coordinates."""
        return list(self.initial_values)

    @property
    def observed(self) -> ArrayDict:
        """The model's own observations."""
        return self.graph.observed

    @property
    def data(self) -> ArrayDict:
        """The model's own values of its `pm.Data`."""
        return self.graph.data

    @cached_property
    def initial_point(self) -> FloatArray:
        """The model's initial point."""
        return np.concatenate([x.ravel() for x in self.initial_values.values()], dtype=float)

    @property
    def dimension(self) -> int:
        """The length of a point."""
        return len(self.initial_point)

    @cached_property
    def variable_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shapes of the free variables and then the Deterministics."""
        values = self.compute_variables(
            self.initial_point[None], self.pooled_inputs, self.graph.variables
        )
        return {name: value.shape[2:] for name, value in values.items()}

    @property
    def pooled_inputs(self) -> ModelInputs:
        """One input with the model's own data and every power 1."""
        return ModelInputs(np.ones((1, len(self.groups))))

    def compute_log_densities(
        self, points: FloatArray, inputs: ModelInputs
    ) -> tuple[FloatArray, FloatArray]:
        """Return the log prior (input, point) and the log likelihoods (input, point, group)."""
        keys = FREE_VARIABLES, UNGROUPED_TERMS, *range(len(self.groups))
        free, ungrouped, *by_group = self.evaluate("densities", keys, points, inputs)
        with np.errstate(invalid="ignore"):
            log_prior = self._add_coordinate_terms(free, points, inputs) + ungrouped
        log_likelihoods = np.moveaxis(np.reshape(by_group, (-1, *log_prior.shape)), 0, -1)
        return (
            replace_nonfinite_with_neg_inf(log_prior),
            replace_nonfinite_with_neg_inf(log_likelihoods),
        )

    def compute_log_factors(
        self, points: FloatArray, inputs: ModelInputs, mask: BoolArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """Return the log density of the free variables, and the weighted sum of all other terms.

        `mask`, of the shape of `points`, omits the prior terms of some coordinates at each point.
        It overrides ``inputs.masked``, and adds no normal density in their place.
        """
        free, rest = self._sum_weighted_outputs("densities", points, inputs, mask)
        if mask is None:
            free = self._add_coordinate_terms(free, points, inputs)
        return replace_nonfinite_with_neg_inf(free), replace_nonfinite_with_neg_inf(rest)

    def compute_log_posterior(self, points: FloatArray, inputs: ModelInputs) -> FloatArray:
        """Return the unnormalized log posterior density, of shape (input, point)."""
        return np.asarray(np.add(*self.compute_log_factors(points, inputs)))

    def has_gradient(self, inputs: ModelInputs) -> bool:
        """Return whether every operation of the log posterior can be differentiated."""
        return self.programs.has_gradient(frozenset(self.cast_inputs(inputs)))

    def compute_gradient(self, points: FloatArray, inputs: ModelInputs) -> FloatArray:
        """Return the gradient of the log posterior, of shape (input, point, dimension)."""
        with np.errstate(invalid="ignore"):
            total = np.add(*self._sum_weighted_outputs("gradients", points, inputs, None))
        gradient = np.moveaxis(total, 0, -1)
        return gradient if inputs.masked is None else gradient - inputs.masked[:, None] * points

    def compute_row_log_likelihoods(
        self, points: FloatArray, inputs: ModelInputs, term: str
    ) -> FloatArray:
        """Return the unweighted log likelihood of `term`, of shape (input, point, row)."""
        (rows,) = self.evaluate("rows", [term], points, inputs)
        return replace_nonfinite_with_neg_inf(np.moveaxis(rows, 0, -1))

    @cached_property
    def mixture_component_counts(self) -> list[int]:
        """The number of components of each element of the variables with a mixture prior."""
        if not (names := self.graph.mixture_names):
            return []
        arrays = self.evaluate(
            "log_memberships", names, self.initial_point[None], self.pooled_inputs
        )
        return [array.shape[1] for array in arrays for _ in array]

    def compute_log_memberships(self, points: FloatArray, inputs: ModelInputs) -> FloatArray:
        """Return the log probability (input, point, component) of all those components in turn."""
        arrays = self.evaluate("log_memberships", self.graph.mixture_names, points, inputs)
        stacked = np.concatenate([array.reshape(-1, *array.shape[2:]) for array in arrays])
        return replace_nonfinite_with_neg_inf(np.moveaxis(stacked, 0, -1))

    def compute_variables(
        self, points: FloatArray, inputs: ModelInputs, names: Iterable[str]
    ) -> ArrayDict:
        """Return free variables and Deterministics, each of shape (input, point, ...)."""
        requested = list(names)
        if unknown := [name for name in requested if name not in self.graph.variables]:
            raise InputError(
                f"{format_names(unknown)} is not a free variable or a Deterministic of the model. "
                f"Choose from: {format_names(self.graph.variables)}."
            )
        is_offset = not self.intercept_offsets.keys().isdisjoint(requested)
        keys = requested + self.free_names if is_offset else requested
        arrays = self.evaluate("variables", keys, points, inputs)
        values = {k: np.moveaxis(x, (-2, -1), (0, 1)) for k, x in zip(keys, arrays, strict=True)}
        if is_offset:
            values = self.shift_intercepts(values, -1, batch_ndim=2)
        return {name: values[name] for name in requested}

    def to_points(self, values: ArrayMapping) -> FloatArray:
        """Map draws (point, ...) of every free variable to points; invert `compute_variables`."""
        centered = self.shift_intercepts(dict(values), 1, batch_ndim=1)
        arrays = {
            name: np.moveaxis(np.asarray(centered[name], self.pymc_model[name].dtype), 0, -1)
            for name in self.free_names
        }
        batch_shape = 1, len(centered[self.free_names[0]])
        parts = self.programs.get_forward_transform().evaluate(
            {name: x[..., None, :] for name, x in arrays.items()}, self.free_names, batch_shape
        )
        return np.concatenate(parts, dtype=float)[:, 0].T

    def to_datatree(self, **groups: ArrayMapping) -> xr.DataTree:
        """Label groups of arrays with the model's dimensions, and add its observed data."""
        return build_datatree(self.pymc_model, **{"observed_data": self.observed, **groups})

    def validate_row_weights(self, row_weights: ArrayMapping) -> None:
        """Require one finite, non-negative weight for each row of each term."""
        for term, weights in row_weights.items():
            row_count = self.graph.row_terms[term].type.shape[0]
            if row_count is None:
                point, inputs = self.initial_point[None], self.pooled_inputs
                row_count = self.compute_row_log_likelihoods(point, inputs, term).shape[-1]
            if weights.shape[1:] != (row_count,):
                raise InputError(
                    f"{term!r} has {row_count} rows, but its row weights or mask have shape "
                    f"{weights.shape[1:]}."
                )
            if not (np.isfinite(weights) & (weights >= 0)).all():
                raise InputError(f"The row weights of {term!r} must be finite and non-negative.")

    def cast_inputs(self, inputs: ModelInputs) -> dict[InputKey, NDArray[Any]]:
        """Return the data and row weights of `inputs`, in the types that the model declares."""
        arrays: dict[InputKey, NDArray[Any]] = {}
        for name, values in inputs.data.items():
            if name not in self.observed and name not in self.data:
                raise InputError(
                    f"{name!r} is not an observed variable or a pm.Data of the model; a frozen "
                    f"model has no pm.Data. Choose from: {format_names(self.observed | self.data)}."
                )
            declared = self.graph.create_input(name).type
            if values.shape[1:] != declared.shape:
                raise InputError(
                    f"{name!r} has shape {declared.shape} in the model, not {values.shape[1:]}."
                )
            arrays["data", name] = values.astype(declared.dtype, copy=False)
        for term, weights in inputs.row_weights.items():
            arrays["row_weights", term] = weights.astype(float, copy=False)
        return arrays

    def evaluate(
        self,
        kind: ProgramKind,
        keys: Sequence[Hashable],
        points: FloatArray,
        inputs: ModelInputs,
        mask: BoolArray | None = None,
        rng: np.random.Generator | None = None,
    ) -> list[NDArray[Any]]:
        """Return outputs of a program, each of shape (..., input, point)."""
        typed = self.cast_inputs(inputs)
        arrays: dict[Any, Any] = {key: np.moveaxis(x, 0, -1)[..., None] for key, x in typed.items()}
        if mask is None:
            masked = np.zeros((1, self.dimension), bool) if inputs.masked is None else inputs.masked
            mask = masked[:, None]
        for key, array in (("point", points), ("mask", mask)):
            arrays[key] = (array[None] if array.ndim == 2 else array).transpose(2, 0, 1)
        program = self.programs.get_program(kind, frozenset(typed))
        return program.evaluate(arrays, keys, (len(inputs), points.shape[-2]), rng)

    def _sum_weighted_outputs(
        self, kind: ProgramKind, points: FloatArray, inputs: ModelInputs, mask: BoolArray | None
    ) -> tuple[FloatArray, FloatArray]:
        active = np.flatnonzero(inputs.powers.any(axis=0)).tolist()
        keys = FREE_VARIABLES, UNGROUPED_TERMS, *active
        free, total, *by_group = self.evaluate(kind, keys, points, inputs, mask)
        with np.errstate(invalid="ignore", over="ignore"):
            for values, powers in zip(by_group, inputs.powers.T[active], strict=True):
                values[..., powers == 0, :] = 0
                total += powers[:, None] * values
        return free, total

    def _add_coordinate_terms(
        self, log_prior: FloatArray, points: FloatArray, inputs: ModelInputs
    ) -> FloatArray:
        """Add the normal density of masked coordinates, and restrict angles to one period."""
        if inputs.masked is not None and (columns := inputs.masked.any(axis=0)).any():
            with np.errstate(over="ignore", invalid="ignore"):
                log_normal = -(points[..., columns] ** 2 + np.log(2 * np.pi)) / 2
                log_prior += np.where(inputs.masked[:, None, columns], log_normal, 0).sum(axis=-1)
        if self.graph.is_circular.any():
            is_outside = (np.abs(points[..., self.graph.is_circular]) > np.pi).any(axis=-1)
            return np.where(is_outside, -np.inf, log_prior)
        return log_prior

    def shift_intercepts(self, values: ArrayDict, sign: int, batch_ndim: int) -> ArrayDict:
        """Center (`sign` 1) or uncenter (-1) Bambi's intercepts, given all free variables."""
        if self.intercept_offsets:
            draw_count = math.prod(values[self.free_names[0]].shape[:batch_ndim])
            matrix = np.hstack([values[name].reshape(draw_count, -1) for name in self.free_names])
            for name, offset in self.intercept_offsets.items():
                shift = offset.evaluate(matrix).reshape(values[name].shape)
                values[name] = values[name] + sign * shift
        return values
