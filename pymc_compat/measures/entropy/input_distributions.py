"""Build the `LogDensityDistribution` of any input: by parameter, jointly, or conditionally."""

import math
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from pymc_compat._diagnostics import (
    NO_DIAGNOSIS,
    Diagnosis,
    DiagnosticCode,
    Severity,
    combine_diagnoses,
    to_diagnosis,
)
from pymc_compat._typing import FloatArray
from pymc_compat.errors import InputError
from pymc_compat.inputs.fit import Fit
from pymc_compat.inputs.matched import MatchedInputs
from pymc_compat.inputs.matching import Selection, match_inputs
from pymc_compat.inputs.source import Source, is_distribution
from pymc_compat.measures.entropy.conditioning import build_conditional_normal, resolve_given
from pymc_compat.measures.entropy.labeled_results import (
    ResultColumns,
    ResultRow,
    evaluate_parameters,
)
from pymc_compat.measures.estimate import Estimate
from pymc_compat.measures.joint.density import (
    build_joint_density,
    build_known_density,
    diagnose_kernel,
    estimate_score_marginal,
)
from pymc_compat.measures.joint.normalizer_estimation import estimate_normalizer
from pymc_compat.measures.joint.parameter_space import JointSpace, select_joint_space
from pymc_compat.measures.marginal.diagnosis import diagnose_sampling
from pymc_compat.measures.marginal.parameters import Parameter
from pymc_compat.numerics.batch_means import N_BATCHES, compute_standard_error
from pymc_compat.numerics.density.univariate.estimation import estimate_marginal
from pymc_compat.numerics.density.univariate.marginal import Marginal
from pymc_compat.numerics.entropy.exact_entropy import (
    ExactLogDensityDistribution,
    build_exact_moments,
)
from pymc_compat.numerics.entropy.log_density_distribution import (
    LogDensityDistribution,
    ScalarEstimate,
    UndefinedLogDensity,
)
from pymc_compat.numerics.entropy.marginal_distribution import build_marginal_distribution
from pymc_compat.numerics.entropy.score_distribution import ScoreDistribution
from pymc_compat.numerics.hpd.exact_distribution import ExactDistribution

type SuppliedLogNormalizer = float | Estimate | None
# A distribution, and the diagnosis of the sampling that it was estimated from.
type DiagnosedDistribution = tuple[LogDensityDistribution, Diagnosis]
type DistributionEvaluator = Callable[[LogDensityDistribution, Diagnosis], ResultRow]

GIVEN_PARAMETER = DiagnosticCode("given_parameter", Severity.FAILURE, "is itself given")

# The name of an entropy's only input, in messages and in `MatchedInputs.sources`.
INPUT_NAME = "data"


def evaluate_distributions(
    data: Any,
    selection: Selection,
    evaluate: DistributionEvaluator,
    joint: bool = False,
    given: Any = None,
    log_normalizer: SuppliedLogNormalizer = None,
) -> ResultColumns:
    """Apply `evaluate` to the distribution of each parameter or, if `joint`, of all together."""
    if is_kernel_values(data):
        data, joint = replace(data, data=data.log_kernel), True
    if joint and given is None and is_distribution(data) and log_normalizer is None:
        distribution = ExactLogDensityDistribution(build_exact_moments(data))
        return ResultColumns.from_row(evaluate(distribution, NO_DIAGNOSIS))
    matched = match_inputs({INPUT_NAME: data}, selection)
    if log_normalizer is not None:
        joint = joint or len(matched.labels) == 1
        if not joint:
            raise InputError("log_normalizer= requires joint=True; got joint=False.")
        if given is not None:
            raise InputError("log_normalizer= requires joint=True and given=None; got given=.")
    if given is not None:
        return _evaluate_conditionals(matched, selection, evaluate, joint, given)
    if joint:
        space = select_joint_space(matched, selection)
        row = evaluate(*build_joint_distribution(space, INPUT_NAME, log_normalizer))
        return ResultColumns.from_row(row)
    return evaluate_parameters(
        matched, lambda parameter: evaluate(*build_parameter_distribution(parameter, INPUT_NAME))
    )


def is_kernel_values(data: Any) -> bool:
    """Return whether `data` is a `Fit` with log kernel values and no draws."""
    return isinstance(data, Fit) and data.data is None and bool(np.ndim(data.log_kernel))  # type: ignore[arg-type]


def build_parameter_distribution(parameter: Parameter, name: str) -> DiagnosedDistribution:
    """Return the distribution of one parameter's log density in the input `name`."""
    marginal = parameter.get_marginal(name)
    if isinstance(marginal, ExactDistribution):
        return ExactLogDensityDistribution(build_exact_moments(marginal.distribution)), NO_DIAGNOSIS
    return build_marginal_distribution(marginal), diagnose_parameter_sampling(parameter, name)


def build_joint_distribution(
    space: JointSpace, name: str, log_normalizer: SuppliedLogNormalizer = None
) -> DiagnosedDistribution:
    """Return the distribution of the joint log density of the input `name`."""
    source, dimension = space.matched.sources[name], len(space.matched.labels)
    density = None if source.draws is None else build_known_density(space, name)
    kernel_diagnosis = diagnose_kernel(space, name)
    if kernel_diagnosis and log_normalizer is not None:
        raise InputError(f"{kernel_diagnosis}. That estimate is normalized; drop log_normalizer=.")
    if density is None and log_normalizer is not None:
        raise InputError(
            f"log_normalizer= was given, but {name} has no kernel over these variables. "
            "Pass pc.Fit(draws, log_kernel=values) with all its variables, or leave it out."
        )
    if source.draws is None:
        n_copies = 1 if hasattr(source.distribution, "dim") else dimension
        moments = build_exact_moments(source.distribution)
        return ExactLogDensityDistribution(moments, n_copies), NO_DIAGNOSIS
    weights = space.get_weights(name)
    if dimension == 1 and density is None:
        marginal = estimate_marginal(space.get_points(name).ravel(), weights)
        diagnoses = [kernel_diagnosis, diagnose_marginal_sampling(source, marginal)]
        return build_marginal_distribution(marginal), combine_diagnoses(diagnoses)
    density = density or build_joint_density(space, name)
    if density.replicates is not None:
        distribution = ScoreDistribution.from_replicates(
            density.replicates[name], weights, dimension
        )
    else:
        scores = density.values[name] + density.log_volume_correction
        supplied = _validate_log_normalizer(log_normalizer)
        distribution = ScoreDistribution(
            _validate_kernel_values(scores, weights, name),
            weights,
            lambda: supplied or estimate_source_normalizer(space.matched.unselected_sources[name]),
            dimension=dimension,
        )
    score_marginal = estimate_score_marginal(space, name, density)
    diagnoses = [kernel_diagnosis, diagnose_marginal_sampling(source, score_marginal)]
    return distribution, combine_diagnoses(diagnoses)


def diagnose_parameter_sampling(parameter: Parameter, name: str) -> Diagnosis:
    """Check the ESS and R-hat of one parameter's draws in the input `name`."""
    marginal = parameter.get_marginal(name)
    if isinstance(marginal, ExactDistribution):
        return NO_DIAGNOSIS
    return diagnose_marginal_sampling(parameter.matched.sources[name], marginal)


def diagnose_marginal_sampling(source: Source, marginal: Marginal) -> Diagnosis:
    """Check the ESS and R-hat of the draws behind `marginal`, unless they are constant."""
    return NO_DIAGNOSIS if marginal.kind == "constant" else diagnose_sampling(source, [marginal])[0]


def estimate_source_normalizer(source: Source) -> ScalarEstimate:
    """Return the log integral of the kernel of `source`, which holds every free variable."""
    if source.fit.model is None and not callable(source.fit.log_kernel):
        raise InputError(
            "This entropy needs the normalizing constant, which the kernel values of "
            f"{source.name} do not give. Pass log_normalizer=, or pc.Fit(draws, model) to have it "
            "estimated."
        )
    value, influences, diagnosis = estimate_normalizer(source)
    draw_influences, proposal_influences = influences[:N_BATCHES], influences[N_BATCHES:]
    return ScalarEstimate(
        value,
        draw_influences,
        float(compute_standard_error(proposal_influences)),
        diagnosis.with_context(prefix="normalizer: "),
    )


def _validate_kernel_values(
    values: FloatArray, weights: FloatArray | None, name: str
) -> FloatArray:
    """Require finite `values` where the weight is positive, and make the others finite."""
    is_invalid = ~np.isfinite(values)
    if invalid_count := np.count_nonzero(is_invalid if weights is None else is_invalid * weights):
        raise InputError(
            f"The log kernel of {name} is not finite at {invalid_count} of its own {len(values)} "
            "draws. Check that the kernel belongs to these draws."
        )
    return np.where(is_invalid, np.median(values[~is_invalid]), values)


def _validate_log_normalizer(log_normalizer: SuppliedLogNormalizer) -> ScalarEstimate | None:
    if log_normalizer is None:
        return None
    if isinstance(log_normalizer, Estimate):
        return ScalarEstimate(
            float(log_normalizer),
            additional_error=float(log_normalizer.mcse),
            diagnosis=to_diagnosis(log_normalizer.diagnosis),
        )
    if not isinstance(log_normalizer, Real) or not math.isfinite(log_normalizer):
        raise InputError(
            f"log_normalizer must be one finite number or an Estimate, not {log_normalizer!r}."
        )
    return ScalarEstimate(float(log_normalizer))


def _evaluate_conditionals(
    matched: MatchedInputs,
    selection: Selection,
    evaluate: DistributionEvaluator,
    joint: bool,
    given: Any,
) -> ResultColumns:
    space = select_joint_space(matched, selection) if joint else JointSpace(matched)
    space, sample, given_indices = resolve_given(space, selection, given)
    labels, source = space.matched.labels, space.matched.sources[INPUT_NAME]

    def compute_row(requested: range | list[int]) -> ResultRow:
        if not (indices := [index for index in requested if index not in given_indices]):
            return evaluate(UndefinedLogDensity(GIVEN_PARAMETER()), NO_DIAGNOSIS)
        if sample is None:
            normal = build_conditional_normal(source.distribution.cov, indices, given_indices)
            return evaluate(normal, NO_DIAGNOSIS)
        points = space.get_points(INPUT_NAME)[:, indices]
        diagnosis = combine_diagnoses(
            diagnose_marginal_sampling(source, estimate_marginal(np.array(column), source.weights))
            for column in points.T
        )
        distribution = sample.build_distribution(points, [labels[index] for index in indices])
        return evaluate(distribution, diagnosis)

    if joint:
        return ResultColumns.from_row(compute_row(range(len(labels))))
    return evaluate_parameters(space.matched, lambda parameter: compute_row([parameter.index]))
