"""Streams sources into Zarr arrays. Each task writes whole chunks, so none needs a lock."""

import itertools
import math
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from distmv._blocks.progress import stage
from distmv._blocks.runner import reduce_rows
from distmv._blocks.sources import BLOCK_BYTES, Source, in_chunks, is_sparse, row_bytes
from distmv._storage.chunks import chunk_key, encode, seal, seals_as_text
from distmv._storage.location import Location, digest
from distmv._utils.arrays import Array, Rows, spans

_CHUNK_BYTES = 4 * 2**20
_SPARSE_CHUNK_ENTRIES = 2**18
_TEXT_BYTES = 64  # a guess at one label as Python holds it


@dataclass(frozen=True)
class _Target:
    folder: Location
    name: str
    layout: str  # "dense", "text" or "sparse"
    chunk_rows: int
    dtype: np.dtype[Any]

    @property
    def location(self) -> Location:
        return self.folder / self.name


@dataclass(frozen=True)
class _Tally:
    """What the manifest must know of some rows that were written."""

    longest_text: int = 0
    entries: int = 0
    seals: dict[int, bytes] = field(default_factory=dict)  # of a block, by its first row


def write_members(folder: Location, members: Mapping[str, Source], write_id: str) -> dict[str, Any]:
    """Write each source under its name, and return the manifest's record of each."""
    by_length: dict[int, dict[str, Source]] = defaultdict(dict)  # equal lengths share one pass
    for name, source in members.items():
        by_length[source.shape[0]][name] = source
    records = {}
    for n_rows, group in by_length.items():
        targets, block_rows = _create_all(folder, group, write_id, n_rows)
        tallies = [_Tally()] * len(targets)
        if n_rows:
            plan = list(spans(n_rows, block_rows))
            tallies = reduce_rows(_write_block, _merge, list(group.values()), targets, plan=plan)
        for target, source, tally in zip(targets, group.values(), tallies, strict=True):
            records[target.name] = _record(target, source.shape, tally, write_id)
    return records


def append_members(
    folder: Location, batches: Iterator[dict[str, Array]], write_id: str
) -> dict[str, Any]:
    """As `write_members`, for dense batches of rows whose total is not known ahead."""
    held = next(batches)
    targets = _create_all(folder, held, write_id, None)[0]
    tallies, written, chunk_rows = [_Tally()] * len(targets), 0, targets[0].chunk_rows
    for batch in itertools.chain(batches, [None]):
        if batch is not None:
            held = {name: np.concatenate([held[name], batch[name]]) for name in held}
        ready = len(held[targets[0].name])
        ready -= 0 if batch is None else ready % chunk_rows
        if ready:
            blocks = [rows[:ready] for rows in held.values()]
            tallies = _merge(
                tallies, _write_block(targets, blocks, slice(written, written + ready))
            )
            held, written = {name: rows[ready:] for name, rows in held.items()}, written + ready
    for target, rows in zip(targets, held.values(), strict=True):
        with target.location.naming_faults():
            store = target.location.store(read_only=False)
            zarr.open_array(store, mode="r+", zarr_format=3).resize((written, *rows.shape[1:]))
    return {
        target.name: _record(target, (written, *rows.shape[1:]), tally, write_id)
        for target, rows, tally in zip(targets, held.values(), tallies, strict=True)
    }


def _create_all(
    folder: Location, group: Mapping[str, Source], write_id: str, n_rows: int | None
) -> tuple[list[_Target], int]:
    """Arrays with the same rows in each chunk, and the number of rows to write at a time."""
    sizes = [_TEXT_BYTES if _layout(s) == "text" else row_bytes(s) for s in group.values()]
    chunk_rows = 2 ** int(math.log2(max(_CHUNK_BYTES / max(sizes), 1)))
    chunk_rows = chunk_rows if n_rows is None else min(chunk_rows, max(n_rows, 1))
    targets = [_Target(folder, n, _layout(s), chunk_rows, s.dtype) for n, s in group.items()]
    for target, source in zip(targets, group.values(), strict=True):
        with target.location.naming_faults():
            _create(target, [n_rows or 0, *map(int, source.shape[1:])], write_id)
    return targets, in_chunks(int(BLOCK_BYTES / sum(sizes)), chunk_rows)


def _layout(source: Source) -> str:
    if is_sparse(source):
        return "sparse"
    return "text" if source.dtype.kind in "OSTU" else "dense"


def create_group(location: Location, attributes: dict[str, Any]) -> None:
    with location.naming_faults():
        zarr.create_group(location.store(read_only=False), attributes=attributes, zarr_format=3)


def _chunk_entries(chunk_rows: int, n_columns: int) -> int:
    return min(_SPARSE_CHUNK_ENTRIES, chunk_rows * n_columns)


def _create(target: _Target, shape: list[int], write_id: str) -> None:
    rows = target.chunk_rows
    dtype = str if target.layout == "text" else target.dtype.newbyteorder("=")
    parts: dict[str, Any] = {"": (shape, [rows, *[max(size, 1) for size in shape[1:]]], dtype)}
    attributes: dict[str, Any] = {"distmv_write": write_id}
    if target.layout == "sparse":
        # One ragged row of entries for each chunk of rows, so that no task waits for an offset.
        ragged = [math.ceil(shape[0] / rows), rows * shape[1]]
        chunks = [1, _chunk_entries(rows, shape[1])]
        parts = {
            "counts": (shape[:1], [rows], np.dtype(np.int32)),
            "indices": (ragged, chunks, np.dtype(np.int32)),
            "values": (ragged, chunks, dtype),
        }
        create_group(target.location, attributes)
    # xarray needs these names, and takes the array "index" as the coordinate of the rows.
    dimensions = ["index", *[f"{target.name}_axis_{axis}" for axis in range(1, len(shape))]]
    for part, (part_shape, chunks, part_type) in parts.items():
        location = target.location / part if part else target.location
        zarr.create_array(
            location.store(read_only=False),
            shape=part_shape,
            chunks=tuple(chunks),
            dtype=part_type,
            compressors=[BloscCodec(cname="lz4", clevel=1), Crc32cCodec()],
            attributes=attributes,
            dimension_names=None if part else dimensions,
            zarr_format=3,
        )


def _record(
    target: _Target, shape: tuple[int, ...], tally: _Tally, write_id: str
) -> dict[str, Any]:
    longest, place = tally.longest_text, target.location
    parts = {name: place / name for name in ("counts", "indices", "values")}
    dtype = (
        f"<U{max(longest, 1)}" if target.layout == "text" else target.dtype.newbyteorder("=").str
    )
    return {
        "layout": target.layout,
        "shape": list(map(int, shape)),
        "dtype": dtype,
        "chunk_rows": target.chunk_rows,
        "entries": tally.entries,
        "seals": seals_as_text(b"".join(tally.seals[row] for row in sorted(tally.seals))),
        "write": write_id,
        "digests": {
            name: digest(part.metadata() or {}, without="attributes")
            for name, part in (parts if target.layout == "sparse" else {"": place}).items()
        },
    }


@stage("writing")
def _write_block(targets: list[_Target], blocks: list[Rows], rows: slice) -> list[_Tally]:
    tallies = []
    for target, block in zip(targets, blocks, strict=True):
        if block.shape[0] != rows.stop - rows.start:
            raise ValueError(f"The chunks of {target.name} do not have the sizes it declares.")
        if target.layout != "text" and block.dtype != target.dtype:
            _require_lossless(target, block.data if target.layout == "sparse" else block)
        if target.location.metadata() is None:
            raise FileNotFoundError(
                f"{target.location} cannot be seen from this process. Write to storage that the "
                "workers share."
            )
        longest, entries = 0, int(block.nnz) if target.layout == "sparse" else 0
        if target.layout == "text":
            block = _text(block, target.name, rows.start)
            longest = int(np.strings.str_len(block).max())
        seals = _write_chunks(target, block, rows.start // target.chunk_rows)
        tallies.append(_Tally(longest, entries, {rows.start: seals}))
    return tallies


def _write_chunks(target: _Target, block: Rows, first: int) -> bytes:
    """Every chunk is written, even one of zeros, so that an absent one means damage."""
    seals, unsent = [], {}
    for number, rows in enumerate(spans(block.shape[0], target.chunk_rows), first):
        checksums = []
        for key, values, length in _files(target, block, rows, number):
            body, checksum = encode(values, length)
            checksums.append(checksum)
            if target.folder.is_local:
                _write_to_disk(target, key, [body, checksum])
            else:
                unsent[key] = body + checksum
        seals.append(seal(checksums))
    if unsent:
        with target.location.opened() as (files, path):
            files.pipe({f"{path}/{key}": content for key, content in unsent.items()})
    return b"".join(seals)


def _files(
    target: _Target, block: Rows, rows: slice, number: int
) -> Iterator[tuple[str, Array, int]]:
    """The key, the values and the full length of each file of one chunk of rows."""
    if target.layout != "sparse":
        values = block[rows] if target.layout == "text" else np.asarray(block[rows], target.dtype)
        if values.size:
            yield chunk_key(number, block.ndim), values, target.chunk_rows
        return
    pointers = block.indptr[rows.start : rows.stop + 1]
    yield f"counts/c/{number}", np.diff(pointers).astype(np.int32), target.chunk_rows
    length, stored = _chunk_entries(target.chunk_rows, block.shape[1]), slice(*pointers[[0, -1]])
    for part, entries in (
        ("indices", np.asarray(block.indices[stored], np.int32)),
        ("values", np.asarray(block.data[stored], target.dtype)),
    ):
        for position, span in enumerate(spans(len(entries), length)):
            yield f"{part}/c/{number}/{position}", entries[span], length


def _write_to_disk(target: _Target, key: str, parts: Iterable[bytes]) -> None:
    """A task may be killed, or run twice: it leaves no stray file in the array."""
    draft, array = Path(target.folder.url, f".{uuid.uuid4().hex}"), Path(target.location.url)
    with draft.open("wb") as file:
        file.writelines(parts)
    for folder in reversed(Path(key).parents[:-1]):  # a removed array is never made anew
        (array / folder).mkdir(exist_ok=True)
    draft.replace(array / key)


def _require_lossless(target: _Target, values: Array) -> None:
    """Dask's blocks need not have the type that their array declares."""
    with np.errstate(invalid="ignore"):
        changed = values[values.astype(target.dtype) != values]
    if changed.size and target.dtype.kind != "f":
        raise ValueError(
            f"{target.name} declares the type {target.dtype}, which cannot hold its value "
            f"{changed[0]}. Convert it to floats first."
        )


def _merge(first: list[_Tally], second: list[_Tally]) -> list[_Tally]:
    return [
        _Tally(max(a.longest_text, b.longest_text), a.entries + b.entries, a.seals | b.seals)
        for a, b in zip(first, second, strict=True)
    ]


def _text(block: Array, name: str, first_row: int) -> Array:
    if block.dtype.kind == "O":
        for row, value in enumerate(block, first_row):
            if not isinstance(value, str):
                raise ValueError(f"{name} has {value!r} at row {row}, where text was expected.")
    return block.astype(np.dtypes.StringDType())
