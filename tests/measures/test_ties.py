"""Rounding, saturation, gaps and counts. All draws are simulated."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import pymc_compat as pc

N = 4000
SATURATING = {
    "wide logit": lambda rng: special.expit(rng.normal(0, 20, N)),
    "high logit": lambda rng: special.expit(rng.normal(5, 5, N)),
    "two poles": lambda rng: rng.beta(0.05, 0.05, N),
}
UNSATURATED = {
    "gamma": lambda rng: rng.gamma(3, size=N),
    "about one": lambda rng: rng.normal(1, 0.2, N),
    "seldom below one": lambda rng: rng.normal(1.35, 0.1, N),
    "seldom below a hundred": lambda rng: rng.normal(150, 14, N),
    "clipped": lambda rng: rng.normal(1, 0.5, N).clip(0, 1.5),
}


@pytest.fixture
def rng(seed_offset):
    return np.random.default_rng(seed_offset)


def round_significant(draws, digits):
    return np.char.mod(f"%.{digits}g", draws).astype(float)


def simulate_runs(family, rng):
    """Return six runs as six parameters of one chain."""
    return np.array([family(rng) for _ in range(6)]).T[None]


@given(
    family=st.sampled_from([*SATURATING.values(), *UNSATURATED.values()]),
    seed=st.integers(0, 2**32),
    transform=st.sampled_from([np.positive, np.negative, np.arcsinh, np.square, np.float32]),
    rounding=st.sampled_from([round_significant, np.round]),
    digits=st.sampled_from([2, 3, 6, 17]),
    reflect=st.booleans(),
)
def test_a_fit_is_compatible_with_itself(family, seed, transform, rounding, digits, reflect):
    draws = rounding(transform(family(np.random.default_rng(seed))), digits)
    draws = 1 - draws if reflect else draws
    assert pc.compatibility(draws, draws).value > 99.5


@pytest.mark.parametrize("digits", [2, 6, 17])
@pytest.mark.parametrize("name", SATURATING)
def test_probabilities_that_saturate(name, digits, rng):
    x, y = (round_significant(simulate_runs(SATURATING[name], rng), digits) for _ in range(2))
    assert pc.compatibility(x, y).value.min() > 99.5
    assert pc.compatibility(1 - x, 1 - y).value.min() > 99.5
    draws = x[0, :, 0]
    np.testing.assert_allclose(pc.hpd_partition(draws).probabilities(draws), 0.1, atol=0.01)


@pytest.mark.parametrize("name", UNSATURATED)
def test_rounding_leaves_equal_posteriors_compatible(name, rng):
    x, y = (simulate_runs(UNSATURATED[name], rng) for _ in range(2))
    for other in (round_significant(y, 2), y):
        assert pc.compatibility(round_significant(x, 2), other).value.min() > 99.5


@pytest.mark.parametrize("digits", [2, 3])
def test_significant_digits_keep_the_measures_of_the_density(digits, rng):
    distributions = stats.norm(1, 0.2), stats.norm(1.2, 0.15)
    x, y = (
        round_significant(distribution.rvs(N, random_state=rng), digits)
        for distribution in distributions
    )
    for estimate, truth in [
        (pc.fsae(x), (1 - np.log(2)) / 2),
        (pc.entropy(x), distributions[0].entropy()),
        (pc.compatibility(x, y), pc.compatibility(*distributions).value),
        (pc.divergence(y, x), pc.divergence(*distributions[::-1]).value),
    ]:
        assert estimate.value == pytest.approx(truth, abs=3 * estimate.mcse)


def test_an_entropy_says_when_decimals_are_taken_as_discrete(rng):
    counts = rng.poisson(30, N)
    assert "taken as discrete, in steps of 0.1" in pc.entropy(counts / 10).diagnosis
    assert not pc.entropy(counts).diagnosis


def test_copies_of_rounded_draws_are_not_taken_for_new_ones(rng):
    few = round_significant(rng.normal(size=200), 6)
    assert "few effective draws" in pc.fsae(rng.choice(few, N)).diagnosis


@pytest.mark.parametrize("other", [stats.uniform(-0.25, 0.5), stats.norm(0, 0.1)])
def test_mass_in_a_gap_is_in_the_last_cell(other, rng):
    draws = rng.normal(size=2 * N)
    with_gap, inside = draws[abs(draws) > 0.3], other.rvs(N, random_state=rng)
    cells = pc.hpd_partition(with_gap).probabilities(inside)
    assert cells[-1] == pytest.approx(1 - 2 * other.sf(0.3), abs=0.003)
    estimate = pc.compatibility(with_gap, inside, directed=True)
    assert estimate.value == pytest.approx(100 * stats.entropy(cells, base=10), abs=0.5)


@pytest.mark.parametrize("mean", [15, 5000])
def test_counts_do_not_extend_over_the_gaps_between_them(mean, rng):
    first, second = rng.poisson(mean, (2, N))
    assert pc.compatibility(2 * first, 2 * second + 1).value == 0
    assert pc.compatibility(first, second + 0.5).value == 0
    # Half of these are odd, and the even ones have half the variance of the reference.
    evens = np.arange(4 * mean)
    distribution = stats.rv_discrete(values=(2 * evens, stats.poisson.pmf(evens, mean)))()
    truth = pc.compatibility(distribution, stats.poisson(2 * mean), directed=True).value
    for other in (rng.poisson(2 * mean, N), stats.poisson(2 * mean)):
        estimate = pc.compatibility(2 * first, other, directed=True)
        assert estimate.value == pytest.approx(truth, abs=3 * estimate.mcse)


@pytest.mark.parametrize(
    "family",
    [
        lambda rng: rng.poisson(5, N) / (1 + rng.poisson(5, N)),
        lambda rng: np.log(rng.poisson(90, N)),
    ],
    ids=["ratio", "log"],
)
def test_functions_of_counts_are_classified_alike_in_both_fits(family, rng):
    assert (
        pc.compatibility(simulate_runs(family, rng), simulate_runs(family, rng)).value.min() > 99.5
    )


def test_joint_counts_share_their_ties(rng):
    a, b = ({"x": rng.poisson(3, N), "y": rng.poisson(2, N)} for _ in range(2))
    assert pc.compatibility(a, a, joint=True).value == pytest.approx(100)
    assert pc.compatibility(a, b, joint=True).value > 99.7


def test_floating_point_noise_does_not_split_the_values_of_a_lattice(rng):
    first, second = rng.poisson(3, (2, N))
    expected = pc.divergence(first, second).value
    assert pc.divergence(first / 10, second * 0.1).value == pytest.approx(expected)
    tenths, integers = first * 0.1 - second * 0.1, first - second
    assert pc.fsae(tenths).value == pytest.approx(pc.fsae(integers).value)
