"""Detect variables whose scale depends on the data, such as standardised coefficients.

A model records the scale of such a variable as ``pm.Data("<name>_units", ...)``.
"""

from collections.abc import Hashable

import numpy as np

from pymc_compat.inputs.source import Source

UNITS_DIFFER_REASON = "standardised differently in each fit"
# Allows for rounding error in constants that were computed from the same data.
_RELATIVE_TOLERANCE = 1e-9


def get_units_name(variable: Hashable) -> str:
    """Return the name of the constant that holds a variable's units."""
    return f"{variable}_units"


def find_standardized_name(variable: Hashable, sources: list[Source]) -> str | None:
    """Return ``<name>`` if `variable` is ``<name>_original``, and a source records its units."""
    name = str(variable).removesuffix("_original")
    groups = (source.get_sibling_group("constant_data") or () for source in sources)
    return (
        name if name != str(variable) and any(get_units_name(name) in x for x in groups) else None
    )


def has_different_units(variable: Hashable, sources: list[Source]) -> bool:
    """Return whether the sources record different units for a variable."""
    name = get_units_name(variable)
    groups = [source.get_sibling_group("constant_data") for source in sources]
    recorded = [group[name].to_numpy() for group in groups if group is not None and name in group]
    return any(
        units.shape != recorded[0].shape
        or not np.allclose(units, recorded[0], rtol=_RELATIVE_TOLERANCE, atol=0)
        for units in recorded[1:]
    )
