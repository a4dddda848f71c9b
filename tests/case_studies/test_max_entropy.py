import pytest
from scipy import stats

from case_studies.max_entropy import ORDERS
from case_studies.runner import run_study


def test_each_prior_maximizes_the_gfsae_of_its_orders(tmp_path):
    cells = run_study("max_entropy", tmp_path).comparison()
    table = cells.pivot(index="row", columns="column", values="computed")
    for k1, k2 in ORDERS:
        assert table[f"GFSAE({k1}, {k2})"].idxmax() == f"k1={k1},k2={k2}"
    assert table.loc["k1=0,k2=-0.5", "P(|x| > 4)"] == pytest.approx(2 * stats.t(3).sf(4 * 3**0.5))
