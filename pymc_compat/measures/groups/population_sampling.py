"""Population Monte Carlo (Cappé et al. 2008) for many densities of a few coordinates at once."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.inference.importance_sampling import add_defensive_component
from pymc_compat.inference.verified_sampling import MIN_EFFICIENCY, has_reliable_tail
from pymc_compat.numerics.log_arithmetic import replace_nonfinite_with_neg_inf
from pymc_compat.numerics.montecarlo.importance_weights import (
    compute_importance_ess,
    normalize_log_weights,
    resample_systematic,
)
from pymc_compat.numerics.montecarlo.laplace_approximation import LogDensity
from pymc_compat.numerics.montecarlo.quasi_random import draw_normal_scores
from pymc_compat.numerics.montecarlo.student_t_mixture import MAX_COMPONENTS, StudentTMixture

# The draws of each adaptation step, and the ESS per draw to which their weights are tempered.
TRIAL_DRAW_COUNT, MIN_TRIAL_EFFICIENCY = 512, 1 / 8
# A posterior that fails is adapted again, with more components and this multiple of the draws.
RETRY_DRAW_FACTOR = 32
# The ESS per draw that ends the adaptation, by step (heuristic).
_TARGET_EFFICIENCIES = (0.6, 0.6, 0.5, 0.5, 0.4, 0.3, 0.25, *[0.2] * 25)


class WeightedSample(NamedTuple):
    """Draws of shape (draw, coordinate), their weights, and the log density at each."""

    points: FloatArray
    weights: FloatArray
    log_densities: FloatArray


@dataclass(frozen=True, eq=False)
class PopulationSampler:
    """Adapts a proposal to each density, and verifies the sample from it.

    Attributes
    ----------
    log_density : callable
    draw_count : int
        A power of 2.
    is_antithetic : bool
        Whether the draws come in pairs, reflected through the center of their component.
    """

    log_density: LogDensity
    draw_count: int
    is_antithetic: bool = False

    def sample(
        self, indices: IntArray, proposal: StudentTMixture, rng: np.random.Generator
    ) -> dict[int, WeightedSample]:
        """Return the samples that pass their checks, by the index of their density."""
        samples, pending, proposal = self._adapt(indices, proposal, 1, rng)
        for row, index in enumerate(pending.tolist()):
            single = np.array([index])
            split = self._split_proposal(single, proposal[[row]], rng)
            samples |= self._adapt(single, split, RETRY_DRAW_FACTOR, rng)[0]
        return samples

    def _adapt(
        self, indices: IntArray, proposal: StudentTMixture, factor: int, rng: np.random.Generator
    ) -> tuple[dict[int, WeightedSample], IntArray, StudentTMixture]:
        """Return the verified samples, and the other indices with their last proposals."""
        samples, trial_size = {}, factor * TRIAL_DRAW_COUNT
        size = max(self.draw_count, trial_size)
        for target_efficiency in _TARGET_EFFICIENCIES:
            points, log_weights, _ = self.draw(indices, proposal, trial_size, rng)
            weights, ess = _temper_weights(log_weights)
            proposal = proposal.run_em_step(points, weights).run_em_step(points, weights)
            is_pending = ess < target_efficiency * trial_size
            if len(rows := np.flatnonzero(~is_pending)):
                final = add_defensive_component(proposal[rows], proposal.scale_factors[rows, 0])
                points, log_weights, values = self.draw(indices[rows], final, size, rng)
                weights, _ = normalize_log_weights(log_weights)
                is_verified = compute_importance_ess(weights) >= MIN_EFFICIENCY * size
                is_verified &= has_reliable_tail(weights)
                for row in np.flatnonzero(is_verified):
                    samples[int(indices[rows[row]])] = WeightedSample(
                        points[row], weights[row], values[row]
                    )
                is_pending[rows[~is_verified]] = True
            indices, proposal = indices[is_pending], proposal[is_pending]
            if not len(indices):
                break
        return samples, indices, proposal

    def _split_proposal(
        self, indices: IntArray, proposal: StudentTMixture, rng: np.random.Generator
    ) -> StudentTMixture:
        """Spread many components over one density, as a curved ridge needs."""
        size = RETRY_DRAW_FACTOR * TRIAL_DRAW_COUNT
        points, log_weights, _ = self.draw(indices, proposal, size, rng)
        (weights,), _ = _temper_weights(log_weights)
        typical = points[0, resample_systematic(weights, TRIAL_DRAW_COUNT, rng)]
        factors = StudentTMixture.fit_single_component(typical).scale_factors
        return StudentTMixture(
            typical[None, :MAX_COMPONENTS],
            np.repeat(factors, MAX_COMPONENTS, axis=1),
            np.full((1, MAX_COMPONENTS), 1 / MAX_COMPONENTS),
        )

    def draw(
        self, indices: IntArray, proposal: StudentTMixture, size: int, rng: np.random.Generator
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return points from `proposal`, their log weights and their log densities."""
        copy_count = 2 if self.is_antithetic else 1
        scores = draw_normal_scores(len(indices), proposal.dimension + 2, size // copy_count, rng)
        if self.is_antithetic:
            # The first two scores select the component and its scale.
            scores = np.repeat(scores, 2, axis=-1)
            scores[:, 2:, 1::2] *= -1
        with np.errstate(all="ignore"):
            points, log_proposals = proposal.transform_scores(scores)
            log_densities = self.log_density(indices, points)
            log_weights = log_densities - log_proposals
        return points, replace_nonfinite_with_neg_inf(log_weights), log_densities


def _temper_weights(log_weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return tempered weights for an adaptation step, and the ESS before tempering."""
    raw_ess = compute_importance_ess(normalize_log_weights(log_weights.copy())[0])
    min_ess = MIN_TRIAL_EFFICIENCY * log_weights.shape[1]
    return apply_tempered_ratios(np.zeros(log_weights.shape[1]), log_weights, min_ess), raw_ess


def apply_tempered_ratios(
    log_weights: FloatArray, log_ratios: FloatArray, min_ess: float
) -> FloatArray:
    """Return weights times each row of ratios, whose exponent is halved until `min_ess` holds."""
    weights, rows = np.empty(log_ratios.shape), np.arange(len(log_ratios))
    for exponent in 0.5 ** np.arange(40):
        weights[rows], _ = normalize_log_weights(log_weights + exponent * log_ratios[rows])
        if not len(rows := rows[compute_importance_ess(weights[rows]) < min_ess]):
            break
    return weights
