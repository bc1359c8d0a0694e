"""Streams sources into Zarr arrays. Each task writes whole chunks, so none needs a lock."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from distmv._blocks.runner import reduce_rows
from distmv._blocks.sources import BLOCK_BYTES, Source, in_chunks, is_sparse, row_bytes
from distmv._numerics.arrays import Array, Rows, spans
from distmv._storage.location import Location, digest

_CHUNK_BYTES = 4 * 2**20
_SPARSE_CHUNK_ENTRIES = 2**18
_TEXT_BYTES = 64  # a guess at one label as Python holds it


@dataclass(frozen=True)
class _Target:
    location: Location
    name: str
    layout: str  # "dense", "text" or "sparse"
    chunk_rows: int
    dtype: np.dtype[Any]


def write_members(folder: Location, members: Mapping[str, Source], write_id: str) -> dict[str, Any]:
    """Write each source under its name, and return the manifest's record of each."""
    by_length: dict[int, dict[str, Source]] = defaultdict(dict)  # equal lengths share one pass
    for name, source in members.items():
        by_length[source.shape[0]][name] = source
    records = {}
    for n_rows, group in by_length.items():
        sizes = [_TEXT_BYTES if _layout(s) == "text" else row_bytes(s) for s in group.values()]
        chunk_rows = min(2 ** int(math.log2(max(_CHUNK_BYTES / max(sizes), 1))), max(n_rows, 1))
        targets = [
            _Target(folder / n, n, _layout(s), chunk_rows, s.dtype) for n, s in group.items()
        ]
        for target, source in zip(targets, group.values(), strict=True):
            records[target.name] = _create(target, source, write_id)
        if n_rows == 0:
            continue
        plan = list(spans(n_rows, in_chunks(int(BLOCK_BYTES / sum(sizes)), chunk_rows)))
        tallies = reduce_rows(_write_block, _merge, list(group.values()), targets, plan=plan)
        for target, (longest, entries) in zip(targets, tallies, strict=True):
            if target.layout == "text":
                records[target.name]["dtype"] = f"<U{max(longest, 1)}"
            elif target.layout == "sparse":
                records[target.name]["entries"] = entries
    return records


def _layout(source: Source) -> str:
    if is_sparse(source):
        return "sparse"
    return "text" if source.dtype.kind in "OSTU" else "dense"


def _create(target: _Target, source: Source, write_id: str) -> dict[str, Any]:
    shape, rows = [int(size) for size in source.shape], target.chunk_rows
    dtype = np.dtype("U1" if target.layout == "text" else source.dtype.newbyteorder("="))
    parts: dict[str, Any] = {"": (shape, [rows, *[max(size, 1) for size in shape[1:]]], dtype)}
    attributes: dict[str, Any] = {"distmv_write": write_id}
    if target.layout == "sparse":
        # One ragged row of entries for each chunk of rows, so that no task waits for an offset.
        ragged = [math.ceil(shape[0] / rows), rows * shape[1]]
        chunks = [1, min(_SPARSE_CHUNK_ENTRIES, ragged[1])]
        parts = {
            "counts": (shape[:1], [rows], np.dtype(np.int32)),
            "indices": (ragged, chunks, np.dtype(np.int32)),
            "values": (ragged, chunks, dtype),
        }
        zarr.create_group(target.location.store(read_only=False), attributes=attributes)
    digests = {}
    for part, (part_shape, chunks, part_type) in parts.items():
        location = target.location / part if part else target.location
        zarr.create_array(
            location.store(read_only=False),
            shape=part_shape,
            chunks=tuple(chunks),
            dtype=str if target.layout == "text" else part_type,
            compressors=[BloscCodec(cname="lz4", clevel=1), Crc32cCodec()],
            attributes=attributes,
            zarr_format=3,
        )
        digests[part] = digest(location.metadata() or {}, without="attributes")
    return {
        "layout": target.layout,
        "shape": shape,
        "dtype": dtype.str,
        "chunk_rows": rows,
        "write": write_id,
        "digests": digests,
    }


def _writable(location: Location) -> zarr.Array[Any]:
    if location.metadata() is None:
        raise FileNotFoundError(
            f"{location} cannot be seen from this process. Write to storage that the workers share."
        )
    array = zarr.open_array(location.store(read_only=False), mode="r+", zarr_format=3)
    return array.with_config({"write_empty_chunks": True})  # so an absent chunk means damage


def _write_block(targets: list[_Target], blocks: list[Rows], rows: slice) -> list[tuple[int, int]]:
    """Returns the longest text and the number of sparse entries of each block."""
    tallies = []
    for target, block in zip(targets, blocks, strict=True):
        if block.shape[0] != rows.stop - rows.start:  # Zarr would broadcast one row silently
            raise ValueError(f"The chunks of {target.name} do not have the sizes it declares.")
        if target.layout != "text" and block.dtype != target.dtype:
            _require_lossless(target, block.data if target.layout == "sparse" else block)
        if target.layout == "sparse":
            _write_sparse(target, block, rows)
            tallies.append((0, int(block.nnz)))
            continue
        longest = 0
        if target.layout == "text":
            block = _text(block, target.name, rows.start)
            longest = int(np.strings.str_len(block).max())
        _writable(target.location)[rows] = block
        tallies.append((longest, 0))
    return tallies


def _require_lossless(target: _Target, values: Array) -> None:
    """Dask's blocks need not have the type that their array declares."""
    with np.errstate(invalid="ignore"):
        changed = values[values.astype(target.dtype) != values]
    if changed.size and target.dtype.kind != "f":
        raise ValueError(
            f"{target.name} declares the type {target.dtype}, which cannot hold its value "
            f"{changed[0]}. Convert it to floats first."
        )


def _merge(first: list[tuple[int, int]], second: list[tuple[int, int]]) -> list[tuple[int, int]]:
    return [(max(a[0], b[0]), a[1] + b[1]) for a, b in zip(first, second, strict=True)]


def _text(block: Array, name: str, first_row: int) -> Array:
    if block.dtype.kind == "O":
        for row, value in enumerate(block, first_row):
            if not isinstance(value, str):
                raise ValueError(f"{name} has {value!r} at row {row}, where text was expected.")
    return block.astype(np.dtypes.StringDType())


def _write_sparse(target: _Target, block: Rows, rows: slice) -> None:
    _writable(target.location / "counts")[rows] = np.diff(block.indptr)
    for part, entries in (("indices", block.indices), ("values", block.data)):
        array = _writable(target.location / part)
        for chunk in spans(block.shape[0], target.chunk_rows):
            own = entries[block.indptr[chunk.start] : block.indptr[chunk.stop]]
            if own.size:
                array[(rows.start + chunk.start) // target.chunk_rows, : own.size] = own
