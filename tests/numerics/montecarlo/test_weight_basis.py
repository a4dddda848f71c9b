import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from pymc_compat.numerics.montecarlo.weight_basis import RankedDraws, WeightBasis


@given(st.integers(1, 700), st.integers(0, 99))
def test_quantiles_match_numpy(draw_count, seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=draw_count).round(1)
    weights, probs = rng.dirichlet(np.full(draw_count, 0.2), 3), np.array([0.055, 0.5, 0.945])
    actual = WeightBasis(weights.T.copy()).reweight(RankedDraws.from_values(values))
    # The basis has single precision, which can move a quantile that lies at a step of the CDF.
    lower, upper = (
        np.array([np.quantile(values, p, weights=row, method="inverted_cdf") for row in weights]).T
        for p in (probs - 1e-4, probs + 1e-4)
    )
    quantiles = actual.compute_quantiles(probs)
    assert ((lower <= quantiles) & (quantiles <= upper)).all()


@pytest.mark.parametrize("offset", [0, 1e13])
def test_few_basis_weights_reproduce_every_cdf(offset):
    rng = np.random.default_rng(0)
    means = np.linspace(0, 6, 101)
    values = rng.normal(np.repeat([0, 2, 4, 6], 1000))
    log_mixture = np.logaddexp.reduce(-((values[:, None] - [0, 2, 4, 6]) ** 2) / 2, axis=1)
    weights = softmax(-((values[:, None] - means) ** 2) / 2 - log_mixture[:, None], axis=0)
    # With an offset, the values differ only in their last bits.
    values, points = values + offset, np.linspace(-5, 11, 50) + offset
    basis = WeightBasis(weights)
    cdf = basis.reweight(RankedDraws.from_values(values)).evaluate_basis_cdf(points)
    assert cdf.shape[1] < 20
    expected = (values <= points[:, None]) @ weights
    np.testing.assert_allclose(cdf @ basis.coefficients, expected, atol=1e-4)
