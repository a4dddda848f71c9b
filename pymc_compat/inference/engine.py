"""The inference engine: verified posteriors of a weighted model, for batches of inputs."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pymc_compat._random import derive_child_seed
from pymc_compat._typing import ArrayMapping, BoolArray, FloatArray
from pymc_compat.backend.sampling.chains import SamplerSettings
from pymc_compat.backend.weighted_model.inputs import ModelInputs
from pymc_compat.backend.weighted_model.model import WeightedModel
from pymc_compat.inference.batch import Batch, MaskRejectedError, Precision
from pymc_compat.inference.escalation import Escalation
from pymc_compat.inference.pilot import search_pilots
from pymc_compat.inference.posterior import Posterior, PosteriorBlock

# Resampling adds error, so equally weighted draws come from this multiple of their number in ESS.
RESAMPLING_MARGIN = 1.5
# The inputs of one batch hold at most this many elements of covariance factors, per mode.
MAX_BATCH_ELEMENTS = 2**18
MAX_BATCH_SIZE = 4096


class InferenceEngine:
    """Fits inputs by the cheapest method that passes its checks; see `escalation`.

    It is immutable and pickles. A result depends only on the engine, the batch and the seed. An
    input that fails every method is returned as failed, and raises nothing.

    Parameters
    ----------
    model : WeightedModel
    pilot_inputs : ModelInputs
        A few inputs that span those to be fitted. Their posteriors are searched for modes.
    seed : int
    settings : SamplerSettings, optional
        The size of the results of `sample`, and the settings of MCMC.
    start : mapping of str to array, optional
        Values of some free variables, near which the density is positive.
    """

    def __init__(
        self,
        model: WeightedModel,
        pilot_inputs: ModelInputs,
        seed: int,
        settings: SamplerSettings | None = None,
        start: ArrayMapping | None = None,
    ) -> None:
        self.model, self.settings = model, settings or SamplerSettings()
        center, rng = _create_center(model, start or {}), np.random.default_rng(seed)
        self._pilot = search_pilots(model, pilot_inputs, center, rng)

    @property
    def is_multimodal(self) -> bool:
        """Whether some pilot input has several local modes."""
        return self._pilot.is_multimodal

    def iterate_blocks(
        self,
        inputs: ModelInputs,
        seed: int,
        *,
        min_ess: float = 128,
        reuse: Posterior | None = None,
        needs_more_draws: Callable[[PosteriorBlock], BoolArray] | None = None,
        event: Callable[[PosteriorBlock], Any] | None = None,
        max_draws: int = 2**16,
    ) -> Iterator[PosteriorBlock]:
        """Yield the fit of each input once, in blocks of bounded size and in any order.

        Parameters
        ----------
        inputs : ModelInputs
        seed : int
        min_ess : float
            The effective sample size that importance weights must reach.
        reuse : Posterior, optional
            Draws to reweight, before any other method is tried.
        needs_more_draws : callable, optional
            Marks the inputs of a block that are to be drawn again with four times the draws.
        event : callable, optional
            Gives, for each draw of a block, whether the event that decides holds. A signed margin,
            positive where it holds, is more efficient. Redraws oversample its rarer side.
        max_draws : int
            The limit of such requests, for importance sampling. SMC and MCMC are redrawn once.
        """
        self.model.validate_row_weights(inputs.row_weights)
        precision = Precision(min_ess, max_draws, needs_more_draws, event)
        step = int(np.clip(MAX_BATCH_ELEMENTS // self.model.dimension**2, 1, MAX_BATCH_SIZE))
        for start in range(0, len(inputs), step):
            rng = np.random.default_rng(derive_child_seed(seed, start))
            pending, can_mask = (
                np.arange(start, min(start + step, len(inputs))),
                self._pilot.can_mask,
            )
            while len(pending):
                target = self._pilot.create_target(self.model, inputs[pending], can_mask)
                batch = Batch(target, pending, np.ones(len(pending), np.int64), precision, rng)
                try:
                    for block in Escalation(batch, self._pilot, self.settings).iterate_blocks(
                        reuse
                    ):
                        pending = np.setdiff1d(pending, block.indices, assume_unique=True)
                        yield block
                except MaskRejectedError as error:
                    can_mask = can_mask & ~error.columns

    def fit(
        self,
        inputs: ModelInputs,
        seed: int,
        *,
        min_ess: float = 1000,
        reuse: Posterior | None = None,
    ) -> list[Posterior]:
        """Return the weighted draws of each input, in order."""
        posteriors = {
            int(index): block[row]
            for block in self.iterate_blocks(inputs, seed, min_ess=min_ess, reuse=reuse)
            for row, index in enumerate(block.indices)
        }
        return [posteriors[index] for index in range(len(inputs))]

    def sample(self, inputs: ModelInputs, seed: int) -> list[Posterior]:
        """Return ``chains * draws`` equally weighted draws of each input, in order."""
        size, posteriors = self.settings.chains * self.settings.draws, {}
        rng = np.random.default_rng(seed)
        for block in self.iterate_blocks(inputs, seed, min_ess=RESAMPLING_MARGIN * size):
            for row, index in enumerate(block.indices):
                posteriors[int(index)] = block[row].resample(size, rng)
        return [posteriors[index] for index in range(len(inputs))]


def _create_center(model: WeightedModel, start: ArrayMapping) -> FloatArray:
    """Return the model's initial point, with the free variables in `start` replaced."""
    if not (names := [name for name in model.free_names if name in start]):
        return model.initial_point
    initial = model.compute_variables(
        model.initial_point[None], model.pooled_inputs, model.free_names
    )
    values = {name: value[0] for name, value in initial.items()}
    values |= {name: np.broadcast_to(start[name], values[name].shape) for name in names}
    (point,) = model.to_points(values)
    return np.where(np.isfinite(point), point, model.initial_point)
