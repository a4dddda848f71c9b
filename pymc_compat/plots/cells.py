"""Compatibility against the number of cells."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from arviz_plots import PlotCollection

from pymc_compat._typing import FloatArray
from pymc_compat._validation import validate_cell_probabilities, validate_choice
from pymc_compat.errors import InputError
from pymc_compat.inputs.matching import Selection
from pymc_compat.measures.marginal.cell_profiles import compute_compatibility_curves
from pymc_compat.plots.canvas import LINE_AES, AesByVisuals, Canvas, Visuals
from pymc_compat.plots.fits import collect_fits, load_parameters

# Minimum span of the y axis, in points of M, so that Monte Carlo noise does not look like a trend.
MIN_Y_RANGE = 10


def plot_cells(
    reference: Any,
    other: Any = None,
    *,
    pooled: Any = None,
    n_cells: int | Iterable[int] = (2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30),
    directed: bool = False,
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
    """Plot the compatibility M against the number of cells K, with a band of ± 2 MCSE.

    M tends to 100 as K grows, however the fits differ, so compare values at one K only. The plot
    shows whether a conclusion depends on that choice.

    Parameters
    ----------
    reference, other, pooled
        As in `plot_densities`. Each further fit gets a curve of its M with the first.
    n_cells : int or iterable of int
        The values of K, or a maximum for 2, 3, ...
    directed, method
        As in `compatibility`.
    rename, var_names, filter_vars, group, coords, sample_dims
        As in `summary`.
    plot_collection, backend, labeller, aes_by_visuals, **pc_kwargs
        As in `plot_densities`.
    visuals : mapping of str to mapping or False, optional
        Styles for "curve", "point", "band", "title", "xlabel", "ylabel" and "legend".

    Returns
    -------
    PlotCollection

    References
    ----------
    Shi (2017), Remark 3.3.5.

    Examples
    --------
    >>> import pymc_compat as pc
    >>> from scipy import stats
    >>> plot = pc.plot_cells(stats.norm(0, 1), stats.norm(2, 1), n_cells=[2, 10, 100])
    >>> plot.get_viz("curve").get_ydata().round()
    array([43., 58., 73.])
    """
    validate_choice("method", method, ("auto", "shortest"))
    if not isinstance(n_cells, Iterable):
        n_cells = range(2, len(validate_cell_probabilities(n_cells)) + 1)
    cell_counts = sorted({len(validate_cell_probabilities(size)) for size in n_cells})
    if not cell_counts:
        raise InputError("n_cells is empty; give the values of K, such as range(2, 21).")
    fits = collect_fits(reference, other, pooled)
    reference_name, *other_names = fits
    if not other_names:
        raise InputError("plot_cells compares fits; pass other=, pooled= or {name: fit, ...}.")
    selection = Selection(var_names, filter_vars, group, coords, sample_dims, rename)
    parameters, titles, facets = load_parameters(fits, selection, labeller)

    curves_by_fit = {
        name: compute_compatibility_curves(
            list(parameters.values()), (reference_name, name), cell_counts, directed, method
        )
        for name in other_names
    }
    canvas = Canvas(
        facets,
        list(fits),
        plot_collection=plot_collection,
        backend=backend,
        aes_by_visuals=aes_by_visuals,
        visuals=visuals,
        **pc_kwargs,
    )
    for index, panel in enumerate(parameters):
        curves = {name: fit_curves[index] for name, fit_curves in curves_by_fit.items()}
        canvas.set_labels(panel, title=titles[panel])
        if np.isnan(list(curves.values())).all():
            canvas.mark_undefined(panel, "a constant has no cells")
            continue
        for name, (value, error) in curves.items():
            band = np.clip([value - 2 * error, value + 2 * error], 0, 100)
            canvas.draw(
                "band", "fill_between_y", panel, cell_counts, *band, series=name, alpha=0.25
            )
            canvas.draw(
                "curve", "line", panel, cell_counts, value, series=name, aes=LINE_AES, width=1.6
            )
            canvas.draw("point", "scatter", panel, cell_counts, value, series=name, size=8)
        ticks = sorted({cell_counts[0], *_choose_ticks(cell_counts[0], cell_counts[-1])})
        canvas.draw("xticks", "xticks", panel, ticks, list(map(str, ticks)))
        canvas.set_limits(panel, y=_compute_y_limits(np.array(list(curves.values()))))
        canvas.set_labels(
            panel, x="cells K", y=f"M {'given' if directed else 'with'} {reference_name} (%)"
        )
    if len(other_names) > 1:
        canvas.draw_legend({name: canvas.get_series_style(name) for name in other_names})
    return canvas.finalize()


def _compute_y_limits(curves: FloatArray) -> tuple[float, float]:
    """Return limits that contain every band and span at least `MIN_Y_RANGE`."""
    values, errors = curves[:, 0], curves[:, 1]
    lower = np.clip(np.nanmin(values - 2 * errors), 0, 100 - MIN_Y_RANGE)
    upper = np.clip(np.nanmax(values + 2 * errors), lower + MIN_Y_RANGE, 100)
    return lower - 0.05 * (upper - lower), upper + 0.05 * (upper - lower)


def _choose_ticks(minimum: int, maximum: int) -> list[int]:
    """Return up to six round ticks, at least half a step above the tick at `minimum`."""
    step = next(size for size in (1, 2, 5, 10, 20, 50, 100, 200, 500) if maximum <= 6 * size)
    return [tick for tick in range(step, maximum + 1, step) if tick >= minimum + step / 2]
