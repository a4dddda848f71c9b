"""A fit's log kernel, from its model or its own function, as a function of a matrix of draws."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from pymc_compat._typing import FloatArray
from pymc_compat.backend.bambi_adapter import unwrap_bambi_model
from pymc_compat.backend.kernel.layout import ColumnLayout
from pymc_compat.errors import InputError
from pymc_compat.inputs.source import SAMPLE_DIMS, Source

# Bounds the memory that a user's function needs. A default fit of 4,000 draws takes one call.
_MAX_DRAWS_PER_CALL = 4096


@dataclass(frozen=True, eq=False)
class UnconstrainingTransform:
    """A change of variables; `backward` returns the constrained values and the log Jacobian."""

    forward: Callable[[FloatArray], FloatArray]
    backward: Callable[[FloatArray], tuple[FloatArray, FloatArray]]


IDENTITY_TRANSFORM = UnconstrainingTransform(
    lambda matrix: matrix, lambda matrix: (matrix, np.zeros(len(matrix)))
)


@dataclass(frozen=True, eq=False)
class LogKernel:
    """The log kernel of matrices whose columns follow `layout`.

    Attributes
    ----------
    layout : Layout
        The kernel's variables, in the order of the fit's draws.
    evaluate : callable
        From (n_draws, n_columns) to (n_draws,), with minus infinity outside the support.
    build_transform : callable or None
        Builds the model's own map to an unconstrained scale.
    log_volume_correction : float
        Add it to obtain a density of the elements that remain when each sum constraint eliminates
        one. PyMC defines a simplex's density that way, but a zero-sum vector's with respect to
        surface measure.
    """

    layout: ColumnLayout
    evaluate: Callable[[FloatArray], FloatArray]
    build_transform: Callable[[], UnconstrainingTransform] | None = None
    log_volume_correction: float = 0.0


def get_pymc_model(source: Source) -> Any:
    """Return the PyMC model of a fit, which may have been given as a Bambi model, or None."""
    model = unwrap_bambi_model(source.fit.model)
    if model is not None and not hasattr(model, "free_RVs"):
        raise InputError(
            f"The model of {source.name} is a {type(model).__name__}. "
            "Pass the PyMC model, or the fitted Bambi model, that was sampled."
        )
    return model


def build_function_kernel(
    source: Source, function: Callable[[xr.Dataset], Any], draws: xr.Dataset
) -> LogKernel:
    """Wrap a user's function of the variables in `draws`."""
    layout = ColumnLayout.from_draws(draws)

    def evaluate_function(matrix: FloatArray) -> FloatArray:
        chunks = [
            layout.to_dataset(matrix[start : start + _MAX_DRAWS_PER_CALL])
            for start in range(0, len(matrix), _MAX_DRAWS_PER_CALL)
        ]
        with np.errstate(all="ignore"):
            return np.concatenate(
                [flatten_log_kernel_values(source.name, function(chunk), chunk) for chunk in chunks]
            )

    return LogKernel(layout, evaluate_function)


def flatten_log_kernel_values(name: str, values: Any, draws: xr.Dataset) -> FloatArray:
    """Return one log kernel value per draw, ordered by chain, with NaN replaced by -inf."""
    if isinstance(values, xr.DataArray) and set(values.dims) == set(SAMPLE_DIMS):
        labels = {dim: draws.indexes[dim] for dim in values.indexes if dim in draws.indexes}
        values = values.reindex(labels).transpose(*SAMPLE_DIMS)
    log_densities = np.asarray(values, dtype=float)
    shape = (draws.sizes["chain"], draws.sizes["draw"])
    if log_densities.shape not in (shape, (shape[0] * shape[1],)):
        raise InputError(
            f"log_kernel of {name} gives shape {log_densities.shape} for draws of shape {shape}. "
            "It must give one value per draw; sum over observations and parameters."
        )
    return np.where(np.isnan(log_densities), -np.inf, log_densities).ravel()
