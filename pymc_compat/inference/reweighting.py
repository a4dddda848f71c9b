"""Reuse the draws of one posterior for other inputs, where importance weights allow it."""

from dataclasses import replace

import numpy as np

from pymc_compat._typing import IntArray
from pymc_compat.inference.batch import Batch
from pymc_compat.inference.importance_sampling import Stage
from pymc_compat.inference.posterior import Method, Posterior, estimate_weighted_means
from pymc_compat.inference.verified_sampling import MAX_CHUNK_ELEMENTS, has_reliable_tail
from pymc_compat.numerics import log_arithmetic
from pymc_compat.numerics.montecarlo.importance_weights import (
    compute_importance_ess,
    normalize_log_weights,
)

# Points at twice the draws' distance from their mean, at which the two supports are compared.
SUPPORT_PROBE_COUNT = 256


def run_reweighting(batch: Batch, rows: IntArray, source: Posterior) -> Stage:
    """Reweight the draws of `source`. The inputs share them, and so share most of the work."""
    if source.failed or not np.isfinite(source.points).all():
        return list(rows)
    model, draw_count = source.model, len(source.points)
    typical = source.resample(SUPPORT_PROBE_COUNT, batch.rng).points
    points = np.vstack([source.points, 2 * typical - typical.mean(axis=0)])
    source_log_density = model.compute_log_posterior(points, source.inputs)[0]
    is_outside = source_log_density == -np.inf
    log_base = log_arithmetic.log(source.weights) - np.nan_to_num(
        source_log_density[:draw_count], neginf=0
    )
    step, unfitted = max(4 * MAX_CHUNK_ELEMENTS // len(points), 1), []
    for chunk in np.split(rows, np.arange(step, len(rows), step)):
        inputs = replace(batch.target.inputs[chunk], masked=None)
        log_densities = model.compute_log_posterior(points, inputs)
        weights, log_ratios = normalize_log_weights(log_densities[:, :draw_count] + log_base)
        # No weight can reveal mass where the source has none.
        is_verified = ~np.isfinite(log_densities[:, is_outside]).any(axis=1)
        is_verified &= compute_importance_ess(weights) >= batch.precision.min_ess
        is_verified[is_verified] = has_reliable_tail(weights[is_verified])
        unfitted += chunk[~is_verified].tolist()
        if not is_verified.any():
            continue
        weights = weights[is_verified]
        ratios = weights / np.where(source.weights > 0, source.weights, 1)
        errors = estimate_weighted_means(ratios, source.weights)[1]
        block = batch.create_block(
            chunk[is_verified],
            Method.REWEIGHTING,
            np.broadcast_to(source.points, (len(weights), *source.points.shape)),
            weights,
            (
                source.log_normalizer + log_ratios[is_verified],
                np.hypot(source.log_normalizer_mcse, errors),
            ),
            source.diagnosis,
        )
        is_imprecise = batch.precision.find_imprecise(block)
        unfitted += chunk[is_verified][is_imprecise].tolist()
        if not is_imprecise.all():
            yield block.select_inputs(~is_imprecise)
    return unfitted
