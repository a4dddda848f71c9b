import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pymc_compat as pc
from pymc_compat.design import LinearHypotheses, optimize


@given(
    st.integers(0, 10**6),
    st.sampled_from(["posterior_prior_ratio", "log", "symmetrized_kl", "D"]),
    st.booleans(),
)
def test_exchange_finds_the_exhaustive_optimum(seed, criterion, repeats):
    rng = np.random.default_rng(seed)
    h = LinearHypotheses(np.zeros(3), 0.3 * rng.normal(size=3), np.diag(rng.uniform(0, 1, 3)))
    candidates = rng.normal(size=(12, 3))
    exhaustive, exchange = (
        optimize(h, candidates, 4, criterion, repeats=repeats, method=method)
        for method in ("exhaustive", "exchange")
    )
    assert exchange.value == pytest.approx(exhaustive.value)
    assert repeats or len(set(exchange.indices)) == 4


def test_large_search_finds_the_classical_d_optimal_cubic_design(cubic):
    times = np.linspace(-1, 1, 1001)
    h = LinearHypotheses(np.zeros(4), np.zeros(4), 1e6 * np.eye(4))
    best = optimize(h, cubic(times), 20, "D")
    classical = np.repeat([-1, -(0.2**0.5), 0.2**0.5, 1], 5)
    assert best.method == "exchange"
    assert times[best.indices] == pytest.approx(classical, abs=0.003)
    assert best.efficiency(cubic(classical)) == pytest.approx(1, abs=1e-4)


def test_evaluation_count_is_at_most_linear_in_the_candidates(parabola, cubic):
    few, many = (optimize(parabola, cubic(np.linspace(-1, 1, n)), 6, "log") for n in (500, 5000))
    assert many.n_evaluated < 10 * few.n_evaluated


def test_custom_evidence_function_matches_enumeration(parabola, cubic):
    candidates = cubic(np.linspace(-1, 1, 9))
    pairs = list(itertools.combinations_with_replacement(range(9), 2))
    values = [parabola.expected_information(candidates[list(pair)], np.sqrt) for pair in pairs]
    best = optimize(parabola, candidates, 2, np.sqrt)
    assert tuple(best.indices) == pairs[np.argmax(values)]
    assert best.value == pytest.approx(max(values))


@pytest.mark.parametrize("observed", [0.0, 900.0])
def test_overwhelming_evidence_selects_the_most_informative_point(observed):
    h = LinearHypotheses([0], [100], [[0]]).update([1e-3 + observed / 900], [observed])
    best = optimize(h, [[1], [3], [2]], 2)
    assert best.ties.tolist() == [[1, 1]]


def test_efficiency_is_the_ratio_of_informations(parabola, cubic):
    best, other = optimize(parabola, cubic([-1, 0, 1]), 2), cubic([-1, 1])
    assert best.efficiency(other) == pytest.approx(
        parabola.expected_information(other) / best.value
    )
    assert best.efficiency(best.points) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_points": 0}, "^n_points"),
        ({"n_points": 2.5}, "^n_points"),
        ({"n_points": 101, "repeats": False}, "^n_points"),
        ({"criterion": "A"}, "^criterion .* D"),
        ({"candidates": np.ones((5, 3))}, "^candidates"),
        ({"method": "greedy"}, "^method"),
        ({"n_points": 20, "method": "exhaustive"}, "use method='exchange'"),
    ],
)
def test_bad_arguments_are_named(parabola, options, message):
    with pytest.raises(pc.InputError, match=message):
        optimize(parabola, **{"candidates": np.ones((100, 4)), "n_points": 2} | options)


def test_too_many_points_are_refused_before_searching():
    with pytest.raises(pc.InputError, match=r"^n_points is 10,000,000; plan at most"):
        pc.design.optimize(pc.design.LinearHypotheses(0, 1, 1), [1, 2], 10**7)
