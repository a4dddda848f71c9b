"""Censor variables that a model determines only up to a limit, such as a benchmark dose.

A model records the limit as ``pm.Data("<name>_censored_above", limit)``.
"""

from collections.abc import Hashable
from dataclasses import replace

from pymc_compat.inputs.source import Source

# A smaller fraction of draws above the limit lies within the last of ten cells, where its values do
# not matter. Censoring it would create a point mass, which ranks first.
MIN_CENSORED_FRACTION = 0.1


def get_censoring_limit_name(variable: Hashable) -> str:
    """Return the name of the constant that holds a variable's censoring limit."""
    return f"{variable}_censored_above"


def censor_draws(sources: list[Source]) -> list[Source]:
    """Replace values above the lowest limit of any source by that limit, in every source."""
    groups = [source.get_sibling_group("constant_data") for source in sources]
    limits: dict[Hashable, float] = {}
    for group in filter(None, groups):
        for name in sources[0].dataset.data_vars:
            if (limit_name := get_censoring_limit_name(name)) in group:
                limits[name] = min(limits.get(name, float("inf")), float(group[limit_name].min()))
    for name, limit in limits.items():
        if all((source.dataset[name] > limit).mean() < MIN_CENSORED_FRACTION for source in sources):
            continue
        sources = [
            replace(
                source, draws=source.dataset.assign({name: source.dataset[name].clip(max=limit)})
            )
            for source in sources
        ]
    return sources
