"""Resolve the names of a model's data terms, and recognize special kinds of term."""

from collections.abc import Iterable
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.backends.arviz import find_observations
from pymc.distributions.distribution import PartialObservedRV
from pytensor.graph import Constant, Variable
from pytensor.scalar import Log, Switch

from pymc_compat._formatting import format_names
from pymc_compat._typing import Names
from pymc_compat.errors import InputError, ModelError


def get_data_term_names(model: pm.Model) -> list[str]:
    """Return the names of the terms that can hold data: observed variables and Potentials."""
    return [term.name for term in (*model.observed_RVs, *model.potentials)]


def get_observed_data(model: pm.Model) -> dict[str, Any]:
    """Return the current values of the observed variables, by name."""
    return dict(find_observations(model))


def resolve_data_terms(model: pm.Model, names: Names, argument: str) -> tuple[str, ...]:
    """Return the model's names for the data terms that the user passed as `argument`."""
    is_collection = isinstance(names, Iterable) and not isinstance(names, str | Variable)
    requested: Iterable[Any] = names if is_collection else [names]
    terms = [_resolve_data_term(model, name, argument) for name in requested]
    if not terms or len(set(terms)) < len(terms):
        raise InputError(f"{argument} must name one or more variables, each once, not {names!r}.")
    return tuple(terms)


def _resolve_data_term(model: pm.Model, name_or_variable: Any, argument: str) -> str:
    is_variable = isinstance(name_or_variable, Variable)
    name = str(name_or_variable.name if is_variable else name_or_variable)
    term_names = get_data_term_names(model)
    candidates = [name, model.name_for(name)]
    # PyMC splits a variable with missing values in two. The unobserved part keeps its density,
    # which integrates to one, so weighting the observed part weights the observed-data likelihood.
    candidates += [
        f"{candidate}_observed"
        for candidate in candidates
        if f"{candidate}_unobserved" in model.named_vars
    ]
    term_name = next((candidate for candidate in candidates if candidate in term_names), None)
    if term_name is None:
        raise ModelError(
            f"{argument} names {name!r}, which is not an observed variable or a Potential of the "
            f"model. Choose from: {format_names(term_names)}."
        )
    if argument in ("historical", "row_weights") and is_jointly_imputed(model[term_name]):
        raise ModelError(
            f"{name!r} has missing values that are imputed jointly with its observed ones, whose "
            "likelihood therefore cannot be weighted alone. Omit the incomplete rows, or give "
            "their marginal likelihood as another historical variable."
        )
    return term_name


def is_jointly_imputed(variable: Any) -> bool:
    """Return whether `variable` is the observed or missing part of a non-factorizing density."""
    return isinstance(getattr(variable.owner, "op", None), PartialObservedRV)


def lacks_proper_density(rv: Any) -> bool:
    """Return whether the free variable `rv` is flat, or has its density in another term."""
    op = getattr(rv.owner.op, "core_op", rv.owner.op)  # A `pymc.dims` variable wraps its core_op.
    return isinstance(op, pm.Flat | pm.HalfFlat) or is_jointly_imputed(rv)


def is_constraint(potential: Any) -> bool:
    """Recognize ``switch(condition, 0, -inf)`` and ``log(condition)``, which are prior terms."""
    scalar_op = getattr(getattr(potential.owner, "op", None), "scalar_op", None)
    if isinstance(scalar_op, Log):
        return bool(potential.owner.inputs[0].dtype == "bool")
    return isinstance(scalar_op, Switch) and all(map(_is_constant, potential.owner.inputs[1:]))


def _is_constant(variable: Any) -> bool:
    value = pt.get_underlying_scalar_constant_value(variable, raise_not_constant=False)
    return isinstance(variable, Constant) or value is not variable
