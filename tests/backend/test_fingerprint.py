import numpy as np
import pymc as pm
from scipy import stats

from pymc_compat.backend.fingerprint import compute_fingerprint


def build_model(events=15, prior=1.0, multiplier=2):
    with pm.Model() as model:
        rate = pm.Beta("rate", prior, 1)
        pm.Deterministic("scaled", multiplier * rate)
        pm.Binomial("current", 50, rate, observed=events)
        pm.Potential("penalty", -rate)
    return model


def test_values_match_the_closed_form():
    rates = np.array([0.2, 0.6])
    fingerprint = compute_fingerprint(build_model(prior=3.0), [{"rate": rate} for rate in rates])
    expected = stats.beta(3, 1).logpdf(rates) + stats.binom(50, rates).logpmf(15) - rates
    np.testing.assert_allclose(fingerprint.sum_log_densities(), expected)
    np.testing.assert_allclose(fingerprint.get_values("scaled"), 2 * rates)


def test_only_an_equal_model_has_an_equal_fingerprint():
    expected = compute_fingerprint(build_model()).format_values()
    assert compute_fingerprint(build_model()).format_values() == expected
    for change in ({"events": 16}, {"prior": 1.001}, {"multiplier": 3}):
        assert compute_fingerprint(build_model(**change)).format_values() != expected
