"""A cure model's survival curves and cure fractions, over Kaplan-Meier estimates."""

from typing import Any

import numpy as np
from arviz_base import rcParams
from arviz_plots import PlotCollection

from pymc_compat._validation import validate_probability
from pymc_compat.errors import InputError
from pymc_compat.models.survival_curves import SurvivalCurves, compute_survival_curves
from pymc_compat.plots.canvas import AesByVisuals, Canvas, Visuals
from pymc_compat.plots.colors import GREY

# More bands than this cannot be told apart.
MAX_GROUP_COUNT = 12
# The cure fractions are drawn over this range, in units of the longest follow-up.
CURE_RANGE = (1.03, 1.17)


def plot_survival(
    fit: Any,
    *,
    by: str | None = "auto",
    ci_prob: float | None = None,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    aes_by_visuals: AesByVisuals | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot a cure model's survival curves and cure fractions over Kaplan-Meier estimates.

    Each study has a panel. A group's curve is the posterior median of its subjects' mean survival
    probability, which is what its Kaplan-Meier estimate measures. In that mean, a missing
    covariate has the group's average value.

    Parameters
    ----------
    fit : DataTree, Fit or path
        A fit of `pymc_compat.models.cure_rate`. The model itself is not needed.
    by : str or None, default "auto"
        The binary or categorical covariate whose levels, up to 12, are the groups; by default the
        first. Subjects who lack it are left out. With None, each study is one group.
    ci_prob : float, optional
        The probability of the equal-tailed intervals; by default ArviZ's ``stats.ci_prob``.
    plot_collection, backend, aes_by_visuals, **pc_kwargs
        As in `plot_densities`.
    visuals : mapping of str to mapping or False, optional
        Styles for "curve", "band", "kaplan_meier", "cure_fraction", "cure_interval", "cure_label",
        "title", "xlabel", "ylabel" and "legend".

    Returns
    -------
    PlotCollection
    """
    ci_prob = rcParams["stats.ci_prob"] if ci_prob is None else ci_prob
    studies = compute_survival_curves(fit, by, validate_probability(ci_prob, "ci_prob"))
    labels = list(dict.fromkeys(label for groups in studies.values() for label in groups))
    if len(labels) > MAX_GROUP_COUNT:
        raise InputError(
            f"by={by!r} gives {len(labels)} groups, and the limit is {MAX_GROUP_COUNT}. Pass "
            "another covariate, or by=None."
        )
    canvas = Canvas(
        list(studies),
        labels,
        panel_size=(5.5, 4),
        plot_collection=plot_collection,
        backend=backend,
        aes_by_visuals=aes_by_visuals,
        visuals=visuals,
        **pc_kwargs,
    )
    for study, groups in studies.items():
        if not groups:
            canvas.mark_undefined(study, "no subject has a level")
        else:
            _draw_study(canvas, study, groups, np.linspace(*CURE_RANGE, len(groups) + 2)[1:-1])
        title = study if len(studies) > 1 else None
        canvas.set_labels(study, title=title, x="time", y="survival probability")
    entries = {label: canvas.get_series_style(label, ["color"]) for label in labels}
    entries |= {
        f"fit, {100 * ci_prob:g}% interval": {"color": GREY, "width": 2},
        "Kaplan-Meier": {"color": GREY, "width": 0.8},
    }
    canvas.draw_legend(entries)
    return canvas.finalize()


def _draw_study(
    canvas: Canvas, study: str, groups: dict[str, SurvivalCurves], positions: Any
) -> None:
    end = max(curves.times[-1] for curves in groups.values()) or 1
    for x, (label, curves) in zip(end * positions, groups.items(), strict=True):
        lower, median, upper = curves.fitted
        steps = np.repeat(curves.step_times, 2)[1:], np.repeat(curves.kaplan_meier, 2)[:-1]
        cure_median, cure_limits = curves.cure_fraction[1], curves.cure_fraction[::2]
        canvas.draw(
            "band", "fill_between_y", study, curves.times, lower, upper, series=label, alpha=0.2
        )
        canvas.draw("kaplan_meier", "line", study, *steps, series=label, width=0.8)
        canvas.draw("curve", "line", study, curves.times, median, series=label, width=2)
        canvas.draw("cure_interval", "line", study, np.full(2, x), cure_limits, series=label)
        canvas.draw("cure_fraction", "scatter", study, [x], [cure_median], series=label, size=30)
    top = max(curves.cure_fraction[2] for curves in groups.values())
    canvas.draw("cure_label", "text", study, end * np.mean(CURE_RANGE), top + 0.04, "cured")
    canvas.set_limits(study, x=(0, end * CURE_RANGE[1]), y=(-0.02, max(1.02, top + 0.08)))
