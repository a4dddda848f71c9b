"""A mixture of beta, normal or gamma distributions, as a prior that a protocol can state."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import integrate, special
from scipy.optimize import elementwise

from pymc_compat._formatting import DisplayParts, render_html, render_text
from pymc_compat._random import create_generator
from pymc_compat._typing import FloatArray, RandomSeed
from pymc_compat._validation import (
    validate_choice,
    validate_finite_array,
    validate_number,
    validate_probability,
)
from pymc_compat.borrowing.priors.families import FAMILIES
from pymc_compat.errors import EstimationError, InputError

type FamilyName = Literal["beta", "normal", "gamma"]

# Weights that were printed to two decimals sum to 1 within this tolerance.
WEIGHT_SUM_TOLERANCE = 0.021
# The ELIR integral is split at these quantiles of every component, and ends at the outermost.
_TAIL_PROBABILITIES = np.array([1e-14, 1e-10, 1e-7, 1e-5, 1e-3, 0.02, 0.16, 0.5])
# Nearer to a lower bound of 0 than this, a score overflows.
_MIN_BOUND_DISTANCE = 1e-290


class MixturePrior:
    """A mixture of beta, normal or gamma distributions.

    It has the methods of a frozen SciPy distribution, so every measure and plot takes it.

    Parameters
    ----------
    family : {"beta", "normal", "gamma"}
    components : array_like of shape (n_components, 3)
        A weight and two parameters per component, as in PyMC: ``alpha`` and ``beta`` for a beta,
        ``mu`` and ``sigma`` for a normal, and shape ``alpha`` and rate ``beta`` for a gamma.
    sigma : float, optional
        The SD of one observation, which `robustify` and `compute_ess` need for a normal mixture.

    Examples
    --------
    >>> import pymc_compat as pc
    >>> prior = pc.MixturePrior("beta", [(1, 5, 15)])
    >>> prior.compute_ess()
    20.0
    >>> prior.robustify(0.2).components
       weight  alpha  beta
    0     0.8    5.0  15.0
    1     0.2    1.0   1.0
    """

    def __init__(
        self, family: FamilyName, components: ArrayLike, *, sigma: float | None = None
    ) -> None:
        validate_choice("family", family, FAMILIES)
        table = np.atleast_2d(validate_finite_array(components, "components"))
        names = ("weight", *FAMILIES[family].parameter_names)
        if table.ndim != 2 or table.shape[1] != 3:
            raise InputError(f"components must have rows {names}, but has shape {table.shape}.")
        for name, column in zip(names, table.T, strict=True):
            if name != "mu" and (column <= 0).any():
                raise InputError(f"Each component's {name} must be positive, not {column.min():g}.")
        if abs(table[:, 0].sum() - 1) > WEIGHT_SUM_TOLERANCE:
            raise InputError(f"The weights must sum to 1, not {table[:, 0].sum():g}.")
        if sigma is not None and family != "normal":
            raise InputError(f"sigma applies to family='normal' only, not {family!r}.")
        self.family = family
        self.sigma = None if sigma is None else validate_number(sigma, "sigma", above=0)
        self._weights = table[:, 0] / table[:, 0].sum()
        self._parameters = table[:, 1], table[:, 2]
        self._distributions = FAMILIES[family].freeze(*self._parameters)

    @property
    def components(self) -> pd.DataFrame:
        """The weight and the parameters of each component."""
        parameters = dict(zip(FAMILIES[self.family].parameter_names, self._parameters, strict=True))
        return pd.DataFrame({"weight": self._weights, **parameters})

    def robustify(
        self, weight: float = 0.2, *, mean: float | None = None, sigma: float | None = None
    ) -> MixturePrior:
        """Return this mixture with a vague component added (Schmidli et al. 2014).

        Parameters
        ----------
        weight : float, default 0.2
            The vague component's weight. The other weights are scaled by ``1 - weight``.
        mean : float, optional
            Its mean: by default 0.5 for a beta, which gives Beta(1, 1), and otherwise this
            mixture's mean. A normal or gamma component has the information of one observation.
        sigma : float, optional
            The SD of one observation, for a normal mixture that was created without it.
        """
        family, sigma = FAMILIES[self.family], self._resolve_sigma(sigma)
        weight = validate_probability(weight, "weight")
        if mean is None:
            mean = 0.5 if self.family == "beta" else self.mean()
        vague = family.create_vague_component(validate_number(mean, "mean", *family.support), sigma)
        informative = np.column_stack([(1 - weight) * self._weights, *self._parameters])
        return MixturePrior(self.family, [*informative, (weight, *vague)], sigma=sigma)

    def compute_ess(
        self, method: Literal["elir", "moment"] = "elir", *, sigma: float | None = None
    ) -> float:
        r"""Return the number of observations that the prior is worth.

        An observation is one Bernoulli trial for a beta mixture, one measurement with SD `sigma`
        for a normal mixture, and one unit of Poisson exposure for a gamma mixture.

        Parameters
        ----------
        method : {"elir", "moment"}, default "elir"
            "elir" is the expected local information ratio :math:`E[-(\log p)'' / i_F]`, where
            :math:`i_F` is the Fisher information of one observation (Neuenschwander et al. 2020).
            "moment" is the size of the one conjugate prior with the same mean and variance.
        sigma : float, optional
            The SD of one observation, for a normal mixture that was created without it.

        Raises
        ------
        EstimationError
            If the ELIR integral diverges, which needs two different shapes of at most 1.
        """
        validate_choice("method", method, ("elir", "moment"))
        family, sigma = FAMILIES[self.family], self._resolve_sigma(sigma)
        if method == "moment":
            matched = family.match_moments(self.mean(), self.var())
            return float(family.compute_conjugate_size(*matched, sigma))
        # -(log p)'' is the mean of the components' information minus the variance of their scores.
        information = self._weights @ family.compute_expected_information(*self._parameters, sigma)
        return float(information - self._integrate_score_variance(sigma))

    def to_pymc(self, name: str, **kwargs: Any) -> Any:
        """Add the prior to the PyMC model in context. `kwargs`, such as ``dims``, go to PyMC."""
        import pymc as pm

        family = FAMILIES[self.family]
        distribution = getattr(pm, family.pymc_name)
        parameters = self.components.drop(columns="weight")
        if len(parameters) == 1:
            return distribution(name, **parameters.iloc[0].to_dict(), **kwargs)
        components = distribution.dist(**{key: parameters[key].to_numpy() for key in parameters})
        return pm.Mixture(name, w=self._weights, comp_dists=components, **kwargs)

    def support(self) -> tuple[float, float]:
        """Return the bounds of the support."""
        return FAMILIES[self.family].support

    def mean(self) -> float:
        """Return the mean."""
        return float(self._weights @ self._distributions.mean())

    def var(self) -> float:
        """Return the variance."""
        squared_offsets = (self._distributions.mean() - self.mean()) ** 2
        return float(self._weights @ (self._distributions.var() + squared_offsets))

    def std(self) -> float:
        """Return the standard deviation."""
        return float(np.sqrt(self.var()))

    def logpdf(self, x: ArrayLike) -> Any:
        """Return the log density."""
        log_densities = self._distributions.logpdf(np.expand_dims(x, -1))
        return special.logsumexp(log_densities + np.log(self._weights), axis=-1)

    def pdf(self, x: ArrayLike) -> Any:
        """Return the density."""
        return np.exp(self.logpdf(x))

    def cdf(self, x: ArrayLike) -> Any:
        """Return P(X ≤ x)."""
        return self._distributions.cdf(np.expand_dims(x, -1)) @ self._weights

    def sf(self, x: ArrayLike) -> Any:
        """Return P(X > x)."""
        return self._distributions.sf(np.expand_dims(x, -1)) @ self._weights

    def ppf(self, q: ArrayLike) -> Any:
        """Return the inverse of `cdf`."""
        return _invert_mixture(self.cdf, self._distributions.ppf, q)

    def isf(self, q: ArrayLike) -> Any:
        """Return the inverse of `sf`."""
        return _invert_mixture(self.sf, self._distributions.isf, q)

    def rvs(
        self, size: int | tuple[int, ...] | None = None, random_state: RandomSeed = None
    ) -> Any:
        """Return independent draws."""
        rng = create_generator(random_state)
        indices = rng.choice(len(self._weights), size, p=self._weights)
        first, second = (parameter[indices] for parameter in self._parameters)
        return FAMILIES[self.family].freeze(first, second).rvs(size, random_state=rng)

    def __repr__(self) -> str:
        return render_text(self._list_display_parts(), float_format="{:.6g}".format)

    def _repr_html_(self) -> str:
        return render_html(self._list_display_parts(), float_format="{:.6g}".format)

    def describe(self) -> str:
        """Return one line with the family, the moments and the 95% interval."""
        lower, upper = self.ppf([0.025, 0.975])
        return (
            f"{self.family.capitalize()} mixture: mean {self.mean():.4g}, SD {self.std():.3g}, "
            f"95% interval {lower:.4g} to {upper:.4g}"
        )

    def _list_display_parts(self) -> DisplayParts:
        return [self.describe(), self.components]

    def _resolve_sigma(self, sigma: float | None) -> float | None:
        if sigma is not None:
            return MixturePrior(self.family, self.components, sigma=sigma).sigma
        if self.family == "normal" and self.sigma is None:
            raise InputError("A normal mixture needs sigma=, the SD of one observation.")
        return self.sigma

    def _integrate_score_variance(self, sigma: float | None) -> float:
        """Return the prior mean of the variance of the components' scores, in observations."""
        family, (lower, upper) = FAMILIES[self.family], self.support()
        for bound, shapes in zip((lower, upper), self._parameters, strict=True):
            if np.isfinite(bound) and len(np.unique(shapes[shapes <= 1])) > 1:
                raise EstimationError(
                    "The ELIR effective sample size is infinite, because several components have "
                    f"different shapes of at most 1 ({np.sort(shapes)[:2]}). Use method='moment'."
                )

        def compute_integrand(x: FloatArray) -> FloatArray:
            arguments = (x[..., None], *self._parameters)
            log_densities = family.compute_log_density(*arguments) + np.log(self._weights)
            scores = family.compute_score(*arguments)
            # A sum over pairs in log space, since near a bound the squared scores overflow, and
            # subtracting their mean leaves only rounding error.
            first, second = np.triu_indices(len(self._weights), 1)
            log_terms = (
                log_densities[..., first]
                + special.log_softmax(log_densities, -1)[..., second]
                + 2 * np.log(np.abs(scores[..., first] - scores[..., second]))
                + np.log(family.compute_unit_variance(x, sigma))[..., None]
            )
            return np.asarray(np.exp(log_terms).sum(-1))

        tails = _TAIL_PROBABILITIES[:, None]
        edges = np.unique([self._distributions.ppf(tails), self._distributions.isf(tails)])
        edges = edges[(lower + _MIN_BOUND_DISTANCE < edges) & (edges < upper)]
        # An interval without an interior floating-point number has no quadrature nodes.
        edges = edges[np.diff(edges, prepend=-np.inf) > 8 * np.spacing(abs(edges))]
        with np.errstate(all="ignore"):
            return float(
                integrate.tanhsinh(compute_integrand, edges[:-1], edges[1:]).integral.sum()
            )


def _invert_mixture(
    function: Callable[..., Any], invert_components: Callable[..., Any], q: ArrayLike
) -> Any:
    """Solve ``function(x) = q``. The components' extreme solutions bracket the mixture's."""
    solutions = invert_components(np.expand_dims(q, -1))
    lower, upper = solutions.min(axis=-1), solutions.max(axis=-1)
    with np.errstate(invalid="ignore"):
        root = elementwise.find_root(lambda x, p: function(x) - p, (lower, upper), args=(q,))
        # Rounding makes the bracket invalid only if one of its ends is the solution.
        is_lower = abs(function(lower) - q) <= abs(function(upper) - q)
    return np.where(root.success, root.x, np.where(is_lower, lower, upper))[()]
