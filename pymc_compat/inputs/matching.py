"""Match the parameters of several inputs by name and coordinate label."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import xarray as xr

from pymc_compat._formatting import format_names
from pymc_compat.errors import InputError, MatchError
from pymc_compat.inputs.censoring import censor_draws
from pymc_compat.inputs.matched import MatchedInputs, get_parameter_dims
from pymc_compat.inputs.renaming import apply_renames
from pymc_compat.inputs.selection import choose_variables, drop_derived_variables, select_draws
from pymc_compat.inputs.source import DEFAULT_VARIABLE_NAME, SAMPLE_DIMS, Source, resolve_source


@dataclass(frozen=True)
class Selection:
    """ArviZ's selection arguments, and the renaming that is applied before them."""

    var_names: str | Sequence[str] | None = None
    filter_vars: Any = None
    group: str = "posterior"
    coords: Mapping[str, Any] | None = None
    sample_dims: Hashable | Sequence[Hashable] | None = None
    rename: Mapping[str, str] | None = None


def match_inputs(
    inputs: Mapping[str, Any], selection: Selection, *, keep_auxiliary: bool = False
) -> MatchedInputs:
    """Resolve the inputs that are not None, and align their parameters with the first one's."""
    sources = [
        resolve_source(name, data, selection.group, selection.sample_dims)
        for name, data in inputs.items()
        if data is not None
    ]
    if not sources:
        raise InputError(f"{next(iter(inputs))} is None; pass draws or a SciPy distribution.")
    sampled = [source for source in sources if source.draws is not None]
    if not sampled:
        return MatchedInputs.from_distributions(sources)

    sampled, derived_reasons = drop_derived_variables(sampled, _list_requested_names(selection))
    sampled = apply_renames(sampled, selection.rename or {})
    sampled = _assign_names_to_arrays(sampled, selection)
    names, exclusion_reasons = choose_variables(
        sampled, selection.var_names, selection.filter_vars, keep_auxiliary
    )
    first, *others = censor_draws(select_draws(sampled, names, selection.coords or {}))
    aligned = {first.name: first} | {other.name: _align_source(first, other) for other in others}
    return MatchedInputs(
        sources={source.name: aligned.get(source.name, source) for source in sources},
        unselected_sources={source.name: source for source in sources},
        template=first.dataset,
        exclusion_reasons=derived_reasons | exclusion_reasons,
        unaligned_draws={other.name: other.dataset for other in others},
    )


def _list_requested_names(selection: Selection) -> set[str]:
    """Return the inputs' own variable names that `var_names` or `rename` mentions."""
    var_names = () if selection.var_names is None else selection.var_names
    names = set(map(str, [var_names] if isinstance(var_names, str) else var_names))
    # ArviZ warns of an excluded name that is absent.
    names = {name.removeprefix("~") for name in names}
    # Selection follows renaming, so a new name does not refer to the variable that had it before.
    rename = selection.rename or {}
    return (names - set(rename.values())) | set(rename)


def _assign_names_to_arrays(sources: list[Source], selection: Selection) -> list[Source]:
    """Give each unnamed array the name of the only variable that it can be compared with."""
    named_sources = [source for source in sources if source.input_form != "unnamed"]
    if len(named_sources) in (0, len(sources)):
        return sources
    names, _ = choose_variables(named_sources, selection.var_names, selection.filter_vars)
    if len(names) > 1 and DEFAULT_VARIABLE_NAME not in names:
        raise MatchError(
            f"An array has no name to be matched by, and {named_sources[0].name} has the variables "
            f"{format_names(names)}. Choose one with var_names=, or pass a dict of arrays."
        )
    rename = {DEFAULT_VARIABLE_NAME: names[0]} if len(names) == 1 else {}
    return [
        replace(source, draws=source.dataset.rename(rename))
        if source.input_form == "unnamed"
        else source
        for source in sources
    ]


def _align_source(first: Source, other: Source) -> Source:
    """Give every variable of `other` the dimension names and label order of `first`."""
    template, draws = first.dataset, other.dataset
    variables = {}
    for name in template.data_vars:
        variable = draws.variables[name]
        dims, other_dims = (
            get_parameter_dims(template.variables[name]),
            get_parameter_dims(variable),
        )
        if len(dims) != len(other_dims):
            raise MatchError(
                f"{name!r} has the dimensions ({format_names(dims)}) in {first.name} "
                f"and ({format_names(other_dims)}) in {other.name}."
            )
        # Dimensions are paired by name, and those that remain are paired in order.
        remaining_dims = iter([dim for dim in other_dims if dim not in dims])
        paired_dims = [dim if dim in other_dims else next(remaining_dims) for dim in dims]
        for dim, other_dim in zip(dims, paired_dims, strict=True):
            expected, labels = template.get_index(dim), draws.get_index(other_dim)
            if not expected.equals(labels):
                subject = f"The labels of {name!r} along {dim!r}"
                if other_dim != dim:  # coords= then needs both names.
                    subject += f" and {other_dim!r}"
                indexer = _find_permutation(expected, labels, subject, first.name, other.name)
                variable = variable[{other_dim: indexer}]
        if dims:
            variable = variable.transpose(*SAMPLE_DIMS, *paired_dims).copy(deep=False)
            variable.dims = (*SAMPLE_DIMS, *dims)
        variables[name] = variable
    coords = {
        dim: template.variables[dim]
        for dim in template.indexes
        if dim in template.dims and dim not in SAMPLE_DIMS
    }
    coords |= {dim: draws.variables[dim] for dim in SAMPLE_DIMS if dim in draws.indexes}
    return replace(other, draws=xr.Dataset(variables, coords))


def _find_permutation(
    expected: pd.Index, labels: pd.Index, subject: str, first_name: str, other_name: str
) -> Any:
    """Return the indexer that reorders `labels` to `expected`. The names are for errors."""
    if expected.has_duplicates or labels.has_duplicates:
        raise MatchError(
            f"{subject} repeat, so {first_name} and {other_name} cannot be paired by them."
        )
    label_types = {expected.inferred_type, labels.inferred_type}
    if len(label_types) > 1 and "string" in label_types:  # Column names give labels as text.
        expected, labels = expected.astype(str), labels.astype(str)
    indexer = labels.get_indexer(expected)
    if len(expected) != len(labels) or (indexer < 0).any():
        only_first = format_names(map(repr, expected[indexer < 0].tolist())) or "none"
        only_other = format_names(map(repr, labels[~labels.isin(expected)].tolist())) or "none"
        raise MatchError(
            f"{subject} differ. Only in {first_name}: {only_first}. "
            f"Only in {other_name}: {only_other}. Select shared labels with coords=, map elements "
            "with rename={'x[old]': 'x[new]'}, or exclude the variable."
        )
    return indexer
