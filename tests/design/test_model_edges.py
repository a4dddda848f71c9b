"""Posteriors at a support boundary, far in a tail or beyond float64, against closed forms."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_compat as pc
from pymc_compat.design import ModelHypotheses

pytestmark = pytest.mark.usefixtures("without_numba")


@pytest.fixture
def build_hypotheses(seed_offset):
    def build(define_outcome, settings, design=(1.0,), n_simulations=1000):
        models = [pm.Model() for _ in settings]
        for model, setting in zip(models, settings, strict=True):
            with model:
                define_outcome(pm.Data("x", np.array(design)), setting)
        seed = seed_offset + 1
        return ModelHypotheses(*models, "x", n_simulations=n_simulations, random_seed=seed)

    return build


def assert_agrees(estimate, exact):
    assert estimate.value == pytest.approx(exact, abs=3.5 * estimate.mcse)
    assert estimate.mcse < 0.05 * exact


def test_a_binomial_of_unknown_size_is_a_thinned_poisson(build_hypotheses):
    def define_outcome(x, mean):
        pm.Binomial("y", pm.Poisson("n", mean), x, observed=[0])

    h = build_hypotheses(define_outcome, (10, 20))
    for count in (22, 26, 90):
        assert h.update([0.9], [count]).log_bf01 == pytest.approx(9 - count * np.log(2), abs=0.05)
    assert_agrees(h.expected_information([0.9], "log"), 0.9 * (20 * np.log(2) - 10))
    assert list(pc.design.optimize(h, [0.3, 0.6, 0.9], 1, "log").indices) == [2]


def test_a_uniform_bound_is_found_beyond_every_draw_of_its_prior(build_hypotheses):
    def define_outcome(x, shape):
        pm.Uniform("y", 0, pm.Pareto("bound", shape, 1) * x, observed=[0.5])

    h = build_hypotheses(define_outcome, (3, 6))
    for y in (4, 1000):
        assert h.update([1.0], [y]).log_bf01 == pytest.approx(np.log(7 / 8 * y**3), abs=0.05)
    with pytest.raises(pc.InputError, match="no parameter value of model0 was found"):
        h.update([1.0], [-1.0])


def test_a_support_fifty_sds_from_the_prior_is_found_among_other_parameters(build_hypotheses):
    def define_outcome(x, mean):
        start = pm.Normal("effects", mean, 1, shape=4)[0]
        pm.Uniform("y", start, start + x, observed=[0.5])

    exact = stats.norm.logsf(49) - stats.norm.logsf(48)
    assert build_hypotheses(define_outcome, (0, 1)).update([1.0], [50.0]).log_bf01 == pytest.approx(
        exact, abs=0.1
    )


def test_u_shaped_priors_match_the_beta_binomial(build_hypotheses):
    def define_outcome(x, a):
        pm.Binomial("y", x, pm.Beta("p", a, a), observed=[0])

    h = build_hypotheses(define_outcome, (0.5, 0.01), [10], 2000)
    f0, f1 = (stats.betabinom.pmf(np.arange(51), 50, a, a) for a in (0.5, 0.01))
    assert_agrees(h.expected_information([50], "log"), stats.entropy(f1, f0))
    assert h.update([50], [50]).log_bf01 == pytest.approx(np.log(f0 / f1)[50], abs=0.03)


def test_a_prior_that_underflows_is_refused_unless_data_rule_that_part_out(build_hypotheses):
    def define_outcome(x, a):
        pm.Poisson("y", pm.Gamma("rate", a, a) * x, observed=[0])

    h = build_hypotheses(define_outcome, (1, 0.001))
    for call in (lambda: h.expected_information([1.0]), lambda: h.update([1.0], [0])):
        with pytest.raises(pc.ModelError, match=r"model1, floating point cannot .* of rate"):
            call()
    exact = stats.nbinom.logpmf(3, 1, 0.5) - stats.nbinom.logpmf(3, 0.001, 0.001 / 1.001)
    assert h.update([1.0], [3]).log_bf01 == pytest.approx(exact, abs=0.05)


def test_a_variance_that_overflows_is_refused(build_hypotheses):
    def define_outcome(x, a):
        pm.Normal("y", x, pm.InverseGamma("variance", a, a) ** 0.5, observed=[0.0])

    with pytest.raises(pc.ModelError, match="cannot represent the prior of variance"):
        build_hypotheses(define_outcome, (2, 0.001)).expected_information([0.0])


def test_a_second_input_with_a_value_per_row_is_named(build_hypotheses):
    def define_outcome(x, slope):
        exposure = pm.Data("exposure", [1.0, 10, 100])
        pm.Poisson("y", exposure * pm.math.exp(slope * x), observed=[0, 0, 0])

    with pytest.raises(pc.ModelError, match=r"exposure .*stack it and the design as the columns"):
        build_hypotheses(define_outcome, (0, 1), [0.0, 1, 2]).expected_information([1.0])
