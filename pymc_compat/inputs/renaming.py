"""Apply ``rename=``, and store each array in the same form in every source."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import xarray as xr

from pymc_compat._formatting import format_names
from pymc_compat.errors import MatchError
from pymc_compat.inputs.matched import get_parameter_dims, get_parameter_indexes
from pymc_compat.inputs.r_names import find_original_names
from pymc_compat.inputs.source import SAMPLE_DIMS, Source
from pymc_compat.io.element_names import ElementName, parse_element_name, rebuild_arrays

_WILDCARD_LABELS = ("*",)


def apply_renames(sources: list[Source], rename: Mapping[str, str]) -> list[Source]:
    """Rename variables, dimensions and elements, and rebuild arrays that are stored as scalars.

    ``{"theta[*]": "theta[*]"}`` pairs the elements of an array by position, whatever their labels.
    """
    name_map, element_map, positional_arrays = {}, {}, []
    existing_names = {key for s in sources for key in (*s.dataset.variables, *s.dataset.dims)}
    for old, new in rename.items():
        old_element, new_element = parse_element_name(old), parse_element_name(new)
        if _WILDCARD_LABELS in (old_element.labels, new_element.labels):
            positional_arrays.append(new_element.variable)
            name_map[old_element.variable] = new_element.variable
        elif old in existing_names and (not new_element.labels or new in existing_names):
            name_map[old] = new
        else:
            element_map[old_element] = new_element
    sources = _rename_elements(sources, element_map)
    sources = _rebuild_unshared_arrays([_rename_variables(source, name_map) for source in sources])
    sources = _restore_r_names(sources)
    for name in positional_arrays:
        sources = _pair_by_position(sources, name)
    return sources


def _rename_variables(source: Source, name_map: Mapping[str, str]) -> Source:
    """Rename the variables and dimensions in `name_map` that the source has."""
    draws = source.dataset
    applicable = {old: new for old, new in name_map.items() if old in draws or old in draws.dims}
    try:
        return replace(source, draws=draws.rename(applicable)) if applicable else source
    except ValueError as error:
        raise MatchError(f"rename= cannot be applied to {source.name}: {error}") from error


def _rename_elements(
    sources: list[Source], element_map: dict[ElementName, ElementName]
) -> list[Source]:
    """Rename the elements of a variable in each source that has all of the old names.

    Mapping theta[1], ..., theta[8] down by one therefore leaves a zero-based source unchanged.
    """
    variables = {element.variable for element in (*element_map, *element_map.values())}
    unused, renamed_sources = set(element_map), []
    for source in sources:
        elements: dict[ElementName, Any] = {}
        for name in variables:
            elements |= _extract_elements(source.dataset, name)
        incomplete = {old.variable for old in element_map if old not in elements}
        applicable = {
            old: new for old, new in element_map.items() if old.variable not in incomplete
        }
        unused -= applicable.keys()
        affected = {element.variable for element in (*applicable, *applicable.values())}
        old_names = [element for element in elements if element.variable in affected]
        new_elements = {applicable.get(old, old): elements[old] for old in old_names}
        if len(new_elements) < len(old_names):
            raise MatchError(
                f"rename= would give two parameters of {source.name} the same name; "
                f"map every element of {format_names(sorted(affected))}."
            )
        renamed_sources.append(
            _replace_variables(source, affected, new_elements) if applicable else source
        )
    if unused:
        raise MatchError(f"rename= names {format_names(sorted(unused))}, which no fit has.")
    return renamed_sources


def _restore_r_names(sources: list[Source]) -> list[Source]:
    """Give names such as ``X.Intercept.`` the spelling that they have in another source."""
    # Sources with the same variables are equivalent here, so a hundred studies need few passes.
    distinct = {frozenset(source.dataset.data_vars): source.dataset for source in sources}
    if len(distinct) == 1:
        return sources
    return [
        _rename_elements([source], find_original_names(source.dataset, list(distinct.values())))[0]
        for source in sources
    ]


def _rebuild_unshared_arrays(sources: list[Source]) -> list[Source]:
    """Stack scalars with names such as ``theta[1]`` into arrays, unless every source has them."""
    name_sets = [set(source.dataset.data_vars) for source in sources]
    unshared = map(parse_element_name, set.union(*name_sets) - set.intersection(*name_sets))
    for variable in sorted({element.variable for element in unshared if element.labels}):
        sources = [
            _replace_variables(source, {variable}, elements)
            if variable not in source.dataset
            and (elements := _extract_elements(source.dataset, variable))
            else source
            for source in sources
        ]
    return sources


def _pair_by_position(sources: list[Source], name: str) -> list[Source]:
    """Give an array the same labels in every source, preferring text labels to integers."""
    containing = [source for source in sources if name in source.dataset.data_vars]
    if not containing:
        raise MatchError(f"rename= names {name}[*], which no fit has.")
    template = max(
        containing,
        key=lambda s: any(i.dtype.kind != "i" for i in get_parameter_indexes(s.dataset, name)),
    )
    dims = get_parameter_dims(template.dataset.variables[name])
    expected = get_parameter_indexes(template.dataset, name)
    coords = {dim: index.to_numpy() for dim, index in zip(dims, expected, strict=True)}
    relabelled = {}
    for source in containing:
        indexes = get_parameter_indexes(source.dataset, name)
        if list(map(set, indexes)) == list(map(set, expected)):
            continue
        if list(map(len, indexes)) != list(map(len, expected)):
            raise MatchError(
                f"{name!r} cannot be paired in order: its shape is {tuple(map(len, expected))} in "
                f"{template.name} and {tuple(map(len, indexes))} in {source.name}."
            )
        variable = source.dataset.variables[name].transpose(*SAMPLE_DIMS, ...).copy(deep=False)
        variable.dims = (*SAMPLE_DIMS, *dims)
        draws = _add_variables(source.dataset.drop_vars(name), xr.Dataset({name: variable}, coords))
        relabelled[source.name] = replace(source, draws=draws)
    return [relabelled.get(source.name, source) for source in sources]


def _extract_elements(draws: xr.Dataset, variable: str) -> dict[ElementName, Any]:
    """Return the draws of each element of a variable, stored as an array or as scalars."""
    if variable not in draws.data_vars:
        return {
            element: draws.variables[key].transpose(*SAMPLE_DIMS)
            for key in draws.data_vars
            if (element := parse_element_name(key)).variable == variable
            and not get_parameter_dims(draws.variables[key])
        }
    array = draws.variables[variable].transpose(*SAMPLE_DIMS, ...)
    elements = {}
    for entry in itertools.product(*map(enumerate, get_parameter_indexes(draws, variable))):
        # Parsing the formatted name splits the labels of a flattened array, such as "2, 1".
        name = parse_element_name(ElementName(variable, tuple(str(label) for _, label in entry)))
        elements[name] = array[(..., *(index for index, _ in entry))]
    return elements


def _replace_variables(
    source: Source, variables: set[str], elements: Mapping[ElementName, Any]
) -> Source:
    """Replace `variables`, in either stored form, by arrays that are built from `elements`."""
    draws = source.dataset
    replaced_names = [
        key
        for key in draws.data_vars
        if key in variables or parse_element_name(key).variable in variables
    ]
    arrays = rebuild_arrays({str(name): values.to_numpy() for name, values in elements.items()})
    return replace(source, draws=_add_variables(draws.drop_vars(replaced_names), arrays))


def _add_variables(draws: xr.Dataset, additions: xr.Dataset) -> xr.Dataset:
    """Add variables, renaming each of their dimensions that has other labels in `draws`."""
    used_dims = {dim for variable in draws.data_vars.values() for dim in variable.dims}
    draws = draws.drop_dims([dim for dim in draws.dims if dim not in {*used_dims, *SAMPLE_DIMS}])
    new_dim_names = {
        dim: f"{next(iter(additions.data_vars))}_{dim}"
        for dim in additions.dims
        if dim in used_dims - {*SAMPLE_DIMS}
        and not additions.get_index(dim).equals(draws.get_index(dim))
    }
    return draws.assign(additions.rename(new_dim_names).data_vars)
