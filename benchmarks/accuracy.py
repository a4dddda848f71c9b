"""Error and calibration of M, I and FSAE on hard pairs: ``python -m benchmarks.accuracy``."""

import numpy as np
import pandas as pd

import pymc_compat as pc
from benchmarks.pairs import (
    PAIRS,
    SEPARATED_MODES,
    Array,
    Mixture,
    compute_true_fsae,
    compute_true_measures,
    simulate_draws,
)

N_RUNS, N_SHORTEST_RUNS = 400, 50
COLUMNS = ("compat", "gain", "fsae_ref")


def compute_rmse(errors: Array) -> float:
    """Return the root mean square."""
    return float(np.sqrt(np.mean(np.square(errors))))


def estimate_by_shortest_intervals(x: Array, y: Array) -> Array:
    """Return M by Step 2*, or NaN for draws with point masses, which it refuses."""
    try:
        return np.asarray(pc.compatibility(x, y, method="shortest").value)
    except pc.InputError:
        return np.array(np.nan)


def measure_pair(name: str, first: Mixture, second: Mixture) -> dict[str, float]:
    """Return the errors and coverages of one pair."""
    rng = np.random.default_rng(list(name.encode()))
    fsae, (m, gain) = compute_true_fsae(first), compute_true_measures(first, second)
    row = {"M": m}
    for correlation in (0.9, 0):
        x, y = (simulate_draws(mixture, rng, N_RUNS, correlation) for mixture in (first, second))
        table = pc.summary(x, pooled=y)
        for column, truth in zip(COLUMNS, (m, gain, fsae), strict=True):
            covered = abs(table[column] - truth) <= 2 * table[f"mcse_{column}"]
            row[f"{column} {correlation}"] = np.nan if np.isnan(truth) else 100 * covered.mean()
    runs = [(x[..., run], y[..., run]) for run in range(N_RUNS)]
    floor = np.array([compute_true_measures(first, second, *run)[0] for run in runs])
    fsae_floor = np.array([compute_true_fsae(first, draws) for draws, _ in runs])
    shortest = estimate_by_shortest_intervals(x[..., :N_SHORTEST_RUNS], y[..., :N_SHORTEST_RUNS])
    return row | {
        "ours": compute_rmse(table["compat"] - m),
        "floor": compute_rmse(floor - m),
        "shortest": compute_rmse(shortest - m),
        "fsae": compute_rmse(table["fsae_ref"].to_numpy() - fsae),
        "fsae floor": compute_rmse(fsae_floor - fsae),
    }


def measure_separated_modes() -> float:
    """Return the RMSE of the FSAE of three unequal, separated normal modes, over its floor."""
    draws = simulate_draws(SEPARATED_MODES, np.random.default_rng(3), N_RUNS)
    truth = compute_true_fsae(SEPARATED_MODES)
    floor = np.array([compute_true_fsae(SEPARATED_MODES, run) for run in draws.T])
    return compute_rmse(np.asarray(pc.fsae(draws).value) - truth) / compute_rmse(floor - truth)


def print_pairs(results: pd.DataFrame) -> None:
    """Print one row per pair."""
    print("| Pair | M | RMSE of M | Floor | Ratio | Step 2* | RMSE of FSAE | Floor |", end="")
    print(" Coverage of M, I, FSAE | At correlation 0.9 |\n|---|" + "--:|" * 9)
    for name, row in results.iterrows():
        coverages = [", ".join(f"{row[f'{c} {rho}']:.0f}" for c in COLUMNS) for rho in (0, 0.9)]
        cells = [f"{row[key]:.2f}" for key in ("M", "ours", "floor", "ratio", "shortest")]
        cells += [f"{row[key]:.4f}" for key in ("fsae", "fsae floor")]
        print(f"| {name} | " + " | ".join(cells + coverages).replace("nan", "–") + " |")


def main() -> None:
    """Print the benchmark."""
    results = pd.DataFrame({name: measure_pair(name, *pair) for name, pair in PAIRS.items()}).T
    results["ratio"] = results["ours"] / results["floor"]
    against_shortest = results["ours"] / results["shortest"]
    fsae_share = results["fsae"] / np.maximum(2 * results["fsae floor"], 0.004)

    print("## Accuracy of M, I and FSAE\n")
    print(
        f"`python -m benchmarks.accuracy`. {len(PAIRS)} pairs of distributions, {N_RUNS} simulated "
        "runs of 4 × 1,000 draws a side, K = 10. The truth is by quadrature. The floor ranks the "
        "same draws by their true density; smoothing the CDF lets some pairs beat it. Step 2* has "
        f"{N_SHORTEST_RUNS} runs. FSAE(1) is that of the first distribution, where it exists. "
        "Coverage is the percentage of runs within 2 MCSE of the truth, itself good to about "
        "1 point. The estimator was developed on these pairs, with other seeds.\n"
    )
    print("| Quantity | Target | Measured |\n|---|--:|--:|")
    for quantity, target, value in [
        ("RMSE of M over the floor, geometric mean", 1.25, np.exp(np.log(results["ratio"]).mean())),
        ("The same, worst pair", 2, results["ratio"].max()),
        ("RMSE of M over Step 2*, geometric mean", 0.5, np.exp(np.log(against_shortest).mean())),
        ("RMSE of FSAE over max(2 × floor, 0.004), worst pair", 1, fsae_share.max()),
        ("RMSE of FSAE over the floor, three separated modes", 2, measure_separated_modes()),
    ]:
        print(f"| {quantity} | ≤ {target} | {value:.3f} |")
    for correlation, kind in ((0, "independent draws"), (0.9, "lag-1 correlation 0.9")):
        for column, measure_name in zip(COLUMNS, ("M", "I", "FSAE"), strict=True):
            coverage = results[f"{column} {correlation}"].dropna()
            print(
                f"| Coverage of {measure_name}, {kind} | 90 to 99 | mean {coverage.mean():.1f}; "
                f"{(coverage < 90).sum()} below, {(coverage > 99).sum()} above |"
            )
    print()
    print_pairs(results)


if __name__ == "__main__":
    main()
