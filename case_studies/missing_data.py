"""Compare complete cases with all cases, for the two missing-data studies."""

from collections.abc import Callable

import arviz as az
import pymc as pm
import xarray as xr

import pymc_compat as pc
from case_studies.fitting import MEASURES, sample_model, save_with_caption
from case_studies.output import Output


def compare_cases(
    output: Output,
    build_model: Callable[..., pm.Model],
    *,
    tables: tuple[str, str],
    columns: dict[str, str],
    note: str,
    figure: str,
    title: str,
    draws: int = 1000,
) -> None:
    """Fit both sets of cases, and record their moments and their M and I in the two `tables`.

    `columns` gives the table's column for each term of `beta`.
    """
    fits = {
        "cc": sample_model(build_model(cases="complete"), 1, draws),
        "ac": sample_model(build_model(cases="all"), 2, draws),
    }
    moments, measures = tables

    def record_terms(table: str, row: str, value: xr.DataArray, mcse: xr.DataArray) -> None:
        for term, column in columns.items():
            cell = float(value.sel(term=term)), float(mcse.sel(term=term))
            output.record(table, row, column, *cell, note=f"{term}; {note}")

    beta = {cases: tree.posterior["beta"] for cases, tree in fits.items()}
    for cases, values in beta.items():
        r_hat = az.rhat(fits[cases]).to_dataset().max().to_dataarray().max()
        output.record(f"{moments} sampler", cases, "largest R-hat", r_hat)
        divergences = fits[cases].sample_stats["diverging"].sum()
        output.record(f"{moments} sampler", cases, "divergences", divergences)
        mean, sd = values.mean(["chain", "draw"]), values.std(["chain", "draw"])
        record_terms(moments, f"data={cases},stat=mean", mean, az.mcse(values, method="mean"))
        record_terms(moments, f"data={cases},stat=sd", sd, az.mcse(values, method="sd"))
    for symbol, measure in MEASURES.items():
        for n_cells in (2, 4, 6):
            estimate = measure(beta["cc"], beta["ac"], n_cells=n_cells)
            record_terms(measures, f"stat={symbol}_{n_cells}", estimate.value, estimate.mcse)

    output.show(title, ", ".join(f"{column} is {term}" for term, column in columns.items()))
    output.show_recorded(moments, f"Table {moments}, complete cases (cc) and all cases (ac)")
    output.show_recorded(measures, f"Table {measures}, in percent")
    output.show_recorded(f"{moments} sampler", "Sampling")
    plot = pc.plot_densities({"complete cases": beta["cc"], "all cases": beta["ac"]})
    save_with_caption(output, figure, plot, title)
