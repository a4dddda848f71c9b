"""Collect computed entropies and divergences into columns, and label them like their input."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from pymc_compat._diagnostics import Diagnosis, combine_diagnoses
from pymc_compat.inputs.matched import MatchedInputs
from pymc_compat.measures.estimate import Estimate
from pymc_compat.measures.marginal.parameters import Parameter, tabulate_parameters
from pymc_compat.numerics.entropy.log_density_distribution import ScalarEstimate

type ResultRow = Mapping[str, ArrayLike]

ESTIMATE_FIELDS = ("value", "mcse", "diagnosis")


@dataclass(frozen=True, eq=False)
class ResultColumns:
    """Arrays whose first axis is the parameter of `matched`; no such axis if that is None."""

    columns: Mapping[str, NDArray[Any]]
    matched: MatchedInputs | None = None

    @classmethod
    def from_row(cls, row: ResultRow) -> Self:
        """Hold one result for all the parameters together."""
        return cls({name: values[0, ...] for name, values in stack_rows([row]).items()})

    def to_estimate(self) -> Estimate:
        """Return the `ESTIMATE_FIELDS` columns, labeled like the input."""
        return Estimate(*map(self.label_column, ESTIMATE_FIELDS))

    def label_column(self, name: str, leading_dims: tuple[str, ...] = ()) -> Any:
        """Label one column like the input. `leading_dims` names its other axes."""
        values = self.columns[name]
        if self.matched is not None:
            return self.matched.label_like_input(np.moveaxis(values, 0, -1), leading_dims)
        return xr.DataArray(values, dims=leading_dims) if leading_dims else values.item()


def to_result_fields(estimate: ScalarEstimate, *diagnoses: Diagnosis) -> dict[str, Any]:
    """Return the `ESTIMATE_FIELDS` of `estimate`, with further `diagnoses` appended."""
    diagnosis = combine_diagnoses([estimate.diagnosis, *diagnoses])
    return {"value": float(estimate.value), "mcse": estimate.mcse, "diagnosis": diagnosis}


def stack_rows(rows: Sequence[ResultRow]) -> dict[str, NDArray[Any]]:
    """Stack each field of `rows` along a new first axis, keeping `Diagnosis` objects."""
    dtypes = {"diagnosis": object}
    return {
        name: np.stack([np.asarray(row[name], dtypes.get(name)) for row in rows])
        for name in rows[0]
    }


def evaluate_parameters(
    matched: MatchedInputs, compute_row: Callable[[Parameter], ResultRow]
) -> ResultColumns:
    """Apply `compute_row` to each scalar parameter."""
    # Draws on a lattice have the entropy of a mass function, in any unit.
    columns = tabulate_parameters(
        matched, lambda chunk: stack_rows(list(map(compute_row, chunk))), undo_rounding=False
    )
    return ResultColumns(columns, matched)
