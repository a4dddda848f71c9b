"""Draw a model's variables, or evaluate their density, given values of other variables.

Each graph is built once per model, with the given values as inputs. Those have a leading axis of
length 1, or of one element per draw.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.exceptions import ShapeError
from pymc.logprob import conditional_logp
from pymc.logprob.utils import ParameterValueError
from pymc.pytensorf import reseed_rngs
from pytensor.compile import SharedVariable
from pytensor.graph import FunctionGraph, ancestors, graph_inputs, graph_replace
from pytensor.raise_op import CheckAndRaise

from pymc_compat._formatting import format_names
from pymc_compat._typing import ArrayDict, ArrayMapping
from pymc_compat.backend.array_program.program import ArrayProgram
from pymc_compat.backend.cache import get_or_build
from pymc_compat.backend.graphs import attach_dims, to_tensor
from pymc_compat.backend.locking import PYTENSOR_LOCK
from pymc_compat.backend.model_transforms import copy_model
from pymc_compat.backend.replaceable_data import cast_to_variable_dtype
from pymc_compat.errors import InputError, ModelError
from pymc_compat.numerics.log_arithmetic import replace_nonfinite_with_neg_inf

_COUNT_DISTRIBUTIONS = pm.Binomial, pm.Multinomial, pm.HyperGeometric


@dataclass(frozen=True, eq=False)
class ConditionedModel:
    """A model in which `values` replace some variables. Errors start with `label`."""

    model: pm.Model
    values: ArrayMapping
    label: str

    def draw_variables(
        self, names: Sequence[str], redrawn_names: Collection[str], count: int, seed: int
    ) -> ArrayDict:
        """Draw the variables `names` `count` times.

        Every free variable that they depend on must be in `values`, or else in `redrawn_names` to
        be drawn from its prior.
        """
        self._require_values(names, redrawn_names)
        values = self._cast_values(self.values)
        arguments = [np.broadcast_to(x, (count, *x.shape[1:])) for x in values.values()]
        try:
            with PYTENSOR_LOCK, np.errstate(all="ignore"):
                key = "draws", tuple(names), tuple(values)
                function, generators = get_or_build(
                    self.model, (ConditionedModel, key), lambda: self._compile_draws(names)
                )
                reseed_rngs(generators, seed)
                rows = [function(*(x[i, ...] for x in arguments)) for i in range(count)]
        except NotImplementedError as error:
            raise ModelError(
                f"{self.label} cannot be simulated: {_get_first_line(error)}. The current data and "
                "the variables in redraw= need distributions with a random method. Alternatively, "
                "generate the data with simulator=."
            ) from error
        except (ValueError, ShapeError, ParameterValueError) as error:
            raise InputError(
                f"{self.label} cannot be simulated: {_get_first_line(error)}. Check that its "
                "values lie within the support of each parameter."
            ) from error
        draws = dict(zip(names, map(np.stack, zip(*rows, strict=True)), strict=True))
        if nonfinite := [name for name, x in draws.items() if not np.isfinite(x).all()]:
            raise InputError(
                f"{self.label} gives NaN or infinite {format_names(nonfinite)}. Check its values."
            )
        return draws

    def compute_row_log_likelihoods(self, outcomes: ArrayMapping) -> ArrayDict:
        """Return the log density (outcome, row) of observed variables at `outcomes`."""
        self._require_values(list(outcomes), ())
        arrays = self._cast_values({**self.values, **outcomes})
        key = "densities", tuple(outcomes), tuple(arrays)
        program = get_or_build(
            self.model, (ConditionedModel, key), lambda: self._build_densities(outcomes)
        )
        inputs = {name: np.moveaxis(x, 0, -1)[..., None, :] for name, x in arrays.items()}
        rows = program.evaluate(inputs, outcomes, (1, max(map(len, arrays.values()))))
        pairs = zip(outcomes, rows, strict=True)
        return {name: replace_nonfinite_with_neg_inf(x[:, 0].T) for name, x in pairs}

    def find_missing_values(self, names: Sequence[str]) -> list[str]:
        """Return the free variables without a value on which the variables `names` depend."""
        blockers = [self.model[name] for name in self.values]
        required = set(ancestors([self.model[name] for name in names], blockers)) - set(blockers)
        return [rv.name for rv in self.model.free_RVs if rv in required]

    def _require_values(self, names: Sequence[str], redrawn_names: Collection[str]) -> None:
        if missing := [x for x in self.find_missing_values(names) if x not in redrawn_names]:
            raise InputError(
                f"{self.label} needs a true value for {format_names(missing)}. To draw a variable "
                "from its prior in each trial, as for a random effect, name it in redraw=."
            )

    def _cast_values(self, values: ArrayMapping) -> ArrayDict:
        return {
            name: cast_to_variable_dtype(value, self.model[name], self.label)
            for name, value in values.items()
        }

    def _substitute_inputs(self, names: Sequence[str]) -> tuple[dict[str, Any], list[Any]]:
        """Return an input for each of `values`, and the variables `names` as graphs of those."""
        model = copy_model(self.model)
        inputs = _create_inputs(model, self.values)
        replacements = {model[name]: attach_dims(x, model[name]) for name, x in inputs.items()}
        outputs = [model[name] for name in names]
        required = set(ancestors(outputs, blockers=replacements))
        used = {variable: x for variable, x in replacements.items() if variable in required}
        remaining = [output for output in outputs if output not in used]
        graphs = graph_replace(remaining, used, strict=False) if remaining else []
        substituted = used | dict(zip(remaining, graphs, strict=True))
        return inputs, [substituted[output] for output in outputs]

    def _compile_draws(self, names: Sequence[str]) -> tuple[Any, list[Any]]:
        inputs, outputs = self._substitute_inputs(names)
        function, updates = pm.compile(
            list(inputs.values()),
            _cast_counts_to_integers([to_tensor(output).copy() for output in outputs]),
            mode="FAST_COMPILE",
            on_unused_input="ignore",
            return_updates=True,
        )
        return function, list(updates)

    def _build_densities(self, outcomes: ArrayMapping) -> ArrayProgram:
        inputs, variables = self._substitute_inputs(list(outcomes))
        outcome_inputs = _create_inputs(self.model, outcomes)
        pairs = zip(variables, outcome_inputs.values(), strict=True)
        values = {rv: attach_dims(tensor, rv) for rv, tensor in pairs}
        densities = conditional_logp(values, warn_rvs=False)
        terms = [to_tensor(densities[value]) for value in values.values()]
        rows = [pt.atleast_1d(term.sum(axis=tuple(range(1, term.ndim)))) for term in terms]
        constants = {
            root: attach_dims(pt.constant(root.get_value()), root)
            for root in graph_inputs(rows)
            if isinstance(root, SharedVariable) and hasattr(root, "dtype")
        }
        rows = graph_replace(rows, constants, strict=False)
        return ArrayProgram(inputs | outcome_inputs, dict(zip(outcomes, rows, strict=True)))


def _cast_counts_to_integers(outputs: list[Any]) -> list[Any]:
    """Cast the sizes of count distributions, which NumPy cannot draw from if they are floats.

    They often are: ``pm.Data("n", 50)`` stores a Python integer as a float.
    """
    graph = FunctionGraph(outputs=outputs, clone=True, copy_inputs=False, copy_orphans=False)
    require = CheckAndRaise(ValueError, "the size of a count distribution is not an integer")
    for node in graph.toposort():
        if isinstance(node.op, _COUNT_DISTRIBUTIONS):
            parameters = node.op.dist_params(node)
            sizes = parameters if isinstance(node.op, pm.HyperGeometric) else parameters[:1]
            casts = {
                size: require(size, pt.all(pt.isclose(size, size.round()))).round().astype("int64")
                for size in sizes
                if "float" in size.dtype
            }
            if casts:
                rebuilt = node.op.make_node(*(casts.get(x, x) for x in node.inputs))
                graph.replace_all(list(zip(node.outputs, rebuilt.outputs, strict=True)))
    return list(graph.outputs)


def _create_inputs(model: pm.Model, values: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: pt.tensor(dtype=model[name].dtype, shape=value.shape[1:])
        for name, value in values.items()
    }


def _get_first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")
