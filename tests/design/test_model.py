import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_compat as pc
from pymc_compat.design import LinearHypotheses, ModelHypotheses

pytestmark = pytest.mark.usefixtures("without_numba")

LINE = np.vander([-1, -0.5, 0.5, 1], 2, increasing=True)
OBSERVED = [0.2, -0.4, 1.1, 0.9]


def build_model(define_outcome, design=(0.0,)):
    with pm.Model() as model:
        define_outcome(pm.Data("x", np.array(design)))
    return model


def build_regression(sd):
    def define_outcome(X):
        beta = pm.Normal("beta", [0.5, -1], sd) if sd else np.zeros(2)
        pm.Normal("y", (X * beta).sum(axis=1), 1, observed=np.zeros(4))

    return build_model(define_outcome, LINE)


def build_simulated_and_exact(sd, seed):
    simulated = ModelHypotheses(
        build_regression(0), build_regression(sd), pi0=0.3, n_simulations=1000, random_seed=seed
    )
    return simulated, LinearHypotheses([0, 0], [0.5, -1], sd**2 * np.eye(2), pi0=0.3)


def assert_agrees(estimate, exact):
    assert estimate.value == pytest.approx(exact, abs=4 * estimate.mcse)
    assert estimate.mcse < 0.1 * exact
    assert estimate.diagnosis == ""


@pytest.fixture(scope="module")
def hypotheses_pair(without_numba, seed_offset):
    return build_simulated_and_exact(0.5, seed_offset + 1)


@pytest.mark.parametrize("evidence", ["log", "posterior_prior_ratio", "symmetrized_kl", np.sqrt])
@pytest.mark.parametrize("dual", [False, True])
def test_matches_the_linear_closed_forms(hypotheses_pair, evidence, dual):
    assert_agrees(*(h.expected_information(LINE[1:], evidence, dual=dual) for h in hypotheses_pair))


def test_matches_the_linear_closed_forms_after_data(hypotheses_pair):
    simulated, exact = pair = [h.update(LINE, OBSERVED) for h in hypotheses_pair]
    assert simulated.log_bf01 == pytest.approx(exact.log_bf01, abs=0.01)
    assert_agrees(*(h.expected_information(LINE[:2]) for h in pair))
    assert_agrees(*(h.lindley_information(LINE) for h in pair))
    assert_agrees(*(h.fraction_observed(LINE, "symmetrized_kl") for h in pair))


def test_a_vague_prior_leaves_no_nested_bias(seed_offset):
    # About one prior draw in 100,000 would come near the outcomes of H0.
    simulated, exact = pair = build_simulated_and_exact(200, seed_offset + 1)
    assert_agrees(*(h.expected_information(LINE, "log", dual=True) for h in pair))
    distant_outcomes = 500 + np.array(OBSERVED)
    assert simulated.update(LINE, distant_outcomes).log_bf01 == pytest.approx(
        exact.update(LINE, distant_outcomes).log_bf01, abs=0.02
    )


def test_inner_noise_does_not_bias_the_information(seed_offset):
    h = ModelHypotheses(
        build_regression(1), build_regression(1), n_simulations=1000, random_seed=seed_offset + 1
    )
    estimate = h.expected_information(LINE, "log")
    assert estimate.value < 4 * estimate.mcse < 0.002


def test_designs_share_random_numbers(hypotheses_pair):
    simulated, exact = hypotheses_pair
    first, second = (simulated.expected_information(M) for M in (LINE, 1.01 * LINE))
    difference = exact.expected_information(1.01 * LINE) - exact.expected_information(LINE)
    assert second.value - first.value == pytest.approx(difference, abs=first.mcse / 10)


def test_optimize_agrees_with_the_exact_search(hypotheses_pair):
    estimate, exact = (pc.design.optimize(h, LINE, 2) for h in hypotheses_pair)
    assert estimate.indices.tolist() == exact.indices.tolist()
    assert estimate.value == pytest.approx(exact.value, abs=4 * estimate.mcse)


def test_counts_with_a_positive_and_a_discrete_parameter_match_enumeration(seed_offset):
    h = ModelHypotheses(
        build_model(lambda x: pm.Poisson("y", pm.DiscreteUniform("k", 1, 3) * x, observed=[0])),
        build_model(lambda x: pm.Poisson("y", pm.Gamma("rate", 2, 0.5) * x, observed=[0])),
        n_simulations=1000,
        random_seed=seed_offset + 1,
    )
    counts = np.arange(200)
    log_f0 = special.logsumexp(stats.poisson.logpmf(counts, [[2], [4], [6]]), axis=0, b=1 / 3)
    log_f1 = stats.nbinom.logpmf(counts, 2, 0.5 / 2.5)
    exact = 1 - 2 * np.exp(log_f1) @ special.expit(log_f0 - log_f1)
    assert_agrees(h.expected_information([2.0]), exact)
    assert h.update([2.0], [7]).log_bf01 == pytest.approx(log_f0[7] - log_f1[7], abs=0.05)
    with pytest.raises(pc.InputError, match="must hold integers"):
        h.update([2.0], [0.5])


def test_a_composite_outcome_that_the_other_model_rules_out(seed_offset):
    h = ModelHypotheses(
        build_model(lambda x: pm.Censored("y", pm.Bernoulli.dist(0.5 * x), 0, 1, observed=[0])),
        build_model(lambda x: pm.DiscreteUniform("y", 0, 3, observed=[0])),
        n_simulations=500,
        random_seed=seed_offset + 1,
    )
    assert_agrees(h.expected_information([1.0], "log", dual=True), np.log(2))
    assert h.expected_information([1.0], "log").value == np.inf


@pytest.mark.parametrize(
    ("define_outcome", "message"),
    [
        (lambda x: pm.Normal("y", x), "0 observed variables"),
        (lambda x: pm.Normal("y", pm.Flat("b") * x, observed=[0]), "proper priors"),
        (lambda x: pm.Normal("y", pm.Potential("p", 2 * x), observed=[0]), "Potential p depends"),
        (lambda x: pm.Poisson("y", x, observed=[0]), "discrete outcome"),
        (lambda x: pm.Normal("y", x * pm.Data("w", [1.0]), observed=[0]), "^design is None"),
    ],
)
def test_unusable_models_are_refused(define_outcome, message):
    with pytest.raises(pc.ModelError, match=message):
        ModelHypotheses(
            build_model(lambda x: pm.Normal("y", x, observed=[0])), build_model(define_outcome)
        )


def test_bad_shapes_are_named(hypotheses_pair):
    with pytest.raises(pc.InputError, match=r"^design has shape"):
        hypotheses_pair[0].expected_information([1, 2, 3])
    with pytest.raises(pc.InputError, match=r"^observed has shape"):
        hypotheses_pair[0].update(LINE, [1, 2])


def build_two_outcome_model(sd, names):
    def define_outcome(x):
        beta = pm.Normal("beta", [0.5, -1], sd) if sd else np.zeros(2)
        means = {"level": beta[0], "slope": beta[0] + beta[1] * x}
        for name in names:
            pm.Normal(name, means[name], 1, observed=[0.0])

    return build_model(define_outcome)


def test_several_observed_variables_are_matched_by_name(seed_offset):
    null = build_two_outcome_model(0, ["slope", "level"])
    h = ModelHypotheses(
        null,
        build_two_outcome_model(0.5, ["level", "slope"]),
        n_simulations=1000,
        random_seed=seed_offset + 1,
    )
    exact = LinearHypotheses([0, 0], [0.5, -1], 0.25 * np.eye(2))
    x, rows = [-1, 2], [[1, 0], [1, 0], [1, -1], [1, 2]]
    assert_agrees(h.expected_information(x), exact.expected_information(rows))
    assert h.predictive_bands(x, 0.9)["H1"][1] == pytest.approx([1.5, -1.5], abs=0.2)
    h = h.update(x, {"level": OBSERVED[:2], "slope": OBSERVED[2:]})
    exact = exact.update(rows, OBSERVED)
    assert h.log_bf01 == pytest.approx(exact.log_bf01, abs=0.01)
    assert_agrees(h.expected_information(x, "log"), exact.expected_information(rows, "log"))
    with pytest.raises(pc.InputError, match=r"^observed must be a dict"):
        h.update(x, [0, 1])
    with pytest.raises(pc.ModelError, match="same observed variables"):
        ModelHypotheses(null, build_two_outcome_model(0, ["slope"]))


def test_a_second_posterior_mode_is_counted(seed_offset):
    # The sign of b is not identified, so the predictives are equal. A missed mode adds log 2.
    def build_squared_model(prior):
        return build_model(lambda x: pm.Normal("y", prior("b") ** 2 * x, 0.05, observed=[0.0]))

    h = ModelHypotheses(
        build_squared_model(pm.HalfNormal),
        build_squared_model(pm.Normal),
        n_simulations=300,
        random_seed=seed_offset + 1,
    )
    assert h.expected_information([1.0], "log").value < 0.01
