"""The row IDs of a store that distmv wrote."""

import math

import numpy as np
from numcodecs import Blosc

from distmv._storage.chunks import CHECKSUM_BYTES, checksum, chunk_key
from distmv._storage.location import Location, Manifest
from distmv._storage.reading import StoredRows
from distmv._utils.arrays import Array

# A chunk of text is its count, then each text's length and bytes. Empty texts pad the last chunk.
_COUNT_BYTES = 4


class StoredIDs(StoredRows):
    def __init__(self, location: Location, manifest: Manifest) -> None:
        super().__init__(location, manifest, "index")
        self.identity = self.record["write"]
        if self.record["layout"] == "text":
            self.encoded = _EncodedText(location, manifest, "index")


class _EncodedText(StoredRows):
    """Reads the bytes of the chunks that hold some rows, which is far faster than making texts."""

    def read(self, rows: slice) -> Array:
        size, parts = self.chunk_rows, [np.empty(0, np.uint8)]
        numbers = range(rows.start // size, math.ceil(rows.stop / size))
        keys = [chunk_key(number, 1) for number in numbers]
        files = self._files(keys, np.empty(0, object), size)
        for number, key, file in zip(numbers, keys, files, strict=True):
            body, stored = file[:-CHECKSUM_BYTES], file[-CHECKSUM_BYTES:].tobytes()
            if checksum(body) != stored:
                self._refuse(f"is damaged: its chunk {key} fails its checksum")
            self._check_seal(number, [stored])
            texts = np.frombuffer(Blosc().decode(body), np.uint8)
            padding = _COUNT_BYTES * max((number + 1) * size - self.shape[0], 0)
            parts.append(texts[_COUNT_BYTES : len(texts) - padding])
        return np.concatenate(parts)
