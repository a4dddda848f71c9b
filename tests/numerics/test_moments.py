import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pymc_compat.numerics.batch_means import compute_mean_with_influences
from pymc_compat.numerics.moments import estimate_mean_and_sd


@given(st.integers(4, 200), st.booleans(), st.sampled_from([1e-200, 1, 1e200]))
def test_moments_and_influences_match_their_definitions_at_any_scale(draw_count, weighted, scale):
    rng = np.random.default_rng(draw_count)
    draws = rng.gamma(2, size=(3, draw_count))
    weights = rng.dirichlet(np.ones(draw_count)) if weighted else None
    mean, mean_influences = compute_mean_with_influences(draws, weights)
    variance, variance_influences = compute_mean_with_influences(
        (draws - mean[:, None]) ** 2, weights
    )
    sd = np.sqrt(variance)[:, None]
    actual = estimate_mean_and_sd(scale * draws, weights)
    assert actual.mean / scale == pytest.approx(mean)
    assert actual.sd / scale == pytest.approx(sd[:, 0])
    assert actual.mean_influences == pytest.approx(mean_influences / sd, abs=1e-10)
    assert actual.sd_influences == pytest.approx(variance_influences / (2 * sd**2), abs=1e-10)


def test_a_constant_has_exactly_its_value_and_no_error():
    actual = estimate_mean_and_sd(np.full(100, 0.1), None)
    assert (actual.mean, actual.sd) == (0.1, 0)
    assert not actual.mean_influences.any()
