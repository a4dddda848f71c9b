"""The joint log density of one input: exact, from its kernel, or estimated from its draws."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pymc_compat._diagnostics import (
    NO_DIAGNOSIS,
    Diagnosis,
    DiagnosticCode,
    Severity,
    combine_diagnoses,
)
from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.backend.kernel.stationarity import is_kernel_mismatched
from pymc_compat.errors import InputError
from pymc_compat.inputs.source import Source
from pymc_compat.measures.joint.kernel_matching import find_kernel, find_kernel_values
from pymc_compat.measures.joint.parameter_space import JointSpace, build_dependence_error
from pymc_compat.numerics.batch_means import N_BATCHES
from pymc_compat.numerics.density.multivariate.crossfit import (
    MAX_DIMENSION,
    compute_jackknife_influences,
    compute_relative_score_error,
    select_out_of_fold,
)
from pymc_compat.numerics.density.multivariate.dependence import (
    find_determined_column,
    find_linear_relations,
)
from pymc_compat.numerics.density.univariate.estimation import estimate_marginal
from pymc_compat.numerics.density.univariate.marginal import Marginal
from pymc_compat.numerics.hpd.exact_distribution import ExactDistribution

# Values of one log density at the draws of several inputs, by input name.
type ScoresByInput = dict[str, FloatArray]

NOISY_JOINT_DENSITY = DiagnosticCode(
    "noisy_joint_density", Severity.WARNING, "{source}: joint density too flat or intricate to rank"
)
KERNEL_MISMATCH = DiagnosticCode(
    "kernel_mismatch",
    Severity.NOTE,
    "{source} does not follow its kernel, so its density is estimated from the draws",
)

# `NOISY_JOINT_DENSITY` is reported if a score's error exceeds this share of their SD. Heuristic.
_MAX_RELATIVE_SCORE_ERROR = 0.3


@dataclass(frozen=True, eq=False)
class JointDensity:
    """One input's joint log density, as a function and at the draws of several inputs.

    Attributes
    ----------
    values : dict of array
        By input, at `JointSpace.get_points`; minus infinity outside the support.
    method : {"kernel", "estimate", "exact"}
    evaluate : callable or None
        The log density at any matrix of points; None if only the kernel's values are known.
    replicates : dict of array or None
        For an estimate, `values` under each fold's fit, as (fold, draw).
    diagnosis : Diagnosis
    log_volume_correction : float
        As in `LogKernel`.
    """

    values: ScoresByInput
    method: Literal["kernel", "estimate", "exact"]
    evaluate: Callable[[FloatArray], FloatArray] | None = None
    replicates: ScoresByInput | None = None
    diagnosis: Diagnosis = NO_DIAGNOSIS
    log_volume_correction: float = 0.0

    @property
    def is_normalized(self) -> bool:
        """Whether `values` include the normalizing constant."""
        return self.method != "kernel"

    def compute_fit_influences(
        self, statistic: Callable[[ScoresByInput], FloatArray | float]
    ) -> FloatArray:
        """Return the batch influences that estimating the density has on `statistic(values)`.

        The result broadcasts to (..., N_BATCHES). Add it to the influences of the input's draws.
        """
        if self.replicates is None:
            return np.zeros(N_BATCHES)
        folds = zip(*self.replicates.values(), strict=True)
        statistics = [statistic(dict(zip(self.replicates, fold, strict=True))) for fold in folds]
        return compute_jackknife_influences(np.array(statistics))


def build_joint_density(space: JointSpace, name: str, at: Sequence[str] = ()) -> JointDensity:
    """Return the log density of the input `name`, at its draws and at those of the inputs `at`.

    It is the kernel if the space holds all the free variables and the draws follow the kernel, and
    otherwise an estimate.
    """
    return build_known_density(space, name, at) or _estimate_density(space, name, at)


def build_known_density(
    space: JointSpace, name: str, at: Sequence[str] = ()
) -> JointDensity | None:
    """Return the result of `build_joint_density`, or None if that would be an estimate."""
    source = space.matched.unselected_sources[name]
    if source.draws is None:
        evaluate = _get_exact_log_density(space, source)
        values = {key: evaluate(space.get_points(key)) for key in (name, *at)}
        return JointDensity(values, "exact", evaluate)
    if source.fit.log_kernel is not None and not callable(source.fit.log_kernel):
        kernel_values = None if at else find_kernel_values(space, source)
        return None if kernel_values is None else JointDensity({name: kernel_values}, "kernel")
    if (match := find_kernel(space, source)) is None:
        return None
    values = {key: match.evaluate(space.get_points(key)) for key in (name, *at)}
    if not np.isfinite(values[name]).any():
        raise InputError(f"The log kernel of {name} is not finite at any of its own draws.")
    if name not in space.kernel_mismatches:
        space.kernel_mismatches[name] = is_kernel_mismatched(match.kernel, source.weights)
    if space.kernel_mismatches[name]:
        return None
    correction = match.kernel.log_volume_correction
    return JointDensity(values, "kernel", match.evaluate, log_volume_correction=correction)


def diagnose_kernel(space: JointSpace, name: str) -> Diagnosis:
    """Report whether `build_known_density` has rejected the kernel of the input `name`."""
    return KERNEL_MISMATCH(source=name) if space.kernel_mismatches.get(name) else NO_DIAGNOSIS


def estimate_score_marginal(space: JointSpace, name: str, density: JointDensity) -> Marginal:
    """Return the distribution of an input's scores, for convergence diagnostics."""
    # Out-of-fold scores differ between batches because their fits do, so one fit scores them all.
    scores = density.values[name] if density.replicates is None else density.replicates[name][0]
    finite_scores = scores[np.isfinite(scores)]
    scores = scores.clip(finite_scores.min(), finite_scores.max())
    if not (space.get_points(name) % 1).any():
        # Discrete draws tie by chance. As integer ranks, their ties do not count as repeated draws.
        scores = np.unique(scores, return_inverse=True)[1].astype(float)
    return estimate_marginal(scores, space.get_weights(name))


def _get_exact_log_density(space: JointSpace, source: Source) -> Callable[[FloatArray], FloatArray]:
    if space.get_normal(source.name) is not None:
        return lambda points: np.atleast_1d(source.distribution.logpdf(points))
    return lambda points: ExactDistribution(source.distribution).log_density(points).sum(axis=1)


def _estimate_density(space: JointSpace, name: str, at: Sequence[str]) -> JointDensity:
    columns = _find_independent_columns(space, name, at)
    estimate = space.get_density_estimate(name, columns)
    replicates = {
        key: estimate.compute_replicates(space.get_points(key)[:, columns]) for key in (name, *at)
    }
    is_noisy = compute_relative_score_error(replicates[name]) > _MAX_RELATIVE_SCORE_ERROR
    return JointDensity(
        {key: select_out_of_fold(rows) for key, rows in replicates.items()},
        "estimate",
        lambda points: estimate.compute_replicates(points[:, columns]).mean(axis=0),
        replicates,
        combine_diagnoses(
            [
                diagnose_kernel(space, name),
                NOISY_JOINT_DENSITY(source=name) if is_noisy else NO_DIAGNOSIS,
            ]
        ),
    )


def _find_independent_columns(space: JointSpace, name: str, at: Sequence[str]) -> IntArray:
    """Drop the columns that a constraint within one variable fixes, as in a simplex.

    Raise `InputError` for any other functional dependence.
    """
    points, labels = space.get_points(name), np.array(space.matched.labels)
    if len(labels) > 2 * MAX_DIMENSION or len(points) < 3 * len(labels):
        return np.arange(len(labels))  # The estimator rejects this size with its own error.
    variables, relations = np.array(space.column_variables), find_linear_relations(points)
    shared = find_linear_relations(np.vstack([space.get_points(key) for key in (name, *at)]))
    for column, predictors in relations.items():
        is_within_variable = (variables[predictors] == variables[column]).all()
        if not is_within_variable or column not in shared or len(relations) == len(labels):
            raise build_dependence_error(str(labels[column]), labels[predictors])
    columns = np.setdiff1d(np.arange(len(labels)), list(relations))
    if (index := find_determined_column(points[:, columns])) is not None:
        raise build_dependence_error(str(labels[columns[index]]), labels[np.delete(columns, index)])
    return columns
