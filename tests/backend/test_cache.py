import gc
import pickle
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_compat as pc
from pymc_compat.backend.cache import get_or_build
from pymc_compat.backend.kernel.log_terms import compile_log_terms


def build_model():
    with pm.Model(coords={"row": [0, 1]}) as model:
        scale = pm.HalfNormal("scale")
        pm.Normal("current", 0, scale, observed=pm.Data("y", [1.0, 2.0], dims="row"))
        pm.Normal("historical", 0, scale, observed=0.5)
    return model


def add_potential(model):
    with model:
        pm.Potential("penalty", -model["scale"])


STRUCTURE_CHANGES = {
    "variable": add_potential,
    "transform": lambda model: model.rvs_to_transforms.update({model["scale"]: None}),
    "check_bounds": lambda model: setattr(model, "check_bounds", False),
}
DATA_CHANGES = {
    "set_data": lambda model: pm.set_data({"y": [1.0, 3.0]}, model),
    "in_place": lambda model: model["y"].get_value(borrow=True).fill(0),
    "coords": lambda model: model.set_dim("row", 2, ["a", "b"]),
    "initval": lambda model: model.set_initval(model["scale"], 2.0),
}


@pytest.mark.parametrize("depends_on_data", [True, False])
@pytest.mark.parametrize("change", STRUCTURE_CHANGES | DATA_CHANGES)
def test_a_change_discards_the_entries_that_depend_on_it(change, depends_on_data):
    model = build_model()
    entry = get_or_build(model, "key", object, depends_on_data=depends_on_data)
    assert get_or_build(model, "key", object, depends_on_data=depends_on_data) is entry
    (STRUCTURE_CHANGES | DATA_CHANGES)[change](model)
    is_retained = get_or_build(model, "key", object, depends_on_data=depends_on_data) is entry
    assert is_retained == (change in DATA_CHANGES and not depends_on_data)


def test_a_fit_is_evaluated_with_the_changed_model():
    model = build_model()
    fit = pc.Fit({"scale": [2.0]}, model)
    before = pc.log_kernel(fit).item()
    add_potential(model)
    assert pc.log_kernel(fit).item() == pytest.approx(before - 2)


def test_entries_do_not_keep_their_model_alive():
    model = build_model()
    get_or_build(model, "self reference", [model].copy)
    pc.power_prior(model, "historical", 0.5)
    pc.log_kernel(pc.Fit({"scale": [2.0]}, model))
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


def test_a_model_does_not_keep_its_fits_alive():
    model = build_model()
    fit = pc.Fit({"scale": [2.0]}, model)
    pc.log_kernel(fit)
    reference = weakref.ref(fit)
    del fit
    gc.collect()
    assert reference() is None


def test_a_pickled_model_has_no_trace_of_the_entries():
    model = build_model()
    entry = get_or_build(model, "key", object)
    pickled = cloudpickle.dumps(model)
    assert b"pymc_compat.backend" not in pickled
    assert get_or_build(pickle.loads(pickled), "key", object) is not entry


def test_concurrent_callers_share_one_build():
    model = build_model()

    def build_slowly():
        time.sleep(0.02)
        return object()

    with ThreadPoolExecutor(4) as executor:
        entries = set(executor.map(lambda _: get_or_build(model, "key", build_slowly), range(4)))
    assert len(entries) == 1


def test_a_cached_function_can_be_called_concurrently():
    terms = compile_log_terms(build_model(), ["historical"])
    scales = np.linspace(0.5, 2, 200 * 500).reshape(200, 500)
    with ThreadPoolExecutor(4) as executor:
        actual = list(executor.map(lambda row: terms.evaluate_arrays({"scale": row}), scales))
    np.testing.assert_allclose(actual, stats.norm(0, scales).logpdf(0.5))
