import numpy as np
import pytest
from scipy import special

from pymc_compat.numerics import simd_functions

MAGNITUDES = np.concatenate(
    [
        10 ** np.linspace(-307, 308, 5001),
        np.linspace(0, 760, 5001),
        np.linspace(0, 3, 5001),
        [np.inf, np.nan],
    ]
)
ARGUMENTS = np.concatenate([MAGNITUDES, -MAGNITUDES])
REFERENCES = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "expit": special.expit,
    "log1mexp": lambda x: np.where(x < -0.7, np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
    "softplus": lambda x: np.logaddexp(0, x),
}


@pytest.mark.parametrize("name", REFERENCES)
def test_the_whole_float_range_matches_numpy(name):
    with np.errstate(all="ignore"):
        expected = REFERENCES[name](ARGUMENTS)
    actual = getattr(simd_functions, name)(ARGUMENTS)
    np.testing.assert_allclose(actual, expected, rtol=1e-13, atol=1e-307)
    is_moderate = np.abs(ARGUMENTS) < 3
    np.testing.assert_allclose(actual[is_moderate], expected[is_moderate], rtol=2e-15, atol=1e-307)


@pytest.mark.parametrize(
    "arguments", [MAGNITUDES[(MAGNITUDES > 1e-300) & (MAGNITUDES < 1e300)], ARGUMENTS]
)
def test_gammaln_matches_scipy(arguments):
    expected = special.gammaln(arguments)
    np.testing.assert_allclose(simd_functions.gammaln(arguments), expected, rtol=1e-14, atol=2e-14)


def test_log_of_a_subnormal_number():
    assert simd_functions.log(1e-320) == pytest.approx(np.log(1e-320), rel=1e-15)


@pytest.mark.parametrize("bases", [[0.5, 3.0, 1e10], [-2.0, 0.0, np.inf]])
def test_power_matches_numpy(bases):
    bases, exponents = np.array(bases), np.array([[2.0], [0.0], [3.0]])
    np.testing.assert_allclose(simd_functions.power(bases, exponents), bases**exponents, rtol=1e-13)


def test_the_argument_is_not_modified_and_its_shape_is_kept():
    values = np.arange(6.0).reshape(2, 3).T
    np.testing.assert_allclose(simd_functions.exp(values), np.exp(values))
    assert values[2, 1] == 5
