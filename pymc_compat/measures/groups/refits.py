"""Fit the posteriors that reweighting cannot give, with the inference engine."""

import itertools
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pymc_compat._parallel import run_jobs
from pymc_compat._random import derive_child_seed
from pymc_compat._typing import BoolArray
from pymc_compat.backend.grouped.labels import GroupLabels
from pymc_compat.backend.sampling.chains import SamplerSettings
from pymc_compat.backend.weighted_model.inputs import ModelInputs
from pymc_compat.backend.weighted_model.model import WeightedModel, get_weighted_model
from pymc_compat.inference.engine import InferenceEngine
from pymc_compat.inference.posterior import Posterior

# The inputs of one job share a search for modes. The number does not depend on the executor.
_INPUTS_PER_JOB = 4
# The keys from which the seeds of the fits are derived.
_PILOT, _FULL, _REST, _ALONE = range(4)


@dataclass(frozen=True, eq=False)
class Refitter:
    """Fits all rows, all but one group, or one group, as inputs of one weighted model."""

    model: WeightedModel
    groups: GroupLabels
    settings: SamplerSettings
    seed: int
    executor: Executor | None

    @classmethod
    def create(
        cls,
        model: Any,
        groups: GroupLabels,
        settings: SamplerSettings,
        seed: int,
        executor: Executor | None,
    ) -> Refitter:
        """Build the weighted model of a PyMC or Bambi model."""
        # Unlabeled observed variables have a power of their own, since no single group has them.
        terms = {"labeled": list(groups.row_groups), "unlabeled": groups.unlabeled_terms}
        weighted = get_weighted_model(model, {key: names for key, names in terms.items() if names})
        return cls(weighted, groups, settings, seed, executor)

    @cached_property
    def engine(self) -> InferenceEngine:
        """The engine, whose construction searches all coordinates for modes."""
        seed = derive_child_seed(self.seed, _PILOT)
        return InferenceEngine(self.model, self.full_inputs, seed, self.settings)

    @property
    def draw_count(self) -> int:
        """The effective number of draws of a fit."""
        return self.settings.chains * self.settings.draws

    @property
    def full_inputs(self) -> ModelInputs:
        """The input with all rows."""
        return create_inputs(self.groups, np.ones((1, len(self.groups.labels)), bool), 1)

    def fit_full(self) -> Posterior:
        """Fit all rows."""
        return _fit_inputs((self.engine, self.full_inputs, derive_child_seed(self.seed, _FULL)))[0]

    def fit_groups(
        self, groups: Iterable[int], *, alone: bool, removed: Sequence[int] = ()
    ) -> dict[int, Posterior]:
        """Fit each of `groups` alone, or the rest without it and those in `removed`."""
        batches = list(itertools.batched(groups, _INPUTS_PER_JOB, strict=False))
        jobs = []
        for batch in batches:
            is_member = np.array(batch)[:, None] == np.arange(len(self.groups.labels))
            is_member[:, list(removed)] = True
            inputs = create_inputs(self.groups, is_member == alone, int(not alone))
            seed = derive_child_seed(self.seed, _ALONE if alone else _REST, batch[0])
            jobs.append((self.engine, inputs, seed))
        fits = run_jobs(_fit_inputs, jobs, self.executor)
        return dict(zip(itertools.chain(*batches), itertools.chain(*fits), strict=True))


def create_inputs(groups: GroupLabels, is_included: BoolArray, unlabeled_power: int) -> ModelInputs:
    """Return the inputs that have the rows of the groups marked in `is_included` (input, group)."""
    weights = {term: 1.0 * is_included[:, rows] for term, rows in groups.row_groups.items()}
    powers = [1.0, unlabeled_power] if groups.unlabeled_terms else [1.0]
    return ModelInputs(np.tile(powers, (len(is_included), 1)), row_weights=weights)


def _fit_inputs(job: tuple[InferenceEngine, ModelInputs, int]) -> list[Posterior]:
    engine, inputs, seed = job
    draw_count = engine.settings.chains * engine.settings.draws
    fits, rng = engine.fit(inputs, seed, min_ess=draw_count), np.random.default_rng(seed)
    # Every later step costs in proportion to the draws, so an inefficient sample is resampled.
    return [
        fit.resample(draw_count, rng) if len(fit.points) > 3 * draw_count else fit for fit in fits
    ]
