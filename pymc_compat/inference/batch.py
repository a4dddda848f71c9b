"""The state that the methods share while they fit one batch of inputs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from pymc_compat._diagnostics import NO_DIAGNOSIS, Diagnosis, combine_diagnoses
from pymc_compat._formatting import format_names
from pymc_compat._typing import BoolArray, FloatArray, IntArray
from pymc_compat.backend.weighted_model.prior import redraw_from_prior
from pymc_compat.inference.posterior import UNIDENTIFIED_PARAMETER, Method, PosteriorBlock
from pymc_compat.inference.target import Target
from pymc_compat.numerics.batch_means import N_BATCHES

# The draws of each input at which its uninformed coordinates are confirmed.
CONFIRMATION_DRAW_COUNT = 128


class Precision(NamedTuple):
    """How precise the caller needs each posterior to be. See `InferenceEngine.iterate_blocks`."""

    min_ess: float
    max_draws: int = 2**16
    needs_more_draws: Callable[[PosteriorBlock], BoolArray] | None = None
    event: Callable[[PosteriorBlock], Any] | None = None

    def find_imprecise(self, block: PosteriorBlock) -> BoolArray:
        """Mark the inputs of `block` for which the caller asks for more draws."""
        if self.needs_more_draws is None:
            return np.zeros(len(block), bool)
        return np.asarray(self.needs_more_draws(block), bool)


class MaskRejectedError(Exception):
    """The likelihood depends on `columns`, which a local test had found uninformed."""

    def __init__(self, columns: BoolArray) -> None:
        self.columns = columns


@dataclass(frozen=True, eq=False)
class Batch:
    """Inputs being fitted. `positions` are their indices among the caller's inputs."""

    target: Target
    positions: IntArray
    mode_counts: IntArray
    precision: Precision
    rng: np.random.Generator

    def create_block(
        self,
        rows: IntArray,
        method: Method,
        points: FloatArray,
        weights: FloatArray,
        log_normalizers: tuple[Any, Any],
        diagnosis: Diagnosis = NO_DIAGNOSIS,
        diverging: BoolArray | None = None,
    ) -> PosteriorBlock:
        """Return the fits of the inputs `rows`, given their log normalizers and its errors."""
        target, diagnoses = self.target[rows], [diagnosis] * len(rows)
        if method not in (Method.NONE, Method.REWEIGHTING) and target.masked.any():
            points = self._draw_uninformed(target, points, weights)
            is_unidentified = target.masked & target.model.graph.is_flat
            for row in np.flatnonzero(is_unidentified.any(axis=1)):
                note = UNIDENTIFIED_PARAMETER(names=self.format_variables(is_unidentified[row]))
                diagnoses[row] = combine_diagnoses([diagnosis, note])
        return PosteriorBlock(
            target.model,
            self.positions[rows],
            replace(target.inputs, masked=None),
            points,
            weights,
            np.full(len(rows), log_normalizers[0]),
            np.full(len(rows), log_normalizers[1]),
            self.mode_counts[rows],
            tuple(diagnoses),
            method,
            np.zeros(weights.shape, bool) if diverging is None else diverging,
        )

    def create_failed_block(self, row: int, diagnosis: Diagnosis) -> PosteriorBlock:
        """Return the result of an input that has no verified fit."""
        points = np.full((1, N_BATCHES, self.target.model.dimension), np.nan)
        rows, missing = np.array([row]), (np.nan, np.nan)
        return self.create_block(rows, Method.NONE, points, points[..., 0], missing, diagnosis)

    def format_variables(self, is_marked: BoolArray) -> str:
        """Return the names of the variables that have a marked coordinate."""
        columns = self.target.model.graph.columns
        return format_names(name for name in columns if is_marked[columns[name]].any())

    def _draw_uninformed(
        self, target: Target, points: FloatArray, weights: FloatArray
    ) -> FloatArray:
        """Replace the masked coordinates by prior draws, or by NaN if their prior is flat."""
        model, inputs, mask = target.model, target.inputs, target.masked[:, None]
        is_flat = mask & model.graph.is_flat
        drawn = redraw_from_prior(model, np.where(is_flat, np.nan, points), inputs, mask, self.rng)

        step = max(points.shape[1] // CONFIRMATION_DRAW_COUNT, 1) | 1
        original, moved = points[:, ::step], drawn[:, ::step]
        moved = np.where(np.isnan(moved), 10 * original, moved)
        log_factors = model.compute_log_factors(np.hstack([original, moved]), inputs, mask)
        before, after = np.hsplit(np.add(*log_factors), 2)
        is_changed = ~np.isclose(before, after, rtol=1e-9, atol=1e-6) & (weights[:, ::step] > 0)
        if is_changed.any():
            raise MaskRejectedError(target.masked[is_changed.any(axis=1)].any(axis=0))
        return drawn
