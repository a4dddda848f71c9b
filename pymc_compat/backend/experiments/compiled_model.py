"""A PyMC model as NumPy functions of flat, unconstrained parameters and of a design."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import graph_replace
from pytensor.xtensor.vectorization import vectorize_graph

from pymc_compat._formatting import format_names
from pymc_compat._typing import ArrayDict, FloatArray
from pymc_compat.backend.experiments.point_function import PointFunction
from pymc_compat.backend.experiments.resizable_model import EVALUATION_ERRORS, build_resizable_model
from pymc_compat.backend.experiments.simulator import build_interpreted_batched_function
from pymc_compat.backend.experiments.transforms import (
    DrawUnconstrainer,
    RoundingMasks,
    build_unconstrained_value,
    build_value_and_log_density,
    find_ordered_transform,
)
from pymc_compat.backend.graphs import to_tensor
from pymc_compat.backend.vectorized_function import BatchedFunction, replace_parameter_checks
from pymc_compat.errors import ModelError
from pymc_compat.numerics.log_arithmetic import replace_nonfinite_with_neg_inf
from pymc_compat.numerics.montecarlo.tempered_smc import find_discrete_columns, stack_and_dequantize

# A structured array with one record per outcome and one field per observed variable.
type OutcomeRecords = NDArray[np.void]

# The probability of a variable that may round to a boundary of its support. A heuristic.
MAX_ROUNDED_PROBABILITY = 0.005
# The draws that are needed to estimate it: at this count, the limit is five draws.
MIN_DRAWS_FOR_ROUNDING_CHECK = 1000


class ExperimentModel:
    """The prior, likelihood and simulator of one model, for a design with any number of rows.

    A point is a row of `dimension` unconstrained parameters. An integer is dequantized: it is
    uniform on the reals that round to it, so that every parameter has a density.

    Parameters
    ----------
    model, name, design_name, placeholder
        As in `ResizableModel`.
    outcome_names : tuple of str
        The fields of the outcomes. A single observed variable may have another name in `model`.
    """

    def __init__(
        self,
        model: pm.Model,
        name: str,
        design_name: str,
        placeholder: NDArray[Any],
        outcome_names: tuple[str, ...],
    ) -> None:
        self.name = name
        self._model = build_resizable_model(model, name, design_name, placeholder)
        self._parameters = self._model.select_variables("parameter")
        self._latents = self._model.select_variables("latent")
        observed = {variable.name: variable for variable in self._model.select_variables("outcome")}
        model_names = outcome_names if len(outcome_names) > 1 else observed
        self._outcomes = dict(
            zip(outcome_names, map(observed.__getitem__, model_names), strict=True)
        )
        self.discrete_outcomes = {
            field for field, variable in self._outcomes.items() if variable.is_discrete
        }
        self.latent_names = [variable.name for variable in self._latents]
        self.is_latent_discrete = [variable.is_discrete for variable in self._latents]
        self.has_latents_after_outcomes = self._model.has_latents_after_outcomes
        self.has_potentials = bool(self._model.potentials)
        self.has_ordered_parameters = any(map(find_ordered_transform, self._parameters))
        if ordered := next(filter(find_ordered_transform, self._latents), None):
            raise ModelError(
                f"in {name}, the ordered {ordered.name!r} depends on the design; build it as a "
                "cumulative sum of positive steps"
            )
        self._unconstrain_parameters = DrawUnconstrainer(self._parameters, self._model.inputs)
        self._unconstrain_latents = DrawUnconstrainer(self._latents, self._model.inputs)
        example, _ = self._draw_parameters(1, np.random.default_rng(0))
        is_discrete = [variable.is_discrete for variable in self._parameters]
        self.discrete_columns = find_discrete_columns(is_discrete, example)
        self.dimension = sum(values.size for values in example)
        self._compile_functions([values.shape[1:] for values in example])

    def _compile_functions(self, parameter_shapes: list[tuple[int, ...]]) -> None:
        point = pt.vector("point", shape=(self.dimension,))
        unconstrained, start = {}, 0
        for variable, shape in zip(self._parameters, parameter_shapes, strict=True):
            stop = start + math.prod(shape)
            elements = point[start:stop].reshape(shape) if shape else point[start]
            unconstrained[variable.name], start = pt.specify_shape(elements, shape), stop
        for variable in (*self._latents, *self._outcomes.values()):
            static_shape = build_unconstrained_value(variable).type.shape
            unconstrained[variable.name] = pt.tensor(shape=static_shape)

        # Express each variable's value and log density in terms of the unconstrained inputs.
        values: dict[Any, Any] = {}
        log_terms = {}
        for variable in self._model.variables:
            graphs = build_value_and_log_density(variable, unconstrained[variable.name])
            value, log_terms[variable.name] = graph_replace(graphs, values, strict=False)
            values[variable.value] = variable.value.type.filter_variable(value, allow_convert=True)

        inputs = {"point": point}
        if self._parameters:
            self._constrain_function = build_interpreted_batched_function(
                inputs, [values[variable.value] for variable in self._parameters]
            )
            potentials = [to_tensor(potential).sum() for potential in self._model.potentials]
            potential_sum = graph_replace(pt.sum(potentials, dtype=float), values, strict=False)
            log_prior = _sum_terms([log_terms[variable.name] for variable in self._parameters])
            self._prior_function = PointFunction(inputs, [log_prior, potential_sum])
        for field, variable in self._outcomes.items():
            inputs[f"observed {field}"] = unconstrained[variable.name]
        terms = [
            log_terms[variable.name] for variable in (*self._latents, *self._outcomes.values())
        ]
        for name in self.latent_names:
            inputs[f"latent {name}"] = unconstrained[name]
        self._terms_graph = inputs, terms
        log_latent_prior, log_likelihood = terms[: len(self._latents)], terms[len(self._latents) :]
        self._densities_function = PointFunction(
            inputs, [_sum_terms(log_latent_prior), _sum_terms(log_likelihood)]
        )

    @cached_property
    def _row_terms_function(self) -> BatchedFunction:
        """The terms with axes (node, row), for a stack of latent values.

        It is compiled to machine code, because a quadrature makes thousands of small calls.
        """
        inputs, terms = self._terms_graph
        latents = [inputs[f"latent {name}"] for name in self.latent_names]
        stacks = {latent: pt.tensor(shape=(None, *latent.type.shape)) for latent in latents}
        row_terms = [pt.atleast_1d(term.sum(axis=range(1, term.ndim))) for term in terms]
        vectorized = vectorize_graph(
            replace_parameter_checks(row_terms), stacks, new_tensor_dims=["quadrature_node"]
        )
        stacked_inputs = {name: stacks.get(value, value) for name, value in inputs.items()}
        return BatchedFunction(stacked_inputs, [pt.atleast_2d(term) for term in vectorized])

    def _draw_parameters(
        self, count: int, rng: np.random.Generator
    ) -> tuple[list[FloatArray], RoundingMasks]:
        draws = self._model.draw_variables({}, count, None, rng)
        for variable in self._parameters:
            if ordering := find_ordered_transform(variable):
                step = 1 if ordering.ascending else -1
                draws[variable.name] = np.sort(draws[variable.name])[..., ::step]
        return self._unconstrain_parameters(draws, rng)

    def draw_prior(self, count: int, rng: np.random.Generator) -> tuple[FloatArray, RoundingMasks]:
        """Return points from the prior without its Potentials, with ordered variables sorted."""
        draws, masks = self._draw_parameters(count, rng)
        return stack_and_dequantize(draws, count, self.discrete_columns, rng), masks

    def compute_log_prior(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return each point's log density without the Potentials, and the sum of those."""
        if not self.dimension:
            return np.zeros(len(points)), np.zeros(len(points))
        outputs = self._prior_function({"point": points[:, None, : self.dimension]})
        log_density, potential_sum = (replace_nonfinite_with_neg_inf(x[:, 0]) for x in outputs)
        return log_density, potential_sum

    def compute_log_densities(
        self,
        points: FloatArray,
        design: FloatArray,
        outcomes: OutcomeRecords,
        latents: list[FloatArray],
    ) -> list[FloatArray]:
        """Return the log prior of `latents` and the log likelihood, both (outcome, point).

        `points` and each of `latents` have the shape (outcome, point, ...).
        """
        arrays = self._name_inputs(points, outcomes[:, None], latents)
        with self._convert_evaluation_errors(design):
            return self._densities_function(arrays, {self._model.design: design})

    def compute_row_log_terms(
        self,
        points: FloatArray,
        design: FloatArray,
        outcomes: OutcomeRecords,
        latents: list[FloatArray],
    ) -> list[FloatArray]:
        """Return the log density (point, node, row) of each latent and then each observed variable.

        There is an outcome for each point, and each of `latents` has the shape (point, node, ...).
        """
        arrays = self._name_inputs(points, outcomes, latents)
        with self._convert_evaluation_errors(design):
            return self._row_terms_function(arrays, {self._model.design: design})

    def _name_inputs(
        self, points: FloatArray, outcomes: OutcomeRecords, latents: list[FloatArray]
    ) -> ArrayDict:
        arrays: ArrayDict = {"point": points[..., : self.dimension]}
        arrays |= {f"observed {field}": outcomes[field] for field in self._outcomes}
        return arrays | {
            f"latent {name}": x for name, x in zip(self.latent_names, latents, strict=True)
        }

    def simulate_outcomes(
        self, points: FloatArray, design: FloatArray, rng: np.random.Generator
    ) -> tuple[OutcomeRecords, list[FloatArray]]:
        """Return an outcome for each point, and the unconstrained latent values of each."""
        parameters: ArrayDict = {}
        if self.dimension:
            values = self._constrain_function({"point": points[:, : self.dimension]})
            names = [variable.name for variable in self._parameters]
            parameters = dict(zip(names, values, strict=True))
        with self._convert_evaluation_errors(design):
            draws = self._model.draw_variables(parameters, len(points), design, rng)
        columns = {field: draws[variable.name] for field, variable in self._outcomes.items()}
        dtype = [(field, float, column.shape[1:]) for field, column in columns.items()]
        outcomes = np.empty(len(points), dtype)
        for field, column in columns.items():
            outcomes[field] = column
        latents, masks = self._unconstrain_latents(draws, rng)
        if len(points) >= MIN_DRAWS_FOR_ROUNDING_CHECK:
            self.require_negligible_rounding({name: mask.mean() for name, mask in masks.items()})
        return outcomes, latents

    def require_negligible_rounding(self, probabilities: dict[str, float]) -> None:
        """Raise `ModelError` if a variable's probability of rounding to a boundary is too high."""
        if names := [name for name, p in probabilities.items() if p > MAX_ROUNDED_PROBABILITY]:
            raise ModelError(
                f"in {self.name}, floating point cannot represent the prior of "
                f"{format_names(names)}: {max(probabilities.values()):.1%} of the probability "
                "rounds to the boundary of its support; choose a less extreme prior"
            )

    @contextmanager
    def _convert_evaluation_errors(self, design: FloatArray) -> Iterator[None]:
        """Raise a `ModelError` that names the likely cause, in place of a PyTensor error."""
        try:
            yield
        except ModelError:
            raise
        except EVALUATION_ERRORS as error:
            prefix = f"{self.name} cannot be evaluated at a design of shape {design.shape}"
            if names := self._model.fixed_row_data_names:
                raise ModelError(
                    f"{prefix}, as the pm.Data {format_names(names)} keeps its own number of rows; "
                    "stack it and the design as the columns of one pm.Data"
                ) from error
            detail = str(error).partition("\n")[0] or "shapes disagree"
            raise ModelError(
                f"{prefix}; check that the design is valid, and that nothing else in the model "
                f"depends on the number of observations ({detail})"
            ) from error


def _sum_terms(terms: list[Any]) -> Any:
    return pt.add(np.float64(0), *(term.sum() for term in terms))
