import html
import re

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import pymc_compat as pc

NAME = "<b>$x_1$"


def parse_html_rows(result):
    """Return the text in the cells of each row that a notebook would show."""
    page = result._repr_html_()
    assert "<b>" not in page
    assert "mathjax_ignore" in page
    return [
        list(map(html.unescape, re.findall(r"<t[hd]>(.*?)</t[hd]>", row)))
        for row in page.split("</tr>")[1:-1]
    ]


@pytest.fixture(scope="module")
def draws():
    values = np.random.default_rng(0).normal(size=(2, 500, 3))
    variables = {NAME: (("chain", "draw"), values[..., 0])}
    variables["theta"] = (("chain", "draw", "site"), values[..., 1:])
    return xr.Dataset(variables, {"site": ["A", "B"]})


def test_an_estimate_has_a_row_for_each_parameter(draws):
    estimate = pc.compatibility(draws, draws + 1)
    rows = parse_html_rows(estimate)
    assert [row[0] for row in rows] == [NAME, "theta[A]", "theta[B]"]
    assert float(rows[2][1]) == pytest.approx(estimate.value["theta"].values[1], rel=1e-3)
    assert float(rows[2][2]) == pytest.approx(estimate.mcse["theta"].values[1], rel=1e-3)


def test_an_estimate_of_one_number_or_of_several_orders(draws):
    assert parse_html_rows(pc.compatibility(stats.norm(), stats.norm())) == [["", "100", "0", ""]]
    assert len(parse_html_rows(pc.fsae(stats.norm(), k=[1, 2]))) == 2
    assert len(parse_html_rows(pc.fsae(draws["theta"], k=[1, 2]))) == 4
    estimate = pc.fsae(draws, k=[1, 2])
    values = np.concatenate([array.values.ravel() for array in estimate.value.values()])
    assert [float(row[1]) for row in parse_html_rows(estimate)] == pytest.approx(values, rel=1e-3)


def test_a_partition_shows_its_cells(draws):
    partition = pc.hpd_partition(draws[[NAME]], n_cells=2)
    name, cell, lower, *_ = parse_html_rows(partition)[0]
    assert (name, cell) == (NAME, "1")
    assert float(lower) == pytest.approx(partition.cells["lower"][0], rel=1e-4)
