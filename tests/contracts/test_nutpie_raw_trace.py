"""Undocumented behavior of nutpie on which `backend.sampling.engines` relies."""

from dataclasses import replace

import numpy as np
import nutpie
import pyarrow as pa
import pymc as pm
import pytest
from scipy import stats


@pytest.fixture(scope="module")
def compiled():
    with pm.Model() as model:
        pm.Data("unused", 0.0)
        pm.Normal("x", pm.Data("mean", np.zeros(2)), shape=2)
    return nutpie.compile_pymc_model(model, var_names=["x"])


def sample_raw_trace(compiled):
    options = {"draws": 20, "tune": 30, "chains": 2, "seed": 0, "progress_bar": False}
    sampler = nutpie.sample(compiled, return_raw_trace=True, blocking=False, **options)
    return sampler.wait().get_arrow_trace()


def test_the_compiled_model_lists_its_shapes_and_the_data_that_it_reads(compiled):
    assert tuple(compiled.shapes["x"]) == (2,)
    assert {shared.name for shared in compiled.shared_var_keys} == {"mean"}


def test_the_raw_trace_has_a_table_per_chain_with_the_warmup_first(compiled):
    draw_tables, stat_tables = sample_raw_trace(compiled.with_data(mean=np.array([1.0, 5.0])))
    assert len(draw_tables) == len(stat_tables) == 2
    draws = pa.array(draw_tables[0].column("x")).to_pylist()
    statistics = {
        name: pa.array(stat_tables[0].column(name)).to_pylist()
        for name in ("tuning", "diverging", "logp")
    }
    assert statistics["tuning"] == [True] * 30 + [False] * 20
    assert len(statistics["diverging"]) == 50
    np.testing.assert_allclose(statistics["logp"], stats.norm([1, 5]).logpdf(draws).sum(axis=1))


def test_initial_point_func_sets_the_start_and_an_invalid_one_raises(compiled):
    with pytest.raises(RuntimeError):
        sample_raw_trace(replace(compiled, initial_point_func=lambda _seed: np.full(2, np.nan)))
