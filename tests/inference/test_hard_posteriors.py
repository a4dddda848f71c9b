"""Hard posteriors against quadrature or enumeration. `benchmarks.inference` uses more seeds."""

import pytest

from benchmarks import hard_posteriors
from pymc_compat.inference.engine import InferenceEngine

CASES = hard_posteriors.DEVELOPMENT_CASES + hard_posteriors.HELD_OUT_CASES


@pytest.mark.parametrize("add_variables", CASES)
def test_estimates_are_within_four_mcse(add_variables, seed_offset):
    model, inputs, exact = hard_posteriors.build_case(add_variables)
    engine = InferenceEngine(model, inputs, seed_offset)
    (coarse,) = engine.fit(inputs, seed_offset + 1, min_ess=128)
    (fine,) = engine.fit(inputs, seed_offset + 2, min_ess=3000)
    for posterior, max_mcse in (
        (coarse, 0.1),
        (fine, 0.1 if fine.method == "tempered SMC" else 0.03),
    ):
        assert not posterior.diagnosis
        assert posterior.log_normalizer_mcse < max_mcse
        z_scores = hard_posteriors.compute_z_scores(posterior, exact)
        assert all(abs(z_score) < 4 for z_score in z_scores.values()), z_scores
