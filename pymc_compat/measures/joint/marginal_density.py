"""The marginal density of one or two parameters, from a fit's kernel."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pymc_compat._diagnostics import NO_DIAGNOSIS, DiagnosticCode, Severity, to_diagnosis_array
from pymc_compat._formatting import format_names
from pymc_compat._typing import FloatArray
from pymc_compat.backend.kernel.layout import find_matching_columns, to_draw_matrix
from pymc_compat.backend.kernel.selection import get_log_kernel
from pymc_compat.backend.kernel.stationarity import require_stationary_draws
from pymc_compat.errors import EstimationError, InputError
from pymc_compat.inputs.matching import Selection, match_inputs
from pymc_compat.measures.estimate import Estimate
from pymc_compat.measures.joint.density import JointDensity
from pymc_compat.measures.joint.evaluation_grid import EvaluationGrid
from pymc_compat.measures.joint.parameter_space import JointSpace
from pymc_compat.measures.joint.partition_weighted_density import (
    PartitionWeightedEstimator,
    fit_partition_weighted_estimator,
)
from pymc_compat.numerics.batch_means import compute_standard_error
from pymc_compat.numerics.density.multivariate.crossfit import N_FOLDS
from pymc_compat.numerics.density.multivariate.dependence import find_linear_relations

IMPRECISE_DENSITY = DiagnosticCode(
    "imprecise_density", Severity.WARNING, "a few draws decide the value"
)

# The interpolation nodes per axis, by dimension. Each node costs one kernel evaluation per draw.
_N_NODES_BY_DIMENSION = {1: 200, 2: 40}
# The relative MCSE above which `IMPRECISE_DENSITY` is reported: about ten effective draws.
_MAX_RELATIVE_ERROR = 0.3


def marginal_density(
    fit: Any,
    var_names: str | Sequence[str],
    points: ArrayLike,
    *,
    group: str = "posterior",
    coords: Mapping[str, Any] | None = None,
    sample_dims: Hashable | Sequence[Hashable] | None = None,
) -> Estimate:
    r"""Estimate the marginal density of one or two free parameters, using the kernel.

    This is the adaptive partition weighted estimator. With :math:`\xi` the other parameters,

    .. math:: \hat\pi(\theta_0) = \frac1T \sum_t w(\theta_t \mid \xi_t)
              \frac{q(\theta_0, \xi_t)}{q(\theta_t, \xi_t)},

    where :math:`w` is a step density that follows the kernel :math:`q` over a partition made for
    each draw. It has no bandwidth, and no bias at a bound. It costs one kernel evaluation per draw
    and point, and is imprecise where :math:`\xi` nearly determines :math:`\theta`.

    Parameters
    ----------
    fit : Fit
        Draws with their model or their ``log_kernel`` function.
    var_names : str or list of str
        Continuous free variables that hold one or two parameters in all, after `coords`.
    points : array
        Of any shape for one parameter. For two, the last axis has length 2, in `var_names` order.
    group, coords, sample_dims
        As in `summary`.

    Returns
    -------
    Estimate
        With one value, error and diagnosis per point.

    References
    ----------
    Shi, D. (2017). *Statistical Methods for Information Assessment and Data Compatibility with
    Applications*, section 3.5. Dissertation, University of Connecticut.

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_compat as pc
    >>> a, noise = np.random.default_rng(0).normal(size=(2, 4000))
    >>> kernel = lambda d: -(d["a"] ** 2 + (d["b"] - d["a"]) ** 2) / 2
    >>> fit = pc.Fit({"a": a, "b": a + noise}, log_kernel=kernel)
    >>> pc.marginal_density(fit, "a", [0, 1]).value.round(2)  # a standard normal's
    array([0.4 , 0.24])
    """
    selection = Selection(var_names, None, group, coords, sample_dims)
    space = JointSpace(match_inputs({"fit": fit}, selection))
    dimension, array = len(space.matched.labels), np.asarray(points, dtype=float)
    has_wrong_shape = dimension == 2 and array.shape[-1:] != (2,)
    if not array.size or not np.isfinite(array).all() or has_wrong_shape:
        detail = (
            f", with a last axis of length 2; got shape {array.shape}" if dimension == 2 else ""
        )
        raise InputError(
            f"points must be finite values of {format_names(space.matched.labels)}{detail}."
        )
    estimator = _build_estimator(space, "fit")
    density, influences = estimator.estimate_density(array.reshape(-1, dimension))
    mcse = compute_standard_error(influences)
    diagnosis = to_diagnosis_array(
        IMPRECISE_DENSITY() if is_imprecise else NO_DIAGNOSIS
        for is_imprecise in mcse > _MAX_RELATIVE_ERROR * density
    )
    shape = array.shape[: array.ndim + 1 - dimension]
    return Estimate(*(field.reshape(shape)[()] for field in (density, mcse, diagnosis)))


def build_partition_weighted_density(
    space: JointSpace, name: str, at: Sequence[str]
) -> JointDensity:
    """Return the estimated log density of the input `name`, at its draws and at those of `at`.

    It is interpolated from a grid that covers the draws of `name`.
    """
    from scipy.interpolate import RegularGridInterpolator

    estimator, dimension = _build_estimator(space, name), len(space.matched.labels)
    grid = EvaluationGrid(space.get_points(name), _N_NODES_BY_DIMENSION[dimension])
    density, influences = estimator.estimate_density(grid.nodes.reshape(-1, dimension))
    density = np.maximum(density, 1e-12 * density.max())
    # The first-order decrease in log density from leaving out each fold.
    fold_effects = influences.reshape(len(density), -1, N_FOLDS).sum(axis=1) / density[:, None]
    fold_effects *= N_FOLDS / (N_FOLDS - 1)
    logs = np.log(density)[:, None] - np.column_stack([np.zeros(len(density)), fold_effects])
    interpolate = RegularGridInterpolator(grid.axes, logs.reshape(*grid.nodes.shape[:-1], -1))

    def compute_scores(points: FloatArray) -> FloatArray:
        """Return the estimate and then its leave-one-fold-out replicates, as (1 + fold, n)."""
        whitened = grid.whiten_points(points)
        lower, upper = np.transpose([axis[[0, -1]] for axis in grid.axes])
        interpolated = interpolate(np.nan_to_num(whitened).clip(lower, upper)).T
        return np.where(np.isnan(whitened).any(axis=1), -np.inf, interpolated)

    scores = {key: compute_scores(space.get_points(key)) for key in (name, *at)}
    return JointDensity(
        {key: rows[0] for key, rows in scores.items()},
        "estimate",
        lambda points: compute_scores(points)[0],
        {key: rows[1:] for key, rows in scores.items()},
    )


def _build_estimator(space: JointSpace, name: str) -> PartitionWeightedEstimator:
    """Check that the space holds one or two unconstrained free parameters, and fit to them."""
    source, labels = space.matched.unselected_sources[name], format_names(space.matched.labels)
    if len(space.matched.labels) not in _N_NODES_BY_DIMENSION:
        raise InputError(
            f"The partition weighted density takes one or two parameters, not {labels}. "
            "Choose them with var_names= and coords=."
        )
    kernel = get_log_kernel(source)
    draws = to_draw_matrix(kernel.layout.template)
    columns = find_matching_columns(space.get_points(name), draws)
    if columns is None or not (draws[:, columns] % 1).any(axis=0).all():
        raise InputError(
            "The partition weighted density needs continuous free parameters with all their "
            f"draws, but got {labels} of {name}. Choose among "
            f"{format_names(kernel.layout.columns)} with var_names=."
        )
    for variable_columns in map(np.ravel, kernel.layout.columns.values()):
        if not np.isin(columns, variable_columns).any() or 2 * len(variable_columns) > len(draws):
            continue
        for column, predictors in find_linear_relations(draws[:, variable_columns]).items():
            if np.isin(columns, variable_columns[[column, *predictors]]).any():
                raise EstimationError(
                    f"{labels} of {name} cannot vary while the other parameters are fixed, as in "
                    "a simplex or a zero-sum vector. Estimate its density from the draws alone."
                )
    require_stationary_draws(source, kernel, "the partition weighted estimator")
    return fit_partition_weighted_estimator(kernel, draws, source.weights, columns)
