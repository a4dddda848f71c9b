"""`power_sweep`: the sampling stage of a sweep."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pymc_compat._parallel import run_jobs
from pymc_compat._progress import Progress, show_progress
from pymc_compat._random import derive_root_seed, get_recorded_seed
from pymc_compat._typing import FloatArray, Historical, RandomSeed, RowWeights
from pymc_compat._validation import (
    validate_alpha,
    validate_cell_probabilities,
    validate_number,
    validate_power_weights,
)
from pymc_compat.backend.data_roles import assign_data_roles
from pymc_compat.backend.sampling.chains import SamplerSettings
from pymc_compat.borrowing.power_prior import require_historical_data, require_proper_fit
from pymc_compat.borrowing.sweep.anchors import cover_weights
from pymc_compat.borrowing.sweep.joint_scores import compute_joint_scores
from pymc_compat.borrowing.sweep.record import JOINT_TARGET, SweepRecord, to_json_value
from pymc_compat.borrowing.sweep.result import PowerSweep
from pymc_compat.borrowing.sweep.reweighted_estimates import DEFAULT_WEIGHTS
from pymc_compat.borrowing.sweep.study_comparison import (
    compare_study_posteriors,
    diagnose_comparability,
    extract_draws,
)
from pymc_compat.borrowing.sweep.study_dependencies import find_study_specific_parameters
from pymc_compat.borrowing.sweep.swept_model import HISTORICAL_ALONE, PowerSampler, SweptModel
from pymc_compat.errors import InputError
from pymc_compat.inference.posterior import Posterior
from pymc_compat.inputs.matching import Selection

# The weights at which the engine searches for modes. Its search also covers each study alone.
PILOT_WEIGHTS = (0.0, 0.5, 1.0)
# Bounds the time and size of the summary. It allows a grid on [0, 1] with a step of 0.0001.
MAX_WEIGHT_COUNT = 10_001


def power_sweep(
    model: Any,
    historical: Historical,
    a0: ArrayLike | None = None,
    *,
    var_names: str | Sequence[str] | None = None,
    filter_vars: str | None = None,
    coords: Mapping[str, Any] | None = None,
    n_cells: int = 10,
    alpha: float | None = None,
    joint: bool = False,
    n_current: float | None = None,
    current: Any = None,
    row_weights: RowWeights | None = None,
    draws: int = 1000,
    chains: int = 4,
    tune: int | None = None,
    target_accept: float = 0.8,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
    executor: Executor | None = None,
) -> PowerSweep:
    r"""Estimate the posterior at each weight of the historical data, from 0 to 1.

    At each weight the posterior is proportional to
    :math:`\pi(\theta)\, L(\theta \mid D_1)\, L(\theta \mid D_0)^{a_0}`. The model is sampled at a
    few weights, the anchors. Their pooled draws are reweighted to every other
    weight by MBAR. Anchors are added until, at every weight, the effective sample size exceeds the
    draws of one fit and the Pareto k check passes. If the posterior is multimodal, each mode is
    sampled in proportion to its mass.

    Parameters
    ----------
    model : pymc.Model or bambi.Model
        The ordinary model of all the data. It is not changed.
    historical : str, sequence of str or dict
        The historical data, as in `power_prior`. All studies share the weight.
    a0 : array_like, optional
        Up to 10,001 weights in [0, 1]. By default 0, 0.01, ..., 1.
    var_names, filter_vars, coords : optional
        The parameters to summarize, as in ArviZ. By default, all but those with one value per
        observation.
    n_cells : int, default 10
    alpha : float, optional
        The parameters of the information gain; see `information_gain`.
    joint : bool, default False
        Whether to add the joint gain: over `var_names`, or else over the free variables, leaving
        out those of the historical study alone.
    n_current : float, optional
        The size of the current study, to express what is borrowed in observations.
    current : str or sequence of str, optional
        With a study column, the label of the current study. Otherwise the names of all the current
        data, which only `PowerSweep.compatibility` needs, and only if the model has Potentials
        that might be either data or prior.
    row_weights : dict of str to array_like, optional
        As in `power_prior`.
    draws, chains : int
        Each anchor has ``chains * draws`` draws.
    tune, target_accept
        As in ``pm.sample``, for the anchors that need MCMC.
    random_seed : int or Generator, optional
    progressbar : bool, default True
    executor : concurrent.futures.Executor, optional
        Where to run the fits. The result does not depend on it.

    Returns
    -------
    PowerSweep

    Raises
    ------
    ModelError
        If the posterior is improper at a0 = 0.

    See Also
    --------
    power_prior, normalized_power_prior, plot_sweep

    Notes
    -----
    A weight chosen from the current data does not by itself control type I error.

    References
    ----------
    Shi (2017), section 4.2. Shirts and Chodera (2008), Statistically optimal analysis of samples
    from multiple equilibrium states.

    Examples
    --------
    >>> import pymc_compat as pc
    >>> ntp, kociba = map(pc.datasets.benchmark_dose, ["ntp", "kociba"])
    >>> model = pc.models.benchmark_dose(ntp, kociba)
    >>> sweep = pc.power_sweep(model, "historical", random_seed=1, progressbar=False)
    >>> gain = sweep.summary()["gain"]
    >>> bool(gain["beta0", 0.5] < 0 < gain["beta1", 0.5])
    True
    """
    a0_grid = DEFAULT_WEIGHTS if a0 is None else np.unique(validate_power_weights(a0))
    if len(a0_grid) > MAX_WEIGHT_COUNT:
        raise InputError(f"a0 has {len(a0_grid)} weights, and the limit is {MAX_WEIGHT_COUNT}.")
    validate_alpha(alpha, validate_cell_probabilities(n_cells))
    if n_current is not None:
        n_current = validate_number(n_current, "n_current", above=0)
    sampler_settings = SamplerSettings(draws, chains, tune, target_accept)
    seed = get_recorded_seed(random_seed, derive_root_seed(random_seed))
    selection = Selection(var_names, filter_vars, coords=coords)
    roles = require_historical_data(assign_data_roles(model, historical, current, row_weights))
    swept = SweptModel.create(model, roles, selection)
    sampler_settings.validate_size(swept.scalar_count)
    if joint and JOINT_TARGET in swept.var_names:
        raise InputError(
            f"The model has a variable named {JOINT_TARGET!r}; rename it to use joint=True."
        )

    with show_progress("Fitting anchors", progressbar) as progress:
        sampler = swept.create_sampler(PILOT_WEIGHTS, derive_root_seed(seed), sampler_settings)
        anchors, historical_fit = _fit_anchors(sampler, a0_grid, executor, progress)
    fits = [*anchors.values(), historical_fit]
    matched = swept.select_parameters(fits, selection)
    fit_draws = extract_draws(matched).reshape(len(matched.labels), len(fits), -1)
    fit_draws[:, [fit.failed for fit in fits]] = np.nan

    probe_points = swept.select_probe_points(list(anchors.values()))
    is_historical_only, is_current_only = find_study_specific_parameters(
        swept, probe_points, matched
    )
    labels = np.array(matched.labels)
    is_reported = np.isin(labels, swept.list_reported_labels(matched, selection))
    limits = swept.find_censoring_limits(matched, fit_draws)[is_reported]
    fit_draws = fit_draws[is_reported]
    compatibility = compare_study_posteriors(
        np.minimum(fit_draws[:, [0, -1]].swapaxes(0, 1), limits[:, None]),
        [fits[0].diagnosis, historical_fit.diagnosis],
        diagnose_comparability(
            roles, is_historical_only[is_reported], is_current_only[is_reported]
        ),
        chains,
        n_cells,
    )
    joint_scores, joint_labels = None, list[str]()
    if joint:
        excluded = labels[is_historical_only].tolist()
        joint_scores, joint_labels = compute_joint_scores(swept, anchors, selection, excluded)

    json_coords = {str(dim): to_json_value(labels) for dim, labels in (coords or {}).items()}
    record = SweepRecord.create(
        a0=a0_grid,
        anchor_a0=list(anchors),
        parameters=labels[is_reported].tolist(),
        draws=np.ascontiguousarray(fit_draws[:, :-1]),
        log_likelihood=np.array(
            [
                np.zeros(len(fit.points)) if fit.failed else fit.log_likelihoods[:, 0]
                for fit in anchors.values()
            ]
        ),
        anchor_diagnoses=[anchor.diagnosis for anchor in anchors.values()],
        is_historical_only=is_historical_only[is_reported],
        censoring_limits=limits,
        compatibility=compatibility,
        joint_scores=joint_scores,
        probe_points=probe_points,
        roles=asdict(roles),
        settings={
            "historical": roles.historical,
            "current": None if current is None else roles.current,
            "var_names": var_names,
            "filter_vars": filter_vars,
            "coords": json_coords or None,
            "n_cells": n_cells,
            "alpha": alpha,
            "joint_over": joint_labels,
            "n_current": n_current,
            **asdict(sampler_settings),
            "random_seed": seed,
        },
    )
    return PowerSweep(record, swept)


def _fit_anchors(
    sampler: PowerSampler, a0_grid: FloatArray, executor: Executor | None, progress: Progress
) -> tuple[dict[float, Posterior], Posterior]:
    """Return anchors that cover `a0_grid`, 0 and 1, and the fit to the historical data alone."""

    def fit_anchors(a0: list[float]) -> list[Posterior]:
        return run_jobs(sampler, [(weight, 1.0) for weight in a0], executor, progress)

    (current_fit,) = fit_anchors([0.0])
    require_proper_fit(current_fit)
    pooled_fit, historical_fit = run_jobs(
        sampler, [(1.0, 1.0), HISTORICAL_ALONE], executor, progress
    )
    return cover_weights(a0_grid, {0.0: current_fit, 1.0: pooled_fit}, fit_anchors), historical_fit
