"""The memory and time of a summary of very many parameters from Zarr.

Run as ``python -m benchmarks.scale [N_PARAMETERS]``. The default needs 10 GB of temporary disk.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import dask.array as da
import numpy as np
import xarray as xr

import pymc_compat as pc

N_CHAINS, N_DRAWS, CHUNK_VALUES = 4, 1000, 2_000_000


def write_fits(directory: Path, count: int) -> None:
    """Store one fit chunked by parameter, and another by draw with its labels shuffled."""
    rng = np.random.default_rng(0)
    layouts = {
        "first": ((N_CHAINS, N_DRAWS, CHUNK_VALUES // (N_CHAINS * N_DRAWS)), np.arange(count)),
        "second": ((1, max(CHUNK_VALUES // count, 1), count), rng.permutation(count)),
    }
    for seed, (name, (chunks, labels)) in enumerate(layouts.items()):
        draws = da.random.default_rng(seed).normal(size=(N_CHAINS, N_DRAWS, count), chunks=chunks)
        fit = xr.Dataset({"theta": (("chain", "draw", "unit"), draws)}, {"unit": labels})
        fit.to_zarr(directory / name, consolidated=False, encoding={"theta": {"compressors": None}})


def measure_summary(directory: Path, chunks: dict[str, int] | None) -> tuple[int, float, float]:
    """Return the rows, seconds and peak gigabytes of one summary."""
    start = time.perf_counter()
    fits = [
        xr.open_zarr(directory / x, chunks=chunks, consolidated=False) for x in ("first", "second")
    ]
    rows = len(pc.summary(*fits))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return (
        rows,
        time.perf_counter() - start,
        peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024),
    )


def main(count: int = 100_000) -> None:
    """Print the table."""
    print("## Scale\n")
    print(
        f"`summary` of two simulated fits of {count:,} parameters and 4,000 draws, from "
        "uncompressed Zarr. One is chunked by parameter. The other is chunked by draw and has its "
        "labels shuffled, which is the hardest layout. Memory is the peak of a fresh process.\n"
    )
    print("| Opened | Rows | Seconds | Peak memory | Target |\n|---|---|---|---|---|")
    executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as directory, executor:
        executor.submit(write_fits, Path(directory), count).result()
        for name, chunks in (("with dask", {}), ("lazily, without dask", None)):
            rows, seconds, peak = executor.submit(measure_summary, Path(directory), chunks).result()
            print(f"| {name} | {rows:,} | {seconds:.0f} | {peak:.2f} GB | under 2 GB |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]))
