import numpy as np
import pytest
from scipy import special, stats

import pymc_compat as pc
from pymc_compat.design import CurvePrior, GaussianProcessHypotheses

# Only the mean is uncertain in these classes, so each predicts exactly a normal.
LENGTHS = {"rough": 0.4, "smooth": 2.0, "flat": 9.0}
TIMES, VALUES, NOISE = np.array([0, 1, 2.5]), np.array([0.3, 1.0, -0.2]), np.array([0.1, 0.3, 0.2])


def build_classifier(names, seed=1, **options):
    priors = {
        name: CurvePrior("squared_exponential", [0, 0, np.log(LENGTHS[name])], np.diag([1, 0, 0]))
        for name in names
    }
    return GaussianProcessHypotheses(priors, noise_sd=0.2, random_seed=seed, **options)


def build_exact_marginal(name, times, noise):
    lags = np.subtract.outer(times, times) / LENGTHS[name]
    return stats.multivariate_normal(cov=1 + np.exp(-(lags**2) / 2) + np.diag(noise**2))


def integrate_information(names, prior, time):
    """Integrate each class's posterior-prior information against the rest over one outcome."""
    y = np.linspace(-12, 12, 4001)
    data = np.column_stack([np.tile(VALUES, (len(y), 1)), y])
    joint = prior[:, None] * [
        build_exact_marginal(name, np.r_[TIMES, time], np.r_[NOISE, 0.2]).pdf(data)
        for name in names
    ]
    current, updated = joint.sum(axis=1) / joint.sum(), joint / (joint.sum(axis=0) + 1e-300)
    return current, ((joint * updated).sum(axis=1) / joint.sum(axis=1) - current) / (1 - prior)


def test_two_classes_match_quadrature(seed_offset):
    names, prior = ["rough", "smooth"], np.array([0.3, 0.7])
    h = build_classifier(names, seed_offset + 1, prior_probs=prior).update(TIMES, VALUES, NOISE)
    probabilities, information = integrate_information(names, prior, 3.0)
    assert list(h.class_probabilities.values()) == pytest.approx(probabilities, abs=1e-6)
    estimate = h.expected_information([3.0])
    assert abs(estimate.value - information[1]) < 4 * estimate.mcse < 0.2 * information[1]
    grid = np.arange(0, 6, 0.5)
    exact = np.array([integrate_information(names, prior, time)[1][1] for time in grid])
    assert exact[grid == h.best_time(grid)] > 0.97 * exact.max()


def test_three_classes_average_each_against_the_rest(seed_offset):
    prior = np.full(3, 1 / 3)
    h = build_classifier(LENGTHS, seed_offset + 1).update(np.column_stack([TIMES, NOISE]), VALUES)
    probabilities, information = integrate_information(LENGTHS, prior, 1.7)
    assert list(h.class_probabilities.values()) == pytest.approx(probabilities, abs=1e-6)
    estimate, exact = h.expected_information([1.7]), probabilities @ information
    assert abs(estimate.value - exact) < 4 * estimate.mcse < 0.2 * exact


def test_divergence_and_lindley_information_of_several_points(seed_offset):
    h, design = (
        build_classifier(["rough", "smooth"], seed_offset + 1),
        np.column_stack([TIMES, NOISE]),
    )
    cov0, cov1 = (build_exact_marginal(name, TIMES, NOISE).cov for name in h.names)
    ratio = np.linalg.solve(cov0, cov1)
    estimate = h.expected_information(design, "log")
    exact = (np.trace(ratio) - 3 - np.linalg.slogdet(ratio)[1]) / 2
    assert estimate.value == pytest.approx(exact, abs=4 * estimate.mcse)
    estimate = h.lindley_information(design)
    exact = np.linalg.slogdet([cov0, cov1])[1].mean() / 2 - np.log(NOISE).sum()
    assert estimate.value == pytest.approx(exact, rel=1e-8)


def test_an_uncertain_period_is_integrated_out(seed_offset):
    rng = np.random.default_rng(seed_offset + 1)
    times = np.sort(rng.uniform(0, 12, 10))
    values = np.sin(2 * np.pi * times / 2.2) + rng.normal(0, 0.2, 10)
    classes = {
        "periodic": CurvePrior("periodic", [0, 0, 0, 1], np.diag([0, 0, 0, 0.3**2])),
        "rough": CurvePrior("squared_exponential", [0, 0, np.log(0.4)], np.zeros((3, 3))),
    }
    h = GaussianProcessHypotheses(classes, noise_sd=0.2, random_seed=seed_offset + 1)
    h = h.update(times[:6], values[:6]).update(times[6:], values[6:])
    lags, noise = np.subtract.outer(times, times), 0.04 * np.eye(10)

    def compute_log_density(kernel):
        return stats.multivariate_normal(cov=kernel + noise).logpdf(values)

    periods = np.exp(stats.norm(1, 0.3).ppf((np.arange(1000) + 0.5) / 1000))
    log_densities = [
        compute_log_density(np.exp(-(np.sin(np.pi * lags / period) ** 2))) for period in periods
    ]
    exact = special.logsumexp(log_densities, b=1e-3) - compute_log_density(
        np.exp(-((lags / 0.4) ** 2) / 2)
    )
    assert h.log_bf01 == pytest.approx(exact, abs=0.25)


@pytest.mark.parametrize(
    ("kernel", "mean"), [("periodic", [15, -1, 0.5, 1]), ("squared_exponential", [15, -1, 0])]
)
def test_fit_recovers_the_prior_of_simulated_curves(kernel, mean, seed_offset):
    rng = np.random.default_rng(seed_offset + 1)
    sd = np.array([0.5, 0.2, 0.2, 0.1][: len(mean)])
    truth = CurvePrior(kernel, mean, np.diag(sd**2))
    curves = [(t, truth.simulate(t, 0.05, rng), 0.05) for t in rng.uniform(0, 15, (30, 30))]
    fitted = CurvePrior.fit(curves, kernel, random_seed=rng)
    assert (np.abs(fitted.mean - mean) < 2 * sd).all()
    assert np.sqrt(fitted.cov[-1, -1]) == pytest.approx(sd[-1], rel=0.6)


def test_bad_arguments_are_named():
    h = build_classifier(LENGTHS)
    for message, call in {
        "^prior_probs": lambda: build_classifier(["rough", "flat"], prior_probs=[1, 0]),
        "^classes": lambda: build_classifier(["rough"]),
        "^kernel": lambda: CurvePrior("matern", [0], [[1]]),
        "^random_seed": lambda: GaussianProcessHypotheses(h.classes, random_seed="a"),
        "^cov": lambda: CurvePrior("periodic", np.zeros(4), -np.eye(4)),
        "^observed": lambda: h.update([0, 1], [0]),
        "^noise_sd": lambda: h.update([0, 1], [0, 1], [0.1, 0]),
        "bin it": lambda: h.update(np.arange(300), np.zeros(300)),
        "set noise_sd": lambda: GaussianProcessHypotheses(h.classes).expected_information([0]),
        "class 'a', curves": lambda: GaussianProcessHypotheses.fit({"a": [], "b": []}),
    }.items():
        with pytest.raises(pc.InputError, match=message):
            call()


def test_a_vague_mean_matches_the_divergence_between_two_normals(seed_offset):
    times, vague = np.array([0, 1, 2.5]), np.diag([1e4, 0, 0])
    classes = {str(k): CurvePrior("squared_exponential", [k, -2, k], vague) for k in (0, 1)}
    h = GaussianProcessHypotheses(classes, noise_sd=0.02, random_seed=seed_offset + 1)
    lags = times[:, None] - times
    null, other = (
        1e4 + np.exp(-4 - (lags / np.exp(k)) ** 2 / 2) + 0.02**2 * np.eye(3) for k in (0, 1)
    )
    ratio = np.linalg.solve(null, other)
    exact = (np.trace(ratio) - 3 - np.linalg.slogdet(ratio)[1] + np.linalg.inv(null).sum()) / 2
    estimate = h.expected_information(times, "log")
    assert abs(estimate.value - exact) < 4 * estimate.mcse < 0.15


def test_mcse_includes_the_error_of_the_shared_particles(seed_offset):
    broad = np.diag([0.1, 0.04, 0.04, 1])
    classes = {str(k): CurvePrior("periodic", [0, 0, 0.5, k], broad) for k in (0, 0.7)}
    estimates = [
        GaussianProcessHypotheses(
            classes, noise_sd=0.1, n_particles=400, random_seed=seed
        ).expected_information([0, 0.4], "log")
        for seed in range(seed_offset, seed_offset + 20)
    ]
    empirical_sd = np.std([estimate.value for estimate in estimates], ddof=1)
    assert 0.5 < empirical_sd / np.mean([estimate.mcse for estimate in estimates]) < 1.5
