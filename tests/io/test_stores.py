import json
import tracemalloc

import h5py
import numpy as np
import pytest
import xarray as xr

import pymc_compat as pc


@pytest.fixture
def fit():
    draws = np.random.default_rng(0).normal(size=(2, 20, 3))
    coords = {"chain": [0, 1], "draw": range(20), "site": [3, 1, 2]}
    posterior = xr.Dataset({"theta": (list(coords), draws)}, coords)
    observed = xr.Dataset({"y": ("row", [1.0, 2.0])})
    groups = {"posterior": posterior, "prior": -posterior, "observed_data": observed}
    return xr.DataTree.from_dict(groups | {"log_prior": 2 * posterior})


@pytest.mark.parametrize("zarr_format", [None, 2, 3])
def test_saved_fit_round_trips(tmp_path, fit, zarr_format):
    path = tmp_path / "fit"
    if zarr_format:
        fit.to_zarr(path, zarr_format=zarr_format, consolidated=False)
    else:
        fit.to_netcdf(path)
    assert pc.read_draws(path).equals(fit)


def test_store_without_groups_is_the_posterior(tmp_path, fit):
    fit["posterior"].to_dataset().to_netcdf(tmp_path / "fit.nc")
    assert pc.read_draws(tmp_path / "fit.nc")["posterior"].equals(fit["posterior"])


def test_small_file_is_closed_and_can_be_overwritten(tmp_path, fit):
    fit.to_netcdf(tmp_path / "fit.nc")
    pc.read_draws(tmp_path / "fit.nc").to_netcdf(tmp_path / "fit.nc")
    assert pc.read_draws(tmp_path / "fit.nc").equals(fit)


def test_single_chain_files_are_joined_and_burn_in_is_dropped(tmp_path, fit):
    for chain in (0, 1):
        fit.isel(chain=[chain]).to_netcdf(tmp_path / f"chain-{chain}.nc")
    tree = pc.read_draws(tmp_path, burn_in=0.25)
    for group in ("posterior", "log_prior"):
        assert tree[group].equals(fit[group].isel(draw=slice(5, None)))
    assert tree["prior"].equals(fit["prior"])


def test_files_from_arviz_0(outside_data):
    tree = pc.read_draws(outside_data / "draws/arviz/centered_eight.nc")
    assert tree.posterior["theta"].sel(school="Choate").shape == (4, 500)


def test_truncated_file_is_rejected(tmp_path, fit):
    path = tmp_path / "fit.nc"
    fit.to_netcdf(path)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(pc.InputError, match=r"^[^\n]*truncated[^\n]*$"):
        pc.read_draws(path)


def create_sparse_store(path, shape):
    with h5py.File(path, "w") as file:
        file.create_dataset("posterior/theta", shape, float, chunks=(1, 1000, 10))
    return path


def test_large_store_is_read_lazily(tmp_path):
    path = create_sparse_store(tmp_path / "fit.nc", (4, 1000, 10_000))
    tracemalloc.start()
    with pc.read_draws(path) as tree:
        assert tree.posterior["theta"][..., :10].values.shape == (4, 1000, 10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < tree.nbytes / 5


def test_store_above_the_size_limit_is_rejected(tmp_path):
    with pytest.raises(pc.InputError, match="1 TB"):
        pc.read_draws(create_sparse_store(tmp_path / "fit.nc", (4, 10**6, 10**6)))


def test_zarr_pickle_codec_is_rejected(tmp_path, fit):
    fit.to_zarr(tmp_path / "fit.zarr", zarr_format=2, consolidated=False)
    metadata = tmp_path / "fit.zarr/posterior/theta/.zarray"
    metadata.write_text(
        json.dumps(json.loads(metadata.read_text()) | {"filters": [{"id": "pickle"}]})
    )
    with pytest.raises(pc.InputError, match="'theta' is stored as a pickle"):
        pc.read_draws(tmp_path / "fit.zarr")
    fit.to_netcdf(tmp_path / "fit.nc")
    assert pc.read_draws(tmp_path / "fit.nc").posterior.equals(fit.posterior)
