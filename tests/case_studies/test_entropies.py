import numpy as np
import pandas as pd
import pytest

import pymc_compat as pc
from case_studies.output import KEYS, load_published_values
from case_studies.runner import run_study


@pytest.mark.parametrize(
    ("study", "tables", "n_figures"),
    [
        ("entropies", ["2.1", "2.2", "2.3", "2.4", "2.5", "2.6", "remark2.1.8"], 6),
        ("coin_flips", ["2.7", "2.8"], 1),
    ],
)
def test_every_cell_is_exact(study, tables, n_figures, tmp_path):
    output = run_study(study, tmp_path)
    exact = load_published_values().loc[tables, "exact"].astype(float)
    computed = output.comparison().set_index(KEYS)["computed"]
    assert computed.to_dict() == pytest.approx(exact.to_dict(), abs=1e-7)
    assert len(list(output.directory.glob("*.png"))) == n_figures


def test_protosiphon(tmp_path):
    cells = run_study("protosiphon", tmp_path).comparison().set_index(KEYS).sort_index()
    assert set(load_published_values().loc[["2.9", "2.10"]].index) <= set(cells.index)
    prior = cells.loc["2.9", "k=1", "pri"]
    assert prior["computed"] == pytest.approx(9 * (1 - np.log(2)), abs=3 * prior["mcse"])
    prior = cells.loc["2.10", "k1=1,k2=2", "pri"]
    exact = 9 * (np.log(10) + 1 - np.log(3))
    assert prior["computed"] == pytest.approx(exact, abs=3 * prior["mcse"])
    assert np.isinf(cells.loc["2.9"].loc[["k=-1", "k=-2", "k=-3", "k=-5"], "computed"]).all()
    assert "a few draws decide" in cells.loc[("2.9", "k=5", "frt"), "note"]


def test_protosiphon_kernels_are_those_of_the_runs(outside_data):
    run = pd.read_csv(outside_data / "protosiphon" / "frt_gtri.run2.p", sep="\t", skiprows=1)
    retained = run[(run["Gen"] > 250_000) & (run["Gen"] % 400 == 0)]
    shipped = pc.datasets.protosiphon().loc[1, "frt"]
    assert shipped.to_numpy() == pytest.approx(
        (retained["LnL"] + retained["LnPr"]).to_numpy(), abs=0.006
    )
