"""Find the names that R's ``make.names`` has changed, as ``data.frame`` and ``read.csv`` do."""

import itertools
import re

import xarray as xr

from pymc_compat.inputs.matched import get_parameter_indexes
from pymc_compat.io.element_names import ElementName, parse_element_name


def make_r_name(name: str) -> str:
    """Return the syntactically valid name that R derives from `name`.

    >>> make_r_name("(Intercept)"), make_r_name("r_site[a,Intercept]")
    ('X.Intercept.', 'r_site.a.Intercept.')
    """
    prefix = "" if re.match(r"[^\W\d_]|\.(?!\d)", name) else "X"
    return prefix + re.sub(r"[^\w.]", ".", name)


def find_original_names(
    draws: xr.Dataset, others: list[xr.Dataset]
) -> dict[ElementName, ElementName]:
    """Map each element of `draws` that is R's form of exactly one element of `others` to that."""
    candidates = {
        element
        for name in draws.data_vars
        if any(name not in other for other in others)
        for element in _list_elements(draws, name)
    }
    if not candidates:
        return {}
    originals: dict[ElementName, set[ElementName]] = {}
    for other in others:
        for name in other.data_vars.keys() - draws.data_vars.keys():
            for element in _list_elements(other, name):
                # Stan and brms separate indices by a comma, and NIMBLE by a comma and a space.
                for text in (str(element), str(element).replace(", ", ",")):
                    r_element = parse_element_name(make_r_name(text))
                    originals.setdefault(r_element, set()).add(element)
    return {
        element: original
        for element in candidates
        if len(originals.get(element, ())) == 1
        and (original := next(iter(originals[element]))) != element
        and not any(element.variable in other for other in others if original.variable in other)
    }


def _list_elements(draws: xr.Dataset, name: object) -> list[ElementName]:
    labels = itertools.product(*(map(str, index) for index in get_parameter_indexes(draws, name)))
    return [parse_element_name(ElementName(str(name), element)) for element in labels]
