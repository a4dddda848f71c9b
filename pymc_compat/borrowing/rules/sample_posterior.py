"""`sample_posterior`: the analysis of the real trial under a borrowing rule."""

import json
import warnings
from concurrent.futures import Executor
from typing import Any

import xarray as xr

from pymc_compat._parallel import run_jobs
from pymc_compat._progress import show_progress
from pymc_compat._random import derive_root_seed, get_recorded_seed
from pymc_compat._typing import Historical, RandomSeed, RowWeights
from pymc_compat._validation import validate_alpha, validate_cell_probabilities
from pymc_compat.backend.data_roles import assign_data_roles
from pymc_compat.backend.model_description import describe_data, describe_model
from pymc_compat.backend.sampling.chains import SamplerSettings
from pymc_compat.backend.weighted_model.adapters import to_pymc_model
from pymc_compat.backend.weighted_model.model import get_weighted_model
from pymc_compat.borrowing.rules.block import get_reported_names
from pymc_compat.borrowing.rules.parsing import parse_rule
from pymc_compat.borrowing.rules.problem import BorrowingProblem, GainSettings, create_trials
from pymc_compat.borrowing.rules.real_trial import analyze_real_trial
from pymc_compat.borrowing.scalars import get_scalar_index
from pymc_compat.errors import CompatWarning


def sample_posterior(
    model: Any,
    historical: Historical | None,
    rule: Any,
    *,
    row_weights: RowWeights | None = None,
    current: Any = None,
    target: str | None = None,
    n_cells: int = 10,
    alpha: float | None = None,
    draws: int = 1000,
    chains: int = 4,
    tune: int | None = None,
    target_accept: float = 0.8,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
    executor: Executor | None = None,
) -> xr.DataTree:
    """Analyse the current trial with a borrowing rule, as `operating_characteristics` does.

    Parameters
    ----------
    model : pymc.Model or bambi.Model
        The ordinary model of all the data. It is not changed.
    historical : str, sequence of str, dict or None
        The historical data, as for `power_sweep`. With None, `rule` must be a number, and the
        result is the model's own posterior.
    rule : float, str, distribution, dict, callable or BorrowingRule
        A fixed weight; ``"normalized"`` or a SciPy distribution of the weight; a dict of weights,
        or of up to 4 distributions, by study; ``"greatest_gain"``; a function from a
        `SimulatedTrial` to a weight; or a `BorrowingRule`, such as `RobustMixtureRule`.
    row_weights, current : optional
        As for `power_sweep`.
    target, n_cells, alpha : optional
        For ``"greatest_gain"``: the scalar whose gain is maximized, and K and α of that gain.
        `target` may be omitted if the model has one scalar parameter.
    draws, chains, tune, target_accept, random_seed, progressbar
        As for ``pm.sample``. `tune` and `target_accept` apply where the model needs NUTS.
    executor : concurrent.futures.Executor, optional
        Where to run the analysis, which is one job. The result does not depend on it.

    Returns
    -------
    DataTree
        ``posterior`` has equally weighted draws, with ``a0`` if the rule gives the weight a prior.
        ``no_borrowing`` has draws without the history, and ``borrowing`` compares the two for each
        parameter. ``attrs`` holds ``a0``, ``effective_sample_size``, their MCSEs and ``diagnosis``.

    Raises
    ------
    ModelError
        If the posterior is improper, or the rule needs a proper prior.
    EstimationError
        If a fit that the result depends on failed its checks.

    Warns
    -----
    CompatWarning
        If such a fit passed with a warning, such as a few divergences.

    Examples
    --------
    >>> import pymc as pm
    >>> import pymc_compat as pc
    >>> with pm.Model() as model:
    ...     rate = pm.Beta("rate", 1, 1)
    ...     _ = pm.Binomial("now", 40, rate, observed=13)
    ...     _ = pm.Binomial("before", 200, rate, observed=60)
    >>> rule = pc.RobustMixtureRule(vague_weight=0.2)
    >>> fit = pc.sample_posterior(model, "before", rule, random_seed=1, progressbar=False)
    >>> round(fit.attrs["a0"], 2)
    0.95
    """
    parsed_rule, settings = parse_rule(rule), SamplerSettings(draws, chains, tune, target_accept)
    seed, probs = derive_root_seed(random_seed), validate_cell_probabilities(n_cells)
    roles = assign_data_roles(model, historical, current, row_weights)
    weighted = get_weighted_model(model, roles.build_groups(by_study=True))
    index, alpha, gain = get_scalar_index(weighted), validate_alpha(alpha, probs), None
    settings.validate_size(
        sum(len(index.labels_by_variable[x]) for x in get_reported_names(weighted))
    )
    if target is None and weighted.dimension == 1:
        target = index.labels_by_variable[weighted.free_names[0]][0]
    if target is not None:
        gain = GainSettings(index.get_quantity(target, "target"), probs, alpha)
    problem = BorrowingProblem(
        weighted, roles, create_trials(weighted, 1), seed, settings, gain=gain
    )
    with show_progress("Fitting", progressbar) as progress:
        jobs = [(problem, parsed_rule)]
        ((tree, diagnosis),) = run_jobs(analyze_real_trial, jobs, executor, progress)
    tree.attrs["model"] = json.dumps(describe_model(to_pymc_model(model)))
    tree.attrs["data"] = json.dumps(describe_data(to_pymc_model(model), roles))
    # A seed can exceed the 64 bits of a netCDF integer.
    tree.attrs["random_seed"] = str(get_recorded_seed(random_seed, seed))
    if diagnosis:
        warnings.warn(f"Doubtful fits: {diagnosis}.", CompatWarning, stacklevel=2)
    return tree
