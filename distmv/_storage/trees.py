"""Turns a tree of arrays and plain values into JSON and arrays, and back."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import dask.array as da
import numpy as np
import scipy.sparse as sp

from distmv._blocks.snapshots import is_worth_copying, lazy_copy
from distmv._blocks.sources import Reader, Source, is_lazy, plain_source
from distmv._storage.fields import require_known
from distmv._storage.location import Location, Manifest
from distmv._storage.reading import StoredRows

# A Zarr array takes milliseconds to create, so small ones go into the manifest.
_LARGEST_INLINE_ARRAY = 256


class Encoder:
    """Gives a tree's JSON, and collects its large arrays in `members`."""

    def __init__(self) -> None:
        self.members: dict[str, Source] = {}

    def __call__(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = float(value) if isinstance(value, np.floating) else value.item()
        if isinstance(value, bytes):
            return {"bytes": value.hex()}
        if isinstance(value, complex):
            return {"complex": self([value.real, value.imag])}
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return [self(item) for item in value]
        if isinstance(value, tuple | range):
            return {"tuple": self(list(value))}
        if isinstance(value, Mapping):
            if any(map(callable, value.values())):
                raise TypeError(
                    "A function among the kernel_params cannot be saved. Bind it into the kernel "
                    "with functools.partial."
                )
            return {"dict": [[self(key), self(item)] for key, item in value.items()]}
        if isinstance(value, np.ndarray | da.Array | Reader) or sp.issparse(value):
            return self._array(value)
        if isinstance(value, np.random.RandomState | np.random.Generator):
            return None  # the fit has drawn its seed from it
        if callable(value):
            return {"function": None}
        if hasattr(value, "__array__"):
            return self._array(np.asarray(value))
        raise TypeError(f"A value of type {type(value).__name__} cannot be saved.")

    def each(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self(value) for name, value in values.items()}

    def _array(self, array: Any) -> Any:
        is_numbers = array.dtype.kind in "biuf" and array.dtype.itemsize <= 8
        if isinstance(array, np.ndarray) and (
            array.size <= _LARGEST_INLINE_ARRAY or not is_numbers
        ):
            if array.dtype.kind == "V":
                raise TypeError(f"An array of type {array.dtype} cannot be saved.")
            plain = array.astype(np.int64) if array.dtype.kind in "mM" else array
            values = self(plain.ravel().tolist())
            return {"values": values, "dtype": array.dtype.str, "shape": list(array.shape)}
        name = f"array_{len(self.members)}"
        self.members[name] = plain_source(array)
        return {"array": name, "lazy": is_lazy(array)}


@dataclasses.dataclass
class Decoder:
    """Gives the tree back. A callable that was left out comes back as None."""

    location: Location
    manifest: Manifest

    def __call__(self, node: Any) -> Any:
        match node:
            case list():
                return [self(item) for item in node]
            case {"float": text}:
                return float(text)
            case {"bytes": digits}:
                return bytes.fromhex(digits)
            case {"complex": parts}:
                return complex(*self(parts))
            case {"tuple": items}:
                return tuple(self(items))
            case {"dict": pairs}:
                return dict(self(pairs))
            case {"values": values, "dtype": dtype, "shape": shape}:
                plain = np.int64 if np.dtype(dtype).kind in "mM" else dtype
                array = np.fromiter(self(values), plain, len(values))
                return array.astype(dtype, copy=False).reshape(shape)
            case {"array": name, "lazy": lazy}:
                reader = StoredRows(self.location, self.manifest, name)
                if lazy and not is_worth_copying(reader):
                    return reader.to_dask()  # which raises once the store has been rewritten
                rows = reader.read(slice(0, reader.shape[0]))
                return lazy_copy(rows) if lazy else rows
            case {"function": _}:
                return None
            case dict():
                require_known(set(node), str(self.location))
        return node

    def each(self, nodes: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self(node) for name, node in nodes.items()}
