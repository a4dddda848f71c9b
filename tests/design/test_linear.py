import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import pymc_compat as pc
from pymc_compat.design import LinearHypotheses

COHERENT = ["posterior_prior_ratio", "symmetrized_kl"]
EVIDENCE = ["log", *COHERENT]


@st.composite
def generate_problems(draw):
    """Hypotheses of any rank, a design of one row with its outcome, and a second design."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    p = draw(st.integers(1, 4))
    factor = 0.4 * rng.normal(size=(p, draw(st.integers(0, p))))
    theta0, mean = 0.4 * rng.normal(size=(2, p))
    h = LinearHypotheses(theta0, mean, factor @ factor.T, pi0=draw(st.floats(0.05, 0.95)))
    second = rng.normal(size=(draw(st.integers(1, 6)), p))
    return h, rng.uniform(-1, 1, size=(1, p)), rng.normal(size=1), second


@given(generate_problems(), st.sampled_from(EVIDENCE))
def test_information_is_positive_and_grows_with_the_design(problem, evidence):
    h, M1, x1, M2 = problem
    assert h.update(M1, x1).expected_information(M2, evidence) > 0
    single_stage = h.expected_information(M2, evidence)
    assert 0 < single_stage < h.expected_information(np.vstack([M1, M2]), evidence)


@given(generate_problems(), st.sampled_from(EVIDENCE))
def test_information_is_additive_over_stages(problem, evidence):
    h, M1, _, M2 = problem
    nodes, weights = special.roots_hermitenorm(100)
    outcomes = M1[0] @ h.mean + np.sqrt(1 + M1[0] @ h.cov @ M1[0]) * nodes
    second_stage = [h.update(M1, [x]).expected_information(M2, evidence) for x in outcomes]
    conditional = np.average(second_stage, weights=weights)
    total = h.expected_information(np.vstack([M1, M2]), evidence)
    assert total == pytest.approx(h.expected_information(M1, evidence) + conditional, rel=1e-6)
    assert h.conditional_information(M2, M1, evidence) == pytest.approx(conditional, rel=1e-5)


@given(generate_problems(), st.floats(0.2, 3))
def test_expected_and_conditional_coherence_identities(problem, power):
    # Any V with V(z) = z·V(1/z) is coherent, and the quadrature does not assume that.
    def evaluate_evidence(z):
        return np.exp(-np.logaddexp(0, -power * np.log(z)) / power)

    h, M1, x1, M2 = problem
    for hypotheses in (h, h.update(M1, x1)):
        dual = hypotheses.expected_information(M2[:2], evaluate_evidence, dual=True)
        assert hypotheses.expected_information(M2[:2], evaluate_evidence) == pytest.approx(
            np.exp(hypotheses.log_bf01) * dual
        )


@given(generate_problems())
def test_bayes_factor_in_stages_matches_the_normal_densities(problem):
    h, M1, x1, M2 = problem
    M, x = np.vstack([M1, M2]), np.r_[x1, M2.sum(axis=1)]
    h1 = stats.multivariate_normal(M @ h.mean, np.eye(len(M)) + M @ h.cov @ M.T)
    exact = stats.norm.logpdf(x, M @ h.theta0).sum() - h1.logpdf(x)
    assert h.update(M1, x1).update(M2, x[1:]).log_bf01 == pytest.approx(exact, abs=1e-10)


@pytest.mark.parametrize("log_bf01", [-4000, -40, 40, 4000])
@pytest.mark.parametrize(("shift", "variance"), [(1, 0), (2, 0.3), (3, 5), (40, 0)])
def test_posterior_prior_ratio_is_accurate_under_overwhelming_evidence(log_bf01, shift, variance):
    h = LinearHypotheses([0, 0], [1, shift], np.diag([0, variance])).update(
        [1, 0], [0.5 - log_bf01]
    )
    assert h.log_bf01 == pytest.approx(log_bf01)
    y = np.linspace(-200, 200, 40001)
    log_f0, log_f1 = stats.norm.logpdf(y), stats.norm.logpdf(y, shift, np.sqrt(1 + variance))
    log_p0, log_p1 = special.log_expit([log_bf01, -log_bf01])
    # The information is p0² p1 ∫ (f0 - f1)² / (p0 f0 + p1 f1) / π0.
    log_gap = special.logsumexp([log_f0, log_f1], axis=0, b=[[1], [-1]], return_sign=True)[0]
    integrand = 2 * log_gap - np.logaddexp(log_p0 + log_f0, log_p1 + log_f1)
    exact = 2 * log_p0 + log_p1 + np.log(2 * 0.01) + special.logsumexp(integrand)
    assert pc.design.optimize(h, [[0, 1]], 1).log_value == pytest.approx(exact, abs=1e-7)


def test_fraction_is_finite_where_both_informations_overflow():
    h = LinearHypotheses([0], [1], [[0]]).update([1], [-1999.5])
    assert h.observed_information("symmetrized_kl") == np.inf
    assert h.fraction_observed([1], "symmetrized_kl") == pytest.approx(2000 / 2000.5)


def test_fraction_leaves_the_unit_interval_when_the_data_favour_the_null():
    h = LinearHypotheses([0], [0.5], [[0.25]], pi0=0.3).update(np.ones(3), np.zeros(3))
    assert h.fraction_observed(np.ones(2), "log") == pytest.approx(1.25, abs=0.005)


@pytest.mark.parametrize("evidence", EVIDENCE)
def test_a_design_with_equal_predictions_has_no_information(evidence):
    h = LinearHypotheses([0, 0], [0, 1], np.diag([0, 1]))
    assert h.expected_information([[1, 0]], evidence) == 0


def test_units_of_the_coefficients_do_not_matter():
    units, cov = np.array([1e-9, 1e7]), np.array([[1, 0.5], [0.5, 2]])
    M = np.array([[1, 2], [3, -1.0]])
    unscaled = LinearHypotheses([0, 0], [1, 1], cov).expected_information(M)
    scaled = LinearHypotheses([0, 0], units, cov * np.outer(units, units))
    assert scaled.expected_information(M / units) == pytest.approx(unscaled, rel=1e-10)


@pytest.mark.parametrize("rho", [0, 0.3])
@pytest.mark.parametrize("evidence", ["log", "posterior_prior_ratio", np.sqrt])
def test_no_evidence_approximation_is_the_limit(evidence, rho):
    h = LinearHypotheses([1e-3], [rho * 1e-3], [[0]], pi0=0.2).update(np.ones(6), np.zeros(6))
    limit = pc.design.no_evidence_fraction(6, 4, evidence, pi0=0.2, rho=rho)
    assert h.fraction_observed(np.ones(4), evidence) == pytest.approx(limit, rel=1e-4)
    assert h.fisher_fraction(np.ones(4)) == pytest.approx(0.6)
    assert h.no_evidence_fraction(np.ones(4)) == pytest.approx(6 / (6 + 0.4 * 4))


def test_degroot_information(parabola, cubic):
    M = cubic([-1, 0.3])
    after = np.linalg.inv(np.linalg.inv(parabola.cov) + M.T @ M)
    assert parabola.degroot_information(M) == pytest.approx(np.trace(parabola.cov - after))
    by_entropy = parabola.degroot_information(M, lambda cov: np.linalg.slogdet(cov)[1] / 2)
    assert by_entropy == pytest.approx(parabola.lindley_information(M))


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("prior_mean", [0, 0, 0]),
        ("prior_cov", np.eye(3)),
        ("prior_cov", [[1, 2], [2, 1]]),
        ("prior_cov", [[1, 0.5], [0, 1]]),
        ("prior_cov", [[0, 0.1], [0.1, 1]]),
        ("theta0", [0, np.nan]),
        ("sigma", 0),
        ("pi0", 0),
        ("pi0", 1.2),
    ],
)
def test_bad_arguments_are_named(argument, value):
    good = {"theta0": [0, 0], "prior_mean": [1, 1], "prior_cov": np.eye(2)}
    with pytest.raises(pc.InputError, match=f"^{argument} "):
        LinearHypotheses(**good | {argument: value})


def test_bad_shapes_of_data_are_named(parabola):
    with pytest.raises(pc.InputError, match=r"^design has shape"):
        parabola.expected_information(np.ones((2, 3)))
    with pytest.raises(pc.InputError, match=r"^observed has 3 values"):
        parabola.update(np.ones((2, 4)), [1, 2, 3])


def test_importing_design_does_not_load_pymc():
    script = "import sys, pymc_compat as pc; pc.design.ModelHypotheses; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"pymc", "pytensor", "matplotlib"} & set(loaded)
