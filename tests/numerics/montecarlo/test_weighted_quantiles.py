import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pymc_compat.numerics.montecarlo.weighted_quantiles import compute_weighted_quantiles


@given(st.integers(1, 700), st.integers(0, 99))
def test_quantiles_match_numpy(draw_count, seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=draw_count).round(1)
    weights, probs = rng.dirichlet(np.full(draw_count, 0.2), 3), np.array([0.055, 0.5, 0.945])
    expected = [np.quantile(values, probs, weights=row, method="inverted_cdf") for row in weights]
    actual = compute_weighted_quantiles(values, weights.T.copy(), probs).T
    np.testing.assert_array_equal(actual, expected)
