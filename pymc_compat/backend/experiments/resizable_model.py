"""The random variables of a PyMC model, rebuilt for a design with any number of rows."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.data import MinibatchOp
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.transforms import CircularTransform
from pymc.pytensorf import constant_fold
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph import Apply, ancestors
from pytensor.graph.traversal import toposort

from pymc_compat._formatting import format_names
from pymc_compat._typing import ArrayDict, ArrayMapping, FloatArray
from pymc_compat.backend.experiments.simulator import VariableSimulator
from pymc_compat.backend.graphs import attach_dims, create_input_tensor, to_tensor
from pymc_compat.errors import ModelError

# All experiments share a parameter. A latent variable depends on the design, so each experiment
# has its own.
type VariableRole = Literal["parameter", "latent", "outcome"]

# The exceptions of PyTensor and NumPy for mismatched shapes and out-of-range parameters.
EVALUATION_ERRORS = (ValueError, AssertionError, IndexError, TypeError)
# Bounds the search for the variables to resize. It covers all subsets of six variables.
MAX_RESIZE_ATTEMPTS = 64


@dataclass(frozen=True)
class ModelVariable:
    """A distribution `rv`, as a graph of the design and of the `value` of earlier variables."""

    name: str
    role: VariableRole
    rv: Any
    value: Any
    transform: Any

    @property
    def is_discrete(self) -> bool:
        """Whether its values are integers."""
        return not self.rv.dtype.startswith("float")


class ResizableModel:
    """A model's variables in the order of their creation, and the Potentials of its prior.

    Parameters
    ----------
    model : pymc.Model
    name : str
        The model's name in error messages.
    design_name, placeholder
        The name and value of the `pm.Data` that holds the design.
    resized_rvs : collection of variables
        Free variables of fixed shape that get one element per row, as the observed ones do.
    """

    def __init__(
        self,
        model: pm.Model,
        name: str,
        design_name: str,
        placeholder: NDArray[Any],
        resized_rvs: Collection[Any] = (),
    ) -> None:
        self.name = name
        self.design = pytensor.shared(placeholder, shape=(None, *placeholder.shape[1:]))
        row_count, replacements = self.design.shape[0], {}
        if (data := model.named_vars.get(design_name)) is not None:
            replacements[data] = attach_dims(self.design.astype(data.dtype), data)
        row_dim = _find_row_dim(model, design_name, len(placeholder))
        if row_dim is not None:
            replacements[model.dim_lengths[row_dim]] = row_count

        self.variables: list[ModelVariable] = []
        experiment_inputs, shapes = {self.design}, _evaluate_shapes(model)
        for original in filter(set(model.basic_RVs).__contains__, model.named_vars.values()):
            rv, is_observed = _copy_graph(original, replacements), original in model.observed_RVs
            if (is_observed or original in resized_rvs) and not hasattr(rv.type, "dims"):
                dims = list(model.named_vars_to_dims.get(original.name, ()))
                size = shapes[original][: rv.ndim - rv.owner.op.ndim_supp]
                axis = dims.index(row_dim) if row_dim in dims else 0
                if axis < len(size):
                    rv = change_dist_size(rv, (*size[:axis], row_count, *size[axis + 1 :]))
                    # Resizing rebuilds a CustomDist from its original inputs.
                    rv = _copy_graph(rv, replacements)
            role: VariableRole = "outcome"
            if not is_observed:
                role = "latent" if _has_dependency(rv, experiment_inputs) else "parameter"
            transform = model.rvs_to_transforms[original]
            if isinstance(transform, CircularTransform):  # It makes the density periodic.
                transform = None
            value = create_input_tensor(rv)
            self.variables.append(ModelVariable(original.name, role, rv, value, transform))
            replacements[original] = attach_dims(value, rv)
            if role != "parameter":
                experiment_inputs.add(value)

        self.potentials = [_copy_graph(potential, replacements) for potential in model.potentials]
        if dependent_names := [
            original.name
            for original, copy in zip(model.potentials, self.potentials, strict=True)
            if _has_dependency(copy, experiment_inputs)
        ]:
            raise ModelError(
                f"in {name}, the Potential {format_names(dependent_names)} depends on the "
                "experiment, which then cannot be simulated; write it as a distribution, such as "
                "pm.CustomDist"
            )
        dependencies = set(ancestors([variable.rv for variable in self.variables]))
        # The other pm.Data that have as many rows as the design, and are not resized with it.
        self.fixed_row_data_names = [
            data.name
            for data in model.data_vars
            if data in dependencies
            and data.eval(mode="FAST_COMPILE").shape[:1] == (len(placeholder),)
        ]
        self.inputs = {variable.name: variable.value for variable in self.variables}
        self._simulators = [
            VariableSimulator(variable.rv, self.inputs) for variable in self.variables
        ]

    def get_role(self, name: str) -> VariableRole:
        """Return the role of the variable `name`."""
        return next(variable.role for variable in self.variables if variable.name == name)

    def select_variables(self, role: VariableRole) -> list[ModelVariable]:
        """Return the parameters, the latent variables or the outcomes."""
        return [variable for variable in self.variables if variable.role == role]

    @property
    def has_latents_after_outcomes(self) -> bool:
        """Whether the distribution of some latent variable depends on an observed one."""
        outcomes = {variable.value for variable in self.select_variables("outcome")}
        return any(
            _has_dependency(latent.rv, outcomes) for latent in self.select_variables("latent")
        )

    def draw_variables(
        self, values: ArrayMapping, count: int, design: FloatArray | None, rng: np.random.Generator
    ) -> ArrayDict:
        """Add `count` draws of the other variables to `values`; only parameters if no design."""
        if design is not None:
            self.design.set_value(design.astype(self.design.dtype))
        draws = dict(values)
        streams = rng.spawn(len(self.variables))
        for variable, simulator, stream in zip(
            self.variables, self._simulators, streams, strict=True
        ):
            if variable.name not in draws and (design is not None or variable.role == "parameter"):
                try:
                    draws[variable.name] = simulator(draws, count, stream)
                except NotImplementedError as error:
                    raise ModelError(
                        f"in {self.name}, {variable.name!r} cannot be simulated. A Bayes factor "
                        "needs proper priors, so no pm.Flat, and a pm.CustomDist needs dist= or "
                        "random="
                    ) from error
        return draws


def build_resizable_model(
    model: pm.Model, name: str, design_name: str, placeholder: NDArray[Any]
) -> ResizableModel:
    """Rebuild a model, including one whose latent variables have a fixed ``shape=len(x)``.

    Those are the smallest set of variables that must be resized for the model to accept a design
    with one more row.
    """
    _reject_minibatches(model, name)
    shapes = _evaluate_shapes(model)
    candidates = [rv for rv in model.free_RVs if shapes[rv][:1] == (len(placeholder),)]
    longer_design = np.concatenate([placeholder, placeholder[:1]])

    def try_resizing(resized_rvs: Collection[Any]) -> ResizableModel | None:
        try:
            resized = ResizableModel(model, name, design_name, placeholder, resized_rvs)
            resized.draw_variables({}, 1, longer_design, np.random.default_rng(0))
        except EVALUATION_ERRORS:
            return None
        return resized

    subsets = itertools.chain.from_iterable(
        itertools.combinations(candidates, size) for size in range(len(candidates) + 1)
    )
    attempts = map(
        try_resizing, itertools.islice(subsets, MAX_RESIZE_ATTEMPTS if candidates else 0)
    )
    result = next(filter(None, attempts), None)
    result = result or ResizableModel(model, name, design_name, placeholder)
    # A length of 1 broadcasts, so the model accepts more rows whether or not it is resized.
    for rv in candidates if len(placeholder) == 1 else ():
        if rv.name not in model.named_vars_to_dims and result.get_role(rv.name) == "parameter":
            alternative = try_resizing([rv])
            if alternative and alternative.get_role(rv.name) == "latent":
                raise ModelError(
                    f"in {name}, {rv.name!r} has one value and the design one row, so it may be "
                    f"shared or belong to that row; give {design_name!r} a placeholder of two rows"
                )
    return result


def _reject_minibatches(model: pm.Model, name: str) -> None:
    """Raise `ModelError` if a likelihood is rescaled or has subsampled parameters.

    A minibatch of observed values alone is harmless, because those are placeholders.
    """
    for rv in model.observed_RVs:
        if isinstance(rv.owner.op, MinibatchRandomVariable):
            raise ModelError(
                f"in {name}, {rv.name!r} has total_size=, so its likelihood is not the density of "
                "its simulated outcomes; remove total_size= and any pm.Minibatch"
            )
        inputs = ancestors([rv], blockers=[model.rvs_to_values[rv]])
        if any(
            variable.owner and isinstance(variable.owner.op, MinibatchOp)
            for variable in inputs
            if variable is not model.rvs_to_values[rv]
        ):
            raise ModelError(
                f"in {name}, {rv.name!r} depends on a pm.Minibatch, which subsamples the rows of "
                "the design; use the pm.Data directly"
            )


def _find_row_dim(model: pm.Model, design_name: str, row_count: int) -> str | None:
    """Return the name of the dimension that indexes the observations, if the model has one."""
    for name in (design_name, *(rv.name for rv in model.observed_RVs)):
        dim = next(iter(model.named_vars_to_dims.get(name, ())), None)
        if dim and model.dim_lengths[dim].eval(mode="FAST_COMPILE") == row_count:
            return str(dim)
    return None


def _evaluate_shapes(model: pm.Model) -> dict[Any, tuple[int, ...]]:
    """Return the shape of every random variable at the model's current data."""
    graphs = constant_fold(
        [to_tensor(rv).shape for rv in model.basic_RVs], raise_not_constant=False
    )
    shapes = pytensor.function([], list(map(pt.as_tensor, graphs)), mode="FAST_COMPILE")()
    return {rv: tuple(shape.tolist()) for rv, shape in zip(model.basic_RVs, shapes, strict=True)}


def _has_dependency(graph: Any, inputs: set[Any]) -> bool:
    """Return whether `graph` depends on any of `inputs`, other than through a static length."""
    if inputs.isdisjoint(ancestors([graph])):
        return False
    (folded,) = constant_fold([to_tensor(graph)], raise_not_constant=False)
    return not inputs.isdisjoint(ancestors([pt.as_tensor(folded)]))


def _copy_graph(graph: Any, replacements: dict[Any, Any]) -> Any:
    """Copy `graph` onto `replacements`, whose static shapes may differ from the originals'.

    The copied nodes are added to `replacements`.
    """
    for node in list(toposort([graph], blockers=replacements)):
        inputs = [replacements.get(original, original) for original in node.inputs]
        if isinstance(node.op, pm.SymbolicRandomVariable):
            # Skip type checking: the inner graph has the original shapes until it is resized.
            copy = Apply(node.op, inputs, [output.type() for output in node.outputs])
        else:
            copy = node.clone_with_new_inputs(inputs, strict=False)
        replacements.update(zip(node.outputs, copy.outputs, strict=True))
    return replacements.get(graph, graph)
