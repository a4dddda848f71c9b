"""The MCMC engines: nutpie, and PyMC's step methods for models that nutpie does not support."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Protocol

import numpy as np
import nutpie
import pyarrow as pa
import pymc as pm
from numpy.typing import ArrayLike, NDArray
from pymc.exceptions import SamplingError
from pymc.initial_point import make_initial_point_fn
from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers
from pymc.step_methods import CompoundStep
from pytensor.gradient import NullTypeGradError

from pymc_compat.backend.initial_points import get_continuous_rvs
from pymc_compat.backend.sampling.chains import Chains, SamplerSettings
from pymc_compat.errors import EstimationError

# The default of pm.sample.
DEFAULT_STEP_METHOD_TUNE = 1000
# Initial points to try for each chain before raising; a heuristic.
MAX_START_ATTEMPTS = 100
# A chain with a lower fraction of distinct draws has stopped moving; a heuristic.
MIN_DISTINCT_DRAW_FRACTION = 0.05
INITVAL_ADVICE = "Give the model's variables an initval at which every likelihood is positive."

type ValueMapping = Mapping[str, ArrayLike]
# From a seed to a value of each value variable, in the model's order.
type Start = Callable[[int], ValueMapping]


class Engine(Protocol):
    """A compiled model."""

    def fit(
        self, data: ValueMapping, seed: int, settings: SamplerSettings, start: Start | None
    ) -> Chains:
        """Sample with `data` overriding the model's `pm.Data`."""


def compile_engine(model: pm.Model, var_names: Sequence[str]) -> Engine:
    """Compile the fastest sampler that the model allows."""
    if model.discrete_value_vars:
        return StepMethodEngine(model, var_names)
    try:
        return NutpieEngine(model, var_names)
    except NotImplementedError, NullTypeGradError:
        return StepMethodEngine(model, var_names)


class NutpieEngine:
    """NUTS in nutpie, for continuous models with a gradient."""

    def __init__(self, model: pm.Model, var_names: Sequence[str]) -> None:
        self._compiled = nutpie.compile_pymc_model(model, var_names=var_names)
        self._dtypes = {name: model[name].dtype for name in var_names}
        self._used_data_names = {shared.name for shared in self._compiled.shared_var_keys}

    def fit(
        self, data: ValueMapping, seed: int, settings: SamplerSettings, start: Start | None
    ) -> Chains:
        """Sample with `data` overriding the model's `pm.Data`."""
        used_data = {name: value for name, value in data.items() if name in self._used_data_names}
        compiled = self._compiled.with_data(**used_data)
        if start is not None:
            compiled = replace(
                compiled, initial_point_func=lambda seed: _flatten_point(start(seed))
            )
        draws, stats = _run_nutpie(compiled, seed, settings, "diag")
        log_densities = _read_posterior_column(stats, "logp", settings.draws, ())
        if (
            min(len(np.unique(chain)) for chain in log_densities)
            < MIN_DISTINCT_DRAW_FRACTION * settings.draws
        ):
            # Mass matrix adaptation from gradients overflows where the gradient is constant.
            # Adapt from the draws alone instead.
            draws, stats = _run_nutpie(compiled, seed, settings, "draw_diag")
        values = {
            name: _read_posterior_column(draws, name, settings.draws, self._compiled.shapes[name])
            for name in self._dtypes
        }
        return Chains(
            {name: value.astype(self._dtypes[name], copy=False) for name, value in values.items()},
            _read_posterior_column(stats, "diverging", settings.draws, ()),
        )


def _flatten_point(point: ValueMapping) -> NDArray[np.float64]:
    return np.concatenate([np.ravel(value) for value in point.values()], dtype=float)


def _run_nutpie(
    compiled: Any, seed: int, settings: SamplerSettings, adaptation: Literal["diag", "draw_diag"]
) -> Any:
    """Return nutpie's tables of draws and of statistics."""
    # A blocking call would catch KeyboardInterrupt and return an incomplete trace.
    background_sampler = nutpie.sample(
        compiled,
        draws=int(settings.draws),
        tune=settings.tune,
        chains=int(settings.chains),
        target_accept=settings.target_accept,
        seed=seed,
        adaptation=adaptation,
        progress_bar=False,
        return_raw_trace=True,
        blocking=False,
    )
    try:
        return background_sampler.wait().get_arrow_trace()
    except RuntimeError as error:
        raise EstimationError(f"Sampling failed: {error}\n{INITVAL_ADVICE}") from error


def _read_posterior_column(
    tables: Sequence[Any], name: str, n_draws: int, shape: tuple[int, ...]
) -> NDArray[Any]:
    """Read the post-warmup values of `name` from nutpie's Arrow tables, one for each chain."""
    chains = []
    for table in tables:
        column = pa.array(table.column(name))[-n_draws:]
        flattened = column.flatten() if hasattr(column, "flatten") else column
        chains.append(flattened.to_numpy(zero_copy_only=False).reshape(n_draws, *shape))
    return np.stack(chains)


class StepMethodEngine:
    """The step methods that `pm.sample` would assign, built once and reset for each chain."""

    def __init__(self, model: pm.Model, var_names: Sequence[str]) -> None:
        self._model = model
        self._names = list(var_names)
        self._compute_recorded = model.compile_fn(
            model.replace_rvs_by_values([model[name] for name in var_names]),
            inputs=model.value_vars,
            on_unused_input="ignore",
        )
        self._compute_log_density = model.compile_logp(mode="FAST_COMPILE")
        self._draw_initial_point = make_initial_point_fn(
            model=model, jitter_rvs=get_continuous_rvs(model)
        )
        self._original_data = {data.name: data.get_value() for data in model.data_vars}
        self._steps: dict[float, tuple[Any, Any]] = {}
        # A fit mutates the step methods and the model's data.
        self._lock = threading.Lock()

    def fit(
        self, data: ValueMapping, seed: int, settings: SamplerSettings, start: Start | None
    ) -> Chains:
        """Sample with `data` overriding the model's `pm.Data`."""
        with self._lock:
            step, untuned_state = self._get_step(settings.target_accept)
            try:
                self._set_data(data)
                chains = []
                for rng in np.random.default_rng(seed).spawn(settings.chains):
                    step.sampling_state = untuned_state
                    chains.append(
                        self._sample_chain(step, self._find_valid_start(rng, start), rng, settings)
                    )
            finally:
                self._set_data({name: self._original_data[name] for name in data})
        *values, diverging = map(np.stack, zip(*chains, strict=True))
        return Chains(dict(zip(self._names, values, strict=True)), diverging)

    def _set_data(self, data: ValueMapping) -> None:
        for name, value in data.items():
            self._model[name].set_value(np.asarray(value, self._model[name].dtype))

    def _get_step(self, target_accept: float) -> tuple[Any, Any]:
        if target_accept not in self._steps:
            _, step_classes = assign_step_methods(self._model)
            options = {"nuts": {"target_accept": target_accept}} if pm.NUTS in step_classes else {}
            start = self._model.initial_point(0)
            steps = instantiate_steppers(
                self._model, [], step_classes, step_kwargs=options, initial_point=start
            )
            step = CompoundStep(steps if isinstance(steps, list) else [steps])
            self._steps[target_accept] = step, step.sampling_state
        return self._steps[target_accept]

    def _sample_chain(
        self, step: Any, point: ValueMapping, rng: np.random.Generator, settings: SamplerSettings
    ) -> list[NDArray[Any]]:
        tune = settings.tune or DEFAULT_STEP_METHOD_TUNE
        step.setup_chain(rng, tune, settings.draws)
        step.reset_tuning()
        rows = []
        try:
            for iteration in range(-tune, settings.draws):
                if iteration == 0:
                    step.stop_tuning()
                point, stats = step.step(point)
                if iteration >= 0:
                    diverging = any(step_stats.get("diverging", False) for step_stats in stats)
                    rows.append([*map(np.array, self._compute_recorded(point)), diverging])
        except SamplingError as error:
            raise EstimationError(f"Sampling failed: {error}") from error
        return list(map(np.array, zip(*rows, strict=True)))

    def _find_valid_start(self, rng: np.random.Generator, start: Start | None) -> ValueMapping:
        for point in map(
            start or self._draw_initial_point, rng.integers(2**31, size=MAX_START_ATTEMPTS).tolist()
        ):
            with np.errstate(all="ignore"):
                if np.isfinite(self._compute_log_density(point)):
                    return point
        raise EstimationError(
            f"None of {MAX_START_ATTEMPTS} initial points has a finite log density. "
            f"{INITVAL_ADVICE}"
        )
