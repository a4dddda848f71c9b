"""Recognition of fits to the same data, from their ``observed_data`` groups."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from pymc_compat._diagnostics import DiagnosticCode, Severity
from pymc_compat._typing import FloatArray
from pymc_compat.errors import InputError
from pymc_compat.inputs.matched import MatchedInputs
from pymc_compat.inputs.source import Source

# Equal observations count as the same data if they hold this much information: as much as
# the order of seven distinct counts, which independent studies repeat less than once in 4,000.
MIN_EVIDENCE_BITS = 12
# Observations that were stored in single precision agree to this many significant digits.
_SIGNIFICANT_DIGITS = 6

SAME_DATA = DiagnosticCode("same_data", Severity.NOTE, "fits to the same data")
_TOO_FEW_OBSERVATIONS = (
    "The fits have equal observed_data, but so few distinct values could coincide by chance. "
    "If they are the same data, pass same_data=True."
)
_REORDERED_OBSERVATIONS = (
    "The fits have the same values in observed_data in a different order, which could be a "
    "coincidence. If they are the same data, pass same_data=True."
)


def resolve_same_data(
    same_data: bool | Literal["auto"], matched: MatchedInputs
) -> tuple[bool, list[str]]:
    """Return whether the reference and the second input have the same data, and any footnote.

    "auto" considers `other` only. A `pooled` fit may hold more information with equal
    ``observed_data``, through its prior or the weight of its historical data.
    """
    sources = matched.unselected_sources
    names = [name for name in sources if name != "pooled" or same_data != "auto"]
    sets, footnotes = find_same_data_sets(same_data, {name: sources[name] for name in names})
    if sets and len(sources) == 1:
        raise InputError("same_data=True needs a second fit; pass other=.")
    return bool(sets), footnotes


def find_same_data_sets(
    same_data: bool | Literal["auto"], sources: Mapping[str, Source]
) -> tuple[list[list[str]], list[str]]:
    """Return the sets of names in `sources` that are fits to the same data, and any footnote."""
    if isinstance(same_data, bool | np.bool_):
        return [list(sources)] if same_data else [], []
    if not isinstance(same_data, str) or same_data != "auto":
        raise InputError(f"same_data must be 'auto', True or False, not {same_data!r}.")
    if len(sources) < 2:
        return [], []
    # Each pair of fits is another opportunity for a coincidence.
    min_bits = MIN_EVIDENCE_BITS + math.log2(math.comb(len(sources), 2))
    observations = {name: _read_observations(source) for name, source in sources.items()}
    sets_by_values: defaultdict[bytes, list[list[str]]] = defaultdict(list)
    footnotes = []
    for name, arrays in observations.items():
        if not arrays:
            continue
        with np.errstate(over="ignore"):
            key = (np.sort(np.concatenate(arrays)).astype(np.float32) + 0).tobytes()
        for names in sets_by_values[key]:
            bits, footnote = _estimate_evidence(observations[names[0]], arrays)
            if bits >= min_bits:
                names.append(name)
                break
            footnotes += footnote
        else:
            sets_by_values[key].append([name])
    sets = [names for candidates in sets_by_values.values() for names in candidates]
    # Among many studies, some equal counts are expected, so only a match of all has a footnote.
    is_suspect = len(sets_by_values) == 1 and len(sets) == len(sources)
    return [names for names in sets if len(names) > 1], footnotes[:1] if is_suspect else []


def _estimate_evidence(
    first: list[FloatArray], second: list[FloatArray]
) -> tuple[float, list[str]]:
    """Return the bits of evidence for the same data, and the footnote if they are too few."""
    if _have_equal_arrays(first, second):
        bits = sum(_estimate_order_bits(array) + _estimate_digit_bits(array) for array in first)
        return bits, [_TOO_FEW_OBSERVATIONS]
    # One model may sort the rows, or split them over several variables.
    first_values, second_values = (np.sort(np.concatenate(side)) for side in (first, second))
    if not _is_equal(first_values, second_values):
        return 0, []
    bits = 0 if _is_symmetric(first_values) else _estimate_digit_bits(first_values)
    return bits, [_REORDERED_OBSERVATIONS]


def _read_observations(source: Source) -> list[FloatArray]:
    """Return each numeric variable of ``observed_data`` as a vector."""
    observed = source.get_sibling_group("observed_data")
    arrays = [] if observed is None else observed.data_vars.values()
    return [
        array.to_numpy().astype(float).ravel() for array in arrays if array.dtype.kind in "biuf"
    ]


def _have_equal_arrays(first: list[FloatArray], second: list[FloatArray]) -> bool:
    """Compare by value alone, since two models may give the same data different names."""
    unmatched = list(second)
    for array in first:
        matches = (index for index, other in enumerate(unmatched) if _is_equal(array, other))
        if (index := next(matches, None)) is None:
            return False
        del unmatched[index]
    return not unmatched


def _is_equal(first: FloatArray, second: FloatArray) -> bool:
    """Return whether two vectors are equal, at single precision if either was stored in it."""
    with np.errstate(over="ignore"):
        candidates: list[tuple[NDArray[np.floating], NDArray[np.floating]]] = [
            (first, second),
            (first.astype(np.float32), second),
            (first, second.astype(np.float32)),
        ]
    return any(np.array_equal(*pair, equal_nan=True) for pair in candidates)


def _is_symmetric(sorted_values: FloatArray) -> bool:
    """Detect scaled ranks and normal scores, which all studies of one size have in common."""
    values = sorted_values[np.isfinite(sorted_values)]
    tolerance = 10.0 ** (1 - _SIGNIFICANT_DIGITS)
    return not values.size or bool(np.ptp(values + values[::-1]) <= tolerance * np.ptp(values))


def _estimate_order_bits(values: FloatArray) -> float:
    """Estimate -log₂ of the probability that an independent study has `values` in this order.

    The estimate is the log number of distinct orderings. A run of one value counts once, and so
    does a repeated pattern, because sorting or a matched case-control design fixes those orders.
    """
    values = values[np.isfinite(values)]
    size = len(values)
    divisors = np.flatnonzero(size % np.arange(1, size // 2 + 1) == 0) + 1
    period = next((lag for lag in divisors if np.array_equal(values[lag:], values[:-lag])), size)
    pattern = values[:period]
    runs = pattern[np.diff(pattern, prepend=np.nan) != 0]
    _, counts = np.unique(runs, return_counts=True)
    return float((gammaln(len(runs) + 1) - gammaln(counts + 1).sum()) / math.log(2))


def _estimate_digit_bits(values: FloatArray) -> float:
    """Estimate -log₂ of the probability that an independent study has these non-integer values."""
    distinct = np.unique(values[np.isfinite(values)])
    # Each value adds about a bit or more, so MIN_EVIDENCE_BITS values reach the threshold.
    fractional = distinct[distinct % 1 != 0][:MIN_EVIDENCE_BITS]
    decimal_count = sum(
        len(f"{value:.{_SIGNIFICANT_DIGITS - 1}e}".partition("e")[0].partition(".")[2].rstrip("0"))
        for value in fractional
    )
    return decimal_count * math.log2(10)
