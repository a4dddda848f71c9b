"""Speed and memory of the log kernel, and the normalizer beside R's bridgesampling."""

import multiprocessing
import re
import shutil
import subprocess
import tempfile
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pymc as pm
from scipy.special import gammaln

import pymc_compat as pc

N_RUNS = 10
# Dimension and shape of independent gamma posteriors, as Poisson rates have.
GAMMAS = [(1, 3.0), (5, 3.0), (10, 1.5), (10, 50.0)]

_R_SCRIPT = """
suppressMessages(library(bridgesampling))
arguments <- commandArgs(TRUE); d <- as.integer(arguments[2]); a <- as.numeric(arguments[3])
all <- readBin(arguments[1], "double", file.size(arguments[1]) / 8)
names <- paste0("x", 1:d); lb <- setNames(rep(0, d), names); ub <- setNames(rep(Inf, d), names)
set.seed(1)
for (values in split(all, ceiling(seq_along(all) / (4000 * d)))) {
  draws <- matrix(values, ncol = d, byrow = TRUE, dimnames = list(NULL, names))
  seconds <- system.time(estimate <- bridge_sampler(draws, data = NULL, lb = lb, ub = ub,
    log_posterior = function(x, data) sum((a - 1) * log(x) - x), silent = TRUE), FALSE)[["elapsed"]]
  cat(format(estimate$logml, digits = 15), seconds, "\\n")
}
"""


def _benchmark_kernel_speed() -> None:
    model = pc.models.benchmark_dose(pc.datasets.benchmark_dose("ntp"))
    draws = pm.sample(model=model, chains=4, cores=1, random_seed=0, quiet=True)
    fit, options = pc.Fit(draws, model), {"model": model, "progressbar": False}

    def evaluate_with_pymc(at: object) -> None:
        pm.compute_log_likelihood(at, extend_inferencedata=False, **options)
        pm.stats.compute_log_prior(at, extend_inferencedata=False, **options)

    def measure_min_seconds(call: object, repeat: int) -> float:
        return min(timeit.repeat(call, number=1, repeat=repeat))

    # PyMC compiles at every call; the same calls on one draw measure that, to subtract it.
    # Ten copies of the draws keep the difference above the noise of compilation.
    copies = draws.isel(draw=np.arange(10_000) % 1000)
    single_draw = draws.isel(chain=[0], draw=[0])
    compile_seconds = measure_min_seconds(lambda: evaluate_with_pymc(single_draw), 4)
    pymc_seconds = (
        measure_min_seconds(lambda: evaluate_with_pymc(copies), 4) - compile_seconds
    ) / 10
    kernel_seconds = measure_min_seconds(lambda: pc.log_kernel(fit), 20)
    validated_seconds = measure_min_seconds(lambda: pc.log_kernel(pc.Fit(draws, model)), 20)
    print("| Benchmark-dose kernel, 4,000 draws | Milliseconds | Times faster | Target |")
    print("|---|--:|--:|--:|")
    print(f"| `compute_log_likelihood` + `compute_log_prior` | {1e3 * pymc_seconds:.0f} | | |")
    print(
        f"| `pc.log_kernel` | {1e3 * kernel_seconds:.1f} | "
        f" {pymc_seconds / kernel_seconds:.0f} | 50 |"
    )
    print(
        f"| with a new `Fit`'s checks | {1e3 * validated_seconds:.1f} | "
        f" {pymc_seconds / validated_seconds:.0f} | |"
    )


def _read_memory_megabytes(field: str) -> float:
    """Read the current or the peak resident memory, as Linux reports them."""
    (kilobytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) / 1024


def _run_large_evaluation() -> tuple[float, float]:
    rng = np.random.default_rng(0)
    covariates = rng.normal(size=(2500, 3))
    with pm.Model() as model:
        beta = pm.Normal("beta", shape=3)
        pm.Bernoulli("y", logit_p=covariates @ beta, observed=rng.integers(2, size=2500))
    fit = pc.Fit({"beta": rng.normal(size=(1, 10, 3))}, model)
    pc.log_kernel(fit)
    draws = {"beta": rng.normal(size=(4, 25_000, 3))}
    baseline_megabytes = _read_memory_megabytes("VmRSS")
    seconds = timeit.timeit(lambda: pc.log_kernel(fit, draws), number=1)
    return _read_memory_megabytes("VmHWM") - baseline_megabytes, seconds


def _benchmark_memory() -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        megabytes, seconds = executor.submit(_run_large_evaluation).result()
    print(
        f"\nA simulated logistic model, 100,000 draws × 2,500 observations, took {seconds:.1f} "
        f"s and peaked at {megabytes:.0f} MB of extra resident memory (target: under 500 MB)."
    )


def _run_log_normalizer(draws: np.ndarray, shape: float, method: str) -> np.ndarray:
    def evaluate_kernel(at: object) -> np.ndarray:
        return ((shape - 1) * np.log(at["x"].values) - at["x"].values).sum(axis=-1)

    rows = []
    for seed, run in enumerate(draws):
        start = timeit.default_timer()
        fit = pc.Fit({"x": run}, log_kernel=evaluate_kernel)
        estimate = pc.log_normalizer(fit, method=method, random_seed=seed)
        rows.append([estimate.value, timeit.default_timer() - start])
    return np.array(rows)


def _run_r_bridgesampling(draws: np.ndarray, shape: float) -> np.ndarray | None:
    if shutil.which("Rscript") is None:
        return None
    with tempfile.TemporaryDirectory() as directory:
        data, script = Path(directory, "draws"), Path(directory, "bridge.R")
        draws.tofile(data)
        script.write_text(_R_SCRIPT, encoding="utf-8")
        command = ["Rscript", script, data, str(draws.shape[-1]), str(shape)]
        process = subprocess.run(command, capture_output=True, text=True, check=True)
    return np.loadtxt(process.stdout.splitlines())


def _benchmark_normalizer() -> None:
    print(
        f"\nThe log normalizer of independent gammas, from the same {N_RUNS} simulated samples of "
        "4,000 draws: RMSE, and median milliseconds. Targets for the default: under 0.02, and "
        "bridgesampling's error in half its time. R calls its kernel draw by draw.\n"
    )
    print('| Dimension, shape | `"bridge"` (default) | `"partition"` | R bridgesampling |')
    print("|---|--:|--:|--:|")
    for dimension, shape in GAMMAS:
        draws = np.random.default_rng(dimension).gamma(shape, size=(N_RUNS, 4, 1000, dimension))
        runs = [_run_log_normalizer(draws, shape, method) for method in ("bridge", "partition")]
        cells = [
            "R is not installed"
            if run is None
            else f"{np.sqrt(np.mean((run[:, 0] - dimension * gammaln(shape)) ** 2)):.4f}, "
            f"{1e3 * np.median(run[:, 1]):.0f} ms"
            for run in [*runs, _run_r_bridgesampling(draws, shape)]
        ]
        print(f"| {dimension}, {shape:g} | {' | '.join(cells)} |")


def main() -> None:
    """Print the tables."""
    print("## The log kernel and its normalizer\n\nBest of several runs, compilation apart.\n")
    _benchmark_kernel_speed()
    _benchmark_memory()
    _benchmark_normalizer()


if __name__ == "__main__":
    main()
