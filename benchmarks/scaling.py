"""Every public function, plot and command at three sizes: ``python -m benchmarks.scaling``."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import matplotlib.pyplot as plt

import pymc_compat as pc
from benchmarks.scaling_jobs import build_jobs, run_command

SIZES = [(1000, 4), (10_000, 4), (1000, 40)]  # draws a chain, parameters


def time_job(job: Callable[[], object]) -> float:
    """Time one run."""
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def main() -> None:
    """Print the benchmark."""
    plt.switch_backend("agg")
    timings: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as directory:
        for size in SIZES:
            for name, job in build_jobs(*size, Path(directory)).items():
                if name not in timings:
                    job()  # Excludes imports and compilation.
                timings.setdefault(name, []).append(time_job(job))

    print("## Growth with draws and parameters\n")
    print(
        "`python -m benchmarks.scaling`. Seconds for one call on simulated data, with compilation "
        "apart and plots rendered. The usual size is 4 parameters × 4 × 1,000 draws. For models "
        "and designs, 1,000 rows, candidates or simulations replace draws; a curve has "
        "25 candidate times, and as many points as parameters. The usual trial has 40 treated "
        "patients and 4 null scenarios, the usual bioassay 50 animals at each of 4 doses, and "
        "the usual grouped model 1,000 rows in 8 groups. Commands include the start of "
        "Python.\n"
    )
    print("| Job | Usual | 10 × draws | 10 × parameters | Worst growth |\n|---|--:|--:|--:|--:|")
    for name, (usual, *larger) in timings.items():
        cells = " | ".join(f"{seconds:.3f}" for seconds in (usual, *larger))
        print(f"| {name} | {cells} | {max(larger) / usual:.1f}× |")
    loaders = (pc.datasets.benchmark_dose, pc.datasets.six_cities, pc.datasets.protosiphon)
    print(
        f"\n`pymc-compat demo` takes {time_job(lambda: run_command('demo')):.0f} s, and the "
        f"slowest data set loads in {1000 * max(map(time_job, loaders)):.0f} ms."
    )


if __name__ == "__main__":
    main()
