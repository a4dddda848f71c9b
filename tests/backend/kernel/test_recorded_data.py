"""Observations that are functions of `pm.Data`, which is changed after sampling."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from arviz_base import from_dict
from pymc.backends.arviz import find_constants, find_observations
from scipy import stats

import pymc_compat as pc

RAW = np.array([1.0, 4.0, 9.0])
EXPRESSIONS = {
    "identity": lambda raw: raw,
    "log1p": pt.log1p,
    "standardized": lambda raw: (raw - raw.mean()) / raw.std(),
    "two containers": lambda raw: raw / pm.Data("exposure", 2.0),
    "reversed": lambda raw: raw[::-1] ** 2,
}


def build_fit(expression, new_values, keep_constants=True):
    """Return exact draws with their model after `set_data`, and the kernel before it."""
    with pm.Model(coords={"row": range(3)}) as model:
        observed = expression(pm.Data("raw", RAW, dims="row"))
        pm.Normal("y", pm.Flat("mu"), observed=observed, dims="row")
    y = find_observations(model)["y"]
    mu = np.random.default_rng(0).normal(y.mean(), 3**-0.5, (2, 200))
    groups = {"posterior": {"mu": mu}, "observed_data": {"y": y}}
    if keep_constants:
        groups["constant_data"] = find_constants(model)
    tree = from_dict(groups, dims={"raw": ["row"], "y": ["row"]})
    pm.set_data({"raw": new_values}, model, coords={"row": range(len(new_values))})
    return pc.Fit(tree, model), stats.norm(mu[..., None]).logpdf(y).sum(axis=-1)


@pytest.mark.parametrize("name", EXPRESSIONS)
@pytest.mark.parametrize("new_values", [RAW + np.array([0, 0, 0.5]), np.arange(5.0)])
def test_kernel_is_that_of_the_recorded_data(name, new_values):
    fit, expected = build_fit(EXPRESSIONS[name], new_values)
    np.testing.assert_allclose(pc.log_kernel(fit), expected)


def test_changed_data_that_were_not_recorded_are_rejected():
    fit, _ = build_fit(pt.log1p, RAW + 0.1, keep_constants=False)
    with pytest.raises(pc.ModelError, match="observations 'y'"):
        pc.log_kernel(fit)
