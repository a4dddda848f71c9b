"""A matplotlib layout engine for a grid of panels under a legend and a title."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.layout_engine import LayoutEngine
from matplotlib.text import Text

PADDING_POINTS = 4
# Only this many of an axis's tick labels, those with the most characters, are measured.
_MEASURED_LABEL_COUNT = 8


class GridLayout(LayoutEngine):
    """Set a grid's margins from the sizes of its texts, at every draw.

    matplotlib's constrained layout costs two further draws of every axis, and puts a figure's
    title and an outside legend at the same position. This engine measures only strings.
    """

    _adjust_compatible = True
    _colorbar_gridspec = True

    def set(self) -> None:
        """Do nothing, as the engine has no parameters."""

    def execute(self, fig: Figure) -> None:
        """Position the panels, and stack the title and the first legend above them."""
        ruler = _Ruler(fig)
        width, height, padding = fig.bbox.width, fig.bbox.height, ruler.padding
        top = bottom = left = right = padding
        for text in fig.texts:
            if text.get_text() == fig.get_suptitle():
                text.set_y(1 - padding / height)
                top += ruler.measure_text(text)[1] + 2 * padding
            elif text.get_text() == fig.get_supxlabel():
                bottom += ruler.measure_text(text)[1] + 0.01 * height
            elif text.get_text() == fig.get_supylabel():
                left += ruler.measure_text(text)[0] + 0.02 * width
        for legend in fig.legends:
            box = legend.get_window_extent()
            if legend.get_gid() == "header":
                legend.set_bbox_to_anchor((0, 0, 1, 1 - top / height))
                top += box.height + padding
            else:
                right = max(right, box.width + 3 * padding)

        specs = {axes: spec for axes in fig.axes if (spec := axes.get_subplotspec())}
        if not specs:
            return
        row_count, column_count = (
            next(iter(specs.values())).get_topmost_subplotspec().get_geometry()[:2]
        )
        # The space that is needed before and after each column, and each row.
        columns, rows = np.zeros((column_count, 2)), np.zeros((row_count, 2))
        for axes, spec in specs.items():
            cell, margins = spec.get_topmost_subplotspec(), ruler.measure_margins(axes)
            column, row = cell.colspan.start, cell.rowspan.start
            columns[column] = np.maximum(columns[column], margins[:2])
            rows[row] = np.maximum(rows[row], margins[2:])
        left, right, wspace = _distribute_space(columns, left, right, width, 2 * padding)
        top, bottom, hspace = _distribute_space(rows, top, bottom, height, 2 * padding)
        fig.subplots_adjust(left, bottom, 1 - right, 1 - top, wspace, hspace)


def _distribute_space(
    margins: Any, start: float, end: float, length: float, min_gap: float
) -> tuple[float, float, float]:
    """Return the outer margins as fractions of `length`, and the gap as a fraction of a panel."""
    count = len(margins)
    gap = min_gap + np.max(margins[1:, 0] + margins[:-1, 1], initial=0)
    start, end = start + margins[0, 0], end + margins[-1, 1]
    total = start + end + gap * (count - 1)
    # In a figure that is too small for its texts, the panels keep a fifth of the length.
    scale = min(1, 0.8 * length / total)
    panel = (length - scale * total) / count
    return scale * start / length, scale * end / length, scale * gap / panel


class _Ruler:
    """Measure texts in pixels, once for each string and font."""

    def __init__(self, figure: Figure) -> None:
        self._figure, self._pixels_per_point = figure, figure.dpi / 72
        self._sizes: dict[Any, tuple[float, float]] = {}
        self.padding = PADDING_POINTS * self._pixels_per_point

    def measure_text(self, text: Text, string: str | None = None) -> tuple[float, float]:
        """Return the width and height of `text`, or of `string` in its font and rotation."""
        string = text.get_text() if string is None else string
        if not (string and text.get_visible()):
            return 0, 0
        font, rotation = text.get_fontproperties(), text.get_rotation()
        if (key := (string, hash(font), rotation)) not in self._sizes:
            probe = Text(0, 0, string, fontproperties=font, rotation=rotation)
            probe.set_figure(self._figure)
            box = probe.get_window_extent()
            self._sizes[key] = box.width, box.height
        return self._sizes[key]

    def measure_margins(self, axes: Axes) -> list[float]:
        """Return the space that the texts of `axes` need to its left, right, top and bottom."""
        title_height = self.measure_text(axes.title)[1]
        top = title_height + 1.5 * self.padding * bool(title_height)
        if not axes.axison:
            return [0, 0, top, 0]
        bottom, x_overhang, _ = self._measure_axis(axes.xaxis, 1)
        side, y_overhang, offset_height = self._measure_axis(axes.yaxis, 0)
        left, right = (side, 0.0) if str(axes.yaxis.get_label_position()) == "left" else (0.0, side)
        top = max(top, y_overhang, offset_height)
        return [max(left, x_overhang), max(right, x_overhang), top, bottom]

    def _measure_axis(self, axis: Axis, normal: int) -> tuple[float, float, float]:
        """Return the depth of an axis's texts, half a tick label's length, and its offset's height.

        `normal` is the index of the direction that is perpendicular to the axis.
        """
        label_depth = self.measure_text(axis.label)[normal]
        depth = label_depth + axis.labelpad * self._pixels_per_point * bool(label_depth)
        if not len(locations := axis.get_majorticklocs()):
            return depth, 0, 0
        tick, formatter = axis.majorTicks[0], axis.get_major_formatter()
        strings = sorted(formatter.format_ticks(list(locations)), key=len)
        label = tick.label2 if tick.label2.get_visible() else tick.label1
        sizes = [self.measure_text(label, string) for string in strings[-_MEASURED_LABEL_COUNT:]]
        size = np.max(sizes, axis=0)
        offset_height = self.measure_text(axis.get_offset_text(), formatter.get_offset())[1]
        offset_height += self.padding * bool(offset_height)
        depth = max(depth, offset_height * normal) + size[normal]
        padding: Any = tick.get_pad()  # type: ignore[func-returns-value]  # The stub is wrong.
        depth += (tick.get_tick_padding() + padding) * self._pixels_per_point
        return depth, size[1 - normal] / 2, offset_height
