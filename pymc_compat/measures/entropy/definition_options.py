"""Validate the options of an entropy or a divergence, and pass them to its definition."""

import inspect
import math
from collections.abc import Callable
from numbers import Real
from typing import Any

from pymc_compat._formatting import format_names
from pymc_compat.errors import InputError


def build_definition[T](kind: str, define: Callable[..., T], **options: Any) -> T:
    """Call `define` with the `options` that are not None; reject any that it does not accept."""
    supplied = {name: value for name, value in options.items() if value is not None}
    accepted = inspect.signature(define).parameters
    if unexpected := [f"{name}=" for name in supplied if name not in accepted]:
        raise InputError(f"kind={kind!r} takes no {format_names(unexpected)}.")
    for name in supplied.keys() & {"alpha", "beta"}:
        value = supplied[name]
        if kind == "renyi" and not (isinstance(value, Real) and float(value) >= 0):
            raise InputError(f"alpha must be a number of at least 0, not {value!r}.")
        if kind != "renyi" and not (isinstance(value, Real) and math.isfinite(value)):
            raise InputError(f"{name} must be a finite number, not {value!r}.")
    return define(**supplied)
