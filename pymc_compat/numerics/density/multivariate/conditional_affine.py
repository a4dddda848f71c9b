"""An affine transform of one coordinate whose location and scale depend on the others.

It is a heteroscedastic regression, with terms chosen by forward selection, and it removes
curved ridges and funnels.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.numerics.density.multivariate.sample import (
    MultivariateSample,
    solve_normal_equations,
)

# The chi-squared statistic above which a term, or a departure from normality, is significant.
# Its p-value is 2e-4 on one degree of freedom and 1e-3 on two.
CHI_SQUARED_THRESHOLD = 14.0
# Limits the nonlinear terms of one transform, and with them the fitting time. Heuristic.
_MAX_TERMS = 8
# Limits the log scale, so that its exponential and that one's square stay finite.
_MAX_LOG_SCALE = 30
_MAX_SCORING_STEPS = 5


@dataclass(frozen=True, eq=False)
class ConditionalAffineTransform:
    """Maps coordinate `axis` to (x - location) / scale.

    Attributes
    ----------
    axis : int
    ranges : array of shape (dimension, 2)
        The minimum and maximum of each coordinate in the training draws.
    product_terms : tuple of (int, int)
        The pairs of features whose products enter the location, beside the other coordinates.
    scale_terms : tuple of int
        The features that enter the log scale. See `_compute_features` for their indices.
    location_coefficients, scale_coefficients : array
    """

    axis: int
    ranges: FloatArray
    product_terms: tuple[tuple[int, int], ...]
    scale_terms: tuple[int, ...]
    location_coefficients: FloatArray
    scale_coefficients: FloatArray

    @property
    def n_parameters(self) -> int:
        """The number of fitted coefficients beyond those of a multivariate normal."""
        return len(self.product_terms) + len(self.scale_terms) - 1

    def build_designs(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the design matrices of the location and of the log scale, as (term, n)."""
        indices = sum(self.product_terms, self.scale_terms)
        features = _compute_features(points, self.ranges, indices)
        products = (features[first] * features[second] for first, second in self.product_terms)
        location_design = np.vstack([points, *products])
        location_design[self.axis] = 1  # The response's row holds the intercept.
        return location_design, np.array([features[term] for term in self.scale_terms])

    def __call__(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the transformed coordinate and the log Jacobian."""
        location_design, scale_design = self.build_designs(points)
        log_scale = _compute_log_scale(self.scale_coefficients, scale_design)
        residual = points[self.axis] - self.location_coefficients @ location_design
        return residual * np.exp(-log_scale), -log_scale


@dataclass(frozen=True, eq=False)
class ConditionalAffineFitter:
    """Fits transforms to one sample, whose candidate features it computes once."""

    sample: MultivariateSample

    def fit_linear(self, axis: int) -> ConditionalAffineTransform:
        """Return the transform that only subtracts the linear regression on the other axes."""
        return self._fit_coefficients(self._create_unfitted(axis))[0]

    def fit_nonlinear(self, axis: int) -> ConditionalAffineTransform:
        """Add the product or scale term with the largest robust score statistic, repeatedly."""
        weights, dimension = self.sample.weights, len(self.sample.points)
        transform, (features, squares) = self._create_unfitted(axis), self._candidate_features
        response_features = np.arange(1 + axis, len(features), dimension)
        # A Bonferroni-type correction for the 3 * dimension³ candidate terms of all the axes.
        threshold = max(CHI_SQUARED_THRESHOLD, 2 + 2 * np.log(3 * dimension**3))
        while True:
            transform, residual, precision = self._fit_coefficients(transform)
            location_score = residual * precision
            scale_score = residual * location_score - 1
            product_statistics = np.square(
                (features[: dimension + 1] * (location_score * weights)) @ features.T
            )
            product_statistics /= (
                squares[: dimension + 1] * (location_score * location_score * weights)
            ) @ squares.T + 1e-300
            scale_statistics = np.square(features @ (scale_score * weights))
            scale_statistics /= squares @ (scale_score * scale_score * weights) + 1e-300

            # Exclude the features of the response, and the terms that are already selected.
            product_statistics[1 + axis] = product_statistics[:, response_features] = 0
            scale_statistics[[*response_features, *transform.scale_terms]] = 0
            for term in transform.product_terms:
                product_statistics[term] = 0

            largest = max(product_statistics.max(), scale_statistics.max())
            is_significant = largest * self.sample.effective_size > threshold
            if not is_significant or transform.n_parameters >= _MAX_TERMS:
                return transform
            if product_statistics.max() > scale_statistics.max():
                term = divmod(int(product_statistics.argmax()), len(features))
                transform = replace(transform, product_terms=(*transform.product_terms, term))
            else:
                transform = replace(
                    transform,
                    scale_terms=(*transform.scale_terms, int(scale_statistics.argmax())),
                    scale_coefficients=np.append(transform.scale_coefficients, 0),
                )

    @cached_property
    def _ranges(self) -> FloatArray:
        return np.column_stack([self.sample.points.min(axis=1), self.sample.points.max(axis=1)])

    @cached_property
    def _candidate_features(self) -> tuple[FloatArray, FloatArray]:
        """All the features, centered except for the constant, and their squares."""
        indices = range(3 * len(self._ranges) + 1)
        features = _compute_features(self.sample.points, self._ranges, indices)
        centered = np.array([features[index] for index in indices])
        centered[1:] -= (centered[1:] @ self.sample.weights)[:, None]
        return centered, centered * centered

    def _create_unfitted(self, axis: int) -> ConditionalAffineTransform:
        return ConditionalAffineTransform(axis, self._ranges, (), (0,), np.zeros(0), np.zeros(1))

    def _fit_coefficients(
        self, transform: ConditionalAffineTransform
    ) -> tuple[ConditionalAffineTransform, FloatArray, FloatArray]:
        """Fit by Fisher scoring; return the transform, its residuals and their precisions."""
        response, weights = self.sample.points[transform.axis], self.sample.weights
        location_design, scale_design = transform.build_designs(self.sample.points)
        scale = transform.scale_coefficients.copy()
        precision = np.exp(-2 * _compute_log_scale(scale, scale_design))
        for _ in range(_MAX_SCORING_STEPS):
            location = _solve_least_squares(location_design, response, weights * precision)
            residual = response - location @ location_design
            squares = residual * residual
            improvement = 0.0
            if len(scale) > 1:
                standardized = squares * precision
                # Clipping keeps one outlier from deciding the step.
                score = (standardized / (standardized @ weights)).clip(max=30) - 1
                step = _solve_least_squares(scale_design, score, weights) / 2
                scale, improvement = scale + step, step @ scale_design @ (score * weights)
                precision = np.exp(-2 * _compute_log_scale(scale, scale_design))
            variance = (squares * precision) @ weights
            scale[0] += np.log(variance) / 2
            precision /= variance
            if improvement * self.sample.effective_size < 1:
                break
        fitted = replace(transform, location_coefficients=location, scale_coefficients=scale)
        return fitted, residual, precision


def _compute_features(
    points: FloatArray, ranges: FloatArray, indices: Iterable[int]
) -> dict[int, FloatArray]:
    """Compute features by index: 0 is a constant, then come the coordinates, squares and logs."""
    features = {0: np.ones(points.shape[1])}
    for index in set(indices) - {0}:
        kind, axis = divmod(index - 1, len(points))
        x, (low, high) = points[axis], ranges[axis]
        if kind:
            # Nonlinear features are constant from one SD outside the training range.
            x = x.clip(low - 1, high + 1)
            x = x * x if kind == 1 else np.log(np.maximum(x - low, 0) + 0.02)
        features[index] = x
    return features


def _compute_log_scale(coefficients: FloatArray, design: FloatArray) -> FloatArray:
    return (coefficients @ design).clip(-_MAX_LOG_SCALE, _MAX_LOG_SCALE)


def _solve_least_squares(
    design: FloatArray, response: FloatArray, weights: FloatArray
) -> FloatArray:
    weighted = design * weights
    return solve_normal_equations(weighted @ design.T, weighted @ response)
