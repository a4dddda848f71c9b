"""Every count has a limit, which the error states before the work begins."""

import numpy as np
import pymc as pm
import pytest

import pymc_compat as pc
from pymc_compat.design import CurvePrior, GaussianProcessHypotheses, ModelHypotheses, optimize

pytestmark = pytest.mark.usefixtures("without_numba")

FIXED_PRIOR = CurvePrior("squared_exponential", np.zeros(3), np.zeros((3, 3)))


def build_model_hypotheses(**options):
    with pm.Model() as model:
        pm.Normal("y", pm.Data("x", [0.0]), 1, observed=[0.0])
    return ModelHypotheses(model, model, **options)


def build_curve_hypotheses(**options):
    return GaussianProcessHypotheses({"a": FIXED_PRIOR, "b": FIXED_PRIOR}, noise_sd=1, **options)


def test_n_starts_is_limited(parabola):
    with pytest.raises(pc.InputError, match=r"^n_starts .* to 1,?000,"):
        optimize(parabola, np.eye(4), 2, n_starts=10**9)
    assert optimize(parabola, np.eye(4), 1, method="exchange", n_starts=1000).value > 0


def test_n_simulations_is_limited():
    with pytest.raises(pc.InputError, match=r"^n_simulations .* to 1,?000,?000,"):
        build_model_hypotheses(n_simulations=10**9)


def test_n_particles_is_limited():
    with pytest.raises(pc.InputError, match=r"^n_particles .* to 100,?000,"):
        build_curve_hypotheses(n_particles=10**9)
    with pytest.raises(pc.InputError, match="limit is 50,000 for a curve or design of 100 points"):
        build_curve_hypotheses(n_particles=100_000).expected_information(np.arange(100))


def test_the_rows_of_a_model_design_are_limited():
    h, design = build_model_hypotheses(), np.zeros(200_000)
    for call in (
        lambda: h.expected_information(design),
        lambda: h.predictive_bands(design, 0.9),
        lambda: h.update(design, design),
    ):
        with pytest.raises(pc.InputError, match="200,000 rows; the limit is 125,000"):
            call()


def test_an_exhaustive_search_of_a_simulated_criterion_is_limited():
    with pytest.raises(pc.InputError, match="more than 300,000 designs"):
        optimize(build_model_hypotheses(), np.arange(200), 3, method="exhaustive")


def test_the_times_of_a_simulated_curve_are_limited():
    with pytest.raises(pc.InputError, match="1,000,000 values; the limit is 10,000"):
        FIXED_PRIOR.simulate(np.arange(10**6), 0.1)
