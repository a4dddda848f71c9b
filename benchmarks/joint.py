"""Accuracy of joint measures from draws alone, and of the marginal density beside a KDE."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import stats

import pymc_compat as pc
from pymc_compat._typing import FloatArray

N_DRAWS = 4000
N_RUNS = 10


@dataclass(frozen=True)
class Posterior:
    """A simulated posterior whose density is known, up to a constant."""

    draw: Callable[[np.random.Generator, int], FloatArray]
    log_density: Callable[[FloatArray], FloatArray]

    @classmethod
    def from_marginal(cls, distribution: Any, dimension: int) -> Self:
        """Repeat one distribution along each axis."""
        return cls(
            lambda rng, n: distribution.rvs((n, dimension), random_state=rng),
            lambda x: distribution.logpdf(x).sum(axis=1),
        )

    def transform(
        self,
        forward: Callable[[FloatArray], FloatArray],
        inverse: Callable[[FloatArray], FloatArray],
    ) -> Self:
        """Apply the map `forward`, whose Jacobian is constant."""
        return type(self)(
            lambda rng, n: forward(self.draw(rng, n)), lambda x: self.log_density(inverse(x))
        )

    def correlate_axes(self, dimension: int, correlation: float) -> Self:
        """Give the axes an AR(1) correlation matrix."""
        lags = abs(np.subtract.outer(range(dimension), range(dimension)))
        factor = np.linalg.cholesky(correlation**lags).T
        return self.transform(lambda x: x @ factor, lambda x: x @ np.linalg.inv(factor))

    def add_curvature(self, dimension: int) -> Self:
        """Add the square of the second axis to the first."""
        first = np.eye(dimension)[0]
        return self.transform(
            lambda x: x + first * x[:, [1]] ** 2, lambda x: x - first * x[:, [1]] ** 2
        )

    def add_mode(self, shift: float) -> Self:
        """Move 35% of the mass to a second mode."""
        return type(self)(
            lambda rng, n: self.draw(rng, n) + shift * (rng.random((n, 1)) < 0.35),
            lambda x: np.logaddexp(
                np.log(0.65) + self.log_density(x), np.log(0.35) + self.log_density(x - shift)
            ),
        )

    def build_alternative(self, scale: float = 0.8) -> Self:
        """Shrink about the median, and shift by 0.7 SD along the first parameter."""
        draws = self.draw(np.random.default_rng(0), 20_000)
        center = np.median(draws, axis=0)
        new_center = center + 0.7 * np.linalg.cholesky(np.cov(draws.T))[:, 0]
        return self.transform(
            lambda x: new_center + (x - center) * scale, lambda x: center + (x - new_center) / scale
        )

    def to_fit(self, draws: FloatArray) -> pc.Fit:
        """Return draws together with their true kernel."""
        return pc.Fit({"x": draws}, log_kernel=lambda d: self.log_density(d["x"].values[0]))

    def sample_chains(self, rng: np.random.Generator) -> FloatArray:
        """Return four chains of independent draws."""
        return self.draw(rng, N_DRAWS).reshape(4, N_DRAWS // 4, -1)


def build_normal(dimension: int) -> Posterior:
    """Return the standard normal."""
    return Posterior.from_marginal(stats.norm(), dimension)


# By name and dimension: the posterior, and the tolerance of M in points.
POSTERIORS = {
    "correlated, 5": (build_normal(5).correlate_axes(5, 0.9), 2),
    "skewed, 2": (Posterior.from_marginal(stats.gamma(2), 2), 2),
    "skewed, 5": (Posterior.from_marginal(stats.gamma(3), 5).correlate_axes(5, 0.5), 2),
    "banana, 2": (build_normal(2).add_curvature(2), 2),
    "banana, 5": (build_normal(5).add_curvature(5), 2),
    "two modes, 2": (build_normal(2).add_mode(3), 2),
    "two modes, 5": (build_normal(5).add_mode(2), 2),
    "near-normal, 20": (Posterior.from_marginal(stats.gamma(200), 20).correlate_axes(20, 0.5), 3),
}


def compute_true_compatibility(
    first: Posterior, second: Posterior, n_draws: int = 200_000
) -> float:
    """Return M with ten cells, from the true densities. The default MCSE is about 0.1."""
    rng = np.random.default_rng(1)
    draws = first.draw(rng, n_draws), second.draw(rng, n_draws)

    def compute_cell_entropy(reference: Posterior, sample: FloatArray, other: FloatArray) -> float:
        thresholds = np.quantile(reference.log_density(sample), np.arange(1, 10) / 10)
        return float(
            stats.entropy(np.bincount(np.searchsorted(thresholds, reference.log_density(other))))
        )

    return (
        50
        * (compute_cell_entropy(first, *draws) + compute_cell_entropy(second, *draws[::-1]))
        / np.log(10)
    )


def simulate_funnel(rng: np.random.Generator) -> pc.Fit:
    """Simulate an Exponential(1) scale, and three effects whose variance is 1 + scale."""
    scale = rng.exponential(size=(4, N_DRAWS // 4))
    effects = rng.normal(size=(*scale.shape, 3)) * np.sqrt(1 + scale)[..., None]

    def compute_log_kernel(draws: Any) -> FloatArray:
        s, x = draws["scale"].values, draws["effects"].values
        return np.where(s > 0, -s - 1.5 * np.log1p(s) - (x * x).sum(axis=-1) / (2 + 2 * s), -np.inf)

    return pc.Fit({"scale": scale, "effects": effects}, log_kernel=compute_log_kernel)


def simulate_ridge(rng: np.random.Generator) -> pc.Fit:
    """Simulate three standard normals with an AR(1) correlation of 0.7."""
    posterior = build_normal(3).correlate_axes(3, 0.7)
    return posterior.to_fit(posterior.sample_chains(rng))


def _print_compatibility_table(rng: np.random.Generator) -> None:
    print(
        "| Posterior, dimension | True M | Target | Largest error | RMSE | Floor | MCSE | Seconds |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name, (first, tolerance) in POSTERIORS.items():
        second = first.build_alternative()
        runs = [(first.sample_chains(rng), second.sample_chains(rng)) for _ in range(N_RUNS)]
        start = time.perf_counter()
        estimates = [pc.compatibility(a, b, joint=True) for a, b in runs]
        seconds = (time.perf_counter() - start) / N_RUNS
        with_kernels = [
            pc.compatibility(first.to_fit(a), second.to_fit(b), joint=True) for a, b in runs
        ]
        truth = compute_true_compatibility(first, second)
        errors = (
            np.array([[item.value for item in row] for row in (estimates, with_kernels)]) - truth
        )
        rmse, floor = np.sqrt(np.mean(errors**2, axis=1))
        print(
            f"| {name} | {truth:.1f} | {tolerance} | {abs(errors[0]).max():.2f} | {rmse:.2f} | "
            f"{floor:.2f} | {np.mean([item.mcse for item in estimates]):.2f} | {seconds:.1f} |"
        )


def _print_density_table(rng: np.random.Generator) -> None:
    line = np.linspace(-2.5, 2.5, 21)
    plane = np.stack(np.meshgrid(line[2::4], line[2::4]), axis=-1).reshape(-1, 2)
    bivariate = stats.multivariate_normal(cov=[[1, 0.7], [0.7, 1]])
    cases = {
        "exponential, at its bound": (
            simulate_funnel,
            "scale",
            None,
            np.linspace(0.02, 4, 21),
            stats.expon,
        ),
        "normal, one of three": (simulate_ridge, "x", [0], line, stats.norm),
        "normal, two of three": (simulate_ridge, "x", [0, 1], plane, bivariate),
    }
    print("| Marginal | RMSE, partition weighted | RMSE, `gaussian_kde` |\n|---|--:|--:|")
    for name, (simulate, variable, indices, points, truth) in cases.items():
        errors = []
        for _ in range(5):
            fit, coords = simulate(rng), indices and {"x_dim_0": indices}
            draws = fit.data[variable].reshape(N_DRAWS, -1)[:, indices or [0]]
            weighted = pc.marginal_density(fit, variable, points, coords=coords).value
            errors.append(
                np.array([weighted, stats.gaussian_kde(draws.T)(points.T)]) - truth.pdf(points)
            )
        weighted, kde = np.sqrt(np.square(errors).mean(axis=(0, 2)))
        print(f"| {name} | {weighted:.4f} | {kde:.4f} |")


def main() -> None:
    """Print the tables."""
    rng = np.random.default_rng(2)
    print(
        "## Joint measures from draws alone\n\n"
        "Joint M₁₀ of a simulated posterior and a narrower, shifted copy, from 4,000 independent "
        f"draws a side and no kernel; {N_RUNS} runs each. The truth is counted from 200,000 draws "
        "a side, ranked by the true densities. The floor is the RMSE when the runs' own draws are "
        "ranked by those. Errors are in points.\n"
    )
    _print_compatibility_table(rng)
    print("\nThe marginal density on a grid, over five simulated samples of 4,000 draws.\n")
    _print_density_table(rng)


if __name__ == "__main__":
    main()
