"""The verdicts in a few words, for the displays of results."""

import pandas as pd

from pymc_compat._formatting import format_count, format_estimate, format_names
from pymc_compat.measures.verdicts import (
    SIGNIFICANCE_LEVEL,
    Verdict,
    classify_differences,
    mark_unequal_distributions,
)

MAX_NAMED_PARAMETERS = 5
_VERDICT_PHRASES = {
    Verdict.CONFLICT: "conflict on {}",
    Verdict.BORDERLINE: "borderline on {}",
    Verdict.FAILED: "no verdict on {} (failed checks)",
    Verdict.UNTESTED: "no verdict on {}",
}


def format_verdicts(verdicts: pd.Series) -> str:
    """State in one sentence the verdicts of `classify_conflicts`."""
    phrases = [
        phrase.format(format_names(labels, MAX_NAMED_PARAMETERS))
        for verdict, phrase in _VERDICT_PHRASES.items()
        if len(labels := verdicts.index[verdicts == verdict])
    ]
    if not phrases:
        phrases = [str(Verdict.NO_CONFLICT)]
    elif Verdict.NO_CONFLICT in set(verdicts) <= {Verdict.NO_CONFLICT, Verdict.UNTESTED}:
        phrases.append(f"{Verdict.NO_CONFLICT} elsewhere")
    return f"At the {SIGNIFICANCE_LEVEL:.0%} level: {'; '.join(phrases)}."


def describe_differences(table: pd.DataFrame, joint_rows: pd.DataFrame) -> list[str]:
    """State how far two fits to the same data differ beyond Monte Carlo error, largest first.

    `table` and `joint_rows` are the two results of `split_joint_row`.
    """
    differs = classify_differences(table)
    sentences = []
    for column, quantity, unit, sizes in (
        ("shift", "mean is shifted by", "reference SDs", table["shift"].abs()),
        ("sd_ratio", "SD is", "times the reference's", _fold_ratios(table["sd_ratio"])),
    ):
        order = (-sizes.to_numpy()).argsort(kind="stable")
        rows = table.iloc[order[differs[column].to_numpy()[order]]]
        # The unit is stated once, with the first value.
        items = [
            f"{format_estimate(value, mcse)}{f' {unit}' * (position == 0)} for {label}"
            for position, (label, value, mcse) in enumerate(
                rows[[column, f"mcse_{column}"]].itertuples()
            )
        ]
        if items:
            listed = format_names(items, MAX_NAMED_PARAMETERS)
            sentences.append(f"Beyond Monte Carlo error, the {quantity} {listed}.")
    is_tested = differs["is_tested"].to_numpy()
    moments_differ = (differs["shift"] | differs["sd_ratio"]).to_numpy()
    if not is_tested.all():
        labels = format_names(table.index[~is_tested], MAX_NAMED_PARAMETERS)
        sentences.append(
            f"There is no verdict on the mean and SD of {labels}: a fit failed its checks, or an "
            "SD is zero, infinite or dominated by a few draws."
        )
    if is_tested.any() and not moments_differ.any():
        scope = format_count(int(is_tested.sum()), "parameter")
        sentences.append(f"The means and SDs agree within Monte Carlo error for {scope}.")
    # A row is named only for a difference that no earlier sentence reports.
    unequal = table[mark_unequal_distributions(table) & ~moments_differ]
    if unequal.empty and not moments_differ.any():
        unequal = joint_rows[mark_unequal_distributions(joint_rows)]
    if not unequal.empty:
        labels = format_names(unequal.sort_values("compat").index, MAX_NAMED_PARAMETERS)
        sentences.append(
            f"The distributions differ for {labels}: compat is below 100 beyond Monte Carlo error."
        )
    return sentences


def _fold_ratios(ratios: pd.Series) -> pd.Series:
    """Return the larger of each ratio and its reciprocal."""
    return ratios.where(ratios >= 1, 1 / ratios)
