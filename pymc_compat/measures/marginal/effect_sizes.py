"""The means, SDs and effect sizes of the summary, for a chunk of scalar parameters."""

from collections.abc import Sequence

import numpy as np

from pymc_compat._diagnostics import DiagnosticCode, Severity
from pymc_compat._typing import Columns
from pymc_compat.measures.marginal.diagnosis import ChunkDiagnoses
from pymc_compat.measures.marginal.parameters import Parameter
from pymc_compat.numerics.batch_means import N_BATCHES, compute_standard_error
from pymc_compat.numerics.hpd.exact_distribution import ExactDistribution
from pymc_compat.numerics.moments import MomentEstimates, estimate_mean_and_sd

NO_FINITE_SD = DiagnosticCode("no_finite_sd", Severity.NOTE, "no finite SD in {source}")


def estimate_chunk_moments(chunk: Sequence[Parameter], source: str) -> MomentEstimates:
    """Return the mean and SD of each parameter in `source`."""
    if not chunk[0].is_exact(source):
        samples = [parameter.get_sample(source) for parameter in chunk]
        draws = np.array([sample.draws for sample in samples])
        return estimate_mean_and_sd(draws, samples[0].weights)
    marginals = (parameter.get_marginal(source) for parameter in chunk)
    means, sds = np.array(
        [marginal.mean_and_sd for marginal in marginals if isinstance(marginal, ExactDistribution)]
    ).T
    influences = np.zeros((len(chunk), N_BATCHES))
    return MomentEstimates(means, sds, influences, influences)


def build_moment_columns(moments: MomentEstimates, suffix: str = "") -> Columns:
    """Return the columns ``mean`` and ``sd`` and their MCSEs, with `suffix` on each name."""
    unit = np.where(np.isfinite(moments.sd), moments.sd, np.nan)
    return {
        f"mean{suffix}": moments.mean,
        f"mcse_mean{suffix}": unit * compute_standard_error(moments.mean_influences),
        f"sd{suffix}": moments.sd,
        f"mcse_sd{suffix}": unit * compute_standard_error(moments.sd_influences),
    }


def compute_effect_size_columns(
    moments: dict[str, MomentEstimates], diagnoses: ChunkDiagnoses, second: str
) -> Columns:
    """Return ``shift`` and ``sd_ratio`` of `second` against the reference, and their MCSEs."""
    reference, other = moments["reference"], moments[second]
    is_defined = reference.sd > 0
    for name in ("reference", second):
        is_defined &= (is_finite := np.isfinite(moments[name].sd))
        for index in np.flatnonzero(~is_finite):
            diagnoses[index].append(NO_FINITE_SD(source=name))
    unit = np.where(is_defined, reference.sd, np.nan)
    shift, sd_ratio = other.mean / unit - reference.mean / unit, other.sd / unit
    # The two fits have independent Monte Carlo errors. np.hypot cannot overflow at a huge shift.
    shift_mcse = np.hypot(
        np.hypot.reduce(
            reference.mean_influences + shift[:, None] * reference.sd_influences, axis=1
        ),
        sd_ratio * compute_standard_error(other.mean_influences),
    )
    relative_sd_mcses = (compute_standard_error(side.sd_influences) for side in (reference, other))
    return {
        "shift": shift,
        "mcse_shift": shift_mcse,
        "sd_ratio": sd_ratio,
        "mcse_sd_ratio": sd_ratio * np.hypot(*relative_sd_mcses),
    }
