"""FSAE and GFSAE against their orders."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from arviz_plots import PlotCollection
from numpy.typing import ArrayLike

from pymc_compat._formatting import format_names
from pymc_compat._typing import FloatArray
from pymc_compat._validation import validate_choice
from pymc_compat.errors import InputError
from pymc_compat.inputs.matching import Selection
from pymc_compat.inputs.source import DEFAULT_VARIABLE_NAME
from pymc_compat.measures.entropy.fsae import validate_orders
from pymc_compat.measures.entropy.input_distributions import SuppliedLogNormalizer, is_kernel_values
from pymc_compat.measures.entropy.order_curves import (
    EntropyCurve,
    compute_joint_entropy_curves,
    compute_marginal_entropy_curves,
)
from pymc_compat.plots.canvas import LINE_AES, AesByVisuals, Canvas, Visuals
from pymc_compat.plots.colors import GREY
from pymc_compat.plots.facets import parse_facet
from pymc_compat.plots.fits import collect_fits, load_parameters
from pymc_compat.plots.grid import validate_panel_count

DEFAULT_ORDERS = np.linspace(-0.8, 5, 59)


def plot_entropy(
    data: Any,
    k: ArrayLike | None = None,
    *,
    kind: str = "both",
    k1: ArrayLike = 1,
    joint: bool = False,
    log_normalizer: SuppliedLogNormalizer | Mapping[str, SuppliedLogNormalizer] = None,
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
    """Plot FSAE against k, and GFSAE against k2, with bands of ± 2 MCSE.

    A curve ends at the order beyond which the value does not exist. It is faint outside the
    usable range of the order, where a few draws dominate the estimate.

    Parameters
    ----------
    data : draws, distribution, or dict of them
        Each entry of ``{name: fit}`` gets a curve.
    k : array, optional
        The orders along the horizontal axis; -0.8 to 5 by default.
    kind : {"both", "fsae", "gfsae"}
    k1 : float or array, default 1
        GFSAE gets a panel for each.
    joint : bool, default False
    log_normalizer : float, Estimate or dict of them, optional
        As in `gfsae`, and by name for several fits.
    rename, var_names, filter_vars, group, coords, sample_dims
        As in `summary`.
    plot_collection, backend, labeller, aes_by_visuals, **pc_kwargs
        As in `plot_densities`.
    visuals : mapping of str to mapping or False, optional
        Styles for "curve", "doubtful", "band", "zero", "title", "xlabel", "ylabel" and "legend".

    Returns
    -------
    PlotCollection

    References
    ----------
    Shi (2017), Figures 2.1 to 2.6.

    Examples
    --------
    >>> import pymc_compat as pc
    >>> from scipy import stats
    >>> plot = pc.plot_entropy(stats.norm(), k=[0, 1, 2], kind="fsae")
    >>> plot.get_viz("curve").get_ydata().round(2)
    array([0.  , 0.15, 0.45])
    """
    validate_choice("kind", kind, ("both", "fsae", "gfsae"))
    orders = np.unique(validate_orders("k", DEFAULT_ORDERS if k is None else k))
    if len(orders) < 2:
        raise InputError("k must hold at least two orders to plot against.")
    first_orders: list[float | None] = [] if kind == "gfsae" else [None]
    first_orders += [] if kind == "fsae" else np.unique(validate_orders("k1", k1)).tolist()
    validate_panel_count(len(first_orders))
    fits = collect_fits(data)
    selection = Selection(var_names, filter_vars, group, coords, sample_dims, rename)
    if not isinstance(log_normalizer, Mapping):
        log_normalizer = dict.fromkeys(fits, log_normalizer)
    if unknown := [name for name in log_normalizer if name not in fits]:
        raise InputError(
            f"log_normalizer names {format_names(unknown)}; the fits are {format_names(fits)}."
        )

    if joint or any(map(is_kernel_values, fits.values())):
        titles, facets = {"joint": "joint"}, {"joint": parse_facet("joint")}
        curves = {
            ("joint", name): compute_joint_entropy_curves(
                fit, selection, log_normalizer.get(name), first_orders, orders
            )
            for name, fit in fits.items()
        }
    elif any(value is not None for value in log_normalizer.values()):
        raise InputError("log_normalizer applies to the joint kernel; pass joint=True.")
    else:
        parameters, titles, facets = load_parameters(fits, selection, labeller)
        curves = {
            (label, name): compute_marginal_entropy_curves(parameter, name, first_orders, orders)
            for label, parameter in parameters.items()
            for name in fits
        }

    panels = {
        (label, first_order): f"{label}: {_format_measure(first_order)}"
        for label in titles
        for first_order in first_orders
    }
    if len(first_orders) > 1:
        pc_kwargs.setdefault("col_wrap", len(first_orders) * max(1, 4 // len(first_orders)))
    canvas = Canvas(
        {
            panel: facets[label].extend(column=_format_measure(first_order))
            for (label, first_order), panel in panels.items()
        },
        list(fits),
        panels_per_plot=len(first_orders),
        plot_collection=plot_collection,
        backend=backend,
        aes_by_visuals=aes_by_visuals,
        visuals=visuals,
        **pc_kwargs,
    )
    has_unreliable = False
    for (label, first_order), panel in panels.items():
        by_fit = {name: curves[label, name][first_orders.index(first_order)] for name in fits}
        if titles[label] != DEFAULT_VARIABLE_NAME or len(titles) > 1:
            canvas.set_labels(panel, title=titles[label])
        if not any(np.isfinite(curve.value).any() for curve in by_fit.values()):
            canvas.mark_undefined(panel, "no finite value")
            continue
        for name, curve in by_fit.items():
            has_unreliable |= _draw_curve(canvas, panel, name, orders, curve)
        canvas.draw("zero", "hline", panel, 0, color=GREY, width=0.5)
        x_label = "order k" if first_order is None else "order k₂"
        canvas.set_labels(panel, x=x_label, y=_format_measure(first_order))
    entries = {name: canvas.get_series_style(name) for name in fits if len(fits) > 1}
    if has_unreliable:
        entries["faint: unreliable"] = {"color": "B3"}
    canvas.draw_legend(entries)
    return canvas.finalize()


def _format_measure(first_order: float | None) -> str:
    return "FSAE" if first_order is None else f"GFSAE, k₁ = {first_order:.12g}"


def _draw_curve(
    canvas: Canvas, panel: str, name: str, orders: FloatArray, curve: EntropyCurve
) -> bool:
    """Draw one fit's curve, and return whether any part of it is unreliable."""
    is_finite = np.isfinite(curve.value)
    is_reliable = is_finite & ~curve.is_unreliable
    x, y, mcse = orders[is_reliable], curve.value[is_reliable], curve.mcse[is_reliable]
    if mcse.any():
        band = y + np.outer([-2, 2], mcse)
        canvas.draw("band", "fill_between_y", panel, x, *band, series=name, alpha=0.25)
    style: dict[str, Any] = {"series": name, "aes": LINE_AES, "width": 1.6}
    canvas.draw("curve", "line", panel, x, y, **style)
    has_unreliable = bool(curve.is_unreliable[is_finite].any())
    if has_unreliable:
        x, y = orders[is_finite], curve.value[is_finite]
        canvas.draw("doubtful", "line", panel, x, y, **style, alpha=0.3)
    return has_unreliable
