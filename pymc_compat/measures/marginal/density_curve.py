"""Evaluate the marginal from which the HPD cells are built: its density and its point masses."""

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.numerics.hpd.comparison import UnivariateDistribution, to_marginal
from pymc_compat.numerics.hpd.exact_distribution import ExactDistribution

# These constants affect only how a density is displayed, and are heuristics.
GRID_SIZE = 300
# The typical log density is this quantile of the log density under the marginal itself.
_TYPICAL_DENSITY_QUANTILE = 0.8
# The bulk ends where the density falls below this fraction of the typical density...
_MIN_RELATIVE_DENSITY = 1 / 200
# ...but includes the first pair of quantiles, and lies within the second.
_MIN_BULK_QUANTILES = (0.03, 0.97)
_MAX_BULK_QUANTILES = (5e-4, 1 - 5e-4)
# A mode at a bound of the support may be a pole. It is capped this far above the typical value.
_MAX_POLE_LOG_RATIO = 0.4
# An empty piece that is this many times narrower than the grid's range is interpolated over.
_MIN_RANGE_TO_GAP_RATIO = 100


class DensityCurve:
    """The continuous part and the point masses of one marginal.

    Attributes
    ----------
    marginal : Marginal
    atoms, masses : array
        The values that have positive probability, and those probabilities.
    has_density : bool
        Whether the marginal has a continuous part.
    """

    def __init__(self, distribution: UnivariateDistribution) -> None:
        self._distribution, self.marginal = distribution, to_marginal(distribution)
        knots, mass = self.marginal.knots, self.marginal.mass
        is_atom = (knots[:-1] == knots[1:]) & (mass > 0)
        self.atoms, self.masses = knots[:-1][is_atom], mass[is_atom]
        if self.marginal.kind == "discrete":
            # On a fine lattice the cells are built from smoothed masses.
            self.masses = np.exp(self.marginal.log_density[is_atom])
        self.has_density = self.marginal.kind in ("continuous", "mixed")
        self._is_continuous_piece = ~is_atom & (mass > 0)

    def evaluate_density(self, points: FloatArray) -> FloatArray:
        """Return the density that ranks `points` into cells, without the point masses."""
        if isinstance(self._distribution, ExactDistribution):
            return np.nan_to_num(np.exp(self._distribution.log_density(points)), posinf=0)
        knots, score = self.marginal.knots, self.marginal.score
        pieces = np.searchsorted(knots, points, side="right") - 1
        is_inside = (pieces >= 0) & np.append(self._is_continuous_piece, False)[pieces]
        pieces, density = pieces[is_inside], np.zeros(len(points))
        fractions = (points[is_inside] - knots[pieces]) / (knots[pieces + 1] - knots[pieces])
        density[is_inside] = np.exp(score[pieces] + fractions * (score[pieces + 1] - score[pieces]))
        return density

    def build_grid(self, lower: float, upper: float) -> FloatArray:
        """Return a uniform grid on [`lower`, `upper`], plus a point on each side of every knot."""
        knots = self.marginal.knots
        if isinstance(self._distribution, ExactDistribution):
            breakpoints = np.append(
                knots[:: 1 + len(knots) // GRID_SIZE], self._distribution.support
            )
            return _build_grid_with_breakpoints(lower, upper, breakpoints)
        points = _build_grid_with_breakpoints(lower, upper, knots)
        # Modes are fitted separately, so the piece between adjacent draws of two modes is empty.
        # Omitting its points avoids a spurious drop of the curve to zero.
        is_narrow = np.diff(knots) < (upper - lower) / _MIN_RANGE_TO_GAP_RATIO
        is_narrow_gap = np.append((self.marginal.mass <= 0) & is_narrow, False)
        pieces = np.searchsorted(knots, points, side="right") - 1
        return np.asarray(points[~is_narrow_gap[pieces]])

    def compute_bulk_range(self) -> tuple[float, float]:
        """Return an interval that holds every mode, but not the far end of a heavy tail."""
        marginal = self.marginal
        threshold = self._compute_typical_log_density() + np.log(_MIN_RELATIVE_DENSITY)
        is_bulk = (marginal.log_density >= threshold) & (marginal.mass > 0)
        points = [*marginal.knots[:-1][is_bulk], *marginal.knots[1:][is_bulk]]
        points += [*marginal.quantile(np.array(_MIN_BULK_QUANTILES))]
        lower_limit, upper_limit = marginal.quantile(np.array(_MAX_BULK_QUANTILES))
        return max(min(points), lower_limit), min(max(points), upper_limit)

    def compute_peak_density(self) -> float:
        """Return the maximum of the density, capped if it lies at a bound of the support."""
        score = self.marginal.score
        piece_maxima = np.maximum(score[:-1], score[1:])[self._is_continuous_piece]
        log_peak = piece_maxima.max()
        if piece_maxima.argmax() in (0, len(piece_maxima) - 1):
            log_peak = min(log_peak, self._compute_typical_log_density() + _MAX_POLE_LOG_RATIO)
        return float(np.exp(log_peak))

    def _compute_typical_log_density(self) -> float:
        is_finite = np.isfinite(self.marginal.log_density)
        log_density = self.marginal.log_density[is_finite]
        mass = np.maximum(self.marginal.mass[is_finite], 0)
        return float(
            np.quantile(log_density, _TYPICAL_DENSITY_QUANTILE, weights=mass, method="inverted_cdf")
        )


def _build_grid_with_breakpoints(lower: float, upper: float, breakpoints: FloatArray) -> FloatArray:
    breakpoints = breakpoints[(lower < breakpoints) & (breakpoints < upper)]
    neighbours = [np.nextafter(breakpoints, -np.inf), np.nextafter(breakpoints, np.inf)]
    return np.union1d(np.linspace(lower, upper, GRID_SIZE), np.concatenate(neighbours))
