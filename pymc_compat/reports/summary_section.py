"""The report on a summary."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pymc_compat._diagnostics import UNCERTAIN_GAIN_SIGN
from pymc_compat._formatting import format_count, format_estimate, format_names
from pymc_compat.errors import InputError
from pymc_compat.inputs.fit import Fit
from pymc_compat.inputs.matching import Selection, match_inputs
from pymc_compat.measures.settings import list_footnotes
from pymc_compat.measures.summary_table import (
    format_summary_cells,
    list_marker_notes,
    split_joint_row,
)
from pymc_compat.measures.verdict_text import MAX_NAMED_PARAMETERS, describe_differences
from pymc_compat.measures.verdicts import (
    FAILED_CHECKS,
    Verdict,
    classify_conflicts,
    mark_rows_with_code,
    mark_unstable_effect_sizes,
)
from pymc_compat.reports.figures import MAX_PANELS, render_figure
from pymc_compat.reports.findings import (
    DRAWS_ASSUMPTION,
    add_caution,
    describe_conflicts,
    group_labels_by_diagnostic,
)
from pymc_compat.reports.section import Figure, ReportTable, Section

MEANINGS = {
    "compat": "Compatibility, in percent: 100 when the two posteriors are the same, and lower as "
    "they differ in location, spread or shape. A figure after ± is Monte Carlo error.",
    "compat_expected": "The compatibility that fits of these precisions would typically show if "
    "they estimated one common truth. Read compat against this, not against 100.",
    "conflict_p": "The chance of a difference at least this large under one common truth.",
    "shift": "The difference of the means (second fit minus reference), in the reference's "
    "standard deviations.",
    "sd_ratio": "The second fit's standard deviation over the reference's: below 1 if narrower.",
    "gain": "Information gain from pooling, in percent: positive when pooling concentrates the "
    "posterior where the reference was densest, negative when it moves or widens it.",
    "fsae_ref": "The entropy (FSAE) of the reference. It describes shape, not scale; at order 1 "
    "a normal posterior has 0.153.",
    "fsae_other": "The same for the other fit.",
    "fsae_pooled": "The same for the pooled fit.",
}
_SAME_DATA_MEANINGS = MEANINGS | {
    "compat_expected": "100, because two exact fits of one model to the same data are equal."
}
_RELATIONS = {
    "other": " The reference and the other fit are taken to rest on independent data.",
    "pooled": " The pooled fit is taken to rest on the reference's data and more.",
}
_JOINT_SENTENCES = {
    Verdict.CONFLICT: " Jointly, the fits differ by more than chance would explain.",
    Verdict.BORDERLINE: " Jointly, the verdict is borderline: Monte Carlo error could reverse it.",
    Verdict.NO_CONFLICT: " Jointly, the fits differ by no more than chance would explain.",
}
MAX_PLOTTED_ROWS = 20


def build_summary_section(table: pd.DataFrame, fits: Mapping[str, Any] | None = None) -> Section:
    """Report a summary, least compatible parameters first."""
    if table.empty:
        raise InputError("Cannot report a summary with no rows; select at least one parameter.")
    settings = table.attrs
    if "compat" in table:
        table = table.sort_values("compat", kind="stable")
    rows, joint = split_joint_row(table)
    has_same_data, assumption = settings.get("same_data", False), DRAWS_ASSUMPTION
    if "compat" in table:
        second = "other" if "other" in settings["inputs"] else "pooled"
        pair = f"{_describe_fit('reference', settings)} and the {_describe_fit(second, settings)}"
        if has_same_data:
            findings = _describe_same_data(rows, joint, pair)
        else:
            findings = describe_agreement(rows, pair) + _describe_effect_sizes(rows, second)
            assumption += _RELATIONS[second]
        findings += _describe_joint_row(joint, settings) + _describe_gain(rows)
        title, order = "Do the fits agree?", ", least compatible first"
    else:
        findings = [
            f"This describes one fit, with {format_count(len(rows))}. It has only the entropy of "
            "each, since agreement and gain need a second fit."
        ]
        title, order = "Entropy of one fit", ""
    cells = format_summary_cells(pd.concat([joint, rows]))
    if (table["diagnosis"] == "").all():
        cells = cells.drop(columns="diagnosis")
    return Section(
        title,
        add_caution(findings, table["diagnosis"]),
        [
            ReportTable(
                f"Parameters{order}", cells, _SAME_DATA_MEANINGS if has_same_data else MEANINGS
            )
        ],
        _render_figures(rows, fits),
        group_labels_by_diagnostic(table["diagnosis"].items()),
        _list_settings(settings),
        list_marker_notes(table)
        + [note.replace("pooled=, a fit", "a pooled fit") for note in list_footnotes(settings)],
        assumption,
    )


def describe_agreement(rows: pd.DataFrame, pair: str) -> list[str]:
    """State whether a pair of fits conflict, given rows in order of compatibility."""
    verdicts = classify_conflicts(rows)
    findings = describe_conflicts(verdicts, f"The {pair}")
    borderline = rows.loc[(verdicts == Verdict.BORDERLINE).to_numpy()]
    estimates = [
        f"{format_estimate(p_value, mcse)} for {label}"
        for label, p_value, mcse in borderline[["conflict_p", "mcse_conflict_p"]].itertuples()
    ]
    if estimates:
        listed = format_names(estimates, MAX_NAMED_PARAMETERS)
        findings.append(f"With its Monte Carlo error, the borderline p-value is {listed}.")
    return findings + _describe_least_compatible(rows, has_same_data=False)


def _describe_same_data(rows: pd.DataFrame, joint: pd.DataFrame, pair: str) -> list[str]:
    opening = (
        f"The {pair} are fits to the same data, so chance explains no difference between them."
    )
    paragraph = " ".join([opening, *describe_differences(rows, joint)])
    return [paragraph, *_describe_least_compatible(rows, has_same_data=True)]


def _select_valid_rows(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """Return the rows that have a value in `column`, from fits that passed their checks."""
    has_failed = mark_rows_with_code(rows["diagnosis"], FAILED_CHECKS).to_numpy()
    return rows[rows[column].notna().to_numpy() & ~has_failed]


def _describe_least_compatible(rows: pd.DataFrame, has_same_data: bool) -> list[str]:
    subject = "The least compatible parameter is" if len(rows) > 1 else "The parameter is"
    return [
        f"{subject} {label}, with {_describe_compatibility(row, has_same_data)}."
        for label, row in _select_valid_rows(rows, "compat").head(1).iterrows()
    ]


def _describe_effect_sizes(rows: pd.DataFrame, second: str) -> list[str]:
    """State the largest shift of a mean, and the largest change of an SD."""
    rows = _select_valid_rows(
        rows[(rows["sd_ratio"] > 0) & ~mark_unstable_effect_sizes(rows)], "shift"
    )
    if rows.empty:
        return []
    shifted = rows.iloc[rows["shift"].abs().argmax()]
    rescaled = rows.iloc[np.abs(np.log(rows["sd_ratio"])).argmax()]
    text = (
        f"In the {second} fit, the mean of {shifted.name} is {abs(shifted['shift']):.2f} of the "
        f"reference's standard deviations {'lower' if shifted['shift'] < 0 else 'higher'}, and "
        f"the standard deviation of {rescaled.name} is {rescaled['sd_ratio']:.2f} times the "
        "reference's."
    )
    return [text + " These are the largest well-estimated changes." * (len(rows) > 1)]


def _describe_joint_row(joint: pd.DataFrame, settings: Mapping[str, Any]) -> list[str]:
    joint = _select_valid_rows(joint, "compat")
    return [
        f"Taken together, the parameters ({format_names(settings['joint'], MAX_NAMED_PARAMETERS)}) "
        f"have {_describe_compatibility(row, settings.get('same_data', False))}."
        + _JOINT_SENTENCES.get(verdict, "")
        for (_, row), verdict in zip(joint.iterrows(), classify_conflicts(joint), strict=True)
    ]


def _describe_fit(role: str, settings: Mapping[str, Any]) -> str:
    name = settings.get("names", {}).get(role) or format_names(settings["files"][role], 1)
    return f"{role} fit ({name})" if name else f"{role} fit"


def _describe_compatibility(row: pd.Series, has_same_data: bool) -> str:
    text = f"a compatibility of {row['compat']:.1f}%"
    if has_same_data:
        return f"{text}, where equal fits would have 100%"
    if pd.isna(row["compat_expected"]):
        return text
    return (
        f"{text}; fits this precise would typically show {row['compat_expected']:.1f}% "
        "if they estimated one common truth"
    )


def _describe_gain(rows: pd.DataFrame) -> list[str]:
    if "gain" not in rows:
        return []
    rows = _select_valid_rows(rows, "gain")
    uncertain = mark_rows_with_code(rows["diagnosis"], UNCERTAIN_GAIN_SIGN)
    gain = rows["gain"][~uncertain]
    gains = gain[gain > 0].sort_values(ascending=False)
    losses = gain[gain < 0].sort_values()
    findings = [
        f"Pooling {effect} for {format_count(len(values))}: "
        f"{format_names((f'{label} ({value:+.1f}%)' for label, value in values.items()), 3)}."
        for effect, values in (
            ("reinforces the reference's estimate, a gain of information,", gains),
            ("moves or widens the reference's estimate, a negative gain,", losses),
        )
        if len(values)
    ]
    if uncertain.any():
        findings.append(f"For {format_count(uncertain.sum())}, the sign of the gain is uncertain.")
    return findings


def _render_figures(rows: pd.DataFrame, fits: Mapping[str, Any] | None) -> list[Figure]:
    from pymc_compat.plots.summary import plot_summary

    if rows.empty:
        return []
    if "compat" not in rows:
        return [
            render_figure(
                "The entropy of each parameter.", plot_summary, rows.head(MAX_PLOTTED_ROWS)
            )
        ]
    scope = (
        f"the {MAX_PLOTTED_ROWS} least compatible parameters"
        if len(rows) > MAX_PLOTTED_ROWS
        else "each parameter"
    )
    caption = (
        f"The results for {scope}, with bars of twice the Monte Carlo error. A point far to the "
        "left of its grey stroke is less compatible than agreeing fits would be."
    )
    figures = [render_figure(caption, plot_summary, rows.head(MAX_PLOTTED_ROWS))]
    return figures if fits is None else figures + _render_densities(rows.head(MAX_PANELS), fits)


def _render_densities(rows: pd.DataFrame, fits: Mapping[str, Any]) -> list[Figure]:
    from pymc_compat.plots.densities import plot_densities

    names = {role: rows.attrs.get("names", {}).get(role, role) for role in rows.attrs["inputs"]}
    matched = match_inputs(_index_fits_by_role(fits, names), Selection(**rows.attrs["selection"]))
    if any(hasattr(source.distribution, "dim") for source in matched.sources.values()):
        return []  # A multivariate distribution cannot be cut down to some of its parameters.
    labels = [rows.attrs.get("original_labels", {}).get(label, label) for label in rows.index]
    columns_by_label = {
        matched.labels[index]: columns
        for index, columns in matched.iterate_columns()
        if matched.labels[index] in labels
    }
    if missing := [label for label in labels if label not in columns_by_label]:
        raise InputError(
            f"fits lack {format_names(missing)}; pass those that the summary was made of."
        )
    selected_fits = {}
    for role, source in matched.sources.items():
        with np.errstate(divide="ignore"):
            log_weights = None if source.weights is None else np.log(source.weights)
        draws = {label: columns_by_label[label][role] for label in labels}
        selected_fits[names[role]] = (
            source.fit if source.draws is None else Fit(draws, log_weights=log_weights)
        )
    caption = "The posterior density under each fit, least compatible parameters first."
    return [render_figure(caption, plot_densities, selected_fits)]


def _index_fits_by_role(fits: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    """Return `fits` by role, given keys that are either the roles or their `names`."""
    fits_by_key = {str(key): fit for key, fit in fits.items()} if isinstance(fits, Mapping) else {}
    for keys in (list(names), list(names.values())):
        if set(keys) == set(fits_by_key):
            return {role: fits_by_key[key] for role, key in zip(names, keys, strict=True)}
    raise InputError(
        f"fits must be a dict with the keys {format_names(names.values())}, as the summary has."
    )


def _list_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    inputs = {
        role: ", ".join([*settings["files"][role], size])
        for role, size in settings["inputs"].items()
    }
    options = {name: settings[name] for name in ("n_cells", "alpha", "k")}
    options["same_data"] = settings.get("same_data", False)
    return inputs | options | {"joint": "joint" in settings} | dict(settings["selection"])
