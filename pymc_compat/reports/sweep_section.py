"""The report on a sweep of the weight of historical data."""

from typing import Any

import numpy as np
import pandas as pd

from pymc_compat._formatting import format_estimate, format_mean, format_names, format_table
from pymc_compat._typing import FloatArray
from pymc_compat.borrowing.sweep.record import CURRENT_ONLY, HISTORICAL_ONLY
from pymc_compat.borrowing.sweep.result import PowerSweep, select_displayed_weights
from pymc_compat.borrowing.sweep.tipping_point import TippingPoint
from pymc_compat.measures.verdicts import mark_rows_with_code
from pymc_compat.numerics.hpd.statistics import SIGN_Z
from pymc_compat.reports.estimates import (
    CI_PROB,
    ESTIMATE_MEANINGS,
    INTERVAL,
    describe_criterion,
    format_estimates,
    format_interval,
)
from pymc_compat.reports.figures import MAX_PANELS, render_figure
from pymc_compat.reports.findings import group_labels_by_diagnostic
from pymc_compat.reports.model_tables import build_model_tables
from pymc_compat.reports.section import Figure, ReportTable, Section
from pymc_compat.reports.summary_section import MEANINGS, describe_agreement

_ESTIMATE_MEANINGS = ESTIMATE_MEANINGS | {
    "mean": "The posterior mean at weight a0: 0 ignores the historical data, and 1 pools it."
}
_GAIN_MEANINGS = {
    "gain": "Information gain against a0 = 0, in percent: positive when borrowing concentrates the "
    "posterior where the current data put it, negative when it moves or widens it.",
    "mcse_gain": "The Monte Carlo error of the gain.",
    "precision_ratio": "How many times as precise the estimate is as with no borrowing.",
    "equivalent_n": "The number of further current observations that would add as much precision.",
}
_GAIN_FORMATS = dict(zip(_GAIN_MEANINGS, (".1f", ".2f", ".2f", ".0f"), strict=True))
_MAXIMUM_MEANINGS = {
    "a0": "The weight of the greatest gain that exceeds Monte Carlo error; 0 if there is none.",
    "gain": "The gain at that weight, in percent, with its Monte Carlo error.",
    "a0_range": "The weights whose gain is within Monte Carlo error of that one.",
}
_COMPATIBILITY_FORMATS = {"compat": ".1f", "compat_expected": ".1f", "conflict_p": "p"}


def build_sweep_section(sweep: PowerSweep, decision: str | None = None) -> Section:
    """Report a sweep: first any decision, and then the least compatible parameters."""
    compatibility = sweep.compatibility.sort_values("compat", kind="stable")
    targets = [t for t in sweep.targets if t not in compatibility.index] + list(compatibility.index)
    table = sweep.summary(ci_prob=CI_PROB)
    findings, tables = [], []
    if decision is not None:
        tipping_point = sweep.find_tipping_point(decision, ci_prob=CI_PROB)
        findings = [" ".join(tipping_point.describe()), *_describe_estimand(tipping_point)]
        tables = [_tabulate_decision(tipping_point)]
    # A parameter that only one study informs cannot conflict, so it needs no sentence.
    is_shared = ~mark_rows_with_code(compatibility["diagnosis"], CURRENT_ONLY)
    is_shared &= ~mark_rows_with_code(compatibility["diagnosis"], HISTORICAL_ONLY)
    shared = compatibility[is_shared] if is_shared.any() else compatibility
    findings += describe_agreement(shared, "current data and the historical data")
    findings += _describe_gains(table.xs(sweep.a0[-1], level="a0"), sweep.a0[-1])
    findings.append(
        "These results describe the data and do not recommend a weight: one chosen from the "
        "current data does not by itself control type I error."
    )
    diagnoses = group_labels_by_diagnostic(
        [*compatibility["diagnosis"].items(), *table["diagnosis"].droplevel("a0").items()]
    )
    if diagnoses:
        findings.append("Some results need caution; the diagnoses below say why.")
    compatibility_cells = format_table(compatibility, _COMPATIBILITY_FORMATS | {"diagnosis": ""})
    tables += [
        *build_model_tables(sweep.model_terms, sweep.data_sizes),
        ReportTable("Current against historical data", compatibility_cells, MEANINGS),
        _tabulate_parameters(table, targets, select_displayed_weights(sweep.a0)),
    ]
    has_gain = table["gain"].notna().groupby("parameter").any()
    if gain_targets := [target for target in targets if has_gain[target]][:MAX_PANELS]:
        tables.append(_tabulate_maxima(sweep, gain_targets))
    notes = ["This saved sweep does not record its model."] * sweep.model_terms.empty
    return Section(
        "How much does borrowing gain?",
        findings,
        tables,
        _render_figures(sweep, targets, decision) if table["mean"].notna().any() else [],
        diagnoses,
        _format_settings(sweep, decision),
        notes,
    )


def _describe_estimand(tipping_point: TippingPoint) -> list[str]:
    """State the estimand and the probabilities at the least and the greatest valid weight."""
    table = tipping_point.table.dropna(subset=["mean", "probability"])
    sentences = []
    for a0, row in table.iloc[[0, -1][: len(table)]].iterrows():
        weight = {0: "Without borrowing", 1: "With full pooling"}.get(a0, f"At a0 = {a0:g}")
        probabilities = [
            f"P({criterion.claim}) is {format_estimate(row[column], row[f'mcse_{column}'])}"
            for column, criterion in tipping_point.criteria.items()
        ]
        sentences.append(
            f"{weight}, {tipping_point.estimand} is {format_mean(row['mean'], row['sd'])} "
            f"({INTERVAL} {format_interval(row)}), and {' and '.join(probabilities)}."
        )
    return [" ".join(sentences)] if sentences else []


def _describe_gains(rows: pd.DataFrame, a0: float) -> list[str]:
    """Name the targets on which the greatest weight gains and loses information."""
    rows = rows.dropna(subset="gain")
    signs = np.sign(rows["gain"]) * (rows["gain"].abs() > SIGN_Z * rows["mcse_gain"])
    effects = {1: "gains information on", -1: "loses information on", 0: "has no clear effect on"}
    clauses = [
        f"{effect} {format_names(rows.index[signs == sign], MAX_PANELS)}"
        for sign, effect in effects.items()
        if (signs == sign).any()
    ]
    return [f"Borrowing at a0 = {a0:g} {'; it '.join(clauses)}."] if clauses else []


def _tabulate_decision(tipping_point: TippingPoint) -> ReportTable:
    table = tipping_point.table
    a0 = table.index.to_numpy()
    after_changes = np.searchsorted(a0, [change.a0 for change in tipping_point.changes])
    beside_changes = a0[np.concatenate([after_changes - 1, after_changes])]
    rows = table.loc[np.union1d(select_displayed_weights(a0), beside_changes)]
    cells, meanings = format_estimates(rows), dict(_ESTIMATE_MEANINGS)
    for column, criterion in tipping_point.criteria.items():
        name = f"P({criterion.claim})"
        cells[name] = list(map(format_estimate, rows[column], rows[f"mcse_{column}"], strict=True))
        meanings[name] = describe_criterion(criterion)
    decisions = rows["decision"].map({True: "met", False: "not met"})
    suffixes = np.where(rows["is_certain"], "", " (within Monte Carlo error)")
    cells["decision"] = (decisions + suffixes).fillna("cannot be judged")
    cells.index = rows.index.map("{:g}".format)
    return ReportTable(f"The decision on {tipping_point.estimand}", cells, meanings)


def _tabulate_parameters(table: pd.DataFrame, targets: list[str], a0: FloatArray) -> ReportTable:
    rows = table.loc[pd.MultiIndex.from_product([targets, a0])]
    cells = format_estimates(rows).join(format_table(rows, _GAIN_FORMATS | {"diagnosis": ""}))
    labels = [f"{weight:g}" for weight in a0]
    cells.index = pd.MultiIndex.from_product([targets, labels], names=table.index.names)
    return ReportTable("Along the weights", cells, _ESTIMATE_MEANINGS | _GAIN_MEANINGS)


def _tabulate_maxima(sweep: PowerSweep, targets: list[str]) -> ReportTable:
    rows = [
        {
            "a0": f"{maximum.a0:g}",
            "gain": format_estimate(maximum.gain, maximum.mcse),
            "a0_range": "{:g} to {:g}".format(*maximum.a0_range),
            "diagnosis": maximum.diagnosis,
        }
        for maximum in map(sweep.max_gain, targets)
    ]
    cells = format_table(pd.DataFrame(rows, targets), dict.fromkeys(rows[0], ""))
    return ReportTable("The weight of greatest gain", cells, _MAXIMUM_MEANINGS)


def _render_figures(sweep: PowerSweep, targets: list[str], decision: str | None) -> list[Figure]:
    from pymc_compat.plots.sweep import plot_sweep

    caption = "The information gain and the estimate as the weight of the historical data rises."
    figures = [render_figure(caption, plot_sweep, sweep, targets[:MAX_PANELS], ci_prob=CI_PROB)]
    if decision is None:
        return figures
    caption = "The posterior probability and the estimand of the decision, against the weight."
    options = {"decision": decision, "ci_prob": CI_PROB}
    return [render_figure(caption, plot_sweep, sweep, [], **options), *figures]


def _format_settings(sweep: PowerSweep, decision: str | None) -> dict[str, Any]:
    weights = f"{len(sweep.a0)} weights from {sweep.a0[0]:g} to {sweep.a0[-1]:g}"
    anchors = [f"{a0:g}" for a0 in sweep.anchors]
    settings = {"decision": decision, "a0": weights, "anchors": anchors} | sweep.settings
    return {
        name: format_names(value, len(value)) if isinstance(value, list) else value
        for name, value in settings.items()
        if value is not None and value != []
    }
