"""Classify a curve among classes of Gaussian processes, and choose when to observe it next."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np

from pymc_compat._formatting import format_names
from pymc_compat._random import create_generator, derive_root_seed
from pymc_compat._typing import FloatArray
from pymc_compat._validation import (
    validate_finite_array,
    validate_integer,
    validate_number,
    validate_vector,
)
from pymc_compat.design.curves.curve import Curve, validate_curve_length, validate_noise_sd
from pymc_compat.design.curves.posterior import CurvePosterior
from pymc_compat.design.curves.prior import CurvePrior
from pymc_compat.design.evidence import EvidenceLike
from pymc_compat.design.hypotheses import Criterion, SearchBudget
from pymc_compat.design.search import optimize
from pymc_compat.design.simulation import (
    MAX_SIMULATION_ELEMENTS,
    MIN_SIMULATIONS,
    OutcomeDensities,
    SimulatedHypotheses,
)
from pymc_compat.errors import InputError

# The particles that score a design during a search. A heuristic; the cost is quadratic in it.
COARSE_PARTICLE_COUNT = 192
# Bounds the predictive mixture, which stores a covariance matrix of this order per particle.
MAX_GP_DESIGN_POINTS = 100
# Bounds the time of one evaluation, which is quadratic in the particles, to minutes.
MAX_PARTICLES = 100_000


class GaussianProcessHypotheses(SimulatedHypotheses):
    """Classes of curves, each a Gaussian process with its own prior on the parameters.

    An observation is the curve plus normal noise of known size. A design is a vector of times,
    or two columns of times and noise SDs. The parameters are integrated out by sequential Monte
    Carlo. With two classes the first is H0 and the second is H1. With more, information is that
    of each class as H1 against all the others as H0, averaged with the current class
    probabilities, and `log_bf01` compares the others with the most probable class.

    Parameters
    ----------
    classes : mapping from name to CurvePrior
        At least two. `fit` makes them from classified curves.
    noise_sd : float, optional
        The noise of observations for which none is given.
    prior_probs : mapping from name to float, or sequence, optional
        The probabilities of the classes before any data; equal by default.
    n_particles : int
        The draws of the parameters per class, and so the number of simulated outcomes: from 32 to
        100,000. A broad prior on the period needs more, above all for a design of several points.
    random_seed : int or Generator, optional

    Notes
    -----
    A curve may have 200 points, at cubic cost, and a design 100. The Monte Carlo error of the
    information takes the current class probabilities as given.

    References
    ----------
    Jones and Meng (2015), Designing Test Information and Test Information in Design.

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_compat as pc
    >>> classes = {
    ...     "pulsating": pc.design.CurvePrior("periodic", [0, 0, 0, np.log(2)], 1e-4 * np.eye(4)),
    ...     "drifting": pc.design.CurvePrior("squared_exponential", [0, 0, -1], 0.01 * np.eye(3)),
    ... }
    >>> h = pc.design.GaussianProcessHypotheses(classes, noise_sd=0.1, random_seed=1)
    >>> h.update([0.0], [1.2]).best_time([1.0, 1.5, 2.0, 2.5])
    2.0
    """

    def __init__(
        self,
        classes: Mapping[str, CurvePrior],
        *,
        noise_sd: float | None = None,
        prior_probs: Any = None,
        n_particles: int = 1000,
        random_seed: int | np.random.Generator | None = None,
    ) -> None:
        if not (
            isinstance(classes, Mapping)
            and len(classes) > 1
            and all(isinstance(prior, CurvePrior) for prior in classes.values())
        ):
            raise InputError(
                "classes must map at least two names to a CurvePrior each; "
                "to start from classified curves, use GaussianProcessHypotheses.fit"
            )
        self.classes = dict(classes)
        self.names = tuple(classes)
        self.noise_sd = None if noise_sd is None else validate_number(noise_sd, "noise_sd", 0)
        self._log_prior = np.log(_validate_prior_probs(prior_probs, self.names))
        self._log_evidence = np.zeros(len(classes))
        self._seed = derive_root_seed(random_seed)
        particle_count = validate_integer(
            n_particles, "n_particles", MIN_SIMULATIONS, MAX_PARTICLES
        )
        rng = self._create_generator("prior")
        self._posteriors = [
            CurvePosterior.from_prior(prior, particle_count, rng) for prior in classes.values()
        ]

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}: {p:.3g}" for name, p in self.class_probabilities.items())
        return f"GaussianProcessHypotheses({listed})"

    @classmethod
    def fit(
        cls,
        classified: Mapping[str, Iterable[Any]],
        kernel: str | Mapping[str, str] = "periodic",
        *,
        random_seed: int | np.random.Generator | None = None,
        **options: Any,
    ) -> Self:
        """Fit each class's prior to its curves, as `CurvePrior.fit` does.

        Parameters
        ----------
        classified : mapping from class name to curves
            Each curve is (times, values, noise_sd).
        kernel : str, or mapping from class name to str
        random_seed : int or Generator, optional
        **options
            Passed to the constructor.
        """
        if not isinstance(classified, Mapping):
            raise InputError("classified must map each class name to a list of its curves")
        kernels = kernel if isinstance(kernel, Mapping) else dict.fromkeys(classified, kernel)
        priors, rng = {}, create_generator(random_seed)
        for name, curves in classified.items():
            if name not in kernels:
                raise InputError(f"kernel has no entry for class {name!r}; add one")
            try:
                priors[name] = CurvePrior.fit(curves, kernels[name], random_seed=rng)
            except InputError as error:
                raise InputError(f"in class {name!r}, {error}") from error
        return cls(priors, random_seed=rng, **options)

    @property
    def class_probabilities(self) -> dict[str, float]:
        """The probability of each class given the data so far."""
        return dict(zip(self.names, np.exp(self._log_posterior).tolist(), strict=True))

    def update(self, design: Any, observed: Any, noise_sd: Any = None) -> Self:
        """Return the hypotheses after seeing the values `observed` at the times `design`.

        `noise_sd` is one number or one per time, if the design has no second column.
        """
        times, noise_sds = self._attach_noise_sd(design, "design", noise_sd).T
        values = validate_vector(observed, "observed", len(times), "time in design")
        previous_length = len(self._posteriors[0].curve.times)
        validate_curve_length(previous_length + len(times), "design")
        updated = copy.copy(self)
        updated._posteriors, updated._log_evidence = [], self._log_evidence.copy()
        for index, previous in enumerate(self._posteriors):
            rng = self._create_generator("update", index, previous_length)
            posterior, log_density = previous.add_observations(Curve(times, values, noise_sds), rng)
            updated._posteriors.append(posterior)
            updated._log_evidence[index] += log_density
        return updated

    def best_time(
        self, candidates: Any, criterion: EvidenceLike = "posterior_prior_ratio"
    ) -> float:
        """Return the candidate time at which one more observation maximises `criterion`."""
        return float(optimize(self, candidates, 1, criterion).points[0, 0])

    def validate_design(self, design: Any, name: str) -> FloatArray:
        """Validate the argument `name` and return it as columns of times and noise SDs."""
        return self._attach_noise_sd(design, name, None)

    def _attach_noise_sd(self, design: Any, name: str, noise_sd: Any) -> FloatArray:
        """Return times with `noise_sd`, else the design's second column, else the default SD."""
        points = validate_finite_array(design, name)
        if points.ndim == 2 and points.shape[1] == 2 and noise_sd is None:
            points, noise_sd = points.T
        times = validate_vector(points, name)
        if noise_sd is None and (noise_sd := self.noise_sd) is None:
            raise InputError(
                f"the noise at {name} is unknown; set noise_sd, "
                f"or give {name} a second column of standard deviations"
            )
        return np.column_stack([times, validate_noise_sd(noise_sd, "noise_sd", len(times))])

    def get_search_budget(self, criterion: Criterion, point_count: int) -> SearchBudget:
        """Return heuristic limits for a search of seconds; one point tries every candidate."""
        _validate_design_length(point_count, "n_points")
        return SearchBudget(
            max_exhaustive_designs=1000,
            candidate_sample_size=48,
            start_count=2,
            has_full_scan=point_count == 1,
            finalist_count=6,
            has_final_scores=self._posteriors[0].particle_count <= COARSE_PARTICLE_COUNT,
        )

    def _validate_memory_use(self, design_length: int) -> None:
        """Raise `InputError` if one covariance matrix per particle would be too many elements."""
        posterior = self._posteriors[0]
        point_count = max(len(posterior.curve.times), design_length)
        if posterior.particle_count > (limit := MAX_SIMULATION_ELEMENTS // point_count**2):
            raise InputError(
                f"n_particles is {posterior.particle_count:,}; the limit is {limit:,} for a curve "
                f"or design of {point_count} points"
            )

    def _get_lindley_weights(self) -> FloatArray:
        return np.exp(self._log_posterior)

    def _draw_normals(self, class_index: int, outcome_count: int, point_count: int) -> FloatArray:
        """Return standard normal draws; those of a longer design extend those of a shorter one."""
        rng = self._create_generator("outcomes", class_index)
        return rng.standard_normal((point_count, outcome_count)).T

    def _draw_pointwise_outcomes(self, design: FloatArray) -> list[FloatArray]:
        self._validate_memory_use(1)
        outcomes = []
        for index, posterior in enumerate(self._posteriors):
            normals = self._draw_normals(index, posterior.particle_count, 1)
            mixtures = (posterior.predict_outcomes(point[None]) for point in design)
            outcomes.append(np.hstack([mixture.transform_normals(normals) for mixture in mixtures]))
        return outcomes

    def _simulate_densities(self, design: FloatArray, is_coarse: bool) -> OutcomeDensities:
        _validate_design_length(len(design), "design")
        self._validate_memory_use(len(design))
        count = self._posteriors[0].particle_count
        count = min(count, COARSE_PARTICLE_COUNT) if is_coarse else count
        mixtures = [posterior.predict_outcomes(design, count) for posterior in self._posteriors]
        normals = [self._draw_normals(index, count, len(design)) for index in range(len(mixtures))]
        outcomes = np.array(
            [source.transform_normals(rows) for source, rows in zip(mixtures, normals, strict=True)]
        )
        estimates = [mixture.estimate_loo_log_density(outcomes) for mixture in mixtures]
        loo_log_density, variance, group_influences = (
            np.stack(field, axis=1) for field in zip(*estimates, strict=True)
        )
        # The log of an unbiased estimate is too low by half its variance, to first order.
        log_density = loo_log_density + variance / 2
        # Under the class that generated an outcome, omitting the generating particle biases the
        # log density down and including it biases it up, equally to first order: use the midpoint.
        diagonal = np.diag_indices(len(mixtures))
        log_kernel = -np.square(normals).sum(axis=2) / 2
        generating_log_density = log_kernel - [mixture.half_log_dets for mixture in mixtures]
        log_ratio = generating_log_density - loo_log_density[diagonal]
        bound_gap = np.logaddexp(np.log(count - 1), log_ratio) - np.log(count)
        log_density[diagonal] = loo_log_density[diagonal] + bound_gap / 2
        return OutcomeDensities(
            log_density=log_density,
            variance=variance,
            log_likelihood=log_kernel - np.log(design[:, 1]).sum(),
            group_ids=np.array([mixture.group_ids for mixture in mixtures]),
            group_influences=group_influences,
            bias_bound=np.maximum((bound_gap - variance[diagonal]).mean(axis=1), 0),
        )


def _validate_design_length(point_count: int, name: str) -> None:
    if point_count > MAX_GP_DESIGN_POINTS:
        raise InputError(
            f"{name} asks for {point_count} observations; "
            f"plan at most {MAX_GP_DESIGN_POINTS} at a time"
        )


def _validate_prior_probs(prior_probs: Any, names: tuple[str, ...]) -> FloatArray:
    """Return the prior probability of each class, in the order of `names`."""
    if prior_probs is None:
        return np.full(len(names), 1 / len(names))
    if isinstance(prior_probs, Mapping):
        if set(prior_probs) != set(names):
            raise InputError(f"prior_probs must name exactly the classes {format_names(names)}")
        prior_probs = [prior_probs[name] for name in names]
    probabilities = validate_vector(prior_probs, "prior_probs", len(names), "class")
    if (probabilities <= 0).any() or not np.isclose(probabilities.sum(), 1):
        raise InputError(f"prior_probs must each lie in (0, 1) and sum to 1, but are {prior_probs}")
    return np.asarray(probabilities / probabilities.sum())
