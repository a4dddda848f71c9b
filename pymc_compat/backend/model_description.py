"""A model's distributions and the sizes of its data, as plain values for a report."""

from typing import Any

import numpy as np
import pymc as pm
from pymc.logprob.abstract import MeasurableOp
from pytensor.graph import ancestors
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type_other import NoneTypeT

from pymc_compat._typing import BoolArray
from pymc_compat.backend.data_roles import CURRENT, HISTORICAL, DataRoles
from pymc_compat.backend.graphs import to_tensor
from pymc_compat.backend.likelihood_terms import get_observed_data
from pymc_compat.backend.term_rows import evaluate_at_initial_point, index_data_rows
from pymc_compat.backend.weighted_model.graph import has_random_input

# A longer constant array is data rather than the parameters of a prior.
MAX_LISTED_VALUES = 12


def describe_model(model: pm.Model) -> list[dict[str, str]]:
    """Return the name, role and distribution of each random variable and Potential."""
    roles = {"prior": model.free_RVs, "likelihood": model.observed_RVs, "term": model.potentials}
    return [
        {
            "variable": term.name,
            "role": role,
            "distribution": f"Potential({_format_dependence(model, [term])})"
            if role == "term"
            else _format_distribution(model, term),
        }
        for role, terms in roles.items()
        for term in terms
    ]


def _format_distribution(model: pm.Model, rv: Any) -> str:
    """Write a distribution with the values of its constant arguments, which PyMC abbreviates."""
    node, op = rv.owner, getattr(rv.owner.op, "core_op", rv.owner.op)
    name = getattr(op, "_print_name", [type(op).__name__])[0]
    if name.startswith("CustomDist"):
        return f"CustomDist({_format_dependence(model, node.inputs)})"
    has_signature = isinstance(node.op, RandomVariable) or getattr(op, "extended_signature", None)
    inputs = op.dist_params(node) if has_signature and op is node.op else node.inputs
    arguments = [
        _format_argument(model, x) for x in inputs if not isinstance(x.type, RandomType | NoneTypeT)
    ]
    # A `pymc.dims` variable takes the lengths of its extra dimensions before its parameters.
    del arguments[: len(getattr(node.op, "extra_dims", ()))]
    # Users give these distributions a rate, which PyMC stores as its inverse.
    if isinstance(op, pm.Gamma | pm.Exponential):
        arguments[-1] = f"scale={arguments[-1]}"
    return f"{name}({', '.join(arguments)})"


def _format_argument(model: pm.Model, argument: Any) -> str:
    op = getattr(argument.owner, "op", None)
    if argument in model.basic_RVs:
        return str(argument.name)
    if isinstance(op, DimShuffle):
        return _format_argument(model, argument.owner.inputs[0])
    if isinstance(op, MeasurableOp):
        return _format_distribution(model, argument)
    if has_random_input(argument):
        return _format_dependence(model, [argument])
    values = np.squeeze(to_tensor(argument).eval(mode="FAST_COMPILE"))
    if values.size > MAX_LISTED_VALUES and (values != values.flat[0]).any():
        return f"<{values.size:,} values>"
    return _format_values(values if values.size <= MAX_LISTED_VALUES else values.flat[0])


def _format_values(values: Any) -> str:
    return f"[{', '.join(map(_format_values, values))}]" if values.ndim else f"{values:.6g}"


def _format_dependence(model: pm.Model, graphs: list[Any]) -> str:
    parents = set(ancestors(graphs, blockers=set(model.basic_RVs))) & set(model.basic_RVs)
    return f"f({', '.join(sorted(rv.name for rv in parents))})"


def describe_data(model: pm.Model, roles: DataRoles) -> list[dict[str, Any]]:
    """Return the size of each term in each study. A size that does not apply is None."""
    studies = [(CURRENT, roles.current_masks)] + [
        (HISTORICAL if study in masks else f"{HISTORICAL} ({study})", masks)
        for study, masks in roles.studies.items()
    ]
    return [
        {"study": study, "variable": term, **_measure_rows(model, roles, term, mask)}
        for study, masks in studies
        for term, mask in masks.items()
    ]


def _measure_rows(
    model: pm.Model, roles: DataRoles, term: str, mask: BoolArray | None
) -> dict[str, float | None]:
    rows = np.ones(len(index_data_rows(model, term)[0]), bool) if mask is None else mask
    weights, observed = roles.row_weights.get(term), get_observed_data(model).get(term)
    sizes: dict[str, float | None] = dict.fromkeys(["rows", "trials", "events", "total_weight"])
    # An unsplit Potential may already be a sum over its observations.
    if observed is not None or len(rows) > 1:
        sizes["rows"] = int(rows.sum())
    if weights is not None:
        sizes["total_weight"] = float(weights[rows].sum())
    op = model[term].owner.op
    if observed is not None and isinstance(op, pm.Binomial | pm.Bernoulli):
        is_binomial = isinstance(op, pm.Binomial)
        trials = evaluate_at_initial_point(model, op.dist_params(model[term].owner)[0])
        counts = {"trials": trials if is_binomial else 1, "events": observed}
        for name, values in counts.items():
            by_row = np.broadcast_to(values, np.shape(observed)).reshape(len(rows), -1)
            sizes[name] = int(by_row[rows].sum())
    return sizes
