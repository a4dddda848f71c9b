import numpy as np
import pymc as pm
import pytest
from pymc.model.transform.optimization import freeze_model

from pymc_compat.backend.model_transforms import copy_model, rebuild_model_without_terms


def build_model(name=""):
    with pm.Model(name, coords={"row": ["a", "b"]}) as model:
        scale = pm.HalfNormal("scale", initval=2.0)
        pm.Normal("y", 0, scale, observed=pm.Data("data", [1.0, 2.0], dims="row"), dims="row")
        pm.Potential("penalty", -scale)
    return model


def build_nested_model():
    with pm.Model("outer"):
        return build_model("inner")


@pytest.mark.parametrize(
    "build", [build_model, build_nested_model, lambda: freeze_model(build_model())]
)
def test_a_rebuilt_copy_lacks_only_the_removed_term(build):
    model = build()
    penalty, data = model.potentials[0].name, model.data_vars[0].name
    rebuilt = rebuild_model_without_terms(copy_model(model), model, [penalty])
    assert set(rebuilt.named_vars) == set(model.named_vars) - {penalty}
    assert rebuilt.coords == model.coords
    point = model.initial_point()
    assert rebuilt.initial_point() == point
    assert rebuilt.compile_logp()(point) == pytest.approx(model.compile_logp()(point) + 2)
    rebuilt[data].set_value(np.zeros(2))
    np.testing.assert_array_equal(model[data].get_value(), [1, 2])
