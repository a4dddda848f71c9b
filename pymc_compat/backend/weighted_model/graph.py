"""The terms and variables of a PyMC model, as graphs of one flat unconstrained point."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.mixture import MixtureRV
from pymc.logprob import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.compile import SharedVariable
from pytensor.graph import ancestors, clone_replace, graph_inputs
from pytensor.tensor.random.type import RandomType

from pymc_compat._formatting import format_names
from pymc_compat._typing import ArrayDict, BoolArray
from pymc_compat.backend.graphs import attach_dims, to_tensor
from pymc_compat.backend.likelihood_terms import get_observed_data, lacks_proper_density
from pymc_compat.errors import ModelError


def has_random_input(variable: Any) -> bool:
    """Return whether `variable` is computed from a random generator."""
    return any(isinstance(root.type, RandomType) for root in graph_inputs([variable]))


class ModelGraph:
    """Graphs of `point` and `mask`. `bind_inputs` supplies their observations and data.

    A point concatenates the model's value variables. A discrete value is the nearest integer to
    its coordinate, so that every coordinate has a density.

    Attributes
    ----------
    log_prior : scalar
        The free variables' log density with its Jacobian, less the terms of masked coordinates.
    prior_terms : dict of tensors
        The same for each free variable, neither masked nor summed.
    row_terms : dict of vectors
        The log density of each row of each observed variable and Potential.
    is_discrete, is_circular, is_flat, is_maskable, is_scalar, is_transformed : Boolean arrays
        By coordinate. A maskable coordinate has a prior term of its own.
    is_logarithm : Boolean array
        The coordinates that are the logarithm of a positive variable.
    """

    def __init__(self, model: pm.Model, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self._model = model
        edges = np.cumsum([0, *(np.prod(shape, dtype=int) for shape in shapes.values())]).tolist()
        self.columns = {name: slice(*e) for name, e in zip(shapes, pairwise(edges), strict=True)}
        self.shapes, self.dimension = dict(shapes), edges[-1]
        self.point = pt.vector("point", shape=(self.dimension,), dtype="float64")
        self.mask = pt.vector("mask", shape=(self.dimension,), dtype="bool")
        self.observed: ArrayDict = get_observed_data(model)
        shared_data = [data for data in model.data_vars if isinstance(data, SharedVariable)]
        self.data: ArrayDict = {data.name: data.get_value() for data in shared_data}
        self._observation_inputs = {
            rv: pt.tensor(dtype=model.rvs_to_values[rv].dtype, shape=self.observed[rv.name].shape)
            for rv in model.observed_RVs
        }
        self._values = model.rvs_to_values | {
            rv: attach_dims(tensor, rv) for rv, tensor in self._observation_inputs.items()
        }
        self._build_log_densities()
        self.is_discrete = self._mark_columns(
            rv for rv in model.free_RVs if "float" not in rv.dtype
        )
        self.is_flat = self._mark_columns(filter(lacks_proper_density, model.free_RVs))
        self.is_transformed = self._mark_columns(
            filter(model.rvs_to_transforms.get, model.free_RVs)
        )
        self.is_logarithm = self._mark_columns(
            rv for rv in model.free_RVs if getattr(model.rvs_to_transforms[rv], "name", "") == "log"
        )
        self.is_scalar = self._mark_columns(
            rv for rv in model.free_RVs if np.prod(shapes[rv.name]) == 1
        )
        circular = type(pm.distributions.transforms.circular)
        self.is_circular = self._mark_columns(
            rv for rv in model.free_RVs if isinstance(model.rvs_to_transforms[rv], circular)
        )

    def _build_log_densities(self) -> None:
        model = self._model
        log_densities = transformed_conditional_logp(
            model.basic_RVs, rvs_to_values=self._values, rvs_to_transforms=model.rvs_to_transforms
        )
        names = [term.name for term in (*model.basic_RVs, *model.potentials)]
        graphs = self._substitute_point(
            [*log_densities, *self._substitute_values(model.potentials)]
        )
        terms = {name: graph.astype("float64") for name, graph in zip(names, graphs, strict=True)}
        if random := [name for name, term in terms.items() if has_random_input(term)]:
            raise ModelError(
                f"The log density of {format_names(random)} is random, as with pm.Minibatch or "
                "pm.Simulator. Give the model all of its data and an explicit likelihood."
            )
        self.prior_terms = {rv.name: terms[rv.name] for rv in model.free_RVs}
        maskable, prior_terms = [], []
        for rv in model.free_RVs:
            term = terms.pop(rv.name)
            if term.ndim == len(self.shapes[rv.name]) == rv.ndim:
                maskable.append(rv)
                term = pt.switch(self._get_part(self.mask, rv.name), 0.0, term)
            prior_terms.append(term.sum())
        self.is_maskable = self._mark_columns(maskable)
        self.log_prior = pt.add(np.float64(0), *prior_terms)
        self.row_terms = {
            name: pt.atleast_1d(term.sum(axis=tuple(range(1, term.ndim))))
            for name, term in terms.items()
        }

    @cached_property
    def variables(self) -> dict[str, Any]:
        """The free variables on the constrained scale, and the non-random Deterministics."""
        named = [*(self._model[name] for name in self.columns), *self._model.deterministics]
        graphs = zip(named, self._substitute_point(self._substitute_values(named)), strict=True)
        return {variable.name: graph for variable, graph in graphs if not has_random_input(graph)}

    @cached_property
    def prior_draws(self) -> dict[str, Any]:
        """A flat unconstrained draw of each proper variable, given its parents in `point`."""
        draws = {}
        for rv in self._model.free_RVs:
            if not lacks_proper_density(rv):
                draw, transform = (
                    rv.owner.clone().outputs[rv.index],
                    self._model.rvs_to_transforms[rv],
                )
                draws[rv.name] = transform.forward(draw, *rv.owner.inputs) if transform else draw
        graphs = self._substitute_point(self._substitute_values(list(draws.values())))
        return {name: graph.ravel() for name, graph in zip(draws, graphs, strict=True)}

    @cached_property
    def mixture_names(self) -> list[str]:
        """The continuous free variables that have a `pm.Mixture` prior."""
        rvs = [rv for rv in self._model.free_RVs if isinstance(rv.owner.op, MixtureRV)]
        return [rv.name for rv in rvs if "float" in rv.dtype]

    @cached_property
    def log_memberships(self) -> dict[str, Any]:
        """For each of `mixture_names`, the log probabilities (element, component) at `point`."""
        memberships = []
        for rv in (self._model[name] for name in self.mixture_names):
            _, weights, *components = rv.owner.inputs
            if len(components) == 1:
                value = pt.expand_dims(rv, -components[0].owner.op.ndim_supp - 1)
                log_densities = pm.logp(components[0], value, warn_rvs=False)
            else:
                log_densities = pt.stack([pm.logp(c, rv, warn_rvs=False) for c in components], -1)
            terms = pt.log(weights) + log_densities
            terms -= pt.logsumexp(terms, axis=-1, keepdims=True)
            memberships.append(terms.reshape((-1, terms.shape[-1])))
        graphs = self._substitute_point(self._substitute_values(memberships))
        return dict(zip(self.mixture_names, graphs, strict=True))

    @cached_property
    def has_kinks(self) -> bool:
        """Whether the log density takes the absolute value of a function of `point`."""
        terms = [self.log_prior, *self.row_terms.values()]
        # A condition has no slope, and the argument of a logarithm, as in a Jacobian, is never 0.
        blockers = [
            x
            for x in ancestors(terms)
            if x.owner and (x.owner.op == pt.log or getattr(x, "dtype", None) == "bool")
        ]
        variables = ancestors(terms, blockers)
        absolute_values = [x for x in variables if x.owner and x.owner.op == pt.abs]
        return any(self.point in set(graph_inputs([x])) for x in absolute_values)

    @cached_property
    def scale_columns(self) -> list[int]:
        """The transformed scalars on which the prior of a continuous variable depends.

        These are the scales of centered hierarchical priors, whose joint density can be unbounded.
        """
        model, free = self._model, set(self._model.free_RVs)
        children = [rv for rv in model.free_RVs if "float" in rv.dtype]
        parents = set(ancestors([x for rv in children for x in rv.owner.inputs], blockers=free))
        is_parent = self._mark_columns(parents & free)
        return np.flatnonzero(is_parent & self.is_transformed & self.is_scalar).tolist()

    def create_input(self, name: str) -> Any:
        """Return a tensor of the type and shape of an observed variable or a `pm.Data`."""
        if name in self.observed:
            return self._observation_inputs[self._model[name]].type()
        return pt.tensor(dtype=self.data[name].dtype, shape=self.data[name].shape)

    def bind_inputs(self, graphs: list[Any], replacements: Mapping[str, Any]) -> list[Any]:
        """Use `replacements` for the named observations and data, and constants for the rest."""
        observations = {
            tensor: tensor.type.filter_variable(
                replacements.get(rv.name, to_tensor(self._model.rvs_to_values[rv]))
            )
            for rv, tensor in self._observation_inputs.items()
        }
        graphs = clone_replace(graphs, observations)
        external = set(graph_inputs(replacements.values()))
        data = {}
        for root in graph_inputs(graphs):
            if isinstance(root, SharedVariable) and hasattr(root, "dtype") and root not in external:
                is_replaced = root.name in replacements and root.name in self.data
                value = replacements[root.name] if is_replaced else pt.constant(root.get_value())
                data[root] = attach_dims(value.astype(root.dtype), root)
        return list(clone_replace(graphs, data, rebuild_strict=False))

    def _mark_columns(self, rvs: Iterable[Any]) -> BoolArray:
        is_marked = np.zeros(self.dimension, bool)
        for rv in rvs:
            is_marked[self.columns[rv.name]] = True
        return is_marked

    def _get_part(self, vector: Any, name: str) -> Any:
        if not (shape := self.shapes[name]):
            return vector[self.columns[name].start]
        return pt.specify_shape(vector[self.columns[name]].reshape(shape), shape)

    def _substitute_values(self, graphs: list[Any]) -> list[Any]:
        transforms = dict.fromkeys(self._model.basic_RVs) | self._model.rvs_to_transforms
        if not graphs:
            return []
        return list(
            replace_rvs_by_values(graphs, rvs_to_values=self._values, rvs_to_transforms=transforms)
        )

    def _substitute_point(self, graphs: list[Any]) -> list[Any]:
        parts = {}
        for rv in self._model.free_RVs:
            value, part = self._values[rv], self._get_part(self.point, rv.name)
            part = part if "float" in value.dtype else pt.round(part)
            parts[value] = attach_dims(part.astype(value.dtype), value)
        tensors = [to_tensor(graph).copy() for graph in graphs]
        return list(clone_replace(tensors, parts, rebuild_strict=False))
