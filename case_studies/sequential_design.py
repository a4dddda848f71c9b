"""Jones and Meng's regression examples, on simulated data. Their slides print no numbers."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats

import pymc_compat as pc
from case_studies.output import Output
from pymc_compat._typing import FloatArray
from pymc_compat.design import LinearHypotheses

CRITERIA = {"posterior-prior": "posterior_prior_ratio", "log": "log", "D": "D"}
TIMES = np.linspace(-1, 1, 21)
CUBIC = np.vander(TIMES, 4, increasing=True)
FIRST_DESIGN = CUBIC[::5]
N_FIRST_STAGES, N_SECOND_STAGES, TEST_LEVEL = 100, 400, 0.05


def compare_line_designs(output: Output) -> None:
    """Place six points on a line, for several differences and prior covariances."""
    line, rows = CUBIC[::5, :2], {}
    for difference, r in [((0, 0), 0), ((0, 0), 0.1), ((0, 0), -0.1), ((1, 1), 0), ((1, -1), 0)]:
        h = LinearHypotheses([0, 0], difference, [[0.2, r], [r, 0.2]])
        label = f"difference={difference},r={r}"
        tk, d = (pc.design.optimize(h, line, 6, criterion) for criterion in ("log", "D"))
        efficiency = tk.efficiency(d.points)
        rows[label] = [" or ".join(str(line[tie, 1]) for tie in best.ties) for best in (tk, d)]
        output.record("sense_check", label, "tk_efficiency_of_d", efficiency)
    output.show("Simple regression", pd.DataFrame(rows, ["TK", "D"]).T.to_string())
    output.show_recorded("sense_check", "Efficiency")


def draw_hypotheses(setting: str, rng: np.random.Generator) -> LinearHypotheses:
    """Draw one of the three cubic settings."""
    curvature = 10 if setting == "high curvature" else 1
    theta0 = rng.uniform(-1, 1, 4) * [1, 1, curvature, curvature]
    if setting == "parabola":
        return LinearHypotheses(np.zeros(4), [1.1, 0, -1.3, 0], 0.2 * np.eye(4))
    return LinearHypotheses(theta0, theta0, 0.2 * np.eye(4))


def choose_second_stages(h1: LinearHypotheses, criterion: str) -> dict[str, FloatArray]:
    """Choose five more points freely, and from two simple plans."""
    best = pc.design.optimize(h1, CUBIC, 5, criterion, method="exchange", n_starts=2)
    max_difference_design = CUBIC[[np.abs(CUBIC @ (h1.mean - h1.theta0)).argmax()] * 5]
    return {
        "free": best.points,
        "constrained": max(FIRST_DESIGN, max_difference_design, key=best.efficiency),
    }


def simulate_final_log_bf01(h1: LinearHypotheses, M: FloatArray, normals: FloatArray) -> FloatArray:
    """Return the log Bayes factor of both stages, with the second simulated under H1."""
    cholesky_factor = np.linalg.cholesky(np.eye(5) + M @ h1.cov @ M.T)
    x = M @ h1.mean + normals @ cholesky_factor.T
    log_h1 = stats.norm.logpdf(normals).sum(axis=1) - np.log(np.diag(cholesky_factor)).sum()
    return np.asarray(h1.log_bf01 + stats.norm.logpdf(x - M @ h1.theta0).sum(axis=1) - log_h1)


def compute_power_terms(log_bf01: FloatArray) -> FloatArray:
    """Return one term per first stage, whose mean is the power of the Bayes-factor test.

    The probability of rejecting under H0 is the mean under H1 of z over the rejections, so the same
    simulations fix the threshold. The last line adds its uncertainty, by the delta method.
    """
    z = np.exp(log_bf01)
    ordered = np.sort(z, axis=None)
    threshold = ordered[np.searchsorted(np.cumsum(ordered) / z.size, TEST_LEVEL)]
    return np.asarray(np.maximum(1 - z / threshold, 0).mean(axis=1) + TEST_LEVEL / threshold)


def simulate_power(setting: str) -> dict[tuple[str, str], FloatArray]:
    """Run every procedure on the same simulated first stages."""
    rng = np.random.default_rng(2015)
    results: dict[tuple[str, str], list[FloatArray]] = {}
    for _ in range(N_FIRST_STAGES):
        h = draw_hypotheses(setting, rng)
        theta = h.mean + np.sqrt(0.2) * rng.standard_normal(4)
        h1 = h.update(FIRST_DESIGN, rng.normal(FIRST_DESIGN @ theta))
        normals = rng.standard_normal((N_SECOND_STAGES, 5))
        for name, criterion in CRITERIA.items():
            for plan, M in choose_second_stages(h1, criterion).items():
                results.setdefault((name, plan), []).append(simulate_final_log_bf01(h1, M, normals))
    return {key: compute_power_terms(np.array(values)) for key, values in results.items()}


def run(output: Output) -> None:
    """Compare designs for a line, plot one second stage, and compare the criteria by power."""
    compare_line_designs(output)
    h1 = draw_hypotheses("parabola", np.random.default_rng()).update(
        FIRST_DESIGN, [-0.6, 0.9, 1.4, 0.3, 0.2]
    )
    output.save("parabola", pc.plot_design(pc.design.optimize(h1, CUBIC, 5), x_name="t"))

    figure, panels = plt.subplots(1, 3, figsize=(8, 2.6), sharey=True, layout="constrained")
    settings = ("parabola", "high curvature", "standard curvature")
    for setting, axes in zip(settings, panels, strict=True):
        terms = simulate_power(setting)
        for plan, shift, style in (("free", -0.08, "o"), ("constrained", 0.08, "s")):
            power = np.array([terms[name, plan] for name in CRITERIA])
            means, errors = power.mean(axis=1), stats.sem(power, axis=1)
            axes.errorbar(np.arange(3) + shift, means, 2 * errors, fmt=style, label=plan)
            for name, values in zip(CRITERIA, power, strict=True):
                row, gain = f"{setting},{plan}", values - terms["D", plan]
                output.record("power", row, name, values.mean(), stats.sem(values), "simulated")
                output.record("gain_over_d", row, name, gain.mean(), stats.sem(gain), "simulated")
        axes.set(title=setting, xticks=range(3), xticklabels=list(CRITERIA), xlim=(-0.6, 2.5))
    panels[0].set_ylabel("average power ± 2 MCSE")
    panels[-1].legend(frameon=False)
    output.save("power", figure)
    output.show_recorded("power", f"Average power at level {TEST_LEVEL}, simulated")
