"""Bind a compiled model to the draws and the recorded data of one fit."""

from functools import partial

import numpy as np
import pymc as pm
from pymc.data import MinibatchOp
from pymc.dims.distributions.transforms import ZeroSumTransform as DimsZeroSumTransform
from pytensor.graph import ancestors

from pymc_compat._typing import ArrayDict, FloatArray
from pymc_compat.backend.bambi_adapter import find_intercept_offsets
from pymc_compat.backend.cache import get_or_build
from pymc_compat.backend.graphs import build_backward_transform_graph, build_forward_transform_graph
from pymc_compat.backend.kernel.alignment import extract_model_arrays
from pymc_compat.backend.kernel.layout import ColumnLayout, to_draw_matrix
from pymc_compat.backend.kernel.log_kernel import (
    IDENTITY_TRANSFORM,
    LogKernel,
    UnconstrainingTransform,
    get_pymc_model,
)
from pymc_compat.backend.kernel.log_terms import compile_log_terms
from pymc_compat.backend.kernel.model_validation import (
    can_be_approximation,
    require_draws_in_support,
    require_draws_match_kernel,
)
from pymc_compat.backend.kernel.recorded_data import recover_sampled_data
from pymc_compat.backend.vectorized_function import SharedValues, compile_batched_function
from pymc_compat.errors import ModelError
from pymc_compat.inputs.source import Source


def get_model_kernel(source: Source, *, allow_approximation: bool = False) -> LogKernel:
    """Return the kernel of a fit's model, validated against the draws once for each `Fit`."""
    model = get_pymc_model(source)
    key = (source.group, tuple(source.dataset.sizes.items()))
    bind = partial(_bind_kernel, source, model)
    kernel = get_or_build(model, (LogKernel, key), bind, owner=source.fit)
    if not (allow_approximation and can_be_approximation(source, model)):
        validate = partial(require_draws_match_kernel, source, kernel)
        get_or_build(model, (require_draws_match_kernel, key), validate, owner=source.fit)
    return kernel


def has_minibatch(model: pm.Model) -> bool:
    """Return whether `model` subsamples its data, which makes its kernel random."""
    outputs = [*model.basic_RVs, *model.potentials, *model.rvs_to_values.values()]
    return any(node.owner and isinstance(node.owner.op, MinibatchOp) for node in ancestors(outputs))


class _ColumnMapping:
    """Converts between a draw matrix in the fit's layout and the arrays that the model takes.

    Attributes
    ----------
    layout : ColumnLayout
        The fit's draws of the free variables.
    columns : dict of integer arrays
        For each free variable, the column of each element, in the model's order of labels.
    """

    def __init__(self, source: Source, model: pm.Model) -> None:
        names = [rv.name for rv in model.free_RVs]
        draws = source.dataset[[name for name in names if name in source.dataset.data_vars]]
        self.layout = ColumnLayout.from_draws(draws)
        self._n_columns = len(self.layout.column_variable_names)
        # Aligning one draw whose values are the column indices gives the permutation. The layout
        # is that of floats, so that the indices are not cast to a variable's narrower dtype.
        float_layout = ColumnLayout.from_draws(draws.astype(float))
        index_draw = float_layout.to_dataset(np.arange(self._n_columns)[None])
        aligned = extract_model_arrays(model, index_draw, names)
        self.columns = {name: indices[0] for name, indices in aligned.items()}
        self._intercept_offsets = find_intercept_offsets(source, self.columns)

    def to_arrays(self, matrix: FloatArray) -> ArrayDict:
        arrays = {name: matrix[:, columns] for name, columns in self.columns.items()}
        for name, offset in self._intercept_offsets.items():
            arrays[name] += offset.evaluate(matrix)
        return arrays

    def to_matrix(self, arrays: list[FloatArray]) -> FloatArray:
        matrix = np.empty((len(arrays[0]), self._n_columns))
        for columns, array in zip(self.columns.values(), arrays, strict=True):
            matrix[:, columns] = array
        for name, offset in self._intercept_offsets.items():
            matrix[:, self.columns[name]] -= offset.evaluate(matrix)
        return matrix


def _bind_kernel(source: Source, model: pm.Model) -> LogKernel:
    if has_minibatch(model):
        raise ModelError(
            f"The model of {source.name} uses pm.Minibatch, so its kernel is random. Pass the same "
            "model with the full data."
        )
    mapping, data = _ColumnMapping(source, model), recover_sampled_data(source, model)
    terms = compile_log_terms(model, mapping.columns if source.group == "prior" else None)
    kernel = LogKernel(
        mapping.layout,
        lambda matrix: terms.evaluate_arrays(mapping.to_arrays(matrix), data),
        partial(_build_unconstraining_transform, model, mapping, data),
        sum(
            _compute_log_volume_correction(model, name, columns.shape)
            for name, columns in mapping.columns.items()
        ),
    )
    try:
        require_draws_in_support(source, kernel)
    except ModelError:
        raise
    except (ValueError, IndexError, AssertionError) as error:
        raise ModelError(
            f"The model of {source.name} cannot be evaluated at its draws "
            f"({str(error).partition('\n')[0]}). Pass the model that was sampled."
        ) from error
    return kernel


def _compute_log_volume_correction(model: pm.Model, name: str, shape: tuple[int, ...]) -> float:
    """Return the log ratio of surface volume to projected volume for a zero-sum variable, else 0.

    A zero-sum vector of length n has a ratio of sqrt(n) to its first n - 1 elements.
    """
    transform = model.rvs_to_transforms[model[name]]
    axes = getattr(transform, "zerosum_axes", ())
    if isinstance(transform, DimsZeroSumTransform):
        axes = [model[name].type.dims.index(dim) for dim in transform.dims]
    lengths = np.array(shape)[list(axes)]
    n_free_elements = np.prod(shape) * np.prod(1 - 1 / lengths)
    return float(n_free_elements * np.sum(np.log(lengths) / np.maximum(lengths - 1, 1)) / 2)


def _build_unconstraining_transform(
    model: pm.Model, mapping: _ColumnMapping, data: SharedValues
) -> UnconstrainingTransform:
    if not any(model.rvs_to_transforms.values()):
        return IDENTITY_TRANSFORM
    forward = compile_batched_function(model, build_forward_transform_graph)
    first_draw = mapping.to_arrays(to_draw_matrix(mapping.layout.template)[:1])
    shapes = [array.shape[1:] for array in forward(first_draw, data)]
    split_indices = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])[:-1]

    def to_unconstrained(matrix: FloatArray) -> FloatArray:
        arrays = forward(mapping.to_arrays(matrix), data)
        return np.hstack([array.reshape(len(matrix), -1) for array in arrays])

    def to_constrained(matrix: FloatArray) -> tuple[FloatArray, FloatArray]:
        backward = compile_batched_function(model, build_backward_transform_graph)
        blocks = zip(mapping.columns, np.hsplit(matrix, split_indices), shapes, strict=True)
        arrays = {name: block.reshape(-1, *shape) for name, block, shape in blocks}
        *constrained, log_jacobian = backward(arrays, data)
        return mapping.to_matrix(constrained), log_jacobian

    return UnconstrainingTransform(to_unconstrained, to_constrained)
