"""A sweep of 101 weights against a `pm.sample` loop, and the summary of a large sweep."""

import os
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

import pymc_compat as pc
from case_studies.output import load_published_values
from pymc_compat import power_sweep
from pymc_compat._diagnostics import NO_DIAGNOSIS
from pymc_compat._typing import FloatArray
from pymc_compat.borrowing.sweep.anchors import find_next_anchors
from pymc_compat.borrowing.sweep.record import COMPATIBILITY_STATISTICS, SweepRecord
from pymc_compat.borrowing.sweep.reweighted_estimates import DEFAULT_WEIGHTS
from pymc_compat.numerics.montecarlo.mbar import MBAREstimator

SEED_COUNT = 20
# The loop fits a0 = 0 first, as the reference of the gains. That fit is not extrapolated.
LOOP_WEIGHTS = (0.0, 0.3, 0.7)
LARGE_PARAMETER_COUNT, LARGE_DRAW_COUNT = 1000, 4000
# The precision of the large sweep's historical likelihood, relative to that at a0 = 0.
LARGE_PRECISION = 0.25

# Builds a model, given a function that adds the historical likelihood.
type ModelBuilder = Callable[[Callable[..., Any]], pm.Model]


def build_dose_response_model(add_historical: Callable[..., Any]) -> pm.Model:
    """Share only the slope, so that the historical intercept needs anchors near 0."""
    ntp, kociba = (pc.datasets.benchmark_dose(name) for name in ("ntp", "kociba"))
    with pm.Model() as model:
        beta0, beta0_historical, beta1 = (
            pm.Normal(name, 0, 100) for name in ("beta0", "beta0_historical", "beta1")
        )
        log_odds = beta0 + beta1 * ntp["dose"].to_numpy()
        pm.Binomial("current", ntp["trials"], logit_p=log_odds, observed=ntp["events"])
        log_odds = beta0_historical + beta1 * kociba["dose"].to_numpy()
        add_historical(pm.Binomial, kociba["events"], n=kociba["trials"], logit_p=log_odds)
    return model


def build_actg_model(add_historical: Callable[..., Any]) -> pm.Model:
    """Regress the outcome of ACTG036 and ACTG019 on four covariates."""
    directory = Path(os.environ["PYMC_COMPAT_DATA"]) / "actg"
    current, historical = (pd.read_csv(directory / f"actg{n}.csv") for n in ("036", "019"))
    center, scale = current[["age", "cd4"]].mean(), current[["age", "cd4"]].std()

    def build_design(trial: pd.DataFrame) -> FloatArray:
        standardized = (trial[["age", "cd4"]] - center) / scale
        return np.column_stack([np.ones(len(trial)), trial[["race", "treatment"]], standardized])

    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 10, shape=5)
        pm.Bernoulli("current", logit_p=build_design(current) @ beta, observed=current["outcome"])
        add_historical(pm.Bernoulli, historical["outcome"], logit_p=build_design(historical) @ beta)
    return model


def build_hierarchical_model(add_historical: Callable[..., Any]) -> pm.Model:
    """Give 98 simulated sites an effect each, and observe every site in both studies."""
    rng = np.random.default_rng(0)
    risk = 1 / (1 + np.exp(-rng.normal(-1, 0.5, 98)))
    with pm.Model(coords={"site": [f"site {n}" for n in range(98)]}) as model:
        mean, sd = pm.Normal("mean", 0, 2), pm.HalfNormal("sd", 1)
        log_odds = mean + sd * pm.Normal("offset", dims="site")
        pm.Binomial("current", 20, logit_p=log_odds, observed=rng.binomial(20, risk))
        add_historical(pm.Binomial, rng.binomial(40, risk), n=40, logit_p=log_odds)
    return model


def add_observed(family: Any, data: Any, **parameters: Any) -> None:
    """Pool the historical data, as a user of `power_sweep` does."""
    family("historical", **parameters, observed=np.asarray(data))


def add_weighted(a0: float, family: Any, data: Any, **parameters: Any) -> None:
    """Weight the historical likelihood in a Potential, as a user of `pm.sample` does."""
    pm.Potential("historical", a0 * pm.logp(family.dist(**parameters), np.asarray(data)).sum())


def measure_cpu_time[T](function: Callable[[], T]) -> tuple[T, float]:
    """Return the result, and the CPU seconds of all threads."""
    start = time.process_time()
    return function(), time.process_time() - start


def compare_with_loop(name: str, build_model: ModelBuilder) -> str:
    """Return one row of the table of speeds."""
    model = build_model(add_observed)

    def run_sweep(seed: int) -> pd.DataFrame:
        return power_sweep(model, "historical", random_seed=seed, progressbar=False).summary()

    def sample_weight(a0: float) -> Any:
        weighted = build_model(partial(add_weighted, a0))
        return pm.sample(model=weighted, chains=4, random_seed=round(100 * a0), quiet=True)

    table, sweep_seconds = measure_cpu_time(partial(run_sweep, 0))
    fits, seconds = zip(
        *(measure_cpu_time(partial(sample_weight, a0)) for a0 in LOOP_WEIGHTS), strict=True
    )
    loop_seconds = seconds[0] + (len(DEFAULT_WEIGHTS) - 1) * min(seconds[1:])
    ratios = []
    for a0, fit in zip(LOOP_WEIGHTS[1:], fits[1:], strict=True):
        rows = table.xs(a0, level="a0").dropna(subset="gain")
        loop_rows = pc.summary(fits[0], pooled=fit).loc[rows.index]
        loop_errors = loop_rows[["mcse_mean_pooled", "mcse_gain"]].to_numpy()
        ratios += list(rows[["mcse_mean", "mcse_gain"]].to_numpy() / loop_errors)
    mean_ratio, gain_ratio = np.median(ratios, axis=0)
    return (
        f"| {name} | {sweep_seconds:.1f} | {loop_seconds:.0f} | {loop_seconds / sweep_seconds:.0f} "
        f"| {mean_ratio:.2f} | {gain_ratio:.2f} |"
    )


def simulate_large_sweep() -> pc.PowerSweep:
    """Return a sweep of independent normal means, from exact draws at the anchors that it needs."""
    rng, shape = np.random.default_rng(0), (LARGE_PARAMETER_COUNT, LARGE_DRAW_COUNT)
    estimates = rng.normal(0, (1 + 1 / LARGE_PRECISION) ** 0.5, (LARGE_PARAMETER_COUNT, 1))
    anchors, new_a0 = {}, [0.0, 1.0]
    while new_a0:
        for a0 in new_a0:
            precision = 1 + a0 * LARGE_PRECISION
            anchors[a0] = rng.normal((1 - 1 / precision) * estimates, precision**-0.5, shape)
        anchor_a0 = sorted(anchors)
        draws = np.stack([anchors[a0] for a0 in anchor_a0], axis=1)
        log_likelihood = -LARGE_PRECISION / 2 * np.square(draws - estimates[..., None]).sum(axis=0)
        new_a0 = find_next_anchors(MBAREstimator(anchor_a0, log_likelihood), DEFAULT_WEIGHTS)
    compatibility = pd.DataFrame(np.nan, range(len(draws)), COMPATIBILITY_STATISTICS)
    record = SweepRecord.create(
        a0=DEFAULT_WEIGHTS,
        anchor_a0=anchor_a0,
        parameters=[f"mu[{index}]" for index in range(len(draws))],
        draws=draws,
        log_likelihood=log_likelihood,
        anchor_diagnoses=[NO_DIAGNOSIS] * len(anchor_a0),
        is_historical_only=np.zeros(len(draws), bool),
        compatibility=compatibility.assign(
            diagnosis=pd.Series([NO_DIAGNOSIS] * len(draws), dtype=object)
        ),
        joint_scores=None,
        settings={"n_cells": 10, "alpha": None, "n_current": None},
        probe_points=[],
        roles={"studies": {}, "row_weights": {}},
        censoring_limits=np.full(len(draws), np.inf),
    )
    return pc.PowerSweep(record)


def iterate_gain_errors(model: pm.Model) -> Iterator[float]:
    """Yield the errors of the slope's gains in Table 4.1, in MCSEs, over seeded sweeps."""
    exact, weights = load_published_values().loc["4.1", "exact"], np.arange(1, 11) / 10
    for seed in range(SEED_COUNT):
        sweep = power_sweep(
            model, "historical", weights, var_names="beta1", random_seed=seed, progressbar=False
        )
        for n_cells in (2, 4, 6):
            for a0, row in sweep.summary(n_cells=n_cells).loc["beta1"].iterrows():
                truth = float(exact[f"a0={a0:g},stat=I_{n_cells}", "beta1"])
                yield (row["gain"] - truth) / row["mcse_gain"]


def main() -> None:
    """Print the tables."""
    warnings.simplefilter("ignore")
    print(
        "## Power sweep\n\n"
        "CPU seconds for 101 weights, with 4 chains of 1,000 draws in every fit. The sweep's time "
        "includes compilation, its whole table and the comparison of the two studies. "
        "The loop only compiles and samples, and is "
        "extrapolated from the faster of two weights. The MCSE columns are median ratios of the "
        "sweep's errors to the loop's.\n\n"
        "| Model | Sweep | `pm.sample` loop | Ratio (target 40) | MCSE of means (target ≤ 1) | "
        "MCSE of gains (target ≤ 1) |\n" + "|---" * 6 + "|"
    )
    print(compare_with_loop("Benchmark dose, slope shared", build_dose_response_model), flush=True)
    if "PYMC_COMPAT_DATA" in os.environ:
        print(compare_with_loop("ACTG036 and ACTG019", build_actg_model), flush=True)
    name = "Hierarchical, 100 parameters, simulated"
    print(compare_with_loop(name, build_hierarchical_model), flush=True)

    errors = np.abs(list(iterate_gain_errors(build_dose_response_model(add_observed))))
    sweep = simulate_large_sweep()
    _, summary_seconds = measure_cpu_time(sweep.summary)
    print(
        "\n| Quantity | Target | Measured |\n|---|---|---|\n"
        f"| The slope's 30 gains in Table 4.1, {SEED_COUNT} seeds: within 2 MCSE of quadrature | "
        f"at least 90% | {np.mean(errors <= 2):.1%} |\n"
        f"| Their largest error, in MCSEs | at most 4 | {errors.max():.1f} |\n"
        f"| CPU seconds of `summary()`, {LARGE_PARAMETER_COUNT:,} simulated parameters and "
        f"{len(sweep.anchors)} anchors | at most 5.8 | {summary_seconds:.1f} |"
    )


if __name__ == "__main__":
    main()
