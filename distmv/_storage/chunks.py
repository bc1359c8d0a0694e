"""The bytes of one chunk: Zarr's `bytes` or `vlen-utf8`, then `blosc`, then `crc32c`.

Zarr's own pipeline makes several fresh buffers for each chunk, which on a Dask worker takes three
times as long as decoding. Nor does it show the checksums, or tell an absent chunk from zeros.
"""

import base64
from collections.abc import Sequence
from typing import Any

import google_crc32c
import numpy as np
from numcodecs import Blosc, VLenUTF8

from distmv._utils.arrays import Array
from distmv._utils.scratch import scratch

CHECKSUM_BYTES = 4
OVERHEAD_BYTES = 16 + CHECKSUM_BYTES  # Blosc adds at most its header
_BLOSC = Blosc("lz4", 1, Blosc.AUTOSHUFFLE)


def chunk_key(number: int, n_dimensions: int) -> str:
    """The file of a chunk of whole rows."""
    return f"c/{number}" + "/0" * (n_dimensions - 1)


def checksum(data: Any) -> bytes:
    return int(google_crc32c.value(data)).to_bytes(CHECKSUM_BYTES, "little")


def seal(checksums: Sequence[bytes]) -> bytes:
    """One checksum for all the files of a chunk of rows, by which the manifest knows them."""
    return checksum(b"".join(checksums))


def seals_as_text(seals: bytes) -> str:
    return base64.b64encode(seals).decode()


def seal_from_text(text: str, number: int) -> bytes:
    group, place = divmod(number, 3)  # three seals fill 16 characters
    start = place * CHECKSUM_BYTES
    return base64.b64decode(text[16 * group : 16 * (group + 1)])[start : start + CHECKSUM_BYTES]


def encode(rows: Array, chunk_rows: int) -> tuple[bytes, bytes]:
    """The two parts of a chunk's file: its compressed rows, and their checksum."""
    if rows.dtype.kind == "T":
        text = np.full((chunk_rows, *rows.shape[1:]), "", object)
        text[: len(rows)] = rows
        body = _BLOSC.encode(VLenUTF8().encode(text.ravel()))
    else:
        stored_type = rows.dtype.newbyteorder("<")
        if len(rows) < chunk_rows or not rows.flags.c_contiguous or rows.dtype != stored_type:
            whole = scratch("decoded chunk", (chunk_rows, *rows.shape[1:]), stored_type)
            whole[: len(rows)], whole[len(rows) :] = rows, np.zeros((), stored_type)
            rows = whole
        body = _BLOSC.encode(rows)
    return body, checksum(body)


def decode(file: Array, out: Array, first: int, chunk_rows: int) -> bytes:
    """Fill `out` with the chunk's rows from `first` on, and return the chunk's checksum."""
    body, stored = file[:-CHECKSUM_BYTES], file[-CHECKSUM_BYTES:].tobytes()
    if len(file) < OVERHEAD_BYTES or checksum(body) != stored:
        raise ValueError("fails its checksum")
    shape, stored_type = (chunk_rows, *out.shape[1:]), out.dtype.newbyteorder("<")
    try:
        if out.dtype.kind in "OU":
            whole = VLenUTF8().decode(_BLOSC.decode(body)).reshape(shape)
        else:
            in_place = out.shape == shape and out.dtype == stored_type
            whole = out if in_place else scratch("decoded chunk", shape, stored_type)
            if int.from_bytes(body[4:8], "little") != whole.nbytes:  # from Blosc's header
                raise ValueError
            _BLOSC.decode(body, whole)
    except (ValueError, RuntimeError):
        raise ValueError("has another size than its array declares") from None
    if whole is not out:
        out[...] = whole[first : first + len(out)]
    return stored
