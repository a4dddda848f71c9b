"""Resolve one input, of any accepted form, to labelled draws or to a distribution."""

import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from arviz_base import rcParams

from pymc_compat._formatting import format_names
from pymc_compat._typing import FloatArray
from pymc_compat.errors import InputError
from pymc_compat.inputs.fit import Fit
from pymc_compat.inputs.preliz_adapter import convert_preliz_distribution, is_preliz_distribution
from pymc_compat.io.columns import LOG_WEIGHT_COLUMN
from pymc_compat.io.data_frames import is_data_frame
from pymc_compat.io.draws import read_draws
from pymc_compat.io.frames import convert_frame_to_tree
from pymc_compat.io.tree_names import restore_names

SAMPLE_DIMS = ("chain", "draw")
# The variable name of an input that has none: a bare array or a distribution.
DEFAULT_VARIABLE_NAME = "x"

type InputForm = Literal["dataset", "array", "unnamed"]


@dataclass(frozen=True, eq=False)
class Source:
    """One resolved input.

    Attributes
    ----------
    name : str
        The name of the argument, for messages.
    fit : Fit
        The original input, with its model and kernel if it has them.
    draws : Dataset or None
        Every variable has the dimensions chain and draw. The values may be lazy.
    distribution : SciPy distribution or None
        Set instead of `draws` for an exact input.
    weights : array or None
        One weight per draw, in chain-major order, summing to one.
    tree : DataTree or None
        The tree that the draws are a group of.
    group : str or None
        The name of that group.
    input_form : {"dataset", "array", "unnamed"}
        Whether the input was a collection of variables, a named array, or had no name.
    """

    name: str
    fit: Fit
    draws: xr.Dataset | None = None
    distribution: Any = None
    weights: FloatArray | None = None
    tree: xr.DataTree | None = None
    group: str | None = None
    input_form: InputForm = "dataset"

    @property
    def dataset(self) -> xr.Dataset:
        """The draws. Raises `InputError` if the input is a distribution."""
        if self.draws is None:
            raise InputError(f"{self.name} is a distribution, but this needs draws.")
        return self.draws

    @property
    def notes(self) -> list[str]:
        """Sentences on what was dropped when a file or a data frame was read."""
        attrs = {} if self.tree is None else self.tree.attrs
        notes = attrs.get("notes", []) if "source_files" in attrs else []
        return [str(note) for note in np.atleast_1d(notes)]  # netCDF unwraps a list of one.

    @property
    def files(self) -> list[str]:
        """The files that the draws were read from, if any."""
        attrs = {} if self.tree is None else self.tree.attrs
        return [str(file) for file in np.atleast_1d(attrs.get("source_files", []))]

    def get_sibling_group(self, group: str) -> xr.Dataset | None:
        """Return another group of the same tree, or None if it is absent."""
        if self.tree is None or group == self.group or group not in self.tree.children:
            return None
        return self.tree.children[group].to_dataset()


def is_distribution(data: object) -> bool:
    """Return whether `data` is a SciPy or PreliZ distribution, without importing scipy.stats."""
    return not isinstance(data, xr.DataTree | xr.Dataset | xr.DataArray | pd.DataFrame) and (
        hasattr(data, "logpdf") or hasattr(data, "logpmf")
    )


def resolve_source(
    name: str,
    data: Any,
    group: str = "posterior",
    sample_dims: Hashable | Sequence[Hashable] | None = None,
) -> Source:
    """Convert `data`, the value of the argument called `name`, to a `Source`."""
    fit = data if isinstance(data, Fit) else Fit(data)
    data = fit.data
    if is_distribution(data):
        if fit.log_weights is not None:
            raise InputError(f"{name} is a distribution, which takes no log_weights.")
        if is_preliz_distribution(data):
            data = convert_preliz_distribution(name, data)
        return Source(name, fit, distribution=data, input_form="unnamed")

    tree = _load_tree(data)
    if is_data_frame(data):
        tree, fit = _convert_frame(name, fit)
        group, sample_dims = "posterior", SAMPLE_DIMS
    input_form: InputForm = "dataset"
    if tree is not None:
        node = _select_group(name, tree, group)
        tree, group, draws = node.parent, str(node.name), restore_names(node.to_dataset())
    elif isinstance(data, xr.Dataset):
        draws = data
    elif isinstance(data, xr.DataArray):
        input_form = "unnamed" if data.name is None else "array"
        draws = data.to_dataset(name=DEFAULT_VARIABLE_NAME if data.name is None else data.name)
    else:
        if not isinstance(data, Mapping):
            input_form, data = "unnamed", {DEFAULT_VARIABLE_NAME: data}
        draws, sample_dims = _convert_arrays(name, data, sample_dims), SAMPLE_DIMS

    dims = _find_sample_dims(name, draws, sample_dims)
    log_weights = fit.log_weights
    if log_weights is None and tree is not None and group == "posterior":
        log_weights = tree.children.get("sample_stats", xr.DataTree()).get(LOG_WEIGHT_COLUMN)
    weights = None if log_weights is None else _resolve_weights(name, log_weights, draws, dims)
    draws = _standardize_sample_dims(name, draws, dims)
    return Source(name, fit, draws, weights=weights, tree=tree, group=group, input_form=input_form)


def _load_tree(data: Any) -> xr.DataTree | None:
    """Return a DataTree for a tree, paths or ArviZ 0.x's container, and None for other forms."""
    if isinstance(data, xr.DataTree):
        return data
    paths = data if isinstance(data, list | tuple) else [data]
    if paths and all(isinstance(path, str | os.PathLike) for path in paths):
        return read_draws(data)
    if type(data).__name__ == "InferenceData":
        return xr.DataTree.from_dict({group: getattr(data, group) for group in data.groups()})
    return None


def _select_group(name: str, tree: xr.DataTree, group: str) -> xr.DataTree:
    if not tree.children:
        return tree
    if group not in tree.children:
        raise InputError(
            f"{name} has no group {group!r}; pass group= as one of: {format_names(tree.children)}."
        )
    return tree.children[group]


def _convert_arrays(
    name: str, arrays: Mapping[Any, Any], sample_dims: Hashable | Sequence[Hashable] | None
) -> xr.Dataset:
    variables = {
        str(key): _convert_labelled_array(name, str(key), array, sample_dims)
        if _has_named_dims(array)
        else _convert_array(name, str(key), array)
        for key, array in arrays.items()
    }
    try:
        return xr.Dataset(variables)
    except ValueError as error:
        raise InputError(
            f"The arrays of {name} must agree in their numbers of chains and draws: {error}. "
            "Give each the axes (chain, draw, ...); x[None] adds a chain axis."
        ) from error


def _has_named_dims(values: object) -> bool:
    """Return whether `values` is an xarray array whose dimensions are not dim_0, dim_1, ..."""
    return isinstance(values, xr.DataArray | xr.Variable) and any(
        dim != f"dim_{axis}" for axis, dim in enumerate(values.dims)
    )


def _convert_labelled_array(
    name: str, variable_name: str, values: Any, sample_dims: Hashable | Sequence[Hashable] | None
) -> xr.DataArray:
    """Rename the sample dimensions of an array to (chain, draw), and keep its other labels."""
    key = f"{variable_name}__"  # The name itself may be that of a dimension.
    draws = xr.Dataset({key: values})
    dims = _find_sample_dims(f"{variable_name!r} of {name}", draws, sample_dims)
    return _standardize_sample_dims(name, draws, dims)[key]


def _convert_array(name: str, variable_name: str, values: Any) -> Any:
    """Label the axes of an array as (chain, draw, ...). A vector is one chain."""
    subject = name if variable_name == DEFAULT_VARIABLE_NAME else f"{variable_name!r} of {name}"
    _reject_labelled_parts(subject, values)
    if np.ma.is_masked(values):
        values = values.astype(float).filled(np.nan)
    try:
        array = values if hasattr(values, "chunks") else np.asarray(values)  # dask stays lazy
    except ValueError as error:
        raise InputError(f"{subject} is ragged; its chains must have equal lengths.") from error
    if array.ndim == 0:
        raise InputError(
            f"{subject} is a {type(values).__name__}. Pass draws (a DataTree, Dataset, DataArray, "
            "dict, DataFrame, array or path) or a SciPy distribution."
        )
    if array.ndim == 1:
        array = array[None]
    if array.shape[0] > array.shape[1] > 0:
        raise InputError(
            f"The axes of {subject} are read as (chain, draw, ...), so shape {array.shape} has "
            "more chains than draws. For (draw, parameter) add a chain axis with x[None]; for "
            "(draw, chain, ...) use x.swapaxes(0, 1); or name the axes in a DataArray."
        )
    parameter_dims = [f"{variable_name}_dim_{axis}" for axis in range(array.ndim - 2)]
    return xr.Variable([*SAMPLE_DIMS, *parameter_dims], array)


def _reject_labelled_parts(subject: str, values: Any) -> None:
    """Reject an input whose names or dimensions would be lost in a conversion to one array."""
    if is_data_frame(values):
        raise InputError(
            f"{subject} is a data frame, not an array. Pass the frame itself in place of the dict."
        )
    levels = set(values.index.names) if isinstance(values, pd.Series) else set()
    if "draw" in levels and levels - {*SAMPLE_DIMS, None}:
        raise InputError(
            f"{subject} is a Series indexed by {format_names(values.index.names)}, so it mixes "
            "several parameters. Convert it with to_xarray()."
        )
    first: Any = values[0] if isinstance(values, list | tuple) and values else None
    if is_data_frame(first):
        raise InputError(
            f"{subject} is a list of data frames. Concatenate them, with a 'chain' column."
        )
    if isinstance(first, dict):
        raise InputError(
            f"{subject} is a list of dicts. Pass one dict of arrays with the axes "
            "(chain, draw, ...)."
        )
    if isinstance(first, Mapping) or (_has_named_dims(first) and np.ndim(first) > 1):
        raise InputError(
            f"{subject} is a list of {type(first).__name__} objects. Pass one fit, with its chains "
            "along one dimension, as xarray.concat(chains, 'chain') returns."
        )


def _convert_frame(name: str, fit: Fit) -> tuple[xr.DataTree, Fit]:
    """Convert a data frame, and reorder per-row log weights and log kernel with its rows."""
    column_by_field = {"log_weights": LOG_WEIGHT_COLUMN, "log_kernel": "log_kernel"}
    row_values = {column: getattr(fit, field) for field, column in column_by_field.items()}
    tree, added_columns = convert_frame_to_tree(fit.data, name, row_values)
    reordered: dict[str, Any] = {
        field: tree["sample_stats"][column]
        for field, column in column_by_field.items()
        if column in added_columns
    }
    return tree, replace(fit, **reordered)


def _find_sample_dims(
    name: str, draws: xr.Dataset, requested: Hashable | Sequence[Hashable] | None
) -> list[Hashable]:
    if not draws.data_vars:
        raise InputError(f"{name} holds no variables.")
    if requested is None:
        candidates = [list(rcParams["data.sample_dims"]), ["draw"], ["sample"]]
    else:
        candidates = [list(requested) if isinstance(requested, list | tuple) else [requested]]
    if len(set(candidates[0])) < max(len(candidates[0]), 1):
        raise InputError(f"sample_dims must name distinct dimensions, not {candidates[0]}.")
    for dims in candidates:
        if set(dims) <= set(draws.dims):
            # Chains index parameters only if sample_dims says so.
            has_other_chains = requested is None and "chain" in set(draws.dims) - set(dims)
            return ["chain", *dims] if has_other_chains else dims
    raise InputError(
        f"{name} has the dimensions {format_names(draws.dims)}, not {format_names(candidates[0])}. "
        "Name those that index draws with sample_dims=, the draws last. It applies to every fit, "
        "so if the fits differ, rename these dimensions to chain and draw instead."
    )


def _standardize_sample_dims(name: str, draws: xr.Dataset, dims: list[Hashable]) -> xr.Dataset:
    """Rename the last of `dims` to draw, and stack the others as chain.

    Variables that lack one of `dims`, or that have no elements, are dropped.
    """
    if any(draws.sizes[dim] == 0 for dim in dims):
        raise InputError(f"{name} holds no draws.")
    variables = {key: draws.variables[key] for key in draws.data_vars}
    draws = draws.drop_vars(
        [key for key, v in variables.items() if not v.size or not set(dims) <= set(v.dims)]
    )
    if tuple(dims) == SAMPLE_DIMS:
        return draws
    draws = draws.drop_vars(
        [key for key, coord in draws.coords.items() if set(coord.dims) <= set(dims)]
    )
    # A dimension named chain or draw that is not in `dims` indexes parameters.
    draws = draws.rename({d: f"{d}_" for d in SAMPLE_DIMS if d in draws.dims and d not in dims})
    *chain_dims, draw_dim = dims
    if not chain_dims:
        return draws.rename({draw_dim: "draw"}).expand_dims("chain")
    stacked = draws.stack(chain__=chain_dims, create_index=False)
    return stacked.rename({"chain__": "chain", draw_dim: "draw"})


def _resolve_weights(
    name: str, log_weights: Any, draws: xr.Dataset, dims: list[Hashable]
) -> FloatArray:
    """Validate log weights, and return normalised weights in the order of the flattened draws."""
    if isinstance(log_weights, xr.DataArray) and set(log_weights.dims) == set(dims):
        indexes = {
            d: draws.indexes[d] for d in dims if d in draws.indexes and d in log_weights.indexes
        }
        log_weights = log_weights.reindex(indexes).transpose(*dims)
    log_weights = np.asarray(log_weights, dtype=float)
    shape = tuple(draws.sizes[dim] for dim in dims)
    if log_weights.shape not in (shape, (np.prod(shape),)):
        raise InputError(
            f"log_weights of {name} has shape {log_weights.shape}, but its draws have {shape}."
        )
    if not np.isfinite(log_weights.max()):
        raise InputError(
            f"log_weights of {name} must hold no NaN or +inf, and at least one finite value."
        )
    weights = np.exp(log_weights.ravel() - log_weights.max())
    return np.asarray(weights / weights.sum())
