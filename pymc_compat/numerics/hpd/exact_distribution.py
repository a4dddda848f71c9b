"""SciPy distributions, partitioned by the same code as draws but on knots refined until exact."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr

from pymc_compat._typing import FloatArray
from pymc_compat.errors import InputError
from pymc_compat.numerics.batch_means import N_BATCHES
from pymc_compat.numerics.density.univariate.marginal import Marginal
from pymc_compat.numerics.density.univariate.plateaus import FLAT_TILT
from pymc_compat.numerics.density.univariate.point_masses import (
    MAX_FINE_LATTICE_MASS,
    build_discrete_marginal,
)
from pymc_compat.numerics.hpd.regions import HpdRegions, find_highest_score_regions

# The lower tail that the enumeration of a discrete distribution omits.
NEGLIGIBLE_PROBABILITY = 1e-14
# The number of values that it may enumerate, which bounds time and memory.
MAX_SUPPORT_SIZE = 4**9


@dataclass(frozen=True, eq=False)
class ExactDistribution:
    """A univariate SciPy distribution, frozen (`stats.norm()`) or of the newer kind."""

    distribution: Any
    n_effective: float = np.inf

    def __post_init__(self) -> None:
        try:
            bounds = np.array(self.distribution.support(), dtype=float)
        except (AttributeError, TypeError) as error:
            raise InputError(
                "A distribution must be univariate, with its parameters given, as in "
                "scipy.stats.gamma(2)."
            ) from error
        if bounds.shape != (2,):
            raise InputError("A distribution must have scalar parameters; pass one at a time.")
        if np.isnan(bounds).any():
            raise InputError("The distribution has invalid parameters, such as a scale of 0.")

    @cached_property
    def is_discrete(self) -> bool:
        """Whether the distribution has a mass function."""
        kinds = {kind.__name__ for kind in type(self.distribution).__mro__}
        return "DiscreteDistribution" in kinds or not hasattr(self.distribution, "logpdf")

    @cached_property
    def support(self) -> tuple[float, float]:
        """The minimum and the maximum value."""
        minimum, maximum = self.distribution.support()
        return float(minimum), float(maximum)

    @property
    def mean_and_sd(self) -> tuple[float, float]:
        """The mean and the standard deviation, which may be infinite or NaN."""
        sd = getattr(self.distribution, "std", None) or self.distribution.standard_deviation
        return float(self.distribution.mean()), float(sd())

    def cdf(self, points: FloatArray) -> FloatArray:
        """Return P(X <= point)."""
        if self.is_discrete:
            return self.marginal.evaluate_cdf(np.ravel(points), 0)[0].reshape(np.shape(points))
        # The CDF of a circular distribution keeps increasing beyond one period.
        return self._call_method("cdf", "cdf", points).clip(0, 1)

    def ppf(self, probabilities: FloatArray) -> FloatArray:
        """Return the value below which each probability lies."""
        return self._call_method("ppf", "icdf", probabilities)

    def isf(self, probabilities: FloatArray) -> FloatArray:
        """Return the value above which each probability lies."""
        return self._call_method("isf", "iccdf", probabilities)

    def log_density(self, points: FloatArray) -> FloatArray:
        """Return the log density, or the log mass if discrete."""
        method = "logpmf" if self.is_discrete else "logpdf"
        return self._call_method(method, method, points)

    def evaluate_cdf(
        self, points: FloatArray, n_influences: int | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """Return P(X <= point) and its influences, which are zero."""
        self._validate_period()
        return self.cdf(points), np.zeros((len(points[:n_influences]), N_BATCHES))

    @cached_property
    def marginal(self) -> Marginal:
        """The distribution as a Marginal: exact if discrete, and otherwise exact at its knots."""
        if self.is_discrete:
            return self._build_atoms()
        tails, body = ndtr(np.linspace(-7.5, -2.5, 60)), np.linspace(0.007, 0.5, 200)
        lower_half = np.concatenate([tails, body])
        knots = np.concatenate([self.ppf(lower_half), self.isf(lower_half), self.support])
        return self._discretize(_subdivide(np.unique(knots[np.isfinite(knots)]), 4))

    def find_regions(self, levels: FloatArray) -> HpdRegions:
        """Return the highest-density regions that hold the given probabilities."""
        self._validate_period()
        marginal = self.marginal
        for _ in range(0 if self.is_discrete else 5):
            boundaries = find_highest_score_regions(marginal, levels).boundaries
            knots = marginal.knots
            nearby = np.searchsorted(knots, boundaries)[:, None] + np.arange(-2, 2)
            nearby_knots = knots[np.unique(np.clip(nearby, 0, len(knots) - 1), axis=0)]
            marginal = self._discretize(np.union1d(knots, _subdivide(nearby_knots, 8)))
        return find_highest_score_regions(marginal, levels)

    def _validate_period(self) -> None:
        """Refuse a circular distribution whose cells depend on the interval it is wrapped to."""
        name = getattr(getattr(self.distribution, "dist", None), "name", "")
        if name == "vonmises" and np.ptp(self.cdf(np.array([-np.pi, np.pi]))) < 1 - 1e-6:
            raise InputError(
                "scipy.stats.vonmises is circular, and this one has mass beyond ±π, so its cells "
                "depend on the interval that angles are wrapped to. Pass draws of it that are "
                "wrapped as the other input's are, or rotate both inputs so that loc=0."
            )

    def _call_method(self, frozen_name: str, newer_name: str, argument: FloatArray) -> FloatArray:
        name = frozen_name if hasattr(self.distribution, frozen_name) else newer_name
        with np.errstate(all="ignore"):
            return np.array(getattr(self.distribution, name)(argument), dtype=float)

    def _discretize(self, knots: FloatArray) -> Marginal:
        cdf = np.maximum.accumulate(self.cdf(knots))
        cdf[0], cdf[-1] = 0, 1
        score = self.log_density(knots)
        finite = score[np.isfinite(score)]
        score = np.nan_to_num(score, nan=-np.inf)
        score = np.clip(score, finite.min() - 1, finite.max() + 1)
        is_constant = np.abs(np.diff(score)) < NEGLIGIBLE_PROBABILITY
        flat = np.diff(cdf)[is_constant].sum() > 1e-3
        if flat:
            score = score.round(11) - np.median(score).round(11) - FLAT_TILT * np.abs(cdf - 0.5)
        midpoint_log_density = self.log_density(knots[:-1] / 2 + knots[1:] / 2)
        return Marginal(
            knots=knots,
            cdf=cdf,
            cdf_influences=np.zeros((len(knots), N_BATCHES)),
            scores=score[None],
            log_density=midpoint_log_density,
            residual=np.zeros_like(midpoint_log_density),
            empirical_cdf=cdf,
            edges=knots,
            support_limits=self.support,
            n_effective=np.inf,
            kind="continuous",
            is_flat=bool(flat),
        )

    def _build_atoms(self) -> Marginal:
        family = getattr(self.distribution, "dist", self.distribution)
        if hasattr(family, "xk"):
            values, mass = family.xk + (self.support[0] - family.xk[0]), family.pk
        else:
            values, mass = self._enumerate_support()
        values, mass = values[mass > 0].astype(float), mass[mass > 0]
        # Equal masses may differ in their last digits.
        order = np.argsort(mass)
        ascending = np.log(mass[order])
        starts = np.diff(ascending, prepend=-np.inf) > 1e-11
        score = np.empty_like(mass)
        score[order] = ascending[starts][np.cumsum(starts) - 1]
        points = build_discrete_marginal(
            values, mass, np.zeros((len(mass), N_BATCHES)), score[None]
        )
        # As for draws, each value of a fine lattice represents an interval of one step.
        half_width = np.diff(values).min(initial=1) * (
            0.5 if mass.max() < MAX_FINE_LATTICE_MASS else 1e-3
        )
        return replace(points, edges=points.knots + np.tile([-half_width, half_width], len(values)))

    def _enumerate_support(self) -> tuple[FloatArray, FloatArray]:
        """Return the values and masses by enumeration, which is faster than inverting the CDF."""
        minimum, span = float(self.ppf(np.array(NEGLIGIBLE_PROBABILITY))), 64
        # SciPy returns NaN for a quantile of a distribution as wide as poisson(1e12).
        while span <= MAX_SUPPORT_SIZE and np.isfinite(minimum):
            values = np.arange(minimum, min(minimum + span, self.support[1] + 1))
            mass = np.exp(self.log_density(values))
            # The remainder of a heavy tail has the lowest density, so it is in the last cell.
            tolerance = 1e-10 if span < MAX_SUPPORT_SIZE else 0.005
            if 1 - mass.sum() < tolerance:
                return values, mass
            span *= 4
        raise InputError(
            f"The distribution spreads over more than {MAX_SUPPORT_SIZE:,} values; "
            "use a continuous approximation."
        )


def _subdivide(knots: FloatArray, part_count: int) -> FloatArray:
    """Cut each interval along the last axis into equal parts."""
    steps = np.arange(part_count) / part_count
    inner = knots[..., :-1, None] + np.diff(knots)[..., None] * steps
    return np.union1d(inner, knots)
