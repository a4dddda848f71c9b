"""Widen a proposal to cover tails that fall as a power of the distance, such as Cauchy tails.

The checks of importance weights cannot detect mass at distances that no draw reaches.
"""

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.inference.target import Target
from pymc_compat.numerics.montecarlo.student_t_mixture import StudentTMixture

# The scales of the candidate components, in units of the proposal's first component.
TAIL_SCALES = 6.0 ** np.arange(1, 41)
# A tail is followed while its mass at a scale, relative to that of the mode, exceeds this.
MIN_TAIL_MASS = 1e-5
# Components are added if the tail has that mass at this many scales, so up to 216 SDs.
MIN_SCALE_COUNT = 3
# The proposal covers a point whose log weight exceeds that at the mode by less than this.
MAX_LOG_WEIGHT_EXCESS = 3.0
# The range of the fraction of the draws that come from the added components.
MIN_TAIL_FRACTION, MAX_TAIL_FRACTION = 1 / 16, 0.6


def add_tail_components(target: Target, proposal: StudentTMixture) -> StudentTMixture:
    """Add components of geometrically increasing scale, if the only input has an uncovered tail."""
    location, factor = proposal.locations[0, 0], proposal.scale_factors[0, 0]
    axes = factor.T[: proposal.dimension - target.is_fixed.sum()]
    if not len(axes):
        return proposal
    steps = np.vstack([axes, -axes])

    def evaluate_points(points: FloatArray) -> tuple[FloatArray, FloatArray]:
        values = target.compute_log_density(points)
        return values, values - proposal.compute_log_density(points[None])[0]

    height, log_weight = evaluate_points(location[None])
    masses, is_uncovered = [], False
    for scale in TAIL_SCALES:
        values, log_weights = evaluate_points(location + scale * steps)
        axis_masses = scale * np.exp(np.minimum(values - height, 0))
        has_mass = axis_masses > MIN_TAIL_MASS
        if not has_mass.any():
            break
        masses.append(axis_masses[has_mass].max())
        is_uncovered |= bool((log_weights[has_mass] > log_weight + MAX_LOG_WEIGHT_EXCESS).any())
    if len(masses) < MIN_SCALE_COUNT or not is_uncovered:
        return proposal
    # The square root favors the distant components, which then have small importance weights.
    weights, scales = np.sqrt(masses), TAIL_SCALES[: len(masses), None, None]
    components = StudentTMixture(
        np.tile(location, (1, len(masses), 1)),
        (scales * factor)[None],
        weights[None] / weights.sum(),
    )
    fraction = np.clip(sum(masses) / (1 + sum(masses)), MIN_TAIL_FRACTION, MAX_TAIL_FRACTION)
    return proposal.add_components(components, float(fraction))
