"""The xarray behaviour from which `inputs.blocks` plans its reads."""

import numpy as np
import pytest
import xarray as xr


@pytest.mark.parametrize("engine", ["h5netcdf", "zarr"])
def test_stored_variable_reports_its_chunks_and_whether_it_is_loaded(tmp_path, engine):
    dataset = xr.Dataset({"x": (("draw", "site"), np.zeros((6, 4)))})
    path = tmp_path / "store"
    options = {"consolidated": False} if engine == "zarr" else {}
    if engine == "zarr":
        dataset.to_zarr(path, encoding={"x": {"chunks": (3, 2)}}, **options)
    else:
        dataset.to_netcdf(path, engine=engine, encoding={"x": {"chunksizes": (3, 2)}})
    with xr.open_dataset(path, engine=engine, cache=False, **options) as stored:
        variable = stored.variables["x"]
        assert variable.chunks is None
        assert variable[:2].values.shape == (2, 4)
        assert not variable._in_memory
        variable.load()
        assert variable._in_memory
        assert variable.encoding["preferred_chunks"] == {"draw": 3, "site": 2}


def test_assigning_dims_to_a_shallow_copy_leaves_the_original_unchanged():
    variable = xr.Variable(("draw", "site"), np.zeros((6, 4)))
    renamed = variable.copy(deep=False)
    renamed.dims = ("draw", "school")
    assert (variable.dims, renamed.dims) == (("draw", "site"), ("draw", "school"))
    assert np.shares_memory(variable.values, renamed.values)
