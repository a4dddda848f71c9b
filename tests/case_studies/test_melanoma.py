from unittest.mock import Mock

import pytest

from case_studies.melanoma import run_real
from case_studies.output import KEYS, Output, load_published_values
from case_studies.runner import run_study
from case_studies.simulated_melanoma import COEFFICIENTS, simulate_trial


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    monkeypatch.setattr("pooch.retrieve", Mock(side_effect=ConnectionError))


@pytest.mark.usefixtures("outside_data")
def test_both_parts_sample_cleanly_and_the_simulated_one_recovers_its_truth(tmp_path):
    output = run_study("melanoma", tmp_path)
    cells = output.comparison().set_index(KEYS).sort_index()["computed"]
    assert load_published_values().loc[["4.6", "4.7"]].index.isin(cells.index).all()
    for table in ("4.6 sampler", "4.6 simulated sampler"):
        sampler = cells[table].unstack()
        assert sampler["largest R-hat"].max() <= 1.01
        assert not sampler["divergences"].any()
    mean, sd = (cells["4.6 simulated", f"data=ac,stat={stat}"] for stat in ("mean", "sd"))
    assert (abs(mean - list(COEFFICIENTS.values())) < 3 * sd).all()
    assert len(list(output.directory.glob("*.png"))) == 3


def test_without_the_file_the_real_part_says_how_to_supply_it(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("PYMC_COMPAT_DATA", raising=False)
    run_real(Output(tmp_path))
    assert "set PYMC_COMPAT_DATA" in capsys.readouterr().out


def test_simulated_trial_has_the_margins_of_table_4_5():
    trial = simulate_trial()
    assert trial[["relapse", "ifn", "female"]].sum().tolist() == [241, 215, 159]
    assert trial["age"].agg(["mean", "std"]).tolist() == pytest.approx([47.9, 13.2])
    assert trial[["log_breslow", "log_size", "primary_type"]].isna().sum().tolist() == [10, 80, 47]
    missing = trial.isna().sum(axis=1)
    assert [(missing > 0).mean(), (missing == 1).mean()] == pytest.approx([0.286, 0.253], abs=5e-4)
    assert trial["failtime"].min() > 0
