"""Balanced half-sample replicates of an estimate (McCarthy 1969, Rev. Int. Stat. Inst. 37:239).

Replicate r of an estimate is its value on a half sample of the batches, to first order in the batch
influences. Replicate 0 is the estimate itself. Applying a function to every replicate propagates
the error through it without linearising the function, so jumps and zero slopes are represented. For
a linear function, the error of the replicates equals the batch-means error exactly.

Replicate r takes the same batches of every input. That is valid for independent inputs, and also
for reweightings of one sample, whose errors are correlated.
"""

import numpy as np

from pymc_compat._typing import BoolArray, FloatArray
from pymc_compat.numerics.batch_means import N_BATCHES

N_REPLICATES = N_BATCHES


def _create_hadamard_matrix() -> FloatArray:
    """Use Paley's construction, whose rows are not periodic as chains and folds of batches are."""
    prime = N_BATCHES - 1
    residues = np.arange(prime)
    is_square = np.isin((residues - residues[:, None]) % prime, residues[1:] ** 2 % prime)
    return np.pad(np.where(is_square, 1.0, -1.0), (1, 0), constant_values=1.0)


# Shape (replicate, batch): +1 if the half sample contains the batch, else -1. Row 0 is zero.
HALF_SAMPLE_SIGNS = _create_hadamard_matrix() * (np.arange(N_REPLICATES) > 0)[:, None]
# A stratified uniform variate for each replicate, which selects among competing hypotheses. The
# estimate has the median, so it follows the more probable of two.
SELECTION_VARIATES = np.append(0.5, (np.arange(N_REPLICATES - 1) + 0.5) / (N_REPLICATES - 1))


def compute_deviations(influences: FloatArray) -> FloatArray:
    """Map influences (..., n, N_BATCHES) to the replicates' deviations (..., N_REPLICATES, n)."""
    return HALF_SAMPLE_SIGNS @ influences.mT


def create_replicates(estimates: FloatArray, influences: FloatArray) -> FloatArray:
    """Return replicates (..., N_REPLICATES, n) of estimates (..., n) with their influences."""
    return estimates[..., None, :] + compute_deviations(influences)


def compute_influences(replicates: FloatArray) -> FloatArray:
    """Invert `create_replicates`: map (..., N_REPLICATES, n) to (..., n, N_BATCHES)."""
    deviations = replicates - replicates[..., :1, :]
    return deviations.mT @ (HALF_SAMPLE_SIGNS / N_REPLICATES)


def compute_replicate_error(replicates: FloatArray) -> FloatArray:
    """Return the standard error of row 0 of `replicates`, which has N_REPLICATES rows."""
    deviations = (replicates - replicates[0]).T
    return np.asarray(np.sqrt(np.vecdot(deviations, deviations) / N_REPLICATES).T)


def select_replicates(probability: float) -> BoolArray:
    """Mark, in a column, the share `probability` of the replicates: those under a hypothesis."""
    return np.asarray(probability > 1 - SELECTION_VARIATES[:, None])
