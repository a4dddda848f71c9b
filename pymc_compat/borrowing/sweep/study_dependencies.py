"""Find the parameters that only one study informs."""

from collections.abc import Sequence

import numpy as np

from pymc_compat._typing import ArrayDict, BoolArray
from pymc_compat.backend.graph_dependencies import (
    Masks,
    find_dependent_outputs,
    find_influential_elements,
    subtract_masks,
)
from pymc_compat.backend.weighted_model.model import WeightedModel
from pymc_compat.borrowing.sweep.study_comparison import extract_draws
from pymc_compat.borrowing.sweep.swept_model import SweptModel
from pymc_compat.inputs.matched import MatchedInputs
from pymc_compat.inputs.matching import Selection, match_inputs

# A relative change of a log likelihood below this is rounding error, as when a centered intercept
# compensates for a change in a slope.
ROUNDING_TOLERANCE = 1e-11
# Bounds the memory of the perturbed points, which have shape (element, dimension).
ELEMENTS_PER_BLOCK = 256


def find_study_specific_parameters(
    swept: SweptModel, probe_points: Sequence[ArrayDict], matched: MatchedInputs
) -> tuple[BoolArray, BoolArray]:
    """Mark the parameters of `matched` that are specific to the historical and the current study.

    A free element is specific to a study if only that study's likelihood depends on it. So is any
    Deterministic of such an element.
    """
    weighted, roles = swept.weighted, swept.roles
    historical_masks, current_masks = _find_informed_elements(swept, probe_points)
    for name, mask in historical_masks.items():
        # PyMC splits a variable with missing values into "x_observed" and a free "x_unobserved".
        if name.replace("_unobserved", "_observed") in set(roles.historical) - set(roles.current):
            historical_masks[name] = np.ones_like(mask)
    (source,) = matched.unselected_sources.values()
    names = [str(name) for name in matched.shapes]

    def evaluate_variables(point: ArrayDict) -> ArrayDict:
        if derived_names := [name for name in names if name not in point]:
            points = weighted.to_points({name: value[None] for name, value in point.items()})
            values = weighted.compute_variables(points, weighted.pooled_inputs, derived_names)
            point = point | {name: value[0, 0] for name, value in values.items()}
        return {name: point[name] for name in names}

    def mark_dependent_parameters(free_masks: Masks) -> BoolArray:
        if not any(mask.any() for mask in free_masks.values()):
            return np.zeros(len(matched.labels), bool)
        masks = find_dependent_outputs(evaluate_variables, free_masks, probe_points)
        # Treating the masks as one draw gives their elements the same labels as the parameters.
        template = source.dataset[list(masks)].isel(chain=[0], draw=[0])
        dataset = template.copy(data={name: mask[None, None] for name, mask in masks.items()})
        elements = match_inputs({"masks": dataset}, Selection(list(masks)))
        return np.isin(matched.labels, np.array(elements.labels)[extract_draws(elements)[:, 0] > 0])

    return (
        mark_dependent_parameters(subtract_masks(historical_masks, current_masks)),
        mark_dependent_parameters(subtract_masks(current_masks, historical_masks)),
    )


def _find_informed_elements(
    swept: SweptModel, probe_points: Sequence[ArrayDict]
) -> tuple[Masks, Masks]:
    """Mark the free elements on which the historical and the current likelihood depend."""
    weighted, roles = swept.weighted, swept.roles
    probed = _probe_groups(weighted, probe_points)
    historical, current = (
        find_influential_elements(
            weighted.pymc_model,
            [term for term, weights in terms.items() if weights is None],
            probe_points,
            optional,
            known={name: masks[group] for name, masks in probed.items()},
        )
        for group, (terms, optional) in enumerate(
            zip(weighted.groups.values(), [(), roles.ambiguous], strict=True)
        )
    )
    return historical, current


def _probe_groups(weighted: WeightedModel, probe_points: Sequence[ArrayDict]) -> Masks:
    """Mark, with a leading axis for the group, the elements that change each log likelihood.

    The graph of a term shows what all of its rows depend on, but not what some of them do.
    """
    masks = {}
    for name in weighted.free_names:
        shape = probe_points[0][name].shape
        is_changed = np.zeros((probe_points[0][name].size, len(weighted.groups)), bool)
        for point, next_point in zip(
            probe_points, [*probe_points[1:], probe_points[0]], strict=True
        ):
            pending = np.flatnonzero(~is_changed.all(axis=1))
            for start in range(0, len(pending), ELEMENTS_PER_BLOCK):
                elements = pending[start : start + ELEMENTS_PER_BLOCK]
                # Row 0 is the point itself. Each other row has one element of the next point.
                values = {key: np.repeat(x[None], len(elements) + 1, 0) for key, x in point.items()}
                rows = np.arange(len(elements)) + 1
                flat = values[name].reshape(len(elements) + 1, -1)
                flat[rows, elements] = next_point[name].ravel()[elements]
                _, (log_likelihoods,) = weighted.compute_log_densities(
                    weighted.to_points(values), weighted.pooled_inputs
                )
                baseline, perturbed = log_likelihoods[0], log_likelihoods[1:]
                is_equal = np.isclose(perturbed, baseline, ROUNDING_TOLERANCE, ROUNDING_TOLERANCE)
                is_changed[elements] |= ~is_equal
        masks[name] = is_changed.T.reshape(-1, *shape)
    return masks
