"""The package's plots as SVG images for the report."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any

from pymc_compat.reports.section import Figure

# The most parameters that get a panel each in one figure, so that it fits a screen.
MAX_PANELS = 6


def render_figure(caption: str, plot: Callable[..., Any], *args: Any, **kwargs: Any) -> Figure:
    """Call `plot` with the matplotlib backend, and return its figure without showing it."""
    import matplotlib.pyplot as plt

    # Labels stay text, so the browser's fonts supply the glyphs that matplotlib's lack.
    style = {"svg.fonttype": "none", "svg.hashsalt": "pymc-compat", "text.usetex": False}
    image = io.BytesIO()
    with plt.ioff(), plt.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = plot(*args, backend="matplotlib", **kwargs).viz["figure"].item()
        try:
            figure.savefig(image, format="svg", bbox_inches="tight", metadata={"Date": None})
        finally:
            plt.close(figure)
    encoded = base64.b64encode(image.getvalue()).decode()
    return Figure(caption, f"data:image/svg+xml;base64,{encoded}")
