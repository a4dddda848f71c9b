"""The rule that selects the weight of greatest information gain, as `PowerSweep.max_gain` does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pymc_compat._diagnostics import Diagnosis, combine_diagnoses
from pymc_compat._random import derive_child_seed
from pymc_compat._typing import BoolArray, FloatArray
from pymc_compat.backend.weighted_model.inputs import ModelInputs
from pymc_compat.borrowing.rules.block import RuleBlock
from pymc_compat.borrowing.rules.fixed import FAILED_SELECTION, WeightSelection
from pymc_compat.borrowing.rules.problem import BorrowingProblem, GainSettings, set_weights
from pymc_compat.borrowing.sweep.anchors import find_next_anchors
from pymc_compat.borrowing.sweep.greatest_gain import find_gain_maximum
from pymc_compat.borrowing.sweep.reweighted_estimates import DEFAULT_WEIGHTS, ReweightedEstimator
from pymc_compat.errors import EstimationError, InputError
from pymc_compat.inference.batch import Precision
from pymc_compat.inference.engine import InferenceEngine
from pymc_compat.inference.posterior import Method, Posterior, PosteriorBlock
from pymc_compat.numerics.hpd.statistics import GainEstimate
from pymc_compat.numerics.montecarlo.mbar import MBAREstimator

# Limits the draws of one anchor of all the trials in a chunk to 16 MB.
MAX_CHUNK_ELEMENTS = 2**21
# The ESS of an anchor's weighted draws, as a fraction of the draws that are resampled from them.
MIN_RELATIVE_ESS = 0.75
# The weights at which coverage by the anchors is checked. Neighbors differ by a factor of 2 at
# most, so a weight between them lacks draws only in a conflict at which the gain is negative.
CHECKED_WEIGHTS = DEFAULT_WEIGHTS[[1, 2, 4, 8, 15, 30, 55]]
# The weights that tie with the maximum are taken to span this many standard errors.
RANGE_IN_STANDARD_ERRORS = 4
# The SD of the error of rounding to `DEFAULT_WEIGHTS`.
GRID_ERROR = DEFAULT_WEIGHTS[1] / 12**0.5


# A weight, its MCSE and a diagnosis.
type Selected = tuple[float, float, Diagnosis]


@dataclass(frozen=True)
class GreatestGainRule:
    """A power prior with the weight that maximizes the gain of ``problem.gain.quantity``."""

    name: str = "greatest_gain"
    description: str = "a power prior with the weight of greatest information gain"

    def prepare(self, problem: BorrowingProblem) -> PreparedGainRule:
        """Check that the reference of the gain, at a0 = 0, is proper."""
        problem.require_history(self.name)
        if problem.gain is None:
            raise InputError(
                f"The rule {self.name!r} needs the scalar whose gain it maximizes; pass target=."
            )
        problem.require_proper_at(0.0)
        return PreparedGainRule(problem.engine, problem.gain)


@dataclass(frozen=True, eq=False)
class PreparedGainRule:
    """Selects the weight of each trial, and then fits the trial at that weight."""

    engine: InferenceEngine
    gain: GainSettings

    def iterate_blocks(
        self, trials: ModelInputs, seed: int, precision: Precision
    ) -> Iterator[RuleBlock]:
        """Yield the posterior of each trial."""
        values_per_trial = self.engine.settings.total_draws * (self.engine.model.dimension + 2)
        step = max(MAX_CHUNK_ELEMENTS // values_per_trial, 1)
        selected: list[Selected] = []
        for start in range(0, len(trials), step):
            chunk_seed = derive_child_seed(seed, 1, start)
            selected += self._sweep_weights(trials[start : start + step], chunk_seed)
        a0, mcse, diagnoses = zip(*selected, strict=True)
        selection = WeightSelection(np.array(a0), np.array(mcse), diagnoses)
        yield from selection.iterate_blocks(self.engine, trials, seed, precision)

    def _evaluate_quantity(self, fits: Sequence[Posterior]) -> FloatArray:
        """Return the quantity at the concatenated draws of one trial's anchors."""
        quantity, points = self.gain.quantity, np.concatenate([fit.points for fit in fits])
        values = self.engine.model.compute_variables(points, fits[0].inputs, quantity.variables)
        return np.asarray(quantity.evaluate(values.__getitem__)[0])

    def _select_weight(self, gain: GainEstimate) -> tuple[float, float]:
        """Return the weight of greatest gain and its error, which includes that of the grid."""
        maximum = find_gain_maximum(DEFAULT_WEIGHTS, gain, len(self.gain.probs))
        error = np.ptp(maximum.a0_range) / RANGE_IN_STANDARD_ERRORS
        return maximum.a0, float(np.hypot(error, GRID_ERROR * (0 < maximum.a0 < 1)))

    def _sweep_weights(self, trials: ModelInputs, seed: int) -> list[Selected]:
        """Add anchors to all trials in rounds, so that each round is one batch of the engine."""
        anchors: list[dict[float, Posterior]] = [{} for _ in range(len(trials))]
        required = {index: [0.0, 1.0] for index in range(len(trials))}
        selected: dict[int, Selected] = {}
        while required:
            jobs = [(index, a0) for index, weights in required.items() for a0 in weights]
            indices, a0 = map(np.array, zip(*jobs, strict=True))
            seed = derive_child_seed(seed, 0)
            fits = self._sample_anchors(set_weights(trials[indices], a0[:, None]), seed)
            for (index, weight), fit in zip(jobs, fits, strict=True):
                anchors[index][weight] = fit
            for index in list(required):
                try:
                    result = self._maximize_gain(dict(sorted(anchors[index].items())))
                except EstimationError as error:
                    result = np.nan, np.nan, FAILED_SELECTION(message=str(error))
                if isinstance(result, list):
                    required[index] = result
                else:
                    selected[index] = result
                    del required[index]
        return [selected[index] for index in range(len(trials))]

    def _sample_anchors(self, inputs: ModelInputs, seed: int) -> list[Posterior]:
        """Return ``chains * draws`` equally weighted draws of each input, as a sweep has.

        `InferenceEngine.sample` would search each input for modes. Starting from a small ESS fits
        all of them from the pilots' modes, in one batch.
        """
        size, fits = self.engine.settings.total_draws, {}
        rng = np.random.default_rng(seed)

        def is_small(block: PosteriorBlock) -> BoolArray:
            return (block.ess < MIN_RELATIVE_ESS * size) & (block.method is not Method.MCMC)

        for block in self.engine.iterate_blocks(inputs, seed, needs_more_draws=is_small):
            for row, index in enumerate(block.indices):
                fits[index] = block[row].resample(size, rng)
        return [fits[index] for index in range(len(inputs))]

    def _maximize_gain(self, anchors: dict[float, Posterior]) -> Selected | list[float]:
        """Return the weight of greatest gain, or the further anchors that it requires."""
        fits, (quantity, probs, alpha) = list(anchors.values()), self.gain
        diagnosis = combine_diagnoses(fit.diagnosis for fit in fits)
        if any(fit.failed for fit in fits):
            return np.nan, np.nan, diagnosis
        log_likelihood = np.array([fit.log_likelihoods[:, :-1].sum(axis=1) for fit in fits])
        mbar = MBAREstimator(list(anchors), log_likelihood)
        is_multimodal = any(fit.mode_count > 1 for fit in fits)
        if next_anchors := find_next_anchors(mbar, CHECKED_WEIGHTS, is_multimodal):
            return next_anchors
        draws = self._evaluate_quantity(fits)
        if not np.isfinite(draws).all():
            raise EstimationError(f"{quantity.label} has NaN or infinite draws")
        gain = ReweightedEstimator(mbar, DEFAULT_WEIGHTS).estimate_gain(draws, probs, alpha)
        return *self._select_weight(gain), diagnosis
