"""Compatibility in detail: the probability of each cell, and M for several numbers of cells."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat._validation import validate_cell_probabilities
from pymc_compat.measures.marginal.columns import compute_compatibility_columns
from pymc_compat.measures.marginal.parameters import Parameter
from pymc_compat.measures.marginal.partition import list_cell_intervals
from pymc_compat.numerics.hpd.comparison import to_marginal
from pymc_compat.numerics.hpd.statistics import compute_cell_probabilities, compute_region_levels


class CellProfile(NamedTuple):
    """One input's probability of each of the reference's cells, and the directed M from them."""

    probabilities: FloatArray
    compat: float
    mcse: float


def compute_cell_profile(
    parameter: Parameter, pair: tuple[str, str], probs: FloatArray, method: str
) -> CellProfile:
    """Return the profile of the second input of `pair` in the cells of the first."""
    levels = compute_region_levels(probs)
    region_probabilities = parameter.compute_region_masses(*pair, levels, method).inside
    columns = compute_compatibility_columns([parameter], pair, probs, levels, True, method)
    return CellProfile(
        compute_cell_probabilities(region_probabilities),
        columns["compat"][0],
        columns["mcse_compat"][0],
    )


def compute_cell_intervals(
    parameter: Parameter, name: str, probs: FloatArray, method: str, atoms: FloatArray
) -> FloatArray:
    """Return the cells of the input `name` as rows (cell index, lower, upper, share).

    For a discrete marginal, whose support may have a million values, only `atoms` are listed.
    """
    marginal = to_marginal(parameter.get_marginal(name))
    if marginal.kind == "discrete":
        marginal = replace(marginal, knots=atoms.repeat(2))
    regions = parameter.get_regions(name, compute_region_levels(probs), method)
    return np.array(list_cell_intervals(marginal, regions))


def compute_compatibility_curves(
    parameters: Sequence[Parameter],
    pair: tuple[str, str],
    cell_counts: Sequence[int],
    directed: bool,
    method: str,
) -> FloatArray:
    """Return M and its MCSE for equal cells, with the shape (parameter, 2, cell count)."""
    estimates = []
    for probs in map(validate_cell_probabilities, cell_counts):
        levels = compute_region_levels(probs)
        columns = compute_compatibility_columns(parameters, pair, probs, levels, directed, method)
        estimates.append([columns["compat"], columns["mcse_compat"]])
    return np.array(estimates).T
