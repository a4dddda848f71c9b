"""The cache of everything that is compiled or derived from a PyMC model.

Entries are stored on the model itself, as `functools.cached_property` stores them, so they are
garbage-collected with it. A global weak-key dictionary would keep a model alive whenever an entry
referred to it.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, cast

import pymc as pm

from pymc_compat.backend.fingerprint import ModelState, capture_model_state
from pymc_compat.backend.locking import PYTENSOR_LOCK

_CACHE_ATTRIBUTE = "__pymc_compat_cache__"


class _Entries(NamedTuple):
    """Cached values, and the state of the model from which all of them were built."""

    state: ModelState
    values: dict[Hashable, Any]


class _Cache(dict[bool, _Entries]):
    """The entries of one owner, by `depends_on_data`."""

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickled model holds no compiled code, and loads where this package is not installed.
        return type(None), ()


def get_or_build[T](
    model: pm.Model,
    key: Hashable,
    build: Callable[[], T],
    *,
    depends_on_data: bool = True,
    owner: object = None,
) -> T:
    """Return ``build()``, calling it only once for each `key` and state of `model`.

    `build` runs under `PYTENSOR_LOCK`, so concurrent callers share one result. It may call this
    function. If it raises, nothing is cached.

    Parameters
    ----------
    model : pymc.Model
        A change to it discards the entries that were built before the change.
    key : hashable
        Identifies the value and all its arguments other than `model`. Start it with the building
        function or class, to keep it distinct from the keys of other modules.
    build : callable
        Computes the value.
    depends_on_data : bool
        False for a value that stays valid after ``pm.set_data`` and a change of initial values,
        such as a compiled function that reads the shared variables at each call. The lookup then
        does not hash the data.
    owner : object, optional
        The object whose lifetime bounds that of the entry; `model` by default. An owner must
        always be passed with the same model.
    """
    attributes = vars(model if owner is None else owner)
    with PYTENSOR_LOCK:
        if attributes.get(_CACHE_ATTRIBUTE) is None:
            attributes[_CACHE_ATTRIBUTE] = _Cache()
        cache = attributes[_CACHE_ATTRIBUTE]
        state = capture_model_state(model, include_data=depends_on_data)
        if depends_on_data not in cache or cache[depends_on_data].state != state:
            cache[depends_on_data] = _Entries(state, {})
        values = cache[depends_on_data].values
        if key not in values:
            values[key] = build()
        return cast(T, values[key])
