"""The engine's interface, on posteriors with closed forms."""

import pickle

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

from pymc_compat.backend.sampling.chains import SamplerSettings
from pymc_compat.backend.weighted_model.inputs import ModelInputs
from pymc_compat.backend.weighted_model.model import get_weighted_model
from pymc_compat.inference import escalation, target
from pymc_compat.inference.engine import InferenceEngine
from pymc_compat.inference.posterior import IMPROPER_POSTERIOR, UNIDENTIFIED_PARAMETER, Method

GROUPS = {"historical": ["historical"], "current": ["current"]}


def create_engine(model, powers, data=None, **options):
    inputs = ModelInputs(np.array(powers, float), data or {})
    return InferenceEngine(get_weighted_model(model, GROUPS), inputs, 0, **options), inputs


def assert_mean(posterior, name, expected, max_mcse):
    mean, mcse = posterior.estimate_mean(posterior.compute_variables([name])[name])
    assert abs(mean - expected) < 4 * mcse < 4 * max_mcse


@pytest.fixture(scope="module")
def binomial_trials():
    with pm.Model() as model:
        rate = pm.Beta("rate", 0.5, 0.5)
        pm.Binomial("current", 200, rate, observed=7)
        pm.Binomial("historical", 60, rate, observed=24)
    events = np.arange(201)
    engine, inputs = create_engine(model, np.tile([0.5, 1], (201, 1)), {"current": events})
    return engine, inputs, stats.beta(12.5 + events, 218.5 - events)


def test_every_input_of_a_batch_matches_its_closed_form(binomial_trials, seed_offset):
    engine, inputs, exact = binomial_trials
    log_normalizers = special.betaln(*exact.args) - special.betaln(0.5, 0.5)
    log_normalizers += np.log(special.comb(200, np.arange(201)) * special.comb(60, 24) ** 0.5)
    fitted = []
    for block in engine.iterate_blocks(inputs, seed_offset):
        rates, rows = block.compute_variables(["rate"])["rate"], block.indices
        means, mcse = block.estimate_means(rates)
        assert (abs(means - exact.mean()[rows]) < 4 * mcse).all()
        assert (mcse < 0.1 * exact.std()[rows]).all()
        errors = block.log_normalizers - log_normalizers[rows]
        assert (abs(errors) < 4 * block.log_normalizer_mcse).all()
        medians = block.compute_quantiles(rates, np.array([0.5]))[:, 0]
        assert (abs(medians - exact.median()[rows]) < 0.2 * exact.std()[rows]).all()
        fitted += rows.tolist()
    assert sorted(fitted) == list(range(201))


def test_only_close_decisions_get_more_draws(binomial_trials, seed_offset):
    engine, inputs, exact = binomial_trials
    level = exact.sf(0.3)[72] + 5e-4

    def compute_margin(block):
        return block.compute_variables(["rate"])["rate"] - 0.3

    def is_close(block):
        probabilities, mcse = block.estimate_probabilities(compute_margin(block) > 0)
        return abs(probabilities - level) < 3 * mcse

    draw_counts, probabilities = np.zeros((2, 201))
    options = {"needs_more_draws": is_close, "event": compute_margin}
    for block in engine.iterate_blocks(inputs, seed_offset, **options):
        draw_counts[block.indices] = block.weights.shape[1]
        probabilities[block.indices] = block.estimate_probabilities(compute_margin(block) > 0)[0]
    np.testing.assert_array_equal(probabilities > level, exact.sf(0.3) > level)
    assert draw_counts[72] >= 4096
    assert np.median(draw_counts) == 256


def test_a_pickled_engine_gives_the_same_draws(binomial_trials):
    engine, inputs, _ = binomial_trials
    (first,), (second,) = (
        e.sample(inputs[50], 1) for e in (engine, pickle.loads(pickle.dumps(engine)))
    )
    np.testing.assert_array_equal(first.points, second.points)
    assert first.weights.tolist() == [1 / 4000] * 4000
    rates = first.compute_variables(["rate"])["rate"]
    assert stats.kstest(rates, stats.beta(62.5, 168.5).cdf).pvalue > 0.01
    np.testing.assert_allclose(first.log_likelihoods[:, 0], stats.binom.logpmf(24, 60, rates))


def test_draws_are_reweighted_only_for_nearby_inputs(binomial_trials, seed_offset):
    engine, inputs, exact = binomial_trials
    (source,) = engine.sample(inputs[50], seed_offset)
    near, far = engine.fit(inputs[[53, 120]], seed_offset, reuse=source)
    assert (near.method, far.method) == (Method.REWEIGHTING, Method.LAPLACE)
    assert_mean(near, "rate", exact.mean()[53], 1e-3)
    assert_mean(far, "rate", exact.mean()[120], 1e-3)


def test_draws_are_not_reweighted_for_a_wider_support(seed_offset):
    with pm.Model() as model:
        top = pm.Normal("top", 5, 1)
        pm.Normal("current", top, observed=5.0)
        pm.Uniform("historical", 0, top, observed=4.5)
    engine, inputs = create_engine(model, [[0.01, 1], [0, 1]])
    (posterior,) = engine.fit(inputs[1], seed_offset, reuse=engine.sample(inputs[0], 0)[0])
    assert_mean(posterior, "top", 5, 0.03)


def test_an_impossible_input_fails_alone():
    with pm.Model() as model:
        rate = pm.Beta("rate", 1, 1)
        pm.Binomial("current", 10, rate, observed=3)
        pm.Binomial("historical", 10, rate, observed=3)
    engine, inputs = create_engine(model, np.ones((2, 2)), {"current": np.array([11, 3])})
    impossible, possible = engine.sample(inputs, 0)
    assert impossible.failed
    assert impossible.diagnosis.has_failure
    assert np.isnan([impossible.log_normalizer, *impossible.weights]).all()
    assert not possible.diagnosis


def test_flat_priors_that_the_data_do_not_determine(seed_offset):
    with pm.Model() as model:
        control, effect = pm.Flat("control"), pm.Flat("effect")
        pm.Normal("current", control + effect, observed=3.0)
        pm.Normal("historical", control, observed=1.0)
    engine, inputs = create_engine(model, [[0, 1], [1e-6, 1], [1, 0]])
    ridge, weak, history_alone = engine.fit(inputs, seed_offset)
    assert ridge.diagnosis.has_code(IMPROPER_POSTERIOR)
    assert_mean(weak, "effect", 2, 40)
    assert history_alone.diagnosis.has_code(UNIDENTIFIED_PARAMETER)
    assert np.isnan(history_alone.compute_variables(["effect"])["effect"]).all()
    assert_mean(history_alone, "control", 1, 0.04)


def test_separation_under_flat_priors_is_improper():
    with pm.Model() as model:
        beta = pm.Flat("beta", shape=2)
        pm.Binomial("current", 10, logit_p=beta[0] + beta[1] * np.arange(3), observed=[0, 0, 10])
        pm.Binomial("historical", 10, logit_p=beta[0], observed=0)
    outcomes = np.array([[0, 0, 10], [0, 4, 10], [0, 1, 10], [0, 0, 2], [1, 4, 9]])
    engine, inputs = create_engine(model, np.ones((5, 2)), {"current": outcomes})
    posteriors = engine.fit(inputs, 0, min_ess=100)
    assert [p.diagnosis.has_code(IMPROPER_POSTERIOR) for p in posteriors] == [True] * 4 + [False]


def test_flat_prior_on_a_log_scale_is_improper_beside_a_mode():
    with pm.Model() as model:
        mean, sd = pm.Flat("mean"), pm.math.exp(pm.Flat("log_sd"))
        pm.Normal("current", mean, pm.math.sqrt(1 + sd**2), observed=[0.0, 3, -3, 5, -4])
        pm.Normal("historical", mean, observed=1.0)
    # As the SD tends to 0, the density tends to a positive constant.
    engine, inputs = create_engine(model, [[0, 1], [1, 1]])
    assert all(fit.diagnosis.has_code(IMPROPER_POSTERIOR) for fit in engine.fit(inputs, 0))


def test_flat_prior_needs_a_tail_exponent_above_one():
    with pm.Model() as model:
        location = pm.Flat("location")
        pm.Cauchy("current", location, 1, observed=0.0)
        pm.Cauchy("historical", location, 1, observed=3.0)
    # The tail exponent is twice the sum of the powers.
    engine, inputs = create_engine(model, [[0.5, 0], [0.2, 0.25], [0.5, 0.5], [0, 1]])
    posteriors = engine.fit(inputs, 0, min_ess=100)
    assert [x.diagnosis.has_code(IMPROPER_POSTERIOR) for x in posteriors] == [1, 1, 0, 0]


def test_half_flat_prior_is_improper_if_the_likelihood_has_a_positive_limit():
    with pm.Model() as model:
        scale = pm.HalfFlat("scale")
        pm.NegativeBinomial("current", mu=5, alpha=scale, observed=[1, 12, 3, 9, 0, 15, 0])
        pm.Normal("historical", 0, scale, observed=[1.0, -2, 0.5])
    engine, inputs = create_engine(model, [[0, 1], [1, 0], [1, 1]])
    posteriors = engine.fit(inputs, 0, min_ess=100)
    assert [x.diagnosis.has_code(IMPROPER_POSTERIOR) for x in posteriors] == [True, False, False]


def test_polynomial_tails_have_their_full_mass(seed_offset):
    with pm.Model() as model:
        location = pm.Flat("location")
        pm.Cauchy("current", location, 1, observed=0.0)
        pm.Cauchy("historical", location, 1, observed=0.0)
    powers = np.array([0.6, 0.75, 1])
    engine, inputs = create_engine(model, np.column_stack([powers, 0 * powers]))
    posteriors = engine.fit(inputs, seed_offset, min_ess=8000)
    # A power of the Cauchy density is a scaled Student t density.
    for degrees, posterior in zip(2 * powers - 1, posteriors, strict=True):
        estimate, mcse = posterior.estimate_mean(1.0 * (np.abs(posterior.points[:, 0]) > 100))
        assert abs(estimate - 2 * stats.t.sf(100 * degrees**0.5, degrees)) < 4 * mcse < 0.04


def test_a_parameter_that_is_only_locally_uninformed_keeps_its_likelihood(seed_offset):
    with pm.Model() as model:
        threshold = pm.Normal("threshold", 0, 3)
        pm.Normal("current", pm.math.maximum(threshold - 2, 0), observed=3.0)
        pm.Normal("historical", pm.Normal("other"), observed=0.0)
    engine, inputs = create_engine(model, [[1, 1]])
    grid = np.linspace(-20, 20, 4001)
    weights = stats.norm.pdf(grid, 0, 3) * stats.norm.pdf(3, np.maximum(grid - 2, 0))
    assert_mean(
        engine.fit(inputs, seed_offset)[0], "threshold", np.average(grid, weights=weights), 0.1
    )


def test_a_small_noncentered_hierarchy_has_one_mode_and_needs_no_markov_chain(seed_offset):
    with pm.Model() as model:
        means = pm.Normal("mu", 0, 10) + pm.HalfNormal("tau", 2) * pm.Normal("offset", shape=8)
        pm.Normal("current", means, pm.HalfNormal("sigma", 5), observed=np.zeros((6, 8)))
    weighted = get_weighted_model(model, {"current": ["current"]})
    rng = np.random.default_rng(seed_offset)
    for tau in (0, 0.5, 1, 3):
        outcomes = rng.normal(rng.normal(1, tau, 8), 1, (1, 6, 8))
        inputs = ModelInputs(np.ones((1, 1)), {"current": outcomes})
        engine = InferenceEngine(weighted, inputs, seed_offset)
        assert not engine.is_multimodal
        assert engine.fit(inputs, seed_offset)[0].method is Method.NESTED_LAPLACE


def test_laplace_priors_on_many_coefficients_need_no_markov_chain(seed_offset):
    estimates = np.linspace(-1, 1, 20)
    with pm.Model() as model:
        pm.Normal("current", pm.Laplace("slopes", 0, 0.3, shape=20), 0.2, observed=estimates)
    weighted = get_weighted_model(model, {"current": ["current"]})
    inputs = weighted.pooled_inputs
    (posterior,) = InferenceEngine(weighted, inputs, seed_offset).fit(inputs, seed_offset)
    assert posterior.method in (Method.LAPLACE, Method.ADAPTIVE)
    grid = np.linspace(-3, 3, 6001)[:, None]
    densities = stats.laplace.pdf(grid, 0, 0.3) * stats.norm.pdf(estimates, grid, 0.2)
    expected = np.log(np.trapezoid(densities, grid, axis=0)).sum()
    assert abs(posterior.log_normalizer - expected) < 4 * posterior.log_normalizer_mcse


def test_nuts_weighs_a_spike_that_its_chains_cannot_cross(monkeypatch, caplog, seed_offset):
    """Lower the dimension limits, so that a small model takes the path of a large one."""
    monkeypatch.setattr(target, "MAX_GRADIENT_FREE_DIMENSION", 0)
    monkeypatch.setattr(target, "MAX_NEWTON_DIMENSION", 0)
    with pm.Model() as model:
        effect = pm.NormalMixture("effect", [0.5, 0.5], 0, sigma=[1e-6, 1])
        pm.Normal("current", effect, 0.2, observed=[0.0, 0.0])
        pm.Normal("historical", pm.Beta("unused", 1e-4, 1e-4), observed=0.3)
    data, row_weights = {"current": np.array([[0.5, 9]])}, {"current": np.array([[1.0, 0]])}
    inputs = ModelInputs(np.array([[0.0, 1]]), data, row_weights)
    engine = InferenceEngine(get_weighted_model(model, GROUPS), inputs, 0, SamplerSettings(500))
    (posterior,) = engine.fit(inputs, seed_offset)
    assert not [record for record in caplog.records if record.levelname == "ERROR"]
    slab, spike = stats.norm.pdf(0.5, 0, [1.04**0.5, 0.2]) / 2
    assert (posterior.method, posterior.mode_count) == (Method.MCMC, 2)
    assert_mean(posterior, "effect", 0.5 / 1.04 * slab / (slab + spike), 0.01)
    assert abs(posterior.log_normalizer - np.log(slab + spike)) < 4 * posterior.log_normalizer_mcse


def test_step_methods_fit_discrete_variables_beyond_the_limit_of_smc(monkeypatch, seed_offset):
    monkeypatch.setattr(escalation, "MAX_MULTIMODAL_SMC_DIMENSION", 0)
    with pm.Model() as model:
        flags, count = pm.Bernoulli("flags", 0.5, shape=6), pm.Poisson("count", 3)
        pm.Normal("current", flags, observed=np.ones(6))
        pm.Binomial("historical", count, 0.5, observed=2)
        pm.Deterministic("total", flags.sum() + count)
    engine, inputs = create_engine(model, [[1, 1]], settings=SamplerSettings(500, tune=100))
    (posterior,) = engine.fit(inputs, seed_offset)
    assert posterior.method is Method.MCMC, posterior.diagnosis
    assert_mean(posterior, "total", 6 * special.expit(0.5) + 3.5, 0.15)
