"""Decision statements."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pymc_compat as pc
from pymc_compat.borrowing.decisions import parse_quantity, parse_statement

A, B = np.random.default_rng(0).normal(size=(2, 200))
LABELS = ["a", "b", "beta[x]", "beta[y]"]


@pytest.mark.parametrize(
    ("claim", "estimand", "expected"),
    [
        ("a < 0", "a", A < 0),
        ("-1e-1<=a", "a", A >= -0.1),
        ("a > b", "a - b", A > B),
        ("a - b < 0.041", "a - b", A - B < 0.041),
        ("a < b + .5", "a - (b + .5)", A < B + 0.5),
        ("a / b >= 1.25", "a / b", A / B >= 1.25),
        ("-0.5 < a < 0.5", "a", abs(A) < 0.5),
        ("abs(a - 2 * b) < 1 and exp(b) > 1", "abs(a - 2 * b)", (abs(A - 2 * B) < 1) & (B > 0)),
    ],
)
def test_claim_matches_numpy(claim, estimand, expected):
    statement = pickle.loads(pickle.dumps(parse_statement(f" Pr({claim}) > 0.9", LABELS)))
    assert (statement.quantity.label, statement.criteria[0].claim) == (estimand, claim)
    np.testing.assert_array_equal(statement.evaluate_claims({"a": A, "b": B}), [expected])


@pytest.mark.parametrize(
    "label",
    [
        *("beta[Intercept]", "beta[a b]", "1|g", "1|g[a]", "x|g_sigma", "CL/F", "lambda", "P"),
        *("alpha[x ~ y]", "beta[C(g)[T.a]]", "scale(x)", "a:b[1, 2]", "beta[age > 60]", "θ", "e"),
    ],
)
def test_any_label_can_be_named(label):
    statement = parse_statement(f"P({label} - b > 1e-3) > 0.9", [label, "a", "b", "CL", "F"])
    assert (statement.labels, statement.quantity.label) == ([label, "b"], f"{label} - b")
    np.testing.assert_array_equal(statement.quantity.evaluate({label: A, "b": B}), A - B)


def test_every_criterion_must_be_met():
    statement = parse_statement("P(a < 0) > 0.975 and P(a < -0.2) >= 0.5", LABELS)
    probabilities = np.array([[0.98, 0.975, 0.98, np.nan], [0.5, 0.9, 0.49, 0.9]])
    assert statement.is_met(probabilities).tolist() == [True, False, False, False]


@pytest.mark.parametrize(
    ("text", "equivalent"),
    [
        ("P(a > 0) < 0.025", "P(a <= 0) > 0.975"),
        ("0.07 >= P(1 >= a - b)", "P(a - b > 1) >= 0.93"),
        ("0.9 < P(0 < a < 1)", "P(0 < a < 1) > 0.9"),
    ],
)
def test_level_may_be_an_upper_limit_or_on_the_left(text, equivalent):
    assert parse_statement(text, LABELS).criteria == parse_statement(equivalent, LABELS).criteria


@pytest.mark.parametrize("sides", ["a - b {} 0.041", "a {} b + 0.041", "a - b - 0.041 {} 0"])
def test_a_value_on_the_margin_is_equal_despite_rounding(sides):
    control = np.linspace(0.05, 0.9, 50)
    for operator in ("<", "<=", ">", ">="):
        statement = parse_statement(f"P({sides.format(operator)}) > 0.9", LABELS)
        claims = statement.evaluate_claims({"a": control + 0.041, "b": control})
        assert (claims == ("=" in operator)).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a > 0.3", "decision must be a statement"),
        (0.3, "decision must be a statement"),
        ("P(0 < a < 1) < 0.1", r"single comparison.*abs\("),
        ("P(a > 0) == 0.1", "decision must be a statement"),
        ("P(a > 0) > 0.9 # and P(b > 0) > 0.9", "decision must be a statement"),
        ("P(a > 0) > 97.5", "between 0 and 1, not 97.5"),
        ("P(c > 0) > 0.9", "names 'c', which is not"),
        ("P(beta > 0) > 0.9", r"'beta'.*Choose from beta\[x\], beta\[y\],"),
        ("P(beta[x y] > 0) > 0.9", r"names 'beta\[x y\]'"),
        ("P(a == 0) > 0.9", "not a comparison"),
        ("P(a > 0 or b > 0) > 0.9", "only 'and'"),
        ("P(1 > 0) > 0.9", "compares two numbers"),
        ("P(a ** 2 > 1) > 0.9", "is not built from"),
        ("P(print(1) > a) > 0.9", "names 'print'"),
        (f"P({'-' * 400}a > 0) > 0.9", "limit of 300"),
    ],
)
def test_invalid_statement_is_rejected(text, message):
    with pytest.raises(pc.InputError, match=message):
        parse_statement(text, LABELS)


@given(st.lists(st.sampled_from([*"ab()<>=-/.1e ", "P(", ") > 0.9", "and"])).map("".join))
def test_any_text_is_parsed_or_rejected(text):
    try:
        labels = parse_quantity(text, LABELS).labels
    except pc.InputError:
        labels = ["a"]
    assert labels
    assert set(labels) <= {"a", "b"}
