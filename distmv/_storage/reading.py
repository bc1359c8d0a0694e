"""Reads the arrays that distmv wrote, and refuses any that are not whole."""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp
import zarr

from distmv._blocks.sources import Reader
from distmv._storage.commit import member_location
from distmv._storage.location import DamagedStoreError, Location, Manifest, digest
from distmv._utils.arrays import Array, Rows, stack_rows

# Metadata could otherwise name any codec that is installed, and so run its code.
_CODECS = {"bytes", "vlen-utf8", "blosc", "crc32c"}


class StoredRows(Reader):
    def __init__(self, location: Location, manifest: Manifest, name: str) -> None:
        self.location = member_location(location, manifest, name)
        self.record = record = manifest["members"][name]
        self.shape, self.dtype = tuple(record["shape"]), np.dtype(record["dtype"])
        self.chunk_rows = record["chunk_rows"]
        if record["layout"] == "sparse":
            self.entries_per_row = record["entries"] / max(self.shape[0], 1)
        for part in record["digests"]:
            self._checked(part)

    def _checked(self, part: str) -> Location:
        location = self.location / part if part else self.location
        metadata = location.metadata()
        if metadata is None:
            raise DamagedStoreError(
                f"{location} is missing, or is on storage that this process cannot see."
            )
        if metadata.get("attributes", {}).get("distmv_write") != self.record["write"]:
            raise DamagedStoreError(f"{location} was rewritten since it was opened. Open it again.")
        intact = digest(metadata, without="attributes") == self.record["digests"][part]
        if not intact or not {codec["name"] for codec in metadata["codecs"]} <= _CODECS:
            raise DamagedStoreError(f"{location} is damaged: its metadata was altered.")
        return location

    def _fetch(self, part: str, *selection: slice) -> Array:
        location = self._checked(part)
        array = zarr.open_array(location.store(read_only=True), mode="r", zarr_format=3)
        selection += tuple(slice(0, size) for size in array.shape[len(selection) :])
        ranges = [
            range(span.start // size, math.ceil(span.stop / size))
            for span, size in zip(selection, array.chunks, strict=True)
        ]
        for offsets in np.ndindex(*map(len, ranges)):  # Zarr reads an absent chunk as zeros
            key = "/".join(["c", *[str(r[i]) for r, i in zip(ranges, offsets, strict=True)]])
            if not (location / key).is_file():
                raise DamagedStoreError(f"{location} is damaged: its chunk {key} is missing.")
        try:
            return np.asarray(array[selection])
        except (ValueError, RuntimeError) as error:
            raise DamagedStoreError(
                f"{location} is damaged: a chunk fails its checksum."
            ) from error

    def read(self, rows: slice) -> Rows:
        if self.entries_per_row is None:
            return self._fetch("", rows).astype(self.dtype, copy=False)
        if rows.start == rows.stop:
            return sp.csr_array((0, self.shape[1]), dtype=self.dtype)
        numbers = range(rows.start // self.chunk_rows, math.ceil(rows.stop / self.chunk_rows))
        first = numbers.start * self.chunk_rows
        chunks = stack_rows([self._sparse_chunk(number) for number in numbers])
        return chunks[rows.start - first : rows.stop - first]

    def _sparse_chunk(self, number: int) -> Any:
        start = number * self.chunk_rows
        counts = self._fetch("counts", slice(start, min(start + self.chunk_rows, self.shape[0])))
        pointers = np.concatenate([[0], np.cumsum(counts)])
        values, indices = (
            self._fetch(part, slice(number, number + 1), slice(0, int(pointers[-1])))[0]
            for part in ("values", "indices")
        )
        chunk = sp.csr_array((values, indices, pointers), shape=(len(counts), self.shape[1]))
        chunk.check_format()
        return chunk
