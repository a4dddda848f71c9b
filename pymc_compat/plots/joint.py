"""Draws of two parameters over the reference's joint HPD contours."""

import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from arviz_plots import PlotCollection
from numpy.typing import ArrayLike

from pymc_compat._formatting import format_names
from pymc_compat._typing import FloatArray
from pymc_compat._validation import validate_cell_probabilities
from pymc_compat.errors import InputError
from pymc_compat.inputs.matching import Selection, match_inputs
from pymc_compat.measures.joint.contours import compute_hpd_contours, thin_points
from pymc_compat.measures.joint.parameter_space import JointSpace, select_joint_space
from pymc_compat.measures.joint.smoothed_contours import compute_smoothed_contours
from pymc_compat.numerics.hpd.statistics import compute_region_levels
from pymc_compat.plots.canvas import POINT_AES, AesByVisuals, Canvas, Visuals
from pymc_compat.plots.facets import list_facets
from pymc_compat.plots.fits import collect_fits, format_titles
from pymc_compat.plots.grid import validate_panel_count

# Per fit, and per panel. With more points, the last fits would hide the first.
MAX_DRAWS_PER_FIT = 1000
MAX_DRAWS_PER_PANEL = 2000
# The figure's limit, so that a small panel gets fewer points.
MAX_DRAWS_PER_FIGURE = 12_000
MIN_DRAWS_PER_FIT = 30
# A density fit takes about 0.3 s for each pair, so more pairs get smoothed histograms.
MAX_FITTED_PAIRS = 6
# The fraction of each fit's points that may lie beyond each axis limit.
_CLIPPED_TAIL_FRACTION = 0.002


def plot_joint(
    reference: Any,
    other: Any = None,
    *,
    pooled: Any = None,
    n_cells: int = 10,
    probs: ArrayLike | None = None,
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
    """Show each fit's draws over the contours that bound the reference's joint HPD cells.

    Compatible fits spread their draws evenly over the cells. With more than two parameters there
    is a panel for each pair, whose contours are those of that pair's marginal density. Up to 1,000
    draws of each fit are shown, in proportion to their weights, and fewer if there are many fits or
    panels; the contours use them all. With five or more parameters, the contours come from
    smoothed histograms, which are faster and less exact in shape; select a pair for its detail.

    Parameters
    ----------
    reference, other, pooled
        As in `plot_densities`. Of named fits, the first is the reference.
    n_cells, probs
        As in `compatibility`.
    rename, var_names, filter_vars, group, coords, sample_dims
        As in `summary` with ``joint=True``.
    plot_collection, backend, labeller, aes_by_visuals, **pc_kwargs
        As in `plot_densities`.
    visuals : mapping of str to mapping or False, optional
        Keywords for "scatter", "contour", "contour_halo", "xlabel", "ylabel" and "legend", or False
        to hide one.

    Returns
    -------
    PlotCollection
        With a panel ``"y vs x"`` for each pair.

    Examples
    --------
    >>> import pymc_compat as pc
    >>> from scipy.stats import multivariate_normal
    >>> plot = pc.plot_joint(multivariate_normal([0, 0]), multivariate_normal([1, 1]))
    >>> plot.viz["plot"].panel.item()
    'x[1] vs x[0]'
    """
    cell_probs = validate_cell_probabilities(n_cells, probs)
    fits = collect_fits(reference, other, pooled)
    selection = Selection(var_names, filter_vars, group, coords, sample_dims, rename)
    space = select_joint_space(match_inputs(fits, selection), selection)
    labels, titles = space.matched.labels, format_titles(space.matched, labeller)
    if len(labels) < 2:
        raise InputError(
            f"plot_joint needs at least two parameters, and has {format_names(labels) or 'none'}. "
            "For one, use plot_partition."
        )
    validate_panel_count(len(labels) * (len(labels) - 1) // 2)
    pairs = {
        f"{labels[y]} vs {labels[x]}": [x, y]
        for x, y in itertools.combinations(range(len(labels)), 2)
    }
    reference_name = next(iter(fits))
    contours = {
        panel: _compute_contours(space, reference_name, pair, cell_probs, len(pairs))
        for panel, pair in pairs.items()
    }
    facets = list(list_facets(space.matched).values())
    canvas = Canvas(
        list(pairs),
        list(fits),
        panel_size=(4.8, 4.0) if len(pairs) == 1 else (3.1, 2.8),
        axis_facets={
            axis: {panel: facets[pair[index]] for panel, pair in pairs.items()}
            for index, axis in enumerate("xy")
        },
        plot_collection=plot_collection,
        backend=backend,
        aes_by_visuals=aes_by_visuals,
        visuals=visuals,
        **pc_kwargs,
    )
    panel_budget = min(MAX_DRAWS_PER_PANEL, MAX_DRAWS_PER_FIGURE // len(pairs))
    point_count = int(np.clip(panel_budget // len(fits), MIN_DRAWS_PER_FIT, MAX_DRAWS_PER_FIT))
    points_by_fit = {name: thin_points(space, name, point_count) for name in fits}
    style: dict[str, Any] = {
        "alpha": 0.6,
        "size": 9 if len(fits) < 3 else 14,
        "width": 0,
        "aes": POINT_AES,
    }
    for panel, pair in pairs.items():
        point_sets = [points[:, pair] for points in points_by_fit.values()]
        for name, points in zip(fits, point_sets, strict=True):
            canvas.draw("scatter", "scatter", panel, *points.T, series=name, **style)
        lines = contours[panel].T
        if (visuals or {}).get("contour") is not False:
            canvas.draw("contour_halo", "line", panel, *lines, color="B0", width=1.8, alpha=0.6)
        canvas.draw("contour", "line", panel, *lines, color="B1", width=0.7)
        canvas.set_limits(panel, *_compute_limits(point_sets, contours[panel]))
        canvas.set_labels(panel, x=titles[pair[0]], y=titles[pair[1]])
    canvas.draw_legend(aes=POINT_AES)
    return canvas.finalize()


def _compute_contours(
    space: JointSpace, name: str, pair: list[int], probs: FloatArray, pair_count: int
) -> FloatArray:
    if pair_count > MAX_FITTED_PAIRS:
        points, levels = space.get_points(name)[:, pair], compute_region_levels(probs)
        contours = compute_smoothed_contours(points, space.get_weights(name), levels)
        if contours is not None:
            return contours
    return compute_hpd_contours(space, name, pair, probs)


def _compute_limits(
    point_sets: list[FloatArray], contours: FloatArray
) -> list[tuple[float, float]]:
    """Return x and y limits that contain the contours, and all points but extreme outliers."""
    quantiles = [_CLIPPED_TAIL_FRACTION, 1 - _CLIPPED_TAIL_FRACTION]
    visible = np.vstack(
        [*(np.quantile(points, quantiles, axis=0) for points in point_sets), contours]
    )
    lower, upper = np.nanmin(visible, axis=0), np.nanmax(visible, axis=0)
    margin = 0.06 * (upper - lower)
    return list(zip(lower - margin, upper + margin, strict=True))
