"""The report on the error rates of rules for borrowing."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from pymc_compat._formatting import format_count, format_estimate, format_table
from pymc_compat.operating.estimates import STATISTICS
from pymc_compat.operating.result import OperatingCharacteristics
from pymc_compat.operating.scenario_table import COMPUTED_COLUMNS
from pymc_compat.reports.figures import render_figure
from pymc_compat.reports.findings import group_labels_by_diagnostic
from pymc_compat.reports.model_tables import build_model_tables
from pymc_compat.reports.section import ReportTable, Section

_MEANINGS = {
    "claim": "Whether the claim is true in the scenario.",
    "rejection_rate": "The share of trials that made the claim: the type I error where it is "
    "false, and the power where it is true. A figure after ± is Monte Carlo error.",
    "a0": "The mean weight of the historical data: 0 ignores them, and 1 pools them.",
    "failed": "Trials that could not be fitted. They count as neither claiming nor covering.",
    "doubtful": "Trials whose fit gave a warning. They count like any other.",
}
_CALIBRATION_MEANINGS = {
    "threshold": "The least level of the posterior probability that holds the type I error to the "
    "nominal rate in every null scenario.",
    "type1_error": "The greatest type I error at that threshold.",
    "power": "The power at that threshold.",
    "power_no_borrowing": "The power of ignoring the historical data at the same type I error. "
    "Borrowing gains only what the power exceeds this by.",
}
# Standard errors by which a rate must exceed the nominal one to be called higher.
_EXCESS_RATE_Z = 2
# The weight of failed trials that would change the last digit of a stated rate.
_MAX_FAILED_WEIGHT = 0.0005


def build_operating_section(result: OperatingCharacteristics) -> Section:
    """Report each rule's worst type I error and its power, for each design."""
    from pymc_compat.plots.operating import plot_operating_characteristics

    settings = result.settings
    table, trials = result.summary(), result.trials
    failed_weights = (trials["weight"] * trials["failed"]).groupby(["scenario", "rule"]).sum()
    rows = table.join(result.label_designs().rename("design"), on="scenario")
    rows = rows.join(result.label_rates().rename("kind"), on="scenario")
    groups = rows.assign(failed_weight=failed_weights).groupby(["design", "rule"], sort=False)
    findings = [
        f"A trial makes its claim when {settings['decision']}. The estimand is "
        f"{settings['target']}. {describe_method([settings['n_trials']])} in each of "
        f"{format_count(len(result.scenarios), 'scenario')}. The rates hold for these scenarios "
        "only.",
        *(_describe_rule(design, rule, x, settings["level"]) for (design, rule), x in groups),
    ]
    for kind in ("failed", "doubtful"):
        if count := table[kind].sum():
            findings.append(f"The diagnoses below explain {format_count(count, f'{kind} fit')}.")

    tables = [*build_rate_tables(result), *_build_calibration_tables(result)]
    tables += build_design_tables(result)
    has_axis = result.scenarios["drift"].notna().all() or not settings["historical"]
    caption = "Each rule's rate of claims in each scenario, and the weight that it chose."
    return Section(
        "What does borrowing do to the error rates?",
        findings,
        tables,
        [render_figure(caption, plot_operating_characteristics, result)] if has_axis else [],
        group_labels_by_diagnostic(
            (f"{key[1]} in scenario {key[0]}", diagnosis)
            for key, diagnosis in table["diagnosis"].items()
        ),
        {key: value for key, value in settings.items() if value not in (None, [])},
    )


def describe_method(trial_counts: Iterable[int | None]) -> str:
    """Start a sentence on how many trials were simulated; None stands for enumeration."""
    counts = set(trial_counts)
    simulated = " or ".join(f"{count:,}" for count in sorted(filter(None, counts)))
    parts = ["Every probable outcome was enumerated"] if None in counts else []
    return ", or ".join(parts + ([f"{simulated} trials were simulated"] if simulated else []))


def format_estimates(table: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """Write the columns `names` with their errors, less those that are NaN throughout."""
    columns = {
        name: list(map(format_estimate, table[name], table[f"mcse_{name}"], strict=True))
        for name in names
        if table[name].notna().any()
    }
    return pd.DataFrame(columns, table.index)


def build_rate_tables(result: OperatingCharacteristics, qualifier: str = "") -> list[ReportTable]:
    """Tabulate the decisions and the estimates. `qualifier` ends both captions."""
    scenarios = result.scenarios.filter(["truth", "drift", "null"]).dropna(axis=1, how="all")
    table = result.summary().join(scenarios, on="scenario")
    cells = format_table(table, {"truth": ".3g", "drift": ".3g"})
    if "null" in table:
        cells["claim"] = table["null"].map({True: "false", False: "true"})
    cells = cells.join(format_estimates(table, STATISTICS)).join(table[["failed", "doubtful"]])
    meanings = _MEANINGS | _describe_estimand_columns(result.settings)
    estimates = cells.filter(["bias", "rmse", "coverage"])
    parts = {
        "Scenarios and rules": cells.drop(columns=estimates.columns),
        "Accuracy of the estimate": estimates,
    }
    return [
        ReportTable(caption + qualifier, part, {name: meanings[name] for name in part})
        for caption, part in parts.items()
        if not part.empty
    ]


def _describe_estimand_columns(settings: Mapping[str, Any]) -> dict[str, str]:
    """Return the meanings of the columns that refer to one parameter or expression."""
    target, drift_of = settings["target"], settings["drift_of"]
    return {
        "truth": f"The true value of the estimand, {target}, in the scenario.",
        "drift": f"The true value of {drift_of}, less its median from the historical data alone."
        if drift_of
        else "The distance between the truth and the historical data that the scenario states.",
        "bias": f"The mean error of the posterior mean of {target}.",
        "rmse": "The root mean square of that error.",
        "coverage": f"The share of trials whose {100 * settings['ci_prob']:.4g}% equal-tailed "
        "interval held the true value.",
    }


def build_design_tables(result: OperatingCharacteristics) -> list[ReportTable]:
    """State the scenarios, the rules, the model and the sizes of its data."""
    values = result.scenarios.drop(columns=list(COMPUTED_COLUMNS), errors="ignore")
    cells = values.dropna(axis=1, how="all").map("{:.4g}".format, na_action="ignore").fillna("")
    cells[list(result.designs)] = result.designs
    cells["rejection_rate is"] = result.label_rates()
    records = {name: pd.DataFrame(rows) for name, rows in result.description.items()}
    has_draws = "assurance" in result.scenarios
    return [
        ReportTable("True values" + (" (means, for assurance)" if has_draws else ""), cells, {}),
        ReportTable("Rules", records["rules"].set_index("rule"), {}),
        *build_model_tables(records["model"], records["data"]),
        *_build_constant_tables(records["constants"]),
    ]


def _build_constant_tables(constants: pd.DataFrame) -> list[ReportTable]:
    """State the values of short arrays, such as exposures and historical counts, if any."""
    if constants.empty:
        return []
    cells = constants.set_index("variable").map(lambda x: ", ".join(map("{:.10g}".format, x)))
    meaning = "The values in every trial, unless its scenario or a simulator replaces them."
    return [ReportTable("Historical data and design constants", cells, {"values": meaning})]


def _build_calibration_tables(result: OperatingCharacteristics) -> list[ReportTable]:
    """Compare the rules at the nominal type I error, if each design has both kinds of scenario."""
    if "null" not in result.scenarios:
        return []
    if (result.scenarios["null"].groupby(result.label_designs()).nunique() < 2).any():
        return []
    nominal = 1 - result.settings["level"]
    table = result.calibrate_threshold(nominal)
    cells = format_table(table, {"threshold": ".4f"})
    cells = cells.join(format_estimates(table, list(_CALIBRATION_MEANINGS)[1:]))
    cells = cells.join(format_table(table, {"diagnosis": ""}))
    caption = f"Power with the type I error held to {100 * nominal:.3g}%"
    return [ReportTable(caption, cells, _CALIBRATION_MEANINGS)]


def _describe_rule(design: str, rule: str, rows: pd.DataFrame, level: float | None) -> str:
    opening = f"With {design} and the rule “{rule}”" if design else f"With the rule “{rule}”"
    if (failed_weight := rows["failed_weight"].max()) > _MAX_FAILED_WEIGHT:
        return (
            f"{opening}, up to {failed_weight:.1%} of the fits failed, so no rate is established."
        )
    if level is None:
        rates = _format_rate_range(rows["rejection_rate"])
        return f"{opening}, the claim is made in {rates} of trials."
    parts = []
    for kind in ("type I error", "power", "assurance"):
        selected = rows[rows["kind"] == kind]
        rates, mcse = selected["rejection_rate"], selected["mcse_rejection_rate"]
        if len(selected):
            parts.append(f"the {kind} is {_format_rate_range(rates)}")
        if kind == "type I error" and (rates - _EXCESS_RATE_Z * mcse > 1 - level).any():
            parts[-1] += f", at worst clearly above the nominal {100 * (1 - level):.3g}%"
    return f"{opening}, {'; '.join(parts)}."


def _format_rate_range(rates: pd.Series) -> str:
    return " to ".join(dict.fromkeys(f"{rate:.1%}" for rate in (rates.min(), rates.max())))
