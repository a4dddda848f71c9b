"""The reference's HPD cells, and the probability of each under other fits."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from arviz_plots import PlotCollection
from numpy.typing import ArrayLike

from pymc_compat._typing import FloatArray
from pymc_compat._validation import validate_cell_probabilities, validate_choice
from pymc_compat.inputs.matching import Selection
from pymc_compat.measures.marginal.cell_profiles import (
    CellProfile,
    compute_cell_intervals,
    compute_cell_profile,
)
from pymc_compat.plots.canvas import AesByVisuals, Canvas, Visuals, build_segments
from pymc_compat.plots.colors import BLUE
from pymc_compat.plots.density_panel import DensityPanel
from pymc_compat.plots.fits import collect_fits, load_parameters

# With more cells, adjacent tints are indistinguishable and the colour key is omitted.
MAX_COLOR_KEY_CELLS = 20
# A title with more values of M would be wider than its panel, and gives their range.
MAX_LISTED_ESTIMATES = 2


def plot_partition(
    reference: Any,
    other: Any = None,
    *,
    pooled: Any = None,
    n_cells: int = 10,
    probs: ArrayLike | None = None,
    method: str = "auto",
    rename: Mapping[str, str] | None = None,
    var_names: str | Sequence[str] | None = None,
    filter_vars: str | None = None,
    group: str = "posterior",
    coords: Mapping[str, Any] | None = None,
    sample_dims: Hashable | Sequence[Hashable] | None = None,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: Any = None,
    aes_by_visuals: AesByVisuals | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Shade the reference's HPD cells, and show the other fit's mass in each against 1/K.

    Equal bars mean a compatibility of 100. Decreasing bars mean a narrower fit at the same
    location, and a tall last bar a wider or a shifted one. The title gives the directed
    M(other | reference), or its range over three or more fits; `summary`
    reports the mean of both directions.

    Parameters
    ----------
    reference, other, pooled
        As in `plot_densities`. Of named fits, the first is the reference. Alone, it gets no bars.
    n_cells, probs, method
        As in `hpd_partition`.
    rename, var_names, filter_vars, group, coords, sample_dims
        As in `summary`.
    plot_collection, backend, labeller, aes_by_visuals, **pc_kwargs
        As in `plot_densities`; ``col_wrap`` counts parameters.
    visuals : mapping of str to mapping or False, optional
        Those of `plot_densities`, and "cell", "cell_stem", "cell_key", "mass", "ref_line" and
        "xlabel".

    Returns
    -------
    PlotCollection
        With the panels ``label`` and ``label + " cells"`` for each scalar parameter.

    Examples
    --------
    >>> import pymc_compat as pc
    >>> from scipy import stats
    >>> plot = pc.plot_partition(stats.norm(0, 1), stats.norm(1, 1), n_cells=2)
    >>> plot.get_viz("title", panel="x cells").get_text()
    'directed M = 91.0'
    """
    cell_probs = validate_cell_probabilities(n_cells, probs)
    validate_choice("method", method, ("auto", "shortest"))
    fits = collect_fits(reference, other, pooled)
    reference_name, *other_names = fits
    selection = Selection(var_names, filter_vars, group, coords, sample_dims, rename)
    parameters, titles, facets = load_parameters(fits, selection, labeller)
    layouts = {
        label: DensityPanel(parameter, list(fits)) for label, parameter in parameters.items()
    }
    columns = {"": "dist", " cells": "cells"} if other_names else {"": None}
    if other_names:
        per_row = pc_kwargs.get("col_wrap") or int(np.clip(np.sqrt(len(parameters) / 2), 1, 4))
        pc_kwargs["col_wrap"] = 2 * per_row
    canvas = Canvas(
        {
            label + suffix: facet.extend(column=column)
            for label, facet in facets.items()
            for suffix, column in columns.items()
        },
        list(fits),
        panels_per_plot=len(columns),
        default_column="dist",
        plot_collection=plot_collection,
        backend=backend,
        aes_by_visuals=aes_by_visuals,
        visuals=visuals,
        **pc_kwargs,
    )
    for label, parameter in parameters.items():
        layout = layouts[label]
        has_cells = layout.curves[reference_name].marginal.kind != "constant"
        if has_cells:
            atoms = layout.locate_stems(reference_name).atoms
            intervals = compute_cell_intervals(parameter, reference_name, cell_probs, method, atoms)
            _draw_cells(canvas, label, layout, intervals, len(cell_probs))
        for name in fits:
            show_stems = name != reference_name or not has_cells
            layout.draw_marginal(canvas, label, name, show_stems)
        layout.configure_axes(canvas, label, titles[label])
        if other_names and has_cells:
            profiles = {
                name: compute_cell_profile(parameter, (reference_name, name), cell_probs, method)
                for name in other_names
            }
            _draw_profiles(canvas, f"{label} cells", profiles, cell_probs)
        elif other_names:
            canvas.mark_undefined(f"{label} cells", "a constant has no cells")
    if other_names:
        canvas.draw_legend()
    return canvas.finalize()


def _draw_cells(
    canvas: Canvas, panel: str, layout: DensityPanel, intervals: FloatArray, cell_count: int
) -> None:
    """Fill each cell under the reference's curve, and split each stem between its cells."""
    reference_name = canvas.series[0]
    curve, (x_min, x_max) = layout.curves[reference_name], layout.x_limits
    grid = curve.build_grid(x_min, x_max) if curve.has_density else np.empty(0)
    atoms, positions, heights = layout.locate_stems(reference_name)
    bottoms = np.zeros(len(atoms))
    for cell, color in enumerate(canvas.theme.build_tints(BLUE, cell_count)):
        x, y, shares = [], [], np.zeros(len(atoms))
        for _, lower, upper, share in intervals[intervals[:, 0] == cell]:
            shares += share * ((lower <= atoms) & (atoms <= upper))
            lower, upper = max(lower, x_min), min(upper, x_max)
            if lower < upper:
                points = np.r_[lower, grid[(lower < grid) & (grid < upper)], upper]
                x += [lower, *points, upper]
                y += [0, *layout.clip_heights(curve.evaluate_density(points)), 0]
        if x:
            canvas.draw("cell", "fill_between_y", panel, x, np.zeros(len(x)), y, color=color)
        if (in_cell := shares > 0).any():
            tops, stem_x = bottoms + heights * shares, positions[in_cell]
            line = build_segments(stem_x, bottoms[in_cell], stem_x, tops[in_cell])
            style = {"solid_capstyle": "butt"} if canvas.backend == "matplotlib" else {}
            width = 1.5 * layout.stem_width
            canvas.draw("cell_stem", "line", panel, *line, color=color, width=width, **style)
            bottoms = tops


def _draw_profiles(
    canvas: Canvas, panel: str, profiles: dict[str, CellProfile], probs: FloatArray
) -> None:
    """Draw each fit's cell probabilities as bars, and the reference's `probs` as a step line."""
    cell_count = len(probs)
    cell_numbers = np.arange(1, cell_count + 1)
    bar_width, y_max = 0.8 / len(profiles), probs.max()
    for index, (name, profile) in enumerate(profiles.items()):
        left = cell_numbers - 0.4 + index * bar_width
        bars = _build_bars(left, left + bar_width, profile.probabilities)
        canvas.draw("mass", "fill_between_y", panel, *bars, series=name)
        y_max = max(y_max, profile.probabilities.max())
    steps = np.add.outer(cell_numbers, [-0.5, 0.5]).ravel(), probs.repeat(2)
    canvas.draw("ref_line", "line", panel, *steps, series=canvas.series[0], width=1.6)

    key_height = 0.06 * y_max * (cell_count <= MAX_COLOR_KEY_CELLS)
    if key_height:
        for number, color in zip(
            cell_numbers, canvas.theme.build_tints(BLUE, cell_count), strict=True
        ):
            key = _build_bars(number - 0.5, number + 0.5, -key_height)
            canvas.draw("cell_key", "fill_between_y", panel, *key, color=color)
    ticks = cell_numbers if cell_count <= 10 else np.linspace(1, cell_count, 5).round().astype(int)
    canvas.draw("xticks", "xticks", panel, ticks.tolist(), list(map(str, ticks)))
    canvas.set_limits(panel, x=(0.5, cell_count + 0.5), y=(-key_height, 1.08 * y_max))
    estimates = ", ".join(map(_format_compatibility, profiles.values()))
    values = [profile.compat for profile in profiles.values() if not np.isnan(profile.compat)]
    if len(profiles) > MAX_LISTED_ESTIMATES:
        estimates = f"{min(values):.1f} to {max(values):.1f}" if values else "undefined"
    canvas.set_labels(panel, title=f"directed M = {estimates}", x="cell, densest first", y="mass")


def _build_bars(
    left: ArrayLike, right: ArrayLike, height: ArrayLike
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the x, bottom and top of one filled polygon that draws all the bars."""
    corners = np.column_stack(np.broadcast_arrays(left, left, right, right, 0, height, height, 0))
    x = corners[:, :4].ravel()
    return x, np.zeros(len(x)), corners[:, 4:].ravel()


def _format_compatibility(profile: CellProfile) -> str:
    """Write M with one decimal, or two if one would round its MCSE to less than 0.1."""
    if np.isnan(profile.compat):
        return "undefined"
    digits = 2 if 0 < profile.mcse < 0.095 else 1
    error_text = f" ± {profile.mcse:.{digits}f}" if profile.mcse > 0 else ""
    return f"{profile.compat:.{digits}f}{error_text}"
