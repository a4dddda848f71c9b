"""Convert the fit arguments of a plot to named inputs and titled scalar parameters."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pymc_compat._formatting import format_names
from pymc_compat._validation import require_inputs, validate_choice
from pymc_compat.errors import InputError
from pymc_compat.inputs.matched import MatchedInputs
from pymc_compat.inputs.matching import Selection, match_inputs
from pymc_compat.measures.marginal.parameters import Parameter
from pymc_compat.measures.summary_inputs import format_labels, read_named_fits
from pymc_compat.plots.facets import Facet, list_facets
from pymc_compat.plots.grid import validate_panel_count
from pymc_compat.plots.text import format_title


def collect_fits(reference: Any, other: Any = None, pooled: Any = None) -> dict[str, Any]:
    """Return the fits by their legend names, with the reference first."""
    optional_fits = {"other": other, "pooled": pooled}
    optional_fits = {name: fit for name, fit in optional_fits.items() if fit is not None}
    fits = read_named_fits(reference) or {"reference": reference}
    if repeated := fits.keys() & optional_fits.keys():
        raise InputError(f"{format_names(repeated)} is both a key of the fits and an argument.")
    return require_inputs(**fits) | optional_fits


def load_parameters(
    fits: Mapping[str, Any], selection: Selection, labeller: Any
) -> tuple[dict[str, Parameter], dict[str, str], dict[str, Facet]]:
    """Return the scalar parameters that the fits share, their titles and facets, all by label."""
    matched = match_inputs(fits, selection)
    if not matched.labels:
        raise InputError("The selected variables hold no parameters.")
    validate_panel_count(len(matched.labels))
    columns = dict(matched.iterate_columns())
    parameters = {
        label: Parameter(matched, index, columns[index])
        for index, label in enumerate(matched.labels)
    }
    titles = dict(zip(matched.labels, format_titles(matched, labeller), strict=True))
    return parameters, titles, list_facets(matched)


def select_labels(
    labels: Iterable[str], names: str | Sequence[str], argument: str, filter_vars: str | None = None
) -> list[str]:
    """Return the labels that equal one of `names` or belong to a variable in it, in that order.

    As in ArviZ, "~" excludes a name, and `filter_vars` makes names substrings or patterns.

    >>> select_labels(["mu", "beta[0]", "beta[1]"], ["beta[1]", "beta"], "var_names")
    ['beta[1]', 'beta[0]']
    >>> select_labels(["mu", "beta[0]", "beta[1]"], "~et", "var_names", "like")
    ['mu']
    """
    validate_choice("filter_vars", filter_vars, (None, "like", "regex"))
    variables = {label: label.split("[")[0] for label in labels}
    requested = names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    included: list[list[str]] = []
    excluded: list[list[str]] = []
    for name in map(str, requested):
        is_negated = name.startswith("~") and name not in (*variables, *variables.values())
        text = name[1:] if is_negated else name
        pattern = {"like": re.escape(text), "regex": text}.get(str(filter_vars))
        matches = [
            label
            for label, variable in variables.items()
            if text in (label, variable) or (pattern and re.search(pattern, variable))
        ]
        (excluded if is_negated else included).append(matches)
    chain = itertools.chain.from_iterable
    candidates = chain(included) if included or not excluded else variables
    excluded_labels = set(chain(excluded))
    selected = [label for label in dict.fromkeys(candidates) if label not in excluded_labels]
    if not selected or not (filter_vars or all(included + excluded)):
        raise InputError(f"{argument} must be among {format_names(variables)}, not {names!r}.")
    return selected


def format_titles(matched: MatchedInputs, labeller: Any) -> list[str]:
    """Return each parameter's title: its label, or the output of an ArviZ labeller."""
    texts = matched.labels if labeller is None else format_labels(matched, labeller)
    return list(map(format_title, matched.labels, texts, strict=True))
