"""One class's posterior given a partly observed curve, and its predictive distribution."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.design.curves.covariance import (
    WhitenedCurve,
    compute_covariance_rows,
    compute_sequential_log_densities,
    extend_cholesky_factor,
    split_into_chunks,
)
from pymc_compat.design.curves.curve import Curve
from pymc_compat.design.curves.predictive import GaussianMixturePredictive
from pymc_compat.design.curves.prior import CurvePrior
from pymc_compat.numerics.montecarlo.tempered_smc import assign_ancestor_groups, run_tempered_smc


@dataclass(frozen=True)
class CurvePosterior:
    """Particles of one class's parameters given `curve`, on a scale where the prior is N(0, I)."""

    prior: CurvePrior
    particles: FloatArray
    group_ids: IntArray
    curve: Curve

    @classmethod
    def from_prior(cls, prior: CurvePrior, particle_count: int, rng: np.random.Generator) -> Self:
        """Draw the particles before any observation."""
        particles = rng.standard_normal((particle_count, prior.cov_factor.shape[1]))
        empty_curve = Curve(np.empty(0), np.empty(0), np.empty(0))
        return cls(prior, particles, assign_ancestor_groups(particle_count), empty_curve)

    @property
    def particle_count(self) -> int:
        """The number of particles."""
        return len(self.particles)

    def add_observations(
        self, observations: Curve, rng: np.random.Generator
    ) -> tuple[CurvePosterior, float]:
        """Return the updated posterior and the log predictive density of `observations`."""
        prior, previous_length = self.prior, len(self.curve.times)
        curve = Curve(*np.hstack([self.curve, observations]))

        def compute_densities(particles: FloatArray) -> tuple[FloatArray, FloatArray]:
            terms = compute_sequential_log_densities(
                prior.kernel, prior.transform_particles(particles), curve, prior.level_variance
            )
            log_prior = terms[:previous_length].sum(axis=0) - np.vecdot(particles, particles) / 2
            return log_prior, terms[previous_length:].sum(axis=0)

        particles, parents, log_density = run_tempered_smc(self.particles, compute_densities, rng)
        return CurvePosterior(prior, particles, self.group_ids[parents], curve), log_density

    @cached_property
    def _whitened_curve(self) -> WhitenedCurve:
        prior, curve = self.prior, self.curve
        chunks = split_into_chunks(prior.transform_particles(self.particles), len(curve.times) ** 2)
        parts = [
            WhitenedCurve.from_curve(prior.kernel, chunk, curve, prior.level_variance)
            for chunk in chunks
        ]
        return WhitenedCurve(
            *(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True))
        )

    def predict_outcomes(
        self, design: FloatArray, particle_count: int | None = None
    ) -> GaussianMixturePredictive:
        """Return the predictive distribution at `design`, from the first `particle_count`."""
        prior, (factor, innovations) = self.prior, self._whitened_curve
        parameters = prior.transform_particles(self.particles[:particle_count])
        times = np.concatenate([self.curve.times, design[:, 0]])
        rows = compute_covariance_rows(
            prior.kernel, parameters, times, design[:, 1], prior.level_variance
        )
        extend_cholesky_factor(factor, rows)
        loadings, conditional_factors = rows[:, : len(factor)], rows[:, len(factor) :].copy()
        means = parameters[:, 0] + np.einsum(
            "ijp,jp->ip", loadings, innovations[:, :particle_count]
        )
        return GaussianMixturePredictive(
            means, conditional_factors, self.group_ids[:particle_count]
        )
