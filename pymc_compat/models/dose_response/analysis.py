"""The benchmark dose of a bioassay, averaged over dose-response shapes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pandas as pd
import pymc as pm
import xarray as xr

from pymc_compat._progress import Progress, show_progress
from pymc_compat._random import derive_child_seed, derive_root_seed, get_recorded_seed
from pymc_compat._typing import Names, RandomSeed
from pymc_compat._validation import validate_choice, validate_names, validate_probability
from pymc_compat.borrowing.rules.parsing import parse_rule
from pymc_compat.errors import InputError
from pymc_compat.inputs.censoring import get_censoring_limit_name
from pymc_compat.io.bioassay_headers import split_header
from pymc_compat.measures.summary import summary
from pymc_compat.models.dose_response.averaging import (
    ShapeFit,
    borrow_for_shape,
    fit_shape,
    mix_shapes,
)
from pymc_compat.models.dose_response.model import Risk, benchmark_dose, read_dose_rows
from pymc_compat.models.dose_response.result import AVERAGE, BenchmarkDoseAnalysis
from pymc_compat.models.dose_response.shapes import SHAPES
from pymc_compat.models.table import StudyTable

# Time and memory grow with the distinct doses, since rows at one dose are merged.
MAX_DOSE_COUNT = 200


def estimate_benchmark_dose(
    data: pd.DataFrame,
    historical: pd.DataFrame | None = None,
    *,
    rule: Any = None,
    shapes: Names = "all",
    benchmark_response: float = 0.1,
    risk: Risk = "extra",
    dose: str = "dose",
    events: str = "events",
    trials: str = "trials",
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> BenchmarkDoseAnalysis:
    """Fit dose-response shapes, check each one's fit, and average them by marginal likelihood.

    Parameters
    ----------
    data : DataFrame
        One row per dose group. Rows at one dose are merged. Up to 200 doses are allowed.
    historical : DataFrame, optional
        An earlier study with the same columns and dose unit, whose benchmark dose is compared.
    rule : optional
        How to borrow from `historical`, as in `sample_posterior`; by default not at all. Each
        shape shares all its parameters. Its weight and `fit_p` are those of the current study.
    shapes : "all", str or iterable of str
        Names as in `pymc_compat.models.benchmark_dose`.
    benchmark_response : float, default 0.1
    risk : {"extra", "added"}, default "extra"
    dose, events, trials : str
        The columns of the dose, the number that responded and the number tested. A unit in
        brackets, as in ``"Dose (mg/kg)"``, labels the results.
    random_seed : int or Generator, optional
    progressbar : bool, default True

    Returns
    -------
    BenchmarkDoseAnalysis

    Examples
    --------
    >>> import pymc_compat as pc
    >>> data = pc.datasets.benchmark_dose("ntp")
    >>> analysis = pc.estimate_benchmark_dose(data, shapes="logistic", progressbar=False)
    >>> bool(30 < analysis.summary().loc["average", "bmdl"] < 40)
    True
    """
    names = list(dict.fromkeys(validate_names(shapes, "shapes")))
    names = list(SHAPES) if names == ["all"] else names
    for name in names or [""]:
        validate_choice("shapes", name, SHAPES)
    response = validate_probability(benchmark_response, "benchmark_response")
    validate_choice("risk", risk, ("extra", "added"))
    studies = {
        name: _read_groups(StudyTable(frame, name), dose, events, trials)
        for name, frame in {"data": data, "historical": historical}.items()
        if name == "data" or frame is not None
    }
    if rule is not None and historical is None:
        raise InputError("rule needs a study to borrow from; pass historical, or omit rule.")
    parsed_rule = None if rule is None else parse_rule(rule)
    seed = derive_root_seed(random_seed)
    build_model = partial(benchmark_dose, extra_risk=response, risk=risk)
    with show_progress("Fitting shapes", progressbar) as progress:
        progress.add_to_total(len(names) * (len(studies) + (rule is not None)))
        fits = [
            _fit_study(build_model, groups, names, derive_child_seed(seed, index), progress)
            for index, groups in enumerate(studies.values())
        ]
        reported = fits[0]
        if parsed_rule is not None:
            reported, doses = {}, studies["data"]["dose"].to_numpy()
            for name in names:
                model, fit = build_model(*studies.values(), shape=name), fits[0][name]
                shape_seed = derive_child_seed(seed, 2, list(SHAPES).index(name))
                reported[name] = borrow_for_shape(fit, model, name, doses, parsed_rule, shape_seed)
                progress.advance()
            reported[AVERAGE] = mix_shapes(reported, seed)
    compatibility = None
    if historical is not None:
        trees = map(_to_datatree, fits, studies.values(), strict=True)
        compatibility = summary(*trees, progressbar=False)
    settings: dict[str, Any] = {
        "benchmark_response": response,
        "risk": risk,
        "dose_unit": split_header(dose)[1],
        "shapes": names,
        "rule": parsed_rule and parsed_rule.description,
        "random_seed": get_recorded_seed(random_seed, seed),
    }
    return BenchmarkDoseAnalysis(
        studies["data"], studies.get("historical"), compatibility, settings, reported
    )


def _read_groups(table: StudyTable, dose: str, events: str, trials: str) -> pd.DataFrame:
    """Return the events and trials at each distinct dose that was tested."""
    rows = read_dose_rows(table, dose, events, trials)
    groups = rows[rows["trials"] > 0].groupby("dose", as_index=False).sum()
    if not 2 <= len(groups) <= MAX_DOSE_COUNT:
        raise InputError(
            f"Column {dose!r} of `{table.name}` must have 2 to {MAX_DOSE_COUNT} distinct doses "
            f"with subjects, but has {len(groups)}."
        )
    return groups


def _fit_study(
    build_model: Callable[..., pm.Model],
    groups: pd.DataFrame,
    shapes: Sequence[str],
    seed: int,
    progress: Progress,
) -> dict[str, ShapeFit]:
    """Return the fit of each shape, and last their average."""
    fits = {}
    for shape in shapes:
        shape_seed = derive_child_seed(seed, list(SHAPES).index(shape))
        fits[shape] = fit_shape(build_model, groups, shape, shape_seed)
        progress.advance()
    return fits | {AVERAGE: mix_shapes(fits, seed)}


def _to_datatree(fits: dict[str, ShapeFit], groups: pd.DataFrame) -> xr.DataTree:
    posterior = xr.Dataset({"bmd": (("chain", "draw"), fits[AVERAGE].bmd[None])})
    limit = xr.Dataset({get_censoring_limit_name("bmd"): groups["dose"].max()})
    return xr.DataTree.from_dict({"posterior": posterior, "constant_data": limit})
