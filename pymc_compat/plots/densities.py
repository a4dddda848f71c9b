"""The marginals of several fits, overlaid."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from arviz_plots import PlotCollection

from pymc_compat.inputs.matching import Selection
from pymc_compat.plots.canvas import AesByVisuals, Canvas, Visuals
from pymc_compat.plots.density_panel import DensityPanel
from pymc_compat.plots.fits import collect_fits, load_parameters


def plot_densities(
    reference: Any,
    other: Any = None,
    *,
    pooled: Any = None,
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
    """Overlay the marginal densities from which `summary` builds its cells.

    Point masses are stems. Beside a density they are marked with their probability. The far end of
    a heavy tail, and the top of a pole or a very narrow peak, lie outside the panel.

    Parameters
    ----------
    reference, other, pooled
        As in `summary`. Or pass only ``{name: fit, ...}``, to name any number of fits. A dict of
        bare arrays is one fit, so wrap arrays in `Fit` to name them.
    rename, var_names, filter_vars, group, coords, sample_dims
        As in `summary`.
    plot_collection : PlotCollection, optional
        A figure to draw on: a previous result, or one of ArviZ's for the same variables.
    backend : {"matplotlib", "bokeh", "plotly"}, optional
    labeller : ArviZ labeller, optional
        A formula that it adds is typeset. Names from the fits are always shown literally.
    aes_by_visuals : mapping of str to sequence of str, optional
        The aesthetics that each visual takes from its fit.
    visuals : mapping of str to mapping or False, optional
        Styles for "dist", "stem", "point_mass", "point_mass_text", "title", "ylabel", "xticks",
        "remove_axis" and "legend". False hides one.
    **pc_kwargs
        As in ``PlotCollection.wrap``, such as ``cols``, ``color`` and ``figure_kwargs``.

    Returns
    -------
    PlotCollection
        With a panel for each scalar parameter, up to ``rcParams["plot.max_subplots"]``.

    Examples
    --------
    >>> import pymc_compat as pc
    >>> from scipy import stats
    >>> plot = pc.plot_densities({"old": stats.gamma(3), "new": stats.norm(4, 1)})
    >>> plot.data["model"].values.tolist()
    ['old', 'new']
    """
    fits = collect_fits(reference, other, pooled)
    selection = Selection(var_names, filter_vars, group, coords, sample_dims, rename)
    parameters, titles, facets = load_parameters(fits, selection, labeller)
    layouts = {
        label: DensityPanel(parameter, list(fits)) for label, parameter in parameters.items()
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
    for panel, layout in layouts.items():
        for name in fits:
            layout.draw_marginal(canvas, panel, name)
        layout.configure_axes(canvas, panel, titles[panel])
    if len(fits) > 1:
        canvas.draw_legend()
    return canvas.finalize()
