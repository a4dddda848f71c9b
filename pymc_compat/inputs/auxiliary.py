"""Detect variables that are compared only on request, such as a sampler's parameterization.

A model marks such a variable with ``pm.Data("<name>_auxiliary", 1)``.
"""

from collections.abc import Collection, Hashable

from pymc_compat.inputs.source import Source
from pymc_compat.inputs.units import find_standardized_name

AUXILIARY_REASON = "auxiliary; compared only if named in var_names"


def get_auxiliary_marker_name(variable: Hashable) -> str:
    """Return the name of the constant that marks a variable as auxiliary."""
    return f"{variable}_auxiliary"


def is_auxiliary(variable: Hashable, sources: list[Source]) -> bool:
    """Return whether every source that has constants marks the variable, and at least one does."""
    groups = [source.get_sibling_group("constant_data") for source in sources]
    return {get_auxiliary_marker_name(variable) in group for group in groups if group} == {True}


def find_rescaled_copies(names: Collection[Hashable], sources: list[Source]) -> dict[Hashable, str]:
    """Return each ``<name>_original`` whose standardized variable is in `names`, with a reason."""
    return {
        name: f"{standardized} in other units"
        for name in names
        if (standardized := find_standardized_name(name, sources)) in names
    }
