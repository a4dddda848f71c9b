"""Work on a dask cluster equals the serial result, even if a worker is lost midway."""

import os
import pickle
import signal
from concurrent.futures import Executor, ThreadPoolExecutor

import dask
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from scipy import stats

import pymc_compat as pc
from pymc_compat.backend.sampling import sampler

QUIET = {"random_seed": 0, "progressbar": False}
CONFIG = {
    # By default a cluster permanently removes a worker that takes over 15 s to restart, as on a
    # busy machine. A job then blocks forever once no worker is left.
    "distributed.deploy.lost-worker-timeout": "10m",
    "distributed.comm.timeouts.connect": "5m",
    "distributed.comm.timeouts.tcp": "5m",
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
}
TIMEOUT_SECONDS, GRACE_SECONDS = 600, 30


@pytest.fixture(scope="module")
def cluster_timeout():
    """Interrupt whatever is still waiting on the cluster, and after that its shutdown."""
    previous = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("The cluster hangs."))
    signal.setitimer(signal.ITIMER_REAL, TIMEOUT_SECONDS, GRACE_SECONDS)
    yield
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, previous)


@pytest.fixture(scope="module")
def client(cluster_timeout, tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options["local_directory"] = str(tmp_path_factory.mktemp("dask"))
    with (
        dask.config.set(CONFIG),
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


class WorkerKillingExecutor(Executor):
    """The cluster's executor, on which the second job kills the worker that first takes it."""

    def __init__(self, client, marker):
        self.executor, self.marker, self.submitted = client.get_executor(), marker, 0

    def submit(self, function, job):
        self.submitted += 1
        marker = self.marker

        def kill_worker_once(job):
            if not marker.exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return function(job)

        return self.executor.submit(kill_worker_once if self.submitted == 2 else function, job)


def build_pooled_model(estimates):
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 10)
        for name, estimate in estimates.items():
            pm.Normal(name, mu, 1, observed=estimate)
    return model


MODEL = build_pooled_model({"now": 0.0, "before": 1.0})


def run_sweep(executor):
    return pc.power_sweep(MODEL, "before", executor=executor, **QUIET).summary()


def run_refits(executor):
    means = {"a": 0.0, "b": 0.5, "c": 2.0}
    fits = {name: stats.norm(mean) for name, mean in means.items()}

    def build_model(names):
        return build_pooled_model({name: means[name] for name in names})

    return pc.compare_studies(fits, model=build_model, executor=executor, **QUIET).by_study


def run_simulation(executor):
    scenarios, rules = [{"mu": 0}, {"mu": 1}, {"mu": 2}], [0.5, lambda trial: 1]
    options = {"rules": rules, "n_trials": 10, "executor": executor, **QUIET}
    return pc.operating_characteristics(
        MODEL, "before", scenarios, "P(mu > 0) > 0.9", **options
    ).trials


@pytest.mark.parametrize("run_analysis", [run_sweep, run_refits, run_simulation])
def test_cluster_result_equals_serial_result_after_a_worker_is_killed(
    client, tmp_path, run_analysis
):
    executor = WorkerKillingExecutor(client, tmp_path / "killed")
    actual = run_analysis(executor)
    assert executor.marker.exists()
    assert executor.submitted > 2
    pd.testing.assert_frame_equal(actual, run_analysis(None), check_exact=True)


def test_a_sampler_unpickles_while_the_compile_lock_is_held():
    pickled_sampler = pickle.dumps(sampler.Sampler(MODEL))
    with ThreadPoolExecutor(1) as event_loop, sampler.PYTENSOR_LOCK:
        assert event_loop.submit(pickle.loads, pickled_sampler).result(timeout=60).var_names == [
            "mu"
        ]


def test_lazy_fits_give_the_same_summary_on_a_cluster(client, tmp_path):
    draws = np.random.default_rng(0).normal(size=(2, 4, 250, 6))
    first, second = (xr.Dataset({"x": (("chain", "draw", "site"), side)}) for side in draws)
    second.to_zarr(tmp_path / "second.zarr", consolidated=False)
    stored = xr.open_zarr(tmp_path / "second.zarr", chunks=None, consolidated=False)
    actual = pc.summary(first.chunk(site=2, chain=1), stored)
    pd.testing.assert_frame_equal(actual, pc.summary(first, second), check_exact=True)
