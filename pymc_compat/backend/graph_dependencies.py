"""Find the parameters on which a set of likelihood terms depends, element by element.

The graph determines this for whole variables. An array such as ``effect[study]`` can belong partly
to each study, so its elements are perturbed one at a time to see whether the log density changes.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph import ancestors

from pymc_compat._typing import BoolArray
from pymc_compat.backend.cache import get_or_build
from pymc_compat.backend.graphs import Point, build_log_kernel_graph
from pymc_compat.backend.interpreted_function import InterpretedFunction, build_interpreted_function

# For each variable, a Boolean array of its shape.
type Masks = dict[str, BoolArray]


def find_influential_elements(
    model: pm.Model,
    terms: Iterable[str],
    points: Sequence[Point],
    optional: Iterable[str] = (),
    known: Masks | None = None,
) -> Masks:
    """Mark the free elements on which `terms` depend, directly or through priors.

    A term in `optional` is added to `terms` if it shares a free variable with them. The elements
    in `known` count as marked, and so do those on which their priors depend.
    """
    active_terms = list(terms)
    term_ancestors = find_free_ancestors(model, active_terms)
    active_terms += [
        name
        for name in optional
        if not term_ancestors or term_ancestors & find_free_ancestors(model, [name])
    ]
    masks = {}
    # In reverse topological order, each variable is visited after all that depend on it.
    for rv in reversed(model.free_RVs):
        children = [name for name in active_terms if rv in _find_parents(model, name)]
        shape = np.shape(points[0][rv.name])
        mask = np.zeros(shape, bool) if known is None else known[rv.name]
        if children and np.prod(shape) > 1 and rv.dtype.startswith("float") and not mask.all():
            masks[rv.name] = mask | _probe_elements(model, children, rv.name, points)
        else:
            masks[rv.name] = np.asarray(mask | bool(children))
        if masks[rv.name].any():
            active_terms.append(rv.name)
    return masks


def subtract_masks(first: Masks, second: Masks) -> Masks:
    """Mark the elements that are marked in `first` and not in `second`."""
    return {name: mask & ~second[name] for name, mask in first.items()}


def find_dependent_outputs(
    evaluate: Callable[[Point], Point], masks: Masks, points: Sequence[Point]
) -> Masks:
    """Mark the outputs of `evaluate` that depend on the free elements marked in `masks`."""
    is_dependent = {name: masks.get(name, np.array(False)) for name in evaluate(points[0])}
    for point, next_point in _pair_cyclically(points):
        baseline = evaluate(point)
        perturbed = evaluate(
            {name: np.where(mask, next_point[name], point[name]) for name, mask in masks.items()}
        )
        for name in is_dependent:
            is_equal = np.isclose(baseline[name], perturbed[name], rtol=0, atol=0, equal_nan=True)
            is_dependent[name] = is_dependent[name] | ~is_equal
    return is_dependent


def find_free_ancestors(model: pm.Model, names: Iterable[str]) -> set[Any]:
    """Return the free variables that are among `names` or among their ancestors."""
    return set(ancestors([model[name] for name in names])) & set(model.free_RVs)


def build_log_density_function(model: pm.Model, terms: Sequence[str]) -> InterpretedFunction:
    """Return the summed log density of `terms` as an interpreted function of the free variables."""
    return get_or_build(
        model,
        (build_log_density_function, tuple(terms)),
        lambda: build_interpreted_function(*build_log_kernel_graph(model, terms)),
        depends_on_data=False,
    )


def _probe_elements(
    model: pm.Model, terms: Sequence[str], name: str, points: Sequence[Point]
) -> BoolArray:
    """Mark the elements of the variable `name` whose value changes the log density of `terms`."""
    evaluate = build_log_density_function(model, terms)
    is_influential = np.zeros(points[0][name].shape, dtype=bool)
    for point, next_point in _pair_cyclically(points):
        (baseline,) = evaluate(point)
        for index in map(tuple, np.argwhere(~is_influential)):
            value = point[name].copy()
            value[index] = next_point[name][index]
            (perturbed,) = evaluate(point | {name: value})
            # A non-finite baseline hides any change, so a dependency is assumed.
            is_influential[index] = perturbed != baseline or not np.isfinite(baseline)
    return is_influential


def _pair_cyclically(points: Sequence[Point]) -> Iterable[tuple[Point, Point]]:
    return zip(points, [*points[1:], points[0]], strict=True)


def _find_parents(model: pm.Model, name: str) -> set[Any]:
    """Return the ancestors of the term `name`, up to and including the nearest random variables."""
    term = model[name]
    outputs = term.owner.inputs if term in model.basic_RVs else [term]
    return set(ancestors(outputs, blockers=set(model.basic_RVs)))
