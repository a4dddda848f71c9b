"""Group trials into batches, so that data which recur in a design are analysed once."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from pymc_compat._random import derive_child_seed
from pymc_compat._typing import ArrayDict, FloatArray, IntArray
from pymc_compat.operating.analysis import Batch
from pymc_compat.operating.designs import Design
from pymc_compat.operating.outcomes import Outcomes
from pymc_compat.operating.trials import ScenarioTrials

# A batch is the unit of parallel work and of checkpoints. It must be large enough to amortize the
# overhead of the engine, which is relatively greater for the few counts of an enumeration.
SIMULATION_BATCH_SIZE, ENUMERATION_BATCH_SIZE = 128, 1024
# The key of the child seed; see `trials`.
ANALYSIS_SEED_KEY = 1


@dataclass(frozen=True, eq=False)
class Schedule:
    """The batches of a run. They depend on its trials only, and never on the executor.

    Attributes
    ----------
    batches : sequence of Batch
    first_batches : sequence of int
        The first batch of each scenario, or of each design in an enumeration.
    trial_indices : dict of arrays
        By scenario, the index of each of its trials in the concatenation of the batches.
    """

    batches: Sequence[Batch]
    first_batches: Sequence[int]
    trial_indices: Mapping[Any, IntArray]

    def build_table(self, outcomes: Sequence[Outcomes], rule_names: Sequence[str]) -> pd.DataFrame:
        """Return a row for every scenario, rule and trial, from the outcomes of each batch."""
        batch_indices = np.repeat(np.arange(len(outcomes)), list(map(len, outcomes)))
        distinct = np.concatenate(outcomes)
        batch_fits = len(outcomes) + np.arange(len(distinct))
        fits = np.where(distinct["shared"], batch_indices[:, None], batch_fits[:, None])
        indices = list(self.trial_indices.values())
        columns, rule_count = np.arange(len(rule_names)), len(rule_names)
        codes = np.hstack(
            [
                np.reshape(np.meshgrid(code, columns, np.arange(len(rows)), indexing="ij"), (3, -1))
                for code, rows in enumerate(indices)
            ]
        )
        # Levels in the order given count as sorted, so pandas looks rows up without a warning.
        levels = [list(self.trial_indices), list(rule_names), range(max(map(len, indices)))]
        index = pd.MultiIndex(levels, list(codes), names=["scenario", "rule", "trial"])
        selection = np.concatenate([np.tile(rows, rule_count) for rows in indices]), codes[1]
        return pd.DataFrame(distinct[selection], index).assign(fit=fits[selection])


def create_schedule(
    trials: Mapping[Any, ScenarioTrials],
    designs: Sequence[Design],
    truths: Mapping[Any, FloatArray] | None,
    batch_size: int,
    seed: int,
) -> Schedule:
    """Batch the distinct trials in order of first occurrence.

    `truths`, the target's true values, are given for an enumeration. Its scenarios overlap so much
    that the batches span a design; otherwise each batch has the trials of one scenario.
    """
    design_indices = {name: i for i, design in enumerate(designs) for name in design.scenario_names}
    groups = [[name] for name in trials] if truths is None else [x.scenario_names for x in designs]
    known: dict[tuple[int, bytes], int] = {}
    trial_indices, new_data = {}, []
    for names in groups:
        parts = []
        for name in names:
            known_count, keys = len(known), _hash_rows(trials[name].data)
            indices = [known.setdefault((design_indices[name], key), len(known)) for key in keys]
            trial_indices[name] = np.array(indices)
            distinct, rows = np.unique(indices, return_index=True)
            parts.append(
                {k: x[rows[distinct >= known_count]] for k, x in trials[name].data.items()}
            )
        new_data.append({key: np.concatenate([part[key] for part in parts]) for key in parts[0]})

    names = list(trials)
    scenario_columns = np.repeat(np.arange(len(names)), [len(x.weights) for x in trials.values()])
    weights = csr_array(
        (
            np.concatenate([x.weights for x in trials.values()]),
            (np.concatenate([trial_indices[name] for name in names]), scenario_columns),
        )
    )
    true_values = None if truths is None else np.array([truths[name][0] for name in names])
    batches: list[Batch] = []
    first_batches, offset = [], 0
    for (name, *_), data in zip(groups, new_data, strict=True):
        design, count = design_indices[name], len(next(iter(data.values())))
        first_batches += [len(batches)] if count else []
        for start in range(0, count, batch_size):
            inputs = designs[design].create_inputs(
                {key: values[start : start + batch_size] for key, values in data.items()}
            )
            block = weights[offset : offset + len(inputs)].toarray()
            block = block.max(axis=1, keepdims=True) if truths is None else block
            batch_seed = derive_child_seed(seed, ANALYSIS_SEED_KEY, len(batches))
            batches.append(Batch(design, inputs, block, true_values, batch_seed))
            offset += len(inputs)
    return Schedule(batches, first_batches, {name: trial_indices[name] for name in names})


def _hash_rows(data: ArrayDict) -> list[bytes]:
    rows = np.hstack([values.reshape(len(values), -1) for values in data.values()], dtype=float)
    return [hashlib.blake2b(row.tobytes(), digest_size=16).digest() for row in rows]
