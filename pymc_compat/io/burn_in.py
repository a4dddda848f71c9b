"""Choose the number of draws at the start of each chain that are burn-in.

The detection thresholds are heuristics. They are set to detect only a start that lies far outside
the stationary range, so that autocorrelated or heavy-tailed chains are not rejected.
"""

from collections.abc import Sequence
from numbers import Integral, Real

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pymc_compat._typing import FloatArray
from pymc_compat.errors import InputError

# The default `burninfrac` of MrBayes.
DEFAULT_BURN_IN_FRACTION = 0.25
# Shorter chains do not determine their stationary range, and are not tested for a transient.
MIN_DRAWS_FOR_DETECTION = 100
# Total excursion beyond the stationary range, in widths of that range, that marks a transient.
MIN_TRANSIENT_EXCURSION = 5.0
# Largest contribution of one draw to that total, so that one outlier cannot reach it.
MAX_EXCURSION_PER_DRAW = 3
# Burn-in as a multiple of the length of the detected transient.
TRANSIENT_SAFETY_FACTOR = 1.5
# Decline of the log posterior, in widths of its second-quarter range, that marks a run whose
# target changes over time.
MAX_LOG_POSTERIOR_DECLINE = 3

BURN_IN_OPTIONS = "with read_draws(..., burn_in=) or --burn-in"


def validate_burn_in(burn_in: object) -> None:
    """Raise `InputError` unless `burn_in` is None, a fraction in [0, 1) or a positive integer."""
    is_number = isinstance(burn_in, Real) and not isinstance(burn_in, bool)
    if burn_in is None or (is_number and 0 <= burn_in < 1):  # type: ignore[operator]
        return
    if not (is_number and isinstance(burn_in, Integral) and int(burn_in) > 0):
        raise InputError(
            f"burn_in must be a fraction such as 0.25 or an integer draw count, not {burn_in!r}."
        )


def resolve_burn_in_count(burn_in: float, draw_count: int) -> int:
    """Convert a fraction or a count to the number of draws to drop from a chain."""
    count = int(round(burn_in * draw_count, 6) if burn_in < 1 else burn_in)
    if count >= draw_count:
        raise InputError(
            f"burn_in={burn_in} leaves none of its {draw_count:,} draws per chain; "
            "count saved draws, not generations, or give a fraction such as 0.25"
        )
    return count


def estimate_trace_burn_in(chain: pd.DataFrame) -> int:
    """Return the burn-in count of a chain that was logged from its initial state.

    The count is a quarter of the chain, or up to half if its initial transient is longer.
    """
    values, draw_count = chain.to_numpy(), len(chain)
    transient_length = _measure_transients(values, values[draw_count // 2 :]).max()
    if "log_kernel" in chain:
        log_kernel = chain[["log_kernel"]].to_numpy()
        kernel_transient = _measure_transients(log_kernel, log_kernel[-(draw_count // 4) :])[0]
        if kernel_transient > draw_count // 2:
            raise InputError(
                f"its log posterior is still increasing at draw {kernel_transient:,} of "
                f"{draw_count:,}; run the chain for longer, or set the burn-in {BURN_IN_OPTIONS}"
            )
        _reject_declining_log_kernel(log_kernel)
        transient_length = max(transient_length, kernel_transient)
    detected_count = min(int(TRANSIENT_SAFETY_FACTOR * transient_length), draw_count // 2)
    return max(int(DEFAULT_BURN_IN_FRACTION * draw_count), detected_count)


def reject_initial_transient(chains_by_file: Sequence[Sequence[pd.DataFrame]]) -> None:
    """Raise `InputError` if a column of a table from an unknown sampler starts with a transient.

    The transient is not dropped automatically, because sorted or stacked rows look the same. The
    error states the longest one in any file, so that dropping that many draws removes them all.
    """
    lengths_by_chain = []
    for chains in chains_by_file:
        second_halves = np.concatenate([chain.to_numpy()[len(chain) // 2 :] for chain in chains])
        lengths_by_chain += [_measure_transients(c.to_numpy(), second_halves) for c in chains]
    lengths = np.max(lengths_by_chain, axis=0)
    if lengths.any():
        name = chains_by_file[0][0].columns[lengths.argmax()]
        raise InputError(
            f"the first {lengths.max():,} draws of {name!r} lie far from the later ones, which "
            f"suggests burn-in; set the number to drop, or 0, {BURN_IN_OPTIONS}"
        )


def _reject_declining_log_kernel(log_kernel: FloatArray) -> None:
    """Raise `InputError` if the last tenth of the chain lies far below its second quarter."""
    draw_count = len(log_kernel)
    if draw_count < MIN_DRAWS_FOR_DETECTION:
        return
    second_quarter = log_kernel[draw_count // 4 : draw_count // 2]
    threshold = second_quarter.min() - MAX_LOG_POSTERIOR_DECLINE * np.ptp(second_quarter)
    if np.median(log_kernel[-(draw_count // 10) :]) < threshold:
        raise InputError(
            "its log posterior decreases towards the end, as in a stepping-stone run; "
            "give the trace of an ordinary MCMC run"
        )


def _measure_transients(values: FloatArray, stationary_draws: FloatArray) -> NDArray[np.intp]:
    """Return the length of the initial transient of each column, or 0 if it has none.

    The candidate transient ends when the column first crosses the median of its last quarter.
    It counts if its total excursion beyond the range of `stationary_draws` is at least
    `MIN_TRANSIENT_EXCURSION` times the square root of the autocorrelation time.
    """
    if len(values) < MIN_DRAWS_FOR_DETECTION:
        return np.zeros(values.shape[1], dtype=np.intp)
    with np.errstate(all="ignore"):  # Constant and non-finite columns give NaN.
        lower, upper = stationary_draws.min(axis=0), stationary_draws.max(axis=0)
        signs = np.sign(values - np.median(values[-(len(values) // 4) :], axis=0))
        is_before_crossing = np.logical_and.accumulate(signs == signs[0], axis=0)
        range_width = np.where(upper > lower, upper - lower, np.nan)
        excursions = np.maximum(values - upper, lower - values) / range_width
        total_excursion = np.sum(
            np.clip(excursions, 0, MAX_EXCURSION_PER_DRAW), axis=0, where=is_before_crossing
        )
        # That of an AR(1) process with the same variance and mean squared step.
        mean_squared_step = np.mean(np.diff(stationary_draws, axis=0) ** 2, axis=0)
        autocorrelation_time = 4 * stationary_draws.var(axis=0) / mean_squared_step - 1
        threshold = MIN_TRANSIENT_EXCURSION * np.sqrt(np.maximum(autocorrelation_time, 1))
        has_transient = total_excursion >= threshold
    return np.where(has_transient, is_before_crossing.sum(axis=0), 0)
