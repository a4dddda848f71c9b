"""The probability that one input assigns to another's joint HPD regions."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg import solve_triangular

from pymc_compat._diagnostics import NO_DIAGNOSIS, Diagnosis, DiagnosticCode, Severity
from pymc_compat._typing import FloatArray
from pymc_compat.errors import InputError
from pymc_compat.measures.joint.density import (
    JointDensity,
    ScoresByInput,
    build_joint_density,
    build_known_density,
    estimate_score_marginal,
)
from pymc_compat.measures.joint.marginal_density import build_partition_weighted_density
from pymc_compat.measures.joint.parameter_space import JointSpace
from pymc_compat.measures.marginal.diagnosis import diagnose_sampling
from pymc_compat.measures.marginal.parameters import Parameter
from pymc_compat.numerics.batch_means import N_BATCHES
from pymc_compat.numerics.density.multivariate.crossfit import compute_covariance_correction
from pymc_compat.numerics.density.multivariate.normal import (
    NormalMoments,
    NormalPair,
    compute_squared_radii,
)
from pymc_compat.numerics.hpd.comparison import (
    compute_score_region_probabilities,
    compute_smoothed_region_probabilities,
)
from pymc_compat.numerics.hpd.empirical import EmpiricalDistribution
from pymc_compat.numerics.hpd.regions import RegionProbabilities
from pymc_compat.numerics.hpd.statistics import CompatibilityEstimate, GainEstimate

FLAT_JOINT_DENSITY = DiagnosticCode(
    "flat_joint_density", Severity.NOTE, "{source} is flat, so its cells are shared"
)


class JointRegions:
    """The joint HPD regions of a space's inputs. Each density is built once, when first needed.

    Attributes
    ----------
    diagnoses : list of Diagnosis
        Those of the densities built so far.
    """

    def __init__(self, space: JointSpace, method: str = "auto") -> None:
        """Rank draws by `method`, which is the argument of `compatibility`."""
        if method == "shortest":
            raise InputError("method='shortest' takes one parameter at a time; drop joint=True.")
        self.space, self.method = space, method
        self.diagnoses: list[Diagnosis] = []
        self._densities: dict[str, JointDensity] = {}

    def estimate_statistic[T: (CompatibilityEstimate, GainEstimate)](
        self, statistic: Callable[..., T], directions: Sequence[tuple[str, str]], levels: FloatArray
    ) -> T:
        """Apply `statistic` to the region probabilities of each (reference, other) direction.

        The MCSE includes the error of an estimated density.
        """
        results = [self._compute_probabilities(*direction, levels) for direction in directions]
        with_fixed_density = statistic(*(probabilities for probabilities, _ in results))
        estimate = statistic(
            *(
                probabilities.add_influences(fit_influences)
                for probabilities, fit_influences in results
            )
        )
        # The same draws are counted and fit the density, so the two errors are correlated.
        correction = compute_covariance_correction(
            estimate.influences - with_fixed_density.influences, with_fixed_density.influences
        )
        return estimate._replace(mcse=np.sqrt(estimate.mcse**2 + 2 * max(correction, 0)))

    def _compute_probabilities(
        self, reference: str, other: str, levels: FloatArray
    ) -> tuple[RegionProbabilities, FloatArray]:
        """Return the probabilities, and the batch influences of estimating the density on them."""
        space, no_influences = self.space, np.zeros((len(levels), N_BATCHES))
        if (normal := space.get_normal(reference)) is not None:
            return self._compute_ellipsoid_probabilities(normal, other, levels), no_influences
        if self._is_univariate(reference, other):
            parameter = Parameter(space.matched, *next(space.matched.iterate_columns()))
            return parameter.compute_region_masses(reference, other, levels), no_influences

        def to_samples(
            scores: ScoresByInput,
        ) -> tuple[EmpiricalDistribution, EmpiricalDistribution]:
            return (
                EmpiricalDistribution(scores[reference], space.get_weights(reference)),
                EmpiricalDistribution(scores[other], space.get_weights(other)),
            )

        density = self._get_density(reference)
        influences = density.compute_fit_influences(
            lambda scores: compute_smoothed_region_probabilities(*to_samples(scores), levels)
        )
        probabilities = compute_score_region_probabilities(*to_samples(density.values), levels)
        return probabilities, no_influences + influences

    def _get_density(self, name: str) -> JointDensity:
        """Return the log density of the input `name` at the draws of every input."""
        if name not in self._densities:
            sources = self.space.matched.sources
            others = [key for key in sources if key != name]
            if self.method == "partition_weighted" and sources[name].draws is not None:
                density = build_partition_weighted_density(self.space, name, others)
            else:
                density = build_joint_density(self.space, name, others)
            self._densities[name] = density
            self.diagnoses += [density.diagnosis, self._diagnose_scores(name, density)]
        return self._densities[name]

    def _is_univariate(self, reference: str, other: str) -> bool:
        """Return whether the space is one parameter without a kernel, ranked by its marginal."""
        if len(self.space.matched.labels) > 1 or self.method != "auto":
            return False
        density = build_known_density(self.space, reference, [other])
        return density is None or density.method == "exact"

    def _compute_ellipsoid_probabilities(
        self, reference: NormalMoments, other: str, levels: FloatArray
    ) -> RegionProbabilities:
        no_influences = np.zeros((len(levels), N_BATCHES))
        if (normal := self.space.get_normal(other)) is not None:
            inside = NormalPair.from_moments(reference, normal).compute_region_probabilities(levels)
            return RegionProbabilities.from_influences(inside, no_influences, np.inf)
        factor = np.linalg.cholesky(reference.covariance)
        centered = self.space.get_points(other) - reference.mean
        squared_radii = np.square(solve_triangular(factor, centered.T, lower=True)).sum(axis=0)
        sample = EmpiricalDistribution(squared_radii, self.space.get_weights(other))
        inside, influences = sample.evaluate_cdf(compute_squared_radii(len(factor), levels))
        return RegionProbabilities.from_influences(inside, influences, sample.n_effective)

    def _diagnose_scores(self, name: str, density: JointDensity) -> Diagnosis:
        """Check the ESS and R-hat of the scores, through which the draws enter a joint measure."""
        source = self.space.matched.sources[name]
        if source.draws is None:
            return NO_DIAGNOSIS
        marginal = estimate_score_marginal(self.space, name, density)
        if marginal.kind == "constant":
            return FLAT_JOINT_DENSITY(source=name)
        return diagnose_sampling(source, [marginal])[0]
