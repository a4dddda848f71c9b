"""Power and type I error against the sample size."""

from typing import Any

from arviz_plots import PlotCollection

from pymc_compat.errors import InputError
from pymc_compat.operating.sample_size_result import SampleSizeSearch
from pymc_compat.plots.canvas import AesByVisuals, Canvas, Visuals
from pymc_compat.plots.operating import draw_rate_curve, set_rate_limits


def plot_sample_size(
    search: SampleSizeSearch,
    *,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    aes_by_visuals: AesByVisuals | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot each rule's least power and greatest type I error against the sample size.

    Horizontal lines are the requirements, and a vertical one is the least size that qualifies. Bars
    are ± 2 Monte Carlo errors.

    Parameters
    ----------
    search : SampleSizeSearch
    plot_collection, backend, aes_by_visuals, **pc_kwargs
        As in `plot_densities`.
    visuals : mapping of str to mapping or False, optional
        Styles for "curve", "point", "error_bar", "failed", "requirement", "selected", "title",
        "xlabel", "ylabel" and "legend".

    Returns
    -------
    PlotCollection
        With the panels ``power`` and ``type1_error``.
    """
    if not isinstance(search, SampleSizeSearch):
        raise InputError(
            f"search must come from find_sample_size, not be a {type(search).__name__}."
        )
    table, settings = search.summary(), search.settings
    rules = list(table.index.unique("rule"))
    panels = {
        "power": ("least power", settings["power"]),
        "type1_error": ("greatest type I error", settings["max_type1_error"]),
    }
    canvas = Canvas(
        list(panels),
        rules,
        plot_collection=plot_collection,
        backend=backend,
        aes_by_visuals=aes_by_visuals,
        visuals=visuals,
        **pc_kwargs,
    )
    for panel, (label, limit) in panels.items():
        canvas.draw("requirement", "hline", panel, limit, color="B2", width=0.8)
        if search.sample_size is not None:
            canvas.draw("selected", "vline", panel, search.sample_size, color="B2", width=0.8)
        for rule in rules:
            rows = table.xs(rule, level="rule")
            draw_rate_curve(canvas, panel, rule, rows.assign(x=rows.index), panel)
        set_rate_limits(canvas, panel, table, panel, limit)
        canvas.set_labels(panel, x="sample size", y=label)
    title = (
        "no size qualifies" if search.rule is None else f"{search.sample_size} with {search.rule}"
    )
    canvas.set_labels("power", title=title)
    canvas.draw_legend()
    return canvas.finalize()
