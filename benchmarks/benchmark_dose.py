"""The coverage and the speed of benchmark dose limits: ``python -m benchmarks.benchmark_dose``."""

import argparse
import itertools
import json
import subprocess
import time

import numpy as np
import pandas as pd
import pymc as pm
from scipy import optimize, special, stats

import pymc_compat as pc
from pymc_compat._typing import FloatArray
from pymc_compat.models.dose_response.averaging import add_response_curve
from pymc_compat.models.dose_response.shapes import SHAPES

# Doses and animals per group.
LAYOUTS = [
    ([0, 10, 100], 50),
    ([0, 50, 100], 10),
    ([0, 25, 50, 100], 50),
    ([0, 10, 30, 100], 20),
    ([0, 3, 10, 30, 100], 10),
    ([0, 6, 12, 25, 50, 100], 100),
]
ALL_DOSES = np.unique(np.concatenate([doses for doses, _ in LAYOUTS])).astype(float)
# The posteriors are computed without the engine, which takes about 2 s for each bioassay.
PRIOR_DRAW_COUNT, MAX_LOG_LIKELIHOOD_DROP = 30_000, 25
# The priors were chosen on other backgrounds and top risks.
BACKGROUNDS, TOP_EXTRA_RISKS = (0.005, 0.03, 0.15), (0.4, 0.8)
TRUE_SHAPES = ("logistic", "quantal_linear", "log_logistic", "weibull")
BIOASSAY_COUNT = 200
# The logistic model alone is judged on random designs, on none of which its priors were chosen.
LOGISTIC_DESIGN_COUNT, LOGISTIC_BIOASSAY_COUNT = 300, 4000
# Doses, events and trials.
TIMED_BIOASSAYS = {
    "EPA test data": [[0, 50, 100, 150, 200], [0, 5, 30, 65, 90], [100] * 5],
    "Four groups": [[0, 1.96, 5.69, 29.75], [5, 1, 3, 14], [75, 49, 50, 49]],
}
# pybmds needs an older pandas, and so runs in an environment of its own.
PYBMDS_SCRIPT = """
import json, sys, time
import pybmds

doses, events, trials = json.loads(sys.argv[1])
start = time.process_time()
session = pybmds.Session(pybmds.DichotomousDataset(doses=doses, incidences=events, ns=trials))
session.add_default_bayesian_models()
session.execute()
result = session.model_average.results
print(json.dumps([time.process_time() - start, result.bmd, result.bmdl]))
"""


def compute_true_risks(shape: str, background: float, top: float, doses: FloatArray) -> FloatArray:
    """Return the risks of a curve with extra risk `top` at dose 100."""
    x = np.asarray(doses) / 100
    if shape == "logistic":
        low, high = special.logit([background, background + (1 - background) * top])
        return special.expit(low + (high - low) * x)
    if shape == "log_logistic":
        return background + (1 - background) * top * x**1.5 / (top * x**1.5 + 1 - top)
    return 1 - (1 - background) * (1 - top) ** (x if shape == "quantal_linear" else x**2.5)


def find_true_dose(shape: str, background: float, top: float) -> float:
    """Return the dose at 10% extra risk."""
    target = 0.1 + 0.9 * background
    return optimize.brentq(lambda x: compute_true_risks(shape, background, top, x) - target, 0, 100)


def compute_profile_limits(doses: FloatArray, size: int, events: FloatArray) -> FloatArray:
    """Return the logistic model's one-sided 95% profile likelihood limits, on a grid."""
    bmd, intercept = np.geomspace(0.2, 5000, 500), np.linspace(-30, 3, 331)[:, None]
    slope = (special.logit(0.1 + 0.9 * special.expit(intercept)) - intercept) / bmd
    log_odds = intercept[..., None] + slope[..., None] * doses
    log_normalizer = size * np.logaddexp(0, log_odds).sum(axis=-1)
    profiles = np.array([(log_odds @ row - log_normalizer).max(axis=0) for row in events])
    is_inside = profiles >= profiles.max(axis=1, keepdims=True) - stats.chi2.ppf(0.9, 1) / 2
    return bmd[is_inside.argmax(axis=1)]


def draw_from_priors(seed: int) -> tuple[FloatArray, FloatArray]:
    """Return the risks at `ALL_DOSES` and the BMD, for `PRIOR_DRAW_COUNT` draws of each shape."""
    data, draws = pd.DataFrame({"dose": ALL_DOSES, "events": 0, "trials": 1}), []
    for shape in SHAPES:
        model = pc.models.benchmark_dose(data, shape=shape)
        add_response_curve(model, shape, ALL_DOSES)
        draws.append(pm.draw([model["response"], model["bmd"]], PRIOR_DRAW_COUNT, seed))
    risks, bmd = map(np.concatenate, zip(*draws, strict=True))
    return risks.clip(1e-12, 1 - 1e-12), bmd


def compute_limits(
    log_odds: FloatArray, log_normalizers: FloatArray, bmd: FloatArray, events: FloatArray
) -> FloatArray:
    """Return the BMDL of each row of `events`, by weighting prior draws with the likelihood."""
    typical = log_odds @ events.mean(axis=0) + log_normalizers
    (rows,) = np.nonzero(typical > typical.max() - MAX_LOG_LIKELIHOOD_DROP)
    rows = rows[bmd[rows].argsort()]
    distinct, indices = np.unique(events, axis=0, return_inverse=True)
    weights = special.softmax(distinct @ log_odds[rows].T + log_normalizers[rows], axis=1)
    limits = bmd[rows][(weights.cumsum(axis=1) >= 0.05).argmax(axis=1)]
    return np.minimum(limits[indices], ALL_DOSES.max())


def create_prior_table(
    risks: FloatArray, bmd: FloatArray, doses: list[int], size: int
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the first three arguments of `compute_limits` for one layout."""
    risks = risks[:, ALL_DOSES.searchsorted(doses)]
    return special.logit(risks), size * np.log1p(-risks).sum(axis=1), bmd


def measure_coverage(risks: FloatArray, bmd: FloatArray, rng: np.random.Generator) -> pd.DataFrame:
    """Return the coverage of the averaged BMDL, and the logistic one over the profile limit."""
    rows = {}
    for dose_list, size in LAYOUTS:
        doses, prior = np.array(dose_list, float), create_prior_table(risks, bmd, dose_list, size)
        for curve in itertools.product(TRUE_SHAPES, BACKGROUNDS, TOP_EXTRA_RISKS):
            shape = (BIOASSAY_COUNT, len(doses))
            events = rng.binomial(size, compute_true_risks(*curve, doses), shape)
            row = {"average": np.mean(compute_limits(*prior, events) <= find_true_dose(*curve))}
            if curve[0] == "logistic":
                limits = compute_limits(*(x[:PRIOR_DRAW_COUNT] for x in prior), events[:25])
                profile = np.minimum(compute_profile_limits(doses, size, events[:25]), doses.max())
                row["ratio"] = np.median(limits / profile)
            rows[str(dose_list), *curve] = row
    return pd.DataFrame(rows).T


def measure_logistic_coverage(
    doses: FloatArray, size: int, background: float, top: float, rng: np.random.Generator
) -> float:
    """Return the coverage of the logistic model's BMDL, with posteriors by quadrature.

    The likelihood factors over the intercept and the slope, so each posterior probability is a
    bilinear form. The grid is uniform in the intercept, and in the asinh of a third of the slope.
    """
    risks, x = compute_true_risks("logistic", background, top, doses), doses / doses.max()
    deviations = rng.binomial(size, risks, (LOGISTIC_BIOASSAY_COUNT, len(x))) - size * risks

    def compute_expected_likelihood(intercept: FloatArray, slope: FloatArray) -> FloatArray:
        log_odds = intercept[:, None, None] + slope[:, None] * x
        values = size * (log_odds @ risks - np.logaddexp(0, log_odds).sum(axis=-1))
        return np.exp(values - values.max())

    intercept, coordinate = np.linspace(-40, 6, 150), np.linspace(-4, 7, 150)
    is_inside = compute_expected_likelihood(intercept, 3 * np.sinh(coordinate)) > np.exp(-30)
    intercept, coordinate = (
        np.linspace(inside[0] - margin, inside[-1] + margin, 200)
        for inside, margin in [
            (intercept[is_inside.any(axis=1)], 0.3),
            (coordinate[is_inside.any(axis=0)], 0.1),
        ]
    )
    slope = 3 * np.sinh(coordinate)
    masses = compute_expected_likelihood(intercept, slope) * np.cosh(coordinate)
    masses *= stats.t.pdf(intercept[:, None], 3, scale=1.5)
    masses *= stats.jf_skew_t.pdf(intercept[:, None] + slope, 2, 0.5, scale=1.5)
    increase = special.logit(0.1 + 0.9 * special.expit(intercept)) - intercept
    boundary = np.arcsinh(increase * doses.max() / find_true_dose("logistic", background, top) / 3)
    is_below_truth = np.clip((coordinate - boundary[:, None]) / np.ptp(coordinate[:2]) + 0.5, 0, 1)
    rows = special.softmax(np.outer(deviations.sum(axis=1), intercept), axis=1)
    columns = special.softmax(np.outer(deviations @ x, slope), axis=1)
    below, total = (np.vecdot(rows @ m, columns) for m in (masses * is_below_truth, masses))
    return float(np.mean(below >= 0.05 * total))


def draw_design(rng: np.random.Generator) -> tuple[FloatArray, int, float, float]:
    """Return random doses, a group size, a background and the top dose's extra risk."""
    count = rng.integers(3, 7)
    geometric = np.r_[0, 100 * rng.uniform(2, 5) ** np.arange(2.0 - count, 1)]
    doses = geometric if rng.random() < 0.7 else np.linspace(0, 100, count)
    background = 0.001 + 0.199 * rng.random() ** 2
    return doses, round(10 ** rng.uniform(1, 2)), background, rng.uniform(0.15, 0.99)


def compare_with_engine(
    risks: FloatArray, bmd: FloatArray, count: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Return the engine's BMDL over that from prior draws, for `count` simulated bioassays."""
    rows = []
    for doses, size in itertools.islice(itertools.cycle(LAYOUTS), count):
        curve = map(rng.choice, (TRUE_SHAPES, BACKGROUNDS, TOP_EXTRA_RISKS))
        events = rng.binomial(size, compute_true_risks(*curve, np.array(doses)))
        data = pd.DataFrame({"dose": doses, "events": events, "trials": size})
        limits = pc.estimate_benchmark_dose(data, random_seed=rng, progressbar=False).summary()
        prior = create_prior_table(risks, bmd, doses, size)
        logistic_prior = (x[:PRIOR_DRAW_COUNT] for x in prior)
        rows.append(
            {
                name: limits.loc[name, "bmdl"] / compute_limits(*table, events[None])[0]
                for name, table in [("average", prior), ("logistic", logistic_prior)]
            }
        )
    return pd.DataFrame(rows)


def print_timings(pybmds_python: str | None) -> None:
    """Print the CPU time and the result of a model average, beside those of pybmds."""
    print("\n| Bioassay | Program | CPU seconds | BMD | BMDL |\n|---|---|--:|--:|--:|")
    for name, columns in TIMED_BIOASSAYS.items():
        data = pd.DataFrame(dict(zip(("dose", "events", "trials"), columns, strict=True)))
        results = {}
        for label in ("first call", "second call"):
            start = time.process_time()
            table = pc.estimate_benchmark_dose(data, random_seed=0, progressbar=False).summary()
            results[f"pymc_compat, {label}"] = (
                time.process_time() - start,
                *table.loc["average", ["bmd", "bmdl"]],
            )
        if pybmds_python:
            command = [pybmds_python, "-I", "-c", PYBMDS_SCRIPT, json.dumps(columns)]
            results["pybmds"] = json.loads(subprocess.check_output(command))
        for program, (seconds, bmd, bmdl) in results.items():
            print(f"| {name} | {program} | {seconds:.2f} | {bmd:.1f} | {bmdl:.1f} |")


def main() -> None:
    """Print the tables."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.benchmark_dose")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--engine", type=int, default=0, help="bioassays to refit on the engine")
    parser.add_argument("--pybmds", metavar="PYTHON", help="an interpreter that has pybmds")
    arguments = parser.parse_args()
    print("## Benchmark dose")
    print_timings(arguments.pybmds)

    rng, prior = np.random.default_rng(arguments.seed), draw_from_priors(arguments.seed)
    coverage = measure_coverage(*prior, rng)
    rows = {f"average | {truth}": x for truth, x in coverage["average"].groupby(level=1)}
    rows["logistic | logistic"] = pd.Series(
        [measure_logistic_coverage(*draw_design(rng), rng) for _ in range(LOGISTIC_DESIGN_COUNT)]
    )
    print("\n| Limit | True curve | Mean coverage | Lowest | Designs below 90% |")
    print("|---|---|--:|--:|--:|")
    for label, values in rows.items():
        print(
            f"| {label} | {values.mean():.1%} | {values.min():.1%} "
            f"| {(values < 0.9).sum()} of {len(values)} |"
        )
    ratios = {"logistic BMDL over the profile likelihood limit, by design": coverage["ratio"]}
    for name, values in compare_with_engine(*prior, arguments.engine, rng).items():
        ratios[f"engine's {name} BMDL over that from prior draws, by bioassay"] = values
    print("\n| Ratio | Count | Median | Lowest | Highest |\n|---|--:|--:|--:|--:|")
    for label, x in ratios.items():
        print(f"| The {label} | {x.count()} | {x.median():.2f} | {x.min():.2f} | {x.max():.2f} |")


if __name__ == "__main__":
    main()
