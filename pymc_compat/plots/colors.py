"""The colour palette, and its adaptation to the active style of a backend."""

from importlib import import_module
from typing import Any

import numpy as np
from arviz_plots.backend.alias_utils import get_contrast_colors
from matplotlib import colormaps, rcParams
from matplotlib.colors import to_hex, to_rgb
from matplotlib.font_manager import FontProperties

# The Okabe-Ito palette, which is distinguishable under the common colour vision deficiencies.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
BLUE, VERMILION, GREEN, *_, GREY = COLORS
# Wine, olive and violet, for the eighth to tenth series.
_EXTRA_COLORS = ("#AA3355", "#999933", "#7755CC")
# The range of luminance that is visible as a thin line on both white and black.
_LUMINANCE_RANGE = (0.3, 0.62)
# The first colour of each backend's cycle if no style has replaced that cycle.
_UNSTYLED_FIRST_COLORS = {"matplotlib": "#1f77b4", "bokeh": "#3f90da", "plotly": "#636efa"}


class Theme:
    """The colours of the style that is active in a backend.

    Attributes
    ----------
    background : str
    palette : list of str
        The style's colour cycle, or an extension of `COLORS` if it has none.
    font_scale : float
        The size of matplotlib's tick labels, relative to the default of 10 points.
    """

    def __init__(self, backend: str) -> None:
        library = import_module(f"arviz_plots.backend.{backend}")
        self.background = _read_background(backend)
        greys = [self.background, *get_contrast_colors(self.background)]
        self._aliases = {f"B{index}": grey for index, grey in enumerate(greys)} | {GREY: greys[2]}
        self.font_scale = FontProperties(size=rcParams["xtick.labelsize"]).get_size_in_points() / 10
        self.palette = [*COLORS[:-1], greys[2], *_EXTRA_COLORS]
        if backend in _UNSTYLED_FIRST_COLORS:
            cycle = list(dict.fromkeys(map(_to_hex, library.get_default_aes("color", 20))))
            if cycle[0] != _UNSTYLED_FIRST_COLORS[backend]:
                self.palette = cycle
                self._aliases |= dict(zip(COLORS[:-1], cycle, strict=False))

    def resolve_color(self, color: Any) -> Any:
        """Return the style's counterpart of one of `COLORS`, or of an alias "B0" to "B3"."""
        return self._aliases.get(color, color) if isinstance(color, str) else color

    def build_palette(self, count: int) -> list[str]:
        """Return `count` distinct colours: from `palette`, or from a colormap if that is short."""
        if count <= len(self.palette):
            return self.palette[:count]
        colors = colormaps["turbo"](np.linspace(0.05, 0.95, count))[:, :3]
        luminances = colors @ [[0.299], [0.587], [0.114]]
        colors *= luminances.clip(*_LUMINANCE_RANGE) / luminances
        return list(map(to_hex, colors.clip(0, 1)))

    def build_tints(self, color: str, count: int) -> list[str]:
        """Return `count` mixtures, from `color` itself to nearly the background."""
        start, end = np.array([to_rgb(self.resolve_color(color)), to_rgb(self.background)])
        # Differences are less visible near black than near white.
        max_share = 0.88 if end.mean() > 0.5 else 0.75
        return [to_hex(start + share * (end - start)) for share in np.linspace(0, max_share, count)]


def choose_text_color(fill_color: str) -> str:
    """Return black or white, whichever is legible on `fill_color`.

    >>> choose_text_color(BLUE)
    '#FFFFFF'
    """
    return str(get_contrast_colors(fill_color)[0])


def _read_background(backend: str) -> str:
    if backend == "plotly":
        # arviz-plots reads only named colours, and so reports white for "plotly_dark".
        templates = import_module("plotly.io").templates
        return _to_hex(templates[templates.default].layout.paper_bgcolor or "white")
    return _to_hex(import_module(f"arviz_plots.backend.{backend}.core").get_background_color())


def _to_hex(color: Any) -> str:
    """Convert a matplotlib colour, or plotly's "rgb(r, g, b)"."""
    if isinstance(color, str) and color.startswith("rgb"):
        color = [float(part) / 255 for part in color.strip("rgba()").split(",")[:3]]
    return to_hex(color)
