"""Parse the names of array elements, such as ``theta.1``, ``theta[1]`` and ``theta[A]``."""

import math
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from pymc_compat.errors import InputError

# No leading zeros, and at most 18 digits, so that the value fits in int64.
_INTEGER = r"(?:0|[1-9][0-9]{0,17})"
_BRACKETED_NAME = re.compile(r"(.*?\S)\s*\[([^\[\]]+)\]")
# R converts theta[1] to theta.1. when it reads a file, hence the optional last dot.
_DOTTED_NAME = re.compile(rf"(.*?[^.])((?:\.{_INTEGER})+)\.?")


class ElementName(NamedTuple):
    """A variable's name with the labels of one element; a scalar has no labels."""

    variable: str
    labels: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.variable}[{', '.join(self.labels)}]" if self.labels else self.variable


def parse_element_name(name: Hashable) -> ElementName:
    """Split a column name into its variable and labels, without shifting any index.

    >>> parse_element_name("eta.2.1")
    ElementName(variable='eta', labels=('2', '1'))
    >>> parse_element_name("eta.2.1") == parse_element_name("eta[2,1]")
    True
    """
    if match := _BRACKETED_NAME.fullmatch(str(name)):
        return ElementName(match[1], tuple(label.strip() for label in match[2].split(",")))
    if match := _DOTTED_NAME.fullmatch(str(name)):
        return ElementName(match[1], tuple(match[2][1:].split(".")))
    return ElementName(str(name))


def rebuild_arrays(columns: Mapping[str, Any]) -> xr.Dataset:
    """Stack (chain, draw) columns into arrays whose coordinates are the labels in their names."""
    names_by_variable: dict[str, dict[tuple[str, ...], str]] = {}
    for name in columns:
        variable, labels = parse_element_name(name)
        if labels and variable in columns:  # With a column x, x.1 is another scalar.
            variable, labels = name, ()
        if variable in ("chain", "draw"):  # A variable cannot share its name with a dimension.
            variable += "_"
        first_name = names_by_variable.setdefault(variable, {}).setdefault(labels, name)
        if first_name != name:
            raise InputError(f"{first_name!r} and {name!r} name the same element; keep one of them")
    variables: dict[str, Any] = {}
    coords: dict[str, Any] = {}
    for variable, names in names_by_variable.items():
        if () in names:
            variables[variable] = (("chain", "draw"), columns[names[()]])
            continue
        axes, ordered_labels = _infer_axes(list(names))
        dims = [f"{variable}_dim_{axis}" for axis in range(len(axes))]
        values = np.stack([columns[names[labels]] for labels in ordered_labels], axis=-1)
        shape = (*values.shape[:2], *map(len, axes))
        variables[variable] = (("chain", "draw", *dims), values.reshape(shape))
        coords |= dict(zip(dims, axes, strict=True))
    return xr.Dataset(variables, coords)


def _infer_axes(
    element_labels: list[tuple[str, ...]],
) -> tuple[list[list[Any]], Sequence[tuple[str, ...]]]:
    """Return the coordinate of each axis, and `element_labels` in row-major order."""
    if len(set(map(len, element_labels))) == 1:
        axes = [_build_coordinate(labels) for labels in zip(*element_labels, strict=True)]
        if math.prod(map(len, axes)) == len(element_labels):
            return axes, list(pd.MultiIndex.from_product([list(map(str, axis)) for axis in axes]))
    # An incomplete array, such as a triangular matrix, is flattened to one axis.
    return [[", ".join(labels) for labels in element_labels]], element_labels


def _build_coordinate(labels: Sequence[str]) -> list[Any]:
    """Return the distinct labels: sorted if all are integers, else in order of appearance."""
    distinct_labels = list(dict.fromkeys(labels))
    is_integer = all(re.fullmatch(_INTEGER, label) for label in distinct_labels)
    return sorted(map(int, distinct_labels)) if is_integer else distinct_labels
