import numpy as np
import pymc as pm
import pymc.dims as pmd

from pymc_compat.backend.model_description import describe_model


def test_distributions_show_their_constant_arguments():
    with pm.Model(coords={"group": ["a", "b"]}) as model:
        components = pm.Beta.dist([29.95, 1], [92.56, 1])
        rate = pm.Mixture("rate", w=[0.8, 0.2], comp_dists=components)
        precision = pm.Gamma("precision", alpha=2, beta=4)
        pm.Normal("effects", np.arange(20), np.full(20, 3))
        pmd.Normal("named", 1, 2, dims="group")
        pm.Censored("time", pm.Normal.dist(rate, 1 / precision), None, 5, observed=1.0)
        pm.CustomDist("custom", rate, logp=lambda value, rate: -rate * value, observed=1.0)
        pm.Potential("penalty", -rate * precision)
    assert {row["variable"]: row["distribution"] for row in describe_model(model)} == {
        "rate": "Mixture([0.8, 0.2], Beta([29.95, 1], [92.56, 1]))",
        "precision": "Gamma(2, scale=0.25)",
        "effects": "Normal(<20 values>, 3)",
        "named": "Normal(1, 2)",
        "time": "Censored(Normal(rate, f(precision)), -inf, 5)",
        "custom": "CustomDist(f(rate))",
        "penalty": "Potential(f(precision, rate))",
    }
