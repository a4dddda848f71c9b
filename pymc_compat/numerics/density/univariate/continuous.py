"""Estimate Marginals that have a density, split into segments at antimodes and discontinuities."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.numerics.density.univariate.grouped_sample import GroupedSample
from pymc_compat.numerics.density.univariate.jumps import find_discontinuity
from pymc_compat.numerics.density.univariate.knots import MarginalSegment, evaluate_at_knots
from pymc_compat.numerics.density.univariate.log_density_regression import (
    LogDensityFit,
    fit_log_densities,
)
from pymc_compat.numerics.density.univariate.marginal import Marginal
from pymc_compat.numerics.density.univariate.modes import (
    MIN_MODE_MASS,
    move_mode_to_bound,
    pool_tied_modes,
)
from pymc_compat.numerics.density.univariate.normal_mixture import select_normal_mixture_fit
from pymc_compat.numerics.density.univariate.plateaus import flatten_top, rank_plateau
from pymc_compat.numerics.density.univariate.spacings import Bins, create_bins, find_antimode

# The limits in this module were tuned on the pairs of benchmarks/pairs.py.
# One curve fits a shallower antimode, in log density, better than two segments that meet in it.
_MIN_SPLIT_DEPTH = 1.8
# A fit with a larger misfit is poor.
_MAX_MISFIT = 2.5


class DensityProblem(NamedTuple):
    """The values of a sample to which a density is to be fitted, as `create_bins` takes them."""

    sample: GroupedSample
    squared_mass: FloatArray
    selection: slice | IntArray


def estimate_continuous_marginals(
    problems: Sequence[DensityProblem], smooth: bool
) -> list[Marginal]:
    """Fit a density for each problem. The regressions of all problems run together."""
    segments: list[list[tuple[Bins, LogDensityFit]]] = [[] for _ in problems]
    has_jump = [False] * len(problems)
    pending = list(enumerate(problems))
    while pending:
        all_bins = [create_bins(*problem) for _, problem in pending]
        results = zip(pending, all_bins, fit_log_densities(all_bins), strict=True)
        pending = []
        for (index, problem), bins, initial_fit in results:
            fit, split, has_jump[index] = _refine_fit(problem, bins, initial_fit, has_jump[index])
            if split:
                indices = np.arange(len(problem.sample.values))[problem.selection]
                parts = indices[:split], indices[split:]
                pending += [(index, problem._replace(selection=part)) for part in parts]
            else:
                segments[index].append((bins, fit))
    return [
        _assemble_marginal(problem, sorted(fits, key=lambda item: item[0].knots[0]), smooth)
        for problem, fits in zip(problems, segments, strict=True)
    ]


def _refine_fit(
    problem: DensityProblem, bins: Bins, polynomial: LogDensityFit, has_jump: bool
) -> tuple[LogDensityFit, int, bool]:
    """Return the best fit, the index at which to split its values or 0, and the new `has_jump`."""
    # A small jump resembles a slope, so after one jump even a simple fit is tested for another.
    may_jump = has_jump and not polynomial.is_flat
    if polynomial.is_simple and not may_jump:
        return polynomial, 0, has_jump
    sample, squared_mass, selection = problem
    values, mass, squares = (
        sample.values[selection],
        sample.mass[selection],
        squared_mass[selection],
    )
    fit = polynomial
    if not fit.is_simple:
        is_deep = fit.antimode_depth > _MIN_SPLIT_DEPTH
        if is_deep and (split := find_antimode(values, mass, squares, fit.design_effect)):
            return fit, split, has_jump
        if _has_shoulder(bins, fit):
            fit = select_normal_mixture_fit(bins, fit)
            # Three normals can approximate a jump well enough to hide it.
            may_jump = fit is polynomial or fit.misfit > 1.5 or fit.size > 6
    if may_jump and (split := find_discontinuity(values, mass, bins, polynomial)):
        return fit, split, True
    if not fit.is_simple and (fit.misfit > _MAX_MISFIT or fit.size > 16):
        return fit, find_antimode(values, mass, squares, fit.design_effect), has_jump
    return fit, 0, has_jump


def _has_shoulder(bins: Bins, fit: LogDensityFit) -> bool:
    """Return whether the fit is poor, or is not concave in the rank as a single mode is."""
    ranks = (bins.mass.cumsum() - bins.mass / 2) / bins.mass.sum()
    is_central = np.abs(ranks - 0.5) < 0.47
    slopes = np.diff(fit.log_density[is_central]) / np.diff(ranks[is_central])
    return fit.misfit > _MAX_MISFIT or bool((slopes > np.minimum.accumulate(slopes) + 1).any())


def _assemble_marginal(
    problem: DensityProblem, fits: Sequence[tuple[Bins, LogDensityFit]], smooth: bool
) -> Marginal:
    """Join the segments, and adjust the scores for plateaus, tied modes and a mode at a bound."""
    segments, plateaus, start = [], [], 0
    for index, (bins, fit) in enumerate(fits):
        capped = _remove_false_poles(fit, index > 0, index < len(fits) - 1)
        segments.append(evaluate_at_knots(bins, capped, smooth))
        if fit.is_flat and bins.mass.sum() > MIN_MODE_MASS:
            plateaus.append(slice(start, start + len(bins.knots)))
        start += len(bins.knots)
    joined = segments[0] if len(segments) == 1 else _join_segments(segments)

    # A bound is within 5 times the span of the 4 outermost spacings, except once in 6⁴ samples.
    values = problem.sample.values[problem.selection]
    inner = min(4, len(values) - 1)
    support_limits = (
        values[0] - 5 * (values[inner] - values[0]),
        values[-1] + 5 * (values[-1] - values[-1 - inner]),
    )
    design_effect = max(fit.design_effect for _, fit in fits)
    n_effective = 1 / problem.squared_mass.sum() / design_effect
    marginal = Marginal(*joined, joined.knots, support_limits, n_effective, "continuous")
    if len(segments) == 1 and not plateaus:
        marginal = flatten_top(marginal)
        if not marginal.is_flat:
            marginal = move_mode_to_bound(marginal, fits[0][1])
    if not marginal.is_flat:
        marginal = pool_tied_modes(marginal)
    return reduce(rank_plateau, plateaus, marginal)


def _remove_false_poles(
    fit: LogDensityFit, is_split_below: bool, is_split_above: bool
) -> LogDensityFit:
    """Keep the imprecise bins next to a split from turning the fit upwards, as a pole would."""
    if not (is_split_below or is_split_above):
        return fit
    if not len(precise := np.flatnonzero(fit.precision > 10)):
        return fit
    capped = fit.alternatives.copy()
    first = precise[0] if is_split_below else 0
    last = precise[-1] if is_split_above else len(fit.precision) - 1
    capped[:, : first + 1] = np.minimum.accumulate(capped[:, first::-1], axis=1)[:, ::-1]
    capped[:, last:] = np.minimum.accumulate(capped[:, last:], axis=1)
    residual = fit.residual + fit.log_density - capped[0]
    return fit._replace(log_density=capped[0], residual=residual, alternatives=capped)


def _join_segments(segments: Sequence[MarginalSegment]) -> MarginalSegment:
    """Concatenate segments, with a piece of zero mass between each two."""
    shifted = [segments[0]]
    for segment in segments[1:]:
        previous = shifted[-1]
        shifted.append(
            segment._replace(
                cdf=segment.cdf + previous.cdf[-1],
                empirical_cdf=segment.empirical_cdf + previous.empirical_cdf[-1],
                cdf_influences=segment.cdf_influences + previous.cdf_influences[-1],
                log_density=np.append(-np.inf, segment.log_density),
                residual=np.append(0, segment.residual),
            )
        )
    fields = zip(MarginalSegment._fields, zip(*shifted, strict=True), strict=True)
    return MarginalSegment(
        *(np.concatenate(parts, int(name == "scores")) for name, parts in fields)
    )
