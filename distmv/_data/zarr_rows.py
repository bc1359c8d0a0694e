"""Rows of a Zarr array, read by the task that needs them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore, MemoryStore, ZipStore

from distmv._blocks.sources import Reader
from distmv._utils.arrays import Array


class ZarrRows(Reader):
    """An array that distmv did not write."""

    def __init__(self, array: zarr.Array[Any], absent_chunks: str = "error") -> None:
        if isinstance(array.store, LocalStore):  # workers may start in another folder
            store = LocalStore(array.store.root.resolve(), read_only=True)
            array = zarr.open_array(store, path=array.path, mode="r")
        self.array, self.format = array, array.metadata.zarr_format
        self.absent_chunks = absent_chunks
        self.is_remote = not isinstance(array.store, LocalStore | MemoryStore | ZipStore)
        self.shape, self.chunk_rows = array.shape, array.chunks[0]
        self.dtype = np.dtype(object if array.dtype.kind == "T" else array.dtype)

    def read(self, rows: slice) -> Array:
        self.require_unchanged()
        array = self.array
        return read_written(
            lambda: np.asarray(array[rows], self.dtype), lambda: array, rows, self.absent_chunks
        )

    def require_unchanged(self) -> None:
        array = self.array
        try:  # an array that is not there would read as zeros
            now = zarr.open_array(array.store, path=array.path, mode="r", zarr_format=self.format)
        except FileNotFoundError:
            raise FileNotFoundError(
                f"The Zarr array {array.name!r} cannot be seen from this process. It was "
                "removed, or it is on storage that the workers do not share."
            ) from None
        if _layout(now) != _layout(array) or now.shape[0] < self.shape[0]:
            raise OSError(
                f"The Zarr array {array.name!r} was rewritten since it was opened. Open it again."
            )


def _layout(array: zarr.Array[Any]) -> tuple[Any, ...]:
    packing = [array.attrs.get(key) for key in ("scale_factor", "add_offset")]
    return array.shape[1:], array.chunks, array.shards, array.dtype, packing


def read_written(
    read: Callable[[], Array],
    stored: Callable[[], zarr.Array[Any]],
    rows: slice,
    absent_chunks: str,
) -> Array:
    """The `rows` that `read` decodes from the array `stored`, unless some were never written."""
    values = read()
    if absent_chunks == "fill" or values.ndim != 2 or values.dtype.kind != "f" or not values.size:
        return values
    array = stored()
    start, height = rows.indices(array.shape[0])[0], array.chunks[0]
    firsts = [0, *range(height - start % height, len(values), height)]
    # Absent chunks read as one value, so only such rows need a second look.
    doubtful = [
        start + first
        for first, stop in zip(firsts, [*firsts[1:], len(values)], strict=True)
        if _is_constant(values[first]) and _is_constant(values[first:stop])
    ]
    if not doubtful:
        return values
    # Only absent cells follow the fill value. This sees into shards too, as no listing would.
    low, high = (_with_fill(array, fill).oindex[doubtful, :] for fill in (0, 1))
    if (absent := np.flatnonzero(((low == 0) & (high == 1)).all(axis=1))).size:
        raise ValueError(
            f"The Zarr array {array.name!r} has no chunks for row {doubtful[absent[0]]}, so it may "
            "be half written or half copied. If its writer left them out because they hold only "
            f"the fill value ({array.fill_value}), open its group with "
            'distmv.open_views(..., absent_chunks="fill"), or pass --absent-chunks fill.'
        )
    return read()  # they may have been written only since the first read


def _is_constant(values: Array) -> bool:
    first = values.flat[0]
    return bool(np.isnan(values).all() if np.isnan(first) else (values == first).all())


def _with_fill(array: zarr.Array[Any], fill: int) -> Any:
    metadata: Any = replace(array.metadata, fill_value=array.dtype.type(fill))
    return zarr.Array(zarr.AsyncArray(metadata, array.store_path))
