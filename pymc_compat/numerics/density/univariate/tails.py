"""A fitted univariate density as a function of the value, extrapolated is_beyond the draws.

Against the normal score z of the rank, log dx/dz is constant for a normal, increases in a heavier
tail and decreases steeply towards a bound. Each tail is extrapolated along a fitted line, but
never as lighter than a normal's.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from pymc_compat._typing import FloatArray
from pymc_compat.numerics.density.univariate.marginal import Marginal

# Heuristic limits on the slope of log dx/dz, which is -2 at a uniform's bound and 0 for a normal:
# below the first the tail is bounded, and above the second it is heavier than a normal's.
_MAX_BOUNDED_SLOPE, _MIN_HEAVY_SLOPE = -1.3, 0.12
# The extrapolation starts where this many effective draws remain in the tail (heuristic).
_DRAWS_BEYOND_ANCHOR = 8
# The 0.5% critical value of the Anderson-Darling test of normality, with estimated parameters.
_ANDERSON_DARLING_LIMIT = 1.15


def compute_standard_normal_log_density(z: FloatArray) -> FloatArray:
    """Return the standard normal log density."""
    return -(z**2) / 2 - math.log(2 * math.pi) / 2


class TailExtrapolation(NamedTuple):
    """Beyond `anchor`, whose outward normal score is `score`, dx/dz = scale e^(slope Δz)."""

    side: int
    anchor: float
    score: float
    scale: float
    slope: float
    is_bounded: bool

    def evaluate(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the normal score and the log density."""
        steps = np.maximum(self.side * (points - self.anchor) / self.scale, 0)
        z_offset = np.log1p(self.slope * steps) / self.slope if self.slope else steps
        z = self.score + np.minimum(z_offset, 1e100)
        return self.side * z, compute_standard_normal_log_density(z) - math.log(
            self.scale
        ) - self.slope * z_offset


@dataclass(frozen=True, eq=False)
class ExtrapolatedDensity:
    """A continuous Marginal, with the mean and SD of its draws."""

    marginal: Marginal
    mean: float
    sd: float

    @cached_property
    def is_normal(self) -> bool:
        """Whether the draws pass a test of normality, in which case the normal density is used."""
        marginal = self.marginal
        expected = ndtr(np.clip((marginal.knots - self.mean) / self.sd, -8, 8))[1:-1]
        squared_errors = (marginal.cdf[1:-1] - expected) ** 2 / (expected * (1 - expected))
        return bool(
            marginal.n_effective * squared_errors @ marginal.mass[1:] < _ANDERSON_DARLING_LIMIT
        )

    @cached_property
    def tails(self) -> tuple[TailExtrapolation, TailExtrapolation]:
        """The lower and the upper tail."""
        return fit_tail(self.marginal, -1), fit_tail(self.marginal, 1)

    def evaluate(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the normal score of the rank, and the log density, constant is_beyond a bound."""
        if self.is_normal:
            z = (points - self.mean) / self.sd
            return z, compute_standard_normal_log_density(z) - math.log(self.sd)
        marginal = self.marginal
        # A gap gets the density at which its expected number of draws is 1.
        widths = np.maximum(np.diff(marginal.knots), 1e-300)
        fitted = np.where(
            marginal.mass > 0, marginal.log_density, -np.log(marginal.n_effective * widths)
        )
        log_density = np.interp(points, _compute_midpoints(marginal), fitted)
        z = ndtri(np.clip(np.interp(points, marginal.knots, marginal.cdf), 1e-9, 1 - 1e-9))
        for tail in self.tails:
            is_beyond = tail.side * (points - tail.anchor) > 0
            z[is_beyond], extrapolated = tail.evaluate(points[is_beyond])
            log_density[is_beyond] = log_density[is_beyond] if tail.is_bounded else extrapolated
        return z, log_density


def fit_tail(marginal: Marginal, side: int) -> TailExtrapolation:
    """Fit the lower (-1) or the upper (1) tail of a continuous Marginal."""
    has_mass = marginal.mass > 0
    mass, log_density = marginal.mass[has_mass], marginal.log_density[has_mass]
    z = side * ndtri(np.clip(marginal.cdf[:-1][has_mass] + mass / 2, 1e-12, 1 - 1e-12))
    anchor = np.abs(z + ndtri(min(_DRAWS_BEYOND_ANCHOR / marginal.n_effective, 0.1))).argmin()
    log_step, is_outer = compute_standard_normal_log_density(z) - log_density, z > 1.3
    slope = 0.0
    if is_outer.sum() > 2:
        slope = np.polyfit(z[is_outer], log_step[is_outer], 1, w=np.sqrt(mass[is_outer]))[0]
    is_bounded = bool(slope < _MAX_BOUNDED_SLOPE)
    slope = slope if slope > _MIN_HEAVY_SLOPE else 0.0
    return TailExtrapolation(
        side,
        _compute_midpoints(marginal)[has_mass][anchor],
        z[anchor],
        math.exp(log_step[anchor]),
        slope,
        is_bounded,
    )


def _compute_midpoints(marginal: Marginal) -> FloatArray:
    return marginal.knots[:-1] / 2 + marginal.knots[1:] / 2
