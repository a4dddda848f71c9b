"""Recognise, by name, the variables that a library stores beside a model's parameters."""

import re
from collections.abc import Callable, Hashable, Iterable

from pymc_compat.io.columns import is_library_record
from pymc_compat.io.element_names import parse_element_name


def _is_transformed_copy(name: str, names: set[str]) -> bool:
    """PyMC stores the unconstrained value of ``sigma`` as ``sigma_log__``."""
    return name.endswith("__") and any(name[: m.start()] in names for m in re.finditer("_", name))


def _is_record(name: str, names: set[str]) -> bool:
    return is_library_record(name) or ("lp__" in names and bool(re.fullmatch(".+__|lprior", name)))


def _is_centered_intercept(name: str, names: set[str]) -> bool:
    """Brms stores ``Intercept`` beside ``b_Intercept``, ``Intercept_sigma`` beside its own."""
    match = re.fullmatch(r"Intercept(?:_(.+))?", name)
    return match is not None and (f"b_{match[1]}_Intercept" if match[1] else "b_Intercept") in names


def _is_prior_sample(name: str, names: set[str]) -> bool:
    """With ``sample_prior``, brms stores ``prior_sigma``, and ``prior_b`` for every ``b_*``."""
    if "b_Intercept" not in names or not name.startswith("prior_"):
        return False
    parameter_class = name.split("_")[1]
    return parameter_class == "Intercept" or any(
        other.split("_")[0] == parameter_class for other in names
    )


_RULE_BY_REASON: dict[str, Callable[[str, set[str]], bool]] = {
    "transformed copy": _is_transformed_copy,
    "sampler's record": _is_record,
    "centered by brms at each data set's own means": _is_centered_intercept,
    "drawn by brms from the prior": _is_prior_sample,
}


def find_derived_variables(names: Iterable[Hashable]) -> dict[Hashable, str]:
    """Return the variables of one fit that are not compared by default, each with the reason."""
    variables = {name: parse_element_name(name).variable for name in names}
    variable_names = set(variables.values())
    return {
        name: reason
        for name, variable in variables.items()
        for reason, rule in _RULE_BY_REASON.items()
        if rule(variable, variable_names)
    }
