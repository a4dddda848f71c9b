"""Nested highest-score regions of a reference, and the probabilities that another fit gives them.

Every measure uses this one partition, whether its score is a fitted density, an exact density or a
joint log density. The regions are found for each replicate of the reference (see `replicates`).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from pymc_compat._typing import BoolArray, FloatArray, IntArray
from pymc_compat.numerics.batch_means import N_BATCHES
from pymc_compat.numerics.density.univariate.marginal import Marginal, SupportsCdf
from pymc_compat.numerics.hpd.boundaries import find_boundaries
from pymc_compat.numerics.hpd.lattice import Lattice
from pymc_compat.numerics.replicates import (
    compute_deviations,
    compute_influences,
    create_replicates,
)
from pymc_compat.numerics.threads import release_worker_lock

# An atom's boundaries are widened by at most this share of the central 96% range, and across at
# most this much of the reference's mass. Both are heuristics.
_MAX_ATOM_TOLERANCE, _MAX_TOLERANCE_MASS = 1e-5, 2e-4


class RegionProbabilities(NamedTuple):
    """The probability of each region under another distribution, in every replicate.

    The leading axes are optional. They index parameters, or the weight vectors of a sweep.

    Attributes
    ----------
    replicates : array of shape (..., N_REPLICATES, n_levels)
        They vary with the errors of both the regions and the other distribution.
    counting_noise : array of shape (..., N_REPLICATES, n_levels)
        With the regions held fixed, the deviations of their probabilities under the other
        distribution less those under the reference. It is the whole error if the two are equal.
    n_effective : array of shape (...)
        The effective number of draws of the other distribution; infinite if it is exact.
    is_averaged : bool or array of shape (...)
        As in `HpdRegions`.
    """

    replicates: FloatArray
    counting_noise: FloatArray
    n_effective: FloatArray
    is_averaged: BoolArray | bool = True

    @classmethod
    def from_influences(
        cls, inside: FloatArray, influences: FloatArray, n_effective: float
    ) -> Self:
        """Return the probabilities of regions that are known exactly."""
        noise = compute_deviations(influences)
        return cls(inside + noise, noise, np.asarray(n_effective))

    @property
    def inside(self) -> FloatArray:
        """The estimates, of shape (..., n_levels)."""
        return self.replicates[..., 0, :]

    @property
    def influences(self) -> FloatArray:
        """The batch influences of `inside`, of shape (..., n_levels, N_BATCHES)."""
        return compute_influences(self.replicates)

    def add_influences(self, influences: FloatArray) -> Self:
        """Return a copy with a further source of error, such as an estimated joint density."""
        return self._replace(replicates=self.replicates + compute_deviations(influences))


@dataclass(frozen=True, eq=False)
class HpdRegions:
    """Nested regions of a reference in each replicate, each as a weighted sum of CDF values.

    A distribution with CDF G gives a region the sum of ``coefficients * G(points)`` over its
    boundaries. The coefficient is +1 where the region ends and -1 where it starts, or a fraction of
    that at tied atoms, which are shared in proportion.

    Attributes
    ----------
    reference : SupportsCdf
    levels : array of shape (n_levels,)
        The reference's probability of each region.
    points, coefficients, region_indices : array of shape (n_boundaries,)
        The boundaries, ordered by replicate. A region's index is ``replicate * n_levels + level``.
    n_replicates : int
        N_REPLICATES, or 1 for an exact reference.
    ends, support_limits : (float, float)
        The reference's outermost edges, and how far beyond them its support may extend.
    is_discrete : bool
        Whether the regions are sets of atoms.
    tolerances : array of shape (n_boundaries,) or None
        Offsets that widen the boundaries of an atom within a density.
    lattice : Lattice or None
        The lattice that the reference's draws lie on.
    is_averaged : bool
        Whether a measure is the mean over the replicates. If not, it is that of replicate 0, and
        all variation among the replicates counts as noise that biases it.
    """

    reference: SupportsCdf
    levels: FloatArray
    points: FloatArray
    coefficients: FloatArray
    region_indices: IntArray
    n_replicates: int
    ends: tuple[float, float]
    support_limits: tuple[float, float]
    is_discrete: bool = False
    tolerances: FloatArray | None = None
    lattice: Lattice | None = None
    is_averaged: bool = True

    @cached_property
    def boundaries(self) -> FloatArray:
        """The points of replicate 0, which is the estimated partition."""
        return self.points[: np.count_nonzero(self.region_indices < len(self.levels))]

    @cached_property
    def boundary_matrix(self) -> FloatArray:
        """The coefficients of `boundaries`, of shape (n_levels, len(boundaries))."""
        count = len(self.boundaries)
        matrix = np.zeros((len(self.levels), count))
        matrix[self.region_indices[:count], np.arange(count)] = self.coefficients[:count]
        return matrix

    @cached_property
    def _reference_noise(self) -> FloatArray:
        _, influences = self.reference.evaluate_cdf(self.boundaries)
        return compute_deviations(self.boundary_matrix.dot(influences))

    def compute_probabilities(self, other: SupportsCdf) -> RegionProbabilities:
        """Return the probability of each region under `other`, for each of its weight vectors.

        The CDF of `other` is evaluated at the boundaries of every replicate, so the error of the
        regions is not linearised. Its own error is added at the estimated boundaries.
        """
        if self.lattice is not None:
            marginal = getattr(other, "marginal", other)  # An exact distribution has a Marginal.
            if isinstance(marginal, Marginal):
                other = self.lattice.restrict_marginal(marginal) or other
        points = self.points if self.tolerances is None else self.points + self.tolerances
        if self.is_discrete and isinstance(other, Marginal) and other.is_fine_lattice:
            points = other.snap_to_lattice(points)
        cdf, influences = other.evaluate_cdf(points, len(self.boundaries))

        # If both distributions end at about the same point, they are taken to share a bound there,
        # and the mass between it and the reference's extreme draw belongs to the adjacent cell.
        minimum, maximum = other.support
        if self.support_limits[0] <= minimum < self.ends[0]:
            cdf *= self.points >= self.ends[0]
            influences *= self.boundaries[:, None] >= self.ends[0]
        if self.ends[1] < maximum <= self.support_limits[1]:
            np.copyto(cdf, 1, where=self.points >= self.ends[1])
            influences *= self.boundaries[:, None] < self.ends[1]

        n_regions, n_rows = self.n_replicates * len(self.levels), cdf.size // len(points)
        indices = self.region_indices
        if n_rows > 1:
            indices = (indices + n_regions * np.arange(n_rows)[:, None]).ravel()
        totals = np.bincount(indices, (cdf * self.coefficients).ravel(), n_rows * n_regions)
        noise = compute_deviations(self.boundary_matrix @ influences)
        replicates = totals.reshape(*cdf.shape[:-1], self.n_replicates, -1) + noise
        noise = (
            noise - self._reference_noise
            if self.is_averaged
            else replicates - replicates[..., :1, :]
        )
        return RegionProbabilities(
            replicates, noise, np.asarray(other.n_effective), self.is_averaged
        )


def find_highest_score_regions(reference: Marginal, levels: FloatArray) -> HpdRegions:
    """Return the regions of highest score that have the probabilities `levels`."""
    return find_regions_of_marginals([reference], levels)[0]


def find_regions_of_marginals(
    references: Sequence[Marginal], levels: FloatArray
) -> list[HpdRegions]:
    """Apply `find_highest_score_regions` to marginals that are all estimated, or all exact."""
    n_knots = max(len(reference.edges) for reference in references)
    n_replicates = len(references[0].scores)
    edges, cdf = np.empty((2, len(references), n_knots))
    scores = np.empty((len(references), n_replicates, n_knots))
    influences = np.empty((len(references), n_knots, N_BATCHES))
    for row, reference in enumerate(references):
        count = len(reference.edges)
        for table, values in (
            (edges[row], reference.edges),
            (cdf[row], reference.cdf),
            (scores[row].T, reference.scores.T),
            (influences[row], reference.cdf_influences),
        ):
            table[:count] = values
            if count < n_knots:  # The padding has neither width nor mass.
                table[count:] = values[-1]
    with release_worker_lock():
        cdfs = create_replicates(cdf, influences) if n_replicates > 1 else cdf[:, None]
        boundaries = find_boundaries(edges, cdfs, scores, levels)
    return [
        HpdRegions(
            reference,
            levels,
            points,
            coefficients,
            indices,
            n_replicates,
            ends=(reference.edges[0], reference.edges[-1]),
            support_limits=reference.support_limits,
            is_discrete=reference.kind in ("discrete", "constant"),
            tolerances=_compute_tolerances(reference, points)
            if reference.kind == "mixed"
            else None,
            lattice=Lattice(reference.knots[0], reference.step) if reference.step else None,
        )
        for reference, (points, coefficients, indices) in zip(references, boundaries, strict=True)
    ]


def find_upper_tail_regions(scores: Marginal, levels: FloatArray) -> HpdRegions:
    """Return the regions of a variable that is itself a score. The first is unbounded above."""
    atoms = np.flatnonzero((scores.knots[:-1] == scores.knots[1:]) & (scores.mass > 0))
    # A trace of mass keeps the gaps, and a last piece up to infinity, inside the regions.
    cdf = np.append(scores.cdf, 1) + 1e-15 * np.arange(len(scores.cdf) + 1)
    ranks = np.append(scores.cdf, 2)
    ranks[atoms] = ranks[atoms + 1] = (ranks[atoms] + ranks[atoms + 1]) / 2
    by_value = replace(
        scores,
        knots=np.append(scores.knots, np.inf),
        edges=np.append(scores.edges, np.inf),
        cdf=cdf,
        cdf_influences=np.vstack([scores.cdf_influences, scores.cdf_influences[-1:]]),
        scores=np.tile(ranks, (len(scores.scores), 1)),
        step=0.0,
        kind="continuous",
    )
    return find_highest_score_regions(by_value, levels)


def _compute_tolerances(reference: Marginal, points: FloatArray) -> FloatArray:
    """Widen each atom, since another fit may store it in single precision or to a few decimals."""
    atoms = reference.atoms
    sides = 1.0 * np.isin(points, atoms) - np.isin(points, np.nextafter(atoms, -np.inf))
    limit = _MAX_ATOM_TOLERANCE * np.ptp(reference.quantile(np.array([0.02, 0.98])))
    ranks = reference.evaluate_cdf(points, 0)[0] + sides * _MAX_TOLERANCE_MASS
    distances = sides * (reference.quantile(ranks) - points) / 2
    return np.asarray(sides * np.where((ranks > 0) & (ranks < 1), distances.clip(0, limit), limit))
