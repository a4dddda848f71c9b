"""Convert what users pass as a rule to a `BorrowingRule`."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from pymc_compat._formatting import format_names
from pymc_compat._validation import validate_power_weights
from pymc_compat.borrowing.picklable_callable import PicklableCallable
from pymc_compat.borrowing.rules.fixed import FixedWeightRule
from pymc_compat.borrowing.rules.function import FunctionRule
from pymc_compat.borrowing.rules.greatest_gain import GreatestGainRule
from pymc_compat.borrowing.rules.normalized import NormalizedRule
from pymc_compat.borrowing.rules.protocol import BorrowingRule
from pymc_compat.borrowing.rules.weight_support import validate_weight_prior
from pymc_compat.errors import InputError
from pymc_compat.inputs.source import is_distribution

_RULES_BY_NAME: dict[str, BorrowingRule] = {
    rule.name: rule for rule in (GreatestGainRule(), NormalizedRule(validate_weight_prior(None)))
}
DEFAULT_RULES = (0, 0.5, 1, *_RULES_BY_NAME)


def parse_rules(rules: Any) -> dict[str, BorrowingRule]:
    """Return the rules by name, from one rule, an iterable of rules or a mapping of names."""
    if isinstance(rules, Mapping):
        named_rules = [(str(name), parse_rule(rule)) for name, rule in rules.items()]
    else:
        is_collection = isinstance(rules, Iterable) and not isinstance(rules, str)
        parsed = map(parse_rule, rules if is_collection else [rules])
        named_rules = [(rule.name, rule) for rule in parsed]
    names = [name for name, _ in named_rules]
    if not names or len(set(names)) < len(names):
        raise InputError(
            f"rules must hold one or more rules with distinct names, not [{format_names(names)}]. "
            "Pass a dict to name them."
        )
    return dict(named_rules)


def parse_rule(rule: Any) -> BorrowingRule:
    """Return the rule that a weight, a name, a distribution, a mapping or a function stands for."""
    match rule:
        case type():
            raise InputError(f"A rule must be an instance, not a class; pass {rule.__name__}().")
        case BorrowingRule():
            return rule
        case str() if rule in _RULES_BY_NAME:
            return _RULES_BY_NAME[rule]
        case Real():
            return FixedWeightRule(_parse_weight(rule))
        case Mapping() if rule and all(isinstance(value, Real) for value in rule.values()):
            return FixedWeightRule({study: _parse_weight(x) for study, x in rule.items()})
        case Mapping() if rule and all(map(is_distribution, rule.values())):
            return NormalizedRule({study: validate_weight_prior(x) for study, x in rule.items()})
        case _ if is_distribution(rule):
            return NormalizedRule(validate_weight_prior(rule))
        case _ if callable(rule):
            return FunctionRule(PicklableCallable(rule))
    raise InputError(
        f"A rule must be a weight from 0 to 1, {format_names(map(repr, _RULES_BY_NAME))}, a SciPy "
        "distribution of the weight, a dict of all weights or all distributions by study, a "
        f"function of the trial or a BorrowingRule, not {rule!r}."
    )


def _parse_weight(weight: Any) -> float:
    return float(validate_power_weights(weight)[0])
