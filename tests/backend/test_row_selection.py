"""Selecting rows of a graph gives the same values, and does not compute the other rows."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph import ancestors

from pymc_compat.backend.grouped.row_selection import select_rows

ROW_COUNT, ROWS = 7, np.array([5, 0, 5])
DESIGN = np.random.default_rng(0).normal(size=(ROW_COUNT, 2))
LEVELS = np.arange(ROW_COUNT) % 2
GRAPHS = {
    "product": lambda x: pt.exp(DESIGN @ x[0]),
    "gather": lambda x: (2 * x[0] + x[1, 0])[LEVELS] * DESIGN[:, 0],
    "gather and index": lambda x: (x @ x.T)[LEVELS, 1],
    "reduction": lambda x: (x[LEVELS] * DESIGN).sum(axis=1),
    "transpose": lambda x: (x @ DESIGN.T)[1],
    "join": lambda x: pt.stack([DESIGN @ x[0], DESIGN @ x[1]], axis=1).max(axis=1),
    "parameter check": lambda x: pm.logp(pm.Bernoulli.dist(logit_p=DESIGN @ x[0]), LEVELS),
    "cumulative sum": lambda x: (DESIGN @ x[0]).cumsum(),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_selected_rows_equal_those_of_the_graph(name):
    x, value = pt.matrix(shape=(2, 2)), np.array([[0.3, -1.0], [2.0, 0.5]])
    graph = GRAPHS[name](x)
    selected = select_rows(graph, pt.constant(ROWS))
    actual, expected = (
        output.eval({x: value}, mode="FAST_COMPILE") for output in (selected, graph)
    )
    np.testing.assert_allclose(actual, expected[ROWS])
    computes_all_rows = any(
        ROW_COUNT in getattr(variable.type, "shape", ()) and x in ancestors([variable])
        for variable in ancestors([selected])
    )
    assert computes_all_rows == (name == "cumulative sum")
