"""`operating_characteristics`: the error rates of borrowing rules."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_compat._parallel import run_jobs
from pymc_compat._progress import show_progress
from pymc_compat._random import derive_root_seed, get_recorded_seed
from pymc_compat._typing import FilePath, Historical, Names, RandomSeed, RowWeights
from pymc_compat._validation import (
    validate_alpha,
    validate_cell_probabilities,
    validate_integer,
    validate_names,
    validate_probability,
)
from pymc_compat.backend.cache import get_or_build
from pymc_compat.backend.data_roles import assign_data_roles
from pymc_compat.backend.replaceable_data import find_data_inputs, find_replaceable_shapes
from pymc_compat.backend.sampling.chains import SamplerSettings
from pymc_compat.backend.weighted_model.adapters import to_pymc_model
from pymc_compat.backend.weighted_model.model import get_weighted_model
from pymc_compat.borrowing.decisions import Quantity, Statement, parse_quantity, parse_statement
from pymc_compat.borrowing.picklable_callable import PicklableCallable
from pymc_compat.borrowing.rules.parsing import DEFAULT_RULES, parse_rules
from pymc_compat.borrowing.rules.problem import GainSettings
from pymc_compat.borrowing.scalars import ScalarIndex, get_scalar_index
from pymc_compat.errors import InputError
from pymc_compat.operating.analysis import Analysis
from pymc_compat.operating.batches import (
    ENUMERATION_BATCH_SIZE,
    SIMULATION_BATCH_SIZE,
    create_schedule,
)
from pymc_compat.operating.checkpoint import Checkpoint
from pymc_compat.operating.checkpoint_settings import (
    VERSION_1_BATCH_SIZE,
    compute_input_digests,
    compute_rules_digest,
    convert_to_version_1,
)
from pymc_compat.operating.designs import create_problems, group_designs, prepare_design
from pymc_compat.operating.draw_allocation import DrawAllocation
from pymc_compat.operating.drift import list_historical_parameters, select_drift
from pymc_compat.operating.execution import BatchRunner
from pymc_compat.operating.near_ties import resolve_near_ties
from pymc_compat.operating.result import OperatingCharacteristics
from pymc_compat.operating.scenario_consistency import require_consistent_truth
from pymc_compat.operating.scenario_table import tabulate_designs, tabulate_scenarios
from pymc_compat.operating.scenarios import DRIFT_KEY, Scenarios, parse_scenarios
from pymc_compat.operating.simulators import (
    FunctionSimulator,
    LikelihoodSimulator,
    SimulatorFunction,
)
from pymc_compat.operating.trial_description import describe_trial
from pymc_compat.operating.trials import TrialGenerator

DEFAULT_TRIAL_COUNT = 1000
# The name of the only rule if there are no historical data.
MODEL_PRIOR = "model prior"


def operating_characteristics(
    model: Any,
    historical: Historical | None,
    scenarios: Scenarios,
    decision: str | Callable[[xr.Dataset], Any],
    *,
    rules: Any = DEFAULT_RULES,
    target: str | None = None,
    n_trials: int | None = None,
    ci_prob: float = 0.95,
    gain_target: str | None = None,
    n_cells: int = 10,
    alpha: float | None = None,
    current: Names | None = None,
    row_weights: RowWeights | None = None,
    redraw: str | Sequence[str] = (),
    simulator: SimulatorFunction | LikelihoodSimulator | None = None,
    draws: int = 1000,
    chains: int = 4,
    tune: int | None = None,
    target_accept: float = 0.8,
    checkpoint: FilePath | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
    executor: Executor | None = None,
) -> OperatingCharacteristics:
    r"""Compute the error rates of borrowing rules, over simulated or enumerated trials.

    In each scenario the current data are drawn from :math:`p(D_1 \mid \theta)` at the true
    :math:`\theta`, while the historical data and the covariates stay as they are. Every rule
    analyses the same trials. The rejection rate is the type I error where the decision's claim is
    false, and the power where it is true.

    Parameters
    ----------
    model : pymc.Model or bambi.Model
        The ordinary model of all the data. Its current observations only give the trial's shape.
        It is not changed.
    historical : str, sequence of str, dict or None
        The observed variables or Potentials that hold historical data, or ``{name: mask}`` of the
        historical rows, as in `power_sweep`. With None, every trial is analysed under the model's
        own prior, and `rules` is not needed.
    scenarios : list of dicts, dict of dicts by name, or DataFrame
        True values of whatever the current data depend on, by variable or by element, as in
        ``"beta[treatment]"``. A scenario may also replace the values of a ``pm.Data`` or of a
        historical variable, and may state its own ``"drift"`` for the plot. A true value
        may be a SciPy distribution or at least 50 draws; the rejection rate is then the assurance.
    decision : str or callable
        When a trial rejects the null hypothesis: a statement such as ``"P(effect < 0) > 0.975"``
        or ``"P(treated - control < 0.04) >= 0.95"``, or a function from a Dataset of posterior
        draws to True or False.
    rules : sequence of rules, or dict of them by name
        A rule is a fixed weight (0 borrows nothing); ``"greatest_gain"``, as chosen by
        `PowerSweep.max_gain`; ``"normalized"``, or a SciPy distribution of the weight, for a
        normalized power prior; a function from a `SimulatedTrial` to a weight; or any other rule
        that `sample_posterior` takes.
    target : str, optional
        The scalar or expression whose posterior mean and interval are evaluated. By default, the
        first in the statement.
    n_trials : int, optional
        Trials to simulate in each scenario. A rate :math:`p` has an error near
        :math:`\sqrt{p(1 - p) / n}`. By default, the outcomes are enumerated if the current data
        are up to 6 counts with up to 25,000 probable outcomes, and otherwise 1,000 are simulated.
        The limits are 2 million trials and 250 million simulated values in all.
    ci_prob : float
        The probability of the equal-tailed interval.
    gain_target, n_cells, alpha : optional
        The scalar whose gain is maximized, by default `target`, and K and α of that gain.
    current : str or sequence of str, optional
        The observed variables to simulate. It is needed only if the model has Potentials that
        might be either data or prior.
    row_weights : dict of str to array_like, optional
        A weight for each row of a variable's likelihood, in the analysis of every trial.
    redraw : str or sequence of str
        Free variables to draw from their prior in each trial, such as random effects.
    simulator : callable, optional
        Generates one trial's data instead of the model, as for censoring or accrual. It takes
        a dict of the scenario's and the redrawn values, and a NumPy Generator. It returns a dict
        with each current observed variable, and any ``pm.Data`` that only the current data use.
        `pymc_compat.models.FollowUp` is a ready one for `cure_rate`.
    draws, chains
        Their product scales the posterior draws that each trial receives, and is the number that a
        function is given.
    tune, target_accept, random_seed, progressbar
        As for ``pm.sample``.
    checkpoint : path, optional
        A directory in which completed trials are saved. The same call resumes from it, to the same
        result, and a call with other settings, or whose replay of stored trials differs, is
        rejected.
    executor : concurrent.futures.Executor, optional
        Where to analyse the trials. The result does not depend on it.

    Returns
    -------
    OperatingCharacteristics
        Its ``summary()`` has a row for each scenario and rule, and ``trials`` one for each trial.

    Notes
    -----
    Data that recur are analysed once. Each posterior comes from the cheapest method that passes its
    checks, and receives more draws while its decision is within Monte Carlo error of the level.

    Examples
    --------
    Pooling with historical data that are too optimistic inflates the type I error.

    >>> import pymc as pm
    >>> import pymc_compat as pc
    >>> with pm.Model() as pooled:
    ...     rate = pm.Beta("rate", 1, 1)
    ...     _ = pm.Binomial("current", 20, rate, observed=7)
    ...     _ = pm.Binomial("historical", 100, rate, observed=45)
    >>> result = pc.operating_characteristics(
    ...     pooled, "historical", {"null": {"rate": 0.3}}, "P(rate > 0.3) > 0.975",
    ...     rules=[0, 1], random_seed=1, progressbar=False,
    ... )
    >>> (result.summary()["rejection_rate"] > 0.5).tolist()
    [False, True]
    """
    pymc_model = to_pymc_model(model)
    roles = assign_data_roles(model, historical, current, row_weights)
    sampler_settings = SamplerSettings(draws, chains, tune, target_accept)
    probs = validate_cell_probabilities(n_cells)
    alpha, ci_prob = validate_alpha(alpha, probs), validate_probability(ci_prob, "ci_prob")
    if n_trials is not None:
        n_trials = validate_integer(n_trials, "n_trials", minimum=2)
    has_rules = roles.studies or (rules is not DEFAULT_RULES and rules is not None)
    named_rules = parse_rules(rules if has_rules else {MODEL_PRIOR: 0})
    weighted_model = get_weighted_model(model, roles.build_groups(by_study=True))
    scalar_index = get_scalar_index(weighted_model)
    data_shapes = find_replaceable_shapes(pymc_model, roles)
    named_scenarios = parse_scenarios(scenarios, scalar_index, data_shapes)
    for scenario in named_scenarios.values():
        require_consistent_truth(weighted_model, scenario)
    parsed_decision, estimand = _parse_decision(decision, target, scalar_index)
    statement = parsed_decision if isinstance(parsed_decision, Statement) else None
    selection = scalar_index.select([*estimand.labels, *(statement.labels if statement else ())])
    gain_quantity = scalar_index.bind(estimand)
    if gain_target is not None:
        gain_quantity = scalar_index.get_quantity(gain_target, "gain_target")

    store = None if checkpoint is None else Checkpoint(checkpoint)
    saved_seed = store.saved_settings.get("random_seed") if store else None
    seed = derive_root_seed(saved_seed if random_seed is None else random_seed)
    is_version_1 = store is not None and store.version == 1
    generator = TrialGenerator(
        pymc_model,
        weighted_model,
        roles,
        selection.variables,
        validate_names(redraw, "redraw"),
        simulator
        if simulator is None or isinstance(simulator, LikelihoodSimulator)
        else FunctionSimulator.from_function(simulator, pymc_model, roles),
        seed,
    )
    named_scenarios = {name: generator.complete_scenario(x) for name, x in named_scenarios.items()}
    trials = None if n_trials or is_version_1 else generator.enumerate_trials(named_scenarios)
    if trials is None:
        n_trials = n_trials or DEFAULT_TRIAL_COUNT
        trials = generator.simulate_trials(named_scenarios, n_trials)
    truths = {
        name: np.broadcast_to(estimand.evaluate(selection.extract(x.truth)), len(x.weights))
        for name, x in trials.items()
    }
    settings = {
        "historical": list(roles.historical),
        "current": list(roles.current),
        "rules": list(named_rules),
        "decision": decision if statement else getattr(decision, "__name__", "a function"),
        "level": statement.level if statement else None,
        "target": estimand.label,
        "gain_target": gain_quantity.label,
        "n_trials": n_trials,
        "ci_prob": ci_prob,
        "n_cells": len(probs),
        "alpha": alpha,
        "redraw": generator.redrawn_names,
        **{name: np.asarray(value).item() for name, value in asdict(sampler_settings).items()},
        "random_seed": seed,
    }
    batch_size = SIMULATION_BATCH_SIZE if n_trials else ENUMERATION_BATCH_SIZE
    if store:
        stored = settings | compute_input_digests(pymc_model, roles, named_scenarios, trials)
        if is_version_1:
            stored = convert_to_version_1(stored, named_rules, statement, scalar_index)
            batch_size = VERSION_1_BATCH_SIZE
        else:
            stored["rules"] = compute_rules_digest(named_rules)
        store.start(stored)

    scenario_table = tabulate_scenarios(named_scenarios, trials, truths, scalar_index, statement)
    drift_labels = []
    if DRIFT_KEY not in scenario_table:
        parameters = list_historical_parameters(weighted_model, roles)
        drift_labels = [label for label in parameters if label in scenario_table]
    designs = group_designs(weighted_model, named_scenarios)
    schedule = create_schedule(trials, designs, None if n_trials else truths, batch_size, seed)
    allocation = DrawAllocation.from_settings(sampler_settings, n_trials, weighted_model.dimension)
    analysis = Analysis(parsed_decision, estimand, selection, ci_prob, sampler_settings, allocation)
    gain = GainSettings(gain_quantity, probs, alpha)
    problems = create_problems(designs, trials, roles, sampler_settings, gain, seed)
    with show_progress("Trials", progressbar) as progress:
        prepared = run_jobs(
            partial(prepare_design, named_rules, scalar_index.select(drift_labels)),
            [(x.scenario_names[0], problem) for x, problem in zip(designs, problems, strict=True)],
            executor,
        )
        outcomes = BatchRunner(analysis, schedule, named_rules, prepared, executor, progress).run(
            store
        )
        if n_trials is None:
            resolve_near_ties(analysis, named_rules, problems, schedule.batches, outcomes, executor)

    settings |= {"random_seed": get_recorded_seed(random_seed, seed), "drift_of": None}
    if DRIFT_KEY not in scenario_table:
        medians = {
            name: item.historical_medians
            for design, item in zip(designs, prepared, strict=True)
            for name in design.scenario_names
        }
        rows = [medians[name] for name in named_scenarios]
        drift = select_drift(scenario_table, pd.DataFrame(rows, scenario_table.index, drift_labels))
        scenario_table[DRIFT_KEY], settings["drift_of"] = drift.astype(float), drift.name
    trial_table = schedule.build_table(outcomes, list(named_rules)).assign(
        truth=np.concatenate([np.tile(x, len(named_rules)) for x in truths.values()]),
        weight=np.concatenate([np.tile(x.weights, len(named_rules)) for x in trials.values()]),
    )
    design_names = sorted(find_data_inputs(pymc_model, roles.current) & data_shapes.keys())
    key = describe_trial, weighted_model.cache_key
    description = get_or_build(pymc_model, key, lambda: describe_trial(pymc_model, roles))
    rule_records = [
        {"rule": name, "description": rule.description if roles.studies else "no historical data"}
        for name, rule in named_rules.items()
    ]
    return OperatingCharacteristics(
        trial_table,
        scenario_table,
        {name: x.data for name, x in trials.items()},
        settings,
        tabulate_designs(named_scenarios, design_names, weighted_model.data),
        description | {"rules": rule_records},
    )


def _parse_decision(
    decision: Any, target: str | None, scalar_index: ScalarIndex
) -> tuple[Statement | PicklableCallable, Quantity]:
    """Return the decision and the estimand."""
    estimand = None if target is None else parse_quantity(target, scalar_index.locations)
    if not callable(decision):
        statement = parse_statement(decision, scalar_index.locations)
        return statement, estimand or statement.quantity
    if estimand is None:
        raise InputError("With a function as decision, name the scalar to estimate with target=.")
    return PicklableCallable(decision), estimand
