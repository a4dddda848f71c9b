"""Frozen models and minibatches give the result of the plain model, or are refused by name."""

from functools import partial

import numpy as np
import pymc as pm
import pytest
from pymc.model.transform.optimization import freeze_dims_and_data, freeze_model

import pymc_compat as pc

pytestmark = pytest.mark.usefixtures("without_numba")


def build_model(slope, row_count=2, has_latent=False):
    with pm.Model(coords={"row": range(row_count), "term": range(2)}) as model:
        x = pm.Data("x", np.ones(row_count), dims="row")
        contrast = pm.Data("contrast", [1.0, 0.5], dims="term")
        b = pm.Normal("b", 1, 1, dims="term")
        mean = slope * x * (b @ contrast)
        if has_latent:
            # Freezing may reorder independent variables, which would change their random streams.
            mean += pm.Normal("effect", b[0], 0.6, dims="row")
        pm.Normal("y", mean, 1, observed=np.zeros(row_count), dims="row")
    return model


def build_hypotheses(model0, model1):
    return pc.design.ModelHypotheses(model0, model1, "x", n_simulations=32, random_seed=1)


@pytest.mark.parametrize(
    ("freeze", "row_count", "has_latent"),
    [
        (freeze_model, 2, False),
        (freeze_model, 1, True),
        (partial(freeze_dims_and_data, data=["contrast"]), 2, False),
    ],
)
def test_a_frozen_model_gives_the_result_of_the_original(freeze, row_count, has_latent):
    null, original = build_model(0), build_model(1, row_count, has_latent)
    expected, actual = (
        build_hypotheses(null, model).expected_information([0.5, 1, 2])
        for model in (original, freeze(original))
    )
    assert actual.value == pytest.approx(expected.value, rel=1e-6)


def test_a_frozen_design_is_refused():
    with pytest.raises(pc.ModelError, match="in model0, the design 'x' is frozen"):
        build_hypotheses(freeze_dims_and_data(build_model(0)), build_model(1))


def build_minibatch_model(is_design_subsampled=False, total_size=None):
    with pm.Model() as model:
        x, y = pm.Data("x", np.ones(4)), np.zeros(4)
        if is_design_subsampled:
            x, y = pm.Minibatch(x, y, batch_size=2)
        pm.Normal("y", x, 1, observed=y, total_size=total_size)
    return model


@pytest.mark.filterwarnings("ignore:total_size not provided")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"total_size": 100}, "has total_size="),
        ({"total_size": 4, "is_design_subsampled": True}, "has total_size="),
        ({"is_design_subsampled": True}, "depends on a pm.Minibatch"),
    ],
)
def test_minibatch_likelihoods_are_refused(options, message):
    with pytest.raises(pc.ModelError, match=f"in model1, 'y' {message}"):
        build_hypotheses(build_minibatch_model(), build_minibatch_model(**options))
