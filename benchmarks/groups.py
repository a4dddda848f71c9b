"""Accuracy, error rates and speed of `compare_groups`: ``python -m benchmarks.groups``.

All data are simulated, unless ``--radon`` names the radon table of Gelman and Hill (2007).
Times are CPU seconds. The sections ``flags`` and ``power`` take minutes, and run only if named.
"""

import argparse
import logging
import resource
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import pymc_compat as pc
from benchmarks import mixed_models
from pymc_compat._typing import FloatArray
from pymc_compat.numerics.batch_means import N_BATCHES

ESTIMATES = ["compat", "conflict_p", "gain", "shift", "sd_ratio"]
LEVEL, GROUP_COUNT, GROUP_SIZE, TRIAL_COUNT = 0.05, 8, 6, 50
LABELS = np.repeat(np.arange(GROUP_COUNT), GROUP_SIZE)
# The data sets to which the exact test is applied; `compare_groups` analyzes the first few.
POOL_SIZE = 20_000
# Without a planted group, it analyzes only one in so many of those far from the exact test's flag.
NEAR_FLAG_P, SUBSAMPLING_STEP = 0.25, 10
TIMED_REFITS = 2


def compare_quietly(model: pm.Model, labels: Any, **options: Any) -> pc.GroupComparison:
    """Compare the groups of the variable ``y``."""
    return pc.compare_groups(
        model, {"y": labels}, **{"random_seed": 1, "progressbar": False, **options}
    )


def sample_quietly(model: pm.Model, **options: Any) -> Any:
    """Run `pm.sample` with four chains in this process."""
    return pm.sample(
        model=model,
        chains=4,
        cores=1,
        random_seed=1,
        progressbar=False,
        compute_convergence_checks=False,
        **options,
    )


def get_cpu_time() -> float:
    """Return the CPU time of this process and of its finished children, such as compilers."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def simulate_counties(county_count: int) -> pd.DataFrame:
    """Return a table like the radon data, with about 11 houses in a county."""
    rng = np.random.default_rng(county_count)
    county = np.repeat(
        np.arange(county_count), np.ceil(rng.lognormal(1.8, 1, county_count)).astype(int)
    )
    floor = 1.0 * (rng.random(len(county)) < 0.17)
    mean = rng.normal(1.5, 0.3, county_count)[county] - 0.7 * floor
    return pd.DataFrame(
        {"county_code": county, "floor": floor, "log_radon": rng.normal(mean, 0.73)}
    )


def build_radon_model(data: pd.DataFrame, is_hierarchical: bool) -> pm.Model:
    """Regress log radon on the floor, with one intercept or one for each county."""
    county = pd.factorize(data["county_code"])[0]
    with pm.Model() as model:
        mean = pm.Normal("mu", 0, 10) + pm.Normal("slope", 0, 10) * data["floor"].to_numpy()
        if is_hierarchical:
            mean += (pm.HalfNormal("tau", 1) * pm.Normal("z", shape=int(county.max()) + 1))[county]
        pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=data["log_radon"].to_numpy())
    return model


def measure_conjugate_errors() -> pd.DataFrame:
    """Return the errors in MCSEs against exact posteriors, for 30 groups of unequal size."""
    rng, rows = np.random.default_rng(0), {}
    sizes = np.ceil(rng.lognormal(2.5, 1, 30)).astype(int)
    for name in ("normal", "binomial", "Poisson"):
        with pm.Model() as model:
            if name == "normal":
                totals = rng.normal(0, np.sqrt(sizes))
                pm.Normal("y", sizes * pm.Normal("x", 0, 10), np.sqrt(sizes), observed=totals)
                exact = lambda y, n: stats.norm(y / (n + 0.01), (n + 0.01) ** -0.5)  # noqa: E731
            elif name == "binomial":
                totals = rng.binomial(sizes, 0.2)
                pm.Binomial("y", sizes, pm.Beta("x", 2, 2), observed=totals)
                exact = lambda y, n: stats.beta(2 + y, 2 + n - y)  # noqa: E731
            else:
                totals = rng.poisson(0.1 * sizes)
                pm.Poisson("y", sizes * pm.Gamma("x", 2, 1), observed=totals)
                exact = lambda y, n: stats.gamma(2 + y, scale=1 / (1 + n))  # noqa: E731
        actual = compare_quietly(model, range(len(sizes))).summary()
        full = exact(totals.sum(), sizes.sum())
        expected = []
        for total, size in zip(totals, sizes, strict=True):
            rest = exact(totals.sum() - total, sizes.sum() - size)
            expected.append(_summarize_fits(exact(total, size), rest, full))
        rows[name] = _summarize_errors(actual, pd.concat(expected))
    return pd.DataFrame(rows).T


def _summarize_fits(alone: Any, rest: Any, full: Any, **options: Any) -> pd.DataFrame:
    """Return the columns of `compare_groups` from three separate fits."""
    table = pc.summary(rest, alone, same_data=False, **options)
    nested = pc.summary(rest, pooled=full, **options)
    names = [prefix + name for name in ESTIMATES[2:] for prefix in ("", "mcse_")]
    return pd.DataFrame(table).assign(**nested[names])


def _summarize_errors(actual: pd.DataFrame, expected: pd.DataFrame) -> dict[str, float]:
    mcse_names = [f"mcse_{name}" for name in ESTIMATES]
    mcses = np.hypot(actual[mcse_names].to_numpy(), expected[mcse_names].to_numpy())
    errors = np.abs(actual[ESTIMATES].to_numpy() - expected[ESTIMATES].to_numpy()) / (mcses + 1e-9)
    return {
        "estimates": np.isfinite(errors).sum(),
        "beyond 4 MCSE": (errors > 4).sum(),
        **dict(zip(ESTIMATES, np.fmax.reduce(errors, axis=0), strict=True)),
    }


def measure_speed(data: pd.DataFrame, models: list[str]) -> pd.DataFrame:
    """Time the comparison against a loop of refits, and check it against the timed ones."""
    rows, counties = {}, data["county_code"].value_counts().index
    for name in sorted({"normal", "hierarchical"} & {*models}, reverse=True):
        is_hierarchical = name == "hierarchical"
        start = get_cpu_time()
        model = build_radon_model(data, is_hierarchical)
        summary = compare_quietly(model, data["county_code"]).summary()
        seconds = get_cpu_time() - start
        # This fit also fills PyTensor's cache, so that the timed ones are typical of a loop.
        full = sample_quietly(model)
        names = [rv.name for rv in model.free_RVs if rv.name != "z"]
        refit_seconds, actual, expected, effect_errors = np.zeros(2), [], [], []
        for county in counties[:: len(counties) // 4][:TIMED_REFITS]:
            fits, is_member = [], data["county_code"] == county
            for index, rows_used in enumerate((is_member, ~is_member)):
                start = get_cpu_time()
                fits.append(sample_quietly(build_radon_model(data[rows_used], is_hierarchical)))
                refit_seconds[index] += (get_cpu_time() - start) * len(counties) / TIMED_REFITS
            expected.append(_summarize_fits(*fits, full, var_names=names).loc[names])
            county_rows = summary.xs(county, level="group")
            actual.append(county_rows.loc[names])
            if is_hierarchical:
                (effect,) = county_rows.index.difference(names)
                effect_errors.append(
                    _compute_effect_error(county_rows.loc[effect], fits[1], data[is_member])
                )
        shared = summary.loc[names, "diagnosis"]
        rows[name] = {
            "compare_groups": seconds,
            "rest refits": refit_seconds[1],
            "all refits": refit_seconds.sum(),
            "ratio to rest": refit_seconds[1] / seconds,
            "ratio to all": refit_seconds.sum() / seconds,
            "shared rows": len(shared),
            "uncertain signs": shared.map(lambda text: "sign of gain" in text).sum(),
        } | _summarize_errors(pd.concat(actual), pd.concat(expected))
        rows[name]["own effect's conflict_p"] = max(effect_errors, default=np.nan)
    return pd.DataFrame(rows).T


def _compute_effect_error(row: pd.Series, rest: Any, county: pd.DataFrame) -> float:
    """Return the error in MCSEs of an own effect's p-value, against a refit without its county."""
    draws = rest["posterior"]
    residual = county["log_radon"].mean() - draws["mu"] - draws["slope"] * county["floor"].mean()
    tails = stats.norm.cdf(residual / np.hypot(draws["tau"], draws["sigma"] / len(county) ** 0.5))
    expected = 1 - abs(2 * tails.mean() - 1)
    mcse = np.hypot(
        2 * stats.sem(tails.reshape(N_BATCHES, -1).mean(axis=1)), row["mcse_conflict_p"]
    )
    return float(abs(row["conflict_p"] - expected) / mcse)


def measure_mixed_model_errors() -> pd.DataFrame:
    """Return the largest errors in MCSEs against quadrature, for hierarchical models."""
    rows = {}
    for name, case in mixed_models.CASES.items():
        errors = mixed_models.measure_errors(case, seed=0)
        sizes = errors["error"].abs()
        rows[name] = {"estimates": len(sizes), "beyond 4 MCSE": (sizes > 4).sum()}
        rows[name] |= sizes.groupby(errors["column"], sort=False).max().to_dict()
    return pd.DataFrame(rows).T


def measure_scaling(models: list[str], group_counts: list[int]) -> pd.DataFrame:
    """Return the time of a call with default settings, and the process's peak memory so far."""
    rows = {}
    for name in sorted({"normal", "hierarchical"} & {*models}, reverse=True):
        # The first count is run twice, and the run that loads the compiled code is overwritten.
        for count in (group_counts[0], *group_counts):
            data = simulate_counties(count)
            model, start = build_radon_model(data, name == "hierarchical"), get_cpu_time()
            result = compare_quietly(model, data["county_code"])
            seconds = get_cpu_time() - start
            rows[f"{name}, {count:,} groups"] = {
                "rows": len(data),
                "seconds": seconds,
                "ms per group": 1000 * seconds / count,
                "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
                "refits": (result.by_group["method"] != "reweighting").sum(),
            }
    return pd.DataFrame(rows).T


class Scenario(NamedTuple):
    """A simulator of data with group 0 planted or not, their model, and exact p-values by group."""

    simulate: Callable[[np.random.Generator, bool], FloatArray]
    build: Callable[[FloatArray], pm.Model]
    compute_p_values: Callable[[FloatArray], FloatArray]


def _build_normal_model(y: FloatArray, is_hierarchical: bool = False) -> pm.Model:
    with pm.Model() as model:
        mean = pm.Normal("mu", 0, 10)
        if is_hierarchical:
            mean += (pm.HalfNormal("tau", 2) * pm.Normal("z", shape=GROUP_COUNT))[LABELS]
        pm.Normal("y", mean, pm.HalfNormal("sigma", 5), observed=y.ravel())
    return model


def _build_binomial_model(y: FloatArray) -> pm.Model:
    with pm.Model() as model:
        pm.Binomial("y", TRIAL_COUNT, pm.Beta("rate", 1, 1), observed=y)
    return model


def _simulate_normal(rng: np.random.Generator, tau: float, shift: float) -> FloatArray:
    means = rng.normal(0, tau, (POOL_SIZE, GROUP_COUNT, 1))
    means[:, 0] = shift if shift else means[:, 0]
    return np.asarray(rng.normal(1 + means, 1, (POOL_SIZE, GROUP_COUNT, GROUP_SIZE)))


def _compute_two_sided(distribution: Any, statistic: FloatArray) -> FloatArray:
    return np.asarray(2 * np.minimum(distribution.cdf(statistic), distribution.sf(statistic)))


def _test_normal_groups(y: FloatArray, is_hierarchical: bool = False) -> FloatArray:
    """Combine the independent t test of a group's mean and F test of its variance."""
    means, own = y.mean(axis=2), GROUP_SIZE * y.var(axis=2)
    differences = (means - means.mean(axis=1, keepdims=True)) * GROUP_COUNT / (GROUP_COUNT - 1)
    contrast = GROUP_SIZE * differences**2 * (GROUP_COUNT - 1) / GROUP_COUNT
    between = GROUP_SIZE * GROUP_COUNT * means.var(axis=1, keepdims=True) - contrast
    within, own_df = own.sum(axis=1, keepdims=True) - own, GROUP_SIZE - 1
    between_df, within_df = GROUP_COUNT - 2, (GROUP_COUNT - 1) * own_df
    if not is_hierarchical:
        within, within_df = within + between, within_df + between_df
        between, between_df = within + own, within_df + own_df
    mean_p = stats.f.sf(contrast / (between / between_df), 1, between_df)
    variance_p = _compute_two_sided(stats.f(own_df, within_df), own / own_df / (within / within_df))
    if is_hierarchical:
        return np.minimum(2 * np.minimum(mean_p, variance_p), np.maximum(mean_p, variance_p))
    return np.asarray(stats.chi2.sf(-2 * np.log(mean_p * variance_p), 4))


def _test_binomial_groups(y: FloatArray) -> FloatArray:
    """Apply Fisher's exact test, with twice the smaller tail."""
    table = np.stack(np.broadcast_arrays(y, y.sum(axis=1, keepdims=True)), axis=-1).reshape(-1, 2)
    pairs, indices = np.unique(table, axis=0, return_inverse=True)
    counts = stats.hypergeom(GROUP_COUNT * TRIAL_COUNT, pairs[:, 1], TRIAL_COUNT)
    p_values = 2 * np.minimum(counts.cdf(pairs[:, 0]), counts.sf(pairs[:, 0] - 1))
    return np.asarray(p_values[indices].reshape(y.shape))


SCENARIOS = {
    "normal": Scenario(
        lambda rng, is_planted: _simulate_normal(rng, 0, 1.6 * is_planted),
        _build_normal_model,
        _test_normal_groups,
    ),
    "binomial": Scenario(
        lambda rng, is_planted: np.asarray(
            rng.binomial(
                TRIAL_COUNT,
                0.1 + 0.17 * is_planted * np.eye(GROUP_COUNT)[0],
                (POOL_SIZE, GROUP_COUNT),
            )
        ),
        _build_binomial_model,
        _test_binomial_groups,
    ),
    "hierarchical": Scenario(
        lambda rng, is_planted: _simulate_normal(rng, 0.5, 3.2 * is_planted),
        lambda y: _build_normal_model(y, is_hierarchical=True),
        lambda y: _test_normal_groups(y, is_hierarchical=True),
    ),
}


def measure_flag_rates(is_planted: bool, count: int, names: list[str]) -> pd.DataFrame:
    """Return how often any group is flagged, or the planted one, in `count` data sets."""
    rows = {}
    for name in names:
        scenario, tested = SCENARIOS[name], slice(1 if is_planted else None)
        pool = scenario.simulate(np.random.default_rng([2, is_planted]), is_planted)
        exact_p = GROUP_COUNT * scenario.compute_p_values(pool)[:, tested].min(axis=1)
        exact, is_near = exact_p < LEVEL, (exact_p[:count] < NEAR_FLAG_P) | is_planted
        weights = np.where(
            is_near, 1, SUBSAMPLING_STEP * (np.arange(count) % SUBSAMPLING_STEP == 0)
        )
        labels = LABELS if pool.ndim == 3 else range(GROUP_COUNT)
        flags, has_other_flag, has_other_verdict = np.zeros((3, count), bool)
        for index in np.flatnonzero(weights).tolist():
            model = scenario.build(pool[index])
            table = compare_quietly(model, labels, draws=250, random_seed=index).by_group
            is_flagged = table["conflict_p_adjusted"].to_numpy() < LEVEL
            flags[index], has_other_flag[index] = is_flagged[tested].any(), is_flagged[1:].any()
            has_other_verdict[index] = (table["verdict"].iloc[1:] == "conflict").any()
        # The exact test's rate in the whole pool is a control variate.
        differences = weights * (1.0 * flags - exact[:count])
        # The last term keeps the error positive when the two tests happen to agree every time.
        error = np.linalg.norm([stats.sem(differences), stats.sem(exact), 1 / count])
        rows[name] = {
            "data sets": count,
            "analyzed": np.count_nonzero(weights),
            "flagged": flags.sum(),
            "flagged by the exact test": exact[:count].sum(),
            "rate, %": f"{100 * (exact.mean() + differences.mean()):.1f} ± {100 * error:.1f}",
            "exact test's rate, %": 100 * exact.mean(),
        }
        if is_planted:
            rows[name]["another has adjusted p < 0.05"] = has_other_flag.sum()
            rows[name]["another has the verdict"] = has_other_verdict.sum()
    return pd.DataFrame(rows).T


def _format_cell(value: Any) -> str:
    if isinstance(value, str):
        return value
    return "" if np.isnan(value) else f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"


def main() -> None:
    """Print the tables of the chosen sections as Markdown."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=["scaling", "accuracy", "mixed", "speed"])
    parser.add_argument("--radon", help="a CSV file with county_code, floor and log_radon")
    parser.add_argument("--data-sets", type=int, default=200)
    parser.add_argument("--groups", type=int, nargs="+", default=[8, 60, 250])
    parser.add_argument("--models", nargs="+", default=list(SCENARIOS), choices=SCENARIOS)
    options = parser.parse_args()
    logging.getLogger("pymc").setLevel(logging.ERROR)
    radon = pd.read_csv(options.radon) if options.radon else simulate_counties(85)
    sections: dict[str, Callable[[], pd.DataFrame]] = {
        "scaling": lambda: measure_scaling(options.models, options.groups),
        "accuracy": measure_conjugate_errors,
        "mixed": measure_mixed_model_errors,
        "speed": lambda: measure_speed(radon, options.models),
        "flags": lambda: measure_flag_rates(False, options.data_sets, options.models),
        "power": lambda: measure_flag_rates(True, options.data_sets, options.models),
    }
    for name in options.sections:
        start, table = get_cpu_time(), sections[name]().map(_format_cell)
        print(f"\n{name} ({get_cpu_time() - start:.0f} s)\n")
        for cells in (["Model", *table], ["---"] * (table.shape[1] + 1), *table.itertuples()):
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
