"""Test information between any two PyMC models, by simulation."""

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from pymc_compat._formatting import format_names
from pymc_compat._random import derive_root_seed
from pymc_compat._typing import FloatArray
from pymc_compat._validation import validate_finite_array, validate_integer, validate_probability
from pymc_compat.design.hypotheses import Criterion, SearchBudget
from pymc_compat.design.models.posterior import ModelPosterior
from pymc_compat.design.simulation import (
    MAX_SIMULATION_ELEMENTS,
    MIN_SIMULATIONS,
    OutcomeDensities,
    SimulatedHypotheses,
)
from pymc_compat.errors import InputError, ModelError

if TYPE_CHECKING:
    from pymc_compat.backend.experiments.compiled_model import OutcomeRecords

# The outcomes that score a design during a search. A heuristic, for tens of milliseconds a design.
COARSE_SIMULATION_COUNT = 256
# The draws of each model also serve as importance samples, so few simulations must not reduce them.
MIN_PARAMETER_DRAWS = 4000
# Bounds `OutcomeDensities.group_influences`, which takes 1 kB per simulation.
MAX_SIMULATIONS = 1_000_000


class ModelHypotheses(SimulatedHypotheses):
    """Two PyMC models of the same data, whose design is a `pm.Data` with a row per observation.

    Outcomes are simulated under both models, with the same random numbers for every design.
    Each outcome's marginal likelihoods come from adaptive importance sampling around the modes of
    its posterior, with a correction for the bias of the logarithm. A bound on the remaining bias
    is added to the Monte Carlo error, and reported in the diagnosis if it dominates.

    Parameters
    ----------
    model0, model1 : pm.Model
        H0 and H1, each with proper priors. Orderings and Potentials on the parameters are part of
        the prior, which is normalised. Observed values are only placeholders: pass real data to
        `update`. Several observed variables are matched by name. The models are not changed.
    design : str, optional
        The name of the `pm.Data` that holds the design, if the outcomes depend on several.
    pi0 : float
        The prior probability of H0.
    n_simulations : int
        The number of outcomes simulated under each model, from 32 to 1,000,000.
    random_seed : int or Generator, optional

    Notes
    -----
    A variable whose shape or prior depends on the design is latent: each experiment has its own.
    Experiments are independent given the other variables. Latent variables that link the rows, as
    a Gaussian process does, may hold 40 values and allow no experiment after the first `update`.
    The Monte Carlo error treats `log_bf01` as exact.

    References
    ----------
    Jones and Meng (2015), Designing Test Information and Test Information in Design.

    Examples
    --------
    >>> import pymc as pm
    >>> import pymc_compat as pc
    >>> def line(slope):
    ...     with pm.Model() as model:
    ...         pm.Normal("y", slope * pm.Data("x", [0.0]), 1, observed=[0.0])
    ...     return model
    >>> h = pc.design.ModelHypotheses(line(0.0), line(1.0), random_seed=1)
    >>> round(h.expected_information([1.0], "log").value, 1)  # exactly 1/2
    0.5
    """

    names = ("H0", "H1")

    def __init__(
        self,
        model0: Any,
        model1: Any,
        design: str | None = None,
        *,
        pi0: float = 0.5,
        n_simulations: int = 4000,
        random_seed: int | np.random.Generator | None = None,
    ) -> None:
        # Imported here so that `pc.design` does not import PyMC.
        from pymc_compat.backend.experiments.compiled_model import ExperimentModel
        from pymc_compat.backend.experiments.pairing import find_design_data, match_outcome_names

        pi0 = validate_probability(pi0, "pi0")
        self._log_prior, self._log_evidence = np.array([np.log(pi0), np.log1p(-pi0)]), np.zeros(2)
        self.n_simulations = validate_integer(
            n_simulations, "n_simulations", MIN_SIMULATIONS, MAX_SIMULATIONS
        )
        self._seed = derive_root_seed(random_seed)
        models = {"model0": model0, "model1": model1}
        self.design_name, placeholder = find_design_data(models, design)
        self._row_shape = placeholder.shape[1:]
        self._is_integer_design = placeholder.dtype.kind != "f"
        self.outcome_names = match_outcome_names(models)
        compiled = [
            ExperimentModel(model, name, self.design_name, placeholder, self.outcome_names)
            for name, model in models.items()
        ]
        if mismatched := compiled[0].discrete_outcomes ^ compiled[1].discrete_outcomes:
            raise ModelError(
                f"{format_names(sorted(mismatched))} is a discrete outcome in one of model0 and "
                "model1 and a continuous one in the other; a Bayes factor needs both of one kind"
            )
        draw_count = max(self.n_simulations, MIN_PARAMETER_DRAWS)
        self._posteriors = [
            ModelPosterior.from_prior(model, draw_count, self._create_generator("prior", index))
            for index, model in enumerate(compiled)
        ]

    def __repr__(self) -> str:
        return f"ModelHypotheses(design={self.design_name!r}, log_bf01={self.log_bf01:.4g})"

    def update(self, design: Any, observed: Any) -> Self:
        """Return the hypotheses after seeing `observed` at `design`.

        With several observed variables, `observed` maps the name of each to its values.
        """
        points = self.validate_design(design, "design")
        record = self._validate_observed(observed, points)
        updated = copy.copy(self)
        updated._posteriors = [
            posterior.add_experiment(
                points, record, self._create_generator("update", index, len(posterior.history))
            )
            for index, posterior in enumerate(self._posteriors)
        ]
        updated._log_evidence = np.array(
            [posterior.log_evidence for posterior in updated._posteriors]
        )
        return updated

    def _validate_observed(self, observed: Any, design: FloatArray) -> OutcomeRecords:
        """Return `observed` as one record, with the shapes of an outcome simulated at `design`."""
        is_mapping = isinstance(observed, Mapping)
        values_by_name = observed if is_mapping else {self.outcome_names[0]: observed}
        if set(values_by_name) != set(self.outcome_names):
            raise InputError(
                f"observed must be a dict with the values of {format_names(self.outcome_names)}"
            )
        record = self._draw_outcomes(design, 1)[0]
        for name in self.outcome_names:
            argument = f"observed[{name!r}]" if is_mapping else "observed"
            values = validate_finite_array(values_by_name[name], argument)
            expected_shape = record.dtype[name].shape
            if (values.shape or (1,)) != (expected_shape or (1,)):
                raise InputError(
                    f"{argument} has shape {values.shape}; "
                    f"this design gives outcomes of shape {expected_shape}"
                )
            if name in self._posteriors[0].model.discrete_outcomes and (values % 1).any():
                raise InputError(f"{argument} must hold integers, because {name!r} is discrete")
            record[name] = values
        return record

    def validate_design(self, design: Any, name: str) -> FloatArray:
        """Validate the argument `name` and return it with one row per point."""
        points = np.atleast_1d(validate_finite_array(design, name))
        if points.shape[1:] != self._row_shape or not len(points):
            raise InputError(
                f"{name} has shape {points.shape}; give at least one row of shape "
                f"{self._row_shape}, as in the models' {self.design_name!r}"
            )
        if self._is_integer_design and (points % 1).any():
            raise InputError(
                f"{name} holds fractions, but {self.design_name!r} holds integers; "
                "create that pm.Data from floats"
            )
        return points

    def _validate_row_count(self, design: FloatArray) -> None:
        """Raise `InputError` if one simulated value per draw and row would be too many."""
        max_rows = MAX_SIMULATION_ELEMENTS // len(self._posteriors[0].draws)
        if len(design) > max_rows:
            raise InputError(
                f"design has {len(design):,} rows; the limit is {max_rows:,} with "
                f"n_simulations={self.n_simulations}"
            )

    def get_search_budget(self, criterion: Criterion, point_count: int) -> SearchBudget:
        """Allow a few hundred designs, because one takes at least tens of milliseconds."""
        return SearchBudget(
            max_exhaustive_designs=300,
            candidate_sample_size=24,
            start_count=2,
            has_full_scan=False,
            finalist_count=6,
        )

    def _get_lindley_weights(self) -> FloatArray:
        return np.array([0.0, 1.0])

    def _draw_outcomes(self, design: FloatArray, count: int) -> list[OutcomeRecords]:
        self._validate_row_count(design)
        outcomes = [
            posterior.model.simulate_outcomes(
                posterior.draws[:count], design, self._create_generator("outcomes", index)
            )[0]
            for index, posterior in enumerate(self._posteriors)
        ]
        _require_equal_shapes(outcomes)
        return outcomes

    def _draw_pointwise_outcomes(self, design: FloatArray) -> list[FloatArray]:
        outcomes: list[Any] = [
            records[self.outcome_names[0]]
            for records in self._draw_outcomes(design, self.n_simulations)
        ]
        if outcomes[0].shape[1:] != (len(design),):
            raise ModelError(
                f"predictive bands need one outcome per point, but {self.outcome_names[0]!r} has "
                f"shape {outcomes[0].shape[1:]} for {len(design)} points"
            )
        return outcomes

    def _simulate_densities(self, design: FloatArray, is_coarse: bool) -> OutcomeDensities:
        self._validate_row_count(design)
        count = self.n_simulations
        count = min(count, COARSE_SIMULATION_COUNT) if is_coarse else count
        for posterior in self._posteriors:
            posterior.require_representable_prior()
        simulations = [
            posterior.simulate_experiment(design, count, self._create_generator("outcomes", index))
            for index, posterior in enumerate(self._posteriors)
        ]
        outcomes = [simulation.outcomes for simulation in simulations]
        _require_equal_shapes(outcomes)
        log_likelihood = np.array(
            [simulation.compute_generating_log_likelihood() for simulation in simulations]
        )
        under_h0, under_h1 = (
            simulation.estimate_log_predictive_density(
                outcomes[1 - index], is_coarse, self._create_generator("integration", index)
            )
            for index, simulation in enumerate(simulations)
        )

        def stack_by_source(h0_values: FloatArray, h1_values: FloatArray) -> FloatArray:
            """Reorder to (source, evaluating model, outcome): each lists its own outcomes first."""
            shape = (2, count, *h0_values.shape[1:])
            return np.stack([h0_values.reshape(shape), h1_values.reshape(shape)[::-1]], axis=1)

        return OutcomeDensities(
            log_density=stack_by_source(under_h0.log_value, under_h1.log_value),
            variance=stack_by_source(under_h0.variance, under_h1.variance),
            log_likelihood=log_likelihood,
            group_ids=np.array([posterior.group_ids[:count] for posterior in self._posteriors]),
            group_influences=stack_by_source(under_h0.group_influences, under_h1.group_influences),
            bias_bound=np.array([under_h0.bias_bound, under_h1.bias_bound]),
        )


def _require_equal_shapes(outcomes: list[OutcomeRecords]) -> None:
    for name in outcomes[0].dtype.names or ():
        shape0, shape1 = (records.dtype[name].shape for records in outcomes)
        if shape0 != shape1:
            raise ModelError(
                f"model0 and model1 give {name!r} the shapes {shape0} and {shape1}; "
                "they must describe the same data"
            )
