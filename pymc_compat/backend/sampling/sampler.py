"""A model that is compiled once in each process that fits it."""

import threading
import uuid
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import cloudpickle
import numpy as np
import pymc as pm
import xarray as xr
from arviz_base import from_dict
from numpy.typing import ArrayLike

from pymc_compat._formatting import format_names
from pymc_compat.backend.custom_distributions import list_custom_methods, register_custom_methods
from pymc_compat.backend.locking import PYTENSOR_LOCK
from pymc_compat.backend.sampling.chains import Chains, SamplerSettings
from pymc_compat.backend.sampling.engines import Engine, Start, compile_engine
from pymc_compat.errors import InputError

# Separate from PYTENSOR_LOCK: Dask unpickles jobs on its event loop, which must not block while
# another thread compiles.
_UNPICKLING_LOCK = threading.RLock()
# Bounds a long-lived worker's memory; a heuristic. A worker keeps no reference to a sampler between
# jobs, so this cache needs strong references, unlike `backend.cache`.
MAX_SAMPLERS_PER_WORKER = 16


class Sampler:
    """Fit one model to many values of its `pm.Data`.

    The model is compiled at the first fit. A pickle holds the model only, and all copies that one
    process unpickles share one compilation. A fit depends only on its data, seed and settings.

    Parameters
    ----------
    model : pymc.Model
        It must not be changed afterwards. New data may not change the shape of a free or a
        recorded variable.
    var_names : sequence of str, optional
        The variables to record: by default the free variables and the Deterministics.
    """

    def __init__(self, model: pm.Model, var_names: Sequence[str] | None = None) -> None:
        default_names = [variable.name for variable in (*model.free_RVs, *model.deterministics)]
        self.model = model
        self.var_names = default_names if var_names is None else list(var_names)
        self._id = uuid.uuid4().hex
        self._pickled: bytes | None = None
        self._engine: Engine | None = None

    def compile(self) -> Engine:
        """Return the compiled sampler, compiling it at the first call."""
        with PYTENSOR_LOCK:
            if self._engine is None:
                self._engine = compile_engine(self.model, self.var_names)
            return self._engine

    def fit(
        self,
        data: Mapping[str, ArrayLike],
        seed: int,
        settings: SamplerSettings | None = None,
        start: Start | None = None,
    ) -> Chains:
        """Sample with `data` overriding the model's `pm.Data`.

        `start` overrides the model's initial point. It is called with new seeds until it returns a
        point of finite log density.
        """
        data_names = [variable.name for variable in self.model.data_vars]
        if unknown := [name for name in data if name not in data_names]:
            raise InputError(
                f"The model has no pm.Data named {format_names(unknown)}; "
                f"it has {format_names(data_names)}."
            )
        return self.compile().fit(data, seed, settings or SamplerSettings(), start)

    def __reduce__(self) -> tuple[Any, ...]:
        with PYTENSOR_LOCK:
            if self._pickled is None:
                methods = list_custom_methods(self.model)
                self._pickled = cloudpickle.dumps((self.model, self.var_names, methods))
        return _unpickle_sampler, (self._id, self._pickled)


def build_datatree(model: pm.Model, **groups: Mapping[str, Any]) -> xr.DataTree:
    """Return a DataTree of `groups`, with the model's dimensions and coordinates."""
    coords = {dim: np.array(labels) for dim, labels in model.coords.items() if labels is not None}
    dims = {name: list(variable_dims) for name, variable_dims in model.named_vars_to_dims.items()}
    tree: xr.DataTree = from_dict(
        groups, coords=coords, dims=dims, sample_dims=["chain", "draw"], check_conventions=False
    )
    return tree


def _unpickle_sampler(sampler_id: str, pickled: bytes) -> Sampler:
    with _UNPICKLING_LOCK:
        return _load_cached_sampler(sampler_id, pickled)


@lru_cache(maxsize=MAX_SAMPLERS_PER_WORKER)
def _load_cached_sampler(sampler_id: str, pickled: bytes) -> Sampler:
    model, var_names, methods = cloudpickle.loads(pickled)
    register_custom_methods(methods)
    sampler = Sampler(model, var_names)
    sampler._id, sampler._pickled = sampler_id, pickled
    return sampler
