"""Reject arrays whose elements two tools may have numbered or named differently."""

import itertools
import re
from collections.abc import Hashable, Iterable

import pandas as pd

from pymc_compat._formatting import format_names
from pymc_compat.errors import MatchError
from pymc_compat.inputs.matched import get_parameter_dims, get_parameter_indexes
from pymc_compat.inputs.source import Source
from pymc_compat.io.element_names import ElementName


def reject_ambiguous_elements(sources: list[Source], names: Iterable[Hashable]) -> None:
    """Raise `MatchError`, with the ``rename=`` to pass, if an array's pairing is ambiguous."""
    pairs = [pair for other in sources[1:] for pair in ((sources[0], other), (other, sources[0]))]
    for name, (source, other) in itertools.product(names, pairs):
        draws = source.dataset
        if name not in draws.data_vars or not get_parameter_dims(draws.variables[name]):
            continue
        if name in other.dataset.data_vars:
            _reject_incompatible_indices(str(name), source, other)
        else:
            _reject_suffixed_scalars(str(name), source, other)


def _reject_incompatible_indices(name: str, source: Source, other: Source) -> None:
    """Reject default integer indices against text labels, or against another index origin."""
    dims = get_parameter_dims(source.dataset.variables[name])
    indexes = get_parameter_indexes(source.dataset, name)
    if set(dims) == set(get_parameter_dims(other.dataset.variables[name])):
        other_indexes = [other.dataset.get_index(dim) for dim in dims]
    else:
        other_indexes = get_parameter_indexes(other.dataset, name)
    for dim, index, other_index in zip(dims, indexes, other_indexes, strict=False):
        is_default_index = re.search(r"_dim_\d+$", str(dim)) and index.dtype.kind == "i"
        if not is_default_index or index.equals(other_index):
            continue
        if set(map(str, index)) == set(map(str, other_index)):
            continue
        if other_index.dtype.kind != "i" or (0 in index) != (0 in other_index):
            ends, other_ends = _format_ends(name, indexes), _format_ends(name, other_indexes)
            raise MatchError(
                f"The labels of {name!r} differ: {source.name} has {' to '.join(ends)} and "
                f"{other.name} has {' to '.join(other_ends)}, so the pairing of the elements is "
                f"ambiguous. To pair them in order, pass rename={{'{name}[*]': '{name}[*]'}}; "
                f"or map each one, as in rename={{{ends[0]!r}: {other_ends[0]!r}, ...}}."
            )


def _reject_suffixed_scalars(name: str, source: Source, other: Source) -> None:
    """Reject an array ``theta`` against scalars such as ``theta_1`` and ``theta_2``."""
    pattern = re.compile(rf"{re.escape(name)}_*\d+(_\d+)*")
    scalar_names = [
        str(key)
        for key in other.dataset.data_vars
        if pattern.fullmatch(str(key)) and key not in source.dataset
    ]
    if len(scalar_names) > 1:
        ends = _format_ends(name, get_parameter_indexes(source.dataset, name))
        raise MatchError(
            f"{source.name} has {' to '.join(ends)} and {other.name} has "
            f"{format_names(scalar_names, 3)}, which may be the same parameters. Map each one, as "
            f"in rename={{{scalar_names[0]!r}: {ends[0]!r}, ...}}, or exclude them with "
            f"var_names='~{name}'."
        )


def _format_ends(name: str, indexes: list[pd.Index]) -> list[str]:
    """Return the names of the first and the last element of an array."""
    return [
        str(ElementName(name, tuple(str(index[end]) for index in indexes if len(index))))
        for end in (0, -1)
    ]
