"""Pairs of distributions that are hard to estimate, simulated draws, and answers by quadrature.

Nothing here uses the package, so the tests can use these answers as independent truth.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import signal, special, stats

type Array = NDArray[np.float64]

N_CELLS = 10


class WeightedPoints(NamedTuple):
    """Draws, or the nodes of a quadrature rule, with weights that sum to one."""

    points: Array
    weights: Array


@dataclass(frozen=True)
class Mixture:
    """A mixture of SciPy distributions. A component that is a float is a point mass."""

    weights: tuple[float, ...]
    components: tuple[Any, ...]
    # The number of points at which each continuous component is tabulated.
    n_points: int = 40_001

    @property
    def is_discrete(self) -> bool:
        """Whether the components are distributions of counts."""
        return hasattr(self.components[0], "pmf")

    @property
    def atoms(self) -> list[float]:
        """The point masses within a density."""
        return [component for component in self.components if isinstance(component, float)]

    def transform_probits(self, probits: Array) -> Array:
        """Map standard normal values to the mixture by its quantile function."""
        points, cdf = self.cdf_table
        if self.is_discrete:
            return points[np.searchsorted(cdf[:-1], special.ndtr(probits))]
        points = np.where(
            np.isin(np.nextafter(points, np.inf), self.atoms), np.roll(points, -1), points
        )
        return np.interp(probits, special.ndtri(cdf.clip(1e-15, 1 - 1e-15)), points)

    def logpdf(self, points: Array) -> Array:
        """Return the log density or log mass. Point masses within a density rank above it."""
        density = np.zeros_like(points)
        for weight, component in zip(self.weights, self.components, strict=True):
            if isinstance(component, float):
                density[points == component] = 1e100 * weight
            else:
                with np.errstate(over="ignore"):
                    density += weight * (component.pmf if self.is_discrete else component.pdf)(
                        points
                    )
        with np.errstate(divide="ignore"):
            return np.log(density).round(11)

    def score_points(self, points: Array) -> Array:
        """Return `logpdf`, with the ties of a density broken by nearness to the median."""
        if self.is_discrete or self.atoms:
            return self.logpdf(points)
        return self.logpdf(points) - 1e-8 * np.abs(np.interp(points, *self.cdf_table) - 0.5)

    @np.errstate(over="ignore")
    def cdf(self, points: Array) -> Array:
        """Return P(X <= point)."""
        return sum(
            weight
            * (points >= component if isinstance(component, float) else component.cdf(points))
            for weight, component in zip(self.weights, self.components, strict=True)
        )

    @cached_property
    def cdf_table(self) -> tuple[Array, Array]:
        """Ascending points that resolve every component, and the CDF at them."""
        grids = []
        for component in self.components:
            if isinstance(component, float):
                grids.append([np.nextafter(component, -np.inf), component])
            elif self.is_discrete:
                grids.append(np.arange(component.ppf(1e-12), component.isf(1e-12) + 1))
            else:
                # Inverting a CDF is slow, and the points need not be exact quantiles.
                coarse, fine = (np.linspace(-6.5, 6.5, n) for n in (401, self.n_points))
                grids.append(np.interp(fine, coarse, component.ppf(special.ndtr(coarse))))
        points = np.unique(np.concatenate(grids))
        return points, np.maximum.accumulate(self.cdf(points))


def create_quadrature(*mixtures: Mixture) -> list[WeightedPoints]:
    """Return a midpoint rule for each mixture, on nodes that resolve all of them."""
    edges = np.unique(np.concatenate([mixture.cdf_table[0] for mixture in mixtures]))
    if mixtures[0].is_discrete:
        nodes, edges = edges, np.append(edges[0] - 1, edges)
    else:
        is_atom = np.isin(edges[1:], [atom for mixture in mixtures for atom in mixture.atoms])
        nodes = np.where(is_atom, edges[1:], edges[:-1] / 2 + edges[1:] / 2)
    masses = [np.diff(mixture.cdf(edges)) for mixture in mixtures]
    return [WeightedPoints(nodes[mass > 0], mass[mass > 0] / mass.sum()) for mass in masses]


def weight_equally(draws: Array) -> WeightedPoints:
    """Return draws of any shape as equally weighted points."""
    return WeightedPoints(draws.ravel(), np.full(draws.size, 1 / draws.size))


def wrap(distribution: Any) -> Mixture:
    """Return a mixture of one distribution."""
    return Mixture((1.0,), (distribution,))


def mix(weight: float, first: Any, second: Any) -> Mixture:
    """Return a mixture of two distributions, with `weight` on the first."""
    return Mixture((weight, 1 - weight), (first, second))


norm = stats.norm
PAIRS = {
    "Shifted normals": (wrap(norm()), wrap(norm(1))),
    "Narrow normal within a wide one": (wrap(norm()), wrap(norm(0.5, 0.1))),
    "Twice the data": (wrap(norm()), wrap(norm(0.3, 0.7))),
    "Far apart": (wrap(norm()), wrap(norm(4))),
    "Nearly equal, shifted": (wrap(norm()), wrap(norm(0.4))),
    "Nearly equal, scaled": (wrap(norm()), wrap(norm(0, 1.08))),
    "Cauchy, normal": (wrap(stats.cauchy()), wrap(norm(1))),
    "Student t(3), t(5)": (wrap(stats.t(3)), wrap(stats.t(5, 1, 0.7))),
    "Lognormals": (wrap(stats.lognorm(1)), wrap(stats.lognorm(0.5, scale=2))),
    "Slightly skewed gammas": (wrap(stats.gamma(60)), wrap(stats.gamma(150, scale=0.45))),
    "Exponential, gamma(3)": (wrap(stats.expon()), wrap(stats.gamma(3, scale=0.5))),
    "Pole at zero": (wrap(stats.gamma(0.8)), wrap(stats.gamma(1.5))),
    "Half-normal, half-Cauchy": (wrap(stats.halfnorm()), wrap(stats.halfcauchy(0, 2))),
    "U-shaped, dome": (wrap(stats.beta(0.5, 0.5)), wrap(stats.beta(2, 2))),
    "Uniform, beta(2, 5)": (wrap(stats.uniform()), wrap(stats.beta(2, 5))),
    "Truncated normals": (wrap(stats.truncnorm(-0.7, 2)), wrap(stats.truncnorm(-2.4, 2, 0.5, 0.5))),
    "Laplace, logistic": (wrap(stats.laplace()), wrap(stats.logistic(1, 0.6))),
    "Two far modes, normal": (mix(0.5, norm(), norm(300)), wrap(norm())),
    "Two overlapping modes, normal": (mix(0.6, norm(-1.5, 0.8), norm(1.5)), wrap(norm(0.5))),
    "Narrow peak on a wide base": (mix(0.3, norm(0.5, 0.15), norm()), wrap(norm(0, 0.8))),
    "Poissons": (wrap(stats.poisson(3)), wrap(stats.poisson(4.5))),
    "Wide counts": (wrap(stats.nbinom(8, 0.1)), wrap(stats.poisson(80))),
    "Spike and slab": (mix(0.35, 0.0, norm(0.5)), mix(0.15, 0.0, norm(1.2))),
    "Offset of 1e9": (wrap(stats.gumbel_r(1e9, 0.01)), wrap(norm(1e9 + 0.02, 0.01))),
    "Three modes of nearly equal height": (
        Mixture((0.3, 0.5, 0.2), (norm(-4, 0.5), norm(), norm(3, 0.4))),
        wrap(norm(0, 2)),
    ),
    "Binomials with near ties": (wrap(stats.binom(10, 0.5)), wrap(stats.binom(10, 0.65))),
    "Wide binomials": (wrap(stats.binom(100, 0.5)), wrap(stats.binom(100, 0.55))),
    "Steps with a flat top": (
        wrap(stats.rv_histogram(([1, 3, 2, 5], range(5)))()),
        wrap(norm(3.5, 0.15)),
    ),
    "Two equal modes that meet": (mix(0.5, norm(-2), norm(2)), wrap(norm(1.5))),
    "Narrow and wide normals mixed": (mix(0.5, norm(0, 0.05), norm(0, 2)), wrap(norm(0, 0.5))),
}
SEPARATED_MODES = Mixture((0.2, 0.5, 0.3), (norm(-10, 0.3), norm(), norm(12, 2)))


def simulate_draws(
    mixture: Mixture, rng: np.random.Generator, n_runs: int, correlation: float = 0
) -> Array:
    """Return (4 chains, 1000 draws, n_runs), autoregressive on the normal scale."""
    noise = rng.normal(size=(4, 1000, n_runs))
    noise[:, 1:] *= np.sqrt(1 - correlation**2)
    return mixture.transform_probits(signal.lfilter([1], [1, -correlation], noise, axis=1))


def compute_cell_masses(
    ranking: Mixture, reference: WeightedPoints, other: WeightedPoints
) -> Array:
    """Carry out the dissertation's Steps 2 to 4, sharing ties in proportion."""

    def accumulate(sample: WeightedPoints) -> tuple[Array, Array]:
        costs = -ranking.score_points(sample.points)
        order = np.argsort(costs)
        return costs[order], np.append(0, sample.weights[order].cumsum())

    levels = np.arange(1, N_CELLS) / N_CELLS
    tables = accumulate(reference), accumulate(other)
    thresholds = tables[0][0][np.searchsorted(tables[0][1], levels - 1e-12) - 1]
    (reference_below, reference_through), (below, through) = (
        [cdf[np.searchsorted(costs, thresholds, side)] for side in ("left", "right")]
        for costs, cdf in tables
    )
    shares = (levels - reference_below) / (reference_through - reference_below)
    return np.diff(below + (through - below) * shares, prepend=0, append=1).clip(0)


def compute_true_measures(first: Mixture, second: Mixture, *draws: Array) -> tuple[float, float]:
    """Return M and I by quadrature, or from `draws` of both, ranked by the true densities."""
    x, y = map(weight_equally, draws) if draws else create_quadrature(first, second)
    forward, backward = compute_cell_masses(first, x, y), compute_cell_masses(second, y, x)
    forward_m, backward_m = (special.entr(q).sum() / np.log(N_CELLS) for q in (forward, backward))
    return 50 * (forward_m + backward_m), 100 * np.sign(forward[0] - 1 / N_CELLS) * (1 - forward_m)


def compute_true_fsae(mixture: Mixture, draws: Array | None = None) -> float:
    """Return FSAE(1) by quadrature, or from the true density at `draws`.

    It is NaN with a point mass in a density, or with a pole at which the integral of f² diverges or
    nearly does: one whose densest 0.01% of the mass holds over a tenth of that integral.
    """
    if mixture.atoms:
        return np.nan
    points, weights = create_quadrature(mixture)[0] if draws is None else weight_equally(draws)
    log_density = mixture.logpdf(points)
    is_finite = np.isfinite(log_density)
    weights, log_density = weights[is_finite], log_density[is_finite]
    terms = weights * np.exp(log_density - log_density.max())
    order = np.argsort(-log_density)
    is_densest = weights[order].cumsum() - weights[order] < 1e-4
    if not mixture.is_discrete and terms[order][is_densest].sum() > 0.1 * terms.sum():
        return np.nan
    return float(np.log(terms.sum()) + log_density.max() - weights @ log_density)
