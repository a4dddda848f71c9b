"""Estimate a Marginal from draws that are continuous, discrete or both."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.numerics.density.univariate.continuous import (
    DensityProblem,
    estimate_continuous_marginals,
)
from pymc_compat.numerics.density.univariate.grouped_sample import (
    GroupedSample,
    detect_atoms,
    find_lattice_step,
    group_draws,
    is_discrete,
    merge_near_duplicates,
)
from pymc_compat.numerics.density.univariate.marginal import Marginal
from pymc_compat.numerics.density.univariate.point_masses import (
    DiscreteProblem,
    define_lattice_density,
    estimate_discrete_marginal,
    estimate_discrete_marginals,
    insert_atoms,
)
from pymc_compat.numerics.density.univariate.rounding import dequantize, is_decimal_lattice

NO_ATOMS = np.empty(0)


class _PendingMarginal(NamedTuple):
    """A Marginal that awaits a density, and the function that completes it."""

    problem: DensityProblem
    complete: Callable[[Marginal], Marginal]


class _PendingLattice(NamedTuple):
    """Atoms on a lattice, which await a density if `problem` is not None."""

    problem: DensityProblem | None
    sample: GroupedSample
    step: float


def estimate_marginal(
    draws: FloatArray,
    weights: FloatArray | None = None,
    batches: IntArray | None = None,
    smooth: bool = True,
    known_atoms: FloatArray | None = None,
) -> Marginal:
    """Estimate the CDF and the log density of finite draws in chain-major order.

    Parameters
    ----------
    draws : array of shape (n_draws,)
    weights : array of shape (n_draws,), optional
        Weights that sum to one.
    batches : array of shape (n_draws,), optional
        The batch of each draw, if the batches are not consecutive.
    smooth : bool
        Whether to smooth the CDF. Pass False if these same draws are to be
        counted into the cells, since their noise then cancels.
    known_atoms : array, optional
        Pass it, even if empty, when the parameter is known to have a density, so that any lattice
        is due to rounding. It holds the atoms that other fits show in that density.
    """
    return estimate_marginals([group_draws(draws, weights, batches)], smooth, known_atoms)[0]


def estimate_marginals(
    samples: Sequence[GroupedSample], smooth: bool = True, known_atoms: FloatArray | None = None
) -> list[Marginal]:
    """Apply `estimate_marginal` to many samples, which is several times faster than one by one."""
    results = [_start_marginal(sample, smooth, known_atoms) for sample in samples]
    problems = {
        row: result.problem
        for row, result in enumerate(results)
        if not isinstance(result, Marginal) and result.problem is not None
    }
    fits = estimate_continuous_marginals(list(problems.values()), smooth)
    densities = dict(zip(problems, fits, strict=True))
    marginals, lattices = {}, {}
    for row, result in enumerate(results):
        if isinstance(result, _PendingLattice):
            lattices[row] = DiscreteProblem(result.sample, result.step, densities.get(row))
        elif isinstance(result, _PendingMarginal):
            marginals[row] = result.complete(densities[row])
        else:
            marginals[row] = result
    marginals.update(
        zip(lattices, estimate_discrete_marginals(list(lattices.values())), strict=True)
    )
    return [marginals[row] for row in range(len(results))]


def _start_marginal(
    sample: GroupedSample, smooth: bool, known_atoms: FloatArray | None
) -> Marginal | _PendingMarginal | _PendingLattice:
    """Classify the ties of a sample, and undo any rounding."""
    sample = merge_near_duplicates(sample)
    step = find_lattice_step(sample)
    # If decimals are densest at an end, even the FSAE differs between counts and a rounded density.
    if smooth and known_atoms is None and is_decimal_lattice(sample.values[0], step):
        is_densest_at_end = max(sample.mass[0], sample.mass[-1]) > sample.mass.max() / 2
        known_atoms = NO_ATOMS if is_densest_at_end and len(sample.values) > 2 else None
    rounding = dequantize(sample, step, known_atoms)
    if rounding is None:
        if step and is_discrete(sample, step):
            return _PendingLattice(define_lattice_density(sample, step), sample, step)
        return _start_unrounded_marginal(sample, step)
    result = _start_unrounded_marginal(rounding.sample, 0.0)
    if isinstance(result, Marginal):
        return replace(result, is_dequantized=True)
    return result._replace(
        complete=lambda density: rounding.add_uncertainty(result.complete(density))
    )


def _start_unrounded_marginal(sample: GroupedSample, step: float) -> Marginal | _PendingMarginal:
    if is_discrete(sample, step):
        return estimate_discrete_marginal(sample, step)
    # Off a lattice, equal values are copies of one draw, however far apart they were stored.
    has_copies = not step and sample.total_run_count > len(sample.values)
    squares = sample.mass**2 if has_copies else sample.squared_run_mass
    if (is_atom := detect_atoms(sample)) is None:
        problem = DensityProblem(sample, squares, slice(None))
        return _PendingMarginal(problem, lambda fit: replace(fit, step=step) if step else fit)
    squares = np.where(is_atom, sample.squared_run_mass, squares)
    problem = DensityProblem(sample, squares, np.flatnonzero(~is_atom))
    return _PendingMarginal(problem, lambda fit: insert_atoms(fit, sample, is_atom))
