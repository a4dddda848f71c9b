"""Scheduled against random observations of simulated light curves (not the MACHO catalogue)."""

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import pymc_compat as pc
from case_studies.output import Output
from pymc_compat._typing import FloatArray
from pymc_compat.design import CurvePrior, GaussianProcessHypotheses

# The priors that generate the curves. The classifier is fitted to a catalogue of such curves.
TRUE_PRIORS = {
    "short period": CurvePrior(
        "periodic", [0, -0.7, 0.3, np.log(3)], np.diag([0.3, 0.2, 0.2, 0.05]) ** 2
    ),
    "long period": CurvePrior(
        "periodic", [0, -0.7, 0.3, np.log(5)], np.diag([0.3, 0.2, 0.2, 0.05]) ** 2
    ),
    "irregular": CurvePrior("squared_exponential", [0, -0.9, -0.2], np.diag([0.3, 0.2, 0.2]) ** 2),
}
N_CATALOGUE, N_STARS, N_INITIAL, N_FOLLOW_UPS, NOISE_SD = 12, 150, 4, 3, 0.08
# Each follow-up is taken at one of twelve times in its own window of four days.
WINDOWS = 6 + np.arange(1, 12 * N_FOLLOW_UPS + 1).reshape(N_FOLLOW_UPS, 12) / 3


def fit_classifier(rng: np.random.Generator) -> GaussianProcessHypotheses:
    """Fit the class priors to a simulated catalogue."""
    catalogue = {}
    for name, prior in TRUE_PRIORS.items():
        times = np.sort(rng.uniform(0, 20, (N_CATALOGUE, 35)))
        noise = rng.uniform(0.04, 0.12, times.shape)
        pairs = zip(times, noise, strict=True)
        catalogue[name] = [(t, prior.simulate(t, sd, rng), sd) for t, sd in pairs]
    kernels = {name: prior.kernel for name, prior in TRUE_PRIORS.items()}
    return GaussianProcessHypotheses.fit(
        catalogue, kernels, noise_sd=NOISE_SD, n_particles=192, random_seed=rng
    )


def simulate_follow_ups(
    h: GaussianProcessHypotheses, name: str, rng: np.random.Generator
) -> FloatArray:
    """Return the true class's probability after each follow-up, scheduled and then random."""
    initial_times = np.sort(rng.uniform(0, 6, N_INITIAL))
    curve = TRUE_PRIORS[name].simulate(np.r_[initial_times, WINDOWS.ravel()], NOISE_SD, rng)
    initial = h.update(initial_times, curve[:N_INITIAL])
    window_values = curve[N_INITIAL:].reshape(WINDOWS.shape)
    paths = np.full((2, N_FOLLOW_UPS + 1), initial.class_probabilities[name])
    for path, is_scheduled in zip(paths, (True, False), strict=True):
        current = initial
        for step, (times, values) in enumerate(zip(WINDOWS, window_values, strict=True), start=1):
            if is_scheduled:
                index = pc.design.optimize(current, times, 1).indices[0]
            else:
                index = rng.integers(len(times))
            current = current.update([times[index]], [values[index]])
            path[step] = current.class_probabilities[name]
    return paths


def run(output: Output) -> None:
    """Follow the same simulated stars on both schedules."""
    rng = np.random.default_rng(2015)
    h = fit_classifier(rng)
    output.show("Fitted priors", "\n".join(f"{name}: {fit}" for name, fit in h.classes.items()))
    paths = np.array([simulate_follow_ups(h, h.names[star % 3], rng) for star in range(N_STARS)])
    scheduled, random = (paths - paths[..., :1]).swapaxes(0, 1)
    gains = {"scheduled": scheduled, "random": random, "difference": scheduled - random}
    for name, gain in gains.items():
        for step in range(1, N_FOLLOW_UPS + 1):
            mean, error = gain[:, step].mean(), stats.sem(gain[:, step])
            output.record("gain", f"follow_ups={step}", name, mean, error, "simulated curves")
    output.show_recorded("gain", "Gain in the true class's probability, simulated curves")

    figure, axes = plt.subplots(figsize=(4.6, 3), layout="constrained")
    steps = np.arange(N_FOLLOW_UPS + 1)
    for name, shift, style in (("scheduled", -0.02, "o-"), ("random", 0.02, "s--")):
        mean, error = gains[name].mean(axis=0), stats.sem(gains[name])
        axes.errorbar(steps + shift, mean, 2 * error, fmt=style, label=name)
    axes.set(xticks=steps, xlabel="follow-up observations", ylabel="gain in P(true class) ± 2 MCSE")
    axes.legend(frameon=False, title="simulated curves")
    output.save("gain", figure)

    times = np.sort(rng.uniform(0, 6, 6))
    star = GaussianProcessHypotheses(h.classes, noise_sd=NOISE_SD, n_particles=500, random_seed=rng)
    star = star.update(times, TRUE_PRIORS["long period"].simulate(times, NOISE_SD, rng))
    best = pc.design.optimize(star, np.linspace(6, 14, 49), 1)
    output.save("next_time", pc.plot_design(best, x_name="day"))
