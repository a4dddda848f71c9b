"""The scalar parameters that a comparison of groups reports, and the group that owns each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pymc_compat._typing import BoolArray, FloatArray, IntArray
from pymc_compat.backend.grouped.structure import SEVERAL_GROUPS, SHARED, GroupStructure
from pymc_compat.backend.weighted_model.model import WeightedModel
from pymc_compat.errors import InputError
from pymc_compat.inputs.auxiliary import AUXILIARY_REASON, get_auxiliary_marker_name
from pymc_compat.inputs.matching import Selection, match_inputs

# A row takes a few milliseconds.
MAX_SUMMARY_ROWS = 200_000


@dataclass(frozen=True, eq=False)
class Elements:
    """The elements of the selected variables, followed by those of the other free variables.

    Attributes
    ----------
    model : WeightedModel
    names : list of str
    labels : list of str
        One per element, in the format of `az.summary`.
    variable_indices : array of shape (element,)
        Indices into `names`.
    dependencies : array of shape (element, coordinate)
    owners : array of shape (element,)
    is_reported, is_free : arrays of shape (element,)
    left_out : dict
        The reason why each variable that is not reported was left out.
    """

    model: WeightedModel
    names: list[str]
    labels: list[str]
    variable_indices: IntArray
    dependencies: BoolArray
    owners: IntArray
    is_reported: BoolArray
    is_free: BoolArray
    left_out: dict[str, str]

    def compute_values(self, points: FloatArray, indices: IntArray) -> FloatArray:
        """Return the elements at the ascending `indices`, with shape (element, point)."""
        used = np.unique(self.variable_indices[indices]).tolist()
        names = [self.names[index] for index in used]
        if not names:
            return np.empty((0, len(points)))
        values = self.model.compute_variables(points, self.model.pooled_inputs, names)
        rows = []
        for index, name in zip(used, names, strict=True):
            positions = indices[self.variable_indices[indices] == index]
            positions = positions - np.searchsorted(self.variable_indices, index)
            rows.append(values[name].reshape(len(points), -1).T[positions])
        return np.concatenate(rows, dtype=float)


def select_elements(
    model: WeightedModel, structure: GroupStructure, var_names: str | Sequence[str] | None
) -> Elements:
    """Resolve `var_names`. By default, omit auxiliary variables and per-row Deterministics."""
    owners = {
        name: structure.find_element_owners(dependencies).ravel()
        for name, dependencies in structure.variable_dependencies.items()
    }
    shared_count = len(structure.shared_columns)
    left_out = {}
    if var_names is None:
        left_out = {
            name: "more elements than the parameters that determine it"
            for name, owner in owners.items()
            if name not in model.free_names
            and (
                np.count_nonzero(owner == SHARED) > shared_count
                or np.count_nonzero(owner >= 0) > model.dimension - shared_count
            )
        }
        # Bambi samples the effects x in the non-centered form x_offset.
        offsets = {f"{name}_offset" for name in owners if name not in left_out}
        left_out |= {
            name: AUXILIARY_REASON
            for name in owners
            if name in offsets or get_auxiliary_marker_name(name) in model.pymc_model.named_vars
        }
        var_names = [name for name in owners if name not in left_out]
    template = model.to_datatree(
        posterior={name: np.zeros((1, 1, *shape)) for name, shape in model.variable_shapes.items()}
    )
    selected = list(map(str, match_inputs({"model": template}, Selection(var_names)).shapes))
    names = list(dict.fromkeys([*selected, *model.free_names]))
    labels = [
        label
        for name in names
        for label in match_inputs({"model": template}, Selection(name)).labels
    ]
    variable_indices = np.repeat(np.arange(len(names)), [len(owners[name]) for name in names])
    element_owners = np.concatenate([owners[name] for name in names])
    for name in selected:
        if (owners[name] == SEVERAL_GROUPS).any():
            left_out[name] = "where it depends on the effects of several groups"
    is_reported = (variable_indices < len(selected)) & (element_owners != SEVERAL_GROUPS)
    row_count = np.where(element_owners == SHARED, len(structure.informs), 1)[is_reported].sum()
    if not 0 < row_count <= MAX_SUMMARY_ROWS:
        raise InputError(
            f"The summary would have {row_count:,} rows, and must have from 1 to "
            f"{MAX_SUMMARY_ROWS:,}. Select other variables with var_names=."
        )
    dependencies = [structure.variable_dependencies[name] for name in names]
    return Elements(
        model,
        names,
        labels,
        variable_indices,
        np.vstack([array.reshape(-1, model.dimension) for array in dependencies]),
        element_owners,
        is_reported,
        np.isin(names, model.free_names)[variable_indices],
        left_out,
    )
