"""Time and memory of `summary` beside ArviZ: ``python -m benchmarks.summary``."""

import os
import subprocess
import sys
import tempfile
import timeit
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import arviz as az
import numpy as np

import pymc_compat as pc

N_PARAMETERS, N_HARD_PARAMETERS = 2000, 500
SMALL_INPUT_SCRIPT = (
    "import numpy as np; from arviz_base import from_dict; rng = np.random.default_rng(0);"
    "a, b = (from_dict({'posterior': {'x': rng.normal(size=(4, 1000, 10))}}) for _ in range(2));"
)


def measure_seconds(job: Callable[[], object], repeat: int = 3) -> float:
    """Return the shortest wall time of `repeat` runs."""
    return min(timeit.repeat(job, number=1, repeat=repeat))


def measure_process(code: str, repeat: int = 3, **environment: str) -> float:
    """Time a script from the start of the interpreter."""
    command = [sys.executable, "-c", SMALL_INPUT_SCRIPT + code]
    return measure_seconds(
        lambda: subprocess.run(command, check=True, env=os.environ | environment), repeat
    )


def simulate_fit(kind: str, shift: float, rng: np.random.Generator) -> Any:
    """Return a fit whose parameters are all of one kind: smooth, counts, flat or bimodal."""
    shape = (4, 1000, N_PARAMETERS // 4 if kind == "smooth" else N_HARD_PARAMETERS)
    match kind:
        case "smooth":
            variables = {
                "normal": rng.normal(shift, size=shape),
                "skewed": rng.gamma(3 + shift, size=shape),
                "heavy": rng.standard_t(4, shape) + shift,
                "bounded": rng.beta(2 + shift, 5, shape),
            }
        case "counts":
            variables = {"x": rng.poisson(np.geomspace(2, 50, shape[-1]) + shift, shape)}
        case "flat":
            variables = {"x": rng.random(shape) + shift / 5}
        case _:
            separations = np.linspace(3, 8, shape[-1])
            variables = {
                "x": rng.normal(shift, size=shape) + separations * (rng.random(shape) < 0.4)
            }
    return az.from_dict({"posterior": variables})


def run_arviz(fits: list[Any]) -> None:
    """Compute the pieces of a comparison that ArviZ offers."""
    for fit in fits:
        for prob in np.arange(1, 10) / 10:
            az.hdi(fit, prob=prob)
        az.kde(fit)
        az.ess(fit)


def measure_extra_memory(fits: list[Any]) -> float:
    """Return the peak memory that `summary` allocates, over the size of its input."""
    tracemalloc.start()
    pc.summary(*fits, progressbar=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / sum(fit.posterior.nbytes for fit in fits)


def main() -> None:
    """Print the benchmark."""
    print("## Speed of `summary`\n")
    print(
        "`python -m benchmarks.summary`. Simulated parameters with 4 × 1,000 draws a side: "
        f"{N_PARAMETERS:,} smooth ones (normal, gamma, Student t and beta), and "
        f"{N_HARD_PARAMETERS} each of Poisson counts with means from 2 to 50, uniform draws, and "
        "two normal modes 3 to 8 SDs apart. The peer is, for each fit, `az.hdi` at nine levels, "
        "`az.kde` and `az.ess`.\n"
    )
    print("| Job | Ours | Peer | Ratio | Target |\n|---|--:|--:|--:|--:|")
    rng = np.random.default_rng(0)
    for kind, target in {"smooth": 20, "counts": 6, "flat": 6, "bimodal": 6}.items():
        fits = [simulate_fit(kind, shift, rng) for shift in (0, 0.5)]
        ours = measure_seconds(partial(pc.summary, *fits, progressbar=False))
        peer = measure_seconds(partial(run_arviz, fits), 1)
        print(
            f"| {kind.capitalize()} | {ours:.2f} s | {peer:.1f} s | {peer / ours:.1f}× faster | "
            f"≥ {target} |"
        )
        if kind == "smooth":
            print(f"| Extra memory over the input | | | {measure_extra_memory(fits):.2f} | < 2 |")

    script = "import pymc_compat as pc; pc.summary(a, b)"
    ours = measure_process(script)
    peer = measure_process("import arviz as az; az.summary(a); az.summary(b)")
    with tempfile.TemporaryDirectory() as empty_cache:
        compile_time = measure_process(script, 1, NUMBA_CACHE_DIR=empty_cache) - ours
    print(
        f"| Ten parameters in a new process, against `az.summary` of both | {ours:.2f} s | "
        f"{peer:.2f} s | {peer / ours:.1f}× faster | ≥ 1 |"
    )
    print(f"| Compiling, on the first call after installing | {compile_time:.1f} s | | | ≤ 5 s |")


if __name__ == "__main__":
    main()
