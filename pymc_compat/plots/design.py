"""A chosen design, with the hypotheses' predictions and the criterion at each candidate."""

from typing import Any

import numpy as np
from arviz_base import rcParams
from arviz_plots import PlotCollection

from pymc_compat._typing import FloatArray, IntArray
from pymc_compat._validation import validate_probability, validate_vector
from pymc_compat.design.search import Design
from pymc_compat.errors import InputError
from pymc_compat.plots.canvas import LINE_AES, AesByVisuals, Canvas, Visuals
from pymc_compat.plots.colors import GREY
from pymc_compat.plots.text import apply_labeller

# The number of candidates on each curve, besides the chosen ones. It bounds the run time, which
# is higher when the criterion is simulated.
MAX_EXACT_CANDIDATES = 400
MAX_SIMULATED_CANDIDATES = 60
# With more distinct chosen points, their replicate counts would overlap.
MAX_COUNT_LABELS = 12
CRITERION_NAMES = {
    "D": "D criterion",
    "log": "KL(H1 ‖ H0)",
    "posterior_prior_ratio": "posterior-prior information",
    "symmetrized_kl": "symmetrized KL",
    "custom": "information",
}


def plot_design(
    design: Design,
    x: Any = None,
    *,
    ci_prob: float | None = None,
    x_name: str = "candidate",
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: Any = None,
    aes_by_visuals: AesByVisuals | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot each hypothesis's predictions, the criterion over the candidates and the chosen points.

    The lower curve is the criterion of a single observation. The best points need not all lie at
    its maximum, because each one changes the information that the others add.

    Parameters
    ----------
    design : Design
        The result of `pc.design.optimize`.
    x : array, optional
        The position of each candidate on the horizontal axis. By default it is the first column
        of the candidates that distinguishes them, or else their index.
    ci_prob : float, optional
        The probability within the equal-tailed bands; ``rcParams["stats.ci_prob"]`` by default.
    x_name : str
        The name of the horizontal axis, which passes through `labeller`.
    plot_collection, backend, labeller, aes_by_visuals, **pc_kwargs
        As in `plot_densities`.
    visuals : mapping of str to mapping or False, optional
        Styles for "band", "mean", "criterion", "chosen", "chosen_line", "count", "xlabel",
        "ylabel" and "legend".

    Returns
    -------
    PlotCollection
        With the panels ``prediction`` and ``criterion``.

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_compat as pc
    >>> h = pc.design.LinearHypotheses([0, 0], [0.5, 1], 0.1 * np.eye(2))
    >>> line = np.vander(np.linspace(-1, 1, 11), 2, increasing=True)
    >>> pc.plot_design(pc.design.optimize(h, line, 3, "log")).data["panel"].values.tolist()
    ['prediction', 'criterion']
    """
    if not isinstance(design, Design):
        raise InputError(
            f"design is a {type(design).__name__}; give the result of pc.design.optimize"
        )
    prob = validate_probability(
        rcParams["stats.ci_prob"] if ci_prob is None else ci_prob, "ci_prob"
    )
    positions = _resolve_positions(design.candidates, x)
    order = np.argsort(positions, kind="stable")
    ranks = np.linspace(
        0, len(order) - 1, MAX_SIMULATED_CANDIDATES if design.mcse else MAX_EXACT_CANDIDATES
    )
    chosen, counts = np.unique(design.indices, return_counts=True)
    plotted_indices = order[np.isin(order, np.r_[order[ranks.round().astype(int)], chosen])]
    bands = design.hypotheses.predictive_bands(design.candidates[plotted_indices], prob)
    heights = np.full(len(positions), np.nan)
    heights[plotted_indices] = design.profile(plotted_indices, log=True)
    name = CRITERION_NAMES[design.criterion if design.criterion == "D" else design.criterion.name]
    # Very strong evidence makes the criterion underflow or overflow, so its log is plotted.
    if 50 < abs(np.nanmax(heights)) < np.inf:
        name = f"log {name}"
    else:
        heights = np.exp(heights)
    heights[np.isinf(heights)] = np.nan

    figure_kwargs = {"sharex": True, **pc_kwargs.pop("figure_kwargs", {})}
    canvas = Canvas(
        ["prediction", "criterion"],
        [str(series) for series in bands],
        panel_size=(6.0, 2.3),
        plot_collection=plot_collection,
        backend=backend,
        aes_by_visuals=aes_by_visuals,
        visuals=visuals,
        **{"col_wrap": 1, "figure_kwargs": figure_kwargs, **pc_kwargs},
    )
    grid = positions[plotted_indices]
    for series, (lower, mean, upper) in zip(canvas.series, bands.values(), strict=True):
        canvas.draw(
            "band", "fill_between_y", "prediction", grid, lower, upper, series=series, alpha=0.18
        )
        canvas.draw("mean", "line", "prediction", grid, mean, series=series, aes=LINE_AES)
    canvas.draw("criterion", "line", "criterion", grid, heights[plotted_indices], color=GREY)
    finite_heights = heights[np.isfinite(heights)]
    padding = 0.08 * np.ptp(finite_heights) if len(finite_heights) else 0.0
    if padding:
        canvas.set_limits(
            "criterion", y=(finite_heights.min() - padding, finite_heights.max() + 2 * padding)
        )
    _draw_chosen_points(canvas, positions[chosen], heights[chosen], counts, padding)
    canvas.set_labels("prediction", y=f"outcome, {100 * prob:g}% band")
    canvas.set_labels("criterion", x=apply_labeller(x_name, labeller), y=name)
    entries = {series: canvas.get_series_style(series) for series in canvas.series}
    canvas.draw_legend(entries | {"chosen": {"color": "B1", "width": 0.8}})
    return canvas.finalize()


def _draw_chosen_points(
    canvas: Canvas, x: FloatArray, heights: FloatArray, counts: IntArray, padding: float
) -> None:
    for panel in canvas.panels:
        for position in x:
            canvas.draw("chosen_line", "vline", panel, position, color="B1", width=0.8, alpha=0.5)
    canvas.draw("chosen", "scatter", "criterion", x, heights, color="B1", size=30)
    if len(x) > MAX_COUNT_LABELS:
        return
    for position, height, count in zip(x, heights + padding, counts, strict=True):
        if count > 1 and np.isfinite(height):
            canvas.draw(
                "count",
                "text",
                "criterion",
                position,
                height,
                f" ×{count}",
                color="B1",
                horizontal_align="left",
            )


def _resolve_positions(candidates: FloatArray, x: Any) -> FloatArray:
    if x is not None:
        return validate_vector(x, "x", len(candidates), "candidate")
    rows = candidates.reshape(len(candidates), -1)
    distinct_count = len(np.unique(rows, axis=0))
    for column in rows.T:
        if len(np.unique(column)) == distinct_count:
            return np.asarray(column)
    return np.arange(len(rows), dtype=float)
