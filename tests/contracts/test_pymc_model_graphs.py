"""Undocumented behavior of PyMC's model graphs on which `backend` relies."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from pymc.backends.arviz import find_observations
from pymc.dims.distributions.transforms import ZeroSumTransform
from pymc.distributions.distribution import PartialObservedRV
from pymc.exceptions import ImputationWarning
from pymc.initial_point import make_initial_point_fn
from pymc.logprob.utils import replace_rvs_by_values
from pymc.model.fgraph import fgraph_from_model
from pytensor.graph import ancestors


def test_replace_rvs_by_values_copies_the_graph_and_applies_no_transform_given_as_none():
    with pm.Model() as model:
        scale = pm.HalfNormal("scale")
        output = 2 * (scale + 1)
    value = pt.scalar()
    (replaced,) = replace_rvs_by_values(
        [output], rvs_to_values={scale: value}, rvs_to_transforms=dict.fromkeys(model.basic_RVs)
    )
    assert replaced.eval({value: 3.0}, mode="FAST_COMPILE") == 8
    assert scale in ancestors([output])


def test_parameter_checks_are_marked_and_take_the_value_then_the_conditions():
    scale = pt.scalar()
    check = pm.logp(pm.Normal.dist(0, scale), 0.0).owner
    assert check.op.can_be_replaced_by_ninf
    log_density, condition = check.inputs
    assert log_density.eval({scale: 1.0}, mode="FAST_COMPILE") == pytest.approx(-0.9189385)
    assert not condition.eval({scale: -1.0}, mode="FAST_COMPILE")


def test_make_initial_point_fn_jitters_overrides_and_transforms():
    with pm.Model() as model:
        scale = pm.HalfNormal("scale", initval=2.0)
    assert make_initial_point_fn(model=model)(0) == {"scale_log__": pytest.approx(np.log(2))}
    jitter = make_initial_point_fn(model=model, jitter_rvs={scale}, return_transformed=False)
    assert jitter(0) == jitter(0) != jitter(1)
    assert abs(np.log(jitter(0)["scale"] / 2)) <= 1
    draw_prior = make_initial_point_fn(model=model, overrides={scale: "prior"})
    assert draw_prior(0) != draw_prior(1)


def test_find_observations_returns_the_current_data():
    with pm.Model() as model:
        pm.Poisson("y", 1, observed=pm.Data("counts", [1, 2]))
        pm.set_data({"counts": [3, 4]})
    assert find_observations(model)["y"].tolist() == [3, 4]


def test_only_a_joint_density_with_missing_values_is_a_partial_observed_rv():
    observed = np.array([1.0, np.nan])
    with pm.Model() as model:
        with pytest.warns(ImputationWarning):
            pm.Normal("separate", observed=observed)
        with pytest.warns(ImputationWarning):
            pm.MvNormal("joint", np.zeros(2), np.eye(2), observed=observed)
    is_partial = {rv.name for rv in model.basic_RVs if isinstance(rv.owner.op, PartialObservedRV)}
    assert is_partial == {"joint_observed", "joint_unobserved"}
    assert {"separate_observed", "separate_unobserved"} <= set(model.named_vars)


def test_zero_sum_transforms_and_flat_priors_are_recognizable():
    with pm.Model(coords={"arm": range(3)}) as model:
        by_axis = pm.ZeroSumNormal("by_axis", shape=(2, 3))
        by_dim = pmd.ZeroSumNormal("by_dim", core_dims="arm")
        flat, dims_flat = pm.HalfFlat("flat"), pmd.Flat("dims_flat", dims="arm")
    assert tuple(model.rvs_to_transforms[by_axis].zerosum_axes) == (-1,)
    assert isinstance(model.rvs_to_transforms[by_dim], ZeroSumTransform)
    assert tuple(model.rvs_to_transforms[by_dim].dims) == ("arm",)
    assert isinstance(flat.owner.op, pm.HalfFlat)
    assert isinstance(dims_flat.owner.op.core_op, pm.Flat)


def test_the_last_input_of_a_model_graph_output_is_its_value():
    with pm.Model() as model:
        observed = pm.Normal("y", observed=3.0)
        potential = pm.Potential("penalty", pt.constant(2.0) * 2)
    graph, variables = fgraph_from_model(model)
    assert {variables[observed], variables[potential]} == set(graph.outputs)
    assert variables[observed].owner.inputs[-1].eval(mode="FAST_COMPILE") == 3
    assert variables[potential].owner.inputs[-1].eval(mode="FAST_COMPILE") == 4
