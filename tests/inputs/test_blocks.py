"""Lazy fits are read about once, whatever their chunks and the order of their labels."""

from collections import Counter

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from zarr.storage import LocalStore

import pymc_compat as pc
from pymc_compat.inputs import blocks

DIMS = ("chain", "draw", "site", "term")
CHUNKINGS = [(2, 100, 2, 3), (1, 10, 12, 3), (1, 30, 5, 2), (2, 100, 12, 1)]


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "MAX_BLOCK_VALUES", 200 * 7)


@pytest.fixture(scope="module")
def fits():
    rng, coords = np.random.default_rng(0), {"site": list("abcdefghijkl"), "term": [0, 1, 2]}
    first, second = (
        xr.Dataset({"x": (DIMS, rng.normal(size=(2, 100, 12, 3)))}, coords) for _ in "ab"
    )
    return first, second.isel(site=rng.permutation(12))


@pytest.mark.parametrize("chunks", CHUNKINGS)
def test_dask_chunks_are_computed_once(fits, chunks):
    reads = Counter()

    def count_read(block, input_name, block_id=None):
        reads[input_name, block_id] += 1
        return block

    def make_lazy(fit, input_name):
        array = da.from_array(fit["x"].values, chunks)
        return fit.copy(
            data={"x": array.map_blocks(count_read, input_name, meta=np.empty((0,) * 4))}
        )

    table = pc.summary(*map(make_lazy, fits, "ab", strict=True))
    pd.testing.assert_frame_equal(table, pc.summary(*fits), check_exact=True)
    assert np.mean(list(reads.values())) <= blocks.MAX_READS_PER_CHUNK


@pytest.mark.parametrize("chunks", CHUNKINGS)
def test_zarr_chunks_are_read_once(fits, chunks, tmp_path):
    reads = Counter()

    class CountingStore(LocalStore):
        async def get(self, key, *arguments, **options):
            if key.startswith("x/c/"):
                reads[self.root, key] += 1
            return await super().get(key, *arguments, **options)

    def make_lazy(fit, input_name):
        fit = fit.assign_coords(site=fit["site"].astype(object))
        fit.to_zarr(tmp_path / input_name, encoding={"x": {"chunks": chunks}}, consolidated=False)
        return xr.open_zarr(
            CountingStore(tmp_path / input_name, read_only=True), chunks=None, consolidated=False
        )

    table = pc.summary(*map(make_lazy, fits, "ab", strict=True))
    pd.testing.assert_frame_equal(table, pc.summary(*fits), check_exact=True)
    assert np.mean(list(reads.values())) <= blocks.MAX_READS_PER_CHUNK
