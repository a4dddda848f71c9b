"""NUTS, or PyMC's step methods, for posteriors of many dimensions.

Chains are not trusted to cross between modes. Each known mode gets its own run, and the runs are
weighted by bridge sampling estimates of their masses.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from pymc_compat._diagnostics import Diagnosis, DiagnosticCode, Severity, combine_diagnoses
from pymc_compat._typing import BoolArray, FloatArray
from pymc_compat.backend.sampling.chains import HIGH_R_HAT, Chains, SamplerSettings
from pymc_compat.backend.weighted_model.mcmc import sample_chains
from pymc_compat.errors import EstimationError
from pymc_compat.inference.batch import Batch
from pymc_compat.inference.mode_search import draw_candidates, scan_axes
from pymc_compat.inference.posterior import Method, PosteriorBlock
from pymc_compat.inference.target import MAX_NEWTON_DIMENSION, Target
from pymc_compat.inference.verified_sampling import REFINEMENT_FACTOR
from pymc_compat.numerics.batch_means import N_BATCHES, assign_batches, compute_standard_error
from pymc_compat.numerics.density.multivariate.sample import (
    MultivariateSample,
    estimate_multivariate_ess,
)
from pymc_compat.numerics.montecarlo.bridge_sampling import estimate_by_bridge_sampling
from pymc_compat.numerics.montecarlo.importance_weights import normalize_log_weights
from pymc_compat.numerics.montecarlo.normalizer_folds import (
    LogKernelFunction,
    LogNormalizerEstimate,
    create_failed_estimate,
)

# A shorter run has an R-hat above the limit by chance alone, in one of many parameters.
MIN_TOTAL_DRAWS = 2000
# A run with divergences or a high R-hat is repeated with this, and twice the draws for R-hat.
CAREFUL_TARGET_ACCEPT = 0.95
# A larger fraction of divergent draws fails the fit. A smaller one is a warning (heuristic).
MAX_DIVERGENT_FRACTION = 0.005
# Bounds the run time of a posterior with many modes, which then fails.
MAX_RUNS = 8
# Two runs are in different modes if a coordinate's medians differ by this many times the sum of
# their median absolute deviations, or if those deviations differ by this factor.
MIN_SEPARATION = 3.0
# A chain crosses a shallower valley of the log density by itself.
MIN_BARRIER_DEPTH = 3.0
# A draw within this many SDs of a maximum on its axis can belong to it.
MAX_OWN_MODE_DISTANCE = 5.0
# The SD of a normal distribution over its median absolute deviation.
SD_PER_MAD = 1.4826
# Modes are not weighted by log masses with a larger error than this.
MAX_LOG_MASS_MCSE = 0.2

NO_VERIFIED_FIT = DiagnosticCode("no_verified_fit", Severity.FAILURE, "no method converged")
SAMPLING_ERROR = DiagnosticCode("sampling_error", Severity.FAILURE, "{message}")
TOO_MANY_MODES = DiagnosticCode("too_many_modes", Severity.FAILURE, "too many modes to weigh")
UNWEIGHED_MODES = DiagnosticCode(
    "unweighed_modes", Severity.FAILURE, "modes that could not be weighed"
)


class _Run(NamedTuple):
    """The concatenated chains of one run, and each coordinate's median and MAD."""

    points: FloatArray
    diverging: BoolArray
    diagnosis: Diagnosis
    medians: FloatArray
    deviations: FloatArray

    @classmethod
    def from_chains(cls, chains: Chains) -> Self:
        points = np.concatenate(chains.values["point"])
        columns = np.ascontiguousarray(points.T)
        medians = np.median(columns, axis=1)
        deviations = np.maximum(np.median(np.abs(columns - medians[:, None]), axis=1), 1e-300)
        diagnosis = chains.diagnose_convergence()
        return cls(points, chains.diverging.ravel(), diagnosis, medians, deviations)


def fit_by_mcmc(
    batch: Batch, row: int, starts: FloatArray, scales: FloatArray, settings: SamplerSettings
) -> PosteriorBlock:
    """Fit one input from the modes `starts`, whose conditional SDs are `scales`; it may fail."""
    draws = max(settings.draws, -(-MIN_TOTAL_DRAWS // settings.chains))
    try:
        block = _fit_once(batch, row, starts, scales, replace(settings, draws=draws))
        if block.failed or not batch.precision.find_imprecise(block).any():
            return block
        longer = replace(settings, draws=REFINEMENT_FACTOR * draws)
        return _fit_once(batch, row, starts, scales, longer)
    except EstimationError as error:
        return batch.create_failed_block(row, SAMPLING_ERROR(message=str(error).partition("\n")[0]))


def _fit_once(
    batch: Batch, row: int, starts: FloatArray, scales: FloatArray, settings: SamplerSettings
) -> PosteriorBlock:
    target, rng = batch.target[row], batch.rng
    runs = [_sample_with_retry(target, starts[0], scales[0], settings, rng)]
    starts, scales = starts[1:], scales[1:]
    if not target.supports_newton:
        starts, scales = _find_other_modes(target, runs[0], rng)
    if len(starts) >= MAX_RUNS:
        return batch.create_failed_block(row, TOO_MANY_MODES())
    for start, scale in zip(starts, scales, strict=True):
        run = _sample_with_retry(target, start, scale, settings, rng)
        if all(_find_separating_columns([run, other]).any() for other in runs):
            runs.append(run)
    diagnosis = combine_diagnoses(run.diagnosis for run in runs)
    is_divergent = any(run.diverging.mean() > MAX_DIVERGENT_FRACTION for run in runs)
    if is_divergent or diagnosis.has_code(HIGH_R_HAT):
        return batch.create_failed_block(row, combine_diagnoses([NO_VERIFIED_FIT(), diagnosis]))
    return _combine_runs(batch, row, runs, diagnosis)


def _sample_with_retry(
    target: Target,
    start: FloatArray,
    scales: FloatArray,
    settings: SamplerSettings,
    rng: np.random.Generator,
) -> _Run:
    def draw_start(seed: int) -> FloatArray:
        start_rng = np.random.default_rng(seed)
        jitter = 2 ** start_rng.uniform(-6, 1) * start_rng.standard_normal(len(start))
        return np.asarray(start + scales * jitter)

    sample = partial(sample_chains, target.model, target.inputs, draw_start=draw_start)
    run = _Run.from_chains(sample(int(rng.integers(2**63)), settings))
    if diagnosis := run.diagnosis:
        target_accept = max(settings.target_accept, CAREFUL_TARGET_ACCEPT)
        draws = settings.draws * (2 if diagnosis.has_code(HIGH_R_HAT) else 1)
        careful = replace(settings, draws=draws, target_accept=target_accept, tune=None)
        run = _Run.from_chains(sample(int(rng.integers(2**63)), careful))
    return run


def _find_other_modes(
    target: Target, run: _Run, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Scan the axes of the smallest continuous variables through a draw, where Newton cannot."""
    graph, point = target.model.graph, run.points[-1]
    by_size = sorted(graph.columns.values(), key=lambda columns: columns.stop - columns.start)
    columns = np.r_[*by_size]
    columns = columns[~target.is_fixed[columns]][:MAX_NEWTON_DIMENSION]
    positions, widths = draw_candidates(target, point, rng), SD_PER_MAD * run.deviations
    starts, scales = scan_axes(target, point, widths, positions, columns, MIN_BARRIER_DEPTH)
    # The draw is not a mode, so on a few axes the scan rises to the top of the draw's own mode.
    is_own_mode = np.abs(starts - point) < MAX_OWN_MODE_DISTANCE * scales
    is_other = ~(is_own_mode & (scales < MIN_SEPARATION * widths)).all(axis=1)
    return starts[is_other], scales[is_other]


def _find_separating_columns(runs: list[_Run]) -> BoolArray:
    medians, deviations = np.stack([(run.medians, run.deviations) for run in runs], axis=1)
    is_apart = np.abs(medians - medians[:, None]) > MIN_SEPARATION * (
        deviations + deviations[:, None]
    )
    return np.asarray(
        (is_apart | (deviations > MIN_SEPARATION * deviations[:, None])).any(axis=(0, 1))
    )


def _combine_runs(batch: Batch, row: int, runs: list[_Run], diagnosis: Diagnosis) -> PosteriorBlock:
    """Weight each run by the mass of its cell: the points that are likeliest under that run."""
    target, rng, draw_count = batch.target[row], batch.rng, min(run.diverging.size for run in runs)
    is_discrete, columns = target.model.graph.is_discrete, _find_separating_columns(runs)
    medians, deviations = np.stack([(run.medians, run.deviations) for run in runs], axis=1)

    def assign_cells(points: FloatArray) -> FloatArray:
        distances = np.abs(points[:, None, columns] - medians[:, columns]) / deviations[:, columns]
        return np.asarray((distances + np.log(deviations[:, columns])).sum(axis=2).argmin(axis=1))

    def compute_cell_density(cell: int, points: FloatArray) -> FloatArray:
        return np.where(assign_cells(points) == cell, target.compute_log_density(points), -np.inf)

    samples, weights, estimates = [], [], []
    for cell, run in enumerate(runs):
        points = run.points[:: run.diverging.size // draw_count].copy()
        points[:, is_discrete] += rng.uniform(-0.5, 0.5, (draw_count, int(is_discrete.sum())))
        is_inside = assign_cells(points) == cell
        samples.append(points)
        weights.append(is_inside / is_inside.sum())
        log_kernel = partial(compute_cell_density, cell)
        estimates.append(_estimate_log_mass(points[is_inside], log_kernel, len(runs) > 1, rng))
    log_masses = np.array([estimate.value for estimate in estimates])
    influences = np.array([estimate.batch_influences for estimate in estimates])
    errors, masses, log_total = compute_standard_error(influences), np.ones(1), log_masses[0]
    if len(runs) > 1:
        if not (errors < MAX_LOG_MASS_MCSE).all():
            return batch.create_failed_block(row, UNWEIGHED_MODES())
        masses, log_total = normalize_log_weights(log_masses)
        # Perturbing each batch's weight by its influence puts the masses' error into the MCSEs.
        factors = 1 + N_BATCHES * influences.reshape(len(runs), 2, N_BATCHES).sum(axis=1)
        weights *= factors.clip(0)[:, assign_batches(draw_count)]
        weights *= (masses / np.sum(weights, axis=1))[:, None]
    batch.mode_counts[row] = len(runs)
    diverging = [run.diverging[:: run.diverging.size // draw_count] for run in runs]
    # Interleaving gives every batch a slice of every run.
    return batch.create_block(
        np.array([row]),
        Method.MCMC,
        np.stack(samples, axis=1).reshape(1, -1, target.model.dimension),
        np.transpose(weights).reshape(1, -1),
        (log_total, np.linalg.norm(masses * errors)),
        diagnosis,
        np.transpose(diverging).reshape(1, -1),
    )


def _estimate_log_mass(
    points: FloatArray, log_kernel: LogKernelFunction, is_required: bool, rng: np.random.Generator
) -> LogNormalizerEstimate:
    """Apply bridge sampling, unless the draws are too few for their dimension."""
    dimension = points.shape[1]
    if is_required or dimension <= MAX_NEWTON_DIMENSION:
        ess = estimate_multivariate_ess(points, None)
        if ess >= 20 + 3 * dimension and np.ptp(points, axis=0).all():
            sample = MultivariateSample(points.T, np.full(len(points), 1 / len(points)), ess)
            return estimate_by_bridge_sampling(sample, log_kernel, rng)
    return create_failed_estimate(UNWEIGHED_MODES())
