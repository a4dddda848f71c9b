"""Level and power of the verdicts on conflict: ``python -m benchmarks.verdicts``.

Each replicate simulates the data of every study, and 4 x 1,000 independent draws from each
posterior. The replicates are the elements of one vector parameter, so that one call of the public
function analyses them all; each gets its own verdict, without adjustment for the others.
"""

import argparse
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd
from scipy import special, stats

import pymc_compat as pc
from pymc_compat._typing import FloatArray
from pymc_compat.measures.verdicts import SIGNIFICANCE_LEVEL, Verdict, classify_conflicts

DRAW_SHAPE = (4, 1000)
# Replicates per call, which limits the draws in memory to 8 MB per study.
BLOCK_SIZE = 250


class Family(Protocol):
    """A likelihood and a prior. `effect` is 0 for a study that agrees with the others."""

    def simulate_data(
        self, rng: np.random.Generator, shape: tuple[int, int], effect: float
    ) -> FloatArray:
        """Return observations of shape (row, replicate)."""

    def sample_posterior(self, rng: np.random.Generator, data: FloatArray) -> FloatArray:
        """Return draws of shape (chain, draw, replicate)."""


@dataclass(frozen=True)
class Binomial:
    """Events at `rate` times (1 + effect), under a Beta(`prior`, `prior`) prior."""

    rate: float
    prior: float = 0.5

    def simulate_data(
        self, rng: np.random.Generator, shape: tuple[int, int], effect: float
    ) -> FloatArray:
        """Return binary outcomes."""
        return 1.0 * (rng.random(shape) < self.rate * (1 + effect))

    def sample_posterior(self, rng: np.random.Generator, data: FloatArray) -> FloatArray:
        """Return draws of the rate."""
        events = data.sum(axis=0)
        shape = (*DRAW_SHAPE, len(events))
        return rng.beta(self.prior + events, self.prior + len(data) - events, shape)


class LogitNormal(Binomial):
    """Events under a N(0, `prior`²) prior on the log odds."""

    def sample_posterior(self, rng: np.random.Generator, data: FloatArray) -> FloatArray:
        """Return draws of the log odds, by inverting the posterior CDF on a grid."""
        grid = np.linspace(-5 * self.prior - 10, 10, 4001)
        draws = rng.random((*DRAW_SHAPE, data.shape[1]))
        for replicate, events in enumerate(data.sum(axis=0)):
            log_density = events * grid + len(data) * special.log_expit(-grid)
            cdf = special.softmax(log_density - (grid / self.prior) ** 2 / 2).cumsum()
            draws[..., replicate] = np.interp(draws[..., replicate], cdf, grid)
        return draws


class Poisson(Binomial):
    """Counts with mean `rate` times (1 + effect), under a Gamma(`prior`, 0) prior."""

    def simulate_data(
        self, rng: np.random.Generator, shape: tuple[int, int], effect: float
    ) -> FloatArray:
        """Return counts."""
        return 1.0 * rng.poisson(self.rate * (1 + effect), shape)

    def sample_posterior(self, rng: np.random.Generator, data: FloatArray) -> FloatArray:
        """Return draws of the log rate."""
        shape = (*DRAW_SHAPE, data.shape[1])
        return np.log(rng.gamma(self.prior + data.sum(axis=0), 1 / len(data), shape))


class NormalMean:
    """Normal data with mean `effect` and unknown variance, whose mean has a t posterior."""

    def simulate_data(
        self, rng: np.random.Generator, shape: tuple[int, int], effect: float
    ) -> FloatArray:
        """Return measurements."""
        return rng.normal(effect, 1, shape)

    def sample_posterior(self, rng: np.random.Generator, data: FloatArray) -> FloatArray:
        """Return draws of the mean."""
        errors = rng.standard_t(len(data) - 1, (*DRAW_SHAPE, data.shape[1]))
        return data.mean(axis=0) + stats.sem(data) * errors


class NormalVariance:
    """Normal data with SD 1 + effect, whose variance has an inverse gamma posterior."""

    def simulate_data(
        self, rng: np.random.Generator, shape: tuple[int, int], effect: float
    ) -> FloatArray:
        """Return measurements."""
        return rng.normal(0, 1 + effect, shape)

    def sample_posterior(self, rng: np.random.Generator, data: FloatArray) -> FloatArray:
        """Return draws of the variance."""
        shape = (*DRAW_SHAPE, data.shape[1])
        return len(data) * data.var(axis=0) / rng.chisquare(len(data) - 1, shape)


class UniformBound:
    """Uniform data on (0, 1 + effect), whose upper bound has a Pareto posterior."""

    def simulate_data(
        self, rng: np.random.Generator, shape: tuple[int, int], effect: float
    ) -> FloatArray:
        """Return measurements."""
        return rng.uniform(0, 1 + effect, shape)

    def sample_posterior(self, rng: np.random.Generator, data: FloatArray) -> FloatArray:
        """Return draws of the bound."""
        return data.max(axis=0) * (1 + rng.pareto(len(data), (*DRAW_SHAPE, data.shape[1])))


@dataclass(frozen=True)
class Setting:
    """Studies of these `sizes`. For the power, the last one has `effect`."""

    name: str
    family: Family
    sizes: Sequence[int]
    effect: float
    is_held_out: bool = False


PAIR_SETTINGS = [
    Setting("Rate 1.6%, Jeffreys", Binomial(0.016), (100, 400), 4),
    Setting("Rate 3%, Jeffreys", Binomial(0.03), (400, 100), 2),
    Setting("Rate 30%, Jeffreys", Binomial(0.3), (10, 10), 1.8),
    Setting("Rate 0.5%, uniform", Binomial(0.005, 1), (100, 400), 9),
    Setting("Rate 0.5%, uniform", Binomial(0.005, 1), (20, 2000), 59),
    Setting("Rate 1%, N(0, 10²) log odds", LogitNormal(0.01, 10), (100, 400), 5),
    Setting("Normal mean", NormalMean(), (10, 10), 1.3),
    Setting("Normal mean", NormalMean(), (30, 10), 1),
    Setting("Normal variance", NormalVariance(), (5, 20), 2),
    Setting("Rate 4%, Jeffreys", Binomial(0.04), (60, 150), 3),
    Setting("Rate 1.2%, uniform", Binomial(0.012, 1), (250, 250), 4),
    Setting("Rate 2%, N(0, 2.5²) log odds", LogitNormal(0.02, 2.5), (150, 150), 4),
    Setting("Log Poisson rate 0.2", Poisson(0.2), (15, 40), 3),
    Setting("Normal mean", NormalMean(), (6, 12), 1.5),
    Setting("Normal variance", NormalVariance(), (12, 6), 1.5),
    Setting("Uniform bound", UniformBound(), (6, 10), 1),
    Setting("Rate 8%, Jeffreys", Binomial(0.08), (25, 60), 3, True),
    Setting("Rate 0.8%, uniform", Binomial(0.008, 1), (150, 600), 7, True),
    Setting("Rate 1.5%, N(0, 5²) log odds", LogitNormal(0.015, 5), (200, 300), 3, True),
    Setting("Log Poisson rate 0.5", Poisson(0.5), (8, 8), 2.5, True),
    Setting("Normal mean", NormalMean(), (15, 8), 1.3, True),
    Setting("Normal variance", NormalVariance(), (8, 14), 2, True),
]
STUDY_SETTINGS = [
    Setting("Rate 1%, Jeffreys", Binomial(0.01), [300] * 8, 3),
    Setting("Rate 1.7%, Jeffreys", Binomial(0.017), [300] * 8, 2),
    Setting("Rate 0.5%, uniform", Binomial(0.005, 1), (20, 50, 100, 2000, 1000, 300), 4),
    Setting("Rate 30%, Jeffreys", Binomial(0.3), [10] * 5, 1.8),
    Setting("Rate 1%, N(0, 10²) log odds", LogitNormal(0.01, 10), [300] * 6, 3),
    Setting("Rate 2.5%, Jeffreys", Binomial(0.025), (40, 80, 400, 250, 150), 3, True),
    Setting("Rate 2%, N(0, 2.5²) log odds", LogitNormal(0.02, 2.5), (60, 300, 200, 120), 4, True),
    Setting("Log Poisson rate 0.2", Poisson(0.2), (10, 15, 40, 30, 25, 20), 3, True),
    Setting("Normal mean", NormalMean(), [4] * 7, 4, True),
    Setting("Normal variance", NormalVariance(), (4, 12, 8, 5, 6), 2.5, True),
    Setting("Uniform bound", UniformBound(), [6] * 4, 1, True),
]


def classify_pairs(
    setting: Setting, rng: np.random.Generator, data: list[FloatArray]
) -> pd.DataFrame:
    """Return the outcomes of `summary`, with the second study as `other` and within `pooled`."""
    reference, other, pooled = (
        setting.family.sample_posterior(rng, rows) for rows in (*data, np.concatenate(data))
    )
    outcomes = {}
    for role, fit in {"pooled": pooled, "other": other}.items():
        table = pc.summary(reference, **{role: fit})
        verdicts = classify_conflicts(table, adjust=False)
        outcomes[f"{role}: p < 0.05"] = table["conflict_p"] < SIGNIFICANCE_LEVEL
        outcomes[f"{role}: conflict"] = verdicts == Verdict.CONFLICT
    return pd.DataFrame(outcomes)


def classify_studies(
    setting: Setting, rng: np.random.Generator, data: list[FloatArray]
) -> pd.DataFrame:
    """Return the outcomes of `compare_studies`."""
    fits = {
        f"study {index}": setting.family.sample_posterior(rng, rows)
        for index, rows in enumerate(data)
    }
    overall = pc.compare_studies(fits).overall
    return pd.DataFrame(
        {
            "borderline": overall["verdict"] == Verdict.BORDERLINE,
            "conflict": overall["verdict"].isin(["outlier", "heterogeneous"]),
            "outlier": overall["outlier"] != "",
            "last is outlier": overall["outlier"] == list(fits)[-1],
        }
    )


def estimate_rates(setting: Setting, effect: float, replicate_count: int, seed: int) -> pd.Series:
    """Return the percentage of replicates with each outcome."""
    key = zlib.crc32(f"{setting.name} {setting.sizes} {effect}".encode())
    rng = np.random.default_rng([seed, key])
    classify = classify_pairs if len(setting.sizes) == 2 else classify_studies
    effects = [0] * (len(setting.sizes) - 1) + [effect]
    blocks = []
    for start in range(0, replicate_count, BLOCK_SIZE):
        block_size = min(BLOCK_SIZE, replicate_count - start)
        data = [
            setting.family.simulate_data(rng, (size, block_size), study_effect)
            for size, study_effect in zip(setting.sizes, effects, strict=True)
        ]
        blocks.append(classify(setting, rng, data))
    return 100 * pd.concat(blocks).mean()


def main() -> None:
    """Print one table for pairs of studies and one for many studies."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=1000, help="a quarter for the power")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for settings, power_columns in (
        (PAIR_SETTINGS, ["pooled: conflict", "other: conflict", "other: p < 0.05"]),
        (STUDY_SETTINGS, ["conflict", "last is outlier"]),
    ):
        rows = []
        for setting in settings:
            level = estimate_rates(setting, 0, arguments.replicates, arguments.seed)
            power = estimate_rates(
                setting, setting.effect, arguments.replicates // 4, arguments.seed
            )
            rows.append(
                {"setting": setting.name, "sizes": setting.sizes, "held out": setting.is_held_out}
                | level.drop("last is outlier", errors="ignore").to_dict()
                | {"effect": setting.effect}
                | power[power_columns].add_prefix("power, ").to_dict()
            )
        print(pd.DataFrame(rows).to_string(index=False, float_format="{:.1f}".format), flush=True)


if __name__ == "__main__":
    main()
