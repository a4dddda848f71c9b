"""Fit many groups together in the shared coordinates, with their own effects integrated out.

The dimension does not grow with the number of groups, and a centered hierarchy has no funnel there.
"""

from dataclasses import replace

import numpy as np

from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.backend.grouped.labels import GroupLabels
from pymc_compat.backend.grouped.structure import find_group_structure
from pymc_compat.backend.weighted_model.inputs import ModelInputs
from pymc_compat.backend.weighted_model.model import WeightedModel
from pymc_compat.backend.weighted_model.prior import draw_prior
from pymc_compat.inference.mode_search import NEGLIGIBLE_LOG_MASS
from pymc_compat.inference.posterior import Method, Posterior
from pymc_compat.measures.groups.columns import QUARTILES
from pymc_compat.measures.groups.effects import MAX_QUADRATURE_ERROR, EffectIntegrator
from pymc_compat.measures.groups.grouped_posterior import (
    CHECK_DRAW_COUNT,
    MAX_JOINT_DIMENSION,
    GroupedPosterior,
    compute_robust_sds,
)
from pymc_compat.measures.groups.population_sampling import TRIAL_DRAW_COUNT, PopulationSampler
from pymc_compat.numerics.montecarlo.importance_weights import (
    normalize_log_weights,
    resample_systematic,
)
from pymc_compat.numerics.montecarlo.laplace_approximation import LogDensity, find_modes_by_newton
from pymc_compat.numerics.montecarlo.student_t_mixture import StudentTMixture

# The draws from which a search for modes starts.
START_COUNT = 8
# Two maxima are separate modes if the log density between them falls this far below both.
MIN_BARRIER_DEPTH = 1.0
_SEGMENT_FRACTIONS = np.linspace(0, 1, 9)[:, None]


def approximate_hierarchical_posterior(
    model: WeightedModel, inputs: ModelInputs, groups: GroupLabels, rng: np.random.Generator
) -> Posterior | None:
    """Return a small, unverified sample given all rows, as the start of `fit_shared_coordinates`.

    It is None unless the model has own effects that can be integrated out, and one mode.
    """
    graph = model.graph
    if (graph.is_flat | graph.is_discrete | graph.is_circular).any():
        return None
    prior = draw_prior(model, inputs, CHECK_DRAW_COUNT, rng)
    if not np.isfinite(sds := compute_robust_sds(prior.T)).all():
        return None
    # The tails of a vague prior would overflow the likelihood.
    starts = prior.clip(*np.quantile(prior, QUARTILES, axis=0))
    structure = find_group_structure(model, groups, starts)
    columns = structure.shared_columns
    is_supported = structure.has_effects and structure.is_integrable.all()
    if not (is_supported and 0 < len(columns) <= MAX_JOINT_DIMENSION):
        return None
    integrator = EffectIntegrator.create(model, groups, structure, starts)
    log_density = _create_log_density(integrator, np.arange(len(groups.labels)))
    proposal = _find_only_mode(log_density, starts[:START_COUNT, columns], np.diag(sds[columns]))
    if proposal is None:
        return None
    (shared,), (log_weights,), _ = PopulationSampler(log_density, TRIAL_DRAW_COUNT).draw(
        np.zeros(1, np.int64), proposal, TRIAL_DRAW_COUNT, rng
    )
    weights, _ = normalize_log_weights(log_weights)
    typical = shared[resample_systematic(weights, CHECK_DRAW_COUNT, rng)]
    return Posterior.from_points(model, inputs, integrator.draw_points(typical, rng))


def fit_shared_coordinates(
    posterior: GroupedPosterior, groups: IntArray, draw_count: int, rng: np.random.Generator
) -> Posterior | None:
    """Return a verified fit to `groups`, starting from `posterior`; None if it fails a check.

    The draws are antithetic. A group's log likelihood is nearly linear across the posterior, so
    that cancels most of the noise in its effect on an SD or a gain. The own effects of every group
    are drawn given its rows, whether or not it is in `groups`.
    """
    integrator, indices = posterior.integrator, np.zeros(1, np.int64)
    log_density = _create_log_density(integrator, groups)
    typical = posterior.select_shared(posterior.typical_points)
    envelope = StudentTMixture.fit_single_component(typical)
    # The outermost draws would belong to a minor mode.
    order = envelope.compute_squared_distances(typical[None])[0, 0].argsort()
    starts = np.vstack(
        [typical[:: 2 * len(typical) // START_COUNT], typical[order[-START_COUNT // 2 :]]]
    )
    proposal = _find_only_mode(log_density, starts, envelope.scale_factors[0])
    sampler = PopulationSampler(log_density, draw_count, is_antithetic=True)
    if proposal is None or not (samples := sampler.sample(indices, proposal, rng)):
        return None
    shared, weights, _ = samples[0]
    checked = shared[None, resample_systematic(weights, CHECK_DRAW_COUNT, rng)]
    errors = integrator.estimate_quadrature_errors(groups, checked)
    with np.errstate(invalid="ignore"):
        if not errors.sum(axis=0).std() < MAX_QUADRATURE_ERROR:
            return None
    full = posterior.full
    fit = Posterior.from_points(full.model, full.inputs, integrator.draw_points(shared, rng))
    return replace(fit, weights=weights, method=Method.ADAPTIVE)


def _create_log_density(integrator: EffectIntegrator, groups: IntArray) -> LogDensity:
    return lambda _, points: integrator.compute_log_posterior(
        groups, points.reshape(-1, points.shape[-1])
    ).reshape(points.shape[:-1])


def _find_only_mode(
    log_density: LogDensity, starts: FloatArray, factor: FloatArray
) -> StudentTMixture | None:
    """Return the Laplace approximation, unless `starts` reach no mode or several."""
    with np.errstate(all="ignore"):
        modes, factors, log_heights = find_modes_by_newton(log_density, starts, factor)
        log_masses = log_heights + np.linalg.slogdet(factors).logabsdet
        if not np.isfinite(log_heights[best := log_heights.argmax()]):
            return None
        others = modes[log_masses > log_masses[best] - NEGLIGIBLE_LOG_MASS]
        segments = others[:, None] + _SEGMENT_FRACTIONS * (modes[best] - others)[:, None]
        values = log_density(np.arange(len(others)), segments)
    if (values.min(axis=1) < values[:, [0, -1]].min(axis=1) - MIN_BARRIER_DEPTH).any():
        return None
    return StudentTMixture(modes[None, [best]], factors[None, [best]], np.ones((1, 1)))
