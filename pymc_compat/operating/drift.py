"""Drift: a scenario's true value minus the estimate from the historical data alone."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd

from pymc_compat.backend.cache import get_or_build
from pymc_compat.backend.data_roles import DataRoles
from pymc_compat.backend.graph_dependencies import find_influential_elements
from pymc_compat.backend.initial_points import N_PROBE_POINTS, compute_initial_points
from pymc_compat.backend.weighted_model.model import WeightedModel
from pymc_compat.borrowing.rules.problem import BorrowingProblem
from pymc_compat.borrowing.scalars import ScalarSelection, get_scalar_index
from pymc_compat.numerics.montecarlo.weighted_quantiles import compute_weighted_quantiles

# The median then has an error of at most 3% of the posterior SD.
MEDIAN_ESS = 1800


def list_historical_parameters(model: WeightedModel, roles: DataRoles) -> Sequence[str]:
    """Return the labels of the free elements on which the historical likelihood depends."""

    def find_labels() -> list[str]:
        points = compute_initial_points(model.pymc_model, N_PROBE_POINTS)
        masks = find_influential_elements(model.pymc_model, roles.historical, points)
        labels = get_scalar_index(model).labels_by_variable
        excluded = (
            _find_current_only_labels(model) if {*roles.historical} & {*roles.current} else ()
        )
        influential = (x for name, mask in masks.items() for x in compress(labels[name], mask.flat))
        return [label for label in influential if label not in excluded]

    key = list_historical_parameters, model.cache_key
    return get_or_build(model.pymc_model, key, find_labels) if roles.historical else []


def _find_current_only_labels(model: WeightedModel) -> set[str]:
    """Return the elements that change the likelihood of the current rows and of no other rows."""
    baseline = model.initial_point + np.random.default_rng(0).uniform(-0.4, 0.4, model.dimension)
    points = np.vstack([baseline, baseline + np.eye(model.dimension)])
    (log_likelihoods,) = model.compute_log_densities(points, model.pooled_inputs)[1]
    is_changed = ~np.isclose(log_likelihoods[1:], log_likelihoods[0], rtol=1e-12, atol=0)
    is_current_only = is_changed[:, -1] & ~is_changed[:, :-1].any(axis=1)
    labels = get_scalar_index(model).labels_by_variable
    return {
        label
        for name, columns in model.graph.columns.items()
        for label in compress(labels[name], is_current_only[columns])
    }


def estimate_historical_medians(
    problem: BorrowingProblem, selection: ScalarSelection
) -> dict[str, float]:
    """Return posterior medians by label, given the historical data alone; none if the fit fails."""
    if not selection.locations:
        return {}
    inputs = problem.pilot_trials[:1]
    # The current data are the last group.
    powers = np.ones_like(inputs.powers)
    powers[:, -1] = 0
    (posterior,) = problem.engine.fit(
        replace(inputs, powers=powers), problem.seed, min_ess=MEDIAN_ESS
    )
    if posterior.failed:
        return {}
    draws = selection.extract(posterior.compute_variables(selection.variables))
    weights, probability = posterior.weights[:, None], np.array([0.5])
    return {
        label: compute_weighted_quantiles(values.astype(float), weights, probability).item()
        for label, values in draws.items()
    }


def select_drift(true_values: pd.DataFrame, medians: pd.DataFrame) -> pd.Series:
    """Return the drift in each scenario, named by the label of the drifting parameter.

    The candidates are the columns of `medians`. The first whose true value varies between scenarios
    is chosen; failing that, the first whose drift varies; failing that, the first. With no
    candidate, the drift is NaN and has no name.
    """
    if medians.empty:
        return pd.Series(np.nan, true_values.index)
    drifts = true_values[medians.columns] - medians
    varying = (x for table in (true_values, drifts) for x in medians if table[x].nunique() > 1)
    return drifts[next(varying, medians.columns[0])]
