"""Compare each group of rows of one model with the rest."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from pymc_compat._diagnostics import combine_diagnoses, to_diagnosis_array
from pymc_compat._progress import show_progress
from pymc_compat._random import derive_root_seed, get_recorded_seed
from pymc_compat._typing import RandomSeed
from pymc_compat._validation import validate_cell_probabilities
from pymc_compat.backend.grouped.labels import GroupLabels, parse_group_labels
from pymc_compat.backend.sampling.chains import SamplerSettings
from pymc_compat.errors import InputError
from pymc_compat.measures.groups.analysis import GroupAnalysis, GroupResult
from pymc_compat.measures.groups.columns import COLUMNS
from pymc_compat.measures.groups.conflict import adjust_by_holm
from pymc_compat.measures.groups.elements import Elements, select_elements
from pymc_compat.measures.groups.full_fit import fit_all_rows
from pymc_compat.measures.groups.refits import Refitter
from pymc_compat.measures.groups.result import GroupComparison
from pymc_compat.measures.groups.stepwise import classify_groups

# Each group keeps a weight for every draw, which is 64 kB by default.
MAX_GROUPS = 10_000


def compare_groups(
    model: Any,
    by: str | Mapping[str, Any] | Collection[Hashable],
    *,
    idata: Any = None,
    var_names: str | Sequence[str] | None = None,
    n_cells: int = 10,
    draws: int = 1000,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
    executor: Executor | None = None,
) -> GroupComparison:
    """Find which groups of rows conflict with the rest, and what each adds to them.

    Three posteriors are compared for each group: given the group alone, given the rest, and given
    all rows. The rest's comes from reweighting the full posterior, or from a refit if the weights
    fail their checks. A parameter that only one group informs, such as its effect in a
    hierarchical model, is compared with its prediction from the rest.

    The tests of shared parameters lose power where the prior dominates a group's own posterior.

    Parameters
    ----------
    model : pymc.Model or bambi.Model
    by : dict, str or array-like
        ``{observed name: one label per row}``; a single label applies to all rows. With one
        observed variable, the labels alone suffice. For a Bambi model or one of `models`, it may be
        the name of a column. Observed variables without labels always belong to the rest, and
        Potentials without labels to the prior.
    idata : DataTree, optional
        A fit of `model`, to reweight. If it fails its checks, or its draws do not match the model's
        density, the model is fitted again. With 16 groups or more, it is the starting point for
        draws that resolve small gains better.
    var_names : str or sequence of str, optional
        The variables of the summary. They do not affect a group's ``conflict_p``. By default, the
        free variables and those Deterministics that do not outnumber them, except auxiliary
        variables such as Bambi's offsets.
    n_cells : int, default 10
        The number K of equally probable cells.
    draws : int, default 1000
        Each new fit is worth about four chains of this many independent draws.
    random_seed : int or Generator, optional
    progressbar : bool, default True
    executor : concurrent.futures.Executor, optional
        Runs the refits that the inference engine makes. The result does not depend on it.

    Returns
    -------
    GroupComparison

    References
    ----------
    Marshall and Spiegelhalter (2007), Bayesian Analysis 2:409. Handley and Lemos (2019), Physical
    Review D 100:043504. Shi (2017), sections 4.3 and 5.2.

    Examples
    --------
    >>> import pymc as pm
    >>> import pymc_compat as pc
    >>> with pm.Model() as model:
    ...     rate = pm.Beta("rate", 1, 1)
    ...     _ = pm.Binomial("events", 100, rate, observed=[20, 22, 19, 21, 23, 45])
    >>> groups = pc.compare_groups(model, {"events": [*"ABCDEF"]}, random_seed=1, progressbar=False)
    >>> groups.by_group.query("verdict == 'conflict'").index.tolist()
    ['F']
    """
    probs, settings = validate_cell_probabilities(n_cells), SamplerSettings(draws)
    groups, seed = parse_group_labels(model, by), derive_root_seed(random_seed)
    if len(groups.labels) > MAX_GROUPS:
        raise InputError(f"by has {len(groups.labels):,} groups, and the limit is {MAX_GROUPS:,}.")
    # BLAS rounding depends on the thread count.
    with show_progress("Comparing groups", progressbar) as progress, threadpool_limits(1, "blas"):
        progress.add_to_total(len(groups.labels))
        refitter = Refitter.create(model, groups, settings, seed, executor)
        rng = np.random.default_rng(seed)
        posterior, notes = fit_all_rows(model, idata, refitter, rng)
        elements = select_elements(refitter.model, posterior.structure, var_names)
        analysis = GroupAnalysis(
            posterior, posterior.included_groups, elements, refitter, probs, rng
        )
        results = []
        for result in analysis.iterate_results():
            results.append(result)
            progress.advance()
        verdicts, diagnoses = classify_groups(analysis, results, groups.labels)
    by_group = _tabulate_groups(results, groups, elements)
    by_group.insert(4, "verdict", verdicts.map(str).to_numpy())
    methods = [str(analysis.rest.get_method(group)) for group in range(len(results))]
    by_group["method"] = methods
    by_group["diagnosis"] = pd.Series(to_diagnosis_array(diagnoses), groups.labels, dtype=object)
    return GroupComparison(
        by_group,
        {
            "n_cells": int(n_cells),
            "draws": draws,
            "random_seed": get_recorded_seed(random_seed, seed),
            "left_out": elements.left_out,
            "notes": notes,
        },
        _tabulate_parameters(results, groups, elements),
        partial(analysis.rest.build_datatree, chains=settings.chains, draws=draws, seed=seed),
    )


def _tabulate_groups(
    results: list[GroupResult], groups: GroupLabels, elements: Elements
) -> pd.DataFrame:
    p_values, mcses = np.array([result.conflict for result in results]).T
    max_shifts, parameters = zip(*(_find_max_shift(x, elements) for x in results), strict=True)
    table = pd.DataFrame(
        {
            "row_count": groups.row_counts,
            "conflict_p": p_values,
            "mcse_conflict_p": mcses,
            "conflict_p_adjusted": adjust_by_holm(p_values),
            "max_shift": max_shifts,
            "max_shift_parameter": parameters,
        }
    )
    return table.set_axis(groups.labels)


def _find_max_shift(result: GroupResult, elements: Elements) -> tuple[float, str]:
    """Return the largest absolute shift of a reported shared parameter, and its label."""
    shared = result.tables[0]
    shifts = np.where(elements.is_reported[shared.indices], np.abs(shared.columns["shift"]), np.nan)
    if np.isnan(shifts).all():
        return np.nan, ""
    row = np.nanargmax(shifts)
    return float(shifts[row]), elements.labels[shared.indices[row]]


def _tabulate_parameters(
    results: list[GroupResult], groups: GroupLabels, elements: Elements
) -> pd.DataFrame:
    """Return the reported rows, by parameter and then by group."""
    tables = [rows for result in results for rows in result.tables]
    counts = [sum(len(rows.indices) for rows in result.tables) for result in results]
    indices = np.concatenate([rows.indices for rows in tables])
    columns = {name: np.concatenate([rows.columns[name] for rows in tables]) for name in COLUMNS}
    diagnoses = to_diagnosis_array(combine_diagnoses(x) for rows in tables for x in rows.diagnoses)
    table = pd.DataFrame(columns | {"diagnosis": pd.Series(diagnoses, dtype=object)})
    table.index = pd.MultiIndex(
        [elements.labels, groups.labels],
        [indices, np.repeat(np.arange(len(results)), counts)],
        names=["parameter", "group"],
    )
    order = np.argsort(indices, kind="stable")
    table = table.iloc[order[elements.is_reported[indices[order]]]]
    return table.set_axis(table.index.remove_unused_levels())
