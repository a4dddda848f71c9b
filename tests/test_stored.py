"""Files written by earlier code open completely. The directories of `stored` are format versions.

Never regenerate them. Version 0.1.0 wrote `v1`; `resume_version_2_checkpoint` wrote `v2`.
"""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_compat as pc
from pymc_compat.operating import checkpoint

VERSION_1 = Path(__file__).parent / "stored" / "v1"
VERSION_2 = Path(__file__).parent / "stored" / "v2"


def build_model(historical_events=73):
    with pm.Model() as model:
        rate = pm.Beta("rate", 1, 1)
        pm.Binomial("current", 50, rate, observed=15)
        pm.Binomial("historical", 200, rate, observed=historical_events)
    return model


def resume_checkpoint(model, directory, decision="P(rate > 0.3) > 0.975", rules=(0, 0.5)):
    return pc.operating_characteristics(
        model,
        "historical",
        [{"rate": 0.3}, {"rate": 0.45}],
        decision,
        rules=rules,
        n_trials=200,
        checkpoint=directory,
        random_seed=1,
        progressbar=False,
    )


def test_version_1_sweep_gives_its_stored_summary():
    actual = pc.PowerSweep.from_netcdf(VERSION_1 / "sweep.nc").summary()
    expected = pd.read_csv(VERSION_1 / "sweep_summary.csv", index_col=[0, 1])
    assert actual.index.equals(expected.index)
    assert set(expected) <= set(actual)
    np.testing.assert_allclose(actual[["mean", "sd"]], expected[["mean", "sd"]], rtol=1e-9)
    # The gain is estimated from the stored draws, so it changes with the estimator.
    assert (abs(actual["gain"] - expected["gain"]) <= 2 * expected["mcse_gain"]).all()


def test_version_1_sweep_samples_with_its_model_and_survives_a_new_save(tmp_path):
    sweep = pc.PowerSweep.from_netcdf(VERSION_1 / "sweep.nc", build_model())
    draws = sweep.posterior(0.5).posterior["rate"]
    exact = stats.beta(1 + 15 + 73 / 2, 1 + 35 + 127 / 2)
    assert float(draws.mean()) == pytest.approx(exact.mean(), abs=4 * exact.std() / 1000**0.5)

    sweep.to_netcdf(tmp_path / "sweep.nc")
    reopened = pc.PowerSweep.from_netcdf(tmp_path / "sweep.nc", build_model())
    pd.testing.assert_frame_equal(reopened.summary(), sweep.summary())
    pd.testing.assert_frame_equal(reopened.compatibility, sweep.compatibility)


def test_version_1_sweep_rejects_another_model():
    with pytest.raises(pc.ModelError):
        pc.PowerSweep.from_netcdf(VERSION_1 / "sweep.nc", build_model(historical_events=74))


def test_version_1_checkpoint_returns_its_stored_outcomes(tmp_path):
    directory = shutil.copytree(VERSION_1 / "checkpoint", tmp_path / "checkpoint")
    actual = resume_checkpoint(build_model(), directory).summary()
    expected = pd.read_csv(VERSION_1 / "checkpoint_summary.csv", index_col=[0, 1])
    columns = expected.columns.drop("diagnosis")
    np.testing.assert_allclose(actual[columns].astype(float), expected[columns], rtol=1e-9)
    for batch in (VERSION_1 / "checkpoint").glob("batch-*.json"):
        assert json.loads((directory / batch.name).read_bytes()) == json.loads(batch.read_bytes())


def test_version_1_checkpoint_rejects_another_model(tmp_path):
    directory = shutil.copytree(VERSION_1 / "checkpoint", tmp_path / "checkpoint")
    with pytest.raises(pc.InputError):
        resume_checkpoint(build_model(historical_events=74), directory)


@pytest.mark.parametrize(
    ("change", "name"),
    [({"decision": "P(rate > 0.3001) > 0.975"}, "decision"), ({"rules": [0, 0.501]}, "rules")],
)
def test_version_1_checkpoint_rejects_other_settings(tmp_path, change, name):
    directory = shutil.copytree(VERSION_1 / "checkpoint", tmp_path / "checkpoint")
    with pytest.raises(pc.InputError, match=f"differs in {name}"):
        resume_checkpoint(build_model(), directory, **change)


def test_incomplete_version_1_checkpoint_is_completed(tmp_path):
    directory = shutil.copytree(VERSION_1 / "checkpoint", tmp_path / "checkpoint")
    stored = resume_checkpoint(build_model(), directory).trials
    (directory / "batch-00001.json").unlink()
    completed, reopened = (resume_checkpoint(build_model(), directory).trials for _ in range(2))
    pd.testing.assert_frame_equal(reopened, completed, check_exact=True)
    pd.testing.assert_frame_equal(completed.loc[0], stored.loc[0], check_exact=True)
    assert (completed["rejected"] == stored["rejected"]).all()


def test_version_1_checkpoint_is_recomputed_where_a_function_chooses_other_weights(tmp_path):
    directory = shutil.copytree(VERSION_1 / "checkpoint", tmp_path / "checkpoint")
    result = resume_checkpoint(build_model(), directory, rules=[0, lambda trial: 0.9])
    assert (result.trials.xs("<lambda>", level="rule")["a0"] == 0.9).all()


def resume_version_2_checkpoint(directory, prior=None):
    rules = {"half": 0.5, "normalized": prior or stats.beta(1, 1), "gain": "greatest_gain"}
    return resume_checkpoint(build_model(), directory, rules=rules)


@pytest.fixture
def version_2_directory(tmp_path, monkeypatch):
    """Return a copy of the sample, to be opened by a later release, whose draws may differ."""
    monkeypatch.setattr(checkpoint, "metadata", SimpleNamespace(version=lambda name: "later"))
    return shutil.copytree(VERSION_2 / "checkpoint", tmp_path / "checkpoint")


def test_version_2_checkpoint_returns_its_outcomes_and_is_completed(version_2_directory):
    actual = resume_version_2_checkpoint(version_2_directory).summary()
    expected = pd.read_csv(VERSION_2 / "checkpoint_summary.csv", index_col=[0, 1])
    columns = expected.columns.drop("diagnosis")
    np.testing.assert_allclose(actual[columns].astype(float), expected[columns], rtol=1e-9)

    (version_2_directory / "batch-00001.json").unlink()
    completed = resume_version_2_checkpoint(version_2_directory).summary()
    assert (version_2_directory / "batch-00001.json").exists()
    pd.testing.assert_frame_equal(completed.loc[0], actual.loc[0], check_exact=True)
    differences = abs(completed["rejection_rate"] - actual["rejection_rate"])
    assert (differences <= actual["mcse_rejection_rate"]).all()


def test_version_2_checkpoint_rejects_a_slightly_different_rule(version_2_directory):
    with pytest.raises(pc.InputError, match="differs in rules"):
        resume_version_2_checkpoint(version_2_directory, stats.beta(1.01, 1))
