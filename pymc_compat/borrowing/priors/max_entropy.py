"""Priors of maximum GFSAE under bounds and moments (Shi 2017, section 5.5)."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import elementwise

from pymc_compat._random import create_generator
from pymc_compat._typing import FloatArray, RandomSeed
from pymc_compat._validation import validate_number
from pymc_compat.errors import InputError
from pymc_compat.numerics.entropy.maximization import (
    StationaryDensity,
    compute_panel_nodes,
    create_panel_edges,
    maximize_gfsae,
)

# An SD within this relative distance of the one that the mean alone gives is taken to equal it.
SD_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class MaxEntropyPrior:
    """The result of `find_max_entropy_prior`, with the methods of a frozen SciPy distribution."""

    _density: StationaryDensity
    _bounds: tuple[float, float]
    # `_density` is that of (x - _location) / _scale.
    _location: float
    _scale: float

    def support(self) -> tuple[float, float]:
        """Return the bounds of the support."""
        return self._bounds

    def mean(self) -> float:
        """Return the mean."""
        return self._location

    def var(self) -> float:
        """Return the variance, which may be infinite."""
        # With a mean constraint alone, a tail decays as x^(1 / k2).
        is_unbounded = np.isinf(self._bounds).any()
        if is_unbounded and len(self._density.multipliers) == 2 and self._density.k2 <= -1 / 3:
            return math.inf
        return self._scale**2 * float(self._integrate(self._edges[:-1], self._edges[1:], 2).sum())

    def std(self) -> float:
        """Return the standard deviation, which may be infinite."""
        return math.sqrt(self.var())

    def logpdf(self, x: ArrayLike) -> Any:
        """Return the log density."""
        with np.errstate(all="ignore"):
            return self._compute_log_density(np.asarray(x, dtype=float), np)[()]

    def pdf(self, x: ArrayLike) -> Any:
        """Return the density."""
        return np.exp(self.logpdf(x))

    def cdf(self, x: ArrayLike) -> Any:
        """Return P(X ≤ x)."""
        return self._compute_tail(self._standardize(x), is_upper=False)

    def sf(self, x: ArrayLike) -> Any:
        """Return P(X > x)."""
        return self._compute_tail(self._standardize(x), is_upper=True)

    def ppf(self, q: ArrayLike) -> Any:
        """Return the inverse of `cdf`."""
        return self._invert_tail(np.asarray(q, dtype=float), is_upper=False)

    def isf(self, q: ArrayLike) -> Any:
        """Return the inverse of `sf`."""
        return self._invert_tail(np.asarray(q, dtype=float), is_upper=True)

    def rvs(
        self, size: int | tuple[int, ...] | None = None, random_state: RandomSeed = None
    ) -> Any:
        """Return independent draws."""
        return self.ppf(create_generator(random_state).random(size))

    def to_pymc(self, name: str, **kwargs: Any) -> Any:
        """Add the prior to the PyMC model in context. `kwargs`, such as ``dims``, go to PyMC."""
        import pymc as pm
        import pytensor.tensor as pt

        lower, upper = (np.float64(x) if math.isfinite(x) else None for x in self._bounds)
        if lower is not None or upper is not None:
            kwargs = {
                "default_transform": pm.distributions.transforms.Interval(lower, upper)
            } | kwargs
        return pm.CustomDist(
            name,
            logp=lambda value: self._compute_log_density(value, pt),
            random=lambda rng, size: self.rvs(size, rng),
            support_point=lambda _, size: pt.full(size, np.float64(self._location)),
            **kwargs,
        )

    def __repr__(self) -> str:
        return (
            f"Prior of maximum GFSAE({self._density.k1:g}, {self._density.k2:g}) on "
            f"({self._bounds[0]:g}, {self._bounds[1]:g}): mean {self.mean():g}, SD {self.std():g}"
        )

    @cached_property
    def _edges(self) -> FloatArray:
        return create_panel_edges(*self._standardize(self._bounds))

    @cached_property
    def _tails_at_edges(self) -> tuple[FloatArray, FloatArray]:
        """The mass below and above each edge, each summed from its small end."""
        masses = self._integrate(self._edges[:-1], self._edges[1:])
        return np.r_[0, masses.cumsum()], np.r_[masses[::-1].cumsum()[::-1], 0]

    def _standardize(self, x: ArrayLike) -> Any:
        return (np.asarray(x, dtype=float) - self._location) / self._scale

    def _compute_log_density(self, x: Any, array_module: Any) -> Any:
        lower, upper = np.array(self._bounds)
        z = (array_module.clip(x, lower, upper) - self._location) / self._scale
        log_density = self._density.compute_log_density(z, array_module) - math.log(self._scale)
        is_outside = (x < lower) | (x > upper) | (abs(z) > np.float64(abs(self._edges).max()))
        return array_module.where(is_outside, -np.inf, log_density)

    def _integrate(self, starts: FloatArray, ends: FloatArray, power: int = 0) -> FloatArray:
        """Integrate z^power times the standardized density over intervals within one panel each."""
        z, weights = compute_panel_nodes(starts, ends)
        with np.errstate(divide="ignore"):
            masses = np.exp(self._density.compute_log_density(z) + np.log(weights))
        return np.asarray((masses * z**power).sum(axis=-1))

    def _compute_tail(self, z: FloatArray, is_upper: bool) -> Any:
        edges, tails = self._edges, self._tails_at_edges[is_upper]
        z = np.clip(z, edges[0], edges[-1])
        index = np.searchsorted(edges[1:-1], z) + is_upper
        partial = self._integrate(np.minimum(z, edges[index]), np.maximum(z, edges[index]))
        return np.minimum((tails[index] + partial) / tails.max(), 1)[()]

    def _invert_tail(self, q: FloatArray, is_upper: bool) -> Any:
        direction = slice(None, None, -1 if is_upper else 1)
        edges, tails = self._edges[direction], self._tails_at_edges[is_upper][direction]
        # The bracket spans three panels, so that rounding at an edge cannot invalidate it.
        index = np.searchsorted(tails / tails.max(), q)
        bracket = np.sort([edges.take(index + shift, mode="clip") for shift in (-2, 1)], axis=0)
        root = elementwise.find_root(
            lambda z, p: self._compute_tail(z, is_upper) - p, tuple(bracket), args=(q,)
        )
        x = np.clip(self._location + self._scale * root.x, *self._bounds)
        return np.select([q == 0, q == 1], list(self._bounds)[direction], x)[()]


def find_max_entropy_prior(
    *,
    lower: float | None = None,
    upper: float | None = None,
    mean: float | None = None,
    sd: float | None = None,
    k1: float = 1,
    k2: float = 0,
) -> MaxEntropyPrior:
    r"""Find the density of maximum GFSAE with the given bounds, mean and standard deviation.

    GFSAE is :math:`\log \int f^{1 + k_2} + k_1 H(f)`, where :math:`H` is Shannon's entropy. The
    default orders give the uniform, the exponential and the normal. A negative `k2` gives power
    tails: with ``k1=0``, a mean and an SD, Student's t with :math:`-2 / k_2 - 1` degrees of
    freedom.

    Parameters
    ----------
    lower, upper : float, optional
        The bounds of the support; by default none.
    mean : float, optional
        Required unless both bounds are given.
    sd : float, optional
        Required if there is no bound. It needs `mean`.
    k1 : float, default 1
        At least 0.
    k2 : float, default 0
        In (-1, 0]. On an unbounded support it must exceed -2/3 with `sd`, and -1/2 without.

    Returns
    -------
    MaxEntropyPrior

    Raises
    ------
    InputError
        If the orders or the constraints have no unique maximizer, with the reason.

    References
    ----------
    Shi (2017), section 5.5.

    Examples
    --------
    >>> import pymc_compat as pc
    >>> prior = pc.find_max_entropy_prior(lower=0, mean=2)
    >>> round(float(prior.cdf(2)), 6)  # The exponential's is 1 - 1/e.
    0.632121
    """
    k1, k2 = _validate_orders(k1, k2)
    lower = -math.inf if lower is None or lower == -math.inf else validate_number(lower, "lower")
    upper = (
        math.inf if upper is None or upper == math.inf else validate_number(upper, "upper", lower)
    )
    mean = None if mean is None else validate_number(mean, "mean", lower, upper)
    sd = None if sd is None else validate_number(sd, "sd", above=0)
    _require_maximizer(lower, upper, mean, sd, k2)

    location = (lower + upper) / 2 if mean is None else mean
    distance_to_bound = min(location - lower, upper - location)
    if sd is not None and math.isfinite(lower) != math.isfinite(upper) and k2 > -1 / 3:
        # A larger SD than this one's is approached only by moving vanishing mass to infinity.
        widest = find_max_entropy_prior(lower=lower, upper=upper, mean=mean, k1=k1, k2=k2)
        if math.isclose(sd, widest.std(), rel_tol=SD_TOLERANCE):
            return widest
        if sd > widest.std():
            raise InputError(
                f"With one bound and mean={mean:g}, there is no maximizer for an sd above "
                f"{widest.std():.6g}; got sd={sd:g}. Give both bounds, or a lower k2."
            )
    # An affine map adds a constant to GFSAE, so the maximizer is found in standard units.
    scale = sd or distance_to_bound
    edges = create_panel_edges((lower - location) / scale, (upper - location) / scale)
    moments = (1.0, 0.0, 1.0)[: 1 + (mean is not None) + (sd is not None)]
    return MaxEntropyPrior(maximize_gfsae(k1, k2, edges, moments), (lower, upper), location, scale)


def _validate_orders(k1: float, k2: float) -> tuple[float, float]:
    k1, k2 = validate_number(k1, "k1"), validate_number(k2, "k2")
    if k2 > 0 or k1 < 0:
        reason = "a narrow spike of small mass makes it arbitrarily large"
    elif k2 <= -1:
        reason = "its integral of f^(1 + k2) is not a concave function of the density"
    elif k1 == k2 == 0:
        reason = "it is 0 for every density"
    else:
        return k1, k2
    raise InputError(
        f"GFSAE({k1:g}, {k2:g}) has no unique maximizer: {reason}. "
        "Choose k1 >= 0 and -1 < k2 <= 0, not both 0."
    )


def _require_maximizer(
    lower: float, upper: float, mean: float | None, sd: float | None, k2: float
) -> None:
    bound_count = math.isfinite(lower) + math.isfinite(upper)
    if sd is not None and mean is None:
        raise InputError("sd does not determine the location of a maximizer; give mean too.")
    if bound_count + (mean is not None) + (sd is not None) < 2:
        raise InputError(
            "There is no maximizer, because the density can spread without limit. Give lower and "
            "upper, one bound and mean, or mean and sd."
        )
    min_order, fraction = (-1 / 2, "-1/2") if sd is None else (-2 / 3, "-2/3")
    if bound_count < 2 and k2 <= min_order:
        raise InputError(
            f"There is no maximizer at k2={k2:g}, because a heavy tail can make GFSAE infinite. "
            f"Choose k2 above {fraction}, or give both bounds."
        )
    if (
        mean is not None
        and sd is not None
        and sd >= (limit := math.sqrt((mean - lower) * (upper - mean)))
    ):
        raise InputError(
            f"With these bounds and mean={mean:g}, sd must be below {limit:g}, not {sd:g}."
        )
