import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
import pytest

import pymc_compat as pc

LARGE = pd.DataFrame({"dose": [0, 1e6, 4e6], "events": [0, 1, 1], "trials": 1, "b": [0, 1, 0]})
PARTIAL, GAP = LARGE.assign(trials=2), LARGE.assign(events=[0, 0, 1])
RAW = {"covariates": ["dose", "b"], "standardize": False}
MODELS = {
    "dose": lambda: pc.models.benchmark_dose(PARTIAL, PARTIAL, shared="beta0"),
    "separated dose": lambda: pc.models.benchmark_dose(GAP, shape="weibull"),
    "logistic": lambda: pc.models.logistic(LARGE, LARGE, outcome="events", shared="b", **RAW),
    "cure": lambda: pc.models.cure_rate(LARGE, time="trials", event="events", **RAW),
    "meta": lambda: pc.models.meta_analysis(LARGE, estimate="dose", se="trials"),
}


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return MODELS[request.param]()


def test_chains_start_near_the_data_whatever_the_units(model):
    start = {value.name: np.ones(shape) for value, shape in _iterate_value_shapes(model)}
    log_likelihood = model.compile_fn(
        model.observedlogp, inputs=model.value_vars, mode="FAST_COMPILE", on_unused_input="ignore"
    )
    assert log_likelihood(start) > -1000


def test_transforms_invert_and_have_their_jacobian(model):
    transformed = [(v, shape) for v, shape in _iterate_value_shapes(model) if v.name.endswith("__")]
    assert transformed
    for value, shape in transformed:
        transform = model.rvs_to_transforms[model.values_to_rvs[value]]
        free = pt.vector("free")
        named = transform.backward(free.reshape(shape))
        outputs = [transform.forward(named), transform.log_jac_det(free.reshape(shape)).sum()]
        compute = pytensor.function([free], [named, *outputs], mode="FAST_COMPILE")
        point = np.linspace(-0.7, 2, int(np.prod(shape)))
        constrained, round_trip, log_determinant = compute(point)
        slopes = [
            np.ravel(compute(point + h)[0] - constrained) / 1e-6 for h in 1e-6 * np.eye(point.size)
        ]
        np.testing.assert_allclose(round_trip.ravel(), point)
        assert log_determinant == pytest.approx(np.linalg.slogdet(slopes)[1], abs=1e-4)


def _iterate_value_shapes(model):
    for rv in model.free_RVs:
        dims = model.named_vars_to_dims.get(rv.name, ())
        yield model.rvs_to_values[rv], tuple(len(model.coords[dim]) for dim in dims)
