import bambi
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import special, stats

import pymc_compat as pc

FRAME = pd.DataFrame(
    {
        "x": [11.0, 12.0, 13.0, 15.0],
        "group": pd.Categorical(list("abab")),
        "y": [1.0, 2.5, 2.0, 4.0],
        "choice": pd.Categorical(list("uvwv")),
    }
)
FLAT = {"Intercept": bambi.Prior("Flat"), "common": bambi.Prior("Flat")}


def build_draws(coords=None, **variables):
    """Return one chain, labeled as Bambi's. Each variable is a pair of dimensions and values."""
    labeled = {
        name: (("chain", "draw", *dims), np.asarray(values)[None])
        for name, (dims, values) in variables.items()
    }
    return xr.Dataset(labeled, coords, attrs={"modeling_interface": "bambi"})


@pytest.mark.parametrize("center_predictors", [True, False])
def test_the_kernel_uses_the_reported_intercept(center_predictors, seed_offset):
    priors = FLAT | {"sigma": 1.0}
    model = bambi.Model("y ~ x", FRAME, priors=priors, center_predictors=center_predictors)
    model.build()
    design = np.column_stack([np.ones(4), FRAME["x"]])
    posterior = stats.multivariate_normal(
        np.linalg.lstsq(design, FRAME["y"])[0], np.linalg.inv(design.T @ design)
    )
    coefficients = posterior.rvs(1000, np.random.default_rng(seed_offset))
    draws = build_draws(Intercept=((), coefficients[:, 0]), x=((), coefficients[:, 1]))
    expected = stats.norm(coefficients @ design.T).logpdf(FRAME["y"]).sum(axis=-1)
    np.testing.assert_allclose(pc.log_kernel(pc.Fit(draws, model))[0], expected)
    inner_fit = pc.Fit(draws, model.backend.model)
    if center_predictors:
        with pytest.raises(pc.ModelError, match="Intercept"):
            pc.log_kernel(inner_fit)
    else:
        np.testing.assert_allclose(pc.log_kernel(inner_fit)[0], expected)


def test_aliases_categorical_predictors_and_a_second_linear_predictor():
    formula = bambi.Formula("y ~ x + group", "sigma ~ x")
    model = bambi.Model(formula, FRAME, priors=FLAT | {"sigma": dict(FLAT)})
    model.set_alias({"mu": {"Intercept": "a", "x": "b"}})
    model.build()
    draws = build_draws(
        {"group_dim": ["b"]},
        a=((), [-3.0]),
        b=((), [0.4]),
        group=(["group_dim"], [[0.7]]),
        sigma_Intercept=((), [1.0]),
        sigma_x=((), [-0.1]),
    )
    mean = -3 + 0.4 * FRAME["x"] + 0.7 * (FRAME["group"] == "b")
    expected = stats.norm(mean, np.exp(1 - 0.1 * FRAME["x"])).logpdf(FRAME["y"]).sum()
    assert pc.log_kernel(pc.Fit(draws, model)).item() == pytest.approx(expected)


def test_a_categorical_response_has_one_intercept_per_level():
    model = bambi.Model("choice ~ x", FRAME, family="categorical", priors=dict(FLAT))
    model.build()
    (dim,) = model.backend.model.named_vars_to_dims["Intercept"]
    draws = build_draws(
        {dim: ["v", "w"]}, Intercept=([dim], [[-2.0, 1.0]]), x=([dim], [[0.2, -0.1]])
    )
    logits = np.array([0, -2, 1]) + np.outer(FRAME["x"], [0, 0.2, -0.1])
    expected = special.log_softmax(logits, axis=1)[np.arange(4), [0, 1, 2, 1]].sum()
    assert pc.log_kernel(pc.Fit(draws, model)).item() == pytest.approx(expected)
