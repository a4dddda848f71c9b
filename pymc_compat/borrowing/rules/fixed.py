"""Power priors whose weights are known before the final fit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_compat._diagnostics import Diagnosis, DiagnosticCode, Severity, combine_diagnoses
from pymc_compat._typing import BoolArray, FloatArray
from pymc_compat.backend.weighted_model.inputs import ModelInputs
from pymc_compat.borrowing.rules.block import RuleBlock
from pymc_compat.borrowing.rules.problem import BorrowingProblem, set_weights
from pymc_compat.inference.batch import Precision
from pymc_compat.inference.engine import InferenceEngine
from pymc_compat.inference.posterior import PosteriorBlock

# Beyond this multiple of chains * draws, the error of a selected weight exceeds that of the fit.
MAX_REDRAW_FACTOR = 2

FAILED_SELECTION = DiagnosticCode("failed_selection", Severity.FAILURE, "{message}")


@dataclass(frozen=True)
class FixedWeightRule:
    """A power prior with one weight for all studies, or with a weight for each by name."""

    a0: float | Mapping[Any, float]

    @property
    def name(self) -> str:
        """The weights, such as ``a0=0.5``."""
        if isinstance(self.a0, Mapping):
            return ", ".join(f"{study}={weight:g}" for study, weight in self.a0.items())
        return f"a0={self.a0:g}"

    @property
    def description(self) -> str:
        """The rule and its weights."""
        return f"a power prior with {self.name}"

    def prepare(self, problem: BorrowingProblem) -> PreparedFixedRule:
        """Order the weights by study, and check that the posterior is proper."""
        if isinstance(self.a0, Mapping):
            problem.require_history(self.name)
            a0 = np.array(problem.roles.order_by_study(problem.model.pymc_model, self.a0, "rule"))
        else:
            a0 = np.array([self.a0])
        problem.require_proper_at(a0)
        return PreparedFixedRule(
            problem.engine, set_weights(problem.pilot_trials, a0).powers[0], a0
        )


@dataclass(frozen=True, eq=False)
class PreparedFixedRule:
    """One fit for each trial, with the same `powers` of the groups of the engine's model."""

    engine: InferenceEngine
    powers: FloatArray
    study_weights: FloatArray

    def iterate_blocks(
        self, trials: ModelInputs, seed: int, precision: Precision
    ) -> Iterator[RuleBlock]:
        """Yield the posterior of each trial."""
        inputs = replace(trials, powers=np.tile(self.powers, (len(trials), 1)))
        for block in self.engine.iterate_blocks(inputs, seed, **precision._asdict()):
            yield RuleBlock.from_block(block, self.study_weights)


@dataclass(frozen=True, eq=False)
class WeightSelection:
    """The weights that a rule selected for the trials; NaN where that failed."""

    a0: FloatArray
    mcse: FloatArray
    diagnoses: Sequence[Diagnosis]

    def iterate_blocks(
        self, engine: InferenceEngine, trials: ModelInputs, seed: int, precision: Precision
    ) -> Iterator[RuleBlock]:
        """Yield each trial's posterior at its weight, with the effect of that weight's error."""
        for index in np.flatnonzero(np.isnan(self.a0)).tolist():
            yield RuleBlock.from_failure(engine.model, trials, index, self.diagnoses[index])
        selected = np.flatnonzero(~np.isnan(self.a0))
        inputs = set_weights(trials[selected], self.a0[selected, None])

        def needs_more_draws(block: PosteriorBlock) -> BoolArray:
            rows = selected[block.indices]
            is_large = block.weights.shape[1] > MAX_REDRAW_FACTOR * engine.settings.total_draws
            is_marked = precision.find_imprecise(replace(block, indices=rows))
            return np.asarray(is_marked & ~(is_large & (self.mcse[rows] > 0)))

        options = precision._replace(needs_more_draws=needs_more_draws)._asdict()
        for block in engine.iterate_blocks(inputs, seed, **options):
            indices, errors = selected[block.indices], None
            if not block.failed and self.mcse[indices].any():
                # The derivative of a log importance weight by a0 is the historical log likelihood.
                derivatives = block.log_likelihoods[..., :-1].sum(axis=2, keepdims=True)
                errors = self.mcse[indices, None, None] * np.nan_to_num(derivatives, neginf=0)
                # Where a0 = 0 leaves the log likelihood unbounded, a weight at most doubles.
                errors = (errors - np.median(errors, axis=1, keepdims=True)).clip(-1, 1)
            diagnoses = zip((self.diagnoses[i] for i in indices), block.diagnoses, strict=True)
            yield RuleBlock.from_block(
                block,
                self.a0[indices, None],
                indices=indices,
                diagnoses=tuple(map(combine_diagnoses, diagnoses)),
                mcse_study_weights=self.mcse[indices, None],
                log_weight_errors=errors,
            )
