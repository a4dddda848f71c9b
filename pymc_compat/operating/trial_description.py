"""The records that describe a trial's model and data in a report."""

from typing import Any

import numpy as np
import pymc as pm

from pymc_compat.backend.cache import get_or_build
from pymc_compat.backend.data_roles import CURRENT, DataRoles
from pymc_compat.backend.likelihood_terms import get_observed_data
from pymc_compat.backend.model_description import MAX_LISTED_VALUES, describe_data, describe_model
from pymc_compat.backend.replaceable_data import find_replaceable_shapes


def describe_trial(model: pm.Model, roles: DataRoles) -> dict[str, list[dict[str, Any]]]:
    """Return the records of `OperatingCharacteristics.description`, other than "rules"."""
    sizes = describe_data(model, roles)
    return {
        "model": get_or_build(model, describe_model, lambda: describe_model(model)),
        # The current observations of the model only give the shape of a trial.
        "data": [x | {"events": None} if x["study"] == CURRENT else x for x in sizes],
        "constants": _list_constants(model, roles),
    }


def _list_constants(model: pm.Model, roles: DataRoles) -> list[dict[str, Any]]:
    """Return the values of the short `pm.Data` and historical observations."""
    observed = get_observed_data(model)
    arrays = {
        name: np.asarray(observed[name] if name in observed else model[name].get_value())
        for name in find_replaceable_shapes(model, roles)
        if name not in roles.current
    }
    return [
        {"variable": name, "values": values.ravel().tolist()}
        for name, values in arrays.items()
        if values.size <= MAX_LISTED_VALUES
    ]
