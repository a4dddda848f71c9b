import numpy as np
import pytensor.tensor as pt
import pytest


@pytest.fixture(scope="session")
def evaluate():
    """Return a function that gives log densities and Deterministics by name, without numba."""

    def evaluate_at_point(model, names, **values):
        point = {}
        for variable in model.free_RVs:
            value = np.asarray(values[variable.name], dtype=float)
            if transform := model.rvs_to_transforms[variable]:
                value = transform.forward(pt.constant(value)).eval(mode="FAST_COMPILE")
            point[model.rvs_to_values[variable].name] = value
        outputs = [
            model.replace_rvs_by_values([model[name]])[0]
            if model[name] in model.deterministics
            else model.logp(model[name], jacobian=False, sum=False)[0]
            for name in names
        ]
        return model.compile_fn(
            outputs, inputs=model.value_vars, mode="FAST_COMPILE", on_unused_input="ignore"
        )(point)

    return evaluate_at_point
