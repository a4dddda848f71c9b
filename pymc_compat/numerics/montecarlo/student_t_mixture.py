"""Mixtures of multivariate Student t distributions, one for each of many data sets."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import gammaln, ndtri

from pymc_compat._typing import FloatArray
from pymc_compat.numerics import log_arithmetic, simd_functions
from pymc_compat.numerics.jit import jit_releasing_gil
from pymc_compat.numerics.montecarlo.importance_weights import compute_importance_ess
from pymc_compat.numerics.montecarlo.quasi_random import compute_t_scales

# Both bound the cost of evaluating a proposal, which is linear in its components.
MAX_COMPONENTS = 20
MAX_WIDENED_COMPONENTS = 8
# A component with less than this fraction of the largest weight is pruned (heuristic).
MIN_RELATIVE_WEIGHT = 0.01
# Tails that bound the weights in few dimensions would waste most draws in many, so the degrees of
# freedom are the dimension, and at least this.
MIN_DEGREES_OF_FREEDOM = 8
# Limits the log densities of all components at a chunk of points to 16 MB.
MAX_TERM_ELEMENTS = 2**21


@dataclass(frozen=True)
class StudentTMixture:
    """An importance sampling proposal for each data set.

    Attributes
    ----------
    locations : array of shape (data set, component, dimension)
    scale_factors : array of shape (data set, component, dimension, dimension)
        F such that F Fᵀ is the scale matrix.
    weights : array of shape (data set, component)
    """

    locations: FloatArray
    scale_factors: FloatArray
    weights: FloatArray

    @classmethod
    def fit_single_component(cls, points: FloatArray) -> Self:
        """Match the mean and covariance of `points`, winsorized at 0.2% in each tail."""
        winsorized = np.clip(points, *np.quantile(points, [0.002, 0.998], axis=0))
        factor = compute_cholesky_factor(np.atleast_2d(np.cov(winsorized.T)))
        return cls(winsorized.mean(axis=0)[None, None], factor[None, None], np.ones((1, 1)))

    def __getitem__(self, index: Any) -> StudentTMixture:
        return StudentTMixture(
            self.locations[index], self.scale_factors[index], self.weights[index]
        )

    @property
    def dimension(self) -> int:
        """The length of a point."""
        return int(self.locations.shape[2])

    @property
    def degrees_of_freedom(self) -> int:
        """The degrees of freedom of every component."""
        return max(MIN_DEGREES_OF_FREEDOM, self.dimension)

    @cached_property
    def log_determinants(self) -> FloatArray:
        """The log absolute determinant of each scale factor."""
        return np.asarray(np.linalg.slogdet(self.scale_factors).logabsdet)

    @cached_property
    def _whiteners(self) -> FloatArray:
        return np.linalg.inv(self.scale_factors)

    def prune_components(self, min_relative_weight: float = MIN_RELATIVE_WEIGHT) -> StudentTMixture:
        """Drop the components that no data set needs, and normalize the weights."""
        is_needed = self.weights > min_relative_weight * self.weights.max(axis=1, keepdims=True)
        retained = self._select_largest(min(int(is_needed.sum(axis=1).max()), MAX_COMPONENTS))
        weights = retained.weights / retained.weights.sum(axis=1, keepdims=True)
        return StudentTMixture(retained.locations, retained.scale_factors, weights)

    def _select_largest(self, count: int) -> StudentTMixture:
        order = (-self.weights).argsort(axis=1)
        return self[np.arange(len(self.weights))[:, None], order[:, :count]]

    def estimate_log_masses(self, log_heights: FloatArray) -> FloatArray:
        """Return the Laplace estimate of the mass of modes with these log densities.

        A mode within one SD of a higher one is a duplicate, and has no mass.
        """
        log_masses = log_heights + self.log_determinants + self.dimension / 2 * np.log(2 * np.pi)
        if log_heights.shape[1] > 1:
            is_close = self.compute_squared_distances(self.locations) < 1
            ranks = log_heights.argsort(axis=1).argsort(axis=1)
            is_higher = ranks[..., None] > ranks[:, None]
            log_masses[(is_close & is_close.mT & is_higher).any(axis=1)] = -np.inf
        return np.asarray(log_masses)

    def widen_leading_component(self, scales: FloatArray) -> StudentTMixture:
        """Return copies of the largest component, each with ``scales ** 2`` added on one axis.

        With more than `MAX_WIDENED_COMPONENTS` axes, each copy is widened on several.
        """
        count, leading = min(len(scales), MAX_WIDENED_COMPONENTS), self._select_largest(1)
        added = scales**2 * (np.arange(len(scales)) % count == np.arange(count)[:, None])
        matrix = leading.scale_factors @ leading.scale_factors.mT
        factors = compute_cholesky_factor(matrix + added[..., None] * np.eye(len(scales)))
        weights = np.full(factors.shape[:2], 1 / count)
        return StudentTMixture(np.repeat(leading.locations, count, axis=1), factors, weights)

    def add_components(self, other: StudentTMixture, fraction: float) -> StudentTMixture:
        """Return the mixture that gives `fraction` of its weight to the components of `other`."""
        return StudentTMixture(
            np.hstack([self.locations, other.locations]),
            np.hstack([self.scale_factors, other.scale_factors]),
            np.hstack([(1 - fraction) * self.weights, fraction * other.weights]),
        )

    def draw_points(self, size: int, rng: np.random.Generator) -> FloatArray:
        """Return points of shape (data set, size, dimension), stratified by component."""
        set_count, degrees = len(self.weights), self.degrees_of_freedom
        standard = rng.standard_normal((set_count, size, self.dimension))
        standard *= np.sqrt(degrees / rng.chisquare(degrees, (set_count, size, 1)))
        positions = (np.arange(size) + rng.random((set_count, 1))) / size
        return self._map_to_components(standard.mT, positions, self.weights.cumsum(axis=1))

    def transform_scores(self, scores: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Map normal scores (data set, dimension + 2, point) to points, with their log density.

        The first score selects the component, and the second the scale of the t distribution.
        """
        standard = scores[:, 2:] * compute_t_scales(scores[:, 1:2], self.degrees_of_freedom)
        edges = ndtri(self.weights.cumsum(axis=1).clip(max=1))
        points = self._map_to_components(standard, scores[:, 0], edges)
        return points, self.compute_log_density(points)

    def _map_to_components(
        self, standard: FloatArray, positions: FloatArray, edges: FloatArray
    ) -> FloatArray:
        """Map `standard` (data set, dimension, point) to the components whose `edges` it is in."""
        points = self.scale_factors[:, 0] @ standard + self.locations[:, 0, :, None]
        for index, edge in enumerate(edges.T[:-1], start=1):
            mapped = self.scale_factors[:, index] @ standard + self.locations[:, index, :, None]
            np.copyto(points, mapped, where=(positions > edge[:, None])[:, None])
        return np.asarray(points.mT)

    def compute_squared_distances(self, points: FloatArray) -> FloatArray:
        """Return squared Mahalanobis distances, of shape (data set, component, point)."""
        return compute_squared_mahalanobis(points.mT, self.locations, self._whiteners)

    def _compute_log_terms(self, points: FloatArray) -> FloatArray:
        offsets = (log_arithmetic.log(self.weights) - self.log_determinants)[..., None]
        distances = self.compute_squared_distances(points)
        return compute_t_log_density(distances, self.degrees_of_freedom, self.dimension, offsets)

    def compute_log_density(self, points: FloatArray) -> FloatArray:
        """Evaluate the mixtures at `points` of shape (data set, point, dimension)."""
        if self.weights.shape[1] == 1:
            return self._compute_log_terms(points)[:, 0]
        step = max(MAX_TERM_ELEMENTS // max(self.weights.size, 1), 1)
        chunks = np.split(points, np.arange(step, points.shape[1], step), axis=1)
        return np.hstack([log_arithmetic.logsumexp(self._compute_log_terms(x), 1) for x in chunks])

    def run_em_step(self, points: FloatArray, point_weights: FloatArray) -> StudentTMixture:
        """Take one EM step towards weighted points (Cappé et al. 2008, population Monte Carlo).

        Each component is shrunk towards its old value, which counts as ``2 * dimension`` draws.
        """
        terms = self._compute_log_terms(points)
        memberships = np.exp(terms - terms.max(axis=1, keepdims=True))
        memberships *= (point_weights / memberships.sum(axis=1))[:, None]
        masses = memberships.sum(axis=2)
        memberships /= np.maximum(masses, 1e-300)[..., None]
        ess = (masses > 1e-6) * compute_importance_ess(memberships)
        step_size = (ess / (ess + 2 * self.dimension))[..., None, None]
        # NumPy is slow along a short last axis, so the points are the last axis.
        offsets = np.ascontiguousarray(points.mT)[:, None] - self.locations[..., None]
        shift = step_size * (offsets @ memberships[..., None])
        scatter = step_size * ((offsets * memberships[:, :, None]) @ offsets.mT) - shift @ shift.mT
        scatter += (1 - step_size) * (self.scale_factors @ self.scale_factors.mT)
        weights = 0.8 * masses + 0.2 * self.weights
        locations, factors = self.locations + shift[..., 0], compute_cholesky_factor(scatter)
        return StudentTMixture(locations, factors, weights).prune_components()


def compute_cholesky_factor(covariance: FloatArray) -> FloatArray:
    """Factorize covariance matrices, with jitter that makes a singular one's factor invertible."""
    identity = np.eye(covariance.shape[-1])
    return np.linalg.cholesky(covariance * (1 + 1e-10 * identity) + 1e-200 * identity)


def compute_t_log_density(
    squared_distances: FloatArray, degrees_of_freedom: float, dimension: int, offsets: FloatArray
) -> FloatArray:
    """Return the standard t log density plus `offsets`, in the dtype of `squared_distances`."""
    exponent = (degrees_of_freedom + dimension) / 2
    constant = gammaln(exponent) - gammaln(degrees_of_freedom / 2)
    constant -= dimension / 2 * np.log(np.pi * degrees_of_freedom)
    offsets = (offsets + constant).astype(squared_distances.dtype)
    # NumPy's own logarithm is vectorized in single precision only.
    log = simd_functions.log if squared_distances.dtype == np.float64 else np.log
    return np.asarray(offsets - exponent * log(1 + squared_distances / degrees_of_freedom))


def compute_squared_mahalanobis(
    points: FloatArray, locations: FloatArray, whiteners: FloatArray
) -> FloatArray:
    """Return ``|whitener @ (point - location)|²``, of shape (data set, component, point).

    `points` has shape (data set, dimension, point). It, or the other two, may have one data set.
    """
    arrays = [np.ascontiguousarray(array, dtype=float) for array in (points, locations, whiteners)]
    set_count = len(locations) if len(points) == 1 else len(points)
    distances = np.zeros((set_count, locations.shape[1], points.shape[2]))
    _add_squared_distances(arrays[0], arrays[1], arrays[2], distances)
    return distances


@jit_releasing_gil
def _add_squared_distances(
    points: FloatArray, locations: FloatArray, whiteners: FloatArray, distances: FloatArray
) -> None:
    dimension, point_count = points.shape[1:]
    whitened = np.zeros(point_count)
    for data_set in range(len(distances)):
        coordinates, mixture = points[data_set % len(points)], data_set % len(locations)
        for component in range(locations.shape[1]):
            total = distances[data_set, component]
            for i in range(dimension):
                for j in range(dimension):
                    entry = whiteners[mixture, component, i, j]
                    location = locations[mixture, component, j]
                    if entry != 0:
                        for n in range(point_count):
                            whitened[n] += entry * (coordinates[j, n] - location)
                for n in range(point_count):
                    total[n] += whitened[n] * whitened[n]
                    whitened[n] = 0.0
