"""Classify the ties in one fit's draws using the other fits of the same parameter.

Ties can come from counts, from rounding or from copies of one draw. Two equal posteriors whose ties
were classified differently would appear to differ, and one fit often resolves another's ambiguity.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pymc_compat.numerics.density.univariate.estimation import estimate_marginal
from pymc_compat.numerics.density.univariate.grouped_sample import GroupedSample, group_draws
from pymc_compat.numerics.density.univariate.marginal import Marginal
from pymc_compat.numerics.density.univariate.point_masses import estimate_discrete_marginal
from pymc_compat.numerics.density.univariate.rounding import is_decimal_lattice
from pymc_compat.numerics.hpd.empirical import EmpiricalDistribution

# From this many runs per value, draws off any lattice may be a function of counts (heuristic).
MIN_RUNS_PER_VALUE = 8


class FittedSample(NamedTuple):
    """A fit's Marginal, estimated without the other fits, and its draws unless it is exact."""

    marginal: Marginal
    sample: EmpiricalDistribution | None


def has_ties(marginal: Marginal, n_draws: int) -> bool:
    """Return whether there are enough ties for other fits to change their classification."""
    is_tied = marginal.step or marginal.is_dequantized or marginal.kind in ("discrete", "mixed")
    return bool(is_tied or marginal.n_effective < n_draws / MIN_RUNS_PER_VALUE)


def reclassify_ties(
    marginal: Marginal,
    sample: EmpiricalDistribution,
    others: Sequence[FittedSample],
    undo_rounding: bool = True,
) -> Marginal:
    """Treat ties as rounding if another fit has a density, and as atoms if it shares them.

    With `undo_rounding`, a lattice of tenths, hundredths and so on is also treated as rounding.
    """
    if marginal.step or marginal.is_dequantized or marginal.kind == "discrete":
        if any(other.sample is None and other.marginal.kind == "discrete" for other in others):
            # An exact discrete distribution shows that a lattice holds counts.
            if marginal.is_dequantized:
                return estimate_marginal(sample.draws, sample.weights, smooth=False)
            return marginal
        densities = [
            other.marginal
            for other in others
            if other.marginal.is_dequantized or (_has_density(other) and not _is_count_data(sample))
        ]
        atoms = np.array([atom for density in densities for atom in density.atoms])
        has_decimals = any(map(_has_rounded_decimals, [marginal, *(fit for fit, _ in others)]))
        is_rounded = densities or (undo_rounding and has_decimals and not _is_count_data(sample))
        if is_rounded and (len(atoms) or not marginal.is_dequantized):
            return estimate_marginal(sample.draws, sample.weights, known_atoms=atoms)
        return marginal
    grouped = group_draws(sample.draws, sample.weights)
    for _, other in others:
        if other is not None:
            other_grouped = group_draws(other.draws, other.weights)
            if _has_shared_atoms(grouped, other_grouped) and _has_shared_atoms(
                other_grouped, grouped
            ):
                return estimate_discrete_marginal(grouped, 0.0)
    return marginal


def _has_density(fit: FittedSample) -> bool:
    marginal, sample = fit
    if marginal.kind not in ("continuous", "mixed") or marginal.step:
        return False
    return sample is None or bool((sample.draws % 1).any())


def _has_rounded_decimals(marginal: Marginal) -> bool:
    """Return whether the draws take three or more values on a coarse lattice of decimals."""
    has_three_values = marginal.kind == "discrete" and len(marginal.knots) >= 6
    return has_three_values and is_decimal_lattice(marginal.knots[0], marginal.step)


def _is_count_data(sample: EmpiricalDistribution) -> bool:
    """Return whether the draws are integers that have not been rounded to tens."""
    values = np.unique(sample.draws)
    return bool(not (values % 1).any() and (values % 10 == 0).mean() <= 0.6)


def _has_shared_atoms(sample: GroupedSample, other: GroupedSample) -> bool:
    """Return whether the values of `sample` recur often, and most also occur in `other`."""
    values_recur = MIN_RUNS_PER_VALUE * len(sample.values) <= sample.total_run_count
    return bool(values_recur and np.isin(sample.values, other.values).mean() > 0.5)
