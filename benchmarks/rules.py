"""Borrowing rules: the normalized power prior on ACTG, and each rule's cost per simulated trial."""

import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special

import pymc_compat as pc
from pymc_compat.backend.data_roles import assign_data_roles
from pymc_compat.backend.weighted_model.inputs import ModelInputs
from pymc_compat.backend.weighted_model.model import get_weighted_model
from pymc_compat.borrowing.rules.parsing import parse_rule
from pymc_compat.borrowing.rules.problem import BorrowingProblem, GainSettings, create_trials
from pymc_compat.borrowing.scalars import get_scalar_index
from pymc_compat.inference.batch import Precision

SEED_COUNT = 3
GAIN_TARGETS = {"Two binomial arms": "beta[1] - beta[0]", "Logistic": "beta[1]"}
# By name, a rule's constructor and the trials that it is timed on.
RULES: dict[str, tuple[Callable[[], Any], int]] = {
    "Fixed weight": (lambda: 0.5, 1000),
    "Robust mixture": (lambda: pc.RobustMixtureRule(0.2), 500),
    "Normalized power prior": (lambda: "normalized", 300),
    "Commensurate": (lambda: pc.CommensurateRule("beta"), 100),
    "Greatest gain": (lambda: "greatest_gain", 100),
}


def build_actg() -> pm.Model:
    """Regress the outcome of ACTG036 and ACTG019 on four covariates."""
    directory = Path(os.environ["PYMC_COMPAT_DATA"]) / "actg"
    current, historical = (pd.read_csv(directory / f"actg{n}.csv") for n in ("036", "019"))
    center, scale = current[["age", "cd4"]].mean(), current[["age", "cd4"]].std()
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 10, shape=5)
        for name, trial in {"current": current, "historical": historical}.items():
            standardized = (trial[["age", "cd4"]] - center) / scale
            design = np.column_stack(
                [np.ones(len(trial)), trial[["race", "treatment"]], standardized]
            )
            pm.Bernoulli(name, logit_p=design @ beta, observed=trial["outcome"])
    return model


def time_actg() -> Iterator[tuple[int, float, float, float]]:
    """Time successive calls on one model. The first includes compilation."""
    model, sample = build_actg(), pc.normalized_power_prior
    for seed in range(1, SEED_COUNT + 1):
        start = time.process_time()
        posterior = sample(model, "historical", random_seed=seed, progressbar=False).posterior
        seconds = time.process_time() - start
        yield seed, seconds, float(posterior["a0"].mean()), float(posterior["beta"][..., 2].mean())


def build_two_arms(rng: np.random.Generator, count: int) -> tuple[pm.Model, dict[str, Any]]:
    """Compare 60 controls with 120 treated subjects, given 200 historical controls."""
    with pm.Model() as model:
        beta = pm.Beta("beta", 1, 1, shape=2)
        pm.Binomial("current", [60, 120], beta, observed=[18, 24])
        pm.Binomial("historical", 200, beta[0], observed=60)
    return model, {"current": rng.binomial([60, 120], [0.3, 0.2], (count, 2))}


def build_logistic(rng: np.random.Generator, count: int) -> tuple[pm.Model, dict[str, Any]]:
    """Regress 200 current and 400 historical simulated outcomes on five coefficients."""
    truth, outcomes = np.array([0, -0.65, 0.3, -0.3, 0]), {}
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 5, shape=5)
        for name, size, arms in (("historical", 400, 1), ("current", 200, 2)):
            covariates = rng.normal(0, 0.5, (size, 3))
            design = np.column_stack([np.ones(size), np.arange(size) % arms, covariates])
            outcomes[name] = rng.binomial(1, special.expit(design @ truth), (count, size))
            pm.Bernoulli(name, logit_p=design @ beta, observed=outcomes[name][0])
    return model, {"current": outcomes["current"]}


def create_problem(
    model: pm.Model, data: dict[str, Any], target: str
) -> tuple[BorrowingProblem, ModelInputs]:
    """Return the problem of a design, and its trials."""
    roles = assign_data_roles(model, "historical")
    weighted = get_weighted_model(model, roles.build_groups(by_study=True))
    trials = create_trials(weighted, len(data["current"]), data)
    quantity = get_scalar_index(weighted).get_quantity(target, "target")
    gain = GainSettings(quantity, np.full(10, 0.1), 0.1)
    return BorrowingProblem(weighted, roles, trials[:4], 1, gain=gain), trials


def time_rules(
    problem: BorrowingProblem, trials: ModelInputs
) -> Iterator[tuple[str, float, float]]:
    """Yield each rule's CPU seconds to prepare, and its milliseconds per trial at an ESS of 128."""
    for name, (create_rule, count) in RULES.items():
        start = time.process_time()
        prepared = parse_rule(create_rule()).prepare(problem)
        list(prepared.iterate_blocks(trials[:2], 0, Precision(128)))
        ready = time.process_time()
        for block in prepared.iterate_blocks(trials[:count], 1, Precision(128)):
            if block.failed:
                raise RuntimeError(f"{name} failed: {block.diagnoses[0]}")
        yield name, ready - start, 1000 * (time.process_time() - ready) / count


def main() -> None:
    """Print the tables as Markdown."""
    print("## Borrowing rules\n")
    if "PYMC_COMPAT_DATA" in os.environ:
        print("| Call | CPU time (s) | Mean of a0 | Mean treatment effect |\n|---|---|---|---|")
        for row in time_actg():
            print("| {} | {:.1f} | {:.3f} | {:.3f} |".format(*row), flush=True)
    print("\n| Design | Rule | Set-up (s) | Per trial (ms) |\n|---|---|---|---|")
    rng, count = np.random.default_rng(0), max(count for _, count in RULES.values())
    for design, build in {"Two binomial arms": build_two_arms, "Logistic": build_logistic}.items():
        problem, trials = create_problem(*build(rng, count), GAIN_TARGETS[design])
        for row in time_rules(problem, trials):
            print("| {} | {} | {:.1f} | {:.3g} |".format(design, *row), flush=True)


if __name__ == "__main__":
    main()
