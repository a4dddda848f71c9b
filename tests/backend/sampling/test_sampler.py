import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pymc as pm
import pytest
from arviz_stats import mcse
from scipy import stats
from scipy.special import expit

import pymc_compat as pc
from pymc_compat._parallel import run_jobs
from pymc_compat._progress import show_progress
from pymc_compat._random import derive_child_seed, derive_root_seed
from pymc_compat.backend.sampling.chains import DIVERGENCES, HIGH_R_HAT, Chains, SamplerSettings
from pymc_compat.backend.sampling.sampler import Sampler


@pytest.fixture(scope="module")
def continuous():
    with pm.Model(coords={"arm": ["a", "b"]}) as model:
        rate = pm.Beta("rate", 1, 1, dims="arm")
        pm.Binomial("y", 20, rate, observed=pm.Data("events", np.array([1, 2])))
    return Sampler(model)


@pytest.fixture(scope="module")
def discrete():
    with pm.Model() as model:
        state = pm.Bernoulli("state", 0.5)
        pm.Normal("y", state, 1, observed=pm.Data("seen", 0.0))
    return Sampler(model)


def test_new_data_give_the_conjugate_posterior(continuous, seed_offset):
    chains = continuous.fit({"events": [7, 15]}, seed=seed_offset)
    assert chains.values["rate"].shape == (4, 1000, 2)
    for arm, expected in enumerate([stats.beta(8, 14), stats.beta(16, 6)]):
        draws = chains.values["rate"][..., arm]
        assert abs(draws.mean() - expected.mean()) < 4 * mcse(draws, method="mean") < 0.01
        assert abs(draws.std() - expected.std()) < 4 * mcse(draws, method="sd") < 0.01
    assert not chains.diagnose_convergence()


def test_a_discrete_fit_is_correct_and_independent_of_earlier_fits(discrete, seed_offset):
    first = discrete.fit({"seen": 1.5}, seed=seed_offset).values["state"]
    discrete.fit({"seen": -3.0}, seed=1)
    assert abs(first.mean() - expit(1)) < 4 * mcse(first.astype(float)) < 0.04
    np.testing.assert_array_equal(
        first, discrete.fit({"seen": 1.5}, seed=seed_offset).values["state"]
    )
    assert discrete.model["seen"].get_value() == 0


@pytest.mark.parametrize(
    "make_executor",
    [
        partial(ThreadPoolExecutor, 3),
        partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn")),
    ],
)
def test_any_executor_gives_the_same_draws(continuous, make_executor):
    fit = partial(continuous.fit, {"events": [7, 15]}, settings=SamplerSettings(draws=100))
    seeds = [derive_child_seed(derive_root_seed(3), job) for job in range(3)]
    with make_executor() as executor:
        remote_fits = run_jobs(fit, seeds, executor)
    for local, remote in zip(run_jobs(fit, seeds), remote_fits, strict=True):
        np.testing.assert_array_equal(local.values["rate"], remote.values["rate"])
    assert not np.array_equal(remote_fits[0].values["rate"], remote_fits[1].values["rate"])


def test_copies_on_one_worker_share_a_compilation(continuous):
    assert pickle.loads(pickle.dumps(continuous)) is pickle.loads(pickle.dumps(continuous))


def test_r_hat_detects_a_shifted_chain_and_ignores_a_constant():
    draws = np.random.default_rng(0).normal(size=(4, 200)) + np.array([[0], [0], [0], [3]])
    chains = Chains({"x": draws, "c": np.ones((4, 200))}, np.zeros((4, 200), bool))
    assert chains.compute_max_r_hat() > 1.3
    assert chains.compute_max_r_hat(["c"]) == 1
    assert chains.diagnose_convergence().has_code(HIGH_R_HAT)
    assert not chains.diagnose_convergence(["c"])


def test_divergences_are_counted():
    diagnosis = Chains({"x": np.ones((2, 100))}, np.eye(2, 100, dtype=bool)).diagnose_convergence()
    assert diagnosis.has_code(DIVERGENCES)
    assert diagnosis == "divergences (2)"


@pytest.mark.parametrize("show", [True, False])
def test_progress_is_written_to_standard_error(capsys, show):
    with show_progress("Fitting [a]", show) as progress:
        run_jobs(abs, [1, 2, 3], progress=progress)
    out, err = capsys.readouterr()
    assert out == ""
    assert ("Fitting [a]" in err and "3/3" in err) if show else err == ""


def test_progress_is_logged_before_completion(capsys, monkeypatch):
    monkeypatch.setattr("pymc_compat._progress.LOG_INTERVAL_SECONDS", 0)
    with show_progress("Fits") as progress:
        progress.add_to_total(3)
        progress.advance()
        assert "1/3" in capsys.readouterr().err


def test_bad_arguments_are_named(continuous):
    with pytest.raises(pc.InputError, match=r"no pm\.Data named event;"):
        continuous.fit({"event": 1}, seed=0)
    with pytest.raises(pc.InputError, match="draws must be an integer"):
        SamplerSettings(draws=10.5)
    with pytest.raises(pc.InputError, match="random_seed"):
        derive_root_seed(-1)
    with pytest.raises(pc.InputError, match="get_executor"):
        run_jobs(abs, [1], executor=4)
