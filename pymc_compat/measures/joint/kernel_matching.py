"""Find whether a fit's kernel is a density of exactly the parameters of a joint space."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.backend.kernel.layout import find_matching_columns, to_draw_matrix
from pymc_compat.backend.kernel.log_kernel import (
    LogKernel,
    build_function_kernel,
    flatten_log_kernel_values,
    get_pymc_model,
)
from pymc_compat.backend.kernel.selection import get_log_kernel
from pymc_compat.inputs.source import SAMPLE_DIMS, Source
from pymc_compat.measures.joint.parameter_space import JointSpace


class MatchedKernel(NamedTuple):
    """A kernel, and the column of the space that holds each of its parameters."""

    kernel: LogKernel
    columns: IntArray

    def evaluate(self, points: FloatArray) -> FloatArray:
        """Return the log kernel at `points`, whose columns are those of the space."""
        return self.kernel.evaluate(points[:, self.columns])


def find_kernel(space: JointSpace, source: Source) -> MatchedKernel | None:
    """Return the kernel of the model or function of `source`, if its parameters are the space's."""
    if callable(source.fit.log_kernel):
        return _find_function_kernel(space, source)
    # Weighted draws do not follow the model that was sampled.
    if (model := get_pymc_model(source)) is None or source.weights is not None:
        return None
    from pymc_compat.backend.kernel.binding import has_minibatch

    columns = _find_spanning_columns(space, source.name, [rv.name for rv in model.free_RVs])
    if columns is None or has_minibatch(model):
        return None
    return MatchedKernel(get_log_kernel(source, allow_approximation=True), columns)


def find_kernel_values(space: JointSpace, source: Source) -> FloatArray | None:
    """Return the log kernel values of `source`, if the space has all its variables and draws."""
    values = flatten_log_kernel_values(source.name, source.fit.log_kernel, source.dataset)
    columns = _find_spanning_columns(space, source.name, list(map(str, source.dataset.data_vars)))
    return None if columns is None or len(values) != len(space.get_points(source.name)) else values


def _find_function_kernel(space: JointSpace, source: Source) -> MatchedKernel | None:
    """Return a user's kernel function, if it depends on no variable outside the space."""
    draws, full_kernel = source.dataset, get_log_kernel(source)
    variables = [
        variable
        for variable in map(str, draws.data_vars)
        if _find_variable_columns(space, source.name, [variable]) is not None
    ]
    if (columns := _find_spanning_columns(space, source.name, variables)) is None:
        return None
    if len(variables) == len(draws.data_vars):
        return MatchedKernel(full_kernel, columns)
    kernel = build_function_kernel(source, source.fit.log_kernel, draws[variables])  # type: ignore[arg-type]
    try:
        values = kernel.evaluate(to_draw_matrix(draws[variables]))
    except KeyError, AttributeError:
        return None
    is_unchanged = np.array_equal(values, full_kernel.evaluate(to_draw_matrix(draws)))
    return MatchedKernel(kernel, columns) if is_unchanged else None


def _find_spanning_columns(
    space: JointSpace, name: str, variables: Sequence[str]
) -> IntArray | None:
    """Return `_find_variable_columns` if `variables` hold exactly the parameters of the space."""
    draws = space.matched.unselected_sources[name].dataset
    if not variables or any(variable not in draws.data_vars for variable in variables):
        return None
    value_count = sum(draws[variable].size for variable in variables)
    if value_count != draws.sizes["chain"] * draws.sizes["draw"] * len(space.matched.labels):
        return None
    return _find_variable_columns(space, name, variables)


def _find_variable_columns(
    space: JointSpace, name: str, variables: Sequence[str]
) -> IntArray | None:
    """Return the space's column of each parameter of `variables`, named as before any renaming."""
    draws = space.matched.unselected_sources[name].dataset
    selected = space.matched.sources[name].dataset
    for dim in SAMPLE_DIMS:
        if draws.sizes[dim] != selected.sizes[dim]:
            if dim not in draws.indexes:
                return None
            draws = draws.sel({dim: selected.indexes[dim]})
    return find_matching_columns(to_draw_matrix(draws[list(variables)]), space.get_points(name))
