"""The gain and the estimate against the weight of the historical data."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from arviz_plots import PlotCollection

from pymc_compat.borrowing.sweep.greatest_gain import GreatestGain
from pymc_compat.borrowing.sweep.result import PowerSweep
from pymc_compat.borrowing.sweep.tipping_point import TippingPoint
from pymc_compat.errors import InputError
from pymc_compat.plots.canvas import AesByVisuals, Canvas, Visuals
from pymc_compat.plots.colors import BLUE, GREEN, GREY, VERMILION
from pymc_compat.plots.facets import parse_facet
from pymc_compat.plots.fits import select_labels
from pymc_compat.plots.text import format_row_title

WEIGHT_AXIS_LABEL = "weight of the historical data, a₀"
BAND_OPACITY = 0.22
DECISION_PANELS = "probability", "estimand"
TIPPING_POINT_STYLE = {"color": GREY, "linestyle": "C1"}

# Line styles by the text of their entries.
type Legend = dict[str, dict[str, Any]]


def plot_sweep(
    sweep: PowerSweep,
    var_names: str | Sequence[str] | None = None,
    *,
    decision: str | None = None,
    n_cells: int | None = None,
    alpha: float | None = None,
    ci_prob: float | None = None,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: Any = None,
    aes_by_visuals: AesByVisuals | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot each parameter's information gain and its estimate against the weight.

    The gain has a band of ± 2 MCSE, which spans both signs where either is plausible. The marker
    is the maximum over the weights at which the sign is certain, so the curve can rise above it.
    The weights whose gain is within Monte Carlo error of that maximum are shaded.

    Parameters
    ----------
    sweep : PowerSweep
    var_names : str or sequence of str, optional
        Variables, labels of their elements, or ``"joint"``. By default, all that have a gain.
    decision : str, optional
        A statement, as in `PowerSweep.find_tipping_point`. It adds a first row with the posterior
        probability and the estimand, and marks each tipping point and its range. With
        ``var_names=[]`` that row is the whole plot.
    n_cells, alpha, ci_prob : optional
        As in `PowerSweep.summary`.
    plot_collection, backend, labeller, aes_by_visuals, **pc_kwargs
        As in `plot_densities`.
    visuals : mapping of str to mapping or False, optional
        Styles for "gain", "error_band", "zero", "greatest", "greatest_range", "mean",
        "interval", "probability", "probability_band", "level", "tipping_point", "tipping_range",
        "title", "xlabel", "ylabel" and "legend".

    Returns
    -------
    PlotCollection
        With the panels ``<parameter> gain`` and ``<parameter> estimate``, where those exist,
        and with `decision` also ``probability`` and ``estimand``.

    Examples
    --------
    >>> import pymc_compat as pc
    >>> ntp, kociba = map(pc.datasets.benchmark_dose, ["ntp", "kociba"])
    >>> model = pc.models.benchmark_dose(ntp, kociba)
    >>> sweep = pc.power_sweep(model, "historical", random_seed=1, progressbar=False)
    >>> pc.plot_sweep(sweep, "beta1").data["panel"].values.tolist()
    ['beta1 gain', 'beta1 estimate']
    """
    if not isinstance(sweep, PowerSweep):
        raise InputError(f"sweep must be a result of power_sweep, not a {type(sweep).__name__}.")
    table = sweep.summary(n_cells=n_cells, alpha=alpha, ci_prob=ci_prob)
    has_values = table[["gain", "mean"]].notna().groupby("parameter", sort=False).any()
    if var_names is None:
        var_names = list(has_values.index[has_values["gain"]]) or sweep.targets
    is_decision_only = decision is not None and not len(var_names)
    selected_labels = (
        [] if is_decision_only else select_labels(sweep.targets, var_names, "var_names")
    )
    panels = {
        f"{label} {kind}": (label, kind)
        # Targets with one panel come last, so that the pairs stay in one row.
        for label in sorted(selected_labels, key=lambda label: not has_values.loc[label].all())
        for kind, column in (("gain", "gain"), ("estimate", "mean"))
        if has_values.loc[label, column]
    }
    if not panels and decision is None:
        raise InputError("No selected parameter has finite draws; see the summary's diagnosis.")
    tipping_point = (
        None if decision is None else sweep.find_tipping_point(decision, ci_prob=ci_prob)
    )
    facets = {panel: parse_facet("decision", panel) for panel in DECISION_PANELS if tipping_point}
    canvas = Canvas(
        facets | {panel: parse_facet(*parts) for panel, parts in panels.items()},
        default_column="estimate",
        panels_per_plot=2,
        plot_collection=plot_collection,
        backend=backend,
        aes_by_visuals=aes_by_visuals,
        visuals=visuals,
        **{"col_wrap": 2 if len(panels) <= 10 else 4, **pc_kwargs},
    )
    legend = _draw_decision(canvas, tipping_point) if tipping_point else {}
    for panel, (label, kind) in panels.items():
        rows = table.loc[label]
        canvas.set_labels(panel, title=format_row_title(label, labeller), x=WEIGHT_AXIS_LABEL)
        if kind == "gain":
            _draw_gain(canvas, panel, rows, sweep.max_gain(label, n_cells=n_cells, alpha=alpha))
            legend["gain ± 2 MCSE"] = {"color": BLUE}
            legend["greatest sure gain and range"] = {"color": VERMILION}
        else:
            legend |= _draw_estimate(canvas, panel, rows)
    canvas.draw_legend(legend)
    return canvas.finalize()


def _draw_decision(canvas: Canvas, tipping_point: TippingPoint) -> Legend:
    probability_panel, estimand_panel = DECISION_PANELS
    table, criteria = tipping_point.table, tipping_point.criteria
    legend = {}
    for index, (column, criterion) in enumerate(criteria.items()):
        style = {"color": "B1", "linestyle": f"C{index % 4}"}
        band = _add_error_band(table[column], table[f"mcse_{column}"]).clip(0, 1)
        _draw_curve(canvas, probability_panel, ("probability", "probability_band"), band, **style)
        canvas.draw("level", "hline", probability_panel, criterion.level, color=GREY, width=0.8)
        legend[f"P({criterion.claim}) ± 2 MCSE"] = style
    canvas.set_labels(
        probability_panel,
        title=tipping_point.decision,
        x=WEIGHT_AXIS_LABEL,
        y="posterior probability",
    )
    canvas.set_labels(estimand_panel, title=tipping_point.estimand, x=WEIGHT_AXIS_LABEL)
    for change, panel in product(tipping_point.changes, DECISION_PANELS):
        canvas.draw("tipping_range", "vspan", panel, *change.a0_range, color=GREY, alpha=0.15)
        canvas.draw("tipping_point", "vline", panel, change.a0, **TIPPING_POINT_STYLE)
        legend["tipping point and range"] = TIPPING_POINT_STYLE
    return legend | _draw_estimate(canvas, estimand_panel, table)


def _draw_estimate(canvas: Canvas, panel: str, rows: pd.DataFrame) -> Legend:
    lower, upper = (name for name in rows if name.startswith("eti"))
    _draw_curve(canvas, panel, ("mean", "interval"), rows[["mean", lower, upper]], GREEN)
    canvas.set_labels(panel, y="estimate")
    return {f"mean and {lower[3:-3]}% interval": {"color": GREEN}}


def _add_error_band(values: pd.Series, mcse: pd.Series) -> pd.DataFrame:
    return pd.concat([values, values - 2 * mcse, values + 2 * mcse], axis=1)


def _draw_gain(canvas: Canvas, panel: str, rows: pd.DataFrame, max_gain: GreatestGain) -> None:
    band = _add_error_band(rows["gain"], rows["mcse_gain"]).clip(-100, 100)
    _draw_curve(canvas, panel, ("gain", "error_band"), band, BLUE)
    canvas.draw("zero", "hline", panel, 0, color="B2", width=0.8)
    if max_gain.a0_range[0] < max_gain.a0_range[1]:
        canvas.draw(
            "greatest_range", "vspan", panel, *max_gain.a0_range, color=VERMILION, alpha=0.12
        )
    peak = np.array([[max_gain.a0], [max_gain.gain]])
    canvas.draw("greatest", "scatter", panel, *peak, color=VERMILION, size=45)
    canvas.set_labels(panel, y="information gain (%)")


def _draw_curve(
    canvas: Canvas,
    panel: str,
    visuals: tuple[str, str],
    curve: pd.DataFrame,
    color: str,
    **line_style: Any,
) -> None:
    """Draw the first column as a line, in a band between the other two."""
    a0, (center, lower, upper) = curve.index.to_numpy(), curve.to_numpy().T
    line_visual, band_visual = visuals
    canvas.draw(
        band_visual, "fill_between_y", panel, a0, lower, upper, color=color, alpha=BAND_OPACITY
    )
    if len(a0) > 1:
        canvas.draw(line_visual, "line", panel, a0, center, color=color, **line_style)
    else:
        canvas.draw(line_visual, "scatter", panel, a0, center, color=color)
