"""The posteriors that a rule returns for some trials."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import xarray as xr

from pymc_compat._diagnostics import Diagnosis
from pymc_compat._typing import BoolArray, FloatArray
from pymc_compat.backend.cache import get_or_build
from pymc_compat.backend.sampling.chains import SamplerSettings
from pymc_compat.backend.weighted_model.inputs import ModelInputs
from pymc_compat.backend.weighted_model.model import WeightedModel
from pymc_compat.borrowing.sweep.swept_model import select_reported_variables
from pymc_compat.inference.posterior import Method, Posterior, PosteriorBlock
from pymc_compat.inference.refits import to_fit_datatree
from pymc_compat.inputs.matching import Selection
from pymc_compat.numerics.batch_means import N_BATCHES

# From equally weighted draws of one trial to the weight in each, of shape (draw, 1 or study).
type WeightSampler = Callable[[Posterior, np.random.Generator], FloatArray]


@dataclass(frozen=True, eq=False, kw_only=True)
class RuleBlock(PosteriorBlock):
    """The posteriors of several trials, with the weight of the history in each.

    Attributes
    ----------
    study_weights, mcse_study_weights : arrays of shape (trial, 1 or study)
        The weight that was used, or its posterior mean. NaN if the rule has no weight.
    log_weight_errors : array of shape (trial, draw, source), optional
        The change in each draw's log importance weight that one standard error of each independent
        source causes. These are errors that batches of the draws do not show.
    shared_log_weight_errors : array of shape (trial, draw, source), optional
        The same, for the sources that all trials share.
    draw_weights : callable, optional
        Present if the weight is a parameter of the posterior.
    adaptation : str
        What the rule chose for this model, as a clause that completes its description.
    """

    study_weights: FloatArray
    mcse_study_weights: FloatArray
    log_weight_errors: FloatArray | None = None
    shared_log_weight_errors: FloatArray | None = None
    draw_weights: WeightSampler | None = None
    adaptation: str = ""

    @classmethod
    def from_block(cls, block: PosteriorBlock, study_weights: Any, **changes: Any) -> Self:
        """Attach weights, which have no error by default, to a block of the engine."""
        weights = np.broadcast_to(study_weights, (len(block), np.shape(study_weights)[-1]))
        values = {item.name: getattr(block, item.name) for item in fields(PosteriorBlock)}
        values |= {"study_weights": weights, "mcse_study_weights": 0 * weights}
        return cls(**values | changes)

    @classmethod
    def from_failure(
        cls, model: WeightedModel, trials: ModelInputs, index: int, diagnosis: Diagnosis
    ) -> Self:
        """Return the block of one of `trials` that has no posterior."""
        points, missing = np.full((1, N_BATCHES, model.dimension), np.nan), np.full(1, np.nan)
        return cls(
            model,
            np.array([index]),
            trials[index],
            points,
            points[..., 0],
            missing,
            missing,
            np.zeros(1, np.int64),
            (diagnosis,),
            Method.NONE,
            np.zeros((1, N_BATCHES), bool),
            study_weights=missing[None],
            mcse_study_weights=missing[None],
        )

    @property
    def a0(self) -> FloatArray:
        """Each trial's weight, averaged over the studies."""
        return np.asarray(self.study_weights.mean(axis=1))

    @property
    def mcse_a0(self) -> FloatArray:
        """The error of `a0`; an upper bound if the studies have their own weights."""
        return np.asarray(self.mcse_study_weights.mean(axis=1))

    def select_inputs(self, is_selected: BoolArray) -> RuleBlock:
        """Return the block of some of the trials."""
        if is_selected.all():
            return self
        names = "mcse_study_weights", "log_weight_errors", "shared_log_weight_errors"
        arrays = {name: x[is_selected] for name in names if (x := getattr(self, name)) is not None}
        block, weights = super().select_inputs(is_selected), self.study_weights[is_selected]
        shared = {"draw_weights": self.draw_weights, "adaptation": self.adaptation}
        return RuleBlock.from_block(block, weights, **shared, **arrays)

    def estimate_means(self, values: Any) -> tuple[FloatArray, FloatArray]:
        """Return the mean of `values` (trial, draw), and its MCSE from every source."""
        means, mcse = super().estimate_means(values)
        for errors in (self.log_weight_errors, self.shared_log_weight_errors):
            mcse = np.hypot(mcse, self._propagate_errors(errors, values, means))
        return means, mcse

    def estimate_shared_mcse(self, values: Any) -> FloatArray:
        """Return the part of the MCSE of a mean that does not average out over trials."""
        means = super().estimate_means(values)[0]
        return self._propagate_errors(self.shared_log_weight_errors, values, means)

    def to_dataset(
        self, position: int, settings: SamplerSettings, rng: np.random.Generator
    ) -> xr.Dataset:
        """Return equally weighted draws of one trial of the block."""
        posterior = self[position].resample(settings.total_draws, rng)
        return to_posterior_dataset(posterior, settings.chains)

    def _propagate_errors(
        self, errors: FloatArray | None, values: Any, means: FloatArray
    ) -> FloatArray:
        if errors is None:
            return np.zeros(len(self))
        deviations = self.weights * np.where(self.weights == 0, 0, values - means[:, None])
        return np.asarray(np.linalg.norm(np.vecmat(deviations, errors), axis=1))


def to_posterior_dataset(posterior: Posterior, chain_count: int) -> xr.Dataset:
    """Label equally weighted draws of the variables of `get_reported_names`."""
    tree = to_fit_datatree(posterior, get_reported_names(posterior.model), chain_count)
    return tree["posterior"].to_dataset()


def get_reported_names(model: WeightedModel) -> list[str]:
    """Return the free variables, and the Deterministics that are not indexed by observation."""
    names = list(dict.fromkeys([*model.free_names, *model.variable_shapes]))
    return get_or_build(
        model.pymc_model,
        get_reported_names,
        lambda: select_reported_variables(model, names, Selection()),
    )
