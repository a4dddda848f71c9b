"""Sample one posterior of a weighted model with NUTS, or with PyMC's step methods."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.graph import graph_replace

from pymc_compat._typing import ArrayDict, FloatArray
from pymc_compat.backend.cache import get_or_build
from pymc_compat.backend.sampling.chains import Chains, SamplerSettings
from pymc_compat.backend.sampling.sampler import Sampler
from pymc_compat.backend.weighted_model.inputs import ModelInputs
from pymc_compat.backend.weighted_model.model import WeightedModel
from pymc_compat.backend.weighted_model.programs import FREE_VARIABLES, UNGROUPED_TERMS, InputKey

# The carrier of an integer variable is uniform on this range, which leaves its density unchanged.
MAX_INTEGER = 2**40


def sample_chains(
    model: WeightedModel,
    inputs: ModelInputs,
    seed: int,
    settings: SamplerSettings,
    draw_start: Callable[[int], FloatArray],
) -> Chains:
    """Sample the first input. The result has one variable, ``"point"``.

    `draw_start` maps a seed to an initial point. The sampler is compiled at the first call for
    each set of replaced inputs.
    """
    arrays = {key: values[0] for key, values in model.cast_inputs(inputs).items()}
    keys = sorted(arrays)
    masked = np.zeros(model.dimension) if inputs.masked is None else 1.0 * inputs.masked[0]
    values = [inputs.powers[0], masked, *(arrays[key] for key in keys)]
    cache_key = sample_chains, model.cache_key, *keys
    sampler = get_or_build(
        model.pymc_model, cache_key, lambda: _create_sampler(model, keys, values)
    )
    graph = model.graph

    def draw_start_values(start_seed: int) -> ArrayDict:
        point = draw_start(start_seed)
        return {
            name: point[columns].round().astype(np.int64)
            if graph.is_discrete[columns].any()
            else point[columns]
            for name, columns in _name_columns(model).items()
        }

    chains = sampler.fit({"inputs": _pack_arrays(values)}, seed, settings, draw_start_values)
    points = chains.stack_variables(sampler.var_names)
    angles = points[..., graph.is_circular]
    points[..., graph.is_circular] = (angles + np.pi) % (2 * np.pi) - np.pi
    return Chains({"point": points}, chains.diverging)


def _name_columns(model: WeightedModel) -> dict[str, slice]:
    """Name the carrier's variables. One for all coordinates compiles fastest."""
    if not model.graph.is_discrete.any():
        return {"x": slice(0, model.dimension)}
    return {f"x{index}": columns for index, columns in enumerate(model.graph.columns.values())}


def _pack_arrays(values: list[Any]) -> FloatArray:
    """Join the inputs into one vector, since each shared variable adds seconds of compilation."""
    return np.concatenate([np.ravel(value) for value in values], dtype=float)


def _create_sampler(model: WeightedModel, keys: list[InputKey], values: list[Any]) -> Sampler:
    """Build a PyMC model of flat variables, with the log posterior as its one Potential.

    `values` are the powers, the mask and the inputs `keys`.
    """
    graph, parts = model.graph, []
    with pm.Model(model=None) as carrier:
        for (name, columns), free_name in zip(
            _name_columns(model).items(), model.free_names, strict=False
        ):
            shape = (columns.stop - columns.start,)
            if isinstance(model.pymc_model[free_name].owner.op, pm.Bernoulli):
                parts.append(pm.Bernoulli(name, 0.5, shape=shape))
            elif graph.is_discrete[columns].any():
                parts.append(pm.DiscreteUniform(name, -MAX_INTEGER, MAX_INTEGER, shape=shape))
            else:
                parts.append(pm.Flat(name, shape=shape))
        point = pt.concatenate([part.astype("float64") for part in parts])
        powers, mask, *arrays = _create_packed_data(values)
        powers, mask = powers.astype("float64"), mask > 0

        def evaluate_at(density: Any, value: Any) -> Any:
            replacements = {graph.point: pt.specify_shape(value, graph.dimension), graph.mask: mask}
            return graph_replace(density, replacements, strict=False)

        densities = model.programs.build_densities(dict(zip(keys, arrays, strict=True)))
        total = evaluate_at(densities[FREE_VARIABLES] + densities[UNGROUPED_TERMS], point)
        total -= pt.switch(mask, point**2, 0.0).sum() / 2
        for group in range(len(model.groups)):
            # Switching only the result would leave 0 * inf in the gradient at a power of 0.
            is_active = powers[group] > 0
            gated = pt.switch(is_active, point, disconnected_grad(point))
            total += pt.switch(is_active, powers[group] * evaluate_at(densities[group], gated), 0.0)
        pm.Potential("log_posterior", total)
    return Sampler(carrier, list(_name_columns(model)))


def _create_packed_data(values: list[Any]) -> list[Any]:
    """Register the shared vector ``inputs``, and return its parts in the types of `values`."""
    packed = _pack_arrays(values)
    data = pytensor.shared(packed, "inputs", shape=packed.shape)
    pm.modelcontext(None).register_data_var(data)
    ends = np.cumsum([value.size for value in values]).tolist()
    return [
        data[end - value.size : end].reshape(value.shape).astype(value.dtype.name)
        for end, value in zip(ends, values, strict=True)
    ]
