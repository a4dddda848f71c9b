"""Approximate a posterior under each combination of the components of its mixture priors.

With spikes on several correlated coefficients, many combinations have no maximum of their own, or
none that a scan along the axes reaches. Given the components, the density is smooth and unimodal.
"""

import itertools
import math

import numpy as np

from pymc_compat._typing import BoolArray, FloatArray, IntArray
from pymc_compat.inference.mode_search import (
    MIN_SPIKE_RATIO,
    NEGLIGIBLE_LOG_MASS,
    compute_conditional_sds,
)
from pymc_compat.inference.target import MAX_STENCIL_ELEMENTS, Target
from pymc_compat.numerics.log_arithmetic import logsumexp
from pymc_compat.numerics.montecarlo.adaptive_proposals import MASS_EXPONENT
from pymc_compat.numerics.montecarlo.laplace_approximation import find_modes_by_newton
from pymc_compat.numerics.montecarlo.student_t_mixture import StudentTMixture

# Limits the product of the number of combinations and the squared dimension, which is the number of
# density evaluations in one Newton iteration. Ten spikes in 16 parameters reach it.
MAX_EVALUATIONS = 2**18


def find_multiple_spikes(modes: StudentTMixture, log_heights: FloatArray) -> BoolArray:
    """Mark the inputs whose modes show spikes in several coordinates."""
    if log_heights.shape[1] == 1 or modes.dimension == 1:
        return np.zeros(len(log_heights), bool)
    widths = compute_conditional_sds(modes.scale_factors)
    log_masses = modes.estimate_log_masses(log_heights)
    is_significant = log_masses > log_masses.max(axis=1, keepdims=True) - NEGLIGIBLE_LOG_MASS
    widths = np.where(is_significant[..., None], widths, np.nan)
    has_spike = np.fmax.reduce(widths, axis=1) > MIN_SPIKE_RATIO * np.fmin.reduce(widths, axis=1)
    return np.asarray(has_spike.sum(axis=1) > 1)


def enumerate_combinations(target: Target) -> IntArray | None:
    """Return the component of each mixture in each combination, if that method applies.

    The mode search finds the components of a single mixture by itself.
    """
    model = target.model
    if target.is_fixed.any() or len(counts := model.mixture_component_counts) < 2:
        return None
    if math.prod(counts) * model.dimension**2 > MAX_EVALUATIONS:
        return None
    return np.array(list(itertools.product(*map(range, counts))))


def fit_combinations(
    target: Target, combinations: IntArray, modes: StudentTMixture, log_heights: FloatArray
) -> tuple[StudentTMixture, BoolArray]:
    """Return a proposal for each input, and whether it explains all of the input's `modes`."""
    input_count, dimension = len(log_heights), modes.dimension
    best = modes[np.arange(input_count), log_heights.argmax(axis=1)]
    owners, choices = np.divmod(np.arange(input_count * len(combinations)), len(combinations))
    step = max(MAX_STENCIL_ELEMENTS // dimension**3, 1)
    results = [
        _optimize_combinations(target[inputs], combinations[chosen], best[inputs])
        for inputs, chosen in (
            (owners[start : start + step], choices[start : start + step])
            for start in range(0, len(owners), step)
        )
    ]
    locations, factors, heights = (
        np.concatenate(parts).reshape(input_count, len(combinations), *parts[0].shape[1:])
        for parts in zip(*results, strict=True)
    )
    log_masses = heights + np.linalg.slogdet(factors).logabsdet + dimension / 2 * np.log(2 * np.pi)
    # A component with a bounded support may exclude the start.
    is_valid = np.isfinite(log_masses).all(axis=1)
    log_masses[~is_valid] = 0
    log_totals = logsumexp(log_masses)[:, None]
    is_needed = (log_masses > log_totals - NEGLIGIBLE_LOG_MASS).any(axis=0)
    mixture = StudentTMixture(locations, factors, np.exp(log_masses - log_totals))[:, is_needed]

    # The likelihood can have modes of its own, which no combination reaches from one start.
    is_unexplained = log_heights > mixture.compute_log_density(modes.locations) + log_totals + 1
    is_unexplained &= modes.estimate_log_masses(log_heights) > log_totals - NEGLIGIBLE_LOG_MASS
    weights = mixture.weights**MASS_EXPONENT
    weights /= weights.sum(axis=1, keepdims=True)
    proposal = StudentTMixture(mixture.locations, mixture.scale_factors, weights)
    return proposal, is_valid & ~is_unexplained.any(axis=1)


def _optimize_combinations(
    target: Target, combinations: IntArray, starts: StudentTMixture
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Maximize the joint density of each input of `target` and its row of `combinations`."""
    offsets = np.cumulative_sum(target.model.mixture_component_counts, include_initial=True)
    columns = combinations + offsets[:-1]

    def compute_joint_density(indices: IntArray, points: FloatArray) -> FloatArray:
        memberships = target.model.compute_log_memberships(points, target.inputs[indices])
        chosen = np.take_along_axis(memberships, columns[indices, None], axis=2)
        return np.asarray(target(indices, points) + chosen.sum(axis=2))

    return find_modes_by_newton(compute_joint_density, starts.locations, starts.scale_factors)
