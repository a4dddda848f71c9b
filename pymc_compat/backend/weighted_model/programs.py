"""Turn the graphs of a weighted model into programs, once for each set of replaced inputs."""

from collections.abc import Hashable, Mapping
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError

from pymc_compat._typing import FloatArray
from pymc_compat.backend.array_program.program import ArrayProgram
from pymc_compat.backend.array_program.rewrites import stabilize_graph
from pymc_compat.backend.graphs import build_forward_transform_graph
from pymc_compat.backend.locking import PYTENSOR_LOCK
from pymc_compat.backend.weighted_model.graph import ModelGraph

# By group and term, the fixed weight of each row, or None if all are 1.
type GroupWeights = Mapping[str, Mapping[str, FloatArray | None]]
# An observed variable or `pm.Data` that is replaced, or a term whose rows are weighted.
type InputKey = tuple[Literal["data", "row_weights"], str]
type ProgramKind = Literal[
    "densities", "gradients", "rows", "variables", "prior_draws", "log_memberships"
]

# The keys of the densities and gradients that precede those of the groups, which are 0, 1, ...
FREE_VARIABLES, UNGROUPED_TERMS = "free variables", "ungrouped terms"


class ModelPrograms:
    """The programs of one model and one grouping of its terms, each built when first needed."""

    def __init__(self, model: pm.Model, graph: ModelGraph, groups: GroupWeights) -> None:
        self.graph, self._model, self._groups = graph, model, groups
        self._programs: dict[Hashable, ArrayProgram] = {}
        self._has_gradient: bool | None = None

    def get_program(self, kind: ProgramKind, keys: frozenset[InputKey]) -> ArrayProgram:
        """Return a program whose inputs are ``"point"``, ``"mask"`` and `keys`."""
        if (kind, keys) not in self._programs:
            with PYTENSOR_LOCK:
                if (kind, keys) not in self._programs:
                    self._programs[kind, keys] = self._build_program(kind, keys)
        return self._programs[kind, keys]

    def has_gradient(self, keys: frozenset[InputKey]) -> bool:
        """Return whether the program of the gradients can be built."""
        if self._has_gradient is None:
            try:
                self.get_program("gradients", keys)
            except NotImplementedError, NullTypeGradError:
                self._has_gradient = False
            else:
                self._has_gradient = True
        return self._has_gradient

    def get_forward_transform(self) -> ArrayProgram:
        """Return a program from each free variable to its unconstrained value, by name."""
        with PYTENSOR_LOCK:
            if None not in self._programs:
                inputs, outputs = build_forward_transform_graph(self._model)
                bound = self.graph.bind_inputs([output.ravel() for output in outputs], {})
                self._programs[None] = ArrayProgram(inputs, dict(zip(inputs, bound, strict=True)))
            return self._programs[None]

    def _build_program(self, kind: ProgramKind, keys: frozenset[InputKey]) -> ArrayProgram:
        graph = self.graph
        inputs = {
            (role, name): graph.create_input(name) if role == "data" else pt.dvector()
            for role, name in sorted(keys)
        }
        outputs: dict[Any, Any]
        if kind in ("densities", "gradients"):
            outputs = self.build_densities(inputs)
        else:
            graphs = graph.row_terms if kind == "rows" else getattr(graph, kind)
            outputs = self._bind_inputs(graphs, inputs)
        if kind == "gradients":
            outputs = {
                key: pytensor.grad(density, graph.point, disconnected_inputs="ignore")
                for key, density in zip(outputs, stabilize_graph([*outputs.values()]), strict=True)
            }
        return ArrayProgram({"point": graph.point, "mask": graph.mask, **inputs}, outputs)

    def build_densities(self, inputs: Mapping[InputKey, Any]) -> dict[Any, Any]:
        """Return the log prior in two parts, and each group's log likelihood, given `inputs`."""
        grouped = {term for terms in self._groups.values() for term in terms}
        ungrouped = dict.fromkeys(term for term in self.graph.row_terms if term not in grouped)
        densities = {FREE_VARIABLES: self.graph.log_prior}
        factors: dict[Any, Any] = {
            UNGROUPED_TERMS: ungrouped,
            **dict(enumerate(self._groups.values())),
        }
        for key, terms in factors.items():
            totals = [
                self._sum_rows(term, weights, inputs.get(("row_weights", term)))
                for term, weights in terms.items()
            ]
            densities[key] = pt.add(np.float64(0), *totals) if totals else pt.zeros((), "float64")
        return self._bind_inputs(densities, inputs)

    def _sum_rows(self, term: str, *row_weights: Any) -> Any:
        rows = self.graph.row_terms[term]
        for weights in row_weights:
            if weights is not None:
                rows = pt.switch(pt.gt(weights, 0), weights * rows, 0.0)
        return rows.sum()

    def _bind_inputs(
        self, graphs: Mapping[Any, Any], inputs: Mapping[InputKey, Any]
    ) -> dict[Any, Any]:
        # The keys of row weights match no data name. They mark those tensors as external.
        replacements = {
            name if role == "data" else f"{role} {name}": tensor
            for (role, name), tensor in inputs.items()
        }
        bound = self.graph.bind_inputs(list(graphs.values()), replacements)
        return dict(zip(graphs, bound, strict=True))
