"""Restriction of a distribution to the lattice that a reference's counts lie on."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pymc_compat._typing import BoolArray, FloatArray
from pymc_compat.numerics.density.univariate.marginal import Marginal

# A lattice this many times finer may hold the same quantity, rounded to one more digit.
_FINER_STEP_RATIO = 9.5
# The number of consecutive values on which the overlap of two lattices is measured: lcm(1..10).
_OVERLAP_PERIOD = 2520


class Lattice(NamedTuple):
    """The values ``origin + k * step`` for integer k."""

    origin: float
    step: float

    @property
    def is_integer(self) -> bool:
        """Whether all values are integers."""
        return not (self.origin % 1 or self.step % 1)

    def contains(self, values: FloatArray) -> BoolArray:
        """Return a mask of the values that are within 1% of a step of the lattice."""
        steps = (values - self.origin) / self.step
        return np.asarray(np.abs(steps - steps.round()) < 0.01)

    def restrict_marginal(self, other: Marginal) -> Marginal | None:
        """Move the mass of counts that is off this lattice to +inf; None if there is none.

        A value of a fine lattice represents an interval of one step, which is correct only against
        a density or finer rounding. Two non-integer lattices may differ by a change of units alone,
        so they are not restricted.
        """
        if other.step == self.step and not (other.knots[0] - self.origin) % self.step:
            return None
        if other.kind in ("discrete", "constant"):
            values = other.knots[:-1]
            step = float(np.diff(values[::2]).min(initial=np.inf))
            is_integer, overlap = not (values % 1).any(), self.contains(values) * 1.0
        elif step := other.step:
            is_integer = Lattice(other.knots[0], step).is_integer
            mean_overlap = self.contains(other.knots[0] + step * np.arange(_OVERLAP_PERIOD)).mean()
            overlap = np.full(len(other.mass), mean_overlap)
        else:
            return None
        is_finer = _FINER_STEP_RATIO * step < self.step
        if overlap.min() == 1 or is_finer or not (is_integer or self.is_integer):
            return None
        influences = np.cumsum(overlap[:, None] * other.mass_influences, axis=0)
        return replace(
            other,
            knots=np.append(other.knots, np.inf),
            cdf=np.r_[0, np.cumsum(overlap * other.mass), 1],
            cdf_influences=np.pad(influences, ((1, 1), (0, 0))),
        )
