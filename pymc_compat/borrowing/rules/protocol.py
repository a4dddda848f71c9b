"""The interface that every borrowing rule implements."""

from collections.abc import Iterator
from typing import Protocol, runtime_checkable

from pymc_compat.backend.weighted_model.inputs import ModelInputs
from pymc_compat.borrowing.rules.block import RuleBlock
from pymc_compat.borrowing.rules.problem import BorrowingProblem
from pymc_compat.inference.batch import Precision


class PreparedRule(Protocol):
    """A rule, with the work that all trials of one problem share. It pickles."""

    def iterate_blocks(
        self, trials: ModelInputs, seed: int, precision: Precision
    ) -> Iterator[RuleBlock]:
        """Yield the posterior of each trial once, in blocks of bounded size and in any order.

        Every power of `trials` is 1. The result depends on nothing but the arguments. A trial that
        cannot be fitted is in a failed block.
        """


@runtime_checkable
class BorrowingRule(Protocol):
    """A way to combine historical data with a trial, for any model.

    One object analyses the real trial, in `sample_posterior`, and simulated ones, in
    `operating_characteristics`. It is immutable and pickles.
    """

    @property
    def name(self) -> str:
        """The rule's label in tables and plots."""

    @property
    def description(self) -> str:
        """A noun phrase that states the rule and its settings, for reports."""

    def prepare(self, problem: BorrowingProblem) -> PreparedRule:
        """Do the work that trials share; raise `ModelError` if the rule cannot be applied."""
