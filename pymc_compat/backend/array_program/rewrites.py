"""Simplify a graph of one point, so that NumPy evaluates it stably and in few passes."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.rewriting import inline_ofg_node
from pytensor.graph import Constant, FunctionGraph, node_rewriter, rewrite_graph
from pytensor.graph.rewriting.basic import EquilibriumGraphRewriter, MergeOptimizer
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import All
from pytensor.tensor.rewriting.basic import constant_folding

from pymc_compat.backend.vectorized_function import replace_parameter_checks

# The passes that PyMC applies before it differentiates a log density, and those that they need.
STABILIZING_PASSES = ("lower_xtensor", "merge", "ShapeOpt", "canonicalize", "stabilize")


def stabilize_graph(outputs: Sequence[Any]) -> list[Any]:
    """Return a numerically stable copy of `outputs` that can be differentiated."""
    return list(rewrite_graph(replace_parameter_checks(outputs), STABILIZING_PASSES, clone=True))


def optimize_graph(outputs: Sequence[Any]) -> FunctionGraph:
    """Return a stabilized and simplified copy of `outputs`, with no inner graphs but loops."""
    checked = replace_parameter_checks(outputs)
    graph = FunctionGraph(outputs=checked, clone=True, copy_inputs=False)
    rewrite_graph(graph, (*STABILIZING_PASSES, "specialize"), exclude=("cxx_only",))
    rewriters = [
        _inline_inner_graph,
        _factor_out_of_switch,
        _remove_sigmoid_bound_check,
        _expand_conjunction,
        constant_folding,
    ]
    EquilibriumGraphRewriter(rewriters, max_use_ratio=100).rewrite(graph)
    MergeOptimizer().rewrite(graph)
    return graph


def get_scalar_op(variable: Any) -> Any:
    """Return the scalar operation that computes `variable` elementwise, or None."""
    return variable.owner.op.scalar_op if _is_elementwise(variable) else None


def _is_elementwise(variable: Any) -> bool:
    return variable.owner is not None and isinstance(variable.owner.op, Elemwise)


@node_rewriter([OpFromGraph])  # type: ignore[untyped-decorator]
def _inline_inner_graph(_graph: FunctionGraph, node: Any) -> Any:
    return inline_ofg_node(node)


@node_rewriter([pt.switch])  # type: ignore[untyped-decorator]
def _factor_out_of_switch(graph: FunctionGraph, node: Any) -> list[Any] | None:
    """Rewrite ``switch(c, f(a), f(b))`` as ``f(switch(c, a, b))``, as in a Bernoulli density."""
    condition, *branches = node.inputs
    first, second = map(get_scalar_op, branches)
    if first is None or first != second or first.nin != 1:
        return None
    arguments = [branch.owner.inputs[0] for branch in branches]
    if arguments[0].dtype != arguments[1].dtype or any(len(graph.clients[b]) > 1 for b in branches):
        return None
    factored = branches[0].owner.op(pt.switch(condition, *arguments))
    return [factored] if factored.type == node.out.type else None


@node_rewriter([pt.le])  # type: ignore[untyped-decorator]
def _remove_sigmoid_bound_check(_graph: FunctionGraph, node: Any) -> list[Any] | None:
    """Rewrite ``sigmoid(x) <= 1`` as true, which spares evaluating the sigmoid."""
    value, bound = node.inputs
    is_one = isinstance(bound, Constant) and np.size(bound.data) == 1 and np.all(bound.data == 1)
    if is_one and isinstance(get_scalar_op(value), ps.Sigmoid):
        argument = value.owner.inputs[0]
        if None not in argument.type.shape:
            return [pt.constant(np.ones(argument.type.shape, bool))]
        return [pt.ones_like(argument, dtype="bool")]
    return None


@node_rewriter([All])  # type: ignore[untyped-decorator]
def _expand_conjunction(_graph: FunctionGraph, node: Any) -> list[Any] | None:
    """Rewrite ``all([a, b])`` as ``a & b``, which spares broadcasting and stacking them."""
    source = node.inputs[0].owner
    if source and isinstance(source.op, MakeVector) and source.inputs and node.out.ndim == 0:
        return [reduce(pt.and_, [condition.astype("bool") for condition in source.inputs])]
    return None
