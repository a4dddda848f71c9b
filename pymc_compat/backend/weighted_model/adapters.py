"""Accept the kinds of model that users pass."""

from typing import Any

import pymc as pm

from pymc_compat._formatting import format_names
from pymc_compat.backend.bambi_adapter import is_bambi_model, unwrap_bambi_model
from pymc_compat.backend.weighted_model.graph import has_random_input
from pymc_compat.errors import InputError, ModelError


def to_pymc_model(model: Any) -> pm.Model:
    """Return a PyMC model unchanged, or the PyMC model of a Bambi model, which it builds."""
    if is_bambi_model(model) and not model.built:
        model.build()
    pymc_model = unwrap_bambi_model(model)
    if not isinstance(pymc_model, pm.BaseModel):
        raise InputError(
            f"model must be a pymc.Model or a bambi.Model, not a {type(model).__name__}."
        )
    if slashed := [dim for dim in pymc_model.coords if "/" in dim]:
        raise ModelError(
            f"The dimension {format_names(slashed)} has a slash, which a DataTree cannot store. "
            "Rename the dimension; its labels may have slashes."
        )
    observations = {rv.name: pymc_model.rvs_to_values[rv] for rv in pymc_model.observed_RVs}
    if random := [name for name, value in observations.items() if has_random_input(value)]:
        raise ModelError(
            f"The observations of {format_names(random)} are a pm.Minibatch, so the likelihood is "
            "random. Give the model all of its data."
        )
    return pymc_model
