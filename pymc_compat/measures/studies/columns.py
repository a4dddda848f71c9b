"""The compatibility columns of a comparison of many studies, for one scalar parameter."""

from collections.abc import Sequence

import numpy as np

from pymc_compat._typing import BoolArray, Columns, FloatArray
from pymc_compat.measures.marginal.columns import compute_compatibility_columns
from pymc_compat.measures.marginal.diagnosis import find_constant_parameters
from pymc_compat.measures.marginal.parameters import Parameter
from pymc_compat.numerics.batch_means import N_BATCHES, compute_standard_error
from pymc_compat.numerics.hpd import statistics


def compute_pairwise_columns(
    parameter: Parameter, names: Sequence[str], probs: FloatArray, weights: FloatArray
) -> Columns:
    """Return the matrix of M, its summaries, and each study's mean M with the others."""
    return summarize_pairs(*_compute_compatibility_matrix(parameter, names, probs), weights)


def summarize_pairs(
    compat: FloatArray, mcse: FloatArray, influences: FloatArray, weights: FloatArray
) -> Columns:
    """Return the columns of `compute_pairwise_columns`, given the matrix and its errors."""
    study_count = len(compat)
    upper = np.triu_indices(study_count, 1)
    pair_values, pair_mcses = compat[upper], mcse[upper]

    def average_pairs(pair_weights: FloatArray) -> tuple[float, float]:
        # Pairs that share a study have correlated errors, so their influences are summed. Those
        # omit the error due to empty cells; the MCSE of independent pairs is a lower bound.
        pair_weights = pair_weights / pair_weights.sum()
        error = max(
            np.linalg.norm(pair_weights @ influences[upper]),
            np.linalg.norm(pair_weights * pair_mcses),
        )
        return float(pair_weights @ pair_values), float(error)

    # Each statistic is a weighted mean over pairs.
    pair_count, ranks = len(pair_values), np.argsort(np.argsort(pair_values))
    weights_by_statistic = {
        "min": ranks == 0,
        "max": ranks == pair_count - 1,
        "mean": np.ones(pair_count),
        "median": np.abs(ranks - (pair_count - 1) / 2) < 1,
        "weighted_mean": np.outer(weights, weights)[upper],
    }
    columns: Columns = {"compat": compat, "mcse_compat": mcse}
    for name, pair_weights in weights_by_statistic.items():
        columns[name], columns[f"mcse_{name}"] = average_pairs(np.asarray(pair_weights, float))

    row_sum_mcse = np.maximum(
        compute_standard_error(influences.sum(axis=1)), compute_standard_error(mcse)
    )
    columns["compat_mean"] = (compat.sum(axis=1) - 100) / (study_count - 1)
    columns["mcse_compat_mean"] = row_sum_mcse / (study_count - 1)
    return columns


def compute_rest_columns(
    parameter: Parameter, rest_names: dict[str, str], probs: FloatArray, is_failed: BoolArray
) -> Columns:
    """Return M of each study with the input that pools the other studies, and the mean of those."""
    levels = statistics.compute_region_levels(probs)
    rows = [
        compute_compatibility_columns([parameter], pair, probs, levels)
        for pair in rest_names.items()
    ]
    compat, mcse = (np.concatenate([row[key] for row in rows]) for key in ("compat", "mcse_compat"))
    compat[is_failed] = mcse[is_failed] = np.nan
    return average_rest_columns(compat, mcse)


def average_rest_columns(compat: FloatArray, mcse: FloatArray) -> Columns:
    """Return each study's M with the rest, and their mean."""
    return {
        "compat_rest": compat,
        "mcse_compat_rest": mcse,
        "rest_mean": compat.mean(),
        "mcse_rest_mean": compute_standard_error(mcse) / len(mcse),
    }


def _compute_compatibility_matrix(
    parameter: Parameter, names: Sequence[str], probs: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return M, its MCSE and its batch influences for each pair of studies."""
    study_count, levels = len(names), statistics.compute_region_levels(probs)
    compat, mcse = np.full((study_count, study_count), 100.0), np.zeros((study_count, study_count))
    influences = np.zeros((study_count, study_count, N_BATCHES))
    for row, name in enumerate(names[:-1]):
        later = slice(row + 1, None)
        estimate = statistics.estimate_compatibility(
            probs,
            statistics.stack_region_probabilities(
                [parameter.compute_region_masses(name, other, levels) for other in names[later]]
            ),
            statistics.stack_region_probabilities(
                [parameter.compute_region_masses(other, name, levels) for other in names[later]]
            ),
        )
        compat[row, later] = compat[later, row] = estimate.value
        mcse[row, later] = mcse[later, row] = estimate.mcse
        influences[row, later] = influences[later, row] = estimate.influences
    is_constant = np.concatenate([find_constant_parameters([parameter], name) for name in names])
    for table in (compat, mcse, influences):
        table[is_constant] = table[:, is_constant] = np.nan
    return compat, mcse, influences
