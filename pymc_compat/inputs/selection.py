"""Apply ArviZ's selection arguments, and exclude the variables that cannot be compared."""

import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from arviz_base import extract

from pymc_compat._formatting import format_names
from pymc_compat.errors import MatchError
from pymc_compat.inputs.ambiguous_elements import reject_ambiguous_elements
from pymc_compat.inputs.auxiliary import AUXILIARY_REASON, find_rescaled_copies, is_auxiliary
from pymc_compat.inputs.matched import get_parameter_dims, get_parameter_indexes
from pymc_compat.inputs.observations import is_per_observation
from pymc_compat.inputs.source import SAMPLE_DIMS, Source
from pymc_compat.inputs.units import UNITS_DIFFER_REASON, has_different_units
from pymc_compat.io.derived_variables import find_derived_variables
from pymc_compat.io.element_names import parse_element_name


def drop_derived_variables(
    sources: list[Source], requested_names: Collection[Hashable]
) -> tuple[list[Source], dict[str, str]]:
    """Drop the records and copies that are not in `requested_names`; also return the reasons."""
    reduced_sources = []
    exclusion_reasons: dict[str, str] = {}
    for source in sources:
        draws = source.dataset
        derived = {} if source.group == "sample_stats" else find_derived_variables(draws.data_vars)
        reasons = {name: derived[name] for name in derived if name not in requested_names}
        reduced_sources.append(
            replace(source, draws=draws.drop_vars(reasons)) if reasons else source
        )
        exclusion_reasons |= {str(name): reason for name, reason in reasons.items()}
    return reduced_sources, exclusion_reasons


def choose_variables(
    sources: list[Source],
    var_names: str | Sequence[str] | None,
    filter_vars: Any,
    keep_auxiliary: bool = False,
) -> tuple[list[Hashable], dict[str, str]]:
    """Return the variables to compare, and the reason for excluding each other selected one."""
    all_names = list(dict.fromkeys(name for source in sources for name in source.dataset.data_vars))
    requested = None
    if var_names is not None:
        requested = [var_names] if isinstance(var_names, str) else list(var_names)
    # A request names variables to include, whereas "~name" only excludes some.
    is_request = requested is not None and not any(str(n).startswith("~") for n in requested)

    names, possibly_ambiguous = [], []
    exclusion_reasons: dict[str, str] = {}
    unusable_descriptions = []
    for name in _filter_names(all_names, requested, filter_vars, sources[0].dataset):
        containing = [source.name for source in sources if name in source.dataset.data_vars]
        is_shared = len(containing) == len(sources)
        if not is_shared:
            reason = f"only in {format_names(containing)}"
        elif any(source.dataset.variables[name].dtype.kind not in "biuf" for source in sources):
            reason = "not numeric"
        elif has_different_units(name, sources):
            reason = UNITS_DIFFER_REASON
        elif not is_request and is_per_observation(name, sources):
            reason = "per observation"
        elif not (is_request or keep_auxiliary) and is_auxiliary(name, sources):
            exclusion_reasons[str(name)] = AUXILIARY_REASON
            continue
        else:
            names.append(name)
            continue
        if is_request and filter_vars is None:
            raise MatchError(
                f"{name!r} was requested, but is {reason}. "
                f"The variables are {format_names(all_names)}."
            )
        exclusion_reasons[str(name)] = reason
        if is_shared:
            unusable_descriptions.append(f"{name} is {reason}")
        if not is_shared or _has_text_labels(name, sources):
            possibly_ambiguous.append(name)
    if not is_request:
        copies = find_rescaled_copies(names, sources)
        names = [name for name in names if name not in copies]
        exclusion_reasons |= {str(name): reason for name, reason in copies.items()}
    reject_ambiguous_elements(sources, [*names, *possibly_ambiguous])
    if not names:
        contents = [f"{s.name} has {format_names(s.dataset.data_vars)}" for s in sources]
        raise MatchError(
            f"No parameter to compare: {'; '.join([*contents, *unusable_descriptions[:10]])}. "
            "Check var_names=, or pair different names with rename={'old': 'new'}."
        )
    return names, exclusion_reasons


def select_draws(
    sources: list[Source], names: list[Hashable], coords: Mapping[str, Any]
) -> list[Source]:
    """Restrict each source to the variables `names` and to the labels in `coords`."""
    if unknown := [dim for dim in coords if not any(dim in s.dataset.dims for s in sources)]:
        raise MatchError(f"coords= names {format_names(unknown)}, which is a dimension of no fit.")
    selected_sources = []
    for source in sources:
        draws, weights = source.dataset, source.weights
        # A one-element array retains the dimension, and so the label in each row's name.
        indexers = {
            dim: labels if isinstance(labels, slice) else np.atleast_1d(labels)
            for dim, labels in coords.items()
            if dim in draws.dims
        }
        sample_indexers = {dim: indexers[dim] for dim in SAMPLE_DIMS if dim in indexers}
        try:
            if weights is not None and sample_indexers:
                variable = (SAMPLE_DIMS, weights.reshape(draws.sizes["chain"], -1))
                labelled_weights = xr.Dataset({"w": variable}, draws.coords)["w"]
                weights = labelled_weights.sel(sample_indexers).to_numpy().ravel()
                weights = weights / weights.sum()
            draws = draws.sel(indexers) if indexers else draws
        except (KeyError, IndexError) as error:
            raise MatchError(f"{source.name} lacks labels in coords={dict(coords)}.") from error
        if empty_dims := [dim for dim in indexers if draws.sizes[dim] == 0]:
            raise MatchError(
                f"coords= selects nothing along {format_names(empty_dims)} of {source.name}."
            )
        selected_sources.append(replace(source, draws=draws[names], weights=weights))
    return selected_sources


def _filter_names(
    all_names: list[Hashable], requested: list[str] | None, filter_vars: Any, draws: xr.Dataset
) -> list[Hashable]:
    """Apply ``var_names`` and ``filter_vars`` to a list of names, by ArviZ's rules.

    The error for an element of an array names that array's dimensions in `draws`.
    """
    if requested is None and filter_vars is None:
        return all_names
    # ArviZ selects from a Dataset, so each name gets an empty variable.
    placeholders = xr.Dataset(dict.fromkeys(all_names, xr.Variable(SAMPLE_DIMS, np.empty((0, 0)))))
    try:
        selected = extract(
            placeholders,  # type: ignore[arg-type]  # A DataTree would reject names with "/".
            sample_dims=list(SAMPLE_DIMS),
            combined=False,
            var_names=requested if filter_vars else _expand_array_names(requested or [], all_names),
            filter_vars=filter_vars,
            keep_dataset=True,
        )
    except (KeyError, ValueError, re.error) as error:
        cause = "a name matches no variable" if isinstance(error, KeyError) else error.args[0]
        hint = f"The variables are {format_names(all_names)}."
        elements = [parse_element_name(str(name).removeprefix("~")) for name in requested or ()]
        arrays = [e.variable for e in elements if e.labels and e.variable in draws.data_vars]
        if arrays and (dims := get_parameter_dims(draws.variables[arrays[0]])):
            hint += f" Choose elements of {arrays[0]} with coords=, along {format_names(dims)}."
        raise MatchError(f"Cannot select var_names={requested}: {cause}. {hint}") from error
    return list(selected.data_vars)


def _expand_array_names(requested: list[str], all_names: list[Hashable]) -> list[str]:
    """Replace ``beta`` by ``beta[1]``, ``beta[2]``, ... where the elements are the variables."""
    elements_by_array: dict[str, list[str]] = {}
    for name in all_names:
        if (array_name := parse_element_name(name).variable) != name:
            elements_by_array.setdefault(array_name, []).append(str(name))
            elements_by_array.setdefault(f"~{array_name}", []).append(f"~{name}")
    existing_names = set(all_names)
    return [
        element
        for name in requested
        for element in (
            [name]
            if str(name).removeprefix("~") in existing_names
            else elements_by_array.get(name, [name])
        )
    ]


def _has_text_labels(name: Hashable, sources: list[Source]) -> bool:
    """Return whether an array has one shape in all sources, and text labels in at least one."""
    indexes_by_source = [get_parameter_indexes(source.dataset, name) for source in sources]
    has_one_shape = len({tuple(map(len, indexes)) for indexes in indexes_by_source}) == 1
    return has_one_shape and any(
        index.inferred_type == "string" for indexes in indexes_by_source for index in indexes
    )
