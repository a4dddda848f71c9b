"""Effective draws per second of `pc.models`, beside the plain PyMC model a user would write."""

import time
import timeit
import warnings
from collections.abc import Callable
from functools import partial
from itertools import combinations

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm

import pymc_compat as pc
from case_studies.simulated_melanoma import COVARIATES, simulate_trial


def build_plain_six_cities(counts: pd.DataFrame) -> pm.Model:
    """Use one row per child, and let PyMC impute the city."""
    children = counts.loc[counts.index.repeat(counts["count"])]
    smoke = children["smoke_any"].to_numpy()
    with pm.Model() as model:
        alpha, beta = pm.Normal("alpha", 0, 10, shape=2), pm.Normal("beta", 0, 10, shape=3)
        city = pm.Bernoulli("city", logit_p=alpha[0] + alpha[1] * smoke, observed=children["city"])
        log_odds = beta[0] + beta[1] * city + beta[2] * smoke
        pm.Bernoulli("wheeze", logit_p=log_odds, observed=children["wheeze"])
    return model


def build_plain_melanoma(trial: pd.DataFrame) -> pm.Model:
    """Write the cure-rate model with the same priors, and let PyMC impute the covariates."""
    time, event = trial["failtime"].to_numpy(), trial["relapse"].to_numpy()
    edges = np.r_[0, np.quantile(time[event == 1], np.arange(1, 10) / 10), np.inf]
    exposure = np.clip(time[:, None] - edges[:-1], 0, np.diff(edges))
    with pm.Model() as model:
        columns = [np.ones(len(trial))]
        for name, values in trial[COVARIATES].items():
            binary = values.nunique() == 2
            column = (values if binary else (values - values.mean()) / values.std()).to_numpy()
            if values.hasnans:
                alpha = pm.Normal(f"alpha_{name}", 0, 2.5, shape=len(columns))
                mean = alpha @ pm.math.stack(columns)
                if binary:
                    column = pm.Bernoulli(name, logit_p=mean, observed=column)
                else:
                    sigma = pm.HalfNormal(f"sigma_{name}", 2)
                    column = pm.Normal(name, mean, sigma, observed=column)
            columns.append(column)
        log_theta = pm.Normal("beta", 0, 2.5, shape=len(columns)) @ pm.math.stack(columns)
        hazard = pm.LogNormal("hazard", -np.log(time[event == 1].mean()), 1.5, shape=10)
        cumulative = exposure @ hazard
        log_rate = log_theta + pm.math.log(hazard)[np.searchsorted(edges[1:-1], time)] - cumulative
        at_risk = pm.math.exp(log_theta) * (1 - pm.math.exp(-cumulative))
        pm.Potential("time", (event * log_rate - at_risk).sum())
    return model


def measure_sampling(build: Callable[[], pm.Model], **settings: int) -> dict[str, float]:
    """Sample on one core, and return the speed and convergence diagnostics of the fit."""
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        fit = pm.sample(model=build(), cores=1, random_seed=0, quiet=True, **settings)
    total = time.perf_counter() - start
    ess = float(az.ess(fit, var_names="beta")["beta"].min())
    return {
        "ess": ess,
        "sampling": fit.posterior.attrs["sampling_time"],
        "total": total,
        "r_hat": float(az.rhat(fit, var_names="beta")["beta"].max()),
        "divergences": int(fit.sample_stats["diverging"].sum()),
    }


def print_study_comparison_timing() -> None:
    """Print the cost of a pairwise matrix beside a loop over its pairs."""
    rng = np.random.default_rng(0)
    fits = {study: rng.normal(rng.normal(), 1, (4, 1000)) for study in range(50)}
    matrix_seconds = min(timeit.repeat(lambda: pc.compare_studies(fits), number=1, repeat=3))
    pairs = list(combinations(fits.values(), 2))
    loop_seconds = timeit.timeit(lambda: [pc.compatibility(*pair) for pair in pairs], number=1)
    print(
        f"\n`compare_studies` takes {matrix_seconds:.2f} s for one parameter "
        "of 50 studies of 4,000 draws\n"
        f"each. A loop of `compatibility` over the {len(pairs):,} pairs "
        f"takes {loop_seconds:.1f} s, "
        f"{loop_seconds / matrix_seconds:.0f} times as long."
    )


def main() -> None:
    """Print the table."""
    counts, trial = pc.datasets.six_cities().dropna(subset="smoke_any"), simulate_trial()
    six_cities = partial(
        pc.models.logistic,
        counts,
        outcome="wheeze",
        covariates=["city", "smoke_any"],
        weights="count",
    )
    melanoma = partial(
        pc.models.cure_rate, trial, time="failtime", event="relapse", covariates=COVARIATES
    )
    print("## Ready models\n")
    print(
        "The minimum bulk ESS of the coefficients per second of `pm.sample` on one core,\n"
        "warm-up included. The plain model has one row per subject and PyMC's automatic\n"
        "imputation, so PyMC adds a Gibbs step. It gets two short chains, with warm-up in PyMC's\n"
        "default proportion; ours get four chains at default settings. The last column adds\n"
        "building and compiling, with the plain run scaled up to the same 4,000 draws.\n"
    )
    print(
        "| Model | Ours, ESS/s | Plain, ESS/s | Ratio | Target | Our R-hat | Our divergences "
        "| Ratio with compilation |\n" + "|---" * 8 + "|"
    )
    for name, build, plain_build, draws, target in [
        ("Six Cities", six_cities, partial(build_plain_six_cities, counts), 50, 10),
        (
            "Simulated melanoma, six covariates",
            melanoma,
            partial(build_plain_melanoma, trial),
            300,
            2,
        ),
    ]:
        ready = measure_sampling(build, chains=4)
        plain = measure_sampling(plain_build, chains=2, draws=draws, tune=draws)
        ready_rate, plain_rate = (run["ess"] / run["sampling"] for run in (ready, plain))
        scale = 4000 / (2 * draws)
        plain_overall_rate = (
            scale * plain["ess"] / (plain["total"] + (scale - 1) * plain["sampling"])
        )
        print(
            f"| {name} | {ready_rate:,.0f} | {plain_rate:,.1f} "
            f"| {ready_rate / plain_rate:,.1f} | at least {target} "
            f"| {ready['r_hat']:.3f} | {ready['divergences']} "
            f"| {ready['ess'] / ready['total'] / plain_overall_rate:,.1f} |"
        )
    print_study_comparison_timing()


if __name__ == "__main__":
    main()
