"""The table of scenarios in a result: true values, design, drift, and whether each is null."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pymc_compat._typing import ArrayMapping, FloatArray
from pymc_compat.borrowing.decisions import Statement
from pymc_compat.borrowing.scalars import ScalarIndex
from pymc_compat.operating.scenarios import DRIFT_KEY, Scenario
from pymc_compat.operating.trials import ScenarioTrials

# The columns that `tabulate_scenarios` computes, other than the drift.
COMPUTED_COLUMNS = ("truth", "null", "assurance")


def tabulate_scenarios(
    scenarios: Mapping[Any, Scenario],
    trials: Mapping[Any, ScenarioTrials],
    truths: Mapping[Any, FloatArray],
    scalar_index: ScalarIndex,
    statement: Statement | None,
) -> pd.DataFrame:
    """Return each scenario's scalars, the mean of its `truths`, and whether its claim is false."""
    rows = []
    for name, scenario in scenarios.items():
        truth = trials[name].truth
        labels = [
            x for variable in scenario.truth for x in scalar_index.labels_by_variable[variable]
        ]
        elements = scalar_index.select(labels).extract(truth)
        row: dict[str, Any] = {label: _compute_mean(x) for label, x in elements.items()}
        row |= {key: values.item() for key, values in scenario.data.items() if values.size == 1}
        row |= {} if scenario.drift is None else {DRIFT_KEY: scenario.drift}
        row["truth"] = _compute_mean(truths[name])
        if statement:
            values = scalar_index.select(statement.labels).extract(truth)
            arrays = np.broadcast_arrays(*values.values())
            # For a continuous parameter, >= and > give the same decisions, so the margin is null.
            strict = statement.exclude_boundaries(scalar_index.discrete_labels)
            claims = strict.evaluate_claims(dict(zip(values, arrays, strict=True)))
            row["null"] = not claims.all(axis=0).any()
        rows.append(row)
    table = pd.DataFrame(rows, pd.Index(list(scenarios), name="scenario"))
    is_random = [bool(scenario.random_values) for scenario in scenarios.values()]
    return table.assign(assurance=is_random) if any(is_random) else table


def tabulate_designs(
    scenarios: Mapping[Any, Scenario], names: Iterable[str], defaults: ArrayMapping
) -> pd.DataFrame:
    """Describe, as text, those of the data `names` that differ between scenarios."""
    columns = {}
    for name in names:
        arrays = [np.asarray(x.data.get(name, defaults[name]), float) for x in scenarios.values()]
        codes, distinct = pd.factorize(np.array([array.tobytes() for array in arrays], object))
        if len(distinct) > 1:
            columns[name] = list(map(_describe_array, arrays, codes, strict=True))
    return pd.DataFrame(columns, pd.Index(list(scenarios), name="scenario"))


def _describe_array(array: FloatArray, code: int) -> str:
    if array.size > 3:
        return f"variant {code + 1}"
    text = ", ".join(f"{value:.10g}" for value in array.flat)
    return text if array.size == 1 else f"[{text}]"


def _compute_mean(values: FloatArray) -> float:
    # The mean of a constant array could differ from the constant by rounding.
    return float(values.mean() if np.ptp(values) else values[0])
