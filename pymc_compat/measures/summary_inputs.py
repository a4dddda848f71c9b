"""Read the fits of a summary or a plot from ``{name: fit}``, and apply an ArviZ labeller."""

import itertools
import os
from collections.abc import Mapping
from typing import Any

import xarray as xr

from pymc_compat._formatting import format_names
from pymc_compat.errors import InputError
from pymc_compat.inputs.fit import Fit
from pymc_compat.inputs.matched import MatchedInputs
from pymc_compat.inputs.source import is_distribution
from pymc_compat.io.data_frames import is_data_frame


def read_named_fits(data: Any) -> dict[str, Any] | None:
    """Return the fits by text keys, or None if `data` is one fit, like a dict of arrays."""
    if not isinstance(data, dict):
        return None
    fit_types = (Mapping, Fit, str, os.PathLike)
    has_fits = any(
        isinstance(item, fit_types) or is_data_frame(item) or is_distribution(item)
        for item in data.values()
    )
    # DataArrays with one name that is not a key are the same variable from several fits.
    names = {item.name if isinstance(item, xr.DataArray) else None for item in data.values()}
    if not has_fits and not (len(names) == 1 and names.isdisjoint([None, *data])):
        return None
    fits = {str(name): fit for name, fit in data.items()}
    if len(fits) < len(data):
        raise InputError(f"The names of the fits must be distinct as text; got {list(data)}.")
    return fits


def assign_roles(reference: Any, other: Any, pooled: Any) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the fits by role, and the names that a dict of fits in `reference` gives them.

    A key that is the name of a role takes that role. The others become the reference and `other`.
    """
    fits = {"reference": reference, "other": other, "pooled": pooled}
    if (named_fits := read_named_fits(reference)) is None:
        return fits, {}
    fits["reference"] = None
    free_roles = [
        role for role in ("reference", "other") if fits[role] is None and role not in named_fits
    ]
    names = {}
    for name, fit in named_fits.items():
        role = name if name in fits else free_roles.pop(0) if free_roles else None
        if role is None or fits[role] is not None:
            raise InputError(
                f"summary compares two fits, and has no role left for {name!r} of "
                f"{format_names(named_fits)}. Pass a fit to both data sets as pooled=, or use "
                "compare_studies for more studies."
            )
        if fit is None:
            raise InputError(f"The fit {name!r} is None.")
        fits[role], names[role] = fit, name
    return fits, {role: name for role, name in names.items() if name != role}


def format_labels(matched: MatchedInputs, labeller: Any) -> list[str]:
    """Return the label that an ArviZ labeller gives each scalar parameter."""
    if not hasattr(labeller, "make_label_flat") or isinstance(labeller, type):
        raise InputError(
            f"labeller must be an ArviZ labeller, such as MapLabeller(...), not {labeller!r}."
        )
    labels = []
    for name, shape in matched.shapes.items():
        indexes = {dim: matched.template.get_index(dim) for dim in shape}
        for indices in itertools.product(*map(range, shape.values())):
            isel = dict(zip(shape, indices, strict=True))
            sel = {dim: indexes[dim][index] for dim, index in isel.items()}
            labels.append(labeller.make_label_flat(name, sel, isel))
    return labels
