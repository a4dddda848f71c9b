"""One PyMC model's posterior given past experiments, and its simulation of the next one."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from pymc_compat._formatting import format_names
from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.design.models.experiment import Experiment, is_likelihood_separable
from pymc_compat.design.models.latents import RowwiseQuadrature, has_independent_rows
from pymc_compat.errors import InputError, ModelError
from pymc_compat.inference.marginal_likelihood.estimation import (
    COARSE_EFFORTS,
    FULL_EFFORTS,
    MarginalLikelihoods,
    estimate_marginal_likelihoods,
)
from pymc_compat.inference.marginal_likelihood.integrand import Integrand
from pymc_compat.inference.marginal_likelihood.updating import factorize_target, reweight_draws
from pymc_compat.numerics import log_arithmetic as logs
from pymc_compat.numerics.montecarlo.student_t_mixture import StudentTMixture
from pymc_compat.numerics.montecarlo.tempered_smc import (
    ANCESTOR_GROUP_COUNT,
    assign_ancestor_groups,
    find_discrete_columns,
    stack_and_dequantize,
)

if TYPE_CHECKING:
    from pymc_compat.backend.experiments.compiled_model import ExperimentModel, OutcomeRecords

# Bounds the latent values that are sampled as parameters; the time is at least cubic in them.
MAX_LATENT_COLUMNS = 40
# A heuristic cost model. The posterior density is expensive above this many past rows, where a row
# that needs quadrature counts as `QUADRATURE_COST_IN_ROWS`.
MAX_CHEAP_ROWS, QUADRATURE_COST_IN_ROWS = 200, 40


@dataclass(frozen=True)
class ModelPosterior:
    """Equally weighted draws given the experiments in `history`.

    Attributes
    ----------
    draws : array of shape (draw, column)
        The unconstrained parameters, then any latent values that are sampled with them.
    group_ids : array of int
        The ancestor group of each draw.
    log_prior_normalizer : float
        Of the prior with its orderings and Potentials.
    log_evidence : float
        The log marginal likelihood of `history`.
    rounded_draws : dict
        By variable name, the prior draws in which it rounded to the boundary of its support.
    """

    model: ExperimentModel
    draws: FloatArray
    group_ids: IntArray
    discrete_columns: IntArray
    log_prior_normalizer: float = 0.0
    history: tuple[tuple[Experiment, OutcomeRecords], ...] = ()
    log_evidence: float = 0.0
    rounded_draws: dict[str, FloatArray] = field(default_factory=dict)

    @classmethod
    def from_prior(cls, model: ExperimentModel, draw_count: int, rng: np.random.Generator) -> Self:
        """Draw from the prior, which is normalized if it has an ordering or Potentials."""
        draws, masks = model.draw_prior(draw_count, rng)
        rounded = {name: draws[mask.any(axis=1)] for name, mask in masks.items() if mask.any()}
        group_ids, log_normalizer = assign_ancestor_groups(draw_count), 0.0
        columns = model.discrete_columns
        if model.has_ordered_parameters:
            # Sorted draws have no known density, so start from a proposal that is fitted to them.
            proposal = StudentTMixture.fit_single_component(draws)
            densities = factorize_target(proposal, lambda x: model.compute_log_prior(x)[0])
            draws = proposal.draw_points(draw_count, rng)[0]
            draws, parents, log_normalizer = reweight_draws(draws, columns, densities, rng)
            group_ids = group_ids[parents]
        if model.has_potentials:

            def compute_densities(points: FloatArray) -> tuple[FloatArray, FloatArray]:
                log_density, potential_sum = model.compute_log_prior(points)
                return log_density - log_normalizer, potential_sum

            draws, parents, log_ratio = reweight_draws(draws, columns, compute_densities, rng)
            group_ids, log_normalizer = group_ids[parents], log_normalizer + log_ratio
        if log_normalizer == -np.inf:
            raise ModelError(
                f"the Potentials of {model.name} rule out all the values of its parameters that "
                "were tried; choose priors that meet the constraints more often"
            )
        return cls(model, draws, group_ids, columns, log_normalizer, rounded_draws=rounded)

    def compute_log_density(self, points: FloatArray) -> FloatArray:
        """Return the normalized log posterior density."""
        log_prior = np.add(*self.model.compute_log_prior(points)) - self.log_prior_normalizer
        log_density = log_prior - self.log_evidence
        for experiment, observed in self.history:
            log_density += np.add(*experiment.compute_log_densities(points, observed))
        return np.asarray(log_density)

    def require_representable_prior(self) -> None:
        """Raise `ModelError` if `rounded_draws` have a non-negligible posterior probability."""
        probabilities = {}
        for name, rounded in self.rounded_draws.items():
            points = self.draws[: len(rounded)].copy()
            points[:, : self.model.dimension] = rounded
            log_weights = np.full(len(rounded), -self.log_evidence)
            for experiment, observed in self.history:
                log_weights += experiment.compute_log_densities(points, observed)[1]
            probabilities[name] = min(float(logs.exp(log_weights).sum()) / len(self.draws), 1.0)
        self.model.require_negligible_rounding(probabilities)

    def simulate_experiment(
        self, design: FloatArray, outcome_count: int, rng: np.random.Generator
    ) -> SimulatedExperiment:
        """Simulate an outcome at `design` from each of the first `outcome_count` draws."""
        model, draws = self.model, self.draws
        # If latent values are sampled as parameters, every draw needs them.
        source_draws = draws if model.latent_names else draws[:outcome_count]
        outcomes, latents = model.simulate_outcomes(source_draws, design, rng)
        simulation = SimulatedExperiment(
            self, Experiment(model, design), draws, self.discrete_columns, outcomes[:outcome_count]
        )
        previous = self.history[0][0] if self.history else None
        if not latents:
            if previous and not is_likelihood_separable(model, draws, previous.design, design):
                raise ModelError(
                    f"in {model.name}, the outcome at one row depends on the other rows, as in a "
                    "time series or with a centred design, so one experiment cannot be continued "
                    "by another; make what the rows share into parameters or constants"
                )
            return simulation
        error_prefix = f"in {model.name}, {format_names(model.latent_names)}"
        has_dependent_rows = not has_independent_rows(model, draws, design)
        if previous and (has_dependent_rows or previous.has_dependent_rows):
            raise ModelError(
                f"{error_prefix} changes with the design and links its rows, so one experiment "
                "cannot be continued by another; use parameters that are the same for every "
                "design, such as the weights of a fixed basis"
            )
        if not has_dependent_rows:
            quadrature = RowwiseQuadrature(model, design, latents)
            if quadrature.calibrate_rule(draws, outcomes):
                return replace(simulation, experiment=Experiment(model, design, quadrature))

        # Quadrature is not applicable, so the latent values become further columns of the draws.
        if model.has_latents_after_outcomes:
            raise ModelError(
                f"{error_prefix} cannot be integrated out row by row, and depends on an observed "
                "variable; write it as a function of that variable and of independent noise"
            )
        discrete_columns = find_discrete_columns(model.is_latent_discrete, latents)
        latent_columns = stack_and_dequantize(latents, len(draws), discrete_columns, rng)
        extended_draws, first_column = np.hstack([draws, latent_columns]), draws.shape[1]
        if (value_count := extended_draws.shape[1] - model.dimension) > MAX_LATENT_COLUMNS:
            raise ModelError(
                f"{error_prefix} cannot be integrated out row by row, and has {value_count} "
                f"values; the limit is {MAX_LATENT_COLUMNS}, so use fewer rows"
            )
        shapes = tuple(values.shape[1:] for values in latents)
        return replace(
            simulation,
            experiment=Experiment(model, design, None, shapes, first_column, has_dependent_rows),
            draws=extended_draws,
            discrete_columns=np.r_[self.discrete_columns, first_column + discrete_columns],
        )

    def add_experiment(
        self, design: FloatArray, observed: OutcomeRecords, rng: np.random.Generator
    ) -> ModelPosterior:
        """Return the posterior after seeing `observed` at `design`."""
        simulation = self.simulate_experiment(design, 1, rng)
        draws, parents, log_density = reweight_draws(
            simulation.draws,
            simulation.discrete_columns,
            lambda x: simulation.compute_log_densities(x, observed),
            rng,
        )
        if log_density == -np.inf:
            raise InputError(
                f"no parameter value of {self.model.name} was found that allows observed; "
                "check its values and the design"
            )
        updated = replace(
            self,
            draws=draws,
            group_ids=self.group_ids[parents],
            discrete_columns=simulation.discrete_columns,
            history=(*self.history, (simulation.experiment, observed)),
            log_evidence=self.log_evidence + log_density,
        )
        updated.require_representable_prior()
        return updated


@dataclass(frozen=True)
class SimulatedExperiment:
    """A future experiment, whose prior is `posterior`. Outcome i was simulated from draw i."""

    posterior: ModelPosterior
    experiment: Experiment
    draws: FloatArray
    discrete_columns: IntArray
    outcomes: OutcomeRecords

    def compute_log_densities(
        self, points: FloatArray, outcomes: OutcomeRecords, include_prior: bool = True
    ) -> tuple[FloatArray, FloatArray]:
        """Return the log prior, valid only if `include_prior`, and the log likelihood."""
        log_prior, log_likelihood = self.experiment.compute_log_densities(points, outcomes)
        if include_prior:
            flat_points = points.reshape(log_prior.size, -1)
            log_prior = log_prior + self.posterior.compute_log_density(flat_points).reshape(
                log_prior.shape
            )
        return log_prior, log_likelihood

    def compute_generating_log_likelihood(self) -> FloatArray:
        """Return the log likelihood of each outcome at the draw that generated it."""
        points = self.draws[: len(self.outcomes)]
        _, log_likelihood = self.experiment.compute_log_densities(points, self.outcomes)
        if not np.isfinite(log_likelihood).all():
            raise ModelError(
                f"{self.posterior.model.name} simulates outcomes at which its own likelihood is "
                "zero or undefined; check the design, and narrow priors that lead to overflow"
            )
        return log_likelihood

    def estimate_log_predictive_density(
        self, other_outcomes: OutcomeRecords, is_coarse: bool, rng: np.random.Generator
    ) -> MarginalLikelihoods:
        """Return the log predictive density of `self.outcomes`, followed by `other_outcomes`."""
        outcomes, dimension = np.concatenate([self.outcomes, other_outcomes]), self.draws.shape[1]
        count = len(outcomes)
        if dimension == 0:
            _, exact = self.experiment.compute_log_densities(np.empty((count, 0)), outcomes)
            influences = np.zeros((count, ANCESTOR_GROUP_COUNT))
            return MarginalLikelihoods(exact, np.zeros(count), influences, 0.0)
        row_count = len(self.experiment.design)
        past_row_count = sum(len(experiment.design) for experiment, _ in self.posterior.history)

        def compute_batched_densities(
            outcome_indices: IntArray, points: FloatArray, include_prior: bool
        ) -> tuple[FloatArray, FloatArray]:
            return self.compute_log_densities(points, outcomes.take(outcome_indices), include_prior)

        row_cost = QUADRATURE_COST_IN_ROWS if self.experiment.quadrature else 1
        is_expensive = past_row_count * row_cost > MAX_CHEAP_ROWS and past_row_count > row_count
        integrand = Integrand(
            compute_batched_densities,
            self.draws,
            self.discrete_columns,
            len(self.outcomes),
            is_expensive,
        )
        efforts = COARSE_EFFORTS if is_coarse else FULL_EFFORTS
        return estimate_marginal_likelihoods(
            integrand, self.posterior.group_ids, count, efforts, rng
        )
