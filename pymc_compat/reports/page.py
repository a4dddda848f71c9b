"""One self-contained HTML page about one or more results."""

import os
import platform
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
import xarray as xr

from pymc_compat.errors import InputError
from pymc_compat.io.atomic_write import write_atomically
from pymc_compat.measures.groups.result import GroupComparison
from pymc_compat.measures.studies.result import StudyComparison
from pymc_compat.reports import DEFAULT_TITLE
from pymc_compat.reports.groups_section import build_groups_section
from pymc_compat.reports.section import Section
from pymc_compat.reports.studies_section import build_studies_section
from pymc_compat.reports.summary_section import build_summary_section

# A table shows this many rows at first, and unfolds to the maximum, which limits the page's size.
VISIBLE_ROW_COUNT, MAX_ROW_COUNT = 20, 5000
_REPORTED_PACKAGES = (
    "pymc-compat",
    "numpy",
    "scipy",
    "numba",
    "pandas",
    "xarray",
    "arviz",
    "pymc",
    "nutpie",
)


def report(
    result: Any,
    path: str | os.PathLike[str],
    *,
    title: str = DEFAULT_TITLE,
    decision: str | None = None,
    fits: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Path:
    """Write a page about a result for someone who does not program.

    The page needs no other file and no network. It has the finding in plain sentences, then the
    table, the plots, any diagnoses, and the settings and versions. Of many parameters, the least
    compatible come first.

    Parameters
    ----------
    result : a result, or a list of them
        What `summary` (in its wide format), `power_sweep`, `sample_posterior`, `compare_studies`,
        `compare_groups`, `operating_characteristics`, `find_sample_size`, `fit_mixture_prior`,
        `estimate_propensity_weights` or `estimate_benchmark_dose` returned.
    path : str or path
        Where to write. An existing file is replaced, atomically, only if it is named ``.html``
        or ``.htm`` and is not one of the inputs.
    title : str, optional
        The heading of the page.
    decision : str, optional
        For a sweep or `sample_posterior`, a statement such as ``"P(effect < 0) > 0.975"``. The
        page then leads with that decision, its estimand and, for a sweep, its tipping point.
    fits : dict, optional
        The fits of a summary, by the names ``reference``, ``other`` and ``pooled``, or by the
        names that `summary` was given. The page then also shows the densities of the least
        compatible parameters.
    settings : dict, optional
        Anything more that is needed to repeat the analysis, such as the version of the data.

    Returns
    -------
    Path
        The file that was written.

    Notes
    -----
    The sentences call a difference a conflict if its ``conflict_p`` is below 0.05 after Holm's
    adjustment for the number of parameters. No verdict is drawn from the compatibility itself.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import pymc_compat as pc
    >>> from scipy import stats
    >>> table = pc.summary(stats.norm(0, 1), stats.norm(4, 1))
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     page = pc.report(table, pathlib.Path(directory, "out.html")).read_text(encoding="utf-8")
    >>> "disagree on x." in page
    True
    """
    results = list(result) if isinstance(result, list | tuple) and result else [result]
    target = validate_report_path(
        path, [file for item in results for file in _list_input_files(item)]
    )
    if decision is not None and not any(
        hasattr(item, "find_tipping_point") or _is_rule_posterior(item) for item in results
    ):
        raise InputError(
            "decision applies to the result of power_sweep or sample_posterior; result has none."
        )
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    versions = [f"{name} {version(name)}" for name in _REPORTED_PACKAGES]
    page = environment.get_template("page.html").render(
        title=title,
        sections=[_build_section(item, fits, decision) for item in results],
        settings={
            **(settings or {}),
            "versions": ", ".join([*versions, f"Python {platform.python_version()}"]),
        },
        visible_row_count=VISIBLE_ROW_COUNT,
        max_row_count=MAX_ROW_COUNT,
    )
    try:
        with write_atomically(target) as temporary_path:
            temporary_path.write_text(page.lstrip(), encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"Cannot write the report to {target}: {error.strerror}.") from error
    return target


def validate_report_path(path: str | os.PathLike[str], inputs: Iterable[str | Path]) -> Path:
    """Return `path` if its directory exists and it is neither an input nor a non-HTML file."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be where to write the report, not a {type(path).__name__}.")
    target = Path(path).expanduser()
    if any(target.resolve().is_relative_to(Path(file).resolve()) for file in inputs):
        reason = "it would overwrite an input; choose another name"
    elif target.suffix.lower() in {".pdf", ".doc", ".docx"}:
        reason = "a report is an HTML page; name it .html, and print it from a browser"
    elif not target.parent.is_dir():
        reason = f"there is no directory {target.parent}"
    elif target.exists() and not (target.is_file() and target.suffix.lower() in {".html", ".htm"}):
        reason = "it exists and is not an .html file; choose another name"
    else:
        return target
    raise InputError(f"Cannot write the report to {target}: {reason}.")


def _list_input_files(result: Any) -> list[str]:
    settings = (
        result.settings if isinstance(result, StudyComparison) else getattr(result, "attrs", {})
    )
    files = settings.get("files")
    return [file for paths in files.values() for file in paths] if isinstance(files, dict) else []


def _is_rule_posterior(result: Any) -> bool:
    return isinstance(result, xr.DataTree) and result.attrs.keys() >= {"rule", "studies"}


def _build_section(result: Any, fits: Mapping[str, Any] | None, decision: str | None) -> Section:
    if isinstance(result, pd.DataFrame) and list(result.columns) == result.attrs.get("columns"):
        return build_summary_section(result, fits)
    if isinstance(result, GroupComparison):
        return build_groups_section(result)
    if isinstance(result, StudyComparison):
        return build_studies_section(result)
    from pymc_compat.borrowing.priors.mixture import MixturePrior
    from pymc_compat.borrowing.propensity import PropensityWeights
    from pymc_compat.borrowing.sweep.result import PowerSweep
    from pymc_compat.models.dose_response.result import BenchmarkDoseAnalysis
    from pymc_compat.operating.result import OperatingCharacteristics
    from pymc_compat.operating.sample_size_result import SampleSizeSearch
    from pymc_compat.reports.benchmark_dose_section import build_benchmark_dose_section
    from pymc_compat.reports.operating_section import build_operating_section
    from pymc_compat.reports.posterior_section import build_posterior_section
    from pymc_compat.reports.prior_sections import (
        build_mixture_prior_section,
        build_propensity_section,
    )
    from pymc_compat.reports.sample_size_section import build_sample_size_section
    from pymc_compat.reports.sweep_section import build_sweep_section

    if _is_rule_posterior(result):
        return build_posterior_section(result, decision)
    if isinstance(result, BenchmarkDoseAnalysis):
        return build_benchmark_dose_section(result)
    if isinstance(result, MixturePrior):
        return build_mixture_prior_section(result)
    if isinstance(result, PropensityWeights):
        return build_propensity_section(result)
    if isinstance(result, PowerSweep):
        return build_sweep_section(result, decision)
    if isinstance(result, OperatingCharacteristics):
        return build_operating_section(result)
    if isinstance(result, SampleSizeSearch):
        return build_sample_size_section(result)
    raise InputError(
        f"Cannot report this {type(result).__name__}. Pass what summary (wide, unrounded, with "
        "all its columns), power_sweep, sample_posterior, compare_studies, compare_groups, "
        "operating_characteristics, find_sample_size, fit_mixture_prior, "
        "estimate_propensity_weights or estimate_benchmark_dose returned."
    )
