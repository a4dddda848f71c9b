"""The PyTensor internals from which `backend.array_program` builds its NumPy functions.

`tests/inference/test_weighted_model.py` checks the result against PyMC's own log density.
"""

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.rewriting import inline_ofg_node
from pytensor.graph import ancestors, rewrite_graph
from pytensor.tensor.subtensor import unflatten_index_variables

from pymc_compat.backend.array_program.rewrites import STABILIZING_PASSES


def test_a_scalar_op_names_its_numpy_or_scipy_function():
    assert (ps.add.nfunc_spec[0], ps.erf.nfunc_spec[0]) == ("add", "scipy.special.erf")


def test_a_dimshuffle_lists_its_kept_and_dropped_axes():
    op = pt.tensor(shape=(2, 1, 3)).dimshuffle(2, "x", 0).owner.op
    assert (list(op.shuffle), list(op.drop), op.new_order) == ([2, 0], [1], (2, "x", 0))


def test_an_index_is_rebuilt_from_the_inputs_of_its_node():
    node = pt.tensor3()[1:3, :, 2].owner
    values = [index.data for index in node.inputs[1:]]
    assert unflatten_index_variables(values, node.op.idx_list) == (slice(1, 3), slice(None), 2)


def test_an_inner_graph_can_be_inlined():
    x, y = pt.dscalars("x", "y")
    (inlined,) = inline_ofg_node(OpFromGraph([x], [pt.exp(x)])(y).owner)
    assert (inlined.owner.op, inlined.owner.inputs) == (pt.exp, [y])


def test_the_named_passes_stabilize_a_log_sigmoid():
    stabilized = rewrite_graph(pt.log(pt.sigmoid(pt.dvector())), STABILIZING_PASSES)
    assert pt.softplus in [x.owner.op for x in ancestors([stabilized]) if x.owner]


def test_a_random_variable_draws_any_size_that_its_parameters_broadcast_to():
    op = pm.Dirichlet.dist(np.ones(3)).owner.op
    assert tuple(op.ndims_params) == (1,)
    assert op.rng_fn(np.random.default_rng(0), np.ones((1, 4, 3)), (2, 4)).shape == (2, 4, 3)
