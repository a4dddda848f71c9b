"""Read a variable in blocks of parameters, loading each stored chunk about once.

A block holds every draw of its parameters. If the storage chunks cut across the blocks, as when
each chunk holds a few draws of all parameters, the chunks are read in storage order and
redistributed to the blocks through a temporary file.
"""

import itertools
import math
import tempfile
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from pymc_compat._typing import IntArray
from pymc_compat.inputs.source import SAMPLE_DIMS

# Bounds the memory of one block: 128 MiB of float64, whatever the size of the fit.
MAX_BLOCK_VALUES = 2**24
# Above this mean number of reads per chunk, a temporary file is assumed to be cheaper (heuristic).
MAX_READS_PER_CHUNK = 1.5

type AnyVariable = xr.Variable[Any, Any, Any]
type Block = dict[Hashable, slice]
# The boundaries of the chunks along each dimension, from 0 to its length.
type ChunkEdges = dict[Hashable, IntArray]


@dataclass(frozen=True, eq=False)
class StoredVariable:
    """A variable with its labels in storage order.

    Attributes
    ----------
    variable : Variable
    matched_indices : Variable
        The flat index that each of its parameters has after matching.
    """

    variable: AnyVariable
    matched_indices: AnyVariable


def split_into_blocks(
    shape: Mapping[Hashable, int], variables: Sequence[AnyVariable]
) -> list[Block]:
    """Split `shape` into blocks, aligned with the chunks of the first variable whose chunks fit."""
    draw_count = max((v.sizes["chain"] * v.sizes["draw"] for v in variables), default=1)
    max_parameters = max(MAX_BLOCK_VALUES // draw_count, 1)
    if math.prod(shape.values()) <= max_parameters:
        return [dict.fromkeys(shape, slice(None))]
    for edges in filter(None, map(_get_chunk_edges, variables)):
        if math.prod(np.diff(edges[dim]).max() for dim in shape) <= max_parameters:
            return _merge_chunks({dim: edges[dim] for dim in shape}, max_parameters)
    unit_edges = {dim: np.arange(length + 1) for dim, length in shape.items()}
    return _merge_chunks(unit_edges, max_parameters)


def read_blocks(
    variable: AnyVariable, blocks: Sequence[Block], stored: StoredVariable | None = None
) -> Iterator[NDArray[Any]]:
    """Yield each block with the axes (draw, parameter).

    Pass `stored` if matching reordered the labels of `variable`.
    """
    chunked_variable = variable if stored is None else stored.variable
    edges = _get_chunk_edges(chunked_variable) if len(blocks) > 1 else {}
    if not edges or (stored is None and _count_chunk_reads(edges, blocks) <= MAX_READS_PER_CHUNK):
        for block in blocks:
            values = _load_block(variable, block, list(block))
            yield values.reshape(-1, values.shape[-1])
        return
    shape = {dim: variable.sizes[dim] for dim in blocks[0]}
    indices = xr.Variable(shape, np.arange(math.prod(shape.values())).reshape(*shape.values()))
    indices_by_block = [indices[block].values.ravel() for block in blocks]
    stored = stored or StoredVariable(variable, indices)
    yield from _read_through_temporary_file(stored, edges, indices_by_block)


def _get_chunk_edges(variable: AnyVariable) -> ChunkEdges:
    """Return the chunk edges of a dask, Zarr or netCDF variable; empty if it is not chunked."""
    if variable.chunks is not None:
        return {dim: np.cumsum([0, *sizes]) for dim, sizes in variable.chunksizes.items()}
    chunk_sizes = variable.encoding.get("preferred_chunks")
    # A loaded variable retains its encoding, and xarray has no public test for being loaded.
    if not chunk_sizes or variable._in_memory:
        return {}
    return {
        dim: np.append(np.arange(0, length, chunk_sizes.get(dim, 1)), length)
        for dim, length in variable.sizes.items()
    }


def _merge_chunks(edges: ChunkEdges, max_size: int) -> list[Block]:
    """Merge adjacent chunks, last dimension first, into tiles of at most `max_size` elements."""
    max_widths = {dim: int(np.diff(dim_edges).max()) for dim, dim_edges in edges.items()}
    tile_size, slices = math.prod(max_widths.values()), {}
    for dim, dim_edges in reversed(edges.items()):
        chunks_per_tile = max(max_size // tile_size, 1)
        tile_edges = np.append(dim_edges[:-1:chunks_per_tile], dim_edges[-1])
        tile_size = tile_size // max_widths[dim] * int(np.diff(tile_edges).max())
        slices[dim] = list(itertools.starmap(slice, itertools.pairwise(tile_edges.tolist())))
    tiles = itertools.product(*(slices[dim] for dim in edges))
    return [dict(zip(edges, tile, strict=True)) for tile in tiles]


def _count_chunk_reads(edges: ChunkEdges, blocks: Sequence[Block]) -> float:
    """Return the mean number of times that reading the blocks directly would load each value."""

    def compute_loaded_fraction(dim_edges: IntArray, extent: slice) -> float:
        start = dim_edges[np.searchsorted(dim_edges, extent.start, side="right") - 1]
        stop = dim_edges[np.searchsorted(dim_edges, extent.stop)]
        return float((stop - start) / dim_edges[-1])

    return sum(
        math.prod(compute_loaded_fraction(edges[dim], extent) for dim, extent in block.items())
        for block in blocks
    )


def _read_through_temporary_file(
    stored: StoredVariable, edges: ChunkEdges, indices_by_block: Sequence[IntArray]
) -> Iterator[NDArray[Any]]:
    """Write each tile's part of each block to a temporary file, then assemble the blocks."""
    variable, matched_indices = stored.variable, stored.matched_indices
    # The block of each parameter, and its column there.
    block_ids, column_ids = np.empty((2, matched_indices.size), dtype=int)
    for block_id, indices in enumerate(indices_by_block):
        block_ids[indices], column_ids[indices] = block_id, np.arange(len(indices))
    parts_by_block: list[list[tuple[int, Block]]] = [[] for _ in indices_by_block]
    with tempfile.TemporaryFile() as file:
        # Half a block, because a tile and a copy of its part are in memory together.
        for tile in _merge_chunks(edges, MAX_BLOCK_VALUES // 2):
            values = _load_block(variable, tile, matched_indices.dims)
            parameter_slices = {dim: tile[dim] for dim in matched_indices.dims}
            tile_indices = matched_indices[parameter_slices].values.ravel()
            for block_id in np.unique(block_ids[tile_indices]):
                tile_columns = np.flatnonzero(block_ids[tile_indices] == block_id)
                parts_by_block[block_id].append((file.tell(), tile))
                np.save(file, column_ids[tile_indices[tile_columns]])
                np.save(file, values.take(tile_columns, axis=-1))
        for indices, parts in zip(indices_by_block, parts_by_block, strict=True):
            shape = (len(indices), variable.sizes["chain"], variable.sizes["draw"])
            block = np.empty(shape, variable.dtype)
            for offset, tile in parts:
                file.seek(offset)
                columns = np.load(file)
                block[columns, tile["chain"], tile["draw"]] = np.moveaxis(np.load(file), -1, 0)
            yield block.reshape(len(indices), -1).T


def _load_block(variable: AnyVariable, block: Block, dims: Sequence[Hashable]) -> NDArray[Any]:
    """Return a block with the axes (chain, draw, parameter), flattened over `dims`."""
    if block:
        variable = variable[block]
    values = np.asarray(variable.values).transpose(variable.get_axis_num([*SAMPLE_DIMS, *dims]))
    return values.reshape(*values.shape[:2], -1)
