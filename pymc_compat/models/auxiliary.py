"""Mark the variables of a model that the measures compare only on request."""

import pymc as pm

from pymc_compat.inputs.auxiliary import get_auxiliary_marker_name


def mark_auxiliary(*names: str) -> None:
    """Mark those of the variables `names` that the model in context has."""
    for name in names:
        if name in pm.modelcontext(None).named_vars:
            pm.Data(get_auxiliary_marker_name(name), 1)
