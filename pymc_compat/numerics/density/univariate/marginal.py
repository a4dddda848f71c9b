"""The representation of one parameter's distribution that every measure uses."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.numerics.batch_means import N_BATCHES
from pymc_compat.numerics.jit import jit_holding_gil
from pymc_compat.numerics.replicates import compute_influences


class SupportsCdf(Protocol):
    """A distribution whose probability of the cells of a partition can be computed.

    It may stand for many weightings of one sample. Its results then have a leading axis for them.
    """

    @property
    def support(self) -> tuple[float, float]:
        """The minimum and the maximum value."""

    @property
    def n_effective(self) -> float:
        """The effective number of draws; infinite if the distribution is exact."""

    def evaluate_cdf(
        self, points: FloatArray, n_influences: int | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """Return P(X <= point) at all `points`, and its influences at the first `n_influences`.

        The shapes are (..., n_points) and (..., n_influences, N_BATCHES). None means all points.
        """


@dataclass(frozen=True, eq=False)
class Marginal:
    """A CDF and a ranking score that are both linear between knots.

    The interval between two knots is a *piece*. An atom is a piece between two equal knots, with a
    constant score, and a gap is a piece without mass.

    Attributes
    ----------
    knots, cdf : array of shape (n_pieces + 1,)
    cdf_influences : array of shape (n_pieces + 1, N_BATCHES)
    scores : array of shape (n_replicates, n_pieces + 1)
        Replicates of the score; only one if the distribution is exact. The score is the log
        density, adjusted for probable ties. Atoms within a density rank above all of it.
    log_density, residual : array of shape (n_pieces,)
        The fitted log density (log mass, if discrete) of each piece, and the observed one less it.
    empirical_cdf : array of shape (n_pieces + 1,)
        The CDF before smoothing, to which `residual` refers.
    edges : array of shape (n_pieces + 1,)
        The knots, except that each value of a fine lattice extends over an interval of one step.
    support_limits : (float, float)
        How far the support may extend beyond the extreme draws.
    n_effective : float
    kind : {"continuous", "discrete", "mixed", "constant"}
    is_flat : bool
        Whether the density, or the mass function, cannot be distinguished from a constant.
    step : float
        The step of the lattice that the draws lie on, or 0.
    is_dequantized : bool
        Whether the draws were rounded, and have been spread over their rounding intervals.
    unresolved_variance : float
        The variance of the log density within rounding intervals that the draws cannot show.
    """

    knots: FloatArray
    cdf: FloatArray
    cdf_influences: FloatArray
    scores: FloatArray
    log_density: FloatArray
    residual: FloatArray
    empirical_cdf: FloatArray
    edges: FloatArray
    support_limits: tuple[float, float]
    n_effective: float
    kind: str
    is_flat: bool = False
    step: float = 0.0
    is_dequantized: bool = False
    unresolved_variance: float = 0.0

    @property
    def support(self) -> tuple[float, float]:
        """The minimum and the maximum value."""
        return self.knots[0], self.knots[-1]

    @property
    def score(self) -> FloatArray:
        """The estimated score at each knot."""
        return self.scores[0]  # type: ignore[no-any-return]

    @property
    def score_influences(self) -> FloatArray:
        """The batch influences of `score`, for a Marginal that is estimated from draws."""
        return compute_influences(self.scores)

    @property
    def mass(self) -> FloatArray:
        """The probability of each piece."""
        return self.cdf[1:] - self.cdf[:-1]

    @property
    def mass_influences(self) -> FloatArray:
        """The batch influences of `mass`."""
        return self.cdf_influences[1:] - self.cdf_influences[:-1]

    @property
    def atoms(self) -> FloatArray:
        """The atoms within a density."""
        return self.knots[:-1][np.isposinf(self.log_density)]

    @property
    def is_fine_lattice(self) -> bool:
        """Whether the draws lie on a lattice that is fine enough to be fitted as a density."""
        return self.kind == "continuous" and bool(self.step)

    def evaluate_cdf(
        self, points: FloatArray, n_influences: int | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """Return P(X <= point) at all `points`, and its influences at the first `n_influences`."""
        points = np.ascontiguousarray(points, dtype=float)
        cdf, influences = np.empty(len(points)), np.empty((len(points[:n_influences]), N_BATCHES))
        _interpolate_cdf(self.knots, self.cdf, self.cdf_influences, points, cdf, influences)
        return cdf, influences

    def snap_to_lattice(self, points: FloatArray) -> FloatArray:
        """Move points to the midpoints of the lattice, where the CDF counts whole steps."""
        return np.asarray(
            self.knots[0] + self.step * (np.floor((points - self.knots[0]) / self.step) + 0.5)
        )

    def quantile(self, probabilities: FloatArray) -> FloatArray:
        """Return the value below which each probability lies."""
        return np.asarray(np.interp(probabilities, self.cdf, self.knots))


@jit_holding_gil
def _interpolate_cdf(
    knots: FloatArray,
    knot_cdf: FloatArray,
    knot_influences: FloatArray,
    points: FloatArray,
    cdf: FloatArray,
    influences: FloatArray,
) -> None:
    """Write the CDF at all `points`, and its influences at as many as `influences` has rows."""
    last = len(knots) - 1
    for index in range(len(points)):
        # The binary search takes the last of equal knots, which makes the CDF right-continuous.
        point, lower, count = points[index], 0, last + 1
        while count > 1:
            half = count >> 1
            lower += half * (knots[np.uint64(lower + half)] <= point)
            count -= half
        upper, fraction = lower + (lower < last), 0.0
        if upper > lower and not point <= knots[lower]:
            fraction = (point - knots[lower]) / (knots[upper] - knots[lower])
        value = knot_cdf[lower] + fraction * (knot_cdf[upper] - knot_cdf[lower])
        cdf[index] = 0.0 if point < knots[0] else 1.0 if point > knots[last] else value
        if index < len(influences):
            for batch in range(N_BATCHES):
                start = knot_influences[lower, batch]
                influences[index, batch] = start + fraction * (
                    knot_influences[upper, batch] - start
                )
