import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import pymc_compat as pc
from pymc_compat.design import LinearHypotheses, evidence_function

CUSTOM_EQUIVALENTS = {
    "log": math.log,
    "posterior_prior_ratio": lambda z, pi0: z / (1 - pi0 + pi0 * z),
    "symmetrized_kl": lambda z: (1 - z) * np.log(z) / 2,
}


@given(st.floats(1e-6, 1e6), st.floats(0.01, 0.99))
def test_observed_coherence_identity(z, pi0):
    ratio = evidence_function("posterior_prior_ratio", pi0)
    assert ratio.dual(z) == pytest.approx(1 / (1 - pi0 + pi0 * z))
    for V in (ratio, evidence_function("symmetrized_kl", pi0)):
        assert V(z) == pytest.approx(z * V.dual(z))


@pytest.mark.parametrize("name", CUSTOM_EQUIVALENTS)
def test_custom_function_has_the_properties_of_the_built_in_one(name):
    custom, built_in = (
        evidence_function(CUSTOM_EQUIVALENTS[name], 0.3),
        evidence_function(name, 0.3),
    )
    assert custom.is_coherent == built_in.is_coherent == (name != "log")
    assert custom.conversion_number == pytest.approx(built_in.conversion_number)
    log_z = np.array([-5000, -3, 0.5, 400])
    assert custom.at_log(log_z) == pytest.approx(built_in.at_log(log_z))


@pytest.mark.parametrize("name", CUSTOM_EQUIVALENTS)
@pytest.mark.parametrize("variance", [0.2, 500])
@pytest.mark.parametrize("dual", [False, True])
def test_custom_function_gives_the_information_of_the_built_in_one(name, variance, dual):
    h = LinearHypotheses([0, 0], [1, -1], variance * np.eye(2), pi0=0.3).update([[1, 1]], [2.0])
    M = [[1, 0], [1, -1], [0, 2]]
    exact = h.expected_information(M, name, dual=dual)
    assert h.expected_information(M, CUSTOM_EQUIVALENTS[name], dual=dual) == pytest.approx(
        exact, rel=1e-8
    )


@pytest.mark.parametrize("d", [0.1, 1, 4])
def test_hellinger_chi_square_and_total_variation(d):
    h = LinearHypotheses([0], [d], [[0]])
    functions = (np.sqrt, lambda z: -((z - 1) ** 2), lambda z: min(z, 1))
    exact = [-np.expm1(-(d**2) / 8), np.expm1(d**2), 2 * stats.norm.cdf(d / 2) - 1]
    assert [h.expected_information([1], V) for V in functions] == pytest.approx(exact, rel=1e-7)


@pytest.mark.parametrize(("variance", "exact"), [(0.6, 0.25), (1.5, np.inf)])
def test_a_steep_function_has_infinite_information_when_its_mean_diverges(variance, exact):
    h = LinearHypotheses([0], [0], [[variance]])
    assert h.expected_information([1], lambda z: -1 / z) == pytest.approx(exact)


@pytest.mark.parametrize(
    ("evidence", "message"),
    [
        (lambda z: z**2, "evidence is not concave"),
        (lambda z: -np.log(z), "evidence is not concave"),
        (lambda z: np.log(z) + 1e-9 * z**2, "evidence is not concave"),
        (lambda z: 2 * z + 1, "straight line"),
        (lambda z: np.log(z - 1), "not finite"),
        (lambda: 1, "one number"),
        ("kl", "choose from log"),
    ],
)
def test_unusable_functions_are_refused(evidence, message):
    with pytest.raises(pc.InputError, match=message):
        evidence_function(evidence)
