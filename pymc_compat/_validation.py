"""Validation of public arguments. Each error names the argument, the constraint and the value."""

import math
from collections.abc import Collection, Iterable
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pymc_compat._formatting import format_names
from pymc_compat._typing import FloatArray, Names
from pymc_compat.errors import InputError

# Limits the (cell, knot) work per parameter; 4,000 draws leave two per cell at this limit.
MAX_CELLS = 2000
# Asymmetry or negative eigenvalue of a correlation matrix that is attributed to rounding error.
CORRELATION_TOLERANCE = 1e-8


def validate_integer(value: Any, name: str, minimum: int = 1, maximum: float = math.inf) -> int:
    """Return an integer in [`minimum`, `maximum`]."""
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_integer or not minimum <= value <= maximum:
        bounds = f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
        raise InputError(f"{name} must be an integer {bounds}, not {value!r}.")
    return int(value)


def validate_number(
    value: Any, name: str, above: float = -math.inf, below: float = math.inf
) -> float:
    """Return one number in the open interval (`above`, `below`)."""
    array = np.asarray(
        value, dtype=None if np.isscalar(value) or hasattr(value, "dtype") else object
    )
    if array.ndim or array.dtype.kind not in "iuf" or not above < array < below:
        raise InputError(f"{name} must be one number in ({above:g}, {below:g}), not {value!r}.")
    return float(array)


def validate_probability(value: Any, name: str) -> float:
    """Return one number strictly between 0 and 1."""
    return validate_number(value, name, 0, 1)


def validate_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Raise `InputError` unless `value` is one of `choices`."""
    if value not in tuple(choices):
        options = format_names(map(repr, choices), limit=len(choices))
        raise InputError(f"{name} must be one of {options}, not {value!r}.")


def validate_names(names: Names, name: str) -> list[str]:
    """Return one name or several as a list. A set is sorted, because its order varies by run."""
    if not isinstance(names, Iterable):
        raise InputError(f"{name} must be a name or a list of names, not {names!r}.")
    if isinstance(names, set | frozenset):
        names = sorted(names, key=str)
    return [names] if isinstance(names, str) else [str(item) for item in names]


def require_inputs(**inputs: object) -> dict[str, object]:
    """Return the inputs by name; raise `InputError` if any is None."""
    if missing := [name for name, data in inputs.items() if data is None]:
        raise InputError(f"{format_names(missing)} is None; pass draws or a SciPy distribution.")
    return inputs


def validate_finite_array(values: Any, name: str) -> FloatArray:
    """Return a copy of `values` as finite floats."""
    try:
        array = np.array(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers: {error}") from error
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds missing or infinite values; remove or replace them.")
    return array


def validate_vector(values: Any, name: str, length: int | None = None, per: str = "") -> FloatArray:
    """Return a finite vector. `per` names what `length` counts, for the error message."""
    array = np.atleast_1d(validate_finite_array(values, name))
    if array.ndim != 1 or array.size == 0:
        raise InputError(f"{name} must be a non-empty vector, but has shape {array.shape}.")
    if length is not None and len(array) != length:
        raise InputError(f"{name} has {len(array)} values; give {length}, one per {per}.")
    return array


def factorize_covariance(values: Any, name: str, size: int) -> FloatArray:
    """Validate a covariance matrix, and return F with F Fᵀ equal to it and full column rank."""
    matrix = np.atleast_2d(validate_finite_array(values, name))
    if matrix.shape != (size, size):
        raise InputError(
            f"{name} has shape {np.shape(values)}; give a {size} by {size} matrix, "
            "with one row and column per parameter."
        )
    # The rank is that of the correlation matrix, so that it does not depend on the units.
    variances = np.diag(matrix)
    scale = np.sqrt(np.where(variances > 0, variances, np.abs(matrix).max() or 1.0))
    correlation = matrix / scale / scale[:, None]
    if np.abs(correlation - correlation.T).max() > CORRELATION_TOLERANCE:
        raise InputError(f"{name} is not symmetric; give a covariance matrix.")
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    if eigenvalues[0] < -CORRELATION_TOLERANCE:
        raise InputError(
            f"{name} is not positive semi-definite: it gives some combination of the parameters "
            "a negative variance; give a covariance matrix."
        )
    is_nonzero = eigenvalues > 8 * size * np.finfo(float).eps * max(eigenvalues[-1], 1)
    factor = scale[:, None] * eigenvectors[:, is_nonzero] * np.sqrt(eigenvalues[is_nonzero])
    return np.asarray(factor)


def validate_cell_probabilities(n_cells: int = 10, probs: ArrayLike | None = None) -> FloatArray:
    """Return the reference's probability of each cell, in order of decreasing density."""
    if probs is None:
        return np.full(validate_integer(n_cells, "n_cells", 2, MAX_CELLS), 1 / n_cells)
    vector = np.asarray(probs, dtype=float)
    if vector.ndim != 1 or not 2 <= len(vector) <= MAX_CELLS or not (vector > 0).all():
        raise InputError(f"probs must be 2 to {MAX_CELLS} positive numbers, not {probs!r}.")
    if not math.isclose(vector.sum(), 1, abs_tol=1e-6):
        raise InputError(f"probs must sum to 1, but {probs!r} sums to {vector.sum():.6g}.")
    return np.asarray(vector / vector.sum())


def validate_alpha(alpha: float | None, probs: FloatArray) -> float:
    """Return the level of the HPD region that sets the sign of a gain; by default ``probs[0]``."""
    return float(probs[0]) if alpha is None else validate_probability(alpha, "alpha")


def validate_power_weights(a0: Any) -> FloatArray:
    """Return one or more power prior weights in [0, 1], as a vector."""
    try:
        weights = np.atleast_1d(np.asarray(a0, dtype=float))
    except (TypeError, ValueError) as error:
        raise InputError(f"a0 must hold numbers between 0 and 1, not {a0!r}.") from error
    if weights.ndim > 1 or weights.size == 0:
        raise InputError(f"a0 must be a weight or a list of them, but has shape {weights.shape}.")
    if (outside := weights[~((weights >= 0) & (weights <= 1))]).size:
        raise InputError(f"a0 must lie between 0 and 1, not {format_names(outside)}.")
    return weights + 0.0  # -0.0 becomes 0.0
