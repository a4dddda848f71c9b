"""The settings that identify a run in each version of the checkpoint format."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from numbers import Real
from typing import Any

import numpy as np
import pymc as pm

from pymc_compat.backend.data_roles import DataRoles
from pymc_compat.backend.fingerprint import compute_fingerprint
from pymc_compat.borrowing.decisions import Statement
from pymc_compat.borrowing.rules.fixed import FixedWeightRule
from pymc_compat.borrowing.rules.function import FunctionRule
from pymc_compat.borrowing.rules.greatest_gain import GreatestGainRule
from pymc_compat.borrowing.rules.normalized import NormalizedRule
from pymc_compat.borrowing.rules.protocol import BorrowingRule
from pymc_compat.borrowing.scalars import ScalarIndex
from pymc_compat.operating.checkpoint import compute_digest
from pymc_compat.operating.scenarios import Scenario
from pymc_compat.operating.trials import ScenarioTrials

VERSION_1_BATCH_SIZE = 50
# They span the priors of a weight and of a commensurate SD.
_CDF_PROBE_POINTS = np.append(np.logspace(-6, 3, 28), np.linspace(0, 1, 33))


def compute_input_digests(
    model: pm.Model,
    roles: DataRoles,
    scenarios: Mapping[Any, Scenario],
    trials: Mapping[Any, ScenarioTrials],
) -> dict[str, str | None]:
    """Return digests of the model and the data, which are the same in both versions."""
    masks = [mask for terms in roles.studies.values() for mask in terms.values()]
    has_rows = roles.row_weights or any(mask is not None for mask in masks)
    return {
        "simulated trials": compute_digest({name: x.data for name, x in trials.items()}),
        "scenarios": compute_digest([(x.truth, x.data) for x in scenarios.values()]),
        "model": compute_digest(compute_fingerprint(model).format_values()),
        "masks or row_weights": compute_digest([masks, roles.row_weights]) if has_rows else None,
    }


def compute_rules_digest(rules: Mapping[str, BorrowingRule]) -> str:
    """Return a digest of the rules' names, and of the settings of those that are dataclasses."""
    return compute_digest({name: _describe_setting(rule) for name, rule in rules.items()})


def _describe_setting(value: Any) -> Any:
    """Return plain values that identify `value`; None for code, which only a replay can check."""
    if hasattr(value, "cdf"):
        return [f"{x:.8g}" for x in np.ravel(value.cdf(_CDF_PROBE_POINTS))]
    if isinstance(value, GreatestGainRule | FunctionRule):
        return type(value).__name__
    if is_dataclass(value):
        return [
            type(value).__name__,
            *(_describe_setting(getattr(value, x.name)) for x in fields(value)),
        ]
    if isinstance(value, Mapping):
        return {str(key): _describe_setting(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_describe_setting, value))
    return str(value) if isinstance(value, str | Real) else None


def convert_to_version_1(
    settings: Mapping[str, Any],
    rules: Mapping[str, BorrowingRule],
    statement: Statement | None,
    scalar_index: ScalarIndex,
) -> dict[str, Any]:
    """Replace the rules and the decision by their version 1 digests.

    The digest of a function hashed its bytecode, which differs between versions of Python, so it is
    omitted.
    """
    converted = {key: x for key, x in settings.items() if key not in ("rules", "decision")}
    if not any(isinstance(rule, FunctionRule) for rule in rules.values()):
        converted["rules"] = compute_digest({k: _describe_rule(x) for k, x in rules.items()})
    if statement:
        converted["decision"] = compute_digest(_describe_statement(statement, scalar_index))
    return converted


class _Text(str):
    """Text that enters a digest without quotes."""

    def __repr__(self) -> str:
        return str(self)


def _describe_rule(rule: BorrowingRule) -> Any:
    if isinstance(rule, FixedWeightRule):
        return rule.a0
    if isinstance(rule, NormalizedRule) and hasattr(rule.prior, "cdf"):
        cdf = [f"{value:.10g}" for value in np.ravel(rule.prior.cdf(np.linspace(0, 1, 33)))]
        return ["Normalized", None, "prior", _Text(cdf)]
    return "greatest_gain" if isinstance(rule, GreatestGainRule) else None


def _describe_statement(statement: Statement, scalar_index: ScalarIndex) -> Any:
    """Describe ``P(scalar <comparison> number or scalar) > level``; None for any other form."""
    first, *others = [item for criterion in statement.criteria for item in criterion.comparisons]
    sides = [side for side in (first.left, first.right) if side.labels]
    if others or any(side.label not in scalar_index.locations for side in sides):
        return None
    terms = []
    for side, sign in zip(sides, (1, -1), strict=False):
        name = scalar_index.locations[side.label][0]
        terms.append((name, scalar_index.labels_by_variable[name].index(side.label), sign))
    fields = {
        "quantity": ["Quantity", None, "label", first.quantity.label, "terms", terms],
        "comparison": (">" if first.sign > 0 else "<") + "=" * first.is_inclusive,
        "bound": 0.0 if first.right.labels else float(first.right.evaluate({})),
        "level": statement.level,
    }
    return ["Threshold", None, *(part for item in fields.items() for part in item)]
