"""The errors of M, I and FSAE where they are hardest, over many runs. All draws are simulated."""

import numpy as np
import pytest
from scipy import stats

import pymc_compat as pc
from benchmarks.calibration import DEVELOPMENT, generate_cases, measure_errors
from benchmarks.pairs import SEPARATED_MODES, compute_true_fsae, simulate_draws

N_RUNS = 100


@pytest.fixture
def rng(seed_offset):
    return np.random.default_rng(seed_offset + 1)


def simulate_runs(distribution, rng, n_runs=N_RUNS):
    return distribution.rvs((4, 1000, n_runs), random_state=rng)


def assert_calibrated(estimate, truth):
    """With 1% of runs over 4 MCSE and 92% within 2, this fails less than once in a hundred."""
    z = np.asarray(abs(estimate.value - truth) / estimate.mcse)
    assert (z > 4).sum() <= 4
    assert (z <= 2).mean() >= 0.84


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [
        (stats.norm(), stats.norm(0.354, 0.01)),
        (stats.norm(), stats.norm(0.45, 1000**-0.5)),
        (stats.gamma(4), stats.norm(5.2, 0.02)),
    ],
    ids=["SD ratio 100", "a registry 1,000 times larger", "skewed"],
)
def test_a_boundary_that_is_uncertain_on_the_scale_of_the_other_fit(wide, narrow, rng):
    draws = simulate_runs(wide, rng), simulate_runs(narrow, rng)
    for measure in (pc.compatibility, pc.information_gain):
        assert_calibrated(measure(*draws), measure(wide, narrow).value)


@pytest.mark.parametrize(
    ("reference", "other", "sign"),
    [
        (stats.expon(), stats.gamma(0.2), 1),
        (stats.expon(), stats.gamma(0.2), -1),
        (stats.halfnorm(), stats.gamma(0.3), 1),
        (stats.beta(1, 4), stats.expon(scale=0.02), 1),
    ],
    ids=["exponential", "upper bound", "half-normal", "beta"],
)
def test_a_mode_at_a_shared_bound(reference, other, sign, rng):
    truth = pc.compatibility(reference, other, directed=True).value
    x, y = (simulate_runs(distribution, rng) for distribution in (reference, other))
    assert_calibrated(pc.compatibility(sign * x, sign * y, directed=True), truth)
    first_cells = pc.hpd_partition(sign * x).cells.groupby("parameter", sort=False).first()
    ends = sign * first_cells["lower" if sign > 0 else "upper"].to_numpy()
    assert (ends == x.min(axis=(0, 1))).mean() >= 0.9


def test_the_error_covers_a_mode_just_inside_a_shared_bound(rng):
    reference, other = stats.beta(1.1, 30), stats.beta(1, 300)
    estimate = pc.compatibility(simulate_runs(reference, rng), simulate_runs(other, rng))
    z = abs(estimate.value - pc.compatibility(reference, other).value) / estimate.mcse
    # The draws often cannot distinguish this from a mode at the bound, so about 10% still miss.
    assert (z > 4).mean() <= 0.25


def test_a_mode_clearly_inside_a_bound_stays_there(rng):
    draws = simulate_runs(stats.gamma(2), rng, 20)
    assert (pc.hpd_partition(draws).regions.groupby("parameter")["lower"].first() > 0.5).all()


@pytest.mark.parametrize(
    ("reference", "other", "decimals"),
    [
        (stats.beta(1, 2000), stats.beta(1, 500), 3),
        (stats.beta(200, 1), stats.beta(60, 1), 2),
        (stats.norm(0, 0.15), stats.norm(0.1, 0.1), 1),
    ],
    ids=["bound at 0", "bound at 1", "normal"],
)
def test_coarse_rounding_keeps_the_measures_of_the_density(reference, other, decimals, rng):
    x, y = (simulate_runs(side, rng, 50).round(decimals) for side in (reference, other))
    assert_calibrated(pc.compatibility(x, y), pc.compatibility(reference, other).value)
    assert_calibrated(pc.fsae(x), pc.fsae(reference).value)


def test_coarsely_rounded_draws_agree_with_unrounded_ones(rng):
    draws = simulate_runs(stats.beta(200, 1), rng, 20)
    assert pc.compatibility(draws.round(2), draws).value.min() > 99


def test_fsae_of_separated_modes_is_within_twice_its_floor(rng):
    draws, truth = simulate_draws(SEPARATED_MODES, rng, 60), compute_true_fsae(SEPARATED_MODES)
    floor = np.array([compute_true_fsae(SEPARATED_MODES, run) for run in draws.T])
    assert np.linalg.norm(pc.fsae(draws).value - truth) < 2 * np.linalg.norm(floor - truth)


def test_random_pairs(seed_offset):
    z = measure_errors(generate_cases(DEVELOPMENT, seed_offset + 3, 60))["z"].dropna()
    # The benchmark holds 4,000 estimates to 0.5%, 92% and 0.45. These are 240.
    assert (z > 4).mean() < 0.025
    assert (z <= 2).mean() > 0.88
    assert z.median() > 0.4


@pytest.mark.parametrize(
    ("distribution", "message"),
    [
        (stats.poisson(1e12), "262,144 values"),
        (stats.randint(0, 10**12), "262,144 values"),
        (stats.vonmises(2, loc=3), "vonmises"),
    ],
)
def test_distributions_that_cannot_be_partitioned_are_refused_by_name(distribution, message):
    with pytest.raises(pc.InputError, match=message):
        pc.compatibility(distribution, stats.norm())
