"""Decision statements, such as ``P(treated - control < 0.041) >= 0.95``.

Parameter labels are replaced by placeholders, because labels such as ``1|g[a b]`` are not Python.
The rest is parsed with `ast` and interpreted from a table of operators; it is never executed.

>>> statement = parse_statement("P(treated - control < 0.041) >= 0.95", ["control", "treated"])
>>> statement.quantity.label, statement.level
('treated - control', 0.95)

An upper limit on a probability becomes a lower limit on that of the opposite claim.

>>> (criterion,) = parse_statement("P(effect > 0) < 0.05", ["effect"]).criteria
>>> criterion.claim, criterion.level
('effect <= 0', 0.95)
"""

import ast
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from pymc_compat._formatting import format_names
from pymc_compat._typing import BoolArray, FloatArray
from pymc_compat.errors import InputError, ModelError

# Arrays of one shape, by parameter label.
type Values = Mapping[str, ArrayLike]

# Two sides within this relative distance differ by rounding error only, and count as equal.
RELATIVE_TOLERANCE = 1e-12
# Bounds the depth of the syntax tree. A label counts as its placeholder, of a few characters.
MAX_SOURCE_LENGTH = 300

_OPERATORS: dict[type[ast.AST], np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.UAdd: np.positive,
    ast.USub: np.negative,
}
_FUNCTIONS: dict[str, np.ufunc] = {"abs": np.absolute, "exp": np.exp, "log": np.log}
_RESERVED_WORDS = {*_FUNCTIONS, "P", "Pr", "and"}
# The sign of left - right that makes each comparison true, and whether equality does.
_COMPARISONS = {ast.Lt: (-1, False), ast.LtE: (-1, True), ast.Gt: (1, False), ast.GtE: (1, True)}
_STATEMENT_FORM = (
    "a statement such as 'P(effect < 0) > 0.975' or 'P(treated - control < 0.04) >= 0.95'"
)


@dataclass(frozen=True)
class _Operation:
    function: Callable[..., Any]
    operands: tuple[_Expression, ...]


# A number, a parameter label or an operation.
type _Expression = float | str | _Operation


def _evaluate_expression(expression: _Expression, values: Values) -> Any:
    if isinstance(expression, _Operation):
        operands = [_evaluate_expression(operand, values) for operand in expression.operands]
        with np.errstate(all="ignore"):
            return expression.function(*operands)
    return np.asarray(values[expression], float) if isinstance(expression, str) else expression


def _iterate_leaves(expression: _Expression) -> Iterator[float | str]:
    if isinstance(expression, _Operation):
        for operand in expression.operands:
            yield from _iterate_leaves(operand)
    else:
        yield expression


@dataclass(frozen=True)
class Quantity:
    """An arithmetic expression in scalar parameters. `label` is its text."""

    label: str
    expression: _Expression

    @property
    def labels(self) -> list[str]:
        """The labels of the parameters in the expression."""
        leaves = _iterate_leaves(self.expression)
        return list(dict.fromkeys(leaf for leaf in leaves if isinstance(leaf, str)))

    def evaluate(self, values: Values) -> FloatArray:
        """Return the quantity, elementwise."""
        return np.asarray(_evaluate_expression(self.expression, values), float)


@dataclass(frozen=True)
class Comparison:
    """``sign * (left - right) > 0``, or ``>= 0`` if `is_inclusive`. `left` holds a parameter."""

    left: Quantity
    right: Quantity
    sign: int
    is_inclusive: bool

    @property
    def quantity(self) -> Quantity:
        """The left side if the right is a number, and otherwise their difference."""
        if not self.right.labels:
            return self.left
        is_label = isinstance(self.right.expression, str)
        subtrahend = self.right.label if is_label else f"({self.right.label})"
        difference = _Operation(np.subtract, (self.left.expression, self.right.expression))
        return Quantity(f"{self.left.label} - {subtrahend}", difference)

    @property
    def text(self) -> str:
        """The comparison, as in ``effect <= 0``."""
        operator = (">" if self.sign > 0 else "<") + "=" * self.is_inclusive
        return f"{self.left.label} {operator} {self.right.label}"

    def negate(self) -> Comparison:
        """Return the comparison that is true where this one is false."""
        return replace(self, sign=-self.sign, is_inclusive=not self.is_inclusive)

    def compute_margin(self, values: Values) -> FloatArray:
        """Return ``sign * (left - right)``, which is positive where the comparison is true."""
        with np.errstate(invalid="ignore"):
            return self.sign * (self.left.evaluate(values) - self.right.evaluate(values))

    def evaluate(self, values: Values) -> BoolArray:
        """Return whether the comparison is true, elementwise."""
        margin, right = self.compute_margin(values), self.right.evaluate(values)
        leaves = _iterate_leaves(self.left.expression)
        scale = np.abs(right) + sum(abs(leaf) for leaf in leaves if isinstance(leaf, float))
        tolerance = RELATIVE_TOLERANCE * np.where(np.isfinite(scale), scale, 0)
        return np.asarray(margin >= -tolerance if self.is_inclusive else margin > tolerance)


@dataclass(frozen=True)
class Criterion:
    """``P(claim) > level``, or ``>=`` if `is_inclusive`. The claim is a conjunction."""

    claim: str
    comparisons: tuple[Comparison, ...]
    level: float
    is_inclusive: bool

    def evaluate_claim(self, values: Values) -> BoolArray:
        """Return whether the claim is true, elementwise. It is false at NaN."""
        return reduce(np.logical_and, (item.evaluate(values) for item in self.comparisons))

    def compute_margin(self, values: Values) -> FloatArray:
        """Return the least margin of the comparisons, which is positive where the claim is true."""
        return reduce(np.minimum, (item.compute_margin(values) for item in self.comparisons))

    def is_met(self, probability: ArrayLike) -> BoolArray:
        """Return whether each posterior probability of the claim suffices. NaN does not."""
        compare = np.greater_equal if self.is_inclusive else np.greater
        return np.asarray(compare(probability, self.level))


@dataclass(frozen=True)
class Statement:
    """A decision: reject the null hypothesis if every criterion is met."""

    text: str
    criteria: tuple[Criterion, ...]

    @property
    def quantity(self) -> Quantity:
        """The estimand: the quantity in the first comparison."""
        return self.criteria[0].comparisons[0].quantity

    @property
    def level(self) -> float:
        """The level of the first criterion."""
        return self.criteria[0].level

    @property
    def labels(self) -> list[str]:
        """The labels of all the parameters in the statement."""
        comparisons = [item for criterion in self.criteria for item in criterion.comparisons]
        return list(dict.fromkeys(label for item in comparisons for label in item.quantity.labels))

    def evaluate_claims(self, values: Values) -> BoolArray:
        """Return whether each criterion's claim is true, with shape (criterion, ...)."""
        return np.array([criterion.evaluate_claim(values) for criterion in self.criteria])

    def exclude_boundaries(self, discrete_labels: Collection[str]) -> Statement:
        """Return the statement with strict comparisons, except those of `discrete_labels` only."""

        def exclude_boundary(item: Comparison) -> Comparison:
            is_discrete = all(label in discrete_labels for label in item.quantity.labels)
            return replace(item, is_inclusive=item.is_inclusive and is_discrete)

        criteria = (
            replace(x, comparisons=tuple(map(exclude_boundary, x.comparisons)))
            for x in self.criteria
        )
        return replace(self, criteria=tuple(criteria))

    def is_met(self, probabilities: FloatArray) -> BoolArray:
        """Return the decisions, given the claims' probabilities of shape (criterion, ...)."""
        pairs = zip(self.criteria, probabilities, strict=True)
        return reduce(np.logical_and, (criterion.is_met(values) for criterion, values in pairs))


def parse_statement(text: Any, labels: Collection[str], argument: str = "decision") -> Statement:
    """Parse a decision about the parameters `labels`. Errors name `argument`."""
    parser = _Parser(text, labels, argument, _STATEMENT_FORM)
    return Statement(text.strip(), tuple(map(parser.parse_criterion, _split_and(parser.tree))))


def parse_quantity(text: Any, labels: Collection[str], argument: str = "target") -> Quantity:
    """Parse a label, or an expression in `labels` such as ``treated / control``."""
    parser = _Parser(text, labels, argument, "a parameter, or an expression such as 'b - a'")
    quantity = parser.parse_quantity(parser.tree)
    return quantity if quantity.labels else parser.raise_error("it names no parameter")


def _split_and(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
        return [part for operand in node.values for part in _split_and(operand)]
    return [node]


class _Parser:
    """The syntax tree of one text, in which the placeholder ``_N_`` stands for a label."""

    def __init__(self, text: Any, labels: Collection[str], argument: str, form: str) -> None:
        self._text, self._labels, self._argument, self._form = text, labels, argument, form
        self._placeholders: dict[str, str] = {}
        if not isinstance(text, str):
            self.raise_error()
        # The longest label takes precedence, so a variable named "a/b" is not a ratio.
        present = sorted((label for label in labels if label in text), key=len, reverse=True)
        known = "|".join(re.escape(x) for x in present if not re.fullmatch(r"[\d.]*", x)) or "(?!)"
        pattern = rf"(?<![\w.])(?:({known})(?![\w.\[(])|[^\W\d][\w.|:]*(?:\[[^\]]*\]+)?)"
        self._source = " ".join(re.sub(pattern, self._replace_label, text).split())
        if len(self._source) > MAX_SOURCE_LENGTH:
            self.raise_error(f"it exceeds the limit of {MAX_SOURCE_LENGTH} characters")
        # Python's tokenizer would skip a comment, and warn of a number next to a word.
        if re.search(r"[^\w +\-*/()<>=.]|(?<!\w)[\d.]+(?![\d.]|[eE][-+]?\d)\w", self._source):
            self.raise_error()
        try:
            self.tree = ast.parse(self._source, mode="eval").body
        except SyntaxError:
            self.raise_error()

    def raise_error(self, reason: str = "") -> NoReturn:
        message = f"{self._argument} must be {self._form}, not {self._text!r}"
        raise InputError(f"{message}: {reason}." if reason else f"{message}.") from None

    def parse_criterion(self, node: ast.expr) -> Criterion:
        match node:
            case ast.Compare(ast.Call(ast.Name("P" | "Pr"), [claim], []), [operator], [bound]):
                direction = 1
            case ast.Compare(bound, [operator], [ast.Call(ast.Name("P" | "Pr"), [claim], [])]):
                direction = -1
            case _:
                self.raise_error()
        if type(operator) not in _COMPARISONS or (level := self.parse_quantity(bound)).labels:
            self.raise_error()
        if not 0 < (value := float(level.evaluate({}))) < 1:
            raise InputError(
                f"The probability in {self._argument} must lie between 0 and 1, not {level.label}."
            )
        sign, is_inclusive = _COMPARISONS[type(operator)]
        comparisons = tuple(self._parse_comparisons(claim))
        if sign == direction:
            return Criterion(self._get_text(claim), comparisons, value, is_inclusive)
        if len(comparisons) > 1:
            self.raise_error(
                "an upper limit on a probability needs a single comparison. Write P(a < x < b) as "
                "P(abs(x - center) < half_width), with numbers for center and half_width"
            )
        opposite = comparisons[0].negate()
        return Criterion(opposite.text, (opposite,), round(1 - value, 15), is_inclusive)

    def parse_quantity(self, node: ast.expr) -> Quantity:
        return Quantity(self._get_text(node), self._parse_expression(node))

    def _parse_comparisons(self, claim: ast.expr) -> Iterator[Comparison]:
        for node in _split_and(claim):
            if not isinstance(node, ast.Compare) or not {*map(type, node.ops)} <= {*_COMPARISONS}:
                self.raise_error(f"{self._get_text(node)!r} is not a comparison by <, <=, > or >=")
            sides = map(self.parse_quantity, [node.left, *node.comparators])
            for operator, (left, right) in zip(node.ops, pairwise(sides), strict=True):
                sign, is_inclusive = _COMPARISONS[type(operator)]
                if left.labels:
                    yield Comparison(left, right, sign, is_inclusive)
                elif right.labels:
                    yield Comparison(right, left, -sign, is_inclusive)
                else:
                    self.raise_error(f"{self._get_text(node)!r} compares two numbers")

    def _parse_expression(self, node: ast.expr) -> _Expression:
        match node:
            case ast.Constant(int() | float() as number):
                return float(number)
            case ast.Name(name) if name in self._placeholders:
                return self._placeholders[name]
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                function, operands = _OPERATORS[type(operator)], [left, right]
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                function, operands = _OPERATORS[type(sign)], [operand]
            case ast.Call(ast.Name(name), [operand], []) if name in _FUNCTIONS:
                function, operands = _FUNCTIONS[name], [operand]
            case _:
                self.raise_error(
                    f"{self._get_text(node)!r} is not built from parameters, numbers, + - * / and "
                    f"{format_names(_FUNCTIONS)}"
                )
        return _Operation(function, tuple(map(self._parse_expression, operands)))

    def _replace_label(self, match: re.Match[str]) -> str:
        word = match[0]
        if match[1]:
            placeholder = f"_{len(self._placeholders)}_"
            self._placeholders[placeholder] = word
            return placeholder
        if word in _RESERVED_WORDS:
            return word
        if word in ("or", "not"):
            self.raise_error(f"only 'and' combines comparisons, not {word!r}")
        elements = [x for x in self._labels if x.startswith(word.partition("[")[0] + "[")]
        raise ModelError(
            f"{self._argument} names {word!r}, which is not a scalar of the model. Choose from "
            f"{format_names(elements or self._labels)}, or add a pm.Deterministic."
        )

    def _get_text(self, node: ast.expr) -> str:
        source = ast.get_source_segment(self._source, node) or ""
        return re.sub(r"_\d+_", lambda match: self._placeholders.get(match[0], match[0]), source)
