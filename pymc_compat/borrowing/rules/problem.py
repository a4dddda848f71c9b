"""What a rule is applied to: one model, one history, and the settings of its fits."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pymc_compat._random import derive_child_seed
from pymc_compat._typing import ArrayMapping, BoolArray, FloatArray
from pymc_compat.backend.data_roles import DataRoles
from pymc_compat.backend.observation_counts import count_observations
from pymc_compat.backend.sampling.chains import SamplerSettings
from pymc_compat.backend.weighted_model.inputs import ModelInputs
from pymc_compat.backend.weighted_model.model import WeightedModel
from pymc_compat.backend.weighted_model.prior import ROUNDING_TOLERANCE
from pymc_compat.borrowing.power_prior import require_proper_fit
from pymc_compat.borrowing.scalars import ModelQuantity
from pymc_compat.errors import EstimationError, ModelError
from pymc_compat.inference.engine import InferenceEngine
from pymc_compat.inference.posterior import IMPROPER_POSTERIOR, UNIDENTIFIED_PARAMETER

# The engine searches the pilot trials at these weights. The first is not 0, so that it is proper
# under a flat prior on a parameter that only the history informs.
PILOT_WEIGHTS = np.array([1e-3, 0.1, 0.5, 1.0])


class GainSettings(NamedTuple):
    """The quantity whose information gain is maximized, and the cells and α of that gain."""

    quantity: ModelQuantity
    probs: FloatArray
    alpha: float


def create_trials(
    model: WeightedModel, count: int, data: ArrayMapping | None = None
) -> ModelInputs:
    """Return `count` trials with every power 1. `data` has arrays of shape (count or 1, ...)."""
    return ModelInputs(np.ones((count, len(model.group_names))), data or {})


def set_weights(trials: ModelInputs, a0: ArrayLike, current: float = 1.0) -> ModelInputs:
    """Return `trials` with the weights `a0`, which broadcast to (trial, study)."""
    powers = np.full(trials.powers.shape, current)
    powers[:, :-1] = a0
    return replace(trials, powers=powers)


@dataclass(frozen=True, eq=False)
class BorrowingProblem:
    """A model with one history. Rules that are prepared on the same problem share its engine.

    Attributes
    ----------
    model : WeightedModel
        Its groups are ``roles.build_groups(by_study=True)``: the studies, then the current data.
    roles : DataRoles
    pilot_trials : ModelInputs
        A few typical trials. Every trial must have their historical data and their prior.
    seed : int
    settings : SamplerSettings
    start : mapping of str to array, optional
        Values of some free variables, near which the density is positive.
    gain : GainSettings, optional
        Required by the rule of greatest gain.
    """

    model: WeightedModel
    roles: DataRoles
    pilot_trials: ModelInputs
    seed: int
    settings: SamplerSettings = field(default_factory=SamplerSettings)
    start: ArrayMapping | None = None
    gain: GainSettings | None = None

    @property
    def study_names(self) -> list[str]:
        """The historical studies, in the order of their groups."""
        return list(self.roles.studies)

    @property
    def first_trial_data(self) -> ArrayMapping:
        """The observations and `pm.Data` values that the first pilot trial replaces."""
        return {name: values[0] for name, values in self.pilot_trials.data.items()}

    @cached_property
    def engine(self) -> InferenceEngine:
        """The engine for any weights of the studies."""
        a0 = PILOT_WEIGHTS if self.study_names else PILOT_WEIGHTS[-1:]
        indices = np.arange(max(len(a0), len(self.pilot_trials)))
        pilots = self.pilot_trials[indices % len(self.pilot_trials)]
        return self.create_engine(self.model, set_weights(pilots, a0[indices % len(a0), None]))

    @cached_property
    def observation_counts(self) -> list[dict[str, float]]:
        """For each group, the weighted number of observations in each of its terms."""
        return count_observations(self.model, self.first_trial_data)

    @cached_property
    def dependencies(self) -> BoolArray:
        """By coordinate and group, whether it changes that likelihood between posterior draws."""
        model, fits = self.model, self.engine.fit(self.pilot_trials, self.seed, min_ess=1)
        if (fit := next((fit for fit in fits if not fit.failed), None)) is None:
            raise EstimationError(f"The pooled model could not be fitted: {fits[0].diagnosis}.")
        points = fit.resample(4, np.random.default_rng(self.seed)).points
        points = np.where(np.isnan(points), model.initial_point, points)
        is_changed = np.zeros((model.dimension, len(model.groups)), bool)
        for point, other in zip(points[:2], points[2:], strict=True):
            moved = np.vstack([point, np.where(np.eye(model.dimension), other, point)])
            (values,) = model.compute_log_densities(moved, fit.inputs)[1]
            is_changed |= ~np.isclose(values[1:], values[0], rtol=ROUNDING_TOLERANCE, atol=0)
        return is_changed

    def replace_seed(self, seed: int) -> BorrowingProblem:
        """Return the problem with another seed for the rules, and the same engine."""
        problem = replace(self, seed=seed)
        vars(problem)["engine"] = self.engine
        return problem

    def create_engine(self, model: WeightedModel, pilots: ModelInputs) -> InferenceEngine:
        """Return an engine with this problem's settings, for a model that a rule has derived."""
        seed = derive_child_seed(self.seed, 0)
        return InferenceEngine(model, pilots, seed, self.settings, self.start)

    def require_history(self, rule_name: str) -> None:
        """Raise `ModelError` if there are no historical data."""
        if not self.study_names:
            raise ModelError(f"The rule {rule_name!r} needs historical data; historical is None.")

    def require_proper_at(self, a0: ArrayLike) -> None:
        """Raise `ModelError` if a weight of 0 in `a0` makes every pilot's posterior improper."""
        is_omitted = np.broadcast_to(a0, len(self.study_names)) == 0
        if not is_omitted.any() or not self.model.graph.is_flat.any():
            return
        fits = self.engine.fit(set_weights(self.pilot_trials, a0), self.seed, min_ess=1)
        if all(fit.diagnosis.has_code(IMPROPER_POSTERIOR, UNIDENTIFIED_PARAMETER) for fit in fits):
            require_proper_fit(fits[0])
