"""Closed forms for the exponential families among SciPy's distributions.

With the base measure included in the statistic T, f = exp(η·T - A(η)). Then f^(1+k) is in the
same family, so log E f^k = A((1+k)η) - (1+k)A(η), which exists if (1+k)η is a valid parameter.
This is Example 2.1.5 of Shi (2017), which prints log A where A is meant.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from pymc_compat._typing import FloatArray


class ExponentialFamily(NamedTuple):
    """Natural parameters η, the bound that each must exceed, and the log partition function A."""

    natural_parameters: FloatArray
    lower_bounds: FloatArray
    log_partition: Callable[[FloatArray], float]

    @property
    def valid_orders(self) -> tuple[float, float]:
        """The open interval of k on which E f^k is finite."""
        eta, bounds = self.natural_parameters, self.lower_bounds
        lower = (bounds[eta > 0] / eta[eta > 0]).max(initial=-np.inf)
        upper = (bounds[eta < 0] / eta[eta < 0]).min(initial=np.inf)
        return float(lower - 1), float(upper - 1)

    def compute_log_moment(self, k: float) -> float:
        """Return log E f^k, which may be infinite."""
        eta = self.natural_parameters
        if ((1 + k) * eta <= self.lower_bounds + 1e-14).any():
            return np.inf
        return float(self.log_partition((1 + k) * eta) - (1 + k) * self.log_partition(eta))

    def compute_log_peak(self) -> float:
        """Return the supremum of log f, which is the limit of log E f^k / k.

        The remainder is (a log k + b) / k, so Richardson extrapolation needs three large orders.
        """
        if np.isfinite(self.valid_orders[1]):
            return np.inf
        k = np.array([1e7, 1e8, 1e9])
        ratios = [self.compute_log_moment(order) / order for order in k]
        return float(np.linalg.solve(np.column_stack([k**0, np.log(k) / k, 1 / k]), ratios)[0])


def build_normal_family(dimension: int = 1) -> ExponentialFamily:
    """Return the standard normal, with T = -|x|²/2."""
    return ExponentialFamily(
        np.ones(1), np.zeros(1), lambda eta: dimension * np.log(2 * np.pi / eta[0]) / 2
    )


def build_gamma_family(shape: float, rate: float = 1.0) -> ExponentialFamily:
    """Return the gamma distribution, with T = (log x, -x)."""
    return ExponentialFamily(
        np.array([shape - 1, rate]),
        np.array([-1.0, 0.0]),
        lambda eta: gammaln(eta[0] + 1) - (eta[0] + 1) * np.log(eta[1]),
    )


def build_inverse_gamma_family(shape: float) -> ExponentialFamily:
    """Return the inverse gamma distribution, with T = (-log x, -1/x)."""
    return ExponentialFamily(
        np.array([shape + 1, 1]),
        np.array([1.0, 0.0]),
        lambda eta: gammaln(eta[0] - 1) - (eta[0] - 1) * np.log(eta[1]),
    )


def build_lognormal_family(sigma: float) -> ExponentialFamily:
    """Return the lognormal distribution, with T = (-log x, -log² x / 2)."""
    return ExponentialFamily(
        np.array([1, sigma**-2.0]),
        np.array([-np.inf, 0.0]),
        lambda eta: np.log(2 * np.pi / eta[1]) / 2 + (1 - eta[0]) ** 2 / eta[1] / 2,
    )


def build_dirichlet_family(*concentrations: float) -> ExponentialFamily:
    """Return the Dirichlet distribution, or for two components the beta, with T = log x."""
    return ExponentialFamily(
        np.array(concentrations) - 1.0,
        np.full(len(concentrations), -1.0),
        lambda eta: gammaln(eta + 1).sum() - gammaln((eta + 1).sum()),
    )


# By SciPy's name of the distribution. Each builder takes SciPy's shape parameters.
_FAMILY_BUILDERS: dict[str, Callable[..., ExponentialFamily]] = {
    "norm": build_normal_family,
    "gamma": build_gamma_family,
    "erlang": build_gamma_family,
    "expon": lambda: build_gamma_family(1),
    "chi2": lambda df: build_gamma_family(df / 2, 0.5),
    "invgamma": build_inverse_gamma_family,
    "lognorm": build_lognormal_family,
    "beta": build_dirichlet_family,
    "uniform": lambda: build_dirichlet_family(1, 1),
    "arcsine": lambda: build_dirichlet_family(0.5, 0.5),
}


def standardize_distribution(distribution: Any) -> tuple[Any, float, ExponentialFamily | None]:
    """Return `distribution` at location 0 and scale 1, its scale, and its family if known."""
    from scipy import stats

    if isinstance(distribution, stats.Normal):
        return stats.norm(), float(distribution.sigma), build_normal_family()
    generator = getattr(distribution, "dist", None)
    if not isinstance(generator, stats.rv_continuous):
        return distribution, 1.0, None
    names = generator.shapes.replace(",", " ").split() if generator.shapes else []
    arguments = dict(zip([*names, "loc", "scale"], distribution.args, strict=False))
    arguments |= distribution.kwds
    shapes = [arguments[name] for name in names]
    if generator.name == "vonmises":  # Its density is periodic on the real line.
        generator = stats.vonmises_line
    family, name = None, generator.name
    # The type is compared because a user's subclass may reuse a name.
    if name in _FAMILY_BUILDERS and type(generator) is type(getattr(stats, name)):
        family = _FAMILY_BUILDERS[name](*shapes)
    return generator(*shapes), float(arguments.get("scale", 1)), family
