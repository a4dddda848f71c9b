"""The compatibility, gain and FSAE columns of the summary, for a chunk of scalar parameters."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from pymc_compat._diagnostics import (
    UNCERTAIN_GAIN_SIGN,
    combine_diagnoses,
    to_diagnosis,
    to_diagnosis_array,
)
from pymc_compat._typing import Columns, FloatArray
from pymc_compat.measures.marginal.diagnosis import ChunkDiagnoses, find_constant_parameters
from pymc_compat.measures.marginal.parameters import Parameter
from pymc_compat.numerics.entropy.log_density_distribution import ScalarEstimate
from pymc_compat.numerics.entropy.marginal_distribution import build_marginal_distribution
from pymc_compat.numerics.hpd import statistics
from pymc_compat.numerics.hpd.exact_distribution import ExactDistribution


def compute_compatibility_columns(
    chunk: Sequence[Parameter],
    pair: tuple[str, str],
    probs: FloatArray,
    levels: FloatArray,
    directed: bool = False,
    method: str = "auto",
) -> Columns:
    """Return ``compat`` and its MCSE: the mean of both directions of `pair`, unless `directed`."""
    directions = [pair] if directed else [pair, pair[::-1]]
    masses = [
        Parameter.compute_chunk_probabilities(chunk, *direction, levels, method)
        for direction in directions
    ]
    estimate = statistics.estimate_compatibility(probs, *masses)
    is_constant = find_constant_parameters(chunk, *pair)
    return {
        "compat": np.where(is_constant, np.nan, estimate.value),
        "mcse_compat": np.where(is_constant, np.nan, estimate.mcse),
    }


def compute_gain_columns(
    chunk: Sequence[Parameter],
    diagnoses: ChunkDiagnoses,
    probs: FloatArray,
    alpha: float,
    method: str = "auto",
    pair: tuple[str, str] = ("reference", "pooled"),
) -> Columns:
    """Return ``gain`` and its MCSE, and append an uncertain sign to `diagnoses`."""
    levels = statistics.compute_region_levels(probs, alpha)
    masses = Parameter.compute_chunk_probabilities(chunk, *pair, levels, method)
    estimate = statistics.estimate_gain(probs, alpha, masses)
    is_constant = find_constant_parameters(chunk, *pair)
    for index in np.flatnonzero(~estimate.is_sign_certain & ~is_constant):
        diagnoses[index].append(UNCERTAIN_GAIN_SIGN())
    return {
        "gain": np.where(is_constant, np.nan, estimate.value),
        "mcse_gain": np.where(is_constant, np.nan, estimate.mcse),
    }


def compute_fsae_columns(
    chunk: Sequence[Parameter], diagnoses: ChunkDiagnoses, source: str, column: str, k: float
) -> Columns:
    """Return the FSAE of order `k` of one input and its MCSE, and append to `diagnoses`."""
    estimates = [_estimate_fsae(parameter, source, k) for parameter in chunk]
    for row, estimate in zip(diagnoses, estimates, strict=True):
        if estimate.diagnosis:
            row.append(to_diagnosis(estimate.diagnosis).with_context(f" in {source}"))
    return {
        column: [estimate.value for estimate in estimates],
        f"mcse_{column}": [estimate.mcse for estimate in estimates],
    }


def build_diagnosis_column(diagnoses: ChunkDiagnoses) -> Columns:
    """Return the ``diagnosis`` column, with the diagnoses of each parameter combined."""
    return {"diagnosis": to_diagnosis_array(map(combine_diagnoses, diagnoses))}


def _estimate_fsae(parameter: Parameter, source: str, k: float) -> ScalarEstimate:
    marginal = parameter.get_marginal(source)
    if isinstance(marginal, ExactDistribution):
        return _compute_exact_fsae(marginal.distribution, k)
    return build_marginal_distribution(marginal).compute_gfsae(k, k)


# Cached because one SciPy distribution may be compared with every parameter of a fit.
@lru_cache(maxsize=8)
def _compute_exact_fsae(distribution: Any, k: float) -> ScalarEstimate:
    from pymc_compat.numerics.entropy.exact_entropy import (
        ExactLogDensityDistribution,
        build_exact_moments,
    )

    return ExactLogDensityDistribution(build_exact_moments(distribution)).compute_gfsae(k, k)
