"""Numba decorators for inner loops, compiled on first use and cached on disk.

Compile time grows with each array expression and allocation, so the functions on the path of
`summary` use scalar loops and write to arrays that the caller allocates.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import cast

import numba

_OPTIONS = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}


def jit_releasing_gil[F: Callable[..., object]](function: F) -> F:
    """Compile with ``nogil=True``, so that threads can run the function concurrently."""
    return _compile(function, nogil=True)


def jit_holding_gil[F: Callable[..., object]](function: F) -> F:
    """Compile with ``nogil=False``, for a run time below the cost of releasing the GIL."""
    return _compile(function, nogil=False)


def _compile[F: Callable[..., object]](function: F, *, nogil: bool) -> F:
    dispatcher = numba.njit(nogil=nogil, **_OPTIONS)(function)
    # numba raises RuntimeError if no cache directory is writable. Each process then compiles.
    if not numba.config.DISABLE_JIT:
        with suppress(RuntimeError):
            dispatcher.enable_caching()
    return cast(F, dispatcher)
