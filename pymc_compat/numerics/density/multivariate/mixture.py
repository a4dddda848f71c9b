"""Fit a mixture of Student t distributions to draws, by EM with component splitting."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.numerics.density.multivariate.sample import MultivariateSample
from pymc_compat.numerics.jit import jit_releasing_gil
from pymc_compat.numerics.log_arithmetic import normalize_log_terms
from pymc_compat.numerics.montecarlo.student_t_mixture import (
    compute_squared_mahalanobis,
    compute_t_log_density,
)

# The candidate degrees of freedom, from Cauchy to practically normal.
_DEGREES_OF_FREEDOM_GRID = np.array([1, 1.5, 2, 3, 4, 5, 7, 10, 15, 25, 50, 100, 1e4])
# Both bound the run time of a fit.
_MAX_COMPONENTS = 14
_MAX_EM_ITERATIONS = 40
# The log likelihood penalty per parameter: Akaike's 1, plus 0.2 for the search (heuristic).
_PARAMETER_PENALTY = 1.2
# Splitting stops at this many effective draws per parameter (heuristic).
_MIN_DRAWS_PER_PARAMETER = 8


@dataclass(frozen=True, eq=False)
class FittedTMixture:
    """One mixture whose components have the same degrees of freedom.

    `whiteners` are the inverse Cholesky factors of the scale matrices.
    """

    weights: FloatArray
    locations: FloatArray
    whiteners: FloatArray
    degrees_of_freedom: float

    @property
    def n_parameters(self) -> int:
        """The number of fitted weights, locations and scale entries."""
        component_count, dimension = self.locations.shape
        return int(component_count * (dimension + 1) * (dimension + 2) // 2)

    def compute_squared_distances(self, points: FloatArray) -> FloatArray:
        """Return squared Mahalanobis distances, of shape (component, point)."""
        arrays = points[None], self.locations[None], self.whiteners[None]
        return np.asarray(compute_squared_mahalanobis(*arrays)[0])

    def compute_responsibilities(self, distances: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the log density of each point, and each component's probability given it."""
        log_determinants = np.log(np.diagonal(self.whiteners, axis1=1, axis2=2)).sum(axis=1)
        offsets = (np.log(self.weights) + log_determinants)[:, None]
        dimension = self.locations.shape[1]
        return normalize_log_terms(
            compute_t_log_density(distances, self.degrees_of_freedom, dimension, offsets)
        )

    def compute_log_density(self, points: FloatArray) -> FloatArray:
        """Evaluate the mixture at `points` of shape (dimension, point)."""
        return self.compute_responsibilities(self.compute_squared_distances(points))[0]


def fit_student_t_mixture(sample: MultivariateSample) -> FittedTMixture:
    """Split the least normal components for as long as the penalized likelihood increases."""
    mixture, score, responsibilities = _run_em(
        sample, np.ones((1, len(sample.weights))), float(_DEGREES_OF_FREEDOM_GRID[-1])
    )
    while (
        len(responsibilities) < _MAX_COMPONENTS
        and _MIN_DRAWS_PER_PARAMETER * mixture.n_parameters < sample.effective_size
    ):
        initial = _split_components(sample, mixture, responsibilities)
        candidate = _run_em(sample, initial, mixture.degrees_of_freedom)
        if candidate[1] <= score or len(candidate[2]) <= len(responsibilities):
            break
        mixture, score, responsibilities = candidate
    return mixture


def _run_em(
    sample: MultivariateSample, responsibilities: FloatArray, degrees: float
) -> tuple[FittedTMixture, float, FloatArray]:
    """Return the mixture, its penalized mean log likelihood and its responsibilities."""
    points, weights, ess = sample.points, sample.weights, sample.effective_size
    dimension, point_count = points.shape
    precisions = np.ones_like(responsibilities)
    previous_score = -np.inf
    for iteration in range(_MAX_EM_ITERATIONS):
        masses = responsibilities @ weights
        is_viable = masses * ess > dimension + 2
        is_viable[np.argmax(masses)] = True
        mixture = _run_m_step(sample, responsibilities[is_viable], precisions[is_viable], degrees)
        # Single precision suffices for the E step, and NumPy's log and exp are far faster in it.
        distances: Any = np.minimum(mixture.compute_squared_distances(points), 1e30)
        distances = distances.astype(np.float32)
        log_density, responsibilities = mixture.compute_responsibilities(distances)
        score = float(log_density @ weights)
        if score - previous_score < 0.1 * len(responsibilities) * dimension / ess and iteration > 3:
            break
        previous_score = score
        if iteration == 2 or iteration % 4 == 0:
            assigned = distances[responsibilities.argmax(axis=0), np.arange(point_count)]
            # After the first iteration, only the four nearest grid values are candidates.
            order = np.argsort(abs(_DEGREES_OF_FREEDOM_GRID**-0.5 - degrees**-0.5))
            degrees = max(
                _DEGREES_OF_FREEDOM_GRID[order[: 4 if iteration else None]].tolist(),
                key=lambda nu: (
                    compute_t_log_density(assigned, nu, dimension, np.zeros(1)) @ weights
                ),
            )
        precisions = (degrees + dimension) / (degrees + distances)
    return mixture, score - _PARAMETER_PENALTY * mixture.n_parameters / ess, responsibilities


def _run_m_step(
    sample: MultivariateSample, responsibilities: FloatArray, precisions: FloatArray, degrees: float
) -> FittedTMixture:
    masses = responsibilities @ sample.weights
    point_weights = responsibilities * precisions * sample.weights
    # Dividing the scatter by these totals too has the same fixed point, and converges faster
    # (Kent, Tyler and Vardi 1994).
    point_weights /= point_weights.sum(axis=1, keepdims=True)
    locations = point_weights @ sample.points.T
    scatter = _compute_scatter(np.ascontiguousarray(sample.points), locations, point_weights)
    # Shrinking by one draw towards the pooled scatter keeps a small component from collapsing.
    pooled = np.tensordot(masses, scatter, 1) + 1e-12 * np.eye(locations.shape[1])
    scatter += (pooled - scatter) / (1 + masses * sample.effective_size)[:, None, None]
    whiteners = np.linalg.inv(np.linalg.cholesky(scatter))
    return FittedTMixture(masses / masses.sum(), locations, whiteners, degrees)


@jit_releasing_gil
def _compute_scatter(points: FloatArray, locations: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the weighted sum of outer products about each location."""
    dimension, point_count = points.shape
    scatter = np.zeros((len(locations), dimension, dimension))
    for k in range(len(locations)):
        for i in range(dimension):
            for j in range(i + 1):
                total, first, second = 0.0, locations[k, i], locations[k, j]
                for n in range(point_count):
                    total += weights[k, n] * (points[i, n] - first) * (points[j, n] - second)
                scatter[k, i, j] = scatter[k, j, i] = total
    return scatter


def _split_components(
    sample: MultivariateSample, mixture: FittedTMixture, responsibilities: FloatArray
) -> FloatArray:
    """Bisect the less normal half of the components, across their most skewed or bimodal axis."""
    sides, scores = [], []
    components = zip(mixture.locations, mixture.whiteners, responsibilities, strict=True)
    for location, whitener, responsibility in components:
        whitened = (whitener @ (sample.points - location[:, None])).clip(-4, 4)
        weights = responsibility * sample.weights / (responsibility @ sample.weights)
        radial = whitened * (weights * np.square(whitened).sum(axis=0))
        # The candidates are the skewness vector, the direction of least kurtosis, and the axes.
        min_kurtosis = np.linalg.eigh(radial @ whitened.T)[1][:, 0]
        directions = np.vstack([radial.sum(axis=1), min_kurtosis])
        projections = np.vstack([directions @ whitened, whitened])
        projections -= (projections @ weights)[:, None]
        squares = projections * projections
        variance = squares @ weights + 1e-300
        skewness = (squares * projections) @ weights / variance / np.sqrt(variance)
        kurtosis_deficit = np.maximum(3 - (squares * squares) @ weights / variance / variance, 0)
        nonnormality = skewness**2 + kurtosis_deficit**2 / 2
        sides.append(projections[nonnormality.argmax()] > 0)
        scores.append(nonnormality.max())
    selected = np.argsort(-np.array(scores) * mixture.weights)[: (len(responsibilities) + 1) // 2]
    halves = responsibilities[selected] * np.array(sides)[selected]
    remaining = responsibilities.copy()
    remaining[selected] -= halves
    return np.vstack([remaining, halves])
