"""Fit several different models, in this process or on an executor."""

from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_compat._diagnostics import Diagnosis
from pymc_compat._parallel import run_jobs
from pymc_compat._progress import show_progress
from pymc_compat._random import derive_child_seed
from pymc_compat.backend.bambi_adapter import is_bambi_model
from pymc_compat.backend.sampling.chains import SamplerSettings
from pymc_compat.backend.weighted_model.adapters import to_pymc_model
from pymc_compat.backend.weighted_model.model import WeightedModel, get_weighted_model
from pymc_compat.errors import ModelError
from pymc_compat.inference.engine import InferenceEngine
from pymc_compat.inference.posterior import Posterior


def fit_models(
    models: Sequence[Any],
    seed: int,
    settings: SamplerSettings,
    executor: Executor | None,
    progressbar: bool,
) -> tuple[list[xr.DataTree], list[Diagnosis]]:
    """Return the fit of each PyMC or Bambi model, and its diagnosis. A failed fit has NaN draws."""
    jobs = [
        (_prepare_model(model, settings), derive_child_seed(seed, index), settings)
        for index, model in enumerate(models)
    ]
    with show_progress("Fits", progressbar) as progress:
        fits = run_jobs(_sample_model, jobs, executor, progress)
    trees = [to_fit_datatree(fit, list(fit.model.variable_shapes), settings.chains) for fit in fits]
    return trees, [fit.diagnosis for fit in fits]


def to_fit_datatree(fit: Posterior, var_names: Sequence[str], chain_count: int) -> xr.DataTree:
    """Label equally weighted draws as ``pm.sample`` would."""
    shapes = fit.model.variable_shapes
    values = (
        {name: np.full((len(fit.points), *shapes[name]), np.nan) for name in var_names}
        if fit.failed
        else fit.compute_variables(var_names)
    )
    draw_shape = chain_count, len(fit.points) // chain_count
    return fit.model.to_datatree(
        posterior={name: x.reshape(*draw_shape, *shapes[name]) for name, x in values.items()},
        sample_stats={"diverging": fit.diverging.reshape(draw_shape)},
    )


def _prepare_model(model: Any, settings: SamplerSettings) -> WeightedModel:
    if not is_bambi_model(model) and not isinstance(model, pm.BaseModel):
        raise ModelError(
            f"model must return a PyMC model or a Bambi model, not a {type(model).__name__}."
        )
    # The engine searches each group alone, which finds the modes that conflicting data create.
    groups = {rv.name: [rv.name] for rv in to_pymc_model(model).observed_RVs}
    weighted = get_weighted_model(model, groups or {"data": []})
    settings.validate_size(sum(int(np.prod(shape)) for shape in weighted.variable_shapes.values()))
    return weighted


def _sample_model(job: tuple[WeightedModel, int, SamplerSettings]) -> Posterior:
    model, seed, settings = job
    engine = InferenceEngine(model, model.pooled_inputs, derive_child_seed(seed, 0), settings)
    return engine.sample(model.pooled_inputs, derive_child_seed(seed, 1))[0]
