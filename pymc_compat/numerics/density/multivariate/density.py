"""A density estimate from draws: stacked Student t mixtures, with and without a flow.

The candidates are combined by stacking (Smyth and Wolpert 1999), with a penalty on each one's
parameter count in place of cross-validation.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from pymc_compat._typing import BoolArray, FloatArray
from pymc_compat.numerics.density.multivariate.flow import NormalizingFlow, fit_flow
from pymc_compat.numerics.density.multivariate.mixture import (
    FittedTMixture,
    fit_student_t_mixture,
)
from pymc_compat.numerics.density.multivariate.sample import MultivariateSample
from pymc_compat.numerics.log_arithmetic import normalize_log_terms

# The constants below are heuristics; benchmarks/joint.py measures the accuracy that they give.
# Two components belong to one mode if they share this fraction of the smaller one's mass.
_MIN_COMPONENT_OVERLAP = 0.04
# The effective draws that each mode needs for a fit of its own.
_MIN_DRAWS_PER_MODE = 100
# Rotations need the third-moment tensor, which is noisy and slow above this dimension.
_MAX_ROTATED_DIMENSION = 10
# Log likelihood per parameter: twice Akaike's penalty, which favors the simpler of two good fits.
_STACKING_PENALTY = 2.0
# A candidate with a smaller weight is dropped: it adds little, and puts mass outside the bounds.
_MIN_STACKING_WEIGHT = 0.2
# The mixture without a flow keeps this weight, which bounds an outlier's log density from below.
_DEFENSIVE_WEIGHT = 1e-3
_N_STACKING_ITERATIONS = 100
_N_ROTATION_ITERATIONS = 30


@dataclass(frozen=True, eq=False)
class _FlowDensity:
    """The density of points that follow `mixture` after `flow`."""

    flow: NormalizingFlow
    mixture: FittedTMixture

    @property
    def n_parameters(self) -> float:
        return self.flow.n_parameters + self.mixture.n_parameters

    def compute_log_density(self, points: FloatArray) -> FloatArray:
        transformed, log_jacobian = self.flow(points)
        return self.mixture.compute_log_density(transformed) + log_jacobian


@dataclass(frozen=True, eq=False)
class StackedDensity:
    """A weighted sum of normalized densities."""

    weights: FloatArray
    components: list[StackedDensity | _FlowDensity]
    n_parameters: float

    def compute_log_density(self, points: FloatArray) -> FloatArray:
        """Return the log density at `points` of shape (dimension, n)."""
        terms = np.array([component.compute_log_density(points) for component in self.components])
        return normalize_log_terms(terms + np.log(self.weights)[:, None])[0]


def fit_density(sample: MultivariateSample, *, split_modes: bool = True) -> StackedDensity:
    """Fit a mixture and stack it with a fit per mode or, for one mode, with fits after flows."""
    mean = sample.points @ sample.weights
    sd = np.sqrt(np.square(sample.points - mean[:, None]) @ sample.weights)
    standardizer = NormalizingFlow(mean, np.diag(1 / sd))
    baseline = _fit_flow_density(sample, standardizer)
    candidates: list[StackedDensity | _FlowDensity] = [baseline]
    masks = _find_modes(sample, baseline) if split_modes else []
    if len(masks) > 1:
        fits = [fit_density(sample.select_draws(mask), split_modes=False) for mask in masks]
        masses = np.array([sample.weights[mask].sum() for mask in masks])
        candidates.append(StackedDensity(masses, [*fits], sum(fit.n_parameters for fit in fits)))
    elif (flow := fit_flow(sample, standardizer)).steps:
        candidates.append(latest := _fit_flow_density(sample, flow))
        for rotation in _propose_rotations(sample) if len(mean) <= _MAX_ROTATED_DIMENSION else ():
            if min(len(baseline.mixture.weights), len(latest.mixture.weights)) == 1:
                break  # One component fits already.
            latest = _fit_flow_density(sample, fit_flow(sample, rotation, try_deskewing=False))
            candidates.append(latest)
    return _stack_candidates(sample, candidates)


def _fit_flow_density(sample: MultivariateSample, flow: NormalizingFlow) -> _FlowDensity:
    return _FlowDensity(flow, fit_student_t_mixture(sample.with_points(flow(sample.points)[0])))


def _find_modes(sample: MultivariateSample, baseline: _FlowDensity) -> list[BoolArray]:
    """Return a mask of the draws of each connected group of components; none if one is small."""
    mixture = baseline.mixture
    distances = mixture.compute_squared_distances(baseline.flow(sample.points)[0])
    responsibilities = mixture.compute_responsibilities(distances)[1]
    overlap = (responsibilities * sample.weights) @ responsibilities.T / mixture.weights
    n_modes, modes = connected_components(overlap > _MIN_COMPONENT_OVERLAP, directed=False)
    masks = [modes[responsibilities.argmax(axis=0)] == mode for mode in range(n_modes)]
    smallest_size = min(
        min(sample.weights[mask].sum() * sample.effective_size, mask.sum()) for mask in masks
    )
    return masks if smallest_size >= max(_MIN_DRAWS_PER_MODE, 10 * len(sample.points)) else []


def _propose_rotations(sample: MultivariateSample) -> Iterator[NormalizingFlow]:
    """Yield two whitening maps whose axes are chosen from the third-moment tensor.

    The first is symmetric FastICA (Hyvärinen 1999) with skewness as its contrast, which finds
    independent skewed sources. The second is that iteration's start, the tensor's principal axes,
    which follow a curved ridge.
    """
    mean, whitener = sample.compute_whitening()
    whitened = whitener @ (sample.points - mean[:, None])
    moments = np.array([(whitened * (row * sample.weights)) @ whitened.T for row in whitened])
    ica_axes = principal_axes = np.linalg.eigh(np.einsum("ijk,ljk->il", moments, moments))[1].T
    for _ in range(_N_ROTATION_ITERATIONS):
        left, _, right = np.linalg.svd(np.einsum("ijk,aj,ak->ai", moments, ica_axes, ica_axes))
        ica_axes = left @ right
    yield NormalizingFlow(mean, ica_axes @ whitener)
    yield NormalizingFlow(mean, principal_axes @ whitener)


def _stack_candidates(
    sample: MultivariateSample, candidates: list[StackedDensity | _FlowDensity]
) -> StackedDensity:
    """Choose the weights by EM on the penalized likelihood. The first candidate always stays."""
    parameter_counts = np.array([candidate.n_parameters for candidate in candidates])
    scores = np.array([candidate.compute_log_density(sample.points) for candidate in candidates])
    penalties = _STACKING_PENALTY * parameter_counts[:, None] / sample.effective_size
    likelihoods = normalize_log_terms(scores - penalties)[1]
    weights = np.full(len(candidates), 1 / len(candidates))
    for _ in range(_N_STACKING_ITERATIONS if len(candidates) > 1 else 0):
        weights *= likelihoods @ (sample.weights / (weights @ likelihoods))
    weights[weights < _MIN_STACKING_WEIGHT] = 0
    weights[0] = max(weights[0], _DEFENSIVE_WEIGHT)
    selected = np.flatnonzero(weights)
    weights = weights[selected] / weights[selected].sum()
    components = [candidates[index] for index in selected]
    return StackedDensity(weights, components, float(weights @ parameter_counts[selected]))
