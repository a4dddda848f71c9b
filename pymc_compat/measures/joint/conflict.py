"""The columns ``compat_expected``, ``conflict_p`` and ``mcse_conflict_p`` of the joint row."""

import numpy as np

from pymc_compat._diagnostics import NO_DIAGNOSIS, Diagnosis, DiagnosticCode, Severity
from pymc_compat._typing import IntArray
from pymc_compat.errors import EstimationError
from pymc_compat.measures.joint.parameter_space import JointSpace
from pymc_compat.numerics.batch_means import compute_mean_with_influences
from pymc_compat.numerics.conflict.multivariate import (
    estimate_normal_conflict,
    estimate_normal_moments,
    fit_normal_score_pair,
)
from pymc_compat.numerics.density.multivariate.crossfit import (
    compute_jackknife_influences,
    fit_cross_fitted_density,
    select_out_of_fold,
)
from pymc_compat.numerics.density.multivariate.dependence import find_linear_relations
from pymc_compat.numerics.density.multivariate.normal import NormalMoments, NormalPair
from pymc_compat.numerics.density.multivariate.sample import (
    get_weights_or_uniform,
)

TOO_FEW_DRAWS_FOR_COVARIANCE = DiagnosticCode(
    "too_few_draws_for_covariance",
    Severity.NOTE,
    "too few draws for compat_expected and conflict_p in this dimension",
)
NO_JOINT_CONFLICT_P = DiagnosticCode(
    "no_joint_conflict_p",
    Severity.NOTE,
    "no conflict_p, as the variance did not clearly fall in every direction",
)
CONFLICT_CODES = (TOO_FEW_DRAWS_FOR_COVARIANCE, NO_JOINT_CONFLICT_P)

# The draws per parameter that a covariance matrix needs. Heuristic.
_MIN_DRAWS_PER_DIMENSION = 10
_COLUMNS = ("compat_expected", "conflict_p", "mcse_conflict_p")


def compute_joint_conflict_columns(
    space: JointSpace, second_name: str, n_cells: int
) -> tuple[dict[str, float], Diagnosis]:
    """Compare the reference with the input `second_name`, which is "other" or "pooled"."""
    names, is_nested = ("reference", second_name), second_name == "pooled"
    samples = [space.get_points(name) for name in names if space.get_normal(name) is None]
    dimension = len(space.matched.labels)
    if any(len(points) < _MIN_DRAWS_PER_DIMENSION * dimension for points in samples):
        return dict.fromkeys(_COLUMNS, np.nan), TOO_FEW_DRAWS_FOR_COVARIANCE()
    dependent = [column for points in samples for column in find_linear_relations(points)]
    columns = np.setdiff1d(np.arange(dimension), dependent)
    pair = NormalPair.from_moments(*(_compute_moments(space, name, columns) for name in names))
    expected = pair.compute_expected_compatibility(n_cells, is_nested)
    if is_nested and space.get_normal("reference") is None:
        pair = fit_normal_score_pair(
            *((space.get_points(name)[:, columns], space.get_weights(name)) for name in names)
        )
    p_value, mcse = map(float, estimate_normal_conflict(pair, is_nested))
    if samples and not is_nested and (rank := _estimate_density_rank_of_zero(space, columns)):
        # Pairing the draws hides one fit's autocorrelation, which the normal MCSE includes.
        p_value, mcse = rank[0], max(rank[1], mcse)
    diagnosis = NO_JOINT_CONFLICT_P() if np.isnan(p_value) else NO_DIAGNOSIS
    return dict(zip(_COLUMNS, (expected, p_value, mcse), strict=True)), diagnosis


def _compute_moments(space: JointSpace, name: str, columns: IntArray) -> NormalMoments:
    if (normal := space.get_normal(name)) is not None:
        return NormalMoments(normal.mean[columns], normal.covariance[np.ix_(columns, columns)])
    return estimate_normal_moments(space.get_points(name)[:, columns], space.get_weights(name))


def _estimate_density_rank_of_zero(
    space: JointSpace, columns: IntArray
) -> tuple[float, float] | None:
    """Return the probability that a difference between the fits has no higher density than 0.

    Its MCSE follows it. Return None if the density of the differences cannot be estimated.
    """
    names = sorted(("reference", "other"), key=lambda name: -len(space.get_points(name)))
    longer, shorter = map(space.get_points, names)
    # A golden-ratio permutation decorrelates fits whose draws share a seed or an order.
    partners = np.argsort(np.arange(len(longer)) * (5**0.5 - 1) / 2 % 1) % len(shorter)
    differences = (longer - shorter[partners])[:, columns]
    weights = get_weights_or_uniform(space.get_weights(names[0]), len(longer))
    weights = weights * get_weights_or_uniform(space.get_weights(names[1]), len(shorter))[partners]
    weights /= weights.sum()
    labels = [space.matched.labels[column] for column in columns]
    try:
        density = fit_cross_fitted_density(differences, weights, labels)
    except EstimationError:
        return None
    zero_scores = density.compute_replicates(np.zeros((1, len(columns))))
    is_less_dense = (density.compute_replicates(differences) <= zero_scores).astype(float)
    rank, influences = compute_mean_with_influences(select_out_of_fold(is_less_dense), weights)
    density_influences = compute_jackknife_influences(is_less_dense @ weights)
    # The last term is the weight of one draw, the resolution of a rank of zero.
    mcse = np.linalg.norm([*influences, *density_influences, weights @ weights])
    return float(rank), float(mcse)
