"""The report on the analysis of a trial under a borrowing rule."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_compat._formatting import format_estimate, format_mean
from pymc_compat._typing import FloatArray
from pymc_compat.borrowing.decisions import Statement, parse_statement
from pymc_compat.borrowing.sweep.tipping_point import ClaimProbabilities
from pymc_compat.inputs.matched import MatchedInputs
from pymc_compat.numerics.batch_means import compute_mean_with_influences, compute_standard_error
from pymc_compat.numerics.montecarlo.weighted_quantiles import compute_interval_probabilities
from pymc_compat.reports.estimates import (
    BOUND_COLUMNS,
    CI_PROB,
    ESTIMATE_MEANINGS,
    INTERVAL,
    describe_criterion,
    format_estimates,
    format_interval,
)
from pymc_compat.reports.figures import MAX_PANELS, render_figure
from pymc_compat.reports.model_tables import build_model_tables
from pymc_compat.reports.section import Figure, ReportTable, Section

# Draws by parameter label.
type Draws = Mapping[str, FloatArray]

_ANALYSES = {"posterior": "with the rule", "no_borrowing": "without borrowing"}
_BORROWING_MEANINGS = {
    "precision_ratio": "How many times as precise the estimate is as with no borrowing.",
    "equivalent_n": "The effective sample size of the borrowing: the further current observations "
    "that would add as much precision, with its Monte Carlo error. It is blank for a parameter "
    "that the current data hardly determine.",
}
_STUDY_MEANINGS = {
    "observations": "The rows or binomial trials of the study, times any row weights.",
    "a0": "The weight of the study, or its posterior mean: 0 ignores it, and 1 pools it.",
}


def build_posterior_section(fit: xr.DataTree, decision: str | None) -> Section:
    """Report a result of `sample_posterior`: first any decision, and then what was borrowed."""
    draws = {
        name: _get_draws_by_label(fit[group].to_dataset())
        for group, name in _ANALYSES.items()
        if group in fit.children
    }
    main_draws, *_ = draws.values()
    findings: list[str] = []
    tables = []
    plotted = {name: dict(list(x.items())[:MAX_PANELS]) for name, x in draws.items()}
    if decision is not None:
        statement = parse_statement(decision, main_draws)
        judged = {name: x for name, x in draws.items() if x.keys() >= set(statement.labels)}
        findings, table = _report_decision(statement, judged)
        tables.append(table)
        quantity = statement.quantity
        plotted = {name: {quantity.label: quantity.evaluate(x)} for name, x in judged.items()}

    attrs, studies = fit.attrs, pd.DataFrame(json.loads(fit.attrs["studies"]))
    findings.append(_describe_borrowing(attrs, studies))
    if attrs["diagnosis"]:
        findings.append("This result needs caution; the diagnoses below say why.")
    tables.append(_tabulate_parameters(fit, main_draws))
    if not studies.empty:
        cells = pd.DataFrame({"observations": studies["observations"].map("{:,.6g}".format)})
        if studies["a0"].notna().all():
            cells["a0"] = studies["a0"].map("{:.3g}".format)
        cells.index = pd.Index(studies["name"], name="study")
        tables.append(ReportTable("The historical studies", cells, _STUDY_MEANINGS))
    tables += build_model_tables(*(pd.DataFrame(json.loads(attrs[x])) for x in ("model", "data")))
    settings = {"decision": decision, "rule": attrs["rule"], "random_seed": attrs["random_seed"]}
    settings |= json.loads(attrs["sampler_settings"])
    return Section(
        "What does the trial show?",
        findings,
        tables,
        _render_densities(plotted),
        {attrs["diagnosis"]: "the posterior"} if attrs["diagnosis"] else {},
        {name: value for name, value in settings.items() if value is not None},
    )


def _get_draws_by_label(dataset: xr.Dataset) -> Draws:
    draws: dict[str, FloatArray] = {}
    for name, variable in dataset.items():
        labels = MatchedInputs({}, {}, dataset[[name]]).labels
        values = variable.transpose("chain", "draw", ...).to_numpy().astype(float)
        draws |= zip(labels, values.reshape(-1, len(labels)).T, strict=True)
    return draws


def _summarize_draws(draws: Draws) -> pd.DataFrame:
    values = np.array([*draws.values()])
    with np.errstate(invalid="ignore"):
        bounds = np.quantile(values, compute_interval_probabilities(CI_PROB), axis=1)
        columns = {"mean": values.mean(axis=1), "sd": values.std(axis=1)}
    return pd.DataFrame(columns | dict(zip(BOUND_COLUMNS, bounds, strict=True)), list(draws))


def _report_decision(
    statement: Statement, analyses: Mapping[str, Draws]
) -> tuple[list[str], ReportTable]:
    """Return a paragraph on each analysis, and their table."""
    estimand = statement.quantity
    rows = _summarize_draws({name: estimand.evaluate(x) for name, x in analyses.items()})
    claims = np.stack([statement.evaluate_claims(x) for x in analyses.values()], axis=1)
    value, influences = compute_mean_with_influences(claims.astype(float))
    # The error is not 0 when all the draws fall on one side of a claim.
    mcse = np.maximum(compute_standard_error(influences), 0.5 / claims.shape[-1])
    lower, is_met, upper = ClaimProbabilities(value, mcse).decide(statement)

    cells, meanings = format_estimates(rows).rename_axis("analysis"), dict(ESTIMATE_MEANINGS)
    columns = [f"P({criterion.claim})" for criterion in statement.criteria]
    for column, criterion, *estimates in zip(columns, statement.criteria, value, mcse, strict=True):
        cells[column] = list(map(format_estimate, *estimates, strict=True))
        meanings[column] = describe_criterion(criterion)
    cells["decision"] = np.where(is_met, "met", "not met") + np.where(
        lower == upper, "", " (within Monte Carlo error)"
    )
    findings = []
    for index, (name, row) in enumerate(rows.iterrows()):
        texts = cells.iloc[index]
        subject = f"{str(name).capitalize()} it" if index else f"The criterion {statement.text}"
        probabilities = " and ".join(f"{column} is {texts[column]}" for column in columns)
        findings.append(
            f"{subject} is {texts['decision']}: {probabilities}. The estimate of {estimand.label} "
            f"is {format_mean(row['mean'], row['sd'])} ({INTERVAL} {format_interval(row)})."
        )
    return findings, ReportTable(f"The decision on {estimand.label}", cells, meanings)


def _describe_borrowing(attrs: Mapping[Any, Any], studies: pd.DataFrame) -> str:
    current = f"{attrs['n_current']:,.6g} current observations"
    if studies.empty:
        return f"The analysis uses {current}, the model's own prior and no historical data."
    sentences = [
        f"The analysis combines {current} with {studies['observations'].sum():,.6g} historical "
        f"ones, by {attrs['rule']}."
    ]
    if attrs["mcse_a0"] > 0:
        weight = format_estimate(attrs["a0"], attrs["mcse_a0"])
        average = ", on average over the studies" * (studies["a0"].nunique() > 1)
        sentences.append(f"Given the current data, the history has a weight of {weight}{average}.")
    if "effective_sample_size_of" not in attrs:
        sentences.append("How much it borrows is undefined: there is no fit without the history.")
    else:
        size, mcse = attrs["effective_sample_size"], attrs["mcse_effective_sample_size"]
        change = "adds as much precision as" if size >= 0 else "costs as much precision as losing"
        sentences.append(
            f"For {attrs['effective_sample_size_of']}, borrowing {change} "
            f"{format_estimate(abs(size), mcse)} current observations."
        )
    return " ".join(sentences)


def _tabulate_parameters(fit: xr.DataTree, draws: Draws) -> ReportTable:
    cells = format_estimates(_summarize_draws(draws)).rename_axis("parameter")
    if "borrowing" in fit.children:
        table = fit["borrowing"].to_dataset().to_dataframe()
        cells["precision_ratio"] = table["precision_ratio"].dropna().map("{:.2f}".format)
        sizes = table[["equivalent_n", "mcse_equivalent_n"]].dropna()
        texts = [format_estimate(*row) for row in sizes.to_numpy()]
        cells["equivalent_n"] = pd.Series(texts, sizes.index, dtype=str)
    return ReportTable("The parameters", cells.fillna(""), ESTIMATE_MEANINGS | _BORROWING_MEANINGS)


def _render_densities(analyses: Mapping[str, Draws]) -> list[Figure]:
    """Plot the quantities that every analysis has, and that vary and are finite in each."""
    from pymc_compat.plots.densities import plot_densities

    def is_plottable(values: FloatArray | None) -> bool:
        return values is not None and bool(np.isfinite(values).all() and np.ptp(values) > 0)

    first, *_ = analyses.values()
    labels = [
        label for label in first if all(is_plottable(x.get(label)) for x in analyses.values())
    ]
    fits = {name: {label: x[label] for label in labels} for name, x in analyses.items()}
    caption = f"The posterior density {' and '.join(analyses)}."
    return [render_figure(caption, plot_densities, fits)] if labels else []
