"""Resolve the labels in statements to elements of a model's variables."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pymc_compat._typing import ArrayDict, ArrayMapping, FloatArray
from pymc_compat.backend.cache import get_or_build
from pymc_compat.backend.weighted_model.model import WeightedModel
from pymc_compat.borrowing.decisions import Quantity, parse_quantity
from pymc_compat.inputs.matched import MatchedInputs


@dataclass(frozen=True)
class ScalarSelection:
    """By label, the name of a variable and the index of one of its elements."""

    locations: Mapping[str, tuple[str, tuple[int, ...]]]

    @property
    def variables(self) -> list[str]:
        """The names of the variables that hold the elements."""
        return list(dict.fromkeys(name for name, _ in self.locations.values()))

    def extract(self, variables: ArrayMapping) -> ArrayDict:
        """Return the elements by label, from arrays with any leading axes by variable."""
        arrays: Mapping[str, Any] = variables
        return {label: arrays[name][..., *i] for label, (name, i) in self.locations.items()}


@dataclass(frozen=True)
class ModelQuantity:
    """A quantity, with the locations of its parameters in a model."""

    quantity: Quantity
    selection: ScalarSelection

    @property
    def label(self) -> str:
        """The text of the quantity."""
        return self.quantity.label

    @property
    def variables(self) -> list[str]:
        """The names of the variables that it depends on."""
        return self.selection.variables

    def evaluate(self, get_draws: Callable[[str], NDArray[Any]]) -> FloatArray:
        """Return its value in each draw. `get_draws` maps a name to draws with any leading axes."""
        variables = {name: get_draws(name) for name in self.variables}
        return self.quantity.evaluate(self.selection.extract(variables))


class ScalarIndex:
    """The scalar elements of a model's free variables and Deterministics, by `az.summary` label.

    Attributes
    ----------
    shapes : dict
        The shape of each variable.
    labels_by_variable : dict
        The labels of each variable's elements, in flat order.
    locations : dict
        By label, a variable's name and an index into it.
    discrete_labels : set
        The labels of the variables of an integer or Boolean type.
    """

    def __init__(self, model: WeightedModel) -> None:
        self.shapes = model.variable_shapes
        draw = {name: np.zeros((1, 1, *shape)) for name, shape in self.shapes.items()}
        template = model.to_datatree(posterior=draw)["posterior"].to_dataset()
        self.labels_by_variable = {
            name: MatchedInputs({}, {}, template[[name]]).labels for name in self.shapes
        }
        self.locations = {
            label: (name, index)
            for name, labels in self.labels_by_variable.items()
            for label, index in zip(labels, np.ndindex(self.shapes[name]), strict=True)
        }
        variables = model.pymc_model.named_vars
        self.discrete_labels = {
            label
            for label, (name, _) in self.locations.items()
            if name in variables and np.dtype(variables[name].dtype).kind != "f"
        }

    def select(self, labels: Iterable[str]) -> ScalarSelection:
        """Return the locations of `labels`."""
        return ScalarSelection({label: self.locations[label] for label in labels})

    def bind(self, quantity: Quantity) -> ModelQuantity:
        """Attach the locations of its parameters to `quantity`."""
        return ModelQuantity(quantity, self.select(quantity.labels))

    def get_quantity(self, text: str, argument: str) -> ModelQuantity:
        """Parse a label or an expression in labels. Errors name `argument`."""
        return self.bind(parse_quantity(text, self.locations, argument))


def get_scalar_index(model: WeightedModel) -> ScalarIndex:
    """Return the cached index of `model`."""
    return get_or_build(model.pymc_model, ScalarIndex, lambda: ScalarIndex(model))
