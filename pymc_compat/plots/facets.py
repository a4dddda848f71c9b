"""Locate each panel by variable and coordinates, which is how arviz-plots indexes a figure."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pymc_compat.inputs.matched import MatchedInputs

# The dimensions that `Canvas` adds to those of the parameters.
_RESERVED_NAMES = ("model", "column", "panel")


class Facet(NamedTuple):
    """A variable name, and a coordinate value for each of its dimensions."""

    variable: str
    selection: Mapping[Hashable, Any]

    def extend(self, **selection: Any) -> Facet:
        """Return the facet with further dimensions, omitting those whose value is None."""
        added: dict[Hashable, Any] = {dim: v for dim, v in selection.items() if v is not None}
        return Facet(self.variable, {**self.selection, **added})


def to_node_name(name: Hashable) -> str:
    """Return `name` in a form that a DataTree accepts beside the dimensions of `Canvas`.

    >>> to_node_name("model"), to_node_name("mg/kg")
    ('model_', 'mg|kg')
    """
    return f"{name}_" if name in _RESERVED_NAMES else str(name).replace("/", "|")


def parse_facet(label: str, column: str | None = None) -> Facet:
    """Return the facet for a row label of a result table, which has no dimension names.

    `column` distinguishes several panels of one parameter.

    >>> parse_facet("beta[a, 1]", "gain")
    Facet(variable='beta', selection={'beta_dim_0': 'a, 1', 'column': 'gain'})
    """
    name, _, element = label.partition("[")
    if not (name and element.endswith("]")):
        return Facet(to_node_name(label), {}).extend(column=column)
    variable = to_node_name(name)
    return Facet(variable, {f"{variable}_dim_0": element[:-1]}).extend(column=column)


def list_facets(matched: MatchedInputs) -> dict[str, Facet]:
    """Return the facet of each scalar parameter, by label."""
    facets = [
        Facet(to_node_name(name), dict(zip(map(to_node_name, shape), element, strict=True)))
        for name, shape in matched.shapes.items()
        for element in itertools.product(*map(matched.template.get_index, shape))
    ]
    return dict(zip(matched.labels, facets, strict=True))


def build_dataset(items: Iterable[tuple[Facet, Any]], fill_value: Any = None) -> xr.Dataset:
    """Return a Dataset of objects, with each value at its facet and `fill_value` elsewhere."""
    positions: dict[Hashable, dict[Any, int]] = defaultdict(dict)
    items_by_variable = defaultdict(list)
    for (variable, selection), value in items:
        index = {
            dim: positions[dim].setdefault(label, len(positions[dim]))
            for dim, label in selection.items()
        }
        items_by_variable[variable].append((index, value))
    variables = {}
    for variable, indexed_values in items_by_variable.items():
        dims = list(dict.fromkeys(dim for index, _ in indexed_values for dim in index))
        array = np.empty([len(positions[dim]) for dim in dims], dtype=object)
        array.fill(fill_value)
        for index, value in indexed_values:
            array[tuple(index.get(dim, 0) for dim in dims)] = value
        variables[variable] = xr.Variable(dims, array, fastpath=True)
    coords = {
        dim: (dim, np.fromiter(labels, object) if _has_objects(labels) else list(labels))
        for dim, labels in positions.items()
    }
    return xr.Dataset(variables, coords)


def _has_objects(labels: Iterable[Any]) -> bool:
    """Return whether NumPy would unpack `labels`, or convert them to a common type."""
    types = set(map(type, labels))
    return len(types) > 1 or tuple in types
