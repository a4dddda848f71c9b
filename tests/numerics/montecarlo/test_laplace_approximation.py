import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pymc_compat.numerics.montecarlo.laplace_approximation import find_modes_by_newton


@given(st.integers(0, 99), st.integers(1, 5))
def test_normal_densities_are_recovered_exactly(seed, dimension):
    rng = np.random.default_rng(seed)
    means = rng.normal(0, 20, (3, dimension))
    whiteners = np.eye(dimension) * 10 ** rng.uniform(-1, 2, (3, 1, dimension))
    whiteners += np.tril(rng.normal(0, 0.1, whiteners.shape), -1)

    def compute_log_density(indices, points):
        return -np.square((points - means[indices, None]) @ whiteners[indices].mT).sum(axis=-1) / 2

    modes, factors, _ = find_modes_by_newton(compute_log_density, 0 * means, np.eye(dimension))
    np.testing.assert_allclose(modes, means, atol=1e-5)
    whitened = whiteners @ factors
    np.testing.assert_allclose(whitened @ whitened.mT - np.eye(dimension), 0, atol=1e-4)


def test_a_start_beside_a_boundary_reaches_the_mode():
    def compute_log_gamma(_indices, points):
        x = points[..., 0]
        return np.where(x > 0, 49 * np.log(np.abs(x)) - x, -np.inf)

    modes, factors, _ = find_modes_by_newton(compute_log_gamma, np.array([[0.1]]), np.eye(1))
    assert modes.item() == pytest.approx(49, abs=1.5)
    assert abs(factors.item()) == pytest.approx(7, rel=0.15)


def test_the_search_stays_in_the_span_of_the_initial_factor():
    modes, _, _ = find_modes_by_newton(
        lambda _indices, points: -np.square(points).sum(axis=-1),
        np.array([[3.0, 4.0]]),
        np.array([[1.0], [0.0]]),
    )
    np.testing.assert_allclose(modes, [[0, 4]], atol=1e-9)
