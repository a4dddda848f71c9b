"""Resolve the `given` argument: variable names, parameter labels, positions, or draws."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from pymc_compat._formatting import format_names
from pymc_compat._typing import FloatArray
from pymc_compat.errors import InputError, MatchError
from pymc_compat.inputs.matching import Selection, match_inputs
from pymc_compat.inputs.source import SAMPLE_DIMS, Source
from pymc_compat.measures.joint.parameter_space import JointSpace
from pymc_compat.numerics.entropy.conditional import ConditioningSample
from pymc_compat.numerics.entropy.exact_entropy import (
    ExactLogDensityDistribution,
    build_normal_moments,
)


def resolve_given(
    space: JointSpace, selection: Selection, given: Any
) -> tuple[JointSpace, ConditioningSample | None, list[int]]:
    """Resolve `given` against the only input of `space`.

    Returns
    -------
    space : JointSpace
        Without the variables whose elements are all given by name.
    sample : ConditioningSample or None
        None if the input is a distribution.
    given_indices : list of int
        The indices, in the returned space, of the single parameters that are given.
    """
    ((name, source),) = space.matched.sources.items()
    names = _parse_names(given, space.matched.labels)
    if source.draws is None:
        if names is None or space.get_normal(name) is None:
            raise InputError(
                "given= needs draws, or a multivariate normal and the positions to condition on."
            )
        _require_names(names, space.matched.labels)
        points = None
    elif names is None:
        points = _read_given_draws(given, source, selection)
    else:
        points = _select_given_draws(space.matched.unselected_sources[name], names, selection)
    names = names or []
    if not set(space.matched.labels) - set(names) or not set(space.variables) - set(names):
        raise InputError("Every selected parameter is in given=; select another with var_names=.")
    space = space.select_variables([name for name in space.variables if name not in names])
    given_indices = [index for index, label in enumerate(space.matched.labels) if label in names]
    sample = None if points is None else ConditioningSample(points, source.weights)
    return space, sample, given_indices


def build_conditional_normal(
    covariance: FloatArray, indices: list[int], given_indices: list[int]
) -> ExactLogDensityDistribution:
    """Return the distribution of log f for a normal's `indices`, given its `given_indices`."""
    joint, given = (
        np.linalg.slogdet(covariance[np.ix_(axes, axes)])[1]
        for axes in (indices + given_indices, given_indices)
    )
    return ExactLogDensityDistribution(build_normal_moments(len(indices), joint - given))


def _parse_names(given: Any, labels: list[str]) -> list[str] | None:
    """Return the names that `given` lists, or None if it holds draws."""
    items = [given] if isinstance(given, str | Integral) else given
    if not isinstance(items, list | tuple | range):
        return None
    if not items:
        raise InputError("given= is empty; name what to condition on, or leave it out.")
    if all(isinstance(item, str) for item in items):
        return list(map(str, items))
    if len(items) > len(labels) or not all(isinstance(item, Integral) for item in items):
        return None
    if out_of_range := [item for item in items if not -len(labels) <= item < len(labels)]:
        raise InputError(
            f"given= has position {format_names(out_of_range)}, of {len(labels)} parameters."
        )
    return [labels[item] for item in items]


def _select_given_draws(source: Source, names: list[str], selection: Selection) -> FloatArray:
    """Return the draws of the variables and parameters in `names`, as (draw, parameter)."""
    variables = [str(variable) for variable in source.dataset.data_vars]
    requested = [
        variable
        for variable in variables
        if any(name == variable or name.startswith(f"{variable}[") for name in names)
    ]
    if not requested:
        _require_names(names, variables)
    given_selection = Selection(requested, coords=_get_sample_coords(selection))
    space = JointSpace(match_inputs({"given": source.dataset}, given_selection))
    _require_names(names, [*variables, *space.matched.labels])
    is_given = np.isin(space.matched.labels, names) | np.isin(space.column_variables, names)
    return space.get_points("given")[:, is_given]


def _read_given_draws(given: Any, source: Source, selection: Selection) -> FloatArray:
    """Return the draws that `given` holds, which must be as many as those of `source`."""
    given_selection = Selection(
        group=selection.group,
        coords=_get_sample_coords(selection),
        sample_dims=selection.sample_dims,
    )
    points = JointSpace(match_inputs({"given": given}, given_selection)).get_points("given")
    draw_count = source.dataset.sizes["chain"] * source.dataset.sizes["draw"]
    if len(points) != draw_count:
        raise MatchError(f"given= has {len(points)} draws, but {source.name} has {draw_count}.")
    return points


def _get_sample_coords(selection: Selection) -> Mapping[str, Any]:
    return {dim: labels for dim, labels in (selection.coords or {}).items() if dim in SAMPLE_DIMS}


def _require_names(names: list[str], available: list[str]) -> None:
    if missing := [name for name in names if name not in available]:
        choices = format_names(dict.fromkeys(available))
        raise MatchError(f"given= names {format_names(map(repr, missing))}; choose from {choices}.")
