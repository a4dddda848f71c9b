"""The undocumented PyMC and PyTensor behaviour that `backend.experiments` relies on."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.data import MinibatchOp
from pymc.distributions.distribution import support_point
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.transforms import CircularTransform, LogOddsTransform
from pymc.pytensorf import constant_fold, find_rng_nodes
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph import Apply, rewrite_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor.random import basic
from pytensor.tensor.random.op import RandomVariable


def evaluate(graph):
    return graph.eval(mode="FAST_COMPILE")


@pytest.mark.parametrize(
    ("rv", "op_type", "expected"),
    [
        (pm.Normal.dist(1, tau=0.25), basic.NormalRV, [1, 2]),
        (pm.Bernoulli.dist(logit_p=0), basic.BernoulliRV, [0.5]),
        (pm.Binomial.dist(7, 0.25), basic.BinomialRV, [7, 0.25]),
        (pm.InverseGamma.dist(2, 3), basic.InvGammaRV, [2, 3]),
        (pm.Beta.dist(2, 3), pm.Beta, [2, 3]),
    ],
)
def test_distributions_have_the_expected_ops_and_parameter_order(rv, op_type, expected):
    op = rv.owner.op
    assert isinstance(op, op_type)
    assert op_type is pm.Beta or type(op) is op_type
    assert [evaluate(parameter) for parameter in op.dist_params(rv.owner)] == expected


def test_rng_fn_takes_a_generator_then_the_parameters_then_the_size():
    op = pm.Poisson.dist(4).owner.op
    expected = np.random.default_rng(1).poisson(4, 3)
    assert (op.rng_fn(np.random.default_rng(1), np.array(4.0), (3,)) == expected).all()
    with pytest.raises(NotImplementedError):
        pm.Flat.dist().owner.op.rng_fn(np.random.default_rng(1), None)


def test_change_dist_size_takes_a_symbolic_size_without_the_support_axes():
    row_count = pytensor.shared(5)
    rv = pm.Dirichlet.dist(np.ones(3), size=2)
    assert rv.owner.op.ndim_supp == 1
    assert evaluate(change_dist_size(rv, (row_count,))).shape == (5, 3)


def test_resizing_rebuilds_a_composite_variable_from_its_outer_inputs():
    node = pm.Censored.dist(pm.Normal.dist(size=2), -1, 1).owner
    assert isinstance(node.op, pm.SymbolicRandomVariable)
    assert not isinstance(node.op, RandomVariable)
    inputs = [pm.Normal.dist(9, 0.1, size=4), *node.inputs[1:]]
    copy = Apply(node.op, inputs, [output.type() for output in node.outputs])
    assert evaluate(change_dist_size(copy.outputs[-1], (4,))).tolist() == [1] * 4


def test_a_non_strict_clone_infers_new_static_shapes_and_toposort_stops_at_blockers():
    inner = pt.exp(pt.vector(shape=(2,)))
    (node,) = toposort([pt.sin(inner)], blockers=[inner])
    copy = node.clone_with_new_inputs([pt.vector(shape=(5,))], strict=False)
    assert copy.outputs[0].type.shape == (5,)


def test_constant_fold_resolves_only_static_lengths():
    design = pytensor.shared(np.zeros((4, 3)), shape=(None, 3))
    rows, columns = constant_fold(list(design.shape), raise_not_constant=False)
    assert isinstance(rows, pt.TensorVariable)
    assert columns == 3


def test_find_rng_nodes_returns_shared_generators_that_can_be_rebuilt():
    (rng,) = find_rng_nodes([pm.Normal.dist()])
    generator = type(rng)(rng.type, np.random.default_rng(0), strict=False)
    assert generator.get_value(borrow=True) is generator.get_value(borrow=True)
    assert generator.get_value().random() == np.random.default_rng(0).random()


def test_support_point_of_a_discrete_variable_is_in_its_support():
    assert evaluate(support_point(pm.DiscreteUniform.dist(3, 5))) in (3, 4, 5)


def test_transforms_are_recognizable():
    transforms = pm.distributions.transforms
    with pm.Model() as model:
        beta, angle = pm.Beta("beta", 1, 1), pm.VonMises("angle", 0, 1)
        positive = pm.HalfNormal("positive", shape=2, transform=transforms.ordered)
    assert isinstance(model.rvs_to_transforms[beta], LogOddsTransform)
    assert isinstance(model.rvs_to_transforms[angle], CircularTransform)
    _, ordering = model.rvs_to_transforms[positive].transform_list
    assert isinstance(ordering, transforms.Ordered)
    assert ordering.ascending


def test_the_lower_xtensor_pass_exposes_the_random_variable():
    with pm.Model(coords={"row": range(2)}):
        rv = pmd.Normal("x", dims="row")
    lowered = rewrite_graph(rv.values, include=("lower_xtensor",), clone=True)
    assert type(lowered.owner.op) is basic.NormalRV


def test_minibatches_and_total_size_are_recognizable():
    batch = pm.Minibatch(np.zeros(10), batch_size=2)
    with pm.Model():
        rv = pm.Normal("y", observed=batch, total_size=10)
    assert isinstance(batch.owner.op, MinibatchOp)
    assert isinstance(rv.owner.op, MinibatchRandomVariable)
