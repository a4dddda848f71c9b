"""Search a few posteriors thoroughly, so that the others can start from their modes."""

from dataclasses import dataclass, replace

import numpy as np

from pymc_compat._typing import BoolArray, FloatArray
from pymc_compat.backend.weighted_model.inputs import ModelInputs
from pymc_compat.backend.weighted_model.model import WeightedModel
from pymc_compat.backend.weighted_model.prior import draw_prior, find_uninformed_coordinates
from pymc_compat.inference.mode_search import (
    MAX_MODES,
    Modes,
    draw_candidates,
    find_feasible_point,
    merge_connected_modes,
    search_modes,
)
from pymc_compat.inference.propriety import find_improper_posteriors
from pymc_compat.inference.target import Target
from pymc_compat.numerics.montecarlo.student_t_mixture import StudentTMixture

# Bounds the set-up time; each pilot costs about as much as ten fits.
MAX_PILOTS = 8
# The fractions of the way from an input's mode to a hint at which its density is evaluated.
SEGMENT_FRACTIONS = np.array([0.2, 0.4, 0.6, 0.75, 0.9, 1.0])
# A hint within this many SDs of the typical set is covered by the proposal's tails.
MIN_HINT_DISTANCE = 4.0


@dataclass(frozen=True, eq=False)
class PilotSearch:
    """What the search of the pilot inputs found.

    Attributes
    ----------
    center : array of shape (dimension,)
        A point of positive density for some pilot, if there is one.
    can_mask : array of shape (dimension,)
        The continuous coordinates whose prior can be drawn from, or is flat.
    hints : array of shape (hint, dimension)
        The modes of the pilots and of each group alone; NaN in uninformed coordinates.
    seeds : StudentTMixture, optional
        One component for each distinct local mode of the pilots. None if Newton's method is not
        affordable, or if some pilot has too many modes.
    is_multimodal : bool
    """

    center: FloatArray
    can_mask: BoolArray
    hints: FloatArray
    seeds: StudentTMixture | None = None
    is_multimodal: bool = False

    def create_target(
        self, model: WeightedModel, inputs: ModelInputs, can_mask: BoolArray | None = None
    ) -> Target:
        """Return the densities of `inputs`, with their uninformed coordinates masked."""
        candidates = self.can_mask if can_mask is None else can_mask
        masked = find_uninformed_coordinates(model, self.center, inputs, candidates)
        return Target(model, replace(inputs, masked=masked if masked.any() else None))

    def find_unexplained_rises(
        self, target: Target, modes: StudentTMixture, log_heights: FloatArray
    ) -> BoolArray:
        """Mark the inputs whose density rises again on the way from their one mode to a hint."""
        offsets = np.where(target.masked[:, None], 0, np.nan_to_num(self.hints - modes.locations))
        distances = modes.compute_squared_distances(modes.locations + offsets)[:, 0]
        is_far = distances > (MIN_HINT_DISTANCE + np.sqrt(modes.dimension)) ** 2
        rows, hints = np.nonzero(is_far)
        points = modes.locations[rows] + SEGMENT_FRACTIONS[:, None] * offsets[rows, hints, None]
        values = np.hstack([log_heights[rows], target(rows, points)])
        has_rise = (values[:, 1:] > values[:, :-1]).any(axis=1)
        return np.isin(np.arange(len(log_heights)), rows[has_rise])


def search_pilots(
    model: WeightedModel, inputs: ModelInputs, center: FloatArray, rng: np.random.Generator
) -> PilotSearch:
    """Search up to `MAX_PILOTS` of `inputs`, and each group of the last one alone."""
    inputs = inputs[np.unique(np.linspace(0, len(inputs) - 1, MAX_PILOTS).round().astype(int))]
    search = create_initial_search(Target(model, inputs[len(inputs) - 1]), center, rng)
    if not Target(model, inputs).supports_newton:
        return search
    if inputs.powers.shape[1] > 1:
        alone = search.create_target(model, isolate_groups(inputs[len(inputs) - 1]))
        for row in range(len(alone.inputs)):
            if modes := _search_proper_modes(search, alone[row], rng):
                search = _add_hints(search, alone[row], modes)

    target, seeds, is_multimodal, is_complete = (
        search.create_target(model, inputs),
        None,
        False,
        True,
    )
    for row in reversed(range(len(inputs))):
        if modes := _search_proper_modes(search, target[row], rng):
            search = _add_hints(search, target[row], modes)
            modes, has_barrier = merge_connected_modes(target[row], modes)
            is_multimodal |= has_barrier
            is_complete &= modes.is_complete
            seeds = modes.components if seeds is None else _merge_seeds(target[row], seeds, modes)
    is_usable = is_complete and seeds is not None and seeds.weights.size <= MAX_MODES
    return replace(search, seeds=seeds if is_usable else None, is_multimodal=is_multimodal)


def isolate_groups(inputs: ModelInputs) -> ModelInputs:
    """Return copies of the only input that each have one group, up to `MAX_PILOTS` of them."""
    powers = np.eye(inputs.powers.shape[1])[:MAX_PILOTS]
    return replace(inputs[np.zeros(len(powers), np.int64)], powers=powers)


def create_initial_search(
    target: Target, center: FloatArray, rng: np.random.Generator
) -> PilotSearch:
    """Return a feasible point near `center` and the maskable coordinates, without any mode."""
    model, graph = target.model, target.model.graph
    # Jitter keeps a coefficient of exactly 0 from hiding a dependence on its cofactors.
    jittered = center + np.where(graph.is_discrete, 0, rng.uniform(-0.01, 0.01, len(center)))
    feasible = find_feasible_point(target, jittered, draw_candidates(target, center, rng), rng)
    can_draw = ~np.isnan(draw_prior(model, target.inputs, 8, rng)).any(axis=0)
    can_mask = can_draw & graph.is_maskable & ~graph.is_discrete
    return PilotSearch(
        center if feasible is None else feasible, can_mask, np.empty((0, len(center)))
    )


def _search_proper_modes(
    search: PilotSearch, target: Target, rng: np.random.Generator
) -> Modes | None:
    modes = search_modes(target, search.center, search.hints, rng)
    return None if modes is None or is_improper(target, modes) else modes


def is_improper(target: Target, modes: Modes) -> bool:
    """Return whether the only input of `target` is improper, given its modes."""
    first = modes.components[:, 0]
    arrays = first.locations, first.scale_factors, modes.log_heights[:, 0]
    return bool(find_improper_posteriors(target, *arrays)[0])


def _add_hints(search: PilotSearch, target: Target, modes: Modes) -> PilotSearch:
    """Add the modes that are more than a few SDs from every earlier hint."""
    locations = modes.components.locations[0]
    hints = np.where(np.isnan(search.hints) | target.masked, locations[0], search.hints)
    is_new = (modes.components.compute_squared_distances(hints[None])[0] > 9).all(axis=1)
    added = np.where(target.masked, np.nan, locations[is_new])
    return replace(search, hints=np.vstack([search.hints, added])[: 2 * MAX_MODES])


def _merge_seeds(target: Target, seeds: StudentTMixture, modes: Modes) -> StudentTMixture:
    """Add the modes of `target` that Newton's method does not reach from `seeds`."""
    reached, _ = target.find_modes(seeds.locations, seeds.scale_factors)
    forward = reached.compute_squared_distances(modes.components.locations)[0]
    backward = modes.components.compute_squared_distances(reached.locations)[0].T
    is_new = ~((forward < 1) & (backward < 1)).any(axis=0)
    return seeds.add_components(modes.components[:, is_new], 0.5)
