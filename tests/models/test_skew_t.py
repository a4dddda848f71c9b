import numpy as np
import pymc as pm
import pytest
from scipy import stats

from pymc_compat.models.dose_response.skew_t import add_skew_t

EXPECTED = stats.jf_skew_t(2, 0.5, loc=1, scale=3)


@pytest.fixture
def variable():
    with pm.Model():
        return add_skew_t("x", 2, 0.5, np.float64(1), 3, None)


def test_the_log_density_matches_scipy_and_has_power_tails(variable):
    x = np.array([-50, -1, 1, 4, 1e3, 1e100, 1e200, -1e100, -1e200])
    actual = pm.logp(variable, x).eval(mode="FAST_COMPILE")
    np.testing.assert_allclose(actual[:5], EXPECTED.logpdf(x[:5]))
    # The tail exponents are 2b + 1 and 2a + 1.
    np.testing.assert_allclose(actual[[5, 7]] - actual[[6, 8]], np.log(1e100) * np.array([2, 5]))


@pytest.mark.filterwarnings("error")
def test_draws_match_scipy_without_object_mode(variable, seed_offset):
    draws = pm.draw(variable, 4000, random_seed=seed_offset)
    assert stats.kstest(draws, EXPECTED.cdf).pvalue > 0.001
