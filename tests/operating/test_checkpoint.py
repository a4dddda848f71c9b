"""Recorded seeds, and resuming from a checkpoint."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_compat as pc
from pymc_compat.operating.checkpoint import Checkpoint
from tests.operating.helpers import (
    CURRENT_SIZE,
    HISTORICAL_EVENTS,
    HISTORICAL_SIZE,
    run_trials,
)


@pytest.mark.parametrize("seed", [None, 3, np.random.default_rng(3)])
def test_recorded_seed_reproduces_and_resumes_the_run(binomial_model, tmp_path, seed):
    options = {"scenarios": [{"rate": 0.3}], "rules": [0.5], "n_trials": 3, "draws": 100}
    first = run_trials(binomial_model, **options, random_seed=seed, checkpoint=tmp_path)
    for checkpoint in (None, tmp_path):
        recorded = first.settings["random_seed"]
        repeated = run_trials(
            binomial_model, **options, random_seed=recorded, checkpoint=checkpoint
        )
        pd.testing.assert_frame_equal(repeated.trials, first.trials, check_exact=True)


def test_interrupted_run_resumes_and_changed_settings_are_rejected(binomial_model, tmp_path):
    def create_constant_rule(a0):
        return lambda trial: a0

    options = {"scenarios": [{"rate": 0.1}, {"rate": 0.8}], "checkpoint": tmp_path}
    options["rules"] = [create_constant_rule(0.5)]
    complete = run_trials(binomial_model, **options, random_seed=None)
    retained_batch, deleted_batch = sorted(tmp_path.glob("batch-*"))
    deleted_batch.unlink()
    inode = retained_batch.stat().st_ino
    resumed = run_trials(binomial_model, **options, random_seed=None)
    pd.testing.assert_frame_equal(resumed.trials, complete.trials, check_exact=True)
    assert retained_batch.stat().st_ino == inode

    with pytest.raises(pc.InputError, match=r"differs in rules\."):
        run_trials(
            binomial_model, **options | {"rules": [create_constant_rule(0.6)]}, random_seed=None
        )
    with pm.Model() as other_prior:
        rate = pm.Beta("rate", 2, 2)
        pm.Binomial("current", CURRENT_SIZE, rate, observed=7)
        pm.Binomial("historical", HISTORICAL_SIZE, rate, observed=HISTORICAL_EVENTS)
    with pytest.raises(pc.InputError, match=r"differs in model\."):
        run_trials(other_prior, **options, random_seed=None)
    header = tmp_path / "settings.json"
    header.write_text(json.dumps(json.loads(header.read_text()) | {"version": 99}))
    with pytest.raises(pc.InputError, match="version 99"):
        run_trials(binomial_model, **options)


@pytest.fixture(scope="module")
def normal_model():
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 10)
        pm.Normal("current", mu, 1, observed=0.0)
        pm.Normal("historical", mu, 1, observed=1.0)
    return model


class CountingExecutor(ThreadPoolExecutor):
    job_count = 0

    def submit(self, *arguments):
        self.job_count += 1
        return super().submit(*arguments)


def test_run_that_stopped_midway_resumes_without_repeating_its_batches(
    normal_model, tmp_path, monkeypatch
):
    def run_simulation(**options):
        return run_trials(normal_model, [{"mu": 1}], "P(mu > 0) > 0.9", n_trials=640, **options)

    def save_four_batches(self, index, outcomes, save=Checkpoint.save):
        if index == 4:
            raise KeyboardInterrupt
        save(self, index, outcomes)

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", save_four_batches)
        with pytest.raises(KeyboardInterrupt):
            run_simulation(checkpoint=tmp_path)
    with CountingExecutor(2) as executor:
        resumed = run_simulation(checkpoint=tmp_path, executor=executor)
    # One job prepares the rules, one replays the first batch, and one analyses the fifth.
    assert executor.job_count == 3
    pd.testing.assert_frame_equal(resumed.trials, run_simulation().trials, check_exact=True)


def test_rule_that_changed_for_one_late_trial_is_detected(normal_model, tmp_path):
    class Limits:
        excluded = None

    options = {"scenarios": [{"mu": 1}], "decision": "P(mu > 0) > 0.9", "n_trials": 300}
    options |= {"rules": lambda trial: float(trial.data["current"] != Limits.excluded)}
    first = run_trials(normal_model, **options, checkpoint=tmp_path)
    resumed = run_trials(normal_model, **options, checkpoint=tmp_path)
    pd.testing.assert_frame_equal(resumed.trials, first.trials, check_exact=True)
    Limits.excluded = first.data[0]["current"][-1]
    with pytest.raises(pc.InputError, match=r"differs in rules\."):
        run_trials(normal_model, **options, checkpoint=tmp_path)


def test_decision_function_that_refers_to_a_changed_distribution_is_detected(
    normal_model, tmp_path
):
    def create_decision(reference):
        return lambda draws: bool(draws["mu"].mean() > reference.mean())

    options = {"scenarios": [{"mu": 130}], "target": "mu", "rules": 0, "checkpoint": tmp_path}
    run_trials(normal_model, decision=create_decision(stats.norm(120, 2)), **options)
    with pytest.raises(pc.InputError, match=r"differs in decision\."):
        run_trials(normal_model, decision=create_decision(stats.norm(140, 2)), **options)


@pytest.mark.parametrize(
    "change",
    [
        {"rules": {"rule": stats.beta(1.1, 1)}},
        {"decision": "P(rate > 0.301) > 0.95"},
        {"row_weights": {"historical": [0.99]}},
        {"n_trials": None},
    ],
)
def test_small_change_of_a_setting_is_detected(binomial_model, tmp_path, change):
    options = {"rules": {"rule": stats.beta(1, 1)}, "checkpoint": tmp_path}
    run_trials(binomial_model, **options)
    with pytest.raises(pc.InputError, match="differs in"):
        run_trials(binomial_model, **options | change)


def test_enumeration_resumes_and_a_damaged_batch_is_rejected(binomial_model, tmp_path):
    first, second = (run_trials(binomial_model, n_trials=None, checkpoint=tmp_path) for _ in "12")
    pd.testing.assert_frame_equal(second.trials, first.trials, check_exact=True)
    path = tmp_path / "batch-00000.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"outcomes": {"rejected": [[True]]}}))
    with pytest.raises(pc.InputError, match="is damaged"):
        run_trials(binomial_model, n_trials=None, checkpoint=tmp_path)
