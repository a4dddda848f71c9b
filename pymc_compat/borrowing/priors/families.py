"""The conjugate families of a mixture prior, each defined once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special, stats

from pymc_compat._typing import FloatArray

# The two parameters of each component.
type Parameters = tuple[Any, Any]


@dataclass(frozen=True)
class ConjugateFamily:
    """A two-parameter family, and the likelihood in whose observations its ESS is counted.

    Attributes
    ----------
    pymc_name : str
        The PyMC distribution, whose keyword arguments are `parameter_names`.
    support : (float, float)
    freeze : (first, second) -> SciPy distribution
    match_moments : (mean, variance) -> parameters
    compute_log_density, compute_score : (x, first, second) -> array
        The log density and its derivative in x.
    compute_unit_variance : (x, sigma) -> array
        The inverse Fisher information of one observation at parameter value x.
    compute_conjugate_size : (first, second, sigma) -> array
        The number of observations that one component adds in a conjugate update.
    compute_expected_information : (first, second, sigma) -> array
        The ELIR effective sample size of one component.
    create_vague_component : (mean, sigma) -> parameters
        The component that `MixturePrior.robustify` adds.
    """

    pymc_name: str
    parameter_names: tuple[str, str]
    support: tuple[float, float]
    freeze: Callable[..., Any]
    match_moments: Callable[..., Parameters]
    compute_log_density: Callable[..., FloatArray]
    compute_score: Callable[..., FloatArray]
    compute_unit_variance: Callable[..., FloatArray]
    compute_conjugate_size: Callable[..., FloatArray]
    compute_expected_information: Callable[..., FloatArray]
    create_vague_component: Callable[..., Parameters]


def _match_beta_moments(mean: FloatArray, variance: FloatArray) -> Parameters:
    size = mean * (1 - mean) / variance - 1
    return mean * size, (1 - mean) * size


# A shape of exactly 1 removes its term from the second derivative of the log density, hence the
# factors `shape != 1`. Below 1 the ELIR integral diverges on the parameter's scale, and these
# expressions give its value on the scale of the natural parameter.
FAMILIES = {
    "beta": ConjugateFamily(
        pymc_name="Beta",
        parameter_names=("alpha", "beta"),
        support=(0, 1),
        freeze=stats.beta,
        match_moments=_match_beta_moments,
        compute_log_density=lambda x, a, b: (
            (a - 1) * np.log(x) + (b - 1) * np.log1p(-x) - special.betaln(a, b)
        ),
        compute_score=lambda x, a, b: (a - 1) / x - (b - 1) / (1 - x),
        compute_unit_variance=lambda x, _: x * (1 - x),
        compute_conjugate_size=lambda a, b, _: a + b,
        compute_expected_information=lambda a, b, _: b * (a != 1) + a * (b != 1),
        create_vague_component=lambda mean, _: (2 * mean, 2 * (1 - mean)),
    ),
    "normal": ConjugateFamily(
        pymc_name="Normal",
        parameter_names=("mu", "sigma"),
        support=(-np.inf, np.inf),
        freeze=stats.norm,
        match_moments=lambda mean, variance: (mean, np.sqrt(variance)),
        compute_log_density=lambda x, mu, sd: (
            -0.5 * ((x - mu) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))
        ),
        compute_score=lambda x, mu, sd: (mu - x) / sd**2,
        compute_unit_variance=lambda x, sigma: np.full_like(x, sigma**2),
        compute_conjugate_size=lambda _, sd, sigma: (sigma / sd) ** 2,
        compute_expected_information=lambda _, sd, sigma: (sigma / sd) ** 2,
        create_vague_component=lambda mean, sigma: (mean, sigma),
    ),
    "gamma": ConjugateFamily(
        pymc_name="Gamma",
        parameter_names=("alpha", "beta"),
        support=(0, np.inf),
        freeze=lambda shape, rate: stats.gamma(shape, scale=1 / rate),
        match_moments=lambda mean, variance: (mean**2 / variance, mean / variance),
        compute_log_density=lambda x, shape, rate: (
            shape * np.log(rate) + (shape - 1) * np.log(x) - rate * x - special.gammaln(shape)
        ),
        compute_score=lambda x, shape, rate: (shape - 1) / x - rate,
        compute_unit_variance=lambda x, _: x,
        compute_conjugate_size=lambda _, rate, __: rate,
        compute_expected_information=lambda shape, rate, _: rate * (shape != 1),
        create_vague_component=lambda mean, _: (mean, 1.0),
    ),
}
