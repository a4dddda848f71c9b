"""M and I against closed forms, quadrature and their invariances. All draws are simulated."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

import pymc_compat as pc
from benchmarks.pairs import PAIRS, compute_true_fsae, compute_true_measures, simulate_draws


def compute_normal_cells(mean, sd, probs):
    """Return the mass of N(mean, sd²) in the HPD cells of N(0, 1)."""
    half_widths = special.ndtri(0.5 + np.cumsum(probs)[:-1] / 2)
    other = stats.norm(mean, sd)
    return np.diff(other.cdf(half_widths) - other.cdf(-half_widths), prepend=0, append=1)


def compute_gap(q, probs):
    return 100 * abs(stats.entropy(probs) - stats.entropy(q)) / np.log(len(probs))


def compute_normal_compatibility(mean, sd, probs=(0.1,) * 10):
    forward, backward = (
        compute_normal_cells(mean, sd, probs),
        compute_normal_cells(-mean / sd, 1 / sd, probs),
    )
    return 100 - (compute_gap(forward, probs) + compute_gap(backward, probs)) / 2


def assert_covers(estimate, truth):
    assert 0 < estimate.mcse < 3
    assert estimate.value == pytest.approx(truth, abs=4 * estimate.mcse)


@pytest.fixture
def rng(seed_offset):
    return np.random.default_rng(seed_offset)


@given(
    mean=st.floats(-4, 4),
    sd=st.floats(0.05, 20),
    probs=st.sampled_from([(0.5, 0.5), (0.9, 0.1), (0.2, 0.5, 0.3), (0.1,) * 10, (0.01,) * 100]),
)
def test_exact_normals_match_the_closed_form(mean, sd, probs):
    a, b, q = stats.norm(), stats.norm(mean, sd), compute_normal_cells(mean, sd, probs)
    directed = pc.compatibility(a, b, probs=probs, directed=True)
    assert directed.value == pytest.approx(100 - compute_gap(q, probs), abs=1e-7)
    assert directed.mcse == 0
    assert pc.compatibility(a, b, probs=probs).value == pytest.approx(
        compute_normal_compatibility(mean, sd, probs), abs=1e-7
    )
    gain = pc.information_gain(a, b, probs=probs).value
    assert gain == pytest.approx(np.sign(q[0] - probs[0]) * compute_gap(q, probs), abs=1e-7)


@pytest.mark.parametrize(
    "name", [name for name, pair in PAIRS.items() if all(len(m.weights) == 1 for m in pair)]
)
def test_exact_answers_match_quadrature(name):
    first, second = PAIRS[name]
    m, gain = compute_true_measures(first, second)
    a, b = first.components[0], second.components[0]
    assert pc.compatibility(a, b).value == pytest.approx(m, abs=0.01)
    assert pc.information_gain(a, b).value == pytest.approx(gain, abs=0.01)


def test_newer_scipy_distributions_and_their_mixtures():
    mixture = stats.Mixture([stats.Normal(), stats.Normal(mu=300)], weights=[0.5, 0.5])
    expected = 100 - compute_gap([0.25, 0.75], [0.5, 0.5]) / 2
    assert pc.compatibility(mixture, stats.Normal(), n_cells=2).value == pytest.approx(expected)
    binomials = stats.Binomial(n=10, p=0.3), stats.binom(10, 0.3)
    assert pc.compatibility(*binomials).value == pytest.approx(100)


@given(sd=st.floats(0.1, 0.95), start=st.floats(0.001, 0.499))
def test_hpd_cells_gain_most_among_intervals(sd, start):
    """Proposition 4.1.3: no other interval of probability 1/2 shows more gain."""
    inside = np.diff(stats.norm.cdf(special.ndtri([start, start + 0.5]), scale=sd)).item()
    estimate = pc.information_gain(stats.norm(), stats.norm(0, sd), n_cells=2).value
    assert estimate >= compute_gap([inside, 1 - inside], [0.5, 0.5]) - 1e-7


def test_alpha_decides_the_sign_alone():
    reference, pooled = stats.norm(), stats.norm(0.8, 0.5)
    inner, outer = (pc.information_gain(reference, pooled, alpha=a).value for a in (0.1, 0.9))
    assert (
        -inner
        == outer
        == pytest.approx(compute_gap(compute_normal_cells(0.8, 0.5, [0.1] * 10), [0.1] * 10))
    )


@pytest.mark.parametrize("name", PAIRS)
def test_draws_are_about_as_accurate_as_the_true_density_allows(name, rng):
    first, second = PAIRS[name]
    truth = compute_true_measures(first, second)
    x, y = simulate_draws(first, rng, 40), simulate_draws(second, rng, 40)
    table = pc.summary(x, pooled=y)
    floor = [
        compute_true_measures(first, second, x[..., i].ravel(), y[..., i].ravel())[0]
        for i in range(40)
    ]
    # Two RMSEs of 40 runs each are good to 16%; the benchmark holds the ratio itself to 2.
    assert np.hypot.reduce(table["compat"] - truth[0]) < 3 * np.hypot.reduce(floor - truth[0])
    truths = {"compat": truth[0], "gain": truth[1]}
    if np.isfinite(fsae := compute_true_fsae(first)):
        truths["fsae_ref"] = fsae
    for column, value in truths.items():
        # Coverage of 90% gives fewer than 30 of 40 once in a thousand.
        assert (abs(table[column] - value) <= 2 * table[f"mcse_{column}"]).sum() >= 30, column


@pytest.mark.parametrize("correlation", [0, 0.9])
def test_errors_are_calibrated(correlation, rng):
    first, second = PAIRS["Twice the data"]
    estimate = pc.compatibility(
        *(simulate_draws(m, rng, 400, correlation) for m in (first, second))
    )
    assert (
        0.9
        <= (
            abs(estimate.value - compute_normal_compatibility(0.3, 0.7)) <= 2 * estimate.mcse
        ).mean()
        <= 0.99
    )


def test_metropolis_repeats_are_not_point_masses(rng):
    def sample_metropolis(mean):
        chain, state = np.empty((2000, 4)), rng.normal(mean, size=4)
        for step in range(len(chain)):
            proposal = state + 5 * rng.normal(size=4)
            log_ratio = ((state - mean) ** 2 - (proposal - mean) ** 2) / 2
            chain[step] = state = np.where(np.log(rng.random(4)) < log_ratio, proposal, state)
        return chain.T

    assert_covers(
        pc.compatibility(sample_metropolis(0), sample_metropolis(1)),
        compute_normal_compatibility(1, 1),
    )


def test_resampled_and_rounded_draws_are_not_point_masses(rng):
    other = rng.normal(1, size=4000)
    resampled = pc.compatibility(rng.choice(rng.normal(size=4000), 4000), other)
    assert resampled.value == pytest.approx(compute_normal_compatibility(1, 1), abs=2.5)
    for decimals in (1, 2, 4):
        assert_covers(
            pc.compatibility(rng.normal(size=4000).round(decimals), other),
            compute_normal_compatibility(1, 1),
        )


def test_a_point_mass_stored_as_one_run_is_still_a_point_mass(rng):
    draws, other = np.append(np.zeros(1500), rng.normal(size=2500)), rng.normal(1, size=4000)
    in_order, shuffled = (pc.compatibility(x, other).value for x in (draws, rng.permutation(draws)))
    assert in_order == pytest.approx(shuffled, abs=1)


def test_sorting_the_draws_widens_the_error_but_keeps_the_value(rng):
    x, y = rng.normal(size=4000), rng.normal(1, size=4000)
    in_order, as_drawn = pc.compatibility(np.sort(x), np.sort(y)), pc.compatibility(x, y)
    assert in_order.value == pytest.approx(as_drawn.value, abs=as_drawn.mcse)
    assert "few effective draws" in in_order.diagnosis


def test_weighted_draws(rng):
    def create_weighted_fit(mean, sd):
        draws = rng.normal(0, 2, size=(4, 2000))
        logs = stats.norm.logpdf(draws, mean, sd) - stats.norm.logpdf(draws, 0, 2)
        return pc.Fit(draws, log_weights=logs - 1e4)

    assert_covers(
        pc.compatibility(create_weighted_fit(0, 1), create_weighted_fit(1, 0.5)),
        compute_normal_compatibility(1, 0.5),
    )


def test_draws_of_zero_weight_do_not_count(rng):
    draws = rng.normal(size=8000)
    half = pc.Fit(draws, log_weights=np.where(draws > 0, 0, -np.inf))
    truth = pc.compatibility(stats.halfnorm(), stats.expon()).value
    assert_covers(pc.compatibility(half, stats.expon()), truth)


def test_discrete_values_that_are_never_shared_give_zero(rng):
    even = 2 * rng.poisson(3, 4000)
    assert pc.compatibility(even, even + 1).value == 0


@pytest.mark.parametrize("counts", [stats.geom(0.005), stats.randint(0, 500), stats.poisson(1e7)])
def test_wide_counts_agree_with_their_own_distribution(counts, rng):
    assert pc.compatibility(counts, counts.rvs(4000, random_state=rng)).value > 99.5


def test_wide_counts_have_mass_at_the_values_of_narrow_ones(rng):
    narrow, wide = stats.poisson(3), stats.geom(0.005, loc=-1)
    # 4,000 draws leave it uncertain whether the wide mode is at its bound, and the MCSE near 3.
    draws = (counts.rvs(16_000, random_state=rng) for counts in (narrow, wide))
    assert_covers(pc.compatibility(*draws), pc.compatibility(narrow, wide).value)


def test_a_nearly_fair_indicator_is_flagged_and_covered(rng):
    truth = pc.information_gain(stats.bernoulli(0.505), stats.bernoulli(0.9)).value
    estimates = [
        pc.information_gain(rng.random(4000) < 0.505, rng.random(4000) < 0.9) for _ in range(100)
    ]
    # The truth jumps from 0 at an exact tie, which these draws cannot rule out.
    assert sum(abs(estimate.value - truth) > 4 * estimate.mcse for estimate in estimates) <= 2
    assert sum("flat" in estimate.diagnosis for estimate in estimates) >= 80


def test_a_point_mass_survives_single_precision_and_decimals(rng):
    clipped = np.maximum(rng.normal(size=4000), 1 / 3)
    for copy in (clipped.astype("f4"), clipped.round(6)):
        assert pc.compatibility(clipped, copy).value > 99.99


def test_shortest_intervals_refuse_point_masses(rng):
    with pytest.raises(pc.InputError, match="point masses"):
        pc.compatibility(*rng.poisson(3, (2, 4000)), method="shortest")


def test_disjoint_fits_keep_an_error(rng):
    estimate = pc.compatibility(rng.normal(size=4000), rng.normal(50, size=4000))
    assert estimate.value == 0
    assert estimate.mcse > 0


def test_equal_posteriors_are_not_biased_low(rng):
    estimate = pc.compatibility(*rng.normal(size=(2, 4, 250, 200)), n_cells=20)
    # Uncorrected, the mean would be 100 - 100 * 19 / (1000 log 20) = 99.37.
    assert estimate.value.mean() > 99.9


def test_a_sign_at_its_jump_is_flagged_and_covered(rng):
    jump = optimize.brentq(lambda m: compute_normal_cells(m, 0.5, [0.25] * 4)[0] - 0.25, 0.3, 1)
    draws = rng.normal(size=(4, 1000, 50)), rng.normal(jump, 0.5, size=(4, 1000, 50))
    estimate = pc.information_gain(*draws, n_cells=4)
    flagged = estimate.diagnosis.str.contains("sign of gain uncertain")
    assert flagged.mean() > 0.8
    assert (estimate.mcse >= abs(estimate.value))[flagged].all()


def test_shortest_intervals_are_nested_and_shortest(rng):
    draws = rng.normal(size=4000)
    regions = pc.hpd_partition(draws, n_cells=20, method="shortest").regions
    assert regions["lower"].is_monotonic_decreasing
    assert regions["upper"].is_monotonic_increasing
    ordered = np.sort(draws)
    assert regions["upper"][0] - regions["lower"][0] == (ordered[199:] - ordered[:-199]).min()
    contents = [((draws >= r.lower) & (draws <= r.upper)).mean() for r in regions.itertuples()]
    np.testing.assert_allclose(contents, regions["prob"])
    estimate = pc.compatibility(draws, rng.normal(1, size=4000), method="shortest")
    assert estimate.value == pytest.approx(
        compute_normal_compatibility(1, 1), abs=4 * estimate.mcse
    )


FAMILIES = st.sampled_from(
    [
        lambda rng, n: rng.normal(size=n),
        lambda rng, n: rng.standard_cauchy(n),
        lambda rng, n: rng.gamma(0.5, size=n),
        lambda rng, n: rng.random(n),
        lambda rng, n: rng.poisson(3, n),
        lambda rng, n: rng.poisson(300, n),
        lambda rng, n: rng.geometric(0.02, n) * (rng.random(n) < 0.6),
        lambda rng, n: rng.normal(size=n) * (rng.random(n) < 0.7),
        lambda rng, n: rng.normal(size=n).clip(-1, 0.5),
        lambda rng, n: rng.normal(size=n) + 20 * rng.integers(3, size=n),
    ]
)
SEEDS = st.integers(0, 2**32)


@given(FAMILIES, FAMILIES, SEEDS, st.sampled_from([12, 100, 2000]), st.integers(2, 30))
def test_ranges_symmetry_and_identity(first, second, seed, n, n_cells):
    rng = np.random.default_rng(seed)
    x, y = first(rng, n), second(rng, n)
    estimate = pc.compatibility(x, y, n_cells=n_cells)
    assert 0 <= estimate.value <= 100
    assert estimate.mcse > 0
    reverse = pc.compatibility(y, x, n_cells=n_cells)
    assert (reverse.value, reverse.mcse) == pytest.approx((estimate.value, estimate.mcse))
    assert abs(pc.information_gain(x, y, n_cells=n_cells).value) <= 100
    assert pc.compatibility(x, x.copy(), n_cells=n_cells).value == pytest.approx(100)


@given(FAMILIES, SEEDS, st.sampled_from([1e-150, 3e-3, 7, 1e150]), st.sampled_from([0, -3, 1e3]))
def test_units_and_origin_do_not_matter(family, seed, scale, offset):
    rng = np.random.default_rng(seed)
    x, y = family(rng, 2000), family(rng, 2000) + (rng.random(2000) < 0.3)
    transformed = pc.summary((x + offset) * scale, pooled=(y + offset) * scale).filter(
        regex="compat|gain|fsae"
    )
    original = pc.summary(x, pooled=y).filter(regex="compat|gain|fsae")
    np.testing.assert_allclose(transformed, original, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_cells": 1}, "n_cells"),
        ({"n_cells": 2.5}, "n_cells"),
        ({"probs": [0.5, 0.6]}, "sum to 1"),
        ({"probs": [1.0, 0.0]}, "positive"),
        ({"alpha": 1}, "alpha"),
        ({"method": "kde"}, "method"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(pc.InputError, match=message):
        pc.information_gain(stats.norm(), stats.norm(), **arguments)


@pytest.mark.parametrize(
    "bad", [stats.norm(0, 0), stats.norm([0, 1]), stats.gamma, None, 3.0, [1, 2]]
)
def test_unusable_inputs_are_refused(bad):
    with pytest.raises(pc.InputError):
        pc.compatibility(stats.norm(), bad)


@pytest.mark.parametrize(
    ("reference", "other"),
    [
        (stats.rv_histogram(([1, 3, 2, 5], range(5)))(), stats.norm(3.5, 0.15)),
        (stats.trapezoid(0.2, 0.7), stats.norm(0.4, 0.1)),
    ],
    ids=["steps", "trapezoid"],
)
def test_a_flat_top_is_found_and_ranked_as_the_exact_one_is(reference, other, rng):
    truth = pc.compatibility(reference, other).value
    estimate = pc.compatibility(
        *(d.rvs((4, 1000, 40), random_state=rng) for d in (reference, other))
    )
    assert estimate.value.mean() == pytest.approx(truth, abs=1)
    assert estimate.diagnosis.str.contains("flat").mean() > 0.6


@pytest.mark.parametrize("correlation", [0, 0.9])
@pytest.mark.parametrize("name", ["Binomials with near ties", "Three modes of nearly equal height"])
def test_errors_cover_the_truth_at_near_ties(name, correlation, rng):
    first, second = PAIRS[name]
    truth, _ = compute_true_measures(first, second)
    estimate = pc.compatibility(*(simulate_draws(m, rng, 60, correlation) for m in (first, second)))
    # Coverage of 90% gives fewer than 46 of 60 once in a thousand.
    assert (abs(estimate.value - truth) <= 2 * estimate.mcse).sum() >= 46
