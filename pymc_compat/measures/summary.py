"""The summary table: every measure for every scalar parameter.

`summary` matches the inputs' parameters by name and label, and computes each row in these steps:

1. `tabulate_parameters` splits the parameters into chunks, and `Parameter.fit_chunk` estimates each
   one's CDF and density in each input (`numerics.density.univariate.estimation`).
   `Parameter.get_marginal` returns that marginal, after classifying any tied draws.
2. `Diagnoser` checks each of these marginals.
3. `Parameter.compute_chunk_probabilities` finds one marginal's nested HPD regions, and the
   probability that another puts in them, in each half-sample replicate (`numerics.hpd.regions`).
4. The ``compute_*_columns`` functions turn those probabilities (`numerics.hpd.statistics`) and the
   marginals (`numerics.conflict`, `numerics.entropy`) into estimates and Monte Carlo standard
   errors (MCSEs), and append their own diagnoses.

The table holds no verdict: its display and the report derive one with `measures.verdicts`.
"""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from pymc_compat._diagnostics import Diagnosis, combine_diagnoses
from pymc_compat._typing import Columns, FloatArray
from pymc_compat._validation import (
    require_inputs,
    validate_alpha,
    validate_cell_probabilities,
    validate_choice,
    validate_number,
)
from pymc_compat.backend.sampling.chains import DIVERGENCES
from pymc_compat.errors import InputError
from pymc_compat.inputs.matched import MatchedInputs
from pymc_compat.inputs.matching import Selection, match_inputs
from pymc_compat.inputs.source import Source
from pymc_compat.measures.marginal.columns import (
    build_diagnosis_column,
    compute_compatibility_columns,
    compute_fsae_columns,
    compute_gain_columns,
)
from pymc_compat.measures.marginal.conflict import build_same_data_columns, compute_conflict_columns
from pymc_compat.measures.marginal.diagnosis import Diagnoser
from pymc_compat.measures.marginal.effect_sizes import (
    build_moment_columns,
    compute_effect_size_columns,
    estimate_chunk_moments,
)
from pymc_compat.measures.marginal.parameters import Parameter, tabulate_parameters
from pymc_compat.measures.same_data import SAME_DATA, resolve_same_data
from pymc_compat.measures.settings import record_inputs
from pymc_compat.measures.summary_inputs import assign_roles, format_labels
from pymc_compat.measures.summary_table import SummaryTable, resolve_round_to
from pymc_compat.measures.verdicts import FAILED_CHECKS, list_failed_sources
from pymc_compat.numerics.hpd.statistics import compute_region_levels

COLUMN_SUFFIXES = {"reference": "_ref", "other": "_other", "pooled": "_pooled"}
# More parameters than this take over about two seconds, and get a progress bar by default.
PROGRESS_BAR_THRESHOLD = 5000


def summary(
    reference: Any,
    other: Any = None,
    *,
    pooled: Any = None,
    n_cells: int = 10,
    alpha: float | None = None,
    k: float = 1,
    joint: bool = False,
    same_data: bool | Literal["auto"] = "auto",
    rename: Mapping[str, str] | None = None,
    var_names: str | Sequence[str] | None = None,
    filter_vars: str | None = None,
    group: str = "posterior",
    coords: Mapping[str, Any] | None = None,
    sample_dims: Hashable | Sequence[Hashable] | None = None,
    fmt: str = "wide",
    round_to: int | str | None = "auto",
    labeller: Any = None,
    progressbar: bool | None = None,
) -> Any:
    """Tabulate whether two fits agree, what pooling them gains, and their entropies.

    The columns follow from which fits are given; :doc:`/columns` says how to read each. Parameters
    are matched by name and label. Variables that are in one fit only, or that have a value per
    observation, are left out and named in the display.

    Parameters
    ----------
    reference : DataTree, Dataset, DataArray, dict, DataFrame, array, path, Fit or distribution
        The fit that the others are compared with. Arrays are (draw,) or (chain, draw, ...).
        ``{name: fit, name: fit}`` gives the reference and `other`, with names for the display.
    other : the same, optional
        A fit to independent data or, with `same_data`, another fit to the reference's data.
    pooled : the same, optional
        A fit to the reference's data and more.
    n_cells : int, default 10
        The number K of cells.
    alpha : float, optional
        The level that decides the sign of the gain; 1/K by default.
    k : float, default 1
        The order of the FSAE.
    joint : bool, default False
        Add a row for `var_names`, or else the common free variables, taken together.
    same_data : "auto" or bool
        Whether the reference and `other` (or else `pooled`) are fits to the same data, as when
        two samplers or two priors are compared. ``compat_expected`` is then 100, ``conflict_p``
        is NaN, and the display says how far the means and SDs differ beyond Monte Carlo error.
        "auto" is true if `other` has the reference's ``observed_data``, unless independent
        studies could share these values by chance or by design.
    rename : dict, optional
        New names for variables or dimensions, applied to whichever fit has the old ones.
    var_names : str or list of str, optional
        The variables to include or, with a leading ``~``, to exclude.
    filter_vars : {None, "like", "regex"}
        Read `var_names` as substrings or as regular expressions.
    group : str, default "posterior"
    coords : dict, optional
        The labels to keep along each dimension.
    sample_dims : str or list of str, optional
        The dimensions that index draws; ``rcParams["data.sample_dims"]`` by default.
    fmt : {"wide", "long", "xarray"}
        A row per parameter, a row per parameter and statistic, or a Dataset like the input with
        the statistics along ``summary`` and each variable's diagnosis as a coordinate.
    round_to : "auto", "none", None, int or str such as "3g"
        Decimals or significant digits of the wide table's display, ``to_latex`` and
        ``to_markdown``; -1 rounds to tens. None is ``rcParams["stats.round_to"]``, and so is
        "auto" if you have changed that setting. Values are never rounded.
    labeller : ArviZ labeller, optional
        Makes the row labels of the wide and the long table.
    progressbar : bool, optional
        By default there is one for more than 5,000 parameters.

    Returns
    -------
    DataFrame or Dataset
        Its ``attrs`` record what was compared and with which settings.

    See Also
    --------
    compatibility, information_gain, fsae

    Examples
    --------
    >>> import pymc_compat as pc
    >>> from scipy import stats
    >>> table = pc.summary(stats.norm(0, 1), stats.norm(1, 1), pooled=stats.norm(0.5, 0.5**0.5))
    >>> table.loc["x", ["compat", "compat_expected", "conflict_p", "gain"]].astype(float).round(1)
    compat             94.1
    compat_expected    94.9
    conflict_p          0.5
    gain                0.7
    Name: x, dtype: float64
    """
    probs = validate_cell_probabilities(n_cells)
    alpha, k = validate_alpha(alpha, probs), validate_number(k, "k")
    validate_choice("fmt", fmt, ("wide", "long", "xarray"))
    round_to = resolve_round_to(round_to)
    selection = Selection(var_names, filter_vars, group, coords, sample_dims, rename)
    fits, names = assign_roles(reference, other, pooled)
    matched = match_inputs(require_inputs(reference=fits["reference"]) | fits, selection)
    labels = matched.labels if labeller is None else _format_row_labels(matched, labeller, fmt)
    if joint and "joint" in labels:
        raise InputError(
            "joint=True adds a row labelled 'joint', and a parameter has that label. Pass "
            "rename={'joint': ...} or var_names='~joint'."
        )

    has_same_data, same_data_notes = resolve_same_data(same_data, matched)
    settings: dict[str, Any] = {
        "inputs": {name: _describe_source(source) for name, source in matched.sources.items()},
        "n_cells": int(n_cells),
        "alpha": alpha,
        "k": k,
        **record_inputs(matched, selection),
        "round_to": round_to,
        "same_data": has_same_data,
    }
    settings["notes"] += same_data_notes
    if names:
        settings["names"] = names
    if labeller is not None:
        settings["original_labels"] = dict(zip(labels, matched.labels, strict=True))
    joint_row = None
    if joint:
        from pymc_compat.measures.joint.measures import compute_joint_summary_row

        joint_row, settings["joint"] = compute_joint_summary_row(
            matched, selection, probs, alpha, k
        )
    columns = _compute_marginal_columns(matched, probs, alpha, k, has_same_data, progressbar)
    if joint_row is not None:
        labels = [*labels, "joint"]
        joint_row = _complete_joint_row(joint_row, columns["diagnosis"], matched, has_same_data)
        columns = {
            name: np.append(values, np.array([joint_row.get(name, np.nan)], dtype=values.dtype))
            for name, values in columns.items()
        }
    table = pd.DataFrame(
        {name: pd.Series(values, dtype=values.dtype) for name, values in columns.items()}
    ).set_axis(labels)

    if fmt == "xarray":
        return _to_dataset(matched, table, settings)
    result = SummaryTable(table) if fmt == "wide" else _to_long_table(table)
    result.attrs = settings | {"columns": list(table.columns)}
    return result


def _format_row_labels(matched: MatchedInputs, labeller: Any, fmt: str) -> list[str]:
    if fmt == "xarray":
        raise InputError("labeller makes row labels, and fmt='xarray' has no rows.")
    labels = format_labels(matched, labeller)
    if repeated := [label for label, count in Counter(labels).items() if count > 1]:
        raise InputError(f"labeller gives several parameters the label {repeated[0]!r}.")
    return labels


def _compute_marginal_columns(
    matched: MatchedInputs,
    probs: FloatArray,
    alpha: float,
    k: float,
    has_same_data: bool,
    progressbar: bool | None,
) -> Columns:
    """Return every column, with one value per scalar parameter."""
    second = _get_second_input(matched)
    # With alpha among the levels, the gain reuses the regions that the compatibility cached.
    levels = compute_region_levels(probs, alpha)
    diagnose = Diagnoser(matched)

    def compute_columns(chunk: list[Parameter]) -> Columns:
        diagnoses = diagnose(chunk, ["reference", second] if second else [])
        columns: Columns = {}
        moments = {}
        if second:
            columns |= compute_compatibility_columns(chunk, ("reference", second), probs, levels)
            moments = {name: estimate_chunk_moments(chunk, name) for name in matched.sources}
            effect_sizes = compute_effect_size_columns(moments, diagnoses, second)
            if has_same_data:
                columns |= build_same_data_columns(diagnoses)
            else:
                columns |= compute_conflict_columns(
                    chunk, diagnoses, second, len(probs), effect_sizes
                )
            columns |= effect_sizes
        if "pooled" in matched.sources:
            columns |= compute_gain_columns(chunk, diagnoses, probs, alpha)
        for name in matched.sources:
            columns |= compute_fsae_columns(
                chunk, diagnoses, name, f"fsae{COLUMN_SUFFIXES[name]}", k
            )
        for name, estimates in moments.items():
            columns |= build_moment_columns(estimates, COLUMN_SUFFIXES[name])
        return columns | build_diagnosis_column(diagnoses)

    parameter_count = len(matched.labels)
    if not (parameter_count > PROGRESS_BAR_THRESHOLD if progressbar is None else progressbar):
        return tabulate_parameters(matched, compute_columns)
    from pymc_compat._progress import show_progress

    with show_progress("Parameters", True) as progress:
        progress.add_to_total(parameter_count)
        return tabulate_parameters(matched, compute_columns, progress.advance)


def _get_second_input(matched: MatchedInputs) -> str | None:
    """Return the input that compatibility, conflict and effect sizes are measured against."""
    return next((name for name in ("other", "pooled") if name in matched.sources), None)


def _complete_joint_row(
    row: Columns,
    marginal_diagnoses: Sequence[Diagnosis],
    matched: MatchedInputs,
    has_same_data: bool,
) -> Columns:
    """Apply to the joint row what holds for whole fits: failed checks, and having the same data."""
    from pymc_compat.measures.joint.conflict import CONFLICT_CODES

    fit_diagnosis = Diagnosis(
        item
        for diagnosis in marginal_diagnoses
        for item in diagnosis.diagnostics
        if item.code in (DIVERGENCES, FAILED_CHECKS, SAME_DATA)
    )
    row_diagnosis = Diagnosis(
        item
        for item in row["diagnosis"].diagnostics
        if not (has_same_data and item.code in CONFLICT_CODES)
    )
    row = row | {"diagnosis": combine_diagnoses([fit_diagnosis, row_diagnosis])}
    has_failed = {"reference", _get_second_input(matched)} & {*list_failed_sources(fit_diagnosis)}
    if has_failed or has_same_data:
        row |= {"conflict_p": np.nan, "mcse_conflict_p": np.nan}
    return row | {"compat_expected": 100.0} if has_same_data else row


def _describe_source(source: Source) -> str:
    if source.draws is None:
        return "exact"
    sizes = source.draws.sizes
    return f"{sizes['chain']} x {sizes['draw']} {'weighted ' * (source.weights is not None)}draws"


def _to_long_table(table: pd.DataFrame) -> pd.DataFrame:
    values = table.drop(columns="diagnosis")
    statistic_count = values.shape[1]
    index = pd.Index(np.tile(values.columns, len(table)), name="summary")
    return pd.DataFrame(
        {
            "parameter": table.index.repeat(statistic_count),
            "value": values.to_numpy().ravel(),
            "diagnosis": table["diagnosis"].repeat(statistic_count).set_axis(index),
        },
        index=index,
    )


def _to_dataset(
    matched: MatchedInputs, table: pd.DataFrame, settings: dict[str, Any]
) -> xr.Dataset:
    parameter_count = len(matched.labels)
    statistics = table.drop(columns="diagnosis")
    values, texts = statistics.to_numpy(), table["diagnosis"].to_numpy(dtype=str)
    dataset = matched.to_dataset(values[:parameter_count].T, ("summary",))
    diagnoses = matched.to_dataset(texts[:parameter_count])
    if len(table) > parameter_count:
        dataset["joint"], diagnoses["joint"] = ("summary", values[-1]), texts[-1]
    coords = {f"{name}_diagnosis": array.variable for name, array in diagnoses.items()}
    # netCDF attributes cannot be nested or Boolean.
    attrs = {
        name: value if type(value) in (int, float) else str(value)
        for name, value in settings.items()
    }
    return dataset.assign_coords(coords | {"summary": list(statistics.columns)}).assign_attrs(attrs)
