"""Estimate a Marginal that has atoms (point masses), alone or within a density."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pymc_compat._typing import BoolArray, FloatArray
from pymc_compat.numerics.density.univariate.continuous import DensityProblem
from pymc_compat.numerics.density.univariate.counts import LatticeMasses, smooth_log_masses
from pymc_compat.numerics.density.univariate.grouped_sample import (
    MIN_FINE_LATTICE_SIZE,
    GroupedSample,
    detect_atoms,
)
from pymc_compat.numerics.density.univariate.marginal import Marginal
from pymc_compat.numerics.density.univariate.ties import AtomReplicates, score_atoms
from pymc_compat.numerics.replicates import N_REPLICATES, create_replicates

# Atoms lighter than this divide the cells so finely that their ties do not matter (heuristic).
MAX_FINE_LATTICE_MASS = 0.05
# A lattice of more values is smoothed as a density, since seven terms cannot follow its shape.
_MAX_COUNT_MODEL_VALUES = 64


class DiscreteProblem(NamedTuple):
    """A sample of atoms on a lattice of this `step`, or on none if it is 0.

    `density` is the solution of `define_lattice_density`, if that returned a problem.
    """

    sample: GroupedSample
    step: float
    density: Marginal | None = None

    @property
    def is_fine(self) -> bool:
        """Whether each value represents an interval of one step."""
        return bool(self.step) and len(self.sample.values) >= MIN_FINE_LATTICE_SIZE


def define_lattice_density(sample: GroupedSample, step: float) -> DensityProblem | None:
    """Return the density that is to smooth the masses of a fine lattice, or None if coarse."""
    n_values, is_light = len(sample.values), sample.mass.max() < MAX_FINE_LATTICE_MASS
    if not step or n_values <= (MIN_FINE_LATTICE_SIZE if is_light else _MAX_COUNT_MODEL_VALUES):
        return None
    is_atom = detect_atoms(sample)
    selection = np.arange(n_values) if is_atom is None else np.flatnonzero(~is_atom)
    # Half a step at each end makes the outer bins as wide as the values that they contain.
    values = sample.values.copy()
    values[selection[[0, -1]]] += [-step / 2, step / 2]
    return DensityProblem(sample._replace(values=values), sample.squared_run_mass, selection)


def estimate_discrete_marginal(sample: GroupedSample, step: float) -> Marginal:
    """Estimate atoms on a lattice of this `step`, or on none if it is 0."""
    return estimate_discrete_marginals([DiscreteProblem(sample, step)])[0]


def estimate_discrete_marginals(problems: Sequence[DiscreteProblem]) -> list[Marginal]:
    """Estimate the atoms of each problem. Smoothing and pooling run on all problems together."""
    observed = [_compute_lattice_masses(problem) for problem in problems]
    rows = [row for row, item in enumerate(problems) if item.step and item.density is None]
    smoothed = dict(zip(rows, smooth_log_masses([observed[row] for row in rows]), strict=True))
    log_masses, scores, atom_sets = [], [], {}
    for row, problem in enumerate(problems):
        (sample, step, density), (steps, mass, influences, _) = problem, observed[row]
        log_mass = np.log(mass)
        if row in smoothed:
            heights = create_replicates(*smoothed[row])
            log_mass = heights[0] if problem.is_fine else log_mass
        else:
            heights = create_replicates(log_mass, influences / mass[:, None])
        is_light = False
        if density is not None:
            log_mass, heights = _smooth_by_density(sample, step, density, heights)
            is_light = bool(mass.max() < MAX_FINE_LATTICE_MASS) and not density.is_flat
        if len(mass) > 1 and not is_light:
            mass_replicates = create_replicates(mass, influences)
            atom_sets[row] = AtomReplicates(steps if step else None, mass_replicates, heights)
        log_masses.append(log_mass)
        scores.append(heights)
    for row, pooled in zip(atom_sets, score_atoms(list(atom_sets.values())), strict=True):
        scores[row] = pooled
    return list(map(_assemble_marginal, problems, observed, log_masses, scores, strict=True))


def _compute_lattice_masses(problem: DiscreteProblem) -> LatticeMasses:
    """Return the masses of `problem`. Without a lattice, their `steps` are their indices."""
    sample, step, _ = problem
    values, indices = sample.values, np.arange(len(sample.values))
    return LatticeMasses(
        ((values - values[0]) / step).round() if step else indices.astype(float),
        sample.mass,
        sample.compute_bin_influences(indices, len(indices)),
        float(sample.weights @ sample.weights),
    )


def _assemble_marginal(
    problem: DiscreteProblem, observed: LatticeMasses, log_mass: FloatArray, scores: FloatArray
) -> Marginal:
    sample, step, _ = problem
    _, mass, influences, draw_mass = observed
    values, n_effective = sample.values, 1 / draw_mass
    marginal = build_discrete_marginal(values, mass, influences, scores)
    marginal.log_density[::2] = log_mass
    # The counts of rare values are too small to correct the fit by.
    expected = np.exp(log_mass)
    marginal.residual[::2] = np.where(expected * n_effective > 5, 1 - expected / mass, 0)
    edges = _compute_edges(sample, step if problem.is_fine else 0.0)
    return replace(
        marginal,
        edges=edges,
        support_limits=(edges[0], edges[-1]),
        n_effective=n_effective,
        is_flat=len(values) > 1 and bool(scores[0].min() == scores[0].max()),
        step=step,
    )


def build_empirical_marginal(sample: GroupedSample) -> Marginal:
    """Return every value as an atom with its empirical mass, which is also its score."""
    influences = sample.compute_bin_influences(np.arange(len(sample.values)), len(sample.values))
    scores = np.tile(np.log(sample.mass), (N_REPLICATES, 1))
    return build_discrete_marginal(sample.values, sample.mass, influences, scores)


def build_discrete_marginal(
    values: FloatArray, mass: FloatArray, influences: FloatArray, scores: FloatArray
) -> Marginal:
    """Return the Marginal with these masses at these ascending values."""

    def accumulate(increments: FloatArray) -> FloatArray:
        totals = np.zeros((2 * len(increments), *increments.shape[1:]))
        totals[1::2] = increments.cumsum(axis=0)
        totals[2::2] = totals[1:-1:2]
        return totals

    knots, cdf = values.repeat(2), accumulate(mass)
    log_density = np.full(len(knots) - 1, -np.inf)
    log_density[::2] = np.log(mass)
    return Marginal(
        knots=knots,
        cdf=cdf,
        cdf_influences=accumulate(influences),
        scores=scores.repeat(2, axis=1),
        log_density=log_density,
        residual=np.zeros(len(log_density)),
        empirical_cdf=cdf,
        edges=knots,
        support_limits=(knots[0], knots[-1]),
        n_effective=np.inf,
        kind="discrete" if len(values) > 1 else "constant",
    )


def insert_atoms(density: Marginal, sample: GroupedSample, is_atom: BoolArray) -> Marginal:
    """Insert the marked values of `sample` into a density as atoms, which rank above all of it."""
    values, mass = sample.values[is_atom], sample.mass[is_atom]
    atom_of_value = np.where(is_atom, np.cumsum(is_atom) - 1, len(values))
    influences = sample.compute_bin_influences(atom_of_value, len(values) + 1)[:-1]
    heights = create_replicates(np.log(mass), influences / mass[:, None])
    (atom_scores,) = score_atoms(
        [AtomReplicates(None, create_replicates(mass, influences), heights)]
    )
    atom_scores += density.scores.max() + 1 - atom_scores.min()
    atoms = build_discrete_marginal(values, mass, influences, atom_scores)

    # Each atom adds four knots, with the roles 1 to 4: two for itself between two for the density.
    knot_indices = np.arange(len(density.knots), dtype=float)
    knots = np.concatenate([density.knots, *[values] * 4])
    roles = np.repeat([0, 1, 2, 3, 4], [len(density.knots), *[len(values)] * 4])
    order = np.lexsort((roles, knots))
    knots, roles = knots[order], roles[order]
    positions = np.concatenate(
        [knot_indices, *[np.interp(values, density.knots, knot_indices)] * 4]
    )
    positions = positions[order]
    atom_knots = np.maximum(2 * np.cumsum(roles == 3) - 1, 0)

    scores = _interpolate_columns(density.scores, positions)
    scores[:, (roles == 2) | (roles == 3)] = atoms.scores
    cdf_influences = _interpolate_columns(density.cdf_influences.T, positions).T
    pieces = np.minimum(positions[:-1].astype(int), len(density.log_density) - 1)
    lower_limit, upper_limit = density.support_limits
    return replace(
        density,
        knots=knots,
        edges=knots,
        cdf=_interpolate_columns(density.cdf, positions) + atoms.cdf[atom_knots],
        cdf_influences=np.ascontiguousarray(cdf_influences + atoms.cdf_influences[atom_knots]),
        empirical_cdf=_interpolate_columns(density.empirical_cdf, positions)
        + atoms.cdf[atom_knots],
        scores=scores,
        log_density=np.where(roles[:-1] == 2, np.inf, density.log_density[pieces]),
        residual=density.residual[pieces],
        support_limits=(min(lower_limit, knots[0]), max(upper_limit, knots[-1])),
        kind="mixed",
    )


def _compute_edges(sample: GroupedSample, step: float) -> FloatArray:
    """Return the interval that each value represents: one `step`, or a trace if that is 0."""
    values = sample.values
    gaps = values[1:] - values[:-1]
    # The trace absorbs rounding error, as between 0.3 and 3 * 0.1.
    half_widths = np.full(len(values) + 1, step / 2 or 1e-3 * (gaps.min() if len(gaps) else 0.0))
    if step:
        # The gap between two rare values contains others that were not drawn.
        is_rare = np.maximum(sample.run_counts[:-1], sample.run_counts[1:]) < 10
        half_widths[1:-1] = np.where(is_rare | (gaps < 1.5 * step), gaps, step) / 2
    edges = np.empty(2 * len(values))
    edges[::2], edges[1::2] = values - half_widths[:-1], values + half_widths[1:]
    return np.maximum.accumulate(edges)


def _smooth_by_density(
    sample: GroupedSample, step: float, density: Marginal, heights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the log masses and their replicates: the density's, unless a count contradicts it."""
    has_mass = density.mass > 0
    centers = (density.knots[:-1] + density.knots[1:])[has_mass] / 2
    fitted = np.interp(sample.values, centers, density.log_density[has_mass]) + np.log(step)
    positions = np.interp(sample.values, density.knots, np.arange(len(density.knots)))
    replicates = _interpolate_columns(density.scores, positions) + np.log(step)
    draw_mass, expected = sample.squared_run_mass.sum(), np.exp(fitted)
    is_plausible = np.abs(sample.mass - expected) < 3 * (np.sqrt(expected * draw_mass) + draw_mass)
    return np.where(is_plausible, fitted, heights[0]), np.where(is_plausible, replicates, heights)


def _interpolate_columns(table: FloatArray, positions: FloatArray) -> FloatArray:
    """Interpolate along the last axis at fractional indices."""
    indices = np.minimum(positions.astype(int), table.shape[-1] - 2)
    lower, upper = table.take(indices, axis=-1), table.take(indices + 1, axis=-1)
    return np.asarray(lower + (positions - indices) * (upper - lower))
