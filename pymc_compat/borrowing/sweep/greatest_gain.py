"""The weight a0 that maximizes one target's information gain."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from pymc_compat._diagnostics import DiagnosticCode, Severity
from pymc_compat._formatting import format_names, render_text
from pymc_compat._typing import FloatArray
from pymc_compat.numerics.batch_means import compute_standard_error
from pymc_compat.numerics.hpd.statistics import SIGN_Z, GainEstimate

NEAR_DISCONTINUITY = DiagnosticCode(
    "near_discontinuity", Severity.NOTE, "the gain may jump to a loss beside this weight"
)


class GainMaximum(NamedTuple):
    """The maximum of a gain over a grid of weights. See `GreatestGain` for `a0_range`."""

    grid_index: int
    a0: float
    a0_range: tuple[float, float]
    is_near_discontinuity: bool


def find_gain_maximum(a0: FloatArray, gain: GainEstimate, n_cells: int) -> GainMaximum:
    """Maximize over the significantly positive gains; select a0 = 0 if there are none.

    `a0` must be increasing and start at 0.
    """
    is_significant = gain.is_sign_certain & (gain.value > SIGN_Z * gain.mcse)
    max_index = int(np.argmax(np.where(is_significant, gain.value, 0)))
    max_gain = gain.value[max_index]

    # A negative gain of uncertain sign could be positive, so it is compared by its magnitude.
    sign = np.where(gain.is_sign_certain | (gain.value > 0), 1, -1)
    # All weights use the same draws, so the MCSE of a difference comes from paired influences.
    paired_mcse = compute_standard_error(
        sign[:, None] * gain.influences - gain.influences[max_index]
    )
    difference_mcse = paired_mcse if max_index else gain.mcse
    tied_a0 = a0[sign * gain.value >= max_gain - SIGN_Z * difference_mcse]

    # With two cells the gain is continuous. With more, its sign can change at any magnitude.
    may_be_large_loss = ~is_significant & (np.abs(gain.value) > max_gain / 2)
    is_near_discontinuity = (
        max_index > 0 and n_cells > 2 and may_be_large_loss[max_index - 1 : max_index + 2].any()
    )
    a0_range = float(tied_a0.min()), float(tied_a0.max())
    return GainMaximum(max_index, float(a0[max_index]), a0_range, bool(is_near_discontinuity))


@dataclass(frozen=True, eq=False, repr=False)
class GreatestGain:
    """The weight that maximizes one target's gain. It is descriptive, not a recommendation.

    Attributes
    ----------
    target : str
    a0 : float
        0 if no gain is positive beyond its Monte Carlo error. ``float(result)`` returns it.
    gain, mcse : float
        The target's gain at `a0`, in percent.
    a0_range : (float, float)
        The smallest and largest weight whose gain is within Monte Carlo error of the maximum.
    beside_jump : bool
        Whether the gain may change sign discontinuously at a neighbouring weight.
    table : DataFrame
        Every parameter's row of the summary at `a0`.
    diagnosis : str
    """

    target: str
    a0: float
    gain: float
    mcse: float
    a0_range: tuple[float, float]
    beside_jump: bool
    table: pd.DataFrame
    diagnosis: str

    def __float__(self) -> float:
        return self.a0

    def __repr__(self) -> str:
        estimate = f"{self.gain:.3g}% (MCSE {self.mcse:.2g})"
        lines = [
            f"Greatest sure gain for {self.target}: {estimate} at a0 = {self.a0:g}."
            if self.a0
            else f"No weight gives {self.target} a sure gain, so a0 = 0."
        ]
        lower, upper = self.a0_range
        if lower < upper:
            lines.append(f"Within Monte Carlo error of that: a0 from {lower:g} to {upper:g}.")
        if self.beside_jump:
            lines.append(f"Caution: {NEAR_DISCONTINUITY()}.")
        estimates = self.table[["mean", "sd", "gain", "mcse_gain", "precision_ratio"]]
        return render_text([*lines, estimates, *format_diagnosis_lines(self.table)])


def format_diagnosis_lines(table: pd.DataFrame) -> list[str]:
    """Return one line for each distinct diagnosis in `table`, naming the rows that have it."""
    groups = table.groupby("diagnosis", sort=False).groups
    return [f"{format_names(labels)}: {text}" for text, labels in groups.items() if text]
