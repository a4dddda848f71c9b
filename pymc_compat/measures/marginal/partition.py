"""The partition of a scalar parameter's range into HPD cells, as a public result."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from pymc_compat._formatting import format_names, render_html
from pymc_compat._typing import FloatArray, IntArray
from pymc_compat._validation import require_inputs, validate_cell_probabilities, validate_choice
from pymc_compat.errors import MatchError
from pymc_compat.inputs.matching import Selection, match_inputs
from pymc_compat.measures.marginal.columns import build_diagnosis_column
from pymc_compat.measures.marginal.diagnosis import Diagnoser
from pymc_compat.measures.marginal.parameters import Parameter, tabulate_parameters
from pymc_compat.numerics.density.univariate.marginal import Marginal
from pymc_compat.numerics.hpd.comparison import to_marginal
from pymc_compat.numerics.hpd.regions import HpdRegions
from pymc_compat.numerics.hpd.statistics import compute_cell_probabilities, compute_region_levels

# A piece's share in a cell below this is rounding error.
MIN_CELL_SHARE = 1e-9


class Partition:
    """The HPD cells of each selected parameter, numbered from 1 for the densest.

    Attributes
    ----------
    probs : array
        The reference's probability of each cell.
    labels : list of str
        The scalar parameters.
    """

    def __init__(self, data: Any, selection: Selection, probs: FloatArray, method: str) -> None:
        """Use `hpd_partition` to make one."""
        self._data, self._selection, self._method = data, selection, method
        self._matched = match_inputs(require_inputs(data=data), selection)
        self.probs, self.labels = probs, self._matched.labels
        parameters = [Parameter(self._matched, *item) for item in self._matched.iterate_columns()]
        self._parameters = sorted(parameters, key=lambda parameter: parameter.index)
        self._regions = [
            parameter.get_regions("data", compute_region_levels(probs), method)
            for parameter in self._parameters
        ]

    @cached_property
    def diagnosis(self) -> Any:
        """Empty, or why the cells may be inaccurate; labelled like the input."""
        diagnoses = Diagnoser(self._matched)(self._parameters, ["data"])
        return self._matched.label_like_input(build_diagnosis_column(diagnoses)["diagnosis"])

    @cached_property
    def cells(self) -> pd.DataFrame:
        """The intervals of each cell: ``parameter``, ``cell``, ``lower``, ``upper``, ``share``.

        A point mass has equal ends, and the share of it that falls to the cell. The last cell also
        holds every value that is not listed.
        """
        return self._tabulate_intervals("cell", np.arange(1, len(self.probs) + 1))

    @cached_property
    def regions(self) -> pd.DataFrame:
        """The nested HPD regions, as `cells` but with their probability ``prob`` for ``cell``."""
        return self._tabulate_intervals("prob", compute_region_levels(self.probs).round(12))

    def probabilities(self, other: Any) -> Any:
        """Return the probability that `other` puts in each cell.

        The result is an array for one scalar parameter, and is otherwise labelled like the input
        with a further dimension ``cell``.
        """
        matched = match_inputs(require_inputs(data=self._data, other=other), self._selection)
        regions = dict(zip(self.labels, self._regions, strict=True))

        def compute_columns(chunk: list[Parameter]) -> dict[str, FloatArray]:
            inside = []
            for parameter in chunk:
                label = matched.labels[parameter.index] if len(regions) > 1 else self.labels[0]
                if label not in regions:
                    raise MatchError(
                        f"The partition has {format_names(regions)}, but not {label!r}."
                    )
                inside.append(
                    regions[label]
                    .compute_probabilities(parameter.get_cumulative("other", self._method))
                    .inside
                )
            return {"cells": compute_cell_probabilities(np.array(inside))}

        result = matched.label_like_input(
            tabulate_parameters(matched, compute_columns)["cells"].T, ("cell",)
        )
        if isinstance(result, xr.DataArray) and result.ndim == 1:
            return result.to_numpy()
        return result.assign_coords(cell=np.arange(1, len(self.probs) + 1))

    def __repr__(self) -> str:
        return f"{self._format_heading()}\n{self.cells}"

    def _repr_html_(self) -> str:
        return render_html([self._format_heading(), self.cells], float_format=None, index=False)

    def _format_heading(self) -> str:
        return f"Partition of {format_names(self.labels)} into {len(self.probs)} cells"

    def _tabulate_intervals(self, key: str, key_values: FloatArray | IntArray) -> pd.DataFrame:
        rows = [
            (label, key_values[index], *interval)
            for label, parameter, regions in zip(
                self.labels, self._parameters, self._regions, strict=True
            )
            for index, *interval in list_cell_intervals(
                to_marginal(parameter.get_marginal("data")), regions, nested=key == "prob"
            )
        ]
        return pd.DataFrame(rows, columns=["parameter", key, "lower", "upper", "share"])


def list_cell_intervals(
    marginal: Marginal, regions: HpdRegions, nested: bool = False
) -> list[tuple[int, float, float, float]]:
    """List each cell, or each nested region, as (index, lower, upper, share)."""
    boundaries = regions.boundaries
    if marginal.kind in ("discrete", "constant"):
        lower = upper = marginal.knots[::2]
    else:
        minimum, maximum = marginal.support
        breaks = np.union1d(boundaries, [np.nextafter(minimum, -np.inf), maximum])
        lower, upper = np.nextafter(breaks[:-1], np.inf), breaks[1:]
    # A region's probability is a linear combination of CDF values at the boundaries. Applying it
    # to the CDF of a point mass in each piece gives the piece's share in the region.
    shares = regions.boundary_matrix @ (upper <= boundaries[:, None])
    if not nested:
        shares = np.diff(shares, axis=0, prepend=0, append=1)
    intervals: list[tuple[int, float, float, float]] = []
    for index, piece in zip(*np.nonzero(shares > MIN_CELL_SHARE), strict=True):
        start, share = lower[piece], round(float(shares[index, piece]), 12)
        is_adjacent = intervals and intervals[-1][2] == np.nextafter(start, -np.inf)
        if is_adjacent and intervals[-1][0] == index and intervals[-1][3] == share:
            start = intervals.pop()[1]
        intervals.append((int(index), float(start), float(upper[piece]), share))
    return intervals


def hpd_partition(
    data: Any,
    *,
    n_cells: int = 10,
    probs: ArrayLike | None = None,
    method: str = "auto",
    rename: Mapping[str, str] | None = None,
    var_names: str | Sequence[str] | None = None,
    filter_vars: str | None = None,
    group: str = "posterior",
    coords: Mapping[str, Any] | None = None,
    sample_dims: Hashable | Sequence[Hashable] | None = None,
) -> Partition:
    """Cut each parameter's range into cells by nested highest-density regions.

    The first cell is the HPD region of probability ``probs[0]``, and each further one is what the
    next larger region adds. A cell may consist of several intervals.

    Parameters
    ----------
    data : DataTree, Dataset, DataArray, dict, DataFrame, array, path, Fit or SciPy distribution
    n_cells, probs
        As in `compatibility`.
    method : {"auto", "shortest"}
    rename, var_names, filter_vars, group, coords, sample_dims
        As in `summary`.

    Returns
    -------
    Partition

    References
    ----------
    Shi, D. (2017). *Statistical Methods for Information Assessment and Data Compatibility with
    Applications*, section 3.2. Dissertation, University of Connecticut.

    Examples
    --------
    >>> import pymc_compat as pc
    >>> from scipy import stats
    >>> partition = pc.hpd_partition(stats.norm(0, 1), n_cells=2)
    >>> partition.regions.round(3)
      parameter  prob  lower  upper  share
    0         x   0.5 -0.674  0.674    1.0
    >>> partition.probabilities(stats.norm(1, 1)).round(3)
    array([0.325, 0.675])
    """
    validate_choice("method", method, ("auto", "shortest"))
    selection = Selection(var_names, filter_vars, group, coords, sample_dims, rename)
    return Partition(data, selection, validate_cell_probabilities(n_cells, probs), method)
