"""Tempered sequential Monte Carlo, for posteriors with many modes or discrete variables."""

from functools import partial

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.backend.weighted_model.prior import MAX_COORDINATE, draw_prior, redraw_from_prior
from pymc_compat.errors import EstimationError
from pymc_compat.inference.batch import Batch
from pymc_compat.inference.importance_sampling import (
    add_defensive_component,
    round_up_to_power_of_two,
)
from pymc_compat.inference.mode_search import Modes
from pymc_compat.inference.posterior import Method, PosteriorBlock, estimate_weighted_means
from pymc_compat.inference.target import Target
from pymc_compat.inference.verified_sampling import REFINEMENT_FACTOR
from pymc_compat.numerics.batch_means import N_BATCHES
from pymc_compat.numerics.montecarlo.importance_weights import (
    compute_importance_ess,
    normalize_log_weights,
)
from pymc_compat.numerics.montecarlo.student_t_mixture import StudentTMixture
from pymc_compat.numerics.montecarlo.tempered_smc import Densities, run_island_smc

# 128 particles in each of the N_BATCHES islands.
MIN_PARTICLES = 4096
# With fewer effective islands than this, their differences do not measure the error.
MIN_EFFECTIVE_ISLANDS = N_BATCHES / 2
# A run is verified if every coordinate has this ESS, or the caller's if that is less.
MAX_REQUIRED_ESS = 400


def fit_by_smc(batch: Batch, row: int, modes: Modes) -> PosteriorBlock | None:
    """Return a verified fit of one input, from at most two runs; None if there is none."""
    size = round_up_to_power_of_two(max(MIN_PARTICLES, batch.precision.min_ess))
    block = _run_and_verify(batch, row, modes, size)
    if block is None or batch.precision.find_imprecise(block).any():
        return _run_and_verify(batch, row, modes, REFINEMENT_FACTOR * size)
    return block


def _run_and_verify(batch: Batch, row: int, modes: Modes, size: int) -> PosteriorBlock | None:
    target, rng = batch.target[row], batch.rng
    components = modes.select(slice(modes.significant_count)).components
    weights = np.full(components.weights.shape, 1 / components.weights.size)
    mixture = StudentTMixture(components.locations, components.scale_factors, weights)
    mixture = add_defensive_component(mixture, mixture.scale_factors[:, 0])
    points = draw_prior(target.model, target.inputs, size, rng)
    points = np.where(target.masked, rng.standard_normal(points.shape), points)
    is_drawn = (np.abs(points) != MAX_COORDINATE).all() and not np.isnan(points).any()
    starts_from_prior = is_drawn and not (target.model.graph.is_flat & ~target.masked).any()
    if not starts_from_prior:
        mixture = add_defensive_component(mixture, 5 * mixture.scale_factors[:, 0])
        points = rng.permutation(mixture.draw_points(size, rng)[0])
    densities = partial(_split_density, target, None if starts_from_prior else mixture)

    def move_particles(particles: FloatArray, power: float) -> FloatArray:
        particles = _propose_from_mixture(densities, mixture, particles, power, rng)
        return (
            _propose_from_prior(target, particles, power, rng) if starts_from_prior else particles
        )

    try:
        with np.errstate(invalid="ignore"):
            points, _, log_evidences = run_island_smc(
                points, densities, N_BATCHES, rng, move_particles
            )
    except EstimationError:
        return None
    island_weights, log_total = normalize_log_weights(log_evidences)
    if compute_importance_ess(island_weights) < MIN_EFFECTIVE_ISLANDS:
        return None
    weights = np.repeat(island_weights, size // N_BATCHES) * N_BATCHES / size
    # Uniform ranks have variance 1 / 12, whatever the tails of the coordinate.
    ranks = points.T.argsort(axis=1).argsort(axis=1) / size
    ess = 1 / 12 / estimate_weighted_means(ranks, weights)[1].max() ** 2
    if ess < min(batch.precision.min_ess, MAX_REQUIRED_ESS):
        return None
    estimates = log_total - np.log(N_BATCHES), np.sqrt(N_BATCHES) * island_weights.std(ddof=1)
    return batch.create_block(np.array([row]), Method.SMC, points[None], weights[None], estimates)


def _split_density(
    target: Target, base: StudentTMixture | None, points: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the log density of `base`, or else of the prior, and the log of what remains."""
    (log_prior,), (log_likelihood,) = target.model.compute_log_factors(points, target.inputs)
    if base is None:
        return log_prior, np.where(log_prior > -np.inf, log_likelihood, -np.inf)
    log_base = base.compute_log_density(points[None])[0]
    return log_base, log_prior + log_likelihood - log_base


def _propose_from_mixture(
    densities: Densities,
    mixture: StudentTMixture,
    particles: FloatArray,
    power: float,
    rng: np.random.Generator,
) -> FloatArray:
    """Take an independence Metropolis step, by which a known mode gains particles in time."""
    proposed = rng.permutation(mixture.draw_points(len(particles), rng)[0])
    both = np.vstack([particles, proposed])
    log_base, log_likelihood = densities(both)
    log_weights = log_base + power * log_likelihood - mixture.compute_log_density(both[None])[0]
    return _accept_proposals(particles, proposed, log_weights, rng)


def _propose_from_prior(
    target: Target, particles: FloatArray, power: float, rng: np.random.Generator
) -> FloatArray:
    """Propose single coordinates from their priors, which crosses between mixture components."""
    model, inputs = target.model, target.inputs
    columns = np.flatnonzero(model.graph.is_maskable & ~target.masked[0])
    for _ in range(len(columns)):
        is_redrawn = rng.choice(columns, (len(particles), 1)) == np.arange(model.dimension)
        proposed = redraw_from_prior(model, particles[None], inputs, is_redrawn, rng)[0]
        # The proposal cancels the coordinate's own prior term, so the mask leaves that out.
        mask = np.tile(is_redrawn | target.masked, (2, 1))
        both = np.vstack([particles, proposed])
        (log_prior,), (log_likelihood,) = model.compute_log_factors(both, inputs, mask)
        log_weights = np.where(
            np.isnan(both).any(axis=1), -np.inf, log_prior + power * log_likelihood
        )
        particles = _accept_proposals(particles, proposed, log_weights, rng)
    return particles


def _accept_proposals(
    particles: FloatArray, proposed: FloatArray, log_weights: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Apply the Metropolis rule, given the log weights of `particles` and then of `proposed`."""
    before, after = np.split(log_weights, 2)
    is_accepted = after - before > -rng.standard_exponential(len(particles))
    return np.where(is_accepted[:, None], proposed, particles)
