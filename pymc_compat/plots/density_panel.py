"""Lay out several marginals in one panel: curves for densities, and stems for point masses."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import ScalarFormatter

from pymc_compat._typing import FloatArray
from pymc_compat.measures.marginal.density_curve import DensityCurve
from pymc_compat.measures.marginal.parameters import Parameter
from pymc_compat.plots.canvas import LINE_AES, POINT_AES, Canvas, build_segments

# The y axis ends at this multiple of the mean density in view, so that a very narrow peak does
# not flatten the other curves.
MAX_RELATIVE_PEAK = 40
# Numbers of point masses above which their ticks, stems and percentages would overlap.
MAX_ATOM_TICKS = 8
MAX_STEMS = 40
MAX_ANNOTATED_ATOMS = 3


class Stems(NamedTuple):
    """The point masses in view: their values, and the x position and height of each stem."""

    atoms: FloatArray
    positions: FloatArray
    heights: FloatArray


class DensityPanel:
    """The marginals of one parameter in several fits, on common axes.

    Attributes
    ----------
    curves : dict of DensityCurve
        By fit name.
    x_limits : (float, float)
    y_max : float
    """

    def __init__(self, parameter: Parameter, names: Sequence[str]) -> None:
        self.curves = {name: DensityCurve(parameter.get_marginal(name)) for name in names}
        curves = self.curves.values()
        ranges = np.array([curve.compute_bulk_range() for curve in curves])
        lower, upper = ranges.min(), ranges.max()
        atoms = np.unique(np.concatenate([curve.atoms for curve in curves]))
        self._atoms = atoms[(lower <= atoms) & (atoms <= upper)]
        peaks = [curve.compute_peak_density() for curve in curves if curve.has_density]
        self._has_density = bool(peaks)
        self._names_with_atoms = [name for name, curve in self.curves.items() if len(curve.atoms)]
        width = upper - lower or abs(lower) or 1.0
        self._spacing = float(np.median(np.diff(self._atoms))) if len(self._atoms) > 1 else width
        margin = max(0.04 * width, 0 if peaks else self._spacing / 2)
        if peaks and len(self._atoms):
            margin = 0.12 * width  # Space for the percentage beside a point mass at a bound.
        self.x_limits = (lower - margin, upper + margin)
        peaks = [min(peak, MAX_RELATIVE_PEAK / width) for peak in peaks]

        # Beside a density, lattice masses are divided by their spacing, so that areas are
        # comparable. Any other point mass of 100% is as high as the highest density.
        self._stem_scales = dict.fromkeys(names, max(peaks, default=1.0))
        for name, curve in self.curves.items():
            if peaks and curve.marginal.kind == "discrete":
                self._stem_scales[name] = 1 / float(np.median(np.diff(curve.atoms)))
        stem_heights = [self.locate_stems(name).heights.max(initial=0) for name in names]
        self.y_max = 1.12 * max(*peaks, *stem_heights, 0)

    @property
    def stem_width(self) -> float:
        """The line width at which adjacent stems do not overlap."""
        return float(np.clip(60 / max(len(self._atoms), 1), 1, 4))

    def locate_stems(self, name: str) -> Stems:
        """Return one fit's stems, offset from those of other fits at the same values."""
        curve, (lower, upper), names = self.curves[name], self.x_limits, self._names_with_atoms
        is_visible = (lower <= curve.atoms) & (curve.atoms <= upper)
        max_gap = (upper - lower) / (60 if self._has_density else 30)
        gap = min(0.5 * self._spacing / max(len(names), 1), max_gap)
        offset = gap * (names.index(name) - (len(names) - 1) / 2) if name in names else 0
        atoms = curve.atoms[is_visible]
        return Stems(atoms, atoms + offset, curve.masses[is_visible] * self._stem_scales[name])

    def clip_heights(self, heights: FloatArray) -> FloatArray:
        """Limit a pole to 100 panel heights, because renderers fail on huge coordinates."""
        return np.minimum(heights, 100 * self.y_max)

    def draw_marginal(self, canvas: Canvas, panel: str, name: str, show_stems: bool = True) -> None:
        """Draw one fit's density and point masses."""
        curve = self.curves[name]
        if curve.has_density:
            x = curve.build_grid(*self.x_limits)
            y = curve.evaluate_density(x)
            # Outside the support no line is drawn, except for the drop to zero at each bound.
            y[np.convolve(y > 0, np.ones(3), "same") == 0] = np.nan
            y = self.clip_heights(y)
            canvas.draw("dist", "line", panel, x, y, series=name, aes=LINE_AES, width=1.6)
        _, x, y = self.locate_stems(name)
        if not len(x):
            return
        width = self.stem_width
        if show_stems and len(x) <= MAX_STEMS:
            stems = build_segments(x, 0, x, y)
            canvas.draw("stem", "line", panel, *stems, series=name, width=width / 2)
        size = 2 * width**2
        canvas.draw("point_mass", "scatter", panel, x, y, series=name, aes=POINT_AES, size=size)
        if self._has_density and curve.marginal.kind != "discrete":
            # The first fit's text is to the left of its stem, away from the other fits' stems.
            is_leftmost = name == self._names_with_atoms[0] and len(self._names_with_atoms) > 1
            alignment = "right" if is_leftmost else "left"
            style: dict[str, Any] = {"size": 9, "color": "B1", "horizontal_align": alignment}
            for index in np.argsort(-y)[:MAX_ANNOTATED_ATOMS]:
                text = f" {100 * y[index] / self._stem_scales[name]:.0f}% "
                position = x[index], y[index] + 0.06 * self.y_max
                canvas.draw("point_mass_text", "text", panel, *position, text, **style)

    def configure_axes(self, canvas: Canvas, panel: str, title: str) -> None:
        """Set the limits and labels. The y axis is shown only if there is no density."""
        canvas.set_limits(panel, x=self.x_limits, y=(0, self.y_max))
        canvas.set_labels(panel, title=title, y=None if self._has_density else "probability")
        if canvas.backend == "matplotlib":
            # Scientific notation prevents long tick labels from overlapping.
            formatter = ScalarFormatter()
            formatter.set_powerlimits((-3, 5))
            canvas.get_target(panel).xaxis.set_major_formatter(formatter)
        if self._has_density:
            canvas.hide_y_axis(panel)
        elif len(self._atoms) <= MAX_ATOM_TICKS:
            labels = [f"{atom:zg}" for atom in self._atoms]  # "z" prints -0.0 as 0.
            if len(set(labels)) == len(labels):
                canvas.draw("xticks", "xticks", panel, self._atoms.tolist(), labels)
