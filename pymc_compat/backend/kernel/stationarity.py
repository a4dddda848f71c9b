"""Test whether a fit's draws follow its kernel, which those of an approximation may not."""

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.backend.kernel.bound_transforms import infer_unconstraining_transform
from pymc_compat.backend.kernel.layout import to_draw_matrix
from pymc_compat.backend.kernel.log_kernel import (
    IDENTITY_TRANSFORM,
    LogKernel,
    UnconstrainingTransform,
)
from pymc_compat.backend.kernel.model_validation import (
    MAX_FRACTION_OUTSIDE_SUPPORT,
    MIN_TESTED_DRAWS,
)
from pymc_compat.errors import ModelError
from pymc_compat.inputs.source import Source
from pymc_compat.numerics.density.multivariate.dependence import find_linear_relations
from pymc_compat.numerics.density.multivariate.sample import get_weights_or_uniform
from pymc_compat.numerics.montecarlo.stationarity import compute_stationarity_statistic

# The draws are thinned to a matrix of about this many values, whose SVD takes about a second.
_MAX_TESTED_VALUES = 2_000_000


def is_kernel_mismatched(kernel: LogKernel, weights: FloatArray | None) -> bool:
    """Return whether the draws in `kernel.layout` differ significantly from the kernel."""
    draws = to_draw_matrix(kernel.layout.template)
    weights = get_weights_or_uniform(weights, len(draws))
    rows = np.flatnonzero(weights > 0)
    max_rows = max(_MAX_TESTED_VALUES // draws.shape[1], 2 * MIN_TESTED_DRAWS)
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), max_rows), dtype=int)]
    draws, weights = draws[rows], weights[rows]
    if (
        np.average(kernel.evaluate(draws) == -np.inf, weights=weights)
        > MAX_FRACTION_OUTSIDE_SUPPORT
    ):
        return True
    if len(draws) < MIN_TESTED_DRAWS:
        return False
    # Normal approximations are made on the unconstrained scale, so the test is most powerful there.
    transform = kernel.build_transform() if kernel.build_transform else _infer_transform(draws)

    def compute_log_density(points: FloatArray) -> FloatArray:
        values, log_jacobian = transform.backward(points)
        return kernel.evaluate(values) + log_jacobian

    with np.errstate(all="ignore"):
        points = transform.forward(draws)
        is_interior = np.isfinite(points).all(axis=1) & np.isfinite(compute_log_density(points))
        if is_interior.sum() < MIN_TESTED_DRAWS:
            return False
        statistic = compute_stationarity_statistic(
            points[is_interior], weights[is_interior], compute_log_density, np.random.default_rng(0)
        )
    return statistic.is_significant


def require_stationary_draws(source: Source, kernel: LogKernel, estimator: str) -> None:
    """Raise `ModelError` if the draws do not follow `kernel`, which would bias `estimator`."""
    if is_kernel_mismatched(kernel, source.weights):
        raise ModelError(
            f"The draws of {source.name} do not follow its kernel, which {estimator} assumes. "
            "They come from an approximation (ADVI, Laplace, Pathfinder), from chains that have "
            "not converged, or from another model. Pass MCMC draws and the model that was sampled."
        )


def _infer_transform(draws: FloatArray) -> UnconstrainingTransform:
    """Infer a transform, or use the identity if a linear constraint may have to stay linear.

    A user's function need not check a constraint such as a simplex's, so proposals must keep it.
    """
    # The search for constraints needs more draws than columns.
    if 2 * draws.shape[1] > len(draws) or find_linear_relations(draws):
        return IDENTITY_TRANSFORM
    return infer_unconstraining_transform(draws)
