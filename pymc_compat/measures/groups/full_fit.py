"""The posterior given all rows: from the user's draws if they pass their checks, or a new fit."""

from dataclasses import replace
from typing import Any

import numpy as np

from pymc_compat._diagnostics import combine_diagnoses, to_diagnosis_array
from pymc_compat._formatting import format_names
from pymc_compat._typing import Columns
from pymc_compat.backend.bambi_adapter import is_bambi_model
from pymc_compat.backend.kernel.alignment import extract_model_arrays
from pymc_compat.backend.kernel.recorded_data import recover_sampled_data
from pymc_compat.backend.weighted_model.adapters import to_pymc_model
from pymc_compat.backend.weighted_model.inputs import ModelInputs
from pymc_compat.backend.weighted_model.model import WeightedModel
from pymc_compat.errors import EstimationError, InputError, ModelError
from pymc_compat.inference.importance_sampling import round_up_to_power_of_two
from pymc_compat.inference.posterior import Posterior
from pymc_compat.inputs.matching import Selection, match_inputs
from pymc_compat.inputs.source import Source, resolve_source
from pymc_compat.measures.groups.draw_validation import matches_model_density
from pymc_compat.measures.groups.grouped_posterior import GroupedPosterior
from pymc_compat.measures.groups.marginal_fit import (
    approximate_hierarchical_posterior,
    fit_shared_coordinates,
)
from pymc_compat.measures.groups.refits import Refitter
from pymc_compat.measures.marginal.diagnosis import Diagnoser
from pymc_compat.measures.marginal.parameters import Parameter, tabulate_parameters
from pymc_compat.measures.verdicts import FAILED_CHECKS

# With this many groups, the noise of ordinary draws hides the sign of most gains.
MIN_GROUPS_TO_REDRAW = 16


def fit_all_rows(
    model: Any, idata: Any, refitter: Refitter, rng: np.random.Generator
) -> tuple[GroupedPosterior, list[str]]:
    """Return the posterior given all rows, and notes on `idata`."""
    weighted, inputs, groups = refitter.model, refitter.full_inputs, refitter.groups
    full, notes = (None, []) if idata is None else _read_idata(idata, model, weighted, inputs)
    if full is None:
        if (pilot := approximate_hierarchical_posterior(weighted, inputs, groups, rng)) is not None:
            posterior = GroupedPosterior.create(pilot, groups, rng)
            if (redrawn := _redraw_posterior(posterior, refitter, rng)) is not None:
                return redrawn, notes
        if (full := refitter.fit_full()).failed:
            raise EstimationError(f"The fit to all rows failed: {full.diagnosis}.")
    posterior = GroupedPosterior.create(full, groups, rng)
    if len(groups.labels) >= MIN_GROUPS_TO_REDRAW and full.mode_count == 1:
        return _redraw_posterior(posterior, refitter, rng) or posterior, notes
    return posterior, notes


def _redraw_posterior(
    posterior: GroupedPosterior, refitter: Refitter, rng: np.random.Generator
) -> GroupedPosterior | None:
    """Replace the draws by antithetic ones, if the shared coordinates can be fitted alone."""
    if not posterior.supports_marginal_fit or may_be_multimodal(posterior, refitter):
        return None
    # A draw costs several times less without own effects.
    factor = 1 if posterior.structure.has_effects else 2
    draw_count = factor * round_up_to_power_of_two(refitter.draw_count)
    fit = fit_shared_coordinates(posterior, posterior.included_groups, draw_count, rng)
    return None if fit is None else posterior.replace_fit(fit, rng)


def may_be_multimodal(posterior: GroupedPosterior, refitter: Refitter) -> bool:
    """Return whether removing a group could revive a mode that has no draws."""
    # With own effects, a second mode of the joint density is usually due to their parameterization.
    if posterior.structure.has_effects:
        return False
    return posterior.full.mode_count > 1 or refitter.engine.is_multimodal


def _read_idata(
    idata: Any, model: Any, weighted: WeightedModel, inputs: ModelInputs
) -> tuple[Posterior | None, list[str]]:
    """Return the draws of `idata`, or None if they cannot be reweighted, and notes on them."""
    source = resolve_source("idata", idata)
    if source.draws is None:
        raise InputError("idata must hold posterior draws of the model, not a distribution.")
    _require_same_data(source, model)
    if is_bambi_model(model) and not set(weighted.free_names) <= set(source.dataset):
        return None, ["idata was not used: it lacks the offsets. Fit with omit_offsets=False."]
    values = extract_model_arrays(weighted.pymc_model, source.dataset, weighted.free_names)
    matched = match_inputs({"idata": idata}, Selection(weighted.free_names))
    diagnoser = Diagnoser(matched)

    def diagnose_chunk(chunk: list[Parameter]) -> Columns:
        return {"diagnosis": to_diagnosis_array(map(combine_diagnoses, diagnoser(chunk, [])))}

    diagnoses = tabulate_parameters(matched, diagnose_chunk)["diagnosis"]
    if failed := [diagnosis for diagnosis in diagnoses if diagnosis.has_code(FAILED_CHECKS)]:
        return None, [f"idata was not used: {failed[0]}."]
    posterior = Posterior.from_points(weighted, inputs, weighted.to_points(values))
    if not np.isfinite(weighted.compute_log_posterior(posterior.points[::64], inputs)).all():
        raise ModelError(
            "The model gives no density to some draws of idata. Pass the model that was sampled."
        )
    if source.weights is not None:
        posterior = replace(posterior, weights=source.weights)
    if not matches_model_density(posterior):
        return None, [
            "idata was not used: its draws do not match the model's posterior. They may be "
            "approximate, or from other priors or covariates."
        ]
    return posterior, []


def _require_same_data(source: Source, model: Any) -> None:
    """Reject draws from other observations or other values of `pm.Data` than the model has now."""
    recorded = recover_sampled_data(source, to_pymc_model(model))
    changed = [
        shared.name
        for shared, value in recorded.items()
        if np.shape(value) != np.shape(current := shared.get_value())
        or not np.allclose(value, current, 1e-6, atol=0, equal_nan=True)
    ]
    if changed:
        raise ModelError(
            f"{format_names(changed)} has changed since idata was sampled. Restore it with "
            "pm.set_data, or omit idata."
        )
