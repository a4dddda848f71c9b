"""Select and apply the estimator of a divergence, by the kinds of its two inputs."""

import math
from dataclasses import replace

import numpy as np

from pymc_compat._diagnostics import (
    CONSTANT,
    NO_DIAGNOSIS,
    DiagnosticCode,
    Severity,
    combine_diagnoses,
)
from pymc_compat.measures.entropy.input_distributions import (
    diagnose_marginal_sampling,
    estimate_source_normalizer,
)
from pymc_compat.measures.joint.density import (
    JointDensity,
    ScoresByInput,
    build_joint_density,
    diagnose_kernel,
    estimate_score_marginal,
)
from pymc_compat.measures.joint.parameter_space import JointSpace
from pymc_compat.measures.marginal.parameters import Parameter
from pymc_compat.numerics.batch_means import compute_standard_error
from pymc_compat.numerics.density.multivariate.crossfit import select_out_of_fold
from pymc_compat.numerics.density.multivariate.normal import NormalPair
from pymc_compat.numerics.density.univariate.tails import ExtrapolatedDensity
from pymc_compat.numerics.entropy.density_pair import (
    build_continuous_pair,
    build_discrete_pair,
    build_joint_pair,
)
from pymc_compat.numerics.entropy.divergences import DivergenceDefinition
from pymc_compat.numerics.entropy.exact_entropy import INACCURATE_QUADRATURE, MAX_QUADRATURE_ERROR
from pymc_compat.numerics.entropy.integrals import IntegrationDomain
from pymc_compat.numerics.entropy.log_density_distribution import ScalarEstimate
from pymc_compat.numerics.entropy.quadrature import LogIntegral
from pymc_compat.numerics.entropy.score_distribution import clip_fold_log_densities
from pymc_compat.numerics.hpd.exact_distribution import MAX_SUPPORT_SIZE, ExactDistribution
from pymc_compat.numerics.moments import compute_moments

MIXED_DISTRIBUTION = DiagnosticCode(
    "mixed_distribution", Severity.FAILURE, "a point mass within a density"
)
DISCRETE_AND_CONTINUOUS = DiagnosticCode(
    "discrete_and_continuous", Severity.FAILURE, "one is discrete and the other continuous"
)
DIVERGENT_INTEGRAL = DiagnosticCode("divergent_integral", Severity.NOTE, "the integral diverges")

_CODES_BY_UNSUPPORTED_KIND = {"constant": CONSTANT, "mixed": MIXED_DISTRIBUTION}


def estimate_parameter_divergence(
    parameter: Parameter, names: tuple[str, str], definition: DivergenceDefinition
) -> ScalarEstimate:
    """Return a divergence between one parameter's distributions in the two inputs `names`."""
    first, second = map(parameter.get_marginal, names)
    kinds = [_classify_marginal(parameter, name) for name in names]
    for name, kind in zip(names, kinds, strict=True):
        if code := _CODES_BY_UNSUPPORTED_KIND.get(kind):
            return ScalarEstimate(math.nan, diagnosis=code().with_context(f" in {name}"))
    if set(kinds) == {"discrete", "continuous"}:
        return ScalarEstimate(math.nan, diagnosis=DISCRETE_AND_CONTINUOUS())
    if isinstance(first, ExactDistribution) and isinstance(second, ExactDistribution):
        domain = IntegrationDomain.from_distributions(first, second)
        return _to_exact_estimate(definition, domain.integrate(definition.integrand))
    if "discrete" in kinds:
        return build_discrete_pair(first, second).estimate_divergence(definition)
    densities = (build_density_function(parameter, name) for name in names)
    return build_continuous_pair(*densities).estimate_divergence(definition)


def build_density_function(
    parameter: Parameter, name: str
) -> ExtrapolatedDensity | ExactDistribution:
    """Return a continuous parameter's density in the input `name`, defined beyond its draws."""
    marginal = parameter.get_marginal(name)
    if isinstance(marginal, ExactDistribution):
        return marginal
    sample = parameter.get_sample(name)
    moments = compute_moments(sample.draws, sample.weights)
    return ExtrapolatedDensity(marginal, moments.mean, moments.sd)


def estimate_joint_divergence(
    space: JointSpace, names: tuple[str, str], definition: DivergenceDefinition
) -> ScalarEstimate:
    """Return a divergence between the joint distributions of the two inputs `names`."""
    first, second = map(space.get_normal, names)
    if first and second and definition.normal_integral:
        pair = NormalPair.from_moments(second, first)
        return _to_exact_estimate(definition, definition.normal_integral(pair))
    p, q = densities = [_build_clipped_density(space, *order) for order in (names, names[::-1])]
    normalizers = [
        ScalarEstimate(0.0)
        if density.is_normalized
        else estimate_source_normalizer(space.matched.unselected_sources[name])
        for name, density in zip(names, densities, strict=True)
    ]
    if failures := [normalizer for normalizer in normalizers if math.isnan(normalizer.value)]:
        return failures[0]
    weights = [space.get_weights(name) for name in names]
    is_estimated = [density.method == "estimate" for density in densities]

    def estimate_from_scores(*all_scores: ScoresByInput) -> ScalarEstimate:
        log_densities = [
            [scores[name] + density.log_volume_correction - normalizer.value for name in names]
            for scores, density, normalizer in zip(all_scores, densities, normalizers, strict=True)
        ]
        pair = build_joint_pair(log_densities, weights, is_estimated)
        return pair.estimate_divergence(definition)

    estimate = estimate_from_scores(p.values, q.values)
    if not math.isfinite(estimate.value):
        return estimate
    fit_influences = [
        p.compute_fit_influences(lambda scores: estimate_from_scores(scores, q.values).value),
        q.compute_fit_influences(lambda scores: estimate_from_scores(p.values, scores).value),
    ]
    for normalizer, influences in zip(normalizers, fit_influences, strict=True):
        error = math.hypot(normalizer.mcse, compute_standard_error(influences))
        estimate = estimate.add(
            ScalarEstimate(0.0, additional_error=error, diagnosis=normalizer.diagnosis)
        )
    diagnoses = [
        diagnose_marginal_sampling(source, estimate_score_marginal(space, name, density))
        for name, density in zip(names, densities, strict=True)
        if (source := space.matched.sources[name]).draws is not None
    ]
    diagnoses += [diagnose_kernel(space, name) for name in names]
    return estimate._replace(diagnosis=combine_diagnoses([estimate.diagnosis, *diagnoses]))


def _build_clipped_density(space: JointSpace, name: str, other: str) -> JointDensity:
    """Return the density of `name` at the draws of both inputs, with outlying folds clipped."""
    density = build_joint_density(space, name, [other])
    if density.replicates is None:
        return density
    replicates = {key: clip_fold_log_densities(rows) for key, rows in density.replicates.items()}
    values = {key: select_out_of_fold(rows) for key, rows in replicates.items()}
    return replace(density, values=values, replicates=replicates)


def _classify_marginal(parameter: Parameter, name: str) -> str:
    """Return a marginal's kind, or "counts" for integers that were smoothed into a density."""
    marginal = parameter.get_marginal(name)
    if isinstance(marginal, ExactDistribution):
        return "discrete" if marginal.is_discrete else "continuous"
    if marginal.kind == "continuous" and np.ptp(marginal.support) < MAX_SUPPORT_SIZE / 10:
        return "continuous" if (parameter.get_sample(name).draws % 1).any() else "counts"
    return marginal.kind


def _to_exact_estimate(definition: DivergenceDefinition, integral: LogIntegral) -> ScalarEstimate:
    value = definition.compute_value(integral)
    if not math.isfinite(value):
        return ScalarEstimate(value, diagnosis=DIVERGENT_INTEGRAL())
    is_inaccurate = integral.relative_error > MAX_QUADRATURE_ERROR and abs(value) > 1e-12
    diagnosis = INACCURATE_QUADRATURE() if is_inaccurate else NO_DIAGNOSIS
    return ScalarEstimate(0.0 if abs(value) < 1e-14 else value, diagnosis=diagnosis)
