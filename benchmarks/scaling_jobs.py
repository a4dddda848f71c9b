"""A job for every public function, plot and command, on simulated inputs of a given size."""

import io
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

import pymc_compat as pc

type Jobs = dict[str, Callable[[], object]]


class CachedJob:
    """A job that runs at each call, and keeps its last result for the jobs that depend on it."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self._function, self._result = function, None

    def __call__(self) -> None:
        """Run the job."""
        self._result = self._function()

    def get_result(self) -> Any:
        """Return the result of the last run."""
        return self._result


def render_plot(collection: Any) -> None:
    """Render a plot, which is when matplotlib does its work."""
    collection.viz["figure"].item().savefig(io.BytesIO())
    plt.close("all")


def run_command(*arguments: str) -> None:
    """Run the command in a new process."""
    program = Path(sys.executable).with_name("pymc-compat")
    subprocess.run([program, *arguments], check=True, capture_output=True)


def simulate_draws(n_draws: int, n_parameters: int, shift: float) -> xr.DataTree:
    """Return log-gamma draws, which are skewed, with prior draws beside them."""
    rng = np.random.default_rng(int(10 * shift))
    names = [f"p{index}" for index in range(n_parameters)]

    def simulate_group(scale: float) -> xr.Dataset:
        draws = shift + scale * np.log(rng.gamma(7, size=(n_parameters, 4, n_draws)))
        return xr.Dataset({n: (("chain", "draw"), x) for n, x in zip(names, draws, strict=True)})

    return xr.DataTree.from_dict({"posterior": simulate_group(1), "prior": simulate_group(5)})


def build_measure_jobs(n_draws: int, n_parameters: int, directory: Path) -> Jobs:
    """Return the jobs that start from draws."""
    a, b, c = (simulate_draws(n_draws, n_parameters, shift) for shift in (0, 0.3, 0.1))
    fit = pc.Fit(a, log_kernel=lambda draws: sum(7 * x - np.exp(x) for x in draws.values()))
    fits, pair = {"a": a, "b": b, "c": c}, {"var_names": ["p0", "p1"]}
    table, studies = pc.summary(a, b, pooled=c), pc.compare_studies(fits)
    files = [str(directory / f"{name}.csv") for name in fits]
    for file, tree in zip(files, fits.values(), strict=True):
        tree["posterior"].to_dataset().to_dataframe().to_csv(file)
    pd.read_csv(files[0]).to_parquet(directory / "a.parquet")

    return {
        "`summary`": lambda: pc.summary(a, b, pooled=c),
        "`compatibility`": lambda: pc.compatibility(a, b),
        "`information_gain`": lambda: pc.information_gain(a, c),
        "`hpd_partition`": lambda: pc.hpd_partition(a).cells,
        "`fsae`": lambda: pc.fsae(a),
        "`gfsae`": lambda: pc.gfsae(a, 1, 2),
        "`fsae`, `given=`": lambda: pc.fsae(a, given="p0"),
        "`entropy`": lambda: pc.entropy(a),
        "`divergence`": lambda: pc.divergence(a, b),
        "`prior_summary`": lambda: pc.prior_summary(a),
        "`compare_studies`, three": lambda: pc.compare_studies(fits),
        "Joint M, by kernel": lambda: pc.compatibility(fit, b, joint=True, directed=True),
        "Joint M of two, from draws": lambda: pc.compatibility(a, b, joint=True, **pair),
        "`log_kernel`": lambda: pc.log_kernel(fit),
        "`log_normalizer`": lambda: pc.log_normalizer(fit),
        "`marginal_density`": lambda: pc.marginal_density(fit, "p0", np.linspace(1, 3, 20)),
        "`read_draws`, CSV": lambda: pc.read_draws(files[0]),
        "`plot_densities`": lambda: render_plot(pc.plot_densities(a, b)),
        "`plot_partition`": lambda: render_plot(pc.plot_partition(a, b)),
        "`plot_cells`": lambda: render_plot(pc.plot_cells(a, b)),
        "`plot_entropy`": lambda: render_plot(pc.plot_entropy(a)),
        "`plot_joint`": lambda: render_plot(pc.plot_joint(a, b, **pair)),
        "`plot_summary`": lambda: render_plot(pc.plot_summary(table)),
        "`plot_studies`": lambda: render_plot(pc.plot_studies(studies)),
        "`read_draws`, Parquet": lambda: pc.read_draws(directory / "a.parquet"),
        "`report`": lambda: pc.report(table, directory / "report.html"),
        "`pymc-compat compare`": lambda: run_command("compare", *files[:2]),
        "`pymc-compat studies`": lambda: run_command("studies", *files),
    }


def build_borrowing_jobs(n_draws: int, n_parameters: int, directory: Path) -> Jobs:
    """Return the jobs that start from a pooled model, here a Poisson regression."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 300, n_parameters)) / np.sqrt(n_parameters)
    with pm.Model() as model:
        beta = pm.Normal("beta", shape=n_parameters)
        for name, rows in zip(("current", "historical"), x, strict=True):
            pm.Poisson(name, pm.math.exp(rows @ beta), observed=rng.poisson(1, 300))
    options: dict[str, Any] = {"draws": n_draws, "random_seed": 0, "progressbar": False}
    sweep = pc.power_sweep(model, "historical", **options)

    scenarios = [{"beta": np.full(n_parameters, size), "drift": size} for size in (0, 0.1)]
    decision = "P(beta[0] > 0) > 0.975"
    simulation = CachedJob(
        lambda: pc.operating_characteristics(
            model, "historical", scenarios, decision, rules=[0, 0.5], n_trials=100, **options
        )
    )
    rules = {
        "a weight": 0.5,
        "robust mixture": pc.RobustMixtureRule(),
        "commensurate": pc.CommensurateRule(),
    }

    def save_and_load() -> None:
        sweep.to_netcdf(directory / "sweep.nc")
        pc.PowerSweep.from_netcdf(directory / "sweep.nc")

    return {
        "`power_prior`": lambda: pc.power_prior(model, "historical", 0.5),
        "`power_sweep`": lambda: pc.power_sweep(model, "historical", **options).summary(),
        "`PowerSweep.posterior`": lambda: sweep.posterior(0.37),
        "`find_tipping_point`": lambda: sweep.find_tipping_point(decision),
        "Saving and loading a sweep": save_and_load,
        "`plot_sweep`": lambda: render_plot(pc.plot_sweep(sweep)),
        "`normalized_power_prior`": lambda: pc.normalized_power_prior(
            model, "historical", **options
        ),
        **{
            f"`sample_posterior`, {name}": partial(
                pc.sample_posterior, model, "historical", rule, **options
            )
            for name, rule in rules.items()
        },
        "`operating_characteristics`, 200 trials": simulation,
        "`plot_operating_characteristics`": lambda: render_plot(
            pc.plot_operating_characteristics(simulation.get_result())
        ),
    }


def build_model_jobs(n_rows: int, n_parameters: int) -> Jobs:
    """Return the jobs that build a model from a data frame."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(n_rows, n_parameters))).add_prefix("x")
    frame.loc[::10, "x0"] = np.nan
    covariates = list(frame)
    frame = frame.assign(y=rng.integers(2, size=n_rows), t=rng.exponential(size=n_rows), n=5)
    counts = {"events": "y", "trials": "n"}
    return {
        "`models.logistic`": lambda: pc.models.logistic(frame, outcome="y", covariates=covariates),
        "`models.cure_rate`": lambda: pc.models.cure_rate(
            frame, time="t", event="y", covariates=covariates
        ),
        "`models.benchmark_dose`": lambda: pc.models.benchmark_dose(frame, dose="t", **counts),
        "`models.meta_analysis`": lambda: pc.models.meta_analysis(
            frame, likelihood="binomial", **counts
        ),
    }


def build_design_jobs(n_rows: int, n_parameters: int) -> Jobs:
    """Return the jobs that choose an experiment."""
    rng = np.random.default_rng(0)
    linear = pc.design.LinearHypotheses(*np.eye(n_parameters)[:2], np.eye(n_parameters))
    candidates = rng.normal(size=(n_rows, n_parameters)) / np.sqrt(n_parameters)
    design = pc.design.optimize(linear, candidates, 5, random_seed=0)

    def build_regression(mean: float) -> pm.Model:
        with pm.Model() as model:
            beta = pm.Normal("beta", mean, 0.5, shape=n_parameters)
            pm.Poisson("y", pm.math.exp(pm.Data("x", candidates[:1]) @ beta), observed=[0])
        return model

    models = pc.design.ModelHypotheses(
        build_regression(0), build_regression(0.5), n_simulations=n_rows, random_seed=0
    )
    classes = {
        name: pc.design.CurvePrior("periodic", [0, 0, 0, np.log(period)], 0.02 * np.eye(4))
        for name, period in (("fast", 3), ("slow", 5))
    }
    curves = pc.design.GaussianProcessHypotheses(classes, noise_sd=0.3, random_seed=0)
    times = rng.uniform(0, 20, n_parameters)
    return {
        "`design.optimize`, linear": lambda: pc.design.optimize(
            linear, candidates, 5, random_seed=0
        ),
        "`plot_design`": lambda: render_plot(pc.plot_design(design)),
        "`ModelHypotheses`, one design": lambda: models.expected_information(candidates[:5]),
        "`GaussianProcessHypotheses`, next time": lambda: curves.update(
            times, np.sin(2 * times)
        ).best_time(np.linspace(20, 25, n_rows // 40)),
    }


def build_trial_jobs(n_rows: int, n_parameters: int, directory: Path) -> Jobs:
    """Return the jobs that design a trial with two binomial arms and historical controls."""

    def build_model(size: int) -> pm.Model:
        with pm.Model() as model:
            control, treated = pm.Beta("control", 1, 1), pm.Beta("treated", 1, 1)
            pm.Binomial("control_events", pm.Data("controls", size // 3), control, observed=0)
            pm.Binomial("treated_events", pm.Data("patients", size), treated, observed=0)
            pm.Binomial("history", 80, control, observed=20)
        return model

    size, decision = n_rows // 25, "P(treated > control) > 0.975"
    null = [{"control": rate, "treated": rate} for rate in np.linspace(0.2, 0.3, n_parameters)]
    effect = {"control": 0.25, "treated": 0.25 + 2 / size**0.5}
    options: dict[str, Any] = {"random_seed": 0, "progressbar": False}
    enumerate_rates = CachedJob(
        lambda: pc.operating_characteristics(
            build_model(size), "history", [*null, effect], decision, rules=[0, 0.5], **options
        )
    )
    search = CachedJob(
        lambda: pc.find_sample_size(
            build_model,
            "history",
            [size // 2, size],
            decision,
            null=null,
            alternative=effect,
            rules=0.5,
            **options,
        )
    )
    return {
        "`operating_characteristics`, enumerated": enumerate_rates,
        "`calibrate_threshold`": lambda: enumerate_rates.get_result().calibrate_threshold(
            max_type1_error=0.025, null=list(range(n_parameters))
        ),
        "`find_sample_size`, two sizes": search,
        "`plot_sample_size`": lambda: render_plot(pc.plot_sample_size(search.get_result())),
        "`report` of a design": lambda: pc.report(search.get_result(), directory / "report.html"),
    }


def build_prior_jobs(n_rows: int, n_parameters: int) -> Jobs:
    """Return the jobs that derive a prior or row weights."""
    rng = np.random.default_rng(0)
    draws = 1 / (1 + np.exp(1 - 0.3 * rng.standard_t(4, 4 * n_rows)))
    is_current = np.arange(n_rows) % 3 == 0
    covariates = rng.normal(size=(n_rows, n_parameters)) + 0.1 * is_current[:, None]
    frame = pd.DataFrame(covariates).add_prefix("x")
    prior = CachedJob(lambda: pc.fit_mixture_prior(draws, family="beta"))
    weights = CachedJob(
        lambda: pc.estimate_propensity_weights(
            frame.assign(study=is_current), list(frame), study="study", current=True
        )
    )
    return {
        "`fit_mixture_prior`": prior,
        "`MixturePrior.compute_ess`": lambda: prior.get_result().robustify(0.2).compute_ess(),
        "`find_max_entropy_prior`": lambda: pc.find_max_entropy_prior(lower=0, mean=2, sd=1),
        "`estimate_propensity_weights`": weights,
        "`plot_balance`": lambda: render_plot(pc.plot_balance(weights.get_result())),
    }


def build_group_jobs(n_rows: int, n_parameters: int, directory: Path) -> Jobs:
    """Return the jobs on a logistic regression with twice `n_parameters` groups."""
    rng = np.random.default_rng(0)
    x, labels = rng.normal(size=(n_rows, 3)), rng.integers(2 * n_parameters, size=n_rows)
    with pm.Model() as model:
        log_odds = x @ pm.Normal("beta", 0, 2, shape=3)
        pm.Bernoulli("y", logit_p=log_odds, observed=rng.logistic(x[:, 0]) > 0)
    groups = CachedJob(
        lambda: pc.compare_groups(model, {"y": labels}, random_seed=0, progressbar=False)
    )
    return {
        "`compare_groups`": groups,
        "`plot_groups`": lambda: render_plot(pc.plot_groups(groups.get_result())),
        "`report` of groups": lambda: pc.report(groups.get_result(), directory / "report.html"),
    }


def build_dose_jobs(n_rows: int, n_parameters: int, directory: Path) -> Jobs:
    """Return the jobs on a bioassay with `n_parameters` doses."""
    doses, trials = np.linspace(0, 30, n_parameters), n_rows // 20
    events = np.random.default_rng(0).binomial(trials, 1 - 0.95 * np.exp(-((doses / 30) ** 1.5)))
    frame = pd.DataFrame({"dose": doses, "events": events, "trials": trials})
    frame.to_csv(path := directory / "bioassay.csv", index=False)
    analysis = CachedJob(
        lambda: pc.estimate_benchmark_dose(frame, random_seed=0, progressbar=False)
    )
    return {
        "`estimate_benchmark_dose`": analysis,
        "`plot_dose_response`": lambda: render_plot(pc.plot_dose_response(analysis.get_result())),
        "`pymc-compat benchmark-dose`": lambda: run_command("benchmark-dose", str(path)),
    }


def build_jobs(n_rows: int, n_parameters: int, directory: Path) -> Jobs:
    """Return all jobs. `n_rows` is also the number of draws in a chain."""
    size = n_rows, n_parameters
    return (
        build_measure_jobs(*size, directory)
        | build_group_jobs(*size, directory)
        | build_borrowing_jobs(*size, directory)
        | build_trial_jobs(*size, directory)
        | build_prior_jobs(*size)
        | build_model_jobs(*size)
        | build_dose_jobs(*size, directory)
        | build_design_jobs(*size)
    )
