"""Speed and accuracy of `pc.design`, beside the Monte Carlo that a user would write."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
from scipy.special import expit, logsumexp

import pymc_compat as pc

ETA = np.array([1.1, 0, -1.3, 0])
FIRST_OUTCOMES = [-0.6, 0.9, 1.4, 0.3, 0.2]
KNOWN_OPTIMUM = 0.43255422069
TARGET_ERROR = 0.001


def build_cubic_design(n_times: int) -> np.ndarray:
    """Return the rows of a cubic regression at evenly spaced times."""
    return np.vander(np.linspace(-1, 1, n_times), 4, increasing=True)


def measure_cpu_time[T](function: Callable[[], T], repeats: int = 1) -> tuple[T, float]:
    """Return a function's result and its minimum CPU time."""
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        result = function()
        seconds.append(time.process_time() - start)
    return result, min(seconds)


def simulate_information_terms(
    h: pc.design.LinearHypotheses, M: np.ndarray, draw_count: int
) -> np.ndarray:
    """Return simulated terms of the posterior-prior information at even prior odds."""
    cholesky_factor = np.linalg.cholesky(np.eye(len(M)) + M @ h.cov @ M.T)
    normal = np.random.default_rng(1).standard_normal((len(M), draw_count))
    residual = cholesky_factor @ normal + (M @ (h.mean - h.theta0))[:, None]
    log_z = (np.vecdot(normal.T, normal.T) - np.vecdot(residual.T, residual.T)) / 2
    log_z += np.log(np.diag(cholesky_factor)).sum()
    return 2 * (expit(h.log_bf01) - expit(h.log_bf01 + log_z))


def report_linear_speed(h: pc.design.LinearHypotheses) -> None:
    """Time one design and all designs against vectorised Monte Carlo."""
    M = build_cubic_design(5)
    draw_count = round((simulate_information_terms(h, M, 200_000).std() / TARGET_ERROR) ** 2)
    _, baseline_seconds = measure_cpu_time(
        lambda: simulate_information_terms(h, M, draw_count).mean(), 7
    )
    _, batch_seconds = measure_cpu_time(lambda: [h.expected_information(M) for _ in range(100)], 7)
    best, search_seconds = measure_cpu_time(
        lambda: pc.design.optimize(h, build_cubic_design(21), 5), 2
    )
    print("| Posterior-prior ratio | µs per design | Times faster | Target |\n|---|---|---|---|")
    print(f"| Monte Carlo, {draw_count:,} draws | {1e6 * baseline_seconds:,.0f} | 1 | |")
    timings = {"one call": batch_seconds / 100, "in a search": search_seconds / best.n_evaluated}
    for name, seconds in timings.items():
        print(f"| Exact, {name} | {1e6 * seconds:.1f} | {baseline_seconds / seconds:,.0f} | 100 |")
    times = np.linspace(-1, 1, 21)[best.indices]
    print(
        f"\nThe search of all {best.n_evaluated:,} designs took {search_seconds:.2f} s and chose "
        f"t = {times.tolist()}, with information {best.value:.11f}. The known optimum is five "
        f"points at 0, with {KNOWN_OPTIMUM}.\n"
    )


def report_search_scaling(h: pc.design.LinearHypotheses) -> None:
    """Time the choice of 20 points from more and more candidates."""
    print("| Candidates for 20 points | Seconds | Growth | Target: at most | Information |")
    print("|---|---|---|---|---|")
    first_seconds = None
    for n in (1000, 4000, 16_000, 64_000):
        best, seconds = measure_cpu_time(partial(pc.design.optimize, h, build_cubic_design(n), 20))
        first_seconds = first_seconds or seconds
        growth = seconds / first_seconds
        print(f"| {n:,} | {seconds:.1f} | {growth:.1f} | {n // 1000} | {best.value:.6f} |")


def build_regression(sd: float) -> pm.Model:
    """Return the cubic regression in PyMC: H1 with this prior SD, or H0 for none."""
    with pm.Model() as model:
        beta = pm.Normal("beta", ETA, sd) if sd else np.zeros(4)
        pm.Normal("y", pm.Data("M", build_cubic_design(5)) @ beta, 1, observed=np.zeros(5))
    return model


def estimate_nested_monte_carlo(sd: float, draw_count: int = 4000) -> float:
    """Estimate KL(H0 ‖ H1) with an inner average over prior draws."""
    rng = np.random.default_rng(1)
    outcomes, means = (
        rng.standard_normal((draw_count, 5)),
        rng.normal(ETA, sd, (draw_count, 4)) @ build_cubic_design(5).T,
    )
    log_ratio = outcomes @ means.T - (means**2).sum(axis=1) / 2
    return float(np.log(draw_count) - logsumexp(log_ratio, axis=1).mean())


def report_nested_bias() -> None:
    """Compare both simulations with the closed form, as the prior grows vague."""
    print(
        "\n| Prior SD | Exact KL(H0 ‖ H1) | `ModelHypotheses` ± MCSE | Plain nested Monte Carlo |"
    )
    print("|---|---|---|---|")
    for sd in (0.5, 5, 50):
        linear = pc.design.LinearHypotheses(np.zeros(4), ETA, sd**2 * np.eye(4))
        models = pc.design.ModelHypotheses(build_regression(0), build_regression(sd), random_seed=1)
        exact, estimate = (
            h.expected_information(build_cubic_design(5), "log", dual=True)
            for h in (linear, models)
        )
        plain = estimate_nested_monte_carlo(sd)
        print(f"| {sd} | {exact:.3f} | {estimate.value:.3f} ± {estimate.mcse:.3f} | {plain:.3f} |")


def build_count_model(overdispersed: bool) -> pm.Model:
    """Return a Poisson regression, with or without a random effect per observation."""
    with pm.Model() as model:
        x, beta = pm.Data("x", [0.0]), pm.Normal("beta", [2, 0.5], 0.5)
        log_rate = beta[0] + beta[1] * x
        if overdispersed:
            log_rate += pm.HalfNormal("effect_sd", 0.5) * pm.Normal("effect", shape=x.shape)
        pm.Poisson("y", pm.math.exp(log_rate), observed=[0])
    return model


def build_binomial_model(inverse_link: Callable[[Any], Any]) -> pm.Model:
    """Return a binary regression for groups of 40."""
    with pm.Model() as model:
        beta = pm.Normal("beta", [0, 1], [0.4, 0.15])
        pm.Binomial("y", 40, inverse_link(beta[0] + beta[1] * pm.Data("x", [0.0])), observed=[0])
    return model


def report_model_speed() -> None:
    """Time one design of three points between two PyMC models, and a search."""
    links = pc.design.ModelHypotheses(
        build_binomial_model(pm.math.sigmoid),
        build_binomial_model(pm.math.invprobit),
        random_seed=1,
    )
    latent = pc.design.ModelHypotheses(
        build_count_model(False), build_count_model(True), random_seed=1
    )
    print("\n| PyMC models, three points | Seconds |\n|---|---|")
    for name, h in (("Logit and probit", links), ("Poisson and Poisson-lognormal", latent)):
        _, seconds = measure_cpu_time(partial(h.expected_information, [-2, 0, 2]), 2)
        print(f"| {name}, one design | {seconds:.1f} |")
    best, seconds = measure_cpu_time(partial(pc.design.optimize, links, np.linspace(-2, 2, 10), 3))
    print(f"| Logit and probit, all {best.n_evaluated} designs | {seconds:.1f} |")


def main() -> None:
    """Print the tables."""
    print(
        "## Test information and design search\n\n"
        "The example is the cubic regression with a parabola as its prior mean, after five "
        "observations. The baseline is vectorised NumPy Monte Carlo with enough draws for a "
        f"standard error of {TARGET_ERROR}. Times are CPU times after compilation. The last table "
        "is before any data, with 4,000 outer simulations for both methods and 4,000 inner draws "
        "for the plain one.\n"
    )
    h = pc.design.LinearHypotheses(np.zeros(4), ETA, 0.2 * np.eye(4))
    h = h.update(build_cubic_design(5), FIRST_OUTCOMES)
    report_linear_speed(h)
    report_search_scaling(h)
    report_model_speed()
    report_nested_bias()


if __name__ == "__main__":
    main()
