"""`find_sample_size`: the least size of a trial that has the required error rates."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import pymc as pm
import xarray as xr

from pymc_compat._progress import show_progress
from pymc_compat._random import derive_root_seed, get_recorded_seed
from pymc_compat._typing import ArrayDict, FilePath, Historical, RandomSeed
from pymc_compat._validation import validate_integer, validate_probability
from pymc_compat.backend.data_differences import find_data_differences
from pymc_compat.backend.data_roles import DataRoles, assign_data_roles
from pymc_compat.backend.replaceable_data import find_replaceable_shapes
from pymc_compat.borrowing.rules.parsing import DEFAULT_RULES
from pymc_compat.errors import InputError
from pymc_compat.operating.characteristics import (
    DEFAULT_TRIAL_COUNT,
    operating_characteristics,
)
from pymc_compat.operating.checkpoint import Checkpoint
from pymc_compat.operating.result import OperatingCharacteristics
from pymc_compat.operating.sample_size_result import SampleSizeSearch, assess_rules
from pymc_compat.operating.scenarios import Scenarios, name_scenarios
from pymc_compat.operating.trial_description import describe_trial

# Every size keeps its table of trials in memory.
MAX_SIZE_COUNT = 200
# Halves the simulation error of a size that the default trials leave undecided.
REFINED_TRIAL_COUNT = 4 * DEFAULT_TRIAL_COUNT


def find_sample_size(
    build_model: Callable[[int], Any],
    historical: Historical | None,
    sample_sizes: Iterable[int],
    decision: str | Callable[[xr.Dataset], Any],
    *,
    null: Scenarios,
    alternative: Scenarios,
    rules: Any = DEFAULT_RULES,
    power: float = 0.8,
    max_type1_error: float = 0.05,
    n_trials: int | None = None,
    build_options: Callable[[int], Mapping[str, Any]] | None = None,
    checkpoint: FilePath | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
    executor: Executor | None = None,
    **options: Any,
) -> SampleSizeSearch:
    """Find the least sample size, and its rule, that meet a power and a cap on the type I error.

    Every size is evaluated by `operating_characteristics`, because the rates of discrete data are
    not monotone in the size. A size and rule qualify if the power in every alternative scenario,
    and the type I error in every null one, are at least 2 Monte Carlo errors inside their limits.

    Parameters
    ----------
    build_model : callable
        Takes a sample size, and returns the PyMC or Bambi model of a trial of that size. Models
        that differ only in the values of ``pm.Data`` are compiled once.
    historical, decision, rules
        As in `operating_characteristics`.
    sample_sizes : iterable of int
        The sizes to try, up to 200.
    null, alternative : dict, list of dicts, dict of dicts by name, or DataFrame
        Scenarios, as in `operating_characteristics`. With drawn true values in an alternative,
        `power` applies to the assurance.
    power, max_type1_error : float
    n_trials : int, optional
        Trials to simulate in each scenario. By default, a few counts are enumerated. Other data
        are simulated 1,000 times, and 4,000 times where that leaves the least size undecided.
    build_options : callable, optional
        Takes a sample size, and returns a dict of the arguments that depend on it, such as
        ``historical`` with its mask, ``row_weights`` or ``simulator``.
    checkpoint : path, optional
        A directory, in which each size has a checkpoint of its own.
    random_seed, progressbar, executor, **options
        As in `operating_characteristics`. All sizes use the same seed.

    Returns
    -------
    SampleSizeSearch
        Its ``sample_size`` and ``rule`` are None if no size qualifies.

    Examples
    --------
    >>> import pymc as pm
    >>> import pymc_compat as pc
    >>> def build_model(size):
    ...     with pm.Model() as model:
    ...         pm.Binomial("responses", pm.Data("size", size), pm.Beta("rate", 1, 1), observed=0)
    ...     return model
    >>> pc.find_sample_size(
    ...     build_model, None, [10, 20, 30], "P(rate > 0.2) > 0.975",
    ...     null={"rate": 0.2}, alternative={"rate": 0.5}, random_seed=1, progressbar=False,
    ... ).sample_size
    20
    """
    if not callable(build_model):
        raise InputError(
            "build_model must be a function from a sample size to a model, not a "
            f"{type(build_model).__name__}."
        )
    sizes = _validate_sizes(sample_sizes)
    null_scenarios = _label_scenarios(null, "null")
    alternatives = _label_scenarios(alternative, "alternative")
    saved_seed = None
    if checkpoint is not None and random_seed is None:
        directories = sorted(Path(checkpoint).glob("size-*"))
        seeds = (Checkpoint(path).saved_settings.get("random_seed") for path in directories)
        saved_seed = next(filter(None, seeds), None)
    seed = derive_root_seed(saved_seed or random_seed)
    settings = {
        "power": validate_probability(power, "power"),
        "max_type1_error": validate_probability(max_type1_error, "max_type1_error"),
        "null": list(null_scenarios),
        "alternative": list(alternatives),
        "random_seed": get_recorded_seed(random_seed, seed),
    }
    options |= {"historical": historical, "decision": decision, "rules": rules}
    models = _ModelReuse()

    def evaluate_size(size: int, count: int | None) -> OperatingCharacteristics:
        arguments = options | dict(build_options(size) if build_options else {})
        built = build_model(size)
        roles = assign_data_roles(
            built, arguments["historical"], arguments.get("current"), arguments.get("row_weights")
        )
        model, data = models.select_model(built, roles)
        scenarios = {name: data | dict(x) for name, x in (null_scenarios | alternatives).items()}
        directory_name = f"size-{size}" + ("" if count == n_trials else f"-trials-{count}")
        result = operating_characteristics(
            model,
            scenarios=scenarios,
            n_trials=count,
            checkpoint=None if checkpoint is None else Path(checkpoint) / directory_name,
            random_seed=seed,
            progressbar=False,
            executor=executor,
            **arguments,
        )
        # A reused model holds the data of another size.
        size_records = describe_trial(built, roles) if data else {}
        return replace(result, description={**result.description, **size_records})

    results, has_qualified = {}, False
    with show_progress("Sample sizes", progressbar) as progress:
        progress.add_to_total(len(sizes))
        for size in sizes:
            results[size] = evaluate_size(size, n_trials)
            can_refine = n_trials is None and not has_qualified and not results[size].is_enumerated
            if can_refine and _get_status(results[size], settings) == "undecided":
                results[size] = evaluate_size(size, REFINED_TRIAL_COUNT)
            has_qualified |= _get_status(results[size], settings) == "qualifies"
            progress.advance()
    return SampleSizeSearch(results, settings)


def _label_scenarios(scenarios: Scenarios, kind: str) -> dict[str, Mapping[str, Any]]:
    """Return the scenarios by names that start with `kind`, adding it unless all already do."""
    named = name_scenarios(scenarios, kind)
    prefix = "" if all(str(name).startswith(kind) for name in named) else f"{kind} "
    return {f"{prefix}{name}": values for name, values in named.items()}


def _validate_sizes(sample_sizes: Any) -> list[int]:
    is_iterable = isinstance(sample_sizes, Iterable)
    sizes = list(islice(sample_sizes, MAX_SIZE_COUNT + 1)) if is_iterable else []
    if not 0 < len(sizes) <= MAX_SIZE_COUNT:
        raise InputError(
            f"sample_sizes must be 1 to {MAX_SIZE_COUNT} integers, such as range(20, 101, 10)."
        )
    return sorted({validate_integer(size, "Each of sample_sizes") for size in sizes})


def _get_status(result: OperatingCharacteristics, settings: Mapping[str, Any]) -> str | None:
    """Return the better of "qualifies" and "undecided" that some rule reaches, if any."""
    rows = assess_rules(result, settings).values()
    return next((x for x in ("qualifies", "undecided") if any(row[x] for row in rows)), None)


class _ModelReuse:
    """Substitutes the last compiled model for one that differs from it in `pm.Data` only."""

    def __init__(self) -> None:
        self._compiled: Any = None

    def select_model(self, model: Any, roles: DataRoles) -> tuple[Any, ArrayDict]:
        """Return the model to analyse, and the data that its scenarios must replace."""
        if isinstance(model, pm.BaseModel) and isinstance(self._compiled, pm.BaseModel):
            simulated = [name for name in roles.current if name not in roles.historical]
            replaceable = find_replaceable_shapes(self._compiled, roles)
            data = find_data_differences(self._compiled, model, replaceable, simulated)
            if data is not None:
                return self._compiled, data
        self._compiled = model
        return model, {}
