"""Calibration of the errors of M, I and FSAE on random pairs: ``python -m benchmarks.calibration``.

The estimator was tuned on the development set. The held-out set has other families and seeds.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

import pymc_compat as pc
from benchmarks.pairs import (
    Array,
    Mixture,
    compute_true_fsae,
    compute_true_measures,
    mix,
    simulate_draws,
    wrap,
)

N_PAIRS = 1000
MAX_SD_RATIO = 200
COLUMNS = {"compat": "M", "gain": "I", "fsae_ref": "FSAE", "fsae_pooled": "FSAE"}

type Generator = np.random.Generator
# The weight, SciPy family, shape parameters, location and scale of each component.
type Components = list[tuple[float, Any, tuple[float, ...], float, float]]


class Families(NamedTuple):
    """Random shapes by name: with a lower bound at 0, other densities, and counts by their mean."""

    bounded: dict[str, Callable[[Generator], Components]]
    unbounded: dict[str, Callable[[Generator], Components]]
    counts: dict[str, Callable[[Generator, float], Mixture]]


class Case(NamedTuple):
    """Simulated draws of a random pair, its description and the true value of each column."""

    reference: Array
    pooled: Array
    description: dict[str, Any]
    truth: dict[str, float]


def draw_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Return a number whose logarithm is uniform."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def define_family(family: Any, *ranges: tuple[float, float]) -> Callable[[Generator], Components]:
    """Return a generator of one component, with log-uniform shape parameters in `ranges`."""
    return lambda rng: [(1.0, family, tuple(draw_log_uniform(rng, *r) for r in ranges), 0.0, 1.0)]


def define_modes(*modes: Callable[[Generator], Components]) -> Callable[[Generator], Components]:
    """Return a generator of mixtures with random weights, scales and separations."""

    def generate(rng: Generator) -> Components:
        weights = rng.dirichlet(np.full(len(modes), 5))
        locations = rng.uniform(1, 9, len(modes)).cumsum()
        return [
            (weight, *mode(rng)[0][1:3], location, draw_log_uniform(rng, 0.4, 1.6))
            for weight, mode, location in zip(weights, modes, locations, strict=True)
        ]

    return generate


def generate_truncated_normal(rng: Generator) -> Components:
    """Return a normal that is truncated below at 0."""
    lower = rng.uniform(-2.5, 1.5)
    return [(1.0, stats.truncnorm, (lower, np.inf), -lower, 1.0)]


def generate_binomial(rng: Generator, mean: float, family: Any = stats.binom) -> Mixture:
    """Return a binomial or a beta-binomial with this mean."""
    size = int(mean / rng.uniform(0.1, 0.9)) + 1
    if family is stats.binom:
        return wrap(family(size, mean / size))
    concentration = draw_log_uniform(rng, 5, 100)
    return wrap(family(size, concentration * mean / size, concentration * (1 - mean / size)))


def generate_negative_binomial(rng: Generator, mean: float) -> Mixture:
    """Return a negative binomial with this mean."""
    size = draw_log_uniform(rng, 1, 30)
    return wrap(stats.nbinom(size, size / (size + mean)))


NORMAL = define_family(stats.norm)
DEVELOPMENT = Families(
    bounded={
        "exponential": define_family(stats.expon),
        "half-normal": define_family(stats.halfnorm),
        "gamma": define_family(stats.gamma, (0.3, 40)),
        "lognormal": define_family(stats.lognorm, (0.1, 1.3)),
        "beta": define_family(stats.beta, (0.5, 20), (0.5, 20)),
        "uniform": define_family(stats.uniform),
        "truncated normal": generate_truncated_normal,
    },
    unbounded={
        "normal": NORMAL,
        "Student t": define_family(stats.t, (1, 30)),
        "Laplace": define_family(stats.laplace),
        "log gamma": define_family(stats.loggamma, (0.5, 20)),
        "two normals": define_modes(NORMAL, NORMAL),
        "three normals": define_modes(NORMAL, NORMAL, NORMAL),
    },
    counts={
        "Poisson": lambda _, mean: wrap(stats.poisson(mean)),
        "binomial": generate_binomial,
        "negative binomial": generate_negative_binomial,
    },
)
HELD_OUT = Families(
    bounded={
        "Weibull": define_family(stats.weibull_min, (0.6, 6)),
        "inverse gamma": define_family(stats.invgamma, (2, 30)),
        "half-Cauchy": define_family(stats.halfcauchy),
        "half-logistic": define_family(stats.halflogistic),
        "Lomax": define_family(stats.lomax, (2, 10)),
        "triangular": define_family(stats.triang, (0.05, 0.95)),
        "truncated exponential": define_family(stats.truncexpon, (0.5, 5)),
        "chi": define_family(stats.chi, (1, 10)),
    },
    unbounded={
        "logistic": define_family(stats.logistic),
        "Gumbel": define_family(stats.gumbel_l),
        "generalised normal": define_family(stats.gennorm, (1, 5)),
        "Johnson SU": define_family(stats.johnsonsu, (0.2, 2), (1, 4)),
        "two Student t": define_modes(*[define_family(stats.t, (3, 20))] * 2),
        "normal and Gumbel": define_modes(NORMAL, define_family(stats.gumbel_r)),
    },
    counts={
        "beta-binomial": lambda rng, mean: generate_binomial(rng, mean, stats.betabinom),
        "geometric": lambda _, mean: wrap(stats.geom(1 / (1 + mean), loc=-1)),
        "zero-inflated Poisson": lambda rng, mean: mix(
            rng.uniform(0.05, 0.5), stats.randint(0, 1), stats.poisson(mean)
        ),
    },
)
SETS = {"Development": (DEVELOPMENT, 1), "Held out": (HELD_OUT, 2)}


def build_mixture(components: Components, shift: float = 0, scale: float = 1) -> Mixture:
    """Return the distribution of ``shift + scale * X``."""
    return Mixture(
        tuple(weight for weight, *_ in components),
        tuple(
            family(*shapes, loc=shift + scale * location, scale=scale * component_scale)
            for _, family, shapes, location, component_scale in components
        ),
        n_points=10_001,
    )


def generate_densities(rng: Generator, families: Families) -> tuple[list[Mixture], dict[str, Any]]:
    """Return a wider and a narrower density, which overlap or share a bound, in random units."""
    has_shared_bound = rng.random() < 0.25
    choices = families.bounded | ({} if has_shared_bound else families.unbounded)
    names = rng.choice(list(choices), 2).tolist()
    if rng.random() < 0.3:
        names[1] = names[0]
    shapes = [choices[name](rng) for name in names]
    probits = np.array([-1.0, 0, 1, rng.normal()])
    wide, narrow = (build_mixture(shape).transform_probits(probits) for shape in shapes)
    # Half the width of the central 68% stands for the SD, which need not exist.
    sd_ratio = draw_log_uniform(rng, 1, MAX_SD_RATIO if rng.random() < 0.5 else 3)
    scale = (wide[2] - wide[0]) / (narrow[2] - narrow[0]) / sd_ratio
    center = wide[3] + rng.normal() * (wide[2] - wide[0]) / 4
    shift = 0 if has_shared_bound else center - scale * narrow[1]
    unit = draw_log_uniform(rng, 1e-3, 1e3)
    origin = 0 if has_shared_bound else unit * rng.choice([0, 0, 10, 1e4]) * rng.normal()
    mixtures = [
        build_mixture(shapes[0], origin, unit),
        build_mixture(shapes[1], origin + unit * shift, unit * scale),
    ]
    return mixtures, {
        "families": names,
        "kind": "shared bound" if has_shared_bound else "densities",
        "sd_ratio": sd_ratio,
        "narrow_sd": unit * (wide[2] - wide[0]) / 2 / sd_ratio,
    }


def generate_counts(rng: Generator, families: Families) -> tuple[list[Mixture], dict[str, Any]]:
    """Return two distributions of counts whose means differ by about a Poisson's SD."""
    names = rng.choice(list(families.counts), 2).tolist()
    mean = draw_log_uniform(rng, 0.5, 200)
    means = mean, mean * np.exp(rng.normal() / np.sqrt(1 + mean))
    mixtures = [families.counts[name](rng, mean) for name, mean in zip(names, means, strict=True)]
    return mixtures, {"families": names, "kind": "counts", "sd_ratio": np.nan}


def generate_cases(families: Families, seed: int, n_pairs: int = N_PAIRS) -> Iterator[Case]:
    """Yield random pairs. The truth of rounded draws is that of the unrounded distributions."""
    for index in range(n_pairs):
        rng = np.random.default_rng([seed, index])
        generate = generate_counts if rng.random() < 0.12 else generate_densities
        mixtures, description = generate(rng, families)
        if rng.random() < 0.25:
            mixtures.reverse()
            description["families"].reverse()
        correlation = rng.choice([0, 0.9])
        draws = [simulate_draws(mixture, rng, 1, correlation)[..., 0] for mixture in mixtures]
        is_rounded = generate is generate_densities and rng.random() < 0.2
        if is_rounded:
            # The step is between 0.01 and 1 SD of the narrower distribution.
            decimals = int(
                np.ceil(-np.log10(description["narrow_sd"] * draw_log_uniform(rng, 0.1, 1)))
            )
            draws = [values.round(decimals) for values in draws]
        truth = *compute_true_measures(*mixtures), *map(compute_true_fsae, mixtures)
        description |= {"correlation": correlation, "is_rounded": is_rounded}
        yield Case(*draws, description, dict(zip(COLUMNS, truth, strict=True)))


def measure_errors(cases: Iterator[Case]) -> pd.DataFrame:
    """Return a row for each estimate that has a true value, with its error in units of its MCSE."""
    rows = []
    for index, case in enumerate(cases):
        summary = pc.summary(case.reference, pooled=case.pooled).iloc[0]
        for column, truth in case.truth.items():
            if np.isfinite(truth):
                estimate = {"value": summary[column], "mcse": summary[f"mcse_{column}"]}
                rows.append(
                    case.description | estimate | {"case": index, "column": column, "truth": truth}
                )
    errors = pd.DataFrame(rows)
    errors["measure"] = errors["column"].map(COLUMNS)
    errors["z"] = (errors["value"] - errors["truth"]).abs() / errors["mcse"]
    return errors


def print_row(label: str, z: pd.Series) -> None:
    """Print the calibration of some estimates."""
    finite = z.dropna()
    print(
        f"| {label} | {len(finite):,} | {z.isna().sum()} | {100 * (finite > 4).mean():.2f} | "
        f"{100 * (finite <= 2).mean():.1f} | {finite.median():.2f} | {finite.max():.1f} |"
    )


def print_table(name: str, errors: pd.DataFrame) -> None:
    """Print the calibration of one set, in all and by stratum."""
    print(f"| {name} | Estimates | Not finite | Over 4 MCSE, % | Within 2, % | Median | Worst |")
    print("|---|" + "--:|" * 6)
    print_row("All", errors["z"])
    strata = {measure: errors["measure"] == measure for measure in COLUMNS.values()} | {
        "Independent draws": errors["correlation"] == 0,
        "Lag-1 correlation 0.9": errors["correlation"] > 0,
        "SD ratio over 10": errors["sd_ratio"] > 10,
        "Shared bound": errors["kind"] == "shared bound",
        "Rounded": errors["is_rounded"],
        "Counts": errors["kind"] == "counts",
    }
    for label, is_member in strata.items():
        print_row(label, errors["z"][is_member])
    print()


def main() -> None:
    """Print the benchmark."""
    print("## Calibration on random pairs\n")
    print(
        f"`python -m benchmarks.calibration`. Each set has {N_PAIRS:,} random pairs, simulated "
        "once with 4 × 1,000 draws a side. Families, shapes, units, offsets and SD ratios (up to "
        f"{MAX_SD_RATIO}) vary. A quarter of the pairs of densities share a bound, and a fifth are "
        "rounded to a step of 0.01 to 1 SD. The truth is by quadrature, before rounding. The "
        "estimator was tuned on the development families; the held-out set has other families and "
        "seeds. The last two columns are of |error| / MCSE. The targets are at most 0.5% over "
        "4 MCSE, at least 92% within 2, and a median of at least 0.45.\n"
    )
    for name, (families, seed) in SETS.items():
        print_table(name, measure_errors(generate_cases(families, seed)))


if __name__ == "__main__":
    main()
