"""Detect variables that have one value per observation, such as fitted values."""

from collections.abc import Hashable

from pymc_compat.inputs.matched import get_parameter_dims, get_parameter_indexes
from pymc_compat.inputs.source import Source

# Up to this length, a parameter vector may be as long as the data by coincidence (heuristic).
MAX_COINCIDENTAL_LENGTH = 12


def is_per_observation(name: Hashable, sources: list[Source]) -> bool:
    """Return whether a variable is indexed by observations, which differ between fits.

    Observations with the same text labels in every fit, such as schools, are shared units whose
    parameters can be compared, so they give False.
    """
    if str(name).endswith("_unobserved"):  # PyMC's name for imputed observations.
        return True
    dims_by_source = [get_parameter_dims(source.dataset.variables[name]) for source in sources]
    if not all(dims_by_source):
        return False
    label_sets = [set().union(*get_parameter_indexes(source.dataset, name)) for source in sources]
    has_same_labels = all(labels == label_sets[0] for labels in label_sets)
    if has_same_labels and all(isinstance(label, str) for label in label_sets[0]):
        return False
    return any(
        _is_observation_dim(name, dim, source, has_same_labels)
        for source, dims in zip(sources, dims_by_source, strict=True)
        for dim in dims
    )


def _is_observation_dim(
    name: Hashable, dim: Hashable, source: Source, has_same_labels: bool
) -> bool:
    observed = source.get_sibling_group("observed_data")
    if observed is None:
        return False
    if dim in observed.dims:
        return True
    # A variable that was declared without dims can be recognised only by its length.
    length = source.dataset.sizes[dim]
    return (
        str(dim).startswith(f"{name}_dim_")
        and length in observed.sizes.values()
        and (
            length > MAX_COINCIDENTAL_LENGTH
            or not has_same_labels
            or _is_deterministic(name, source)
        )
    )


def _is_deterministic(name: Hashable, source: Source) -> bool:
    model = source.fit.model
    return model is not None and any(name == variable.name for variable in model.deterministics)
