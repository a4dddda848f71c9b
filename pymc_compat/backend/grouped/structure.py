"""Find the coordinates that each group's rows inform, by perturbing one coordinate at a time.

A coordinate is a group's *own effect* if no other rows depend on it, directly or through the prior
of another coordinate. All other coordinates are *shared*.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pymc_compat._typing import BoolArray, FloatArray, IntArray
from pymc_compat.backend.array_program.program import ArrayProgram
from pymc_compat.backend.cache import get_or_build
from pymc_compat.backend.grouped.labels import GroupLabels
from pymc_compat.backend.weighted_model.model import WeightedModel

# The owner of what no single group owns, and of an element that several groups' effects enter.
SHARED, SEVERAL_GROUPS = -1, -2
# The most own effects of a group that are integrated out. Quadrature is exponential in this number.
MAX_GROUP_EFFECTS = 4
# The number of draws around which each coordinate is perturbed.
PROBE_COUNT = 3
# The relative change in an output that is attributed to rounding error.
_ROUNDING_TOLERANCE = 1e-11
# The step of central differences in posterior SDs, and a bound on their relative error.
_DIFFERENCE_STEP, _DIFFERENCE_TOLERANCE = 1e-3, 1e-4
_COLUMNS_PER_EVALUATION = 64


@dataclass(frozen=True, eq=False)
class GroupStructure:
    """The dependence of a model's terms and variables on its coordinates.

    Attributes
    ----------
    owners : array of shape (coordinate,)
        The group whose own effect it is, or `SHARED`.
    informs : array of shape (group, coordinate)
    informs_directly : array of shape (group, coordinate)
        The shared coordinates that change the group's likelihood in a way that its own effects
        cannot. A population mean does not, in either parameterization.
    is_integrable : array of shape (group,)
        Whether the group's own effects are continuous and few.
    is_transformed : array of shape (coordinate,)
    prior_dependencies, variable_dependencies : dict of arrays of shape (..., coordinate)
        For each element of a prior term or a variable, the coordinates that it depends on.
    """

    owners: IntArray
    informs: BoolArray
    informs_directly: BoolArray
    is_integrable: BoolArray
    is_transformed: BoolArray
    prior_dependencies: dict[str, BoolArray]
    variable_dependencies: dict[str, BoolArray]

    @cached_property
    def shared_columns(self) -> IntArray:
        """The indices of the shared coordinates."""
        return np.flatnonzero(self.owners == SHARED)

    @property
    def has_effects(self) -> bool:
        """Whether some group has an own effect."""
        return len(self.shared_columns) < len(self.owners)

    @cached_property
    def effect_columns(self) -> list[IntArray]:
        """The indices of each group's own effects."""
        return [np.flatnonzero(self.owners == group) for group in range(len(self.informs))]

    def find_element_owners(self, dependencies: BoolArray) -> IntArray:
        """Return the group whose effects enter each element, `SHARED` or `SEVERAL_GROUPS`."""
        owners = np.broadcast_to(self.owners, dependencies.shape)
        is_group_effect = dependencies & (self.owners != SHARED)
        last = owners.max(axis=-1, where=is_group_effect, initial=SHARED)
        first = owners.min(axis=-1, where=is_group_effect, initial=len(self.informs))
        return np.where(first < last, SEVERAL_GROUPS, last)


def find_group_structure(
    model: WeightedModel, groups: GroupLabels, draws: FloatArray, *, all_shared: bool = False
) -> GroupStructure:
    """Probe `model` around posterior `draws`. With `all_shared`, no group has an own effect."""
    graph, group_count = model.graph, len(groups.labels)
    probe = get_probe(model)
    dependencies = probe.find_dependencies(draws)
    # The last row stands for the terms that belong to no group.
    informs = np.zeros((group_count + 1, model.dimension), bool)
    for term in graph.row_terms:
        rows = dependencies["rows", term]
        row_groups = groups.row_groups.get(term, np.full(len(rows), group_count))
        row_indices, columns = np.nonzero(rows)
        informs[row_groups[row_indices], columns] = True
    priors = {name: dependencies["prior", name] for name in model.free_names}
    for name in reversed(model.free_names):
        _propagate_through_prior(informs, priors[name], graph.columns[name])
    is_group_effect = (informs.sum(axis=0) == 1) & ~informs[-1] & (not all_shared)
    owners = np.where(is_group_effect, informs.argmax(axis=0), SHARED)

    is_integrable = np.bincount(owners[is_group_effect], minlength=group_count) <= MAX_GROUP_EFFECTS
    is_integrable[owners[is_group_effect & (graph.is_discrete | graph.is_circular)]] = False
    informs = informs[:-1] | all_shared
    informs_directly = informs & ~is_group_effect
    if is_group_effect.any():
        is_absorbed = _find_absorbed_coordinates(probe, groups, owners, draws)
        informs_directly &= ~(is_absorbed & ~graph.is_discrete & is_integrable[:, None])
    is_transformed = np.zeros(model.dimension, bool)
    for rv in model.pymc_model.free_RVs:
        is_transformed[graph.columns[rv.name]] = bool(model.pymc_model.rvs_to_transforms[rv])
    variables = {name: dependencies["variable", name] for name in graph.variables}
    for name, offset in model.intercept_offsets.items():
        # Bambi's reported intercept also depends on the slopes.
        variables[name][..., offset.slope_columns.ravel()] = True
    return GroupStructure(
        owners, informs, informs_directly, is_integrable, is_transformed, priors, variables
    )


def get_probe(model: WeightedModel) -> _Probe:
    """Return the cached evaluator of every element of the terms and variables of `model`."""
    return get_or_build(model.pymc_model, (_Probe,), lambda: _Probe(model))


def _propagate_through_prior(informs: BoolArray, dependencies: BoolArray, columns: slice) -> None:
    """Extend `informs` from one variable's coordinates to all that share a prior term with them."""
    # A coordinate that no rows inform is shared, and so are its parents.
    informs[-1, columns] |= ~informs[:, columns].any(axis=0)
    elements = [np.flatnonzero(row) for row in dependencies.reshape(-1, dependencies.shape[-1])]
    # The second pass reaches the earlier elements of a chain, such as a random walk.
    for used in (*elements, *reversed(elements)):
        subjects = used[(used >= columns.start) & (used < columns.stop)]
        informs[:, used] |= informs[:, subjects].any(axis=1, keepdims=True)


def _find_absorbed_coordinates(
    probe: _Probe, groups: GroupLabels, owners: IntArray, draws: FloatArray
) -> BoolArray:
    """Mark where the Jacobian of a group's rows lies in the span of that for its own effects."""
    shared = np.flatnonzero(owners == SHARED)
    directions = np.zeros((len(shared) + MAX_GROUP_EFFECTS, len(owners)))
    directions[np.arange(len(shared)), shared] = 1
    for group in range(len(groups.labels)):
        columns = np.flatnonzero(owners == group)[:MAX_GROUP_EFFECTS]
        directions[len(shared) + np.arange(len(columns)), columns] = 1
    steps = _DIFFERENCE_STEP * draws.std(axis=0) * directions
    keys = [("rows", term) for term in groups.row_groups]
    forward, backward = (np.vstack(probe.evaluate(draws[0] + x, keys)) for x in (steps, -steps))
    with np.errstate(invalid="ignore"):
        jacobian = np.nan_to_num(forward - backward, nan=1, posinf=1, neginf=1)
    row_groups = np.concatenate(list(groups.row_groups.values()))
    is_absorbed = np.zeros((len(groups.labels), len(owners)), bool)
    for group in np.unique(row_groups):
        block = jacobian[row_groups == group]
        block /= np.maximum(np.linalg.norm(block, axis=0), 1e-300)
        by_shared, by_effect = np.hsplit(block, [len(shared)])
        fitted = by_effect @ np.linalg.lstsq(by_effect, by_shared, _DIFFERENCE_TOLERANCE)[0]
        residuals = np.linalg.norm(by_shared - fitted, axis=0)
        is_absorbed[group, shared] = residuals < _DIFFERENCE_TOLERANCE
    return is_absorbed


class _Probe:
    """Evaluates every element of the model's terms and variables."""

    def __init__(self, model: WeightedModel) -> None:
        graph = model.graph
        kinds = {"rows": graph.row_terms, "prior": graph.prior_terms, "variable": graph.variables}
        outputs = {(kind, name): x for kind, graphs in kinds.items() for name, x in graphs.items()}
        bound = graph.bind_inputs(list(outputs.values()), {})
        self._keys, self._is_discrete = list(outputs), graph.is_discrete
        self._program = ArrayProgram({"point": graph.point}, dict(zip(outputs, bound, strict=True)))

    def evaluate(self, points: FloatArray, keys: Iterable[Hashable]) -> list[NDArray[Any]]:
        """Return outputs of shape (..., point)."""
        outputs = self._program.evaluate({"point": points.T[:, None]}, keys, (1, len(points)))
        return [output[..., 0, :] for output in outputs]

    def find_dependencies(self, draws: FloatArray) -> dict[Any, BoolArray]:
        """Mark, for each element of each output, the coordinates that change it."""
        dimension, dependencies = draws.shape[1], {}
        for index in range(PROBE_COUNT):
            point = draws[index * len(draws) // PROBE_COUNT]
            # The most distant value that was drawn is in the support, and crosses most thresholds.
            moved = draws[np.abs(draws - point).argmax(axis=0), np.arange(dimension)]
            is_fixed = np.where(self._is_discrete, moved.round() == point.round(), moved == point)
            moved = np.where(is_fixed, point + (-1) ** index, moved)
            for start in range(0, dimension, _COLUMNS_PER_EVALUATION):
                columns = np.arange(start, min(start + _COLUMNS_PER_EVALUATION, dimension))
                points = np.tile(point, (len(columns) + 1, 1))
                points[np.arange(len(columns)), columns] = moved[columns]
                for key, values in zip(self._keys, self.evaluate(points, self._keys), strict=True):
                    if key not in dependencies:
                        dependencies[key] = np.zeros((*values.shape[:-1], dimension), bool)
                    # Few elements change, so only those are compared with a tolerance.
                    after, before = np.broadcast_arrays(values[..., :-1], values[..., -1:])
                    is_changed = after != before
                    is_changed[is_changed] = ~np.isclose(
                        after[is_changed], before[is_changed], _ROUNDING_TOLERANCE, 0, True
                    )
                    dependencies[key][..., start : start + len(columns)] |= is_changed
        return dependencies
