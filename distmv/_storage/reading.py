"""Reads the arrays that distmv wrote, and refuses any that are not one whole version."""

import math
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
import scipy.sparse as sp

from distmv._blocks.sources import Reader
from distmv._storage.chunks import OVERHEAD_BYTES, chunk_key, decode, seal, seal_from_text
from distmv._storage.location import METADATA, DamagedStoreError, Location, Manifest, digest
from distmv._utils.arrays import Array, Rows, spans, stack_rows
from distmv._utils.scratch import scratch

_MIXED = "as when one store is half copied over another"


class StoredRows(Reader):
    def __init__(self, location: Location, manifest: Manifest, name: str) -> None:
        self.store, self.name, self.location = location, name, location / name
        self.is_remote = not location.is_local
        # After a commit, the array moves from the first of these to the last.
        self._places = [self.location]
        if pending := manifest["pending"]:
            self._places.insert(0, location / str(pending["folder"]) / name)
        self.record = record = manifest["members"][name]
        self.shape, self.dtype = tuple(record["shape"]), np.dtype(record["dtype"])
        if record.get("empty_is_gap"):
            self.dtype = np.dtype(object)
        self.chunk_rows = record["chunk_rows"]
        metadata = self._checked_metadata()
        if record["layout"] == "sparse":
            self.entries_per_row = record["entries"] / max(self.shape[0], 1)
            grid = metadata["values"]["chunk_grid"]["configuration"]
            self._chunk_entries = grid["chunk_shape"][1]

    def read(self, rows: slice) -> Rows:
        start, stop, _ = rows.indices(self.shape[0])
        numbers = range(start // self.chunk_rows, math.ceil(stop / self.chunk_rows))
        if self.entries_per_row is None:
            block = self._dense(start, max(start, stop), numbers)
            if self.record.get("empty_is_gap"):
                block[block == ""] = None
        elif start >= stop:
            block = sp.csr_array((0, self.shape[1]), dtype=self.dtype)
        else:
            block = stack_rows([self._sparse_chunk(number) for number in numbers])
            first = numbers.start * self.chunk_rows
            if block.shape[0] > stop - start:
                block = block[start - first : stop - first]
        if "seals" not in self.record:  # a writer takes the metadata away before any chunk
            self._checked_metadata()
        # Replaced arrays stay a while, and must not meet labels opened from the new version.
        if start == 0 and self.record["write"].encode() not in (self.store.read(METADATA) or b""):
            self._refuse("is damaged: its manifest has changed")
        return block

    def _dense(self, start: int, stop: int, numbers: range) -> Array:
        out, size = np.empty((stop - start, *self.shape[1:]), self.dtype), self.chunk_rows
        if not out.size:
            return out
        keys = [chunk_key(number, out.ndim) for number in numbers]
        for number, key, file in zip(numbers, keys, self._files(keys, out, size), strict=True):
            offset = number * size - start
            part = out[max(offset, 0) : offset + size]
            self._check_seal(number, [self._decode(key, file, part, max(-offset, 0), size)])
        return out

    def _sparse_chunk(self, number: int) -> Any:
        counts = np.empty(min(self.chunk_rows, self.shape[0] - number * self.chunk_rows), np.int32)
        checksums = self._fill(counts, [f"counts/c/{number}"], self.chunk_rows)
        pointers = np.concatenate([[0], np.cumsum(counts)])
        indices, values = np.empty(pointers[-1], np.int32), np.empty(pointers[-1], self.dtype)
        n_files = math.ceil(len(values) / self._chunk_entries)
        for part, out in (("indices", indices), ("values", values)):
            keys = [f"{part}/c/{number}/{position}" for position in range(n_files)]
            checksums += self._fill(out, keys, self._chunk_entries)
        self._check_seal(number, checksums)
        chunk = sp.csr_array((values, indices, pointers), shape=(len(counts), self.shape[1]))
        try:
            chunk.check_format()
        except ValueError:
            self._refuse(f"is damaged: the entries of its chunk {number} do not fit together")
        return chunk

    def _fill(self, out: Array, keys: list[str], size: int) -> list[bytes]:
        files = zip(keys, self._files(keys, out, size), spans(len(out), size), strict=True)
        return [self._decode(key, file, out[span], 0, size) for key, file, span in files]

    def _files(self, keys: list[str], out: Array, size: int) -> Iterator[Array]:
        """Each chunk's bytes, which are valid until the next are asked for."""
        buffer = None
        if out.dtype.kind not in "OU" and not self.is_remote:
            most = size * math.prod(out.shape[1:]) * out.itemsize + OVERHEAD_BYTES
            buffer = scratch("stored chunk", (most,), np.uint8)
        for key, file in zip(keys, self._places[0].read_each(keys, buffer), strict=True):
            if file is None and len(self._places) > 1:
                (file,) = self.location.read_each([key], buffer)
            if file is None:
                self._refuse(f"is damaged: its chunk {key} is missing")
            yield np.frombuffer(file, np.uint8)

    def _decode(self, key: str, file: Array, out: Array, first: int, size: int) -> bytes:
        try:
            return decode(file, out, first, size)
        except ValueError as error:
            fault = f"is damaged: its chunk {key} {error}"
        self._refuse(fault)

    def _check_seal(self, number: int, checksums: list[bytes]) -> None:
        seals = self.record.get("seals")  # release 0.2.0 kept none
        if seals is not None and seal(checksums) != seal_from_text(seals, number):
            self._refuse(f"is damaged: its chunk {number} is from another write, {_MIXED}")

    def _checked_metadata(self) -> dict[str, Any]:
        found = {}
        for part, expected in self.record["digests"].items():
            documents = ((place / part if part else place).metadata() for place in self._places)
            if (metadata := next(filter(None, documents), None)) is None:
                self._refuse("is missing")
            if metadata.get("attributes", {}).get("distmv_write") != self.record["write"]:
                self._refuse(f"is damaged: it is from another write than the manifest, {_MIXED}")
            if digest(metadata, without="attributes") != expected:
                self._refuse("is damaged: its metadata was altered")
            found[part] = metadata
        return found

    def _refuse(self, fault: str) -> NoReturn:
        """What looks like damage is none if the store has been replaced or is out of sight."""
        if (manifest := self.store.manifest()) is None:
            fault = "is missing, or is on storage that this process cannot see"
        elif manifest["members"].get(self.name, {}).get("write") != self.record["write"]:
            fault = "was rewritten since it was opened. Open it again"
        raise DamagedStoreError(f"{self.location} {fault}.")
