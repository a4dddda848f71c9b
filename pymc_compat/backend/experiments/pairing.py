"""Find what two PyMC models must have in common: their observed variables and their design."""

from typing import Any

import pymc as pm
from numpy.typing import NDArray
from pytensor.graph import Constant, ancestors

from pymc_compat._formatting import format_names
from pymc_compat.errors import ModelError


def _get_observed_rvs(model: Any, model_name: str) -> list[Any]:
    """Return the observed variables of a model; raise `ModelError` if it has none."""
    if not isinstance(model, pm.BaseModel):
        raise ModelError(f"{model_name} is a {type(model).__name__}; give a pm.Model")
    if not model.observed_RVs:
        raise ModelError(
            f"{model_name} has 0 observed variables; give it one for each outcome of the "
            "experiment (the values are only placeholders). An outcome that is only a Potential "
            "cannot be simulated"
        )
    return list(model.observed_RVs)


def match_outcome_names(models: dict[str, Any]) -> tuple[str, ...]:
    """Return the first model's observed names. Unless each model has one, they must agree."""
    names0, names1 = (
        [rv.name for rv in _get_observed_rvs(model, name)] for name, model in models.items()
    )
    if set(names0) != set(names1) and len(names0 + names1) > 2:
        raise ModelError(
            f"model0 observes {format_names(names0)}, but model1 observes {format_names(names1)}; "
            "give both the same observed variables, under the same names"
        )
    return tuple(names0)


def find_design_data(models: dict[str, Any], design: str | None) -> tuple[str, NDArray[Any]]:
    """Return the name and value of the `pm.Data` that holds the design. One model may lack it."""
    data_by_name: dict[str | None, Any] = {}
    observed_inputs = set()
    for name, model in models.items():
        observed_rvs = _get_observed_rvs(model, name)
        inputs = set(ancestors(observed_rvs))
        data_by_name |= {data.name: data for data in model.data_vars if data in inputs}
        observed_inputs |= set(ancestors([model.rvs_to_values[rv] for rv in observed_rvs]))
    if design is None and len(data_by_name) > 1:
        # An outcome depends on its observed values only through their shape.
        data_by_name = {
            name: data for name, data in data_by_name.items() if data not in observed_inputs
        }
    if design is None and len(data_by_name) == 1:
        (design,) = data_by_name
    if design not in data_by_name:
        advice = ". If several have a value per row, stack them as columns of one"
        raise ModelError(
            f"design is {design!r}; name the pm.Data that holds the design. Those that the "
            f"outcomes depend on are: {format_names(data_by_name) or 'none'}"
            + (advice if len(data_by_name) > 1 else "")
        )
    for name, model in models.items():
        if isinstance(model.named_vars.get(design), Constant):
            raise ModelError(
                f"in {name}, the design {design!r} is frozen, so it cannot be varied; pass the "
                "model as it was before freeze_dims_and_data or freeze_model"
            )
    data = data_by_name[design]
    if data.ndim == 0:
        raise ModelError(f"design {design!r} is a scalar; give it one row per observation")
    return data.name, data.get_value()
