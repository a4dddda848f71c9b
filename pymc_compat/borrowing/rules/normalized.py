"""The normalized power prior as a rule: the weights are parameters with continuous priors."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from pymc_compat._random import derive_child_seed
from pymc_compat.borrowing.rules.distributions import format_distribution
from pymc_compat.borrowing.rules.problem import BorrowingProblem
from pymc_compat.borrowing.rules.weight_mixture import PreparedMixtureRule
from pymc_compat.borrowing.rules.weight_support import GRID_DECADES, WeightSupport
from pymc_compat.errors import InputError

# The anchors and the points of the support both double with each further weight.
MAX_STUDY_WEIGHTS = 4


@dataclass(frozen=True)
class NormalizedRule:
    """A normalized power prior. `prior` is that of one shared weight, or of each by study."""

    prior: Any
    name: str = "normalized"

    def __post_init__(self) -> None:
        if isinstance(self.prior, Mapping) and len(self.prior) > MAX_STUDY_WEIGHTS:
            raise InputError(
                f"A normalized power prior can have a weight for each of at most "
                f"{MAX_STUDY_WEIGHTS} studies, not {len(self.prior)}. Pass one distribution for a "
                "shared weight, or use a hierarchical model with RobustMixtureRule."
            )

    @property
    def description(self) -> str:
        """The rule and its priors."""
        priors = self.prior if isinstance(self.prior, Mapping) else {None: self.prior}
        return "a normalized power prior with " + ", ".join(
            f"a0{'' if study is None else f'[{study}]'} ~ {format_distribution(prior)}"
            for study, prior in priors.items()
        )

    def prepare(self, problem: BorrowingProblem) -> PreparedMixtureRule:
        """Estimate the normalizer of the power prior."""
        problem.require_history(self.name)
        priors = [self.prior]
        if isinstance(self.prior, Mapping):
            priors = problem.roles.order_by_study(problem.model.pymc_model, self.prior, "rule")
        seed = derive_child_seed(problem.seed, 2)
        supports = [partial(WeightSupport.from_priors, priors, n, seed) for n in GRID_DECADES]
        return PreparedMixtureRule(problem, supports)
