"""One simulated trial beside a compile-once nutpie fit, and the time of exact error rates."""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import nutpie
import pandas as pd
import pymc as pm

import pymc_compat as pc
from benchmarks.two_arm_designs import DESIGNS, TwoArmDesign
from pymc_compat._typing import BoolArray, FloatArray
from pymc_compat.backend.weighted_model.inputs import ModelInputs
from pymc_compat.backend.weighted_model.model import get_weighted_model
from pymc_compat.borrowing.scalars import get_scalar_index
from pymc_compat.inference.engine import InferenceEngine
from pymc_compat.inference.posterior import PosteriorBlock

A0, LEVEL = 0.5, 0.975
CURRENT_ROWS, HISTORICAL_ROWS, SITE_COUNT = 200, 400, 48
# The reference draws until a probability is this many MCSE from the level, or has this many draws.
REFERENCE_Z_SCORE, REFERENCE_DRAWS = 2.5, 2**16
# CPU seconds of RBesT 1.12's `oc2S` for each design, measured on the same machine.
RBEST_SECONDS = {"RBesT": 0.26, "BayesPPD": 0.7}

RNG = np.random.default_rng(0)
COVARIATES = {
    study: np.column_stack([np.ones(count), np.arange(count) % arms, RNG.normal(size=(count, 3))])
    for study, count, arms in (("current", CURRENT_ROWS, 2), ("historical", HISTORICAL_ROWS, 1))
}


class Case(NamedTuple):
    """A model, a scenario with a power near one half, and the parameter that the claim is about."""

    model: pm.Model
    scenario: dict[str, Any]
    label: str
    n_trials: int = 200
    target_speedup: int = 100
    options: dict[str, Any] = {}  # noqa: RUF012


def build_regression(family: Callable[..., Any], effect: float, **parameters: float) -> Case:
    """Return a regression on five columns, on simulated data whose history is all controls."""
    coefficients = np.array([0.0, effect, 0.3, -0.2, 0.1])
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 2.5, shape=len(coefficients))
        others = [pm.LogNormal(name) for name in parameters]
        for seed, (study, x) in enumerate(COVARIATES.items()):
            truth = family(x @ coefficients, *parameters.values())
            observed = pm.Data(f"{study}_outcome", pm.draw(truth, 1, seed, mode="FAST_COMPILE"))
            model.register_rv(family(x @ beta, *others), study, observed=observed)
    return Case(model, {"beta": coefficients, **parameters}, "beta[1]")


def build_logistic() -> Case:
    """Return a logistic regression."""
    return build_regression(lambda eta: pm.Bernoulli.dist(logit_p=eta), -0.48)._replace(
        n_trials=600
    )


def build_poisson() -> Case:
    """Return a Poisson regression."""
    return build_regression(lambda eta: pm.Poisson.dist(pm.math.exp(eta)), -0.26)._replace(
        n_trials=600
    )


def build_negative_binomial() -> Case:
    """Return a negative binomial regression with unknown dispersion."""
    return build_regression(
        lambda eta, alpha: pm.NegativeBinomial.dist(mu=pm.math.exp(eta), alpha=alpha),
        -0.31,
        alpha=2.0,
    )


def build_survival() -> Case:
    """Return a Weibull regression, censored at time 2."""
    return build_regression(
        lambda eta, shape: pm.Censored.dist(pm.Weibull.dist(shape, pm.math.exp(eta)), None, 2),
        -0.22,
        shape=1.2,
    )


def build_actg() -> Case:
    """Return the ready logistic model of ACTG036, with ACTG019 as its history."""
    directory = Path(os.environ["PYMC_COMPAT_DATA"]) / "actg"
    tables = (pd.read_csv(directory / f"actg{number}.csv") for number in ("036", "019"))
    covariates = ["treatment", "age", "race", "cd4"]
    model = pc.models.logistic(*tables, outcome="outcome", covariates=covariates)
    return Case(model, {"beta": [-3.4, -0.7, 0.3, 0.7, -0.9]}, "beta[treatment]")


def build_hierarchy() -> Case:
    """Return a binomial model with an effect for each of 48 sites, in both studies."""
    log_odds = np.random.default_rng(1).normal(-0.25, 0.5, SITE_COUNT)
    events = np.random.default_rng(2).binomial(30, 1 / (1 + np.exp(-log_odds)), (2, SITE_COUNT))
    with pm.Model() as model:
        mean, sd = pm.Normal("mean", 0, 2), pm.HalfNormal("sd", 1)
        site = pm.Deterministic("site", mean + sd * pm.Normal("offset", shape=SITE_COUNT))
        for study, observed in zip(COVARIATES, events, strict=True):
            pm.Binomial(study, 30, logit_p=site, observed=observed)
    scenario = {"mean": -0.1, "sd": 0.5}
    return Case(model, scenario, "mean", 60, 5, {"redraw": "offset"})


def measure_cpu_time[T](function: Callable[[], T]) -> tuple[T, float]:
    """Return the result of `function` and its CPU seconds, over all threads."""
    start = time.process_time()
    return function(), time.process_time() - start


def time_nutpie(case: Case) -> tuple[float, float]:
    """Return the seconds to compile, and to fit 4 chains of 1,000 draws."""
    model = pc.power_prior(case.model, "historical", A0)
    compiled, compile_seconds = measure_cpu_time(lambda: nutpie.compile_pymc_model(model))
    options: dict[str, Any] = {"chains": 4, "cores": 1, "progress_bar": False}
    fit = partial(nutpie.sample, compiled, return_raw_trace=True, **options)
    return compile_seconds, measure_cpu_time(fit)[1]


def simulate_trials(case: Case, n_trials: int, draws: int = 1000) -> pc.OperatingCharacteristics:
    """Simulate and analyse trials."""
    return pc.operating_characteristics(
        case.model,
        "historical",
        [case.scenario | {"drift": 0}],
        f"P({case.label} < 0) > {LEVEL}",
        rules=A0,
        n_trials=n_trials,
        draws=draws,
        random_seed=0,
        progressbar=False,
        **case.options,
    )


def compute_reference_decisions(case: Case, result: pc.OperatingCharacteristics) -> BoolArray:
    """Return the decisions of a long run with independent draws, on the same data."""
    model = get_weighted_model(case.model, {"historical": ["historical"], "current": ["current"]})
    quantity = get_scalar_index(model).get_quantity(case.label, "label")

    def compute_margins(block: PosteriorBlock) -> FloatArray:
        return -quantity.evaluate(block.compute_variables(quantity.variables).__getitem__)

    def is_close(block: PosteriorBlock) -> BoolArray:
        probabilities, mcse = block.estimate_probabilities(compute_margins(block) > 0)
        return abs(probabilities - LEVEL) < REFERENCE_Z_SCORE * mcse

    inputs = ModelInputs(np.tile([A0, 1], (case.n_trials, 1)), result.data[0])
    decisions = np.zeros(case.n_trials, bool)
    blocks = InferenceEngine(model, inputs[:2], 1).iterate_blocks(
        inputs, 1, needs_more_draws=is_close, event=compute_margins, max_draws=REFERENCE_DRAWS
    )
    for block in blocks:
        probabilities = block.estimate_probabilities(compute_margins(block) > 0)[0]
        decisions[block.indices] = probabilities > LEVEL
    return decisions


def format_simulation_row(name: str, case: Case) -> str:
    """Time one case, and compare its decisions with a long run's."""
    first_seconds = measure_cpu_time(lambda: simulate_trials(case, 2, 50))[1]
    setup_seconds = measure_cpu_time(lambda: simulate_trials(case, 2, 50))[1]
    result, seconds = measure_cpu_time(lambda: simulate_trials(case, case.n_trials))
    seconds -= setup_seconds
    trials, reference = result.trials, compute_reference_decisions(case, result)
    nutpie_compile_seconds, fit_seconds = time_nutpie(case)
    return (
        f"| {name} | {case.n_trials} | {first_seconds:.1f} | {1000 * seconds / case.n_trials:.1f} "
        f"| {nutpie_compile_seconds:.1f} | {1000 * fit_seconds:.0f} "
        f"| {fit_seconds * case.n_trials / seconds:.0f} | {case.target_speedup} "
        f"| {np.sum(trials['rejected'] != reference)} | {trials['rejected'].mean():.3f} "
        f"| {reference.mean():.3f} |"
    )


def format_enumeration_row(design: TwoArmDesign) -> str:
    """Time the first call, which compiles, and the median of three more with other seeds."""
    model = design.build_model()
    runs = [measure_cpu_time(partial(design.compute_rates, model, seed)) for seed in range(4)]
    results, (first_seconds, *seconds) = zip(*runs, strict=True)
    error = max(abs(x.summary()["rejection_rate"] - design.rates).max() for x in results)
    return (
        f"| {design.name} | {len(design.rates)} | {results[0].trials['fit'].nunique()} "
        f"| {error:.5f} | {first_seconds:.1f} | {np.median(seconds):.2f} "
        f"| {RBEST_SECONDS[design.name]} |"
    )


def main() -> None:
    """Print the tables."""
    print("## Operating characteristics\n")
    print(
        "| Model | Trials | First call, s | One trial, ms | nutpie compiles, s | nutpie fit, ms "
        "| Times faster | Target | Decisions flipped | Power | Reference power |"
    )
    print("|---" * 11 + "|")
    builders = {
        "Logistic": build_logistic,
        "Poisson": build_poisson,
        "Negative binomial": build_negative_binomial,
        "Weibull, censored": build_survival,
        "ACTG, `models.logistic`": build_actg,
        "Hierarchical, 50 parameters": build_hierarchy,
    }
    for name, build_case in builders.items():
        if build_case is not build_actg or "PYMC_COMPAT_DATA" in os.environ:
            print(format_simulation_row(name, build_case()), flush=True)
    print(
        "\n| Design | Scenarios | Outcomes | Greatest error | First call, s | Later calls, s "
        "| RBesT, s |"
    )
    print("|---" * 7 + "|")
    for design in DESIGNS:
        print(format_enumeration_row(design), flush=True)


if __name__ == "__main__":
    main()
