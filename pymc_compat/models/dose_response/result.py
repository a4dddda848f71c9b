"""The result of `estimate_benchmark_dose`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from pymc_compat._diagnostics import DiagnosticCode, Severity, combine_diagnoses, to_diagnosis_array
from pymc_compat._formatting import DisplayParts, format_table, render_html, render_text
from pymc_compat._typing import FloatArray
from pymc_compat.models.dose_response.averaging import (
    ShapeFit,
    compute_shape_weights,
    create_dose_grid,
)
from pymc_compat.numerics.batch_means import N_BATCHES

AVERAGE = "average"
QUANTILES = {"bmd": 0.5, "bmdl": 0.05, "bmdu": 0.95}
CENSORED = DiagnosticCode("censored_dose", Severity.NOTE, "{names} above the highest dose")
EXTRAPOLATED = DiagnosticCode(
    "extrapolated_dose", Severity.WARNING, "bmdl far below the lowest dose"
)
DECREASING_RESPONSE = DiagnosticCode(
    "decreasing_response", Severity.WARNING, "the response decreases with dose"
)
# The EPA's software warns of a BMDL that is this many times lower than the lowest positive dose.
MAX_LOW_DOSE_RATIO = 10
# The posterior probability of a negative trend above which it is reported.
MIN_DECREASE_PROBABILITY = 0.99
_FORMATS = dict.fromkeys(QUANTILES, "g") | {"weight": ".3f", "fit_p": "p", "diagnosis": ""}


@dataclass(frozen=True, eq=False, repr=False)
class BenchmarkDoseAnalysis:
    """The benchmark dose under each shape, and averaged over them.

    Attributes
    ----------
    data : DataFrame
        The current study's ``dose``, ``events`` and ``trials``.
    historical : DataFrame or None
    compatibility : DataFrame or None
        With a historical study, the `summary` of the two studies' averaged ``bmd``, each fitted
        alone and censored at the lower of their highest doses.
    settings : dict
        The arguments, and the ``dose_unit`` in brackets after the dose column's name, if any.
    """

    data: pd.DataFrame
    historical: pd.DataFrame | None
    compatibility: pd.DataFrame | None
    settings: Mapping[str, Any]
    # Each shape, and last the average.
    _fits: Mapping[str, ShapeFit]

    def summary(self) -> pd.DataFrame:
        """Return a row per shape, and the row ``average``.

        ``bmd``, ``bmdl`` and ``bmdu`` are the posterior median and the 5% and 95% quantiles, each
        with an ``mcse_`` column. Above the highest dose they are censored: ``bmd`` and ``bmdu`` are
        then infinite, and ``bmdl`` is that dose. ``weight`` is the shape's posterior probability.
        ``fit_p`` is the p-value of Pearson's test, and its weighted mean for the average.
        """
        *shapes, _ = self._fits.values()
        weights = compute_shape_weights(shapes)
        evidence_errors = np.array([fit.log_evidence_mcse for fit in shapes])
        rows, diagnoses = [], []
        lowest_dose = self.data["dose"][self.data["dose"] > 0].min()
        for fit, weight in zip(self._fits.values(), [*weights, 1.0], strict=True):
            row: dict[str, float] = {}
            censored = []
            for name, probability in QUANTILES.items():
                value = float(np.quantile(fit.bmd, probability))
                # How an error in each shape's log marginal likelihood moves the averaged CDF.
                shifts = [np.mean(shape.bmd <= value) - probability for shape in shapes]
                weight_error = (
                    0 if fit in shapes else np.linalg.norm(weights * shifts * evidence_errors)
                )
                error = _estimate_quantile_mcse(fit.bmd, probability, float(weight_error))
                if value > self.data["dose"].max():
                    value, error = self.data["dose"].max() if name == "bmdl" else np.inf, 0
                    censored.append(name)
                row |= {name: value, f"mcse_{name}": error}
            rows.append(row | {"weight": weight, "fit_p": fit.fit_p})
            notes = [CENSORED(names=", ".join(censored))] if censored else []
            if row["bmdl"] < lowest_dose / MAX_LOW_DOSE_RATIO:
                notes.append(EXTRAPOLATED())
            is_decreasing = fit.curves[:, -1] < fit.curves[:, 0]
            if is_decreasing.mean() > MIN_DECREASE_PROBABILITY:
                notes.append(DECREASING_RESPONSE())
            diagnoses.append(combine_diagnoses([fit.diagnosis, *notes]))
        table = pd.DataFrame(rows, pd.Index(self._fits, name="shape"), dtype=float)
        table = table[[*QUANTILES, "weight", "fit_p", *(f"mcse_{name}" for name in QUANTILES)]]
        return table.assign(diagnosis=pd.Series(to_diagnosis_array(diagnoses), table.index, object))

    def compute_curves(self) -> xr.DataArray:
        """Return the response probability's 5%, 50% and 95% quantiles, by shape and dose."""
        probabilities = sorted(QUANTILES.values())
        quantiles = [np.quantile(fit.curves, probabilities, axis=0) for fit in self._fits.values()]
        doses = create_dose_grid(self.data["dose"].to_numpy())
        return xr.DataArray(
            quantiles, coords={"shape": list(self._fits), "quantile": probabilities, "dose": doses}
        )

    def format_cells(self) -> pd.DataFrame:
        """Return the summary as text, for display."""
        table = self.summary()
        table[[*QUANTILES]] = table[[*QUANTILES]].map(lambda dose: float(f"{dose:.3g}"))
        cells = format_table(table, _FORMATS)
        return cells.replace("inf", f">{self.data['dose'].max():g}")

    def __repr__(self) -> str:
        return render_text(self._list_display_parts())

    def _repr_html_(self) -> str:
        return render_html(self._list_display_parts())

    def _list_display_parts(self) -> DisplayParts:
        settings = self.settings
        unit = f", in {settings['dose_unit']}" if settings["dose_unit"] else ""
        yield (
            f"Benchmark dose at {100 * settings['benchmark_response']:g}% {settings['risk']} risk"
            f"{unit}: posterior median, and 5% and 95% quantiles"
        )
        yield self.format_cells()
        if self.compatibility is not None:
            yield f"\nCurrent against historical study; borrowing: {settings['rule'] or 'none'}"
            formats = {
                "compat": ".1f",
                "compat_expected": ".1f",
                "conflict_p": "p",
                "diagnosis": "",
            }
            yield format_table(self.compatibility, formats)


def _estimate_quantile_mcse(draws: FloatArray, probability: float, extra_error: float) -> float:
    """Map the batch-means error of the CDF, and `extra_error`, through the quantile function."""
    batch_means = (draws <= np.quantile(draws, probability)).reshape(N_BATCHES, -1).mean(axis=1)
    error = np.hypot(batch_means.std(ddof=1) / np.sqrt(N_BATCHES), extra_error)
    lower, upper = np.quantile(
        draws, np.clip([probability - 2 * error, probability + 2 * error], 0, 1)
    )
    return float((upper - lower) / 4)


def compute_observed_risks(groups: pd.DataFrame) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return each group's observed proportion, and the ends of its 90% Jeffreys interval."""
    events, trials = groups["events"].to_numpy(), groups["trials"].to_numpy()
    lower, upper = stats.beta(events + 0.5, trials - events + 0.5).interval(0.9)
    proportions = events / trials
    return proportions, np.minimum(lower, proportions), np.maximum(upper, proportions)
