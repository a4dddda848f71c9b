import pymc as pm

from pymc_compat.backend.graph_dependencies import (
    find_dependent_outputs,
    find_influential_elements,
)
from pymc_compat.backend.initial_points import N_PROBE_POINTS, compute_initial_points
from pymc_compat.backend.interpreted_function import build_evaluator


def to_lists(masks):
    return {name: mask.tolist() for name, mask in masks.items()}


def test_dependencies_are_found_by_element_and_through_priors():
    with pm.Model() as model:
        effect = pm.Normal("effect", pm.Normal("mean"), shape=3)
        offset = pm.Flat("offset", shape=2)
        pm.Deterministic("differences", effect[1:] - effect[:-1])
        pm.Normal("current", effect[0] + offset[0], observed=0.0)
        pm.Normal("historical", effect[2] + offset[1], observed=0.0)
    points = compute_initial_points(model, N_PROBE_POINTS)
    masks = find_influential_elements(model, ["current"], points)
    assert to_lists(masks) == {
        "mean": True,
        "effect": [True, False, False],
        "offset": [True, False],
    }
    outputs = find_dependent_outputs(build_evaluator(model, ["differences"]), masks, points)
    assert to_lists(outputs) == {"differences": [True, False]}
