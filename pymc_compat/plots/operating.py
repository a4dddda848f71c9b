"""Type I error, power and the weight chosen, against the drift between the studies."""

from typing import Any

import numpy as np
import pandas as pd
from arviz_plots import PlotCollection

from pymc_compat._formatting import format_names
from pymc_compat.errors import InputError
from pymc_compat.operating.result import OperatingCharacteristics
from pymc_compat.plots.canvas import (
    LINE_AES,
    POINT_AES,
    AesByVisuals,
    Canvas,
    Visuals,
    build_segments,
)
from pymc_compat.plots.text import apply_labeller


def plot_operating_characteristics(
    result: OperatingCharacteristics,
    x: str = "drift",
    *,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: Any = None,
    aes_by_visuals: AesByVisuals | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot each rule's type I error and power against the drift, above the weight that it chose.

    Scenarios with the same true value of the target share a column. If the target itself drifts,
    there is one column for type I error and one for power. Each design, such as a sample size that
    the scenarios vary, has its own columns. Bars are ± 2 Monte Carlo errors, and a cross marks a
    point with failed fits.

    Parameters
    ----------
    result : OperatingCharacteristics
    x : str
        The column of ``result.scenarios`` to plot against. The drift is a parameter's true value
        minus its estimate from the historical data alone, unless the scenarios state their own.
        Without historical data it is replaced by the first true value that varies.
    plot_collection, backend, labeller, aes_by_visuals, **pc_kwargs
        As in `plot_densities`.
    visuals : mapping of str to mapping or False, optional
        Styles for "curve", "point", "error_bar", "failed", "nominal", "title", "xlabel", "ylabel"
        and "legend".

    Returns
    -------
    PlotCollection
        With the panels ``rate <n>`` and ``weight <n>`` for each column, counted from 0. Without
        historical data there are no weight panels.

    Examples
    --------
    >>> import pymc as pm
    >>> import pymc_compat as pc
    >>> with pm.Model() as pooled:
    ...     rate = pm.Beta("rate", 1, 1)
    ...     _ = pm.Binomial("now", 20, rate, observed=7)
    ...     _ = pm.Binomial("before", 100, rate, observed=45)
    >>> result = pc.operating_characteristics(
    ...     pooled, "before", [{"rate": 0.3}, {"rate": 0.5}], "P(rate > 0.3) > 0.975",
    ...     rules=[0, 0.2], n_trials=20, random_seed=1, progressbar=False,
    ... )
    >>> pc.plot_operating_characteristics(result).data["panel"].values.tolist()
    ['rate 0', 'rate 1', 'weight 0', 'weight 1']
    """
    if not isinstance(result, OperatingCharacteristics):
        raise InputError(
            f"result must come from operating_characteristics, not be a {type(result).__name__}."
        )
    numeric_columns = result.scenarios.select_dtypes("number").dropna(axis=1)
    if x == "drift" and x not in numeric_columns and not result.settings["historical"]:
        x = next((name for name in numeric_columns if numeric_columns[name].nunique() > 1), "truth")
    if x not in numeric_columns:
        raise InputError(
            f"x must be known in every scenario, and {x!r} is not. "
            f"Choose from {format_names(numeric_columns)}."
        )

    table = result.summary()
    columns = _group_scenarios(result, x, apply_labeller(result.settings["target"], labeller))
    rules = list(table.index.unique("rule"))
    kinds = ("rate", "weight") if result.settings["historical"] else ("rate",)
    canvas = Canvas(
        [f"{kind} {index}" for kind in kinds for index in range(len(columns))],
        rules,
        plot_collection=plot_collection,
        backend=backend,
        aes_by_visuals=aes_by_visuals,
        visuals=visuals,
        **{"col_wrap": len(columns), **pc_kwargs},
    )
    drift_parameter = result.settings["drift_of"] if x == "drift" else None
    x_label = apply_labeller(drift_parameter or x, labeller)
    if drift_parameter:
        x_label = f"drift: {x_label} less its historical estimate"
    for index, (title, rate_label, scenarios) in enumerate(columns):
        rate_panel, weight_panel = f"rate {index}", f"weight {index}"
        x_values = scenarios[x].sort_values()
        for rule in rules:
            rows = table.xs(rule, level="rule").loc[x_values.index].assign(x=x_values)
            draw_rate_curve(canvas, rate_panel, rule, rows, "rejection_rate")
            if "weight" in kinds and rows["a0"].notna().any():
                draw_rate_curve(canvas, weight_panel, rule, rows, "a0")
        nominal = 1 - result.settings["level"]
        if rate_label == "type I error":
            canvas.draw("nominal", "hline", rate_panel, nominal, color="B2", width=0.8)
        set_rate_limits(canvas, rate_panel, table.loc[x_values.index], "rejection_rate", nominal)
        canvas.set_labels(rate_panel, title=title, y=rate_label)
        canvas.set_labels(f"{kinds[-1]} {index}", x=x_label)
        if "weight" in kinds:
            set_rate_limits(canvas, weight_panel, table, "a0", 1)
            canvas.set_labels(weight_panel, y="mean weight, a₀")
    if canvas.backend == "matplotlib":
        # The default tick spacing is too small for signed labels with three decimals.
        for panel in canvas.panels:
            canvas.get_target(panel).locator_params(axis="x", nbins=4)
    canvas.draw_legend()
    return canvas.finalize()


def _group_scenarios(
    result: OperatingCharacteristics, x: str, target: str
) -> list[tuple[str | None, str, pd.DataFrame]]:
    """Return each column's title, the label of its rejection rate, and its scenarios."""
    scenarios, designs = result.scenarios, result.label_designs(exclude=[x])
    titles = scenarios["truth"].map(lambda value: f"{target} = {value:.4g}")
    # If most scenarios have distinct true values, the target is the parameter that drifts.
    if 2 * titles.groupby(designs).nunique().sum() > len(titles):
        titles[:] = ""
    groups = scenarios.groupby([designs, titles, result.label_rates()], sort=False)
    columns = [
        ("; ".join(filter(None, texts)) or None, rate_label, group)
        for (*texts, rate_label), group in groups
    ]
    return sorted(columns, key=lambda column: column[1] != "type I error")


def set_rate_limits(
    canvas: Canvas, panel: str, rows: pd.DataFrame, statistic: str, reference: float
) -> None:
    """Make the vertical axis span 0, `reference` and the error bars of the column `statistic`."""
    upper = (rows[statistic] + 2 * rows[f"mcse_{statistic}"].fillna(0)).clip(upper=1)
    maximum = np.fmax(upper.max(), reference)
    canvas.set_limits(panel, y=(-0.04 * maximum, 1.06 * maximum))


def draw_rate_curve(
    canvas: Canvas, panel: str, rule: str, rows: pd.DataFrame, statistic: str
) -> None:
    """Draw the column `statistic` against "x", with its errors and a mark where fits "failed"."""
    x, y = rows["x"].to_numpy(), rows[statistic].to_numpy()
    margin = 2 * rows[f"mcse_{statistic}"].to_numpy()
    bars = build_segments(x, (y - margin).clip(0, 1), x, (y + margin).clip(0, 1))
    canvas.draw("error_bar", "line", panel, *bars, series=rule, width=0.8)
    canvas.draw("curve", "line", panel, x, y, series=rule, aes=LINE_AES)
    canvas.draw("point", "scatter", panel, x, y, series=rule, aes=POINT_AES, size=14)
    if (has_failed := rows["failed"].to_numpy() > 0).any():
        canvas.draw(
            "failed",
            "scatter",
            panel,
            x[has_failed],
            y[has_failed],
            series=rule,
            marker="C1",
            size=120,
        )
