"""Scenarios: the true parameter values and the data under which trials are simulated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from pymc_compat._formatting import format_names
from pymc_compat._typing import ArrayDict, FloatArray
from pymc_compat.backend.replaceable_data import Shapes
from pymc_compat.borrowing.scalars import ScalarIndex
from pymc_compat.errors import InputError, ModelError

DRIFT_KEY = "drift"
# Fewer values are more likely a list of scenarios, given by mistake, than draws of a distribution.
MIN_DRAW_COUNT = 50

type Scenarios = Sequence[Mapping[str, Any]] | Mapping[Any, Any] | pd.DataFrame


class RandomValue(NamedTuple):
    """A distribution, or an array (draw, ...), for `name` or one `element` of it."""

    name: str
    element: tuple[int, ...]
    source: Any


@dataclass(frozen=True, eq=False)
class Scenario:
    """The values that one scenario gives.

    Attributes
    ----------
    label : str
        The scenario's name in error messages.
    truth : dict of arrays
        Values of free variables and Deterministics; 0 for the elements in `random_values`.
    random_values : sequence of RandomValue
        True values that are drawn anew for each trial.
    data : dict of arrays
        Values that replace the model's `pm.Data` or its historical observations.
    drift : float or None
        The drift, if it was stated.
    """

    label: str
    truth: ArrayDict
    random_values: Sequence[RandomValue]
    data: ArrayDict
    drift: float | None

    def draw_truth(self, count: int, seed: int) -> ArrayDict:
        """Return the true values, with a leading axis of length `count` if random and else 1."""
        rng = np.random.default_rng(seed)
        # Arrays of equal length use the same indices, so that joint draws stay joint.
        quantiles = rng.random(count)
        truth = {name: value[None] for name, value in self.truth.items()}
        for name, index, source in self.random_values:
            if len(truth[name]) < count:
                truth[name] = truth[name].repeat(count, axis=0)
            selection: Any = slice(None), *index
            elements = truth[name][selection]
            if isinstance(source, np.ndarray):
                elements[...] = source[(quantiles * len(source)).astype(int)]
            else:
                elements[...] = self._draw_distribution(name, source, elements.shape, rng)
        return truth

    def _draw_distribution(
        self, name: str, distribution: Any, shape: tuple[int, ...], rng: np.random.Generator
    ) -> Any:
        try:
            if hasattr(distribution, "rvs"):
                # A multivariate distribution adds its own axes.
                size = shape[:1] if hasattr(distribution, "dim") else shape
                return np.reshape(distribution.rvs(size=size, random_state=rng), shape)
            return np.reshape(distribution.sample(shape, rng=rng), shape)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{self.label} gives {name!r} a distribution whose draws do not have the shape "
                f"{shape[1:]}: {error}"
            ) from error


def name_scenarios(scenarios: Any, argument: str = "scenarios") -> dict[Any, Mapping[str, Any]]:
    """Return the mapping of each scenario by name, from any form that users may pass."""
    if isinstance(scenarios, pd.DataFrame) and scenarios.index.is_unique:
        scenarios = scenarios.to_dict("index")
    elif isinstance(scenarios, Sequence):
        scenarios = dict(enumerate(scenarios))
    elif isinstance(scenarios, Mapping) and not any(map(_is_mapping, scenarios.values())):
        scenarios = {0: scenarios}
    if not (_is_mapping(scenarios) and scenarios and all(map(_is_mapping, scenarios.values()))):
        raise InputError(
            f"{argument} must be a list of dicts of true values, a dict of such dicts by name, or "
            "a DataFrame with a row for each under a unique index, such as "
            "[{'rate': 0.3, 'effect': 0}, {'rate': 0.3, 'effect': -0.5}]."
        )
    # A tuple would become several levels of the result's index.
    return {str(name) if isinstance(name, tuple) else name: x for name, x in scenarios.items()}


def parse_scenarios(
    scenarios: Any, scalar_index: ScalarIndex, data_shapes: Shapes
) -> dict[Any, Scenario]:
    """Return the scenarios by name. `data_shapes` lists the data that they may replace."""
    return {
        name: _parse_scenario(f"Scenario {name!r}", values, scalar_index, data_shapes)
        for name, values in name_scenarios(scenarios).items()
    }


def _is_mapping(candidate: object) -> bool:
    return isinstance(candidate, Mapping)


def _parse_scenario(
    label: str, values: Mapping[str, Any], scalar_index: ScalarIndex, data_shapes: Shapes
) -> Scenario:
    """Classify each key as data, a variable, one element of a variable, or the drift."""
    truth: ArrayDict = {}
    data: ArrayDict = {}
    random_values, drift = [], None
    for key, value in values.items():
        if key in data_shapes:
            data[key] = _broadcast_value(label, key, value, data_shapes[key])
        elif key in scalar_index.shapes or key in scalar_index.locations:
            name, index = scalar_index.locations.get(key, (key, ()))
            array = truth.setdefault(name, np.full(scalar_index.shapes[name], np.nan))
            shape = array.shape[len(index) :]
            if (source := _parse_random_source(label, key, value, shape)) is not None:
                random_values.append(RandomValue(name, index, source))
            array[index] = _broadcast_value(label, key, value, shape) if source is None else 0
        elif key == DRIFT_KEY:
            drift = float(_broadcast_value(label, key, value, ()))
        else:
            elements = scalar_index.labels_by_variable.get(str(key).partition("[")[0])
            raise ModelError(
                f"{label} names {key!r}, which is not a variable of the model, an element of one, "
                "or data that can be replaced (a frozen model has no pm.Data). Choose from "
                f"{format_names(elements or [*scalar_index.shapes, *data_shapes])}."
            )
    missing = [
        element
        for name, array in truth.items()
        for element, value in zip(scalar_index.labels_by_variable[name], array.flat, strict=True)
        if np.isnan(value)
    ]
    if missing:
        raise InputError(f"{label} gives part of an array. Add {format_names(missing)}.")
    return Scenario(label, truth, random_values, data, drift)


def _parse_random_source(label: str, key: str, value: Any, shape: tuple[int, ...]) -> Any:
    """Return a distribution, or draws as an array (draw, *shape); None for a fixed value."""
    if hasattr(value, "rvs") or (hasattr(value, "sample") and hasattr(value, "icdf")):
        return value
    if isinstance(value, xr.DataArray):
        sample_dims = [dim for dim in ("chain", "draw", "sample") if dim in value.dims]
        if sample_dims:
            array = value.transpose(*sample_dims, ...).to_numpy()
            value = array.reshape(-1, *array.shape[len(sample_dims) :])
    value_shape = np.asarray(value, dtype=object).shape
    if len(value_shape) != len(shape) + 1 or value_shape[0] < MIN_DRAW_COUNT:
        return None
    return _broadcast_value(label, key, value, (value_shape[0], *shape))


def _broadcast_value(label: str, key: str, value: Any, shape: tuple[int, ...]) -> FloatArray:
    """Return `value` as a new finite array of this shape."""
    try:
        array = np.broadcast_to(np.asarray(value, dtype=float), shape).copy()
    except (TypeError, ValueError) as error:
        expected = f"numbers of shape {shape}" if shape else "one number"
        raise InputError(
            f"{label} must give {key!r} {expected}, not {value!r}. For several scenarios, pass a "
            f"list of dicts. For assurance, give a parameter a SciPy distribution or at least "
            f"{MIN_DRAW_COUNT} draws."
        ) from error
    if not np.isfinite(array).all():
        raise InputError(f"{label} gives {key!r} a NaN or infinite value.")
    return array
