"""The joint log density at a0 = 0, which ranks the pooled draws for the joint gain."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import xarray as xr

from pymc_compat._typing import BoolArray, FloatArray
from pymc_compat.backend.graph_dependencies import find_free_ancestors
from pymc_compat.backend.kernel.log_terms import compile_log_terms
from pymc_compat.backend.likelihood_terms import get_data_term_names
from pymc_compat.borrowing.sweep.anchors import pool_anchors
from pymc_compat.borrowing.sweep.swept_model import SweptModel
from pymc_compat.errors import InputError
from pymc_compat.inference.posterior import Posterior
from pymc_compat.inputs.fit import Fit
from pymc_compat.inputs.matching import Selection, match_inputs
from pymc_compat.measures.joint.density import build_joint_density
from pymc_compat.measures.joint.parameter_space import JointSpace, select_joint_space
from pymc_compat.numerics.montecarlo.mbar import MBAREstimator

REFERENCE_NAME = "the posterior at a0 = 0"


def compute_joint_scores(
    swept: SweptModel,
    anchors: Mapping[float, Posterior],
    selection: Selection,
    excluded_labels: list[str],
) -> tuple[FloatArray, list[str]]:
    """Return the log density, up to a constant, and the labels of the parameters that it covers.

    The density has shape (fold, anchor, sample), and is NaN where it cannot be estimated. The
    model's own log kernel gives one fold. If it has no closed form for these parameters, a
    cross-fitted density estimate gives several.
    """
    fits = [anchor for anchor in anchors.values() if not anchor.failed]
    matched = swept.select_parameters(fits or [anchors[0]], selection)
    space = select_joint_space(matched, selection)
    is_included = ~np.isin(space.matched.labels, excluded_labels)
    if not is_included.any():
        raise InputError("joint=True needs a parameter that is not of the historical study alone.")
    labels = np.array(space.matched.labels)[is_included].tolist()
    sample_count = len(anchors[0].points)
    if anchors[0].failed:
        return np.full((1, len(anchors), sample_count), np.nan), labels

    column_variables = np.array(space.column_variables)
    names = list(dict.fromkeys(column_variables[is_included].tolist()))
    shapes = swept.weighted.variable_shapes
    includes_all_elements = sum(np.prod(shapes[name]) for name in names) == is_included.sum()
    scores = _compute_log_kernel(swept, fits, names) if includes_all_elements else None
    if scores is None:
        column_masks = {name: is_included & (column_variables == name) for name in names}
        scores = _estimate_log_density(pool_anchors(anchors), space, column_masks)
    by_anchor = np.full((len(scores), len(anchors), sample_count), np.nan)
    is_valid = [not anchor.failed for anchor in anchors.values()]
    by_anchor[:, is_valid] = scores.reshape(len(scores), len(fits), -1)
    return by_anchor, labels


def _compute_log_kernel(
    swept: SweptModel, fits: list[Posterior], names: list[str]
) -> FloatArray | None:
    """Return the exact log kernel of the variables `names`, or None if it needs an integral."""
    weighted, roles = swept.weighted, swept.roles
    model, grouped = weighted.pymc_model, {*roles.historical, *roles.current}
    prior_terms = [*names, *(term for term in get_data_term_names(model) if term not in grouped)]
    # Free variables that are not ancestors of these terms integrate out.
    ancestors = find_free_ancestors(model, [*prior_terms, *roles.current])
    if {rv.name for rv in ancestors} != set(names):
        return None
    # The priors of a Bambi model apply to its centered intercepts.
    centered = replace(weighted, intercept_offsets={})
    points = np.concatenate([fit.points for fit in fits])
    values = centered.compute_variables(points, weighted.pooled_inputs, names)
    log_prior = compile_log_terms(model, prior_terms).evaluate_arrays(
        {name: draws[0] for name, draws in values.items()}
    )
    return np.asarray(log_prior + np.concatenate([fit.log_likelihoods[:, 1] for fit in fits]))[None]


def _estimate_log_density(
    mbar: MBAREstimator, space: JointSpace, column_masks: dict[str, BoolArray]
) -> FloatArray:
    """Cross-fit a density estimate to the pooled draws, weighted to a0 = 0."""
    # Cross-fitting holds out contiguous draws, so sort the draws to make each batch contiguous.
    order = np.argsort(mbar.batch_indices, kind="stable")
    points = space.get_points(*space.matched.sources)[order]
    dataset = xr.Dataset(
        {
            name: (("chain", "draw", f"{name}_element"), points[None, :, mask])
            for name, mask in column_masks.items()
        }
    )
    with np.errstate(divide="ignore"):
        log_weights = np.log(mbar.compute_weights(0.0)[order])
    reference = {REFERENCE_NAME: Fit(dataset, log_weights=log_weights)}
    reference_space = JointSpace(match_inputs(reference, Selection(list(column_masks))))
    density = build_joint_density(reference_space, REFERENCE_NAME)
    return (density.replicates or {})[REFERENCE_NAME][:, np.argsort(order)]
