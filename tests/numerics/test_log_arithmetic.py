import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from pymc_compat.numerics import log_arithmetic


@given(st.lists(st.floats(-1e4, 1e4) | st.just(-np.inf), min_size=1, max_size=8))
def test_logsumexp_matches_scipy(values):
    assert log_arithmetic.logsumexp(np.array(values)) == pytest.approx(special.logsumexp(values))


@pytest.mark.parametrize(
    ("value", "expected"), [(1e-300, np.log(1e-300)), (-1e4, 0), (1e4, 1e4), (0, -np.inf)]
)
def test_log_abs_expm1_at_extremes(value, expected):
    assert log_arithmetic.log_abs_expm1(value) == pytest.approx(expected)


def test_scaled_terms_are_summed_without_overflow():
    factor, exponent = log_arithmetic.sum_scaled_terms((3.0, 900.0), (-5.0, 900.0), (0.0, 1e5))
    assert log_arithmetic.evaluate_scaled_term(factor, exponent - 900) == pytest.approx(-2)


def test_normalized_terms_are_positive_and_sum_to_one():
    log_sum, fractions = log_arithmetic.normalize_log_terms(np.array([[0, 5], [-np.inf, 5]]))
    np.testing.assert_allclose(log_sum, [0, 5 + np.log(2)])
    np.testing.assert_allclose(fractions.sum(axis=0), 1)
    assert (fractions > 0).all()
