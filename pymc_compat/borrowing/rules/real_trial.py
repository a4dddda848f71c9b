"""Apply a rule to the model's own data, and label the result."""

import json
from dataclasses import asdict

import numpy as np
import xarray as xr

from pymc_compat._diagnostics import Diagnosis, combine_diagnoses
from pymc_compat._random import derive_child_seed
from pymc_compat._typing import FloatArray
from pymc_compat.borrowing.rules.block import RuleBlock, get_reported_names, to_posterior_dataset
from pymc_compat.borrowing.rules.borrowed_size import tabulate_borrowing
from pymc_compat.borrowing.rules.problem import BorrowingProblem, set_weights
from pymc_compat.borrowing.rules.protocol import BorrowingRule
from pymc_compat.borrowing.scalars import get_scalar_index
from pymc_compat.errors import EstimationError, ModelError
from pymc_compat.inference.batch import Precision
from pymc_compat.inference.posterior import IMPROPER_POSTERIOR, UNIDENTIFIED_PARAMETER, Posterior

# The ESS of the weighted draws, in units of chains times draws. Few draws are then repeated.
RESAMPLING_MARGIN = 2
WEIGHT_NAME, STUDY_DIMENSION = "a0", "historical_study"


def analyze_real_trial(
    job: tuple[BorrowingProblem, BorrowingRule],
) -> tuple[xr.DataTree, Diagnosis]:
    """Return the result of `sample_posterior` for the problem's one pilot trial."""
    problem, rule = job
    model, settings, size = problem.model, problem.settings, problem.settings.total_draws
    seed, precision = derive_child_seed(problem.seed, 5), Precision(RESAMPLING_MARGIN * size)
    (block,) = rule.prepare(problem).iterate_blocks(problem.pilot_trials, seed, precision)
    diagnosis = combine_diagnoses(block.diagnoses)
    if diagnosis.has_code(IMPROPER_POSTERIOR, UNIDENTIFIED_PARAMETER):
        raise ModelError(f"With {rule.description}, {diagnosis}. Give it a proper prior.")
    if block.failed:
        raise EstimationError(f"The fit with {rule.description} failed: {diagnosis}.")

    rng = np.random.default_rng(seed)
    fit = block[0].resample(size, rng)
    posterior = to_posterior_dataset(fit, settings.chains)
    if block.draw_weights is not None:
        posterior = _add_weight_draws(posterior, problem, block.draw_weights(fit, rng))
    sample_stats = {"diverging": fit.diverging.reshape(settings.chains, -1)}
    tree = model.to_datatree(sample_stats=sample_stats, constant_data=model.data)
    tree["posterior"] = posterior
    tree.attrs = _describe_analysis(problem, rule, block) | {"diagnosis": str(diagnosis)}
    if problem.study_names:
        _add_comparison(
            tree, problem, fit if block.a0[0] == 0 and block.draw_weights is None else None
        )
    return tree, diagnosis


def _add_weight_draws(
    posterior: xr.Dataset, problem: BorrowingProblem, a0: FloatArray
) -> xr.Dataset:
    if WEIGHT_NAME in problem.model.pymc_model.named_vars:
        raise ModelError("The model has a variable named 'a0', the name of the weight. Rename it.")
    dims = ("chain", "draw", STUDY_DIMENSION)
    draws = xr.DataArray(a0.reshape(problem.settings.chains, -1, a0.shape[1]), dims=dims)
    if a0.shape[1] == 1:
        return posterior.assign({WEIGHT_NAME: draws.squeeze(STUDY_DIMENSION)})
    return posterior.assign({WEIGHT_NAME: draws.assign_coords({dims[2]: problem.study_names})})


def _describe_analysis(
    problem: BorrowingProblem, rule: BorrowingRule, block: RuleBlock
) -> dict[str, str | float]:
    """Return attributes that netCDF can store. Those that are tables are JSON."""
    *history, current = (sum(terms.values()) for terms in problem.observation_counts)
    weights = np.broadcast_to(block.study_weights[0], len(history)).tolist()
    studies = [
        {"name": name, "observations": count, "a0": a0}
        for name, count, a0 in zip(problem.study_names, history, weights, strict=True)
    ]
    return {
        "rule": rule.description + block.adaptation,
        "a0": float(block.a0[0]),
        "mcse_a0": float(block.mcse_a0[0]),
        "effective_sample_size": np.nan if history else 0.0,
        "mcse_effective_sample_size": np.nan if history else 0.0,
        "n_current": current,
        "studies": json.dumps(studies),
        "sampler_settings": json.dumps(asdict(problem.settings), default=np.generic.item),
    }


def _add_comparison(
    tree: xr.DataTree, problem: BorrowingProblem, reference: Posterior | None
) -> None:
    """Add the fit without the history, if it exists, and the effective sample sizes against it.

    `reference` is that fit if the rule itself produced it, and otherwise None.
    """
    if reference is None:
        inputs = set_weights(problem.pilot_trials, 0.0)
        (reference,) = problem.engine.sample(inputs, derive_child_seed(problem.seed, 6))
    if reference.failed:
        return
    tree["no_borrowing"] = to_posterior_dataset(reference, problem.settings.chains)
    names = get_reported_names(problem.model)
    draws = [_get_draws_by_label(problem, tree[x], names) for x in ("no_borrowing", "posterior")]
    tree["borrowing"] = table = tabulate_borrowing(problem, reference, *draws)
    sizes = table["equivalent_n"].to_series().dropna()
    if len(sizes):
        label = np.abs(np.log(table["precision_ratio"].to_series()[sizes.index])).idxmax()
        tree.attrs |= {
            "effective_sample_size": float(sizes[label]),
            "mcse_effective_sample_size": table["mcse_equivalent_n"].sel(parameter=label).item(),
            "effective_sample_size_of": str(label),
        }


def _get_draws_by_label(
    problem: BorrowingProblem, group: xr.DataTree | xr.DataArray, names: list[str]
) -> dict[str, FloatArray]:
    index = get_scalar_index(problem.model)
    selection = index.select(x for name in names for x in index.labels_by_variable[name])
    return selection.extract({name: np.concatenate(group[name].to_numpy()) for name in names})
