import numpy as np
import pytest
from scipy import stats

import pymc_compat as pc
from pymc_compat.errors import InputError

CASES = [
    (stats.norm(0, 2), "shannon", None, np.log(8 * np.pi * np.e) / 2),
    (stats.expon(), "renyi", 3, np.log(3) / 2),
    (stats.expon(), "renyi", 1, 1),
    (stats.logistic(0, 2), "renyi", np.inf, np.log(8)),
    (stats.laplace(0, 2), "renyi", np.inf, np.log(4)),
    (stats.uniform(1, 3), "renyi", 0, np.log(3)),
    (stats.binom(4, 0.5), "hartley", None, np.log(5)),
    (stats.bernoulli(0.02), "hartley", None, np.log(2)),
    (stats.norm(), "hartley", None, np.inf),
    (stats.norm(1, 7), "awad", None, 0.5),
    (stats.logistic(), "awad", None, 2 - np.log(4)),
    (stats.bernoulli(0.3), "awad", None, 0.3 * np.log(7 / 3)),
    (stats.gamma(0.5), "awad", None, np.inf),
    (stats.expon(scale=5), "kittaneh", None, 1 - np.log(2)),
    (stats.expon(scale=5), "cumulative_residual", None, 5),
    (stats.uniform(-9, 2), "cumulative_residual", None, 0.5),
    (stats.bernoulli(0.3), "cumulative_residual", None, -0.3 * np.log(0.3)),
]


@pytest.mark.parametrize(
    ("distribution", "kind", "alpha", "expected"),
    [
        *CASES,
        (stats.lomax(1.2), "cumulative_residual", None, 30),
        (stats.cauchy(), "cumulative_residual", None, np.inf),
        (stats.arcsine(), "kittaneh", None, np.inf),
        (stats.poisson(3), "hartley", None, np.inf),
    ],
)
def test_exact_entropy_matches_closed_form(distribution, kind, alpha, expected):
    result = pc.entropy(distribution, kind, alpha=alpha)
    assert result.value == pytest.approx(expected, rel=1e-5)
    assert bool(result.diagnosis) == np.isinf(expected)


@pytest.mark.parametrize(("distribution", "kind", "alpha", "expected"), CASES)
def test_entropy_from_draws_is_within_four_mcse(distribution, kind, alpha, expected, seed_offset):
    draws = distribution.rvs(4000, random_state=np.random.default_rng(seed_offset))
    result = pc.entropy(draws, kind, alpha=alpha)
    assert result.value == pytest.approx(expected, abs=4 * np.nan_to_num(result.mcse) + 1e-12)
    assert not result.mcse > 0.15


@pytest.mark.parametrize(
    ("distribution", "expected"),
    [(stats.laplace(), 1), (stats.triang(0.5), 0.5), (stats.norm(), 0.5)],
)
def test_awad_from_draws_has_bias_below_its_mcse_with_or_without_a_cusp(
    distribution, expected, seed_offset
):
    rng = np.random.default_rng(seed_offset)
    result = [pc.entropy(distribution.rvs(4000, random_state=rng), "awad") for _ in range(20)]
    errors, mcses = np.transpose([(item.value - expected, item.mcse) for item in result])
    assert abs(errors.mean()) < mcses.mean() < 0.08


@pytest.mark.parametrize("marginal", [stats.norm(), stats.gamma(5)])
def test_joint_peak_is_extrapolated_beyond_the_draws(marginal, seed_offset):
    draws = {"x": marginal.rvs((4, 1000, 30), random_state=np.random.default_rng(seed_offset))}
    fit = pc.Fit(draws, log_kernel=marginal.logpdf(draws["x"]).sum(axis=-1))
    result = pc.entropy(fit, "awad", joint=True, log_normalizer=0)
    assert abs(result.value - 30 * pc.entropy(marginal, "awad").value) < 4 * result.mcse < 2.7


def test_noise_at_a_bound_does_not_inflate_the_peak(seed_offset):
    draws = stats.halfnorm.rvs(size=(4, 1000, 100), random_state=np.random.default_rng(seed_offset))
    errors = pc.entropy(draws, "awad").value - 0.5
    assert np.sqrt(np.mean(errors**2)) < 0.05


def test_joint_awad_of_a_normal_is_half_its_dimension():
    normal = stats.multivariate_normal(np.zeros(4), 3)
    assert pc.entropy(normal, "awad", joint=True).value == pytest.approx(2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "tsallis"}, "kind must be one of"),
        ({"alpha": 2}, "takes no alpha="),
        ({"kind": "renyi", "alpha": -1}, "at least 0"),
        ({"kind": "cumulative_residual", "joint": True}, "takes no"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        pc.entropy(stats.norm(), **options)
