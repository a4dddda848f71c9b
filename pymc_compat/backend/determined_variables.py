"""Find a Deterministic that is a function of other selected variables alone."""

from collections.abc import Sequence

import pymc as pm
from pytensor.graph.traversal import ancestors


def find_determined_variable(model: pm.Model, names: Sequence[str]) -> tuple[str, list[str]] | None:
    """Return the first Deterministic in `names` whose free inputs all pass through the others.

    The result holds its name and the names in `names` that it depends on, or is None.
    """
    for variable in model.deterministics:
        if variable.name in names:
            others = [model[name] for name in names if name != variable.name]
            inputs = set(ancestors([variable], blockers=others))
            if not inputs & (set(model.free_RVs) - set(others)):
                return variable.name, [other.name for other in others if other in inputs]
    return None
