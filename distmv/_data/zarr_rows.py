"""Rows of a Zarr array, read by the task that needs them."""

from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore, MemoryStore, ZipStore

from distmv._blocks.sources import Reader
from distmv._utils.arrays import Array


class ZarrRows(Reader):
    """An array that distmv did not write, in which an absent chunk means the fill value."""

    def __init__(self, array: zarr.Array[Any]) -> None:
        if isinstance(array.store, LocalStore):  # workers may start in another folder
            store = LocalStore(array.store.root.resolve(), read_only=True)
            array = zarr.open_array(store, path=array.path, mode="r")
        self.array, self.format = array, array.metadata.zarr_format
        self.is_remote = not isinstance(array.store, LocalStore | MemoryStore | ZipStore)
        self.shape, self.chunk_rows = array.shape, array.chunks[0]
        self.dtype = np.dtype(object if array.dtype.kind == "T" else array.dtype)

    def read(self, rows: slice) -> Array:
        array = self.array
        try:  # an array that is not there would read as zeros
            zarr.open_array(array.store, path=array.path, mode="r", zarr_format=self.format)
        except FileNotFoundError:
            raise FileNotFoundError(
                f"The Zarr array {array.name!r} cannot be seen from this process. It was "
                "removed, or it is on storage that the workers do not share."
            ) from None
        return np.asarray(array[rows], self.dtype)
