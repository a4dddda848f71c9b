"""The settings of an MCMC fit, and its draws."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pymc_compat._diagnostics import Diagnosis, DiagnosticCode, Severity, combine_diagnoses
from pymc_compat._typing import ArrayDict, BoolArray, FloatArray
from pymc_compat._validation import validate_integer, validate_probability
from pymc_compat.errors import InputError
from pymc_compat.numerics.convergence_diagnostics import (
    compute_r_hat,
    compute_rank_influences_from_draws,
)

# A heuristic. It is looser than the 1.01 of Vehtari et al. (2021), because it is applied to the
# maximum over all parameters of many fits.
MAX_R_HAT = 1.05
# Heuristic lower bounds, below which neither R-hat nor step size adaptation is meaningful.
MIN_DRAWS = 50
MIN_TUNE = 10
# These limits bound the memory and the time of one fit. The last is 2 GB of draws.
MAX_CHAINS = 1000
MAX_TOTAL_DRAWS = 2_000_000
MAX_TOTAL_VALUES = 250_000_000

DIVERGENCES = DiagnosticCode("divergences", Severity.WARNING, "divergences ({count})")
HIGH_R_HAT = DiagnosticCode("high_r_hat", Severity.WARNING, "R-hat {r_hat:.2f}")


@dataclass(frozen=True)
class SamplerSettings:
    """The arguments of ``pm.sample`` with these names. ``tune=None`` is the sampler's default."""

    draws: int = 1000
    chains: int = 4
    tune: int | None = None
    target_accept: float = 0.8

    def __post_init__(self) -> None:
        validate_integer(self.draws, "draws", MIN_DRAWS)
        validate_integer(self.chains, "chains", maximum=MAX_CHAINS)
        if self.total_draws > MAX_TOTAL_DRAWS:
            raise InputError(
                f"chains * draws is {self.total_draws:,}, and the limit is {MAX_TOTAL_DRAWS:,}."
            )
        if self.tune is not None:
            validate_integer(self.tune, "tune", MIN_TUNE, MAX_TOTAL_DRAWS // self.chains)
        validate_probability(self.target_accept, "target_accept")

    @property
    def total_draws(self) -> int:
        """The draws of all chains."""
        return int(self.chains) * int(self.draws)

    def validate_size(self, scalar_count: int) -> None:
        """Raise `InputError` if the draws of `scalar_count` parameters exceed the size limit."""
        if self.total_draws * scalar_count > MAX_TOTAL_VALUES:
            raise InputError(
                f"{self.total_draws:,} draws of {scalar_count:,} parameters exceed the limit of "
                f"{MAX_TOTAL_VALUES:,} values. Reduce draws= or chains=."
            )


@dataclass(frozen=True, eq=False)
class Chains:
    """The draws of one fit, as NumPy arrays.

    Attributes
    ----------
    values : dict of arrays of shape (chain, draw, ...)
        The recorded variables, on the constrained scale.
    diverging : array of shape (chain, draw)
    """

    values: ArrayDict
    diverging: BoolArray

    def stack_variables(self, names: Iterable[str]) -> FloatArray:
        """Return the variables `names` as one array of shape (chain, draw, element)."""
        blocks = [self.values[name].reshape(*self.diverging.shape, -1) for name in names]
        return np.concatenate(blocks, axis=-1, dtype=float)

    def diagnose_convergence(self, names: Iterable[str] | None = None) -> Diagnosis:
        """Report divergences, and an R-hat above `MAX_R_HAT` in the variables `names`."""
        findings = []
        if n_divergences := int(self.diverging.sum()):
            findings.append(DIVERGENCES(count=n_divergences))
        if (r_hat := self.compute_max_r_hat(names)) > MAX_R_HAT:
            findings.append(HIGH_R_HAT(r_hat=r_hat))
        return combine_diagnoses(findings)

    def compute_max_r_hat(self, names: Iterable[str] | None = None) -> float:
        """Return the largest rank-normalized R-hat of the variables `names`, by default of all."""
        n_chains, n_draws = len(self.diverging), self.diverging.size
        draws = self.stack_variables(self.values if names is None else names)
        influences = [
            compute_rank_influences_from_draws(np.ascontiguousarray(column))
            for column in np.nan_to_num(draws.reshape(n_draws, -1).T)
            if column.min() < column.max()
        ]
        if not influences:
            return 1.0
        return float(compute_r_hat(np.array(influences), n_chains, n_draws).max())
