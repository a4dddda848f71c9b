"""Open netCDF files and Zarr stores."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import xarray as xr

from pymc_compat.errors import InputError
from pymc_compat.io.burn_in import resolve_burn_in_count
from pymc_compat.io.emcee_backend import list_emcee_runs
from pymc_compat.io.file_types import detect_file_type, report_corruption

# The documented limit on the uncompressed arrays of one store.
MAX_STORE_BYTES = 10**12
# A store up to this size (64 MiB) is loaded and closed, so that its file can be overwritten.
MAX_EAGER_BYTES = 2**26

_ZARR_ROOT_FILES = ("zarr.json", ".zgroup")
_ZARR_METADATA_FILES = {"zarr.json", ".zarray", ".zmetadata"}
_ENGINE_OPTIONS: dict[str, dict[str, Any]] = {
    "zarr": {"consolidated": False},
    "h5netcdf": {"phony_dims": "sort"},
}


def detect_store_engine(path: Path) -> str | None:
    """Return the xarray engine for a store, or None for any other file or directory."""
    if path.is_dir():
        return "zarr" if any((path / name).exists() for name in _ZARR_ROOT_FILES) else None
    return "h5netcdf" if detect_file_type(path) == "hdf5" and not list_emcee_runs(path) else None


def open_store(path: Path, engine: str) -> xr.DataTree:
    """Open a store, lazily if it exceeds `MAX_EAGER_BYTES`. A lone group is the posterior."""
    with report_corruption():
        if engine == "zarr":
            _reject_pickle_codec(path)
        tree = xr.open_datatree(path, engine=engine, cache=False, **_ENGINE_OPTIONS[engine])
        if not MAX_EAGER_BYTES < tree.nbytes <= MAX_STORE_BYTES:
            with tree:
                if tree.nbytes > MAX_STORE_BYTES:
                    raise InputError("its arrays exceed the limit of 1 TB; save fewer variables")
                tree.load()
    if "power_sweep_format" in tree.attrs:
        raise InputError("it is a saved sweep, not one fit; open it with PowerSweep.from_netcdf")
    if not any(node.data_vars for node in tree.subtree):
        raise InputError("it holds no variables")
    return tree if tree.children else xr.DataTree.from_dict({"posterior": tree.to_dataset()})


def drop_unwritten_draws(tree: xr.DataTree) -> tuple[xr.DataTree, list[str]]:
    """Drop the draws that nutpie allocated in a Zarr store but did not make. Also return a note."""
    if tree.attrs.get("sampler") != "nuts-rs" or "sample_stats" not in tree.children:
        return tree, []
    step_sizes = tree["sample_stats"].get("step_size")
    if step_sizes is None or step_sizes.notnull().all():
        return tree, []
    draw_count = int(step_sizes.notnull().sum("draw").min())
    if not draw_count:
        raise InputError("a chain has only warm-up draws; let the sampler finish")
    tree = tree.copy()
    for name in ("posterior", "sample_stats"):
        tree[name] = tree[name].isel(draw=slice(draw_count))
    return tree, [f"The sampler was stopped; kept the first {draw_count:,} draws of each chain."]


def join_stores(trees: Sequence[xr.DataTree]) -> xr.DataTree:
    """Concatenate the chains of several stores. Groups without draws come from the first."""
    if len(trees) == 1:
        return trees[0]
    groups = {}
    for name, node in trees[0].children.items():
        if not all(name in tree.children for tree in trees):
            continue
        datasets = [tree[name].to_dataset() for tree in trees]
        if "draw" not in node.dims:
            groups[name] = datasets[0]
            continue
        if len({frozenset(dataset.data_vars) for dataset in datasets}) > 1:
            raise InputError(f"the variables in {name} differ; give the chains of one fit")
        try:
            joined = xr.concat(
                datasets, "chain", data_vars="all", coords="minimal", compat="equals", join="exact"
            )
        except ValueError:
            raise InputError(
                f"the draws or labels in {name} differ; give the chains of one fit"
            ) from None
        groups[name] = joined.assign_coords(chain=range(joined.sizes["chain"]))
    return xr.DataTree.from_dict(groups)


def drop_burn_in(tree: xr.DataTree, burn_in: float) -> tuple[xr.DataTree, int]:
    """Drop burn-in from every group that is indexed by posterior draws. Also return its count."""
    if "posterior" not in tree.children or "draw" not in tree["posterior"].dims:
        raise InputError("burn_in needs a posterior group with a 'draw' dimension")
    draw_count = tree["posterior"].sizes["draw"]
    dropped_count = resolve_burn_in_count(burn_in, draw_count)
    tree = tree.copy()
    for name, node in list(tree.children.items()):
        # log_prior is evaluated at the posterior draws, unlike sample_stats_prior.
        has_separate_draws = name != "log_prior" and (
            name.startswith(("prior", "warmup")) or name.endswith("_prior")
        )
        if node.sizes.get("draw") == draw_count and not has_separate_draws:
            tree[name] = node.isel(draw=slice(dropped_count, None))
    return tree, dropped_count


def _reject_pickle_codec(store: Path) -> None:
    """Reject an array whose metadata names the pickle codec: decoding it could run code."""
    for directory, _, file_names in store.walk(follow_symlinks=True):
        for name in _ZARR_METADATA_FILES.intersection(file_names):
            # The round trip normalises whitespace and escapes.
            metadata = json.dumps(json.loads((directory / name).read_bytes()))
            if re.search(r'"(id|name)": "(numcodecs\.)?pickle"', metadata):
                raise InputError(
                    f"{directory.name!r} is stored as a pickle, which could run code; "
                    "save the fit as netCDF"
                )
