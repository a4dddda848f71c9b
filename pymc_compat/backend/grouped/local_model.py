"""Evaluate each group's terms at points of its own, at a cost proportional to its rows."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.graph import ancestors, clone_replace
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.subtensor import Subtensor

from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.backend.array_program.program import ArrayProgram
from pymc_compat.backend.cache import get_or_build
from pymc_compat.backend.grouped.labels import GroupLabels
from pymc_compat.backend.grouped.row_selection import select_rows
from pymc_compat.backend.grouped.structure import SHARED, GroupStructure
from pymc_compat.backend.locking import PYTENSOR_LOCK
from pymc_compat.backend.weighted_model.model import WeightedModel
from pymc_compat.numerics.log_arithmetic import replace_nonfinite_with_neg_inf

# The product of the blocks and the points of one evaluation, which bounds its memory.
_MAX_BLOCK_POINTS = 2**16
# The cost of a block apart from its rows, in rows (heuristic).
_BLOCK_OVERHEAD = 2


def get_local_model(
    model: WeightedModel, groups: GroupLabels, structure: GroupStructure
) -> LocalModel:
    """Return the cached `LocalModel` for this assignment of rows and coordinates to groups."""
    prior_owners = map(structure.find_element_owners, structure.prior_dependencies.values())
    arrays = *groups.row_groups.values(), structure.owners, structure.is_integrable, *prior_owners
    key = LocalModel, *groups.row_groups, *(array.tobytes() for array in arrays)
    return get_or_build(model.pymc_model, key, lambda: LocalModel(model, groups, structure))


class LocalModel:
    """The log density of each group's rows and own effects, given the shared coordinates.

    `shared` has the shape (coordinate, group or 1, point), and `group_effects` the shape
    (effect, group, point). The group index `SHARED` selects the terms of no group: the prior of the
    shared coordinates, with unlabeled Potentials, and the likelihood of the unlabeled observed
    variables. Groups whose effects are not integrable must not be requested.
    """

    def __init__(
        self, model: WeightedModel, groups: GroupLabels, structure: GroupStructure
    ) -> None:
        graph = model.graph
        effect_columns = [
            structure.effect_columns[g] for g in np.flatnonzero(structure.is_integrable)
        ]
        self._effect_count = max([1, *map(len, effect_columns)])
        shared_count = len(structure.shared_columns)
        self._shared = pt.vector(shape=(shared_count,), dtype="float64")
        self._effect_input = pt.vector(shape=(self._effect_count,), dtype="float64")
        # The position of each coordinate in the concatenation of `shared` and `group_effects`.
        slots = np.full(model.dimension, shared_count)
        slots[structure.shared_columns] = np.arange(shared_count)
        for columns in effect_columns:
            slots[columns] = shared_count + np.arange(len(columns))

        with PYTENSOR_LOCK:
            self._likelihood_terms: list[_BlockedTerm] = []
            self._prior_terms: list[_BlockedTerm] = []
            graphs = graph.bind_inputs([*graph.row_terms.values(), *graph.prior_terms.values()], {})
            graphs = self._substitute_point(graphs, graph.point, slots)
            shared_likelihoods, shared_priors = [], []
            for name, term in zip([*graph.row_terms, *graph.prior_terms], graphs, strict=True):
                owners = np.array(SHARED)
                if name in graph.prior_terms:
                    owners = structure.find_element_owners(structure.prior_dependencies[name])
                if name in groups.row_groups:
                    self._likelihood_terms.append(self._block_term(term, groups.row_groups[name]))
                elif name in groups.unlabeled_terms:
                    shared_likelihoods.append(term.sum())
                elif (owners == SHARED).all():
                    shared_priors.append(term.sum())
                else:
                    self._prior_terms.append(self._block_term(term, owners))
            # Building a program costs more than running it, so these terms share one.
            for terms, totals in (
                (self._likelihood_terms, shared_likelihoods),
                (self._prior_terms, shared_priors),
            ):
                if totals:
                    terms.append(self._block_term(pt.add(0.0, *totals), np.array(SHARED)))

    def compute_log_likelihood(
        self, groups: IntArray, shared: FloatArray, group_effects: FloatArray | None = None
    ) -> FloatArray:
        """Return the log likelihood of each group's rows, of shape (group, point)."""
        return self._sum_terms(self._likelihood_terms, groups, shared, group_effects)

    def compute_log_prior(
        self, groups: IntArray, shared: FloatArray, group_effects: FloatArray | None = None
    ) -> FloatArray:
        """Return the log density of each group's own effects, of shape (group, point)."""
        return self._sum_terms(self._prior_terms, groups, shared, group_effects)

    def _sum_terms(
        self,
        terms: Iterable[_BlockedTerm],
        groups: IntArray,
        shared: FloatArray,
        group_effects: FloatArray | None,
    ) -> FloatArray:
        if group_effects is None:
            group_effects = np.zeros((self._effect_count, 1, 1))
        elif len(group_effects) < self._effect_count:
            group_effects = np.pad(
                group_effects, ((0, self._effect_count - len(group_effects)), (0, 0), (0, 0))
            )
        total = np.zeros((len(groups), shared.shape[-1]))
        with np.errstate(invalid="ignore"):
            for term in terms:
                term.add_log_densities(total, groups, shared, group_effects)
        return replace_nonfinite_with_neg_inf(total)

    def _substitute_point(self, graphs: list[Any], point: Any, slots: IntArray) -> list[Any]:
        """Replace each part of `point` by an index into `shared` or `group_effects`."""
        parts, shared_count = {point: slots}, self._shared.type.shape[0]
        variables = [x for x in ancestors(graphs) if x.owner is not None]
        while views := [x for x in variables if x not in parts and _is_view_of(x, parts)]:
            for part in views:
                source, *arguments = part.owner.inputs
                view = part.owner.op(pt.constant(parts[source]), *arguments)
                parts[part] = np.asarray(view.eval(mode=Mode("py", optimizer=None)))
        replacements = {}
        for part, indices in parts.items():
            if (indices < shared_count).all():
                replacements[part] = self._shared[indices]
            elif (indices >= shared_count).all():
                replacements[part] = self._effect_input[indices - shared_count]
            else:
                replacements[part] = pt.concatenate([self._shared, self._effect_input])[indices]
        return list(clone_replace(graphs, replacements, rebuild_strict=False))

    def _block_term(self, term: Any, owners: IntArray) -> _BlockedTerm:
        """Sum `term` over all axes but one along which its owner changes, or else flatten it."""
        for axis in range(owners.ndim):
            by_row = np.moveaxis(owners, axis, 0).reshape(owners.shape[axis], -1)
            if (by_row == by_row[:, :1]).all():
                others = [index for index in range(owners.ndim) if index != axis]
                rows = term.sum(axis=others) if others else term
                return _BlockedTerm(rows, by_row[:, 0], self._shared, self._effect_input)
        return _BlockedTerm(
            pt.atleast_1d(term).ravel(), owners.ravel(), self._shared, self._effect_input
        )


def _is_view_of(variable: Any, parts: Iterable[Any]) -> bool:
    is_view = isinstance(variable.owner.op, Subtensor | Reshape | SpecifyShape)
    # An index that is computed from the point, as in a mixture, is not part of its layout.
    return (
        is_view
        and variable.owner.inputs[0] in parts
        and not any(x in parts for x in ancestors(variable.owner.inputs[1:]))
    )


class _BlockedTerm:
    """One term, with each group's rows in padded blocks of one size, so that one program serves."""

    def __init__(self, rows: Any, owners: IntArray, shared: Any, group_effects: Any) -> None:
        order = np.argsort(owners, kind="stable")
        groups, starts, counts = np.unique(owners[order], return_index=True, return_counts=True)
        sizes = np.unique(counts)
        costs = (sizes + _BLOCK_OVERHEAD) * np.ceil(counts[:, None] / sizes).sum(axis=0)
        size = int(sizes[costs.argmin()])
        block_counts = -(-counts // size)
        first_blocks = block_counts.cumsum() - block_counts
        self._blocks = {
            int(group): range(first, first + count)
            for group, first, count in zip(groups, first_blocks, block_counts, strict=True)
        }
        block_groups = np.repeat(np.arange(len(groups)), block_counts)
        offsets = (np.arange(len(block_groups)) - first_blocks[block_groups]) * size
        offsets = offsets + np.arange(size)[:, None]
        self._is_row = offsets < counts[block_groups]
        self._indices = order[starts[block_groups] + offsets * self._is_row]

        indices = pt.vector(shape=(size,), dtype="int64")
        is_row = pt.vector(shape=(size,), dtype="bool")
        selected = rows if len(groups) == 1 else select_rows(rows, indices)
        total = (selected if self._is_row.all() else pt.switch(is_row, selected, 0.0)).sum()
        inputs = {
            "shared": shared,
            "group_effects": group_effects,
            "indices": indices,
            "is_row": is_row,
        }
        self._program = ArrayProgram(inputs, {"total": total})

    def add_log_densities(
        self, total: FloatArray, groups: IntArray, shared: FloatArray, group_effects: FloatArray
    ) -> None:
        """Add the term's log density for each of `groups` to the rows of `total`."""
        pairs = [
            (position, block)
            for position, group in enumerate(groups.tolist())
            for block in self._blocks.get(group, ())
        ]
        step = max(_MAX_BLOCK_POINTS // total.shape[1], 1)
        for start in range(0, len(pairs), step):
            positions, blocks = np.array(pairs[start : start + step]).T
            arrays = {
                "shared": shared if shared.shape[1] == 1 else shared[:, positions],
                "group_effects": group_effects
                if group_effects.shape[1] == 1
                else group_effects[:, positions],
                "indices": self._indices[:, blocks, None],
                "is_row": self._is_row[:, blocks, None],
            }
            (values,) = self._program.evaluate(arrays, ["total"], (len(blocks), total.shape[1]))
            for position, row in zip(positions, values, strict=True):
                total[position] += row
