import numpy as np
import pytest
from scipy.signal import lfilter

from pymc_compat.numerics.montecarlo.stationarity import compute_stationarity_statistic

N_DRAWS = 4000


@pytest.fixture
def rng(seed_offset):
    return np.random.default_rng(seed_offset)


def compute_normal_log_density(x):
    return -(x * x).sum(axis=1) / 2


def compute_statistic(points, log_density, rng):
    return compute_stationarity_statistic(points, np.ones(len(points)), log_density, rng)


@pytest.mark.parametrize(
    ("simulate", "log_density"),
    [
        (lambda rng: rng.normal(size=(N_DRAWS, 30)), compute_normal_log_density),
        (
            lambda rng: lfilter([0.6], [1, -0.8], rng.normal(size=(N_DRAWS, 3)), axis=0),
            compute_normal_log_density,
        ),
        (lambda rng: rng.standard_cauchy((N_DRAWS, 3)), lambda x: -np.log1p(x * x).sum(axis=1)),
        (
            lambda rng: rng.exponential(size=(N_DRAWS, 2)),
            lambda x: np.where((x > 0).all(axis=1), -x.sum(axis=1), -np.inf),
        ),
        (lambda rng: rng.normal(size=(200, 300)), compute_normal_log_density),
    ],
    ids=["normal", "autocorrelated", "heavy tails", "bounded", "more columns than draws"],
)
def test_statistic_is_centered_at_zero_for_draws_from_the_density(simulate, log_density, rng):
    statistics = [compute_statistic(simulate(rng), log_density, rng) for _ in range(20)]
    assert not any(statistic.is_significant for statistic in statistics)
    values = [statistic.value for statistic in statistics]
    assert abs(np.mean(values)) < 4 * np.std(values, ddof=1) / np.sqrt(len(values))


@pytest.mark.parametrize("dimension", [1, 20])
@pytest.mark.parametrize(("shift", "scale"), [(0.25, 1), (30, 1), (0, 0.8), (0, 0.02), (0, 5)])
def test_an_error_in_one_coordinate_is_detected(dimension, shift, scale, rng):
    points = rng.normal(size=(N_DRAWS, dimension))
    points[:, 0] = shift + scale * points[:, 0]
    assert compute_statistic(points, compute_normal_log_density, rng).is_significant


def test_statistic_approximates_a_small_kl_divergence(rng):
    points = rng.normal(0.1, 1, (200_000, 1))
    statistic = compute_statistic(points, compute_normal_log_density, rng)
    assert statistic.value == pytest.approx(0.1**2 / 2, rel=0.3)
