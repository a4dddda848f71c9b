"""Dose-response data, the fitted curves and the benchmark dose."""

from typing import Any

import numpy as np
from arviz_plots import PlotCollection

from pymc_compat.errors import InputError
from pymc_compat.models.dose_response.result import (
    AVERAGE,
    BenchmarkDoseAnalysis,
    compute_observed_risks,
)
from pymc_compat.plots.canvas import AesByVisuals, Canvas, Visuals, build_segments
from pymc_compat.plots.colors import BLUE, GREEN, GREY, VERMILION

_PANEL = "response"
# A shape of less posterior probability has no visible effect on the average, and is not drawn.
MIN_DRAWN_WEIGHT = 0.01


def plot_dose_response(
    analysis: BenchmarkDoseAnalysis,
    *,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    aes_by_visuals: AesByVisuals | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot the data, the fitted curves, and the benchmark dose with its limits.

    All intervals have probability 0.9. Each shape with a weight of 1% or more is a thin line.

    Parameters
    ----------
    analysis : BenchmarkDoseAnalysis
        From `estimate_benchmark_dose`.
    plot_collection, backend, aes_by_visuals, **pc_kwargs
        As in `plot_densities`.
    visuals : mapping of str to mapping or False, optional
        Styles for "point", "error", "shape", "average", "band", "bmd", "bmd_interval", "xlabel",
        "ylabel" and "legend".

    Returns
    -------
    PlotCollection
    """
    if not isinstance(analysis, BenchmarkDoseAnalysis):
        raise InputError(
            f"analysis must be a BenchmarkDoseAnalysis, not a {type(analysis).__name__}."
        )
    table, curves = analysis.summary(), analysis.compute_curves()
    canvas = Canvas(
        [_PANEL],
        panel_size=(6.5, 4.2),
        plot_collection=plot_collection,
        backend=backend,
        aes_by_visuals=aes_by_visuals,
        visuals=visuals,
        **pc_kwargs,
    )
    doses = curves["dose"].to_numpy()
    lower, median, upper = curves.sel(shape=AVERAGE).to_numpy()
    canvas.draw("band", "fill_between_y", _PANEL, doses, lower, upper, color=BLUE, alpha=0.15)
    for shape in table.index[:-1][table["weight"][:-1] >= MIN_DRAWN_WEIGHT]:
        shape_median = curves.sel(shape=shape, quantile=0.5).to_numpy()
        canvas.draw("shape", "line", _PANEL, doses, shape_median, color=GREY, width=0.6, alpha=0.7)
    canvas.draw("average", "line", _PANEL, doses, median, color=BLUE, width=2)
    legend: dict[str, dict[str, Any]] = {"average": {"color": BLUE}, "shapes": {"color": GREY}}

    studies = {"data": (analysis.data, "B1"), "historical data": (analysis.historical, GREEN)}
    for name, (groups, color) in studies.items():
        if groups is not None:
            x, (risks, bottom, top) = groups["dose"].to_numpy(), compute_observed_risks(groups)
            canvas.draw("error", "line", _PANEL, *build_segments(x, bottom, x, top), color=color)
            canvas.draw("point", "scatter", _PANEL, x, risks, color=color, size=30)
            legend[name] = {"color": color}

    bmd, bmdl, bmdu = table.loc[AVERAGE, ["bmd", "bmdl", "bmdu"]].to_numpy(float)
    height = np.interp(bmd, doses, median)
    limits = np.minimum([bmdl, bmdu], doses.max())
    canvas.draw(
        "bmd_interval", "line", _PANEL, limits, np.full(2, height), color=VERMILION, width=2
    )
    if np.isfinite(bmd):
        canvas.draw("bmd", "scatter", _PANEL, [bmd], [height], color=VERMILION, size=50)
    cells = analysis.format_cells().loc[AVERAGE]
    legend[f"BMD {cells['bmd']} ({cells['bmdl']} to {cells['bmdu']})"] = {"color": VERMILION}
    unit = analysis.settings["dose_unit"]
    canvas.set_labels(_PANEL, x=f"dose ({unit})" if unit else "dose", y="proportion responding")
    canvas.draw_legend(legend)
    return canvas.finalize()
