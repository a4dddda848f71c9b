"""Count the observations in the groups of a weighted model."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_compat._typing import ArrayMapping, FloatArray
from pymc_compat.backend.interpreted_function import build_interpreted_function
from pymc_compat.backend.weighted_model.graph import has_random_input
from pymc_compat.backend.weighted_model.model import WeightedModel


def count_observations(model: WeightedModel, data: ArrayMapping) -> list[dict[str, float]]:
    """Return, for each group, the sum of its row weights times row sizes in each term.

    A binomial or multinomial row has the size of its trials, and any other row has size 1. `data`
    replaces values of `pm.Data`.
    """
    terms = dict.fromkeys(term for group in model.groups.values() for term in group)
    sizes = {term: _compute_row_sizes(model, term, data) for term in terms}
    return [
        {term: float(np.sum(sizes[term] * (1 if x is None else x))) for term, x in group.items()}
        for group in model.groups.values()
    ]


def _compute_row_sizes(model: WeightedModel, term: str, data: ArrayMapping) -> FloatArray:
    rows = model.compute_row_log_likelihoods(model.initial_point[None], model.pooled_inputs, term)
    row_count, node = rows.shape[-1], model.pymc_model[term].owner
    if isinstance(node and node.op, pm.Binomial | pm.BetaBinomial | pm.Multinomial):
        trials = node.op.dist_params(node)[0]
        if not has_random_input(trials):
            constants = {name: pt.constant(value) for name, value in data.items()}
            bound = model.graph.bind_inputs([trials], constants)
            (values,) = build_interpreted_function({}, bound)({})
            shape = model.observed[term].shape
            elements = np.broadcast_to(values, shape[: len(shape) - node.op.ndim_supp])
            return np.asarray(elements.reshape(row_count, -1).sum(axis=1), float)
    return np.ones(row_count)
