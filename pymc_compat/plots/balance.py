"""Covariate balance before and after propensity weighting."""

from typing import Any

import numpy as np
from arviz_plots import PlotCollection

from pymc_compat.borrowing.propensity import MAX_STANDARDIZED_DIFFERENCE, PropensityWeights
from pymc_compat.errors import InputError
from pymc_compat.plots.canvas import POINT_AES, AesByVisuals, Canvas, Visuals
from pymc_compat.plots.colors import GREY
from pymc_compat.plots.text import format_row_title

_PANEL = "balance"
_COLUMNS = {"unweighted": "smd_unweighted", "weighted": "smd_weighted"}
INCHES_PER_ROW = 0.22


def plot_balance(
    weights: PropensityWeights,
    *,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: Any = None,
    aes_by_visuals: AesByVisuals | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot each covariate's absolute standardized mean difference, before and after weighting.

    The dashed line is at 0.1, the usual limit of a negligible difference.

    Parameters
    ----------
    weights : PropensityWeights
        From `estimate_propensity_weights`.
    plot_collection, backend, labeller, aes_by_visuals, **pc_kwargs
        As in `plot_densities`.
    visuals : mapping of str to mapping or False, optional
        Styles for "point", "ref_line", "yticks", "xlabel" and "legend".

    Returns
    -------
    PlotCollection
    """
    if not isinstance(weights, PropensityWeights):
        raise InputError(f"weights must be a PropensityWeights, not a {type(weights).__name__}.")
    differences = weights.balance[list(_COLUMNS.values())].abs()
    differences = differences.sort_values("smd_unweighted", kind="stable")
    labels = [format_row_title(str(label), labeller) for label in differences.index]
    rows = np.arange(len(labels))
    canvas = Canvas(
        [_PANEL],
        list(_COLUMNS),
        panel_size=(4.5 + 0.08 * max(map(len, labels)), 1.6 + INCHES_PER_ROW * len(rows)),
        plot_collection=plot_collection,
        backend=backend,
        aes_by_visuals=aes_by_visuals,
        visuals=visuals,
        **pc_kwargs,
    )
    threshold = MAX_STANDARDIZED_DIFFERENCE
    canvas.draw("ref_line", "vline", _PANEL, threshold, color=GREY, width=1, linestyle="C1")
    for series, column in _COLUMNS.items():
        values = differences[column].to_numpy()
        canvas.draw(
            "point",
            "scatter",
            _PANEL,
            values,
            rows,
            series=series,
            aes=POINT_AES,
            size=36,
        )
    canvas.draw("yticks", "yticks", _PANEL, rows.tolist(), labels)
    limit = max(differences.max(axis=None), threshold)
    canvas.set_limits(_PANEL, x=(-0.03 * limit, 1.08 * limit), y=(-0.7, len(rows) - 0.3))
    canvas.set_labels(_PANEL, x="absolute standardized mean difference")
    canvas.draw_legend(aes=POINT_AES)
    return canvas.finalize()
