"""Estimate the log normalizing constant of a fit's kernel, on the unconstrained scale."""

import numpy as np

from pymc_compat._diagnostics import DiagnosticCode, Severity
from pymc_compat._formatting import format_names
from pymc_compat._typing import FloatArray
from pymc_compat._validation import validate_choice, validate_integer
from pymc_compat.backend.kernel.bound_transforms import infer_unconstraining_transform
from pymc_compat.backend.kernel.layout import to_draw_matrix
from pymc_compat.backend.kernel.selection import get_log_kernel
from pymc_compat.errors import EstimationError, InputError, ModelError
from pymc_compat.inputs.source import Source
from pymc_compat.numerics.batch_means import compute_standard_error
from pymc_compat.numerics.density.multivariate.dependence import find_linear_relations
from pymc_compat.numerics.density.multivariate.sample import (
    MultivariateSample,
    estimate_multivariate_ess,
    get_weights_or_uniform,
)
from pymc_compat.numerics.log_arithmetic import replace_nonfinite_with_neg_inf
from pymc_compat.numerics.montecarlo.bridge_sampling import estimate_by_bridge_sampling
from pymc_compat.numerics.montecarlo.normalizer_folds import (
    LogKernelFunction,
    LogNormalizerEstimate,
)
from pymc_compat.numerics.montecarlo.partition_weighted_kernel import (
    estimate_by_partition_weighted_kernel,
)

METHODS = ("bridge", "partition")
# Above this MCSE the draws and the proposal barely overlap, so the MCSE itself is unreliable
# (heuristic).
MAX_RELIABLE_MCSE = 0.2

POOR_PROPOSAL_OVERLAP = DiagnosticCode(
    "poor_proposal_overlap", Severity.WARNING, "far from normal for so few draws; draw more"
)


def estimate_normalizer(
    source: Source, method: str = "bridge", max_iter: int = 1000, random_seed: int = 0
) -> LogNormalizerEstimate:
    """Estimate the log integral of the kernel of `source`, which must hold every free variable."""
    validate_choice("method", method, METHODS)
    validate_integer(max_iter, "max_iter")
    sample, log_kernel = _transform_to_unconstrained(source)
    rng = np.random.default_rng(random_seed)
    if method == "bridge":
        estimate = estimate_by_bridge_sampling(sample, log_kernel, rng, max_iter)
    else:
        estimate = estimate_by_partition_weighted_kernel(sample, log_kernel, rng)
    if estimate.diagnosis or compute_standard_error(estimate.batch_influences) < MAX_RELIABLE_MCSE:
        return estimate
    return estimate._replace(diagnosis=POOR_PROPOSAL_OVERLAP())


def _transform_to_unconstrained(source: Source) -> tuple[MultivariateSample, LogKernelFunction]:
    """Return the draws and the kernel, with its Jacobian, on the unconstrained scale."""
    kernel = get_log_kernel(source)
    template = kernel.layout.template
    if discrete := [name for name in template.data_vars if template[name].dtype.kind != "f"]:
        raise ModelError(
            f"The normalizer of {source.name} is an integral, but {format_names(discrete)} is "
            "discrete. Marginalise it out of the model or, for an entropy, pass the draws alone."
        )
    draws = to_draw_matrix(template)
    build_transform = kernel.build_transform
    transform = build_transform() if build_transform else infer_unconstraining_transform(draws)
    unconstrained = transform.forward(draws)
    draw_count, dimension = unconstrained.shape
    if invalid_count := np.count_nonzero(~np.isfinite(unconstrained).all(axis=1)):
        raise InputError(
            f"{invalid_count} draws of {source.name} are not finite or lie on a bound. Correct or "
            "drop them."
        )
    ess = estimate_multivariate_ess(unconstrained, source.weights)
    if ess < (required_ess := 20 + 3 * dimension):
        raise EstimationError(
            f"The normalizer of {dimension} parameters needs {required_ess} effective draws, and "
            f"{source.name} has {ess:.0f}. Draw more."
        )
    if not build_transform and (relations := find_linear_relations(draws)):
        name = kernel.layout.column_variable_names[next(iter(relations))]
        raise InputError(
            f"{name!r} of {source.name} is constant or determined by other parameters. Give the "
            "Fit its model, or only free parameters."
        )

    def compute_log_kernel(points: FloatArray) -> FloatArray:
        values, log_jacobian = transform.backward(points)
        return replace_nonfinite_with_neg_inf(kernel.evaluate(values) + log_jacobian)

    weights = get_weights_or_uniform(source.weights, draw_count)
    return MultivariateSample(unconstrained.T, weights, ess), compute_log_kernel
