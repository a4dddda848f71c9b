"""Each plot against ``az.plot_dist`` with as many panels: ``python -m benchmarks.plots [backend]``.

The CPU time includes the statistics, the figure and its rendering, to PNG or to an HTML page.
With the argument ``contours``, it measures the accuracy of the contours of `plot_joint` instead.
"""

import gc
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import arviz_plots as azp
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import xarray as xr
from matplotlib.path import Path as Polygon
from scipy import stats

import pymc_compat as pc

PANEL_COUNT, REPEAT_COUNT = 40, 2


def simulate_fits(parameter_count: int, fit_count: int = 2) -> dict[str, xr.DataTree]:
    """Return fits of 4 × 1,000 log-gamma draws, which are skewed."""
    rng = np.random.default_rng(0)
    fits = {}
    for index in range(fit_count):
        draws = np.log(rng.gamma(3, size=(4, 1000, parameter_count))) + 0.3 * index
        coords = {"item": range(parameter_count)}
        posterior = xr.Dataset({"theta": (("chain", "draw", "item"), draws)}, coords)
        fits[f"fit {index}"] = xr.DataTree.from_dict({"posterior": posterior})
    return fits


def simulate_sweep(parameter_count: int) -> pc.PowerSweep:
    """Return a sweep of normal means, each with one simulated observation in either study."""
    observations = np.random.default_rng(0).normal(size=(2, parameter_count))
    with pm.Model() as model:
        mean = pm.Normal("mean", 0, 10, shape=parameter_count)
        for name, observed in zip(("current", "historical"), observations, strict=True):
            pm.Normal(name, mean, observed=observed)
    return pc.power_sweep(model, "historical", var_names="mean", random_seed=0, progressbar=False)


def measure_cpu_seconds(plot: Callable[..., Any], backend: str) -> float:
    """Return the CPU time to create and save a plot."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "plot.png" if backend == "matplotlib" else "plot.html")
        gc.collect()  # Earlier figures are not freed within the timed section.
        start = time.process_time()
        plot(backend=backend).savefig(path)
        seconds = time.process_time() - start
    plt.close("all")
    return seconds


def measure_least_seconds(plot: Callable[..., Any], backend: str) -> float:
    """Return the least CPU time of `REPEAT_COUNT` runs."""
    return min(measure_cpu_seconds(plot, backend) for _ in range(REPEAT_COUNT))


def list_cases(panel_count: int) -> dict[str, tuple[Callable[..., Any], int]]:
    """Return each plot of two fits, with the most panels up to `panel_count`, and their number."""
    half, third = panel_count // 2, panel_count // 3
    joint_count = int(0.5 + np.sqrt(0.25 + 2 * panel_count))
    studies = pc.compare_studies(simulate_fits(third, 5), progressbar=False)
    sweep = simulate_sweep(half)
    return {
        "plot_densities": (partial(pc.plot_densities, simulate_fits(panel_count)), panel_count),
        "plot_cells": (partial(pc.plot_cells, simulate_fits(panel_count)), panel_count),
        "plot_partition": (partial(pc.plot_partition, simulate_fits(half)), 2 * half),
        "plot_entropy": (partial(pc.plot_entropy, simulate_fits(half)), 2 * half),
        "plot_joint": (
            partial(pc.plot_joint, simulate_fits(joint_count)),
            joint_count * (joint_count - 1) // 2,
        ),
        "plot_studies": (partial(pc.plot_studies, studies), 3 * third),
        "plot_sweep": (partial(pc.plot_sweep, sweep), 2 * half),
    }


def measure_contour_error(contours: np.ndarray, points: np.ndarray, scores: np.ndarray) -> float:
    """Return the mean distance, in cells, between each point's drawn and true cell of ten."""
    parts = np.split(contours, np.flatnonzero(np.isnan(contours[:, 0])))
    depth = sum(Polygon(part[1:]).contains_points(points) for part in parts if len(part) > 3)
    return float(np.abs(depth - (10 * stats.rankdata(scores) / (len(scores) + 1)) // 1).mean())


def compare_contours() -> None:
    """Print the error of the fitted and the smoothed contours, for 4,000 independent draws."""
    # Each target is the distribution of x, and that of y given x.
    targets = {
        "correlation 0.95": (stats.norm(), lambda x: stats.norm(0.95 * x, 0.31)),
        "skewed": (stats.gamma(2), lambda x: stats.lognorm(0.6 + 0 * x)),
        "heavy tails": (stats.t(2), lambda x: stats.t(3, 0 * x)),
        "banana": (stats.norm(), lambda x: stats.norm(x**2 / 2, 0.7)),
        "funnel": (stats.norm(), lambda x: stats.norm(0, np.exp(x / 2))),
    }
    print("| Target | Fitted | Smoothed |\n|---|---|---|")
    rng = np.random.default_rng(0)
    for name, (marginal, conditional) in targets.items():
        x = marginal.rvs(8000, random_state=rng)
        y = conditional(x).rvs(random_state=rng)
        scores = (marginal.logpdf(x) + conditional(x).logpdf(y))[4000:]
        draws = dict(zip("xyabc", [x[:4000], y[:4000], *rng.normal(size=(3, 4000))], strict=True))
        errors = []
        for var_names in (["x", "y"], None):
            plot = pc.plot_joint(draws, var_names=var_names)
            contours = plot.get_viz("contour", panel="y vs x").get_xydata()
            errors.append(measure_contour_error(contours, np.c_[x, y][4000:], scores))
            plt.close("all")
        print(f"| {name} | {errors[0]:.2f} | {errors[1]:.2f} |")


def compare_times(backend: str = "matplotlib") -> None:
    """Print a Markdown table of each plot's time."""
    for plot, _ in list_cases(3).values():  # Imports and compilation are not timed.
        measure_cpu_seconds(plot, backend)
    measure_cpu_seconds(partial(azp.plot_dist, simulate_fits(3)), backend)
    print("| Plot | Panels | CPU s | `az.plot_dist`, CPU s | Ratio |\n|---|---|---|---|---|")
    baselines: dict[int, float] = {}
    for name, (plot, count) in list_cases(PANEL_COUNT).items():
        if count not in baselines:
            plot_dist = partial(azp.plot_dist, simulate_fits(count))
            baselines[count] = measure_least_seconds(plot_dist, backend)
        seconds, baseline = measure_least_seconds(plot, backend), baselines[count]
        print(f"| `{name}` | {count} | {seconds:.2f} | {baseline:.2f} | {seconds / baseline:.2f} |")


if __name__ == "__main__":
    if sys.argv[1:] == ["contours"]:
        compare_contours()
    else:
        compare_times(*sys.argv[1:])
