"""Translate between a Bambi model, as Bambi reports it, and the PyMC model inside it.

Bambi centers the predictors of its PyMC model, but reports the intercept for uncentered ones:
``centered intercept = reported intercept + predictor means @ slopes``.

Importing this module imports neither Bambi nor PyMC.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.errors import ModelError
from pymc_compat.inputs.source import Source

# Column mean, relative to the largest entry, below which a design matrix counts as centered. It
# allows for the rounding error of subtracting the mean.
_CENTERING_TOLERANCE = 1e-9


class InterceptOffset(NamedTuple):
    """The difference between a centered intercept and the reported one.

    Attributes
    ----------
    slope_columns : array of shape (n_predictors, *intercept_shape)
        The columns of the draw matrix that hold the slopes.
    predictor_means : array of shape (n_predictors,)
    """

    slope_columns: IntArray
    predictor_means: FloatArray

    def evaluate(self, matrix: FloatArray) -> FloatArray:
        """Return the offset at each row of a draw matrix."""
        return np.tensordot(self.predictor_means, matrix[:, self.slope_columns], (0, 1))


def is_bambi_model(model: object) -> bool:
    """Return whether `model` is a ``bambi.Model``."""
    return hasattr(model, "center_predictors")


def unwrap_bambi_model(model: Any) -> Any:
    """Return the PyMC model of a built Bambi model, and any other object unchanged."""
    return getattr(model.backend, "model", model) if is_bambi_model(model) else model


def find_intercept_offsets(
    source: Source, columns: Mapping[str, IntArray]
) -> dict[str, InterceptOffset]:
    """Return the offset of each centered intercept, given each variable's draw matrix `columns`."""
    model = source.fit.model
    if not is_bambi_model(model):
        _require_uncentered_model(source)
        return {}
    return compute_intercept_offsets(model, columns)


def compute_intercept_offsets(
    model: Any, columns: Mapping[str, IntArray]
) -> dict[str, InterceptOffset]:
    """Do as `find_intercept_offsets`, for a Bambi model."""
    offsets = {}
    for parameter in model.conditional_parameters.values():
        if model.center_predictors and parameter.intercept_term and parameter.common_terms:
            name = _get_variable_name(parameter.intercept_term)
            terms = parameter.common_terms.values()
            slope_columns = [
                columns[_get_variable_name(term)].reshape(-1, *columns[name].shape)
                for term in terms
            ]
            design_matrix = np.column_stack([term.data for term in terms])
            offsets[name] = InterceptOffset(
                np.concatenate(slope_columns), design_matrix.mean(axis=0)
            )
    return offsets


def _get_variable_name(term: Any) -> str:
    return str(term.alias or term.name)


def _require_uncentered_model(source: Source) -> None:
    """Reject Bambi's draws with its centered PyMC model, which lacks the predictor means."""
    is_from_bambi = source.dataset.attrs.get("modeling_interface") == "bambi"
    if is_from_bambi and _has_centered_design_matrix(source.fit.model):
        raise ModelError(
            f"Bambi centers the predictors inside the model of {source.name} but reports an "
            "uncentered 'Intercept'. Pass the Bambi model itself, pc.Fit(idata, bambi_model), "
            "or build it with center_predictors=False."
        )


def _has_centered_design_matrix(model: Any) -> bool:
    from pytensor.graph import Constant, graph_inputs

    roots = graph_inputs(model.observed_RVs)
    constants = [root.data for root in roots if isinstance(root, Constant)]
    return any(
        matrix.any()
        and np.allclose(matrix.mean(axis=0), 0, atol=_CENTERING_TOLERANCE * abs(matrix).max())
        for matrix in constants
        if isinstance(matrix, np.ndarray) and matrix.ndim == 2
    )
