"""Models as users write them, each against a closed form, quadrature or enumeration."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytest
from scipy import special, stats

import pymc_compat as pc
from pymc_compat.design import LinearHypotheses, ModelHypotheses

pytestmark = pytest.mark.usefixtures("without_numba")

X = np.array([0.5, 1.0, 2.0])


def build_model(define_outcome, design=(0.0,), dims=None):
    with pm.Model(coords={"row": range(len(design))}) as model:
        define_outcome(pm.Data("x", np.array(design), dims=dims))
    return model


def build_noise_model(sd):
    return build_model(lambda x: pm.Normal("y", 0 * x, sd, observed=[0.0]))


@pytest.fixture
def build_hypotheses(seed_offset):
    return lambda null, alternative, n_simulations=200: ModelHypotheses(
        null, alternative, n_simulations=n_simulations, random_seed=seed_offset + 1
    )


def assert_agrees(estimate, exact, precision=0.15):
    assert estimate.value == pytest.approx(exact, abs=4 * estimate.mcse)
    assert estimate.mcse < precision * exact
    assert estimate.diagnosis == ""


LINE = LinearHypotheses([0], [1], [[1]])


def define_random_effect_of_fixed_shape(x):
    effect = pm.Normal("effect", 0, 0.8, shape=3)
    pm.Normal("y", pm.Normal("b", 1, 1) * x + effect, 0.6, observed=np.zeros(3))


def define_centered_effect_with_dims(x):
    level = pm.Normal("level", pm.Normal("b", 1, 1) * x, 0.96, dims="row")
    pm.Normal("y", level, 0.28, observed=np.zeros(3), dims="row")


def define_prior_with_potential(x):
    b = pm.Normal("b", 0, np.sqrt(2))
    pm.Potential("penalty", 7 - (b - 2) ** 2 / 4)
    pm.Normal("y", b * x, 1, observed=np.zeros(3))


def define_custom_outcome(x):
    def shift_normal(mean, size):
        return mean + pm.Normal.dist(size=size)

    pm.CustomDist("y", pm.Normal("b", 1, 1) * x, dist=shift_normal, observed=np.zeros(3))


@pytest.mark.parametrize(
    "define_outcome",
    [define_random_effect_of_fixed_shape, define_prior_with_potential, define_custom_outcome],
)
def test_equivalent_linear_models_match_the_closed_form(build_hypotheses, define_outcome):
    h = build_hypotheses(build_noise_model(1), build_model(define_outcome, X))
    assert_agrees(h.expected_information(X[1:]), LINE.expected_information(X[1:]))


def test_each_experiment_has_its_own_latent_variables(build_hypotheses):
    h = build_hypotheses(
        build_noise_model(1), build_model(define_centered_effect_with_dims, X, "row")
    ).update([1.0], [0.9])
    exact = LINE.update([1.0], [0.9])
    assert h.log_bf01 == pytest.approx(exact.log_bf01, abs=0.02)
    assert_agrees(h.expected_information([3.0], "log"), exact.expected_information([3.0], "log"))


def test_pymc_dims_models_match_the_closed_form(build_hypotheses):
    with pm.Model(coords={"row": range(2)}) as model:
        x = pmd.Data("x", np.zeros(2), dims="row")
        b = pmd.math.log(pmd.LogNormal("growth", 1, 1))
        level = b * x + pmd.Normal("effect", 0, 0.6, dims="row")
        pmd.Normal("y", level, 0.8, observed=pmd.as_xtensor(np.zeros(2), dims=("row",)))
    estimate = build_hypotheses(build_noise_model(1), model).expected_information(X)
    assert_agrees(estimate, LINE.expected_information(X))


def test_many_coefficients_counted_by_the_designs_columns(build_hypotheses):
    def define_outcome(x):
        pm.Normal("y", x @ pm.Normal("b", 0, 2, shape=x.shape[1]), 1, observed=[0.0])

    rows, zeros = np.cos(np.outer(X, np.arange(10))), np.zeros(10)
    null = build_model(lambda x: pm.Normal("y", 0 * x[:, 0], 1, observed=[0.0]), rows)
    pair = (
        build_hypotheses(null, build_model(define_outcome, rows)),
        LinearHypotheses(zeros, zeros, 4 * np.eye(10)),
    )
    assert_agrees(*(h.update(rows, X).expected_information(rows, "log") for h in pair))


def test_overdispersed_counts_match_quadrature(build_hypotheses):
    def define_poisson_lognormal(x):
        spread = pm.HalfNormal("spread", 1)
        pm.Poisson("y", x * pm.math.exp(pm.Normal("u", 0, spread, shape=x.shape)), observed=[0])

    null = build_model(lambda x: pm.NegativeBinomial("y", mu=x, alpha=2, observed=[0]), [1.0])
    h = build_hypotheses(null, build_model(define_poisson_lognormal, [1.0]))
    counts, rates = np.arange(400), np.linspace(-12, 8, 2001)
    spreads = stats.halfnorm.ppf((np.arange(200) + 0.5) / 200)
    weights = special.softmax(stats.norm.logpdf(rates, 0, spreads[:, None]), axis=1)
    f0 = stats.nbinom.pmf(counts, 2, 2 / 22)
    f1 = weights.mean(axis=0) @ stats.poisson.pmf(counts, 20 * np.exp(rates)[:, None])
    assert_agrees(h.expected_information([20.0], "log", dual=True), f0 @ np.log(f0 / f1), 0.2)


def test_a_latent_class_per_row_matches_enumeration(build_hypotheses):
    def define_outcome(x):
        group = pm.Bernoulli("group", pm.Beta("proportion", 2, 2), shape=x.shape)
        pm.Normal("y", pm.math.constant([0.0, 2.0])[group] * x, 1, observed=[0.0])

    h = build_hypotheses(build_noise_model(1), build_model(define_outcome))
    classes = np.indices([2] * 3).reshape(3, -1).T
    weights = special.beta(2 + classes.sum(axis=1), 5 - classes.sum(axis=1)) / special.beta(2, 2)
    assert_matches_a_mixture(h, X, 2 * classes * X, 1, weights)


def assert_matches_a_mixture(h, design, means, sd, weights=None, null_sd=1):
    """Compare with the exact Bayes factors of outcomes from a finite mixture of normals."""
    rng = np.random.default_rng(0)
    weights = np.full(len(means), 1 / len(means)) if weights is None else weights

    def compute_log_bf01(y):
        exponents = (y @ means.T - (means**2).sum(axis=1) / 2) / sd**2
        log_f1 = special.logsumexp(exponents, axis=1, b=weights) + stats.norm.logpdf(y, 0, sd).sum(
            1
        )
        return stats.norm.logpdf(y, 0, null_sd).sum(axis=1) - log_f1

    outcomes = rng.normal(rng.choice(means, 4000, p=weights), sd)
    estimate, terms = h.expected_information(design, "log"), -compute_log_bf01(outcomes)
    assert estimate.value == pytest.approx(
        terms.mean(), abs=4 * np.hypot(estimate.mcse, stats.sem(terms))
    )
    assert estimate.mcse < 0.1 * estimate.value
    assert h.update(design, outcomes[0]).log_bf01 == pytest.approx(-terms[0], abs=0.1)


def test_a_latent_value_with_two_modes_is_integrated_over_both(build_hypotheses):
    def build_squared_model(prior):
        return build_model(
            lambda x: pm.Normal("y", prior("u", sigma=x) ** 2, 0.05, observed=[0.0]), [1.0]
        )

    h = build_hypotheses(build_squared_model(pm.HalfNormal), build_squared_model(pm.Normal), 64)
    assert h.expected_information([1.0], "log").value < 0.02


def test_a_latent_gaussian_process_matches_the_divergence_of_normals(build_hypotheses):
    def define_outcome(x):
        curve = pm.gp.Latent(cov_func=pm.gp.cov.ExpQuad(1, ls=1)).prior("curve", x[:, None])
        pm.Normal("y", curve, 0.3, observed=[0.0])

    h = build_hypotheses(build_noise_model(1), build_model(define_outcome))
    cov = np.exp(-(np.subtract.outer(X, X) ** 2) / 2) + 0.09 * np.eye(3)
    exact = (np.trace(cov) - 3 - np.linalg.slogdet(cov).logabsdet) / 2
    assert_agrees(h.expected_information(X, "log"), exact)
    with pytest.raises(pc.ModelError, match="links its rows"):
        h.update([0.0], [0.0]).expected_information(X)


def define_ordered_difference():
    ordered = pm.distributions.transforms.ordered
    cuts = pm.Normal("cuts", [0.5, 0], np.sqrt(0.5), transform=ordered, initval=[0, 1])
    return cuts[1] - cuts[0]


def define_positive_slope():
    b = pm.Normal("b", -0.5, 1)
    pm.Potential("positive", pm.math.switch(b > 0, 0, -np.inf))
    return b


@pytest.mark.parametrize("slope", [define_ordered_difference, define_positive_slope])
def test_a_constrained_prior_is_normalised(build_hypotheses, slope):
    h = build_hypotheses(
        build_noise_model(1),
        build_model(lambda x: pm.Normal("y", slope() * x, 0.3, observed=[0.0])),
    )
    slopes = stats.truncnorm.ppf((np.arange(500) + 0.5) / 500, 0.5, np.inf, -0.5)
    assert_matches_a_mixture(h, X, np.outer(slopes, X), 0.3)


def test_a_mediator_feeds_the_outcome(build_hypotheses):
    def build_mediation_model(direct):
        def define_outcome(x):
            mediator = pm.Normal("m", x, 1, observed=[0.0])
            pm.Normal("y", mediator + direct() * mediator, 1, observed=[0.0])

        return build_model(define_outcome)

    h = build_hypotheses(
        build_mediation_model(lambda: 0),
        build_mediation_model(lambda: pm.Normal("b", 0.5, 0.5)),
        1000,
    )
    exact = LinearHypotheses([0], [0.5], [[0.25]])
    mediators = np.random.default_rng(0).normal(X, 1, (100_000, 3))
    size = (mediators**2).sum(axis=1)
    assert_agrees(h.expected_information(X, "log"), np.mean(size / 2 - np.log1p(size / 4)) / 2)
    log_bf01 = h.update(X, {"m": mediators[0], "y": X}).log_bf01
    assert log_bf01 == pytest.approx(
        exact.update(mediators[0, :, None], X - mediators[0]).log_bf01, abs=0.02
    )


def test_spike_and_slab_under_an_informative_design(build_hypotheses):
    def define_outcome(x):
        slope = pm.Bernoulli("included", 0.5) * pm.Normal("b", 0, 1e4)
        pm.Normal("y", slope * x + pm.Normal("a", 0, 1e4), 1, observed=[0.0])

    h = build_hypotheses(build_noise_model(1), build_model(define_outcome))
    outcomes = np.random.default_rng(0).standard_normal((20_000, 3))
    log_f1 = np.logaddexp.reduce(
        [
            stats.multivariate_normal(cov=np.eye(3) + 1e8 + v * np.outer(X, X)).logpdf(outcomes)
            for v in (0, 1e8)
        ]
    ) - np.log(2)
    exact = np.mean(stats.norm.logpdf(outcomes).sum(axis=1) - log_f1)
    assert_agrees(h.expected_information(X, "log", dual=True), exact, 0.02)


def test_a_change_point_matches_enumeration(build_hypotheses):
    def define_outcome(x):
        after = x >= pm.DiscreteUniform("change", 0, 29)
        pm.Normal("y", after * pm.Normal("jump", 0, 1), 0.05, observed=[0.0])

    times = np.array([3.0, 10, 11, 25])
    jumps = np.linspace(-4.5, 4.5, 400)
    steps, counts = np.unique(times >= np.arange(30)[:, None], axis=0, return_counts=True)
    means = (steps[:, None] * jumps[:, None]).reshape(-1, 4)
    h = build_hypotheses(build_noise_model(1), build_model(define_outcome))
    weights = np.outer(counts / 30, special.softmax(-(jumps**2) / 2)).ravel()
    assert_matches_a_mixture(h, times, means, 0.05, weights)


def test_every_narrow_mode_of_a_frequency_is_found(build_hypotheses):
    def build_cosine_model(upper):
        return build_model(
            lambda x: pm.Normal(
                "y", pm.math.cos(pm.Uniform("frequency", 0, upper) * x), 0.02, observed=[0.0]
            )
        )

    # At integer times aliasing gives five equal modes, so the predictives are equal.
    h = build_hypotheses(build_cosine_model(np.pi), build_cosine_model(5 * np.pi), 64)
    times = np.array([[1.0, 2, 3]])
    assert h.expected_information(times[0], "log").value < 0.01
    assert np.exp(h.score_designs(times, h.resolve_criterion("log"))) < 0.05


def test_a_variable_that_may_be_shared_or_belong_to_the_one_row_is_refused(build_hypotheses):
    ambiguous = build_model(
        lambda x: pm.Normal("y", x + pm.Normal("u", shape=1), 1, observed=[0.0])
    )
    with pytest.raises(pc.ModelError, match=r"'u'.*two rows"):
        build_hypotheses(build_noise_model(1), ambiguous)


@pytest.mark.parametrize(
    "define_outcome",
    [
        lambda x: pm.Normal("y", pm.Normal("b") * (x - x.mean()), 1, observed=[0.0]),
        lambda x: pm.MvNormal("y", x, pm.gp.cov.Matern32(1, 1.0)(x[:, None]), observed=[0.0]),
    ],
)
def test_rows_that_depend_on_each_other_allow_no_second_experiment(
    build_hypotheses, define_outcome
):
    updated = build_hypotheses(build_noise_model(1), build_model(define_outcome)).update(
        [0.0, 1.0], [0.3, 0.9]
    )
    with pytest.raises(pc.ModelError, match="depends on the other rows"):
        updated.expected_information([2.0])
